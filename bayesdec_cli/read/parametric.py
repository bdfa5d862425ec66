"""Priors, likelihoods and their data."""

import re
from functools import partial, reduce

import numpy as np

from bayesdec_cli.model.algebra import call, term_of
from bayesdec_cli.model.distributions.finite import finite_on
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.improper import Haldane, Unstated
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.expression import Call, Expression, Number, names_in
from bayesdec_cli.model.functions import CONSTANTS
from bayesdec_cli.model.numbers import parse_number
from bayesdec_cli.model.observations import BY_PARTS
from bayesdec_cli.model.parametric import Model, Parametric, Sample, parts_of
from bayesdec_cli.model.statistical import ESTIMATE, NEXT
from bayesdec_cli.read.blocks import NUMBER, TEXT, Block, Key, either, map_of
from bayesdec_cli.read.counts import read_counts
from bayesdec_cli.read.data import DATA, read_sample
from bayesdec_cli.read.distributions import part_names, read_distribution
from bayesdec_cli.read.header import HEADER_KEYS, Context, read_header
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.sampling import SAMPLING_KEYS, read_sampling
from bayesdec_cli.read.scope import Scope, constant, whole
from bayesdec_cli.read.shapes import declare, mapping
from bayesdec_cli.read.statistical import DECISION_KEYS, read_decision
from bayesdec_cli.read.terms import NAME, parse_term

_BETA = re.compile(r"(?i)beta\( *(?:a *= *)?(\d*\.?\d+) *, *(?:b *= *)?(\d*\.?\d+) *\)")
PRIOR = Key(map_of(either(TEXT, map_of(NUMBER))), "each unknown's distribution before the data")
LIKELIHOOD = Key(TEXT, "the distribution of each observation, or of x if it names n")
_COUNTS = DATA._replace(schema=either(DATA.schema, map_of(NUMBER)))
SAMPLE = Block("sample", {"likelihood": LIKELIHOOD._replace(required=True), "data": _COUNTS})
PROBLEM = Block(
    "parametric problem",
    HEADER_KEYS
    | {
        "prior": PRIOR,
        "likelihood": LIKELIHOOD,
        "data": _COUNTS,
        "samples": Key(map_of(SAMPLE.schema), "several samples, each with its likelihood and data"),
        "predict": Key(NUMBER, "how many new observations next stands for: their total or mean"),
    }
    | DECISION_KEYS
    | SAMPLING_KEYS,
)


def read(root: Mapping, context: Context) -> Parametric:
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
    if samples is None or (len(samples) == 1 and samples[0].likelihood.family.name not in BY_PARTS):
        unknowns.append(NEXT)
    also = [name for name in ("n", "x") if "sampling" in fields and name not in scope.names.all]
    shared = read_decision(fields, common, scope, unknowns, faults, also)
    if "predict" in fields:
        with faults:
            if NEXT not in unknowns:
                hint = "it needs one sample, whose observations are numbers"
                raise ProblemError("there is nothing to predict here", fields["predict"], hint)
            shared["predict"] = float(whole(fields["predict"], "predict", 1))
    faults.check()
    assert prior is not None
    assert samples is not None
    problem = Parametric(model=Model(prior, samples, root), **shared)
    if SAMPLING_KEYS.keys() & fields.keys():
        return read_sampling(fields, problem, scope, context)
    return problem


def _unstated(root: Mapping, fields: dict[str, Node], scope: Scope) -> dict[str, Formula]:
    """Rules can be compared without a prior, where the likelihood leaves one name open."""
    names: frozenset[str] = frozenset()
    if "rules" in fields and isinstance(node := fields.get("likelihood"), Scalar):
        call = parse_term(node.text, node)
        keywords = [term for _, term in call.keywords] if isinstance(call, Call) else []
        names = names_in(call).union(*map(names_in, keywords)) - {*scope.names.all, *CONSTANTS, "n"}
    if len(names) != 1:
        hint = "name each unknown, as in prior: {theta: beta(1, 1)}"
        raise ProblemError("the parametric problem lacks 'prior'", root, hint)
    return {name: Formula(Unstated, {}, "no prior", fields["likelihood"]) for name in names}


def unknown_names(node: Node) -> list[str]:
    """The names that a `prior` declares, a Dirichlet's by their parts."""
    hint = "name the unknown, as in theta: beta(1, 1)"
    if not isinstance(node, Mapping):
        raise ProblemError("the prior must give each unknown a distribution", node, hint)
    declare("unknown", node.keys, node)
    for key in node.keys:
        if not re.fullmatch(NAME, key.text) or key.text.lower() in (NEXT, ESTIMATE, "rest"):
            hint = "use letters, digits and _, and none of: next, estimate, rest"
            raise ProblemError(f"'{key.text}' cannot name an unknown", key, hint)
    return [
        name
        for key, value in node.pairs()
        for name in [f"{key.text}.{part}" for part in part_names(value)] or [key.text]
    ]


def read_prior(node: Node, scope: Scope) -> dict[str, Formula]:
    everything = unknown_names(node)
    scope, faults = scope.including(*everything), Faults()
    prior: dict[str, Formula] = {}
    later = set(everything)
    for key, value in mapping(node).pairs():
        with faults:
            if isinstance(value, Mapping):
                formula = _finite(key.text, value, scope)
            elif (
                isinstance(value, Scalar) and (known := parse_number(value.text, value)) is not None
            ):
                formula = Formula(
                    finite_on(np.array([known])), {value.text: 1.0}, value.text, value
                )
            else:
                formula = _haldane(value) or read_distribution(value, scope, improper=True)
            if formula.family.name == "multinomial":
                raise ProblemError("a multinomial cannot be a prior", value, "use a dirichlet")
            if early := sorted(formula.names & later):
                hint = "a prior may name only the unknowns above it"
                raise ProblemError(f"the prior of {key.text} names {early[0]}", value, hint)
            prior[key.text] = formula
        later -= set(parts_of(key.text, prior[key.text]) if key.text in prior else [key.text])
    faults.check()
    return prior


def _haldane(node: Node) -> Formula | None:
    """beta(0, 0), or a beta with one count of 0, which data can make proper."""
    if not isinstance(node, Scalar) or not (found := _BETA.fullmatch(node.text)):
        return None
    counts = dict(zip("ab", map(float, found.groups()), strict=True))
    return None if all(counts.values()) else Formula(Haldane, counts, node.text, node)


def _finite(name: str, node: Mapping, scope: Scope) -> Formula:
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
    return Formula(finite_on(values[order]), arguments, f"the prior of {name}", node)


def read_likelihood(node: Node, scope: Scope) -> tuple[Formula, bool]:
    """The likelihood, and whether it describes the whole sample. `scope` has the unknowns."""
    # N, for the size of a lot or a population, often stands beside n.
    free = "n" not in scope.names.all
    likelihood = read_distribution(node, scope.including("n") if free else scope)
    if likelihood.family.name == "dirichlet":
        raise ProblemError("a dirichlet cannot be a likelihood", node, "use a multinomial")
    return likelihood, free and "n" in likelihood.names


def _samples(
    fields: dict[str, Node], inner: Scope, scope: Scope, context: Context
) -> tuple[Sample, ...]:
    if "samples" not in fields:
        if "likelihood" in fields:
            return (_sample("data", fields, inner, scope, context),)
        if "data" in fields or context.data:
            hint = "say how they arise, as in likelihood: normal(theta, 1)"
            raise ProblemError("data need a likelihood", fields.get("data", fields["prior"]), hint)
        return ()
    block = mapping(fields["samples"], "each sample's likelihood and data, by name")
    faults = Faults()
    for key in sorted(fields.keys() & {"likelihood", "data"}):
        faults.add(f"with 'samples', each sample has its own '{key}'", fields[key])
    found = []
    for name, node in zip(declare("sample", block.keys, block), block.values, strict=True):
        with faults:
            own = SAMPLE.read(node)
            data = own.get("data")
            reads_file = isinstance(data, Mapping) and any(
                map(data.get, ("file", "column", "where"))
            )
            if context.data and not reads_file and len(block.keys) > 1:
                hint = "give each sample's data as {column: ...} or {where: ...}"
                raise ProblemError(f"--data does not say which rows are of '{name}'", node, hint)
            found.append(_sample(name, own, inner, scope, context))
    faults.check()
    return tuple(found)


def _sample(
    name: str, fields: dict[str, Node], inner: Scope, scope: Scope, context: Context
) -> Sample:
    likelihood, is_whole = read_likelihood(fields["likelihood"], inner)
    node = fields.get("data")
    if likelihood.family.name in BY_PARTS:
        return Sample(name, likelihood, read_counts(likelihood, node, scope, context), is_whole)
    empty = isinstance(node, Sequence) and not node.items and not context.data
    return Sample(name, likelihood, None if empty else read_sample(node, scope, context), is_whole)
