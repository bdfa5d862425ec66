title: Take the umbrella?
description: Shachter's example, as given by Norsys and in cplint. Payoffs are utilities.

states: [no rain, rain]
actions: [take, leave]
prior: {no rain: 0.7, rain: 0.3}

payoff:
  take: {no rain: 20, rain: 70}
  leave: {no rain: 100, rain: 0}

experiments:
  forecast:
    required: true
    likelihood:
      no rain: {sunny: 0.7, cloudy: 0.2, rainy: 0.1}
      rain: {sunny: 0.15, cloudy: 0.25, rainy: 0.6}

expect:
  solve:
    value: 77
    policy:
      - {given: {forecast: sunny}, choose: leave}
      - {given: {forecast: cloudy}, choose: leave}
      - {given: {forecast: rainy}, choose: take}
    evpi: 21
    experiments:
      forecast: {evsi: 7}
  solve --explain:
    working:
      actions: {take: 35, leave: 70}
