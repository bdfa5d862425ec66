"""What a sweep finds. Amounts are in the file's own sign."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.result import HIDDEN, INLINE, OPTIONAL, Result
from bayesdec_cli.policy.increments import Differences, Increment
from bayesdec_cli.policy.model import Evaluation


@dataclass(kw_only=True)
class SweepPoint:
    """The answer `at` one value. `quantities` are a statistical problem's, nested as in `solve`."""

    at: float
    value: float
    decision: str | None
    options: dict[str, float]
    increments: dict[str, Increment] | None = field(default=None, metadata=OPTIONAL)
    error: float | None = field(default=None, metadata=OPTIONAL)
    quantities: dict[str, Any] = field(metadata=INLINE)


@dataclass(kw_only=True)
class Change:
    """A later decision, known as in a row of a policy, that goes another way."""

    node: str | None = field(metadata=OPTIONAL)
    given: dict[str, str | dict[str, int]]
    ranges: dict[str, list[float | None]] | None = field(metadata=OPTIONAL)
    from_: str
    to: str


@dataclass(kw_only=True)
class Switch:
    """`from_` and `to` are the first choices below and above `at`.

    Where they are the same, `later` is true and `changes` says which later choices differ.
    """

    at: float
    value: float
    from_: str | None
    to: str | None
    later: bool
    changes: list[Change]


class SweepCurve(NamedTuple):
    """Fold-backs at rising values `x` of a parameter, as losses; and with effects, increments."""

    x: Array
    folded: Evaluation
    differences: Differences | None = None


@dataclass(kw_only=True)
class Swept:
    """One parameter, moved with the others at their base values.

    `extremes` are the least and greatest of what is watched, anywhere in the range. With a
    comparator, each other option's ICER and incremental net benefit have their swings too.
    """

    base: float | None
    low: SweepPoint
    high: SweepPoint
    extremes: list[float]
    swing: float
    icer_swing: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    net_benefit_swing: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    switches: list[Switch]
    switches_complete: bool
    curve: SweepCurve = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True)
class OneWay:
    parameter: str
    rows: list[SweepPoint]
    complete: bool
    curve: SweepCurve = field(metadata=HIDDEN, repr=False)


class SweepGrid(NamedTuple):
    """Fold-backs at each of `y` for each of `x`, as losses."""

    x: Array
    y: Array
    folded: Evaluation


@dataclass(kw_only=True)
class TwoWay:
    """`decision` and `value` are by the first parameter's values, then the second's.

    `finer` gives a grid fit to be drawn.
    """

    parameters: list[str]
    at: dict[str, Array]
    decision: list[list[str | None]]
    value: Array
    increments: dict[str, dict[str, Array]] | None = field(default=None, metadata=OPTIONAL)
    error: float | None = field(default=None, metadata=OPTIONAL)
    quantities: dict[str, Any] = field(metadata=INLINE)
    grid: SweepGrid = field(metadata=HIDDEN, repr=False)
    finer: Callable[[], SweepGrid] = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True, eq=False)
class Sensitivity(Result):
    """`parameters` come widest swing first. `watched` is the path of what swings, in `solve`."""

    analysis = "sensitivity"

    objective: str
    value: float
    error: float | None = field(default=None, metadata=OPTIONAL)
    decision: str | None
    comparator: str | None = field(default=None, metadata=OPTIONAL)
    increments: dict[str, Increment] | None = field(default=None, metadata=OPTIONAL)
    watched: str
    parameters: Mapping[str, Swept]
    one_way: OneWay | None = field(metadata=OPTIONAL)
    two_way: TwoWay | None = field(metadata=OPTIONAL)
    remarks: list[str]
    willingness_to_pay: float | None = field(metadata=HIDDEN)
    base: Evaluation = field(metadata=HIDDEN, repr=False)
    gradual: bool = field(metadata=HIDDEN)

    def leads(self) -> dict[str, Array]:
        """The base choice's lead along each curve, widest swing first; only with effects.

        There most of the net benefit is common to all options, and its swings say little.
        """
        if self.base.effect is None or len(self.base.options) < 2:
            return {}
        chosen = self.base.choice.item()
        found = {name: lead(one.curve.folded, chosen) for name, one in self.parameters.items()}
        return dict(sorted(found.items(), key=lambda item: -np.ptp(item[1])))


def watched(base: Evaluation, moves: Callable[[str], bool]) -> str:
    """The path of the answer that matters most: the value, if there is a choice to be made.

    Otherwise it is the first that `moves`, a model's probability before a mean.
    """
    if not base.quantities or len(base.options) > 1:
        return "value"
    paths = sorted(base.quantities, key=lambda path: path.endswith(".mean"))
    return next(filter(moves, paths), "value" if "estimate" in paths else paths[0])


def answer(folded: Evaluation, path: str, sign: int) -> Array:
    return sign * folded.loss + 0.0 if path == "value" else (folded.quantities or {})[path]


def extremes(x: Array) -> list[float]:
    return [float(np.fmin.reduce(x)), float(np.fmax.reduce(x))]


def lead(folded: Evaluation, option: int) -> Array:
    """By how much an option beats the best of the others; below 0 where it loses."""
    return np.delete(folded.losses, option, axis=0).min(axis=0) - folded.losses[option]


def nested(by_path: Mapping[str, object]) -> dict[str, Any]:
    """`{"test.p_h0": x}` as `{"test": {"p_h0": x}}`. An unknown's name may hold a point itself."""
    tree: dict[str, Any] = {}
    for path, value in by_path.items():
        head, _, rest = path.partition(".")
        *parents, last = filter(None, [head, *rest.rpartition(".")[::2]])
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value
    return tree
