title: How many spare pumps to stock for the next four years?
description: Made-up figures. A pump too few costs three times as much as one too many.
parameters:
  shortage: {value: 3, range: [1, 6]}

prior:
  failures_a_year: gamma(3, 1)
likelihood: poisson(failures_a_year)
data: [4, 6, 3]
predict: 4

estimate:
  of: next
  loss: shortage * max(0, next - estimate) + max(0, estimate - next)

expect:
  solve:
    estimate: 19
    value: 7.564848
    predictive: {mean: 16}
