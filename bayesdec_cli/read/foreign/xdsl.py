"""GeNIe's XDSL."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.network import Variable
from bayesdec_cli.read.foreign.draft import Draft, Namer
from bayesdec_cli.read.foreign.markup import Element
from bayesdec_cli.read.foreign.network import add_diagram, by_name, numbers_in

# Each kind of node, and the element that holds its table.
_NODES: dict[str, tuple[Literal["nature", "decision", "utility"], str]] = {
    "cpt": ("nature", "probabilities"),
    "deterministic": ("nature", "resultingstates"),
    "decision": ("decision", ""),
    "utility": ("utility", "utilities"),
    "mau": ("utility", "weights"),
}


def read_xdsl(root: Element, draft: Draft) -> None:
    faults = Faults()
    for section in root.all("dynamic"):
        faults.add("temporal nodes (<dynamic>) are not supported", section.place)
    genie = [element for section in root.all("extensions") for element in section.all("genie")]
    descriptions = {
        name: text for element in genie for name, text in _descriptions(element).items()
    }
    variables, sums = [], []
    for element in (node for section in root.all("nodes") for node in section.children):
        with faults:
            variables.append(_variable(element, descriptions))
            if element.tag == "mau":
                sums.append(variables[-1].name)
    faults.check()
    nodes = by_name(variables)
    for element in genie[:1]:
        draft.describe(element.attributes.get("name", ""), element.first_text("comment"))
    namer = Namer("{}_{}")
    factors = {name: weight for name, weight in _weights(nodes, sums).items() if weight != 1}
    weights = {name: namer("weight_" + re.sub(r"\W", "_", name)) for name in factors}
    if weights:
        draft.keys["parameters"] = {weights[name]: f"{w:.15g}" for name, w in factors.items()}
    add_diagram({name: node for name, node in nodes.items() if name not in sums}, weights, draft)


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
    kind, source = _NODES[element.tag]
    for child in element.children:
        if child.tag not in ("state", "parents", "property", source):
            message = f"<{child.tag}> in the {element.tag} node '{name}' is not supported"
            raise ProblemError(message, child.place)
    states = [state.attributes.get("id", "") for state in element.all("state")]
    table = element.first_text(source).split()
    if element.tag == "deterministic":
        if unknown := [result for result in table if result not in states]:
            raise ProblemError(f"'{unknown[0]}' is not a state of '{name}'", element.place)
        table = [str(int(state == result)) for result in table for state in states]
    parents = element.first_text("parents").split()
    return Variable(name, kind, states, parents, table, descriptions.get(name, ""), element.place)


def _weights(nodes: dict[str, Variable], sums: list[str]) -> dict[str, float]:
    """The factor of each utility that `mau` nodes add up, through however many of them."""
    try:
        order = list(TopologicalSorter({name: nodes[name].parents for name in sums}).static_order())
    except CycleError as cycle:
        name = cycle.args[1][0]
        raise ProblemError(
            f"the mau node '{name}' is a part of itself", nodes[name].place
        ) from None
    weights: dict[str, float] = defaultdict(float)
    for node in (nodes[name] for name in reversed(order) if name in sums):
        if len(node.table) != len(node.parents):
            raise ProblemError(f"'{node.name}' needs one weight for each parent", node.place)
        own = weights.pop(node.name, 1.0)
        for parent, weight in zip(node.parents, numbers_in(node.table, node), strict=True):
            if nodes[parent].kind != "utility":
                message = f"the mau node '{node.name}' has '{parent}', not a utility, as a parent"
                raise ProblemError(message, node.place)
            weights[parent] += own * weight
    return dict(reversed(weights.items()))
