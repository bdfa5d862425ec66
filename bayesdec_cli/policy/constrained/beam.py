"""Beam search for the k best policies without the bounds, where decisions observe nothing.

A bound on the chance of a total stops histories from merging, so the sequence form would hold every
combination of such decisions. Without the bounds they are a small dynamic program, whose values
give the exact regret of each choice. Keeping the k least regrets at each decision therefore keeps
the k best policies (the problem of Lawler, 1972). Each first option has its own k. If some of its k
policies meet the bounds, the best of those is the best pure policy that starts with that option.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.policy.constrained.sequence_form import SequenceForm
from bayesdec_cli.policy.paths import Rows

# Notes on a row: its sequence in the form without bounds, its first one, and its loss so far.
_SEQUENCE, _OPENING, _REGRET = "free sequence", "free opening", "regret"
WIDTH = 2000


class Beam:
    """For an `unbranched` form and its `costs`. No dropped policy costs under `least_dropped`."""

    def __init__(self, form: SequenceForm, costs: Array) -> None:
        self._form, self.least_dropped = form, np.inf
        self._ahead, choice = form.fold(costs)
        with np.errstate(invalid="ignore"):
            self._regrets = self._ahead - self._ahead[choice[form.owner]]
        self._regrets[form.openings] = 0.0
        self._regrets[self._ahead == np.inf] = np.inf
        self._next = np.zeros(len(costs), dtype=np.intp)
        self._next[form.source] = form.target
        self._before = float(costs[0])

    @property
    def count(self) -> float:
        """Of all the policies that are open."""
        form, ways = self._form, np.eye(1, len(self._next))[0]
        for points, sequences, edges in form.steps:
            arriving = np.bincount(form.target[edges] - points.start, ways[form.source[edges]])
            ways[sequences] = arriving[form.owner[sequences] - points.start]
        return float(ways[(self._next == 0) & (self._ahead < np.inf)].sum())

    def kept(self, rows: Rows, point: Array, options: int) -> Array:
        """Which options each row goes on with, [option, row]. Each opening has its share."""
        if _SEQUENCE not in rows.notes:
            rows.notes.update(dict.fromkeys([_SEQUENCE, _OPENING], np.zeros(rows.size, dtype=int)))
            rows.notes[_REGRET] = np.zeros(rows.size)
        one = np.empty(int(point.max()) + 1, dtype=np.intp)
        one[point] = np.arange(rows.size)
        sequences = self._sequences(rows)[one] + np.arange(options)[:, None]
        regrets = rows.notes[_REGRET][one] + self._regrets[sequences]
        kept, share = regrets < np.inf, max(WIDTH // len(self._form.openings), 1)
        for opening in self._form.openings:
            own = np.flatnonzero(kept & (rows.notes[_OPENING][one] == opening))
            if len(dropped := own[regrets.flat[own].argsort(kind="stable")[share:]]):
                kept.flat[dropped] = False
                least = self._before + self._ahead[opening] + regrets.flat[dropped[0]]
                self.least_dropped = min(self.least_dropped, float(least))
        return np.asarray(kept[:, point])

    def advance(self, rows: Rows, option: Array) -> None:
        notes = rows.notes
        notes[_SEQUENCE] = self._sequences(rows) + option
        notes[_REGRET] = notes[_REGRET] + self._regrets[notes[_SEQUENCE]]
        notes[_OPENING] = np.where(notes[_OPENING], notes[_OPENING], notes[_SEQUENCE])

    def _sequences(self, rows: Rows) -> Array:
        """The first of those at each row's next point."""
        return np.asarray(self._form.first[self._next[rows.notes[_SEQUENCE]]])
