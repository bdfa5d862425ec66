"""What `robust` finds. Bounds are [low, high], in the file's own sign."""

import math
from dataclasses import dataclass, field
from typing import Any

from bayesdec_cli.analyses.batches import apart
from bayesdec_cli.model.result import HIDDEN, INLINE, OPTIONAL, Result
from bayesdec_cli.policy.solution import Step


@dataclass(kw_only=True)
class Mixed:
    """One policy of a mixture. For a table, the keys of its `rule` stand here too."""

    weight: float
    decision: str | None
    rule: dict[str, Any] | None = field(metadata=INLINE)
    policy: list[Step]


@dataclass(kw_only=True)
class GammaMinimax:
    """The pure policy with the best worst case, `value`, which it meets at `worst_at`.

    No pure policy guarantees more than `bound`; it is `value` unless the search was cut short.
    Where losses are affine, `mixture` guarantees `mixed_value`.
    """

    value: float
    decision: str | None
    estimate: float | None = field(default=None, metadata=OPTIONAL)
    worst_at: dict[str, float]
    bound: float
    rule: dict[str, Any] | None = field(default=None, metadata=OPTIONAL)
    policy: list[Step] = field(default_factory=list)
    policy_complete: bool = True
    mixed_value: float | None = None
    mixture: list[Mixed] | None = None


@dataclass(kw_only=True)
class Proven:
    """Which parts hold whatever the inputs. The others hold in every case tried.

    `possible` says that no other option is best anywhere, and `quantities` covers the bounds on
    posteriors, estimates and the like.
    """

    possible: bool = False
    options: bool = False
    value: bool = False
    gamma_minimax: bool = False
    quantities: bool = False


@dataclass(kw_only=True, eq=False)
class Robust(Result):
    """`possible` are the first choices that are best somewhere, each at its point in `best_at`.

    `method` is `linear-program` or `corners` where everything is `proven`, and otherwise `search`.
    A search's bounds are reached, but may be too narrow. An end without a bound is infinite.
    `contamination` is the share of the prior that may be any other. `at_base_case` are the
    parameters that are in doubt, by a range or a distribution, and are not moved here.
    """

    analysis = "robust"

    objective: str
    method: str
    proven: Proven
    ranges: dict[str, list[float]]
    at_base_case: list[str] = field(init=False)
    contamination: float | None
    value: list[float] | None
    value_error: float | None = field(default=None, metadata=OPTIONAL)
    worst_at: dict[str, float] | None
    options: dict[str, list[float]]
    decision: str | None = field(init=False)
    undecided: bool = field(init=False)
    possible: list[str] = field(init=False)
    best_at: dict[str, dict[str, float]]
    gamma_minimax: GammaMinimax | None
    nested_quantities: dict[str, Any] = field(metadata=INLINE, repr=False)
    remarks: list[str]
    quantities: dict[str, list[float]] = field(metadata=HIDDEN)
    watched: str = field(metadata=HIDDEN)
    # The ranges that move with other inputs, as they were written.
    dependent: dict[str, list[str]] = field(default_factory=dict, metadata=HIDDEN)
    # The inputs in which a formula is curved, and so may jump.
    curved: list[str] = field(default_factory=list, metadata=HIDDEN)

    def __post_init__(self) -> None:
        self.at_base_case = [
            name
            for name, parameter in self.problem.parameters.declared.items()
            if (parameter.distribution or parameter.range) and name not in self.ranges
        ]
        self.possible = list(self.best_at)
        self.undecided = len(self.possible) > 1
        self.decision = "undecided" if self.undecided else next(iter(self.possible), None)


def moves(low: float, high: float) -> bool:
    """Whether bounds differ by more than rounding."""
    return math.isinf(high) or apart(low, high)
