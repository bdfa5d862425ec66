"""The working of `solve --explain` for a table, as a textbook sets it out.

First comes Bayes' rule for one use of each experiment. Then backward induction: at each set of
results, from the last stage to the first, the value of every option and the best of them. Its
last line is the answer.
"""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.table.induction import Evidence, TableGraph, TablePolicy, acting
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.staged import SCORE

# The working holds this many sets of results for each of the rows that a list is cut at.
_NODES_A_ROW = 10
# However many rows are asked for, nobody reads more than these.
_MOST_NODES = 100_000


@dataclass
class OneUse:
    """One use of an experiment. All is by outcome first, and `actions` includes its cost."""

    likelihood: dict[str, dict[str, float]]
    joint: dict[str, dict[str, float]]
    marginal: dict[str, float]
    posterior: dict[str, dict[str, float]]
    actions: dict[str, dict[str, float]]


@dataclass
class OutcomeTerm:
    """An outcome's probability, and its best `value`, to which a discounted `amount` adds."""

    probability: float
    amount: float | None = field(metadata=OPTIONAL)
    value: float


@dataclass
class OptionValues:
    """The options after so many `uses`. `outcomes` has the terms of each experiment's value."""

    uses: int
    given: dict[str, str | dict[str, int]]
    ranges: dict[str, list[float | None]] | None = field(metadata=OPTIONAL)
    posterior: dict[str, float]
    options: dict[str, float]
    outcomes: dict[str, dict[str, OutcomeTerm]]
    choose: str
    value: float


@dataclass
class Arithmetic:
    """`amounts` is by action and state, and `actions` is the value of taking each now.

    `stages` run from the last to the first. Unless `complete`, they are the earliest of those that
    the best choices reach.
    """

    prior: dict[str, float]
    amounts: dict[str, dict[str, float]]
    actions: dict[str, float]
    experiments: dict[str, OneUse]
    stages: list[OptionValues]
    complete: bool
    sequential: bool = field(metadata=HIDDEN)
    on_branches: bool = field(metadata=HIDDEN)


@dataclass
class Working(Part):
    working: Arithmetic


def arithmetic(policy: TablePolicy, rows: int | None) -> Arithmetic:
    graph, table, arrays = policy.graph, policy.table, policy.graph.arrays
    prior, so_far = graph.posterior[:, 0], graph.position.spent[:, None]
    updates = {}
    for move in graph.levels[0].moves:
        experiment = table.experiments[move.experiment]
        likelihood = arrays.likelihoods[move.experiment][..., 0]
        joint = likelihood * prior
        marginal = joint.sum(axis=1)
        (seen,) = marginal.nonzero()
        possible = Names("outcome", [experiment.outcomes[at] for at in seen])
        posterior = joint[seen] / marginal[seen, None]
        amounts = arrays.amounts[move.experiment]
        spent = so_far + graph.scale(0) * amounts[seen % len(amounts)].swapaxes(0, 1)
        updates[experiment.name] = OneUse(
            _grid(experiment.outcomes, table.states, likelihood),
            _grid(experiment.outcomes, table.states, joint),
            _named(experiment.outcomes, marginal),
            _grid(possible, table.states, posterior),
            _grid(possible, table.actions, _acting(graph, 1, posterior, spent)),
        )
    stages, complete = _stages(policy, np.inf if rows is None else _NODES_A_ROW * rows)
    return Arithmetic(
        _named(table.states, prior),
        _grid(table.actions, table.states, table.sign * arrays.loss[..., 0] + 0.0),
        _named(table.actions, _acting(graph, 0, prior[None], so_far)[0]),
        updates,
        stages,
        complete,
        len(graph.order) > 2,
        graph.on_branches,
    )


def _acting(graph: TableGraph, t: int, beliefs: Array, spent: Array) -> Array:
    """The actions' values [node, action] for `beliefs` [node, state]."""
    scores = acting(graph.attitude, beliefs.T[..., None], graph.loss(t), spent)
    return graph.table.sign * graph.attitude.certain(scores)[..., 0].T + 0.0


def _stages(policy: TablePolicy, room: float) -> tuple[list[OptionValues], bool]:
    """Every set of results, if there is `room`; otherwise those that follow the best choices."""
    room = min(room, _MOST_NODES)
    complete = sum(policy.graph.levels.sizes) <= room
    found: list[list[OptionValues]] = []
    known = {0: policy.seen}
    while known and room > 0:
        known = dict(list(known.items())[: int(room)])
        room -= len(known)
        stage, known = _stage(policy, len(found), known, every=complete or not found)
        found.append(stage)
    return [one for stage in found[::-1] for one in stage], complete


def _stage(
    policy: TablePolicy, t: int, known: dict[int, Evidence], every: bool
) -> tuple[list[OptionValues], dict[int, Evidence]]:
    """The comparisons at some nodes, and the nodes after `every` option or after the best."""
    graph, table, attitude = policy.graph, policy.table, policy.graph.attitude
    level, nodes, stages = graph.levels[t], np.array(list(known)), policy.rollback.stages
    beliefs, choices = policy.posterior(t, nodes)[..., 0].T, stages[t].choice
    assert choices is not None
    acts, names = _acting(graph, t, beliefs, graph.spent(t)[:, nodes]), graph.option_names(level)
    found, later = [], dict[int, Evidence]()
    for (node, seen), belief, values in zip(known.items(), beliefs, acts, strict=True):
        options, outcomes = _named(table.actions, values) if level.may_act else {}, {}
        choice = names[choices[node, 0]]
        for move in level.moves:
            if node not in move.nodes:
                continue
            at, experiment = move.experiment, table.experiments[move.experiment]
            (possible,) = (p := graph.arrays.likelihoods[at][..., 0] @ belief).nonzero()
            children = move.of(np.array([node])).children[possible, 0]
            scores = stages[t + 1].value[SCORE][children, 0]
            pairs = list(zip(possible.tolist(), children.tolist(), strict=True))
            paid = np.array([policy.mean_at(t + 1, c, policy.paying(t, at, x)) for x, c in pairs])
            mean = attitude.mean(p[possible, None], (scores + paid)[:, None])
            options[experiment.name] = attitude.amounts(mean, table.sign)[0]
            outcomes[experiment.name] = {
                experiment.outcomes[x]: OutcomeTerm(
                    float(p[x]), table.sign * float(own) or None, value
                )
                for x, own, value in zip(
                    possible, paid, attitude.amounts(scores, table.sign), strict=True
                )
            }
            for x, child in pairs if every or choice == experiment.name else ():
                if child not in later:
                    later[child] = policy.after(seen, at, x)
        uses, posterior = len(graph.given) + t, _named(table.states, belief)
        found.append(
            OptionValues(uses, *seen, posterior, options, outcomes, choice, options[choice])
        )
    return found, later


def _named(names: Names, values: Array) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _grid(rows: Names, columns: Names, values: Array) -> dict[str, dict[str, float]]:
    return {name: _named(columns, row) for name, row in zip(rows, values, strict=True)}
