"""Least squares by Householder QR, with a diagnosis of collinear columns.

In [X y] = QR, the triangle R holds all that the posterior needs: the coefficients solve its upper
block against its last column, and its last entry squared is the residual sum of squares. X'X is
never formed, so the fit is backward stable (Golub and Van Loan, Matrix Computations, chapter 5).
A column counts as collinear only where rounding could account for its residual on earlier ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.distributions.base import special
from bayesdec_cli.kinds.regression.model import INTERCEPT, Regression

# What a QR factorisation may lose, as a share of a column's size.
_ROUNDING = 200 * np.finfo(float).eps
# Rows that are factored at once.
_BLOCK = 2_048
# Stands in for a pivot of 0, so that the triangle can be inverted.
_TINY = 1e-30
# A column is named in a collinearity if it has this share of the largest weight in it.
_INVOLVED = 1e-7


class QRFit(NamedTuple):
    """`triangle` is R in [X y] = QR, after `shift` was subtracted from the columns.

    `noise` is the share of each of its diagonal entries that rounding could account for.
    """

    triangle: Array
    shift: Array
    rows: int
    noise: Array

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.rows - len(self.triangle) + 1

    def f_test(self, residual: Value, dropped: Value) -> Array:
        """The p-value of a model with `dropped` fewer columns and that residual sum of squares."""
        excess = np.maximum(residual / self.triangle[-1, -1] ** 2 - 1, 0)
        dropped = np.maximum(dropped, 1)
        return special().fdtrc(dropped, self.df, excess * self.df / dropped)


def centre(table: Array, intercept: bool) -> Array:
    """Subtract, in place, the means that an intercept absorbs, and give them."""
    ones = table[:, 0]
    shift = ones @ table / (ones @ ones) if intercept else np.zeros(table.shape[1])
    shift[0] = 0
    subtract_means(table, shift)
    return shift


def subtract_means(table: Array, shift: Array) -> Array:
    """In place. Whitening scales the intercept's column of ones, and so the `shift` of each row."""
    table -= shift if (table[:, 0] == 1).all() else np.outer(table[:, 0], shift)
    return table


def r_factors(tables: Array) -> Array:
    """R in QR, for each of a stack of tables."""
    return np.asarray(np.linalg.qr(tables, mode="r"))


def square_r_factor(table: Array) -> Array:
    """The square R of table = QR. A tall table goes by blocks, which fit the processor's cache."""
    width = table.shape[1]
    if len(table) == width and not np.tril(table, -1).any():
        return table
    block = max(_BLOCK, 8 * width)
    while len(table) > 2 * block:
        table = np.vstack([r_factors(table[at : at + block]) for at in range(0, len(table), block)])
    triangle = r_factors(table)
    return np.pad(triangle, ((0, width - len(triangle)), (0, 0)))


def centred_r_factor(problem: Regression, values: Values) -> tuple[Array, Array]:
    """R for the problem's centred [X y], and the shift, without all its rows at once."""
    blocks = problem.blocks(values)
    shift = centre(first := next(blocks), problem.intercept)
    triangle = square_r_factor(first)
    for block in blocks:
        triangle = square_r_factor(np.vstack([triangle, subtract_means(block, shift)]))
    if problem.intercept:
        # The first row holds what the first block's means missed.
        shift[1:] += triangle[0, 1:] / triangle[0, 0]
        triangle[0, 1:] = 0
    return triangle, shift


def qr_fit(problem: Regression, values: Values) -> QRFit:
    return least_squares(*centred_r_factor(problem, values), problem.rows, columns_of(problem))


def columns_of(problem: Regression) -> list[tuple[str, Place | None]]:
    """The name and place of each column of [X y]."""
    named = [*problem.terms.items(), (problem.response.text, problem.response)]
    return [(name, term.place) for name, term in named]


def least_squares(
    table: Array, shift: Array, rows: int, columns: Sequence[tuple[str, Place | None]]
) -> QRFit:
    """Factor a centred [X y] or its R; refuse it where a column follows from the others."""
    count = len(columns) - 1
    if rows <= count:
        raise ProblemError(
            f"{rows} row{'s are' if rows > 1 else ' is'} too few for {count} "
            f"coefficient{'s' * (count > 1)} and the size of the errors",
            columns[-1][1],
            "drop predictors (a column of names counts once for each), or use 'shrink: ridge'",
        )
    triangle = square_r_factor(table)
    sizes = np.hypot(np.linalg.norm(triangle, axis=0), shift * np.sqrt(rows))
    # Column j of the inverse is the combination of columns that leaves only its new direction.
    scaled = triangle / np.where(sizes > 0, sizes, 1)
    np.fill_diagonal(scaled, np.where(np.abs(scaled.diagonal()) > _TINY, scaled.diagonal(), _TINY))
    lost = np.abs(scaled.diagonal()) < _ROUNDING
    known = int(lost.argmax()) + 1 if lost.any() else len(scaled)
    parts = np.abs(np.linalg.inv(scaled[:known, :known]))
    noise = _ROUNDING * parts.sum(axis=0)
    if (noise >= 1).any():
        at = int((noise >= 1).argmax())
        involved = np.flatnonzero(parts[:at, at] > _INVOLVED * parts[: at + 1, at].max()).tolist()
        others = [columns[other][0] for other in involved if columns[other][0] != INTERCEPT]
        if np.linalg.norm(triangle[:, at]) <= _ROUNDING * sizes[at]:
            others = []
        raise collinearity_error(*columns[at], others, at == count)
    return QRFit(triangle, shift, rows, noise)


def collinearity_error(
    name: str, place: Place | None, others: list[str], response: bool
) -> ProblemError:
    quoted = listing(f"'{other}'" for other in others)
    cause = f"follows exactly from {quoted}" if others else "is the same in every row"
    if response:
        hint = "without any scatter, the size of the errors has no posterior"
        return ProblemError(f"the response '{name}' {cause}", place, hint)
    if others:
        hint = "leave one of them out, or use 'shrink: ridge'"
        return ProblemError(f"the predictors are collinear: '{name}' {cause}", place, hint)
    return ProblemError(f"the predictor '{name}' {cause}", place, "leave it out")
