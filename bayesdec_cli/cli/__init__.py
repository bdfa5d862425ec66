"""Thin click commands over the Python interface."""
