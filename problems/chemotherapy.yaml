title: Is a drug with fewer side effects worth its price, or a trial first?
description: >-
  Follows the chemotherapy example of the R package voi (Heath, Kunst and Jackson), whose authors
  report an EVPI of 368.6. The cost of the trial is made up.
unit: {cost: GBP, effect: QALY}
willingness_to_pay: 20000
comparator: current
population: 46000

parameters:
  p_current: {distribution: "beta(53, 60)", description: side effects on the current drug}
  log_odds_ratio: {distribution: "normal(log(0.54), 0.3)", description: the new drug's effect on them}
  p_new: inv_logit(logit(p_current) + log_odds_ratio)
  p_hospital: {distribution: "beta(44, 10)", description: admission within a year at home}
  p_death: {distribution: "beta(9, 36)", description: death within a year in hospital}
  recover_home: {distribution: "beta(mean=0.21, sd=0.03)", description: recovery in a week at home}
  recover_hospital:
    {distribution: "beta(mean=0.03, sd=0.0065)", description: recovery in a week in hospital}
  late_rate: {distribution: "gamma(mean=0.0475, sd=sqrt(0.001))", description: later deaths a year}
  cost_home: {distribution: "lognormal(mean=830, sd=sqrt(150))", description: a year's care at home}
  cost_hospital:
    {distribution: "lognormal(mean=2400, sd=sqrt(1880))", description: a year in hospital}
  cost_death: {distribution: "lognormal(mean=1710, sd=sqrt(760))", description: care at life's end}
  quality_recovered: {distribution: "beta(mean=0.98, sd=sqrt(0.0008))"}
  quality_home: {distribution: "beta(mean=0.7, sd=sqrt(0.02))"}
  quality_hospital: {distribution: "beta(mean=0.3, sd=sqrt(0.03))"}
  # What is left to those who outlive the first year.
  later_cost: cost_death * (1 - exp(-38 * late_rate))
  later_qalys: quality_home * (exp(-2 * late_rate) - exp(-40 * late_rate)) / late_rate

functions:
  weekly(p): 1 - (1 - p)^(1/52)

tree:
  decision: drug
  options:
    current: {cost: 120, with: {risk: p_current}, then: treatment}
    new: {cost: 1975, with: {risk: p_new}, then: treatment}

subtrees:
  treatment:
    chance: side effects
    outcomes:
      some: {p: risk, then: first year}
      none: {p: rest, cost: later_cost, effect: 53/52 * quality_recovered + later_qalys}
  first year:
    markov: side effects by week
    cycles: 52
    cycle_length: 1/52
    # The source counts the start and the end of the year in full: 53 weeks.
    count: {weight: 1}
    states:
      at home:
        cost: cost_home
        effect: quality_home
        at_end: &survivor {cost: later_cost, effect: later_qalys}
        to:
          in hospital: weekly(p_hospital)
          recovered: (1 - weekly(p_hospital)) * recover_home
          at home: rest
      in hospital:
        cost: cost_hospital
        effect: quality_hospital
        at_end: *survivor
        to:
          dead: weekly(p_death)
          recovered: (1 - weekly(p_death)) * recover_hospital
          in hospital: rest
      recovered:
        effect: quality_recovered
        at_end: *survivor
        to: {dead: {rate: late_rate}}
      dead:
        at_end: {cost: cost_death / 52}

studies:
  trial:
    description: Side effects are counted in n patients on each drug.
    n: [50, 200, 500, 1500]
    cost: 100000 + 2000 * n
    observe: ["binomial(n, p_current)", "binomial(n, p_new)"]

expect:
  solve --base-case:
    decision: new
    increments:
      new: {cost: 1834.12, effect: 0.100337, icer: 18279.59}
  sensitivity --draws 10000 --group p_current,p_new:
    evpi: 368.6 +- 25
    evppi: {"p_current,p_new": 330 +- 25}
    studies:
      trial:
        best_n: 500
        curve:
          - {n: 50, evsi: 203 +- 25}
          - {n: 500, evsi: 300 +- 25}
