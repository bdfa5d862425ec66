title: Buy the used car, with a guarantee or without?
description: Howard's problem (1977), as simplified in DecisionProgramming.jl.
unit: dollars

states: [lemon, peach]
actions: [without guarantee, with guarantee, do not buy]
prior: {lemon: 0.2, peach: 0.8}

# The profit, less the repairs.
payoff:
  without guarantee: {lemon: 100 - 200, peach: 100 - 40}
  with guarantee: {lemon: 40, peach: 40 - 20}
  do not buy: 0

experiments:
  inspection:
    cost: 25
    likelihood:
      lemon: {lemon: 1, peach: 0}
      peach: {lemon: 0, peach: 1}

expect:
  solve:
    value: 31
    options: {without guarantee: 28, with guarantee: 24}
    policy:
      - {given: {inspection: lemon}, choose: with guarantee}
      - {given: {inspection: peach}, choose: without guarantee}
    profile:
      - {value: 15, probability: 0.2}
      - {value: 35, probability: 0.8}
    evpi: 28
