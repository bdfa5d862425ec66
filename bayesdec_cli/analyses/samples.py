"""A sample of the uncertain parameters with its outcomes, and means over it with their errors.

A mean is the self-normalised sum of w x over the sum of w. Its standard error is by batch means,
from batches of cases that are independent of each other (Owen, 2013, "Monte Carlo theory, methods
and examples", chapters 9 and 17). So one formula serves plain draws and quasi-random points.

The joint distribution of the parameters: random draws, or the values at given normal scores.

Both go through the parameters in one order (ancestral sampling), so a distribution may name
another parameter that has one.

Solving cases of which some may be impossible, such as a draw that makes a probability 1.2.

Those are left out and counted, which truncates the joint distribution to where the model holds.
A case in which the evidence cannot happen is no fault of the model: it has a likelihood of 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import Fault, LimitError, ProblemError
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.distributions.continuous import Beta
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.parts import Dirichlet
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.policy.choice import TIE, Chooser, Policy
from bayesdec_cli.policy.model import SEED, CannotHappen, Evaluation, Model, cases, filled

# Independent draws may be cut into any batches; this many make the error itself good to 2%.
_BATCHES = 1000


class Estimate(NamedTuple):
    """`error` is a standard error."""

    value: float
    error: float


class Averager(NamedTuple):
    """Averages losses over cases: under a utility, the certain equivalent of the mean utility.

    Without `weights` the cases are equally likely. They lie in `batches` equal, independent runs.
    """

    attitude: Attitude = NEUTRAL
    weights: Array | None = None
    batches: int = _BATCHES

    def scores(self, losses: Array) -> Array:
        return self.attitude.score(losses[..., None])[..., 0]

    def mean(self, losses: Array) -> Array:
        """Over the last axis."""
        return self._mean(losses, self.weights)

    def estimate(self, losses: Array, less: Array | None = None) -> Estimate:
        """The mean of `losses`, or how far it exceeds that of `less` on the same cases."""
        batches = min(self.batches, len(losses))
        used = len(losses) // batches * batches
        weights = None if self.weights is None else self.weights[:used].reshape(batches, -1)
        whole, parts = self.mean(losses), self._mean(losses[:used].reshape(batches, -1), weights)
        if less is not None:
            whole = whole - self.mean(less)
            parts = parts - self._mean(less[:used].reshape(batches, -1), weights)
        if weights is not None:
            totals = weights.sum(axis=1)
            parts = (parts - whole) * totals / totals.mean()
        return Estimate(float(whole), deviation(parts) * (used / len(losses) / batches) ** 0.5)

    def _mean(self, losses: Array, weights: Array | None) -> Array:
        if weights is None and self.attitude is NEUTRAL:
            return losses.mean(axis=-1)
        weights = np.ones(losses.shape[-1]) if weights is None else weights
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
        weights /= weights.sum(axis=-1, keepdims=True)
        mean = self.attitude.certain(self.attitude.pool(weights, self.scores(losses)))[..., 0]
        # Rounding would otherwise move a sure amount.
        return np.where((losses == losses[..., :1]).all(axis=-1), losses[..., 0], mean)


@dataclass(frozen=True)
class Samples:
    """The parameters' values [case] as `inputs`, and the `outcomes` of one policy for them all."""

    inputs: dict[str, Array]
    outcomes: Evaluation
    attitude: Attitude = NEUTRAL
    weights: Array | None = None
    batches: int = _BATCHES

    def __len__(self) -> int:
        return len(self.outcomes.loss)

    @property
    def averager(self) -> Averager:
        """For losses."""
        return Averager(self.attitude, self.weights, self.batches)

    def mean_of(self, x: Array) -> Estimate:
        """Of a figure to which no utility applies."""
        return Averager(NEUTRAL, self.weights, self.batches).estimate(x)

    def rivals(self, best: int, errors: float) -> list[int]:
        """The options that `best` leads by no more than so many `errors` of the difference.

        Those that equal it in every case are `ties`, and no rivals.
        """
        losses, tied = self.outcomes.losses, self.ties(best)
        others = (at for at in range(len(losses)) if at != best and at not in tied)
        leads = {at: self.averager.estimate(losses[at], losses[best]) for at in others}
        return [at for at, lead in leads.items() if lead.value <= errors * lead.error]

    def ties(self, best: int) -> list[int]:
        own, slack = self.outcomes.losses[best], 2 * TIE
        # Where amounts cancel, rounding is a share of their usual size.
        floor = slack * np.nan_to_num(np.abs(own[:_BATCHES]).mean(), posinf=0)
        # Most options differ in the first case already.
        return [
            at
            for at, row in enumerate(self.outcomes.losses)
            if at != best and all(np.allclose(row[:n], own[:n], slack, floor) for n in (1, None))
        ]


def shared_attitude(problem: Problem, drawn: Values) -> Attitude:
    """Utilities that are themselves drawn share no scale; their certain equivalents do."""
    if problem.utility is None or utility_names(problem) & drawn.keys():
        return NEUTRAL
    return attitude_of(problem, problem.parameters.resolve())


def utility_names(problem: Problem) -> frozenset[str]:
    """The parameters on which the utility depends."""
    if (utility := problem.utility) is None:
        return frozenset()
    names = names_of(utility.risk_tolerance, *(n for pair in utility.points for n in pair))
    return problem.parameters.closure(names | (names_of(utility.formula) - {"x"}))


def deviation(x: Array) -> float:
    """The sample standard deviation: 0 of a constant, and without overflow."""
    x = x - x[0]
    widest = float(max(x.max(), -x.min()))
    if not widest:
        return 0.0
    x /= widest
    x -= x.mean()
    return widest * float(x @ x / (len(x) - 1)) ** 0.5


_COVERING_DRAWS = 2**13


class JointSampler:
    """`wholes` are what has a distribution, and the parameters in each: a Dirichlet's parts."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.formulas: dict[str, Formula] = {}
        self.wholes: dict[str, list[str]] = {}
        for name, parameter in parameters.declared.items():
            if parameter.distribution is not None:
                self.formulas[name] = parameter.distribution
                whole = name if parameter.part is None else name.partition(".")[0]
                self.wholes.setdefault(whole, []).append(name)

    @property
    def dimensions(self) -> int:
        """How many scores make a point: the last part of a Dirichlet takes what is left."""
        return sum(max(len(parts) - 1, 1) for parts in self.wholes.values())

    def marginals(self) -> dict[str, tuple[float, float]] | None:
        """Each parameter's mean and sd; None unless the wholes are independent and proper."""
        values, found = self.parameters.resolve(), {}
        for name, formula in self.formulas.items():
            named = self.parameters.closure(formula.names - {name})
            if named & self.formulas.keys() or not formula.proper:
                return None
            bound, part = formula.bind(values), self.parameters.declared[name].part
            mean, sd = (float(x if part is None else x[part]) for x in (bound.mean, bound.sd))
            found[name] = mean, sd
        return found

    def draw(self, count: int, seed: list[int]) -> dict[str, Array]:
        """Each has a random stream of its own, so that fixing one leaves the others' draws."""
        streams = {name: at for at, name in enumerate(self.parameters.declared)}
        return self._ancestral(
            lambda name, bound: bound.draw(np.random.default_rng([*seed, streams[name]]), count)
        )

    def at_scores(self, scores: Array) -> dict[str, Array]:
        """The quantiles at standard normal `scores` [dimension, point]."""
        rows = iter(scores)
        return self._ancestral(lambda _, bound: _quantiles(bound, rows))

    def covered(self, model: Model[Problem]) -> Model[Problem]:
        """`model`, with the outcomes that its experiments give in all but the rarest draws."""
        if model.outcome_inputs.isdisjoint(self.formulas):
            return model
        return model.covering(self.draw(_COVERING_DRAWS, [SEED]))

    def _ancestral(self, take: Callable[[str, Distribution], Array]) -> dict[str, Array]:
        declared, values = self.parameters.declared, self.parameters.resolve()
        parts = {name: names for names in self.wholes.values() for name in names}
        # A distribution that names its own parameter means the base value.
        needs = {
            name: (p.distribution.names if p.distribution else p.needs) - {name}
            for name, p in declared.items()
        }
        drawn: dict[str, Array] = {}
        for name in self.parameters.ordered(needs, "drawn from"):
            formula = self.formulas.get(name)
            if formula is None and name in values:
                # One that is not defined at some draw is found when that draw is solved.
                values[name] = _unchecked(declared[name].value, values)
            elif formula is not None and name not in drawn:
                if not formula.proper:
                    raise ProblemError(f"'{formula.text}' cannot be drawn from", formula.place)
                found = take(name, formula.bind(values))
                for member in parts[name]:
                    part = declared[member].part
                    values[member] = drawn[member] = found if part is None else found[part]
        return {name: drawn[name] for name in parts}


def _unchecked(number: Number | None, values: Values) -> Value:
    assert number is not None
    return number.unchecked(values) if isinstance(number, Expression) else number


def _quantiles(distribution: Distribution, scores: Iterator[Array]) -> Array:
    if not isinstance(distribution, Dirichlet):
        return _at_score(distribution, next(scores))
    # Stick breaking: each part is a beta share of what the earlier ones leave.
    counts, parts = distribution.weights, []
    left: Value = 1.0
    for at in range(len(counts) - 1):
        own, later = counts[at], counts[at + 1 :].sum(axis=0)
        both = (own > 0) & (later > 0)
        beta = Beta(np.where(both, own, 1.0), np.where(both, later, 1.0))
        share = np.where(both, _at_score(beta, next(scores)), own > 0)
        parts.append(left * share)
        left = left * (1 - share)
    return np.stack([*parts, left])


def _at_score(distribution: Distribution, z: Array) -> Array:
    """From the nearer tail, whose probability keeps its digits."""
    tail, upper = special().ndtr(-np.abs(z)), z > 0
    if np.prod(distribution.batch_shape) > 1:
        return np.where(upper, distribution.quantile(tail, True), distribution.quantile(tail))
    found = np.empty(len(z))
    found[upper] = distribution.quantile(tail[upper], True)
    found[~upper] = distribution.quantile(tail[~upper])
    return found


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

    def fold(self, follow: Policy | None = None) -> Evaluation:
        """Each case takes its own best choices, apart from those to `follow`."""
        folded = filled(self._chunks(follow), len(self.impossible))
        if self.share > MOST_IMPOSSIBLE:
            raise self._too_many(self.share)
        return folded

    def _chunks(self, follow: Policy | None) -> Iterator[Evaluation]:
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

    def log_likelihood(self, folded: Evaluation) -> Array:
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
        evaluator.model.evaluate(values, Chooser(follow))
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
