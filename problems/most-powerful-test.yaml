title: Is the coin biased? The most powerful test of size 5%
description: >
  Neyman and Pearson's problem, for five tosses of a coin that is fair or lands heads three times in
  four. The prior lies wholly on the bias, so the value is the chance of missing it.

parameters:
  size: {value: 0.05, range: [0.01, 0.25]}

states:
  fair: {p: 0.5}
  biased: {p: 0.75}
actions: [accept, reject]
prior: {fair: 0, biased: 1}

loss:
  accept: {fair: 0, biased: 1}
  reject: {fair: 1, biased: 0}

experiments:
  heads: {required: true, likelihood: "binomial(5, p)"}

subject_to:
  - risk(fair) <= size

measures:
  power: 1 - risk(biased)

expect:
  solve:
    value: 781/1024
    proven: true
    measures: {power: 243/1024}
    mixed_value: 0.715234375
    mixture:
      - {weight: 0.88, actions: {4: accept, 5: reject}}
      - {weight: 0.12, actions: {4: reject, 5: reject}}
    multipliers: [2.53125]
  solve --given heads=4: {decision: accept}
  solve --set size=0.1: {value: 195/256, mixed_value: 0.588671875}
