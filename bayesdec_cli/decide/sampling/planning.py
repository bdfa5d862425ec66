"""The best way to sample, at one set of parameter values."""

from copy import copy
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.samples import several_samples
from bayesdec_cli.decide.sampling.search import QUICK_SIZES, Curve, Risks, search
from bayesdec_cli.decide.sampling.sequential import HORIZON, Sequential, induce
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.stakes import NOISE, SEEN
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import Vague
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import Limit, Place, ProblemError
from bayesdec_cli.model.expression import Number, evaluate
from bayesdec_cli.model.sampling import SIZE, Sampling

SIZES = Limit("observations in a new sample", 1_000_000_000)


def worth_it(sampling: Any, now: Any, cost: Number) -> Any:
    """Among ties, acting beats sampling. A free sample must gain more than quadrature may err."""
    return sampling < now - (1e-9 if cost == 0 else NOISE) * np.abs(sampling)


class Best(NamedTuple):
    """`n` is the best fixed size above 0, and `loss` that of the best way to sample."""

    curve: Curve
    n: int
    loss: float
    sequential: Sequential | None = None


class Planner:
    """`now` is the loss of acting now, where it is known more exactly than the states give it."""

    def __init__(self, setting: Setting, now: float | None = None, engine: Risks | None = None):
        self.setting = setting
        problem = setting.problem
        self.sampling = problem.sampling or Sampling(0.0, None, None, False, (), problem.place)
        self.engine = engine or (
            Study(setting) if len(setting.samples) == 1 else several_samples(setting)
        )
        self.values: Values = setting.values
        # Whether more data never raise the risk.
        self.falling = setting.named.isdisjoint(SEEN)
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
        if self._now is None or self.setting.problem.estimate:
            return 0.0
        return self._now - self.engine.risk(0)

    def cost(self, sizes: Value) -> Array:
        """No sample costs nothing, whatever a fixed charge may say."""
        n = np.maximum(sizes, 1.0)
        return np.where(sizes > 0, evaluate(self.sampling.cost, {**self.values, SIZE: n}), 0)

    def size(self, number: Number, place: Place, cap: bool = False) -> int:
        """A stated size; one that is a `cap` gives way to what the likelihood allows."""
        size, largest = float(evaluate(number, self.values)), self.setting.largest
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
        if sampling.most is not None or self.setting.largest < np.inf:
            most = self.setting.largest if sampling.most is None else sampling.most
            return self.size(most, sampling.place, cap=True)
        if self.falling and (dear := self._too_dear(16, 2**29)):
            # A curve that goes on past its best size shows why that is best.
            return 1 << (dear - 1).bit_length()
        raise ProblemError("the sampling block lacks 'max'", sampling.place, "no size is too dear")

    def _too_dear(self, n: int, most: int) -> int | None:
        """A size from which on the cost passes all that information can still be worth.

        The total to beat is that of the size `n`, and then of larger ones.
        """
        sizes = np.geomspace(8, most, 200).astype(int)
        costs = np.minimum.accumulate(self.cost(sizes)[::-1])[::-1]
        floor, best = self.engine.floor(), self.engine.risk(0)
        while n < most:
            best = min(best, self.engine.risk(n) + float(self.cost(n)))
            dear, n = sizes[floor + costs > best], 8 * n
            if len(dear) and dear[0] <= n:
                return int(dear[0])
        return None

    def best(self, thorough: bool = True) -> Best:
        sampling, engine = self.sampling, self.engine
        if sampling.size is not None:
            n = self.most
            sizes = np.array([0, n])
            risks = np.array([engine.risk(size, fine=True) for size in (0, n)]) + self.offset
            curve = Curve(sizes, risks, self.cost(sizes), True)
            return Best(curve, n, float(curve.totals[1]))
        if sampling.sequential:
            plan = self.sequential()
            sizes = np.arange(self.most + 1)
            costs = self.cost(sizes)
            curve = Curve(sizes, plan.fixed - costs + self.offset, costs, True)
            return Best(curve, curve.best, float(plan.go_on) + self.offset, plan)
        most = self.most
        bounded = most > QUICK_SIZES and self.falling and isinstance(engine, Study)
        # Only a formula is worth drawing far past the best size.
        if bounded and not (thorough and engine.closed(most)):
            dear = self._too_dear(4 * isqrt(most), most) or most
            most = min(dear * (4 if thorough else 1), most)
        curve = search(engine, self.cost, most, self.falling, thorough)
        at = curve.best
        n = int(curve.sizes[at])
        if thorough or self.setting.drawn or engine.noisy or isinstance(engine, Vague):
            curve.risks[at] = engine.risk(n, fine=True)
        curve = curve._replace(
            risks=curve.risks + self.offset, proven=curve.proven and not engine.noisy
        )
        return Best(curve, n, float(curve.totals[at]))

    def samples(self, best: Best) -> bool:
        """Whether `best` is taken rather than acting now."""
        if self.sampling.size is not None:
            return best.n > 0
        now = best.curve.risks[0] if self._now is None else self._now
        return bool(worth_it(best.loss, now, self.sampling.cost))

    def sequential(self, start: tuple[int, int] = (0, 0)) -> Sequential:
        assert isinstance(self.engine, Study)
        HORIZON.check(self.most, self.sampling.place, "lower 'max', or use plan: fixed")
        cases = np.zeros(np.broadcast_shapes(*map(np.shape, self.values.values())))
        costs = self.cost(np.arange(self.most + 1)) + cases
        return induce(self.engine, self.values, costs, self.sampling.place, start)
