"""GeNIe's XDSL."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

import numpy as np

from bayesdec_cli.model.algebra import affine, call, value_of
from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.errors import Faults, Limit, ProblemError
from bayesdec_cli.model.expression import Call, Term
from bayesdec_cli.model.functions import FUNCTIONS, OPERATORS
from bayesdec_cli.model.network import Variable
from bayesdec_cli.model.probabilities import ROUNDED
from bayesdec_cli.read.foreign.draft import Draft, Namer
from bayesdec_cli.read.foreign.markup import Element
from bayesdec_cli.read.foreign.network import add_diagram, by_name, checked_table, numbers_in
from bayesdec_cli.read.terms import parse_term

TABULATED = Limit("numbers in the table of a noisy-MAX node or of a formula in XDSL", 500_000)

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


def read_xdsl(root: Element, draft: Draft) -> None:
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
    nodes = by_name(variables)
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
    add_diagram(nodes, weights, draft)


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
    rows = np.reshape(numbers_in(node.table, node), (-1, width))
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
        return numbers_in(node.table, node)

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
            table = np.reshape(checked_table(part, own, 1), [*map(len, own)])
            values[part.name] = table[tuple(states[parent] for parent in part.parents)]
    return nodes[name]._replace(parents=axes, table=_cells(np.broadcast_to(values[name], sizes)))


def _cells(table: Array) -> list[str]:
    return [f"{cell:.15g}" for cell in table.ravel().tolist()]
