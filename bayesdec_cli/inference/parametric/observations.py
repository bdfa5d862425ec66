"""A sample's data as numbers, and their log likelihood.

`Observations` all have one distribution. In an exponential family their likelihood depends only on
a few totals, so its cost does not grow with the sample. Otherwise the log density is summed over
the distinct values; and where those are many and the density smooth, over a few hundred nodes that
stand for them.

`RowObservations` differ, by the columns that the likelihood names or by being censored:

    log L = sum over exact rows of log f(y | x) + sum over censored rows of log P(Y >= y | x)

That is a generalised linear model (McCullagh and Nelder, 1989) wherever the unknowns enter through
sums such as a + b * dose. Each such linear predictor is found in the formula, and is then one
matrix product for many rows and many points at once. Rows that are the same are counted once.

`observe` and `observe_rows` check the data against the likelihood's support, whatever the unknowns
are.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, substitute, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import (
    Call,
    Expression,
    Term,
    degree,
    evaluate,
    first_where,
    names_in,
    names_of,
)
from bayesdec_cli.distributions.base import Distribution, special, xlog1m, xlogy
from bayesdec_cli.distributions.continuous import Symmetric
from bayesdec_cli.distributions.discrete import log_choose
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.model.data import DataColumn, DataRows, SampleSummary
from bayesdec_cli.numerics.quadrature import condense

BY_PARTS = ("categorical", "multinomial")
# For each family whose total says all that a sample does, the one argument that it speaks of.
SUFFICIENT_FOR = {
    "bernoulli": "p",
    "binomial": "p",
    "geometric": "p",
    "negative_binomial": "p",
    "poisson": "rate",
    "exponential": "rate",
    "gamma": "rate",
    "normal": "mean",
}
# Families whose log density is smooth in the observation, and how many distinct observations are
# summed one by one under them.
_SMOOTH = ("weibull", "student_t", "cauchy", "logistic", "gumbel", "inv_gamma")
_MOST_DISTINCT = 300
# So many values of a density are worked out at once, which fit in the processor's cache.
BLOCK = 60_000
# With a greater r, a negative binomial is so near its Poisson limit that 1 - p is mostly rounding.
_POISSON_LIMIT = 1e11
# A total may pass its greatest possible value by this share, which is rounding.
_ROUNDING = 1e-15

# The rows of one block. With more points than that leaves room for, each row is read only once.
_ROWS_AT_ONCE = 2000


class Observations:
    """`n` observations with their `total`, and the `squares` about their mean where known.

    `cells` are the observations themselves, or None for a summary. `size` is the n of a
    likelihood that describes the whole sample, whose one outcome is then the only cell. For a
    likelihood with parts, `total` holds the count of each.
    """

    # Whether all have one distribution, and are seen exactly.
    identical = True

    def __init__(
        self,
        n: Value,
        total: Value,
        squares: Value | None = None,
        cells: Array | None = None,
        size: Value | None = None,
    ) -> None:
        self.n, self.total, self.cells, self.size = n, total, cells, size
        self._squares = squares

    @classmethod
    def of(cls, cells: Array, size: Value | None = None) -> "Observations":
        """From [row], or from [row, batch]."""
        return cls(float(len(cells)), cells.sum(axis=0), None, cells, size)

    @property
    def mean(self) -> Value:
        return self.total / np.where(self.n, self.n, 1)

    @cached_property
    def squares(self) -> Value | None:
        if self.cells is None:
            return self._squares
        return np.square(self.cells - self.mean).sum(axis=0)

    @cached_property
    def logs(self) -> "Observations":
        assert self.cells is not None
        return Observations.of(np.log(self.cells))

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The different observations, and how often each was seen."""
        assert self.cells is not None
        ordered = np.sort(self.cells)
        starts = np.flatnonzero(np.append(True, ordered[1:] > ordered[:-1]))
        return ordered[starts], np.diff(starts, append=len(ordered)).astype(float)

    @cached_property
    def _condensed(self) -> tuple[Array, Array]:
        return condense(*self.distinct)

    def terms(self, family: str) -> tuple[Array, Array] | None:
        """The points and weights over which a log density is summed, unless totals suffice."""
        if self.cells is None or family in ("normal", "lognormal", "exponential", "gamma"):
            return None
        points, counts = self.distinct
        if family in ("uniform", "discrete_uniform"):
            return points[[0, -1]], np.full(2, counts.sum() / 2)
        many = len(points) > _MOST_DISTINCT and family in _SMOOTH
        return self._condensed if many else (points, counts)

    def log_likelihood_at(self, likelihood: Formula, known: Values) -> Array:
        """With the unknowns among the `known` values, as arrays that broadcast."""
        return self.log_likelihood(likelihood.unchecked(known))

    def log_likelihood(self, distribution: Distribution) -> Array:
        """For each element of the arguments; -inf where they are not allowed.

        For a summary it is the log probability, or density, of that summary.
        """
        with np.errstate(all="ignore"):
            terms = self.terms(distribution.name)
            if terms and self._too_sharp(distribution):
                terms = self.distinct
            found = self._reduced(distribution) if terms is None else _summed(distribution, *terms)
            valid = distribution.valid & ~np.isnan(found)
            if distribution.name == "negative_binomial":
                valid = valid & (distribution.arguments[0] < _POISSON_LIMIT)
            return np.where(valid, found, -np.inf)

    def _too_sharp(self, distribution: Distribution) -> bool:
        """Whether one known scale is narrower than the bins in which the data are condensed."""
        if not isinstance(distribution, Symmetric) or distribution.scale.ndim:
            return False
        points = self.distinct[0]
        return bool(
            4 * distribution.scale < points[3 * len(points) // 4] - points[len(points) // 4]
        )

    def _reduced(self, d: Any) -> Value:
        """The log likelihood from the totals alone."""
        n, total = self.n, self.total
        if d.name == "normal":
            return self._normal(d.location, d.scale)
        if d.name == "lognormal":
            return self.logs._normal(d.mu, d.sigma) - self.logs.total
        log_gamma = special().gammaln
        if d.name in BY_PARTS:
            counts = np.asarray(total)
            ways = log_gamma(n + 1) - log_gamma(counts + 1).sum(axis=0)
            return ways + sum(map(xlogy, counts, d.shares))
        if d.name in ("bernoulli", "binomial"):
            trials = n * d.n
            return log_choose(trials, total) + xlogy(total, d.p) + xlog1m(trials - total, d.p)
        if d.name in ("geometric", "negative_binomial"):
            successes = n * d.r
            ways = log_choose(total + successes - 1, total)
            return ways + xlogy(successes, d.p) + xlog1m(total, d.p)
        if d.name == "poisson":
            return xlogy(total, n * d.rate) - n * d.rate - log_gamma(total + 1)
        shape = d.shape if d.name == "gamma" else 1.0
        kernel = n * shape * np.log(d.rate) - d.rate * total
        if self.cells is None:
            return kernel + xlogy(n * shape - 1, total) - log_gamma(n * shape)
        if d.name == "exponential":
            return kernel
        return kernel + (shape - 1) * self.logs.total - n * log_gamma(shape)

    def _normal(self, mean: Value, sd: Value) -> Value:
        away = self.n * np.square((self.mean - mean) / sd)
        spread = np.log(sd) + math.log(2 * math.pi) / 2
        if self.squares is None:
            return -away / 2 - spread + np.log(self.n) / 2
        return -(away + self.squares / sd / sd) / 2 - self.n * spread


def _summed(distribution: Distribution, points: Array, weights: Array) -> Value:
    shape = distribution.batch_shape
    step = max(BLOCK // max(math.prod(shape), 1), 1)
    total: Value = 0.0
    for start in range(0, len(points), step):
        logs = distribution.logpdf(points[start : start + step].reshape(-1, *[1] * len(shape)))
        total = total + np.einsum("i,i...->...", weights[start : start + step], logs)
    return total


def with_terms(formula: Formula, terms: Mapping[str, Term] | Mapping[Term, Term]) -> Formula:
    """The formula with `terms` in place of some names, or of larger parts."""
    arguments = {
        key: Expression(substitute(term_of(number), terms), formula.text, formula.place)
        if isinstance(number, Expression)
        else number
        for key, number in formula.arguments.items()
    }
    components = [with_terms(component, terms) for component in formula.components]
    return Formula(formula.family, arguments, formula.text, formula.place,
                   parts=formula.parts, components=components)  # fmt: skip


def observe(
    likelihood: Formula, data: DataColumn | SampleSummary | None, aggregate: bool, values: Values
) -> Observations | None:
    """The data at the parameters' `values`; None where there are none."""
    if data is None or (isinstance(data, DataColumn) and not len(data)):
        return None
    if isinstance(data, DataColumn):
        cells = data.bind(values)
        cells = cells[:, 0] if cells.shape[1] == 1 else cells
        if not aggregate:
            data.require(*within_support(likelihood, cells, *widest_support(likelihood, values)))
            return Observations.of(cells)
        hint = "this likelihood names n, so it describes the whole sample: give {n: ..., x: ...}"
        if likelihood.family.name not in ("binomial", "hypergeometric", "poisson", "beta_binomial"):
            raise ProblemError("a list of observations does not fit here", data.place(0), hint)
        most = np.inf if likelihood.family.name == "poisson" else 1
        counts = (cells >= 0) & (cells <= most) & (cells == np.floor(cells))
        data.require(counts, cells, "0 or 1" if most == 1 else "a count", hint)
        return Observations.of(cells.sum(axis=0)[None], float(len(cells)))
    figures = data.bind(values)
    if likelihood.family.name in BY_PARTS:
        counts = stack(list(figures.values()))
        counts = counts[:, 0] if counts.shape[1] == 1 else counts
        if (counts < 0).any():
            raise ProblemError("a count cannot be negative", data.place)
        size = counts.sum(axis=0)
        return Observations(size, counts, size=size if aggregate else None) if size.any() else None
    if not np.any(figures.get("n", 1)):
        if np.any(figures.get("sum", figures.get("x", 0))):
            raise ProblemError("no observations cannot add up to more than 0", data.place)
        return None
    if (
        aggregate
        or "n" not in figures
        or ("x" in figures and _is_one_outcome(likelihood, figures, values))
    ):
        return _outcome(likelihood, data, figures, aggregate, values)
    return _summary(likelihood, data, figures, values)


def _is_one_outcome(likelihood: Formula, figures: Values, values: Values) -> bool:
    """Whether {n, x} repeats the likelihood's own n, as {n: 10, x: 7} does binomial(10, p)."""
    own = likelihood.arguments.get("n", 1.0)
    size = evaluate(own, values) if names_of(own) <= values.keys() else 1.0
    return bool(np.all(figures["n"] == 1) or np.all(figures["n"] == size))


def _outcome(
    likelihood: Formula, data: SampleSummary, figures: Values, aggregate: bool, values: Values
) -> Observations:
    """Data that are the one outcome of a whole sample, such as {n: 10, x: 7}."""
    if aggregate and "n" not in figures:
        raise ProblemError("the data lack 'n', which the likelihood names", data.place)
    key = next(key for key in ("x", "sum", "mean") if key in figures)
    x, size = figures[key], figures["n"] if aggregate else None
    if key == "mean" and likelihood.discrete:
        x = np.round(x * figures["n"], 9)
    elif key != "x" and not likelihood.discrete:
        hint = "write x for the outcome that the likelihood describes, or take n out of it"
        if key == "sum" or likelihood.family.name != "normal" or "sd" in figures:
            raise ProblemError("this likelihood names n, so its data are {n, x}", data.place, hint)
    cells = np.asarray(x)[None]
    known = values if size is None else {**values, "n": size}
    for stated in likelihood.stated:
        if names_of(stated.number) <= known.keys():
            stated.check(known, likelihood.place)
    valid, _, what = within_support(likelihood, cells, *widest_support(likelihood, known))
    if not valid.all():
        found = first_where(~valid, cells)
        raise ProblemError(f"the outcome must be {what}, not {found:.10g}", data.places[key])
    return Observations.of(cells, size)


def _summary(
    likelihood: Formula, data: SampleSummary, figures: Values, values: Values
) -> Observations:
    """Data that are the size and total of a sample, which must be sufficient for its unknowns."""
    family, n = likelihood.family.name, figures["n"]
    key = next(key for key in ("sum", "mean", "x") if key in figures)
    if key == "x" and family not in ("bernoulli", "poisson"):
        hint = "write 'sum' or 'mean' for n observations, or name n in the likelihood"
        raise ProblemError("x is the outcome of a whole sample", data.places[key], hint)
    told = {SUFFICIENT_FOR.get(family), *({"sd"} & figures.keys())}
    for argument, number in likelihood.arguments.items():
        if family not in SUFFICIENT_FOR or (argument not in told and names_of(number) - {*values}):
            hint = "add 'sd' to it" if family == "normal" else "give the observations themselves"
            message = f"this summary does not hold all that the data say under {likelihood.text}"
            raise ProblemError(message, data.place, hint)
    total = figures[key] * (n if key == "mean" else 1)
    low, high = widest_support(likelihood, values)
    with np.errstate(invalid="ignore"):
        failed = np.less(total, n * low) | np.greater(total, n * high * (1 + _ROUNDING))
    # A rounded mean, or a sum that a parameter sweeps, need not be a whole number.
    if likelihood.discrete and key != "mean" and not names_of(data.figures[key]):
        failed = failed | (total != np.floor(total))
    if failed.any():
        count, found = first_where(failed, n), first_where(failed, figures[key])
        message = (
            f"{count:,.10g} observations of {likelihood.text} cannot have the {key} {found:.10g}"
        )
        raise ProblemError(message.replace("the x ", "the sum "), data.places[key])
    squares = np.maximum(n - 1, 0) * figures["sd"] ** 2 if "sd" in figures else None
    return Observations(n, total, squares)


def widest_support(likelihood: Formula, values: Values) -> tuple[Value, Value]:
    """The widest that the support can be, with the unknowns at any values."""
    unknown = dict.fromkeys(likelihood.names - values.keys(), np.nan)
    law = likelihood.unchecked({**values, **unknown})
    low, high = law.support
    if law.name == "hypergeometric":
        low, high = 0.0, law.arguments[2]
    least = 0.0 if law.name == "pareto" else -np.inf
    return np.where(np.isnan(low), least, low), np.where(np.isnan(high), np.inf, high)


def require_within_reach(
    likelihood: Formula, data: DataColumn, values: Values, ranges: Mapping[str, tuple[float, float]]
) -> None:
    """Refuse an observation that no values of the unknowns, in their `ranges`, could produce."""
    names = [name for name in ranges if name in likelihood.names][:10]
    corners = np.array([*product(*map(ranges.__getitem__, names))]).T
    with np.errstate(all="ignore"):
        low, high = widest_support(likelihood, {**values, **dict(zip(names, corners, strict=True))})
    data.require(*within_support(likelihood, data.bind(values), np.min(low), np.max(high)))


def within_support(
    likelihood: Formula, cells: Array, low: Value, high: Value
) -> tuple[Array, Array, str]:
    """Which `cells` the likelihood can produce, the cells as compared, and that in words."""
    if (np.ndim(low) or np.ndim(high)) and cells.ndim == 1:
        cells = cells[:, None]
    family = likelihood.family.name
    # There the density at an end is 0 or infinite, whatever was true.
    open_ends = family in ("lognormal", "gamma", "inv_gamma", "weibull", "beta", "pareto")
    open_ends &= family != "pareto" or not np.any(low)
    valid = (cells > low) & (cells < high) if open_ends else (cells >= low) & (cells <= high)
    if likelihood.discrete:
        valid &= cells == np.floor(cells)
    if valid.all():
        return valid, cells, ""
    low, high = first_where(~valid, low), first_where(~valid, high)
    if likelihood.discrete and (low, high) == (0, 1):
        return valid, cells, "0 or 1"
    words = ["a whole number"] if likelihood.discrete else []
    if high < np.inf and low > -np.inf:
        ends = "strictly between {:.10g} and {:.10g}" if open_ends else "from {:.10g} to {:.10g}"
        words.append(ends.format(low, high))
    elif low > -np.inf:
        words.append(f"above {low:.10g}" if open_ends else f"{low:.10g} or more")
    elif high < np.inf:
        words.append(f"{high:.10g} or less")
    return valid, cells, ", ".join(words)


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
            self._forms[likelihood] = LinearForm(with_terms(likelihood, names), predictors)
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


def check_data_rows(likelihood: Formula, data: DataRows, values: Values) -> None:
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
    data.observed.require(*within_support(likelihood, cells, low, high))


def observe_rows(likelihood: Formula, data: DataRows, values: Values) -> RowObservations:
    """At parameter `values` that are plain numbers."""
    check_data_rows(likelihood, data, values)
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
