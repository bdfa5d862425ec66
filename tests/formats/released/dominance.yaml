title: Extended dominance among five strategies
description: >
  Figures of K. Frick, "Decision Rules" (Johns Hopkins University, 2007). Strategy 4 falls only
  once strategy 1 is gone. The willingness to pay is made up.
willingness_to_pay: 20000

tree:
  decision: strategy
  options:
    1: {cost: 300000, effect: 25}
    2: {cost: 200000, effect: 20}
    3: {cost: 450000, effect: 50}
    4: {cost: 375000, effect: 40}
    5: {cost: 400000, effect: 15}

expect:
  solve:
    decision: 3
    frontier:
      - {strategy: 2, status: frontier}
      - {strategy: 1, status: extended}
      - {strategy: 4, status: extended}
      - {strategy: 5, status: dominated}
      - {strategy: 3, status: frontier, icer: 8333.333}
