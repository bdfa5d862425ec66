"""The inventory and the replacement of cases/periods.py, by one of three solvers.

A problem is its rewards [state, action], rows of probabilities of the next state, the row that
follows each state and action, and the discount factor.
"""

import math
import sys

import numpy as np


def inventory(shelf=300, mean=30):
    """An action is the level to order up to."""
    units = np.arange(shelf + 1)
    demand = np.exp(units * math.log(mean) - mean - [math.lgamma(n + 1) for n in units])
    moves = np.tril(demand[np.abs(units[:, None] - units)])
    moves[:, 0] += 1 - moves.sum(axis=1)
    unsold, order = moves @ units, units - units[:, None]
    rewards = 8 * (units - unsold) - 0.1 * unsold - 3 * order - 20 * (order > 0)
    return np.where(order < 0, -np.inf, rewards), moves, 0 * order + units, 0.97


def replacement(states=2000):
    mileage, moves = np.arange(states), np.zeros((states, states))
    for trips in range(21):
        moves[mileage, np.minimum(mileage + trips, states - 1)] += math.comb(20, trips) / 2**20
    rewards = np.stack([-mileage / 500, np.full(states, -100)], axis=1)
    return rewards, moves, np.stack([mileage, 0 * mileage], axis=1), 0.999


def quantecon(rewards, moves, rows, factor):
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    states, actions = np.nonzero(np.isfinite(rewards))
    moves = sparse.csr_matrix(np.where(moves > 1e-14, moves, 0))[rows[states, actions]]
    return DiscreteDP(rewards[states, actions], moves, factor, states, actions).solve("pi").v[0]


def mdpsolver(rewards, moves, rows, factor):
    from mdpsolver import model

    columns = [np.flatnonzero(row > 1e-14).tolist() for row in moves]
    chances = [row[own].tolist() for row, own in zip(moves, columns, strict=True)]
    allowed = [own[np.isfinite(reward)].tolist() for own, reward in zip(rows, rewards, strict=True)]
    solver = model()
    solver.mdp(
        discount=factor,
        rewards=[reward[np.isfinite(reward)].tolist() for reward in rewards],
        tranMatProbs=[[chances[row] for row in own] for own in allowed],
        tranMatColumns=[[columns[row] for row in own] for own in allowed],
    )
    solver.solve(tolerance=1e-4, parallel=False)
    return solver.getValue(0)


def pymdptoolbox(rewards, moves, rows, factor):
    from mdptoolbox.mdp import PolicyIteration

    moves = moves.clip(0) / moves.clip(0).sum(axis=1, keepdims=True)
    solver = PolicyIteration(moves[rows.T], rewards.clip(-1e9), factor)
    solver.run()
    return solver.V[0]


solve, problem = (globals()[name] for name in sys.argv[2:])
print(solve(*problem()))
