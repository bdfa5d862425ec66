"""The working of `minimax --explain`: the equalising equations, and the proof by a prior.

A mixture is minimax if its worst risk equals the least Bayes risk of some prior, which is then
least favourable (Berger, 1985, section 5.3.2). So the working gives the equations that the weights
and the prior meet, and then solves the table for that prior.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.table.induction import TablePolicy
from bayesdec_cli.kinds.table.minimax_result import Minimax
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.solve import graph_of
from bayesdec_cli.kinds.table.working import Arithmetic, arithmetic
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Request

# A state whose risk is within this share of the worst is one of the worst.
_EQUAL = 1e-7


@dataclass
class Equations:
    """In each of the `worst` states, the rules' `risks` average to `value` under their weights.

    Those are regrets under --regret, and expected utilities under a utility. `bayes` is the
    working of the best rule against the least favourable prior.
    """

    worst: list[str]
    risks: list[dict[str, float]]
    value: float
    with_the_state_known: float
    bayes: Arithmetic


@dataclass
class MinimaxWorking(Part):
    working: Equations


def explained(table: DecisionTable, result: Minimax) -> Minimax:
    space, regret = result.space, result.criterion == "regret"
    prior = np.array([*result.least_favorable_prior.values()])
    losses = table.sign * np.array([*result.risk.values()])
    excess = losses - regret * space.least_loss
    worst = (excess >= excess.max() - _EQUAL * np.abs(losses).max()) | (prior > 0)
    risks, value = space.amounts(result.risks), result.value
    if table.utility is not None:
        risks = space.utilities(risks)
        value = value if regret else space.utilities(np.array([value])).item()
    elif regret:
        risks = table.sign * risks - space.least_loss
    against = replace(table, prior=ProbabilityRow("prior", table.states.all, prior.tolist()))
    policy = TablePolicy(graph_of(against, {}, (), Chooser()), Chooser())
    working = Equations(
        [table.states[at] for at in np.flatnonzero(worst).tolist()],
        [*map(space.by_state, risks + 0.0)],
        value,
        table.sign * float(prior @ space.least_loss) + 0.0,
        arithmetic(policy, Request().rows),
    )
    return replace(result, parts=(MinimaxWorking(working),))
