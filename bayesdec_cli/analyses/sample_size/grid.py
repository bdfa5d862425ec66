"""Bayes' theorem on a grid of one unknown, for every outcome that a sample may have.

With states theta_j and weights w_j from a quadrature rule for the prior, an outcome x has

    m(x) = sum of w_j f(x | theta_j),    and posterior weights  w_j f(x | theta_j) / m(x).

The rule is composite Gauss-Legendre (Davis and Rabinowitz, 1984), with its counterpart for sums
where the unknown is a count. Panels end at the losses' breakpoints, and are halved until they are
a few standard errors of x wide. The integrand is then smooth on each, so the error falls
geometrically with the order; a second grid measures it. The same rule sums over the outcomes.

A sample may be so much sharper than the prior that no one grid resolves it everywhere. Each
outcome then gets a window of states of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.algebra import switches
from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct
from bayesdec_cli.core.expression import Expression, Term
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.discrete import DiscreteUniform
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.numerics.quadrature import gauss, subdivide
from bayesdec_cli.numerics.roots import find_root

# An expression's value in each state, as the array that `values` broadcast to.
StateEvaluator: TypeAlias = Callable[[Expression, Values], Array]
# The centre and the spread of the sample's outcome, at values of the unknown.
OutcomeMoments: TypeAlias = Callable[[Array], tuple[Array, Array]]

# The entries of a table by states that are worked on at once.
_BLOCK = 2**19
# In counting work, an outcome costs as much as so many of those entries, and a call as so many.
OUTCOME_WORK, CALL_WORK = 20, 20_000
# A panel with at most this many counts for each point of its rule is summed in full.
_SHORT = 4
# Normal scores, at whose quantiles a distribution is outlined.
LANDMARK_SCORES = np.array([-7.5, -6.2, -5, -4, *np.arange(-3.2, 3.3, 0.4), 4, 5, 6.2, 7.5])
_LANDMARK_LEVELS = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in LANDMARK_SCORES])

# Their tails are light, so that a window is only a few standard errors wide.
LIGHT_TAILED = ("normal", "gamma", "binomial", "poisson", "negative_binomial")
# A window ends where the outcome is this far into a tail of the likelihood.
_BEYOND = np.log(1e-11)
_WINDOWS_AT_ONCE = 100
# The grid serves while it leaves no more than this much probability unresolved.
_UNRESOLVED = 1e-6
# A panel with less probability than this is not worth halving.
EMPTY = 1e-13

# Points in each panel of outcomes.
_ORDER = 5
# Up to this many states each get landmarks of their own.
_FEW_STATES = 24
# Weights below exp of this are taken as 0, since numbers near underflow are slow.
_LEAST_LOG = -600
# A divisor, or the argument of a log, is raised to this where it may be 0.
TINY = 1e-300
# The first edge lies this far above the unknown's lower end, where the density may have a pole.
_ABOVE_POLE = 1e-100
# A panel is not halved once it is this narrow beside its position, and a kink is placed as closely.
_NARROWEST = 1e-12
# The relative tolerance of a window's ends.
_WINDOW_RTOL = 1e-10


class WeightedStates(NamedTuple):
    """`values` by unknown and their `weights`, each [state].

    For one unknown, `edges` bound the panels of its quadrature, each with `order` points,
    or are its only values.
    """

    values: dict[str, Array]
    weights: Array
    edges: Array | None = None
    order: int = 0


# The beliefs now, as finely as a sample of some size needs them.
StatesBySize: TypeAlias = Callable[[int], WeightedStates]


class Resolution(NamedTuple):
    """Panels of `order` points, each at most `width` standard errors wide while `most` allows.

    The panels that fit the density are first cut into `parts`. Tails end at the score `reach`.
    """

    order: int
    width: float
    most: int
    parts: int = 1
    reach: float = 7.5

    def rechecked(self) -> "Resolution":
        """A second one, with other points and shorter tails, whose answer shows the error."""
        return Resolution(self.order + 1, self.width * 0.8, self.most * 3 // 2, self.parts, 7.0)


def equally_likely(name: str, at: Array) -> WeightedStates:
    """The values `at`, with equal weights."""
    return WeightedStates({name: at}, np.full(len(at), 1 / len(at)))


def centre_and_spread(outcome: Distribution, count: int) -> tuple[Array, Array]:
    """The outcome's centre and spread in each of `count` states."""
    centre, spread = outcome.mean, outcome.sd
    if not np.isfinite(spread).all():
        centre, spread = outcome.quantile(0.5), outcome.quantile(0.75) - outcome.quantile(0.25)
    return np.broadcast_to(centre, count), np.broadcast_to(spread, count)


def normal_cdf(scores: Array) -> Array:
    """The standard normal cdf."""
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


def smooth_edges(marginal: Distribution, reach: float, count: int) -> Array:
    """Edges between which the density is smooth, just inside the bounds of a continuous unknown."""
    quantiles = marginal.quantile(normal_cdf(np.linspace(-reach, reach, count)))
    if marginal.discrete:
        return _towards_ends(between(quantiles, 4))
    low, high = float(marginal.low), float(marginal.high)
    edges = distinct(
        np.clip(quantiles, np.nextafter(low, high) + _ABOVE_POLE, np.nextafter(high, low))
    )
    panels = subdivide(lambda x, _: (marginal.logpdf(x), np.ones((1, 1, 1))), edges[:, None])
    return distinct(np.append(panels.low, edges[-1]))


def _towards_ends(counts: Array) -> Array:
    """With edges that close in on both ends of the rising `counts`, where a pole may lie."""
    steps = 2.0 ** np.arange(np.log2(max(counts[-1] - counts[0], 1)) - 4)
    return distinct(np.floor(np.concatenate([counts, counts[0] + steps, counts[-1] - steps])))


def quadrature(
    name: str,
    marginal: Distribution,
    edges: Array,
    breaks: Array,
    moments: OutcomeMoments,
    resolution: Resolution,
) -> WeightedStates:
    """The grid of an unknown: panels are halved until a sample cannot resolve them.

    The losses' breakpoints, `breaks`, are edges too, and the panels about them are halved first.
    """
    discrete = marginal.discrete
    # A count at a breakpoint has a panel of its own, as it may belong to either side.
    edges = np.concatenate(
        [between(edges, resolution.parts), breaks, *[breaks - 1, breaks + 1] * discrete]
    )
    edges = distinct(np.floor(edges) if discrete else edges)
    most = len(edges) + resolution.most
    while True:
        centre, spread = moments(edges)
        with np.errstate(all="ignore"):
            wide = np.abs(np.diff(centre)) / (spread[:-1] + spread[1:]) * 2 > resolution.width
        widths = np.diff(edges)
        wide &= widths > (_SHORT * resolution.order if discrete else _NARROWEST * np.abs(edges[1:]))
        # However many panels there are, those near a breakpoint are resolved: the choice is there.
        middles = edges[:-1] + (widths // 2 if discrete else widths / 2)
        near = (np.abs(middles[:, None] - breaks) < 3 * widths[:, None]).any(axis=1)
        mass = np.diff(marginal.cdf(edges))
        others = np.flatnonzero(wide & ~near & (mass > EMPTY))
        room = max(most - len(edges), 0)
        if len(others) > room:
            others = others[np.argsort(-mass[others])[: (room + 1) // 2]]
        split = np.append(np.flatnonzero(wide & near), others)
        if not len(split):
            break
        edges = np.sort(np.append(edges, middles[split]))
    points, weights = panel_rule(edges, resolution.order, discrete)
    weights = weights * np.exp(marginal.logpdf(points))
    # The ends carry all that lies beyond them: beside a pole, floats run out before it does.
    points = np.concatenate([edges[:1], points, edges[-1:]])
    weights = np.concatenate([marginal.cdf(edges[:1]), weights, marginal.sf(edges[-1:])])
    return possible_states(
        WeightedStates({name: points}, weights, edges, 0 if discrete else resolution.order)
    )


def kinks(
    loss: Expression, name: str, rows: Values, edges: Array, evaluate: StateEvaluator
) -> Iterator[tuple[Array, Array, Array]]:
    """Where a loss turns or jumps: which of `rows` [row, 1], the panel, and the value of `name`."""

    def switch(term: Term, row: Array | slice, at: Array) -> Array:
        known = {key: np.asarray(column)[row] for key, column in rows.items()}
        return evaluate(Expression(term, loss.text, loss.place), {**known, name: at})

    for term in switches(loss.term, [name]):
        signs = np.sign(switch(term, slice(None), edges))
        row, panel = np.nonzero(signs[:, :-1] * signs[:, 1:] < 0)
        ends = edges[panel, None], edges[panel + 1, None]
        yield row, panel, find_root(partial(switch, term, row), *ends, _NARROWEST)[:, 0]


def project_kinks(
    table: Array, loss: Expression, rows: Values, states: WeightedStates, evaluate: StateEvaluator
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


def possible_states(states: WeightedStates) -> WeightedStates:
    """Without the impossible states, and with weights that add up to one."""
    possible = (states.weights > 0) & (states.weights < np.inf)
    weights = states.weights[possible]
    values = {name: column[possible] for name, column in states.values.items()}
    return states._replace(values=values, weights=weights / weights.sum())


def quantile_indices(values: Array, weights: Array, shares: Array) -> Array:
    """The index of the weighted quantile of `values` at each of `shares`."""
    order = np.argsort(values, kind="stable")
    return np.asarray(
        order[np.minimum(np.searchsorted(np.cumsum(weights[order]), shares), len(order) - 1)]
    )


def unresolved(states: WeightedStates, outcome: Distribution, gap: float) -> float:
    """The probability of the `states` whose `outcome` is over `gap` sd from their neighbour's."""
    centre, spread = centre_and_spread(outcome, len(states.weights))
    return float(states.weights[1:] @ (np.abs(np.diff(centre)) > gap * spread[1:]))


class Windows(NamedTuple):
    """Each has `cells` points. The grid will do while its own are `gap` standard errors apart."""

    marginal: Distribution
    gap: float
    cells: int

    def needed(self, states: WeightedStates, outcome: Distribution) -> bool:
        """`outcome` is in each of the grid's `states`."""
        steps = np.diff(centre_and_spread(outcome, len(states.weights))[0])
        # One window cannot hold two peaks of the likelihood.
        monotone = (steps >= 0).all() or (steps <= 0).all()
        return bool(monotone and unresolved(states, outcome, self.gap) > _UNRESOLVED)

    def about(
        self, x: Array, states: WeightedStates, outcome: Callable[[Array], Distribution]
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Some of `x` at a time, the points they could have come from, and their log weights."""
        [points] = states.values.values()

        def excess(at: Array) -> Array:
            below, above = outcome(at[0]), outcome(at[1])
            with np.errstate(divide="ignore"):
                return np.asarray(np.log([below.cdf(x), above.sf(x - above.discrete)]) - _BEYOND)

        # A tail that never gets so small leaves its end of the window at the first bracket.
        bounds = points[[0, -1]]
        starts = bounds[np.argsort(-outcome(bounds).mean), None] + np.zeros(len(x))
        ends = np.sort(find_root(excess, starts, starts[::-1], _WINDOW_RTOL), axis=0)[..., None]
        u = np.linspace(0, 1, self.cells + 1)
        for first in range(0, len(x), _WINDOWS_AT_ONCE):
            low, high = ends[:, (rows := slice(first, first + _WINDOWS_AT_ONCE))]
            # At a bound, the cells narrow towards what may be a pole of the prior.
            bottom, top = low == points[0], high == points[-1]
            edges = low + (high - low) * np.where(bottom, u**4, np.where(top, 1 - (1 - u) ** 4, u))
            at = (edges[:, 1:] + edges[:, :-1]) / 2
            p = np.diff(edges) * np.exp(self.marginal.logpdf(at))
            p[:, :1] = np.where(bottom, self.marginal.cdf(edges[:, 1:2]), p[:, :1])
            p[:, -1:] = np.where(top, self.marginal.sf(edges[:, -2:-1]), p[:, -1:])
            yield rows, at, np.log(p + TINY)


class OutcomeRule(NamedTuple):
    """Rising `x`, and how much of the line or how many whole numbers each stands for."""

    x: Array
    widths: Array
    complete: bool

    def probabilities(self, logs: Array) -> Array:
        """Those that the outcomes stand for, from their log densities."""
        p = np.exp(logs - logs.max()) * self.widths
        return np.asarray(p / p.sum())


class Posteriors(NamedTuple):
    """For some outcomes: their log probability or density, and `weights` [outcome, state].

    `values` broadcast to that shape, and hold n and x beside the unknowns.
    """

    rows: slice
    logs: Array
    values: Values
    weights: Array


def outcome_of(statistic: Formula, values: Values, n: Value) -> Distribution:
    """The distribution of x in a sample of `n`; with no sample, x is 0."""
    return statistic.bind({**values, SIZE: n + 0.0}) if np.any(n) else DiscreteUniform(0, 0)


def sample_columns(n: Value, x: Array, rows: slice) -> Values:
    """The values of n and x for some `rows` of the outcomes, as columns."""
    return {SIZE: np.asarray(n)[rows, None] if np.ndim(n) else float(n), OUTCOME: x[rows, None]}


@dataclass(eq=False)
class Updater:
    """Bayes' theorem for the outcomes of one sample, whose distribution is `statistic`.

    `spend` is told how many cells of outcomes by states are evaluated.
    """

    # Whether a posterior is given by a formula, and not by weighing the `states`.
    conjugate: ClassVar[bool] = False

    statistic: Formula
    values: Values
    states: StatesBySize
    spend: Callable[[int], None]
    windows: Windows | None = None

    def __post_init__(self) -> None:
        self.windows_for = cache(self._windows_for)

    def _windows_for(self, n: int) -> Windows | None:
        """The windows, if a sample of `n` needs them."""
        if not (n and self.windows):
            return None
        states = self.states(n)
        return self.windows if self.windows.needed(states, self.outcome(states.values, n)) else None

    def outcome(self, states: Values, n: Value) -> Distribution:
        return outcome_of(self.statistic, {**self.values, **states}, n)

    def breadth(self, n: int) -> int:
        """The number of states that an update weighs."""
        return len(self.states(n).weights)

    def landmarks(self, n: int, states: WeightedStates | None = None) -> Array:
        """Rising outcomes that span the likely ones, close together wherever `states` are."""
        states = states or self.states(n)
        count = len(states.weights)
        centre, spread = centre_and_spread(self.outcome(states.values, n), count)
        if count <= _FEW_STATES:
            at, scores = np.repeat(np.arange(count), 9), np.tile(np.linspace(-1, 1, 9) * 7.5, count)
        else:
            # Outcomes are taken as far out as their states are, and so overshoot a little.
            order = np.argsort(centre + spread)
            at = np.append(
                quantile_indices(centre + spread, states.weights, _LANDMARK_LEVELS), order[[0, -1]]
            )
            scores = np.append(LANDMARK_SCORES, [-3.0, 3.0])
        outcome = self.outcome({name: column[at] for name, column in states.values.items()}, n)
        low, high = outcome.support
        if outcome.discrete:
            # A count is skewed by at most its variance over its mean.
            skew = np.maximum(spread**2 / np.maximum(centre, TINY), 1)[at]
            marks = np.round(centre[at] + scores * spread[at] + skew * scores * np.abs(scores) / 2)
        else:
            marks = outcome.quantile(normal_cdf(scores))
        middles = np.sort(centre)[:: max(count // 40, 1)]
        middles = np.round(middles) if outcome.discrete else middles
        marks = np.append(np.clip(marks, low, high), middles)
        return distinct(marks[np.isfinite(marks)])

    def outcomes(self, n: int, most: int, cuts: Array | None = None) -> OutcomeRule:
        """Every likely count if there are `most` at most; else about as many points for a sum.

        No panel of those straddles one of `cuts`, which end runs of outcomes.
        """
        if not n:
            return OutcomeRule(np.zeros(1), np.ones(1), True)
        marks, discrete = self.landmarks(n), self.statistic.discrete
        if discrete and marks[-1] - marks[0] < most:
            x = np.arange(marks[0], marks[-1] + 1)
            return OutcomeRule(x, np.ones(len(x)), True)
        if cuts is not None:
            marks = np.append(marks, cuts[(cuts > marks[0]) & (cuts < marks[-1])])
        edges = between(marks, int(np.clip(most // (_ORDER * len(marks)), 1, 16)))
        if discrete:
            edges = np.append(edges[0] - 1, _towards_ends(edges))
        return OutcomeRule(*panel_rule(edges, _ORDER, discrete), False)

    def logs(self, n: int, x: Array) -> Array:
        """Each outcome's log probability or density."""
        return np.concatenate([part.logs for part in self.update(n, x)])

    def upper_quantile(self, n: int, beyond: float) -> int:
        """A count that is exceeded with a probability of about `beyond` at most."""
        outcomes = self.outcomes(n, 2_000)
        above = np.cumsum(outcomes.probabilities(self.logs(n, outcomes.x))[::-1])[::-1]
        return int(outcomes.x[min(int((above > beyond).sum()), len(above) - 1)])

    def update(self, n: Value, x: Array) -> Iterator[Posteriors]:
        """The posteriors after some of `x` at a time; `n` is one size, or one above 0 for each."""
        largest = int(np.max(n))
        self.spend(len(x) * (self.breadth(largest) + OUTCOME_WORK) + CALL_WORK)
        for rows, values, prior in self._blocks(largest, x):
            known = sample_columns(n, x, rows)
            logs = self.outcome(values, known[SIZE]).logpdf(known[OUTCOME]) + prior
            top = logs.max(axis=1, keepdims=True)
            # An outcome that no state allows teaches nothing.
            np.copyto(logs, prior, where=~np.isfinite(top))
            logs -= np.where(np.isfinite(top), top, 0)
            weights = np.exp(np.maximum(logs, _LEAST_LOG)) * (logs > _LEAST_LOG)
            total = weights.sum(axis=1, keepdims=True)
            top = np.where(top < np.inf, top, -np.inf)
            yield Posteriors(
                rows, (top + np.log(total))[:, 0], {**values, **known}, weights / total
            )

    def _blocks(self, n: int, x: Array) -> Iterator[tuple[slice, Values, Array]]:
        """Some of `x` at a time, with the states that serve them and their log weights."""
        states = self.states(n)
        if windows := self.windows_for(n):
            [name] = states.values
            for rows, at, logs in windows.about(x, states, lambda at: self.outcome({name: at}, n)):
                yield rows, {name: at}, logs
            return
        step = max(_BLOCK // len(states.weights), 1)
        for first in range(0, len(x), step):
            yield slice(first, first + step), states.values, np.log(states.weights)
