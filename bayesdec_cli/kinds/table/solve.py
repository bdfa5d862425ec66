"""`solve` for a table: the Bayes policy, with the value of information (EVPI and EVSI).

`Information` has the expected value of perfect information, and of the sample information from one
more use of each experiment (Raiffa and Schlaifer, 1961, chapter 4). Under a utility both are buying
prices. The user's own rules are scored here too.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError, note
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.table.evidence_lattice import position
from bayesdec_cli.kinds.table.induction import (
    TableGraph,
    TablePolicy,
    acting,
    posterior_and_evidence,
)
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.stopping import stopping
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import Chooser, buying_price, tied_best
from bayesdec_cli.policy.describe import describe
from bayesdec_cli.policy.model import Given, Request
from bayesdec_cli.policy.solution import Solution, assemble


@dataclass
class ExperimentWorth:
    """`evsi` is for one more use, against acting now; `mean_uses` is under the best policy.

    `amount` is the mean of the use's own payoff or loss, in the file's sign, and `delay` what is
    lost by discounting the action once more. `net` counts them all.
    """

    evsi: float
    cost: float
    amount: float | None = field(metadata=OPTIONAL)
    delay: float | None = field(metadata=OPTIONAL)
    net: float
    available: bool
    mean_uses: float


@dataclass
class ScoredRule:
    """A rule of the user's own; `shortfall` is how much worse it is than the best policy."""

    name: str
    value: float
    shortfall: float
    risk: dict[str, float]


@dataclass
class Information(Part):
    """`actions` is the probability that the policy ends in each action."""

    evpi: float | None
    experiments: dict[str, ExperimentWorth]
    actions: dict[str, float]
    rules: list[ScoredRule] | None = field(metadata=OPTIONAL)
    adaptive: bool = field(metadata=HIDDEN)


def table_graph(
    table: DecisionTable, fixed: Values, given: Given, chooser: Chooser, padded: bool = False
) -> TableGraph:
    """With each continuous observation cut where the chooser's policy changes."""
    if table.continuous:
        from bayesdec_cli.kinds.table.thresholds import cut_for_policy

        table = cut_for_policy(table, fixed, given, chooser, padded)
    return TableGraph(table, fixed, given)


def solve(table: DecisionTable, request: Request) -> Solution:
    if request.evpi:
        raise ProblemError("--evpi names a chance node; a table's EVPI is always given")
    policy, accuracy = _best_policy(table, request)
    graph, report = policy.graph, describe(policy, table, request)
    parts: list[Part] = [accuracy] if accuracy else []
    visits = [(visit.nodes, visit.choice) for visit in policy.visits]
    if boundary := stopping(table, graph.levels, visits, graph.position.seen):
        parts.append(boundary)
    if request.follow is None or not request.brief:
        parts.append(_information(policy, table, report.loss))
    if table.optimism is not None and request.follow is None:
        from bayesdec_cli.kinds.table.criteria import criteria

        parts.append(criteria(table, request))
    if request.explain and accuracy:
        note("--explain has no working for several continuous readings; state some with --given")
    elif request.explain:
        from bayesdec_cli.kinds.table.working import Working, arithmetic

        parts.append(Working(arithmetic(policy, request.rows)))
    costs = {e.name: graph.arrays.costs[at].item() for at, e in enumerate(table.experiments)}
    return assemble(
        table, request, graph.attitude, **report._asdict(), option_costs=costs, parts=parts
    )


def _best_policy(table: DecisionTable, request: Request) -> tuple[TablePolicy, Part | None]:
    """With its accuracy, where it is approximate."""
    chooser = Chooser(request.follow)
    if not table.continuous:
        return TablePolicy(TableGraph(table, {}, request.given), chooser), None
    from bayesdec_cli.kinds.table.quantised import approximated
    from bayesdec_cli.kinds.table.thresholds import coarsened, readings_ahead

    allowed = position(table, table.bind({}), request.given).allowed
    if readings_ahead(table, allowed) > 1:
        return approximated(table, request.given, allowed)
    graph = table_graph(table, {}, request.given, chooser)
    return TablePolicy(*(coarsened(graph, chooser) if request.follow else (graph, chooser))), None


def _information(policy: TablePolicy, written: DecisionTable, best: float) -> Information:
    """`best` is the policy's loss. The user's rules are those of the table as `written`."""
    graph = policy.graph
    table, arrays, attitude, size = graph.table, graph.arrays, graph.attitude, graph.start.size
    prior, spent = graph.posterior, graph.position.spent[:, None]

    def acting_now(t: int) -> Array:
        return acting(attitude, prior[:, None], graph.loss(t), spent).min(axis=0)[0]

    def clairvoyant(attitude: Attitude) -> Array:
        least = arrays.loss.min(axis=0, keepdims=True)
        return acting(attitude, prior[:, None], least, spent)[0, 0]

    def evsi(likelihood: Array) -> float:
        joint = likelihood.swapaxes(0, 1) * prior[:, None]
        with np.errstate(divide="ignore"):
            beliefs = posterior_and_evidence(np.log(joint))[0]

        def informed(attitude: Attitude) -> Array:
            scores = acting(attitude, beliefs, graph.loss(1), spent).min(axis=0)
            return attitude.mean(joint.sum(axis=0), scores)

        return buying_price(attitude, later, informed, size)

    now, later = acting_now(0), acting_now(1)
    delay = (
        None if table.discount is None else (attitude.certain(later) - attitude.certain(now)).item()
    )
    shares = policy.shares().tolist()
    available = {move.experiment for move in graph.levels[0].moves}
    experiments = {}
    for at, experiment in enumerate(table.experiments):
        likelihood = arrays.likelihoods[at]
        if experiment.ranges:
            likelihood = _likelihood_for_one_use(written, graph, at)
        worth, cost = evsi(likelihood), (graph.scale(0) * arrays.costs[at]).item()
        lost = (graph.scale(0) * (arrays.mean_amount(at) * prior).sum()).item()
        net, uses = (
            worth - (lost if experiment.payment else cost) - (delay or 0),
            shares[len(table.actions) + at],
        )
        amount = table.sign * (lost - cost) + 0.0 if experiment.payment else None
        experiments[experiment.name] = ExperimentWorth(
            worth, cost, amount, delay, net, at in available, uses
        )
    return Information(
        _evpi_of_paying(graph, best)
        if table.pays
        else buying_price(attitude, now, clairvoyant, size),
        experiments,
        dict(zip(table.actions, shares, strict=False)),
        None if graph.given else _scored(written, graph, best) or None,
        table.max_experiments > 1,
    )


def _likelihood_for_one_use(written: DecisionTable, graph: TableGraph, at: int) -> Array:
    """A continuous likelihood, in the ranges that are best for acting straight after it."""
    posterior = ProbabilityRow("prior", written.states.all, graph.posterior[:, 0].tolist())
    spent, loss = graph.position.spent[:, 0], graph.loss(1)[..., 0]
    alone = replace(
        written,
        prior=posterior,
        amounts=(written.sign * (loss + spent)).tolist(),
        experiments=[written.experiments[at]._replace(cost=0.0, payment=None, max_repeats=1)],
        max_experiments=1,
        discount=None,
        rules={},
    )
    return table_graph(alone, {}, (), Chooser()).arrays.likelihoods[0]


def _evpi_of_paying(graph: TableGraph, best: float) -> float | None:
    """Knowing the state also tells which experiments pay, so it is set against the best policy."""
    if graph.table.utility is not None:
        return None
    repeats, total, _ = graph.position.allowed
    losses = graph.scale(0) * graph.table.informed_losses(graph.arrays, repeats, total)
    informed = graph.posterior[:, 0] @ (losses + graph.position.spent[:, 0])
    tied = tied_best(np.array([[best], [informed]]), graph.start.size)[0, 0]
    return 0.0 if tied else best - float(informed)


def _scored(table: DecisionTable, graph: TableGraph, best: float) -> list[ScoredRule]:
    arrays = graph.arrays if table is graph.table else table.bind({})
    attitude, found = graph.attitude, []
    for name, rule in table.rules.items():
        endings = list(table.endings(rule, arrays))
        chances = np.concatenate([end.likelihood * graph.posterior for end in endings])
        totals = np.concatenate([end.total(arrays) for end in endings])
        loss = attitude.certain(attitude.mean(chances, attitude.score(totals, chances > 0))).item()
        means = np.sum([end.likelihood * end.total(arrays) for end in endings], axis=0)
        risk = dict(zip(table.states, (table.sign * means[:, 0] + 0.0).tolist(), strict=True))
        tied = tied_best(np.array([[loss], [best]]), graph.start.size)[0, 0]
        found.append(ScoredRule(name, table.sign * loss + 0.0, 0.0 if tied else loss - best, risk))
    return found
