title: Back pain, decided on another program's sample
description: >-
  Made-up figures. Each row of the sample stands for one draw of a network meta-analysis, so the
  three chances of relief are correlated.
unit: {cost: GBP, effect: QALY}
willingness_to_pay: 20000
population: 12000

draws: back-pain.csv

tree:
  decision: treatment
  options:
    exercise: {cost: 400, with: {relief: relief_exercise}, then: outcome}
    injections: {cost: 3500, with: {relief: relief_injections}, then: outcome}
    surgery: {cost: cost_surgery, with: {relief: relief_surgery}, then: outcome}

subtrees:
  outcome:
    chance: pain
    outcomes:
      relieved: {p: relief, effect: qalys}
      lasting: {p: rest, cost: cost_pain}

studies:
  register of operations:
    n: {max: 2000}
    cost: 50000 + 2500 * n
    observe: binomial(n, relief_surgery)

expect:
  sensitivity --draws all --wtp 10000,20000,30000:
    decision: injections
    probability_best: {exercise: 0.18, injections: 0.39, surgery: 0.43}
    increments:
      injections: {icer: 14425.92}
      surgery: {icer: 17627.01}
    population_evpi: 15743906
    acceptability:
      decision: [exercise, injections, surgery]
      evpi: [285.0483, 1311.992, 842.4879]
