"""The best mixture under bounds on a table's risks, by one linear program over all its rules."""

import re
import sys

import numpy as np
import yaml
from scipy.optimize import linprog

with open(sys.argv[1], encoding="utf-8") as file:
    table = yaml.load(file, yaml.CSafeLoader)
loss = np.array(list(table["loss"].values()))
likelihood = np.array(list(table["experiments"]["test"]["likelihood"].values()))
risks = np.zeros((1, len(likelihood)))
for chances in likelihood.T:
    risks = (risks[:, None] + loss * chances).reshape(-1, len(likelihood))
bounds = [re.fullmatch(r"risk\(s(\d+)\) <= (.+)", text).groups() for text in table["subject_to"]]
states, limits = [int(at) for at, _ in bounds], [float(limit) for _, limit in bounds]
found = linprog(risks @ table["prior"], risks[:, states].T, limits, np.ones((1, len(risks))), [1])
print(found.fun)
