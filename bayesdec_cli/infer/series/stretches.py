"""Joining stretches of a series in pairs, so that n of them take about 2 log n steps.

The join is associative (Särkkä and García-Fernández, 2021).
"""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array


class Stretches(NamedTuple):
    """From a start x, each ends at N(mean + slopes x, covariance).

    Its data have the log likelihood score' x - x' information x / 2. Axes: stretch, row, column.
    """

    slopes: Array
    mean: Array
    covariance: Array
    score: Array
    information: Array

    def at(self, which: slice) -> "Stretches":
        return Stretches(*[part[which] for part in self])


def after_each(stretches: Stretches, covariance: Array) -> Stretches:
    """The state after each stretch, given all data so far and a start of N(0, covariance)."""
    whole = Stretches(*[np.concatenate([np.zeros_like(part[:1]), part]) for part in stretches])
    whole.covariance[0] = covariance
    _accumulate(whole)
    return whole.at(slice(1, None))


def _accumulate(stretches: Stretches) -> None:
    """In place, each becomes the join of all up to it."""
    if (count := len(stretches.mean)) > 1:
        odd = stretches.at(slice(1, None, 2))
        _prepend(stretches.at(slice(0, count - 1, 2)), odd)
        _accumulate(odd)
        _prepend(stretches.at(slice(1, count - 1, 2)), stretches.at(slice(2, None, 2)))


def _prepend(first: Stretches, then: Stretches) -> None:
    size = first.mean.shape[1]
    surprise = then.score - then.information @ first.mean
    known = np.concatenate([first.slopes, first.covariance], axis=2)
    solved = np.linalg.solve(np.eye(size) + first.covariance @ then.information, known)
    slopes, covariance = solved[:, :, :size], solved[:, :, size:]
    back = slopes.swapaxes(1, 2)
    joined = Stretches(
        then.slopes @ slopes,
        then.mean + then.slopes @ (first.mean + covariance @ surprise),
        then.covariance + then.slopes @ covariance @ then.slopes.swapaxes(1, 2),
        first.score + back @ surprise,
        first.information + back @ then.information @ first.slopes,
    )
    for part, value in zip(then, joined, strict=True):
        part[:] = value
