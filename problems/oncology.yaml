title: A cancer drug, judged from its two survival curves
description: >-
  A partitioned survival model with the figures of the dynamicpv package's oncology example, which
  publishes its costs by part and its years of life. As there, a week has the mean of the shares at
  its two ends, and adverse events are not discounted. The willingness to pay is invented.
unit: {cost: USD, effect: QALY}
willingness_to_pay: 150000

parameters:
  weeks_a_year: 365.25 / 7

functions:
  unprogressed(week): survival(exponential(mean=50), week) ^ progression_ratio
  alive(week): survival(lognormal(4, 1), week) ^ death_ratio

tree:
  decision: drug
  options:
    current:
      with: {progression_ratio: 1, death_ratio: 1, dose: 400, infusion: 50, harmed: 8%, next_line: 1200}
      then: twenty years
    new:
      with: {progression_ratio: 0.5, death_ratio: 0.6, dose: 1500, infusion: 75, harmed: 10%, next_line: 300}
      then: twenty years

subtrees:
  twenty years:
    markov: cancer
    cycle_length: 1 / weeks_a_year
    cycles: 1044
    count: start
    discount: 3%
    states:
      stable:
        share: (unprogressed(cycle - 1) + unprogressed(cycle)) / 2
        cost:
          drug: dose * weeks_a_year
          infusions: infusion * weeks_a_year
          care: 80 * weeks_a_year
          adverse events: 2000 * harmed * weeks_a_year * 1.03 ^ time
        effect: 0.8
        tally: {years of life: 1}
      progressed:
        share: rest
        cost: {care: 20 * weeks_a_year, later drugs: next_line * weeks_a_year}
        effect: 0.6
        tally: {years of life: 1}
      dead:
        share: 1 - (alive(cycle - 1) + alive(cycle)) / 2

expect:
  solve:
    decision: new
    increments:
      new: {cost: 117033.52, effect: 0.9255249, icer: 126450.97}
    breakdown:
      current:
        cost: {drug: 19455.25, infusions: 2431.906, care: 4601.624, later drugs: 42634.43}
        tally: {years of life: 1.613053}
      new:
        cost: {drug: 141997.2, adverse events: 19999.58}
        undiscounted: {tally: {years of life: 3.212644}}
