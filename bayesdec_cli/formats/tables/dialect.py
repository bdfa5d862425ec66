"""The keys beside `file` that say how to read a table, where the file itself leaves that open."""

from bayesdec_cli.core.errors import Place, ProblemError, Upgrade
from bayesdec_cli.formats.schema import TEXT, Key, words
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode, scalar, word

_MARKS = {
    "decimal": {"point": ".", "comma": ","},
    "delimiter": {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"},
}
# The first answer to each question is how version 0.1 read every file.
_ANSWERS = {
    "dash": ("missing", "zero"),
    "last_row": ("data", "summary"),
    "short_rows": ("pad",),
    "missing": ("drop",),
    "na": ("missing", "name"),
}


def _mark(key: str, help: str) -> Key:
    return Key(words(*_MARKS[key], *_MARKS[key].values()), help)


TABLE_KEYS = {
    "decimal": _mark("decimal", "where the file leaves it open"),
    "encoding": Key(TEXT, "where it is neither Unicode nor cp1252"),
    "delimiter": _mark("delimiter", "between the cells of a row"),
    "dash": Key(words(*_ANSWERS["dash"]), "what a dash among numbers is"),
    "last_row": Key(words(*_ANSWERS["last_row"]), "whether it sums up those above"),
    "short_rows": Key(words(*_ANSWERS["short_rows"]), "rows may leave off their last cells"),
}
DATA_KEYS = TABLE_KEYS | {
    "missing": Key(words(*_ANSWERS["missing"]), "leave out rows with a gap, however many"),
    "na": Key(words(*_ANSWERS["na"]), "what NA among names is"),
}


class Dialect:
    """`node` is the mapping, or the bare name of a file, that a further key would go into."""

    def __init__(self, fields: dict[str, YamlNode], node: YamlNode | None = None) -> None:
        self._node = node
        self.encoding = scalar(fields["encoding"]) if "encoding" in fields else None
        self.decimal = _read_mark(fields, "decimal")
        self.delimiter = _read_mark(fields, "delimiter")
        self.answers = {
            key: word(fields[key], f"value of '{key}'", answers)
            for key, answers in _ANSWERS.items()
            if key in fields
        }

    def upgrade(self, key: str, value: str | None = None) -> Upgrade | None:
        return Upgrade(self._node, key, value or _ANSWERS[key][0]) if self._node else None

    def question(self, key: str, message: str, place: Place, hint: str) -> ProblemError:
        """The error for what only `key` can settle. `hint` offers its answers."""
        if self._node is None:
            hint += f"; with --data, write data: {{{key}: {_ANSWERS[key][0]}}}"
        elif self._node.line:
            hint += f"; 'bayesdec convert' adds '{key}: {_ANSWERS[key][0]}' beside 'file'"
        return ProblemError(message, place, hint, self.upgrade(key))


def _read_mark(fields: dict[str, YamlNode], key: str) -> str | None:
    node, marks = fields.get(key), _MARKS[key]
    if isinstance(node, Scalar) and node.text in marks.values():
        return node.text
    return None if node is None else marks[word(node, key, list(marks))]
