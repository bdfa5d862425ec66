"""Influence diagrams that repeat for a number of periods, or without end."""
