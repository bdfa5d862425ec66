"""Preposterior analysis (Raiffa and Schlaifer, 1961): what a sample is worth in advance."""
