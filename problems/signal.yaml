title: Is there a signal in the noise?
description: >
  Made-up figures. One normal reading; a miss costs 25, and a false alarm 10. The Bayes rule sounds
  the alarm above 1/2 + log(10 / 25).

parameters:
  noise: {value: 1, range: [0.25, 4]}

states:
  absent: {level: 0}
  present: {level: 1}
actions: [wait, alarm]
prior: uniform

loss:
  wait: {absent: 0, present: 25}
  alarm: {absent: 10, present: 0}

experiments:
  reading:
    likelihood: normal(level, noise)

rules:
  halfway: {experiment: reading, actions: {up to 0.5: wait, above 0.5: alarm}}

expect:
  solve:
    value: 4.286322
    policy:
      - {ranges: {reading: [-0.416291, null]}, choose: alarm}
    rules: [{name: halfway, value: 5.399407}]
  solve --given reading=-1: {decision: wait, value: 4.560638}
  minimax:
    value: 4.60164
    least_favorable_prior: {absent: 0.6263 +- 0.0001}
