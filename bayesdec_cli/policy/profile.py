"""The risk profile: the distribution of a policy's total, and the measures taken from it.

A profile is a list of totals with their probabilities, and is exact until it grows too long. Then
neighbouring totals are merged into bins, each placed at its own mean. That keeps the mean, the two
extremes and every likely total. Each binning moves a quantile by about the width of a bin at most,
and a total may be binned at many stages. Few bins are stretched to keep the variance too.

`spread_of` gives the standard deviation, the quantiles, and the conditional value at risk: the mean
of the worst 5% of the probability (Rockafellar and Uryasev, 2002). `risks_of` compares the first
options, each followed by the best later choices. Every such profile costs as much again as that of
the best policy, so the others share a `Budget` of work, the better ones first.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.model.result import HIDDEN
from bayesdec_cli.policy.choice import TIE

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Grid

# A profile with more totals than this is binned.
MOST_VALUES = 10_000
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
TAIL = 0.05
# An outermost total less likely than this is only where the points of an endless tail stop.
_REMOTE = 1e-9
# A total that is likelier than this is never put in a bin with others.
_ATOM = 0.01
# With fewer bins than this, their spread is stretched back to that of the totals.
_FEW_BINS = 2_000
# Bins are even in scaled amount plus cumulative probability, which spans 2; this leaves room for
# the likely totals.
_BINS_A_UNIT = 0.48
# Totals near zero are equal within `TIE` of this share of the mean absolute total.
_CANCELLED = 1e-3
# A share that counts for nothing but is not zero, a divisor likewise, and a number safe to square.
_LEAST_SHARE, _TINY, _HUGE = 1e-100, 1e-300, 1e150

# Work that was not asked for stops at so many paths or rows: about a hundredth of a second.
_UNASKED = 100_000
# A step takes as long as this many paths, however small it is.
_STEP = 1_000


class Profile(NamedTuple):
    """Distinct total losses in rising order, and their probabilities."""

    losses: Array
    probabilities: Array
    exact: bool = True

    def shortened(self) -> "Profile":
        """Binned if it has over `MOST_VALUES` totals."""
        return profile_of(*self, MOST_VALUES) if len(self.losses) > MOST_VALUES else self


class Totals(NamedTuple):
    """The distribution of a total loss in each of many `rows`, as flat arrays."""

    rows: Array
    losses: Array
    p: Array
    exact: bool = True


def profile_of(
    losses: Array, probabilities: Array, exact: bool = True, most: int | None = None
) -> Profile:
    """Gather paths into a profile: equal totals merge, and the impossible ones go."""
    paths = Totals(np.zeros(len(losses), dtype=np.uint8), losses, probabilities, exact)
    return Profile(*compact(paths, most)[1:])


def compact(totals: Totals, most: int | None) -> Totals:
    """Sorted by row and loss, with equal totals together; binned where a row has over `most`."""
    last = totals.rows.max()
    # The rows of a sum are sorted runs, which a stable sort only merges.
    order = totals.losses.argsort(stable=bool(last))
    if not totals.p.all():
        order = order[totals.p[order] > 0]
    if last:
        # Small whole numbers are sorted by radix.
        order = order[np.argsort(totals.rows.astype(np.min_scalar_type(last))[order], stable=True)]
    rows, losses, p = totals.rows[order], totals.losses[order], totals.p[order]
    # Sums taken in different orders differ in their last digits, also where they cancel.
    sizes = np.abs(losses)
    slack = TIE * (sizes[1:] + _CANCELLED * (sizes @ p) / p.sum())
    apart = losses[1:] - losses[:-1] > slack
    if last:
        apart |= rows[1:] != rows[:-1]
    if not apart.all():
        starts = _starts(apart)
        rows, losses, p = rows[starts], losses[starts], np.add.reduceat(p, starts)
    merged = Totals(rows, losses, p, totals.exact)
    return _binned(merged, most) if most and len(p) > most else merged


def _starts(breaks: Array) -> Array:
    """The first of each run, where `breaks` marks the ends of all but the last."""
    return np.concatenate(([True], breaks)).nonzero()[0]


def _binned(totals: Totals, most: int) -> Totals:
    """Each bin is at its own mean, so that a row keeps its mean. Its two ends are not binned."""
    rows, losses, p, _ = totals
    firsts = _starts(rows[1:] != rows[:-1])
    counts = np.diff(firsts, append=len(p))
    if counts.max() <= most:
        return totals
    lasts = firsts + counts - 1
    shares = p / np.add.reduceat(p, firsts).repeat(counts)
    gaps = losses - np.add.reduceat(shares * losses, firsts).repeat(counts)
    typical = np.add.reduceat((shares + _LEAST_SHARE) * np.abs(gaps), firsts)
    sizes = np.arcsinh(gaps / np.where(typical > 0, typical, 1).repeat(counts))
    widths = np.maximum(sizes[lasts] - sizes[firsts], 1.0)
    # Bins narrow in both amount and probability serve the tails as well as the bulk.
    places = sizes / widths.repeat(counts) + shares.cumsum()
    bins = np.floor(places * (_BINS_A_UNIT * most))
    # A likely total is a fact about the problem, and its neighbours must not blur it.
    alone = shares > max(_ATOM, 4 / most)
    alone[firsts] = alone[lasts] = True
    starts = _starts((bins[1:] != bins[:-1]) | alone[1:] | alone[:-1])
    mass = np.add.reduceat(p, starts)
    means = np.add.reduceat(p / mass.repeat(np.diff(starts, append=len(p))) * losses, starts)
    if most < _FEW_BINS:
        # Wide bins would shrink the spread at every step, so it is stretched back.
        row = np.arange(len(firsts)).repeat(counts)
        before = _mean_and_root_sum_of_squares(row, losses, np.where(alone, 0, p))[1]
        row, loose = row[starts], ~alone[starts]
        centre, after = _mean_and_root_sum_of_squares(row, means, mass * loose)
        stretch = np.divide(before, after, out=np.ones(len(before)), where=after > 0)
        means += loose * (means - centre[row]) * (stretch - 1)[row]
        means = means.clip(losses[firsts][row], losses[lasts][row])
    return Totals(rows[starts], means, mass, False)


def _mean_and_root_sum_of_squares(rows: Array, losses: Array, p: Array) -> tuple[Array, Array]:
    mean = np.bincount(rows, p * losses) / np.maximum(np.bincount(rows, p), _TINY)
    return mean, np.sqrt(np.bincount(rows, p * np.minimum(np.abs(losses - mean[rows]), _HUGE) ** 2))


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


def quantiles_of(profile: Profile, sign: int, levels: Sequence[float]) -> list[float]:
    """In the file's sign: for each level, the least total with that much at or below it."""
    at = profile.probabilities[::sign].cumsum()[:-1].searchsorted([q - TIE for q in levels])
    return [sign * loss + 0.0 for loss in profile.losses[::sign][at].tolist()]


def tail_mean(profile: Profile, share: float) -> float:
    """The mean loss in the worst `share` of the probability."""
    in_tail = np.minimum(profile.probabilities[::-1].cumsum(), share)
    in_tail[1:] -= in_tail[:-1]
    return float(profile.losses[::-1] @ in_tail / in_tail.sum())


def root_mean_square(gaps: Array, p: Array) -> float:
    """Scaled first, since the far points of a heavy tail are too large to square."""
    widest = np.abs(gaps).max() or 1.0
    return float(widest * np.sqrt((gaps / widest) ** 2 @ p))


def spread_of(profile: Profile, sign: int, grids: "Collection[Grid]" = ()) -> Spread:
    """`grids` are those of the distributions that the profile was made from."""
    losses, p, _ = profile
    endless = any(grid.endless for grid in grids)
    remote = max([_REMOTE, *[1.5 * grid.grain for grid in grids]])
    best, worst = [
        None if endless and p[end] < remote else sign * float(losses[end]) + 0.0 for end in (0, -1)
    ]
    heavy = None in (best, worst) and any(grid.heavy for grid in grids)
    mean = float(losses @ p)
    quantiles = quantiles_of(profile, sign, QUANTILES)
    return Spread(
        mean=sign * mean + 0.0,
        sd=None if heavy else root_mean_square(losses - mean, p),
        worst=worst,
        best=best,
        quantiles=dict(zip(map(str, QUANTILES), quantiles, strict=True)),
        tail=TAIL,
        cvar=sign * tail_mean(profile, TAIL) + 0.0,
    )


class OverBudget(Exception):
    """A step needs more than is left of a budget."""


class Budget:
    """Counts work, not time, so that every machine gives the same output."""

    def __init__(self, unlimited: bool = False) -> None:
        self.left = inf if unlimited else _UNASKED

    def spend(self, paths: int) -> None:
        """Before a step that will hold so many. What is refused is left for smaller work."""
        self.left -= _STEP
        if paths > self.left:
            raise OverBudget
        self.left -= paths


@dataclass
class Risk:
    """The total is at most `p10` with a chance of 10%. A loss is a total worse than zero."""

    mean: float
    p10: float
    p50: float
    p90: float
    chance_of_loss: float
    exact: bool
    profile: Profile = field(metadata=HIDDEN, repr=False, compare=False)


def rival_profiles(
    losses: Mapping[str, float],
    best: Collection[str],
    profile: Callable[[str, Budget], Profile],
    every: bool,
) -> dict[str, Profile]:
    """Of the open options that are not `best`: `every` one, or as many as are quick."""
    budget, found = Budget(every), {}
    for name in sorted(losses, key=losses.__getitem__):
        if name not in best and losses[name] < inf and budget.left > 0:
            # The best policy must not be refused for a limit that only another option passes.
            with suppress(OverBudget, LimitError):
                found[name] = profile(name, budget)
    return found


def risks_of(profiles: Mapping[str, Profile], sign: int) -> dict[str, Risk]:
    # What is left where amounts cancel is rounding, and no loss.
    zero = TIE * _typical(profiles.values())
    found = {}
    for name, profile in profiles.items():
        losses, p, exact = profile
        p10, p50, p90 = quantiles_of(profile, sign, (0.1, 0.5, 0.9))
        chance = min(float(p[losses > zero].sum()), 1.0)
        mean = sign * float(losses @ p) + 0.0
        found[name] = Risk(mean, p10, p50, p90, chance, exact, profile.shortened())
    return found


def _typical(profiles: Iterable[Profile]) -> float:
    return max((float(np.abs(losses) @ p) for losses, p, _ in profiles), default=0.0)
