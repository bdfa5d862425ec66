title: Sumatriptan or caffeine with ergotamine, for a migraine?
description: >
  Figures of Evans and others (1997), over 24 hours; the effect is in quality-adjusted life years.
  The paper prints an ICER of 29,366. The willingness to pay is made up.
unit: Canadian dollars
willingness_to_pay: 50000

parameters:
  day: 1 / 365
  sumatriptan_relief: {value: 0.558, range: [0.47, 0.647]}

subtrees:
  attack:
    cost: dose
    chance: relief
    outcomes:
      yes:
        p: relieves
        chance: recurrence
        outcomes:
          no: {p: lasts, effect: day}
          yes: {p: rest, cost: dose, effect: 0.9 * day}
      no:
        p: rest
        chance: emergency visit
        outcomes:
          no: {p: rest, effect: -0.3 * day}
          yes:
            p: 0.08
            cost: 63.16
            chance: admitted
            outcomes:
              no: {p: rest, effect: 0.1 * day}
              yes: {p: 0.002, cost: 1093, effect: -0.3 * day}

tree:
  decision: drug
  options:
    sumatriptan:
      with: {dose: 16.10, relieves: sumatriptan_relief, lasts: 0.594}
      then: attack
    caffeine:
      with: {dose: 1.32, relieves: 0.379, lasts: 0.703}
      then: attack

expect:
  solve:
    decision: sumatriptan
    frontier:
      - {strategy: caffeine, cost: 4.714972}
      - {strategy: sumatriptan, cost: 22.05806, icer: 29363.02}
  solve --set sumatriptan_relief=0.47:
    decision: caffeine
    frontier:
      - {strategy: sumatriptan, icer: 58457.68}
