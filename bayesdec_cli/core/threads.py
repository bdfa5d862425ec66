"""Keeping BLAS to one thread while an analysis runs inside someone else's program.

Our products are small and many. Threads only spin between them, and on a busy machine they wait
for each other, which makes an analysis several times slower.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

# The setting belongs to the process, so of analyses that overlap, only the first may restore it.
_first = Lock()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    with ExitStack() as undo:
        if "OPENBLAS_NUM_THREADS" not in os.environ and _first.acquire(blocking=False):
            undo.callback(_first.release)
            undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
        yield
