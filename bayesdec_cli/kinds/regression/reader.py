"""The reader of regressions: the response, the predictors, the priors, and the cases to predict.

A predictor is a column or an expression in columns. A column of names is coded by indicators
against a base level (treatment coding). Rows with a gap in a column that is used are left out.
"""

import json
import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, ProblemError, Upgrade, each, listing
from bayesdec_cli.core.expression import Expression, Number, degree, names_in, names_of
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.distributions.continuous import Flat, Normal
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.formats.data import DATA, read_columns
from bayesdec_cli.formats.distributions import read_belief
from bayesdec_cli.formats.expressions import Scope, constant, parse_term, require_name
from bayesdec_cli.formats.header import HEADER_KEYS, ReadContext, read_header
from bayesdec_cli.formats.schema import (
    ANY,
    FLAG,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    map_of,
    words,
)
from bayesdec_cli.formats.statistical import DECISION_KEYS, read_decision
from bayesdec_cli.formats.tables.columns import DataTable
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
    implied,
    listed,
)
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.kinds.regression.model import (
    CELLS,
    COEFFICIENTS,
    CORRELATED_ROWS,
    INTERCEPT,
    LAMBDA,
    MEAN_RESPONSE,
    SIGMA,
    SUBSETS,
    VARIANCE,
    ErrorCovariance,
    NormalPrior,
    Predictor,
    Regression,
    Ridge,
    columns_behind,
    terms_of,
)
from bayesdec_cli.model.data import DataColumn

_NAMES = either(TEXT, list_of(TEXT))
_POINT = either(map_of(_NAMES), list_of(TEXT))
# The default range of a Box-Cox power.
_POWERS = (-2.0, 2.0)
_AMOUNTS = ("lambda", "tau", "sigma")

RIDGE = KeySet(
    "shrinkage",
    {
        "method": Key(words("ridge"), "the kind of shrinkage"),
        "ridge": Key(NUMBER, "another name for lambda"),
        "lambda": Key(NUMBER, "the penalty, sigma^2 / tau^2; estimated when absent"),
        "tau": Key(NUMBER, "the prior sd of the coefficients, in place of lambda; needs sigma"),
        "sigma": Key(NUMBER, "the sd of the errors, where it is known"),
        "toward": Key(words("zero", "mean"), "what the coefficients are pulled to (zero)"),
        "standardize": Key(FLAG, "shrink per sd of each column (true if lambda is estimated)"),
    },
)
TRANSFORM = KeySet(
    "transform",
    {
        "method": Key(words("box-cox"), "the kind of transform"),
        "range": Key(list_of(NUMBER), "the ends of the power's uniform prior ([-2, 2])"),
    },
)
REGRESSION = KeySet(
    "regression",
    {
        "response": Key(TEXT, "the column to explain, or an expression in columns", required=True),
        "predictors": Key(either(_NAMES, map_of(TEXT)), "columns or expressions (all the others)"),
        "categories": Key(either(_NAMES, map_of(TEXT)), "columns of names, with their base level"),
        "intercept": Key(FLAG, "whether the model has one (true)"),
        "predict": Key(either(_POINT, list_of(_POINT)), "the columns' values in a new case"),
        "select": Key(words("all", "none"), "all: compare every subset, and average over them"),
        "keep": Key(_NAMES, "the predictors that every subset holds"),
        "transform": Key(either(words("box-cox", "none"), TRANSFORM.schema), "of the response"),
        "shrink": Key(either(NUMBER, RIDGE.schema), "of the coefficients: ridge, or its penalty"),
        **{key: RIDGE.keys[key] for key in _AMOUNTS},
        "weights": Key(TEXT, "a column, or an expression: a row's variance is sigma^2 over it"),
        "covariance": Key(ANY, "the known covariance of the rows' errors: a matrix, or a file"),
    },
)
PROBLEM = KeySet(
    "regression problem",
    HEADER_KEYS
    | {"data": DATA, "regression": Key(REGRESSION.schema, "a linear model", required=True)}
    | {
        "prior": Key(
            map_of(NUMBER), "normal priors of coefficients, and of unknowns in their means"
        )
    }
    | DECISION_KEYS,
)

# The keys that cannot stand beside each of these.
_CLASHES = {
    "prior": ("select", "transform", "shrink"),
    "sigma": ("select", "transform"),
    "weights": ("transform", "shrink"),
    "covariance": ("select", "transform", "shrink", "sigma", "weights"),
}
_OTHER_PRIORS = "for other priors, write a 'likelihood' that names the columns"


class Design(NamedTuple):
    """`columns` are those in use, without their incomplete rows; `header` names them all."""

    response: Expression
    predictors: list[Predictor]
    columns: dict[str, DataColumn]
    header: Names
    weights: Expression | None
    # The source's rows that `where` keeps, before those with a gap are left out.
    rows: Array


def read(root: YamlMapping, context: ReadContext) -> Regression:
    top = PROBLEM.read(root, context.faults)
    common, scope = read_header(root, top, context)
    block = top["regression"]
    fields = REGRESSION.read(block, context.faults)
    select, intercept, box_cox, ridge = False, True, None, None
    faults = Faults()
    with faults:
        select = "select" in fields and fields["select"].as_word("choice", ["all", "none"]) == "all"
    with faults:
        intercept = "intercept" not in fields or fields["intercept"].as_flag()
    with faults:
        box_cox = _box_cox(fields["transform"]) if "transform" in fields else None
    with faults:
        ridge = _ridge(fields, scope)
    asked = {"select": select, "transform": box_cox, "shrink": ridge}
    if len(keys := [key for key, value in asked.items() if value]) > 1:
        both = listing(f"'{key}'" for key in keys)
        hint = "use one at a time; a chosen transform can be written out, as in response: log(y)"
        faults.add(f"{both} cannot stand together", fields[keys[1]], hint)
    with faults:
        _refuse_clashes({**fields, **top}, keys)
    if box_cox and not intercept:
        faults.add("a Box-Cox transform needs an intercept", fields["intercept"])
    if "keep" in fields and "select" not in fields:
        faults.add("'keep' needs 'select: all'", fields["keep"])
    with faults:
        design = _design(fields, top.get("data"), intercept, scope, context, block)
    faults.check()

    predictors, optional = design.predictors, None
    if select:
        predictors, optional = _kept_first(predictors, fields.get("keep"))
        SUBSETS.check(2**optional, fields["select"], "list the sure ones under 'keep'")
    points = _points(fields.get("predict"), design, scope)
    coefficients = [*[INTERCEPT] * intercept, *terms_of(predictors)]
    priors, further = _priors(top.get("prior"), coefficients, scope)
    used = next(iter(design.columns.values())).rows
    covariance = _error_covariance(fields.get("covariance"), design.rows, used, scope)
    sigma = scope.number(fields["sigma"]) if "sigma" in fields and not ridge else None
    known = covariance or sigma is not None or (ridge and ridge.sigma is not None)
    unknowns = [*further] if known else [*further, SIGMA]
    if box_cox or (ridge and ridge.estimated):
        unknowns.append(LAMBDA)
    unknowns = _unknowns(predictors, intercept, unknowns, bool(points), scope.names)
    lacking = [] if points else [NEXT, MEAN_RESPONSE]
    hints = dict.fromkeys(lacking, "say which case is meant, with 'predict'")
    if covariance:
        unknowns = [name for name in unknowns if name != NEXT]
        hints[NEXT] = "'covariance' does not give the error of a new case; use mean_response"
    decision = read_decision(top, common, scope, unknowns, context.faults, hints=hints)
    return Regression(
        **decision,
        response=design.response,
        predictors=predictors,
        columns=design.columns,
        intercept=intercept,
        points=points,
        optional=optional,
        box_cox=box_cox,
        ridge=ridge,
        block=block,
        priors=priors,
        further=further,
        sigma=sigma,
        weights=design.weights,
        covariance=covariance,
    )


def _names(node: YamlNode | None) -> list[YamlNode]:
    """A list's items, a mapping's keys, or the one value."""
    return [*node.keys] if isinstance(node, YamlMapping) else listed(node)


def _design(
    fields: Fields,
    data: YamlNode | None,
    intercept: bool,
    scope: Scope,
    context: ReadContext,
    block: YamlNode,
) -> Design:
    response = fields["response"].as_scalar("a column")
    given = fields.get("predictors")
    keys = [node.as_scalar("a column or an expression") for node in _names(given)]
    terms = [node.as_scalar() for node in given.values] if isinstance(given, YamlMapping) else keys
    weights = [fields["weights"].as_scalar("a column")] if "weights" in fields else []
    table = read_columns(
        data, scope, context, block, [t.text for t in (response, *terms, *weights)]
    )
    explained = [name for term in (response, *weights) for name in _sources(term, table, scope)]
    if given is None:
        others = _all_others(table, explained, block)
        keys = terms = [implied(name, block) for name in others]
    elif keys:
        declare("predictor", keys, given)
    elif not intercept:
        raise ProblemError("the model has neither an intercept nor a predictor", given)

    used = dict.fromkeys(explained)
    for sources in each(lambda term: _sources(term, table, scope), terms):
        used |= dict.fromkeys(sources)
    bases = _bases(fields.get("categories"), table)
    named = [name for name in used if name in bases or table.holds_names(name)]
    read = [*table.numbers(*(n for n in used if n not in named)), *map(table.labels, named)]
    read = table.complete(read)
    columns = {column.name: column for column in read}
    levels = [f"{name}.{level}" for name in named for level in columns[name].levels or ()]
    inner = scope.including(*columns, *levels)

    predictors, faults = [], Faults()
    # Without an intercept, the first category takes its place and keeps every level.
    every_level = not intercept
    for key, term in zip(keys, terms, strict=True):
        with faults:
            if term.text in table.names and (name := table.names.spelling(term.text)) in named:
                label = key.text if key is not term else name
                predictors.append(
                    _category(label, columns[name], bases.get(name), every_level, term)
                )
                every_level = False
            else:
                expression = _expression(term, inner, columns)
                label = key.text if key is not term else expression.text
                predictors.append(Predictor(label, {label: expression}, key))
    with faults:
        explained_by = _expression(response, inner, columns)
    faults.check()
    count = intercept + sum(len(predictor.columns) for predictor in predictors)
    hint = "a column of names has a coefficient for each name; list the predictors that matter"
    COEFFICIENTS.check(count, given or block, hint)
    CELLS.check(count * len(read[0]), given or block, hint)
    weighted_by = _expression(weights[0], inner, columns) if weights else None
    return Design(explained_by, predictors, columns, table.names, weighted_by, table.rows)


def _all_others(table: DataTable, explained: list[str], block: YamlNode) -> list[str]:
    """The default predictors: every other column but those that only label the rows."""
    if labels := [table.names[at] for at in table.row_labels if table.names[at] not in explained]:
        message = f"column {listing(labels)} only labels the rows, and is no predictor"
        everything = json.dumps([name for name in table.names if name not in explained])
        table.dialect.remark(message, table.place, Upgrade(block, "predictors", everything))
    return [table.names[at] for at in table.variables() if table.names[at] not in explained]


def _sources(node: Scalar, table: DataTable, scope: Scope) -> list[str]:
    """The columns that a term is made from. One that is a column's whole name is not parsed."""
    try:
        is_column = node.text in table.names
        names = [node.text] if is_column else sorted(names_in(parse_term(node.text, node)))
    except ProblemError:
        if re.search(r"[-+*/^(<>=]", node.text):
            raise
        names = [node.text]
    found = []
    for name in names:
        if name in table.names and name in scope.names:
            raise ProblemError(f"'{name}' names both a parameter and a column", node, "rename one")
        if name not in scope.names and (name in table.names or name.lower() != "pi"):
            stem = name.partition(".")[0]
            column = stem if name not in table.names and stem in table.names else name
            found.append(table.names.spelling(column, node))
    if not found:
        raise ProblemError(f"'{node.text}' names no column", node, table.names.suggestion(""))
    return found


def _expression(node: Scalar, scope: Scope, columns: dict[str, DataColumn]) -> Expression:
    if node.text in scope.names:
        name = scope.names.spelling(node.text)
        expression = Expression(name, name, node)
    else:
        expression = scope.expression(node)
    for name in sorted(expression.names & columns.keys()):
        if levels := columns[name].levels:
            hint = f"{name}.{levels[0]} is 1 in the rows where it is {levels[0]}, and else 0"
            raise ProblemError(f"'{name}' holds names, where numbers are due", node, hint)
    return expression


def _bases(node: YamlNode | None, table: DataTable) -> dict[str, YamlNode | None]:
    """The columns declared as categories, each with its base level where that is given."""
    names = [table.names[table.index(key)] for key in _names(node)]
    if isinstance(node, YamlMapping):
        return dict(zip(names, node.values, strict=True))
    return dict.fromkeys(names)


def _category(
    name: str, column: DataColumn, base: YamlNode | None, every_level: bool, at: YamlNode
) -> Predictor:
    # Sorted, so that the order of the rows does not choose the base.
    levels = Names(f"level of {column.name}", sorted(column.levels or (), key=_natural))
    if len(levels) == 1 and not every_level:
        hint = "leave it out of the predictors"
        raise ProblemError(f"'{column.name}' is '{levels[0]}' in every row", at, hint)
    left = levels[base.index_in(levels) if base else 0]
    columns = {
        f"{name}.{level}": Expression(f"{column.name}.{level}", f"{name}.{level}", at)
        for level in levels
        if every_level or level != left
    }
    return Predictor(name, columns, at, None if every_level else left)


def _natural(level: str) -> list[object]:
    """A key that puts L2 before L10."""
    parts = re.split(r"([0-9]{1,18})", caseless(level))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _points(node: YamlNode | None, design: Design, scope: Scope) -> list[dict[str, Number]]:
    """One case, a list of them, or a list for each column. Without predictors none is needed."""
    terms = [*terms_of(design.predictors).values()]
    first = node.items[0] if isinstance(node, YamlList) and node.items else node
    if design.weights and isinstance(first, YamlMapping):
        given = Names("column", [key.text for key in first.keys])
        if all(name in given for name in columns_behind([design.weights], design.columns)):
            terms.append(design.weights)
    needed = Names("column", columns_behind(terms, design.columns))
    if node is None or not len(needed):
        return [] if len(needed) else [{}]

    def value(name: str, cell: YamlNode) -> Number:
        levels = design.columns[name].levels
        return (
            float(cell.index_in(Names(f"level of {name}", levels)))
            if levels
            else scope.number(cell)
        )

    def point(case: YamlNode) -> dict[str, Number]:
        cells = case.as_row(needed, "the prediction")
        return dict(zip(needed, each(value, needed, cells), strict=True))

    return each(point, _cases(node, needed, design.header))


def _cases(node: YamlNode, needed: Names, header: Names) -> list[YamlNode]:
    if isinstance(node, Scalar):
        return [YamlList(node.source, node.line, node.column, [node])]
    if isinstance(node, YamlList):
        several = len(needed) == 1 or not any(isinstance(item, Scalar) for item in node.items)
        if several and node.items:
            return [case for item in node.items for case in _cases(item, needed, header)]
        return [node]
    # A whole row of the data may be given, though the model uses only some of its columns.
    pairs = [(k, _names(v)) for k, v in node.pairs() if k.text in needed or k.text not in header]
    lengths = {len(cells) for _, cells in pairs} - {1}
    if len(lengths) > 1 or 0 in lengths:
        counts = listing(f"{len(cells)} for {key.text}" for key, cells in pairs)
        raise ProblemError(f"the prediction's lists differ in length: {counts}", node)
    cases = (
        [part for key, cells in pairs for part in (key, cells[at % len(cells)])]
        for at in range(max(lengths, default=1))
    )
    return [YamlMapping(node.source, node.line, node.column, case) for case in cases]


def _unknowns(
    predictors: list[Predictor], intercept: bool, others: list[str], predicts: bool, taken: Names
) -> list[str]:
    reserved = Names("name", [INTERCEPT, NEXT, MEAN_RESPONSE, *others])
    names = [INTERCEPT] if intercept else []
    faults = Faults()
    for predictor in predictors:
        if predictor.name in reserved:
            hint = f"name the predictors, as in predictors: {{slope: {predictor.name}}}"
            faults.add(f"'{predictor.name}' cannot name a coefficient", predictor.place, hint)
        names += predictor.columns
    faults.check()
    names += others
    if SIGMA in others and VARIANCE not in taken and VARIANCE not in Names("name", names):
        names.insert(names.index(SIGMA) + 1, VARIANCE)
    return [*names, MEAN_RESPONSE, NEXT] if predicts else names


def _kept_first(predictors: list[Predictor], keep: YamlNode | None) -> tuple[list[Predictor], int]:
    names = Names("predictor", [predictor.name for predictor in predictors])
    kept = {node.index_in(names) for node in _names(keep)}
    order = sorted(range(len(names)), key=lambda at: at not in kept)
    return [predictors[at] for at in order], len(names) - len(kept)


def _options(node: YamlNode, block: KeySet, method: str) -> Fields | None:
    """The block's keys: none where the method is only named, and None where it is `none`."""
    if isinstance(node, Scalar):
        named = node.text.lower() == method.replace("-", "")
        return {} if named or node.as_word(block.name, [method, "none"]) == method else None
    fields = block.read(node)
    if "method" in fields:
        fields["method"].as_word(block.name, [method])
    return fields


def _box_cox(node: YamlNode) -> tuple[float, float] | None:
    if isinstance(node, Scalar) and node.text.lower() in ("log", "sqrt"):
        hint = f"write it into the response, as in response: {node.text.lower()}(y)"
        raise ProblemError("'transform' finds a power, and takes only box-cox", node, hint)
    fields = _options(node, TRANSFORM, "box-cox")
    if fields is None or "range" not in fields:
        return None if fields is None else _POWERS
    ends = [constant(end) for end in fields["range"].as_list()]
    if len(ends) != 2 or not -10 <= ends[0] < ends[1] <= 10:
        raise ProblemError("'range' must be [low, high], within -10 to 10", fields["range"])
    return ends[0], ends[1]


def _ridge(block: Fields, scope: Scope) -> Ridge | None:
    """The amounts may stand inside `shrink`, or beside it."""
    node = block.get("shrink")
    fields: Fields | None = None
    if isinstance(node, Scalar) and (node.text in scope.names or not node.text.isalpha()):
        fields = {"lambda": node}
    elif node:
        fields = _options(node, RIDGE, "ridge")
    for key in filter(block.__contains__, _AMOUNTS):
        if fields is None and key == "sigma":
            continue
        if fields is None:
            raise ProblemError(f"'{key}' needs 'shrink: ridge'", block[key])
        if fields.setdefault(key, block[key]) is not block[key]:
            raise ProblemError(f"'{key}' is given twice", block[key])
    if node is None or fields is None:
        return None
    if "ridge" in fields and fields.setdefault("lambda", fields["ridge"]) is not fields["ridge"]:
        raise ProblemError("'ridge' and 'lambda' both give the penalty", fields["ridge"])
    if "tau" in fields and ("lambda" in fields or "sigma" not in fields):
        hint = "give tau and sigma, or their ratio lambda = sigma^2 / tau^2"
        raise ProblemError("'tau' goes with 'sigma', and not with 'lambda'", fields["tau"], hint)
    penalty, tau, sigma = (scope.number(fields[key]) if key in fields else None for key in _AMOUNTS)
    toward = fields["toward"].as_word("centre", ["zero", "mean", "0"]) if "toward" in fields else ""
    estimated = penalty is None and tau is None
    standardize = fields["standardize"].as_flag() if "standardize" in fields else estimated
    return Ridge(penalty, tau, sigma, toward == "mean", standardize, node)


def _refuse_clashes(fields: Fields, methods: Sequence[str]) -> None:
    """`methods` are those of `select`, `transform` and `shrink` that are in use."""
    used = {*methods, *(fields.keys() & _CLASHES)}
    for key, others in _CLASHES.items():
        for other in others if key in used else ():
            if other in used:
                raise ProblemError(f"'{key}' and '{other}' cannot stand together", fields[key])


def _priors(
    node: YamlNode | None, coefficients: Sequence[str], scope: Scope
) -> tuple[dict[str, NormalPrior], tuple[str, ...]]:
    """Those that are not flat, and the unknowns that are no coefficients."""
    if node is None:
        return {}, ()
    block = node.as_mapping("a normal prior for each coefficient, by its name")
    declare("unknown", block.keys, block)
    known, faults = Names("coefficient", coefficients), Faults()
    names = [known.spelling(key.text) if key.text in known else key.text for key in block.keys]
    further = tuple(name for name in names if name not in known)
    unknowns, priors = [*coefficients, *further], {}
    for name, (key, value) in zip(names, block.pairs(), strict=True):
        with faults:
            if name.lower() == SIGMA:
                hint = "give a known sigma under 'regression'; an unknown one is reciprocal"
                raise ProblemError("sigma takes no prior here", key, hint)
            if name in further:
                require_name(key, "an unknown", (NEXT, MEAN_RESPONSE, ESTIMATE))
            if prior := _prior(value, unknowns, scope.including(*unknowns)):
                priors[name] = prior
    faults.check()
    parents = {name: names_of(prior.mean).intersection(unknowns) for name, prior in priors.items()}
    for name, key in zip(names, block.keys, strict=True):
        if name in further and not any(name in named for named in parents.values()):
            message = f"'{name}' is no coefficient, and no prior's mean names it"
            faults.add(message, key, known.suggestion(name))
    faults.check()
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        circle = listing(dict.fromkeys(error.args[1]))
        raise ProblemError(f"the priors of {circle} rest on each other", block) from None
    return priors, further


def _prior(node: YamlNode, unknowns: Sequence[str], scope: Scope) -> NormalPrior | None:
    if isinstance(node, YamlMapping):
        hint = "correlate two by naming one in the mean of the other"
        raise ProblemError("each coefficient has a normal prior of its own", node, hint)
    belief = read_belief(node, scope, improper=True)
    if not isinstance(belief, Formula):
        prior = NormalPrior(belief, 0.0)
    elif belief.family is Flat and not belief.arguments:
        return None
    elif belief.family is Normal:
        prior = NormalPrior(*belief.arguments.values())
    else:
        raise ProblemError("a prior in a regression is normal or flat", node, _OTHER_PRIORS)
    if not names_of(prior.sd).isdisjoint(unknowns):
        hint = f"for an unknown spread, use 'groups' or 'shrink: ridge'; {_OTHER_PRIORS}"
        raise ProblemError("the sd of this prior must be known", node, hint)
    if degree(term_of(prior.mean), unknowns) > 1:
        raise ProblemError("this mean is not linear in the unknowns", node, _OTHER_PRIORS)
    return prior


def _error_covariance(
    node: YamlNode | None, rows: Array, used: Array, scope: Scope
) -> ErrorCovariance | None:
    """It has a row for each of the data's `rows`, in their order; only those `used` are kept."""
    if node is None:
        return None
    from bayesdec_cli.formats.correlation import read_covariance

    CORRELATED_ROWS.check(len(rows), node)
    labels = [str(at + 1) for at in range(len(rows))]
    if isinstance(node, YamlMapping):
        labels = [key.text for key in node.keys]
        if len(labels) != len(rows):
            message = f"the covariance has {len(labels)} rows for {len(rows)} observations"
            raise ProblemError(message, node)
    entries, _ = read_covariance(node, Names("observation", labels), scope)
    kept = {at: nth for nth, at in enumerate(rows.searchsorted(used).tolist())}
    among = {(kept[i], kept[j]): x for (i, j), x in entries.items() if i in kept and j in kept}
    return ErrorCovariance(among, node)
