title: When to inspect a pump's bearing
description: >
  Made-up figures. A bearing wears unseen, and a seized one stops the pump for the quarter. A
  vibration survey is cheap but can be wrong, and an overhaul makes the bearing as good as new.

parameters:
  survey_fee: {value: 2, range: [0.5, 8]}
  overhaul_fee: {value: 30, range: [15, 60]}
  outage: {value: 150, range: [80, 300]}

periods: 20
discount: 2%
diagram:
  bearing:
    chance: [good, worn, seized]
    start: good
    given: [previous.overhaul, previous.bearing]
    p:
      yes: [0.9, 0.1, 0]
      no: {good: [0.9, 0.1, 0], worn: [0, 0.7, 0.3], seized: [0, 0, 1]}
  pump: {chance: [runs, stops], given: [bearing], p: {good: [1, 0], worn: [1, 0], seized: [0, 1]}}
  survey: {decision: [yes, no], given: [pump]}
  vibration:
    chance: [high, low, not measured]
    given: [survey, bearing]
    p:
      yes: {good: [0.1, 0.9, 0], worn: [0.85, 0.15, 0], seized: [1, 0, 0]}
      no: [0, 0, 1]
  overhaul: {decision: [yes, no], given: [vibration]}
  surveys: {given: [survey], cost: {yes: survey_fee, no: 0}}
  overhauls: {given: [overhaul], cost: {yes: overhaul_fee, no: 0}}
  outages: {given: [pump], cost: {runs: 0, stops: outage}}

expect:
  solve: {value: 116.847 +- 0.001, state: hidden, optimum: global}
