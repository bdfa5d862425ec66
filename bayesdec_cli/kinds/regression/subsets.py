"""The marginal likelihood of every subset of a regression's predictors.

With prior 1/sigma, n rows, k columns X and residual sum of squares R, it is

    m = Gamma((n - k) / 2) / (2 sqrt(det X'X) (pi R)^((n - k) / 2))

Both det X'X and R are on the diagonal of the triangular factor of [X y]. The subsets are the leaves
of a binary tree that keeps or drops each predictor in turn, and a drop updates the factor by Givens
rotations (compare Smith and Bremner, 1989). So a subset costs a few operations, not a new fit.

Subset number s holds predictor j when bit j of s is set. A "sample" is the whole data or a training
sample of `intrinsic`, and many are factored side by side.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track

# Subsets times samples that are held at once: few enough to stay in the processor's cache.
_AT_ONCE = 1 << 16


class _PartialSubsets(NamedTuple):
    """Subsets that are decided up to some predictor; the last two axes are [subset, sample].

    The columns still to come, and the response, have the cross-products U' diag(squares) U once
    the included ones are projected out; U is `upper` with ones on its diagonal. `log_det` is
    that of the included columns' factor.
    """

    numbers: Array
    columns: Array
    log_det: Array
    squares: Array
    upper: Array


class EvidenceBlock(NamedTuple):
    """log m [subset, sample], less a term that all subsets share, and R, for these `numbers`."""

    numbers: Array
    logs: Array
    residuals: Array


class SubsetEvidences:
    """The marginal likelihoods of the subsets of predictors that have `widths` columns each.

    Any columns before those are in every subset. `triangles` [sample, column, column] is the lower
    right block of each sample's factor: that of the optional predictors and the response. `rows` is
    the number of rows in a sample, less the number of columns that are in every subset.
    """

    def __init__(self, triangles: Array, rows: int, widths: Sequence[int]) -> None:
        factor = np.ascontiguousarray(triangles.transpose(1, 2, 0))[:, :, None]
        diagonal = np.einsum("ii...->i...", factor)
        none, upper = np.zeros(1, dtype=int), factor / diagonal[:, None]
        self._root = _PartialSubsets(none, none, np.zeros_like(diagonal[0]), diagonal**2, upper)
        self._rows, self._widths, self._samples = rows, widths, len(triangles)
        halves = (rows - np.arange(len(factor))) / 2
        self._constants = np.array(list(map(math.lgamma, halves))) - halves * math.log(math.pi)

    def __iter__(self) -> Iterator[EvidenceBlock]:
        """All of them, in blocks."""
        apart = max(len(self._widths) - (_AT_ONCE // self._samples | 1).bit_length() + 1, 0)
        blocks = _leaves(self._root, self._widths, 0, apart)
        for _ in track(range(1 << apart), "Comparing subsets"):
            yield self._marginals(next(blocks))

    def __getitem__(self, number: int) -> EvidenceBlock:
        nodes = self._root
        for at, width in enumerate(self._widths):
            nodes = _with(nodes, width, 1 << at) if number >> at & 1 else _without(nodes, width)
        return self._marginals(nodes)

    def _marginals(self, leaves: _PartialSubsets) -> EvidenceBlock:
        logs = np.log(leaves.squares[0])
        logs *= (leaves.columns[:, None] - self._rows) / 2
        logs -= leaves.log_det
        logs += self._constants[leaves.columns, None]
        return EvidenceBlock(leaves.numbers, logs, leaves.squares[0])


def _leaves(
    nodes: _PartialSubsets, widths: Sequence[int], at: int, apart: int
) -> Iterator[_PartialSubsets]:
    """The first `apart` predictors are decided one branch at a time, and the rest together."""
    if at == len(widths):
        yield nodes
        return
    children = [_with(nodes, widths[at], 1 << at), _without(nodes, widths[at])]
    if at >= apart:
        pairs = zip(*children, strict=True)
        children = [
            _PartialSubsets(*(np.concatenate(p, axis=max(p[0].ndim - 2, 0)) for p in pairs))
        ]
    for child in children:
        yield from _leaves(child, widths, at + 1, apart)


def _with(nodes: _PartialSubsets, width: int, bit: int) -> _PartialSubsets:
    return _PartialSubsets(
        nodes.numbers + bit,
        nodes.columns + width,
        nodes.log_det + sum(np.log(squares) for squares in nodes.squares[:width]) / 2,
        nodes.squares[width:],
        nodes.upper[width:, width:],
    )


def _without(nodes: _PartialSubsets, width: int) -> _PartialSubsets:
    """Drop the next predictor, by square-root-free Givens rotations (Gentleman, 1973)."""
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
