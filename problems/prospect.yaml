title: Survey, drill or give up the North prospect?
description: >
  Made-up figures, with the inputs in a workbook. A seismic survey hints at whether there is oil. A
  discovery is developed only if its reserves and the price of oil would repay the platform.
unit: $ million

parameters: prospect.xlsx#Inputs
functions:
  produced(t): decline * (1 - decline)^(t - 2)
  worth(barrels, price):
    sum(t, 2, 15, barrels * produced(t) * (price - lifting) / (1 + rate)^t) - platform

diagram:
  survey: {decision: [yes, no]}
  oil: {chance: [found, dry], p: [p_oil, rest]}
  seismic:
    chance: [structure, none, not shot]
    given: [survey, oil]
    p:
      yes: {found: [hit, rest, 0], dry: [false_alarm, rest, 0]}
      no: [0, 0, 1]
  drill: {decision: [yes, no], given: [seismic]}
  reserves: {chance: "lognormal(p10=6, p90=30)"}
  price: {chance: "metalog(p10=45, p50=70, p90=105)"}
  fee: {given: [survey], cost: {yes: survey_cost, no: 0}}
  well: {given: [drill], cost: {yes: well_cost, no: 0}}
  field: {given: [drill, oil], payoff: {yes: {found: "max(0, worth(reserves, price))", dry: 0}, no: 0}}

measures:
  chance of a loss: probability(total < 0)

expect:
  solve: {decision: yes, value: 48.326 +- 0.002, options: {no: 44.583 +- 0.002}}
