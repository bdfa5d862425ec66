"""The keys that all statistical problems share: what is to be decided, and `level`.

A problem decides among actions with a `loss` or a `payoff`, makes an `estimate`, or does a `test`.
Each is written as expressions in the unknowns, which its kind declares.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.expression import Call, Expression, Term, degree, names_in
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope, constant, require_condition
from bayesdec_cli.formats.header import UTILITY_KEY, read_utility
from bayesdec_cli.formats.schema import NUMBER, TEXT, Fields, Key, KeySet, either, list_of, map_of
from bayesdec_cli.formats.yaml_nodes import YamlNode, listed, read_named
from bayesdec_cli.inference.problem import ESTIMATE, NEXT, Estimation, Test
from bayesdec_cli.model.parameters import Parameters

ESTIMATE_BLOCK = KeySet(
    "estimate",
    {
        "of": Key(TEXT, "an unknown, next, or an expression in them"),
        "loss": Key(TEXT, "squared, absolute, zero-one, or an expression that names estimate"),
    },
    short="of",
)
TEST_BLOCK = KeySet(
    "test",
    {
        "h0": Key(TEXT, "the null hypothesis: theta <= 0.5, or theta = 0", required=True),
        "h1": Key(TEXT, "the alternative, where it is not all the rest: theta > 0"),
        "p": Key(NUMBER, "the prior probability of h0; 0.5 for a point null"),
        "wrong_reject": Key(NUMBER, "the loss of rejecting a true h0 (1)"),
        "wrong_accept": Key(NUMBER, "the loss of accepting a false h0 (1)"),
        "alpha": Key(NUMBER, "the size of the classical test shown beside it (1 - level)"),
        "power_at": Key(either(NUMBER, list_of(NUMBER)), "where to give that test's power"),
    },
    short="h0",
)
DECISION_KEYS = {
    "loss": Key(map_of(NUMBER), "each action's loss, as an expression in the unknowns"),
    "payoff": Key(map_of(NUMBER), "each action's payoff, as an expression in the unknowns"),
    "estimate": Key(either(TEXT, ESTIMATE_BLOCK.schema), "what to estimate, under which loss"),
    "test": Key(either(TEXT, TEST_BLOCK.schema), "a hypothesis to accept or reject"),
    "utility": UTILITY_KEY,
    "level": Key(NUMBER, "the probability that intervals hold (0.95)"),
}

_FORMS = {"squared": "squared", "quadratic": "squared", "absolute": "absolute"}
_FORMS |= dict.fromkeys(["zero-one", "0-1"], "zero-one")


def read_decision(
    fields: Fields,
    common: dict[str, Any],
    scope: Scope,
    unknowns: Sequence[str],
    faults: Faults,
    also: Sequence[str] = (),
    hints: Mapping[str, str] = {},
) -> dict[str, Any]:
    """The arguments of `Statistical`: `common`, from `read_header`, and those read here.

    `unknowns` includes `next` where the kind has one. Losses may name `also` too. `hints`
    explain names that exist in the problem, but cannot be used here.
    """
    before = len(faults.found)
    parameters: Parameters = common["parameters"]
    found: dict[str, Any] = common | {"unknowns": tuple(unknowns)}
    for name in unknowns:
        if name in parameters.names:
            place = parameters.declared[parameters.names.spelling(name)].place
            faults.add(f"'{name}' names both a parameter and an unknown", place, "rename one")
    given = [key for key in ("loss", "payoff", "estimate", "test") if key in fields]
    if len(given) > 1:
        both = listing(f"'{key}'" for key in given)
        faults.add(f"{both} cannot stand together", fields[given[1]], "keep one of them")
    with faults:
        if "level" in fields:
            found["level"] = _share(fields["level"], "level")
    with faults:
        found["utility"] = read_utility(fields.get("utility"), scope)
        if found["utility"] and not given:
            hint = "add 'loss', 'payoff', 'estimate' or 'test'"
            raise ProblemError("'utility' needs something to decide", fields["utility"], hint)
    inner = scope.including(*unknowns, *also)
    for key in given[:1]:
        with faults:
            if key == "estimate":
                found[key] = _estimate(fields[key], inner, unknowns)
            elif key == "test":
                found[key] = _test(fields[key], scope, unknowns, found.get("level", 0.95))
            else:
                found["actions"] = _actions(fields[key], inner)
                found["sign"] = 1 if key == "loss" else -1
    by_message = {f"unknown name '{name}'": hint for name, hint in hints.items()}
    faults.found[before:] = [
        fault._replace(hint=by_message.get(fault.message, fault.hint))
        for fault in faults.found[before:]
    ]
    return found


def _share(node: YamlNode, key: str) -> float:
    value = constant(node)
    if not 0 < value < 1:
        hint = f"for per cent, write {value:g}%" if 1 < value < 100 else None
        raise ProblemError(f"'{key}' must lie strictly between 0 and 1", node, hint)
    return value


def _actions(node: YamlNode, scope: Scope) -> dict[str, Expression]:
    block = node.as_mapping("an expression for each action")
    return read_named("action", block, lambda _, amount: scope.expression(amount))


def _estimate(node: YamlNode, scope: Scope, unknowns: Sequence[str]) -> Estimation:
    fields = ESTIMATE_BLOCK.read(node)
    candidates = [name for name in unknowns if name != NEXT]
    if "of" in fields:
        of = _unknown_named(fields["of"], unknowns) or scope.expression(fields["of"])
    elif len(candidates) == 1:
        of = Expression(candidates[0], candidates[0], node)
    else:
        raise ProblemError("the estimate lacks 'of'", node, f"of: {listing(unknowns, 'or')}")
    if of.names.isdisjoint(unknowns):
        hint = f"estimate {listing(unknowns, 'or')}"
        raise ProblemError(f"'{of.text}' names no unknown", of.place, hint)
    written = fields["loss"].as_scalar("a loss").text if "loss" in fields else "squared"
    form = _FORMS.get(written.lower().replace("_", "-").replace(" ", "-").removesuffix("-error"))
    if form == "zero-one":
        return Estimation(of, form, None, node)
    if form:
        error = call("-", ESTIMATE, of.term)
        term = call("^", error, 2.0) if form == "squared" else call("abs", error)
        return Estimation(of, form, Expression(term, written, node), node)
    hint = "write squared, absolute, zero-one, or an expression such as abs(estimate - theta)"
    if written.replace("-", "").isalpha() and ESTIMATE not in written.lower():
        raise ProblemError(f"unknown loss '{written}'", fields["loss"], hint)
    loss = scope.including(ESTIMATE).expression(fields["loss"])
    if ESTIMATE not in loss.names:
        raise ProblemError("the loss does not name 'estimate'", fields["loss"], hint)
    return Estimation(of, None, loss, node)


def _unknown_named(node: YamlNode, unknowns: Sequence[str]) -> Expression | None:
    """An unknown named after a column may hold spaces or symbols."""
    names, text = Names("unknown", unknowns), node.as_scalar().text
    return Expression(names.spelling(text), text, node) if text in names else None


def _test(node: YamlNode, scope: Scope, unknowns: Sequence[str], level: float) -> Test:
    fields = TEST_BLOCK.read(node)
    h0 = _hypothesis(fields["h0"], scope, unknowns)
    h1 = _hypothesis(fields["h1"], scope, unknowns) if "h1" in fields else None
    point = _point(h0, unknowns)
    if h1 is not None and isinstance(h1.term, Call) and h1.term.name == "!=" and point:
        h1 = None
    return Test(
        h0,
        h1,
        point,
        _point(h1, unknowns) if h1 else {},
        scope.number(fields["p"]) if "p" in fields else None,
        scope.number(fields["wrong_reject"]) if "wrong_reject" in fields else 1.0,
        scope.number(fields["wrong_accept"]) if "wrong_accept" in fields else 1.0,
        _share(fields["alpha"], "alpha") if "alpha" in fields else round(1 - level, 12),
        tuple(scope.numbers(listed(fields.get("power_at")))),
        node,
    )


def _hypothesis(node: YamlNode, scope: Scope, unknowns: Sequence[str]) -> Expression:
    text = node.as_scalar("a hypothesis").text
    try:
        claim = scope.including(*unknowns).expression(node)
    except ProblemError as error:
        if spaced := [name for name in unknowns if " " in name and name in text]:
            hint = f"put a name with spaces in backticks, and quote the whole: '`{spaced[0]}` <= 0'"
            raise ProblemError(error.faults[0].message, node, hint) from None
        raise
    hint = f"write a comparison, such as {unknowns[0]} <= 0.5 or {unknowns[0]} = 0"
    if claim.names.isdisjoint(unknowns):
        raise ProblemError(f"the hypothesis '{claim.text}' names no unknown", node, hint)
    return require_condition(claim, hint)


def _point(claim: Expression, unknowns: Sequence[str]) -> dict[str, Expression]:
    """Equations joined by `and`, each solved for the last unknown in which it is linear."""
    point: dict[str, Expression] = {}
    pending = [claim.term]
    while pending:
        term = pending.pop()
        if not isinstance(term, Call) or term.name not in ("and", "="):
            return {}
        if term.name == "and":
            pending += term.arguments
            continue
        gap = call("-", *term.arguments)
        free = [n for n in unknowns if n in names_in(gap) and n not in point and n != NEXT]
        name = next((name for name in reversed(free) if degree(gap, {name}) == 1), None)
        if name is None:
            return {}
        others = [side for side in term.arguments if side != name]
        if len(others) == 1 and name not in names_in(others[0]):
            value = others[0]
        else:
            at_0, at_1 = substitute(gap, {name: 0.0}), substitute(gap, {name: 1.0})
            fall: Term = call("-", at_0, at_1)
            if degree(gap, unknowns) == 1:
                # The other unknowns cancel, and the value should be seen to be linear in them.
                fall = substitute(fall, dict.fromkeys(unknowns, 0.0))
            value = call("/", at_0, fall)
        point[name] = Expression(value, claim.text, claim.place)
    return point
