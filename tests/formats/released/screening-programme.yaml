title: Screen everyone, treat everyone, or wait?
description: Made-up figures; the effect is in quality-adjusted life years.
willingness_to_pay: 30000

parameters:
  prevalence: {distribution: "beta(12, 88)", range: [0.02, 0.3]}
  sensitivity: {distribution: "beta(mean=0.85, sd=0.05)", range: [0.6, 0.99]}
  specificity: {distribution: "pert(0.8, 0.92, 0.98)", range: [0.8, 0.98]}
  gain: {distribution: "normal(1.1, 0.3)", range: [0.3, 2]}
  treatment: {distribution: "gamma(mean=6000, sd=1500)", range: [2000, 12000]}
  test: {distribution: "triangular(600, 1200, 2400)", range: [300, 3000]}

subtrees:
  treated:
    chance: disease
    outcomes:
      ill: {p: prevalence, effect: 8 + gain}
      well: {p: rest, effect: 12}

tree:
  decision: programme
  options:
    wait:
      chance: disease
      outcomes:
        ill: {p: prevalence, effect: 8}
        well: {p: rest, effect: 12}
    screen:
      cost: test
      chance: disease
      outcomes:
        ill:
          p: prevalence
          chance: result
          outcomes:
            positive: {p: sensitivity, cost: treatment, effect: 8 + gain}
            negative: {p: rest, effect: 8}
        well:
          p: rest
          chance: result
          outcomes:
            positive: {p: rest, cost: treatment, effect: 12}
            negative: {p: specificity, effect: 12}
    treat all: {cost: treatment, then: treated}

expect:
  solve: {decision: screen}
  sensitivity:
    parameters:
      test:
        # The cost at which screening only pays for itself: 0.12 * 0.85 * 27000 - 0.88 * 0.09 * 6000.
        switches: [{at: 2278.8, from: screen, to: wait}]
  sensitivity --draws 5000:
    decision: screen
