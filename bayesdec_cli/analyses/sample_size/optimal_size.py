"""The optimal size of a fixed sample: the n with the least Bayes risk plus cost, r(n) + c(n).

See Berger (1985, section 7.2). For counts that total has many local minima, so it is searched by
branch and bound.

More data never raise the Bayes risk, so while the cost rises, no size between two that were
tried, a and b, has a total below r(b) + c(a + 1). Gaps are split until that rules out every one,
and the size is then `proven` best. Where an amount names n or x there is no such bound; there, and
once the work allowed is spent, only the gaps that come near the best total are split.

`Planner` compares the best fixed size, or the best sequential plan, with acting now.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.analyses.sample_size.arms import IndependentArms, is_additive
from bayesdec_cli.analyses.sample_size.conjugate import ConjugateSample, conjugate_beliefs
from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import unresolved
from bayesdec_cli.analyses.sample_size.improper import InvariantRisk
from bayesdec_cli.analyses.sample_size.preposterior import BayesRisk, OneSample
from bayesdec_cli.analyses.sample_size.sequential import (
    FINE,
    HORIZON,
    MEASUREMENTS,
    ROUGH,
    CountInduction,
    MeanInduction,
    MeanPlan,
    SequentialPlan,
)
from bayesdec_cli.analyses.sample_size.simulation import (
    SampleOnDraws,
    SimulatedRisk,
    SimulatedSample,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, SAMPLE_NAMES
from bayesdec_cli.analyses.sample_size.unknown_sd import UnknownSd
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size, distinct
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.expression import Number, evaluate, names_of
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.problem import NEXT

# A closed form is evaluated at every size up to the first of these; in a sweep, up to the second.
_ALL_SIZES, _QUICK_SIZES = 1_000_000, 3_000
# Without one, `solve` still fills in a curve this short.
_SHOWN_SIZES = 1_000
# Work to spend freely, about a third of a second; and in all, on a proof or a jagged curve.
_FREE_WORK, _MOST_WORK = 25_000_000, 250_000_000
# Work that one case of a sweep may spend on a proof.
_SWEPT_WORK = 4_000_000
# The total is flat at its least, so a simulation cannot tell sizes within this share of the best.
_NEAR = 0.03
# A free sample must gain more than this share of the loss, by which quadrature may err.
_QUADRATURE_NOISE = 1e-9
# Totals that differ by this share of themselves differ only by the rounding of floats.
_ROUNDING = 1e-14
# Two quadratures may agree by luck, so their difference counts this many times.
_MARGIN = 2.0

SIZES = Limit("observations in a new sample", 1_000_000_000)
DEPENDENT_SAMPLES = Limit("samples that share unknowns, or whose amounts do not add up", 5)
# An estimate is simulated where this much of the grid's probability is in states that lie over a
# standard error apart, and windows cannot make up for it.
_UNRESOLVED = 1e-4


def bayes_risk_of(experiment: SamplingProblem, simulating: bool = True) -> BayesRisk:
    """By the most exact route: a closed form, a grid, or simulation.

    Unless `simulating`, one unknown stays on its grid even where that is coarse.
    """
    place = experiment.sampling.place
    if len(experiment.samples) > 1:
        for name in experiment.named & {OUTCOME, NEXT}:
            raise ProblemError(f"with several samples, no amount can name {name}", place)
        if experiment.independent and (len(experiment.samples) == 2 or is_additive(experiment)):
            return IndependentArms(experiment)
        hint = "give each an independent unknown, and make each amount a sum of terms in one"
        DEPENDENT_SAMPLES.check(len(experiment.samples), place, hint)
        return SimulatedRisk(experiment)
    if experiment.scattered:
        return UnknownSd(experiment)
    if experiment.dependent:
        return (SampleOnDraws if experiment.sampling.sequential else SimulatedSample)(experiment)
    if beliefs := conjugate_beliefs(experiment, 0):
        return ConjugateSample(experiment, beliefs)
    return (SimulatedSample if simulating and _outruns_grid(experiment) else OneSample)(experiment)


def _outruns_grid(experiment: SamplingProblem) -> bool:
    """Whether an estimate needs posteriors sharper than the grid, and no windows hold them."""
    sampling = experiment.sampling
    continuous = not experiment.posterior.marginal(experiment.names[0]).discrete
    if not (experiment.estimating and continuous) or experiment.windows or sampling.sequential:
        return False
    stated = float(evaluate(sampling.size or sampling.most or 1.0, experiment.values))
    n = int(np.clip(stated, 1, experiment.largest))
    states = experiment.states(0, n)
    return unresolved(states, experiment.outcome(0, states.values, n), 1.0) > _UNRESOLVED


class RiskCurve(NamedTuple):
    """Rising `sizes` from 0. `proven` where each size left out is known to be no better."""

    sizes: Array
    risks: Array
    costs: Array
    proven: bool

    @property
    def totals(self) -> Array:
        return np.asarray(self.risks + self.costs)

    def lows(self, gaps: Array) -> Array:
        """The lesser total at the two ends of each gap."""
        return np.asarray(np.minimum(self.totals[gaps], self.totals[gaps + 1]))

    @property
    def best(self) -> int:
        """The index of the best size above 0."""
        totals = self.totals[1:]
        # Ties are judged by the gain from sampling, which an offset in every loss does not move.
        least = totals.min()
        if least == np.inf:
            return len(totals)
        gain = min(abs(self.risks[0] - least), abs(least))
        return 1 + int(np.argmax(totals <= least + LOSS_NOISE * gain + _ROUNDING * abs(least)))


def search(
    risk: BayesRisk, cost: Callable[[Array], Array], most: int, monotone: bool, thorough: bool
) -> RiskCurve:
    """Sizes up to `most`, the best among them. The bound needs a risk that is `monotone` in n.

    A `thorough` search goes on to prove its size, and to fill in a short curve.
    """
    closed, begun = risk.has_closed_form(most), risk.work
    # A closed form takes many sizes at once for the price of one.
    first, gaps_at_once, parts = (400, 400, 17) if closed else (16, 8, 2)
    # A sweep finds the least of a smooth curve by bisection alone, and of a jagged one by proof.
    for_proof = monotone * (_MOST_WORK if thorough else _SWEPT_WORK * risk.jagged)
    sizes, risks = np.zeros(1, dtype=int), np.array([risk.risk(0)])
    if closed and most <= (_ALL_SIZES if thorough else _QUICK_SIZES):
        fresh = np.arange(1, most + 1)
    else:
        fresh = distinct(np.round(np.geomspace(1, most, first))).astype(int)
    while True:
        order = np.argsort(np.append(sizes, fresh))
        sizes, risks = np.append(sizes, fresh)[order], np.append(risks, risk.risks(fresh))[order]
        curve = RiskCurve(sizes, risks, cost(sizes), False)
        best, widths = curve.best, np.diff(sizes)
        # A gap goes by the index of the size before it.
        gaps = np.flatnonzero(widths > 1)
        if monotone and (np.diff(curve.costs) >= 0).all():
            gaps = gaps[risks[gaps + 1] + cost(sizes[gaps] + 1) < curve.totals[best]]
        beside = gaps[(gaps == best) | (gaps == best - 1)]
        if risk.noisy:
            split = beside[widths[beside] > _NEAR * sizes[best]]
        else:
            others = _affordable(curve, gaps, risk.work - begun, for_proof, thorough)
            split = np.append(beside, others[:gaps_at_once])
        if not len(split):
            return curve._replace(proven=not (len(gaps) or risk.noisy))
        inner = sizes[split, None] + 1 + (widths[split, None] - 1) * np.arange(1, parts) / parts
        fresh = distinct(inner.astype(int))


def _affordable(
    curve: RiskCurve, gaps: Array, spent: float, for_proof: float, thorough: bool
) -> Array:
    """Which of the open `gaps` to split, best first, after so much work is `spent`.

    All of them, while a proof should take no more work than `for_proof`; else those that come
    within twice the curve's jaggedness of the best total.
    """
    widths, lows = np.diff(curve.sizes), curve.lows(gaps)
    free = thorough and spent <= _FREE_WORK
    if free and not len(gaps) and curve.sizes[-1] <= _SHOWN_SIZES:
        return np.argsort(-widths)[: (widths > 1).sum()]
    # Each size tried rules out those beside it that save too little cost to make up its excess.
    with np.errstate(all="ignore"):
        needed = np.diff(curve.costs)[gaps] / (lows - curve.totals[curve.best])
    proof = spent * (1 + np.fmin(np.abs(needed), widths[gaps] - 1).sum() / len(curve.sizes))
    if free or proof < for_proof:
        return np.asarray(gaps[np.argsort(lows)])
    near = np.sort(lows) < curve.totals[curve.best] + 2 * _jaggedness(curve)
    return np.asarray(gaps[np.argsort(lows)][near]) if spent < _MOST_WORK else gaps[:0]


def _jaggedness(curve: RiskCurve) -> float:
    """How far the curve is from convex about its best size: counts make it jagged."""
    finite = np.isfinite(curve.totals)
    n, totals, best = curve.sizes[finite], curve.totals[finite], curve.sizes[curve.best]
    share = (n[1:-1] - n[:-2]) / (n[2:] - n[:-2])
    above = totals[1:-1] - totals[:-2] - share * (totals[2:] - totals[:-2])
    return float(above[(n[:-2] >= best / 2) & (n[2:] <= 2 * best)].max(initial=0))


def sampling_pays(sampling: Any, now: Any, cost: Number) -> Any:
    """Among ties, acting beats sampling. A free sample must gain more than quadrature may err."""
    return sampling < now - (_QUADRATURE_NOISE if cost == 0 else LOSS_NOISE) * np.abs(sampling)


class BestPlan(NamedTuple):
    """`n` is the best fixed size above 0, and `loss` that of the best way to sample."""

    curve: RiskCurve
    n: int
    loss: float
    sequential: SequentialPlan | None = None


class Planner:
    """The best way to sample in an `experiment`.

    `now` is the loss of acting now, where it is known more exactly than the states give it.
    """

    def __init__(
        self,
        experiment: SamplingProblem,
        now: float | None = None,
        preposterior: BayesRisk | None = None,
    ):
        self.experiment = experiment
        self.sampling = experiment.sampling
        self.preposterior = preposterior or bayes_risk_of(experiment)
        if not isinstance(self.preposterior, OneSample):
            # No outcome changes such a risk, so the best sequential plan has a fixed size.
            self.sampling = self.sampling._replace(sequential=False)
        self.values: Values = experiment.values
        # Whether more data never raise the risk.
        self.monotone = experiment.named.isdisjoint(SAMPLE_NAMES)
        self._now = now
        self._most: int | None = None
        # Equally likely values of the parameters, [case, 1], over which the cost is averaged.
        self.uncertain: Values = {}

    def priced_at(self, values: Values) -> "Planner":
        """The same at other `values`, which may be a batch as [case, 1].

        They count in the cost, and outside the features of a plan that is sequential or followed.
        """
        other = copy(self)
        other.values, other._most = {**self.values, **values}, None
        return other

    @cached_property
    def offset(self) -> float:
        """What the states get wrong about acting now, they get wrong about sampling too."""
        if self._now is None or self.experiment.problem.estimate:
            return 0.0
        return self._now - self.preposterior.risk(0)

    def cost(self, sizes: Value) -> Array:
        """No sample costs nothing, whatever a fixed charge may say."""
        n = np.maximum(sizes, 1.0)
        if self.uncertain.keys() & names_of(self.sampling.cost):
            each = evaluate(
                self.sampling.cost, {**self.values, **self.uncertain, SIZE: np.ravel(n)}
            )
            return np.where(
                sizes > 0, np.mean(each + 0 * np.ravel(n), axis=0).reshape(np.shape(n)), 0
            )
        return np.where(sizes > 0, evaluate(self.sampling.cost, {**self.values, SIZE: n}), 0)

    def size(self, number: Number, place: Place, cap: bool = False) -> int:
        """A stated size; one that is a `cap` gives way to what the likelihood allows."""
        size, largest = float(evaluate(number, self.values)), self.experiment.largest
        if size < cap:
            raise ProblemError(f"a sample cannot have the size {size:.7g}", place)
        if largest < (1 if cap else size):
            message = f"the likelihood allows a sample of {largest:,.0f} at most, not {size:,.0f}"
            raise ProblemError(message, place)
        SIZES.check(min(size, largest), place)
        return round(min(size, largest))

    @property
    def most(self) -> int:
        if self._most is None:
            self._most = self._largest_size()
        return self._most

    def _largest_size(self) -> int:
        """Without `max`, the size at which the cost passes all that information can be worth."""
        sampling = self.sampling
        if sampling.size is not None:
            return self.size(sampling.size, sampling.place)
        if sampling.most is not None or self.experiment.largest < np.inf:
            most = self.experiment.largest if sampling.most is None else sampling.most
            return self.size(most, sampling.place, cap=True)
        if self.monotone and (dear := self._too_costly(16, 2**29)):
            # A curve that goes on past its best size shows why that is best.
            return 1 << (dear - 1).bit_length()
        raise ProblemError("the sampling block lacks 'max'", sampling.place, "no size is too dear")

    def _too_costly(self, n: int, most: int) -> int | None:
        """A size from which on the cost passes all that information can still be worth.

        The total to beat is that of the size `n`, and then of larger ones.
        """
        sizes = np.geomspace(8, most, 200).astype(int)
        costs = np.minimum.accumulate(self.cost(sizes)[::-1])[::-1]
        floor, best = self.preposterior.informed_risk(), self.preposterior.risk(0)
        while n < most:
            best = min(best, self.preposterior.risk(n) + float(self.cost(n)))
            dear, n = sizes[floor + costs > best], 8 * n
            if len(dear) and dear[0] <= n:
                return int(dear[0])
        return None

    def best(self, thorough: bool = True) -> BestPlan:
        """The best plan that takes a sample. A sweep need not be `thorough`."""
        sampling, preposterior = self.sampling, self.preposterior
        if sampling.size is not None:
            n = self.most
            sizes = np.array([0, n])
            risks = np.array([preposterior.risk(size, fine=True) for size in (0, n)]) + self.offset
            curve = RiskCurve(sizes, risks, self.cost(sizes), True)
            return BestPlan(curve, n, float(curve.totals[1]))
        if sampling.sequential:
            plan = self.sequential(thorough=thorough)
            sizes = np.arange(self.most + 1)
            costs = self.cost(sizes)
            curve = RiskCurve(sizes, plan.fixed[0] - costs + self.offset, costs, True)
            return BestPlan(curve, curve.best, plan.go_on.item() + self.offset, plan)
        most = self.most
        bounded = most > _QUICK_SIZES and self.monotone and isinstance(preposterior, OneSample)
        # Only a formula is worth drawing far past the best size.
        if bounded and not (thorough and preposterior.has_closed_form(most)):
            dear = self._too_costly(4 * isqrt(most), most) or most
            most = min(dear * (4 if thorough else 1), most)
        curve = search(preposterior, self.cost, most, self.monotone, thorough)
        at = curve.best
        n = int(curve.sizes[at])
        # The rough risk of a closed form or a grid is already as good as a sweep needs.
        if thorough or preposterior.noisy or isinstance(preposterior, InvariantRisk):
            curve.risks[at] = preposterior.risk(n, fine=True)
        curve = curve._replace(risks=curve.risks + self.offset)
        return BestPlan(curve, n, float(curve.totals[at]))

    def samples(self, best: BestPlan) -> bool:
        """Whether `best` is taken rather than acting now."""
        if self.sampling.size is not None:
            return best.n > 0
        now = best.curve.risks[0] if self._now is None else self._now
        return bool(sampling_pays(best.loss, now, self.sampling.cost))

    def sequential(
        self, start: tuple[int, float] = (0, 0), thorough: bool = True
    ) -> SequentialPlan:
        """The best plan that takes one more observation at the `start`, a size and an outcome."""
        preposterior, place = self.preposterior, self.sampling.place
        assert isinstance(preposterior, OneSample)
        limit = HORIZON if preposterior.discrete else MEASUREMENTS
        limit.check(self.most, place, "lower 'max', or use plan: fixed")
        cases = np.zeros((batch_size(self.values), 1))
        costs = self.cost(np.arange(self.most + 1)) + cases
        if not preposterior.discrete:
            accuracy = FINE if thorough else ROUGH
            return MeanInduction(preposterior, self.values, costs, start, accuracy).plan()
        return CountInduction(preposterior, self.values, costs, start).plan()

    def induction_error(self, plan: SequentialPlan | None, n: int | None = None) -> float:
        """How far a plan's value moves under a lower order of quadrature; counts need none.

        Both orders may miss the same thing, so the plan's risk for the fixed size `n` is compared
        with the one that is found without induction.
        """
        if not isinstance(plan, MeanPlan):
            return 0.0
        rough = self.sequential(plan.induction.start, thorough=False)
        missed = plan.fixed[0, n] - self.cost(n) - self.preposterior.risk(n, True) if n else 0.0
        return _MARGIN * max(abs((rough.go_on - plan.go_on).item()), abs(float(missed)))
