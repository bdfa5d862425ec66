title: Sell now, or wait for an offer?
description: Made-up figures. Waiting is worth 95 + 20 phi(0.25) + 5 Phi(0.25) - 4.
unit: thousand euros

parameters:
  fallback: {value: 95, range: [80, 110]}

tree:
  decision: plan
  options:
    sell now: {payoff: 100}
    wait:
      cost: 4
      chance: normal(100, 20)
      name: offer
      decision: answer
      options:
        accept: {payoff: offer}
        refuse: {payoff: fallback}

expect:
  solve:
    decision: wait
    value: 101.726894
    policy:
      - {choose: accept, probability: 0.5987 +- 0.0001}
  solve --given offer=90:
    decision: refuse
    value: 91
