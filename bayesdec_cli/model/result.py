"""What every analysis returns: dataclasses whose fields are both attributes and JSON keys."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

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

    @property
    def hides_profile(self) -> bool:
        """Whether some totals are only means, so that their spread is not the risk that is run."""
        return False


class View(Protocol):
    """How a result shows itself in Python. Pages lie in a higher layer, which supplies this."""

    def brief(self, result: "Result") -> str: ...

    def html(self, result: "Result") -> str: ...

    def names(self, result: "Result") -> list[str]: ...

    def records(self, result: "Result", name: str | None) -> list[dict[str, Any]]: ...


@dataclass(kw_only=True, eq=False, repr=False)
class Result(Part):
    """The outcome of an analysis. Amounts are in the file's own sign.

    `parts` are the sections that only some problems have. Their keys follow the result's own in
    JSON, their pages and charts follow its own, and their fields read as its attributes.
    """

    schema_version: ClassVar[int] = 1
    analysis: ClassVar[str]

    problem: Problem = field(metadata=HIDDEN, repr=False)
    parts: tuple[Part, ...] = field(default=(), metadata=HIDDEN, repr=False)
    # The name of the first decision, for the analyses that give only its options.
    opening: str | None = field(default=None, metadata=HIDDEN, repr=False)
    view: View | None = field(default=None, metadata=HIDDEN, repr=False)

    def __init_subclass__(cls) -> None:
        # A dataclass would otherwise spell out every field.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        brief = f": {self.view.brief(self)}" if self.view else ""
        return f"<{self.analysis} of a {self.kind}{brief}>"

    def _repr_html_(self) -> str | None:
        return self.view.html(self) if self.view else None

    def tables(self) -> list[str]:
        """The names that `table` takes."""
        return self.view.names(self) if self.view else []

    def table(self, name: str | None = None) -> list[dict[str, Any]]:
        """The rows of one CSV table, by default the first, as flat records for a data frame."""
        return self.view.records(self, name) if self.view else []

    @property
    def kind(self) -> str:
        return self.problem.kind

    @property
    def title(self) -> str | None:
        return self.problem.title

    @property
    def unit(self) -> str | None:
        return self.problem.unit

    @property
    def effect_unit(self) -> str | None:
        return self.problem.effect_unit

    def sections(self) -> Iterator[Part]:
        """The dataclasses that hold its keys. Of two with the same key, the later one counts."""
        yield self
        yield from self.parts

    def json_items(self) -> dict[str, Any]:
        """The keys of its JSON, with their values as Python objects."""
        found: dict[str, Any] = {
            "schema_version": self.schema_version,
            "kind": self.kind,
            "analysis": self.analysis,
            "title": self.title,
            "unit": self.unit,
        }
        if self.effect_unit or self.problem.willingness_to_pay is not None:
            found["effect_unit"] = self.effect_unit
        for section in self.sections():
            found |= json_items(section)
        if self.problem.remarks:
            found["table_remarks"] = list(self.problem.remarks)
        return found

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.json_items()})

    # Hidden from type checkers, which would otherwise accept any name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # pickle and copy look for special methods before there are any fields.
            if not name.startswith("_"):
                # A section's field without a key, such as an optional one, can be read too.
                for source in (self.json_items(), *map(vars, self.sections())):
                    if name in source:
                        return source[name]
            raise AttributeError(f"this result has no {name!r}")


def json_items(record: Any) -> dict[str, Any]:
    """A dataclass's keys and values, as the metadata of its fields directs."""
    found = {}
    for name, key, manner in _keys(type(record)):  # type: ignore[arg-type]
        item = getattr(record, name)
        if manner is None or (manner == "optional" and item is not None):
            found[key] = item
        elif item is not None:
            found |= item if isinstance(item, Mapping) else json_items(item)
    return found


@cache
def _keys(record_type: Any) -> list[tuple[str, str, str | None]]:
    keys = [(f.name, f.name.removesuffix("_"), f.metadata.get("json")) for f in fields(record_type)]
    return [key for key in keys if key[2] != "hidden"]
