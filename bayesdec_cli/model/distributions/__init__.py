"""Probability distributions: `formula` holds one as a file states it, the others its numbers."""
