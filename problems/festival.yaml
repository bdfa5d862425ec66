title: A festival's venue, from a workbook
description: >
  Invented figures. The inputs and the profits are two sheets of festival.xlsx, each under a title,
  with cells formatted as percentages and pounds.
unit: GBP

parameters: festival.xlsx#Inputs

states: [dry, showers, storm]
actions: [open air, marquee, hall]
prior: {dry: rest, showers: p_showers, storm: p_storm}
payoff: festival.xlsx#Profits

experiments:
  forecast:
    cost: fee
    likelihood: festival.xlsx#Forecast

scenarios:
  June: {set: {p_storm: 2%}, weight: 0.5}
  September: {set: {p_storm: 25%}, weight: 0.5}

expect:
  solve:
    decision: forecast
    value: 29880
    options: {open air: 28500, marquee: 25800, hall: 14400}
  sensitivity:
    parameters:
      fee:
        switches:
          - {at: 2880, from: forecast, to: open air}
  scenarios:
    scenarios:
      - {name: June, decision: forecast, value: 34776}
      - {name: September, decision: forecast, value: 23490}
    value_of_tailoring: 0
