"""The risk profile: the distribution of a policy's total, and the measures taken from it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.model.arrays import Array

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid

MOST_VALUES = 10_000
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
TAIL = 0.05
# An outermost total less likely than this is only where the points of an endless tail stop.
_REMOTE = 1e-9


class Profile(NamedTuple):
    """Distinct total losses in rising order, and their probabilities."""

    losses: Array
    probabilities: Array
    exact: bool = True


def profile_of(losses: Array, probabilities: Array, exact: bool = True) -> Profile:
    """Gather paths into a profile: equal totals merge, and the impossible ones go."""
    possible = probabilities > 0
    losses, probabilities = losses[possible], probabilities[possible]
    order = np.argsort(losses)
    losses, probabilities = losses[order], probabilities[order]
    # Sums taken in different orders differ in their last digits, also where they cancel.
    typical = np.abs(losses) @ probabilities
    apart = losses[1:] - losses[:-1] > TIE * np.abs(losses[1:]) + 1e-3 * TIE * typical
    starts = np.flatnonzero(np.concatenate([[True], apart]))
    return Profile(losses[starts], np.add.reduceat(probabilities, starts), exact)


def binned(profile: Profile, most: int = MOST_VALUES) -> Profile:
    """At most `most` values, each bin at its own mean so that the whole keeps its mean."""
    losses, p, _ = profile
    if len(losses) <= most:
        return profile
    # Bins narrow in both amount and probability serve the tails as well as the bulk.
    position = (losses - losses[0]) / (losses[-1] - losses[0]) + (np.cumsum(p) - p) / p.sum()
    bins = np.minimum(position * most / 2, most - 1).astype(int)
    mass = np.bincount(bins, p)
    used = mass > 0
    return Profile(np.bincount(bins, p * losses)[used] / mass[used], mass[used], False)


@dataclass
class Spread:
    """`cvar` is the mean of the worst `tail` of the probability. What is infinite is None."""

    mean: float
    sd: float | None
    worst: float | None
    best: float | None
    quantiles: dict[str, float]
    tail: float
    cvar: float


def spread_of(profile: Profile, sign: int, grids: "Collection[Grid]" = ()) -> Spread:
    """`grids` are those of the distributions that the profile was made from."""
    losses, p, _ = profile
    endless = any(grid.endless for grid in grids)
    best, worst = [
        None if endless and p[end] < _REMOTE else sign * float(losses[end]) + 0.0 for end in (0, -1)
    ]
    heavy = None in (best, worst) and any(grid.heavy for grid in grids)
    mean = float(losses @ p)
    widest = np.abs(losses - mean).max() or 1.0
    in_tail = np.minimum(p[::-1].cumsum(), TAIL)
    in_tail[1:] -= in_tail[:-1]
    at = p[::sign].cumsum().searchsorted([q - TIE for q in QUANTILES])
    quantiles = (sign * losses[::sign][at] + 0.0).tolist()
    return Spread(
        mean=sign * mean + 0.0,
        sd=None if heavy else float(widest * np.sqrt(((losses - mean) / widest) ** 2 @ p)),
        worst=worst,
        best=best,
        quantiles=dict(zip(map(str, QUANTILES), quantiles, strict=True)),
        tail=TAIL,
        cvar=sign * float(losses[::-1] @ in_tail / in_tail.sum()) + 0.0,
    )
