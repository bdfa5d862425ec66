"""Deciding from a posterior, in the same way for every statistical kind."""
