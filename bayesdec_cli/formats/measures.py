"""The reader of `measures` and `subject_to`.

A statistic such as `mean(cost)` is lifted out of its expression and replaced by a key. In its
argument, `node == outcome` becomes an event, and other names of the paths are marked. What is left
is an ordinary expression.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.expression import Call, Expression, Function, Term, degree, names_in
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.formats.expressions import Scope, require_condition
from bayesdec_cli.formats.grammar import COMPARISONS, parse_term, term_text
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode, declare
from bayesdec_cli.model.measures import (
    LINEAR,
    MARK,
    TOTAL,
    Bound,
    Constraints,
    Form,
    Measure,
    PathCondition,
    Statistic,
    Variables,
    Vocabulary,
    event_name,
)
from bayesdec_cli.model.problem import Problem

ProblemT = TypeVar("ProblemT", bound=Problem)

_EXAMPLES = {
    "mean": "mean(cost)",
    "sd": "sd(total)",
    "probability": "probability(total < 0)",
    "quantile": "quantile(total, 10%)",
    "cvar": "cvar(total, 10%)",
    "risk": "risk(STATE)",
}
_SIDES = {"<=": 1, "<": 1, ">=": -1, ">": -1}
# Sums taken in different orders differ by about this share, which must not decide a comparison.
_ROUNDING = 1e-12


def with_measures(
    problem: ProblemT, root: YamlMapping, vocabulary: Vocabulary, faults: Faults
) -> ProblemT:
    reader = _Reader(problem, vocabulary)
    if (block := root.get("measures")) is not None:
        block, measures = block.as_mapping("an expression for each measure's name"), {}
        for name, node in zip(declare("measure", block.keys, block), block.values, strict=True):
            with faults:
                measures[name] = reader.measure(node.as_scalar("an expression"))
        problem = replace(problem, measures=measures)
    if (block := root.get("subject_to")) is not None:
        found: list[Bound | PathCondition] = []
        for node in _items(block):
            with faults:
                found += reader.constraints(node.as_scalar("a comparison, such as mean(cost) <= 5"))
        if found and problem.criterion != "mean":
            hint = "to guard against bad outcomes, bound their probability"
            faults.add(
                f"'subject_to' does not go with 'criterion: {problem.criterion}'", block, hint
            )
        bounds = [one for one in found if isinstance(one, Bound)]
        on_paths = [one for one in found if isinstance(one, PathCondition)]
        problem = replace(problem, constraints=Constraints(bounds, on_paths) if found else None)
    return problem


def _items(block: YamlNode) -> list[YamlNode]:
    return [block] if isinstance(block, Scalar) else list(block.as_list("a list of constraints"))


class _Reader:
    def __init__(self, problem: Problem, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._parameters = Names("parameter", problem.parameters.resolve())
        self._scope = Scope(self._parameters, problem.lookups)
        self._nodes = Names("node", vocabulary.outcomes)
        self._numeric = Names("node", vocabulary.numeric)
        self._sums = Names("name", dict.fromkeys(["total", *vocabulary.sums]))

    def measure(self, node: Scalar) -> Measure:
        statistics: dict[str, Statistic] = {}
        term = self._lifted(parse_term(node.text, node), node, statistics)
        return Measure(self._outer(term, node, statistics), statistics)

    def constraints(self, node: Scalar) -> Iterator[Bound | PathCondition]:
        """`a <= x <= b` is two of them."""
        for part in _conjuncts(parse_term(node.text, node)):
            statistics: dict[str, Statistic] = {}
            term = self._lifted(part, node, statistics)
            whole = not (isinstance(top := parse_term(node.text), Call) and top.name == "and")
            text = " ".join(node.text.split()) if whole else term_text(part)
            if statistics:
                yield self._bound(cast(Call, part), term, node, statistics, text)
            else:
                yield self._on_paths(part, node, text)

    def _bound(
        self, written: Call, term: Term, node: Scalar, statistics: dict[str, Statistic], text: str
    ) -> Bound:
        if not isinstance(term, Call) or term.name not in _SIDES:
            hint = "compare with <= or >=, as in mean(cost) <= 500"
            raise ProblemError(f"'{text}' is not a bound", node, hint)
        for statistic in statistics.values():
            if statistic.form not in LINEAR:
                hint = "bound the chance of a bad total, as in probability(total < 0) <= 5%"
                message = f"only risk, mean and probability can be bounded, not {statistic.form}"
                raise ProblemError(message, node, hint)
        left, right = (self._outer(side, node, statistics) for side in term.arguments)
        side, sides = _SIDES[term.name], written.arguments
        if not left.names & statistics.keys():
            left, right, side, sides = right, left, -side, sides[::-1]
        if max(degree(one.term, statistics) for one in (left, right)) > 1:
            hint = "it may add statistics and scale them: mean(cost) <= 500 * mean(effect)"
            raise ProblemError(f"'{text}' is not linear in its statistics", node, hint)
        return Bound(left, right, side, "=" not in term.name, statistics, text, term_text(sides[0]))

    def _on_paths(self, term: Term, node: Scalar, text: str) -> PathCondition:
        if not self._vocabulary.paths:
            example = "risk(STATE) <= 5" if self._vocabulary.states else "mean(cost) <= 500"
            hint = f"write {example}, or probability(CONDITION) >= 1 for what must always hold"
            message = "only in a diagram does a constraint hold on every path"
            raise ProblemError(
                f"'{text}' bounds no risk, mean or probability; {message}", node, hint
            )
        plain, variables = self._on_a_path(term, node)
        require_condition(plain, "compare two things, as in 12 * f1 + 20 * f2 <= budget")
        condition, terms = Expression(_tolerant(plain.term), text, node), []
        assert isinstance(plain.term, Call)
        if plain.term.name in COMPARISONS and not variables.sums:
            difference = call("-", *plain.term.arguments)
            terms = [Expression(_tolerant(one), text, node) for one in _summands(difference)]
        return PathCondition(condition, variables, terms)

    def _outer(self, term: Term, node: Scalar, statistics: Mapping[str, Statistic]) -> Expression:
        for name in names_in(term):
            if name not in self._parameters and (name in self._sums or name in self._numeric):
                hint = f"write mean({name}), or another of {listing(_EXAMPLES, 'or', 9)}"
                raise ProblemError(f"'{name}' differs from path to path", node, hint)
        return self._scope.including(*statistics).compile(term, node)

    def _lifted(self, term: Term, node: Scalar, found: dict[str, Statistic]) -> Term:
        """With a key in place of each statistic, which is added to `found`."""
        if not isinstance(term, Call):
            return term
        form = term.name.lower()
        if form not in _EXAMPLES or self._scope.defines(form) or self._of_distribution(term):
            return term._replace(
                arguments=tuple(self._lifted(one, node, found) for one in term.arguments)
            )
        if term.keywords and form == "probability" and not term.arguments:
            # A single = in a call reads as a named argument.
            term = Call(form, tuple(Call("=", pair) for pair in term.keywords))
        if term.keywords or len(term.arguments) != 1 + (form in ("quantile", "cvar")):
            raise ProblemError(f"cannot read this {form}", node, f"write it as {_EXAMPLES[form]}")
        key = MARK + term_text(term._replace(name=form))
        found[key] = self._statistic(cast(Form, form), term, node)
        return key

    def _of_distribution(self, term: Call) -> bool:
        """As in `quantile(normal(0, 1), 0.9)`, which is a plain number."""
        if term.name.lower() != "quantile" or not term.arguments:
            return False
        known = (self._sums, self._numeric, self._nodes)
        first = term.arguments[0]
        varies = any(name in names for name in names_in(first) for names in known)
        return isinstance(first, Call) and not varies

    def _statistic(self, form: Form, term: Call, node: Scalar) -> Statistic:
        first = term.arguments[0]
        if form == "risk":
            if not self._vocabulary.states:
                hint = "write mean(total), or probability(CONDITION)"
                raise ProblemError("only the states of a table have a risk", node, hint)
            state = _position(Names("state", self._vocabulary.states), first, node)
            total = Expression(TOTAL, node.text, node)
            return Statistic(form, total, Variables(frozenset([TOTAL])), state=state)
        argument, variables = self._on_a_path(first, node)
        if form == "probability":
            argument.text = term_text(first)
            require_condition(argument, f"write it as {_EXAMPLES[form]}")
        argument = Expression(_tolerant(argument.term), term_text(first), node)
        level = self._scope.compile(term.arguments[1], node) if term.arguments[1:] else None
        found = Statistic(form, argument, variables, level)
        spread = variables.sums and not found.additive
        return found._replace(caveat=self._vocabulary.caveat) if spread else found

    def _on_a_path(self, term: Term, node: Scalar) -> tuple[Expression, Variables]:
        """The expression, with its path variables marked."""
        events: set[tuple[str, str]] = set()
        own = {MARK + name: name for name in (*self._sums, *self._numeric)}
        # A parameter hides `total` or `cost`, unless nothing would then be left to vary.
        hiding = any(name not in self._parameters or name in self._nodes for name in names_in(term))

        def marked(term: Term) -> Term:
            if isinstance(term, Call):
                if event := self._event(term, node):
                    events.add(event)
                    return Call(term.name, (event_name(*event), 1.0))
                if term.name.lower() in _EXAMPLES and not self._scope.defines(term.name):
                    if not self._of_distribution(term):
                        raise ProblemError(f"{term.name} cannot stand inside a statistic", node)
                    return term
                return term._replace(arguments=tuple(map(marked, term.arguments)))
            if not isinstance(term, str) or (hiding and term in self._parameters):
                return term
            for names in (self._numeric, self._sums):
                if term in names:
                    return MARK + names.spelling(term)
            if term in self._nodes:
                outcome = self._vocabulary.outcomes[self._nodes.spelling(term)][0]
                hint = f"compare it with one of its outcomes: {term} == {outcome}"
                raise ProblemError(f"'{term}' is not a number", node, hint)
            return term

        term = marked(term)
        names = [*own, *(event_name(*event) for event in events)]
        # The unmarked names are there to be suggested, and for the file's functions to see.
        bare = [name for name in own.values() if name not in self._parameters]
        found = self._scope.including(*names, *bare).compile(term, node)
        if seen := {name: MARK + name for name in bare if name in found.names}:
            found = Expression(substitute(found.term, seen), found.text, node)
        nodes = frozenset(name for name in found.names & own.keys() if own[name] in self._numeric)
        return found, Variables(found.names & own.keys() - nodes, nodes, frozenset(events))

    def _event(self, term: Call, node: Scalar) -> tuple[str, str] | None:
        """The node and the outcome, if `term` compares those."""
        for name, other in (term.arguments, term.arguments[::-1]) if _equates(term) else ():
            if isinstance(name, str) and name in self._nodes:
                name = self._nodes.spelling(name)
                what = f"outcome of '{name}',"
                outcomes = Names(what[:-1], self._vocabulary.outcomes[name])
                if name not in self._numeric or (isinstance(other, str) and other in outcomes):
                    return name, outcomes[_position(outcomes, other, node)]
        return None


def _equates(term: Call) -> bool:
    return term.name in ("=", "!=")


def _position(names: Names, term: Term, node: Scalar) -> int:
    """Where the name that `term` spells stands. It may look like a number, or like a sum."""
    text = term if isinstance(term, str) else term_text(term)
    for at, name in enumerate(names if text not in names else ()):
        if caseless(name).replace(" ", "") == caseless(text).replace(" ", ""):
            return at
        if isinstance(term, float) and parse_number(name) == term:
            return at
    return names.index(text, node)


def _conjuncts(term: Term) -> Iterator[Term]:
    if isinstance(term, Call) and term.name == "and":
        for part in term.arguments:
            yield from _conjuncts(part)
    else:
        yield term


def _summands(term: Term, negated: bool = False) -> Iterator[Term]:
    if isinstance(term, Call) and term.name in ("+", "-"):
        yield from _summands(term.arguments[0], negated)
        yield from _summands(term.arguments[1], negated != (term.name == "-"))
    else:
        yield call("negate", term) if negated else term


def _tolerant(term: Term) -> Term:
    """With comparisons that see through rounding."""
    if not isinstance(term, Call):
        return term
    term = term._replace(arguments=tuple(map(_tolerant, term.arguments)))
    if term.name in COMPARISONS:
        return term._replace(function=Function(partial(_compare, term.name), 2, 2))
    return term


def _compare(operator: str, a: Value, b: Value) -> Array:
    """False where a node that it names is not on the path."""
    gap = np.subtract(a, b)
    equal = (np.abs(gap) < _ROUNDING * (np.abs(a) + np.abs(b))) | (a == b)
    holds = {"<": gap < 0, ">": gap > 0, "=": False, "!": ~np.isnan(gap)}[operator[0]] & ~equal
    return np.asarray(holds | (equal & (operator in ("<=", ">=", "=")))) * 1.0
