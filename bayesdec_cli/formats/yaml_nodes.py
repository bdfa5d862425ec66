"""YAML as nodes that know their place, with every scalar left as text.

`parse_yaml` makes the nodes from a file, and `from_python` from dicts, lists, arrays and pandas
objects. No scalar is typed here, so `no` can name an outcome and `1e3` be a number. The readers ask
a node for the shape that is due (`as_scalar`, `as_mapping`, `as_list`, `as_row`), and get that or
an error at the node's place.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol, TypeAlias, TypeVar, cast, runtime_checkable

import yaml

from bayesdec_cli.core.errors import Faults, Limit, Place, ProblemError, Source, each, listing
from bayesdec_cli.core.names import Names, caseless

T = TypeVar("T")

_TRUE = ("true", "yes", "on", "y", "1")
_FALSE = ("false", "no", "off", "n", "0")

NESTING = Limit("levels of nesting in YAML", 1_000)
ALIASED = Limit("values that YAML aliases repeat", 1_000_000)
_TOO_DEEP = "write a long chain with 'subtrees'"


class _NodeBase(Place):
    """Each `as_` method gives a shape, and refuses here; `what` says what is due, for messages."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # A problem keeps nodes as places, and pickle could not follow their nesting.
        return Place, (self.source, self.line, self.column)

    def found(self) -> str:
        """What it is, in a word or two."""
        return "a list" if isinstance(self, YamlList) else "a mapping"

    def expected(self, what: str, hint: str | None = None) -> ProblemError:
        return ProblemError(f"expected {what}, found {self.found()}", self, hint)

    def children(self) -> "list[YamlNode]":
        """A list's items or a mapping's values."""
        return []

    def as_scalar(self, what: str = "a name") -> "Scalar":
        raise self.expected(what)

    def as_mapping(self, what: str = "a mapping") -> "YamlMapping":
        raise self.expected(what)

    def as_list(self, what: str = "a list") -> "list[YamlNode]":
        raise self.expected(what, "write a list as [a, b]")

    def as_flag(self) -> bool:
        word = self.as_scalar("true or false").text.lower()
        if word not in _TRUE + _FALSE:
            raise self.expected("true or false")
        return word in _TRUE

    def as_word(self, what: str, words: Sequence[str]) -> str:
        """One of the format's own `words`, which are written with hyphens."""
        text = self.as_scalar().text.replace("_", "-").replace(" ", "-")
        return Names(what, words).spelling(text, self)

    def index_in(self, names: Names) -> int:
        """The index of the declared name that it holds."""
        return names.index(self.as_scalar().text, self)

    def as_row(self, names: Names, what: str) -> "list[YamlNode]":
        """A cell for each of `names`, from a mapping by name or a list in declared order."""
        cells = self.as_mapping(f"{what} for each {names.what}, by name or as a list")
        if tuple([key.text for key in cells.keys]) == names.all:
            return cells.values
        faults = Faults()
        found = by_name(cells, names, faults)
        # A misspelt name is one fault, not also a missing cell.
        if len(cells.keys) < len(names):
            missing = listing(f"'{name}'" for at, name in enumerate(names) if at not in found)
            faults.add(f"{what} lacks {names.what} {missing}", self)
        faults.check()
        return [found[at] for at in range(len(names))]

    def labelled(self, names: Names) -> "YamlNode":
        """The node as it reads where `names` are due. Only pandas' objects depend on those."""
        return cast("YamlNode", self)


class Scalar(_NodeBase):
    __slots__ = ("text",)

    def __init__(self, source: Source, line: int, column: int, text: str) -> None:
        self.source, self.line, self.column, self.text = source, line, column, text

    def __reduce__(self) -> tuple[Any, ...]:
        return Scalar, (self.source, self.line, self.column, self.text)

    def found(self) -> str:
        return f"'{self.text[:60]}'" if self.text else "nothing"

    def as_scalar(self, what: str = "a name") -> "Scalar":
        return self if self.text.strip() else super().as_scalar(what)


class YamlList(_NodeBase):
    __slots__ = ("items",)

    def __init__(self, source: Source, line: int, column: int, items: "list[YamlNode]") -> None:
        self.source, self.line, self.column, self.items = source, line, column, items

    def children(self) -> "list[YamlNode]":
        return self.items

    def as_list(self, what: str = "a list") -> "list[YamlNode]":
        return self.items

    def as_row(self, names: Names, what: str) -> "list[YamlNode]":
        if (count := len(self.items)) == len(names):
            return self.items
        due = f"{what} needs {len(names)} values, one for each {names.what}"
        hint = "in [], every comma separates: quote 0,6 or max(a, b)"
        raise ProblemError(f"{due}, and has {count}", self, hint if count > len(names) else None)


class YamlMapping(_NodeBase):
    """`keys` and `values` run side by side, in the file's order."""

    __slots__ = ("keys", "values")

    def __init__(self, source: Source, line: int, column: int, flat: list[Any]) -> None:
        self.source, self.line, self.column = source, line, column
        self.keys: list[Scalar] = flat[::2]
        self.values: list[YamlNode] = flat[1::2]

    def children(self) -> "list[YamlNode]":
        return self.values

    def as_mapping(self, what: str = "a mapping") -> "YamlMapping":
        return self

    def pairs(self) -> "Iterator[tuple[Scalar, YamlNode]]":
        return zip(self.keys, self.values, strict=True)

    def get(self, key: str) -> "YamlNode | None":
        """The value at a lower-case `key`, in whatever case the file has it."""
        return next((value for k, value in self.pairs() if k.text.lower() == key), None)


YamlNode: TypeAlias = Scalar | YamlList | YamlMapping


class PandasSeries(YamlList):
    """A pandas Series: its values where a list is due, and by label where names are."""

    __slots__ = ("index",)

    def __init__(self, source: Source, items: list[YamlNode], index: Iterable[object]) -> None:
        super().__init__(source, 0, 1, items)
        self.index = index

    def as_mapping(self, what: str = "a mapping") -> YamlMapping:
        keys = [Scalar(self.source, 0, 1, _text(label)) for label in self.index]
        return _mapping_of(self.source, zip(keys, self.items, strict=True))

    def as_row(self, names: Names, what: str) -> list[YamlNode]:
        return self.labelled(names).as_row(names, what)

    def labelled(self, names: Names) -> YamlNode:
        """A mapping by its index, or a list where that only numbers its rows."""
        labels = [str(label) for label in self.index]
        numbers = [int(label) for label in labels if label.isdecimal()]
        only_numbers = len(numbers) == len(labels) and numbers == sorted(numbers)
        if only_numbers and not all(label in names for label in labels):
            return YamlList(self.source, self.line, self.column, self.items)
        return self.as_mapping()


class PandasFrame(YamlMapping):
    """A pandas DataFrame: its columns by name, and its rows where a table is due."""

    __slots__ = ("index",)

    def __init__(self, columns: YamlMapping, index: Iterable[object]) -> None:
        super().__init__(columns.source, 0, 1, [part for pair in columns.pairs() for part in pair])
        self.index = index

    def rows(self) -> PandasSeries:
        names = [key.text for key in self.keys]
        columns = [column.items for column in self.values if isinstance(column, PandasSeries)]
        rows = [
            PandasSeries(self.source, list(cells), names) for cells in zip(*columns, strict=True)
        ]
        return PandasSeries(self.source, [*rows], self.index)

    def as_row(self, names: Names, what: str) -> list[YamlNode]:
        node = self.labelled(names)
        return super().as_row(names, what) if node is self else node.as_row(names, what)

    def labelled(self, names: Names) -> YamlNode:
        """Its rows, unless only its columns have `names`."""
        across = all(key.text in names for key in self.keys)
        if across and not all(str(label) in names for label in self.index):
            return self
        return self.rows().labelled(names)


def parse_yaml(source: Source, faults: Faults) -> YamlNode:
    """Compose libyaml's events, which is many times faster than `yaml.load`.

    Faults that leave the structure readable go to `faults`; the others are raised.
    """
    # Text pasted from a page or a document has no-break spaces where its author sees spaces.
    text = source.text.replace("\xa0", " ")
    try:
        return _compose(text, source, faults)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        hint = "save the file as plain UTF-8 text"
        raise ProblemError(f"not YAML: {error.reason}", Place(source, line), hint) from None


def _compose(text: str, source: Source, faults: Faults) -> YamlNode:
    next_event: Any = yaml.CSafeLoader(text).get_event
    items: list[Any] = []
    above: list[tuple[list[Any], Any, int]] = []
    anchors: dict[str, tuple[YamlNode, int]] = {}
    node: YamlNode
    count = aliased = 0
    while (event := next_event()) is not None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            mark = event.start_mark
            node = Scalar(source, mark.line + 1, mark.column + 1, event.value)
            items.append(node)
            count += 1
            if event.tag:
                faults.found += _tagged(source, event).faults
            if event.anchor:
                anchors[event.anchor] = node, 1
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            above.append((items, event, count))
            items = []
            count += 1
            if event.tag:
                faults.found += _tagged(source, event).faults
            if len(above) > NESTING.most:
                NESTING.check(len(above), _place(source, event.start_mark), _TOO_DEEP)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            inner = items
            items, start, before = above.pop()
            mark = start.start_mark
            if kind is yaml.MappingEndEvent:
                node = YamlMapping(source, mark.line + 1, mark.column + 1, inner)
                _check_keys(node, start.flow_style, faults)
            else:
                node = YamlList(source, mark.line + 1, mark.column + 1, inner)
                if start.flow_style:
                    _check_commas(inner, faults)
            items.append(node)
            if start.anchor:
                anchors[start.anchor] = node, count - before
        elif kind is yaml.AliasEvent:
            place = _place(source, event.start_mark)
            if event.anchor not in anchors:
                hint = "an alias must come after the whole of its anchor; quote text with a *"
                raise ProblemError(f"unknown alias '*{event.anchor}'", place, hint)
            node, size = anchors[event.anchor]
            items.append(node)
            count += size
            aliased += size
            ALIASED.check(aliased, place, "share parts of a tree with 'subtrees'")
    documents = [item for item in items if type(item) is not Scalar or item.text]
    if not documents:
        hint = "'bayesdec example oil' prints a problem to start from"
        raise ProblemError("the file is empty", Place(source, 1), hint)
    if len(documents) > 1:
        raise ProblemError("a second YAML document", documents[1], "keep one problem in a file")
    return documents[0]


def _place(source: Source, mark: Any) -> Place:
    return Place(source, mark.line + 1, mark.column + 1)


def _tagged(source: Source, event: Any) -> ProblemError:
    """YAML takes a leading ! for a tag and drops it from the text, so `! ok` would be `ok`."""
    tag = event.tag.replace("tag:yaml.org,2002:", "!!")
    hint = "write 'not' to negate, and quote text that starts with !"
    hint += "; 'bayesdec convert' takes tags out"
    message = f"'{tag}' is a YAML tag, which has no meaning here"
    return ProblemError(message, _place(source, event.start_mark), hint)


def _check_keys(mapping: YamlMapping, in_braces: bool, faults: Faults) -> None:
    try:
        texts = {key.text for key in mapping.keys}
    except AttributeError:
        key = next(key for key in mapping.keys if type(key) is not Scalar)
        raise ProblemError("a key must be a name", key, "quote a name with brackets") from None
    if in_braces:
        _check_braces(mapping)
    if len(texts) < len(mapping.keys):
        first: dict[str, tuple[Scalar, YamlNode]] = {}
        for key, value in mapping.pairs():
            if key.text in first:
                hint = f"it is first given on line {first[key.text][0].line}"
                faults.add(f"duplicate key '{key.text}'", key, hint)
            first.setdefault(key.text, (key, value))
        mapping.keys, mapping.values = map(list, zip(*first.values(), strict=True))
    if "<<" in texts:
        _merge(mapping)


def _check_braces(mapping: YamlMapping) -> None:
    """In `{}` a comma ends a value, so `1,000` and `max(a, b)` fall apart."""
    for at, value in enumerate(mapping.values):
        if type(value) is not Scalar or value.text:
            continue
        key = mapping.keys[at]
        before = mapping.values[at - 1]
        hint = 'in {}, a comma ends a value: quote one that has commas, as in "max(a, b)"'
        if at and type(before) is Scalar and (key.text[:1].isdigit() or "(" in before.text):
            raise ProblemError(f"'{before.text},{key.text}' is cut at its comma", before, hint)
        if ":" in key.text:
            hint = "put a space after the colon"
        raise ProblemError(f"'{key.text}' has no value", key, hint)


def _check_commas(items: list[YamlNode], faults: Faults) -> None:
    """`[5,000]` would otherwise be the two numbers 5 and 0. In ASCII, `:` follows 9."""
    for before, item in pairwise(items):
        if (
            type(item) is Scalar
            and "00" <= item.text < "0:"
            and type(before) is Scalar
            and before.text[-1:].isdigit()
            and (before.line, before.column + len(before.text) + 1) == (item.line, item.column)
        ):
            faults.add(
                f"'{before.text},{item.text}' could be one number or two",
                before,
                "in [], a comma separates: drop it or quote the number, or add a space",
            )


def _merge(mapping: YamlMapping) -> None:
    """YAML's `<<`: the keys of other mappings, where this one lacks them."""
    pairs = {key.text: (key, value) for key, value in mapping.pairs()}
    merged = pairs.pop("<<")[1]
    for other in merged.items if isinstance(merged, YamlList) else [merged]:
        if not isinstance(other, YamlMapping):
            raise ProblemError("'<<' merges only mappings", other)
        for key, value in other.pairs():
            pairs.setdefault(key.text, (key, value))
    mapping.keys = [key for key, _ in pairs.values()]
    mapping.values = [value for _, value in pairs.values()]


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> ProblemError:
    mark = error.problem_mark or error.context_mark
    place = _place(source, mark) if mark else Place(source)
    if "nesting depth" in (error.problem or ""):
        # Newer versions of libyaml stop at the same depth themselves.
        NESTING.check(NESTING.most + 1, place, _TOO_DEEP)
    lines = source.text.split("\n")
    line = lines[place.line - 1] if 0 < place.line <= len(lines) else ""
    hint = "check the indentation, and quote text that holds ': ' or starts with a symbol"
    if re.match(r" *\t", line):
        hint = "indent with spaces, not tabs"
    elif line[place.column - 1 : place.column] == "," and "node content" in (error.problem or ""):
        hint = "nothing stands before this comma; in data, write NA for a missing value"
    elif line.startswith("```"):
        hint = "take out the ``` lines, which belong to Markdown"
    elif error.context_mark and "flow" in (error.context or ""):
        hint = f"is the bracket on line {error.context_mark.line + 1} closed?"
    return ProblemError(f"not valid YAML: {error.problem}", place, hint)


@runtime_checkable
class _ArrayLike(Protocol):
    """numpy's arrays and numbers, and others that can give themselves as Python's."""

    def tolist(self) -> object: ...


def from_python(data: object, source: Source, depth: int = 0) -> YamlNode:
    """Nodes for dicts, lists, arrays and scalars; a line number would mean nothing here."""
    # Each level takes two frames of Python's stack, which holds about as many as the limit.
    NESTING.check(3 * depth, Place(source))
    depth += 1
    # Whoever passes one of pandas' objects has imported it already.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        return PandasSeries(
            source, [from_python(one, source, depth) for one in data.tolist()], data.index
        )
    if pandas and isinstance(data, pandas.DataFrame):
        columns = _mapping_of(
            source,
            [
                (from_python(name, source, depth), from_python(cells, source, depth))
                for name, cells in data.items()
            ],
        )
        return PandasFrame(columns, data.index)
    if not isinstance(data, str | int | float | list | dict) and isinstance(data, _ArrayLike):
        data = data.tolist()
    if isinstance(data, Mapping):
        return _mapping_of(
            source,
            [
                (from_python(key, source, depth), from_python(value, source, depth))
                for key, value in data.items()
            ],
        )
    if isinstance(data, list | tuple | range):
        return YamlList(source, 0, 1, [from_python(one, source, depth) for one in data])
    return Scalar(source, 0, 1, _text(data))


def _text(data: object) -> str:
    return "" if data is None else str(data).lower() if isinstance(data, bool) else str(data)


def _mapping_of(source: Source, pairs: Iterable[tuple[YamlNode, YamlNode]]) -> YamlMapping:
    mapping = YamlMapping(source, 0, 1, [part for pair in pairs for part in pair])
    faults = Faults()
    _check_keys(mapping, False, faults)
    faults.check()
    return mapping


def listed(node: YamlNode | None) -> list[YamlNode]:
    """A list's items, where one value may stand for a list of one, and nothing for an empty one."""
    return node.items if isinstance(node, YamlList) else [node] if node else []


def implied(text: str, place: Place) -> Scalar:
    """A value that the file leaves unsaid at `place`."""
    return Scalar(place.source, place.line, place.column, text)


def is_word(node: YamlNode | None, *words: str) -> bool:
    """Whether the node is one of these lower-case words, in any letter case."""
    return type(node) is Scalar and node.text.lower() in words


def declare(what: str, nodes: Sequence[YamlNode], place: YamlNode) -> Names:
    """New names, from a list's items or a mapping's keys: at least one, and all different."""
    texts = [node.as_scalar().text for node in nodes]
    if not texts:
        raise ProblemError(f"at least one {what} is needed", place)
    if len(set(map(caseless, texts))) < len(texts):
        faults = Faults()
        first: dict[str, int] = {}
        for at, text in enumerate(texts):
            if (earlier := first.setdefault(caseless(text), at)) != at:
                same = texts[earlier] == text
                hint = None if same else f"names ignore letter case, so it is '{texts[earlier]}'"
                faults.add(f"duplicate {what} '{text}'", nodes[at], hint)
        faults.check()
    return Names(what, texts)


def read_named(
    what: str, block: YamlMapping, read: Callable[[Scalar, YamlNode], T], optional: bool = False
) -> dict[str, T]:
    """What `read` makes of each key and value, by name. Only an `optional` block may be empty."""
    if optional and not block.keys:
        return {}
    names = declare(what, block.keys, block)
    return dict(zip(names, each(read, block.keys, block.values), strict=True))


def by_name(node: YamlMapping, names: Names, faults: Faults | None = None) -> dict[int, YamlNode]:
    """Values by the index of their key among `names`.

    Unknown and repeated keys are raised, or else go to `faults` while the others are kept.
    """
    found: dict[int, YamlNode] = {}
    own = faults or Faults()
    for key, value in node.pairs():
        with own:
            at = names.index(key.text, key)
            if at in found:
                raise ProblemError(f"duplicate {names.what} '{key.text}'", key)
            found[at] = value
    if faults is None:
        own.check()
    return found
