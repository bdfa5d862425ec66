"""A table's rules in words."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.rule_space import RuleWriter, WeightedRule
from bayesdec_cli.show.words import percent

# What a reader can take in of one rule.
_LONGEST = 300
_MOST_NAMED = 4


class _Nested(str):
    """The phrase of a rule that runs an experiment, which needs brackets inside another."""


class Phraser(RuleWriter):
    """`survey: drill if present; sell if absent`. Beyond `longest` letters, a phrase is cut."""

    def __init__(self, table: DecisionTable, longest: int | None = _LONGEST) -> None:
        super().__init__(table)
        self._longest = longest
        self.cut = False

    def run(self, experiment: str, outcomes: list[str], rows: list[list[Any]]) -> list[Any]:
        counting = all(name.isdecimal() for name in outcomes) and [*map(int, outcomes)] == list(
            range(int(outcomes[0]), int(outcomes[0]) + len(outcomes))
        )
        return [self._phrase(experiment, outcomes, row, counting) for row in rows]

    def _phrase(self, experiment: str, outcomes: list[str], row: list[str], counting: bool) -> str:
        cases: dict[str, list[str]] = {}
        for then, places in groupby(range(len(row)), row.__getitem__):
            names = [outcomes[at] for at in places]
            if counting and len(names) > 2:
                names = [f"{names[0]} to {names[-1]}"]
            cases.setdefault(f"({then})" if isinstance(then, _Nested) else then, []).extend(names)
        # The condition goes first where a long consequence would part it from its experiment.
        form = "if {1}, {0}" if any(isinstance(then, _Nested) for then in row) else "{0} if {1}"
        parts = [form.format(then, listing(n, "or", len(n))) for then, n in cases.items()]
        usual, names = max(cases.items(), key=lambda case: len(case[1]))
        if len(cases) == 1:
            parts = [f"{usual} regardless"]
        elif len(names) > _MOST_NAMED:
            del parts[list(cases).index(usual)]
            parts.append(f"otherwise {usual}")
        text = f"{experiment}: {'; '.join(parts)}"
        if self._longest and len(text) > self._longest:
            text, self.cut = text[: self._longest].rsplit(" ", 1)[0] + " …", True
        return _Nested(text)

    def mixture(self, shares: Sequence[WeightedRule]) -> str:
        """By the rules' numbers where they have them: `40% rule 1 + 60% rule 3`."""
        names = [f"rule {share.number}" if share.number else self.one(share) for share in shares]
        if len(shares) == 1:
            return names[0]
        return " + ".join(
            f"{percent(share.weight)} " + (f"({name})" if isinstance(name, _Nested) else name)
            for share, name in zip(shares, names, strict=True)
        )
