"""Deciding when inputs are known only to lie within ranges."""
