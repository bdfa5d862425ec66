"""The grammar of math.js, in which SilverDecisions' formulas are written, by precedence climbing.

It follows "Expression syntax" in the manual of math.js, version 15. It differs from ours in that
`not` binds as tightly as a minus sign, `2x` is a product, `c ? a : b` chooses, and `%` is either a
remainder or a percentage. Calls named `()` and `%` keep brackets and percentages in the term, as
`a - 10%` is not `a - (10%)`. Matrices, units, texts and bitwise operators are refused.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.expression import Call, Term
from bayesdec_cli.model.numbers import parse_number
from bayesdec_cli.read.terms import DEPTH, LENGTH

_TOKEN = (
    r"#[^\n]*|(?P<number>(?:[0-9]+(?:\.(?![*/^])[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"(?P<radix>(?<=\b0)[box][0-9a-fA-F]+)?|(?P<name>(?:[^\W\d]|\$)[\w$]*)"
    r"""|(?P<symbol>"[^"\n]*"|(?<![\w)\]])'[^'\n]*'|[<>=!]=|<<|>>|\.[*/^]|\n|\S)"""
)
_WORDS = ("and", "or", "xor", "not", "mod", "to", "in")
_SYNONYMS = {".*": "*", "./": "/", ".^": "^"}
_CHOICE, _COMPARE = 1, 5
_POWER = {"?": _CHOICE, "or": 2, "xor": 3, "and": 4, "+": 6, "-": 6}
_POWER |= dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], _COMPARE)
_POWER |= dict.fromkeys(["*", "/", "%", "mod"], 7)
_SIGNS = {"-": "negate", "+": "()", "not": "not"}
# A line that ends in one of these goes on.
_UNFINISHED = {*_POWER, "=", ":", "^", "not"} - {"%"}


class Token(NamedTuple):
    """`kind` is `number`, `name`, or the symbol itself."""

    kind: str
    text: str


class Statement(NamedTuple):
    text: str
    tokens: list[Token]


def statements(code: str) -> Iterator[Statement]:
    """The parts between semicolons and the ends of lines, except inside brackets."""
    tokens, level, start, end = list[Token](), 0, 0, 0
    for match in re.finditer(_TOKEN, code):
        if not (group := match.lastgroup):
            continue
        text = match[0]
        kind = _SYNONYMS.get(text, text) if group == "symbol" or text in _WORDS else group
        level += (kind in ("(", "[", "{")) - (kind in (")", "]", "}"))
        if kind == "\n" and (level or (tokens and tokens[-1].kind in _UNFINISHED)):
            continue
        if kind not in ("\n", ";") or level:
            start, end = start if tokens else match.start(), match.end()
            tokens.append(Token(kind, text))
        elif tokens:
            yield Statement(" ".join(code[start:end].split()), tokens)
            tokens = []
    if tokens:
        yield Statement(" ".join(code[start:end].split()), tokens)


def parse(statement: Statement, place: Place) -> Term:
    """The term that the statement's tokens spell."""
    LENGTH.check(len(statement.text), place)
    parser = _Parser(statement, place)
    term = parser.climb(0, 0)
    parser.take("end")
    return term


class _Parser:
    def __init__(self, statement: Statement, place: Place) -> None:
        self._text, self._place = statement.text, place
        self._tokens = [*[Token("end", "")] * 3, *reversed(statement.tokens)]

    def peek(self, ahead: int = 1) -> str:
        return self._tokens[-ahead].kind

    def take(self, *kinds: str) -> Token:
        if (token := self._tokens[-1]).kind in kinds:
            return self._tokens.pop()
        raise self._refusal(
            f"{token.text!r} is not supported there" if token.text else "it ends too soon"
        )

    def _refusal(self, cause: str, hint: str | None = None) -> ProblemError:
        shown = self._text if len(self._text) < 70 else self._text[:67] + "..."
        return ProblemError(f"cannot translate '{shown}': {cause}", self._place, hint)

    def climb(self, least: int, depth: int) -> Term:
        left = self._implicit_product(depth)
        compared: Term | None = None
        while (power := _POWER.get(self.peek(), 0)) > least:
            operator = self._tokens.pop().kind
            if power == _CHOICE:
                then = self.climb(0, depth + 1)
                self.take(":")
                return Call("?", (left, then, self.climb(0, depth + 1)))
            right = self.climb(power, depth + 1)
            if power == _COMPARE and compared is not None:
                left = Call("and", (left, Call(operator, (compared, right))))
            else:
                left = Call("mod" if operator == "%" else operator, (left, right))
            compared = right if power == _COMPARE else None
        return left

    def _implicit_product(self, depth: int) -> Term:
        """It binds more tightly than `/`, except that `1/2 x` is half of x."""
        factors: list[Term] = []
        while not factors or self.peek() in ("name", "(") or self._number_may_follow(factors[-1]):
            factor = self._signed(depth + 1)
            ahead = [self.peek(at) for at in (1, 2, 3)]
            if _is_number(factor) and ahead[:2] == ["/", "number"] and ahead[2] in ("name", "("):
                self.take("/")
                factor = Call("/", (factor, self._operand(depth)))
            elif ahead[0] == "%" and ahead[1] in ("+", "-"):
                cause = f"versions of math.js disagree on '% {ahead[1]}'"
                raise self._refusal(cause, "put the percentage in brackets, or write mod(a, b)")
            elif ahead[0] == "%" and ahead[1] not in ("number", "name", "(", "not"):
                factor = Call(self.take("%").kind, (factor,))
            factors.append(factor)
        product, *others = factors
        for factor in others:
            product = Call("*", (product, factor))
        return product

    def _number_may_follow(self, last: Term) -> bool:
        bracketed = isinstance(last, Call) and last.name not in ("negate", "not", "^", "/", "%")
        return self.peek() == "number" and (bracketed or isinstance(last, str))

    def _signed(self, depth: int) -> Term:
        DEPTH.check(depth, self._place)
        if self.peek() in _SIGNS:
            sign = self.take(*_SIGNS).kind
            term = self._signed(depth + 1)
            return term if sign == "+" and isinstance(term, float) else Call(_SIGNS[sign], (term,))
        base = self._operand(depth)
        if self.peek() != "^":
            return base
        self.take("^")
        return Call("^", (base, self._signed(depth + 1)))

    def _operand(self, depth: int) -> Term:
        kind, text = self.take("number", "name", "(")
        if kind == "number":
            number = parse_number(text, self._place)
            assert number is not None
            return number
        if kind == "(":
            inner = self.climb(0, depth)
            self.take(")")
            return Call("()", (inner,))
        if self.peek() != "(":
            return text
        self.take("(")
        arguments: list[Term] = []
        while self.peek() != ")":
            if arguments:
                self.take(",")
            arguments.append(self.climb(0, depth))
        self.take(")")
        return Call(text, tuple(arguments))


def _is_number(term: Term) -> bool:
    if isinstance(term, Call) and term.name == "negate":
        term = term.arguments[0]
    return isinstance(term, float)
