"""The normal linear model y = X beta + error, as its file states it, and its design matrix.

The errors are normal, with the variance sigma² over a row's weight or with a known covariance. The
rows are whitened here, so that the rest of the package sees independent errors of one variance.
`posterior` lists the priors.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, evaluate, names_of
from bayesdec_cli.distributions.base import POSITIVE
from bayesdec_cli.distributions.formula import Stated
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.data import DataColumn

COEFFICIENTS = Limit("coefficients in a regression", 2_000)
CELLS = Limit("rows times coefficients in a regression", 100_000_000)
CORRELATED_ROWS = Limit("rows whose errors have a covariance", 1_000)
SUBSETS = Limit("subsets of predictors to compare", 65_536)

INTERCEPT, SIGMA, VARIANCE, LAMBDA = "intercept", "sigma", "variance", "lambda"
MEAN_RESPONSE = "mean_response"
# The most rows, and the most cells, in a block of the design.
_ROWS, _CELLS = 16_384, 12_000_000
# A larger cell would overflow a sum of squares.
_LARGEST_CELL = 1e150


class Predictor(NamedTuple):
    """Its columns of the design, by the name of their coefficients.

    A category has one for each level but its `base`.
    """

    name: str
    columns: Mapping[str, Expression]
    place: Place
    base: str | None = None


def terms_of(predictors: Iterable[Predictor]) -> dict[str, Expression]:
    return {name: term for predictor in predictors for name, term in predictor.columns.items()}


def columns_behind(terms: Iterable[Expression], data: Mapping[str, DataColumn]) -> tuple[str, ...]:
    """The columns of the data that the terms are made from."""
    owner = {f"{name}.{level}": name for name in data for level in data[name].levels or ()}
    names = (owner.get(name, name) for term in terms for name in sorted(term.names))
    return tuple(dict.fromkeys(name for name in names if name in data))


class Ridge(NamedTuple):
    """Coefficients are normal about zero, or about their own mean, with sd tau.

    `penalty` is lambda = sigma^2 / tau^2. Without it or `tau` it is unknown, as `sigma` may be.
    """

    penalty: Number | None
    tau: Number | None
    sigma: Number | None
    toward_mean: bool
    standardize: bool
    place: Place

    @property
    def estimated(self) -> bool:
        return self.penalty is None and self.tau is None

    @property
    def numbers(self) -> dict[str, Number]:
        given = {LAMBDA: self.penalty, "tau": self.tau, SIGMA: self.sigma}
        return {key: number for key, number in given.items() if number is not None}


class NormalPrior(NamedTuple):
    """The `mean` may name other unknowns. An `sd` of 0 states a known value."""

    mean: Number
    sd: Number


class ErrorCovariance(NamedTuple):
    """The `entries` of the lower triangle, by row and column among the rows that are used."""

    entries: Mapping[tuple[int, int], Number]
    place: Place


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Regression(Statistical):
    """Expressions name `columns`, and `column.level`, which is 1 in the rows of that level.

    `points` are where to predict, with a category as the index of its level; `next` is at the
    first. Each subset of the last `optional` predictors is a model; it is None without selection.
    `box_cox` is the range of the power.

    `priors` are those that are stated, of coefficients and of the `further` unknowns in their
    means. A row's error has the variance sigma² over its weight, unless a `covariance` is known.
    """

    kind = "regression"

    response: Expression
    predictors: Sequence[Predictor]
    columns: Mapping[str, DataColumn]
    intercept: bool
    points: Sequence[Mapping[str, Number]]
    optional: int | None
    box_cox: tuple[float, float] | None
    ridge: Ridge | None
    block: Place
    priors: Mapping[str, NormalPrior]
    further: tuple[str, ...]
    sigma: Number | None
    weights: Expression | None
    covariance: ErrorCovariance | None

    @property
    def hierarchical(self) -> bool:
        """Whether priors or a known error take it beyond least squares."""
        return bool(self.priors or self.further) or self.known_sigma is not None

    @property
    def known_sigma(self) -> Number | None:
        """That of the whitened rows."""
        return 1.0 if self.covariance else self.sigma

    @cached_property
    def binary(self) -> bool:
        """Whether the response is 0 or 1 in every row, in the base case."""
        values = self.parameters.resolve()
        response = self.response.unchecked(self._named(self.cells(values), values))
        return bool(np.all((response == 0) | (response == 1)))

    @property
    def linear_unknowns(self) -> tuple[str, ...]:
        return (*self.terms, *self.further)

    @cached_property
    def terms(self) -> dict[str, Expression]:
        """Each column of the design, by its coefficient."""
        terms = {INTERCEPT: Expression(1.0, INTERCEPT, self.block)} if self.intercept else {}
        return terms | terms_of(self.predictors)

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        return columns_behind(self.terms.values(), self.columns)

    @property
    def finds_lambda(self) -> bool:
        """Whether a power or a penalty is among the unknowns."""
        return bool(self.box_cox or (self.ridge and self.ridge.estimated))

    @cached_property
    def fit_inputs(self) -> frozenset[str]:
        """The parameters on which the coefficients depend."""
        ridge = self.ridge.numbers.values() if self.ridge else ()
        errors = [
            self.sigma,
            self.weights,
            *(self.covariance.entries.values() if self.covariance else ()),
        ]
        priors = chain(*self.priors.values())
        names = names_of(self.response, *self.terms.values(), *ridge, *errors, *priors)
        names = names.union(*(column.names for column in self.columns.values()))
        return frozenset(names & self.parameters.declared.keys())

    @property
    def inputs(self) -> frozenset[str]:
        at_points = names_of(*(number for point in self.points for number in point.values()))
        return self.parameters.closure(self.fit_inputs | at_points)

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        if self.ridge:
            for key, number in self.ridge.numbers.items():
                Stated(key, number, POSITIVE).check(values, self.ridge.place)
        if self.sigma is not None:
            Stated(SIGMA, self.sigma, POSITIVE).check(values, self.block)
        for name, (_, sd) in self.priors.items():
            if isinstance(sd, Expression):
                Stated(f"the sd of {name}", sd, POSITIVE).check(values, sd.place)
        return values

    def cells(self, values: Values) -> dict[str, Array]:
        """The data's columns, at parameters that are plain numbers."""
        return {name: column.bind(values)[:, 0] for name, column in self.columns.items()}

    def blocks(self, values: Values) -> Iterator[Array]:
        """As `plain_blocks`, whitened: the errors of these rows are independent, with one sd."""
        blocks = self.plain_blocks(values)
        if self.covariance:
            yield np.linalg.solve(self._error_root(values), np.concatenate(list(blocks)))
        elif self.weights:
            roots, first = np.sqrt(self._row_weights(values))[:, None], 0
            for block in blocks:
                yield block * roots[first : (first := first + len(block))]
        else:
            yield from blocks

    def log_whitening(self, values: Values) -> float:
        """The log determinant of that map, which the density of the response needs."""
        if self.covariance:
            return -float(np.log(self._error_root(values).diagonal()).sum())
        return float(np.log(self._row_weights(values)).sum() / 2) if self.weights else 0.0

    def _row_weights(self, values: Values) -> Array:
        assert self.weights is not None
        known = self._named(self.cells(values), values)
        weights = np.broadcast_to(self.weights.unchecked(known), self.rows)
        source = replace(self.source_of(self.weights), name="a weight")
        source.require(POSITIVE.holds(weights), weights, POSITIVE.words)
        return weights

    def _error_root(self, values: Values) -> Array:
        assert self.covariance is not None
        entries, place = self.covariance
        matrix = np.zeros((self.rows, self.rows))
        matrix[tuple(np.transpose([*entries]))] = [evaluate(x, values) for x in entries.values()]
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            least = np.linalg.eigvalsh(matrix)[0]
            message = (
                f"the covariance is not positive definite: its least eigenvalue is {least:.3g}"
            )
            raise ProblemError(message, place, "no errors can have it; check its entries") from None

    def noise(self, values: Values) -> Array:
        """The sd of a new observation at each of the `points`, in sigmas. Its weight is 1 unless
        the point gives it."""
        cells, weights = self.point_cells(values), self.weights
        if weights is None or not cells.keys() >= {*columns_behind([weights], self.columns)}:
            return np.ones(len(self.points))
        known = self._named(cells, values)
        Stated("the weight of a new case", weights, POSITIVE).check(known, weights.place)
        return np.broadcast_to(np.power(weights(known), -0.5), len(self.points))

    def plain_blocks(self, values: Values) -> Iterator[Array]:
        """The design with the response as its last column, some rows at a time: [row, column]."""
        columns, terms = self.cells(values), [*self.terms.values(), self.response]
        step = min(_ROWS, _CELLS // len(terms))
        for first in range(0, self.rows, step):
            known = self._named({n: x[first : first + step] for n, x in columns.items()}, values)
            block = np.empty((len(terms), min(step, self.rows - first)))
            for cells, term in zip(block, terms, strict=True):
                cells[:] = term.unchecked(known)
                if not (finite := np.abs(cells) < _LARGEST_CELL).all():
                    first_bad = cells[~finite][0]
                    state = "not defined" if np.isnan(first_bad) else "infinite or too large"
                    at, source = first + int(finite.argmin()), self.source_of(term)
                    message = f"'{term.text}' is {state} in row {source.rows[at] + 1} of the data"
                    raise ProblemError(message, source.place(at))
            yield block.T

    def table(self, values: Values) -> Array:
        return np.concatenate(list(self.blocks(values)))

    def design(self, cells: Values, values: Values) -> Array:
        """The rows [point, linear unknown] of the design at other values of the columns."""
        known = self._named(cells, values)
        rows = np.zeros((max(map(np.size, cells.values()), default=1), len(self.linear_unknowns)))
        for column, term in zip(rows.T, self.terms.values(), strict=False):
            column[:] = term(known)
        return rows

    def point_cells(self, values: Values) -> dict[str, Array]:
        """The columns' values at `points`."""
        return {
            name: np.array([evaluate(point[name], values) for point in self.points])
            for name in self.points[0]
        }

    def source_of(self, term: Expression) -> DataColumn:
        """The first column that `term` is made from."""
        return self.columns[next(iter(columns_behind([term], self.columns) or self.columns))]

    def _named(self, cells: Values, values: Values) -> dict[str, Value]:
        known = {**values, **cells}
        for name, codes in cells.items():
            for at, level in enumerate(self.columns[name].levels or ()):
                known[f"{name}.{level}"] = np.equal(codes, at).astype(float)
        return known
