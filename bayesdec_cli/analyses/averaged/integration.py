"""Each option's mean over the parameters, by randomised quasi-Monte Carlo.

Independent copies of a set of Halton points give the means and their standard errors (Owen, 2013,
"Monte Carlo theory, methods and examples", chapter 17). A point is a vector of normal scores. Its
weight is its likelihood, times the ratio of the standard normal density to the one that it came
from (importance sampling). With few parameters that one is wider, which reaches rare events and
bounds the terms of a long tail; where evidence is telling, it moves to the posterior's moments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.averaged.policy import Fixed, best_fixed
from bayesdec_cli.analyses.batches import NUMBERS, Evaluator
from bayesdec_cli.analyses.draws import JointSampler, Screen
from bayesdec_cli.analyses.samples import Estimate, Samples, shared_attitude
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, LimitError, ProblemError
from bayesdec_cli.core.expression import degree
from bayesdec_cli.distributions.base import special
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.halton import coordinate, primes
from bayesdec_cli.policy.attitude import linear_scores
from bayesdec_cli.policy.choice import Policy, first_best

# With 15 degrees of freedom, twice the error covers the truth 94 times in 100.
COPIES = 16
# With up to `FEW` parameters, points are added until each error is this share of its value.
TOLERANCE, FEW = 1e-3, 3
# A lead of fewer errors than this is too close to call; a true tie exceeds it once in 100.
CLEAR = 3.0
# No mean is less accurate than that of so many plain draws.
PLAIN_DRAWS = 1000

_FEWEST, _USUAL, _MOST = 2**10, 2**12, 2**18
_GROWTH = 4
# The points of one round fill no more than this many fold-backs.
_MOST_CHUNKS = 8
# The scores' sd is 1 + _WIDENING / dimensions, which keeps about half of the points' worth.
_WIDENING = 1.5
# With an effective sample size under this share of the points, they are moved to the posterior.
_TELLING, _MOST_MOVES, _MOST_HALVINGS = 0.05, 10, 60
# Fewer effective points than this leave some copies with none, and the error unknown.
_LEAST_EFFECTIVE = 2 * COPIES
# Going from each of these ranks to the next, the largest terms of a tail without a mean grow
# about fourfold or more. Those of a lognormal grow less than threefold up to a sigma of 2.7.
_TAIL_RANKS, _NO_MEAN = [256, 64, 16], 3.0


class Integral(NamedTuple):
    """`options` are the first options' mean losses, of which `best` is recommended.

    `too_close` are those that it does not clearly beat, and `left_out` is the probability of the
    impossible values. The `policy` is empty where there is only the first choice.
    """

    samples: Samples
    policy: Policy
    options: list[Estimate]
    best: int
    too_close: list[int]
    left_out: float
    forgets: bool

    def whole_policy(self, evaluator: Evaluator) -> Policy:
        return self.policy or evaluator.policy(np.array([[self.best]]))


class _Proposal(NamedTuple):
    """Independent normal scores, [dimension, 1]."""

    centre: Array
    spread: Array

    def points(self, count: int, seed: list[int]) -> tuple[Array, Array]:
        """The scores [dimension, point], and the logs of their weights."""
        rng = np.random.default_rng(seed)
        bases = zip(primes(), self.centre, strict=False)
        plain = special().ndtri([coordinate(b, count // COPIES, COPIES, rng) for b, _ in bases])
        scores = self.centre + self.spread * plain
        return scores, (plain**2 - scores**2).sum(axis=0) / 2 + np.log(self.spread).sum()

    def fitted(self, scores: Array, logs: Array, wide: float) -> "_Proposal":
        """Twice as wide as the weighted scores, or else `wide` where they are like the prior's.

        The weights are tempered until enough points count for their moments to be trusted.
        """
        powers = (_normalised(logs / 2.0**k) for k in range(_MOST_HALVINGS))
        for weights in powers:
            if _effective(weights) >= _TELLING * len(logs):
                break
        centre = (scores @ weights)[:, None]
        sd = np.sqrt((scores - centre) ** 2 @ weights)[:, None]
        # No tempering helps where nearly all points are ruled out, so it narrows by steps.
        spread = np.maximum(2 * sd, _TELLING * self.spread)
        moved = (spread < 1) | (np.abs(centre) > 1)
        return _Proposal(np.where(moved, centre, 0.0), np.where(moved, spread, wide))


def integrate(evaluator: Evaluator, sampler: JointSampler, seed: int) -> Integral:
    """Raises `ProblemError` where the distributions cannot be averaged over."""
    base = {name: evaluator.base_values[name] for name in sampler.formulas}
    few = len(sampler.axes) <= FEW
    dear = evaluator.one_by_one(base) or _integrates_each_case(evaluator.problem)
    # Far out in a tail, a posterior is slow to find, and a policy has no points or outcomes.
    narrow = dear or evaluator.grids or not evaluator.model.outcome_inputs.isdisjoint(base)
    widening = _WIDENING / len(sampler.axes) if few and not narrow else 0.0
    zeros = np.zeros((len(sampler.axes), 1))
    proposal = _Proposal(zeros, zeros + 1 + widening)
    for count in _counts(evaluator, base, dear):
        for move in range(_MOST_MOVES + 1):
            scores, logs = proposal.points(count, [seed, count, move])
            values = sampler.at_scores(scores)
            fixed, logs, left_out = _solved(evaluator, values, logs)
            effective = _effective(weights := _normalised(logs))
            if not 0 < effective < _TELLING * count:
                break
            proposal = proposal.fitted(scores, logs, 1 + widening)
        if effective < _LEAST_EFFECTIVE:
            continue
        if (evaluator.later or evaluator.grids) and not fixed.policy:
            fixed = best_fixed(evaluator, values, weights)
        attitude = shared_attitude(evaluator.problem, values)
        samples = Samples(values, fixed.folded, attitude, weights, COPIES)
        found = _judged(samples, fixed, left_out)
        if _settled(found, few and not evaluator.model.plans_sample):
            return found
    if effective < _LEAST_EFFECTIVE:
        raise ConvergenceError("the evidence rules out nearly every value of the parameters")
    for option, losses in zip(samples.outcomes.options, samples.outcomes.losses, strict=True):
        if _has_no_mean(samples, losses):
            what = f"the value of '{option}'" if option else "the value"
            raise ConvergenceError(f"{what} has so long a tail that it seems to have no mean")
    return found


def _solved(
    evaluator: Evaluator, values: dict[str, Array], logs: Array
) -> tuple[Fixed, Array, float]:
    """A fold-back, the points' log weights given the evidence, and the probability left out.

    It has the best policy only where the weights were known beforehand.
    """
    weights = _normalised(logs)
    if (evaluator.later or evaluator.grids) and evaluator.base.log_evidence is None:
        try:
            return best_fixed(evaluator, values, weights), logs, 0.0
        except LimitError:
            raise
        except ProblemError:
            pass  # Some points are impossible, and the screen finds which.
    screen = Screen(evaluator, values, weights)
    folded = screen.fold(evaluator.grids if evaluator.model.plans_sample else None)
    return Fixed(folded, {}), logs + screen.log_likelihood(folded), screen.share


def _integrates_each_case(problem: Problem) -> bool:
    """Whether a loss needs more of a posterior than its mean and variance."""
    if not isinstance(problem, Statistical):
        return False
    if problem.estimate:
        return problem.estimate.form != "squared"
    return any(degree(a.term, problem.unknowns) > 1 for a in (problem.actions or {}).values())


def _counts(evaluator: Evaluator, base: dict[str, float | Array], dear: bool) -> Iterator[int]:
    """The points of each round."""
    if dear:
        yield from (_FEWEST // _GROWTH, _FEWEST)
        return
    # A batch of conjugate posteriors is cheap, whatever the size of its chunks.
    statistical = evaluator.model.infers
    room = max(evaluator.capacity(base), 2 * _USUAL * statistical)
    most = min(_MOST, _MOST_CHUNKS * room, NUMBERS.most // (4 * len(base)))
    # Where points are cheap, a round's fixed cost calls for long steps.
    count, growth = (_USUAL, _GROWTH) if room >= _USUAL else (_FEWEST, 2)
    yield count
    while (count := count * growth) <= most:
        yield count


def _normalised(logs: Array) -> Array:
    if not np.isfinite(top := logs.max()):
        return np.zeros(len(logs))
    weights = np.exp(logs - top)
    return np.asarray(weights / weights.sum())


def _effective(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(1 / (weights @ weights)) if weights.any() else 0.0


def _judged(samples: Samples, fixed: Fixed, left_out: float) -> Integral:
    with np.errstate(invalid="ignore"):
        options = [samples.averager.estimate(losses) for losses in samples.outcomes.losses]
        best = int(first_best(np.array([[option.value] for option in options]))[0])
        close = samples.rivals(best, CLEAR)
    if close and not fixed.policy:
        # As with a tie the first is taken, so that the seed does not choose.
        best, *close = sorted([best, *close])
    return Integral(samples, fixed.policy, options, best, close, left_out, fixed.forgets)


def _settled(found: Integral, few: bool) -> bool:
    """Where nothing is decided, the posterior's figures stand in for the options."""
    samples = found.samples
    assert samples.weights is not None
    pairs = zip(found.options, samples.outcomes.losses, strict=True)
    figures = [(mean, x) for mean, x in pairs if np.isfinite(mean.value)] or [
        (samples.mean_of(x), x) for x in (samples.outcomes.quantities or {}).values()
    ]
    for mean, x in figures:
        plain = np.sqrt(samples.weights @ (x - mean.value) ** 2 / PLAIN_DRAWS)
        if mean.error > plain or (few and mean.error > TOLERANCE * abs(mean.value)):
            return False
    return not found.too_close and not any(_has_no_mean(samples, x) for _, x in figures)


def _has_no_mean(samples: Samples, losses: Array) -> bool:
    """Whether the terms of the mean have a Pareto tail of index about 1 or less."""
    if len(losses) < _FEWEST or not np.isfinite(losses).all():
        return False
    assert samples.weights is not None
    scores = linear_scores(samples.attitude, samples.averager.scores(losses)[None])[0]
    terms = np.sort(samples.weights * np.abs(scores - np.median(scores)))[::-1]
    # The weights of a sharp likelihood may fall off as steeply, which says nothing of the tail.
    ranked = terms[_TAIL_RANKS] / np.sort(samples.weights)[::-1][_TAIL_RANKS].clip(1e-300)
    return bool(ranked[0] > 0 and (ranked[1:] > _NO_MEAN * ranked[:-1]).all())
