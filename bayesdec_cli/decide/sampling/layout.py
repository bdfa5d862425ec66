"""Where a setting's states lie: at draws, at an unknown's own values, or on a mesh."""

from math import isqrt
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.sampling import states as points
from bayesdec_cli.decide.sampling.learner import outcome_of
from bayesdec_cli.decide.sampling.simulation import (
    POINTS,
    Bins,
    Simulated,
    binned,
    draw_from,
    normalised,
)
from bayesdec_cli.decide.sampling.states import Mesh, States, signal_of
from bayesdec_cli.decide.sampling.windows import FAMILIES, Windows
from bayesdec_cli.infer.marginals.base import between
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.sampling import OUTCOME
from bayesdec_cli.model.statistical import NEXT

if TYPE_CHECKING:
    from bayesdec_cli.decide.sampling.setting import Setting

_FEW_ATOMS = 2_500
_FOR_ACTIONS = Mesh(order=8, width=3.0, most=60)
_FOR_MOMENTS = Mesh(order=8, width=3.0, most=600)
_FOR_ESTIMATES = Mesh(order=3, width=0.35, most=700, parts=4)


def simulated(setting: "Setting", points: int) -> Simulated:
    """Draws of the unknowns, and of `next` if it is named, with a spare score for each sample."""
    states, spare, effective = setting.simulator.draw(points)
    if NEXT in setting.named:
        future, logs = draw_from(
            setting.future.bind({**setting.values, **states.values}), spare[-1]
        )
        with np.errstate(divide="ignore"):
            states = States(
                states.values | {NEXT: future}, normalised(np.log(states.weights) + logs)
            )
    return Simulated(states._replace(weights=_test_weights(setting, states)), spare, effective)


def cells_of(setting: "Setting") -> Bins:
    # Features that name n or x are evaluated for every outcome and every draw.
    entangled = not setting.problem.estimate and setting.actions.entangled
    # Regression cannot take over from bins that are too few for such an estimate.
    searched = setting.problem.estimate and not setting.quadratic
    found = points.kept(simulated(setting, POINTS[0 if entangled else 2 if searched else 1]).states)
    # An estimate feels the width of a bin more than the noise in its mean.
    count = (4_000 if setting.problem.estimate else 1_000) * (0.6 if setting.check else 1)
    formula = setting.statistics[0].formula
    outcome = outcome_of(formula, {**setting.values, **found.values}, 1)
    centre, spread = signal_of(outcome, len(found.weights))
    if not np.ptp(centre):
        return binned(found, [(spread, int(count))])
    # Where several arguments move, the outcome's spread tells apart what its centre does not.
    if sum(np.ndim(a) > 0 for a in outcome.arguments) > 1 or formula.components:
        return binned(found, [(spread, isqrt(int(count)) // 2), (centre, 4 * isqrt(int(count)))])
    return binned(found, [(centre, int(count))])


def windows_of(setting: "Setting") -> Windows | None:
    """None where no posterior is needed far from the turns of the losses, or none could be had."""
    problem, marginal = setting.problem, setting.posterior.marginal(setting.names[0])
    rough = problem.estimate and not setting.quadratic
    wanted = problem.estimate or (OUTCOME in setting.named and not problem.test)
    simple = len(setting.samples) == len(setting.names) == 1 and not marginal.discrete
    if not (wanted and simple and setting.statistics[0].formula.family.name in FAMILIES):
        return None
    if problem.sampling and problem.sampling.sequential:
        return None
    if not (problem.estimate and rough and NEXT in setting.named):
        return Windows(marginal, 0.25 if rough else 1.0, 400 if setting.check else 281)
    # A forecast needs the states only to lie closer together than `next` strays.
    plain = problem.estimate.of.term == NEXT and setting.names[0] not in setting.named
    far = plain and problem.estimate.loss and vagueness(setting) > 25
    return Windows(marginal, 0.0, 56 if setting.check else 40) if far else None


def vagueness(setting: "Setting") -> float:
    """How many times as wide as the spread of `next` the likely states lie."""
    if len(setting.names) > 1 or NEXT not in setting.named:
        return 0.0
    at = setting.posterior.marginal(setting.names[0]).quantile(np.linspace(0.16, 0.84, 9))
    centre, spread = signal_of(setting.future.bind({**setting.values, setting.names[0]: at}), 9)
    return float(np.ptp(centre) / spread.mean())


def states_of(setting: "Setting", arm: int, n: int) -> States:
    if setting.drawn:
        return setting.cells.states
    name = setting.groups[arm][0]
    if len(setting.spikes) == 2:
        return _tested(setting, States({name: np.array(setting.spikes[1:])}, np.ones(1)))
    found = _laid_out(setting, arm, n)
    return found if setting.apart else _tested(setting, found)


def _laid_out(setting: "Setting", arm: int, n: int) -> States:
    problem, name = setting.problem, setting.groups[arm][0]
    marginal = setting.posterior.marginal(name)
    moments = not problem.estimate or setting.quadratic

    def signal(at: Array) -> tuple[Array, Array]:
        known = {**setting.values, name: at}
        return signal_of(outcome_of(setting.statistics[arm].formula, known, n), len(at))

    def turns(grid: Array) -> Array:
        found = np.array(setting.spikes)
        if not problem.estimate and not setting.apart:
            seen = signal(grid)[0]
            found = np.append(found, setting.turns(grid, n, lambda at: np.interp(at, grid, seen)))
        return found[(found > grid[0]) & (found < grid[-1])]

    if marginal.discrete:
        values = marginal.grid()
        # Only a sum that is smooth between the losses' turns can do without some of its terms.
        smooth = moments and not setting.apart and NEXT not in setting.named
        if len(values) <= _FEW_ATOMS or not smooth or (np.diff(values) != 1).any():
            return points.every_value(name, marginal, values)
    # Without one turn to be finest about, the mesh must be fine everywhere.
    even = problem.estimate or setting.apart or (problem.sampling and problem.sampling.sequential)
    mesh = _FOR_ESTIMATES if not moments else _FOR_MOMENTS if even else _FOR_ACTIONS
    if not moments and NEXT in setting.named and setting.windows:
        mesh = _FOR_ACTIONS._replace(most=0)
    # Samples with the same points would meet exactly where an amount compares them.
    mesh = mesh._replace(order=mesh.order + arm % 2)
    if setting.check:
        mesh = Mesh(mesh.order + 1, mesh.width * 0.8, mesh.most * 3 // 2, mesh.parts, 7.0)
    edges = points.outline(marginal, mesh.reach, 25 if problem.estimate else 9)
    return points.quadrature(
        name,
        marginal,
        edges,
        turns(values if marginal.discrete else between(edges, 8)),
        signal,
        mesh,
    )


def _tested(setting: "Setting", states: States) -> States:
    """With the probabilities that a test gives its two hypotheses."""
    if setting.p_h0 is None:
        return states
    if setting.spikes:
        values = {name: np.append(at, setting.spikes[0]) for name, at in states.values.items()}
        states = States(values, np.append(states.weights, 1.0), states.edges)
    return points.kept(states._replace(weights=_test_weights(setting, states)))


def _test_weights(setting: "Setting", states: States) -> Array:
    if setting.p_h0 is None:
        return states.weights
    null, other = (setting.evaluate(h, states.values) != 0 for h in setting.hypotheses)
    weights = np.zeros(len(null))
    for holds, share in ((other & ~null, 1 - setting.p_h0), (null, setting.p_h0)):
        weights[holds] = states.weights[holds] / states.weights[holds].sum() * share
    return np.asarray(weights / weights.sum())
