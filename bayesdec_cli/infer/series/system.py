"""A series' components as the matrices of one state-space model."""

import numpy as np

from bayesdec_cli.infer.series.kalman import Start, System
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.series import LEVEL, SEASON, TREND, Component, Given, Series


def number(given: Given | None, values: Values, default: float = 0.0) -> float:
    return default if given is None else float(evaluate(given.number, values))


def build(problem: Series, values: Values) -> tuple[System, Start, Array, Array]:
    """The system, on through the forecast; its start; rows that take the state to each component;
    and the diagonal of W where nothing intervenes."""
    parts = problem.components
    ends = np.cumsum([part.size for part in parts.values()]).tolist()
    spans = {
        name: slice(end - parts[name].size, end) for name, end in zip(parts, ends, strict=True)
    }
    size, count = ends[-1], len(problem.observed) + problem.horizon
    evolution, rows = np.eye(size), np.zeros((len(parts), size))
    mean, covariance, flat = np.zeros(size), np.zeros((size, size)), np.zeros(size, bool)
    noise, rates = np.zeros(size), np.zeros(size)
    design = np.zeros((count, size))
    for row, part, at in zip(rows, parts.values(), spans.values(), strict=True):
        shape: Value = 1.0
        drifting: Value = 1.0
        row[at] = design[:, at] = 1
        if part.name == TREND:
            evolution[0, at], design[:, at] = 1, 0
        elif part.name == SEASON:
            evolution[at, at], row[at], shape, drifting = _season(problem, part.size)
            design[:, at] = row[at]
        elif part.column is not None:
            design[:, at.start], row[at] = _regressor(part, values)
            shape = drifting = row[at] ** -2.0
        if part.start is None:
            flat[at] = True
        else:
            prior = part.start.bind(values)
            mean[at], covariance[at, at] = prior.mean / row[at.start], prior.sd**2 * shape
        noise[at] = number(part.variance, values) * drifting
        rates[at] = 1 / number(part.discount, values, 1.0) - 1
    y = np.append(problem.observed.bind(values), np.full(problem.horizon, np.nan))
    changes = np.zeros((count, size)), np.tile(noise, (count, 1))
    inflation = _inflation(problem, rates, spans)
    system = System(y, design, evolution, 1.0, *changes, inflation, np.ones((count, size), bool))
    _intervene(problem, values, system, rows)
    return system, Start(mean, covariance, np.eye(size)[:, flat]), rows, noise


def _season(problem: Series, size: int) -> tuple[Array, Array, Array, Array]:
    """G, F, the start's covariance for effects of variance 1, and which states drift."""
    assert problem.period is not None
    if problem.harmonics is None:
        evolution, first = np.eye(size, k=-1), np.eye(size)[0]
        evolution[0] = -1
        return evolution, first, (np.eye(size) * problem.period - 1) / size, first
    evolution = np.zeros((size + 1, size + 1))
    for wave in range(problem.harmonics):
        angle = 2 * np.pi * (wave + 1) / problem.period
        pair = slice(2 * wave, 2 * wave + 2)
        evolution[pair, pair] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    cosines = 1.0 - np.arange(size) % 2
    return evolution[:size, :size], cosines, np.eye(size) / problem.harmonics, np.ones(size)


def _regressor(part: Component, values: Values) -> tuple[Array, float]:
    """Its values scaled to at most 1, whatever their unit, and the factor that did so."""
    assert part.column is not None
    past = np.nan_to_num(part.column.bind(values)[:, 0])
    if part.start is None and not past.any():
        hint = "drop it, or give it a start such as normal(0, 10)"
        raise ProblemError(f"{part.name} is always 0, so its effect is unknown", part.place, hint)
    factor = 1 / (np.abs(past).max() or 1.0)
    return np.append(past, [number(value, values) for value in part.future]) * factor, factor


def _inflation(problem: Series, rates: Array, spans: dict[str, slice]) -> Array:
    """(1 - d) / d, in a block for each component; a level and its trend make one block."""
    block = np.zeros(len(rates))
    if not problem.one_discount:
        for name, at in spans.items():
            block[at] = 0 if name == TREND and rates[at] == rates[spans[LEVEL]] else at.start
    return (block[:, None] == block) * rates


def _intervene(problem: Series, values: Values, system: System, rows: Array) -> None:
    names = list(problem.components)
    for t, name, change in problem.interventions:
        row = rows[names.index(name)]
        at = t - 1, int(np.argmax(row != 0))
        if change is None:
            system.y[t - 1] = np.nan
        elif isinstance(change, Given):
            system.shift[at] = number(change, values) / row[at[1]]
        else:
            normal = change.bind(values)
            system.shift[at] = normal.mean / row[at[1]]
            system.noise[at] = (normal.sd / row[at[1]]) ** 2
            system.discounted[at] = False
