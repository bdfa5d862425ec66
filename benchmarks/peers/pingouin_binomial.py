"""A binomial Bayes factor in pingouin. It ignores the problem file: its time is all start-up."""

import pingouin

print(pingouin.bayesfactor_binom(7, 10, p=0.5, a=2, b=3))
