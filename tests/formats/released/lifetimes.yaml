title: Accept a lot of 10,000 transistors on a life test of 20?
description: After Pericchi, with made-up figures. Each hour short of 1,000 costs 1 a transistor.
parameters:
  weight: {value: 5, range: [0.01, 5], description: how many tests the prior is worth}
  price: {value: 300000, range: [200000, 450000]}

prior:
  rate: gamma(weight + 1, 1000 * weight)
likelihood: exponential(rate)
data: {n: 20, mean: 950}

loss:
  accept: 10000 * (1000 - 1 / rate)
  reject: price

expect:
  solve:
    decision: reject
    options: {accept: 400000, reject: 300000}
    posterior:
      rate: {mean: 13 / 12000}
  solve --set price=450000: {decision: accept}
