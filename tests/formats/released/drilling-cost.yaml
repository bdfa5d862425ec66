title: An oil well with an uncertain cost
description: The wildcatter of the SAS/OR User's Guide, "The DTREE Procedure".
unit: dollars

subtrees:
  bill:
    chance: drilling cost
    outcomes:
      low: {p: 0.2, cost: 150000}
      fair: {p: 0.6, cost: 300000}
      high: {p: 0.2, cost: 500000}

tree:
  decision: drill
  options:
    no: {payoff: 0}
    yes:
      chance: oil
      outcomes:
        dry: {p: 0.5, payoff: 0, then: bill}
        wet: {p: 0.3, payoff: 700000, then: bill}
        soaking: {p: 0.2, payoff: 1200000, then: bill}

expect:
  solve:
    decision: yes
    value: 140000
    evpi_of: {oil: 155000, drilling cost: 10000}
