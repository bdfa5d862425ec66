"""Dynamic influence diagrams, which repeat for a number of periods or without end.

`schedule` and `branching` turn a diagram into a decision `process`. `seen` solves that as a Markov
decision process, and `hidden` as a partially observable one. `unrolled` is for what neither can do.
"""
