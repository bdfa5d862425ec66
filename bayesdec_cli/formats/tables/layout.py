"""Where the observations lie in a grid of cells: below any title and header, without summaries.

The header is the first row that has a name which the problem asks for, or else the last row of
words above the numbers.

A row that sums up the others would pass for an observation. Its label alone proves little, since
Max may be a person and SD a state. So a row is a summary where its label names a statistic and its
figure is that statistic of the other rows. Two things are enough without the figure: a last row
named as a total or a mean, and an empty line above a label.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.names import caseless
from bayesdec_cli.formats.tables.cells import MISSING, Dialect, cell_value, is_numeral
from bayesdec_cli.formats.tables.grid import CellGrid

# The header is looked for in this many rows, and a title that has numbers in this many.
_TOP_ROWS = 200
_TITLE_ROWS = 8
# Of the rows of each length, this many are searched for a number that is cut in two.
_SEARCHED = 5_000
# A cell that was meant as a number: a spreadsheet's error, or digits with something beside them.
_FAULTY = r"^(#\S+|[-+]?inf(inity)?|[^a-z]*\d.*|.*\d\W*[.,]\d+|\S+ \d{1,3})$"
# The headings of a column that most rows leave empty.
REMARKS = r"(?i)(notes?|comments?|remarks?|memo|description|details?)?"
# The halves of a number that a comma has cut: at a thousands mark, or at a decimal comma.
_THOUSANDS = r"\W?\W?\d{1,3},\d{3}(\.\d+)?\)?"
_DECIMAL = r"[-+]?[\d.]+,\d+"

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
TOTAL_WORD = rf"(?i)\b({_TOTALS})\b"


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


class TableLayout(NamedTuple):
    """`rows` are those of `grid` that hold the table, which is `width` cells wide."""

    grid: CellGrid
    header: list[str] | None
    rows: Array
    width: int
    header_row: int | None = None


def find_layout(
    grid: CellGrid, names: set[str], values: set[str], dialect: Dialect, summaries: bool = True
) -> TableLayout:
    """The header and the rows of observations.

    The problem asks for the columns in `names`, which helps to find the header, and for rows that
    have one of `values`, which therefore label no summary. Unless it may have `summaries`, a row
    named `mean` or `total` is one like any other.
    """
    layout = _below_header(grid, names)
    rows = _without_summaries(layout, values, dialect) if summaries else layout.rows
    if len(rows) < len(layout.rows):
        left = np.setdiff1d(layout.rows, rows)
        labels = (next(filter(None, map(str.strip, cells)), "") for cells in grid.cells(left))
        lines = zip(labels, grid.lines[left].tolist(), strict=True)
        where = "in row" if grid.source.is_sheet else "on line"
        named = listing((f"'{label[:40]}' {where} {line}" for label, line in lines), most=6)
        dialect.remark(f"left out as a summary or a remark: {named}", grid.place(int(left[0])))
    layout = layout._replace(rows=rows)
    if "short_rows" not in dialect.answers and (spilt := _find_spilt(layout)):
        message = f"'{spilt[0]}' may be one number, which its comma has spilt into the next column"
        hint = "quote it, or say 'short_rows: pad' if other rows just leave off their last cells"
        raise dialect.question("short_rows", message, spilt[1], hint)
    return layout


def _below_header(grid: CellGrid, names: set[str]) -> TableLayout:
    filled = np.flatnonzero(grid.widths)
    if not len(filled):
        raise ProblemError("the file has no data", Place(grid.source, 1))
    first = np.arange(filled[0], min(filled[0] + _TOP_ROWS, filled[-1] + 1))
    top = [[cell.strip() for cell in row] for row in grid.cells(first)]
    if not any(map(any, top)):
        raise ProblemError("the file has no data", Place(grid.source, 1))
    at = _find_start(top, names)
    header = top[at] if _is_header(top[at], top[at + 1 :], names) else None
    if header and (joined := _two_rows_joined(top, at, names)):
        at, header = joined
    start, width = int(first[at]), len(header or top[at])
    kept = grid.widths > 0
    repeats = grid.copies(start) if header else np.zeros(0, int)
    kept[:start] = kept[repeats] = False
    if not kept.any():
        raise ProblemError("the file has a header and no data", Place(grid.source, 1))
    if width == 1:
        # In a lone column, an empty line among the rows is an empty cell.
        kept[kept.argmax() : len(kept) - kept[::-1].argmax()] = True
        kept[repeats] = False
    rows = np.flatnonzero(kept)
    if header and _lacks_corner(grid, start, rows):
        header, width = ["", *header], width + 1
    layout = TableLayout(grid, header, rows, width, start if header else None)
    _refuse_long_rows(layout)
    return layout


def _two_rows_joined(
    top: list[list[str]], at: int, names: set[str]
) -> tuple[int, list[str]] | None:
    """The lower row and the names of a header of two rows, if the problem asks for those names.

    Where headings such as Male and Female are each merged over a qx, those are `Male qx` and so on.
    """
    for lower in range(max(at, 1), min(at + 2, len(top) - 1)):
        pairs = list(zip_longest(top[lower - 1], top[lower], fillvalue=""))
        uses = Counter(map(caseless, top[lower]))
        upper = [above for above, _ in pairs]
        spread: Iterable[str] = accumulate(upper, lambda left, own: own or left)
        header = [
            f"{over} {below}".strip() if below and uses[caseless(below)] > 1 else below or above
            for over, (above, below) in zip(spread, pairs, strict=True)
        ]
        found, before = (names & set(map(caseless, row)) for row in (header, top[at]))
        told_apart = any(uses[name] > 1 for name in names)
        if (
            any(top[lower - 1])
            and not any(map(is_numeral, top[lower]))
            and (found > before or told_apart)
        ):
            return lower, header
    return None


def _lacks_corner(grid: CellGrid, header: int, rows: Array) -> bool:
    """R's write.table puts a quoted name before each row, and nothing above those names."""
    longer = bool((grid.widths[rows] == grid.widths[header] + 1).all())
    if not (longer and grid.is_quoted(header, 0) and grid.is_quoted(int(rows[0]), 0)):
        return False
    return any(cells[-1].strip() for cells in grid.cells(rows[:_TOP_ROWS]))


def _refuse_long_rows(layout: TableLayout) -> None:
    """Only empty cells may run on beyond the table."""
    grid, _, rows, width, _ = layout
    long = rows[grid.widths[rows] > width]
    for row, cells in zip(long.tolist(), grid.cells(long), strict=True):
        if any(map(str.strip, cells[width:])):
            message = f"this row has {len(cells)} cells, where the first has {width}"
            raise ProblemError(
                message, grid.place(row), f"quote a cell that holds '{grid.delimiter}'"
            )


def _find_spilt(layout: TableLayout) -> tuple[str, Place] | None:
    """A number whose comma was not quoted, and that fits the table only because there was room.

    Its row is longer than others, and is like them once the halves are joined; and so is every row
    of the same kinds of cell, or they would be a column that some rows leave off. An empty cell
    counts towards a row's length, except in a last column that has no name or holds remarks.
    """
    grid, header, rows, width, _ = layout
    if grid.delimiter != "," or width == 1:
        return None
    spare = bool(header and re.fullmatch(REMARKS, header[-1]))
    lengths = grid.widths[rows]
    if spare:
        texts, which = grid.distinct(rows, width - 1)
        numeric = np.array([text.strip()[:1].isdigit() for text in texts])[which]
        lengths = np.maximum(lengths, width - 1) - ((lengths == width) & ~numeric)
    usual: set[str] = set()
    for length in np.flatnonzero(np.bincount(lengths)) if np.ptp(lengths) else ():
        alike = rows[lengths == length][:_SEARCHED]
        by_kinds: dict[str, list[tuple[int, list[str]]]] = {}
        for row, cells in zip(alike.tolist(), grid.cells(alike), strict=True):
            by_kinds.setdefault(_kinds(cells), []).append((row, cells))
        for kinds, group in by_kinds.items():
            # Any two whole numbers could be one with a decimal comma, so that needs to be rare.
            form = f"{_THOUSANDS}|{_DECIMAL}" if 2 * len(group) <= len(rows) else _THOUSANDS
            for at, pair in enumerate(pairwise(kinds)):
                fits = pair == ("0", "0") and kinds[:at] + kinds[at + 1 :] in usual
                joined = (",".join(cells[at : at + 2]).strip() for _, cells in group)
                if fits and all(re.fullmatch(form, text) for text in joined):
                    row, cells = group[0]
                    return ",".join(cells[at : at + 2]).strip(), grid.place(row, at)
        # Whether a row has a remark says nothing of its other cells.
        usual |= {kinds[: width - 1] if spare else kinds for kinds in by_kinds} | by_kinds.keys()
    return None


def _kinds(cells: list[str]) -> str:
    """A character for each cell, down to the last that is filled: 0 for a number, a for a word."""
    return "".join("0" if is_numeral(c) else "a" if c.strip() else " " for c in cells).rstrip()


def _find_start(top: list[list[str]], names: set[str]) -> int:
    """The first row of the table, below any title."""
    filled = [sum(map(bool, row)) for row in top]
    counts = Counter(count for count in filled if count)
    usual = max(counts, key=lambda count: (counts[count], count))
    for at, row in enumerate(top):
        if names & set(map(caseless, row)) and filled[at] >= min(usual, 2):
            return at
    full = [at for at, row in enumerate(top) if filled[at] and filled[at] + (not row[0]) >= usual]
    for at in full[1:_TITLE_ROWS]:
        # A title may hold numbers too: words below an empty line then start the table.
        words = not any(is_numeral(cell) or cell.lower() in MISSING for cell in top[at])
        titled = not is_numeral(top[full[0]][0]) and any(map(is_numeral, top[full[0]]))
        if usual > 1 and titled and words and not filled[at - 1]:
            return at
    numeric = next((at for at in full if any(map(is_numeral, top[at][usual > 1 :]))), None)
    if numeric is not None:
        worded = [at for at in full if at < numeric and not MISSING & set(map(str.lower, top[at]))]
        # A faulty first value must not pass for the header, below a title.
        while len(worded) > 1 and worded[-2] == worded[-1] - 1 and _is_faulty(top[worded[-1]]):
            worded.pop()
        return worded[-1] if worded else full[0]
    if usual == 1:
        # Among words alone, a title is told from a heading by the empty line below it.
        repeats = Counter(top[at][0].lower() for at in full)
        for at in full[:5]:
            if repeats[top[at][0].lower()] > 1:
                break
            if at + 2 in full and at + 1 not in full and repeats[top[at + 2][0].lower()] == 1:
                return at + 2
    return full[0]


def is_units(row: list[str]) -> bool:
    """Whether it has only dashes and units in brackets, as a second line of a header does."""
    return all(re.fullmatch(r"|[-–—]|\(\D*\)|\[\D*\]", cell.strip()) for cell in row)


def _is_faulty(row: list[str]) -> bool:
    return any(re.search(_FAULTY, cell, re.IGNORECASE) for cell in row)


def _is_header(row: list[str], below: list[list[str]], names: set[str]) -> bool:
    if names & set(map(caseless, row)):
        return True
    if len(row) == 1 and any(caseless(row[0]) == caseless(other[0]) for other in below):
        return any(is_numeral(other[0]) for other in below) and not is_numeral(row[0])
    numerals = [cell for cell in row if is_numeral(cell)]
    years = len(numerals) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numerals)
    worded = not all(cell in numerals or cell.lower() in MISSING for cell in row)
    return worded and (years or not numerals)


def _without_summaries(layout: TableLayout, values: set[str], dialect: Dialect) -> Array:
    """The rows that are left once summaries go: at the top, at the bottom, and after each group."""
    search, last = _SummarySearch(layout, values), dialect.answers.get("last_row")
    rows = search.without_top(layout.rows)
    # A last row that could as well be an observation.
    doubtful = None
    if last != "data":
        body = search.without_footer(rows)
        if len(body) == len(rows) - 1 and search.may_be_a_name(rows):
            doubtful = int(rows[-1])
        elif len(body) < len(rows):
            rows, _ = search.without_bare_total(body)
        else:
            rows, doubtful = search.without_bare_total(rows)
    rows = search.without_subtotals(rows)
    if last == "summary" and len(rows) > 1:
        return rows[rows != (layout.rows[-1] if doubtful is None else doubtful)]
    if doubtful is not None:
        message = "the last row could be an observation, or a summary of the rows above it"
        hint = "say 'last_row: data' or 'last_row: summary'"
        raise dialect.question("last_row", message, layout.grid.place(doubtful), hint)
    return rows


class _SummarySearch:
    """Tests rows against the statistics of others, under each decimal mark that could hold."""

    def __init__(self, layout: TableLayout, values: set[str]) -> None:
        self.grid, self.width, self.values = layout.grid, layout.width, values
        self.marks = ".," if self.grid.holds(",") else "."

    def cells(self, rows: Array) -> list[list[str]]:
        return [[cell.strip() for cell in row] for row in self.grid.cells(rows, self.width)]

    def label(self, cells: list[str]) -> str:
        """The first cell that is a word, unless the problem asks for it."""
        label = next((cell for cell in cells if cell and not is_numeral(cell)), "")
        return "" if caseless(label) in self.values else label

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
        found = self._subtotals(first, complete=len(first) == len(rows))
        return np.delete(
            rows, self._subtotals(rows, True) if found and len(first) < len(rows) else found
        )

    def _subtotals(self, rows: Array, complete: bool) -> list[int]:
        """The word may be a value too, so each row that has it must sum up its own group.

        The groups lie above their subtotals, or all below them. Unless `rows` are the `complete`
        table, the last group may be cut short, and is not checked.
        """
        word, table = re.compile(_SUBTOTAL_WORD), self.cells(rows)
        labels = (next((cell for cell in cells if word.search(cell)), "") for cells in table)
        marked = {at: label for at, label in enumerate(labels) if self.label([label])}
        # A table has means of groups only if it has several groups.
        if len(marked) == 1 and not re.search(TOTAL_WORD, "".join(marked.values())):
            return []
        edges = list(pairwise([-1, *marked, len(rows)]))
        for groups, outermost in ((edges[:-1], edges[0]), (edges[1:], edges[-1])):
            # Beside another subtotal, as a grand total is, a row has no group of its own.
            proofs = (
                _sums_group(table[at], marked[at], table[start + 1 : stop])
                for at, (start, stop) in zip(marked, groups, strict=True)
                if stop > start + 1 and (complete or stop < len(rows))
            )
            if outermost[1] > outermost[0] + 1 and all(proofs):
                return list(marked)
        return []


def _sums_group(cells: list[str], label: str, group: list[list[str]]) -> bool:
    """Whether some cell is the group's total or mean, as the label says."""
    statistic = np.sum if re.search(TOTAL_WORD, label) else np.mean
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
    if not label:
        return None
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
