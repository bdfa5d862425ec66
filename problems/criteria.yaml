title: Without a prior, each criterion has its own favourite
description: Milnor's (1954) table of payoffs, on which the classical criteria all disagree.

optimism: 0.5

states: [north, east, south, west]
actions: [steady, safe, gamble, hedge]

payoff:
  steady: [2, 2, 0, 1]
  safe: [1, 1, 1, 1]
  gamble: [0, 4, 0, 0]
  hedge: [1, 3, 0, 0]

expect:
  solve:
    decision: null
    criteria:
      laplace: {decision: steady, value: 1.25}
      minimax: {decision: safe, value: 1}
      minimin: {decision: gamble, value: 4}
      hurwicz: {decision: gamble, value: 2}
      regret: {decision: hedge, value: 1}
