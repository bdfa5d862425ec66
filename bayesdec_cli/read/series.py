"""A series: which column, what it is made of, how each part drifts, and what to forecast."""

from typing import Any

import numpy as np

from bayesdec_cli.model.algebra import call, term_of
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Faults, Limit, ProblemError, listing, note
from bayesdec_cli.model.expression import Expression
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.series import (
    LEVEL,
    SEASON,
    TOTAL,
    TREND,
    VARIANCE,
    Component,
    Given,
    Intervention,
    Learned,
    Series,
    Times,
    ahead,
)
from bayesdec_cli.read.belief import read_belief
from bayesdec_cli.read.blocks import NUMBER, TEXT, Block, Key, either, list_of, map_of, row_of
from bayesdec_cli.read.columns import Columns
from bayesdec_cli.read.components import (
    COMPONENT_KEYS,
    by_component,
    given,
    read_components,
    require_normal,
)
from bayesdec_cli.read.data import DATA, read_columns
from bayesdec_cli.read.dates import row_of_each_step
from bayesdec_cli.read.header import HEADER_KEYS, Context, read_header
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.scope import Scope, whole
from bayesdec_cli.read.shapes import by_name, mapping, scalar
from bayesdec_cli.read.statistical import DECISION_KEYS, read_decision

HORIZON = Limit("steps to forecast", 2_000)
COVARIANCES = Limit("steps of a series times the square of its state's size", 60_000_000)

LEARNED = Block(
    "learned variance",
    {
        "estimate": Key(NUMBER, "a first guess at the variance", required=True),
        "df": Key(NUMBER, "how many observations that guess is worth (1)"),
    },
)
SERIES = Block(
    "series",
    {
        "of": Key(TEXT, "the column of observations, where there are several"),
        "time": Key(TEXT, "a column that labels the steps, such as the month"),
        VARIANCE: Key(either(NUMBER, LEARNED.schema), "of the noise: known, inv_gamma, or absent"),
        **COMPONENT_KEYS,
        "interventions": Key(
            map_of(either(NUMBER, row_of(NUMBER))),
            "by step: a change such as normal(143, 30), or ignore for an outlier",
        ),
        "forecast": Key(
            either(NUMBER, map_of(either(NUMBER, list_of(NUMBER)))),
            "how many steps to forecast (1), or each regressor's coming values",
        ),
    },
)
PROBLEM = Block(
    "series problem",
    {
        **HEADER_KEYS,
        "data": DATA,
        "series": Key(SERIES.schema, "a dynamic linear model", required=True),
        **DECISION_KEYS,
    },
)

_UNKNOWN = ("learn", "learned", "learnt", "unknown")


def read(root: Mapping, context: Context) -> Series:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    common, scope = read_header(root, fields, context)
    node = fields["series"]
    keys = SERIES.read(node)
    wanted = [scalar(keys[key]).text for key in ("of", "time") if key in keys]
    noise: Given | Learned = Learned()
    with faults:
        noise = _observation_variance(keys.get(VARIANCE), scope)
    table = read_columns(fields.get("data"), scope, context, node, wanted)
    found = read_components(keys, node, scope, table)
    components: dict[str, Component] = found["components"]
    observed = _observed(keys.get("of"), table, components)
    clock = table.index(keys["time"]) if "time" in keys else None
    spare = [at for at, name in enumerate(table.names) if name not in (observed.name, *components)]
    order = row_of_each_step(table, spare if clock is None else [clock], SEASON in components)
    observed, times = observed.arranged(order), None
    for name, part in components.items():
        components[name] = part._replace(column=part.column and part.column.arranged(order))
    if clock is not None:
        times = Times(table.names[clock], np.append(table.texts(keys["time"]), "")[order])
    observed, horizon = _forecast(keys.get("forecast"), scope, observed, components)
    size = sum(part.size for part in components.values())
    hint = "give the season a few 'harmonics', or use a shorter series"
    # A flat start takes as many steps as the state has numbers, so fewer are never counted.
    COVARIANCES.check(max(len(observed) + horizon, size) * size**2, node, hint)
    interventions: list[Intervention] = []
    if "interventions" in keys:
        for key, value in mapping(keys["interventions"], "a change for each step").pairs():
            with faults:
                t = _step(key, times, len(observed) + horizon)
                if any(t == earlier.t for earlier in interventions):
                    raise ProblemError(f"a second intervention at step {t}", key)
                interventions += _changes(t, value, scope, Names("component", components))
    unknowns = [*components, *([VARIANCE] if isinstance(noise, Learned) else [])]
    unknowns += [*map(ahead, range(1, horizon + 1)), *([TOTAL] if horizon > 1 else [])]
    arguments: dict[str, Any] = read_decision(fields, common, scope, unknowns, faults) | found
    return Series(
        **arguments,
        observed=observed,
        times=times,
        observation_variance=noise,
        interventions=tuple(sorted(interventions, key=lambda one: one.t)),
        horizon=horizon,
    )


def _observation_variance(node: Node | None, scope: Scope) -> Given | Learned:
    if isinstance(node, Mapping):
        return Learned(**{key: given(value, scope) for key, value in LEARNED.read(node).items()})
    if node is None or (
        (text := scalar(node).text.lower()) in _UNKNOWN and text not in scope.names
    ):
        return Learned()
    belief = read_belief(node, scope, improper=True)
    if not isinstance(belief, Formula):
        return Given(belief, node)
    if belief.family.name in ("reciprocal", "jeffreys"):
        return Learned()
    if belief.family.name != "inv_gamma" or belief.arguments.keys() != {"shape", "scale"}:
        hint = "write a number, inv_gamma(shape, scale), or {estimate: 100, df: 1}"
        raise ProblemError(f"the variance cannot be learned from '{belief.text}'", node, hint)
    shape, scale = (term_of(belief.arguments[key]) for key in ("shape", "scale"))
    terms = call("/", scale, shape), call("*", 2.0, shape)
    return Learned(*(Given(Expression(term, belief.text, node), node) for term in terms))


def _observed(node: Node | None, table: Columns, components: dict[str, Component]) -> Column:
    """The series itself. Each regressor gets its column, in the same pass over the file."""
    regressors = [name for name in components if name not in (LEVEL, TREND, SEASON)]
    if node is not None:
        table.column = table.index(node)
    if not regressors:
        observed = table.chosen()
    elif table.column is None:
        raise ProblemError("with regressors, the series needs 'of'", components[LEVEL].place)
    else:
        observed, *columns = table.numbers(table.names[table.column], *regressors)
        for name, column in zip(regressors, columns, strict=True):
            if name == observed.name:
                raise ProblemError(f"'{name}' cannot be its own regressor", components[name].place)
            components[name] = components[name]._replace(column=column)
    if observed.missing.all():
        raise ProblemError("the series has no observations", table.place)
    if observed.missing[0]:
        note(f"{observed.name} has no number in the first row, which is a gap", observed.place(0))
    return observed


def _forecast(
    node: Node | None, scope: Scope, observed: Column, components: dict[str, Component]
) -> tuple[Column, int]:
    """The rows to filter and the steps to forecast; each regressor gets its coming values."""
    columns = {name: part.column for name, part in components.items() if part.column is not None}
    coming: dict[str, tuple[Given, ...]] = {}
    count = len(observed)
    if isinstance(node, Mapping):
        names, faults = Names("key", ["steps", *columns]), Faults()
        found = {names[at]: value for at, value in by_name(node, names, faults).items()}
        faults.check()
        steps = found.pop("steps", None)
        for name, value in found.items():
            cells = value.items if isinstance(value, Sequence) else [value]
            coming[name] = tuple(given(cell, scope) for cell in cells)
    else:
        steps = node
    if columns and not coming:
        # Last rows that hold only the regressors are the steps to forecast.
        count -= int(np.argmax(~observed.missing[::-1]))
        for name, column in columns.items():
            rest = column.take(slice(count, None))
            HORIZON.check(len(rest), node or components[name].place)
            _require_whole(rest, rest.missing)
            numbers = zip(rest.rows.tolist(), rest.cells.tolist(), strict=True)
            place = components[name].place
            coming[name] = tuple(Given(rest.expressions.get(row, x), place) for row, x in numbers)
    known = max(map(len, coming.values()), default=1)
    horizon = known if steps is None else whole(steps, "forecast")
    HORIZON.check(horizon, node)
    observed = observed.take(slice(count))
    for name, column in columns.items():
        column = column.take(slice(count))
        _require_whole(column, column.missing & ~observed.missing)
        future = coming.get(name, ())
        future *= horizon if len(future) == 1 and isinstance(node, Mapping) else 1
        if len(future) < horizon:
            hint = f"write forecast: {{{name}: [...]}}, or add rows that lack only {observed.name}"
            raise ProblemError(f"the forecast needs {horizon} coming values of {name}", node, hint)
        components[name] = components[name]._replace(column=column, future=future[:horizon])
    return observed, horizon


def _require_whole(column: Column, empty: Array) -> None:
    if empty.any():
        hint = "fill it in, or empty the observation too, which makes the step a gap"
        place = column.place(int(empty.argmax()))
        raise ProblemError(f"the regressor {column.name} has an empty cell", place, hint)


def _step(key: Scalar, times: Times | None, last: int) -> int:
    """The step that a key names: by its label under `time`, else by its number from 1."""
    labels = Names("time", times.labels if times else ())
    if times is not None and (key.text in labels or not key.text.isdigit()):
        rows = np.flatnonzero(times.labels == labels.spelling(key.text, key)) + 1
        if len(rows) > 1:
            message = f"'{key.text}' labels steps {listing(map(str, rows))}"
            raise ProblemError(message, key, "give the number of the step")
        return int(rows[0])
    if not key.text.isdecimal() or not 1 <= int(key.text) <= last:
        hint = "steps count from 1, on into the forecast; with 'time', a label will do"
        raise ProblemError(f"'{key.text}' is not a step from 1 to {last}", key, hint)
    return int(key.text)


def _changes(t: int, node: Node, scope: Scope, names: Names) -> list[Intervention]:
    if isinstance(node, Scalar) and node.text.lower() in ("ignore", "outlier"):
        return [Intervention(t, LEVEL, None)]
    faults = Faults()
    changes = by_component(node, names, faults)
    faults.check()
    return [Intervention(t, names[at], _change(value, scope)) for at, value in changes.items()]


def _change(node: Node, scope: Scope) -> Formula | Given:
    belief = read_belief(node, scope)
    return require_normal(belief, node) if isinstance(belief, Formula) else Given(belief, node)
