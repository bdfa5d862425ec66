"""Which risk points no mixture dominates, found through the priors that make them Bayes."""
