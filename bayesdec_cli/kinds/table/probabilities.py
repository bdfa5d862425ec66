"""A table's probabilities: what an experiment can show in each state, and a prior as a formula.

A likelihood is listed in the file, or is a distribution in the states' values. The outcomes of a
discrete distribution are its counts. Those of a continuous one are ranges between some cuts, which
makes the table finite; `thresholds` finds the cuts at which nothing is lost by that.

A prior that is a formula in the states' values is rescaled to add up to one.

Here `values` hold all the states at once: what differs between them is [state, batch].
"""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, softmax, stack
from bayesdec_cli.core.errors import Limit, Place, ProblemError, each
from bayesdec_cli.core.expression import Number, evaluate, failing_case, first_where, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow

if TYPE_CHECKING:
    from bayesdec_cli.distributions.base import Distribution
    from bayesdec_cli.distributions.formula import Formula

OUTCOMES = Limit("outcomes of a distribution in a table", 1_000_000)
# Counts without an end share one last outcome, which is this unlikely in every state.
_NEGLECTED = 1e-12
# With more probability than this outside a distribution's listed outcomes, some are missing.
_MISSED = 1e-6
# Below this, a probability loses its digits.
_SMALLEST = 1e-290
# A range is named by so many digits of its ends, or by more where two would look alike.
_DIGITS = 6


class OutcomeChances(NamedTuple):
    """P(outcome | state) and its logarithm, each [outcome, state or 1, batch].

    Far in a distribution's tail a chance rounds to zero, but its outcome is possible.
    """

    p: Array
    logs: Array

    @classmethod
    def of(cls, p: Array) -> "OutcomeChances":
        with np.errstate(divide="ignore"):
            return cls(p, np.log(p))


def in_state(values: Values, names: Collection[str], state: int) -> Values:
    """Those of `names` in one state."""
    found = {name: values[name] for name in names if name in values}
    return {
        n: x[state] if isinstance(x, np.ndarray) and x.ndim > 1 else x for n, x in found.items()
    }


class StateDistributions(NamedTuple):
    """A distribution for each state and case, as one flat batch that stands for `shape`."""

    distribution: "Distribution"
    shape: tuple[int, ...]

    @classmethod
    def of(cls, formula: "Formula", values: Values, cases: int = 1) -> "StateDistributions":
        used = {name: values[name] for name in formula.names if name in values}
        shape = np.broadcast_shapes((1, cases), *map(np.shape, used.values()))
        try:
            flat = {name: np.broadcast_to(x, shape).ravel() for name, x in used.items()}
            return cls(formula.bind(flat), shape)
        except ProblemError as error:
            error.cases = [np.resize(failed, shape) for failed in error.cases]
            raise

    def flat(self, x: Array) -> Array:
        """`x` [point, case or 1] for each member."""
        return np.broadcast_to(x[:, None], (len(x), *self.shape)).reshape(
            len(x), np.prod(self.shape)
        )

    def by_state(self, found: Array) -> Array:
        return found.reshape(len(found), *self.shape)


class ListedLikelihood:
    """A row of probabilities for each state."""

    def __init__(self, rows: list[ProbabilityRow]) -> None:
        self.rows = rows
        plain = [row.plain() for row in rows]
        # Plain numbers need not be read again for each part of a sweep.
        self._constant = None if None in plain else np.array(plain).T[..., None]

    def bind(self, values: Values) -> OutcomeChances:
        if self._constant is not None:
            return OutcomeChances.of(self._constant)

        def row_in(state: int, row: ProbabilityRow) -> Array:
            return row.bind(in_state(values, names_of(*row.cells), state))

        rows = each(row_in, range(len(self.rows)), self.rows)
        return OutcomeChances.of(np.stack(np.broadcast_arrays(*rows), axis=1))


class CountOutcomes(NamedTuple):
    """The whole numbers from `low` to `high`; if `endless`, the last stands for all beyond."""

    formula: "Formula"
    low: int
    high: int
    endless: bool

    @property
    def names(self) -> Names:
        names = list(self.formula.parts) or [str(x) for x in range(self.low, self.high + 1)]
        if self.endless:
            names[-1] += " or more"
        return Names("outcome", names)

    def joined(self, other: "CountOutcomes") -> "CountOutcomes":
        low, high = min(self.low, other.low), max(self.high, other.high)
        OUTCOMES.check(high - low + 1, self.formula.place)
        return CountOutcomes(self.formula, low, high, self.endless or other.endless)

    def bind(self, values: Values) -> OutcomeChances:
        members = StateDistributions.of(self.formula, values)
        counts = members.flat(np.arange(self.low, self.high + 1.0)[:, None])
        logs = members.by_state(members.distribution.logpdf(counts))
        p = np.exp(logs)
        missed = np.abs(1 - p.sum(axis=0)) > _MISSED
        if missed.any():
            case = failing_case(missed, self.formula.names, values)
            message = f"'{self.formula.text}' has outcomes beyond those of the base case{case}"
            hint = "make the base case the one with the most outcomes"
            raise ProblemError(message, self.formula.place, hint)
        if self.endless:
            p[-1] = members.by_state(members.distribution.sf(counts[-1:] - 1))[0]
        found = OutcomeChances.of(p / p.sum(axis=0))
        np.copyto(found.logs, logs, where=p < _SMALLEST)
        return found


def outcomes_of(formula: "Formula", values: Values) -> CountOutcomes:
    """Those that the distribution can give in some state and case."""
    distribution = StateDistributions.of(formula, values).distribution
    low, high = np.min(distribution.support[0]), np.max(distribution.support[1])
    endless = bool(np.isinf(high))
    if endless:
        high = np.max(distribution.quantile(_NEGLECTED, upper=True)) + 1
    OUTCOMES.check(high - low + 1, formula.place)
    return CountOutcomes(formula, int(low), int(high), endless)


class Ranges(NamedTuple):
    """A continuous observation, told only by its range between rising `cuts` [cut, case or 1].

    Each range includes its upper end. Until the cuts are `settled` for the question in hand,
    they are only those of the user's own rules.
    """

    formula: "Formula"
    cuts: Array
    settled: bool = False

    def ends_of(self, outcome: int) -> list[float | None]:
        """Those of a range in the first case; None is infinite."""
        ends = (
            self.cuts[at, 0] if 0 <= at < len(self.cuts) else np.inf
            for at in (outcome - 1, outcome)
        )
        return [None if np.isinf(end) else float(end) for end in ends]

    @property
    def names(self) -> Names:
        return Names("outcome", range_names([*map(self.ends_of, range(len(self.cuts) + 1))]))

    def bind(self, values: Values) -> OutcomeChances:
        members = StateDistributions.of(self.formula, values, self.cuts.shape[1])
        edges = members.flat(np.pad(self.cuts, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf)))
        below, above = members.distribution.cdf(edges), members.distribution.sf(edges)
        # Each tail is measured from its own side, so that it keeps its digits.
        p = np.where(below[:-1] > 0.5, above[:-1] - above[1:], below[1:] - below[:-1])
        return OutcomeChances.of(members.by_state(np.maximum(p, 0)))


def range_names(ranges: list[list[float | None]]) -> list[str]:
    """`up to 0.5`, `0.5 to 2` and `above 2`, as a rule of the user's own names them."""
    edges = {x for ends in ranges for x in ends if x is not None}
    for digits in range(_DIGITS, 18):
        texts = {x: f"{x:.{digits}g}" for x in edges}
        if len({*texts.values()}) == len(texts):
            break

    def name(low: float | None, high: float | None) -> str:
        if low is None:
            return "any value" if high is None else f"up to {texts[high]}"
        return f"above {texts[low]}" if high is None else f"{texts[low]} to {texts[high]}"

    return [name(*ends) for ends in ranges]


class Readings(NamedTuple):
    """Single values `x` [reading, case or 1] of a continuous observation, with their densities.

    They are no partition, so they serve only for what is believed and chosen after each.
    """

    formula: "Formula"
    x: Array

    @property
    def names(self) -> Names:
        return Names("outcome", map(str, range(len(self.x))))

    def bind(self, values: Values) -> OutcomeChances:
        members = StateDistributions.of(self.formula, values, self.x.shape[1])
        logs = members.by_state(members.distribution.logpdf(members.flat(self.x)))
        # A pole of the density is as good as certain evidence, and must not give inf - inf.
        logs = np.minimum(logs, -np.log(_SMALLEST))
        return OutcomeChances(np.full(logs.shape, 1 / len(logs)), logs)


Likelihood: TypeAlias = ListedLikelihood | CountOutcomes | Ranges | Readings


class PriorFormula(NamedTuple):
    """A state's weight is the product of `factors`, and of `densities` at its named values.

    A `share` of the prior is replaced by the probabilities that the parameters `others` hold.
    """

    states: Names
    place: Place
    factors: Sequence[Number] = ()
    densities: Sequence[tuple[str, "Formula"]] = ()
    share: float = 0.0
    others: Sequence[str] = ()

    @property
    def names(self) -> frozenset[str]:
        of_densities = (formula.names | {name} for name, formula in self.densities)
        return names_of(*self.factors).union(*of_densities, self.others)

    def bind(self, values: Values) -> Array:
        """[state, batch], from the `values` of all the states."""
        logs = np.zeros((len(self.states), 1))
        for factor in self.factors:
            weights = evaluate(factor, values) + np.zeros((len(self.states), 1))
            self._refuse(weights < 0, "is negative", "a state's weight is 0 or more")
            with np.errstate(divide="ignore"):
                logs = logs + np.log(weights)
        for name, formula in self.densities:
            x = values[name] + np.zeros((len(self.states), 1))
            members = StateDistributions.of(formula, values, x.shape[1])
            own = members.distribution.logpdf(_beside(x, members))
            logs = logs + own.reshape(len(x), -1)
        hint = "keep the grid away from the ends of the distribution's range"
        self._refuse(np.isposinf(logs) | np.isnan(logs), "has an infinite density", hint)
        if (nowhere := np.isneginf(logs.max(axis=0))).any():
            raise ProblemError("the prior is 0 in every state", self.place, cases=nowhere)
        prior = softmax(logs)
        if not self.share:
            return prior
        return (1 - self.share) * prior + self.share * stack([values[n] for n in self.others])

    def _refuse(self, failed: Array, what: str, hint: str) -> None:
        if failed.any():
            state = self.states[int(first_where(failed, np.arange(len(failed))[:, None]))]
            raise ProblemError(f"the prior {what} at '{state}'", self.place, hint, cases=failed)


def _beside(x: Array, members: StateDistributions) -> Array:
    """`x` [state, case] in line with the members, whether or not those differ by state."""
    x = np.broadcast_to(x, (len(x), members.shape[1]))
    return x if members.shape[0] == 1 else x.ravel()
