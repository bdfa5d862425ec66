title: Test again, or call it?
description: Made-up figures.

states: [sound, faulty]
actions: [ship, scrap]
prior: [0.5, 0.5]

loss:
  ship: {sound: 0, faulty: 100}
  scrap: {sound: 100, faulty: 0}

max_experiments: 40
experiments:
  test:
    cost: 1
    max_repeats: 40
    likelihood:
      sound: {pass: 0.6, fail: 0.4}
      faulty: {pass: 0.4, fail: 0.6}

expect:
  solve:
    decision: test
    options: {ship: 50, scrap: 50}
    boundary:
      bands: [{tally: [4, 4], choose: ship}, {tally: [-4, -4], choose: scrap}]
