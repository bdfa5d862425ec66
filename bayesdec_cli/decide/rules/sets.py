"""Many rules at once, as indices into the rules that follow each outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.table import Table


class Run(NamedTuple):
    """Rules that start with `experiment`; `picks` [rule, outcome] index the `children`."""

    experiment: int
    outcomes: Sequence[int]
    children: Sequence["Rules"]
    picks: Array


@dataclass(eq=False)
class Rules:
    """Numbered from 0: those that take one of `actions` at once, then those of each run."""

    actions: Array
    runs: Sequence[Run] = ()

    @classmethod
    def single(cls, experiment: int, branches: dict[int, tuple["Rules", int]]) -> "Rules":
        children, picks = zip(*branches.values(), strict=True)
        return cls(np.arange(0), [Run(experiment, list(branches), children, np.array([picks]))])

    @classmethod
    def of(cls, shares: Sequence["Share"]) -> "Rules":
        """Rules made one at a time, as one list; those that act at once must come first."""
        actions = [share.at for share in shares if not share.rules.runs]
        return cls(np.array(actions, dtype=int), [r for share in shares for r in share.rules.runs])

    def __len__(self) -> int:
        return len(self.actions) + sum(len(run.picks) for run in self.runs)

    def by_run(self, which: Array) -> Iterator[tuple[Run, Array, Array]]:
        """Each run, a mask of its rules among `which`, and their picks."""
        first = len(self.actions)
        for run in self.runs:
            mine = (which >= first) & (which < first + len(run.picks))
            yield run, mine, run.picks[which[mine] - first]
            first += len(run.picks)

    def find(self, other: "Rules", at: int) -> int:
        """Where rule `at` of `other` stands here, or -1."""
        if at < len(other.actions):
            return int(np.append(np.flatnonzero(self.actions == other.actions[at]), -1)[0])
        theirs, picks = next((r, p[0]) for r, _, p in other.by_run(np.array([at])) if len(p))
        which = np.arange(len(self))
        for run, mine, ours in self.by_run(which):
            if run.experiment == theirs.experiment:
                wanted = [*map(Rules.find, run.children, theirs.children, picks)]
                return int(np.append(which[mine][(ours == wanted).all(axis=1)], -1)[0])
        return -1

    def positions(self, others: "Rules") -> Array:
        """Where each of `others` stands here, or -1. These must be the first rules in order."""
        found = [np.where(others.actions < len(self.actions), others.actions, -1)]
        firsts = np.cumsum([len(self.actions), *[len(run.picks) for run in self.runs]])
        ours = {run.experiment: (run, first) for run, first in zip(self.runs, firsts, strict=False)}
        for theirs in others.runs:
            index = np.zeros(len(theirs.picks), dtype=int)
            if theirs.experiment not in ours:
                found.append(index - 1)
                continue
            run, first = ours[theirs.experiment]
            here = index == 0
            for child, other, picks in zip(
                run.children, theirs.children, theirs.picks.T, strict=True
            ):
                digit = child.positions(other)[picks]
                here &= digit >= 0
                index = index * len(child) + digit
            found.append(np.where(here & (index < len(run.picks)), first + index, -1))
        return np.concatenate(found)


class Share(NamedTuple):
    """Rule `at` of `rules`, in a mixture. `number` counts from 1 in the list, if it is there."""

    weight: float
    rules: Rules
    at: int
    number: int | None = None


class Speller:
    """Rules as their JSON has them. A subclass may spell them otherwise."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._actions = np.array(table.actions.all, dtype=object)
        self._whole: dict[Rules, Array] = {}
        self._single: dict[tuple[Rules, int], Any] = {}

    def __call__(self, rules: Rules, which: Array) -> Array:
        """An action's name, or what `run` makes of the others."""
        spelt = np.empty(len(which), dtype=object)
        acts = which < len(rules.actions)
        spelt[acts] = self._actions[rules.actions[which[acts]]]
        for run, mine, picks in rules.by_run(which):
            if len(picks):
                experiment = self.table.experiments[run.experiment]
                outcomes = [experiment.outcomes[outcome] for outcome in run.outcomes]
                after = [*map(self.whole, run.children)]
                firsts = np.cumsum([0, *map(len, after[:-1])])
                following = np.concatenate(after)[firsts + picks]
                spelt[mine] = self.run(experiment.name, outcomes, following.tolist())
        return spelt

    def whole(self, rules: Rules) -> Array:
        if rules not in self._whole:
            self._whole[rules] = self(rules, np.arange(len(rules)))
        return self._whole[rules]

    def one(self, share: Share) -> Any:
        key = share.rules, share.at
        if key not in self._single:
            self._single[key] = self(share.rules, np.array([share.at]))[0]
        return self._single[key]

    def run(self, experiment: str, outcomes: list[str], rows: list[list[Any]]) -> list[Any]:
        return [
            {"experiment": experiment, "actions": dict(zip(outcomes, row, strict=False))}
            for row in rows
        ]


def keyed(spelt: str | dict[str, Any]) -> dict[str, Any]:
    """A rule that stands alone: only after an outcome is a bare name enough."""
    return {"action": spelt} if isinstance(spelt, str) else spelt
