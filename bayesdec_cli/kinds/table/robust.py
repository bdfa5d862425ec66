"""What only a table has: a prior that may be replaced, posteriors, and rules."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesdec_cli.analyses.robust.bounds import Bounds
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.kinds.table.evidence_lattice import position
from bayesdec_cli.kinds.table.induction import normalised
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.model.ranges import PRIOR
from bayesdec_cli.policy.model import Given, cases
from bayesdec_cli.policy.solution import Step

_NEARLY_ALL = 1 - 1e-12
_MOST_BRANCHES = 1000


def usable_share(table: Table, share: float, given: Given) -> float:
    """A prior under which what is `given` could not have happened is only approached."""
    if given and any((likelihood == 0).any() for likelihood in table.bind({}).likelihoods):
        return min(share, _NEARLY_ALL)
    return share


def prior_at(table: Table, at: Values) -> dict[str, float]:
    prior = table.bind(at).prior
    assert prior is not None
    return {PRIOR + s: p for s, p in zip(table.states, prior[:, 0].tolist(), strict=True)}


def posterior_bounds(table: Table, given: Given, bounds: Bounds) -> dict[str, list[float]]:
    """The least and greatest probability of each state. In a prior alone, those are at corners."""

    def posterior(values: Values) -> Array:
        found = np.empty((len(table.states), batch_size(values)))
        for part in bounds.evaluator.chunks(values):
            joint = position(table, table.bind(cases(values, part)), given).log_joint
            found[:, part] = normalised(joint)[0]
        return np.vstack([-found, found])

    ends = np.abs(
        bounds.greatest(posterior, bounds.cornered or not bounds.region.sides)[0]
    ).reshape(2, -1)
    return dict(zip(table.states, ends.T.tolist(), strict=True))


def rule_of(table: Table, steps: Sequence[Step]) -> dict[str, Any] | None:
    """A whole policy as a nested rule; None where that would be too large to read."""
    outcomes = {experiment.name: experiment.outcomes for experiment in table.experiments}
    choices = {frozenset(_seen(step).items()): step.choose for step in steps}
    room = _MOST_BRANCHES

    def rule(seen: Counter[tuple[str, str]]) -> dict[str, Any]:
        nonlocal room
        room -= 1
        choice = choices[frozenset(seen.items())]
        if choice not in outcomes or room < 0:
            return {"action": choice}
        after = {outcome: seen + Counter([(choice, outcome)]) for outcome in outcomes[choice]}
        rules = {o: rule(then) for o, then in after.items() if frozenset(then.items()) in choices}
        return {"experiment": choice, "actions": {o: r.get("action", r) for o, r in rules.items()}}

    found = rule(_seen(steps[0]))
    return found if room >= 0 else None


def _seen(step: Step) -> Counter[tuple[str, str]]:
    seen: Counter[tuple[str, str]] = Counter()
    for name, outcome in step.given.items():
        counts = {outcome: 1} if isinstance(outcome, str) else outcome
        seen.update({(name, one): count for one, count in counts.items() if count})
    return seen
