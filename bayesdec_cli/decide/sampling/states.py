"""Beliefs as weighted points, fine enough to be updated by a sample of a given size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.infer.marginals.base import Marginal, between, distinct
from bayesdec_cli.model.algebra import switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.real import Normal
from bayesdec_cli.model.expression import Expression, Term
from bayesdec_cli.model.numerics import find_root, gauss, subdivide

# An expression's value in each state, as the array that `values` broadcast to.
Evaluator: TypeAlias = Callable[[Expression, Values], Array]
# The centre and the spread of the sample's outcome, at values of the unknown.
Signal: TypeAlias = Callable[[Array], tuple[Array, Array]]

# The entries of a table by states that are worked on at once.
BLOCK = 2**19
# Normal scores, at whose quantiles a distribution is outlined.
SCORES = np.array([-7.5, -6.2, -5, -4, *np.arange(-3.2, 3.3, 0.4), 4, 5, 6.2, 7.5])


class States(NamedTuple):
    """`values` by unknown and their `weights`, each [state].

    For one unknown, `edges` bound the panels of its quadrature, each with `order` points,
    or are its only values.
    """

    values: dict[str, Array]
    weights: Array
    edges: Array | None = None
    order: int = 0


class Mesh(NamedTuple):
    """Panels of `order` points, each at most `width` standard errors wide while `most` allows.

    The panels that fit the density are first cut into `parts`. Tails end at the score `reach`.
    """

    order: int
    width: float
    most: int
    parts: int = 1
    reach: float = 7.5


def evenly(name: str, at: Array) -> States:
    return States({name: at}, np.full(len(at), 1 / len(at)))


def signal_of(outcome: Distribution, count: int) -> tuple[Array, Array]:
    """The outcome's centre and spread in each of `count` states."""
    centre, spread = outcome.mean, outcome.sd
    if not np.isfinite(spread).all():
        centre, spread = outcome.quantile(0.5), outcome.quantile(0.75) - outcome.quantile(0.25)
    return np.broadcast_to(centre, count), np.broadcast_to(spread, count)


def levels(scores: Array) -> Array:
    return Normal(0, 1).cdf(scores)


def outline(marginal: Marginal, reach: float, count: int) -> Array:
    """Edges between which the density is smooth, just inside the bounds of a continuous unknown."""
    low, high = float(marginal.low), float(marginal.high)
    inner = np.nextafter(low, high) + 1e-100, np.nextafter(high, low)
    edges = distinct(np.clip(marginal.quantile(levels(np.linspace(-reach, reach, count))), *inner))
    panels = subdivide(lambda x, _: (marginal.log_density(x), np.ones((1, 1, 1))), edges[:, None])
    return distinct(np.append(panels.low, edges[-1]))


def quadrature(
    name: str, marginal: Marginal, edges: Array, turns: Array, signal: Signal, mesh: Mesh
) -> States:
    """Points for a continuous unknown, finest about the `turns` of the losses."""
    edges = distinct(np.append(between(edges, mesh.parts), turns))
    most = len(edges) + mesh.most
    while True:
        centre, spread = signal(edges)
        with np.errstate(all="ignore"):
            wide = np.abs(np.diff(centre)) / (spread[:-1] + spread[1:]) * 2 > mesh.width
        widths = np.diff(edges)
        wide &= widths > 1e-12 * np.abs(edges[1:])
        # However many panels there are, those near a turn are resolved, since the choice is there.
        middles = edges[:-1] + widths / 2
        near = (np.abs(middles[:, None] - turns) < 3 * widths[:, None]).any(axis=1)
        mass = np.diff(marginal.cdf(edges))
        others = np.flatnonzero(wide & ~near & (mass > 1e-13))
        room = max(most - len(edges), 0)
        if len(others) > room:
            others = others[np.argsort(-mass[others])[: (room + 1) // 2]]
        split = np.append(np.flatnonzero(wide & near), others)
        if not len(split):
            break
        edges = np.sort(np.append(edges, middles[split]))
    points, weights = gauss(edges, mesh.order)
    weights = weights * np.exp(marginal.log_density(points))
    # Beside a pole, floats run out before the probability does.
    points = np.concatenate([edges[:1], points, edges[-1:]])
    weights = np.concatenate([marginal.cdf(edges[:1]), weights, marginal.sf(edges[-1:])])
    return kept(States({name: points}, weights, edges, mesh.order))


def kinks(
    loss: Expression, name: str, rows: Values, edges: Array, evaluate: Evaluator
) -> Iterator[tuple[Array, Array, Array]]:
    """Where a loss turns or jumps: which of `rows` [row, 1], the panel, and the value of `name`."""

    def switch(term: Term, row: Array | slice, at: Array) -> Array:
        known = {key: np.asarray(column)[row] for key, column in rows.items()}
        return evaluate(Expression(term, loss.text, loss.place), {**known, name: at})

    for term in switches(loss.term, [name]):
        signs = np.sign(switch(term, slice(None), edges))
        row, panel = np.nonzero(signs[:, :-1] * signs[:, 1:] < 0)
        ends = edges[panel, None], edges[panel + 1, None]
        yield row, panel, find_root(partial(switch, term, row), *ends, 1e-12)[:, 0]


def project(
    table: Array, loss: Expression, rows: Values, states: States, evaluate: Evaluator
) -> None:
    """Mend the `table` of a loss, [row, state], where a kink or a jump falls inside a panel.

    There the loss is projected on the panel's polynomials. Each of `rows` is [row, 1].
    """
    if (edges := states.edges) is None or not states.order:
        return
    [(name, points)] = states.values.items()
    nodes, weights = gauss(np.array([0.0, 1.0]), states.order)
    basis = np.linalg.inv(np.vander(nodes)) / weights
    for row, panel, at in kinks(loss, name, rows, edges, evaluate):
        low, width = edges[panel, None], np.diff(edges)[panel, None]
        known = {key: np.asarray(column)[row] for key, column in rows.items()}
        share = (at[:, None] - low) / width
        inner = np.hstack([share * nodes, share + (1 - share) * nodes])
        terms = np.hstack([share * weights, (1 - share) * weights])
        terms = terms * evaluate(loss, {**known, name: low + width * inner})
        projected = np.einsum(
            "pm,pmk->pk", terms, inner[..., None] ** np.arange(states.order)[::-1] @ basis
        )
        own = low + width * nodes
        at = np.minimum(np.searchsorted(points, own), len(points) - 1)
        sound = (points[at] == own) & np.isfinite(projected)
        table[np.broadcast_to(row[:, None], at.shape)[sound], at[sound]] = projected[sound]


def atoms(name: str, marginal: Marginal) -> States:
    points = marginal.grid()
    return kept(States({name: points}, np.exp(marginal.log_density(points)), points))


def thinned(states: States, turns: Array, signal: Signal, width: float) -> States:
    """Many atoms of one unknown, with each run of them moved to its ends and its middle.

    That is exact for a quadratic. A run spans `width` standard errors at most, and no turn.
    """
    [x], p = states.values.values(), states.weights
    centre, spread = signal(x)
    with np.errstate(all="ignore"):
        steps = np.fmin(np.abs(np.diff(centre)) / np.minimum(spread[1:], spread[:-1]), width)
    steps += np.abs(np.diff(np.log(p))) + 50 * (p[1:] + 1 / len(x))
    run = np.append(0, np.cumsum(steps) // width) + np.searchsorted(np.sort(turns), x)
    first, last = np.searchsorted(run, run), np.searchsorted(run, run, "right") - 1
    nodes = np.array([first, (first + last) // 2, last])
    long = last - first > 2
    weights = np.where(long, 0.0, p)
    for _ in nodes:
        (own, one, other), nodes = x[nodes[:, long]], np.roll(nodes, 1, axis=0)
        lagrange = (x[long] - one) * (x[long] - other) / (own - one) / (own - other)
        weights += np.bincount(nodes[1, long], p[long] * lagrange, len(x))
    return kept(states._replace(weights=weights))


def kept(states: States) -> States:
    """Without the impossible states, and with weights that add up to one."""
    possible = (states.weights > 0) & (states.weights < np.inf)
    weights = states.weights[possible]
    values = {name: column[possible] for name, column in states.values.items()}
    return states._replace(values=values, weights=weights / weights.sum())


def ranked(values: Array, weights: Array, shares: Array) -> Array:
    """The index of the weighted quantile of `values` at each of `shares`."""
    order = np.argsort(values, kind="stable")
    return np.asarray(
        order[np.minimum(np.searchsorted(np.cumsum(weights[order]), shares), len(order) - 1)]
    )
