"""The keys that kinds of problem share: the header, amounts, and a utility.

Each kind's reader starts with `read_header`, which gives the fields of `Problem` and the scope of
the file's expressions. Trees and diagrams then note their amounts in `AmountsUsed`, whose keys say
whether the file speaks of losses or of payoffs.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesdec_cli.core.errors import POINTS, Faults, Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope, whole_number
from bayesdec_cli.formats.files import Folder
from bayesdec_cli.formats.parameters import PARAMETER, parameter_names, read_parameters
from bayesdec_cli.formats.schema import (
    ANY,
    DESCRIPTION,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    Schema,
    either,
    list_of,
    map_of,
    ref,
)
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode
from bayesdec_cli.model.parameters import Parameter, Parameters
from bayesdec_cli.model.problem import Comparator, Utility

if TYPE_CHECKING:
    from bayesdec_cli.formats.tables.cells import Dialect
    from bayesdec_cli.formats.tables.columns import DataTable


FORMAT_VERSION = 1

UNITS = KeySet(
    "pair of units",
    {"cost": Key(TEXT, "the unit of money"), "effect": Key(TEXT, "the unit of effect, as QALY")},
    short="cost",
)
_PARAMETERS = either(map_of(either(NUMBER, PARAMETER.schema)), TEXT)
HEADER_KEYS = {
    "format": Key(NUMBER, "the version of the file format; 1 when absent"),
    "title": DESCRIPTION,
    "description": DESCRIPTION,
    "unit": Key(either(TEXT, UNITS.schema), "the unit of losses and payoffs, and of effects"),
    "comparator": Key(TEXT, "the option that increments are measured from; else the cheapest"),
    "parameters": Key(either(_PARAMETERS, list_of(_PARAMETERS)), "named numbers, or files of them"),
    "tables": Key(map_of(ref("lookup table")), "numbers looked up by age or cycle"),
    "draws": Key(either(TEXT, ref("sample file"), map_of(list_of(NUMBER))), "a ready sample"),
    "scenarios": Key(map_of(either(TEXT, ref("scenario"))), "named settings of the parameters"),
    "population": Key(NUMBER, "how many the decision affects; 1 by default"),
    "studies": Key(map_of(ref("study")), "trials or surveys that could be run before deciding"),
    "functions": Key(map_of(NUMBER), "the file's own functions, such as area(r): pi * r^2"),
    "correlation": Key(list_of(ANY), "pairs with the correlation of their scores: [[a, b, 0.6]]"),
    "measures": Key(map_of(TEXT), "figures of the best policy, such as probability(total < 0)"),
    "subject_to": Key(either(list_of(TEXT), TEXT), "constraints, such as mean(cost) <= budget"),
    "expect": Key(map_of(ANY), "commands, each with a part of the JSON that it must give"),
}


UTILITY = KeySet(
    "utility",
    {
        "risk_tolerance": Key(NUMBER, "exponential utility; negative for a liking of risk"),
        "points": Key(map_of(NUMBER), "amount: utility, joined by straight lines"),
    },
)
UTILITY_KEY = Key(either(NUMBER, UTILITY.schema), "the utility of a path's total, x")
AMOUNTS = {
    "payoff": "what is gained",
    "loss": "what is lost",
    "cost": "what is paid; it always hurts",
    "effect": "a gain that is not money, valued at 'willingness_to_pay'",
}
WILLINGNESS_KEY = Key(NUMBER, "the money that one unit of effect is worth")


class ReadContext:
    """What a kind's reader needs beside its nodes, and what it leaves there for the loader.

    Attributes
    ----------
    folder : finds the files that the problem names.
    data : replaces the problem's own data file.
    faults : those that do not stop the reading; the loader raises them.
    tables : the tables that were read, by the node that holds or names them.
    dialects : how each table was read, those of `tables` and lookups alike, even if that failed.
    formulas : the expressions that were read, apart from those of the parameters.
    """

    def __init__(self, folder: Folder, data: Path | None = None) -> None:
        self.folder, self.data = folder, data
        self.faults = Faults()
        self.tables: dict[YamlNode | None, DataTable] = {}
        self.dialects: list[Dialect] = []
        self.formulas: list[Expression] = []


def read_header(
    root: YamlMapping,
    fields: Fields,
    context: ReadContext,
    later: Iterable[str] = (),
    nodes: Sequence[str] = (),
) -> tuple[dict[str, Any], Scope]:
    """The arguments that every Problem takes, and the scope of its expressions.

    `later` are names that get their values only while solving, such as `cycle`. `correlation` may
    name `nodes` as well as parameters; any such pairs are then among the arguments.
    """
    if "format" in fields and whole_number(fields["format"], "format", 1) > FORMAT_VERSION:
        message = f"this version of bayesdec reads format {FORMAT_VERSION}"
        raise ProblemError(message, fields["format"], "upgrade bayesdec")
    common: dict[str, Any] = {"place": root, "expect": fields.get("expect")}
    texts = {key: fields.get(key) for key in ("title", "description", "unit")}
    if isinstance(units := texts["unit"], YamlMapping):
        named = UNITS.read(units, context.faults)
        texts |= {"unit": named.get("cost"), "effect_unit": named.get("effect")}
    for key, node in texts.items():
        if isinstance(node, Scalar):
            common[key] = node.text.strip() or None
        elif node is not None:
            context.faults.found += node.expected("text", "put it in quotes").faults
    if "comparator" in fields:
        with context.faults:
            common["comparator"] = _comparator(fields)
    if "tables" in fields:
        from bayesdec_cli.formats.lookups import read_lookups

        common["lookups"] = read_lookups(fields["tables"], context.folder, context.dialects)
    if "functions" in fields:
        from bayesdec_cli.formats.functions import read_functions

        tables = common.get("lookups", {})
        common["lookups"] = tables | read_functions(fields["functions"], tables)
    declared = parameter_names(fields.get("parameters"))
    sampled = _ready_sample(fields["draws"], declared, context) if "draws" in fields else {}
    common["remarks"] = tuple(text for one in context.dialects for text in one.remarks)
    names = [*declared, *sampled, *later]
    lookups = common.get("lookups")
    common["parameters"] = read_parameters(fields.get("parameters"), Scope(names, lookups))
    if sampled:
        common["parameters"] = Parameters({**common["parameters"].declared, **sampled})
    # These take no part in the model, so their formulas are not collected.
    apart = Scope(common["parameters"].declared, lookups)
    if "scenarios" in fields:
        from bayesdec_cli.formats.scenarios import read_scenarios

        with context.faults:
            scope = Scope(names, lookups)
            common["scenarios"] = read_scenarios(fields["scenarios"], common["parameters"], scope)
    if "correlation" in fields:
        from bayesdec_cli.formats.correlation import read_correlation

        found = read_correlation(fields["correlation"], apart, common["parameters"], nodes)
        common["parameters"], between_nodes = found
        common |= {"correlation": between_nodes} if between_nodes else {}
    if "population" in fields:
        with context.faults:
            common["population"] = _population(fields["population"], apart)
    if "studies" in fields:
        from bayesdec_cli.formats.studies import read_studies

        common["studies"] = read_studies(
            fields["studies"], common["parameters"], apart, context.faults
        )
    return common, Scope(names, lookups, context.formulas)


def _ready_sample(node: YamlNode, taken: list[str], context: ReadContext) -> dict[str, Parameter]:
    from bayesdec_cli.formats.ready_sample import read_ready_sample

    return read_ready_sample(node, Names("parameter", taken), context.folder, context.dialects)


def _population(node: YamlNode, scope: Scope) -> Number:
    if isinstance(population := scope.number(node), float) and population <= 0:
        raise ProblemError("'population' must be above 0", node)
    return population


def _comparator(fields: Fields) -> Comparator:
    option = fields["comparator"].as_scalar("the name of an option")
    if "willingness_to_pay" not in fields:
        hint = "a tree or a diagram has those, with 'effect' amounts and a 'willingness_to_pay'"
        raise ProblemError("'comparator' is for increments of cost and effect", option, hint)
    return Comparator(option.text, option)


def read_utility(node: YamlNode | None, scope: Scope) -> Utility | None:
    """From an expression in x, a risk tolerance, or points."""
    if node is None:
        return None
    if isinstance(node, Scalar):
        formula = scope.including("x").expression(node)
        if "x" not in formula.names:
            hint = "write an expression such as sqrt(x), or {risk_tolerance: 500}"
            raise ProblemError("the utility does not name x, the total amount", node, hint)
        return Utility(node, formula=formula)
    fields = UTILITY.read(node)
    if len(fields) != 1:
        raise ProblemError("a utility has either 'risk_tolerance' or 'points'", node)
    if "risk_tolerance" in fields:
        return Utility(node, risk_tolerance=scope.number(fields["risk_tolerance"]))
    points = fields["points"].as_mapping("amount: utility for each point")
    if len(points.keys) < 2:
        raise ProblemError("a utility curve needs at least two points", points)
    pairs = zip(scope.numbers(points.keys), scope.numbers(points.values), strict=True)
    return Utility(node, points=tuple(pairs))


def amount_keys(schema: Schema = NUMBER) -> dict[str, Key]:
    return {key: Key(schema, text) for key, text in AMOUNTS.items()}


def read_points(fields: Fields) -> int | None:
    """How many values are to stand for a continuous node, where the file says."""
    if "points" not in fields:
        return None
    points = whole_number(fields["points"], "points", 1)
    POINTS.check(points, fields["points"])
    return points


class AmountsUsed:
    """`seen` holds a place where each kind of amount is used."""

    def __init__(self) -> None:
        self.seen: dict[str, Place] = {}

    def amounts(self, fields: Fields) -> Fields:
        """Those of `fields` that are amounts, which it notes."""
        found = {key: node for key, node in fields.items() if key in AMOUNTS}
        for key, node in found.items():
            self.seen.setdefault(key, node)
        return found

    def close(self, fields: Fields, scope: Scope, faults: Faults) -> dict[str, Any]:
        """The problem's `sign` and `willingness_to_pay`, given the `fields` of the top level."""
        seen = self.seen
        if "loss" in seen and "payoff" in seen:
            first, second = sorted((seen["loss"], seen["payoff"]), key=lambda p: (p.line, p.column))
            hint = f"the other is on line {first.line}; write 'cost' for what is paid"
            faults.add("a file uses 'loss' or 'payoff', never both", second, hint)
        worth = None
        if "willingness_to_pay" in fields:
            with faults:
                worth = scope.number(fields["willingness_to_pay"])
            if isinstance(worth, float) and worth < 0:
                faults.add("'willingness_to_pay' is negative", fields["willingness_to_pay"])
        elif "effect" in seen:
            hint = f"add willingness_to_pay at the top: {WILLINGNESS_KEY.help}"
            faults.add("an 'effect' needs 'willingness_to_pay'", seen["effect"], hint)
        gains = worth is not None or "payoff" in seen
        return {"sign": -1 if gains else 1, "willingness_to_pay": worth}
