"""The best size of a fixed sample."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.experiment import Experiment
from bayesdec_cli.decide.sampling.preposterior import (
    BayesRisk,
    ImproperPrior,
    OneSample,
    several_samples,
)
from bayesdec_cli.decide.sampling.sequential import HORIZON, SequentialPlan, backward_induction
from bayesdec_cli.decide.sampling.terminal_loss import NOISE, SEEN
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import Limit, Place, ProblemError
from bayesdec_cli.model.expression import Number, evaluate
from bayesdec_cli.model.sampling import SIZE, Sampling

# Every size is tried where that takes a formula and no more than these.
_ALL_SIZES = 1_000_000
QUICK_SIZES = 3_000
# Without a formula, a curve this short is still filled in while work remains.
_SHOWN_SIZES = 1_000
_AT_ONCE = 8
# The total is flat at its least, so a simulation cannot tell sizes within this share of the best.
_NEAR = 0.03
# Cells to spend on sizes once the best is bracketed, and how many times that on a jagged curve.
_BUDGET, _JAGGED = 25_000_000, 10

SIZES = Limit("observations in a new sample", 1_000_000_000)


class RiskCurve(NamedTuple):
    """Rising `sizes` from 0. `proven` where each size left out is known to be no better."""

    sizes: Array
    risks: Array
    costs: Array
    proven: bool

    @property
    def totals(self) -> Array:
        return np.asarray(self.risks + self.costs)

    @property
    def best(self) -> int:
        """The index of the best size above 0."""
        totals = self.totals[1:]
        # Ties are judged by the gain from sampling, which an offset in every loss does not move.
        least = totals.min()
        if least == np.inf:
            return len(totals)
        gain = min(abs(self.risks[0] - least), abs(least))
        return 1 + int(np.argmax(totals <= least + NOISE * gain + 1e-14 * abs(least)))


def search(
    preposterior: BayesRisk,
    cost: Callable[[Array], Array],
    most: int,
    monotone: bool,
    thorough: bool,
) -> RiskCurve:
    """Narrow down the best size; if `thorough`, go on to the sizes in between.

    Where the risk is `monotone` in n and the cost rising, most gaps cannot hold a better size.
    """
    closed, begun = preposterior.closed(most), preposterior.work
    sizes, risks = np.zeros(1, dtype=int), np.array([preposterior.risk(0)])
    if closed and most <= (_ALL_SIZES if thorough else QUICK_SIZES):
        fresh = np.arange(1, most + 1)
    else:
        fresh = distinct(np.round(np.geomspace(1, most, 400 if closed else 16))).astype(int)
    while True:
        found = preposterior.risks(fresh)
        order = np.argsort(np.append(sizes, fresh))
        sizes, risks = np.append(sizes, fresh)[order], np.append(risks, found)[order]
        curve = RiskCurve(sizes, risks, cost(sizes), False)
        totals, best = curve.totals, curve.best
        gaps = open_gaps = np.flatnonzero(np.diff(sizes) > 1)
        if monotone and (np.diff(curve.costs) >= 0).all():
            open_gaps = gaps[risks[gaps + 1] + cost(sizes[gaps] + 1) < totals[best]]
        lows = np.minimum(totals[open_gaps], totals[open_gaps + 1])
        pool, spent = open_gaps[np.argsort(lows)], preposterior.work - begun
        if not thorough or spent > _BUDGET:
            proof = spent * (1 + _to_prove(curve, open_gaps, lows) / len(sizes))
            spare = (
                spent < _JAGGED * _BUDGET
                if thorough
                else len(sizes) < (QUICK_SIZES if closed else 48)
            )
            if not (thorough and monotone and proof < _JAGGED * _BUDGET):
                pool = (
                    pool[np.sort(lows) < totals[best] + 2 * _jaggedness(curve)]
                    if spare
                    else pool[:0]
                )
        elif not len(pool) and most <= _SHOWN_SIZES:
            pool = gaps[np.argsort(-np.diff(sizes)[gaps])]
        beside = open_gaps[(open_gaps == best) | (open_gaps == best - 1)]
        chosen = np.append(beside, pool[: 400 if closed else _AT_ONCE])
        if preposterior.noisy:
            chosen = beside[np.diff(sizes)[beside] > _NEAR * sizes[best]]
        if not len(chosen):
            return curve._replace(proven=not len(open_gaps))
        steps = np.linspace(0, 1, 18 if closed else 3)[1:-1]
        inner = sizes[chosen, None] + 1 + (np.diff(sizes)[chosen, None] - 1) * steps
        fresh = distinct(inner.astype(int))


def _to_prove(curve: RiskCurve, gaps: Array, lows: Array) -> float:
    """About how many more sizes close the `gaps`: each rules out those that save too little."""
    with np.errstate(all="ignore"):
        needed = np.diff(curve.costs)[gaps] / (lows - curve.totals[curve.best])
    return float(np.fmin(np.abs(needed), np.diff(curve.sizes)[gaps] - 1).sum())


def _jaggedness(curve: RiskCurve) -> float:
    """How far the curve is from convex about its best size: counts make it jagged."""
    finite = np.isfinite(curve.totals)
    n, totals, best = curve.sizes[finite], curve.totals[finite], curve.sizes[curve.best]
    share = (n[1:-1] - n[:-2]) / (n[2:] - n[:-2])
    above = totals[1:-1] - totals[:-2] - share * (totals[2:] - totals[:-2])
    return float(above[(n[:-2] >= best / 2) & (n[2:] <= 2 * best)].max(initial=0))


def worth_it(sampling: Any, now: Any, cost: Number) -> Any:
    """Among ties, acting beats sampling. A free sample must gain more than quadrature may err."""
    return sampling < now - (1e-9 if cost == 0 else NOISE) * np.abs(sampling)


class BestPlan(NamedTuple):
    """`n` is the best fixed size above 0, and `loss` that of the best way to sample."""

    curve: RiskCurve
    n: int
    loss: float
    sequential: SequentialPlan | None = None


class Planner:
    """`now` is the loss of acting now, where it is known more exactly than the states give it."""

    def __init__(
        self,
        experiment: Experiment,
        now: float | None = None,
        preposterior: BayesRisk | None = None,
    ):
        self.experiment = experiment
        problem = experiment.problem
        self.sampling = problem.sampling or Sampling(0.0, None, None, False, (), problem.place)
        self.preposterior = preposterior or (
            OneSample(experiment) if len(experiment.samples) == 1 else several_samples(experiment)
        )
        self.values: Values = experiment.values
        # Whether more data never raise the risk.
        self.monotone = experiment.named.isdisjoint(SEEN)
        self._now = now

    def priced_at(self, values: Values) -> "Planner":
        """The same at other `values`, which may be a batch as [case, 1].

        They count in the cost, and outside the features of a plan that is sequential or followed.
        """
        other = copy(self)
        other.values = {**self.values, **values}
        vars(other).pop("most", None)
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

    @cached_property
    def most(self) -> int:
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
        sampling, preposterior = self.sampling, self.preposterior
        if sampling.size is not None:
            n = self.most
            sizes = np.array([0, n])
            risks = np.array([preposterior.risk(size, fine=True) for size in (0, n)]) + self.offset
            curve = RiskCurve(sizes, risks, self.cost(sizes), True)
            return BestPlan(curve, n, float(curve.totals[1]))
        if sampling.sequential:
            plan = self.sequential()
            sizes = np.arange(self.most + 1)
            costs = self.cost(sizes)
            curve = RiskCurve(sizes, plan.fixed - costs + self.offset, costs, True)
            return BestPlan(curve, curve.best, float(plan.go_on) + self.offset, plan)
        most = self.most
        bounded = most > QUICK_SIZES and self.monotone and isinstance(preposterior, OneSample)
        # Only a formula is worth drawing far past the best size.
        if bounded and not (thorough and preposterior.closed(most)):
            dear = self._too_costly(4 * isqrt(most), most) or most
            most = min(dear * (4 if thorough else 1), most)
        curve = search(preposterior, self.cost, most, self.monotone, thorough)
        at = curve.best
        n = int(curve.sizes[at])
        if (
            thorough
            or self.experiment.tied
            or preposterior.noisy
            or isinstance(preposterior, ImproperPrior)
        ):
            curve.risks[at] = preposterior.risk(n, fine=True)
        curve = curve._replace(
            risks=curve.risks + self.offset, proven=curve.proven and not preposterior.noisy
        )
        return BestPlan(curve, n, float(curve.totals[at]))

    def samples(self, best: BestPlan) -> bool:
        """Whether `best` is taken rather than acting now."""
        if self.sampling.size is not None:
            return best.n > 0
        now = best.curve.risks[0] if self._now is None else self._now
        return bool(worth_it(best.loss, now, self.sampling.cost))

    def sequential(self, start: tuple[int, int] = (0, 0)) -> SequentialPlan:
        assert isinstance(self.preposterior, OneSample)
        HORIZON.check(self.most, self.sampling.place, "lower 'max', or use plan: fixed")
        cases = np.zeros(np.broadcast_shapes(*map(np.shape, self.values.values())))
        costs = self.cost(np.arange(self.most + 1)) + cases
        return backward_induction(self.preposterior, self.values, costs, self.sampling.place, start)
