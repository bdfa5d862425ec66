"""Ask a node for the shape that is due, or get a placed error."""

from collections.abc import Sequence as Items

from bayesdec_cli.model.errors import Faults, ProblemError, listing
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.read.nodes import Frame, Indexed, Mapping, Node, Scalar, Sequence

_TRUE = ("true", "yes", "on", "y", "1")
_FALSE = ("false", "no", "off", "n", "0")


def expected(what: str, node: Node, hint: str | None = None) -> ProblemError:
    if isinstance(node, Scalar):
        found = f"'{node.text[:60]}'" if node.text else "nothing"
    else:
        found = "a list" if isinstance(node, Sequence) else "a mapping"
    return ProblemError(f"expected {what}, found {found}", node, hint)


def scalar(node: Node, what: str = "a name") -> Scalar:
    if not isinstance(node, Scalar) or not node.text.strip():
        raise expected(what, node)
    return node


def mapping(node: Node, what: str = "a mapping") -> Mapping:
    if isinstance(node, Indexed):
        return node.by_label()
    if not isinstance(node, Mapping):
        raise expected(what, node)
    return node


def items(node: Node, what: str = "a list") -> list[Node]:
    if not isinstance(node, Sequence):
        raise expected(what, node, "write a list as [a, b]")
    return node.items


def flag(node: Node) -> bool:
    word = scalar(node, "true or false").text.lower()
    if word not in _TRUE + _FALSE:
        raise expected("true or false", node)
    return word in _TRUE


def reference(node: Node, names: Names) -> int:
    """The index of the declared name that `node` holds."""
    return names.index(scalar(node).text, node)


def word(node: Node, what: str, words: Items[str]) -> str:
    """One of the format's own `words`, which are written with hyphens."""
    text = scalar(node).text.replace("_", "-").replace(" ", "-")
    return Names(what, words).spelling(text, node)


def declare(what: str, nodes: Items[Node], place: Node) -> Names:
    """New names, from a list's items or a mapping's keys: at least one, and all different."""
    texts = [scalar(node).text for node in nodes]
    if not texts:
        raise ProblemError(f"at least one {what} is needed", place)
    if len(set(map(folded, texts))) < len(texts):
        faults = Faults()
        first: dict[str, int] = {}
        for at, text in enumerate(texts):
            if (earlier := first.setdefault(folded(text), at)) != at:
                same = texts[earlier] == text
                hint = None if same else f"names ignore letter case, so it is '{texts[earlier]}'"
                faults.add(f"duplicate {what} '{text}'", nodes[at], hint)
        faults.check()
    return Names(what, texts)


def by_name(node: Mapping, names: Names, faults: Faults) -> dict[int, Node]:
    """Values by the index of their key among `names`; unknown and repeated keys are faults."""
    found: dict[int, Node] = {}
    for key, value in node.pairs():
        with faults:
            at = names.index(key.text, key)
            if at in found:
                raise ProblemError(f"duplicate {names.what} '{key.text}'", key)
            found[at] = value
    return found


def labelled(node: Node, names: Names) -> Node:
    """A pandas object as a mapping by its index, or as a list where that only numbers its rows.

    A DataFrame gives its rows, unless only its columns have `names`. Other nodes stay as they are.
    """
    if isinstance(node, Frame):
        across = all(key.text in names for key in node.keys)
        if across and not all(str(label) in names for label in node.index):
            return node
        node = node.rows()
    if not isinstance(node, Indexed):
        return node
    labels = [str(label) for label in node.index]
    numbers = [int(label) for label in labels if label.isdecimal()]
    only_numbers = len(numbers) == len(labels) and numbers == sorted(numbers)
    if only_numbers and not all(label in names for label in labels):
        return Sequence(node.source, node.line, node.column, node.items)
    return node.by_label()


def row(node: Node, names: Names, what: str) -> list[Node]:
    """A cell for each of `names`, from a mapping by name or a list in declared order."""
    if not node.line:
        node = labelled(node, names)
    if isinstance(node, Sequence):
        if len(node.items) != len(names):
            cut = len(node.items) > len(names)
            raise ProblemError(
                f"{what} needs {len(names)} values, one for each {names.what}, "
                f"and has {len(node.items)}",
                node,
                "in [], every comma separates: quote 0,6 or max(a, b)" if cut else None,
            )
        return node.items
    cells = mapping(node, f"{what} for each {names.what}, by name or as a list")
    if tuple([key.text for key in cells.keys]) == names.all:
        return cells.values
    faults = Faults()
    found = by_name(cells, names, faults)
    # A misspelt name is one fault, not also a missing cell.
    if len(cells.keys) < len(names):
        missing = listing(f"'{name}'" for at, name in enumerate(names) if at not in found)
        faults.add(f"{what} lacks {names.what} {missing}", node)
    faults.check()
    return [found[at] for at in range(len(names))]
