"""The analyses that are built on a `Model`, whatever its kind."""
