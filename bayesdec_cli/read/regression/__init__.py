"""Regression problems: the `regression` block, its data, and what is to be decided."""

from bayesdec_cli.model.errors import Faults, ProblemError, listing
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.regression import (
    INTERCEPT,
    LAMBDA,
    MEAN_RESPONSE,
    SIGMA,
    SUBSETS,
    VARIANCE,
    Predictor,
    Regression,
    Ridge,
)
from bayesdec_cli.model.statistical import NEXT
from bayesdec_cli.read.blocks import FLAG, NUMBER, TEXT, Block, Key, either, list_of, map_of, words
from bayesdec_cli.read.data import DATA
from bayesdec_cli.read.header import HEADER_KEYS, Context, read_header
from bayesdec_cli.read.hints import hinted
from bayesdec_cli.read.nodes import Mapping, Node, Scalar
from bayesdec_cli.read.regression.design import listed, read_design, read_points
from bayesdec_cli.read.scope import Scope, constant
from bayesdec_cli.read.shapes import flag, items, reference, word
from bayesdec_cli.read.statistical import DECISION_KEYS, read_decision

_NAMES = either(TEXT, list_of(TEXT))
_POINT = either(map_of(_NAMES), list_of(TEXT))
_POWERS = (-2.0, 2.0)
_AMOUNTS = ("lambda", "tau", "sigma")

RIDGE = Block(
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
TRANSFORM = Block(
    "transform",
    {
        "method": Key(words("box-cox"), "the kind of transform"),
        "range": Key(list_of(NUMBER), "the ends of the power's uniform prior ([-2, 2])"),
    },
)
REGRESSION = Block(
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
    },
)
PROBLEM = Block(
    "regression problem",
    HEADER_KEYS
    | {"data": DATA, "regression": Key(REGRESSION.schema, "a linear model", required=True)}
    | DECISION_KEYS,
)


def read(root: Mapping, context: Context) -> Regression:
    top = PROBLEM.read(root, context.faults)
    common, scope = read_header(root, top, context)
    block = top["regression"]
    fields = REGRESSION.read(block, context.faults)
    select, intercept, box_cox, ridge = False, True, None, None
    faults = Faults()
    with faults:
        select = "select" in fields and word(fields["select"], "choice", ["all", "none"]) == "all"
    with faults:
        intercept = "intercept" not in fields or flag(fields["intercept"])
    with faults:
        box_cox = _box_cox(fields["transform"]) if "transform" in fields else None
    with faults:
        ridge = _ridge(fields, scope)
    asked = {"select": select, "transform": box_cox, "shrink": ridge}
    if len(keys := [key for key, value in asked.items() if value]) > 1:
        both = listing(f"'{key}'" for key in keys)
        hint = "use one at a time; a chosen transform can be written out, as in response: log(y)"
        faults.add(f"{both} cannot stand together", fields[keys[1]], hint)
    if box_cox and not intercept:
        faults.add("a Box-Cox transform needs an intercept", fields["intercept"])
    if "keep" in fields and "select" not in fields:
        faults.add("'keep' needs 'select: all'", fields["keep"])
    with faults:
        design = read_design(fields, top.get("data"), intercept, scope, context, block)
    faults.check()

    predictors, optional = design.predictors, None
    if select:
        predictors, optional = _kept_first(predictors, fields.get("keep"))
        SUBSETS.check(2**optional, fields["select"], "list the sure ones under 'keep'")
    points = read_points(fields.get("predict"), design, scope)
    unknowns = [] if ridge and ridge.sigma is not None else [SIGMA]
    if box_cox or (ridge and ridge.estimated):
        unknowns.append(LAMBDA)
    unknowns = _unknowns(predictors, intercept, unknowns, bool(points), scope.names)
    deciding = Faults()
    decision = read_decision(top, common, scope, unknowns, deciding)
    lacking = [] if points else [NEXT, MEAN_RESPONSE]
    context.faults.found += hinted(deciding, lacking, "say which case is meant, with 'predict'")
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
        left_out=design.left_out,
        block=block,
    )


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


def _kept_first(predictors: list[Predictor], keep: Node | None) -> tuple[list[Predictor], int]:
    names = Names("predictor", [predictor.name for predictor in predictors])
    kept = {reference(node, names) for node in listed(keep)}
    order = sorted(range(len(names)), key=lambda at: at not in kept)
    return [predictors[at] for at in order], len(names) - len(kept)


def _options(node: Node, block: Block, method: str) -> dict[str, Node] | None:
    """The block's keys: none where the method is only named, and None where it is `none`."""
    if isinstance(node, Scalar):
        named = node.text.lower() == method.replace("-", "")
        return {} if named or word(node, block.name, [method, "none"]) == method else None
    fields = block.read(node)
    if "method" in fields:
        word(fields["method"], block.name, [method])
    return fields


def _box_cox(node: Node) -> tuple[float, float] | None:
    if isinstance(node, Scalar) and node.text.lower() in ("log", "sqrt"):
        hint = f"write it into the response, as in response: {node.text.lower()}(y)"
        raise ProblemError("'transform' finds a power, and takes only box-cox", node, hint)
    fields = _options(node, TRANSFORM, "box-cox")
    if fields is None or "range" not in fields:
        return None if fields is None else _POWERS
    ends = [constant(end) for end in items(fields["range"])]
    if len(ends) != 2 or not -10 <= ends[0] < ends[1] <= 10:
        raise ProblemError("'range' must be [low, high], within -10 to 10", fields["range"])
    return ends[0], ends[1]


def _ridge(block: dict[str, Node], scope: Scope) -> Ridge | None:
    """The amounts may stand inside `shrink`, or beside it."""
    node = block.get("shrink")
    fields: dict[str, Node] | None = None
    if isinstance(node, Scalar) and (node.text in scope.names or not node.text.isalpha()):
        fields = {"lambda": node}
    elif node:
        fields = _options(node, RIDGE, "ridge")
    for key in filter(block.__contains__, _AMOUNTS):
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
    toward = word(fields["toward"], "centre", ["zero", "mean", "0"]) if "toward" in fields else ""
    estimated = penalty is None and tau is None
    standardize = flag(fields["standardize"]) if "standardize" in fields else estimated
    return Ridge(penalty, tau, sigma, toward == "mean", standardize, node)
