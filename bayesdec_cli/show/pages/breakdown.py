"""The page of a breakdown: each option's amounts by part and by state, discounted and not."""

from collections.abc import Iterator
from functools import reduce
from typing import TypeAlias

from bayesdec_cli.model.parts import OTHER, TALLY
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.breakdown import Breakdown, Itemised
from bayesdec_cli.show.document import Block, Heading, Page, Sheet, Table, paragraph, sheet_of
from bayesdec_cli.show.words import Cell, capital, cut_short, rounded

_KINDS = ("payoff", "loss", "cost", "effect", TALLY)
# The keys that lead to each view of an option's figures.
_VIEWS = {"part": (), "state": ("by_state",)}
_UNDISCOUNTED = ("undiscounted",)
# A table has so many options abreast; the text shows so many of them, and of rows.
_ABREAST, _MOST_OPTIONS, _MOST_ROWS = 4, 12, 40

# The figures of a table, by option.
_Columns: TypeAlias = dict[str, list[float | None]]


class BreakdownPage(Page[Breakdown, Result]):
    shows = Breakdown

    def blocks(self) -> Iterator[Block]:
        options = list(self.part.breakdown)
        shown, remarks = options[:_MOST_OPTIONS], []
        for view, path in _VIEWS.items():
            for kind, names in self._kinds(path).items():
                present = self._columns((*path, kind), names, shown)
                plain = self._columns((*_UNDISCOUNTED, *path, kind), names, shown)
                named = len(names) > 1 if path else names != [OTHER] or kind == TALLY
                if not named and (path or plain == present):
                    continue
                labels = list(_groups(kind, names))[-_MOST_ROWS:]
                yield Heading(self._title(kind, view * named, plain != present))
                yield from _tables(view, labels, present, None if plain == present else plain)
                remarks += [
                    "A dash stands for a total that does not settle."
                    * any(None in column for column in plain.values()),
                    "An amount on a move counts in the state that is left, and one outside a "
                    "cohort in none." * bool(path),
                    f"Only the last {_MOST_ROWS} rows are shown; --table breakdown gives all."
                    * (len(names) >= _MOST_ROWS),
                ]
        if remarks:
            remarks.append(
                cut_short("first", len(shown), len(options), "options", "breakdown", rows=False)
            )
        yield from paragraph(dict.fromkeys(remarks))

    def _kinds(self, path: tuple[str, ...]) -> dict[str, list[str]]:
        """The names under each kind of amount, which are the same for every option."""
        first = _under(next(iter(self.part.breakdown.values())), path)
        return {kind: list(first[kind]) for kind in _KINDS if kind in first}

    def _title(self, kind: str, view: str, discounted: bool) -> str:
        unit = {"effect": self.problem.effect_unit, TALLY: None}.get(kind, self.problem.unit)
        title = "Tallies" if kind == TALLY else capital(kind) + f" by {view}" * bool(view)
        how = ["averaged"] * bool(self.part.breakdown_error) + ["discounted and not"] * discounted
        return ", ".join([title + f" ({unit})" * bool(unit), *how])

    def _columns(self, path: tuple[str, ...], names: list[str], options: list[str]) -> _Columns:
        groups, errors = _groups(path[-1], names).values(), self.part.breakdown_error or {}
        found = {}
        for option in options:
            means, doubts = (_under(one, (option, *path)) for one in (self.part.breakdown, errors))
            found[option] = [_figure(means, doubts, some) for some in groups][-_MOST_ROWS:]
        return found

    def sheets(self) -> dict[str, Sheet]:
        header = ["option", "by", "kind", "name", "value", "undiscounted"]
        errors = self.part.breakdown_error

        def rows() -> Iterator[list[Cell]]:
            sources = [self.part.breakdown, *([errors] if errors else [])]
            for option in self.part.breakdown:
                for view, path in _VIEWS.items():
                    for kind, names in self._kinds(path).items():
                        columns = [
                            _under(source, (option, *twin, *path, kind))
                            for source in sources
                            for twin in ((), _UNDISCOUNTED)
                        ]
                        for name in names:
                            yield [option, view, kind, name, *[one[name] for one in columns]]

        more = ["error", "undiscounted_error"] if errors else []
        return {"breakdown": sheet_of([*header, *more], rows())}


def _groups(kind: str, names: list[str]) -> dict[str, list[str]]:
    """The parts in each row of a table: one each, and then all of them where they add up."""
    rows = {name: [name] for name in names}
    if kind == TALLY or (len(names) == 1 and names != [OTHER]):
        return rows
    return (rows if len(names) > 1 else {}) | {"all" if "total" in names else "total": names}


def _tables(
    view: str, labels: list[str], present: _Columns, plain: _Columns | None
) -> Iterator[Table]:
    """The options abreast. Undiscounted figures stand beside them if there is room, or below."""
    sets = [(view, [*present.items()])]
    if plain and 2 * len(present) <= _ABREAST:
        sets[0][1].extend((f"{option}, undiscounted", x) for option, x in plain.items())
    elif plain:
        sets = [("discounted", [*present.items()]), ("undiscounted", [*plain.items()])]
    for corner, columns in sets:
        for first in range(0, len(columns), _ABREAST):
            header, figures = zip(*columns[first : first + _ABREAST], strict=True)
            yield Table([corner, *header], list(zip(labels, *figures, strict=True)))


def _under(figures: Itemised, path: tuple[str, ...]) -> Itemised:
    return reduce(lambda level, key: level.get(key, {}), path, figures)


def _figure(means: Itemised, errors: Itemised, names: list[str]) -> float | None:
    """The sum of some parts, without digits that the largest of their errors leaves in doubt."""
    if any(means[name] is None for name in names):
        return None
    return rounded(sum(means[name] for name in names), max(errors.get(n) or 0.0 for n in names))
