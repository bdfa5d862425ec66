"""Continuous chance nodes: the points that stand for them, and the error that leaves."""
