title: Drilling with a cap on the risk in each state
description: >
  Hodges and Lehmann's restricted Bayes rule, for the oil example in Bickel and Doksum's Mathematical
  Statistics: the best rule on average among those whose risk never passes the cap.

parameters:
  cap: {value: 6, range: [5.5, 12]}

states: [oil, dry]
actions: [drill, sell, share]
prior: {oil: 0.2, dry: 0.8}

loss:
  drill: {oil: 0, dry: 12}
  sell: {oil: 10, dry: 1}
  share: {oil: 5, dry: 6}

experiments:
  core:
    required: true
    likelihood:
      oil: {dense: 0.3, porous: 0.7}
      dry: {dense: 0.6, porous: 0.4}

subject_to:
  - risk(oil) <= cap
  - risk(dry) <= cap

expect:
  solve: {value: 4.92, proven: true, mixed_value: 678/175, multipliers: [61/175, 0]}
  solve --set cap=12: {value: 2.8, mixed_value: 2.8, multipliers: [0, 0]}
