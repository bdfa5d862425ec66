title: Shares or the bank, with an adviser or without?
description: Exercise 2.18 of Pericchi's Análisis de Decisión. The fee is made up.
parameters:
  fee: {value: 10, range: [0, 40]}

states: [up, down]
actions: [shares, bank]
prior: {up: 0.6, down: 0.4}

payoff:
  shares: {up: 5100, down: 4900}
  bank: {up: 5000, down: 5000}

experiments:
  adviser:
    cost: fee
    likelihood:
      up: {buy: 0.8, wait: 0.2}
      down: {buy: 0.3, wait: 0.7}

expect:
  solve:
    decision: adviser
    options: {shares: 5020, bank: 5000, adviser: 5026}
    evpi: 40
    experiments:
      adviser: {evsi: 16}
  solve --set fee=0:
    policy:
      - {given: {adviser: buy}, choose: shares, probability: 0.6, value: 5060, posterior: {up: 0.8}}
      - {given: {adviser: wait}, choose: bank, value: 5000, posterior: {up: 0.3}}
