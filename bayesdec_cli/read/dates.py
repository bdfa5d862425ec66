"""Which way the rows of a series run, as far as a column of dates shows it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from bayesdec_cli.model.errors import ProblemError, note
from bayesdec_cli.read.cells import is_numeral
from bayesdec_cli.read.columns import Columns

_DAYS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y"]
_FORMS = [
    *(day + clock for day in _DAYS for clock in ("", " %H %M", " %H %M %S")),
    *("%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%b %y"),
    *("%Y Q %m", "Q %m %Y", "%Y"),
]
_YEARS = range(1500, 2200)


def runs_backwards(table: Columns, columns: list[int]) -> bool:
    """By the first of `columns` whose dates are in order. Dates in no order are refused."""
    jumbled = []
    for at in columns:
        texts = [text for text in table.some_texts(at) if text.strip()]
        readings, name = list(_readings(texts)), table.names[at]
        # Plain numbers may only look like years.
        plain = readings and is_numeral(texts[0])
        if not readings or (plain and at and not re.search("(?i)year|date|time", name)):
            continue
        if any(dates == sorted(dates) for dates in readings):
            return False
        if any(dates == sorted(dates, reverse=True) for dates in readings):
            note(f"{name} runs from newest to oldest, so the last row is step 1", table.place)
            return True
        jumbled += [] if plain else [name]
    if jumbled:
        hint = "sort them, and keep to one series with 'where'"
        raise ProblemError(f"the rows are not in order of {jumbled[0]}", table.place, hint)
    return False


def _readings(texts: list[str]) -> Iterator[list[datetime]]:
    """The dates in each form that fits them all: 01/02/2024 has two."""
    words = [" ".join(re.findall(r"\d+|[^\W\d]{3,}|Q", text)[:6]) for text in texts]
    if not words or not re.search(r"\d{4}|\w \d\d", words[0]):
        return
    for form in _FORMS:
        with suppress(ValueError):
            dates = [datetime.strptime(word, form) for word in words]
            if all(date.year in _YEARS for date in dates):
                yield dates
