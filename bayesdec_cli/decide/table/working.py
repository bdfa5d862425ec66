"""The arithmetic behind a table's first decision, as a textbook sets it out."""

from dataclasses import dataclass

import numpy as np

from bayesdec_cli.decide.result import Part
from bayesdec_cli.decide.table.fold import acting
from bayesdec_cli.decide.table.policy import Course
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.names import Names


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
    view = "working"

    working: Arithmetic


def working(course: Course) -> Working:
    table, bound, attitude, root = course.table, course.bound, course.attitude, course.visits[0]
    prior = root.posterior[:, 0, 0]

    def values(beliefs: Array, spent: Array) -> Array:
        scores = acting(attitude, beliefs.T[..., None], bound.loss, spent)
        return table.sign * attitude.certain(scores)[..., 0].T + 0.0

    updates = {}
    for move in course.levels[0].moves:
        experiment = table.experiments[move.experiment]
        likelihood = bound.likelihoods[move.experiment][..., 0]
        joint = likelihood * prior
        marginal = joint.sum(axis=1)
        possible = Names("outcome", [experiment.outcomes[at] for at in marginal.nonzero()[0]])
        posterior = joint[marginal > 0] / marginal[marginal > 0, None]
        after = values(posterior, root.spent + bound.costs[move.experiment])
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
            _named(table.actions, values(prior[np.newaxis], root.spent)[0]),
            updates,
        )
    )


def _named(names: Names, values: Array) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _grid(rows: Names, columns: Names, values: Array) -> dict[str, dict[str, float]]:
    return {name: _named(columns, row) for name, row in zip(rows, values, strict=True)}
