title: How to quote for a job of unknown length
description: >-
  Invented figures. The length and the extras are metalogs through an estimator's percentiles. The
  daily wage has a floor. Under a fixed price, each day beyond 110 costs a penalty.
unit: $K

parameters:
  outlay: days * wage + extras

diagram:
  days: {chance: "metalog(p10=45, p50=70, p90=110, low=0)"}
  wage: {chance: "truncate(normal(2, 0.5), 1.8, inf)"}
  extras: {chance: "metalog(p5=-20, p25=0, p50=12, p75=30, p95=75)"}
  terms: {decision: [fixed price, day rate, no bid]}
  profit:
    given: [terms]
    payoff:
      fixed price: 250 - 3 * max(days - 110, 0) - outlay
      day rate: 2.9 * days - outlay
      no bid: 0

expect:
  solve:
    decision: fixed price
    options: {fixed price: 51.47 +- 0.1, day rate: 28.81 +- 0.1}
