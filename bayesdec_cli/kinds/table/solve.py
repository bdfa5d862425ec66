"""`solve` for a table: the best policy, and what is said beside it.

- `Information`: the expected value of perfect information, and of the sample information from one
  more use of each experiment (Raiffa and Schlaifer, 1961, chapter 4). Under a utility both are
  buying prices. The user's own rules are scored here too.
- `Stopping`: the policy for one repeated two-way test, as a stopping boundary.
- `Working`: the arithmetic of Bayes' rule behind the first decision, as a textbook sets it out.
"""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.table.induction import TableGraph, TablePolicy, acting, normalised
from bayesdec_cli.kinds.table.model import DecisionTable, Rule
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import Chooser, buying_price, tied_best
from bayesdec_cli.policy.describe import describe
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.solution import Solution, assemble

# Fewer rows than this read well enough as they are.
_LONG = 12
# So few results need no boundary.
_SHORT = 2
# Tallies that a boundary may be drawn in, as weights of the two outcomes' counts.
TALLIES = {"lead": (1, -1), "first": (1, 0), "second": (0, 1)}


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

    evpi: float
    experiments: dict[str, Worth]
    actions: dict[str, float]
    rules: list[Scored] | None = field(metadata=OPTIONAL)
    adaptive: bool = field(metadata=HIDDEN)


def solve(table: DecisionTable, request: Request) -> Solution:
    if request.evpi:
        raise ProblemError("--evpi names a chance node; a table's EVPI is always given")
    graph = TableGraph(table, {}, request.given)
    policy = TablePolicy(graph, Chooser(request.follow))
    report = describe(policy, table, request)
    parts: list[Part] = []
    if boundary := stopping(policy):
        parts.append(boundary)
    if request.follow is None or not request.brief:
        parts.append(_information(policy, None if request.given else report.loss))
    if request.explain:
        parts.append(working(graph))
    costs = {e.name: graph.bound.costs[at].item() for at, e in enumerate(table.experiments)}
    return assemble(
        table, request, graph.attitude, **report._asdict(), option_costs=costs, parts=parts
    )


def _information(policy: TablePolicy, best: float | None) -> Information:
    """`best` is the least loss from the start, which the user's rules are set against."""
    graph = policy.graph
    table, bound, attitude, size = graph.table, graph.bound, graph.attitude, graph.start.size
    prior, spent = graph.posterior, graph.position.spent[None]
    now = acting(attitude, prior[:, None], bound.loss, spent).min(axis=0)[0]

    def clairvoyant(attitude: Attitude) -> Array:
        least = bound.loss.min(axis=0, keepdims=True)
        return acting(attitude, prior[:, None], least, spent)[0, 0]

    def evsi(likelihood: Array) -> float:
        joint = likelihood.swapaxes(0, 1) * prior[:, None]
        with np.errstate(divide="ignore"):
            beliefs = normalised(np.log(joint))[0]

        def informed(attitude: Attitude) -> Array:
            scores = acting(attitude, beliefs, bound.loss, spent).min(axis=0)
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

    shares = policy.shares().tolist()
    available = {move.experiment for move in graph.levels[0].moves}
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


@dataclass
class Band:
    """After `uses` results, with the tally in `tally`, choose this; both ends are included."""

    uses: tuple[int, int]
    tally: tuple[int, int]
    choose: str


@dataclass
class Boundary:
    """`tally` is the first of `outcomes` less the second (`lead`), or the count of one of them."""

    experiment: str
    outcomes: tuple[str, ...]
    tally: str
    bands: list[Band]


@dataclass
class Stopping(Part):
    shows_policy = True

    boundary: Boundary
    # Every reachable decision: uses, the count of the first outcome, and the choice.
    points: list[tuple[int, int, str]] = field(metadata=HIDDEN, repr=False)


def stopping(policy: TablePolicy) -> Stopping | None:
    """The boundary in whichever tally says it in fewest bands, where the policy is such a test."""
    table = policy.table
    if len(policy.graph.order) <= _SHORT + 1:
        return None
    used = policy.shares()[len(table.actions) :].nonzero()[0].tolist()
    if len(used) != 1 or sum(len(visit.nodes) for visit in policy.visits) < _LONG:
        return None
    experiment = table.experiments[used[0]]
    if len(experiment.outcomes) != 2:
        return None
    offset = sum(len(other.outcomes) for other in table.experiments[: used[0]])
    cells = sum(len(other.outcomes) for other in table.experiments)
    before = [outcome for at, outcome in policy.graph.position.seen if at == used[0]]
    is_first = (np.arange(cells) == offset)[:, None]
    firsts = policy.graph.levels.sums(is_first, np.array([before.count(0)]))
    points = [
        (len(before) + depth, int(first), policy.names[choice])
        for depth, visit in enumerate(policy.visits)
        for first, choice in zip(
            firsts(depth)[visit.nodes, 0].tolist(), visit.choice.tolist(), strict=True
        )
    ]
    drawn = {name: _bands(points, *weights) for name, weights in TALLIES.items()}
    tally = min(drawn, key=lambda name: len(drawn[name]))
    return Stopping(Boundary(experiment.name, experiment.outcomes.all, tally, drawn[tally]), points)


def _bands(points: list[tuple[int, int, str]], first: int, second: int) -> list[Band]:
    """Joins successive numbers of uses for as long as each tally keeps its choice."""
    spans: list[tuple[list[int], dict[int, str]]] = []
    for uses, level in groupby(points, key=lambda point: point[0]):
        choices = {first * k + second * (uses - k): choice for _, k, choice in level}
        if not spans or any(spans[-1][1].get(at, c) != c for at, c in choices.items()):
            spans.append(([], {}))
        spans[-1][0].append(uses)
        spans[-1][1].update(choices)
    bands = []
    for span, choices in spans:
        for choice, run in groupby(sorted(choices), key=choices.__getitem__):
            tallies = list(run)
            bands.append(Band((span[0], span[-1]), (tallies[0], tallies[-1]), choice))
    return bands


@dataclass
class Update:
    """One use of an experiment. All is by outcome first, and `actions` includes its cost."""

    likelihood: dict[str, dict[str, float]]
    joint: dict[str, dict[str, float]]
    marginal: dict[str, float]
    posterior: dict[str, dict[str, float]]
    actions: dict[str, dict[str, float]]


@dataclass
class Arithmetic:
    """`amounts` is by action and state, and `actions` is the value of taking each now."""

    prior: dict[str, float]
    amounts: dict[str, dict[str, float]]
    actions: dict[str, float]
    experiments: dict[str, Update]


@dataclass
class Working(Part):
    working: Arithmetic


def working(graph: TableGraph) -> Working:
    table, bound, attitude = graph.table, graph.bound, graph.attitude
    prior, so_far = graph.posterior[:, 0], graph.position.spent[None]

    def values(beliefs: Array, spent: Array) -> Array:
        scores = acting(attitude, beliefs.T[..., None], bound.loss, spent)
        return table.sign * attitude.certain(scores)[..., 0].T + 0.0

    updates = {}
    for move in graph.levels[0].moves:
        experiment = table.experiments[move.experiment]
        likelihood = bound.likelihoods[move.experiment][..., 0]
        joint = likelihood * prior
        marginal = joint.sum(axis=1)
        possible = Names("outcome", [experiment.outcomes[at] for at in marginal.nonzero()[0]])
        posterior = joint[marginal > 0] / marginal[marginal > 0, None]
        after = values(posterior, so_far + bound.costs[move.experiment])
        updates[experiment.name] = Update(
            _grid(experiment.outcomes, table.states, likelihood),
            _grid(experiment.outcomes, table.states, joint),
            _named(experiment.outcomes, marginal),
            _grid(possible, table.states, posterior),
            _grid(possible, table.actions, after),
        )
    return Working(
        Arithmetic(
            _named(table.states, prior),
            _grid(table.actions, table.states, table.sign * bound.loss[..., 0] + 0.0),
            _named(table.actions, values(prior[np.newaxis], so_far)[0]),
            updates,
        )
    )


def _named(names: Names, values: Array) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _grid(rows: Names, columns: Names, values: Array) -> dict[str, dict[str, float]]:
    return {name: _named(columns, row) for name, row in zip(rows, values, strict=True)}
