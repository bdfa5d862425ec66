"""Hierarchical models of groups: normal-normal and beta-binomial."""
