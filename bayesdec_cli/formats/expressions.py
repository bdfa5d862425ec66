"""The scopes in which the names and the functions of an expression are looked up.

A `Scope` binds the names of a parsed term (see `grammar`). It writes the file's own functions out
where they are called, so that they see the names that hold there, and so that every method that
reads formulas, for their degree or their jumps, sees through them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from bayesdec_cli.core.algebra import simplified, size_and_height
from bayesdec_cli.core.errors import Limit, LimitError, Place, ProblemError, each
from bayesdec_cli.core.expression import (
    CONSTANTS,
    FUNCTIONS,
    OPERATORS,
    Call,
    Definition,
    Expression,
    Function,
    Number,
    Term,
)
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.numbers import parse_number, plain_numbers
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.grammar import COMPARISONS as COMPARISONS
from bayesdec_cli.formats.grammar import DEPTH, LOGIC, term_text
from bayesdec_cli.formats.grammar import NAME as NAME
from bayesdec_cli.formats.grammar import parse_term as parse_term
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode, implied, is_word

OPERATIONS = Limit("operations in an expression whose functions are written out", 50_000)
_SHORTEN = "give parts of it names under 'parameters'"

# Functions that are stated by others, whose jumps are then known. The factor in `round` carries
# 2.675, which is stored a little short of that, up to 2.68 as a spreadsheet does.
_WRITTEN_OUT = {
    "mod": Definition(("a", "b"), parse_term("a - b * floor(a / b)")),
    "round": Definition(
        ("x", "n"),
        parse_term("round(x * 10^n * 1.0000000000000004) * 10^max(-n, 0) / 10^max(n, 0)"),
    ),
}
# Those whose first argument is not a number.
_SUMS = ("sum", "product")
_SPECIAL = (*_SUMS, "cdf", "survival", "density", "hazard", "quantile")


class Scope:
    """The names, and the file's own functions, that an expression may use at some place.

    `compiled` collects the expressions that are read in this scope, or in one made from it. They
    become `Problem.formulas`.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        lookups: Mapping[str, Function | Definition] | None = None,
        compiled: list[Expression] | None = None,
    ) -> None:
        self.names = Names("name", dict.fromkeys(names))
        self.lookups = lookups or {}
        self.compiled = compiled
        self._own = Names("function", self.lookups)
        self._functions = {**FUNCTIONS, **self.lookups}
        # Within a function or a sum: its arguments or indices by caseless name, and how many sums.
        self._local: Mapping[str, Term] = {}
        self._indices = 0

    def only(self, names: Iterable[str]) -> "Scope":
        """With other names, and the same functions."""
        return Scope(names, self.lookups, self.compiled)

    def including(self, *names: str) -> "Scope":
        return self.only((*self.names, *names))

    def number(self, node: YamlNode) -> Number:
        """A float where the text names nothing, else an expression."""
        if type(node) is not Scalar or not node.text:
            raise node.expected("a number")
        plain = parse_number(node.text, node)
        if plain is not None:
            return plain
        expression = self.compile(parse_term(node.text, node), node)
        return expression if expression.names else float(expression({}))

    def expression(self, node: YamlNode) -> Expression:
        """An expression, even where it is a constant."""
        text = node.as_scalar("an expression").text
        number = self.number(node)
        return number if isinstance(number, Expression) else Expression(number, text, node)

    def numbers(self, nodes: Iterable[YamlNode]) -> list[Number]:
        nodes = list(nodes)
        return [*plain] if (plain := _all_plain(nodes)) else each(self.number, nodes)

    def numbers_by_key(self, fields: Mapping[str, YamlNode]) -> dict[str, Number]:
        return dict(zip(fields, self.numbers(fields.values()), strict=True))

    def size(self, node: YamlNode, what: str, least: int = 0) -> Number:
        """A count that may name parameters; a constant must be whole, and `least` or more."""
        number = self.number(node)
        return float(whole_number(node, what, least)) if isinstance(number, float) else number

    def probabilities(
        self, what: str, outcomes: Sequence[str], cells: Sequence[YamlNode], at: YamlNode
    ) -> ProbabilityRow:
        """A row from one cell for each outcome, of which one may be `rest`."""
        if plain := _all_plain(cells):
            return ProbabilityRow(what, outcomes, plain, at, cells)
        rest = [i for i, cell in enumerate(cells) if is_word(cell, "rest")]
        if len(rest) > 1:
            raise ProblemError(f"{what} has 'rest' more than once", cells[rest[1]])
        numbers: list[Number | None] = [
            *self.numbers(cell for i, cell in enumerate(cells) if i not in rest)
        ]
        if rest:
            numbers.insert(rest[0], None)
        return ProbabilityRow(what, outcomes, numbers, at, cells)

    def compile(self, term: Term, node: Scalar) -> Expression:
        """A parsed term, or a part of one, with its names and functions resolved."""
        expression = Expression(self._resolve(term, node), node.text, node)
        if expression.names and self.compiled is not None:
            self.compiled.append(expression)
        return expression

    def written_out(self, use: Call, place: Place) -> "tuple[Term, Scope] | None":
        """If `use` calls one of the file's own functions: its body, and the scope of that."""
        at = self._own.find(use.name)
        if at is None or not isinstance(own := self.lookups[self._own[at]], Definition):
            return None
        inner = self._called(own, use, place, 0)
        inner.compiled = self.compiled
        return own.body, inner

    def defines(self, function: str) -> bool:
        """Whether the file has a function or a table of that name."""
        return function in self._own

    def _with(self, local: Mapping[str, Term], indices: int = 0) -> "Scope":
        inner = copy(self)
        inner._local, inner._indices, inner.compiled = local, self._indices + indices, None
        return inner

    def _resolve(self, term: Term, place: Place, depth: int = 0) -> Term:
        if isinstance(term, str):
            return self._named(term, place)
        if not isinstance(term, Call):
            return term
        if depth > DEPTH.most:
            DEPTH.check(depth, place, _SHORTEN)
        name = term.name
        function = term.function or OPERATORS.get(name) or self._functions.get(name)
        if function is None:
            known = self._own if name in self._own else self._every_function()
            name = known.spelling(name, place)
            function = self._functions.get(name) or _WRITTEN_OUT.get(name)
        if name == "round" and len(term.arguments) > 1:
            function = _WRITTEN_OUT[name]
        if function is None:
            special = term._replace(name=name)
            read = self._sum if name in _SUMS else self._query
            return _within_limits(read(special, place, depth), place)
        if isinstance(function, Definition):
            return self._expanded(function, term._replace(name=name), place, depth)
        _check_arguments(name, term, function.least, function.most, place)
        arguments = tuple([self._resolve(a, place, depth + 1) for a in term.arguments])
        found = Call(name, arguments, (), function)
        return simplified(found) if self._local else found

    def _every_function(self) -> Names:
        return Names("function", dict.fromkeys([*self._functions, *_WRITTEN_OUT, *_SPECIAL]))

    def _named(self, name: str, place: Place) -> Term:
        if self._local and caseless(name) in self._local:
            return self._local[caseless(name)]
        if name not in self.names and name.lower() in CONSTANTS:
            return CONSTANTS[name.lower()]
        if name not in self.names and name in self._own:
            raise ProblemError(f"'{name}' is a function", place, f"call it, as in {name}(...)")
        if not self.names:
            hint = "a number is due here; a name must be declared under 'parameters'"
            raise ProblemError(f"unknown name '{name}'", place, hint)
        return self.names.spelling(name, place)

    def _called(self, own: Definition, use: Call, place: Place, depth: int) -> "Scope":
        """The scope of a function's body, which sees its own arguments and not its caller's."""
        _check_arguments(use.name, use, len(own.arguments), len(own.arguments), place)
        given = [self._resolve(argument, place, depth + 1) for argument in use.arguments]
        return self._with(dict(zip(map(caseless, own.arguments), given, strict=True)))

    def _expanded(self, own: Definition, use: Call, place: Place, depth: int) -> Term:
        inner = self._called(own, use, place, depth)
        try:
            body = inner._resolve(own.body, own.place or place, depth + 1)
        except ProblemError as error:
            if isinstance(error, LimitError) or not own.place or not place.line:
                raise
            fault = error.faults[0]
            message = f"{fault.message}, in {use.name} as line {place.line} calls it"
            known = fault.place is not own.place
            raise error if known else ProblemError(message, own.place, fault.hint) from None
        return _within_limits(body, place)

    def _sum(self, use: Call, place: Place, depth: int) -> Term:
        from bayesdec_cli.core.sums import index_name, indexed_sum

        if len(use.arguments) != 4 or use.keywords or not isinstance(use.arguments[0], str):
            hint = f"write {use.name}(t, 1, 20, EXPRESSION), where t runs from 1 to 20"
            raise ProblemError(f"{use.name} takes a name, two limits and a term", place, hint)
        name, *limits, body = use.arguments
        first, last = (self._resolve(limit, place, depth + 1) for limit in limits)
        index = index_name(self._indices)
        inner = self._with({**self._local, caseless(str(name)): index}, indices=1)
        body = _within_limits(inner._resolve(body, place, depth + 1), place)
        return indexed_sum(use.name, index, first, last, body, place)

    def _query(self, use: Call, place: Place, depth: int) -> Term:
        """`cdf(D, x)` and its kin. Only a problem that has one is to import the distributions."""
        from bayesdec_cli.distributions.queries import distribution_call
        from bayesdec_cli.formats.distributions import formula_of

        if len(use.arguments) != 2 or use.keywords:
            hint = f"as in {use.name}(weibull(1.5, 10), {0.9 if use.name == 'quantile' else 5})"
            raise ProblemError(f"{use.name} takes a distribution and a number", place, hint)
        node = implied(term_text(use.arguments[0]), place)
        formula = formula_of(use.arguments[0], node, self._with(self._local))
        at = self._resolve(use.arguments[1], place, depth + 1)
        return simplified(distribution_call(use.name, formula, at))


def _check_arguments(name: str, use: Call, least: int, most: float, place: Place) -> None:
    if use.keywords:
        raise ProblemError(f"{name} takes no named arguments", place, "compare with ==")
    count = len(use.arguments)
    if not least <= count <= most:
        few = count < least
        bound = "" if least == most else "at least " if few else "at most "
        due = int(least if few else most)
        plural = "" if due == 1 else "s"
        raise ProblemError(f"{name} takes {bound}{due} argument{plural}, not {count}", place)


def _within_limits(term: Term, place: Place) -> Term:
    """The term, unless writing out its functions has made it too large."""
    size, height = size_and_height(term)
    OPERATIONS.check(size, place, _SHORTEN)
    DEPTH.check(height, place, _SHORTEN)
    return term


def require_condition(claim: Expression, hint: str) -> Expression:
    """The expression, if it is a comparison or is made of them."""
    if not isinstance(claim.term, Call) or claim.term.name not in (*COMPARISONS, *LOGIC):
        raise ProblemError(f"'{claim.text}' is neither true nor false", claim.place, hint)
    return claim


def require_name(key: Scalar, what: str, reserved: Sequence[str]) -> None:
    """Refuse a new name that an expression could not use."""
    if not re.fullmatch(NAME, key.text) or key.text.lower() in reserved:
        hint = f"use letters, digits and _, and none of: {', '.join(reserved)}"
        raise ProblemError(f"'{key.text}' cannot name {what}", key, hint)


def _all_plain(nodes: Sequence[YamlNode]) -> list[float] | None:
    return plain_numbers([node.text if type(node) is Scalar else "" for node in nodes])


_NO_NAMES = Scope()


def constant(node: YamlNode) -> float:
    """A number that shapes the problem, and so cannot name a parameter."""
    number = _NO_NAMES.number(node)
    assert not isinstance(number, Expression)
    return number


def whole_number(node: YamlNode, what: str, least: int = 0) -> int:
    value = constant(node)
    if not value.is_integer() or value < least:
        raise ProblemError(f"{what} must be a whole number, {least} or more", node)
    return int(value)
