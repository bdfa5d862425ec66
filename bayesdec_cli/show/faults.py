"""Faults as a compiler shows them: the place, the line itself, and a hint."""

from collections.abc import Iterator, Sequence

from bayesdec_cli.model.errors import Fault
from bayesdec_cli.show.words import printable

MOST_SHOWN = 100
_EXCERPT = 72


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    texts: dict[str, list[str]] = {}
    for fault in faults[:MOST_SHOWN]:
        yield printable(fault.headline())
        place = fault.place
        if place is not None and place.line and place.source.text:
            if place.source.name not in texts:
                texts[place.source.name] = place.source.text.splitlines()
            for line in texts[place.source.name][place.line - 1 : place.line]:
                start = max(0, place.column - _EXCERPT // 2) if len(line) > _EXCERPT else 0
                yield f"    {printable(line[start : start + _EXCERPT])}"
                yield f"    {' ' * len(printable(line[start : place.column - 1]))}^"
        if fault.hint:
            yield f"  hint: {printable(fault.hint)}"
    if len(faults) > MOST_SHOWN:
        yield f"and {len(faults) - MOST_SHOWN:,} more errors"
