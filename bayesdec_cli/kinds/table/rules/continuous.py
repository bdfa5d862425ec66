"""The rules of a table that has a continuous observation: infinitely many, and never listed.

For any weights on the states, `thresholds` finds where a Bayes rule changes, and so its risks in
full. That is all that column generation needs for minimax. With two states the Bayes rules trace
the lower boundary of the risk set as a curve, as in the lemma of Neyman and Pearson (1933).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.kinds.table.evidence_lattice import Histories, Lattice, allowance
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.probabilities import StateDistributions
from bayesdec_cli.kinds.table.rules.space import RuleSpace
from bayesdec_cli.kinds.table.thresholds import ThresholdSearch, cut_at
from bayesdec_cli.policy.choice import TIE

# The share of their size to which the risks of a Bayes rule are right.
ACCURACY = 1e-10
# Every state is given this share of a prior, so that its Bayes rule is admissible.
LEAST_PRIOR = 1e-12
# So many ranges make a risk set look smooth, and judge a rule to about five digits.
_FINE = 400
# A rule that is still Bayes this far from its prior is so for a range of them.
_STEP = 1e-5
# The most Newton steps towards one end of that range.
_MOST_STEPS = 60


def made_positive(prior: Array) -> Array:
    return prior + LEAST_PRIOR * prior.sum()


def cut_for(table: DecisionTable, weights: Sequence[Array], fine: bool = False) -> DecisionTable:
    """A finite table that has a Bayes rule of the continuous one for each of `weights` [state].

    They may be negative. If `fine`, it also has a rule near to any other.
    """

    def choose(readings: DecisionTable) -> tuple[Lattice | Histories, list[Array]]:
        space = RuleSpace(readings)
        # Where actions tie over a whole range, rounding must not pick one here and one there.
        order = 1 + TIE * np.arange(len(space.acts))[:, None] / len(space.acts)
        space.terminal_risks = [ends * order for ends in space.terminal_risks]
        policies = [space.respond(prior)[1] for prior in weights]
        return space.lattice, [
            np.transpose(made)[..., None] for made in zip(*policies, strict=True)
        ]

    cuts = {}
    for at, ranges in table.observations.items():
        search = ThresholdSearch(table, at, {}, allowance(table))
        found = [search.cuts(choose)] if weights else []
        found += [search.first_readings(_FINE)] if fine else []
        cuts[at] = distinct(np.vstack([ranges.cuts, *found]))[:, None]
    return cut_at(table, cuts)


def split_ranges(table: DecisionTable, shares: Array) -> DecisionTable:
    """With each range cut again at these shares of its chance, in the state where that is most."""
    cuts, chances = {}, table.bind({}).likelihoods
    for at, ranges in table.observations.items():
        p = chances[at][..., 0]
        members = StateDistributions.of(ranges.formula, table.in_states({}))
        levels = (p.cumsum(axis=0) - p + shares[:, None, None] * p).clip(0, 1)
        x = members.distribution.quantile(levels[..., : members.shape[0]])
        likeliest = x[:, np.arange(len(p)), p.argmax(axis=1) % members.shape[0]]
        cuts[at] = distinct(np.append(ranges.cuts, likeliest[np.isfinite(likeliest)]))[:, None]
    return cut_at(table, cuts)


class ContinuousRules(RuleSpace):
    """The risks of the Bayes rules. To write them, use the table `cut_for` their priors."""

    def __init__(self, table: DecisionTable) -> None:
        self._continuous = replace(table, rules={})
        super().__init__(cut_at(self._continuous, {}))

    def least_risk(self, prior: Array) -> Array:
        if (key := prior.tobytes()) not in self._responses:
            self._responses[key] = RuleSpace(cut_for(self._continuous, [prior])).least_risk(prior)
        return self._responses[key]


def same_risks(risk: Array, other: Array) -> bool:
    return bool(np.abs(risk - other).max() <= ACCURACY * np.abs(risk).max())


def prior_ranges(table: DecisionTable, priors: Array, risks: Array) -> Array:
    """For each prior and its rule's risks, the first state's probabilities where that is Bayes.

    On a curve that is one probability. At a corner, each end is where the rule's line meets that
    of the Bayes rule just beyond it, which Newton's method reaches from outside.
    """
    exact = ContinuousRules(table)
    steps = [
        np.clip(prior + side * _STEP * np.array([1, -1]), 0, 1)
        for prior in priors
        for side in (-1, 1)
    ]
    nearby = RuleSpace(cut_for(table, [*map(made_positive, steps)]))
    ends = []
    for at, step in enumerate(steps):
        prior, risk = priors[at // 2], risks[at // 2]
        end = round(float(prior[0]), 10)
        if same_risks(risk, nearby.least_risk(made_positive(step))):
            end = float(at % 2)
            for _ in range(_MOST_STEPS):
                weights = np.array([end, 1 - end])
                gap = risk - exact.least_risk(made_positive(weights))
                if gap @ weights <= ACCURACY * np.abs(risk).max():
                    break
                end = float(gap[1] / (gap[1] - gap[0]))
            else:
                message = "the range of priors for which a rule is Bayes did not settle"
                raise ConvergenceError(message, table.place, "ask for fewer rules with --limit")
        ends.append(end)
    return np.reshape(ends, (-1, 2))
