title: Install an engine part, or rework it first?
description: Exercise 2.23 of Pericchi's Análisis de Decisión. The size of the damage is made up.
parameters:
  damage: 1600

states: [bad, good]
actions: [install, rework]
prior: {bad: 1/8, good: rest}

loss:
  install: {bad: damage, good: 0}
  rework: damage / 5

experiments:
  test:
    likelihood:
      bad: {fails: 3/4, passes: 1/4}
      good: {fails: 1/4, passes: 3/4}

expect:
  solve --set damage=1:
    value: 3/32
    options: {install: 1/8}
    policy:
      - {given: {test: fails}, choose: rework, probability: 5/16, posterior: {bad: 3/10}}
      - {given: {test: passes}, choose: install, probability: 11/16, posterior: {bad: 1/22}}
    evpi: 1/10
    experiments:
      test: {evsi: 1/32}
