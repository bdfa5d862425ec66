"""Writing a file: never over what a user would miss, and whole or not at all."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bayesdec_cli.core.errors import ProblemError

_HEAD = 4096


class FileType(NamedTuple):
    """A type of output, known by the endings of its name or by its first element."""

    name: str
    endings: tuple[str, ...]
    elements: tuple[str, ...] = ()

    def holds(self, path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD)
        ending = path.resolve().suffix.lower()
        first = re.match(rb"(?:\xef\xbb\xbf|\s|<[?!][^>]*>)*<(\w+)", head)
        element = first[1].decode().lower() if first else None
        if not head or element in self.elements:
            return True
        # Models and test results share this ending, so the element alone tells them apart.
        return ending in self.endings and not (ending == ".xml" and element)


HTML = FileType("an HTML page", (".html", ".htm"), ("html",))
AUTHOR = "bayesdec"


class _OwnWorkbook(FileType):
    """A workbook that anyone else has saved may hold their work."""

    def holds(self, path: Path) -> bool:
        from zipfile import BadZipFile, ZipFile

        try:
            with ZipFile(path) as book, book.open("docProps/core.xml") as properties:
                return f"lastModifiedBy>{AUTHOR}<".encode() in properties.read(_HEAD)
        except (BadZipFile, KeyError):
            return not path.stat().st_size


WORKBOOK = _OwnWorkbook("a workbook as bayesdec left it", (".xlsx",))
JUNIT = FileType("a JUnit report", (".xml",), ("testsuites", "testsuite"))


def check_output(path: Path, inputs: Iterable[Path], replaceable: FileType | None) -> None:
    """Refuse to replace a file that was read, or any that is not of the `replaceable` type."""
    if str(path) == "-" or not path.is_file():
        return
    hint = "choose another name, or replace it with --force"
    if any(read.exists() and path.samefile(read) for read in inputs):
        raise ProblemError(f"'{path}' is the input, and would be overwritten", hint=hint)
    if replaceable is None:
        raise ProblemError(f"'{path}' exists", hint=hint)
    if not replaceable.holds(path):
        raise ProblemError(f"'{path}' exists, and is not {replaceable.name}", hint=hint)


def write_atomically(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            # A device or a pipe cannot be replaced.
            path.write_bytes(content)
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.part")
        try:
            with draft.open("xb") as file:
                if target.is_file():
                    draft.chmod(target.stat().st_mode)
                file.write(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProblemError(f"cannot write '{path}': {error.strerror}") from None
