"""Checking a sample's data against its likelihood, whatever the unknowns are."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from bayesdec_cli.model.arrays import Array, Value, Values, stack
from bayesdec_cli.model.data import Column, Summary
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import evaluate, first_where, names_of
from bayesdec_cli.model.observations import BY_PARTS, SUFFICIENT_FOR, Observations


def observe(
    likelihood: Formula, data: Column | Summary | None, whole: bool, values: Values
) -> Observations | None:
    """The data at the parameters' `values`; None where there are none."""
    if data is None or (isinstance(data, Column) and not len(data)):
        return None
    if isinstance(data, Column):
        cells = data.bind(values)
        cells = cells[:, 0] if cells.shape[1] == 1 else cells
        if not whole:
            data.require(*_possible(likelihood, cells, *_support(likelihood, values)))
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
        return Observations(size, counts, size=size if whole else None) if size.any() else None
    if not np.any(figures.get("n", 1)):
        if np.any(figures.get("sum", figures.get("x", 0))):
            raise ProblemError("no observations cannot add up to more than 0", data.place)
        return None
    if (
        whole
        or "n" not in figures
        or ("x" in figures and _is_one_outcome(likelihood, figures, values))
    ):
        return _outcome(likelihood, data, figures, whole, values)
    return _summary(likelihood, data, figures, values)


def _is_one_outcome(likelihood: Formula, figures: Values, values: Values) -> bool:
    """Whether {n, x} repeats the likelihood's own n, as {n: 10, x: 7} does binomial(10, p)."""
    own = likelihood.arguments.get("n", 1.0)
    size = evaluate(own, values) if names_of(own) <= values.keys() else 1.0
    return bool(np.all(figures["n"] == 1) or np.all(figures["n"] == size))


def _outcome(
    likelihood: Formula, data: Summary, figures: Values, whole: bool, values: Values
) -> Observations:
    if whole and "n" not in figures:
        raise ProblemError("the data lack 'n', which the likelihood names", data.place)
    key = next(key for key in ("x", "sum", "mean") if key in figures)
    x, size = figures[key], figures["n"] if whole else None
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
    valid, _, what = _possible(likelihood, cells, *_support(likelihood, known))
    if not valid.all():
        found = first_where(~valid, cells)
        raise ProblemError(f"the outcome must be {what}, not {found:.10g}", data.places[key])
    return Observations.of(cells, size)


def _summary(likelihood: Formula, data: Summary, figures: Values, values: Values) -> Observations:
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
    low, high = _support(likelihood, values)
    with np.errstate(invalid="ignore"):
        failed = np.less(total, n * low) | np.greater(total, n * high * (1 + 1e-15))
    # A rounded mean, or a sum that a parameter sweeps, need not be whole.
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


def _support(likelihood: Formula, values: Values) -> tuple[Value, Value]:
    """The widest that the support can be, with the unknowns at any values."""
    unknown = dict.fromkeys(likelihood.names - values.keys(), np.nan)
    bound = likelihood.unchecked({**values, **unknown})
    low, high = bound.support
    if bound.name == "hypergeometric":
        low, high = 0.0, bound.arguments[2]
    least = 0.0 if bound.name == "pareto" else -np.inf
    return np.where(np.isnan(low), least, low), np.where(np.isnan(high), np.inf, high)


def require_within_reach(
    likelihood: Formula, data: Column, values: Values, ranges: Mapping[str, tuple[float, float]]
) -> None:
    """Refuse an observation that no values of the unknowns, in their `ranges`, could produce."""
    names = [name for name in ranges if name in likelihood.names][:10]
    corners = np.array([*product(*map(ranges.__getitem__, names))]).T
    with np.errstate(all="ignore"):
        low, high = _support(likelihood, {**values, **dict(zip(names, corners, strict=True))})
    data.require(*_possible(likelihood, data.bind(values), np.min(low), np.max(high)))


def _possible(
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
