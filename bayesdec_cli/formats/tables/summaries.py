"""The rows of a table that sum up the others, and would pass for observations.

A label alone proves little, since Max may be a person and SD a state. So a row is a summary where
its label names a statistic and its figure is that statistic of the other rows. Two things are
enough without the figure: a last row named as a total or a mean, and an empty line above a label.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.names import folded
from bayesdec_cli.formats.tables.grid import cell_value, is_numeral
from bayesdec_cli.formats.tables.layout import Layout

Statistic: TypeAlias = Callable[[Array], object]

# As many rows as a spreadsheet's descriptive statistics take, and a few remarks.
_MOST_SUMMARIES = 20
# Rows searched for other uses of a label, and for the first subtotal.
_NEARBY, _FIRST_ROWS = 200, 5_000
# A total of figures that were rounded for display is this close to their sum.
_ROUNDING = 1e-3
# With fewer terms than this, an observation is often by chance the sum of those before it.
_TELLING = 4

_SURE = r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\s*:?"
_TOTALS = r"(grand |sub-?)?total[se]?|totaal|sum|summe|somme|suma|gesamt|insgesamt"
_MEANS = r"mean|average|avg|mittelwert|durchschnitt|moyenne|media|promedio"
_ONLY_WORDS = {code: " " for code in range(128) if not chr(code).isalpha()}
_SUBTOTAL_WORD = rf"(?i)\b({_TOTALS}|{_MEANS})\b"
_TOTAL_WORD = rf"(?i)\b({_TOTALS})\b"


def _sd(x: Array) -> Array:
    return np.array([x.std(ddof=1), x.std()])


# Each gives the figures that its name may stand for.
_STATISTICS: dict[str, Statistic] = {
    _TOTALS: lambda x: (x.sum(), len(x)),
    _MEANS: np.mean,
    r"all|overall|combined": lambda x: (x.sum(), x.mean()),
    r"median": np.median,
    r"min|minimum|lowest|smallest": np.min,
    r"max|maximum|highest|largest": np.max,
    r"range": np.ptp,
    r"n|count|number|observations": len,
    r"s ?d|st(d|andard)? ?dev(iation|[ap])?|std|sigma|standardabweichung|écart.type": _sd,
    r"var|variance": lambda x: np.square(_sd(x)),
    r"s ?e( ?m)?|st(d|andard)? ?err(or)?": lambda x: np.divide(_sd(x), np.sqrt(len(x))),
    r"cv": lambda x: np.divide(_sd(x), x.mean()),
    r"q1|q3|quartile": lambda x: np.quantile(x, [0.25, 0.5, 0.75]),
    r"iqr": lambda x: np.ptp(np.quantile(x, [0.25, 0.75])),
    # These only ever continue a list of others.
    r"mode|skew(ness)?|kurtosis": lambda x: (),
}


class Summaries(NamedTuple):
    """Rows of the grid. `doubtful` is a last row that could as well be an observation."""

    rows: Array
    doubtful: int | None


def find_summaries(layout: Layout, values: set[str], at_end: bool = True) -> Summaries:
    """Labels among `values` are asked for by the problem, and so are data."""
    table = _Table(layout, values)
    rows = table.without_top(layout.rows)
    doubtful = None
    if at_end:
        body = table.without_footer(rows)
        if len(body) == len(rows) - 1 and table.may_be_a_name(rows):
            doubtful = int(rows[-1])
        elif len(body) < len(rows):
            rows, _ = table.without_bare_total(body)
        else:
            rows, doubtful = table.without_bare_total(rows)
    rows = table.without_subtotals(rows)
    found = np.zeros(0, int) if len(rows) == len(layout.rows) else np.setdiff1d(layout.rows, rows)
    return Summaries(found, doubtful)


class _Table:
    def __init__(self, layout: Layout, values: set[str]) -> None:
        self.grid, self.width, self.values = layout.grid, layout.width, values
        self.marks = ".," if self.grid.holds(",") else "."

    def cells(self, rows: Array) -> list[list[str]]:
        return [[cell.strip() for cell in row] for row in self.grid.cells(rows, self.width)]

    def label(self, cells: list[str]) -> str:
        """The first cell that is a word, unless the problem asks for it."""
        label = next((cell for cell in cells if cell and not is_numeral(cell)), "")
        return "" if folded(label) in self.values else label

    def is_apart(self, rows: Array, at: int) -> bool:
        """Whether an empty line lies above `rows[at]`."""
        return not self.grid.widths[rows[at] - 1]

    def numbers(self, rows: Array, column: int, mark: str) -> Array:
        parts = [np.zeros(0)]
        for block in self.grid.blocks(rows, column + 1):
            if (plain := block.plain_numbers([column], mark)) is None:
                [texts] = block.texts([column])
                plain = np.array([[cell_value(text, mark) for text in texts]], float)
            parts.append(plain[0])
        found = np.concatenate(parts)
        return found[~np.isnan(found)]

    def agreement(self, cells: list[str], statistic: Statistic, rows: Array) -> list[bool]:
        """For each number, whether it is that statistic of its column, to the digits shown."""

        def agrees(column: int, mark: str) -> bool:
            figure = cell_value(cells[column], mark)
            if figure is None or len(others := self.numbers(rows, column, mark)) < 2:
                return False
            with np.errstate(all="ignore"):
                off = np.abs(np.asarray(statistic(others), float) - figure)
            return bool((off <= _slack(cells[column], mark, figure)).any())

        numeric = [column for column, text in enumerate(cells) if is_numeral(text)]
        return [any(agrees(column, mark) for mark in self.marks) for column in numeric]

    def sums_up(self, cells: list[str], rows: Array) -> bool:
        """A row of totals may also hold a rate or a year; any other must agree throughout."""
        if (statistic := _named(self.label(cells))) is None:
            return False
        found = self.agreement(cells, statistic, rows)
        return any(found) and (statistic is _STATISTICS[_TOTALS] or all(found))

    def may_be_a_name(self, rows: Array) -> bool:
        """Alone and straight below the table, Max or Min may be someone who ties with another."""
        label = self.label(self.cells(rows[-1:])[0])
        return label.lower() in ("max", "min") and not self.is_apart(rows, -1)

    def without_top(self, rows: Array) -> Array:
        top = self.cells(rows[:_NEARBY])
        count = 0
        while count < min(len(top), _MOST_SUMMARIES) and self._is_unique(top, count):
            count += 1
        while count:
            body = self.without_footer(rows[count:])
            if all(self.sums_up(cells, body) for cells in top[:count]):
                break
            count -= 1
        a_name = count == 1 and self.label(top[0]).lower() in ("max", "min")
        return rows if a_name else rows[count:]

    def _is_unique(self, rows: list[list[str]], at: int) -> bool:
        """Whether the row names a statistic, by a label that the table does not use as a value."""
        label = self.label(rows[at])
        return _named(label) is not None and sum(label in cells for cells in rows) == 1

    def without_footer(self, rows: Array) -> Array:
        """The longest run of last rows whose first is proven, and whose others have such labels."""
        if self.width == 1:
            return rows
        last = self.cells(rows[-_NEARBY:])
        start, run = len(rows), list[int]()
        for at in range(-1, -min(len(last), _MOST_SUMMARIES + 1), -1):
            cells, label = last[at], self.label(last[at])
            if not label or any(label in above for above in last[:at]):
                break
            apart = self.is_apart(rows, at)
            remark = not any(cells[1:]) and label[0].isalpha()
            sure = label == next(filter(None, cells)) and re.fullmatch(_SURE, label, re.IGNORECASE)
            if sure or (remark and (apart or ": " in label)):
                start, run = len(rows) + at, []
            elif _named(label):
                run.append(at)
            else:
                break
        for at in reversed(run):
            # Where empty lines also part the table's own groups, one more shows nothing.
            only_gap = self.is_apart(rows, at) and self.grid.widths[rows[0] : rows[at - 1]].all()
            if only_gap or self.sums_up(last[at], rows[:at]):
                return rows[:at]
        return rows[:start]

    def without_bare_total(self, rows: Array) -> tuple[Array, int | None]:
        """A last row as AutoSum leaves it: with no label where the rows above have one.

        Where they have none either, only an empty line above it tells it from an observation.
        """
        *above, cells = self.cells(rows[-_NEARBY:]) or [[]]
        if len(above) < 2 or not all(map(is_numeral, filter(None, cells))):
            return rows, None
        blank = [at for at, cell in enumerate(cells) if not cell and all(row[at] for row in above)]
        named = any(not is_numeral(above[-1][at]) for at in blank)
        if named or 0 in blank:
            mean = named and not cells[0] and all(self.agreement(cells, np.mean, rows[:-1]))
            if mean or self._is_total(cells, above, rows, 2):
                return rows[:-1], None
        elif self.is_apart(rows, -1) and self._is_total(cells, above, rows, _TELLING - 1):
            return rows[: np.flatnonzero(self.grid.widths[rows[:-1]])[-1] + 1], None
        elif self._is_total(cells, above, rows, _TELLING):
            return rows, int(rows[-1])
        return rows, None

    def _is_total(self, cells: list[str], above: list[list[str]], rows: Array, least: int) -> bool:
        """Whether some cell, with a label missing, or else each, adds up `least` terms or more."""

        def adds_up(column: int, mark: str) -> bool:
            figure = cell_value(cells[column], mark)
            near = np.array([cell_value(row[column], mark) or 0 for row in above])
            # A long column is read only if the figure stands out from the rows just above it.
            if not figure or (len(rows) > _NEARBY and abs(figure) <= 2 * np.abs(near).max()):
                return False
            terms = self.numbers(rows[:-1], column, mark)
            off = abs(terms.sum() - figure)
            return bool(np.count_nonzero(terms) >= least and off <= _half_unit(cells[column], mark))

        sums = (
            any(adds_up(at, mark) for mark in self.marks) for at, text in enumerate(cells) if text
        )
        return all(sums) if all(cells) else any(sums)

    def without_subtotals(self, rows: Array) -> Array:
        """A long table is read whole only if its first rows have a subtotal."""
        first = rows[:_FIRST_ROWS]
        text = " ".join(block.text for block in self.grid.blocks(first, 1))
        if not re.search(_SUBTOTAL_WORD, " ".join(set(text.translate(_ONLY_WORDS).split()))):
            return rows
        found = self._subtotals(first, whole=len(first) == len(rows))
        return np.delete(
            rows, self._subtotals(rows, True) if found and len(first) < len(rows) else found
        )

    def _subtotals(self, rows: Array, whole: bool) -> list[int]:
        """The word may be a value too, so each row that has it must sum up its own group.

        The groups lie above their subtotals, or all below them. Unless `rows` are the `whole`
        table, the last group may be cut short, and is not checked.
        """
        word, table = re.compile(_SUBTOTAL_WORD), self.cells(rows)
        labels = (next((cell for cell in cells if word.search(cell)), "") for cells in table)
        marked = {at: label for at, label in enumerate(labels) if self.label([label])}
        # A table has means of groups only if it has several groups.
        if len(marked) == 1 and not re.search(_TOTAL_WORD, "".join(marked.values())):
            return []
        edges = list(pairwise([-1, *marked, len(rows)]))
        for groups, outermost in ((edges[:-1], edges[0]), (edges[1:], edges[-1])):
            # Beside another subtotal, as a grand total is, a row has no group of its own.
            proofs = (
                _sums_group(table[at], marked[at], table[start + 1 : stop])
                for at, (start, stop) in zip(marked, groups, strict=True)
                if stop > start + 1 and (whole or stop < len(rows))
            )
            if outermost[1] > outermost[0] + 1 and all(proofs):
                return list(marked)
        return []


def _sums_group(cells: list[str], label: str, group: list[list[str]]) -> bool:
    """Whether some cell is the group's total or mean, as the label says."""
    statistic = np.sum if re.search(_TOTAL_WORD, label) else np.mean
    for column, text in enumerate(cells):
        for mark in ".,":
            terms = [x for row in group if (x := cell_value(row[column], mark)) is not None]
            figure = cell_value(text, mark)
            # A year or a code that the whole group shares is its own mean.
            telling = len(set(terms)) > (statistic is np.mean)
            if figure and telling and abs(statistic(terms) - figure) <= _slack(text, mark, figure):
                return True
    return False


def _named(label: str) -> Statistic | None:
    """The statistic that a label starts or ends with, as in `Std. dev.` or `Sample mean (kg)`."""
    words = " ".join(re.findall(r"[\w%-]+", re.sub(r"\(.*\)|_", " ", label.lower())))
    for form in ("{}", "({}) .*", ".* ({})"):
        for names, statistic in _STATISTICS.items():
            if re.fullmatch(form.format(names), words):
                return statistic
    return None


def _slack(text: str, mark: str, figure: float) -> float:
    """A single digit would match too much by chance, so it is not taken as rounded."""
    rounded = len(re.sub(r"\D", "", text).lstrip("0")) > 1
    return max(rounded * _half_unit(text, mark), _ROUNDING * abs(figure))


def _half_unit(text: str, mark: str) -> float:
    """Half a unit in the last digit shown."""
    decimals = len(re.sub(r"\D", "", text.partition(mark)[2])) + 2 * ("%" in text)
    return float(0.5 * 10.0**-decimals)
