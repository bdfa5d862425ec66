"""Deciding when parameters have distributions: one policy for all their values."""
