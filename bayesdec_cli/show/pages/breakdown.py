"""The page of a breakdown: each option's amounts by part and by state, discounted and not."""

from collections.abc import Iterator
from functools import reduce

from bayesdec_cli.core.errors import listing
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


class BreakdownPage(Page[Breakdown, Result]):
    shows = Breakdown

    def blocks(self) -> Iterator[Block]:
        options = list(self.part.breakdown)
        shown = options[:_MOST_OPTIONS]
        for view, path in _VIEWS.items():
            rows = self._rows(path, shown)
            plain = self._rows((*_UNDISCOUNTED, *path), shown)
            differs = plain != rows
            if not self._tells(path) and not (differs and view == "part"):
                continue
            title = capital(f"{listing(self._names(path))} by {view}")
            if self.part.breakdown_error:
                title += ", averaged"
            tables = [(f"{title}, discounted", rows), (f"{title}, undiscounted", plain)]
            for heading, body in tables if differs else [(title, rows)]:
                yield Heading(heading)
                for first in range(0, len(shown), _ABREAST):
                    some = slice(2 + first, 2 + first + _ABREAST)
                    header = ["amount", view, *shown[first : first + _ABREAST]]
                    yield Table(header, [[*row[:2], *row[some]] for row in body[:_MOST_ROWS]])
            yield from paragraph(
                [
                    "A dash stands for a total that grows without end."
                    * any(None in row for row in plain),
                    "An amount on a move counts in the state that is left. Amounts outside a "
                    "cohort are in no state." * (view == "state"),
                    cut_short("first", len(shown), len(options), "options", "breakdown", False),
                    cut_short("first", _MOST_ROWS, len(rows), "rows", "breakdown", False)
                    * (len(rows) > _MOST_ROWS),
                ]
            )

    def _kinds(self, path: tuple[str, ...]) -> dict[str, list[str]]:
        """The names under each kind of amount, which are the same for every option."""
        first = _under(next(iter(self.part.breakdown.values())), path)
        return {kind: list(first[kind]) for kind in _KINDS if kind in first}

    def _names(self, path: tuple[str, ...]) -> list[str]:
        plurals = {"loss": "losses", TALLY: "tallies"}
        return [plurals.get(kind, f"{kind}s") for kind in self._kinds(path)]

    def _tells(self, path: tuple[str, ...]) -> bool:
        """Whether a view says more than the totals do."""
        kinds = self._kinds(path)
        if path:
            return any(len(names) > 1 for names in kinds.values())
        return TALLY in kinds or any(names != [OTHER] for names in kinds.values())

    def _rows(self, path: tuple[str, ...], options: list[str]) -> list[list[Cell]]:
        """A row for each part, and one for the total of several."""
        rows: list[list[Cell]] = []
        for kind, names in self._kinds(path).items():
            means = [_under(self.part.breakdown[option], (*path, kind)) for option in options]
            errors = self.part.breakdown_error or {}
            doubts = [_under(errors, (option, *path, kind)) for option in options]
            groups = {name: [name] for name in names}
            if names == [OTHER] and kind != TALLY:
                groups = {}
            totalled = [("total", names)] if len(groups) != 1 and kind != TALLY else []
            for label, some in [*groups.items(), *totalled]:
                figures = map(_figure, means, doubts, [some] * len(options))
                rows.append([kind, label, *figures])
        return rows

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


def _under(figures: Itemised, path: tuple[str, ...]) -> Itemised:
    return reduce(lambda level, key: level.get(key, {}), path, figures)


def _figure(means: Itemised, errors: Itemised, names: list[str]) -> float | None:
    """The sum of some parts, without digits that the sum of their errors leaves in doubt."""
    if any(means[name] is None for name in names):
        return None
    return rounded(sum(means[name] for name in names), sum(errors.get(n) or 0.0 for n in names))
