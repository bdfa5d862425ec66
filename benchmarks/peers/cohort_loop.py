"""The cohort of cases/trees.py, as a loop over draws, strategies and cycles in numpy."""

import sys

import numpy as np

rng = np.random.default_rng(0)
stage = np.arange(9)
benefits = np.zeros((int(sys.argv[2]), 3))
for benefit in benefits:
    worsen, death, quality, risk_a, risk_b = rng.beta([20, 5, 90, 70, 50], [80, 995, 10, 30, 50])
    care = rng.gamma(25, 20)
    for strategy, (risk, drug) in enumerate([(1, 0), (risk_a, 2000), (risk_b, 4000)]):
        reward = np.append(30000 * quality**stage - care * (stage + 1) - drug, 0)
        p = np.zeros((100, 10, 10))
        p[:, stage[:-1], stage[1:]] = worsen * risk
        p[:, :9, 9] = death * np.outer(1 + np.arange(1, 101) / 100, stage + 1)
        p[:, range(10), range(10)] = 1 - p.sum(axis=2)
        trace = np.eye(101, 10)
        for cycle in range(100):
            trace[cycle + 1] = trace[cycle] @ p[cycle]
        earned = trace @ reward / 1.03 ** np.arange(101)
        benefit[strategy] = (earned[:-1] + earned[1:]).sum() / 2
print(benefits.mean(axis=0))
