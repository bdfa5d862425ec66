"""The result of `risk-set` and `admissible`. Its rules are spelt out only as they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, overload

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.table.numbering import numbers_of
from bayesdec_cli.kinds.table.rule_space import Rules, RuleSpace, RuleWriter, WeightedRule, keyed
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, LongList, Result

_CHUNK_CELLS = 200_000


class Dominators(NamedTuple):
    """Each dominated rule loses to `mixtures[by[rule]]`."""

    by: Array
    mixtures: Sequence[Sequence[WeightedRule]]


class Listed(LongList):
    """The first rules of `rules`, one for each of `risks` [rule, state].

    `prior_rows` is each one's row of `priors`, or -1 where it is dominated. With two states,
    `ranges` has beside each prior the least and greatest probability of the first state for
    which the rule is Bayes. `names` are the user's. A list of one that has a `mixture` stands for
    that, and not for its rule.
    """

    def __init__(
        self,
        space: RuleSpace,
        rules: Rules,
        risks: Array,
        prior_rows: Array,
        priors: Array,
        ranges: Array | None = None,
        find_dominators: Callable[[], Dominators] | None = None,
    ) -> None:
        self.space, self.rules, self.risks = space, rules, risks
        self.prior_rows, self.priors, self.ranges = prior_rows, priors, ranges
        self._find_dominators = find_dominators or partial(Dominators, prior_rows, [])
        self.names: dict[int, str] = {}
        self.mixture: Sequence[WeightedRule] = []

    @cached_property
    def dominators(self) -> Dominators:
        return self._find_dominators()

    @cached_property
    def numbers(self) -> Array | None:
        """Each rule's place among all the rules, unless those are too many to count by."""
        return None if self.mixture else numbers_of(self.space, self.rules, len(self))

    @cached_property
    def labels(self) -> Array:
        """The `numbers`, or else the places in this list."""
        return np.arange(1, len(self) + 1) if self.numbers is None else self.numbers

    def spans(self) -> Iterator[Array]:
        """The rules' indices, in pieces that are cheap to hold spelt out."""
        outcomes = {run.experiment: len(run.outcomes) for run in self.rules.runs}
        cells = self.space.states + sum(outcomes.values())
        step = max(1, _CHUNK_CELLS // cells // len(self.space.levels))
        return (np.arange(at, min(at + step, len(self))) for at in range(0, len(self), step))

    def chunks(self) -> Iterator[list[dict[str, Any]]]:
        return map(self._entries, self.spans())

    def __len__(self) -> int:
        return len(self.risks)

    @overload
    def __getitem__(self, at: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, at: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, at: int | slice) -> Any:
        which = range(len(self))[at]
        entries = self._entries(np.array(which, dtype=int, ndmin=1))
        return entries if isinstance(at, slice) else entries[0]

    def __repr__(self) -> str:
        return f"<{len(self):,} rules>"

    @cached_property
    def _speller(self) -> RuleWriter:
        return RuleWriter(self.space.table)

    @cached_property
    def _mixtures(self) -> list[list[dict[str, Any]]]:
        return [*map(self._spelt, self.dominators.mixtures)]

    def _spelt(self, mixture: Sequence[WeightedRule]) -> list[dict[str, Any]]:
        return [{"weight": share.weight, **keyed(self._speller.one(share))} for share in mixture]

    def _entries(self, which: Array) -> list[dict[str, Any]]:
        space, risks = self.space, self.risks[which]
        states, amounts = space.table.states.all, space.amounts(risks)
        means: list[Any] = [None] * len(which)
        if space.prior is not None:
            means = space.mean_amounts(risks, space.prior).tolist()
        entries = [*map(keyed, self._speller(self.rules, which))]
        if self.mixture:
            entries = [{"mixture": self._spelt(self.mixture)} for _ in which]
        prior_rows = self.prior_rows[which]
        priors = iter(self.priors[prior_rows[prior_rows >= 0]].tolist())
        ranges = (
            [] if self.ranges is None else self.ranges[prior_rows[prior_rows >= 0]].tolist()[::-1]
        )
        by = np.where(prior_rows < 0, self.dominators.by[which], -1).tolist()
        mixtures = self._mixtures
        for entry, risk, mean, beaten in zip(entries, amounts.tolist(), means, by, strict=True):
            entry["risk"] = dict(zip(states, risk, strict=False))
            entry["bayes_risk"] = mean
            entry["admissible"] = beaten < 0
            if beaten < 0:
                entry["prior"] = dict(zip(states, next(priors), strict=False))
                if ranges:
                    entry["prior_range"] = ranges.pop()
            else:
                entry["dominated_by"] = mixtures[beaten]
        if self.numbers is not None:
            for entry, number in zip(entries, self.numbers[which].tolist(), strict=True):
                entry["number"] = number
        if space.table.utility is not None:
            for entry, utilities in zip(entries, space.utilities(amounts), strict=True):
                entry["expected_utility"] = space.by_state(utilities)
        for at in np.flatnonzero(np.isin(which, list(self.names))).tolist():
            entries[at] = {"name": self.names[int(which[at])], **entries[at]}
        return entries


@dataclass(kw_only=True, eq=False)
class RuleList(Result):
    """`count` is of all the rules asked for, listed or not; None where it is unknown or vast."""

    objective: str
    count: int | None
    complete: bool
    rules: Listed


@dataclass(kw_only=True, eq=False)
class RiskSet(RuleList):
    """`named_rules` are the user's own; `own` has each as a list of one."""

    analysis = "risk-set"

    admissible_count: int | None
    named_rules: list[dict[str, Any]] | None = field(metadata=OPTIONAL)
    own: Sequence[Listed] = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True, eq=False)
class Admissible(RuleList):
    analysis = "admissible"
