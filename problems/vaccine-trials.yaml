title: Is BCG more protective at higher latitudes?
description: >
  A meta-regression of thirteen tuberculosis trials (Colditz and others, 1994). Each estimate is a
  log risk ratio, so a negative slope means more protection further from the equator.

data:
  log_ratio: [-0.889, -1.585, -1.348, -1.442, -0.218, -0.786, -1.621, 0.012, -0.469, -1.371, -0.339, 0.446, -0.017]
  se: [0.571, 0.441, 0.645, 0.141, 0.226, 0.083, 0.472, 0.063, 0.238, 0.270, 0.111, 0.730, 0.267]
  latitude: [44, 55, 42, 52, 13, 44, 19, 13, 27, 42, 18, 33, 33]

groups:
  estimate: log_ratio
  se: se
  predictors: latitude
  predict: {latitude: 40}
  best: lowest

test: latitude >= 0

expect:
  solve:
    decision: reject
    posterior:
      latitude: {mean: -0.02871 +- 0.00001}
      tau: {mean: 0.3551 +- 0.0001}
    predictive: {mean: -0.9124 +- 0.0001}
