"""`risk-set` and `admissible` for a continuous observation: the Bayes rules of some priors.

Each is admissible, since its prior is positive in every state. With two states the priors are
evenly spaced, so the rules mark out the lower boundary of the risk set. With more, they are seeded
random ones.
"""

from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, Limit
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.rules.continuous import ACCURACY, ContinuousRules, cut_for, positive
from bayesdec_cli.kinds.table.rules.risk_set import (
    Admissible,
    Listed,
    RiskSet,
    judged_singly,
    own_rules,
)
from bayesdec_cli.kinds.table.rules.space import Rules, RuleSpace

SAMPLED = Limit("rules to list of a table with a continuous observation", 500)
# The default number of priors, which with two states are 0.05 apart.
_USUAL = 21
# A rule that is still Bayes this far from its prior is so for a range of them.
_STEP = 1e-5
# The most Newton steps towards one end of that range.
_MOST_STEPS = 60


def admissible(table: DecisionTable, limit: int | None) -> Admissible:
    rules = _bayes_rules(table, limit)
    return Admissible(
        problem=table, objective=table.objective, count=None, complete=False, rules=rules
    )


def risk_set(table: DecisionTable, limit: int | None) -> RiskSet:
    own = []
    if table.rules:
        fine = RuleSpace(cut_for(table, [], fine=True))
        own = own_rules(fine, partial(judged_singly, fine))
    return RiskSet(
        problem=table,
        objective=table.objective,
        count=None,
        complete=False,
        rules=_bayes_rules(table, limit),
        admissible_count=None,
        named_rules=[rule[0] for rule in own] or None,
        own=own,
    )


def _bayes_rules(table: DecisionTable, limit: int | None) -> Listed:
    """The distinct Bayes rules of `limit` priors, each with its risks and one such prior."""
    count, states = _USUAL if limit is None else limit, len(table.states)
    SAMPLED.check(count, table.place, "lower --limit")
    tried = np.random.default_rng(0).dirichlet(np.ones(states), count)
    if states == 2:
        tried = np.linspace([1, 0], [0, 1], count)
    priors = [positive(p) / positive(p).sum() for p in tried]
    stated = table.bind({}).prior
    space = RuleSpace(cut_for(table, priors if stated is None else [*priors, stated[:, 0]]))
    found: list[tuple[Array, Array]] = []
    # A rule that serves several priors is listed with an inner one, which is easier to read.
    for prior in sorted(priors, key=lambda p: -p.min()):
        risk = space.least_risk(prior)
        if not any(_same(risk, other) for _, other in found):
            found.append((prior, risk))
    found.sort(key=lambda one: (space.respond(one[0])[1][0][0], -one[0][0]))
    priors = [prior for prior, _ in found]
    shares = space.bayes_rules(priors, np.ones(len(found)), "lower --limit or max_experiments")
    ranges = _prior_ranges(table, found) if states == 2 and found else None
    risks = np.reshape([risk for _, risk in found], (-1, states))
    rows = np.arange(len(found))
    return Listed(space, Rules.of(shares), risks, rows, np.reshape(priors, (-1, states)), ranges)


def _same(risk: Array, other: Array) -> bool:
    return bool(np.abs(risk - other).max() <= ACCURACY * np.abs(risk).max())


def _prior_ranges(table: DecisionTable, rules: list[tuple[Array, Array]]) -> Array:
    """For each prior and its rule's risks, the first state's probabilities where that is Bayes.

    On a curve that is one probability. At a corner, each end is where the rule's line meets that
    of the Bayes rule just beyond it, which Newton's method reaches from outside.
    """
    exact = ContinuousRules(table)
    steps = [
        np.clip(prior + side * _STEP * np.array([1, -1]), 0, 1)
        for prior, _ in rules
        for side in (-1, 1)
    ]
    nearby = RuleSpace(cut_for(table, [*map(positive, steps)]))
    ends = []
    for at, step in enumerate(steps):
        prior, risk = rules[at // 2]
        end = round(float(prior[0]), 10)
        if _same(risk, nearby.least_risk(positive(step))):
            end = float(at % 2)
            for _ in range(_MOST_STEPS):
                weights = np.array([end, 1 - end])
                gap = risk - exact.least_risk(positive(weights))
                if gap @ weights <= ACCURACY * np.abs(risk).max():
                    break
                end = float(gap[1] / (gap[1] - gap[0]))
            else:
                message = "the range of priors for which a rule is Bayes did not settle"
                raise ConvergenceError(message, table.place, "ask for fewer rules with --limit")
        ends.append(end)
    return np.reshape(ends, (-1, 2))
