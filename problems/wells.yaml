title: Which well to drill next, when each tells about the others
description: >
  After Bickel and Smith (2006). Well i is wet where wi is 1. The prior is the one of greatest entropy
  that has their chances for each well and each pair. Figures are recomputed.
unit: $M

parameters:
  rate: {value: 1%, range: [0, 10%]}

states: {w1: [0, 1], w2: [0, 1], w3: [0, 1], w4: [0, 1], w5: [0, 1], w6: [0, 1]}
prior: >
  exp(-1.1924 * w1 - 1.2056 * w2 - 0.7160 * w3
  + 1.5856 * w4 - 2.2719 * w5 - 3.9606 * w6
  + 0.4475 * w1 * w2 + 0.2046 * w1 * w3 + 0.0318 * w1 * w5
  + 1.1201 * w1 * w6 + 0.6427 * w2 * w3 + 2.0927 * w2 * w5
  + 0.1831 * w2 * w6 + 0.4630 * w3 * w5 + 2.3960 * w3 * w6
  + 0.2892 * w5 * w6)

actions: [stop]
payoff: 0

discount: rate
max_experiments: 6
experiments:
  well 1: {likelihood: bernoulli(w1), payoff: "if(x, 60, -35)"}
  well 2: {likelihood: bernoulli(w2), payoff: "if(x, 15, -20)"}
  well 3: {likelihood: bernoulli(w3), payoff: "if(x, 30, -35)"}
  well 4: {likelihood: bernoulli(w4), payoff: "if(x, 5, -40)"}
  well 5: {likelihood: bernoulli(w5), payoff: "if(x, 40, -20)"}
  well 6: {likelihood: bernoulli(w6), payoff: "if(x, 80, -20)"}

expect:
  solve:
    decision: well 3
    value: 14.40 +- 0.01
    policy:
      - {given: {well 3: 0}, choose: stop}
      - {given: {well 3: 1}, choose: well 6}
  solve --set rate=0: {decision: well 2, value: 14.73 +- 0.01}
