"""Numerical methods that know nothing of decisions: roots, quadrature, programs and games."""
