"""What every analysis returns. A result's fields are its JSON keys."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from bayesdec_cli.model.problem import Problem

# Field metadata. Otherwise None is null, and a name loses a final _ (`from_`).
HIDDEN = {"json": "hidden"}  # only for text and plots
OPTIONAL = {"json": "optional"}  # no key when None
INLINE = {"json": "inline"}  # its own keys stand in the parent


class LongList(Sequence[dict[str, Any]]):
    """A field of a result that is too long to hold spelt out, and so is written in chunks."""

    @abstractmethod
    def chunks(self) -> Iterator[list[dict[str, Any]]]: ...

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (entry for chunk in self.chunks() for entry in chunk)


class Part:
    """A section of a result: a dataclass, which a `Page` under `show` or its kind displays."""

    # Whether its page states the whole policy, so that the rows need not be listed.
    shows_policy: ClassVar[bool] = False


@dataclass(kw_only=True, eq=False)
class Result(Part):
    """Amounts are in the file's own sign.

    `parts` are the sections that only some problems have. Their keys follow the result's own in
    JSON, their pages and charts follow its own, and their fields read as its attributes.
    """

    analysis: ClassVar[str]

    problem: Problem = field(metadata=HIDDEN)
    parts: tuple[Part, ...] = field(default=(), metadata=HIDDEN, repr=False)

    def sections(self) -> Iterator[Part]:
        yield self
        yield from self.parts

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            for part in vars(self).get("parts", ()):
                if name in vars(part):
                    return getattr(part, name)
            raise AttributeError(f"this result has no {name!r}")
