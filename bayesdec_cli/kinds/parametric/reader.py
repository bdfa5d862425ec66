"""The reader of parametric problems: priors, likelihoods, data, and plans for sampling.

`read_prior` and `read_likelihood` also serve each model of a comparison.
"""

import re
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bayesdec_cli.core.algebra import call, term_of
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, ProblemError, listing, note
from bayesdec_cli.core.expression import (
    CONSTANTS,
    Call,
    Expression,
    Number,
    Term,
    names_in,
    names_of,
)
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.distributions.continuous import ByFormula, Haldane, Unstated
from bayesdec_cli.distributions.empirical import Finite
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.formats.correlation import multi_normal_parts, read_multi_normal
from bayesdec_cli.formats.data import DATA, observations, read_counts, read_data
from bayesdec_cli.formats.distributions import part_names, read_distribution
from bayesdec_cli.formats.expressions import (
    Scope,
    constant,
    parse_term,
    require_condition,
    require_name,
    whole_number,
)
from bayesdec_cli.formats.grammar import term_text
from bayesdec_cli.formats.header import HEADER_KEYS, ReadContext, read_header
from bayesdec_cli.formats.parameters import MULTI_NORMAL, is_multi_normal
from bayesdec_cli.formats.schema import (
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
    by_name,
    declare,
    listed,
    read_named,
)
from bayesdec_cli.inference.parametric.model import (
    OUTCOME,
    SAMPLE,
    SIZE,
    Parametric,
    ProbabilityModel,
    StatedRule,
    StatedSample,
    parts_of,
    statistic_of,
)
from bayesdec_cli.inference.parametric.observations import BY_PARTS
from bayesdec_cli.inference.problem import ESTIMATE, NEXT, Sampling
from bayesdec_cli.model.data import DataColumn, DataRows

_PLANS = ("fixed", "sequential")
SAMPLING = KeySet(
    "sampling block",
    {
        "cost": Key(NUMBER, "the cost of the whole new sample, as an expression in n"),
        "max": Key(NUMBER, "the largest size to consider"),
        "n": Key(NUMBER, "the size, where it is not to be chosen"),
        "plan": Key(words(*_PLANS), "fix the size in advance, or decide after each observation"),
        "at": Key(either(NUMBER, list_of(NUMBER)), "values of the unknown at which to judge plans"),
    },
)
PLAN = KeySet(
    "plan",
    {
        "n": Key(NUMBER, "the size of its sample; by default that of 'sampling'"),
        "choose": Key(either(TEXT, map_of(TEXT)), "for each action a condition on x, or rest"),
        "estimate": Key(NUMBER, "the estimate, as an expression in x and n"),
    },
)
SAMPLING_KEYS = {
    "sampling": Key(SAMPLING.schema, "how much more to observe"),
    "rules": Key(map_of(either(NUMBER, PLAN.schema)), "estimators or plans to compare, by name"),
}


_BETA = re.compile(r"(?i)beta\( *(?:a *= *)?(\d*\.?\d+) *, *(?:b *= *)?(\d*\.?\d+) *\)")
_ENDLESS = {"inf": np.inf, "-inf": -np.inf}
_DENSITY = re.compile(r"(?i)density *\(")
PRIOR = Key(
    map_of(either(TEXT, map_of(NUMBER), MULTI_NORMAL.schema)),
    "each unknown's distribution before the data",
)
LIKELIHOOD = Key(TEXT, "the distribution of each observation, or of x if it names n")
_COUNTS = DATA._replace(schema=either(DATA.schema, map_of(NUMBER)))
SAMPLE_BLOCK = KeySet("sample", {"likelihood": LIKELIHOOD._replace(required=True), "data": _COUNTS})
PROBLEM = KeySet(
    "parametric problem",
    HEADER_KEYS
    | {
        "prior": PRIOR,
        "likelihood": LIKELIHOOD,
        "data": _COUNTS,
        "samples": Key(
            map_of(SAMPLE_BLOCK.schema), "several samples, each with its likelihood and data"
        ),
        "predict": Key(
            either(NUMBER, map_of(NUMBER)),
            "how many new observations next stands for, or the columns of one",
        ),
    }
    | DECISION_KEYS
    | SAMPLING_KEYS,
)


NEXT_HINT = {NEXT: "it needs one sample, and 'predict' for any columns that its likelihood names"}


def read(root: YamlMapping, context: ReadContext) -> Parametric:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    common, scope = read_header(root, fields, context)
    prior = samples = None
    if "prior" in fields:
        unknowns = unknown_names(fields["prior"])
        with faults:
            prior = read_prior(fields["prior"], scope)
    else:
        unknowns = list(prior := _unstated(root, fields, scope))
    with faults:
        samples = _samples(fields, scope.including(*unknowns), scope, context)
    predict = fields.get("predict")
    if samples is not None and len(samples) == 1:
        samples = (with_new_row(samples[0], predict, scope),)
    if samples is None or (len(samples) == 1 and predicts(samples[0])):
        unknowns.append(NEXT)
    also = [name for name in ("n", "x") if "sampling" in fields and name not in scope.names.all]
    shared = read_decision(fields, common, scope, unknowns, faults, also, NEXT_HINT)
    if predict is not None:
        with faults:
            if NEXT not in unknowns:
                hint = "it needs one sample, whose observations are numbers"
                raise ProblemError("there is nothing to predict here", predict, hint)
            if not isinstance(predict, YamlMapping):
                shared["predict"] = float(whole_number(predict, "predict", 1))
    faults.check()
    assert prior is not None
    assert samples is not None
    problem = Parametric(model=ProbabilityModel(prior, samples, root), **shared)
    if SAMPLING_KEYS.keys() & fields.keys():
        return _with_sampling(fields, problem, scope, context)
    return problem


def _unstated(root: YamlMapping, fields: Fields, scope: Scope) -> dict[str, Formula]:
    """Rules can be compared without a prior, where the likelihood leaves one name open."""
    names: frozenset[str] = frozenset()
    if "rules" in fields and isinstance(node := fields.get("likelihood"), Scalar):
        call = parse_term(node.text, node)
        names = _written_names(call) - {*scope.names.all, *CONSTANTS, "n", "inf"}
    if len(names) != 1:
        hint = "name each unknown, as in prior: {theta: beta(1, 1)}"
        raise ProblemError("the parametric problem lacks 'prior'", root, hint)
    return {name: Formula(Unstated, {}, "no prior", fields["likelihood"]) for name in names}


def _written_names(term: Term) -> frozenset[str]:
    """Those in named arguments too."""
    if not isinstance(term, Call):
        return names_in(term)
    parts = (*term.arguments, *(part for _, part in term.keywords))
    return frozenset[str]().union(*map(_written_names, parts))


def unknown_names(node: YamlNode) -> list[str]:
    """The names that a `prior` declares, a Dirichlet's or a multi_normal's by their parts."""
    hint = "name the unknown, as in theta: beta(1, 1)"
    if not isinstance(node, YamlMapping):
        raise ProblemError("the prior must give each unknown a distribution", node, hint)
    declare("unknown", node.keys, node)
    for key in node.keys:
        require_name(key, "an unknown", (NEXT, ESTIMATE, "rest"))
    return [name for key, value in node.pairs() for name in _declared(key, value)]


def _declared(key: Scalar, value: YamlNode) -> list[str]:
    if is_multi_normal(value):
        return multi_normal_parts(key, value.as_mapping())
    return [f"{key.text}.{part}" for part in part_names(value)] or [key.text]


def read_prior(node: YamlNode, scope: Scope) -> dict[str, Formula]:
    everything = unknown_names(node)
    scope, faults = scope.including(*everything), Faults()
    prior: dict[str, Formula] = {}
    later = set(everything)
    for key, value in node.as_mapping().pairs():
        with faults:
            if is_multi_normal(value):
                MULTI_NORMAL.read(value)
                parts = read_multi_normal(key, value.as_mapping(), scope)
                numbers = [
                    *parts.means.values(),
                    *parts.sds.values(),
                    *(p.rho for p in parts.pairs),
                ]
                _check_order(key.text, names_of(*numbers) & later, value)
                prior |= parts.chain()
                later -= parts.means.keys()
                continue
            if isinstance(value, YamlMapping):
                formula = _finite(key.text, value, scope)
            elif (
                isinstance(value, Scalar) and (known := parse_number(value.text, value)) is not None
            ):
                formula = _on_atoms(np.array([known]), {value.text: 1.0}, value.text, value)
            else:
                formula = (
                    _haldane(value)
                    or _by_formula(key.text, value, scope)
                    or read_distribution(value, scope, improper=True)
                )
            if formula.family.name == "multinomial":
                raise ProblemError("a multinomial cannot be a prior", value, "use a dirichlet")
            _check_order(key.text, formula.names & later - _own(key.text, formula), value)
            prior[key.text] = formula
        later -= set(parts_of(key.text, prior[key.text]) if key.text in prior else [key.text])
    faults.check()
    return prior


def _check_order(name: str, later: frozenset[str], node: YamlNode) -> None:
    if later:
        hint = "a prior may name only the unknowns above it"
        raise ProblemError(f"the prior of {name} names {min(later)}", node, hint)


def _haldane(node: YamlNode) -> Formula | None:
    """beta(0, 0), or a beta with one count of 0, which data can make proper."""
    if not isinstance(node, Scalar) or not (found := _BETA.fullmatch(node.text)):
        return None
    counts = dict(zip("ab", map(float, found.groups()), strict=True))
    return None if all(counts.values()) else Formula(Haldane, counts, node.text, node)


def _by_formula(name: str, node: YamlNode, scope: Scope) -> Formula | None:
    """density("1 / s^2"), or with the ends of its range: density("1 / s^2", 1, inf)."""
    if not isinstance(node, Scalar) or not _DENSITY.match(node.text):
        return None
    written = parse_term(re.sub("[\"']", "", node.text), node)
    if not isinstance(written, Call) or written.keywords or len(written.arguments) not in (1, 3):
        hint = f'write density("1 / {name}^2"), or add the ends: density("1 / {name}^2", 1, inf)'
        raise ProblemError("a density takes a formula, and perhaps its range", node, hint)
    height, *ends = written.arguments
    numbers: list[Number] = [scope.compile(height, node)]
    numbers += (_ENDLESS.get(term_text(end)) or scope.compile(end, node) for end in ends)
    if name in names_of(*numbers[1:]):
        raise ProblemError(f"the range of {name} cannot name {name}", node)
    return Formula(ByFormula, dict(zip(ByFormula.domains, numbers, strict=False)), node.text, node)


def _own(name: str, prior: Formula) -> set[str]:
    """A density's formula names its own unknown."""
    return {name} if prior.family is ByFormula else set()


def _finite(name: str, node: YamlMapping, scope: Scope) -> Formula:
    """{value: probability}."""
    try:
        values = np.array([constant(key) for key in node.keys])
    except ProblemError:
        hint = "write a distribution, such as beta(1, 1), or {value: probability} with numbers"
        raise ProblemError(f"cannot read the prior of {name}", node, hint) from None
    if len(set(values.tolist())) < max(len(values), 1):
        raise ProblemError(f"the prior of {name} needs values that are all different", node)
    stated = scope.probabilities(
        f"the prior of {name}", [k.text for k in node.keys], node.values, node
    )
    if not any(isinstance(cell, Expression) for cell in stated.cells):
        cells: list[Number] = stated.bind({})[:, 0].tolist()
    else:
        terms = [term_of(cell) for cell in stated.cells if cell is not None]
        rest = call("max", call("-", 1.0, reduce(partial(call, "+"), terms)), 0.0)
        cells = [Expression(rest, "rest", node) if cell is None else cell for cell in stated.cells]
    order = np.argsort(values)
    arguments = {node.keys[at].text: cells[at] for at in order}
    return _on_atoms(values[order], arguments, f"the prior of {name}", node)


def _on_atoms(atoms: Array, weights: dict[str, Number], text: str, node: YamlNode) -> Formula:
    return Formula(Finite, weights, text, node, atoms=atoms)


def read_likelihood(node: YamlNode, scope: Scope) -> tuple[Formula, bool]:
    """The likelihood, and whether it describes the whole sample.

    `scope` has the unknowns, and the columns of the data.
    """
    # N, for the size of a lot or a population, often stands beside n.
    free = "n" not in scope.names.all
    likelihood = read_distribution(node, scope.including("n") if free else scope)
    if likelihood.family.name == "dirichlet":
        raise ProblemError("a dirichlet cannot be a likelihood", node, "use a multinomial")
    return likelihood, free and "n" in likelihood.names


def _samples(
    fields: Fields, inner: Scope, scope: Scope, context: ReadContext
) -> tuple[StatedSample, ...]:
    if "samples" not in fields:
        if "likelihood" in fields:
            return (_sample("data", fields, inner, scope, context),)
        if "data" in fields or context.data:
            hint = "say how they arise, as in likelihood: normal(theta, 1)"
            raise ProblemError("data need a likelihood", fields.get("data", fields["prior"]), hint)
        return ()
    block = fields["samples"].as_mapping("each sample's likelihood and data, by name")
    faults = Faults()
    for key in sorted(fields.keys() & {"likelihood", "data"}):
        faults.add(f"with 'samples', each sample has its own '{key}'", fields[key])
    found = []
    for name, node in zip(declare("sample", block.keys, block), block.values, strict=True):
        with faults:
            own = SAMPLE_BLOCK.read(node)
            data = own.get("data")
            reads_file = isinstance(data, YamlMapping) and any(
                map(data.get, ("file", "column", "where"))
            )
            if context.data and not reads_file and len(block.keys) > 1:
                hint = "give each sample's data as {column: ...} or {where: ...}"
                raise ProblemError(f"--data does not say which rows are of '{name}'", node, hint)
            found.append(_sample(name, own, inner, scope, context))
    faults.check()
    return tuple(found)


def _sample(
    name: str, fields: Fields, inner: Scope, scope: Scope, context: ReadContext
) -> StatedSample:
    node = fields.get("data")
    if is_by_parts(fields["likelihood"]):
        likelihood, aggregate = read_likelihood(fields["likelihood"], inner)
        counts = read_counts(likelihood, node, scope, context)
        return StatedSample(name, likelihood, counts, aggregate)
    empty = isinstance(node, YamlList) and not node.items and not context.data
    data = None if empty else read_data(node, scope, context)
    columns = columns_for(data, inner)
    indicators = _indicators(data, columns, fields["likelihood"])
    inner = inner.including(*columns, *indicators)
    likelihood, aggregate = read_likelihood(fields["likelihood"], inner)
    if not isinstance(data, DataTable):
        return StatedSample(name, likelihood, data, aggregate)
    named = [column for column in columns if column in likelihood.names]
    for key, (column, code) in indicators.items():
        if column.name in named:
            hint = f"{key} is 1 in the rows where it is {(column.levels or ())[code]}, and else 0"
            message = f"'{column.name}' holds names, where numbers are due"
            raise ProblemError(message, likelihood.place, hint)
    used = {key: own for key, own in indicators.items() if key in likelihood.names}
    seen = observations(data, node, named, used)
    if aggregate and isinstance(seen, DataRows):
        hint = "n is the size of the whole sample, unless the data have a column of that name"
        message = "a likelihood for each row cannot name n"
        raise ProblemError(message, likelihood.place, hint)
    return StatedSample(name, likelihood, seen, aggregate)


def _indicators(
    data: object, columns: list[str], likelihood: YamlNode
) -> dict[str, tuple[DataColumn, int]]:
    """`COLUMN.LEVEL` for each column of names that the likelihood mentions, with its code."""
    if not isinstance(data, DataTable) or not isinstance(likelihood, Scalar):
        return {}
    text = likelihood.text
    mentioned = [n for n in columns if re.search(rf"(?i)(?<!\w){re.escape(n)}(?!\w)", text)]
    return {
        f"{column.name}.{level}": (column, code)
        for column in (data.labels(name) for name in mentioned if data.holds_names(name))
        for code, level in enumerate(column.levels or ())
    }


def is_by_parts(likelihood: YamlNode) -> bool:
    """Whether it is categorical or multinomial, whose data are read as counts."""
    text = likelihood.text.lower() if isinstance(likelihood, Scalar) else ""
    return text.partition("(")[0].strip() in BY_PARTS


def columns_for(data: object, scope: Scope) -> list[str]:
    """Those that a likelihood may name. A parameter or an unknown hides a column of its name."""
    if not isinstance(data, DataTable) or len(data.names) < 2:
        return []
    return [name for name in data.names if name not in scope.names.all]


def predicts(sample: StatedSample) -> bool:
    """Whether the next observation is a number whose distribution is known."""
    if isinstance(data := sample.data, DataRows):
        return bool(data.new or not data.columns)
    return sample.likelihood.family.name not in BY_PARTS


def with_new_row(sample: StatedSample, node: YamlNode | None, scope: Scope) -> StatedSample:
    """With the columns of the observation that `predict` describes."""
    data = sample.data
    if not isinstance(data, DataRows) or not data.columns:
        if isinstance(node, YamlMapping):
            hint = "write how many observations are to be predicted"
            raise ProblemError("the likelihood names no column to give a value", node, hint)
        return sample
    if node is None:
        return sample
    indicators = {
        f"{name}.{level}": (name, level) for name, own in data.levels.items() for level in own
    }
    plain = [name for name in data.columns if name not in indicators]
    names = Names("column", [*plain, *data.levels])
    row = node.as_mapping(f"a value for {listing(names)}").as_row(names, "'predict'")
    cells = dict(zip(names, row, strict=True))
    new = scope.numbers_by_key({name: cells[name] for name in plain})
    for key, (name, level) in indicators.items():
        if key in data.columns:
            own = data.levels[name]
            new[key] = float(own[cells[name].index_in(own)] == level)
    return sample._replace(data=replace(data, new=new))


def _with_sampling(
    fields: Fields, problem: Parametric, scope: Scope, context: ReadContext
) -> Parametric:
    key = "sampling" if "sampling" in fields else "rules"
    if not problem.decides:
        hint = "add 'loss', 'payoff', 'estimate' or 'test'"
        raise ProblemError(f"'{key}' needs something to decide", fields[key], hint)
    if problem.utility:
        hint = "write the utility into each action's amount, with the sample's cost inside it"
        message = f"'{key}' adds up expected amounts, so 'utility' does not apply"
        raise ProblemError(message, fields["utility"], hint)
    if not problem.model.samples:
        hint = "say how observations arise, as in likelihood: normal(theta, 1)"
        raise ProblemError(f"'{key}' needs a likelihood", fields[key], hint)
    if any(isinstance(s.data, DataRows) and s.data.columns for s in problem.model.samples):
        message = f"'{key}' needs new observations that are alike, and the likelihood names columns"
        raise ProblemError(message, fields[key], "price a new study with 'studies'")
    for name in (SIZE, OUTCOME):
        if name in problem.parameters.names.all or name in problem.unknowns:
            message = f"with '{key}', {name} belongs to the new sample, and can name nothing else"
            raise ProblemError(message, fields[key], f"rename the other {name}")
    for action, amount in (problem.actions or {}).items():
        if caseless(action) == SAMPLE and key == "sampling":
            raise ProblemError(f"'{action}' names the option to sample", amount.place, "rename it")
    sampling: Sampling | None = None
    rules: dict[str, StatedRule] = {}
    with context.faults:
        if "sampling" in fields:
            sampling = _sampling(fields["sampling"], problem, scope)
    with context.faults:
        if "rules" in fields:
            rules = _rules(fields["rules"], problem, scope)
    return replace(problem, sampling=sampling, rules=rules)


def _size(node: YamlNode | None, key: str, scope: Scope, least: int = 0) -> Number | None:
    return None if node is None else scope.size(node, f"'{key}'", least)


def _sampling(node: YamlNode, problem: Parametric, scope: Scope) -> Sampling:
    fields = SAMPLING.read(node)
    cost = scope.including(SIZE, OUTCOME).number(fields["cost"]) if "cost" in fields else 0.0
    if OUTCOME in names_of(cost):
        hint = "add that part to each action's amount, which may name x"
        raise ProblemError(
            "the cost of a sample cannot depend on its outcome", fields["cost"], hint
        )
    size, most = _size(fields.get("n"), "n", scope), _size(fields.get("max"), "max", scope, 1)
    sequential = "plan" in fields and fields["plan"].as_word("plan", _PLANS) == "sequential"
    if size is not None and (most is not None or sequential):
        message = "'n' fixes the size, which leaves no plan to choose"
        raise ProblemError(message, fields["n"], "keep either 'n' or 'max'")
    if size is None and most is None and (sequential or SIZE not in names_of(cost)):
        raise ProblemError("the sampling block lacks 'max'", node, "max: the largest sample")
    if size is None and cost != 0 and SIZE not in names_of(cost):
        text = fields["cost"].as_scalar().text
        note(f"this is the cost of a sample of any size; for each unit, write {text} * n", node)
    for sample in problem.model.samples:
        statistic = statistic_of(sample.likelihood, problem.unknowns, 1.0 in (size, most))
        normal = statistic.formula.family.name == "normal" and not statistic.scatter
        if sequential and not (statistic.formula.discrete or normal):
            message = (
                "a sequential plan needs counts, or normal measurements of known sd, "
                f"and '{sample.likelihood.text}' gives neither"
            )
            raise ProblemError(message, fields["plan"], "use plan: fixed")
    if sequential and len(problem.model.samples) > 1:
        raise ProblemError("a sequential plan takes one sample", fields["plan"], "use plan: fixed")
    points = scope.numbers(listed(fields.get("at")))
    return Sampling(cost, most, size, sequential, tuple(points), node)


def _rules(node: YamlNode, problem: Parametric, scope: Scope) -> dict[str, StatedRule]:
    block = node.as_mapping("rules by name")
    if len(problem.model.samples) != 1:
        raise ProblemError("a rule needs one sample, whose outcome is x", node)
    return read_named("rule", block, lambda key, rule: _rule(key, rule, problem, scope))


def _rule(key: Scalar, node: YamlNode, problem: Parametric, scope: Scope) -> StatedRule:
    due, other = ("estimate", "choose") if problem.estimate else ("choose", "estimate")
    # A plan may leave out `choose`, where it has nothing else to say.
    bare = not isinstance(node, YamlMapping) or (
        not problem.estimate and not any(k.text.lower() in PLAN.keys for k in node.keys)
    )
    fields = {due: node} if bare else PLAN.read(node)
    if other in fields or due not in fields:
        example = "x / n" if problem.estimate else "{accept: x <= 2, reject: rest}"
        raise ProblemError(f"rule '{key.text}' needs '{due}'", node, f"{due}: {example}")
    size = _size(fields.get("n"), "n", scope)
    inner = scope.including(SIZE, OUTCOME)
    if problem.estimate:
        return StatedRule(key.text, size, inner.expression(fields[due]), {}, key)
    actions = Names("action", problem.actions or ("accept", "reject"))
    if isinstance(chosen := fields[due], Scalar):
        return StatedRule(key.text, size, None, {actions.spelling(chosen.text, chosen): None}, key)
    faults = Faults()
    choose = {}
    conditions = chosen.as_mapping("a condition for each action")
    for at, cell in by_name(conditions, actions, faults).items():
        with faults:
            choose[actions[at]] = _condition(cell, inner)
    if list(choose.values()).count(None) > 1:
        faults.add(f"rule '{key.text}' has 'rest' more than once", chosen)
    faults.check()
    ordered = dict(sorted(choose.items(), key=lambda pair: pair[1] is None))
    return StatedRule(key.text, size, None, ordered, key)


def _condition(node: YamlNode, scope: Scope) -> Expression | None:
    if node.as_scalar("a condition, such as x <= 2").text.lower() in ("rest", "else", "otherwise"):
        return None
    return require_condition(scope.expression(node), "write a comparison, such as x <= 2, or rest")
