"""The results that only a diagram that repeats has. Their fields are keys of the JSON output."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part, Result
from bayesdec_cli.policy.rules import Frequency
from bayesdec_cli.policy.solution import Step


@dataclass(kw_only=True)
class Horizon(Part):
    """How the diagram repeats, and what is proven of its policy.

    Where the `optimum` is `bounded`, no policy beats `bound`, nor any of `option_bounds` after that
    first option. `gap` is the widest of the differences, as a share.
    """

    periods: int | Literal["endless"] | None = field(metadata=OPTIONAL)
    state: Literal["seen", "hidden"]
    optimum: Literal["global", "bounded"] = "global"
    bound: float | None = field(default=None, metadata=OPTIONAL)
    option_bounds: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    gap: float | None = field(default=None, metadata=OPTIONAL)
    tolerance: float = field(metadata=HIDDEN)


class NextRule(TypedDict):
    seen: dict[str, str]
    rule: int


@dataclass(kw_only=True)
class GraphRule(Step):
    """A numbered node of a policy graph. A number in `next` is of the next decision's period.

    `belief` is the mean belief on coming to it, and `value` the worth of the rest from there.
    `probability` is that of coming to it in one of its periods, or the share in the long run.
    """

    leads_on = True

    rule: int
    belief: dict[str, float]
    next: list[NextRule]
    spelt_out: bool = field(default=False, metadata=HIDDEN)


class Response(TypedDict):
    """What the decision `node` takes `after` the option before it, and what it has `seen` since."""

    node: str
    after: dict[str, str]
    seen: dict[str, str]
    shares: dict[str, float]


@dataclass
class Responses(Part):
    """A digest of a policy graph. Its page states the whole policy."""

    shows_policy = True

    responses: list[Response]


@dataclass(kw_only=True)
class PolicyRisk:
    """A policy with its `risk` from each first state, and a `prior` for which it is the best."""

    weight: float | None = field(metadata=OPTIONAL)
    risk: dict[str, float]
    prior: dict[str, float]
    frequencies: dict[str, dict[str, Frequency]]
    policy: list[GraphRule]
    policy_complete: bool


@dataclass(kw_only=True, eq=False)
class AdmissiblePolicies(Result):
    """With a `tolerance`, any others gain under that share of the largest risk."""

    analysis = "admissible"

    objective: str
    count: int
    complete: bool
    tolerance: float | None = field(metadata=OPTIONAL)
    rules: list[PolicyRisk]


@dataclass(kw_only=True, eq=False)
class MinimaxPolicies(Result):
    """Unless it is `proven` the best, no mixture beats `bound`."""

    analysis = "minimax"

    objective: str
    criterion: Literal["risk", "regret"]
    value: float
    proven: bool
    bound: float | None = field(metadata=OPTIONAL)
    mixture: list[PolicyRisk]
    risk: dict[str, float]
    regret: dict[str, float]
    least_favorable_prior: dict[str, float]
