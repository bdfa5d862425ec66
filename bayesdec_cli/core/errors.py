"""The three kinds of failure, the faults that they carry, and the limits on size.

A `Fault` is one thing wrong, with its `Place` in a file and a hint. Readers collect independent
faults in `Faults`, so that one run reports them all. A `Limit` is a stated size beyond which work
is refused.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

if TYPE_CHECKING:
    from pathlib import Path

    from bayesdec_cli.core.arrays import Array

T = TypeVar("T")

# The largest amount, which leaves room to add amounts up along any path.
LARGEST = 1e300


class Source(NamedTuple):
    """A text that was read, kept so that a message can quote its line.

    A workbook's sheet has no text, and its places are the rows and columns of cells.
    """

    name: str
    text: str = ""
    is_sheet: bool = False


class Place:
    """A position in a source, counted from 1; line 0 means the source as a whole."""

    __slots__ = ("column", "line", "source")

    def __init__(self, source: Source, line: int = 0, column: int = 1) -> None:
        self.source = source
        self.line = line
        self.column = column

    def __str__(self) -> str:
        if self.line and self.source.is_sheet:
            return f"{self.source.name}:{_column_letters(self.column)}{self.line}"
        return f"{self.source.name}:{self.line}:{self.column}" if self.line else self.source.name


def _column_letters(column: int) -> str:
    """A for 1, and AA for 27."""
    before, last = divmod(column - 1, 26)
    return (_column_letters(before) if before else "") + chr(ord("A") + last)


class Upgrade(NamedTuple):
    """`key: value`, which keeps the meaning that a released file had; `convert` adds it.

    `node` is the YAML mapping that gains the key, or a file's name that stands for {file: NAME}.
    Where there are `cells`, no key is added, and `value` replaces each of them.
    """

    node: Place
    key: str
    value: str
    cells: tuple[Place, ...] = ()

    @property
    def offer(self) -> str:
        return f"writes {self.value} for a missing name" if self.cells else f"adds '{self.key}'"


class Fault(NamedTuple):
    message: str
    place: Place | None = None
    hint: str | None = None
    upgrade: Upgrade | None = None

    def headline(self, severity: str = "error") -> str:
        return f"{self.place or 'bayesdec'}: {severity}: {self.message}"


class ProblemError(ValueError):
    """Bad input, or an analysis that does not apply. `faults` holds every cause.

    Each of `cases` [..., batch] marks where a batch fails, from the checks that can tell. `files`
    are those that a problem had named when it could not be loaded.
    """

    files: "tuple[Path, ...]" = ()

    def __init__(
        self,
        message: str,
        place: Place | None = None,
        hint: str | None = None,
        upgrade: Upgrade | None = None,
        cases: "Array | None" = None,
    ) -> None:
        super().__init__(message)
        self.faults = [Fault(message, place, hint, upgrade)]
        self.cases = [] if cases is None else [cases]

    def __str__(self) -> str:
        return "\n".join(f.headline() + (f" ({f.hint})" if f.hint else "") for f in self.faults)


class LimitError(ProblemError):
    """The problem is sound, but larger than a stated limit."""


class ConvergenceError(ProblemError):
    """A numerical method did not reach its tolerance. Only this is worth trying another for."""


class Faults:
    """Collects independent faults, so that a file's are reported at once.

    Each `with faults:` block swallows and keeps a ProblemError; `check` raises them together.
    """

    def __init__(self) -> None:
        self.found: list[Fault] = []
        self._cases: list[Array] = []
        self._limited = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, ProblemError):
            self.found += error.faults
            self._cases += error.cases
            self._limited += len(error.faults) * isinstance(error, LimitError)
            return True
        return False

    def add(
        self,
        message: str,
        place: Place | None = None,
        hint: str | None = None,
        upgrade: Upgrade | None = None,
    ) -> None:
        self.found.append(Fault(message, place, hint, upgrade))

    def error(self) -> ProblemError:
        """One error that holds them all, in the file's order."""
        distinct = sorted({fault.headline(): fault for fault in self.found}.values(), key=_position)
        error = (LimitError if self._limited == len(self.found) else ProblemError)(*distinct[0])
        error.faults, error.cases = distinct, self._cases
        return error

    def check(self) -> None:
        if self.found:
            raise self.error()


def each(read: Callable[..., T], *arguments: Iterable[object]) -> list[T]:
    """Like `map`, but it goes on after a ProblemError, and then raises all of them together."""
    faults, found = Faults(), []
    for one in zip(*arguments, strict=True):
        with faults:
            found.append(read(*one))
    faults.check()
    return found


def _position(fault: Fault) -> tuple[int, int]:
    return (fault.place.line, fault.place.column) if fault.place else (0, 0)


class Note(UserWarning):
    """Something that was done to the input, and that its author should know."""


def note(message: str, place: Place | None = None) -> None:
    """Tell the user, on stderr or as a Python warning, without stopping."""
    warnings.warn(Fault(message, place).headline("note"), Note, stacklevel=2)


class Limit(NamedTuple):
    """A stated size beyond which work is refused; docs/limits.md lists each one."""

    what: str
    most: int

    def check(self, size: float, place: Place | None = None, hint: str | None = None) -> None:
        if size > self.most:
            message = f"too many {self.what}: {count_text(size)}, where the limit is {self.most:,}"
            raise LimitError(message, place, hint)


def count_text(count: float) -> str:
    """A count in full while it can be read, else as a power of ten (it may exceed a float)."""
    if count < 10**15:
        return f"{int(count):,}"
    from decimal import Decimal

    return f"about {Decimal(count):.2e}".replace("e+", "e")


def listing(names: Iterable[str], last: str = "and", most: int = 12) -> str:
    """`a, b and c`, cut after `most` names."""
    items = list(names)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


# The limits that trees, cohorts and diagrams share.
CELLS = Limit("numbers in one table of a tree or a diagram", 40_000_000)
# numpy broadcasts 32 axes.
AXES = Limit("nodes that one table of a tree or a diagram depends on", 28)
POINTS = Limit("points for one distribution", 1_000_000)
