"""The order and the spacing of a series' rows, as far as a column of dates shows them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import numpy as np

from bayesdec_cli.model.arrays import Array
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
_REGULAR = 0.75


def row_of_each_step(table: Columns, columns: list[int]) -> Array:
    """By the first of `columns` whose dates are in order; -1 where they skip a step."""
    rows, jumbled = np.arange(len(table.rows)), []
    for at in columns:
        texts = [text for text in table.some_texts(at) if text.strip()]
        readings, name = dict(_readings(texts, _FORMS)), table.names[at]
        # Plain numbers may only look like years.
        plain = readings and is_numeral(texts[0])
        doubtful = plain and not re.search("(?i)year|date|time", name)
        if not readings or (doubtful and at):
            continue
        for way in (1, -1):
            if forms := [form for form, dates in readings.items() if dates == sorted(dates)[::way]]:
                if way < 0:
                    turned = f"{name} runs from newest to oldest, so the last row is step 1"
                    note(turned, table.place)
                span = max(readings[forms[0]]) - min(readings[forms[0]])
                unspaced = doubtful or "%H" in forms[0] or len(rows) > 2 * span.days
                return rows[::way] if unspaced else _spaced(table, name, forms, way)
        jumbled += [] if plain else [name]
    if jumbled:
        hint = "sort them, and keep to one series with 'where'"
        raise ProblemError(f"the rows are not in order of {jumbled[0]}", table.place, hint)
    return rows


def _spaced(table: Columns, name: str, forms: list[str], way: int) -> Array:
    """Where nearly all dates are one period apart, each period that the others skip is a step."""
    rows, found = np.arange(len(table.rows))[::way], []
    for _, dates in _readings(table.texts(name)[rows].tolist(), forms):
        days = np.array(dates, "datetime64[D]")
        strides = np.diff(days).astype(int)
        if strides.min() >= 28 and (strides % 7).any():
            strides = np.diff(days.astype("datetime64[M]")).astype(int)
        elif strides.min() == 1:
            # A day of the week that never occurs, such as Sunday, is no step.
            open_on = np.isin(range(7), [date.weekday() for date in dates])
            strides = np.busday_count(days[:-1], days[1:], open_on)
        if strides.min() >= 1 and not (strides % strides.min()).any():
            found.append(strides // strides.min())
    strides = min(found, key=np.sum, default=np.ones(1, int))
    if (strides == 1).mean() < _REGULAR or not (skipped := int((strides - 1).sum())):
        return rows
    place = table.locate(table.index(name), int(table.rows[rows[(strides > 1).argmax() + 1]]))
    note(f"{name} skips {skipped:,} of its periods, each taken as a gap", place)
    steps = np.full(len(rows) + skipped, -1)
    steps[np.cumsum([0, *strides])] = rows
    return steps


def _readings(texts: list[str], forms: list[str]) -> Iterator[tuple[str, list[datetime]]]:
    """The dates in each form that fits them all: 01/02/2024 has two."""
    words = [" ".join(re.findall(r"\d+|[^\W\d]{3,}|Q", text)[:6]) for text in texts]
    if not words or not re.search(r"\d{4}|\w \d\d", words[0]):
        return
    for form in forms:
        with suppress(ValueError):
            dates = [datetime.strptime(word, form) for word in words]
            if all(date.year in _YEARS for date in dates):
                yield (
                    form,
                    [d.replace(month=3 * d.month - 2) for d in dates] if "Q" in form else dates,
                )
