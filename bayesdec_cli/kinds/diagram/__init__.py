"""Influence diagrams, solved by variable elimination."""
