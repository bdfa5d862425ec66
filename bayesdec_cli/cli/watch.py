"""`report --watch`: write the page again whenever the problem or a file that it reads changes."""

import gc
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from bayesdec_cli.cli.console import fault_lines, notes_shown, progress_bar
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.files import HTML, check_output, write_atomically
from bayesdec_cli.show.report import notice, refreshing

# Seconds between looks at the files.
_PAUSE = 0.2


def watch_report(
    file: Path,
    load: Callable[[], Problem],
    page_of: Callable[[Problem], str],
    output: Path,
    force: bool,
) -> None:
    """Until it is interrupted. A fault takes the place of the answer, so that none is stale."""
    files: Iterable[Path] = [file]
    page = None
    try:
        while True:
            # Before they are read, so that a change during the work is not missed.
            seen = _stamps(files)
            faults = []
            with notes_shown(), progress_bar():
                try:
                    files = (problem := load()).files
                except ProblemError as error:
                    files, faults = error.files or files, error.faults
                seen = _stamps(files) | {path: seen[path] for path in files if path in seen}
                if not force:
                    check_output(output, files, HTML)
                if not faults:
                    page = notice(file.name, "The answer is being worked out.")
                    write_atomically(output, refreshing(page).encode())
                    try:
                        page = page_of(problem)
                    except ProblemError as error:
                        faults = error.faults
            gc.collect()
            lines = list(fault_lines(faults))
            if faults:
                page = notice(file.name, "There is no answer until this is mended.", lines)
            assert page is not None
            write_atomically(output, refreshing(page).encode())
            what = "the error" if faults else "the report"
            lines.append(f"{time.strftime('%X')} Wrote {what} to {output}. Ctrl-C stops watching.")
            click.echo("\n".join(lines), err=True)
            while _stamps(seen) == seen:
                time.sleep(_PAUSE)
            # An editor may save in two steps.
            time.sleep(_PAUSE)
    except KeyboardInterrupt:
        if page is not None:
            write_atomically(output, page.encode())
        raise


def _stamps(files: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    return {path.absolute(): _stamp(path) for path in files}


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_mtime_ns, found.st_size, found.st_ino
