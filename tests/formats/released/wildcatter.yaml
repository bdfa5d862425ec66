title: Raiffa's oil wildcatter, as a table
description: Figures of Raiffa (1968), as given in Murphy's Bayes Net Toolbox.
unit: thousand dollars

states: [dry, wet, soaking]
actions: [drill, walk away]
prior: [0.5, 0.3, 0.2]

payoff:
  drill: [-70, 50, 200]
  walk away: 0

experiments:
  seismic test:
    cost: 10
    likelihood:
      dry: {diffuse: 0.6, open: 0.3, closed: 0.1}
      wet: {diffuse: 0.3, open: 0.4, closed: 0.3}
      soaking: {diffuse: 0.1, open: 0.4, closed: 0.5}

expect:
  solve:
    value: 22.5
    decision: seismic test
    options: {drill: 20}
    policy:
      - {given: {seismic test: diffuse}, choose: walk away, probability: 0.41}
      - {given: {seismic test: open}, choose: drill, probability: 0.35, value: 32.85714 - 10}
      - {given: {seismic test: closed}, choose: drill, probability: 0.24, value: 87.5 - 10}
    evpi: 35
    experiments:
      seismic test: {evsi: 12.5}
