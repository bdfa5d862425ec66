"""What a module under `cases/` declares in its `CASES`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PROBLEMS = Path(__file__).parent.parent / "problems"


class Peer(NamedTuple):
    """Another program doing the same work: `script` is run as `python SCRIPT PROBLEM ARGS`.

    `script` is a file under `peers/`, and `target` how many times faster we mean to be.
    """

    name: str
    script: str
    args: tuple[str, ...] = ()
    target: float = 2


class Case(NamedTuple):
    """`bayesdec COMMAND PROBLEM`, where `make(folder)` writes PROBLEM and gives its path.

    `floors` and `megabytes` are targets. Without a `--format` in `command`, the wide run times
    each format and the Python functions. `wide` cases run only there.
    """

    name: str
    make: Callable[[Path], Path]
    command: str = "solve"
    floors: float | None = None
    megabytes: float | None = None
    peers: tuple[Peer, ...] = ()
    wide: bool = False


def sample(name: str) -> Callable[[Path], Path]:
    return lambda folder: PROBLEMS / f"{name}.yaml"


def write(folder: Path, text: str, name: str = "problem.yaml") -> Path:
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
