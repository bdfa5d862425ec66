"""A progress bar on standard error, once work has gone on long enough to need one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bayesdec_cli.model.progress import watcher

PATIENCE = 2.0


@contextmanager
def progress_bar() -> Iterator[None]:
    start = time.monotonic()
    bar: Any = None

    def watch(what: str, share: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > PATIENCE:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            task = stack.enter_context(progress).add_task("", total=1)

            def bar(what: str, share: float) -> None:
                progress.update(task, description=escape(what), completed=share)

        if bar is not None:
            bar(what, share)

    with ExitStack() as stack:
        stack.callback(watcher.reset, watcher.set(watch))
        yield
