title: A portfolio of research projects
description: >
  Invented figures for twelve projects, a to l, which succeed independently. The funded ones must fit
  the budget, and together have little chance of a loss.

parameters:
  budget: {value: 80, range: [60, 100]}
  tolerated: 5%

diagram:
  a: {decision: [0, 1], description: Fund project a}
  a_works: {chance: [0, 1], p: [rest, 0.6]}
  a_profit: {payoff: a * (40 * a_works - 12)}
  b: {decision: [0, 1], description: Fund project b}
  b_works: {chance: [0, 1], p: [rest, 0.4]}
  b_profit: {payoff: b * (95 * b_works - 20)}
  c: {decision: [0, 1], description: Fund project c}
  c_works: {chance: [0, 1], p: [rest, 0.7]}
  c_profit: {payoff: c * (22 * c_works - 8)}
  d: {decision: [0, 1], description: Fund project d}
  d_works: {chance: [0, 1], p: [rest, 0.5]}
  d_profit: {payoff: d * (60 * d_works - 15)}
  e: {decision: [0, 1], description: Fund project e}
  e_works: {chance: [0, 1], p: [rest, 0.3]}
  e_profit: {payoff: e * (160 * e_works - 25)}
  f: {decision: [0, 1], description: Fund project f}
  f_works: {chance: [0, 1], p: [rest, 0.8]}
  f_profit: {payoff: f * (24 * f_works - 10)}
  g: {decision: [0, 1], description: Fund project g}
  g_works: {chance: [0, 1], p: [rest, 0.45]}
  g_profit: {payoff: g * (75 * g_works - 18)}
  h: {decision: [0, 1], description: Fund project h}
  h_works: {chance: [0, 1], p: [rest, 0.9]}
  h_profit: {payoff: h * (12 * h_works - 6)}
  i: {decision: [0, 1], description: Fund project i}
  i_works: {chance: [0, 1], p: [rest, 0.35]}
  i_profit: {payoff: i * (120 * i_works - 22)}
  j: {decision: [0, 1], description: Fund project j}
  j_works: {chance: [0, 1], p: [rest, 0.55]}
  j_profit: {payoff: j * (50 * j_works - 14)}
  k: {decision: [0, 1], description: Fund project k}
  k_works: {chance: [0, 1], p: [rest, 0.65]}
  k_profit: {payoff: k * (30 * k_works - 9)}
  l: {decision: [0, 1], description: Fund project l}
  l_works: {chance: [0, 1], p: [rest, 0.5]}
  l_profit: {payoff: l * (62 * l_works - 16)}

subject_to:
  - 12 * a + 20 * b + 8 * c + 15 * d + 25 * e + 10 * f
    + 18 * g + 6 * h + 22 * i + 14 * j + 9 * k + 16 * l <= budget
  - probability(total < 0) <= tolerated

measures:
  spread: sd(total)
  P10: quantile(total, 10%)
  worst tenth: cvar(total, 10%)

expect:
  solve:
    value: 31.9
    proven: true
    mixed_value: 53.9204
    measures: {spread: 20.285709, P10: 3, worst tenth: -5.102}
  solve --set tolerated=1: {value: 78.4, measures: {P10: -18}}
