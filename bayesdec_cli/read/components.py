"""The parts of a series (level, trend, season, regressors), each with its start and its drift."""

from typing import Any

from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.model.series import LEVEL, SEASON, TOTAL, TREND, VARIANCE, Component, Given
from bayesdec_cli.model.statistical import NEXT
from bayesdec_cli.read.blocks import FLAG, NUMBER, TEXT, Block, Key, either, list_of, map_of, row_of
from bayesdec_cli.read.columns import Columns
from bayesdec_cli.read.distributions import read_distribution
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.scope import Scope, constant, whole
from bayesdec_cli.read.shapes import by_name, declare, flag, row, scalar

_START, _EVOLUTION, _DISCOUNT = "start", "evolution_variance", "discount"
_ABSENT = ("false", "no", "none")
_OWN = {
    _START: Key(TEXT, "normal(mean, sd) before the first step; flat when absent"),
    _EVOLUTION: Key(NUMBER, "the variance of its change in a step"),
    _DISCOUNT: Key(NUMBER, "the share of its information that lasts a step"),
}
COMPONENT = Block("component", _OWN)
SEASON_BLOCK = Block(
    "season",
    {
        "period": Key(NUMBER, "the steps in a full cycle", required=True),
        "harmonics": Key(NUMBER, "how many waves make up the pattern; else an effect a step"),
        **_OWN,
    },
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


def given(node: Node, scope: Scope) -> Given:
    return Given(scope.number(node), node)


def require_normal(formula: Formula, node: Node) -> Formula:
    if formula.family.name not in ("normal", "flat"):
        raise ProblemError(f"'{formula.text}' is not normal", node, "write normal(mean, sd)")
    return formula


def by_component(node: Node, names: Names, faults: Faults) -> dict[int, Node]:
    """Values by name, or as a list in the components' order; a lone one is the level's."""
    if isinstance(node, Scalar):
        return {0: node}
    if isinstance(node, Sequence):
        return dict(enumerate(row(node, names, "the list")))
    for key in node.keys:
        if folded(key.text) in ("slope", "growth") and key.text not in names:
            names = Names(names.what, [key.text if name == TREND else name for name in names])
    return by_name(node, names, faults)


def read_components(
    keys: dict[str, Node], series: Node, scope: Scope, table: Columns
) -> dict[str, Any]:
    """The arguments of `Series` that describe its state."""
    places, own = _declared(keys, series, table)
    names, faults = Names("component", places), Faults()
    for key in _OWN:
        node = keys.get(key)
        if node is None or (key == _DISCOUNT and isinstance(node, Scalar)):
            continue
        for at, value in by_component(node, names, faults).items():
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


def _declared(
    keys: dict[str, Node], series: Node, table: Columns
) -> tuple[dict[str, Node], dict[str, dict[str, Node]]]:
    """Where each component is declared, and the keys given for it there."""
    places: dict[str, Node] = {LEVEL: series}
    own: dict[str, dict[str, Node]] = {LEVEL: {}}
    if node := keys.get(TREND):
        text = node.text.lower() if isinstance(node, Scalar) else None
        if text is None or "(" in text:
            places[TREND], own[TREND] = node, _own_keys(node)
        elif text in ("flat", "linear") or (text not in _ABSENT and flag(node)):
            places[TREND], own[TREND] = node, {}
    node = keys.get(SEASON)
    if node and not (isinstance(node, Scalar) and node.text.lower() in _ABSENT):
        places[SEASON] = node
        own[SEASON] = SEASON_BLOCK.read(node) if isinstance(node, Mapping) else {"period": node}
    node = keys.get("regressors")
    if node and not (isinstance(node, Sequence) and not node.items):
        listed = node.items if isinstance(node, Sequence) else [node]
        named = node.keys if isinstance(node, Mapping) else listed
        declare("regressor", named, node)
        for at, key in enumerate(named):
            name = table.names[table.index(key)]
            if folded(name) in (LEVEL, TREND, SEASON, NEXT, TOTAL, VARIANCE, "steps"):
                hint = "rename the column"
                raise ProblemError(f"a regressor cannot be named '{name}'", key, hint)
            places[name] = key
            own[name] = _own_keys(node.values[at]) if isinstance(node, Mapping) else {}
    return places, own


def _own_keys(node: Node) -> dict[str, Node]:
    return COMPONENT.read(node) if isinstance(node, Mapping) else {_START: node}


def _component(name: str, place: Node, own: dict[str, Node], scope: Scope) -> Component:
    if _EVOLUTION in own and _DISCOUNT in own:
        raise ProblemError(f"give {name} evolution_variance or discount, not both", own[_DISCOUNT])
    start = None
    if node := own.get(_START):
        formula = require_normal(read_distribution(node, scope, improper=True), node)
        start = formula if formula.proper else None
    if name == SEASON and start and start.arguments["mean"] != 0:
        hint = "seasonal effects add up to 0: write normal(0, sd)"
        raise ProblemError("the season must start at a mean of 0", own[_START], hint)
    variance, discount = (
        given(own[k], scope) if k in own else None for k in (_EVOLUTION, _DISCOUNT)
    )
    return Component(name, place, start=start, variance=variance, discount=discount)


def _cycle(own: dict[str, Node]) -> tuple[float, int | None, int]:
    """The period, the harmonics, and the size of the season's state."""
    if "harmonics" not in own:
        steps = whole(scalar(own["period"], "the steps in a cycle"), "the season's period", 2)
        return steps, None, steps - 1
    period, harmonics = constant(own["period"]), whole(own["harmonics"], "harmonics", 1)
    if 2 * harmonics > period:
        raise ProblemError("harmonics can be at most half the period", own["harmonics"])
    return period, harmonics, 2 * harmonics - (2 * harmonics == period)
