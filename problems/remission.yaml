title: How many patients are still in remission after 26 weeks?
description: >
  Weeks in remission on 6-MP, from the leukaemia trial of Freireich and others (1963). A patient who
  was well when last seen gives only a lower bound. The priors are invented.

data:
  weeks: [6, 6, 6, 6, 7, 9, 10, 10, 11, 13, 16, 17, 19, 20, 22, 23, 25, 32, 32, 34, 35]
  censored: [0, 0, 0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1]

prior:
  shape: gamma(2, 1)
  scale: lognormal(3, 1)
likelihood: weibull(shape, scale)

estimate: survival(weibull(shape, scale), 26)

expect:
  solve:
    estimate: 0.4956 +- 0.0001
    equal_tail: [0.287 +- 0.003, 0.703 +- 0.003]
