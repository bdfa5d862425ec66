title: Overhaul under warranty, and is the tester worth 100?
description: >-
  Exercise 2.19 of Pericchi's Análisis de Decisión. The tester has two sensors. The exercise can be
  read as giving the chance that each fires, or that the tester as a whole does; both are here.
parameters:
  hit: 0.9
  alarm: 0.4

states: [faulty, sound]
actions: [overhaul, skip]
prior: {faulty: 0.2, sound: 0.8}

payoff:
  overhaul: {faulty: 700, sound: 800}
  skip: {faulty: 0, sound: 1000}

experiments:
  sensors:
    cost: 100
    likelihood:
      faulty: {both: hit^2, one: rest, neither: (1 - hit)^2}
      sound: {both: alarm^2, one: rest, neither: (1 - alarm)^2}
  whole tester:
    cost: 100
    likelihood:
      faulty: {fires: hit, silent: rest}
      sound: {fires: alarm, silent: rest}

rules:
  overhaul if either fires:
    experiment: sensors
    actions: {both: overhaul, one: overhaul, neither: skip}

expect:
  solve:
    decision: skip
    options: {overhaul: 780, skip: 800, sensors: 887.8 - 100, whole tester: 862 - 100}
    evpi: 140
    experiments:
      sensors: {evsi: 87.8}
      whole tester: {evsi: 62}
    rules:
      - {name: overhaul if either fires, value: 836.2 - 100}
