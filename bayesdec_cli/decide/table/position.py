"""Where a table stands after the results that `--given` reports."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.engine import Given
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.table.lattice import Allowance, allowance
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError, Source, listing
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.table import BoundTable, Table


class Position(NamedTuple):
    """`seen` is (experiment, outcome) pairs; `log_joint` is [state, batch], `spent` [batch]."""

    seen: list[tuple[int, int]]
    log_joint: Array
    spent: Array
    allowed: Allowance


def position(table: Table, bound: BoundTable, given: Given) -> Position:
    if bound.prior is None:
        hint = "add 'prior', or use 'minimax' or 'admissible', which need none"
        raise ProblemError("the table has no prior", table.place, hint)
    experiments = Names("experiment", [experiment.name for experiment in table.experiments])
    seen: list[tuple[int, int]] = []
    used = [0] * len(experiments)
    with np.errstate(divide="ignore"):
        log_joint, spent = np.log(bound.prior), np.zeros(1)
    for name, result in given:
        place = Place(Source(f"--given {name}={result}"))
        at = experiments.index(name, place)
        experiment = table.experiments[at]
        outcome = experiment.outcomes.index(result, place)
        used[at] += 1
        left = allowance(table, used)
        if left.repeats[at] < 0:
            message = f"this cannot happen: max_repeats of '{name}' is {experiment.max_repeats}"
            raise ProblemError(message, place)
        if left.total < len(left.required):
            message = f"this cannot happen: max_experiments is {table.max_experiments}"
            if owed := listing(f"'{experiments[other]}'" for other in left.required):
                message += f", and {owed} must be run"
            raise ProblemError(message, place)
        log_joint = log_joint + bound.logs[at][outcome]
        if (never := np.isneginf(log_joint).all(axis=0)).any():
            after = " after the results before it" if seen else ""
            raise CannotHappen(
                f"this cannot happen: its probability{after} is 0", place, cases=never
            )
        seen.append((at, outcome))
        spent = spent + bound.costs[at]
    return Position(seen, log_joint, spent, allowance(table, used))
