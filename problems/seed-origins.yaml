title: Which country's wheat yields more?
description: >
  A linear model with three levels, after Lindley and Smith (1972), on invented yields. Plots vary
  about their variety, and varieties about their country of origin.

data:
  wheat: [A, A, A, B, B, B, C, C, D, D, D, E, E, E]
  tonnes: [10, 12, 11, 14, 15, 13, 12, 14, 9, 8, 11, 10, 12, 8]

regression: {response: tonnes, predictors: wheat, intercept: false, sigma: 2}

prior:
  australia: normal(10, 4)
  mexico: normal(10, 4)
  wheat.A: normal(australia, 1.5)
  wheat.B: normal(australia, 1.5)
  wheat.C: normal(australia, 1.5)
  wheat.D: normal(mexico, 1)
  wheat.E: normal(mexico, 1)

test: australia <= mexico

expect:
  solve:
    decision: reject
    test: {p_h0: 0.03278213}
    posterior: {australia: {mean: 12.4549}}
