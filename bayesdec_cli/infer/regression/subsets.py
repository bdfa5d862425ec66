"""Every subset of a regression's predictors, each compared with the model that has them all.

With prior 1/sigma, n rows, k columns X and residual sum of squares R, the marginal likelihood is

    m = Gamma((n - k) / 2) / (2 sqrt(det X'X) (pi R)^((n - k) / 2))

Both det X'X and R are on the diagonal of the triangular factor of [X y]. A subset's factor is
its parent's with one predictor rotated out, so a subset costs a few operations, not a new fit.
Subset number s holds predictor j when bit j of s is set.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.regression.squares import Squares, factor_of
from bayesdec_cli.infer.training import Averages, averages, covering_samples, every_sample
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.progress import track

# Training samples are listed up to these sizes: alone, and times the number of subsets.
_MOST_LISTED, _MOST_LISTED_PAIRS = 250_000, 40_000_000
_FEWEST_DRAWN, _MOST_DRAWN, _DRAWN_PAIRS = 2_000, 50_000, 16_000_000
# Subsets times samples that are held at once: few enough to stay in the processor's cache.
_AT_ONCE = 1 << 16


class Factors(NamedTuple):
    """Logs of the intrinsic factors of the full model over each subset, and its R."""

    logs: Averages
    residuals: Array
    training_samples: int
    drawn: bool


class _Nodes(NamedTuple):
    """Subsets that are decided up to some predictor; the last two axes are [subset, sample].

    The columns still to come, and the response, have the cross-products U' diag(squares) U once
    the included ones are projected out; U is `upper` with ones on its diagonal.
    """

    numbers: Array
    columns: Array
    log_det: Array
    squares: Array
    upper: Array


def intrinsic_factors(
    fit: Squares, table: Array, strata: Array, widths: Sequence[int], seed: int, place: Place
) -> Factors:
    """`table` [row, column] is [X y] in a canonical order of rows.

    Its last predictors, of `widths` columns each, may be left out; the columns before them stay.
    No sample is proper that lacks one of the rows' `strata`.
    """
    size = table.shape[1]
    subsets = 1 << len(widths)
    possible = math.comb(len(table), size)
    drawn = possible > max(_FEWEST_DRAWN, min(_MOST_LISTED, _MOST_LISTED_PAIRS // subsets))
    if drawn:
        wanted = min(max(_DRAWN_PAIRS // max(subsets, size**2), _FEWEST_DRAWN), _MOST_DRAWN)
        triangles = _drawn_triangles(fit, table, strata, wanted, seed)
    else:
        triangles = _proper_triangles(fit, table, every_sample(len(table), size))
    if len(triangles) < (100 if drawn else 1):
        raise ProblemError(
            f"the subsets cannot be compared: too few sets of {size} rows determine every "
            "coefficient and leave a residual",
            place,
            "merge rare categories, or drop predictors that are nearly constant",
        )
    whole, residuals = np.empty((2, subsets))
    for leaves, log_m in _marginals(fit.triangle[None], fit.rows, widths):
        whole[leaves.numbers], residuals[leaves.numbers] = log_m[:, 0], leaves.squares[0, :, 0]
    # The full model comes first, and each of the others is measured against it.
    full, order, found = None, [], []
    for leaves, log_m in _marginals(triangles, size, widths):
        full = log_m[0].copy() if full is None else full
        order.append(leaves.numbers)
        found.append(averages(log_m - full))
    back = np.argsort(np.concatenate(order))
    plain = whole[-1] - whole
    logs = [(np.concatenate(parts)[back].T + plain).T for parts in zip(*found, strict=True)]
    return Factors(Averages(*logs), residuals, len(triangles), drawn)


def _proper_triangles(fit: Squares, table: Array, samples: Array) -> Array:
    """The factors [sample, column, column] of the samples that have full rank and a residual."""
    least = np.abs(np.diag(fit.triangle)) / math.sqrt(fit.rows) * np.maximum(fit.noise, 1e-9)
    kept = []
    for chunk in np.array_split(samples, 1 + samples.size * table.shape[1] // 2_000_000):
        triangles = factor_of(table[chunk])
        kept.append(triangles[(np.abs(np.diagonal(triangles, 0, 1, 2)) > least).all(axis=1)])
    return np.concatenate(kept)


def _drawn_triangles(fit: Squares, table: Array, strata: Array, wanted: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    size = table.shape[1]
    kept: list[Array] = []
    # With several categories many samples miss some level, so it takes more rounds.
    for _ in range(max(1, 100_000_000 // (wanted * size**2))):
        kept.append(_proper_triangles(fit, table, covering_samples(strata, size, wanted, random)))
        if sum(map(len, kept)) >= wanted:
            break
    return np.concatenate(kept)[:wanted]


def _marginals(
    triangles: Array, rows: int, widths: Sequence[int]
) -> Iterator[tuple[_Nodes, Array]]:
    """Blocks of subsets, each with log m [subset, sample]."""
    factor = np.ascontiguousarray(triangles.transpose(1, 2, 0))[:, :, None]
    diagonal = np.einsum("ii...->i...", factor)
    none = np.zeros(1, dtype=int)
    root = _Nodes(none, none, np.zeros_like(diagonal[0]), diagonal**2, factor / diagonal[:, None])
    root = _with(root, len(factor) - 1 - sum(widths), 0)
    log_gamma = np.array([math.lgamma((rows - k) / 2) for k in range(len(factor))])
    together = min(len(widths), max(0, (_AT_ONCE // len(triangles)).bit_length() - 1))
    blocks = _leaves(root, widths, 0, len(widths) - together)
    for _ in track(range(1 << (len(widths) - together)), "Comparing subsets"):
        leaves = next(blocks)
        log_m = np.log(np.pi * leaves.squares[0])
        log_m *= (leaves.columns[:, None] - rows) / 2
        log_m += log_gamma[leaves.columns, None] - leaves.log_det / 2
        yield leaves, log_m


def _leaves(nodes: _Nodes, widths: Sequence[int], at: int, apart: int) -> Iterator[_Nodes]:
    """The first `apart` predictors are decided one branch at a time, and the rest together."""
    if at == len(widths):
        yield nodes
        return
    children = [_with(nodes, widths[at], 1 << at), _without(nodes, widths[at])]
    if at >= apart:
        pairs = zip(*children, strict=True)
        children = [_Nodes(*(np.concatenate(p, axis=max(p[0].ndim - 2, 0)) for p in pairs))]
    for child in children:
        yield from _leaves(child, widths, at + 1, apart)


def _with(nodes: _Nodes, width: int, bit: int) -> _Nodes:
    return _Nodes(
        nodes.numbers + bit,
        nodes.columns + width,
        nodes.log_det + np.log(nodes.squares[:width]).sum(axis=0),
        nodes.squares[width:],
        nodes.upper[width:, width:],
    )


def _without(nodes: _Nodes, width: int) -> _Nodes:
    """Fold the first rows into the others by Givens rotations without roots (Gentleman, 1973)."""
    squares, upper = nodes.squares[width:].copy(), nodes.upper[width:, width:].copy()
    for dropped in range(width):
        weight, row = nodes.squares[dropped], nodes.upper[dropped, width:].copy()
        for at in range(len(row) - 1):
            pull = weight * row[at]
            grown = squares[at] + pull * row[at]
            kept = squares[at] / grown
            squares[at], weight = grown, weight * kept
            old, rest = upper[at, at + 1 :], row[at + 1 :]
            new = kept * old + pull / grown * rest
            rest -= row[at] * old
            old[...] = new
        squares[-1] += weight * row[-1] ** 2
    return nodes._replace(squares=squares, upper=upper)
