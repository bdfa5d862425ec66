"""Influence diagrams in XML: BIFXML, as aGrUM and JavaBayes write it, and GeNIe's XDSL.

Both are read into a list of `Variable`, with flat tables and utilities to maximise, from which
`_add_diagram` writes our nested tables. Of XDSL's further nodes, a noisy-MAX node is tabulated, and
a multi-attribute utility passes its weights to its parents, or else is tabulated too.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal
from xml.parsers import expat

import numpy as np

from bayesdec_cli.core.algebra import affine, call, value_of
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import Faults, Limit, Place, ProblemError, Source
from bayesdec_cli.core.expression import FUNCTIONS, OPERATORS, Call, Term
from bayesdec_cli.core.probabilities import ROUNDED
from bayesdec_cli.formats.foreign.draft import Draft, Namer, one_line
from bayesdec_cli.formats.grammar import parse_term
from bayesdec_cli.model.graphs import Variable

XML_NESTING = Limit("levels of nesting in XML", 100)
TABULATED = Limit("numbers in the table of a noisy-MAX node or of a formula in XDSL", 500_000)
# Windows programs declare ISO-8859-1 and write cp1252, whose ’ and € then arrive as control codes.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") or code for code in range(0x80, 0xA0)}
_KINDS: dict[str, Literal["nature", "decision", "utility"]] = {
    "nature": "nature",
    "chance": "nature",
    "decision": "decision",
    "utility": "utility",
}
# Each kind of node, and the elements that may define it, its table first.
_NODES: dict[str, tuple[Literal["nature", "decision", "utility"], tuple[str, ...]]] = {
    "cpt": ("nature", ("probabilities",)),
    "deterministic": ("nature", ("resultingstates",)),
    "noisymax": ("nature", ("parameters", "strengths")),
    "decision": ("decision", ("",)),
    "utility": ("utility", ("utilities",)),
    "mau": ("utility", ("weights", "expression")),
    "maux": ("utility", ("weights", "expression")),
}
# GeNIe's functions that mean what ours do.
_FUNCTIONS = ("abs", "exp", "ln", "log10", "log2", "sqrt", "sin", "cos", "tan", "min", "max", "if")


def translate_network(content: bytes, name: str) -> Source:
    """The XML file `name` as our YAML."""
    draft = Draft(name)
    root = _parse_xml(content, draft.place.source)
    reader = {"bif": _read_bifxml, "smile": _read_xdsl}.get(root.tag)
    if reader is None:
        message = f"this XML starts with <{root.tag}>, so it is neither BIFXML nor XDSL"
        raise ProblemError(message, root.place)
    reader(root, draft)
    return draft.source()


def _by_name(variables: Sequence[Variable]) -> dict[str, Variable]:
    faults = Faults()
    found: dict[str, Variable] = {}
    for variable in variables:
        if not variable.name:
            faults.add("a node has no name", variable.place)
        elif found.setdefault(variable.name, variable) is not variable:
            faults.add(f"duplicate node '{variable.name}'", variable.place)
    for variable in variables:
        for parent in variable.parents:
            if parent not in found:
                faults.add(f"unknown parent '{parent}' of '{variable.name}'", variable.place)
    faults.check()
    return found


def _add_diagram(
    variables: Mapping[str, Variable], weights: Mapping[str, str], draft: Draft
) -> None:
    """`weights` are the factors, as parameters, of those utilities that have one."""
    if not any(variable.kind == "utility" for variable in variables.values()):
        hint = "a Bayesian network without one has nothing to decide"
        raise ProblemError("the network has no utility node", draft.place, hint)
    names = dict(zip(variables, _distinct(list(variables), draft), strict=True))
    states = {name: _distinct(variable.states, draft) for name, variable in variables.items()}
    faults = Faults()
    nodes = {}
    for name, variable in variables.items():
        node: dict[str, Any] = {}
        if one_line(variable.description) not in ("", names[name]):
            node["description"] = one_line(variable.description)
        if variable.kind != "utility":
            node["chance" if variable.kind == "nature" else "decision"] = states[name]
        if variable.parents:
            node["given"] = [names[parent] for parent in variable.parents]
        with faults:
            axes = [states[parent] for parent in variable.parents]
            if any(variables[parent].kind == "utility" for parent in variable.parents):
                raise ProblemError(f"'{name}' has a utility node as a parent", variable.place)
            if variable.kind == "nature":
                node["p"] = _nested(axes, _rows(variable, axes, draft))
            elif variable.kind == "utility":
                factor = f"{weights[name]} * " if name in weights else ""
                _checked_table(variable, axes, 1)
                node["payoff"] = _nested(axes, [factor + cell for cell in variable.table])
        nodes[names[name]] = node
    faults.check()
    if sum(v.kind == "decision" for v in variables.values()) > 1 and "recall" not in draft.keys:
        draft.remark("read with full recall: a decision knows all that earlier ones knew and did")
    draft.keys["diagram"] = nodes


def _distinct(names: Sequence[str], draft: Draft) -> list[str]:
    namer = Namer()
    found = [namer(one_line(name) or "unnamed") for name in names]
    for old, new in zip(names, found, strict=True):
        if one_line(old) != new:
            draft.remark(f"'{old}' is now '{new}', as names must differ by more than letter case")
    return found


def _numbers_in(cells: Sequence[str], variable: Variable) -> list[float]:
    numbers = []
    for cell in cells:
        try:
            numbers.append(float(cell))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise ProblemError(f"'{cell}' in '{variable.name}' is not a number", variable.place)
    return numbers


def _checked_table(variable: Variable, axes: Sequence[Sequence[str]], width: int) -> list[float]:
    due = width * math.prod(map(len, axes))
    if not due or len(variable.table) != due:
        message = f"the table of '{variable.name}' needs {due:,} numbers"
        raise ProblemError(f"{message}, and has {len(variable.table):,}", variable.place)
    return _numbers_in(variable.table, variable)


def _rows(variable: Variable, axes: list[list[str]], draft: Draft) -> list[list[str]]:
    width = len(variable.states)
    numbers = _checked_table(variable, axes, width)
    rows = []
    for start in range(0, len(numbers), width):
        row = list(variable.table[start : start + width])
        if abs(sum(numbers[start : start + width]) / 100 - 1) <= ROUNDED:
            draft.remark("rows that add up to 100 are read as per cent")
            row = [f"{cell}%" for cell in row]
        rows.append(row)
    return rows


def _nested(axes: list[list[str]], level: list[Any]) -> Any:
    for states in reversed(axes):
        starts = range(0, len(level), len(states))
        level = [dict(zip(states, level[at : at + len(states)], strict=True)) for at in starts]
    return level[0]


class Element:
    """An XML element that, unlike ElementTree's, knows its place. Its names are in lower case."""

    def __init__(self, tag: str, attributes: dict[str, str], place: Place) -> None:
        self.tag = tag.lower()
        self.attributes = {name.lower(): _mended(value) for name, value in attributes.items()}
        self.place = place
        self.children: list[Element] = []
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return _mended("".join(self.pieces)).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def first_text(self, tag: str) -> str:
        return next((child.text for child in self.all(tag)), "")


def _mended(text: str) -> str:
    return text if text.isascii() else text.translate(_WINDOWS)


def _parse_xml(content: bytes, source: Source) -> Element:
    """The parser obeys the encoding that the file declares."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    open_ = [Element("", {}, Place(source))]

    def here() -> Place:
        return Place(source, parser.CurrentLineNumber, parser.CurrentColumnNumber + 1)

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, attributes, here())
        XML_NESTING.check(len(open_), element.place)
        open_[-1].children.append(element)
        open_.append(element)

    def entity(name: str, *details: object) -> None:
        raise ProblemError(f"XML entities are not supported: '{name}'", here())

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: open_.pop()
    parser.CharacterDataHandler = lambda text: open_[-1].pieces.append(text)
    parser.EntityDeclHandler = entity
    try:
        parser.Parse(content, True)
    except ProblemError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise ProblemError(f"not valid XML: {str(error).partition(': line')[0]}", here()) from None
    return open_[0].children[0]


def _read_bifxml(root: Element, draft: Draft) -> None:
    networks = root.all("network")
    if len(networks) != 1:
        raise ProblemError(f"expected one <NETWORK>, found {len(networks)}", root.place)
    network = networks[0]
    faults = Faults()
    definitions: dict[str, Element] = {}
    for element in network.children:
        if element.tag in ("definition", "probability"):
            name = element.first_text("for")
            if _content(definitions.setdefault(name, element)) != _content(element):
                faults.add(f"'{name}' is defined twice, in different ways", element.place)
        elif element.tag not in ("name", "property", "variable"):
            faults.add(f"<{element.tag.upper()}> is not supported", element.place)
    variables = []
    for element in network.all("variable"):
        name, kind = element.first_text("name"), element.attributes.get("type", "nature").lower()
        definition = definitions.pop(name, element)
        if kind not in _KINDS:
            faults.add(f"'{name}' is of type '{kind}', which is not supported", element.place)
            continue
        variables.append(
            Variable(
                name,
                _KINDS[kind],
                [outcome.text for outcome in element.all("outcome", "value")],
                [given.text for given in definition.all("given")],
                definition.first_text("table").split(),
                _properties(element).get("description", ""),
                definition.place,
            )
        )
    for name, element in definitions.items():
        faults.add(f"'{name}' is defined, but is no variable", element.place)
    faults.check()
    properties = _properties(network)
    draft.describe(network.first_text("name"), properties.get("description", ""))
    if properties.get("recall") == "limited":
        draft.keys["recall"] = "limited"
    _add_diagram(_by_name(variables), {}, draft)


def _content(element: Element) -> list[tuple[str, list[str]]]:
    return [(child.tag, child.text.split()) for child in element.children]


def _properties(element: Element) -> dict[str, str]:
    """A property is `key = value`, or a free label."""
    parts = (child.text.partition("=") for child in element.all("property"))
    return {
        key.strip() if sign else "description": (value if sign else key).strip()
        for key, sign, value in parts
    }


def _read_xdsl(root: Element, draft: Draft) -> None:
    faults = Faults()
    for section in root.all("dynamic"):
        faults.add("temporal nodes (<dynamic>) are not supported", section.place)
    genie = [element for section in root.all("extensions") for element in section.all("genie")]
    descriptions = {
        name: text for element in genie for name, text in _descriptions(element).items()
    }
    variables, elements = [], {}
    for element in (node for section in root.all("nodes") for node in section.children):
        with faults:
            variables.append(_variable(element, descriptions))
            elements[variables[-1].name] = element
    faults.check()
    nodes = _by_name(variables)
    for element in genie[:1]:
        draft.describe(element.attributes.get("name", ""), element.first_text("comment"))
    for name, element in elements.items():
        if element.tag == "noisymax":
            nodes[name] = _noisy_max(nodes[name], element.first_text("strengths").split(), nodes)
    formulas = {
        name: _formula(nodes[name], element.first_text("expression"), nodes)
        for name, element in elements.items()
        if element.tag in ("mau", "maux")
    }
    nodes, factors = _additive(nodes, formulas)
    namer = Namer("{}_{}")
    weights = {name: namer("weight_" + re.sub(r"\W", "_", name)) for name in factors}
    if weights:
        draft.keys["parameters"] = {weights[name]: f"{w:.15g}" for name, w in factors.items()}
    _add_diagram(nodes, weights, draft)


def _descriptions(group: Element) -> dict[str, str]:
    found = {}
    for node in group.all("node"):
        name = node.attributes.get("id", "")
        texts = [node.first_text("name"), node.first_text("comment")]
        found[name] = ". ".join(text for text in texts if text not in ("", name))
    for submodel in group.all("submodel"):
        found |= _descriptions(submodel)
    return found


def _variable(element: Element, descriptions: dict[str, str]) -> Variable:
    name = element.attributes.get("id", "")
    if element.tag not in _NODES or "dynamic" in element.attributes:
        what = "temporal" if element.tag in _NODES else element.tag
        raise ProblemError(f"'{name}' is not supported: its kind is {what}", element.place)
    kind, sources = _NODES[element.tag]
    for child in element.children:
        if child.tag not in ("state", "parents", "property", *sources):
            message = f"<{child.tag}> in the {element.tag} node '{name}' is not supported"
            raise ProblemError(message, child.place)
    states = [state.attributes.get("id", "") for state in element.all("state")]
    table = element.first_text(sources[0]).split()
    if element.tag == "deterministic":
        if unknown := [result for result in table if result not in states]:
            raise ProblemError(f"'{unknown[0]}' is not a state of '{name}'", element.place)
        table = [str(int(state == result)) for result in table for state in states]
    parents = element.first_text("parents").split()
    return Variable(name, kind, states, parents, table, descriptions.get(name, ""), element.place)


def _noisy_max(node: Variable, strengths: list[str], nodes: Mapping[str, Variable]) -> Variable:
    """The full table of a noisy-MAX node (Díez, 1993).

    Each parent alone, and a leak, would cause some state, and the node takes the strongest of them.
    States are listed strongest first, so P(state k or later) is a product over the causes. The
    file has a row for each state of each parent, in the order of `strengths`, and then the leak's.
    """
    sizes, width = [len(nodes[parent].states) for parent in node.parents], len(node.states)
    TABULATED.check(width * math.prod(sizes), node.place)
    due = width * (sum(sizes) + 1)
    if not due or len(node.table) != due:
        message = f"'{node.name}' needs {due:,} parameters, and has {len(node.table):,}"
        raise ProblemError(message, node.place)
    rows = np.reshape(_numbers_in(node.table, node), (-1, width))
    if (rows < 0).any() or (np.abs(rows.sum(axis=1) - 1) > ROUNDED).any():
        raise ProblemError(f"the parameters of '{node.name}' are not probabilities", node.place)
    tails = rows[:, ::-1].cumsum(axis=1)[:, ::-1] / rows.sum(axis=1, keepdims=True)
    product, start = tails[-1], 0
    for size in sizes:
        states = [*map(str, range(size))]
        order = strengths[start : start + size] if strengths else states
        if sorted(order) != sorted(states):
            message = f"the strengths of '{node.name}' must list each state of each parent once"
            raise ProblemError(message, node.place)
        product = product[..., None, :] * tails[[start + order.index(state) for state in states]]
        start += size
    return node._replace(table=_cells(0.0 - np.diff(product, append=0)))


def _formula(node: Variable, expression: str, nodes: Mapping[str, Variable]) -> Term | list[float]:
    """What a multi-attribute node makes of its parents: their weights, unless it is no such sum."""
    for parent in node.parents:
        if nodes[parent].kind != "utility":
            message = f"the mau node '{node.name}' has '{parent}', not a utility, as a parent"
            raise ProblemError(message, node.place)
    if not expression:
        if len(node.table) != len(node.parents):
            raise ProblemError(f"'{node.name}' needs one weight for each parent", node.place)
        return _numbers_in(node.table, node)

    def resolved(term: Term) -> Term:
        if isinstance(term, str) and term not in node.parents:
            raise ProblemError(f"'{term}' is not a parent of '{node.name}'", node.place)
        if not isinstance(term, Call):
            return term
        name, count = term.name.lower().replace("pow", "^"), len(term.arguments)
        known = FUNCTIONS[name] if name in _FUNCTIONS else OPERATORS.get(name)
        if known is None or term.keywords or not known.least <= count <= known.most:
            message = f"the function '{term.name}' in '{node.name}' is not supported"
            raise ProblemError(message, node.place)
        return call(name, *map(resolved, term.arguments))

    text = re.sub(rf"^{re.escape(node.name)}\s*=", "", expression)
    term = resolved(parse_term(text, node.place))
    if (line := affine(term, node.parents, {})) and line.constant == 0:
        return [float(line.slopes.get(parent, 0)) for parent in node.parents]
    return term


def _additive(
    nodes: Mapping[str, Variable], formulas: Mapping[str, Term | list[float]]
) -> tuple[dict[str, Variable], dict[str, float]]:
    """The nodes with utilities that add up, and the factors of those that have one.

    A weighted sum passes its weights on to its parents. Any other formula becomes a table, in
    place of the utilities that only it uses.
    """
    try:
        order = list(TopologicalSorter({n: nodes[n].parents for n in formulas}).static_order())
    except CycleError as cycle:
        name = cycle.args[1][0]
        message = f"the mau node '{name}' is a part of itself"
        raise ProblemError(message, nodes[name].place) from None
    parts = {parent for name in formulas for parent in nodes[name].parents}
    weights = defaultdict(float, {name: 1.0 for name in order if name not in parts})
    found = dict(nodes)
    for name in reversed(order):
        formula = formulas.get(name)
        if name not in weights:
            del found[name]
        elif isinstance(formula, list):
            own = weights.pop(name)
            for parent, weight in zip(found.pop(name).parents, formula, strict=True):
                weights[parent] += own * weight
        elif formula is not None:
            found[name] = _tabulated(name, order, nodes, formulas)
    return found, {name: weight for name, weight in reversed(weights.items()) if weight != 1}


def _tabulated(
    name: str,
    order: Sequence[str],
    nodes: Mapping[str, Variable],
    formulas: Mapping[str, Term | list[float]],
) -> Variable:
    """A formula's utility for each state of all the nodes on which its parts depend."""
    used = {name}
    for other in reversed(order):
        if other in used and other in formulas:
            used.update(nodes[other].parents)
    parts = [nodes[other] for other in order if other in used]
    axes = [*dict.fromkeys(p for part in parts if part.name not in formulas for p in part.parents)]
    sizes = [len(nodes[axis].states) for axis in axes]
    TABULATED.check(math.prod(sizes), nodes[name].place)
    states = dict(zip(axes, np.indices(sizes, sparse=True), strict=True))
    values: dict[str, Value] = {}
    for part in parts:
        formula = formulas.get(part.name)
        if isinstance(formula, list):
            values[part.name] = sum(
                w * values[p] for p, w in zip(part.parents, formula, strict=True)
            )
        elif formula is not None:
            values[part.name] = value_of(formula, values)
        else:
            own = [nodes[parent].states for parent in part.parents]
            table = np.reshape(_checked_table(part, own, 1), [*map(len, own)])
            values[part.name] = table[tuple(states[parent] for parent in part.parents)]
    return nodes[name]._replace(parents=axes, table=_cells(np.broadcast_to(values[name], sizes)))


def _cells(table: Array) -> list[str]:
    return [f"{cell:.15g}" for cell in table.ravel().tolist()]
