"""Sensitivity analysis: sweeps along ranges, and draws from distributions."""
