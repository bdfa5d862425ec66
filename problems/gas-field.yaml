title: Develop a field or sell the licence
description: >-
  Invented figures, given as experts give them: two percentiles for each unknown. Yards charge more
  when prices are high, so the price and the cost of building are correlated.
unit: $M

diagram:
  reserves: {chance: "lognormal(p10=40, p90=250)"}
  price: {chance: "lognormal(p50=70, p90=110)"}
  building: {chance: "lognormal(p50=1200, p90=1600)"}
  field: {decision: [develop, sell]}
  proceeds:
    given: [field]
    payoff: {develop: 20% * reserves * price - building, sell: 400}

correlation:
  - [price, building, 0.6]

expect:
  solve:
    decision: develop
    value: 693.1 +- 0.5
    evpi_of: {reserves: 362.4 +- 1, price: 68.3 +- 0.5}
  solve --given price=50:
    decision: sell
    options: {develop: 218.8 +- 0.1}
