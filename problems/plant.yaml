title: The size of a plant, from CSV files
description: >
  Invented figures. The two matrices are matched to the states and actions by their labels, so their
  order does not matter.
unit: $M

states: [low, middling, high]
actions: [small, medium, large]
prior: [0.2, 0.5, 0.3]
payoff: plant-profit.csv

experiments:
  survey:
    cost: 0.5
    likelihood: plant-survey.csv

expect:
  solve:
    decision: survey
    value: 13.51
    options: {small: 7.55, medium: 12.2, large: 10.4}
    evpi: 3.4
