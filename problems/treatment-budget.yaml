title: Which patients get which treatment, on a budget
description: >
  Invented figures. The budget is for the mean cost of a patient, so one group can be treated
  cheaply to pay for another. Frail patients cannot be operated on.
willingness_to_pay: 20000

parameters:
  budget: {value: 5000, range: [1000, 9000]}

tree:
  decision: plan
  options:
    usual care: {cost: 1000, effect: 6.25}
    assess:
      cost: 300
      chance: finding
      outcomes:
        mild: {p: 0.5, with: {harm: 0.8, fit: 1}, then: treat}
        severe: {p: 0.3, with: {harm: 2.5, fit: 1}, then: treat}
        frail: {p: 0.2, with: {harm: 3, fit: 0}, then: treat}

subtrees:
  treat:
    decision: treatment
    options:
      watch: {cost: 1000, effect: 8 - harm}
      drug: {cost: 4600, effect: 8 - 0.6 * harm}
      surgery: {when: fit == 1, cost: 14400, effect: 8 - 0.15 * harm}

subject_to:
  - mean(cost) <= budget

measures:
  QALYs: mean(effect)
  operated on: probability(treatment == surgery)

expect:
  solve:
    value: 134100
    proven: true
    measures: {QALYs: 6.95, operated on: 0}
    mixed_value: 135162.245
    multipliers: [127/98]
  solve --set budget=1500: {decision: usual care, options: {assess: 123700}}
  solve --set budget=1200: {options: {assess: null}}
  solve --set budget=9000: {value: 137910, measures: {operated on: 0.3}, multipliers: [0]}
