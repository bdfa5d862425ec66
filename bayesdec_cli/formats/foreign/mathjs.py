"""The variables and formulas of SilverDecisions, whose language is math.js, translated to ours.

`_MathJsParser` reads the grammar of "Expression syntax" in the manual of math.js, version 15, by
precedence climbing. It differs from ours in that `not` binds as tightly as a minus sign, `2x` is a
product, `c ? a : b` chooses, and `%` is either a remainder or a percentage. Calls named `()` and
`%` keep brackets and percentages in the term, as `a - 10%` is not `a - (10%)`. Matrices, units,
texts and bitwise operators are refused.

`Translator` then rewrites each term with our functions. math.js takes numbers within 1e-12 of each
other as equal when it compares or rounds them, so that floor(0.3 / 0.1) is 3. That allowance is
written into the translation wherever an operand comes from arithmetic.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from bayesdec_cli.core.algebra import call, value_of
from bayesdec_cli.core.errors import Limit, LimitError, Place, ProblemError
from bayesdec_cli.core.expression import Call, Term
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.formats.foreign.draft import Draft, Namer
from bayesdec_cli.formats.grammar import DEPTH, LENGTH, TokenStream, term_text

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


EXPANDED = Limit("terms in an expression, with its functions written out", 5_000)
# The defaults of math.js's `relTol` and `absTol`.
_RELATIVE, _ABSOLUTE = 1e-12, 1e-15
# math.js rounds a number's decimal digits; this factor lifts a half that binary left just short.
_LIFT = 1 + 1e-13
# Three of math.js's own, and those of SilverDecisions' package sd-random.
_RANDOM = {
    *("random", "randomInt", "pickRandom", "Uniform", "Exponential", "Normal", "Pareto", "Levy"),
    *("Weibull", "Triangular", "Trapezoidal", "LogNormal", "Gamma", "Loglogistic", "Erlang"),
    *("Bernoulli", "Binomial", "Geometric", "Poisson"),
}
_CONSTANTS: dict[str, Term] = {
    "e": call("exp", 1.0),
    "E": call("exp", 1.0),
    "pi": "pi",
    "PI": "pi",
    "tau": call("*", 2.0, "pi"),
    "true": 1.0,
    "false": 0.0,
}
# What means the same in both languages: by its name and count of arguments there, its name here.
_SAME = {
    **{(name, 1): name for name in ("exp", "log", "log10", "log2", "sqrt", "abs")},
    **{(name, 1): name for name in ("sin", "cos", "tan", "negate", "not")},
    **{(name, 2): name for name in ("+", "-", "*", "/", "^", "and", "or")},
    ("pow", 2): "^",
    ("subtract", 2): "-",
    ("divide", 2): "/",
    ("?", 3): "if",
}
_REPEATED = {"sum": "+", "add": "+", "prod": "*", "multiply": "*"}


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
    parser = _MathJsParser(statement.tokens, statement.text, place)
    term = parser.climb(0, 0)
    parser.take("end")
    return term


class _MathJsParser(TokenStream):
    def unexpected(self) -> ProblemError:
        text = self.tokens[-1][1]
        return self._refusal(f"{text!r} is not supported there" if text else "it ends too soon")

    def _refusal(self, cause: str, hint: str | None = None) -> ProblemError:
        return ProblemError(f"cannot translate '{self.shown}': {cause}", self.place, hint)

    def climb(self, least: int, depth: int) -> Term:
        left = self._implicit_product(depth)
        compared: Term | None = None
        while (power := _POWER.get(self.peek(), 0)) > least:
            operator = self.tokens.pop()[0]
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
                factor = Call(self.take("%"), (factor,))
            factors.append(factor)
        product, *others = factors
        for factor in others:
            product = Call("*", (product, factor))
        return product

    def _number_may_follow(self, last: Term) -> bool:
        bracketed = isinstance(last, Call) and last.name not in ("negate", "not", "^", "/", "%")
        return self.peek() == "number" and (bracketed or isinstance(last, str))

    def _signed(self, depth: int) -> Term:
        DEPTH.check(depth, self.place)
        if self.peek() in _SIGNS:
            sign = self.take(*_SIGNS)
            term = self._signed(depth + 1)
            return term if sign == "+" and isinstance(term, float) else Call(_SIGNS[sign], (term,))
        base = self._operand(depth)
        if self.peek() != "^":
            return base
        self.take("^")
        return Call("^", (base, self._signed(depth + 1)))

    def _operand(self, depth: int) -> Term:
        if self.peek() == "number":
            return self.number()
        if (text := self.take("name", "(")) == "(":
            inner = self.climb(0, depth)
            self.take(")")
            return Call("()", (inner,))
        if self.peek() != "(":
            return text
        return Call(text, tuple(self.arguments(partial(self.climb, 0, depth))))


def _is_number(term: Term) -> bool:
    if isinstance(term, Call) and term.name == "negate":
        term = term.arguments[0]
    return isinstance(term, float)


class MathjsFunction(NamedTuple):
    """A function of the file's own, which is written out wherever it is called."""

    arguments: list[str]
    body: Term
    scope: "Variables"


# What each name of the file stands for at some node: if it could not be translated, the reason.
Variables: TypeAlias = dict[str, Term | MathjsFunction | ProblemError]


class _RandomDraw(ProblemError):
    """A formula calls a random function, so only a saved value can stand for it."""


class Translator:
    """Each assignment becomes a parameter; one that shadows another gets a number."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.parameters: dict[str, Any] = {}
        self._values: dict[str, float] = {"pi": math.pi}
        # The parameters that are plain numbers, and so carry no error from arithmetic.
        self._plain: set[str] = set()
        self._name = Namer("{}_{}", ("rest", "and", "or", "not", "pi"))
        self._terms = 0

    def run(self, code: str, saved: Mapping[str, Any], outer: Variables) -> Variables:
        """The variables after `code`. `saved` holds the values that the file last had for them."""
        scope, drawn = dict(outer), set[str]()
        for statement in statements(code):
            name, arguments, formula = self._assignment(statement)
            if name in drawn:
                raise self._refusal(f"'{name}' is set again after its random draw, which is lost")
            try:
                # The arguments of a draw need no translation, and may have none.
                if arguments is None and _draws(formula, scope):
                    raise _RandomDraw(statement.text)
                body = parse(formula, self.draft.place)
                if arguments is not None:
                    scope[name] = MathjsFunction(arguments, body, scope)
                else:
                    scope[name] = self._declare(name, self._translated(body, scope))
            except _RandomDraw:
                if type(saved.get(name)) not in (int, float, bool):
                    message = f"'{statement.text}' is random, and the file saved no draw"
                    raise self._refusal(message) from None
                self.draft.remark(f"'{statement.text}' keeps the draw that the file saved")
                drawn.add(name)
                scope[name] = self._declare(name, float(saved[name]))
            except LimitError:
                raise
            except ProblemError as error:
                # It matters only if it is used.
                self.draft.remark(
                    f"the unused variable '{name}' is left out: {error.faults[0].message}"
                )
                scope[name] = error
        return scope

    def text(self, written: object, scope: Variables) -> str:
        """Our spelling of a payoff, a probability or a weight."""
        text = str(written).strip()
        return text if PLAIN.fullmatch(text) else term_text(self._field(text, scope))

    def value(self, written: object, scope: Variables) -> float:
        return float(value_of(self._field(str(written).strip(), scope), self._values))

    def _field(self, text: str, scope: Variables) -> Term:
        """SilverDecisions tries a field as a fraction before it takes it for a formula."""
        with suppress(ValueError, ZeroDivisionError, OverflowError):
            fraction = _fraction(text)
            return call("/", float(fraction.numerator), float(fraction.denominator))
        found = list(statements(text))
        if len(found) != 1:
            raise self._refusal(f"'{text}' is not one formula")
        return self._translated(parse(found[0], self.draft.place), scope)

    def _assignment(self, statement: Statement) -> tuple[str, list[str] | None, Statement]:
        """The name that is set, its arguments if it is a function, and the formula."""
        text, tokens = statement
        kinds = [token.kind for token in tokens]
        head = tokens[: kinds.index("=")] if kinds.count("=") == 1 else []
        if not re.fullmatch(r"name(\((name(,name)*)?\))?", "".join(kinds[: len(head)])):
            raise self._refusal(f"'{text}' is not an assignment to one name")
        name, *arguments = [token.text for token in head if token.kind == "name"]
        return name, arguments if head[1:] else None, Statement(text, tokens[len(head) + 1 :])

    def _declare(self, name: str, term: Term) -> str:
        parameter = self._name(name.replace("$", "_"))
        self.parameters[parameter] = term_text(term)
        self._values[parameter] = float(value_of(term, self._values))
        if self._is_plain(term):
            self._plain.add(parameter)
        return parameter

    def _is_plain(self, term: Term) -> bool:
        if isinstance(term, Call):
            return term.name == "negate" and self._is_plain(term.arguments[0])
        return isinstance(term, float) or term in self._plain

    def _translated(self, term: Term, scope: Variables) -> Term:
        self._terms = 0
        return self._term(term, scope, 0)

    def _term(self, term: Term, scope: Variables, depth: int) -> Term:
        self._count(1)
        DEPTH.check(depth, self.draft.place, "does a function call itself?")
        if isinstance(term, float):
            return term
        name = term.name if isinstance(term, Call) else term
        own = scope.get(name)
        if isinstance(own, ProblemError):
            raise own
        if not isinstance(term, Call):
            found = _CONSTANTS.get(name) if own is None else own
            if found is None or isinstance(found, MathjsFunction):
                raise self._refusal(f"unknown variable '{name}'")
            # An argument counts again wherever it is written out.
            self._count(_size(found) - 1)
            return found
        if own is None and name in _RANDOM:
            raise _RandomDraw(f"the function '{name}' is not supported here", self.draft.place)
        arguments = [self._term(argument, scope, depth + 1) for argument in term.arguments]
        if isinstance(own, MathjsFunction) and len(own.arguments) == len(arguments):
            inner = own.scope | dict(zip(own.arguments, arguments, strict=True))
            return self._term(own.body, inner, depth + 1)
        if own is not None:
            raise self._refusal(f"'{name}' is not a function of {len(arguments)} arguments")
        if name in ("+", "-") and isinstance(last := term.arguments[1], Call) and last.name == "%":
            # a - 10% is nine tenths of a.
            return call("*", arguments[0], call(name, 1.0, arguments[1]))
        if (name, len(arguments)) in _SAME:
            return call(_SAME[name, len(arguments)], *arguments)
        ours = self._spelt_out(name, arguments)
        self._count(_size(ours) - sum(map(_size, arguments)))
        return ours

    def _spelt_out(self, name: str, arguments: list[Term]) -> Term:
        """A function or operator that we lack, or that differs from ours of the same name."""
        match name, arguments:
            case "()", [x]:
                return x
            case "%", [x]:
                return call("/", x, 100.0)
            case "==" | "!=" | "<" | "<=" | ">" | ">=", [a, b]:
                return self._comparison(name.replace("==", "="), a, b)
            case "xor", [a, b]:
                return call("!=", call("not", a), call("not", b))
            case "floor" | "ceil" | "fix" | "round", [x]:
                return self._rounded(name, x)
            case "floor" | "ceil" | "fix" | "round", [x, places]:
                shift = call("^", 10.0, places)
                return call("/", self._rounded(name, call("*", x, shift)), shift)
            case "mod", [x, y]:
                left = call("-", x, call("*", y, self._rounded("floor", call("/", x, y))))
                return left if isinstance(y, float) and y else call("if", y, left, x)
            case "log", [x, base]:
                return call("/", call("log", x), call("log", base))
            case "square" | "cube", [x]:
                return call("^", x, 2.0 if name == "square" else 3.0)
            case "sign", [x]:
                return call("-", call(">", x, 0.0), call("<", x, 0.0))
            case "min" | "max", [x, *others]:
                return call(name, *arguments) if others else x
            case "mean", [_, *_]:
                return call("/", self._spelt_out("sum", arguments), float(len(arguments)))
            case _, [_, *_] if name in _REPEATED:
                DEPTH.check(len(arguments), self.draft.place)
                return reduce(partial(call, _REPEATED[name]), arguments)
        raise self._refusal(f"the function '{name}' is not supported here")

    def _comparison(self, sign: str, a: Term, b: Term) -> Term:
        if self._is_plain(a) and self._is_plain(b):
            return call(sign, a, b)
        if sign in ("=", "!="):
            return call("<" if sign == "=" else ">=", call("abs", call("-", a, b)), _allowance(b))
        return call(sign, a, call("+" if sign in ("<=", ">") else "-", b, _allowance(b)))

    def _rounded(self, name: str, x: Term) -> Term:
        if name == "fix":
            return call(
                "if", call(">", x, 0.0), self._rounded("floor", x), self._rounded("ceil", x)
            )
        if self._is_plain(x):
            return call(name, x)
        if name == "round":
            return call(name, call("*", x, _LIFT))
        # The allowance of a huge number exceeds 1, and must not carry it past a whole number.
        sign, limit, other = ("+", "min", "ceil") if name == "floor" else ("-", "max", "floor")
        return call(limit, call(name, call(sign, x, _allowance(x))), call(other, x))

    def _count(self, terms: int) -> None:
        self._terms += terms
        EXPANDED.check(self._terms, self.draft.place)

    def _refusal(self, message: str) -> ProblemError:
        return ProblemError(message, self.draft.place)


def _draws(formula: Statement, scope: Variables) -> bool:
    called = {name.text for name, after in pairwise(formula.tokens) if after.kind == "("}
    return not _RANDOM.isdisjoint(called - scope.keys())


def _allowance(x: Term) -> Term:
    """How far from `x` a number may lie and still equal it."""
    if isinstance(x, float):
        return float(f"{max(_RELATIVE * abs(x), _ABSOLUTE):.3g}")
    return call("max", call("*", _RELATIVE, call("abs", x)), _ABSOLUTE)


def _fraction(text: str) -> Fraction:
    """The forms of Fraction.js that are no formulas: `1 1/2`, `1:2`, and `0.1(6)` for a sixth."""
    if mixed := re.fullmatch(r"([-+]?)(?:(\d+) (?=\d+/)|(?=\d+:))(\d+)[/:](\d+)", text):
        sign, whole, above, below = mixed.groups()
        size = int(whole or 0) + Fraction(int(above), int(below))
    elif recurring := re.fullmatch(r"([-+]?)(\d*)\.(\d*)[('](\d+)[)']", text):
        sign, whole, fixed, cycle = recurring.groups()
        tail = Fraction(int(cycle), 10 ** len(cycle) - 1)
        size = (int(whole + fixed or 0) + tail) / 10 ** len(fixed)
    else:
        raise ValueError(text)
    return -size if sign == "-" else size


def _size(term: Term) -> int:
    return 1 + sum(map(_size, term.arguments)) if isinstance(term, Call) else 1
