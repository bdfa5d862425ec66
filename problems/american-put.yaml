title: When to exercise an American put
description: >
  The right to sell a share for 50 at any time in the next five months. The share is at 50 now,
  interest is 10% a year and volatility 40%, as in Hull's Options, Futures, and Other Derivatives.
  The price moves on the binomial lattice of Cox, Ross and Rubinstein (1979).

parameters:
  steps: 30
  strike: {value: 50, range: [45, 55]}
  volatility: {value: 40%, range: [30%, 50%]}
  interest: {value: 10%, range: [2%, 12%]}
  years_a_step: 5 / 12 / steps
  rise: exp(volatility * sqrt(years_a_step))
  growth: exp(interest * years_a_step)

subtrees:
  put:
    decision: holder
    options:
      hold:
        when: step < steps
        discount: growth - 1
        chance: share
        outcomes:
          rises:
            p: (growth - 1 / rise) / (rise - 1 / rise)
            with: {step: step + 1, price: price * rise}
            then: put
          falls: {p: rest, with: {step: step + 1, price: price / rise}, then: put}
      exercise: {payoff: "max(0, strike - price)"}

tree: {with: {step: 0, price: 50}, then: put}

expect:
  # Hull gives 4.49 for 5 steps, 4.263 for 30 and 4.283 for 500.
  solve --set steps=5: {decision: hold, value: 4.49 +- 0.005}
  solve: {decision: hold, value: 4.263 +- 0.0005}
  solve --set steps=500: {value: 4.283 +- 0.0005}
  solve --set steps=5 --given share=falls --given share=falls --given share=falls:
    decision: exercise
