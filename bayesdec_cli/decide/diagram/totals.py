"""Sums and mixtures of the totals in many rows, none of which is skipped."""

import numpy as np

from bayesdec_cli.decide.profile import MOST_VALUES, Totals, compact
from bayesdec_cli.model.arrays import Array

# Distributions are binned rather than have a sum of two of them list more pairs than this.
_MOST_PAIRS = 2_000_000
# Once some exactness is lost, each row keeps about this many values, or fewer where rows are many.
_BINS, _ALL_BINS, _FEWEST_BINS = 2_000, 30_000, 32
_ROW_PAIRS = 250_000
_FEW = 8


def sure(losses: Array) -> Totals:
    return Totals(np.arange(len(losses)), losses, np.ones(len(losses)))


def added(totals: Totals, other: Totals, link: Array) -> Totals:
    """Each row's total plus, independently, that of row `link[row]` of `other`."""
    lengths = np.bincount(other.rows)
    if len(lengths) == len(other.rows):
        losses = totals.losses + other.losses[link[totals.rows]]
        return totals._replace(losses=losses, exact=totals.exact and other.exact)
    both_vary = len(totals.rows) > len(link)
    most = _MOST_PAIRS if totals.exact and other.exact else min(_MOST_PAIRS, _ROW_PAIRS * len(link))
    if lengths[link[totals.rows]].sum() > max(most, 4 * len(totals.rows)):
        room = max(most / len(link), 4)
        totals = compact(totals, int(room**0.5) + 1)
        other = compact(other, int(room * len(link) / len(totals.rows)) + 1)
        lengths = np.bincount(other.rows)
    sources = link[totals.rows]
    repeats = lengths[sources]
    if both_vary and lengths.max() <= _FEW:
        # Whole shifted copies stay sorted, so that sorting them only merges a few runs.
        right, left = np.nonzero(np.arange(lengths.max())[:, None] < repeats)
        right += (np.cumsum(lengths) - lengths)[sources[left]]
    else:
        left = np.repeat(np.arange(len(sources)), repeats)
        right = np.arange(len(left)) + (np.cumsum(lengths)[sources] - np.cumsum(repeats))[left]
    pairs = Totals(
        totals.rows[left],
        totals.losses[left] + other.losses[right],
        totals.p[left] * other.p[right],
        totals.exact and other.exact,
    )
    return _compact(pairs) if both_vary else pairs


def merged(totals: Totals, into: Array, weights: Array) -> Totals:
    """The mixtures in which each row goes `into` another, with its weight."""
    weighed = totals._replace(rows=into[totals.rows], p=totals.p * weights[totals.rows])
    return weighed if (into == np.arange(len(into))).all() else _compact(weighed)


def _compact(totals: Totals) -> Totals:
    room = max(_ALL_BINS // (int(totals.rows.max()) + 1), _FEWEST_BINS)
    return compact(totals, MOST_VALUES if totals.exact else min(_BINS, room))
