title: Drug, surgery or nothing, when the disease is uncertain?
description: Exercise 2.20 of Pericchi's Análisis de Decisión. Payoffs are chances of survival.
parameters:
  untreated: 0.2

states: [I, II]
actions: [nothing, drug, surgery]
prior: {I: 0.4, II: 0.6}

# Survive the treatment, and then be cured by it or pull through anyway.
payoff:
  nothing: untreated
  drug:
    I: 0.8 * (0.5 + 0.5 * untreated)
    II: 0.8 * untreated
  surgery:
    I: 0.5 * (0.8 + 0.2 * untreated)
    II: 0.5 * (0.4 + 0.6 * untreated)

expect:
  solve:
    decision: surgery
    options: {nothing: 0.2, drug: 0.288, surgery: 0.324}
    evpi: 0.024
