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
# A panel with at most this many counts for each point of its rule is summed in full.
_SHORT = 4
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


def panel_rule(edges: Array, order: int, discrete: bool) -> tuple[Array, Array]:
    """Rising points and their weights, for an integral or a sum over the panels between `edges`.

    A sum is over the whole numbers above the first edge, up to the last. A short panel lists them
    all. A long one takes those nearest to Gauss's points, weighted to be exact for polynomials of
    degree below `order`: Gram's orthogonal polynomials, but for the constant, must sum to zero.
    """
    if not discrete:
        return gauss(edges, order)
    edges = distinct(np.floor(edges))
    lengths = np.diff(edges)
    long = lengths > _SHORT * order
    first, length = edges[:-1][long, None] + 1, lengths[long, None]
    points = np.floor(first + length * gauss(np.array([0.0, 1.0]), order)[0])
    t = (points - first + 0.5) / length - 0.5
    gram = [np.ones(t.shape), t]
    for k in range(1, order - 1):
        gram.append(t * gram[-1] - k * k * (1 - (k / length) ** 2) / (16 * k * k - 4) * gram[-2])
    weights = length * np.linalg.inv(np.stack(gram, axis=1))[..., 0]
    steps = np.arange(1, _SHORT * order + 1)
    listed = (edges[:-1][~long, None] + steps)[steps <= lengths[~long, None]]
    points, weights = np.append(points, listed), np.append(weights, np.ones(len(listed)))
    rising = np.argsort(points)
    return points[rising], weights[rising]


def every_value(name: str, marginal: Marginal, values: Array) -> States:
    """The grid of a discrete unknown, with no value left out."""
    return kept(States({name: values}, np.exp(marginal.log_density(values)), values))


def outline(marginal: Marginal, reach: float, count: int) -> Array:
    """Edges between which the density is smooth, just inside the bounds of a continuous unknown."""
    quantiles = marginal.quantile(levels(np.linspace(-reach, reach, count)))
    if marginal.discrete:
        return _towards_ends(between(quantiles, 4))
    low, high = float(marginal.low), float(marginal.high)
    edges = distinct(np.clip(quantiles, np.nextafter(low, high) + 1e-100, np.nextafter(high, low)))
    panels = subdivide(lambda x, _: (marginal.log_density(x), np.ones((1, 1, 1))), edges[:, None])
    return distinct(np.append(panels.low, edges[-1]))


def _towards_ends(counts: Array) -> Array:
    """With edges that close in on both ends of the rising `counts`, where a pole may lie."""
    steps = 2.0 ** np.arange(np.log2(max(counts[-1] - counts[0], 1)) - 4)
    return distinct(np.floor(np.concatenate([counts, counts[0] + steps, counts[-1] - steps])))


def quadrature(
    name: str, marginal: Marginal, edges: Array, turns: Array, signal: Signal, mesh: Mesh
) -> States:
    """The grid of an unknown: panels are halved until a sample cannot resolve them.

    The `turns` of the losses are edges too, and the panels about them are halved first.
    """
    discrete = marginal.discrete
    # A count at a turn has a panel of its own, as it may belong to either side.
    edges = np.concatenate([between(edges, mesh.parts), turns, *[turns - 1, turns + 1] * discrete])
    edges = distinct(np.floor(edges) if discrete else edges)
    most = len(edges) + mesh.most
    while True:
        centre, spread = signal(edges)
        with np.errstate(all="ignore"):
            wide = np.abs(np.diff(centre)) / (spread[:-1] + spread[1:]) * 2 > mesh.width
        widths = np.diff(edges)
        wide &= widths > (_SHORT * mesh.order if discrete else 1e-12 * np.abs(edges[1:]))
        # However many panels there are, those near a turn are resolved, since the choice is there.
        middles = edges[:-1] + (widths // 2 if discrete else widths / 2)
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
    points, weights = panel_rule(edges, mesh.order, discrete)
    weights = weights * np.exp(marginal.log_density(points))
    # The ends carry all that lies beyond them: beside a pole, floats run out before it does.
    points = np.concatenate([edges[:1], points, edges[-1:]])
    weights = np.concatenate([marginal.cdf(edges[:1]), weights, marginal.sf(edges[-1:])])
    return kept(States({name: points}, weights, edges, 0 if discrete else mesh.order))


def count_rule(marks: Array, order: int) -> tuple[Array, Array]:
    """For a sum over the counts from the first of the rising `marks` to the last."""
    return panel_rule(np.append(marks[0] - 1, _towards_ends(marks)), order, True)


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
