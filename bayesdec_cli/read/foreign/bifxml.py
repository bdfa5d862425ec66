"""BIFXML, as aGrUM and JavaBayes write it."""

from typing import Literal

from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.network import Variable
from bayesdec_cli.read.foreign.draft import Draft
from bayesdec_cli.read.foreign.markup import Element
from bayesdec_cli.read.foreign.network import add_diagram, by_name

_KINDS: dict[str, Literal["nature", "decision", "utility"]] = {
    "nature": "nature",
    "chance": "nature",
    "decision": "decision",
    "utility": "utility",
}


def read_bifxml(root: Element, draft: Draft) -> None:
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
    add_diagram(by_name(variables), {}, draft)


def _content(element: Element) -> list[tuple[str, list[str]]]:
    return [(child.tag, child.text.split()) for child in element.children]


def _properties(element: Element) -> dict[str, str]:
    """A property is `key = value`, or a free label."""
    parts = (child.text.partition("=") for child in element.all("property"))
    return {
        key.strip() if sign else "description": (value if sign else key).strip()
        for key, sign, value in parts
    }
