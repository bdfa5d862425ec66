"""Diagrams whose state is hidden, as partially observable Markov decision processes (POMDPs).

`pomdp` builds the matrices, and `controller` holds what every method finds: a finite-state
controller. It comes from `exact` while the problem is small, and otherwise from
`point_based`, with `grid_bound`. `solver` chooses between them, and `rules` words the controller.
"""
