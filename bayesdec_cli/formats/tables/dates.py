"""The order and the spacing of a table's rows in time, as far as a column of dates shows them.

A series takes one row for each step. Dates that run from newest to oldest turn the rows round, and
where nearly all dates are one period apart, each period that is skipped becomes an empty step.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.formats.tables.cells import is_numeral
from bayesdec_cli.formats.tables.columns import DataTable

# Forms for `strptime`, once punctuation has become spaces.
_DAYS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y"]
_FORMS = [
    *(day + clock for day in _DAYS for clock in ("", " %H %M", " %H %M %S")),
    *("%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%b %y"),
    *("%Y Q %m", "Q %m %Y", "%Y"),
]
_YEARS = range(1500, 2200)
# Dates are evenly spaced if this share of them are one period apart.
_REGULAR = 0.75
_DAYS_IN_A_MONTH = 365.25 / 12


def row_of_each_step(table: DataTable, columns: list[int], seasonal: bool) -> Array:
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
                    table.dialect.remark(turned, table.place)
                cells, rows = table.texts(name)[::way], rows[::way]
                again = (cells[1:] == cells[:-1]) & (cells[1:] != "")
                # A year repeats beside a column of months.
                if again.any() and not (plain and len(columns) > 1):
                    row = table.rows[rows[again.argmax() + 1]]
                    message = f"{name} repeats, yet each row is a step; 'where' keeps to one series"
                    table.dialect.remark(message, table.locate(at, int(row)))
                span = max(readings[forms[0]]) - min(readings[forms[0]])
                if doubtful or "%H" in forms[0] or len(rows) > 2 * span.days:
                    return rows
                found = [_strides(dates, seasonal) for _, dates in _readings(list(cells), forms)]
                return _spaced(table, at, rows, [one for one in found if one is not None])
        jumbled += [] if plain and "year" not in name.lower() else [name]
    if jumbled:
        hint = "sort them, and keep to one series with 'where'"
        raise ProblemError(f"the rows are not in order of {jumbled[0]}", table.place, hint)
    return rows


def _strides(dates: list[datetime], seasonal: bool) -> Array | None:
    """The periods from each date to the next, where all keep to one period."""
    days = np.array(dates, "datetime64[D]")
    strides, months = np.diff(days).astype(int), days.astype("datetime64[M]").astype(int)
    if (strides % 7).any() and (
        np.abs(strides - _DAYS_IN_A_MONTH * np.diff(months).clip(1)) < 5
    ).all():
        strides = _open_steps(months, 12) if np.ptp(months) >= 24 else np.diff(months)
    elif strides.min() == 1:
        steps = _open_steps(days.astype(int), 7)
        # Among working days a holiday is no step, unless a season must keep in time.
        strides = steps if seasonal or (steps == strides).all() else np.where(steps > 3, steps, 1)
    return (
        None if strides.min() < 1 or (strides % strides.min()).any() else strides // strides.min()
    )


def _open_steps(times: Array, cycle: int) -> Array:
    """A part of the cycle that hardly occurs, such as Sunday or August, is no step."""
    counts = np.bincount(times % cycle, minlength=cycle)
    passed = np.cumsum(4 * counts > counts.max())
    return np.diff(times // cycle * passed[-1] + passed[times % cycle])


def _spaced(table: DataTable, at: int, rows: Array, found: list[Array]) -> Array:
    """Where nearly all dates are one period apart, each period that the others skip is a step."""
    strides = min(found, key=np.sum, default=np.ones(1, int))
    if (strides == 1).mean() < _REGULAR or not (skipped := int((strides - 1).sum())):
        return rows
    place = table.locate(at, int(table.rows[rows[(strides > 1).argmax() + 1]]))
    table.dialect.remark(
        f"{table.names[at]} skips {skipped:,} of its periods, each taken as a gap", place
    )
    steps = np.full(len(rows) + skipped, -1)
    steps[np.cumsum([0, *strides])] = rows
    return steps


def _readings(texts: list[str], forms: list[str]) -> Iterator[tuple[str, list[datetime]]]:
    """The dates in each form that fits them all: 01/02/2024 has two."""
    words = [
        " ".join(re.findall(r"\d+|[^\W\d]{3,}|Q", text.removesuffix(".0"))[:6]) for text in texts
    ]
    if not words or not re.search(r"\d{4}|\w \d\d", words[0]):
        return
    for form in forms:
        with suppress(ValueError):
            dates = [datetime.strptime(word, form) for word in words]
            if all(date.year in _YEARS for date in dates):
                quarters = (date.replace(month=3 * date.month - 2) for date in dates)
                yield form, list(quarters) if "Q" in form else dates
