"""The sections that `measures` and `subject_to` add to a solution."""

from dataclasses import dataclass, field
from typing import Any

from bayesdec_cli.model.result import OPTIONAL, Part


@dataclass
class Measures(Part):
    """By name, for the policy that is recommended. One that has no value is None.

    `measures_error` is there where points stand for distributions, or totals were binned.
    """

    measures: dict[str, float | None]
    measures_error: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    measures_remark: str | None = field(default=None, metadata=OPTIONAL)


@dataclass(kw_only=True)
class BoundMet:
    """One bound: its left side under the pure policy and under the mixture, and its right side."""

    constraint: str
    value: float
    mixed_value: float | None
    limit: float


@dataclass(kw_only=True)
class Feasibility(Part):
    """How the policy meets the constraints, and what drawing lots among policies would reach.

    No pure policy that meets them is better by more than `gap`, which is 0 where it is `proven`.
    Unless `mixture_proven`, the mixture is the best of only some policies.
    `multipliers` are the gains in `mixed_value` for a unit of loosening of each of `bounds`.
    The `error` is that which points for continuous nodes leave in the value.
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
