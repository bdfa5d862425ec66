"""Numbers and expressions, read against the names that they may use."""

from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Items

from bayesdec_cli.model.errors import Faults, Place, ProblemError
from bayesdec_cli.model.expression import Call, Expression, Number, Term
from bayesdec_cli.model.functions import CONSTANTS, FUNCTIONS, OPERATORS, Function
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.numbers import parse_number, plain_numbers
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.read.nodes import Node, Scalar
from bayesdec_cli.read.shapes import expected, scalar
from bayesdec_cli.read.terms import parse_term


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

    def number(self, node: Node) -> Number:
        """A float where the text names nothing, else an expression."""
        if type(node) is not Scalar or not node.text:
            raise expected("a number", node)
        plain = parse_number(node.text, node)
        if plain is not None:
            return plain
        expression = self.compile(parse_term(node.text, node), node)
        return expression if expression.names else float(expression({}))

    def expression(self, node: Node) -> Expression:
        """An expression, even where it is a constant."""
        text = scalar(node, "an expression").text
        number = self.number(node)
        return number if isinstance(number, Expression) else Expression(number, text, node)

    def numbers(self, nodes: Iterable[Node]) -> list[Number]:
        nodes = list(nodes)
        return [*plain] if (plain := _all_plain(nodes)) else self._each_number(nodes)

    def _each_number(self, nodes: list[Node]) -> list[Number]:
        faults = Faults()
        found = []
        for node in nodes:
            try:
                found.append(self.number(node))
            except ProblemError as error:
                faults.found += error.faults
        faults.check()
        return found

    def probabilities(self, what: str, outcomes: Items[str], cells: Items[Node], at: Node) -> Row:
        """A row from one cell for each outcome, of which one may be `rest`."""
        if plain := _all_plain(cells):
            return Row(what, outcomes, plain, at, cells)
        rest = [i for i, cell in enumerate(cells) if is_rest(cell)]
        if len(rest) > 1:
            raise ProblemError(f"{what} has 'rest' more than once", cells[rest[1]])
        numbers: list[Number | None] = [
            *self.numbers(cell for i, cell in enumerate(cells) if i not in rest)
        ]
        if rest:
            numbers.insert(rest[0], None)
        return Row(what, outcomes, numbers, at, cells)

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


def is_rest(node: Node) -> bool:
    return type(node) is Scalar and node.text.lower() == "rest"


def _all_plain(nodes: Items[Node]) -> list[float] | None:
    return plain_numbers([node.text if type(node) is Scalar else "" for node in nodes])


_NO_NAMES = Scope()


def constant(node: Node) -> float:
    """A number that shapes the problem, and so cannot name a parameter."""
    number = _NO_NAMES.number(node)
    assert not isinstance(number, Expression)
    return number


def whole(node: Node, what: str, least: int = 0) -> int:
    value = constant(node)
    if not value.is_integer() or value < least:
        raise ProblemError(f"{what} must be a whole number, {least} or more", node)
    return int(value)
