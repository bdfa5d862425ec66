"""Results as JSON: a dataclass's fields are its keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
import orjson

from bayesdec_cli.model.result import LongList, Result

SCHEMA_VERSION = 1

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_SERIALIZE_NUMPY


def json_pieces(result: Result, indent: bool = True) -> Iterator[bytes]:
    """NaN and infinity become null. Any iterable is a list, so long ones may be lazy."""
    document: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "kind": result.problem.kind,
        "analysis": result.analysis,
        "title": result.problem.title,
        "unit": result.problem.unit,
    }
    for section in result.sections():
        document |= _plain(section)
    long = {key: items for key, items in document.items() if isinstance(items, LongList) and items}
    # JSON never holds a zero byte, so one marks each place where a long list goes.
    document |= dict.fromkeys(long, orjson.Fragment(b"\0"))
    options = _OPTIONS | (orjson.OPT_INDENT_2 if indent else 0)
    text = _dumps(document, options | orjson.OPT_APPEND_NEWLINE)
    *before, last = text.split(b"\0") if long else [text]
    for opening, items in zip(before, long.values(), strict=True):
        for at, chunk in enumerate(items.chunks()):
            # Inside another list, the items are indented as they are inside the document.
            nested = _dumps([chunk], options)
            # Nothing is written until the first chunk is made, as that may yet be refused.
            yield b"," if at else opening + b"["
            yield nested[5:-6] if indent else nested[2:-2]
        yield b"\n  ]" if indent else b"]"
    yield last


def _dumps(value: object, options: int) -> bytes:
    text = orjson.dumps(value, default=_plain, option=options)
    if text.isascii():
        return text
    # JSON lets the upper control codes stand bare, and some terminals obey them.
    return re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u%04x" % found[1][0], text)


@cache
def _keys(kind: Any) -> list[tuple[str, str, str | None]]:
    keys = [(f.name, f.name.removesuffix("_"), f.metadata.get("json")) for f in fields(kind)]
    return [key for key in keys if key[2] != "hidden"]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        found = {}
        for name, key, manner in _keys(type(value)):  # type: ignore[arg-type]
            item = getattr(value, name)
            if manner is None or (manner == "optional" and item is not None):
                # A count of rules may need more than the 64 bits that orjson allows.
                huge = type(item) is int and item.bit_length() > 63
                found[key] = orjson.Fragment(str(item)) if huge else item
            elif item is not None:
                found |= _plain(item)
        return found
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
