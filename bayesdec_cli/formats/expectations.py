"""The `expect` block: commands, and the part of their JSON that each must give.

A mapping matches if the keys that it gives do, and a number within a tolerance, or within the
margin that it states, as in `0.5 ± 0.01`. A list of mappings matches some of the result's items,
in any order, which is a problem of bipartite matching.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from bayesdec_cli.core.errors import Fault, ProblemError
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.formats.expressions import constant
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlList, YamlMapping, YamlNode, implied
from bayesdec_cli.model.problem import Problem

# The tolerance of a number that states no margin: the larger of these two.
RELATIVE, ABSOLUTE = 1e-6, 1e-9
# A figure at the very end of a margin must pass, however the sum rounds.
_ROUNDING = 1e-12
_NULL = ("", "null", "~", "none")


class Expectation(NamedTuple):
    command: Scalar
    words: list[str]
    wanted: YamlNode


def expectations(problem: Problem) -> Iterator[Expectation]:
    if not isinstance(problem.expect, YamlMapping | YamlList | Scalar):
        return
    for key, wanted in problem.expect.as_mapping("commands, each with its expected JSON").pairs():
        try:
            words = shlex.split(key.text) or [""]
        except ValueError as error:
            raise ProblemError(f"cannot read the command: {str(error).lower()}", key) from None
        yield Expectation(key, words, wanted.as_mapping("a part of the command's JSON"))


def mismatches(wanted: YamlNode, found: Any, path: str = "") -> Iterator[Fault]:
    """Where the JSON value `found` differs from what is `wanted`."""
    if isinstance(wanted, YamlMapping) and isinstance(found, dict):
        for key, value in wanted.pairs():
            inner = f"{path}.{key.text}" if path else key.text
            if key.text in found:
                yield from mismatches(value, found[key.text], inner)
            elif key.text in (keys := Names("key", found)):
                yield from mismatches(value, found[keys.spelling(key.text)], inner)
            else:
                yield Fault(f"{inner} is not in the result", key, keys.suggestion(key.text))
    elif isinstance(wanted, YamlList) and isinstance(found, list):
        if wanted.items and all(isinstance(item, YamlMapping) for item in wanted.items):
            yield from _unmatched(wanted.items, found, path)
        elif len(wanted.items) != len(found):
            yield Fault(f"{path} is {_brief(found)}, not a list of {len(wanted.items)}", wanted)
        else:
            for at, (item, value) in enumerate(zip(wanted.items, found, strict=True)):
                yield from mismatches(item, value, f"{path}[{at}]")
    elif not isinstance(wanted, Scalar):
        shape = "a mapping" if isinstance(wanted, YamlMapping) else "a list"
        yield Fault(f"{path} is {_brief(found)}, not {shape}", wanted)
    elif not _agrees(wanted, found):
        yield Fault(f"{path} is {_brief(found)}, expected {wanted.text or 'null'}", wanted)


def _unmatched(items: list[YamlNode], found: list[Any], path: str) -> Iterator[Fault]:
    """The items that a maximum matching leaves over, by augmenting paths (Kuhn, 1955)."""
    holder: dict[int, int] = {}

    def fits(item: int, at: int) -> bool:
        return not any(mismatches(items[item], found[at]))

    def augment(item: int, tried: set[int]) -> bool:
        for at in sorted(range(len(found)), key=holder.__contains__):
            if at not in tried and fits(item, at):
                tried.add(at)
                if at not in holder or augment(holder[at], tried):
                    holder[at] = item
                    return True
        return False

    for index, item in enumerate(items):
        if not augment(index, set()):
            near = (list(mismatches(item, v, f"{path}[{at}]")) for at, v in enumerate(found))
            nearest = min(near, key=len, default=[])
            hint = f"the nearest differs: {nearest[0].message}" if nearest else None
            other = "other " if any(fits(index, at) for at in holder) else ""
            yield Fault(f"no {other}item of {path} matches this one", item, hint)


def _agrees(wanted: Scalar, found: Any) -> bool:
    text = wanted.text.strip()
    if found is None:
        return text.lower() in _NULL
    if isinstance(found, bool):
        return text.lower() in (("true", "yes") if found else ("false", "no"))
    if isinstance(found, str):
        return caseless(text) == caseless(found)
    if not isinstance(found, int | float):
        return False
    try:
        value, *margin = [
            constant(implied(part.strip(), wanted))
            for part in re.split(r"\+/?-|±", text, maxsplit=1)
        ]
    except ProblemError:
        return False
    slack = margin[0] * (1 + _ROUNDING) if margin else max(RELATIVE * abs(value), ABSOLUTE)
    return value - slack <= found <= value + slack


def _brief(found: Any) -> str:
    if isinstance(found, int | float) and not isinstance(found, bool):
        return f"{found:.10g}" if isinstance(found, float) else str(found)
    text = orjson.dumps(found).decode()
    return text if len(text) <= 60 else text[:57] + "..."
