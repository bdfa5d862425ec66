"""A path, or standard input, to text."""

import sys
from pathlib import Path

from bayesdec_cli.model.errors import Limit, Place, ProblemError, Source

FILE_SIZE = Limit("bytes in a data file", 256_000_000)
PROBLEM_SIZE = Limit("bytes in a problem file", 128_000_000)


def read_bytes(path: Path, place: Place | None = None, limit: Limit = FILE_SIZE) -> bytes:
    """The content of `path`, or of standard input for `-`; `place` is where it was named."""
    try:
        if str(path) == "-":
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
