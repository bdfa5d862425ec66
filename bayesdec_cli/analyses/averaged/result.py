"""What `solve` finds for a problem whose parameters have distributions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from bayesdec_cli.analyses.samples import Estimate
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.result import HIDDEN, INLINE, OPTIONAL, Part, Result
from bayesdec_cli.policy.breakdown import Breakdown, Itemised
from bayesdec_cli.policy.frontier import Frontier, Strategy
from bayesdec_cli.policy.sections import Feasibility, Measures
from bayesdec_cli.policy.solution import Solution, Step

# The sections of a solution that are averaged.
AVERAGED = (Frontier, Breakdown, Measures, Feasibility)


@dataclass(kw_only=True)
class Answer:
    """The keys that are given both on average and for the base case."""

    value: float | None
    decision: str | None
    ties: list[str]
    options: dict[str, float]
    estimate: float | None = field(default=None, metadata=OPTIONAL)
    sample_size: int | None = field(default=None, metadata=OPTIONAL)
    policy: list[Step] | None = field(default=None, metadata=OPTIONAL)
    policy_complete: bool | None = field(default=None, metadata=OPTIONAL)
    strategies: Frontier | None = field(default=None, metadata=INLINE)
    itemised: Breakdown | None = field(default=None, metadata=INLINE)
    measured: Measures | None = field(default=None, metadata=INLINE)
    feasibility: Feasibility | None = field(default=None, metadata=INLINE)

    @property
    def measures(self) -> dict[str, float | None] | None:
        return self.measured.measures if self.measured else None

    @property
    def breakdown(self) -> dict[str, Itemised] | None:
        return self.itemised.breakdown if self.itemised else None

    @property
    def parts(self) -> list[Part]:
        """Its sections that take the place of those of the base case."""
        return [*filter(None, (self.feasibility, self.measured, self.strategies, self.itemised))]

    @property
    def frontier(self) -> list[Strategy] | None:
        return self.strategies.frontier if self.strategies else None


@dataclass(kw_only=True)
class Quantity:
    """A figure of a posterior, on average and in the base case."""

    value: float
    error: float
    base_case: float


@dataclass(kw_only=True)
class Averaging:
    """How the average was found: at the `means`, from `points`, over the `rows` of a ready sample,
    or not at all, for a `reason`.

    `left_out` is the probability of the impossible values. Unless `policy_averaged`, the chances
    and values in the policy's rows are those of the base case.
    """

    method: Literal["means", "points", "rows", "base-case"]
    parameters: list[str]
    points: int = 0
    seed: int | None = field(default=None, metadata=OPTIONAL)
    left_out: float = 0.0
    policy_averaged: bool = True
    reason: str | None = field(default=None, metadata=OPTIONAL)
    quantities: dict[str, Quantity] | None = field(default=None, metadata=OPTIONAL)
    remarks: list[str] = field(default_factory=list)


class Recommendation(NamedTuple):
    """The best first option, those too close to it, and the whole policy as [entry, 1]."""

    best: int
    too_close: list[int]
    policy: Array


@dataclass(kw_only=True, eq=False)
class Averaged(Result):
    """The keys of `answer` stand before those of `described`, which has all the others.

    That is the recommended policy at the base case. `too_close` are the options that the decision
    does not clearly beat, and `leads` says by how much it beats each other one.
    """

    analysis = "solve"

    answer: Answer = field(metadata=INLINE)
    value_error: float | None
    options_error: dict[str, float] = field(default_factory=dict)
    estimate_error: float | None = field(default=None, metadata=OPTIONAL)
    too_close: list[str] = field(default_factory=list)
    averaging: Averaging
    base_case: Answer
    leads: dict[str, Estimate] = field(default_factory=dict, metadata=HIDDEN)
    recommendation: Recommendation | None = field(default=None, metadata=HIDDEN, repr=False)
    described: Result = field(metadata=HIDDEN, repr=False)

    def sections(self) -> Iterator[Part]:
        yield from (s for s in self.described.sections() if not isinstance(s, AVERAGED))
        yield self
        yield from self.answer.parts


def _keys(result: Result) -> dict[str, Any]:
    """The fields of all its sections, whatever its kind."""
    return {key: item for section in result.sections() for key, item in vars(section).items()}


def answer_of(result: Result) -> Answer:
    keys = _keys(result)
    shared = ("value", "decision", "ties", "options", "estimate", "sample_size")
    answer = Answer(**{key: keys[key] for key in shared if key in keys})
    answer.strategies = next((part for part in result.parts if isinstance(part, Frontier)), None)
    answer.itemised = next((part for part in result.parts if isinstance(part, Breakdown)), None)
    answer.measured = next((part for part in result.parts if isinstance(part, Measures)), None)
    answer.feasibility = next((one for one in result.parts if isinstance(one, Feasibility)), None)
    if isinstance(result, Solution):
        answer.policy, answer.policy_complete = result.policy, result.policy_complete
    return answer


def numerical_error(result: Result) -> float:
    """What points for continuous nodes, or bins for a running total, leave in the value."""
    keys = _keys(result)
    points = keys["discretisation"]["error"] if "discretisation" in keys else None
    return float((points or 0.0) + (keys["binning"].error if "binning" in keys else 0.0))


def is_a_mean(path: str) -> bool:
    """Whether that figure of a posterior is a mean or a probability, and so can be averaged."""
    return path.endswith((".mean", ".p_h0")) or path.startswith("model_probability")
