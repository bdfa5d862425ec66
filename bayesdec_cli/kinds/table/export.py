"""A decision table as the influence diagram that it stands for: to draw, or for BIFXML."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.model.graphs import Arrow, Box, Drawing, Spell, Variable, cannot_hold, flat


def drawing(table: DecisionTable, spell: Spell) -> Drawing:
    amount = "loss" if table.sign > 0 else "payoff"
    boxes = [Box("chance", "state"), Box("decision", "action"), Box("value", amount)]
    arrows = [Arrow(0, 2), Arrow(1, 2)]
    for at, experiment in enumerate(table.experiments, len(boxes)):
        boxes.append(Box("chance", experiment.name))
        cost = (f"cost {spell(experiment.cost)}",) if experiment.cost else ()
        arrows += [Arrow(0, at), Arrow(at, 1, cost, informs=True)]
        if experiment.payment:
            arrows.append(Arrow(at, 2))
    return boxes, arrows


def network(table: DecisionTable) -> Iterator[Variable]:
    """The choice of an experiment is a decision, and its result one chance node for them all."""
    arrays = table.bind({})
    if arrays.prior is None:
        raise cannot_hold("a table without a prior", table)
    if min(table.max_experiments, sum(e.max_repeats for e in table.experiments)) > 1:
        raise cannot_hold("a table's experiments in sequence", table)
    if table.continuous:
        raise cannot_hold("a continuous observation", table)
    if table.pays:
        raise cannot_hold("a table's discount, or an experiment's own payoff or loss", table)
    yield Variable("state", "nature", table.states.all, (), flat(arrays.prior))
    required = [at for at, experiment in enumerate(table.experiments) if experiment.required]
    offered = required or [*range(len(table.experiments) * bool(table.max_experiments))]
    if offered:
        # Running none is an experiment that is free, and has one outcome.
        nothing = ("no experiment", ["nothing"], np.ones((1, len(table.states))), 0.0)
        choices = [] if required else [nothing]
        for at in offered:
            name, seen = table.experiments[at].name, table.experiments[at].outcomes
            labels = [f"{name}: {outcome}" for outcome in seen]
            choices.append((name, labels, arrays.likelihoods[at][..., 0], arrays.costs[at].item()))
        names, outcomes, likelihoods, costs = zip(*choices, strict=True)
        results = [outcome for group in outcomes for outcome in group]
        owner = np.repeat(range(len(names)), [len(group) for group in outcomes])
        chances = np.concatenate(likelihoods).T * (owner == np.arange(len(names))[:, None, None])
        yield Variable("experiment", "decision", names, ())
        yield Variable("result", "nature", results, ("experiment", "state"), flat(chances))
        yield Variable("fee", "utility", (), ("experiment",), flat(-np.array(costs)))
    known = ("experiment", "result") if offered else ()
    yield Variable("action", "decision", table.actions.all, known)
    yield Variable("payoff", "utility", (), ("action", "state"), flat(-arrays.loss))
