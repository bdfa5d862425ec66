"""Robust Bayesian analysis: deciding when inputs are known only to lie within ranges."""
