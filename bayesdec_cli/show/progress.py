"""A progress bar on standard error, once work has gone on long enough to need one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bayesdec_cli.core.progress import watcher

PATIENCE = 2.0


@contextmanager
def progress_bar() -> Iterator[None]:
    start = time.monotonic()
    bars: list[Any] = []

    def watch(what: str, share: float) -> None:
        if not bars and time.monotonic() - start > PATIENCE:
            from rich.console import Console
            from rich.progress import Progress

            progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.enter_context(progress).add_task(what, total=1)
            bars.append(progress)
        for bar in bars:
            bar.update(bar.task_ids[0], description=what, completed=share)

    with ExitStack() as stack:
        stack.callback(watcher.reset, watcher.set(watch))
        yield
