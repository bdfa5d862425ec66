title: Dressing by an unreliable rain meter
description: Mr Nelson's problem, from Chernoff and Moses (1959). Figures are recomputed.

states: [sun, rain]
actions: [shirt, coat, boots]
prior: [0.6, 0.4]

loss:
  shirt: [0, 5]
  coat: [1, 3]
  boots: [3, 2]

experiments:
  meter:
    required: true
    outcomes: [fair, dubious, foul]
    likelihood:
      sun: [0.6, 0.25, 0.15]
      rain: [0.2, 0.3, 0.5]

rules:
  half trusting:
    - {weight: 1/2, experiment: meter, actions: [shirt, coat, boots]}
    - {weight: 1/2, experiment: meter, actions: [coat, coat, coat]}

expect:
  solve:
    value: 1.58
    rules: [{name: half trusting, value: 1.69, risk: {sun: 0.85, rain: 2.95}}]
  admissible:
    count: 7
    rules:
      - {actions: {fair: shirt, dubious: coat, foul: boots}, number: 6, prior_range: [2/5, 5/8]}
  minimax:
    value: 15/7
    least_favorable_prior: {sun: 1/7, rain: 6/7}
    prior_unique: true
