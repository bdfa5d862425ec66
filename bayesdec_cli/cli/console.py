"""What every command does with the terminal: errors, notes, progress, output and exit status."""

import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

import click

from bayesdec_cli.core.errors import Fault, Note, ProblemError
from bayesdec_cli.core.progress import watcher
from bayesdec_cli.show.words import printable

if TYPE_CHECKING:
    from rich.progress import Progress

# Exit statuses. The last two are those that a shell gives for SIGINT and SIGPIPE.
EXPECTATION_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

PATIENCE = 2.0  # seconds of work before a progress bar appears
_MOST_FAULTS, _MOST_NOTES = 100, 10
_EXCERPT = 72  # characters quoted of a faulty line
_PIPE_WIDTH, _NARROWEST, _WIDEST = 80, 50, 120


def terminal() -> tuple[int, bool]:
    """The width to fill, and whether to use colour."""
    if not sys.stdout.isatty():
        return _PIPE_WIDTH, False
    from shutil import get_terminal_size

    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return max(_NARROWEST, min(get_terminal_size().columns, _WIDEST)), not plain


def deliver(text: str, output: Path | None) -> None:
    """Write a document to `output`, or to standard output."""
    if output is None or str(output) == "-":
        click.echo(text.encode(), nl=False)
    else:
        from bayesdec_cli.show.files import write_atomically

        write_atomically(output, text.encode())


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show a person, on standard error, how far long work has come."""
    start = time.monotonic()
    bar: Progress | None = None

    def watch(what: str, share: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > PATIENCE:
            from rich import console, progress

            screen = console.Console(stderr=True)
            bar = progress.Progress(console=screen, transient=True, redirect_stdout=False)
            stack.enter_context(bar).add_task(what, total=1)
        if bar is not None:
            bar.update(bar.task_ids[0], description=what, completed=share)

    with ExitStack() as stack:
        if sys.stderr.isatty():
            stack.callback(watcher.reset, watcher.set(watch))
        yield


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    """Faults as a compiler shows them: the place, the line itself with a caret, and a hint."""
    texts: dict[str, list[str]] = {}
    for fault in faults[:_MOST_FAULTS]:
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
    if len(faults) > _MOST_FAULTS:
        yield f"and {len(faults) - _MOST_FAULTS:,} more errors"


@contextmanager
def notes_shown() -> Iterator[None]:
    """Print the warnings of the work afterwards, each once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Note)
        try:
            yield
        finally:
            notes = dict.fromkeys(
                str(w.message) if w.category is Note else f"bayesdec: note: {w.message}"
                for w in caught
            )
            for text in list(notes)[:_MOST_NOTES]:
                click.echo(printable(text), err=True)
            if len(notes) > _MOST_NOTES:
                click.echo(f"and {len(notes) - _MOST_NOTES:,} more notes", err=True)


@contextmanager
def failures_reported() -> Iterator[None]:
    """End with a message and an exit status, in place of a traceback."""
    try:
        yield
    except ProblemError as error:
        _fail("\n".join(fault_lines(error.faults)))
    except MemoryError:
        _fail("bayesdec: error: this problem needs more memory than is free")
    except BrokenPipeError:
        _discard(sys.stdout)
        sys.exit(PIPE_CLOSED)
    except OSError as error:
        _discard(sys.stdout)
        _fail(f"bayesdec: error: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _fail(message: str) -> NoReturn:
    try:
        click.echo(message, err=True)
    except OSError:
        _discard(sys.stderr)
    sys.exit(BAD_INPUT)


def _discard(stream: TextIO) -> None:
    """Drop what a failed stream still holds; Python would try to flush it again as it exits."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
