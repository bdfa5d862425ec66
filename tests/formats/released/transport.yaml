title: How to get to work, with no idea of the weather
description: From Lockhart's STAT 801 notes. There is no prior, so use minimax or admissible.

states: [rain, sun]
actions: [car, bike, transit, home]

loss:
  rain: {car: 3, bike: 8, transit: 5, home: 25}
  sun: {car: 5, bike: 0, transit: 2, home: 25}

expect:
  minimax:
    value: 3.8
    mixture:
      - {weight: 0.6, action: car}
      - {weight: 0.4, action: transit}
    least_favorable_prior: {rain: 0.6, sun: 0.4}
  minimax --pure: {value: 5}
  admissible:
    count: 3
    rules: [{action: car}, {action: bike}, {action: transit}]
