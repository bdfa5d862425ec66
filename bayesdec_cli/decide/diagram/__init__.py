"""Influence diagrams, solved by eliminating their variables."""
