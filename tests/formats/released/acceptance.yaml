title: Is the usual inspection plan good enough?
description: A second sample from a supplier's process. Made-up figures.
unit: euros

parameters:
  escape: {value: 40, range: [20, 80], description: cost of a bad part in use}
  inspect: {value: 1.5, range: [0.5, 6], distribution: "gamma(mean=1.5, sd=0.5)"}

prior:
  rate: beta(1, 30)
likelihood: bernoulli(rate)
data: {n: 20, sum: 1}

loss:
  accept: 5000 * rate * escape
  reject: 8000

sampling:
  cost: 100 + inspect * n
  max: 1000

rules:
  usual: {n: 80, choose: {accept: x <= 2, reject: rest}}
  lenient: {n: 80, choose: {accept: x <= 5, reject: rest}}

expect:
  solve:
    decision: sample
    sample_size: 138
    value: 6431.60 +- 0.01
    rules:
      - {name: usual, value: 6550.23 +- 0.01}
