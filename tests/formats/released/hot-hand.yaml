title: Does a player's form vary from game to game?
description: Made-up shots, in the model of Kass and Raftery (1995).

data:
  game: [first, second, third, fourth, fifth]
  made: [2, 9, 4, 8, 3]
  tried: [10, 10, 10, 10, 10]

groups: {name: game, successes: made, trials: tried}
prior: {mu: "uniform(0, 1)", w: 0.05}

expect:
  solve:
    all_equal: {bayes_factor: 1 / 6.489624}
    best: {name: second}
