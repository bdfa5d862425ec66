"""Regression of several responses on a few predictors, by linear splines with cross-fitting.

E[y | x] is fitted by weighted least squares on a tensor product of hat functions, with knots at
quantiles of x (de Boor, 1978). The points come in independent replicates, and each is predicted
from a fit to all the others, so a rule built on the fit can be judged without optimism
(cross-fitting: Chernozhukov and others, 2018).
"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations_with_replacement, product
from statistics import NormalDist

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct

# The finest spline has enough points for each coefficient, and equations that are quick to solve.
_POINTS_A_COEFFICIENT, _MOST_COEFFICIENTS = 500, 750
# The outermost inner knots lie within this normal score.
_REACH = 2.5
# The finest fit has a ridge only to keep its equations solvable: this share of one point's weight.
_SLIGHT_RIDGE = 1e-9


def cross_fitted(
    predictors: Array, responses: Array, weights: Array, replicates: int
) -> Iterator[Array]:
    """Estimates of E[response | predictors], from splines with ever more knots.

    Parameters
    ----------
    predictors : [predictor, point]
    responses : [response, point]
    weights : [point]
        They add up to one.
    replicates
        The points are so many independent sets of one size, one after another.

    Yields
    ------
    [response, point], each replicate predicted by weighted least squares on all the others. The
    splines are tensor products of linear ones. The first has no inner knots, and each later one
    halves the intervals, and is fitted to what the one before it left.
    """
    axes = _uncorrelated(predictors, weights)
    # The plane is taken out first: where a predictor has heavy tails, the hats resolve it poorly.
    variances = axes * axes @ weights
    plane = (responses @ (axes * weights).T / np.where(variances > 0, variances, 1)) @ axes
    most = min(len(weights) // _POINTS_A_COEFFICIENT, _MOST_COEFFICIENTS)
    intervals = max(k for k in (2, 4, 8, 16, 32) if k == 2 or (k + 1) ** len(axes) <= most)
    knots = [_knots(axis, intervals, replicates) for axis in axes]
    spline = _Spline(axes, knots, replicates)
    gram, moments = spline.normal_equations(responses - plane, weights)
    gram, moments = gram.sum(axis=0) - gram, moments.sum(axis=0) - moments
    coefficients = np.zeros(moments.shape)
    for stride in intervals >> np.arange(intervals.bit_length()):
        # A spline on every few knots is also one on all of them.
        coarse = reduce(np.kron, (_interpolation(own, stride) for own in knots))
        # A ridge of one point's weight leaves the coarser fit in place where there are no points.
        ridge = (1.0 if stride < intervals else _SLIGHT_RIDGE) / len(weights)
        system = coarse.T @ gram @ coarse if stride > 1 else gram
        system = system + ridge * np.eye(coarse.shape[1])
        coefficients += coarse @ np.linalg.solve(system, coarse.T @ (moments - gram @ coefficients))
        yield plane + spline.at(coefficients)


def best_fit(predictors: Array, response: Array, weights: Array, replicates: int) -> Array:
    """Of the fits of one `response` [point], that which predicts the other replicates best."""
    fits = (fit for [fit] in cross_fitted(predictors, response[None], weights, replicates))
    return min(fits, key=lambda fit: float(np.abs(response - fit) @ weights))


def _uncorrelated(predictors: Array, weights: Array) -> Array:
    """Each predictor less its line on those before, since they may lie along a narrow ridge."""
    axes = predictors - predictors @ weights[:, None]
    for at, axis in enumerate(axes):
        if (variance := axis * axis @ weights) > 0:
            axes[at + 1 :] -= np.outer(axes[at + 1 :] @ (axis * weights) / variance, axis)
    return np.asarray(axes)


def _knots(axis: Array, intervals: int, replicates: int) -> Array:
    """At the ends, and at quantiles that reach into both tails."""
    shares = [*map(NormalDist().cdf, np.linspace(-_REACH, _REACH, intervals + 1)[1:-1])]
    inner = np.quantile(axis[: len(axis) // replicates], shares)
    return distinct(np.append(inner, [axis.min(), axis.max() + (np.ptp(axis) == 0)]))


def _interpolation(knots: Array, stride: int) -> Array:
    """From heights at every `stride`-th knot and the last to those at all, as [all, some]."""
    some = np.append(knots[:-1:stride], knots[-1])
    return np.array([np.interp(knots, some, unit) for unit in np.eye(len(some))]).T


class _Spline:
    """A tensor product of hat functions. Each point touches those at the corners of its box."""

    def __init__(self, axes: Array, knots: list[Array], replicates: int) -> None:
        self._replicates = replicates
        shape = [len(own) for own in knots]
        lows, self._heights = [], [np.ones(axes.shape[1])]
        for axis, own in zip(axes, knots, strict=True):
            lows.append(low := np.searchsorted(own[1:-1], axis))
            share = (axis - own[low]) / np.diff(own)[low]
            self._heights = [
                height * side for height in self._heights for side in (1 - share, share)
            ]
        self._size = int(np.prod(shape))
        self._corners = [
            np.ravel_multi_index(at, shape) for at in product((0, 1), repeat=len(shape))
        ]
        replicate = np.repeat(np.arange(replicates), axes.shape[1] // replicates)
        self._boxes = replicate * self._size + np.ravel_multi_index(lows, shape)

    def _by_box(self, terms: Array) -> Array:
        """Sums as [replicate, the box's first corner]."""
        sums = np.bincount(self._boxes, terms, self._replicates * self._size)
        return sums.reshape(self._replicates, -1)

    def normal_equations(self, responses: Array, weights: Array) -> tuple[Array, Array]:
        """X'WX as [replicate, hat, hat], and X'Wy as [replicate, hat, response]."""
        gram = np.zeros((self._replicates, self._size, self._size))
        moments = np.zeros((self._replicates, self._size, len(responses)))
        boxes = np.arange(self._size - self._corners[-1])
        weighted = [height * weights for height in self._heights]
        for one, other in combinations_with_replacement(range(len(weighted)), 2):
            sums = self._by_box(weighted[one] * self._heights[other])[:, boxes]
            rows, columns = boxes + self._corners[one], boxes + self._corners[other]
            gram[:, rows, columns] += sums
            if one != other:
                gram[:, columns, rows] += sums
        for corner, height in zip(self._corners, weighted, strict=True):
            for at, response in enumerate(responses):
                moments[:, boxes + corner, at] += self._by_box(height * response)[:, boxes]
        return gram, moments

    def at(self, coefficients: Array) -> Array:
        """The fit as [response, point], from `coefficients` [replicate, hat, response]."""
        table = coefficients.reshape(-1, coefficients.shape[-1]).T
        pairs = zip(self._corners, self._heights, strict=True)
        return np.asarray(sum(table[:, c:].take(self._boxes, axis=1) * h for c, h in pairs))
