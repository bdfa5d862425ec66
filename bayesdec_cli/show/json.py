"""Results as JSON: a dataclass's fields are its keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import orjson

from bayesdec_cli.model.result import LongList, Result, json_items

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_SERIALIZE_NUMPY


def json_pieces(result: Result, indent: bool = True) -> Iterator[bytes]:
    """NaN and infinity become null. Any iterable is a list, so long ones may be lazy."""
    document = result.json_items()
    long = {key: items for key, items in document.items() if isinstance(items, LongList) and items}
    # JSON never holds a zero byte, so one marks each place where a long list goes.
    document |= dict.fromkeys(long, orjson.Fragment(b"\0"))
    # A count of rules may need more than the 64 bits that orjson allows.
    document |= {key: orjson.Fragment(str(n)) for key, n in document.items() if type(n) is int}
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


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return json_items(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
