title: Which treatment, for an illness that worsens the longer it lasts?
description: >-
  The Sick-Sicker model with time in state, from the tutorial of Alarid-Escudero and others (2023).
  Drug A makes the sick feel better, and drug B slows their decline. The base case is that of the
  authors' code, whose count swaps the odd and even weights of Simpson's rule.
unit: {cost: USD, effect: QALY}
willingness_to_pay: 100000

parameters:
  falling_ill: {distribution: "gamma(30, 200)", description: a yearly rate}
  recovering: {distribution: "gamma(60, 120)", description: a yearly rate}
  decline_scale: {distribution: "lognormal(mean=0.08, sd=0.02)"}
  decline_shape: {distribution: "lognormal(mean=1.1, sd=0.05)"}
  b_ratio: {value: 0.6, distribution: "lognormal(log(0.6), 0.02)"}
  sick_ratio: {value: 3, distribution: "lognormal(log(3), 0.01)"}
  sicker_ratio: {value: 10, distribution: "lognormal(log(10), 0.02)"}
  healthy_cost: {distribution: "gamma(shape=100, scale=20)"}
  sick_cost: {value: 4000, distribution: "gamma(shape=177.8, scale=22.5)"}
  sicker_cost: {value: 15000, distribution: "gamma(shape=225, scale=66.7)"}
  a_price: {value: 12000, distribution: "gamma(shape=73.5, scale=163.3)"}
  b_price: {value: 13000, distribution: "gamma(shape=86.2, scale=150.8)"}
  onset_cost: {distribution: "gamma(shape=25, scale=40)"}
  death_cost: {distribution: "gamma(shape=100, scale=20)"}
  healthy_quality: {value: 1, distribution: "beta(200, 3)"}
  sick_quality: {value: 0.75, distribution: "beta(130, 45)"}
  sicker_quality: {distribution: "beta(230, 230)"}
  a_quality: {value: 0.95, distribution: "beta(300, 15)"}
  onset_harm: {value: 0.01, distribution: "beta(11, 1088)"}
  prices: on_a * a_price + on_b * b_price
correlation: [[decline_scale, decline_shape, 0.5]]

tables:
  # The death rates of the United States in 2015, from the age of 25 on.
  death_rate: [
    0.001014, 0.000999, 0.00107, 0.001087, 0.001162, 0.001167, 0.001213, 0.001289, 0.001331,
    0.001375, 0.00142, 0.00149, 0.00155, 0.001616, 0.001657, 0.001747, 0.001902, 0.002052,
    0.002173, 0.002395, 0.002559, 0.002807, 0.003023, 0.003349, 0.003712, 0.004085, 0.00449,
    0.004905, 0.005364, 0.005806, 0.006253, 0.006775, 0.007395, 0.007895, 0.008418, 0.008974,
    0.009666, 0.010456, 0.011384, 0.011838, 0.012667, 0.013593, 0.0147, 0.015732, 0.01734,
    0.018758, 0.020967, 0.022917, 0.024913, 0.026767, 0.029707, 0.032412, 0.035982, 0.039238,
    0.043595, 0.048727, 0.053735, 0.059911, 0.066618, 0.074051, 0.08219, 0.090754, 0.103968,
    0.115093, 0.124341, 0.137872, 0.154177, 0.172393, 0.1941, 0.212654, 0.243752, 0.259087,
    0.287781, 0.316429, 0.339149, 0.367247]

functions:
  survives(ratio): exp(-ratio * death_rate(cycle))
  decline_by(years): (decline_scale * years) ^ decline_shape * if(on_b, b_ratio, 1)

tree:
  decision: treatment
  options:
    usual care: {with: {on_a: 0, on_b: 0}, then: lifetime}
    A: {with: {on_a: 1, on_b: 0}, then: lifetime}
    B: {with: {on_a: 0, on_b: 1}, then: lifetime}
    A and B: {with: {on_a: 1, on_b: 1}, then: lifetime}

subtrees:
  lifetime:
    markov: illness
    cycles: 75
    discount: 3%
    count: {weight: "if(k == 0 or k == 75, 1, if(mod(k, 2), 2, 4)) / 3"}
    states:
      healthy:
        cost: {care: healthy_cost}
        effect: healthy_quality
        to:
          sick:
            p: survives(1) * rate_to_probability(falling_ill)
            cost: {care: onset_cost}
            effect: -onset_harm
          dead: 1 - survives(1)
          healthy: rest
      sick:
        cost: {care: sick_cost, drugs: prices}
        effect: if(on_a, a_quality, sick_quality)
        to:
          healthy: survives(sick_ratio) * rate_to_probability(recovering)
          sicker: survives(sick_ratio) * rate_to_probability(decline_by(stay) - decline_by(stay - 1))
          dead: 1 - survives(sick_ratio)
          sick: rest
      sicker:
        cost: {care: sicker_cost, drugs: prices}
        effect: sicker_quality
        to: {dead: 1 - survives(sicker_ratio), sicker: rest}
      dead:
        on_entry: {cost: {care: death_cost}}

expect:
  solve --base-case:
    decision: A and B
    frontier:
      - {strategy: usual care, cost: 103112.08, effect: 20.004847}
      - {strategy: A, cost: 198058.15, effect: 20.881844, status: dominated}
      - {strategy: B, cost: 186262.23, effect: 21.103579, icer: 75678.25}
      - {strategy: A and B, cost: 274408.03, effect: 22.09769, icer: 88667.96}
