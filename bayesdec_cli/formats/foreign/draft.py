"""A problem being translated, and its writing as YAML that a person would keep editing."""

from typing import Any

import yaml

from bayesdec_cli.core.errors import Place, Source, note
from bayesdec_cli.core.names import caseless

_TAG = "tag:yaml.org,2002:"
# Persian words and many emoji are spelt with these.
_JOINERS = "\u200c\u200d"


class Draft:
    """`keys` holds mappings, lists and strings. Each remark heads the file, and is a note."""

    def __init__(self, name: str) -> None:
        self.place = Place(Source(name))
        self.keys: dict[str, Any] = {}
        self._remarks: dict[str, None] = {}

    def remark(self, text: str) -> None:
        self._remarks[one_line(text)] = None

    def describe(self, title: str, description: str = "") -> None:
        texts = {"title": one_line(title), "description": one_line(description)}
        self.keys |= {key: text for key, text in texts.items() if text}

    def source(self) -> Source:
        for remark in self._remarks:
            note(remark, self.place)
        parts = [
            # The base dumper knows no booleans or numbers, so it quotes only what YAML must.
            yaml.serialize(
                _node({key: value}, 0), Dumper=yaml.CBaseDumper, allow_unicode=True, width=100
            )
            for key, value in self.keys.items()
        ]
        comments = "".join(f"# {remark[0].upper()}{remark[1:]}.\n" for remark in self._remarks)
        text = comments + "".join(("\n" if ":\n" in part else "") + part for part in parts)
        return Source(f"{self.place.source.name} (as YAML)", text)


def _node(value: Any, depth: int) -> yaml.Node:
    if isinstance(value, str):
        return yaml.ScalarNode(_TAG + "str", value)
    if isinstance(value, list):
        return yaml.SequenceNode(
            _TAG + "seq", [_node(v, depth + 1) for v in value], flow_style=True
        )
    pairs = [(_node(key, depth + 1), _node(item, depth + 1)) for key, item in value.items()]
    flat = depth > 1 and all(isinstance(item, str) for item in value.values())
    return yaml.MappingNode(_TAG + "map", pairs, flow_style=flat)


def one_line(text: str) -> str:
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)
    return " ".join(text.split())


class Namer:
    """Hands out names that differ whatever their letter case, as ours must."""

    def __init__(self, pattern: str = "{} ({})", reserved: tuple[str, ...] = ("<<",)) -> None:
        self._pattern = pattern
        self._uses = dict.fromkeys(reserved, 1)

    def __call__(self, wanted: str) -> str:
        name = wanted
        while caseless(name) in self._uses:
            self._uses[caseless(wanted)] += 1
            name = self._pattern.format(wanted, self._uses[caseless(wanted)])
        self._uses[caseless(name)] = 1
        return name
