"""Building and taking apart the terms of expressions."""

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

from bayesdec_cli.model.expression import Call, Term, names_in
from bayesdec_cli.model.functions import FUNCTIONS, OPERATORS

_SWITCHING = ("<", "<=", ">", ">=", "=", "!=", "min", "max")


def call(name: str, *arguments: Term) -> Call:
    return Call(name, arguments, (), OPERATORS.get(name) or FUNCTIONS[name])


def substitute(term: Term, terms: Mapping[str, Term]) -> Term:
    if isinstance(term, Call):
        return term._replace(arguments=tuple(substitute(a, terms) for a in term.arguments))
    return terms.get(term, term) if isinstance(term, str) else term


def switches(term: Term, names: Collection[str]) -> Iterator[Term]:
    """Terms in `names` that change sign where `term` has a kink or a jump, the inner ones first."""
    if not isinstance(term, Call) or names_in(term).isdisjoint(names):
        return
    for argument in term.arguments:
        yield from switches(argument, names)
    if term.name == "abs":
        yield term.arguments[0]
    elif term.name in _SWITCHING:
        yield from (call("-", a, b) for a, b in combinations(term.arguments, 2))
