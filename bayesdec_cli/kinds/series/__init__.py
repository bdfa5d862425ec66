"""Dynamic linear models of a time series."""
