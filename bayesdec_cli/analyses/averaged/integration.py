"""Each option's expected loss over the parameters' distributions, by numerical integration.

A multilinear loss of independent parameters is exact at their means. Any other is estimated by
self-normalised importance sampling, as the sum of w L over the sum of w, where w is a point's
likelihood times its importance weight (Owen, 2013, chapter 9; see `points`). Each round takes more
points, until the standard errors are small and one option clearly leads, or a limit is reached.
Where the evidence leaves a small effective sample size, the proposal is first moved to the
posterior's moments (adaptive importance sampling). The mean over a ready sample, which is a file of
draws, is the plain one over its rows, and has no error of integration.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.averaged.points import (
    COPIES,
    LEAST_EFFECTIVE_SHARE,
    Proposal,
    RareEvents,
    weights_from_logs,
)
from bayesdec_cli.analyses.averaged.policy import FixedPolicy, best_fixed
from bayesdec_cli.analyses.averaged.result import Recommendation
from bayesdec_cli.analyses.batches import NUMBERS, Evaluator
from bayesdec_cli.analyses.draws import JointSampler, ValidityScreen
from bayesdec_cli.analyses.samples import Estimate, Samples, shared_attitude
from bayesdec_cli.core.arrays import Array, Values, effective_size
from bayesdec_cli.core.errors import ConvergenceError, LimitError, ProblemError
from bayesdec_cli.core.expression import degree
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import linear_scores
from bayesdec_cli.policy.choice import TIE, Policy, first_best
from bayesdec_cli.policy.model import SEED, Model
from bayesdec_cli.policy.multilinear import Degrees

# In so few dimensions, points are added until each error is this share of its value.
TOLERANCE, FEW_DIMENSIONS = 1e-3, 3
# A lead of fewer errors than this is too close to call; a true tie exceeds it once in 100.
CLEAR_LEAD = 3.0
# Points are added until each mean is as accurate as that of so many plain draws.
PLAIN_DRAWS = 1000

# The first round's points where they are costly, and where they are cheap; and the most.
_FEWEST, _USUAL, _MOST = 2**8, 2**12, 2**18
# The most points where each needs a posterior or an integral of its own.
_MOST_COSTLY = 2**10
# The points of one round fill no more than this many fold-backs.
_MOST_CHUNKS = 8
# How often in a round the points may move towards the posterior.
_MOST_MOVES = 10
# Fewer effective points than this leave some copies with none, and the error unknown.
_LEAST_EFFECTIVE = 2 * COPIES
# Going from each of these ranks to the next, the largest terms of a tail without a mean grow
# about fourfold or more. Those of a lognormal grow less than threefold up to a sigma of 2.7.
_TAIL_RANKS, _NO_MEAN = [256, 64, 16], 3.0
# Rows of probabilities are tried at so many draws: impossible ones would be left out of a mean.
_TRIALS = 4096
# A weight is raised to this before it divides.
_TINY = 1e-300


class Integral(NamedTuple):
    """`options` are the first options' mean losses, of which `best` is recommended.

    `too_close` are those that it does not clearly beat, and `left_out` is the probability of the
    impossible values. The `policy` is empty where there is only the first choice. `unmet` has a
    remark for each condition that no point met.
    """

    samples: Samples
    policy: Policy
    options: list[Estimate]
    best: int
    too_close: list[int]
    left_out: float
    forgets: bool
    unmet: list[str]

    def recommendation(self, evaluator: Evaluator) -> Recommendation:
        policy = evaluator.columns(self.policy, 1) if self.policy else np.array([[self.best]])
        return Recommendation(self.best, self.too_close, policy)


def exact_means(model: Model[Problem], sampler: JointSampler) -> dict[str, float] | None:
    """The parameters' means, if solving at them gives the average over the distributions."""
    marginals = sampler.marginals()
    if marginals is None or not all(math.isfinite(mean) for mean, _ in marginals.values()):
        return None
    # A product of correlated parameters is no product of their means, so they are one input.
    degrees = Degrees(model.problem, {name: min(b) for b in sampler.blocks for name in b})
    if not degrees.multilinear(model.loss_form(degrees)) or degrees.local:
        return None
    try:
        values = sampler.parameters.resolve(sampler.draw(_TRIALS, [SEED])) if degrees.rows else {}
        for row in degrees.rows.values():
            row.bind(values)
    except ProblemError:
        return None
    return {name: mean for name, (mean, _) in marginals.items()}


def integrate_parameters(
    evaluator: Evaluator, sampler: JointSampler, seed: int, itemised: Evaluator | None = None
) -> Integral:
    """The means from points. Raises `ProblemError` where there are none to be had.

    The first round is often the last. So where it takes one fold-back, `itemised` does that, and
    the outcomes have the parts for a breakdown too.
    """
    model, dimensions = evaluator.model, len(sampler.axes)
    base = evaluator.at_base(sampler.formulas)
    if model.simulates(base):
        hint = "to average over one, make it an unknown, under 'prior'"
        raise ConvergenceError("each value would need a posterior by Monte Carlo", hint=hint)
    if sampler.ready and not dimensions:
        return _over_rows(evaluator, sampler)
    costly = evaluator.one_by_one(base) or _integrates_each_case(model.problem)
    # Far out in a tail, a posterior is slow to find, an endless cohort is slow to die out, and a
    # policy has no points or outcomes.
    fixed_outcomes = model.outcome_inputs.isdisjoint(base)
    slow = costly or model.endless
    widened = (
        dimensions <= FEW_DIMENSIONS
        and fixed_outcomes
        and not (slow or evaluator.grids or sampler.ready)
    )
    events = RareEvents(evaluator.nonlinear, sampler)
    rare = events.design_points() if fixed_outcomes and not sampler.ready else []
    proposal = Proposal.around(dimensions, widened, rare)
    counts = [*_in_multiples_of_rows(_counts(evaluator, base, costly, widened), sampler.rows)]
    first = evaluator
    if itemised and not evaluator.sequential:
        first = itemised if counts[0] <= itemised.capacity(base) else evaluator
    for count in counts:
        for move in range(_MOST_MOVES + 1):
            scores, logs = proposal.points(count, [seed, count, move])
            values = sampler.at_scores(scores)
            fixed, logs, left_out = _solved(evaluator if count > counts[0] else first, values, logs)
            effective = effective_size(weights := weights_from_logs(logs))
            if not 0 < effective < LEAST_EFFECTIVE_SHARE * count:
                break
            proposal = proposal.fitted(scores, logs)
        if effective < _LEAST_EFFECTIVE:
            continue
        found = _integral(evaluator, values, weights, COPIES, fixed, left_out)
        if _settled(found, dimensions <= FEW_DIMENSIONS and not model.plans_sample):
            break
    if effective < _LEAST_EFFECTIVE:
        raise ConvergenceError("the evidence rules out nearly every value of the parameters")
    outcomes = found.samples.outcomes
    for option, losses in zip(outcomes.options, outcomes.losses, strict=True):
        if _has_no_mean(found.samples, losses):
            what = f"the value of '{option}'" if option else "the value"
            raise ConvergenceError(f"{what} has so long a tail that it seems to have no mean")
    return found._replace(unmet=events.unmet(values))


def _over_rows(evaluator: Evaluator, sampler: JointSampler) -> Integral:
    values = sampler.draw(sampler.rows, [SEED])
    fixed, logs, left_out = _solved(evaluator, values, np.zeros(sampler.rows))
    if not (weights := weights_from_logs(logs)).any():
        raise ConvergenceError("the evidence rules out every row of the sample")
    return _integral(evaluator, values, weights, 1, fixed, left_out)


def _in_multiples_of_rows(counts: Iterator[int], rows: int) -> Iterable[int]:
    """Beside a ready sample, each copy of the points uses each of its `rows` equally often."""
    step = COPIES * rows
    return dict.fromkeys(-(-count // step) * step for count in counts) if rows else counts


def _counts(evaluator: Evaluator, base: Values, costly: bool, widened: bool) -> Iterator[int]:
    """The points of each round."""
    # A batch of conjugate posteriors is cheap, whatever the size of its chunks.
    room = max(evaluator.capacity(base), 2 * _USUAL * evaluator.model.infers)
    most = max(min(_MOST, _MOST_CHUNKS * room, NUMBERS.most // (4 * len(base))), _MOST_COSTLY)
    # Where points are cheap, a round's fixed cost calls for long steps.
    count, growth = _USUAL, 4
    if costly:
        count, most = _FEWEST, _MOST_COSTLY
    elif room < _USUAL:
        # A small lattice is often enough.
        count, growth = _FEWEST if widened and room < _MOST_COSTLY else _MOST_COSTLY, 2
    yield count
    while (count := max(count * growth, _MOST_COSTLY)) <= most:
        yield count


def _solved(
    evaluator: Evaluator, values: dict[str, Array], logs: Array
) -> tuple[FixedPolicy, Array, float]:
    """A fold-back, the points' log weights given the evidence, and the probability left out.

    It has the best policy only where the weights were known beforehand.
    """
    weights = weights_from_logs(logs)
    if evaluator.sequential and evaluator.base.log_evidence is None:
        try:
            return best_fixed(evaluator, values, weights), logs, 0.0
        except LimitError:
            raise
        except ProblemError:
            pass  # Some points are impossible, and the screen finds which.
    screen = ValidityScreen(evaluator, values, weights)
    folded = screen.fold(evaluator.grids if evaluator.model.plans_sample else None)
    return FixedPolicy(folded, Policy()), logs + screen.log_likelihood(folded), screen.share


def _integrates_each_case(problem: Problem) -> bool:
    """Whether a loss needs more of a posterior than its mean and variance."""
    if not isinstance(problem, Statistical):
        return False
    if problem.estimate:
        return problem.estimate.form != "squared"
    return any(degree(a.term, problem.unknowns) > 1 for a in (problem.actions or {}).values())


def _integral(
    evaluator: Evaluator,
    values: dict[str, Array],
    weights: Array,
    batches: int,
    fixed: FixedPolicy,
    left_out: float,
) -> Integral:
    """The means over points that are solved and weighted, and the choice that follows."""
    if evaluator.sequential and not fixed.policy:
        fixed = best_fixed(evaluator, values, weights)
    attitude = shared_attitude(evaluator.problem, values)
    samples = Samples(values, fixed.folded, attitude, weights, batches)
    options = []
    with np.errstate(invalid="ignore"):
        for losses in samples.outcomes.losses:
            mean, error = samples.averager.estimate(losses)
            # Copies of a lattice may agree more closely than rounding leaves any of them.
            rounding = TIE * samples.mean_of(np.abs(losses)).value
            options.append(Estimate(mean, error and max(error, rounding)))
        best = int(first_best(np.array([[option.value] for option in options]))[0])
        close = samples.rivals(best, CLEAR_LEAD)
    if close and not fixed.policy:
        # As with a tie the first is taken, so that the seed does not choose.
        best, *close = sorted([best, *close])
    return Integral(samples, fixed.policy, options, best, close, left_out, fixed.forgets, [])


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
    if len(losses) < _MOST_COSTLY or not np.isfinite(losses).all():
        return False
    assert samples.weights is not None
    scores = linear_scores(samples.attitude, samples.averager.scores(losses)[None])[0]
    terms = np.sort(samples.weights * np.abs(scores - np.median(scores)))[::-1]
    # The weights of a sharp likelihood may fall off as steeply, which says nothing of the tail.
    ranked = terms[_TAIL_RANKS] / np.sort(samples.weights)[::-1][_TAIL_RANKS].clip(_TINY)
    return bool(ranked[0] > 0 and (ranked[1:] > _NO_MEAN * ranked[:-1]).all())
