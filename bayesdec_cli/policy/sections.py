"""The sections that `measures` and `subject_to` add to a solution."""

from dataclasses import dataclass, field
from typing import Any

from bayesdec_cli.model.result import OPTIONAL, Part


@dataclass
class Measures(Part):
    """The value of each named measure under the recommended policy, or None if it has none.

    `measures_error` is given where distributions were discretised, or totals were binned.
    """

    measures: dict[str, float | None]
    measures_error: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    measures_remark: str | None = field(default=None, metadata=OPTIONAL)


@dataclass(kw_only=True)
class BoundMet:
    """One constraint: its left side under the pure and the randomised policy, and its limit."""

    constraint: str
    value: float
    mixed_value: float | None
    limit: float


@dataclass(kw_only=True)
class Feasibility(Part):
    """How the pure policy meets the constraints, and what a randomised policy would reach.

    No feasible pure policy is better by more than `gap`, which is 0 where optimality is `proven`.
    Unless `mixture_proven`, the mixture is the best of only some policies. `multipliers` are the
    Lagrange multipliers: the gains in `mixed_value` per unit of relaxation of each of `bounds`.
    `error` is the error in the value from discretising continuous nodes.
    """

    proven: bool
    gap: float
    mixed_value: float
    mixture_proven: bool
    mixture: list[dict[str, Any]]
    multipliers: list[float]
    bounds: list[BoundMet]
    error: float | None = field(default=None, metadata=OPTIONAL)
    mixed_value_error: float | None = field(default=None, metadata=OPTIONAL)
