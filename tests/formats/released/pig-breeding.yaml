title: Lauritzen and Nilsson's pig breeding
description: >
  A pig's health is hidden. Each month it is tested and perhaps treated, and in the fourth it is
  sold. From Management Science 47(9), 2001, which gives the value as 729.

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
  solve: {value: 729.225}
