"""Errors and limits, names, numbers and expressions: what every other layer uses."""
