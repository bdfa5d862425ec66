"""The likelihood of rows that differ: by the columns that it names, or by being censored.

    log L = sum over exact rows of log f(y | x) + sum over censored rows of log P(Y >= y | x)

That is a generalised linear model (McCullagh and Nelder, 1989) wherever the unknowns enter through
sums such as a + b * dose. Each such linear predictor is found in the formula, and is then one
matrix product for many rows and many points at once. Rows that are the same are counted once.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Term, degree, first_where, names_in, names_of
from bayesdec_cli.distributions.discrete import log_choose
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.observations import (
    BLOCK,
    Observations,
    possible,
    put_in,
    widest_support,
)
from bayesdec_cli.model.data import DataRows

# The rows of one block. With more points than that leaves room for, each row is read only once.
_ROWS_AT_ONCE = 2000


class LinearPredictor(NamedTuple):
    """`offset` [row] + the `unknowns` @ `design` [unknown, row]."""

    unknowns: tuple[str, ...]
    design: Array
    offset: Array


class LinearForm(NamedTuple):
    """A likelihood whose `formula` has a name in place of each of its linear `predictors`."""

    formula: Formula
    predictors: Mapping[str, LinearPredictor]


class RowObservations(Observations):
    """Distinct rows: the observed `cells`, the other `columns`, and how often each was seen.

    The last `censored` of them are lower bounds. `values` are those of the parameters.
    """

    identical = False

    def __init__(
        self,
        cells: Array,
        columns: Mapping[str, Array],
        counts: Array,
        censored: int,
        values: Values,
    ) -> None:
        super().__init__(float(counts.sum()), counts @ cells, None, cells)
        self.observed, self.columns, self.counts = cells, columns, counts
        self.censored, self.values = censored, values
        self._forms: dict[Formula, LinearForm] = {}

    @cached_property
    def _exact(self) -> int:
        return len(self.observed) - self.censored

    def terms(self, family: str) -> tuple[Array, Array]:
        return self.observed, self.counts

    def thinned(self, step: int) -> "RowObservations":
        """One row in every `step`."""
        columns = {name: column[::step].copy() for name, column in self.columns.items()}
        cells, counts = self.observed[::step].copy(), self.counts[::step].copy()
        censored = len(cells) - len(range(0, self._exact, step))
        return RowObservations(cells, columns, counts, censored, self.values)

    def linear_form(self, likelihood: Formula) -> LinearForm:
        if likelihood not in self._forms:
            known = {**self.values, **self.columns}
            unknowns = sorted(likelihood.names - known.keys())
            parts = dict.fromkeys(self._linear_parts(likelihood, unknowns))
            names = {part: f" predictor {at}" for at, part in enumerate(parts)}
            predictors = {name: self._predictor(part, unknowns) for part, name in names.items()}
            self._forms[likelihood] = LinearForm(put_in(likelihood, names), predictors)
        return self._forms[likelihood]

    def _linear_parts(self, formula: Formula, unknowns: list[str]) -> Iterator[Term]:
        """The largest parts that are affine in the unknowns, and name some."""
        pending = [term_of(number) for number in formula.arguments.values()]
        for term in pending:
            if degree(term, unknowns) == 1:
                yield term
            elif isinstance(term, Call):
                pending += term.arguments
        for component in formula.components:
            yield from self._linear_parts(component, unknowns)

    def _predictor(self, term: Term, unknowns: list[str]) -> LinearPredictor:
        with np.errstate(all="ignore"):
            form = affine(term, unknowns, {**self.values, **self.columns})
        assert form is not None
        named = tuple(name for name in unknowns if name in names_in(term))
        parts = [form.constant, *(form.slopes.get(name, 0.0) for name in named)]
        offset, *design = (np.broadcast_to(part, self.observed.shape) for part in parts)
        return LinearPredictor(named, np.array(design), offset.copy())

    def log_likelihood_at(self, likelihood: Formula, known: Values) -> Array:
        form = self.linear_form(likelihood)
        unknowns = [*{name for own in form.predictors.values() for name in own.unknowns}]
        arrays = np.broadcast_arrays(0.0, *(known[name] for name in unknowns))
        flat = {name: x.ravel() for name, x in zip(unknowns, arrays[1:], strict=True)}
        points = {
            name: np.stack([flat[unknown] for unknown in own.unknowns], axis=1)
            for name, own in form.predictors.items()
        }
        total = np.zeros(arrays[0].size)
        width = max(_ROWS_AT_ONCE, BLOCK // max(len(total), 1))
        with np.errstate(all="ignore"):
            for rows in self.blocks(width):
                step = max(BLOCK // (rows.stop - rows.start), 1)
                for start in range(0, len(total), step):
                    some = slice(start, start + step)
                    predicted = {
                        name: points[name][some] @ own.design[:, rows] + own.offset[rows]
                        for name, own in form.predictors.items()
                    }
                    total[some] += self.row_logs(form.formula, predicted, rows) @ self.counts[rows]
        return np.where(np.isnan(total), -np.inf, total).reshape(arrays[0].shape)

    def blocks(self, width: int) -> Iterator[slice]:
        """Of at most `width` rows, which are all exact or all censored."""
        for first, last in ((0, self._exact), (self._exact, len(self.observed))):
            yield from (slice(at, min(at + width, last)) for at in range(first, last, width))

    def row_logs(self, formula: Formula, predicted: Values, rows: slice) -> Array:
        """The log likelihood of each of the `rows` of one block, along the last axis."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        known, y = {**self.values, **columns, **predicted}, self.observed[rows]
        if rows.start < self._exact and (logs := _logistic(formula, known, y)) is not None:
            return logs
        law = formula.unchecked(known)
        logs = law.logpdf(y) if rows.start < self._exact else np.log(law.sf(y - law.discrete))
        return np.where(law.valid, logs, -np.inf)


def _logistic(formula: Formula, known: Values, y: Array) -> Array | None:
    """y eta - n log(1 + exp(eta)), for successes whose probability is inv_logit(eta).

    Through the probability itself this takes five times as long, and 1 - p loses its digits.
    """
    if formula.family.name not in ("bernoulli", "binomial"):
        return None
    p, trials = term_of(formula.arguments["p"]), term_of(formula.arguments.get("n", 1.0))
    if (
        not isinstance(p, Call)
        or p.name != "inv_logit"
        or np.ndim(n := value_of(trials, known)) > 1
    ):
        return None
    eta = np.asarray(value_of(p.arguments[0], known))
    softplus = np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0)
    if formula.family.name == "bernoulli":
        return y * eta - softplus
    return y * eta - n * softplus + log_choose(n, y)


def check_rows(likelihood: Formula, data: DataRows, values: Values) -> None:
    """Refuse a row that the likelihood cannot describe, whatever the unknowns are."""
    known = {**values, **{name: column.bind(values) for name, column in data.columns.items()}}
    for stated in likelihood.stated:
        named = names_of(stated.number)
        if named <= known.keys() and not named.isdisjoint(data.columns):
            found = np.asarray(value_of(term_of(stated.number), known))
            if (failed := ~stated.domain.holds(found)).any():
                message = f"{stated.what} must be {stated.domain.words}"
                place = data.observed.place(int(failed.any(axis=1).argmax()))
                raise ProblemError(f"{message}, not {first_where(failed, found):.7g}", place)
    low, high = widest_support(likelihood, known)
    cells = data.observed.bind(values)
    if data.censored is not None:
        flags = data.censored.cells
        data.censored.require((flags == 0) | (flags == 1), flags, "0 or 1", "1 marks a lower bound")
        # A lower bound may lie below all that is possible, and then says nothing.
        low = np.where(flags[:, None] == 1, -np.inf, low)
    data.observed.require(*possible(likelihood, cells, low, high))


def observe_rows(likelihood: Formula, data: DataRows, values: Values) -> RowObservations:
    """At parameter `values` that are plain numbers."""
    check_rows(likelihood, data, values)
    flags = np.zeros(len(data.observed)) if data.censored is None else data.censored.cells
    named = [column.bind(values)[:, 0] for column in (data.observed, *data.columns.values())]
    first, counts = _distinct_rows(np.array([flags, *named]))
    cells, *columns = (column[first] for column in named)
    parameters: dict[str, Value] = {name: values[name] for name in likelihood.names & values.keys()}
    by_name = dict(zip(data.columns, columns, strict=True))
    rows = RowObservations(cells, by_name, counts, int(flags[first].sum()), parameters)
    for predictor in rows.linear_form(likelihood).predictors.values():
        defined = np.isfinite(predictor.offset + predictor.design.sum(axis=0))
        if not defined.all():
            place = data.observed.place(int(first[~defined].min()))
            raise ProblemError(f"'{likelihood.text}' is not defined for this row", place)
    return rows


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    """The first of each kind of row of `table` [column, row], and its count, by the first column.

    Sorting by one mixture of the columns puts equal rows together, far quicker than by them all.
    """
    mixture = np.sqrt(np.arange(2, len(table) + 2) + np.pi) @ table
    order = np.lexsort([mixture, table[0]])
    ordered = table[:, order]
    starts = np.flatnonzero(np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)))
    return order[starts], np.diff(starts, append=len(order)).astype(float)
