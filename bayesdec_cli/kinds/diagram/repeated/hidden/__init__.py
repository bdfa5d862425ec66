"""Diagrams whose state is hidden, as partially observable Markov decision processes (POMDPs).

`pomdp` builds the matrices, and `controller` holds what every method finds: a finite-state
controller. It comes from `exact` while the problem is small, and from `point_based` otherwise.
`solver` chooses between them, and `rules` puts the controller into words.
"""
