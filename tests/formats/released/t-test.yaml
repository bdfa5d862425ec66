title: Does the drug lengthen sleep more than its rival?
description: >
  Differences in hours of sleep for ten patients (Student, 1908). The effect size has the Cauchy
  prior of Rouder and others (2009), and sigma the same improper prior on both sides.

prior:
  effect: cauchy(0, sqrt(2) / 2)
  sigma: reciprocal
likelihood: normal(effect * sigma, sigma)
data: [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]

test: {h0: effect = 0}

expect:
  solve:
    method: quadrature
    decision: reject
    test: {bayes_factor: 1 / 17.25888, evidence: strong against h0, p_value: 0.00283289}
