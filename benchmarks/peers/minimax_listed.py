"""Minimax as one game over every rule of a table with one required experiment."""

import sys

import numpy as np
import yaml

with open(sys.argv[1], encoding="utf-8") as file:
    table = yaml.load(file, yaml.CSafeLoader)
loss = np.array([*table["loss"].values()], dtype=float)
likelihood = np.array([*table["experiments"]["test"]["likelihood"].values()], dtype=float)
risks = np.zeros((1, len(likelihood)))
for chance in likelihood.T:
    risks = (risks[:, None] + chance * loss).reshape(-1, len(likelihood))
count, states = risks.shape

if sys.argv[2] == "nashpy":
    import nashpy

    weights, _ = nashpy.Game(-risks).linear_program()
else:
    from scipy.optimize import linprog

    weights = linprog(
        np.append(np.zeros(count), 1),
        np.column_stack([risks.T, -np.ones(states)]),
        np.zeros(states),
        np.append(np.ones(count), 0)[None],
        [1],
        bounds=[(0, None)] * count + [(None, None)],
    ).x[:-1]
print((weights @ risks).max())
