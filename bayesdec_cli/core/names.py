"""Declared names, which references match whatever their letter case."""

import unicodedata
from collections.abc import Iterable, Iterator

from bayesdec_cli.core.errors import Place, ProblemError, listing

# Suggestions compare with every name, and a broken file may need thousands of them.
_MOST_COMPARED = 300


def caseless(name: str) -> str:
    """The form in which two spellings of one name are equal."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()


class Names:
    """Names in declared order; `what` says what one of them is, for messages."""

    def __init__(self, what: str, names: Iterable[str]) -> None:
        self.what = what
        self.all = tuple(names)
        self._exact = {name: at for at, name in enumerate(self.all)}
        self._caseless: dict[str, int] | None = None

    def __iter__(self) -> Iterator[str]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, at: int) -> str:
        return self.all[at]

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> int | None:
        if (at := self._exact.get(name)) is not None:
            return at
        if self._caseless is None:
            self._caseless = {caseless(name): at for at, name in enumerate(self.all)}
        return self._caseless.get(caseless(name))

    def index(self, name: str, place: Place | None = None) -> int:
        at = self.find(name)
        if at is None:
            raise ProblemError(f"unknown {self.what} '{name}'", place, self.suggestion(name))
        return at

    def spelling(self, name: str, place: Place | None = None) -> str:
        """The name as it was declared."""
        return self.all[self.index(name, place)]

    def several(self, text: str, place: Place | None = None) -> list[str]:
        """The different names between the commas of `text`, unless it is one name as it stands."""
        pieces = [text] if text in self else [piece.strip() for piece in text.split(",")]
        return list(dict.fromkeys(self.spelling(piece, place) for piece in pieces))

    def suggestion(self, name: str) -> str:
        from difflib import get_close_matches

        known = {caseless(known): known for known in self.all[:_MOST_COMPARED]}
        if close := get_close_matches(caseless(name), known, n=1):
            return f"did you mean '{known[close[0]]}'?"
        return f"expected {listing(self.all, 'or', 20)}" if self.all else "none is declared"
