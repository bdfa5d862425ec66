"""Expected utility in an influence diagram, by state augmentation with the running total.

A utility that is neither linear nor exponential needs the total of a whole path, so its score
(minus the utility) does not split into a sum of factors.

Where amounts depend on few nodes, one table holds the total. Otherwise the state is augmented
with the total so far, a variable after each amount, and the work is linear in the amounts.

That is exact while many paths share their totals. Where they do not, each total t is rounded at
random to its neighbours a <= t <= b on an even grid, which is dynamic programming with an
interpolated value function. It goes up with probability

    (u(t + c) - u(a + c)) / (u(b + c) - u(a + c)),

where c stands for the amounts to come: it takes the middle of this grid to the middle of the range
of whole totals. This keeps the expected utility if u is exponential, and for another smooth u errs
by the square of the grid's step. The grid doubles, up to 513 points, until the options' values
settle. Their last changes give an estimate of the error.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import CELLS
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.diagram.elimination import eliminate, possible, query
from bayesdec_cli.kinds.diagram.factors import (
    SIZE,
    Binning,
    Factor,
    Network,
    Rounding,
    network_of,
    summed,
    union,
)
from bayesdec_cli.kinds.diagram.model import Diagram, DiagramNode
from bayesdec_cli.policy.attitude import CRITERIA, Attitude, attitude_of
from bayesdec_cli.policy.choice import TIE, Chooser

# The most cells in one table of totals: for one case, and for each case of a batch.
_ONE_TABLE, _ONE_TABLE_EACH = 2**20, 2**14
# Each grid has every point of the one before. The first three are always tried.
_POINTS = (5, 9, 17, 33, 65, 129, 257, 513)
# Grids grow until the error is this share of the range of totals: for one case, and for a batch.
_CLOSE, _CLOSE_EACH = 1e-6, 5e-5
# Or until the tables that describe a policy would have this many cells.
_MOST_CELLS = 2**24

# The slopes beyond the ends are of chords of this share of the range: short enough to follow the
# curve, and long enough for floats.
_CHORD = 1e-4

# From a total's place among the amounts and its sums [*parents, batch]: its values [value, batch],
# and the `lower` and `share` of a `Rounding`. None where it would have too many values.
_Rounder: TypeAlias = Callable[[int, Array], tuple[Array, Array, Array] | None]


def scored(
    network: Network, attitude: Attitude, batch_bins: Callable[[], Binning] | None = None
) -> Network:
    """The network with the attitude's scores for losses, and running totals if they are needed.

    With `batch_bins`, its shape serves all values of the parameters, since the policies of batches
    are compared entry by entry. It is called only if totals must be binned and `network` does not
    say how.
    """
    if attitude.additive:
        return network
    problem, scope = network.problem, network.scope(union(network.losses))
    varying = batch_bins is not None
    most = _ONE_TABLE_EACH if varying and not problem.limited else _ONE_TABLE
    # A grid of totals cannot improve on the points of a few continuous nodes.
    if network.has_points(scope):
        most = CELLS.most // network.batch
    if network.cells(scope) <= most or len(network.losses) < 2:
        return _scored_exactly(network, network.losses, attitude)
    amounts = [node for node in problem.nodes if node.kind == "value"]
    named = names_of(problem.willingness_to_pay) or any(node.names for node in amounts)
    constant = not (varying and named) and not network.has_points(scope)
    if constant and (exact := _augmented(network, _distinct_totals())):
        return _scored_exactly(*exact, attitude)
    utility = _ExtendedUtility(network, attitude)
    binning = network.binning or (
        batch_bins() if batch_bins else _binning(network, utility, _CLOSE)
    )
    return _binned(network, utility, binning)


def _scored_exactly(network: Network, parts: Sequence[Factor], attitude: Attitude) -> Network:
    scope = network.scope(union(parts))
    blamed = next(node for node in reversed(network.problem.nodes) if node.kind == "value")
    hint = "this utility needs the total of each path, which a 'risk_tolerance' does not"
    CELLS.check(network.cells(scope) * network.batch, blamed.place, hint)
    return _with_scores(network, parts, lambda t: attitude.score(t, possible(network, scope)))


def _with_scores(
    network: Network, parts: Sequence[Factor], score: Callable[[Array], Array]
) -> Network:
    """With the `score` of the sum of `parts` for its losses. Cost and effect stay plain sums."""
    scope = network.scope(union(parts))
    scores = score(summed([Factor(part.scope, part.array) for part in parts], scope).array)
    sizes = np.where(np.isfinite(scores), np.abs(scores), 0)
    beside = [Factor(f.scope, 0 * f.array, f.outcomes) for f in network.losses if f.outcomes]
    return replace(network, losses=[Factor(scope, scores, {SIZE: sizes}), *beside])


def _in_time(network: Network) -> list[Factor]:
    """The amounts, in the order in which they become known."""

    def when_known(factor: Factor) -> tuple[float, int]:
        stage = max((network.stages.get(v, inf) for v in factor.scope), default=inf)
        return stage, max(map(network.ranks.__getitem__, factor.scope), default=len(network.ranks))

    return sorted(network.losses, key=when_known)


def _augmented(network: Network, rounder: _Rounder) -> tuple[Network, list[Factor]] | None:
    """The network with running totals, and the two factors whose sum is then the whole total."""
    problem = network.problem
    nodes, chances = list(problem.nodes), dict(network.chances)
    sizes, ranks, stages = dict(network.sizes), dict(network.ranks), dict(network.stages)
    totals: dict[int, Array] = {}
    wider = replace(
        network, chances=chances, sizes=sizes, ranks=ranks, stages=stages, totals=totals
    )
    *earlier, last = _in_time(network)
    so_far = Factor((), np.zeros(1))
    for step, factor in enumerate(earlier):
        scope = wider.scope({*so_far.scope, *factor.scope})
        CELLS.check(wider.cells(scope) * factor.batch, problem.place)
        if not (rounded := rounder(step, so_far.over(scope) + factor.over(scope))):
            return None
        values, lower, share = rounded
        variable = len(nodes)
        labels = [f"{problem.sign * value + 0.0:.12g}" for value in values[:, 0].tolist()]
        nodes.append(DiagramNode("total so far", "chance", problem.place, Names("total", labels)))
        sizes[variable], ranks[variable], totals[variable] = len(values), variable, values
        # A total is known once all that it is made of is.
        if scope and all(v in stages for v in scope):
            stages[variable] = max(stages[v] for v in scope)
        chances[variable] = Rounding((variable, *scope), len(values), lower, share)
        so_far = Factor((variable,), values)
    return replace(wider, problem=replace(problem, nodes=nodes)), [so_far, last]


def _distinct_totals() -> _Rounder:
    """Keeps every total, while their tables together are within the limit on one."""
    cells = 0

    def rounder(step: int, totals: Array) -> tuple[Array, Array, Array] | None:
        nonlocal cells
        noise = TIE * np.abs(totals).max() or 1.0
        _, first, lower = np.unique(np.round(totals / noise), True, True)
        cells += len(first) * totals.size
        if cells > CELLS.most:
            return None
        return totals.ravel()[first, None], lower.reshape(totals.shape), np.zeros(totals.shape)

    return rounder


class _ExtendedUtility:
    """The score of a total. Rounding can carry one past the `least` and the `most` loss that can
    occur, where the file's utility may have no value; there the score goes on in a straight line.
    """

    def __init__(self, network: Network, attitude: Attitude) -> None:
        self.attitude = attitude
        amounts = [Factor(factor.scope, factor.array) for factor in network.losses]
        anyhow = replace(network, losses=amounts).at_random()
        self.least, self.most = np.broadcast_arrays(
            *(query(anyhow, (), CRITERIA[side])[1].array for side in ("best-case", "worst-case"))
        )
        chord = _CHORD * np.where(self.most > self.least, self.most - self.least, 0.0)
        ends = attitude.score(
            np.stack([self.least, self.least + chord, self.most - chord, self.most])
        )
        with np.errstate(all="ignore"):
            self._slopes = np.nan_to_num((ends[1::2] - ends[::2]) / chord, posinf=0.0)

    def __call__(self, totals: Array) -> Array:
        inside = np.minimum(np.maximum(totals, self.least), self.most)
        beyond = totals - inside
        return self.attitude.score(inside) + beyond * np.where(beyond < 0, *self._slopes)


def _binned(network: Network, utility: _ExtendedUtility, binning: Binning) -> Network:
    middle, gaps = (utility.least + utility.most) / 2, binning.points - 1

    def rounder(step: int, totals: Array) -> tuple[Array, Array, Array]:
        parents = tuple(range(totals.ndim - 1))
        low, high = totals.min(axis=parents), totals.max(axis=parents)
        values = np.linspace(low, high, gaps + 1)
        position = (totals - low) * (gaps / np.where(high > low, high - low, 1.0))
        lower = np.minimum(position.astype(np.intp), gaps - 1)
        to_come = middle - (low + high) / 2
        scores = utility(values + to_come)
        cases = np.arange(scores.shape[-1])
        with np.errstate(all="ignore"):
            rises = np.diff(scores, axis=0)
            share = (utility(totals + to_come) - scores[lower, cases]) / rises[lower, cases]
        # Where the utility is level, the mean total is kept instead.
        share = np.where(np.isfinite(share), share, position - lower)
        return values, lower, share.clip(0, 1)

    augmented = _augmented(replace(network, binning=binning), rounder)
    assert augmented is not None
    return _with_scores(*augmented, utility)


def _binning(network: Network, utility: _ExtendedUtility, close: float) -> Binning:
    """The first grid on which the options' values are within `close` of the range of totals."""
    tolerance = close * float((utility.most - utility.least).max())
    parents = sum(network.cells(factor.scope) for factor in network.losses)
    found: list[Array] = []
    for points in _POINTS:
        found.append(_option_values(_binned(network, utility, Binning(points, inf)), utility))
        if len(found) < 3:
            continue
        # The error falls fourfold with each doubling; two grids may also agree by chance.
        before, last = np.abs(np.diff(found[-3:], axis=0))
        error = float(max(last.max(), before.max() / 4))
        if error <= tolerance or parents * (2 * points) ** 2 > _MOST_CELLS:
            break
    return Binning(points, error)


def _option_values(network: Network, utility: _ExtendedUtility) -> Array:
    """The first options' certain equivalents; under limited recall, with random later choices."""
    if network.problem.limited:
        network = network.at_random()
    return utility.attitude.certain(eliminate(network, utility.attitude, Chooser()).options.array)


def batch_binning(problem: Diagram) -> Binning:
    """The grid that serves the base case as closely as a batch needs."""
    arrays = problem.bind({})
    network = network_of(arrays)
    utility = _ExtendedUtility(network, attitude_of(problem, arrays.values))
    return _binning(network, utility, _CLOSE_EACH)
