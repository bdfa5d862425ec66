"""Probability distributions, for priors and posteriors alike."""
