title: Where to advertise, by the coefficients of a sales model
description: >-
  Invented figures. The two lifts were fitted together and their errors are correlated, so measuring
  either would also say something of the other.

parameters:
  lift:
    distribution: multi_normal
    mean: {radio: 1, online: 0.5}
    covariance:
      - [2^2]
      - [1.6, 1^2]

tree:
  decision: medium
  options:
    radio: {payoff: 100 * lift.radio}
    online: {payoff: 100 * lift.online}

expect:
  solve: {decision: radio, value: 100}
  sensitivity --draws 20000 --group lift.radio --group lift.online:
    evppi: {lift: 32.2 +- 2, lift.radio: 26.97 +- 2, lift.online: 6.8 +- 2}
