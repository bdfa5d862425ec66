"""Diagrams whose state is hidden, as partially observable Markov decision processes."""
