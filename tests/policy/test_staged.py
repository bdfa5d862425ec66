"""The shared backward induction and forward walk, on a graph that belongs to no kind of problem."""

from itertools import product

import numpy as np
import pytest

from bayesdec_cli.policy.attitude import NEUTRAL, ExponentialUtility
from bayesdec_cli.policy.choice import Chooser, Decision
from bayesdec_cli.policy.describe import END, Paths, risk_profile, walk
from bayesdec_cli.policy.staged import SCORE, BranchSet, Link, Stage, StartNode, rollback

STATES, ACTIONS, PERIODS = 2, 2, 3


class Process:
    """A Markov decision process: `p`, `loss` and `wear` are [action, next state, state]."""

    start = StartNode(0, 0, {"a": 0, "b": 1}, {})
    order = range(PERIODS)[::-1]

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.p = rng.dirichlet(np.ones(STATES), (ACTIONS, STATES)).swapaxes(1, 2)
        self.loss, self.wear = rng.integers(0, 20, (2, ACTIONS, STATES, STATES)).astype(float)

    def successors(self, t):
        return [t + 1] if t + 1 < PERIODS else []

    def stage(self, t, attitude, chooser):
        targets = np.arange(STATES)[:, None].repeat(STATES, axis=1)
        links = [Link(later, targets) for later in self.successors(t)]
        branches = [
            BranchSet({SCORE: loss[..., None], "wear": wear[..., None]}, links, p[..., None])
            for p, loss, wear in zip(self.p, self.loss, self.wear, strict=True)
        ]
        return [Stage(STATES, branches, lambda on: Decision(t, on[SCORE], None, None, attitude))]

    def paths(self, policy):
        """The probability, loss and wear of every path under `policy` [period, state]."""
        for states in product(range(STATES), repeat=PERIODS):
            moves = enumerate(zip((0, *states), states, strict=False))
            at = tuple(np.array([(policy[t][now], to, now) for t, (now, to) in moves]).T)
            yield self.p[at].prod(), self.loss[at].sum(), self.wear[at].sum()


def every_policy():
    return np.reshape(list(product(range(ACTIONS), repeat=PERIODS * STATES)), (-1, PERIODS, STATES))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tolerance", [None, 5.0])
def test_no_policy_beats_the_rollback_and_other_channels_follow_it(seed, tolerance):
    process = Process(seed)

    def judged(policy):
        p, loss, wear = np.array(list(process.paths(policy))).T
        return tolerance * np.log(p @ np.exp(loss / tolerance)) if tolerance else p @ loss, p @ wear

    attitude = ExponentialUtility(tolerance) if tolerance else NEUTRAL
    found = rollback(process, attitude, Chooser()).evaluation(1, None, 0)
    loss, wear = min(map(judged, every_policy()))
    assert found.loss.item() == pytest.approx(loss)
    assert found.outcomes["wear"][found.choice.item(), 0] == pytest.approx(wear)


def test_the_forward_walk_gives_the_distribution_of_the_total():
    process = Process(0)
    stages = rollback(process, NEUTRAL, Chooser(), keep_all=True).stages
    policy = [stages[t].choice[:, 0] for t in range(PERIODS)]

    def advance(t, paths):
        now = paths.places[0]
        for to in range(STATES):
            at = policy[t][now], to, now
            totals, p = paths.totals + process.loss[at], paths.p * process.p[at]
            yield t + 1 if t + 1 < PERIODS else END, Paths(np.full((1, len(p)), to), totals, p)

    profile = risk_profile(walk(range(PERIODS), advance))
    p, loss, _ = np.array(list(process.paths(policy))).T
    assert profile.exact
    assert profile.losses.tolist() == sorted(set(loss))
    assert profile.probabilities == pytest.approx([p[loss == x].sum() for x in profile.losses])
