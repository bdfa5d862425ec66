"""The grammar of expressions.

`parse_term` turns text into a `Term` by precedence climbing (Richards and Whitby-Strevens, 1979),
and `term_text` turns it back. From the loosest, the operators are `or`, `and`, `not`, comparisons,
`+ -`, `* /`, a minus sign and `^`. Nothing is ever `eval`ed.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.expression import Call, Term
from bayesdec_cli.core.numbers import MINUS_SIGNS, parse_number

T = TypeVar("T")

DEPTH = Limit("levels of brackets and operators in an expression", 200)
LENGTH = Limit("characters in an expression", 20_000)

NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = (
    r"(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+|\s*%)?)"
    rf"|(?P<name>{NAME})|`(?P<quoted>[^`]+)`|(?P<symbol>\*\*|[<>=!]=|<>|\S)"
)
_SYNONYMS = {"**": "^", "==": "=", "<>": "!=", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*"}
LOGIC = ("and", "or", "not")
COMPARISONS = ("<", "<=", ">", ">=", "=", "!=")
# Binding powers: the higher, the tighter.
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
    tokens = [_token(match) for match in re.finditer(_TOKEN, text.translate(MINUS_SIGNS))]
    parser = _Parser(tokens, text, place)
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


class TokenStream(ABC):
    """The tokens of a text as (kind, text), for a parser to look at and take, one by one."""

    def __init__(self, tokens: Sequence[tuple[str, str]], text: str, place: Place | None) -> None:
        self.text, self.place = text, place
        self.shown = text if len(text) < 70 else text[:67] + "..."
        # Reversed, so that taking one is cheap; the ends let a parser look three ahead.
        self.tokens = [*[("end", "")] * 3, *reversed(tokens)]

    def peek(self, ahead: int = 1) -> str:
        """The kind of the next token, or of a later one."""
        return self.tokens[-ahead][0]

    def take(self, *kinds: str) -> str:
        """The text of the next token, which must be of one of these kinds."""
        if self.peek() not in kinds:
            raise self.unexpected()
        return self.tokens.pop()[1]

    def number(self) -> float:
        number = parse_number(self.take("number"), self.place)
        assert number is not None
        return number

    def arguments(self, argument: Callable[[], T]) -> list[T]:
        """Those of a call, between brackets and commas."""
        self.take("(")
        found: list[T] = []
        while self.peek() != ")":
            if found:
                self.take(",")
            found.append(argument())
        self.take(")")
        return found

    @abstractmethod
    def unexpected(self) -> ProblemError:
        """The error for the next token."""


class _Parser(TokenStream):
    """Methods give a term with its height, since later walks over a term recurse."""

    def unexpected(self) -> ProblemError:
        kind, found = self.tokens[-1]
        if kind == "end":
            unclosed = self.text.count("(") > self.text.count(")")
            hint = 'inside {} or [], quote an expression with commas: "max(a, b)"'
            cause = "a parenthesis is not closed" if unclosed else "it ends too soon"
        else:
            unclosed, cause = True, f"unexpected '{found}'"
            hint = _HINTS.get(kind, "expected a number, or an expression such as 2 * price")
        message = f"cannot read '{self.shown}': {cause}"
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
        if kind == "number":
            return self.number(), 0
        text = self.take("name", "(", "-", "+", "not")
        if kind == "name":
            return self.call(text, depth) if self.peek() == "(" else (text, 0)
        term, height = self.climb({"(": 0, "not": _NOT}.get(kind, _NEGATE), depth + 1)
        if kind == "(":
            self.take(")")
        elif kind != "+":
            term = Call("not" if kind == "not" else "negate", (term,))
        return term, height + 1

    def call(self, name: str, depth: int) -> tuple[Term, int]:
        def argument() -> tuple[str | None, Term, int]:
            key = None
            # In if(a = 1, ...) the sign compares; it does not name an argument.
            if self.peek() == "name" and self.tokens[-2] == ("=", "=") and name.lower() != "if":
                key = self.take("name")
                self.take("=")
            return key, *self.climb(0, depth + 1)

        found = self.arguments(argument)
        positional = tuple(term for key, term, _ in found if key is None)
        keywords = tuple((key, term) for key, term, _ in found if key is not None)
        return Call(name, positional, keywords), max((one[2] for one in found), default=0) + 1


def _token(match: re.Match[str]) -> tuple[str, str]:
    group = match.lastgroup or ""
    text = match[group]
    if group == "symbol":
        return _SYNONYMS.get(text, text), text
    if group == "name" and text.lower() in LOGIC:
        return text.lower(), text
    return ("number" if group == "number" else "name"), text


def level_of(key: str) -> float | None:
    """The probability that an argument such as `p2.5` stands for."""
    found = re.fullmatch(r"[pP]([0-9]+(?:\.[0-9]+)?)", "p50" if key.lower() == "median" else key)
    return float(found[1]) / 100 if found else None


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
        named = (f"{key}={term_text(value)}" for key, value in term.keywords)
        return f"{term.name}({', '.join([*map(term_text, term.arguments), *named])})"
    return f"({text})" if power < least else text
