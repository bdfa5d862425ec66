title: Is a dearer hip prosthesis worth its fewer revisions?
description: >-
  The model of Briggs, Claxton and Sculpher (2006), in which a Weibull regression gives the risk that
  a prosthesis fails. They publish the base case, a woman of 60. The subgroups and their weights are
  those of the hesim package, and the willingness to pay is invented.
unit: {cost: GBP, effect: QALY}
willingness_to_pay: 3500
comparator: standard

parameters:
  age: 60
  male: 0
  fit:
    description: the Weibull regression of the years until a revision
    distribution: multi_normal
    mean: {log_shape: 0.3740968, constant: -5.490935, age: -0.0367022, male: 0.768536, new: -1.344474}
    covariance:
      - [0.0474501^2]
      - [-0.005691, 0.207892^2]
      - [2.8e-8, -0.000783, 0.0052112^2]
      - [5.1e-6, -0.007247, 3.3e-5, 0.109066^2]
      - [0.000259, -0.000642, -0.000111, 0.000184, 0.3825815^2]
  first_fatal: {distribution: "beta(2, 98)", description: the chance of dying at the first operation}
  later_fatal: {distribution: "beta(2, 98)", description: the chance of dying at a revision}
  refailure: {distribution: "beta(4, 96)", description: the yearly chance that a revised hip fails}
  revision_cost: {distribution: "gamma(mean=5294, sd=1487)"}
  sound_quality: {distribution: "beta(mean=0.85, sd=0.03)"}
  revision_quality: {distribution: "beta(mean=0.3, sd=0.03)"}
  revised_quality: {distribution: "beta(mean=0.75, sd=0.04)"}
  other_death: if(male, male_deaths(age + cycle), female_deaths(age + cycle))

tables:
  female_deaths: {55: 0.0067, 65: 0.0193, 75: 0.0535, 85: 0.1548}
  male_deaths: {55: 0.0109, 65: 0.0316, 75: 0.0801, 85: 0.1879}

functions:
  cumulative_hazard(t): >-
    exp(fit.constant + fit.age * age + fit.male * male + fit.new * is_new) * t ^ exp(fit.log_shape)

tree:
  decision: prosthesis
  options:
    standard: {cost: {prosthesis: 394}, with: {is_new: 0}, then: afterwards}
    new: {cost: {prosthesis: 579}, with: {is_new: 1}, then: afterwards}

subtrees:
  afterwards:
    markov: hip
    cycles: 60
    count: end
    discount: {cost: 6%, effect: 1.5%}
    states:
      operation:
        to: {dead: first_fatal, sound: rest}
      sound:
        effect: sound_quality
        to:
          revision: rate_to_probability(cumulative_hazard(cycle) - cumulative_hazard(cycle - 1))
          dead: other_death
          sound: rest
      revision:
        cost: {revisions: revision_cost}
        effect: revision_quality
        tally: {revisions: 1}
        to: {dead: later_fatal + other_death, revised: rest}
      revised:
        effect: revised_quality
        to: {revision: refailure, dead: other_death, revised: rest}
      dead: {}

scenarios:
  woman of 55: {set: {age: 55}, weight: 0.0325}
  woman of 60: {set: {age: 60}, weight: 0.065}
  woman of 65: {set: {age: 65}, weight: 0.26}
  woman of 70: {set: {age: 70}, weight: 0.1625}
  woman of 75: {set: {age: 75}, weight: 0.13}
  man of 55: {set: {age: 55, male: 1}, weight: 0.0175}
  man of 60: {set: {age: 60, male: 1}, weight: 0.035}
  man of 65: {set: {age: 65, male: 1}, weight: 0.14}
  man of 70: {set: {age: 70, male: 1}, weight: 0.0875}
  man of 75: {set: {age: 75, male: 1}, weight: 0.07}

expect:
  solve --base-case:
    decision: new
    frontier:
      - {strategy: standard, cost: 512.4347, effect: 14.65319}
      - {strategy: new, cost: 610.3118, effect: 14.69771, icer: 2198.487}
    breakdown:
      standard:
        cost: {prosthesis: 394, revisions: 118.4347}
        undiscounted: {tally: {revisions: 0.05779895}}
  scenarios --base-case:
    pooled: {decision: standard}
    value_of_tailoring: 34.06626
