title: Guess which of three coins was tossed twice
description: Made-up figures. The loss is the squared error of the guess.

states: {theta: [1/4, 1/2, 3/4]}
actions: {guess: [1/4, 1/2, 3/4]}
prior: uniform
loss: (guess - theta)^2

experiments:
  heads: {likelihood: "binomial(2, theta)", required: true}

expect:
  solve:
    value: 7/192
    policy:
      - {given: {heads: 2}, choose: 3/4, probability: 7/24}
  minimax:
    value: 5/128
    prior_unique: false
    least_favorable_prior: {1/4: 1/2, 1/2: 0, 3/4: 1/2}
