title: When to replace a machine that wears out
description: >
  Made-up figures. A new machine earns 100 a year, and 15 less for each grade of wear. Each year it
  may wear by one grade, and at the fifth it stops. A new one costs 150 and takes a year to install.

parameters:
  worn: 0
  interest: {value: 5%, range: [1%, 20%]}
  price: {value: 150, range: [50, 400]}
  wears: {value: 0.4, range: [0.2, 0.6]}

subtrees:
  year:
    decision: plan
    options:
      run:
        when: wear < 5
        payoff: 100 - 15 * wear
        discount: interest
        chance: condition
        outcomes:
          worse: {p: wears, with: {wear: wear + 1}, then: year}
          same: {p: rest, then: year}
      replace: {cost: price, discount: interest, with: {wear: 0}, then: year}

tree: {with: {wear: worn}, then: year}

expect:
  solve:
    decision: run
    value: 1319.9989
    policy:
      - {ranges: {wear: [null, 3]}, choose: run}
      - {ranges: {wear: [4, null]}, choose: replace}
  solve --set worn=4: {decision: replace, options: {run: 1094.4208, replace: 1107.1418}}
