"""The `functions` block: a file's own, such as `"present(amount, t)": amount / (1 + rate)^t`."""

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from bayesdec_cli.core.errors import ProblemError, each
from bayesdec_cli.core.expression import FUNCTIONS, Call, Definition, Term
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.formats.grammar import parse_term
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode, declare, implied

_HINT = 'write "present(amount, t)": amount / 1.05^t'


def read_functions(node: YamlNode, tables: Collection[str]) -> dict[str, Definition]:
    """Each by name. The other names in a body are looked up where it is called."""
    block = node.as_mapping("functions, such as area(r): pi * r^2")
    if not block.keys:
        return {}
    found = each(_function, block.keys, block.values)
    keys = [implied(name, key) for (name, _), key in zip(found, block.keys, strict=True)]
    names = declare("function", keys, block)
    for key in keys:
        if key.text in Names("table", tables):
            raise ProblemError(f"'{key.text}' names both a table and a function", key)
    functions = dict(found)
    calls = {
        name: {names.spelling(called) for called in _called(own.body) if called in names}
        for name, own in found
    }
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as cycle:
        loop = cycle.args[1][::-1]
        message = f"functions call each other in a circle: {' -> '.join(loop)}"
        hint = "for what repeats, use sum or product"
        raise ProblemError(message, functions[loop[0]].place, hint) from None
    return functions


def _function(key: Scalar, body: YamlNode) -> tuple[str, Definition]:
    try:
        head = parse_term(key.text, key)
    except ProblemError:
        head = key.text
    if (
        not isinstance(head, Call)
        or not key.text.lstrip("`").startswith(head.name)
        or head.keywords
        or not all(isinstance(argument, str) for argument in head.arguments)
    ):
        message = f"expected a function's name and the names of its arguments, found '{key.text}'"
        raise ProblemError(message, key, _HINT)
    if head.name.lower() in FUNCTIONS:
        raise ProblemError(f"'{head.name}' is a built-in function", key, "choose another name")
    arguments = tuple(map(str, head.arguments))
    if len(set(map(caseless, arguments))) < len(arguments):
        raise ProblemError(f"two arguments of {head.name} have the same name", key)
    text = body.as_scalar("an expression")
    return head.name, Definition(arguments, parse_term(text.text, text), text)


def _called(term: Term) -> Iterator[str]:
    if isinstance(term, Call):
        yield term.name
        for part in (*term.arguments, *(value for _, value in term.keywords)):
            yield from _called(part)
