"""The grammar of expressions: text to terms, by precedence climbing. Nothing is ever `eval`ed.

Numbers and expressions, read against the names that they may use.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from bayesdec_cli.core.errors import Faults, Limit, Place, ProblemError
from bayesdec_cli.core.expression import (
    CONSTANTS,
    FUNCTIONS,
    OPERATORS,
    Call,
    Expression,
    Function,
    Number,
    Term,
)
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import MINUS_SIGNS, parse_number, plain_numbers
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode, expected, scalar

DEPTH = Limit("levels of brackets and operators in an expression", 200)
LENGTH = Limit("characters in an expression", 20_000)

NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = (
    r"(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+|\s*%)?)"
    rf"|(?P<name>{NAME})|`(?P<quoted>[^`]+)`|(?P<symbol>\*\*|[<>=!]=|<>|\S)"
)
_SYNONYMS = {"**": "^", "==": "=", "<>": "!=", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*"}
COMPARISONS = ("<", "<=", ">", ">=", "=", "!=")
_NOT, _COMPARE, _NEGATE = 3, 4, 7
_POWER = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "^": 8}
_POWER |= dict.fromkeys(COMPARISONS, _COMPARE)
# A run of one power, as in a + b - c, is bracketed in groups of this many, and so is a run of
# groups. Its height then grows as the logarithm of its length.
_GROUP = 32
_INVERSES = {"-": "+", "/": "*"}
_HINTS = {
    ",": "in an expression, write numbers without commas: 1000, 0.6",
    ":": "write a ratio as 3/20, and a time in one unit",
    "%": "% goes straight after a number, and means per cent",
} | dict.fromkeys("$€£¥", "leave the currency out, and name it under 'unit'")


def parse_term(text: str, place: Place | None = None) -> Term:
    """The term that `text` spells, with its names as written. `a < x < b` becomes an `and`."""
    LENGTH.check(len(text), place)
    parser = _Parser(text, place)
    term, _ = parser.climb(0, 0)
    parser.take("end")
    return term


class _Operand(NamedTuple):
    """A term of a run, with the operator before it."""

    operator: str
    term: Term
    height: int


def _comparisons(run: list[_Operand]) -> list[_Operand]:
    """`a < b < c` as `a < b and b < c`."""
    return [
        _Operand("and", Call(b.operator, (a.term, b.term)), max(a.height, b.height) + 1)
        for a, b in pairwise(run)
    ]


def _joined(run: list[_Operand]) -> _Operand:
    """A run as one term, from the left, under the operator that it starts with."""
    if len(run) > _GROUP:
        return _joined([_joined(run[at : at + _GROUP]) for at in range(0, len(run), _GROUP)])
    lead, term, height = run[0]
    if lead in _INVERSES:
        term = Call("negate", (term,)) if lead == "-" else Call("/", (1.0, term))
        lead, height = _INVERSES[lead], height + 1
    for operator, right, other in run[1:]:
        term, height = Call(operator, (term, right)), max(height, other) + 1
    return _Operand(lead, term, height)


class _Parser:
    """Methods give a term with its height, since later walks over a term recurse."""

    def __init__(self, text: str, place: Place | None) -> None:
        self.text = text
        self.place = place
        found = re.finditer(_TOKEN, text.translate(MINUS_SIGNS))
        self.tokens = [("end", ""), *reversed([_token(match) for match in found])]

    def peek(self, ahead: int = 1) -> str:
        return self.tokens[-ahead][0]

    def take(self, kind: str) -> str:
        if self.peek() != kind:
            raise self.unexpected()
        return self.tokens.pop()[1]

    def unexpected(self) -> ProblemError:
        kind, found = self.tokens[-1]
        shown = self.text if len(self.text) < 70 else self.text[:67] + "..."
        if kind == "end":
            unclosed = self.text.count("(") > self.text.count(")")
            hint = 'inside {} or [], quote an expression with commas: "max(a, b)"'
            cause = "a parenthesis is not closed" if unclosed else "it ends too soon"
        else:
            unclosed, cause = True, f"unexpected '{found}'"
            hint = _HINTS.get(kind, "expected a number, or an expression such as 2 * price")
        message = f"cannot read '{shown}': {cause}"
        return ProblemError(message, self.place, hint if unclosed else None)

    def climb(self, least: int, depth: int) -> tuple[Term, int]:
        DEPTH.check(depth, self.place)
        left, height = self.operand(depth)
        while (power := _POWER.get(self.peek(), 0)) > least:
            run = [_Operand("", left, height)]
            while _POWER.get(self.peek()) == power:
                operator = self.tokens.pop()[0]
                run.append(_Operand(operator, *self.climb(power - (operator == "^"), depth + 1)))
            _, left, height = _joined(_comparisons(run) if power == _COMPARE else run)
            DEPTH.check(height, self.place, "give parts of it names under 'parameters'")
        return left, height

    def operand(self, depth: int) -> tuple[Term, int]:
        kind = self.peek()
        if kind not in ("number", "name", "(", "-", "+", "not"):
            raise self.unexpected()
        text = self.take(kind)
        if kind == "number":
            number = parse_number(text, self.place)
            assert number is not None
            return number, 0
        if kind == "name":
            return self.call(text, depth) if self.peek() == "(" else (text, 0)
        term, height = self.climb({"(": 0, "not": _NOT}.get(kind, _NEGATE), depth + 1)
        if kind == "(":
            self.take(")")
        elif kind != "+":
            term = Call("not" if kind == "not" else "negate", (term,))
        return term, height + 1

    def call(self, name: str, depth: int) -> tuple[Term, int]:
        self.take("(")
        arguments: list[Term] = []
        keywords: list[tuple[str, Term]] = []
        tallest = 0
        while self.peek() != ")":
            if arguments or keywords:
                self.take(",")
            # In if(a = 1, ...) the sign compares; it does not name an argument.
            named = self.peek() == "name" and self.tokens[-2] == ("=", "=") and name.lower() != "if"
            if named:
                key = self.take("name")
                self.take("=")
            term, height = self.climb(0, depth + 1)
            tallest = max(tallest, height)
            if named:
                keywords.append((key, term))
            else:
                arguments.append(term)
        self.take(")")
        return Call(name, tuple(arguments), tuple(keywords)), tallest + 1


def _token(match: re.Match[str]) -> tuple[str, str]:
    group = match.lastgroup or ""
    text = match[group]
    if group == "symbol":
        return _SYNONYMS.get(text, text), text
    if group == "name" and text.lower() in ("and", "or", "not"):
        return text.lower(), text
    return ("number" if group == "number" else "name"), text


def term_text(term: Term, least: int = 0) -> str:
    """The text that parses to `term`, in brackets if its operator binds less than `least`."""
    if not isinstance(term, Call):
        return term if isinstance(term, str) else repr(term).removesuffix(".0")
    if term.name in ("negate", "not"):
        sign, power = ("-", _NEGATE) if term.name == "negate" else ("not ", _NOT)
        text = sign + term_text(term.arguments[0], power)
    elif power := _POWER.get(term.name, 0):
        left, right = term.arguments
        chains = term.name != "^" and power != _COMPARE
        sign = {"^": "^", "=": " == "}.get(term.name, f" {term.name} ")
        text = term_text(left, power + (not chains)) + sign + term_text(right, power + 1)
    else:
        return f"{term.name}({', '.join(map(term_text, term.arguments))})"
    return f"({text})" if power < least else text


class Scope:
    """The names, and the file's own lookup tables, that an expression may use at some place."""

    def __init__(
        self, names: Iterable[str] = (), lookups: Mapping[str, Function] | None = None
    ) -> None:
        self.names = Names("name", dict.fromkeys(names))
        self.lookups = lookups or {}
        self._functions = FUNCTIONS | dict(self.lookups)

    def including(self, *names: str) -> "Scope":
        return Scope((*self.names, *names), self.lookups)

    def number(self, node: YamlNode) -> Number:
        """A float where the text names nothing, else an expression."""
        if type(node) is not Scalar or not node.text:
            raise expected("a number", node)
        plain = parse_number(node.text, node)
        if plain is not None:
            return plain
        expression = self.compile(parse_term(node.text, node), node)
        return expression if expression.names else float(expression({}))

    def expression(self, node: YamlNode) -> Expression:
        """An expression, even where it is a constant."""
        text = scalar(node, "an expression").text
        number = self.number(node)
        return number if isinstance(number, Expression) else Expression(number, text, node)

    def numbers(self, nodes: Iterable[YamlNode]) -> list[Number]:
        nodes = list(nodes)
        return [*plain] if (plain := _all_plain(nodes)) else self._each_number(nodes)

    def _each_number(self, nodes: list[YamlNode]) -> list[Number]:
        faults = Faults()
        found = []
        for node in nodes:
            try:
                found.append(self.number(node))
            except ProblemError as error:
                faults.found += error.faults
        faults.check()
        return found

    def probabilities(
        self, what: str, outcomes: Sequence[str], cells: Sequence[YamlNode], at: YamlNode
    ) -> ProbabilityRow:
        """A row from one cell for each outcome, of which one may be `rest`."""
        if plain := _all_plain(cells):
            return ProbabilityRow(what, outcomes, plain, at, cells)
        rest = [i for i, cell in enumerate(cells) if is_rest(cell)]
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
        return Expression(self._resolve(term, node), node.text, node)

    def _resolve(self, term: Term, place: Place) -> Term:
        if isinstance(term, str):
            if term not in self.names and term.lower() in CONSTANTS:
                return CONSTANTS[term.lower()]
            if not self.names:
                hint = "a number is due here; a name must be declared under 'parameters'"
                raise ProblemError(f"unknown name '{term}'", place, hint)
            return self.names.spelling(term, place)
        if not isinstance(term, Call):
            return term
        name = term.name
        if name not in OPERATORS and name not in self._functions:
            name = Names("function", self._functions).spelling(name, place)
        function = OPERATORS.get(name) or self._functions[name]
        if term.keywords:
            raise ProblemError(f"{name} takes no named arguments", place, "compare with ==")
        count = len(term.arguments)
        if not function.least <= count <= function.most:
            few = count < function.least
            bound = "" if function.least == function.most else "at least " if few else "at most "
            due = int(function.least if few else function.most)
            plural = "" if due == 1 else "s"
            raise ProblemError(f"{name} takes {bound}{due} argument{plural}, not {count}", place)
        return Call(name, tuple([self._resolve(a, place) for a in term.arguments]), (), function)


def is_rest(node: YamlNode) -> bool:
    return type(node) is Scalar and node.text.lower() == "rest"


def _all_plain(nodes: Sequence[YamlNode]) -> list[float] | None:
    return plain_numbers([node.text if type(node) is Scalar else "" for node in nodes])


_NO_NAMES = Scope()


def constant(node: YamlNode) -> float:
    """A number that shapes the problem, and so cannot name a parameter."""
    number = _NO_NAMES.number(node)
    assert not isinstance(number, Expression)
    return number


def whole(node: YamlNode, what: str, least: int = 0) -> int:
    value = constant(node)
    if not value.is_integer() or value < least:
        raise ProblemError(f"{what} must be a whole number, {least} or more", node)
    return int(value)
