title: Book a second van for next week's parcels?
description: >
  Made-up weekly counts. They move by percentages, so the series is their log. How fast the level
  drifts is learned, and so is the noise. A van takes 520 parcels, and each one over costs 9.
unit: euros

data:
  parcels: [312, 335, 318, 351, 342, 377, 349, 362, 401, 388, 371, 409, 436, 402, 421, 397,
            444, 468, 431, 455, 492, 470, 509, 488]

series:
  of: log(parcels)
  evolution_variance: exponential(mean=0.05^2)

loss:
  one van: 9 * min(max(0, exp(next) - 520), 520)
  two vans: 150

expect:
  solve:
    decision: one van
    value: 34.8327 +- 0.0005
    posterior:
      evolution_variance: {mean: 0.0020785 +- 0.000001}
