"""The posterior of priors and likelihoods that the user writes out."""
