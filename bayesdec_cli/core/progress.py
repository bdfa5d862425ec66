"""How long work tells whoever is watching how far it has come."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# Called with what is being done and the share of it that is finished.
watcher: ContextVar[Callable[[str, float], None] | None] = ContextVar("watcher", default=None)


def track(steps: Collection[T], what: str) -> Iterator[T]:
    """`what` is shown as it stands, so it holds no text of the user's."""
    watch = watcher.get()
    for done, step in enumerate(steps, 1):
        yield step
        if watch:
            watch(what, done / len(steps))
