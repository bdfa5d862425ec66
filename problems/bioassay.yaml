title: At what dose do half of the animals die?
description: >
  Logistic regression on four groups of five animals (Racine, Grieve, Fluhler and Smith, 1986).
  The dose is the log of g/ml. Half die where a + b * dose is 0, which is the LD50.

data:
  dose: [-0.86, -0.30, -0.05, 0.73]
  tested: [5, 5, 5, 5]
  died: [0, 1, 3, 5]

prior:
  a: flat
  b: flat
likelihood: binomial(tested, inv_logit(a + b * dose))

estimate: {of: -a / b, loss: absolute}

expect:
  solve:
    estimate: -0.1117 +- 0.0001
    equal_tail: [-0.276 +- 0.002, 0.103 +- 0.004]
    posterior: {b: {mean: 11.636 +- 0.001}}
  solve --method normal:
    posterior: {a: {mean: 0.8466 +- 0.0001}, b: {mean: 7.7488 +- 0.0001}}
