"""Markov cohorts, which stand as nodes in a tree."""
