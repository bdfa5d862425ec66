"""Analyses of a table of losses with experiments."""
