title: Pig breeding, with a short memory
description: >
  As pig-breeding, but each month's decision sees that month's test alone. The figures expected
  are those that DecisionProgramming.jl publishes.
recall: limited

diagram:
  health1: {chance: [ill, healthy], p: [0.1, 0.9]}
  test1:
    chance: [positive, negative]
    given: [health1]
    p: &test {ill: [0.8, 0.2], healthy: [0.1, 0.9]}
  month1: {decision: [treat, pass], given: [test1]}
  vet1: {given: [month1], cost: {treat: 100, pass: 0}}

  health2:
    chance: [ill, healthy]
    given: [health1, month1]
    p: &course
      ill: {treat: [0.5, 0.5], pass: [0.9, 0.1]}
      healthy: {treat: [0.1, 0.9], pass: [0.2, 0.8]}
  test2: {chance: [positive, negative], given: [health2], p: *test}
  month2: {decision: [treat, pass], given: [test2]}
  vet2: {given: [month2], cost: {treat: 100, pass: 0}}

  health3: {chance: [ill, healthy], given: [health2, month2], p: *course}
  test3: {chance: [positive, negative], given: [health3], p: *test}
  month3: {decision: [treat, pass], given: [test3]}
  vet3: {given: [month3], cost: {treat: 100, pass: 0}}

  health4: {chance: [ill, healthy], given: [health3, month3], p: *course}
  sale: {given: [health4], payoff: {ill: 300, healthy: 1000}}

expect:
  solve:
    value: 726.8121
    optimum: global
    spread: {sd: 338.460723}
    policy:
      - {node: month1, given: {test1: positive}, choose: pass}
      - {node: month1, given: {test1: negative}, choose: pass}
      - {node: month2, given: {test2: positive}, choose: treat}
      - {node: month2, given: {test2: negative}, choose: pass}
      - {node: month3, given: {test3: positive}, choose: treat}
      - {node: month3, given: {test3: negative}, choose: pass}
    profile:
      - {value: 100, probability: 0.047857 +- 5e-7}
      - {value: 200, probability: 0.12933 +- 5e-6}
      - {value: 300, probability: 0.12798 +- 5e-6}
      - {value: 800, probability: 0.061753 +- 5e-7}
      - {value: 900, probability: 0.24716 +- 5e-6}
      - {value: 1000, probability: 0.38592 +- 5e-6}
