"""Distributions of a total loss, one for each of many rows, held as flat arrays."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.profile import MOST_VALUES
from bayesdec_cli.model.arrays import Array

# Distributions are binned rather than have a sum of two of them list more pairs than this.
_MOST_PAIRS = 2_000_000
# Once some exactness is lost, each row keeps about this many values.
_BINS = 2_000
_ROW_PAIRS = 250_000
_ATOM = 0.01
_FEW = 8


class Totals(NamedTuple):
    """`rows` rise, and none is skipped; `p` adds up to one within each."""

    rows: Array
    losses: Array
    p: Array
    exact: bool = True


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
        totals = _binned(totals, int(room**0.5) + 1)
        other = _binned(other, int(room * len(link) / len(totals.rows)) + 1)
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
    rows = totals.rows
    if totals.exact and (into == np.arange(len(into))).all():
        return totals._replace(p=totals.p * weights[rows])
    return _compact(totals._replace(rows=into[rows], p=totals.p * weights[rows]))


def _compact(totals: Totals) -> Totals:
    """Sorted by row, with equal totals together; binned once a row has too many to list."""
    if not totals.exact and np.bincount(totals.rows).max() > _BINS:
        return _binned(totals, _BINS)
    order = np.argsort(totals.losses, kind="stable")
    small = totals.rows[order].astype(np.min_scalar_type(totals.rows.max()))
    order = order[np.argsort(small, kind="stable")]
    rows, losses = totals.rows[order], totals.losses[order]
    apart = (rows[1:] != rows[:-1]) | (losses[1:] - losses[:-1] > TIE * np.abs(losses[1:]))
    starts = np.flatnonzero(np.concatenate([[True], apart]))
    found = Totals(
        rows[starts], losses[starts], np.add.reduceat(totals.p[order], starts), totals.exact
    )
    if len(starts) > MOST_VALUES and np.bincount(found.rows).max() > 2 * MOST_VALUES:
        return _binned(found, MOST_VALUES)
    return found


def _binned(totals: Totals, most: int) -> Totals:
    """About `most` values a row, each bin at its own mean.

    Bins are narrowest within a standard deviation of the row's mean, and widen in proportion.
    """
    rows, losses, p, _ = totals
    most = max(most, 3)
    if np.bincount(rows).max() <= most:
        return totals
    p = np.maximum(p, 1e-300)
    mean = np.bincount(rows, p * losses)
    gaps = losses - mean[rows]
    sd = _deviation(rows, gaps, p)
    places = np.arcsinh(gaps / np.where(sd > 0, sd, 1)[rows])
    low, high = np.full(len(sd), np.inf), np.full(len(sd), -np.inf)
    np.minimum.at(low, rows, places)
    np.maximum.at(high, rows, places)
    shares = (places - low[rows]) / np.where(high > low, high - low, 1)[rows]
    bins = rows * most + np.ceil(shares * (most - 2)).astype(int) + (shares == 1)
    # A likely total is a fact about the problem, and its neighbours must not blur it.
    atoms = p > max(_ATOM, 4 / most)
    mass = np.bincount(bins, np.where(atoms, 0, p))
    used = np.flatnonzero(mass)
    means = np.bincount(bins, np.where(atoms, 0, p * losses))[used] / mass[used]
    columns = (used // most, rows[atoms]), (means, losses[atoms]), (mass[used], p[atoms])
    rows, losses, p = map(np.concatenate, columns)
    if most < _BINS:
        # Wide bins would shrink the spread at every step, so it is stretched back.
        gaps = losses - mean[rows]
        left = _deviation(rows, gaps, p)
        losses = mean[rows] + gaps * np.divide(sd, left, out=np.ones(len(sd)), where=left > 0)[rows]
    order = np.argsort(rows, kind="stable")
    return Totals(rows[order], losses[order], p[order], False)


def _deviation(rows: Array, gaps: Array, p: Array) -> Array:
    return np.sqrt(np.bincount(rows, p * np.minimum(np.abs(gaps), 1e150) ** 2))
