"""Solving cases of which some may be impossible, such as a draw that makes a probability 1.2.

Those are left out and counted, which truncates the joint distribution to where the model holds.
A case in which the evidence cannot happen is no fault of the model: it has a likelihood of 0.
"""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.cases import cases, filled
from bayesdec_cli.decide.choice import Chooser, Policy
from bayesdec_cli.decide.engine import Folded, fold
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.errors import Fault, LimitError, ProblemError

# Leaving out more than this share would make it another distribution than the one written.
MOST_IMPOSSIBLE = 0.01
# This many failures give their share to about an eighth, so a slow search for more may stop.
_ENOUGH_FAILURES = 64
_WAY_ROUND = (
    "give it a distribution that stays in range (beta suits a probability, and gamma or lognormal "
    "a cost), or bound it with min() or max()"
)


class Screen:
    """Folds `values` back, with the base case written over each case that fails.

    Afterwards `impossible` and `ruled_out` (by the evidence) mark those cases.
    """

    def __init__(
        self, evaluator: Evaluator, values: dict[str, Array], weights: Array | None = None
    ) -> None:
        self._evaluator, self._values = evaluator, values
        count = batch_size(values)
        self._weights = np.broadcast_to(1.0, count) if weights is None else weights
        self.impossible = np.zeros(count, dtype=bool)
        self.ruled_out = np.zeros(count, dtype=bool)
        self._fault: Fault | None = None

    @property
    def share(self) -> float:
        """The probability of the impossible cases."""
        return float(self._weights[self.impossible].sum() / self._weights.sum())

    def fold(self, follow: Policy | None = None) -> Folded:
        """Each case takes its own best choices, apart from those to `follow`."""
        folded = filled(self._chunks(follow), len(self.impossible))
        if self.share > MOST_IMPOSSIBLE:
            raise self._too_many(self.share)
        return folded

    def _chunks(self, follow: Policy | None) -> Iterator[Folded]:
        evaluator = self._evaluator
        # The size of a chunk is measured on the base case, which is possible.
        evaluator.capacity({name: evaluator.base_values[name] for name in self._values})
        for part in evaluator.chunks(self._values):
            try:
                yield evaluator.fold_at_once(cases(self._values, part), Chooser(follow))
            except LimitError:
                raise
            except ProblemError:
                self._mend(part.start, part.stop, follow)
                yield evaluator.fold_at_once(cases(self._values, part), Chooser(follow))

    def log_likelihood(self, folded: Folded) -> Array:
        """Of each case of the whole fold-back; minus infinity for those that failed."""
        logs = 0.0 if folded.log_evidence is None else folded.log_evidence
        return np.where(self.impossible | self.ruled_out, -np.inf, logs)

    def _mend(self, start: int, stop: int, follow: Policy | None) -> None:
        """A fault says which cases have it, or else they are found by bisection."""
        evaluator, part = self._evaluator, slice(start, stop)
        while error := _fault_in(evaluator, cases(self._values, part), follow):
            done = self.impossible[part] | self.ruled_out[part]
            failed = _marked(error, stop - start) & ~done
            if failed.any():
                self._leave_out(start + np.flatnonzero(failed), error)
            elif stop - start > 1 and not done.all():
                before = self._failures()
                self._mend(start, middle := (start + stop) // 2, follow)
                self._give_up_early(middle)
                self._mend(middle, stop, follow)
                if self._failures() == before:
                    raise error
                return
            else:
                raise error

    def _failures(self) -> int:
        return int(self.impossible.sum() + self.ruled_out.sum())

    def _leave_out(self, which: Array, error: ProblemError) -> None:
        if isinstance(error, CannotHappen):
            self.ruled_out[which] = True
        else:
            self.impossible[which] = True
            self._fault = self._fault or error.faults[0]
        for name, column in self._values.items():
            column[which] = self._evaluator.base_values[name]

    def _give_up_early(self, seen: int) -> None:
        failed, weights = self.impossible[:seen], self._weights[:seen]
        share = weights[failed].sum() / weights.sum()
        if np.count_nonzero(failed) >= _ENOUGH_FAILURES and share > 2 * MOST_IMPOSSIBLE:
            raise self._too_many(share)

    def _too_many(self, share: float) -> ProblemError:
        assert self._fault is not None
        message = (
            f"{100 * share:.3g}% of the draws are impossible, and only {MOST_IMPOSSIBLE:.0%} "
            f"may be left out: {self._fault.message}"
        )
        return ProblemError(message, self._fault.place, _WAY_ROUND)


def _fault_in(evaluator: Evaluator, values: Values, follow: Policy | None) -> ProblemError | None:
    try:
        fold(evaluator.problem, values, evaluator.given, Chooser(follow))
    except LimitError:
        raise
    except ProblemError as error:
        return error
    return None


def _marked(error: ProblemError, count: int) -> Array:
    failed = np.full(count, count == 1)
    for marks in error.cases:
        if np.shape(marks)[-1:] == (count,):
            failed |= marks.reshape(-1, count).any(axis=0)
    return failed
