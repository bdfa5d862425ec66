"""What is known at a decision of a table, as the rows of a policy say it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.solution import Step


class Evidence(NamedTuple):
    """`given` has each experiment's outcome, or its counts of outcomes if it can be repeated."""

    given: dict[str, str | dict[str, int]]
    ranges: dict[str, list[float | None]] | None = None

    def plus(self, table: DecisionTable, index: int, result: str, ordered: bool) -> "Evidence":
        """With one more result. Where their order matters, results are listed and not counted."""
        experiment = table.experiments[index]
        before = self.given.get(experiment.name)
        after: str | dict[str, int]
        if ordered or experiment.ranges or min(experiment.max_repeats, table.max_experiments) == 1:
            after = f"{before}, then {result}" if before else result
        else:
            counts = before if isinstance(before, dict) else dict.fromkeys(experiment.outcomes, 0)
            after = counts | {result: counts[result] + 1}
        return self._replace(given=self.given | {experiment.name: after})


def joined_ranges(steps: Sequence[Step], attitude: Attitude, sign: int) -> Iterator[Step]:
    """One row for each run of neighbouring ranges that have the same choice, all else equal."""
    runs: dict[str, list[list[Step]]] = {}
    for step in steps:
        alike = runs.setdefault(repr((step.given, list(step.ranges or ()))), [])
        if (
            alike
            and alike[-1][-1].choose == step.choose
            and _ends(alike[-1][-1])[1] == _ends(step)[0]
        ):
            alike[-1].append(step)
        else:
            alike.append([step])
    for run in (run for alike in runs.values() for run in alike):
        yield run[0] if len(run) == 1 else _joined(run, attitude, sign)


def _ends(step: Step) -> list[float | None]:
    return next(iter((step.ranges or {}).values()))


def _joined(run: Sequence[Step], attitude: Attitude, sign: int) -> Step:
    chances = np.array([step.probability for step in run])
    weights = chances / chances.sum()
    scores = attitude.score(sign * np.array([[step.value] for step in run]))
    posterior = weights @ [list((step.posterior or {}).values()) for step in run]
    return replace(
        run[0],
        ranges={name: [_ends(run[0])[0], _ends(run[-1])[1]] for name in run[0].ranges or ()},
        probability=float(chances.sum()),
        value=attitude.amounts(attitude.mean(weights[:, None], scores), sign)[0],
        posterior=dict(zip(run[0].posterior or (), posterior.tolist(), strict=True)),
    )
