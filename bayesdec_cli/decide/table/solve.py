"""`solve` for a table: the best policy, and what each experiment is worth."""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import Chooser, tied_best
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.information import buying_price
from bayesdec_cli.decide.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.decide.solution import Solution, assemble
from bayesdec_cli.decide.table.fold import acting, normalised, option_names
from bayesdec_cli.decide.table.policy import Course
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.table import Rule, Table


@dataclass
class Worth:
    """`evsi` is for one more use, against acting now; `mean_uses` is under the best policy."""

    evsi: float
    cost: float
    net: float
    available: bool
    mean_uses: float


@dataclass
class Scored:
    """A rule of the user's own; `shortfall` is how much worse it is than the best policy."""

    name: str
    value: float
    shortfall: float
    risk: dict[str, float]


@dataclass
class Information(Part):
    """`actions` is the probability that the policy ends in each action."""

    view = "information"

    evpi: float
    experiments: dict[str, Worth]
    actions: dict[str, float]
    rules: list[Scored] | None = field(metadata=OPTIONAL)
    adaptive: bool = field(metadata=HIDDEN)


def solve(table: Table, request: Request) -> Solution:
    if request.evpi:
        raise ProblemError("--evpi names a chance node; a table's EVPI is always given")
    course = Course(table, request.given, Chooser(request.follow))
    bound, attitude, root = course.bound, course.attitude, course.stages[0]
    assert root.scores is not None
    names = option_names(table, course.levels[0])
    losses = attitude.certain(root.scores[:, 0])[:, 0].tolist()
    loss = losses[root.choice.item()]
    parts: list[Part] = []
    best = [root.choice.item()]
    if request.follow is None or not request.brief:
        parts.append(_information(course, None if request.given else loss))
    if request.follow is None:
        best = np.flatnonzero(tied_best(root.scores, root.size)).tolist()
    if len(course.stages) > 3:
        from bayesdec_cli.decide.table.boundary import stopping

        parts[:0] = filter(None, [stopping(course)])
    if request.explain:
        from bayesdec_cli.decide.table.working import working

        parts.append(working(course))
    return assemble(
        table,
        request,
        attitude,
        loss=loss,
        options=dict(zip(names, losses, strict=True)),
        best=[names[at] for at in best],
        steps=course.steps(),
        profile=course.profile(),
        outline=course.outline(),
        option_costs={e.name: bound.costs[at].item() for at, e in enumerate(table.experiments)},
        parts=parts,
    )


def _information(course: Course, best: float | None) -> Information:
    """`best` is the least loss from the start, which the user's rules are set against."""
    table, bound, attitude, root = course.table, course.bound, course.attitude, course.visits[0]
    prior = root.posterior[:, 0]
    now = acting(attitude, root.posterior, bound.loss, root.spent).min(axis=0)[0]
    size = None if (sizes := course.stages[0].size) is None else sizes[0]

    def clairvoyant(attitude: Attitude) -> Array:
        least = bound.loss.min(axis=0, keepdims=True)
        return acting(attitude, root.posterior, least, root.spent)[0, 0]

    def evsi(likelihood: Array) -> float:
        joint = likelihood.swapaxes(0, 1) * root.posterior
        with np.errstate(divide="ignore"):
            beliefs = normalised(np.log(joint))[0]

        def informed(attitude: Attitude) -> Array:
            scores = acting(attitude, beliefs, bound.loss, root.spent).min(axis=0)
            return attitude.mean(joint.sum(axis=0), scores)

        return buying_price(attitude, now, informed, size)

    def scored(name: str, rule: Rule, best: float) -> Scored:
        endings = list(table.endings(rule, bound))
        chances = np.concatenate([end.likelihood * prior for end in endings])
        totals = np.concatenate([bound.loss[end.action] + end.spent for end in endings])
        loss = attitude.certain(attitude.mean(chances, attitude.score(totals, chances > 0))).item()
        means = np.sum(
            [end.likelihood * (bound.loss[end.action] + end.spent) for end in endings], 0
        )
        risk = (table.sign * means[:, 0] + 0.0).tolist()
        shortfall = 0.0 if tied_best(np.array([[loss], [best]]), size)[0, 0] else loss - best
        return Scored(
            name, table.sign * loss + 0.0, shortfall, dict(zip(table.states, risk, strict=True))
        )

    shares = course.shares().tolist()
    available = {move.experiment for move in course.levels[0].moves}
    experiments = {}
    for at, experiment in enumerate(table.experiments):
        worth, cost = evsi(bound.likelihoods[at]), bound.costs[at].item()
        uses = shares[len(table.actions) + at]
        experiments[experiment.name] = Worth(worth, cost, worth - cost, at in available, uses)
    return Information(
        buying_price(attitude, now, clairvoyant, size),
        experiments,
        dict(zip(table.actions, shares, strict=False)),
        None if best is None else [scored(*rule, best) for rule in table.rules.items()] or None,
        table.max_experiments > 1,
    )
