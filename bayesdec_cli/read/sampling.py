"""The `sampling` and `rules` blocks of a parametric problem."""

from dataclasses import replace
from typing import TYPE_CHECKING

from bayesdec_cli.model.errors import Faults, ProblemError, note
from bayesdec_cli.model.expression import Call, Expression, Number, names_of
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.model.sampling import OUTCOME, SAMPLE, SIZE, Rule, Sampling, statistic_of
from bayesdec_cli.read.blocks import NUMBER, TEXT, Block, Key, either, list_of, map_of, words
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.scope import Scope, whole
from bayesdec_cli.read.shapes import by_name, declare, mapping, scalar, word
from bayesdec_cli.read.terms import COMPARISONS

if TYPE_CHECKING:
    from bayesdec_cli.model.parametric import Parametric
    from bayesdec_cli.read.header import Context

_PLANS = ("fixed", "sequential")
SAMPLING = Block(
    "sampling block",
    {
        "cost": Key(NUMBER, "the cost of the whole new sample, as an expression in n"),
        "max": Key(NUMBER, "the largest size to consider"),
        "n": Key(NUMBER, "the size, where it is not to be chosen"),
        "plan": Key(words(*_PLANS), "fix the size in advance, or decide after each observation"),
        "at": Key(either(NUMBER, list_of(NUMBER)), "values of the unknown at which to judge plans"),
    },
)
PLAN = Block(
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


def read_sampling(
    fields: dict[str, Node], problem: "Parametric", scope: Scope, context: "Context"
) -> "Parametric":
    key = "sampling" if "sampling" in fields else "rules"
    if not problem.decides:
        hint = "add 'loss', 'payoff', 'estimate' or 'test'"
        raise ProblemError(f"'{key}' needs something to decide", fields[key], hint)
    if not problem.model.samples:
        hint = "say how observations arise, as in likelihood: normal(theta, 1)"
        raise ProblemError(f"'{key}' needs a likelihood", fields[key], hint)
    for name in (SIZE, OUTCOME):
        if name in problem.parameters.names.all or name in problem.unknowns:
            message = f"with '{key}', {name} belongs to the new sample, and can name nothing else"
            raise ProblemError(message, fields[key], f"rename the other {name}")
    for action, amount in (problem.actions or {}).items():
        if folded(action) == SAMPLE and key == "sampling":
            raise ProblemError(f"'{action}' names the option to sample", amount.place, "rename it")
    sampling: Sampling | None = None
    rules: dict[str, Rule] = {}
    with context.faults:
        if "sampling" in fields:
            sampling = _sampling(fields["sampling"], problem, scope)
    with context.faults:
        if "rules" in fields:
            rules = _rules(fields["rules"], problem, scope)
    return replace(problem, sampling=sampling, rules=rules)


def _size(node: Node | None, key: str, scope: Scope, least: int = 0) -> Number | None:
    size = None if node is None else scope.number(node)
    return float(whole(node, f"'{key}'", least)) if node and isinstance(size, float) else size


def _sampling(node: Node, problem: "Parametric", scope: Scope) -> Sampling:
    fields = SAMPLING.read(node)
    cost = scope.including(SIZE, OUTCOME).number(fields["cost"]) if "cost" in fields else 0.0
    if OUTCOME in names_of(cost):
        hint = "add that part to each action's amount, which may name x"
        raise ProblemError(
            "the cost of a sample cannot depend on its outcome", fields["cost"], hint
        )
    size, most = _size(fields.get("n"), "n", scope), _size(fields.get("max"), "max", scope, 1)
    sequential = "plan" in fields and word(fields["plan"], "plan", _PLANS) == "sequential"
    if size is not None and (most is not None or sequential):
        message = "'n' fixes the size, which leaves no plan to choose"
        raise ProblemError(message, fields["n"], "keep either 'n' or 'max'")
    if size is None and most is None and (sequential or SIZE not in names_of(cost)):
        raise ProblemError("the sampling block lacks 'max'", node, "max: the largest sample")
    if size is None and cost != 0 and SIZE not in names_of(cost):
        text = scalar(fields["cost"]).text
        note(f"this is the cost of a sample of any size; for each unit, write {text} * n", node)
    for sample in problem.model.samples:
        statistic = statistic_of(sample.likelihood, problem.unknowns, 1.0 in (size, most))
        if sequential and not statistic.formula.discrete:
            message = f"a sequential plan needs counts, and '{sample.likelihood.text}' gives none"
            raise ProblemError(message, fields["plan"], "use plan: fixed")
    if sequential and len(problem.model.samples) > 1:
        raise ProblemError("a sequential plan takes one sample", fields["plan"], "use plan: fixed")
    at = fields.get("at")
    points = scope.numbers(at.items if isinstance(at, Sequence) else [at] if at else [])
    return Sampling(cost, most, size, sequential, tuple(points), node)


def _rules(node: Node, problem: "Parametric", scope: Scope) -> dict[str, Rule]:
    block = mapping(node, "rules by name")
    declare("rule", block.keys, node)
    if len(problem.model.samples) != 1:
        raise ProblemError("a rule needs one sample, whose outcome is x", node)
    faults = Faults()
    rules = {}
    for key, value in block.pairs():
        with faults:
            rules[key.text] = _rule(key, value, problem, scope)
    faults.check()
    return rules


def _rule(key: Scalar, node: Node, problem: "Parametric", scope: Scope) -> Rule:
    due, other = ("estimate", "choose") if problem.estimate else ("choose", "estimate")
    # A plan may leave out `choose`, where it has nothing else to say.
    bare = not isinstance(node, Mapping) or (
        not problem.estimate and not any(k.text.lower() in PLAN.keys for k in node.keys)
    )
    fields = {due: node} if bare else PLAN.read(node)
    if other in fields or due not in fields:
        example = "x / n" if problem.estimate else "{accept: x <= 2, reject: rest}"
        raise ProblemError(f"rule '{key.text}' needs '{due}'", node, f"{due}: {example}")
    size = _size(fields.get("n"), "n", scope)
    inner = scope.including(SIZE, OUTCOME)
    if problem.estimate:
        return Rule(key.text, size, inner.expression(fields[due]), {}, key)
    actions = Names("action", problem.actions or ("accept", "reject"))
    if isinstance(chosen := fields[due], Scalar):
        return Rule(key.text, size, None, {actions.spelling(chosen.text, chosen): None}, key)
    faults = Faults()
    choose = {}
    for at, cell in by_name(
        mapping(chosen, "a condition for each action"), actions, faults
    ).items():
        with faults:
            choose[actions[at]] = _condition(cell, inner)
    if list(choose.values()).count(None) > 1:
        faults.add(f"rule '{key.text}' has 'rest' more than once", chosen)
    faults.check()
    ordered = dict(sorted(choose.items(), key=lambda pair: pair[1] is None))
    return Rule(key.text, size, None, ordered, key)


def _condition(node: Node, scope: Scope) -> Expression | None:
    if scalar(node, "a condition, such as x <= 2").text.lower() in ("rest", "else", "otherwise"):
        return None
    condition = scope.expression(node)
    term = condition.term
    if not isinstance(term, Call) or term.name not in (*COMPARISONS, "and", "or", "not"):
        hint = "write a comparison, such as x <= 2, or rest"
        raise ProblemError(f"'{condition.text}' is neither true nor false", node, hint)
    return condition
