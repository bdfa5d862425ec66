"""The keys of each block of the format, declared once for the reader and for the JSON Schema."""

from typing import Any, NamedTuple, TypeAlias

from bayesdec_cli.core.errors import Faults, ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode

Schema: TypeAlias = dict[str, Any]

# Editors type scalars as YAML does, so a name or a number may reach them as any scalar.
TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}
NUMBER: Schema = {"type": ["number", "string"]}
FLAG: Schema = {"type": ["boolean", "string", "integer"]}
ANY: Schema = {}

# Every `KeySet` by its name, as its module is imported.
BLOCKS: dict[str, "KeySet"] = {}


def ref(block: str) -> Schema:
    """The block of that name, which may be declared later."""
    return {"$ref": f"#/$defs/{block.replace(' ', '_')}"}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def map_of(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def row_of(cell: Schema) -> Schema:
    return either(map_of(cell), list_of(cell))


def words(*choices: str) -> Schema:
    return {"enum": list(choices)}


class Key(NamedTuple):
    """`help` is shown by editors, and in the hint where a required key is missing."""

    schema: Schema
    help: str
    required: bool = False


DESCRIPTION = Key(TEXT, "text for people")
Fields: TypeAlias = dict[str, YamlNode]


class KeySet:
    """A mapping with known keys. Its `name` is unique, and appears in messages.

    A lone value in place of the mapping is that of the key `short`, as in `estimate: theta`.
    """

    def __init__(self, name: str, keys: dict[str, Key], short: str | None = None) -> None:
        self.name = name
        self.keys = keys
        self._short = short
        self._names = Names("key", keys)
        self._required = [key for key, spec in keys.items() if spec.required]
        BLOCKS[name] = self

    def read(self, node: YamlNode, faults: Faults | None = None) -> Fields:
        """Values by declared key.

        With `faults`, unknown keys go there and reading goes on; a missing key always raises.
        """
        if type(node) is not YamlMapping:
            if self._short and type(node) is Scalar:
                return {self._short: node}
            raise node.expected(f"the keys of the {self.name} ({', '.join(self.keys)})")
        fields = {key.text: value for key, value in zip(node.keys, node.values, strict=True)}
        if fields.keys() <= self.keys.keys() and all(key in fields for key in self._required):
            return fields
        found = Faults()
        fields = self._respelt(node, found)
        missing = [key for key in self._required if key not in fields]
        for key in missing:
            if not any(fault.hint == f"did you mean '{key}'?" for fault in found.found):
                found.add(f"the {self.name} lacks '{key}'", node, f"{key}: {self.keys[key].help}")
        if faults is None or missing:
            found.check()
        else:
            faults.found += found.found
        return fields

    def _respelt(self, node: YamlMapping, faults: Faults) -> Fields:
        fields: Fields = {}
        for key, value in node.pairs():
            with faults:
                plain = key.text.replace("-", "_").replace(" ", "_")
                name = self._names.spelling(plain if plain in self._names else key.text, key)
                if name in fields:
                    raise ProblemError(f"duplicate key '{key.text}'", key)
                fields[name] = value
        return fields

    @property
    def schema(self) -> Schema:
        return ref(self.name)

    def definition(self) -> Schema:
        return {
            "type": "object",
            "properties": {k: {**s.schema, "description": s.help} for k, s in self.keys.items()},
            "required": self._required,
            "additionalProperties": False,
        }
