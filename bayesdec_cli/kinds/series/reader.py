"""The reader of series: which column, what it is made of, how each part drifts, and the forecast.

The parts are the components of a dynamic linear model: a level, a trend, a season and regressors.
Each has a start and a drift, which may be written with the part or by component.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdec_cli.core.algebra import call, term_of
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, Limit, ProblemError, listing, note
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.formats.data import DATA, read_columns
from bayesdec_cli.formats.distributions import read_belief, read_distribution
from bayesdec_cli.formats.expressions import Scope, constant, whole_number
from bayesdec_cli.formats.header import HEADER_KEYS, ReadContext, read_header
from bayesdec_cli.formats.schema import (
    FLAG,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    map_of,
    row_of,
)
from bayesdec_cli.formats.statistical import DECISION_KEYS, read_decision
from bayesdec_cli.formats.tables.columns import DataTable
from bayesdec_cli.formats.tables.dates import row_of_each_step
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    declare,
    is_word,
    listed,
)
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.kinds.series.model import (
    EVOLUTION,
    LEVEL,
    SEASON,
    TOTAL,
    TREND,
    VARIANCE,
    Component,
    Intervention,
    LearnedVariance,
    PlacedNumber,
    Series,
    Times,
    ahead,
)
from bayesdec_cli.model.data import DataColumn

_START, _EVOLUTION, _DISCOUNT = "start", EVOLUTION, "discount"
_ABSENT = ("false", "no", "none")
_OWN = {
    _START: Key(TEXT, "normal(mean, sd) before the first step; flat when absent"),
    _EVOLUTION: Key(NUMBER, "the variance of its change in a step, or a prior for it"),
    _DISCOUNT: Key(NUMBER, "the share of its information that lasts a step"),
}
COMPONENT = KeySet("component", _OWN, short=_START)
SEASON_BLOCK = KeySet(
    "season",
    {
        "period": Key(NUMBER, "the steps in a full cycle", required=True),
        "harmonics": Key(NUMBER, "how many waves make up the pattern; else an effect a step"),
        **_OWN,
    },
    short="period",
)
COMPONENT_KEYS = {
    **{
        key: Key(either(own.schema, row_of(own.schema)), f"{own.help}; or by component")
        for key, own in _OWN.items()
    },
    TREND: Key(either(FLAG, COMPONENT.schema), "true, or the start of the growth in a step"),
    SEASON: Key(either(NUMBER, SEASON_BLOCK.schema), "the steps in a full cycle, such as 12"),
    "regressors": Key(
        either(TEXT, list_of(TEXT), map_of(either(TEXT, COMPONENT.schema))),
        "columns whose effects are learned",
    ),
}


HORIZON = Limit("steps to forecast", 2_000)
COVARIANCES = Limit("steps of a series times the square of its state's size", 60_000_000)
VARIANCES = Limit("variances of a series that are learned", 3)
LEARNED = KeySet(
    "learned variance",
    {
        "estimate": Key(NUMBER, "a first guess at the variance", required=True),
        "df": Key(NUMBER, "how many observations that guess is worth (1)"),
    },
)
SERIES = KeySet(
    "series",
    {
        "of": Key(TEXT, "the column of observations, or an expression in columns: log(sales)"),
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
PROBLEM = KeySet(
    "series problem",
    {
        **HEADER_KEYS,
        "data": DATA,
        "series": Key(SERIES.schema, "a dynamic linear model", required=True),
        **DECISION_KEYS,
    },
)
_UNKNOWN = ("learn", "learned", "learnt", "unknown")


def read(root: YamlMapping, context: ReadContext) -> Series:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    common, scope = read_header(root, fields, context)
    node = fields["series"]
    keys = SERIES.read(node)
    wanted = [keys[key].as_scalar().text for key in ("of", "time") if key in keys]
    wanted += re.findall(r"\w+", keys["of"].as_scalar().text) if "of" in keys else []
    noise: PlacedNumber | LearnedVariance = LearnedVariance()
    with faults:
        noise = _observation_variance(keys.get(VARIANCE), scope)
    table = read_columns(fields.get("data"), scope, context, node, wanted)
    found = _components(keys, node, scope, table)
    components: dict[str, Component] = found["components"]
    observed, sources = _observed(keys.get("of"), table, components, scope)
    clock = table.index(keys["time"]) if "time" in keys else None
    spare = [at for at, name in enumerate(table.names) if name not in (*sources, *components)]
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
        for key, value in keys["interventions"].as_mapping("a change for each step").pairs():
            with faults:
                t = _step(key, times, len(observed) + horizon)
                if any(t == earlier.t for earlier in interventions):
                    raise ProblemError(f"a second intervention at step {t}", key)
                interventions += _changes(t, value, scope, Names("component", components))
    learned = [VARIANCE] * isinstance(noise, LearnedVariance)
    learned += [part.evolution for part in components.values() if part.prior]
    VARIANCES.check(len(learned), node, "give the least of them a number, or a discount")
    unknowns = [*components, *learned]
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


def _given(node: YamlNode, scope: Scope) -> PlacedNumber:
    return PlacedNumber(scope.number(node), node)


def _require_normal(formula: Formula, node: YamlNode) -> Formula:
    if formula.family.name not in ("normal", "flat"):
        raise ProblemError(f"'{formula.text}' is not normal", node, "write normal(mean, sd)")
    return formula


def _by_component(
    node: YamlNode, names: Names, faults: Faults | None = None
) -> dict[int, YamlNode]:
    """Values by name, or as a list in the components' order; a lone one is the level's."""
    if isinstance(node, Scalar):
        return {0: node}
    if isinstance(node, YamlList):
        return dict(enumerate(node.as_row(names, "the list")))
    for key in node.keys:
        if caseless(key.text) in ("slope", "growth") and key.text not in names:
            names = Names(names.what, [key.text if name == TREND else name for name in names])
    return by_name(node, names, faults)


def _components(keys: Fields, series: YamlNode, scope: Scope, table: DataTable) -> dict[str, Any]:
    """The arguments of `Series` that describe its state."""
    places, own = _declared(keys, series, table)
    names, faults = Names("component", places), Faults()
    for key in _OWN:
        node = keys.get(key)
        if node is None or (key == _DISCOUNT and isinstance(node, Scalar)):
            continue
        for at, value in _by_component(node, names, faults).items():
            if own[names[at]].setdefault(key, value) is not value:
                faults.add(f"the {key} of {names[at]} is given twice", value)
    drifting = [name for name in names if own[name].keys() & {_EVOLUTION, _DISCOUNT}]
    if isinstance(common := keys.get(_DISCOUNT), Scalar):
        if len(drifting) == len(names):
            faults.add("give evolution_variance or discount, not both", common)
        for name in set(names) - set(drifting):
            own[name][_DISCOUNT] = common
    elif not drifting:
        hint = "say how fast the level drifts, as in evolution_variance: 5 or discount: 0.9"
        faults.add("the series lacks 'evolution_variance' or 'discount'", series, hint)
    if TREND in own and TREND not in drifting and _DISCOUNT in own[LEVEL]:
        own[TREND][_DISCOUNT] = own[LEVEL][_DISCOUNT]
    components = {}
    for name in names:
        with faults:
            components[name] = _component(name, places[name], own[name], scope)
    faults.check()
    period = harmonics = None
    if SEASON in own:
        period, harmonics, size = _cycle(own[SEASON])
        components[SEASON] = components[SEASON]._replace(size=size)
    return {
        "components": components,
        "one_discount": not drifting,
        "period": period,
        "harmonics": harmonics,
    }


def _declared(keys: Fields, series: YamlNode, table: DataTable) -> tuple[Fields, dict[str, Fields]]:
    """Where each component is declared, and the keys given for it there."""
    places: Fields = {LEVEL: series}
    own: dict[str, Fields] = {LEVEL: {}}
    if node := keys.get(TREND):
        text = node.text.lower() if isinstance(node, Scalar) else None
        if text is None or "(" in text:
            places[TREND], own[TREND] = node, COMPONENT.read(node)
        elif text in ("flat", "linear") or (text not in _ABSENT and node.as_flag()):
            places[TREND], own[TREND] = node, {}
    node = keys.get(SEASON)
    if node and not is_word(node, *_ABSENT):
        places[SEASON] = node
        own[SEASON] = SEASON_BLOCK.read(node)
    node = keys.get("regressors")
    if node and listed(node):
        named = node.keys if isinstance(node, YamlMapping) else listed(node)
        declare("regressor", named, node)
        for at, key in enumerate(named):
            name = table.names[table.index(key)]
            if caseless(name) in (LEVEL, TREND, SEASON, NEXT, TOTAL, VARIANCE, EVOLUTION, "steps"):
                hint = "rename the column"
                raise ProblemError(f"a regressor cannot be named '{name}'", key, hint)
            places[name] = key
            own[name] = COMPONENT.read(node.values[at]) if isinstance(node, YamlMapping) else {}
    return places, own


def _component(name: str, place: YamlNode, own: Fields, scope: Scope) -> Component:
    if _EVOLUTION in own and _DISCOUNT in own:
        raise ProblemError(f"give {name} evolution_variance or discount, not both", own[_DISCOUNT])
    start = None
    if node := own.get(_START):
        formula = _require_normal(read_distribution(node, scope, improper=True), node)
        start = formula if formula.proper else None
    if name == SEASON and start and start.arguments["mean"] != 0:
        hint = "seasonal effects add up to 0: write normal(0, sd)"
        raise ProblemError("the season must start at a mean of 0", own[_START], hint)
    discount = _given(own[_DISCOUNT], scope) if _DISCOUNT in own else None
    part = Component(name, place, start=start, discount=discount)
    if (node := own.get(_EVOLUTION)) is None:
        return part
    unstated = is_word(node, *_UNKNOWN) and node.as_scalar().text not in scope.names
    belief = None if unstated else read_belief(node, scope, improper=True)
    if belief is not None and not isinstance(belief, Formula):
        return part._replace(variance=PlacedNumber(belief, node))
    if belief is None or not belief.proper:
        hint = "write a number, or a prior such as exponential(mean=5) or inv_gamma(2, 5)"
        raise ProblemError("an evolution variance is learned only from a proper prior", node, hint)
    return part._replace(prior=belief)


def _cycle(own: Fields) -> tuple[float, int | None, int]:
    """The period, the harmonics, and the size of the season's state."""
    if "harmonics" not in own:
        steps = whole_number(
            own["period"].as_scalar("the steps in a cycle"), "the season's period", 2
        )
        return steps, None, steps - 1
    period, harmonics = constant(own["period"]), whole_number(own["harmonics"], "harmonics", 1)
    if 2 * harmonics > period:
        raise ProblemError("harmonics can be at most half the period", own["harmonics"])
    return period, harmonics, 2 * harmonics - (2 * harmonics == period)


def _observation_variance(node: YamlNode | None, scope: Scope) -> PlacedNumber | LearnedVariance:
    if isinstance(node, YamlMapping):
        return LearnedVariance(
            **{key: _given(value, scope) for key, value in LEARNED.read(node).items()}
        )
    if node is None or (
        (text := node.as_scalar().text.lower()) in _UNKNOWN and text not in scope.names
    ):
        return LearnedVariance()
    belief = read_belief(node, scope, improper=True)
    if not isinstance(belief, Formula):
        return PlacedNumber(belief, node)
    if belief.family.name in ("reciprocal", "jeffreys"):
        return LearnedVariance()
    if belief.family.name != "inv_gamma" or belief.arguments.keys() != {"shape", "scale"}:
        hint = "write a number, inv_gamma(shape, scale), or {estimate: 100, df: 1}"
        raise ProblemError(f"the variance cannot be learned from '{belief.text}'", node, hint)
    shape, scale = (term_of(belief.arguments[key]) for key in ("shape", "scale"))
    terms = call("/", scale, shape), call("*", 2.0, shape)
    return LearnedVariance(
        *(PlacedNumber(Expression(term, belief.text, node), node) for term in terms)
    )


def _observed(
    node: YamlNode | None, table: DataTable, components: dict[str, Component], scope: Scope
) -> tuple[DataColumn, list[str]]:
    """The series itself, and the names of the columns that it is made from.

    Each regressor gets its column, in the same pass over the file.
    """
    regressors = [name for name in components if name not in (LEVEL, TREND, SEASON)]
    if node is None and table.column is None and regressors:
        raise ProblemError("with regressors, the series needs 'of'", components[LEVEL].place)
    formula = None if node is None else _formula(node.as_scalar(), table, scope)
    if node is not None and not formula:
        table.column = table.index(node)
    if formula:
        sources = sorted(formula.names)
    elif table.column is not None:
        sources = [table.names[table.column]]
    else:
        sources = []
    read = table.numbers(*sources, *regressors) if sources else [table.chosen()]
    own = read[: len(read) - len(regressors)]
    observed = _computed(formula, own) if formula else own[0]
    for name, column in zip(regressors, read[len(own) :], strict=True):
        if sources == [name]:
            raise ProblemError(f"'{name}' cannot be its own regressor", components[name].place)
        components[name] = components[name]._replace(column=column)
    if observed.missing.all():
        raise ProblemError("the series has no observations", table.place)
    if observed.missing[0]:
        note(f"{observed.name} has no number in the first row, which is a gap", observed.place(0))
    return observed, [column.name for column in own]


def _formula(node: Scalar, table: DataTable, scope: Scope) -> Expression | None:
    """An expression in columns; None where the text is meant as one column's name."""
    if node.text in table.names or not re.search(r"[-+*/^(]", node.text):
        return None
    # A parameter would change the scale of the data, so that their weight could not be compared.
    formula = scope.only(table.names).expression(node)
    if not formula.names:
        raise ProblemError(f"'{node.text}' names no column", node, table.names.suggestion(""))
    return formula


def _computed(formula: Expression, columns: list[DataColumn]) -> DataColumn:
    """Row by row; an empty cell in any of the `columns` leaves a gap."""
    if any(column.expressions for column in columns):
        message = f"'{formula.text}' needs columns of plain numbers, which name no parameter"
        raise ProblemError(message, formula.place)
    gaps = np.logical_or.reduce([column.missing for column in columns])
    cells = np.asarray(formula.unchecked({column.name: column.cells for column in columns}))
    if len(failed := np.flatnonzero(~(gaps | np.isfinite(cells)))):
        at = int(failed[0])
        where = listing(f"{column.name} is {column.cells[at]:.10g}" for column in columns)
        hint = "empty the cell to make the step a gap, or change 'of'"
        raise ProblemError(
            f"'{formula.text}' has no value where {where}", columns[0].place(at), hint
        )
    return replace(columns[0], name=formula.text, cells=np.where(gaps, np.nan, cells))


def _forecast(
    node: YamlNode | None, scope: Scope, observed: DataColumn, components: dict[str, Component]
) -> tuple[DataColumn, int]:
    """The rows to filter and the steps to forecast; each regressor gets its coming values."""
    columns = {name: part.column for name, part in components.items() if part.column is not None}
    coming: dict[str, tuple[PlacedNumber, ...]] = {}
    count = len(observed)
    if isinstance(node, YamlMapping):
        names = Names("key", ["steps", *columns])
        found = {names[at]: value for at, value in by_name(node, names).items()}
        steps = found.pop("steps", None)
        for name, value in found.items():
            coming[name] = tuple(_given(cell, scope) for cell in listed(value))
    else:
        steps = node
    if columns and not coming:
        # Last rows that hold only the regressors are the steps to forecast.
        count -= int(np.argmax(~observed.missing[::-1]))
        for name, column in columns.items():
            rest = column.take(slice(count, None))
            HORIZON.check(len(rest), node or components[name].place)
            _require_filled(rest, rest.missing)
            numbers = zip(rest.rows.tolist(), rest.cells.tolist(), strict=True)
            place = components[name].place
            coming[name] = tuple(
                PlacedNumber(rest.expressions.get(row, x), place) for row, x in numbers
            )
    known = max(map(len, coming.values()), default=1)
    horizon = known if steps is None else whole_number(steps, "forecast")
    HORIZON.check(horizon, node)
    observed = observed.take(slice(count))
    for name, column in columns.items():
        column = column.take(slice(count))
        _require_filled(column, column.missing & ~observed.missing)
        future = coming.get(name, ())
        future *= horizon if len(future) == 1 and isinstance(node, YamlMapping) else 1
        if len(future) < horizon:
            hint = f"write forecast: {{{name}: [...]}}, or add rows that lack only {observed.name}"
            raise ProblemError(f"the forecast needs {horizon} coming values of {name}", node, hint)
        components[name] = components[name]._replace(column=column, future=future[:horizon])
    return observed, horizon


def _require_filled(column: DataColumn, empty: Array) -> None:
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


def _changes(t: int, node: YamlNode, scope: Scope, names: Names) -> list[Intervention]:
    if is_word(node, "ignore", "outlier"):
        return [Intervention(t, LEVEL, None)]
    changes = _by_component(node, names)
    return [Intervention(t, names[at], _change(value, scope)) for at, value in changes.items()]


def _change(node: YamlNode, scope: Scope) -> Formula | PlacedNumber:
    belief = read_belief(node, scope)
    return (
        _require_normal(belief, node) if isinstance(belief, Formula) else PlacedNumber(belief, node)
    )
