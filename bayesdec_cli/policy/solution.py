"""`Solution`, the one result of solving a table, a tree or a diagram.

Engines work in losses. `assemble` turns their figures into the file's sign, cuts the lists, and
adds what follows from the risk profile.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypedDict

import numpy as np

from bayesdec_cli.core.errors import Limit
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part, Result
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.profile import (
    Profile,
    Risk,
    Spread,
    risks_of,
    spread_of,
)

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Grid

POLICY_ROWS = Limit("rows of a policy listed whole", 1_000_000)

# A drawn tree stops growing at about this many branches.
OUTLINE_BRANCHES = 400


@dataclass(kw_only=True)
class Step:
    """A decision that the policy can reach; `value` is of the whole path.

    `given` maps a name to its outcome, or to counts of outcomes. A bound of None in `ranges` is
    infinite. A `vague` choice turns on several values together, and `ranges` only enclose it.
    A step that `leads_on` names the steps that follow it, and cannot be read without them.
    """

    leads_on: ClassVar[bool] = False

    node: str | None = field(default=None, metadata=OPTIONAL)
    given: dict[str, str | dict[str, int]]
    ranges: dict[str, list[float | None]] | None = field(default=None, metadata=OPTIONAL)
    choose: str
    probability: float
    value: float
    posterior: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    vague: bool = field(default=False, metadata=HIDDEN)


def numbered(names: Iterable[str]) -> Iterator[str]:
    """The names along a path as a `Step` has them: one that recurs is `x`, `x (2)` and so on."""
    uses: dict[str, int] = {}
    for name in names:
        use = uses[name] = uses.get(name, 0) + 1
        yield name if use == 1 else f"{name} ({use})"


class Branch(NamedTuple):
    """A branch of the folded-back tree, for display, with the node at its end.

    `label` is the option or outcome ("" at the root), and `name` the node's. `value` is of the
    whole path. `chosen` marks the best option of its decision. `more` counts children left out.
    """

    label: str
    kind: Literal["decision", "chance", "end"]
    name: str | None
    value: float
    probability: float | None = None
    chosen: bool = False
    children: Sequence["Branch"] = ()
    more: int = 0


@dataclass
class NodeChances:
    """Under the policy: the chance that a node is `reached`, and that each of its `branches` is.

    Where a path `repeats` the node's name, these are mean numbers of times.
    """

    reached: float
    branches: dict[str, float]
    repeats: bool = False


class Mass(TypedDict):
    value: float
    probability: float


@dataclass(kw_only=True, eq=False)
class Solution(Result):
    """`remarks` are sentences on how the answer was reached, which its reader should see.

    Where the distribution of the total is not found, `profile` is empty and `spread` is None.
    `risks` has the first options whose profiles were found, the best first.
    """

    analysis = "solve"

    objective: str
    value: float
    decision: str | None
    ties: list[str]
    options: dict[str, float]
    expected_utility: float | None = field(metadata=OPTIONAL)
    risk_premium: float | None = field(metadata=OPTIONAL)
    policy: list[Step]
    policy_complete: bool
    profile: list[Mass] = field(repr=False)
    profile_exact: bool
    spread: Spread | None
    risks: dict[str, Risk]
    nodes: dict[str, NodeChances] | None = field(metadata=OPTIONAL, repr=False)
    evpi_of: dict[str, float | None] | None = field(metadata=OPTIONAL)
    remarks: list[str]
    compares_risks: bool = field(metadata=HIDDEN, repr=False)
    criterion: str = field(metadata=HIDDEN)
    outline: Branch | None = field(metadata=HIDDEN, repr=False)
    option_costs: dict[str, float] = field(metadata=HIDDEN, repr=False)
    request: Request = field(metadata=HIDDEN, repr=False)


def check_rows(count: int, problem: Problem) -> None:
    POLICY_ROWS.check(count, problem.place, "cut it with --rows, or use --given")


def rows_wanted(request: Request) -> int:
    return POLICY_ROWS.most if request.rows is None else request.rows


class FirstChoice(NamedTuple):
    """The arguments of `assemble` that tell what to do first."""

    loss: float
    options: dict[str, float]
    best: list[str]


def first_choice(
    names: Sequence[str], losses: Sequence[float], chosen: int, tied: Iterable[bool] = ()
) -> FirstChoice:
    """From the `losses` of the options `names`; where no decision comes first, from one loss."""
    ties = (at for at, is_tied in enumerate(tied) if is_tied and at != chosen)
    best = [names[at] for at in (chosen, *ties)] if names else []
    return FirstChoice(losses[chosen], dict(zip(names, losses, strict=False)), best)


def assemble(
    problem: Problem,
    request: Request,
    attitude: Attitude,
    *,
    loss: float,
    options: dict[str, float],
    best: Sequence[str],
    steps: Iterable[Step],
    profile: Profile | None,
    outline: Branch | None,
    rivals: Mapping[str, Profile] | None = None,
    nodes: dict[str, NodeChances] | None = None,
    evpi_of: dict[str, float | None] | None = None,
    option_costs: dict[str, float] | None = None,
    criterion: str = "mean",
    remarks: Sequence[str] = (),
    parts: Sequence[Part] = (),
    grids: "Collection[Grid]" = (),
) -> Solution:
    """The solution, from a fold-back of the base case.

    `loss`, `options` and `profile` are (certain equivalent) losses; `steps` and `outline` are
    already in the file's sign. `best` lists the first choice, then its ties; it and `options`
    are empty where no decision comes first. `steps` is read only as far as `request.rows`, so it
    may be a generator; earlier decisions come first. A policy that is followed is wanted for its
    rows, and may come without a `profile`. `rivals` are the profiles of other first options,
    where the kind looks for them.
    """
    sign = problem.sign
    rows = rows_wanted(request)
    policy = list(islice(steps, rows + 1))
    if request.rows is None:
        check_rows(len(policy), problem)
    risks = {}
    if best and profile and not any(part.hides_profile for part in parts):
        risks = risks_of({best[0]: profile, **(rivals or {})}, sign)
    profile = profile or Profile(np.array([loss]), np.ones(1), exact=False)
    spread = spread_of(profile, sign, grids)
    losses, probabilities, exact = profile.shortened()
    values = (sign * losses + 0.0)[::sign].tolist()
    utility = attitude.utility(loss)
    return Solution(
        problem=problem,
        parts=tuple(parts),
        objective=problem.objective,
        value=sign * loss + 0.0,
        decision=best[0] if best else None,
        ties=list(best[1:]),
        options={name: sign * option + 0.0 for name, option in options.items()},
        expected_utility=None if utility is None else np.asarray(utility).item(),
        risk_premium=None if utility is None else loss - sign * spread.mean,
        policy=policy[:rows],
        policy_complete=len(policy) <= rows,
        profile=[
            {"value": value, "probability": probability}
            for value, probability in zip(values, probabilities[::sign].tolist(), strict=True)
        ],
        profile_exact=exact,
        spread=spread,
        risks=risks,
        nodes=nodes,
        compares_risks=rivals is not None,
        evpi_of=evpi_of,
        remarks=list(remarks),
        criterion=criterion,
        outline=outline,
        option_costs=option_costs or {},
        request=request,
    )
