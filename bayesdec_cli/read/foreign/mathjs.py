"""The variables and expressions of SilverDecisions, whose language is math.js, as ours."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.expression import Call, Term
from bayesdec_cli.model.functions import FUNCTIONS, OPERATORS
from bayesdec_cli.model.numbers import PLAIN
from bayesdec_cli.read.foreign.draft import Draft, Namer
from bayesdec_cli.read.terms import DEPTH, parse_term, term_text

EXPANDED = Limit("terms in an expression, with its functions written out", 5_000)

_STATEMENT = r"([^\W\d]\w*)\s*(?:\(([\w\s,]*)\))?\s*=(?!=)(.+)"
_RANDOM = (
    r"\b(random|randomInt|pickRandom|Uniform|Exponential|Normal|Pareto|Levy|Triangular|Trapezoidal)"
    r"\s*\("
)
_CONSTANTS: dict[str, Term] = {
    "e": Call("exp", (1.0,)),
    "E": Call("exp", (1.0,)),
    "pi": "pi",
    "PI": "pi",
    "true": 1.0,
    "false": 0.0,
}


class Definition(NamedTuple):
    """A function of the file's own, which is written out wherever it is called."""

    arguments: list[str]
    body: Term
    scope: "Variables"


# What each name of the file stands for at some node.
Variables: TypeAlias = dict[str, Term | Definition]


class Translator:
    """Each assignment becomes a parameter; one that shadows another gets a number."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.parameters: dict[str, Any] = {}
        self._name = Namer("{}_{}", ("rest", "and", "or", "not", "pi"))
        self._terms = 0

    def run(self, code: str, saved: Mapping[str, Any], outer: Variables) -> Variables:
        """The variables after `code`. `saved` holds the values that the file last had for them."""
        scope = dict(outer)
        statements = [s for line in code.splitlines() for s in _uncommented(line).split(";")]
        drawn = set()
        for statement in filter(None, map(str.strip, statements)):
            if not (match := re.fullmatch(_STATEMENT, statement)):
                raise self._refusal(f"'{statement}' is not an assignment")
            name, arguments, text = match.groups()
            if name in drawn:
                raise self._refusal(f"'{name}' is set again after its random draw, which is lost")
            if arguments is not None:
                names = arguments.replace(",", " ").split()
                scope[name] = Definition(names, parse_term(text.strip(), self.draft.place), scope)
                continue
            if re.search(_RANDOM, text):
                if type(saved.get(name)) not in (int, float):
                    raise self._refusal(f"'{statement}' is random, and the file saved no draw")
                self.draft.remark(f"{statement} keeps the draw that the file saved")
                drawn.add(name)
                value = repr(saved[name])
            else:
                value = self.text(text, scope)
            scope[name] = parameter = self._name(name)
            self.parameters[parameter] = value
        return scope

    def text(self, written: object, scope: Variables) -> str:
        """Our spelling of an expression: the file's own, unless a name or a function changes."""
        text = " ".join(_uncommented(str(written)).split())
        if PLAIN.fullmatch(text):
            return text
        term = parse_term(text, self.draft.place)
        self._terms = 0
        ours = self._term(term, scope, 0)
        return text if ours == term else term_text(ours)

    def _term(self, term: Term, scope: Variables, depth: int) -> Term:
        self._terms += 1
        EXPANDED.check(self._terms, self.draft.place)
        DEPTH.check(depth, self.draft.place, "does a function call itself?")
        if isinstance(term, str):
            found = scope.get(term, _CONSTANTS.get(term))
            if found is None or isinstance(found, Definition):
                raise self._refusal(f"unknown variable '{term}'")
            # An argument counts again wherever it is written out.
            self._terms += _size(found) - 1
            return found
        if not isinstance(term, Call):
            return term
        arguments = tuple(self._term(argument, scope, depth + 1) for argument in term.arguments)
        own = scope.get(term.name)
        if isinstance(own, Definition) and len(own.arguments) == len(arguments):
            inner = own.scope | dict(zip(own.arguments, arguments, strict=True))
            return self._term(own.body, inner, depth + 1)
        match term.name, arguments:
            case "pow", (_, _):
                return Call("^", arguments)
            case "log", (value, base):
                return Call("/", (Call("log", (value,)), Call("log", (base,))))
            case name, _ if (name in OPERATORS or name in FUNCTIONS) and not term.keywords:
                return term._replace(arguments=arguments)
        raise self._refusal(f"the function '{term.name}' is not supported here")

    def _refusal(self, message: str) -> ProblemError:
        return ProblemError(message, self.draft.place)


def _uncommented(text: str) -> str:
    return text.partition("#")[0]


def _size(term: Term) -> int:
    return 1 + sum(map(_size, term.arguments)) if isinstance(term, Call) else 1
