"""The `scenarios` block: `older men: {set: {age: 70, male: 1}, weight: 0.2}`."""

from functools import partial

from bayesdec_cli.core.errors import ProblemError, each
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.schema import DESCRIPTION, NUMBER, Key, KeySet, map_of
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlMapping,
    YamlNode,
    by_name,
    is_word,
    read_named,
)
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.scenarios import Scenario

SCENARIO = KeySet(
    "scenario",
    {
        "set": Key(map_of(NUMBER), "parameters, each with its value in this scenario"),
        "weight": Key(NUMBER, "its share of the population, for one choice for everyone"),
        "description": DESCRIPTION,
    },
)


def read_scenarios(node: YamlNode, parameters: Parameters, scope: Scope) -> dict[str, Scenario]:
    read = partial(_scenario, parameters, scope)
    return read_named("scenario", node.as_mapping("scenarios by name"), read)


def _scenario(parameters: Parameters, scope: Scope, key: Scalar, node: YamlNode) -> Scenario:
    if is_word(node, "", "~", "null"):
        return Scenario({}, key)
    for name in node.keys if isinstance(node, YamlMapping) else ():
        if name.text in parameters.names and name.text not in Names("key", SCENARIO.keys):
            hint = f"write {key.text}: {{set: {{{name.text}: ...}}}}"
            raise ProblemError("a scenario's parameters go under 'set'", name, hint)
    fields = SCENARIO.read(node)
    written = fields["set"].as_mapping("{parameter: value}") if "set" in fields else None
    cells = by_name(written, parameters.names) if written else {}
    names = (parameters.names[at] for at in cells)
    settings = dict(zip(names, each(scope.number, cells.values()), strict=True))
    weight = scope.only(parameters.names).number(fields["weight"]) if "weight" in fields else None
    if isinstance(weight, float) and weight < 0:
        raise ProblemError("a weight cannot be negative", fields["weight"])
    about = fields["description"].as_scalar("text").text if "description" in fields else None
    return Scenario(settings, key, weight, about)
