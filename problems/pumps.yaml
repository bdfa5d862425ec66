title: Three pumps, each with its own survival curve
description: >-
  Invented figures. While it lasts, a pump saves 900 a year, rising by 2%, and needs an overhaul
  every fifth year. Steel refunds 2,000 on a failure within five years. Bronze is priced by the age
  at which one in ten has failed.

parameters:
  interest: {value: 6%, range: [2%, 15%]}
  years: 20

functions:
  saving(year): 900 * 1.02^(year - 1) - if(mod(year, 5) == 0, 600, 0)
  today(year): saving(year) / (1 + interest)^year
  steel_life(): log_logistic(3, 14)
  bronze_life(): gen_gamma(2.8, 0.5, 0.7)

tree:
  decision: pump
  options:
    cast iron:
      cost: 5000
      payoff: sum(t, 1, years, today(t) * survival(gompertz(0.2, 0.01), t))
    steel:
      cost: 5600 - 2000 * cdf(steel_life(), 5)
      payoff: sum(t, 1, years, today(t) * survival(steel_life(), t))
    bronze:
      cost: 800 * round(quantile(bronze_life(), 0.1), 1)
      payoff: sum(t, 1, years, today(t) * survival(bronze_life(), t))

expect:
  solve:
    decision: bronze
    options: {cast iron: 2507.4113, steel: 2488.7343, bronze: 2867.4244}
  solve --set interest=15%:
    options: {cast iron: -383.21236, steel: -705.07766, bronze: -382.00892}
