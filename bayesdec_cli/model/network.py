"""An influence diagram as other programs store it: flat tables, and utilities to maximise."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bayesdec_cli.model.errors import Place


class Variable(NamedTuple):
    """In `table` the variable's own state changes fastest, and the first parent's slowest."""

    name: str
    kind: Literal["nature", "decision", "utility"]
    states: Sequence[str]
    parents: Sequence[str]
    table: Sequence[str] = ()
    description: str = ""
    place: Place | None = None
