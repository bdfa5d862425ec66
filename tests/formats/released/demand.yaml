title: How much to order for the next quarter
description: Made-up monthly sales with growth, a season, a price effect, and a second shop from 2025.
unit: euros

parameters:
  margin: {value: 4, range: [2, 6]}
  waste: {value: 1, range: [0.5, 3]}

data: {file: demand.csv}

series:
  of: units
  time: month
  trend: true
  season: {period: 12, harmonics: 2}
  regressors: [price]
  evolution_variance: {level: 4}
  interventions:
    2025-01: normal(30, 20)
  forecast: {price: [10, 10, 9]}

estimate:
  of: next_total
  loss: margin * max(0, next_total - estimate) + waste * max(0, estimate - next_total)

expect:
  solve: {step_count: 36, gap_count: 1, posterior: {price: {mean: -12 +- 4}, trend: {mean: 2 +- 1}}}
