"""A problem as other programs take it: boxes and arrows to draw, or a network of variables."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Number
from bayesdec_cli.model.problem import Problem

# Gives a number, or None for `rest`, as it is to be shown.
Spell: TypeAlias = Callable[[Number | None], str]


class Box(NamedTuple):
    """`kind` is decision, chance, value or end."""

    kind: str
    text: str


class Arrow(NamedTuple):
    """Between indices of boxes. One that `informs` says what a decision sees."""

    start: int
    end: int
    lines: tuple[str, ...] = ()
    informs: bool = False


Drawing: TypeAlias = tuple[list[Box], list[Arrow]]


class Variable(NamedTuple):
    """A node of an influence diagram as BIFXML has it, where utilities are maximised.

    In `table` the variable's own state changes fastest, and the first parent's slowest.
    """

    name: str
    kind: Literal["nature", "decision", "utility"]
    states: Sequence[str]
    parents: Sequence[str]
    table: Sequence[str] = ()
    description: str = ""
    place: Place | None = None


def flat(table: Array) -> list[str]:
    """The cells of a `Variable`'s table, with every digit."""
    return [repr(cell).removesuffix(".0") for cell in (table + 0.0).ravel().tolist()]


def cannot_hold(what: str, problem: Problem) -> ProblemError:
    hint = "it holds influence diagrams of listed outcomes, whose amounts add up"
    return ProblemError(f"BIFXML cannot hold {what}", problem.place, hint)
