"""Parametric problems: priors, likelihoods and data, and how much more to sample."""
