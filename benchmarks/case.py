"""What a module under `cases/` declares: its `CASES`, `FAMILIES` and `REFUSALS`."""

import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
PROBLEMS = HERE.parent / "problems"

# What every kind of problem takes, if it has a parameter with a range and a distribution.
EVERY = (
    "solve",
    "sensitivity",
    "sensitivity --draws 1000",
    "robust",
    "report",
    "check",
    "convert",
)
OF_RULES = ("risk-set", "admissible", "minimax")


class Peer(NamedTuple):
    """Another program doing the same work: `script` is run as `python SCRIPT PROBLEM ARGS`.

    `script` is a file under `peers/`, and `target` how many times faster we mean to be.
    """

    name: str
    script: str
    args: tuple[str, ...] = ()
    target: float = 2


class Case(NamedTuple):
    """A target: `bayesdec COMMAND PROBLEM`, where `make(folder)` writes PROBLEM and gives its path.

    It is timed as JSON, unless `command` names a format or writes a document.
    """

    name: str
    make: Callable[[Path], Path]
    command: str = "solve"
    floors: float | None = None
    megabytes: float | None = None
    peers: tuple[Peer, ...] = ()


class Family(NamedTuple):
    """Problems that `make(size, folder)` writes at a `small` size, a `large` one and ten times it.

    `name` says what the size counts. Each of `commands` is timed through each interface, and
    `peers` do the work of the first.
    """

    name: str
    make: Callable[[int, Path], Path]
    small: int
    large: int
    commands: tuple[str, ...] = EVERY
    peers: tuple[Peer, ...] = ()

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.small, self.large, 10 * self.large


class Refusal(NamedTuple):
    """Work just past the limit that docs/limits.md words as `limit`: the dearest to refuse."""

    limit: str
    make: Callable[[Path], Path]
    command: str = "solve"


def declared(name: str) -> Iterator[tuple[str, Any]]:
    """Each item of the list `name` in every module under `cases/`, with that module's name."""
    for area in sorted((HERE / "cases").glob("*.py")):
        for item in runpy.run_path(str(area)).get(name, ()):
            yield area.stem, item


def sample(name: str) -> Callable[[Path], Path]:
    return lambda folder: PROBLEMS / f"{name}.yaml"


def write(folder: Path, text: str, name: str = "problem.yaml") -> Path:
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
