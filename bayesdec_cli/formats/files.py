"""Reading files: which ones a problem may name, and their bytes as text."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from bayesdec_cli.core.errors import Limit, Place, ProblemError, Source, listing
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode

FILE_SIZE = Limit("bytes in a data file", 256_000_000)
PROBLEM_SIZE = Limit("bytes in a problem file", 128_000_000)

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".ods")
# A table's ending, perhaps with a sheet after it.
TABLE_NAME = rf"(?i)\.({'|'.join(ending[1:] for ending in TABLE_ENDINGS)}|xls[mb]?)(#.*)?$"

_WHOLE_BLOCKS = ("parameters", "states", "loss", "payoff")
_WITH_MATRICES = ("parameters", "experiments", "prior", "regression", "diagram")
_MATRICES = ("p", "payoff", "loss", "cost", "effect", "likelihood", "covariance")


def names_table(node: YamlNode) -> bool:
    """Whether it is the name of a table's file, alone or as {file: NAME}."""
    name = node.get("file") if isinstance(node, YamlMapping) else node
    return isinstance(name, Scalar) and re.search(TABLE_NAME, name.text.strip()) is not None


def names_tables(root: YamlMapping) -> bool:
    """Whether a file stands for a block of the problem, or for a matrix within one."""
    if any(names_table(block) for key in _WHOLE_BLOCKS if (block := root.get(key))):
        return True
    outer = [block for key in _WITH_MATRICES if isinstance(block := root.get(key), YamlMapping)]
    inner = [one for block in outer for one in block.values if isinstance(one, YamlMapping)]
    pairs = (pair for block in (*outer, *inner) for pair in block.pairs())
    return any(key.text.lower() in _MATRICES and names_table(value) for key, value in pairs)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet in `book.xlsx#Sheet`."""
    found = re.fullmatch(r"(?i)(.*?\.(?:xlsx|ods))#(.*)", path.name)
    return (path.with_name(found[1]), found[2]) if found else (path, None)


class Folder:
    """The files that a problem may name, from its own folder at `path`.

    A problem may be a stranger's, and messages quote the lines of what it reads. So it reaches
    only tables that lie, with links resolved, under its own folder or the working folder, and in
    no hidden folder below that one. Whoever runs it may open further folders with `allowed`.
    `named` collects the files that it asked for, so that no output replaces one.
    """

    def __init__(self, path: Path, allowed: Iterable[Path] = ()) -> None:
        self.path = path
        self.allowed = list(allowed)
        self.named: list[Path] = []

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path.absolute() for path in self.named)

    def file(self, name: str, place: Place | None, endings: Sequence[str] = TABLE_ENDINGS) -> Path:
        """The path of the file `name`, with its sheet if it names one.

        It is judged unread, so a refusal tells nothing of it.
        """
        if not name.isprintable():
            raise ProblemError("a file's name cannot hold control characters", place)
        # Absolute, because a bare '-' would be standard input.
        path = (self.path / name).absolute() if name == "-" else self.path / name
        file, _ = split_sheet(path)
        real = _real(file)
        if not any(_in_sight(real, folder) for folder in self.allowed):
            hint = f"if you trust this problem, add --allow {real.parent}"
            if not (_in_sight(real, self.path) or _in_sight(real, Path())):
                where = "in a hidden folder, or outside the problem's folder and the working folder"
                raise ProblemError(f"'{name}' is not read: it lies {where}", place, hint)
            if real.suffix.lower() not in endings:
                message = f"'{name}' is not read: it is not a {listing(endings, 'or')} file"
                if real.suffix.lower() in (".xls", ".xlsm", ".xlsb"):
                    hint = "save it as .xlsx"
                raise ProblemError(message, place, hint)
        self.named.append(file)
        return path


def _real(path: Path) -> Path:
    # Path.resolve raises on a loop of links; reading the file reports that better.
    return Path(os.path.realpath(path))


def _in_sight(file: Path, folder: Path) -> bool:
    """Whether the file lies under the folder, with no hidden folder between them."""
    root = _real(folder)
    if not file.is_relative_to(root):
        return False
    return not any(part.startswith(".") for part in file.relative_to(root).parent.parts)


def read_bytes(path: Path, place: Place | None = None, limit: Limit = FILE_SIZE) -> bytes:
    """The content of `path`, or of standard input for `-`; `place` is where it was named."""
    try:
        if str(path) == "-":
            if sys.stdin is None:
                raise ProblemError("cannot read standard input: it is closed", place)
            content = sys.stdin.buffer.read(limit.most + 1)
        else:
            size = path.stat().st_size
            limit.check(size, place or Place(Source(str(path))))
            with path.open("rb") as file:
                # A pipe or a device states no size.
                content = file.read(-1 if size else limit.most + 1)
    except OSError as error:
        raise ProblemError(f"cannot read '{path}': {error.strerror}", place) from None
    limit.check(len(content), place or Place(Source(source_name(path))))
    return content


def source_name(path: Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def decode(content: bytes, name: str) -> Source:
    """UTF-8, 16 or 32, told apart as the YAML and JSON standards both prescribe."""
    import json

    try:
        return Source(name, content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError as error:
        place = Place(Source(name), content.count(b"\n", 0, error.start) + 1)
        raise ProblemError("the file is not UTF-8 text", place, "save it as UTF-8") from None
