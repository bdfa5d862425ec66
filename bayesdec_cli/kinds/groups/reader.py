"""The reader of groups: estimates with standard errors, raw values, or counts out of trials."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bayesdec_cli.core.errors import Faults, Limit, ProblemError, listing
from bayesdec_cli.core.expression import Number
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.formats.data import DATA, read_columns
from bayesdec_cli.formats.distributions import read_belief
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.header import HEADER_KEYS, ReadContext, read_header
from bayesdec_cli.formats.schema import NUMBER, TEXT, Key, KeySet, either, list_of, map_of, words
from bayesdec_cli.formats.statistical import DECISION_KEYS, read_decision
from bayesdec_cli.formats.tables.columns import DataTable
from bayesdec_cli.formats.yaml_nodes import YamlMapping, YamlNode, by_name, declare, listed
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.kinds.groups.model import MU, NEW, SIGMA, TAU, Groups, Hyperprior, Prediction, W
from bayesdec_cli.model.data import DataColumn, repeated

GROUP_COUNT = Limit("groups", 100_000)

PREDICT = KeySet(
    "prediction for a group",
    {
        "group": Key(TEXT, "the group in which next is seen; a new one when absent"),
        "n": Key(NUMBER, "for values: next is the mean of this many (1)"),
        "se": Key(NUMBER, "for estimates: next is an estimate with this standard error"),
        "trials": Key(NUMBER, "for counts: next is the successes in this many trials"),
    },
)
_COLUMNS = {
    "estimate": "each group's estimate",
    "se": "its standard error",
    "value": "the observations, a row for each",
    "mean": "each group's mean",
    "sd": "its standard deviation",
    "n": "its number of observations",
    "successes": "the successes",
    "trials": "the trials; without it, each row is one trial",
}
GROUPS = KeySet(
    "groups",
    {
        "name": Key(TEXT, "the column that names the groups"),
        "by": Key(TEXT, "the column that says which group a row is in"),
        **{key: Key(TEXT, f"the column of {what}") for key, what in _COLUMNS.items()},
        "predictors": Key(either(TEXT, list_of(TEXT)), "columns on which the groups' means depend"),
        "best": Key(words("highest", "lowest"), "which group is the best (highest)"),
        "predict": Key(map_of(TEXT), "what next is: its group, size and predictors"),
    },
)
PROBLEM = KeySet(
    "groups problem",
    {
        **HEADER_KEYS,
        "data": DATA,
        "groups": Key(GROUPS.schema, "groups to pool in part", required=True),
        "prior": Key(map_of(NUMBER), "a distribution or a known value for mu, tau, sigma or w"),
        **DECISION_KEYS,
    },
)

# The columns of each form, its common unknowns, and the key that sizes its next observation.
_FORMS = {
    ("estimate", "se"): ((MU, TAU), "se"),
    ("value",): ((MU, TAU, SIGMA), "n"),
    ("mean", "sd", "n"): ((MU, TAU, SIGMA), "n"),
    ("successes", "trials"): ((MU, W), "trials"),
    ("successes",): ((MU, W), "trials"),
}
_OTHER_SCALES = {
    TAU: {"tau^2": 2.0, "tau2": 2.0},
    SIGMA: {"sigma^2": 2.0, "sigma2": 2.0},
    W: {TAU: 0.5, "concentration": -1.0},
}


def read(root: YamlMapping, context: ReadContext) -> Groups:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    common, scope = read_header(root, fields, context)
    node = fields["groups"]
    keys = GROUPS.read(node)
    if keys.keys() & _COLUMNS.keys() == {"mean", "se"}:
        keys["estimate"] = keys.pop("mean")
    form = tuple(key for key in _COLUMNS if key in keys)
    naming = [keys[key] for key in ("name", "by") if key in keys]
    if form not in _FORMS or len(naming) > 1 or (len(form) == 1 and not naming):
        hint = "or {name, successes, trials}, or {name, mean, sd, n}; each names a column"
        raise ProblemError("groups are {name, estimate, se} or {value, by}", node, hint)
    shared, size_key = _FORMS[form]
    priors = _priors(fields.get("prior"), shared, scope, faults)
    named = [keys[key] for key in form]
    explaining = listed(keys.get("predictors"))
    if explaining and "successes" in form:
        hint = (
            "write a 'likelihood' that names the columns, as in binomial(n, inv_logit(a + b * x))"
        )
        raise ProblemError("counts take no predictors here", keys["predictors"], hint)
    wanted = [name.as_scalar().text for name in (*named, *naming, *explaining)]
    table = read_columns(fields.get("data"), scope, context, node, wanted)
    if table.success and table.column is None:
        table.column = table.index(named[0])
    if not len(table.rows):
        raise ProblemError("there are no groups", table.place)
    read = [*table.numbers(*explaining), *_figures(form, named, table, scope)]
    columns = table.complete([*read, *map(table.labels, naming)])
    predictors = _predictors([columns.pop(0) for _ in explaining], explaining)
    if naming:
        column = columns.pop()
        labels, members = column.levels or (), column.codes
        if form[0] in ("estimate", "mean") and len(labels) < len(members):
            raise _second_row(column)
    else:
        labels, members = tuple(map(str, columns[0].rows + 1)), np.arange(len(columns[0]))
    GROUP_COUNT.check(len(labels), node)
    prediction = _prediction(keys.get("predict"), node, labels, size_key, [*predictors], scope)
    unknowns = [*shared, *predictors]
    if prediction.predictors or not predictors:
        unknowns += [NEW, NEXT]
    elif prediction.group is not None:
        unknowns += [NEXT]
    hints = dict.fromkeys([NEW, NEXT], "give the new group's predictors under 'predict'")
    aliases = _aliases(labels, [*unknowns, NEW, NEXT, ESTIMATE, *scope.names])
    best = keys["best"].as_word("best", ["highest", "lowest"]) if "best" in keys else "highest"
    return Groups(
        **read_decision(fields, common, scope, [*unknowns, *aliases], faults, hints=hints),
        labels=labels,
        members=members,
        columns=dict(zip(form, columns, strict=True)),
        aliases=aliases,
        priors=priors,
        prediction=prediction,
        predictors=predictors,
        lowest_is_best=best == "lowest",
    )


def _figures(
    form: Sequence[str], named: list[YamlNode], table: DataTable, scope: Scope
) -> list[DataColumn]:
    """After the first column, one number may stand for all the groups, as in `trials: 20`."""
    same: dict[int, Number] = {}
    for at, node in enumerate(named):
        if at and node.as_scalar().text not in table.names:
            with suppress(ProblemError):
                same[at] = scope.number(node)
    columns = table.numbers(*(node for at, node in enumerate(named) if at not in same))
    for at, number in same.items():
        columns.insert(at, repeated(form[at], number, table.rows, named[at]))
    return columns


def _predictors(columns: list[DataColumn], nodes: list[YamlNode]) -> dict[str, DataColumn]:
    if nodes:
        declare("predictor", [node.as_scalar() for node in nodes], nodes[0])
    reserved = Names("name", [MU, TAU, SIGMA, W, NEW, NEXT, ESTIMATE, *PREDICT.keys])
    for column, node in zip(columns, nodes, strict=True):
        if column.name in reserved:
            raise ProblemError(f"'{column.name}' cannot name a slope", node, "rename the column")
    return {column.name: column for column in columns}


def _second_row(column: DataColumn) -> ProblemError:
    # Levels are numbered as they first appear, so the first repeat is the first out of step.
    at = int(np.argmax(column.codes != np.arange(len(column))))
    name = (column.levels or ())[column.codes[at]]
    hint = "give each group one row, or give raw values with {value, by}"
    return ProblemError(f"group '{name}' has a second row", column.place(at), hint)


def _aliases(labels: Sequence[str], taken: Sequence[str]) -> dict[str, int]:
    """Each group goes by theta.NAME, and by its bare name where that is free."""
    used = set(map(caseless, taken))
    bare = {label: at for at, label in enumerate(labels) if caseless(label) not in used}
    bare = {label: at for label, at in bare.items() if not label.replace(".", "", 1).isdigit()}
    return bare | {f"theta.{label}": at for at, label in enumerate(labels)}


def _priors(
    node: YamlNode | None, shared: Sequence[str], scope: Scope, faults: Faults
) -> dict[str, Hyperprior]:
    scales = {name: (name, 1.0) for name in shared}
    for name in shared:
        scales |= {key: (name, power) for key, power in _OTHER_SCALES.get(name, {}).items()}
    names = Names("quantity", scales)
    priors: dict[str, Hyperprior] = {}
    found = by_name(node.as_mapping("a prior for each unknown"), names, faults) if node else {}
    for at, value in found.items():
        name, power = scales[names[at]]
        with faults:
            if name in priors:
                raise ProblemError(f"{name} has a second prior", value)
            priors[name] = Hyperprior(read_belief(value, scope, improper=True), power, value)
    return priors


def _prediction(
    node: YamlNode | None,
    owner: YamlNode,
    labels: Sequence[str],
    size_key: str,
    predictors: Sequence[str],
    scope: Scope,
) -> Prediction:
    named = {caseless(name): Key(NUMBER, "its value in the new group") for name in predictors}
    keys = KeySet(PREDICT.name, {**PREDICT.keys, **named}).read(node) if node else {}
    given = {name: keys.pop(caseless(name)) for name in predictors if caseless(name) in keys}
    if given and (lacking := [name for name in predictors if name not in given]):
        raise ProblemError(f"the prediction lacks {listing(lacking)}", node)
    group = keys.pop("group").index_in(Names("group", labels)) if "group" in keys else None
    for key in keys.keys() - {size_key}:
        raise ProblemError(f"'{key}' does not fit these data", keys[key], f"use '{size_key}'")
    return Prediction(group, scope.numbers_by_key(keys), node or owner, scope.numbers_by_key(given))
