"""What learning some parameters is worth, by regression on the draws.

One who knows those parameters takes the option whose loss, regressed on them, is least (Strong,
Oakley and Brennan, 2014). Later choices are made likewise, from the last decision back (Longstaff
and Schwartz, 2001). The value is what those choices save, on the draws themselves.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, combinations

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude
from bayesdec_cli.decide.batches import Evaluator, cases, even_parts, joined
from bayesdec_cli.decide.choice import Chooser, Decision, Policy, first_best, pick
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.decide.sensitivity.controls import Controls, controls_for
from bayesdec_cli.decide.sensitivity.fixed import Averager, Estimate
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

# Each block of draws has a regression of its own, which bounds memory.
_BLOCK = 2**15
_FEWEST_REFOLDED = 3000
_KNOTS = (0.5, 0.2, 0.8, 0.05, 0.95, 0.35, 0.65, 0.01, 0.99)
_MOST_POLICIES = 48
_RANKED = 2048
_MOST_TERMS = 96
_DRAWS_A_TERM = 16


class Smoother:
    """Least squares on linear splines of `inputs`, their products, and any `extra` terms."""

    def __init__(self, inputs: Sequence[Array], extra: Sequence[Array] = ()) -> None:
        count = len(inputs[0])
        most = max(1, min(_MOST_TERMS + len(inputs), count // _DRAWS_A_TERM))
        scaled = [_standard(x) for x in inputs]
        design = np.empty((max(most, 1 + len(inputs) + len(extra)), count))
        used = 1 + len(extra) + len(inputs)
        design[0], design[1:used] = 1, [*map(_standard, extra), *scaled]
        ranked = [np.sort(x[:_RANKED]) for x in scaled]

        def bend(knot: float) -> None:
            nonlocal used
            for x, ranks in zip(scaled, ranked, strict=True) if used + len(scaled) <= most else ():
                np.maximum(x, ranks[int(knot * len(ranks))], out=design[used])
                used += 1

        bend(_KNOTS[0])
        for factors in chain(combinations(scaled, 2), combinations(scaled, 3)):
            if used + 2 * len(scaled) >= most:
                break
            np.prod(factors, axis=0, out=design[used])
            used += 1
        for knot in _KNOTS[1:]:
            bend(knot)
        self._design = design = design[: min(used, most)]
        spread, axes = np.linalg.eigh(design @ design.T)
        independent = spread > 1e-11 * spread[-1]
        self._inverse = (axes[:, independent] / spread[independent]) @ axes[:, independent].T
        self._leverage = independent.sum() / count

    def best(self, scores: Array, reach: Array | None, attitude: Attitude) -> Array:
        """The option with the least fitted score, [..., draw], of `scores` [option, ..., draw]."""
        barred = ~np.isfinite(scores[..., :1])
        gaps = _linear(attitude, np.where(barred, 0.0, scores) if barred.any() else scores)
        # Only differences matter. Those from a good option are smoother and round less.
        gaps = gaps - np.take_along_axis(gaps, scores[..., :1].argmin(axis=0)[None], axis=0)
        gaps = gaps if reach is None else gaps * reach
        flat = gaps.reshape(-1, gaps.shape[-1])
        fitted = (flat @ self._design.T @ self._inverse) @ self._design
        # A fit that sees the draw flatters the choice as much as one without it slights it.
        fitted -= np.multiply(flat, self._leverage / 2, out=flat)
        fitted = fitted.reshape(gaps.shape)
        return first_best(np.where(barred, np.inf, fitted) if barred.any() else fitted)


def _standard(x: Array) -> Array:
    x = x - x.mean()
    x /= max(x.max(), -x.min()) or 1.0
    x /= np.sqrt(x @ x / len(x)) or 1.0
    return x


def _linear(attitude: Attitude, scores: Array) -> Array:
    """Scores on a scale where they average. Only constant risk aversion's are on another."""
    tolerance = getattr(attitude, "tolerance", None)
    if tolerance is None or np.size(tolerance) > 1:
        return scores
    scaled = scores / tolerance
    return tolerance * np.expm1(scaled - scaled.max(axis=(0, -1), keepdims=True))


class _Informed(Chooser):
    def __init__(self, smoother: Smoother, grids: Policy) -> None:
        super().__init__(grids, pooled=True)
        self._smoother = smoother

    def decide(self, decision: Decision) -> Array:
        _, scores, sizes, reach, attitude = decision
        if scores.shape[-1] == 1:
            return first_best(scores, sizes)
        return self._smoother.best(scores, reach, attitude)


class Pricer:
    """The worth of knowing some of the `drawn` parameters, against the best `fixed` policy.

    The first choice adapts on every draw. That later ones adapt too takes a new fold-back, so what
    this adds is measured on a `share` of the draws.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        drawn: dict[str, Array],
        fixed: Folded,
        averager: Averager,
        share: float,
    ) -> None:
        self._evaluator, self._drawn = evaluator, drawn
        self._fixed, self._averager = fixed, averager
        self._finite = evaluator.problem.engine != "statistical"
        self._count = len(fixed.loss)
        self._refolded = 0
        self._losses = fixed.losses
        if evaluator.forgetful:
            self._losses = np.vstack([fixed.losses, *self._whole_policies()])
        elif evaluator.later and self._finite:
            self._refolded = min(self._count, max(_FEWEST_REFOLDED, int(share * self._count)))

    def worth(self, learnt: Sequence[str]) -> Estimate:
        averager, fixed, refolded = self._averager, self._fixed, self._refolded
        if refolded:
            parts = even_parts(refolded, min(_BLOCK, self._evaluator.capacity(self._drawn)))
            adapted = np.concatenate([self._adapted(learnt, part) for part in parts])
            if refolded == self._count:
                return averager.saving(fixed.loss, adapted)
        if self._evaluator.grids and not self._finite:
            losses = joined([*self._planned(learnt)]).losses
            return averager.saving(fixed.loss, pick(self._first_choice(learnt, losses), losses))
        losses = self._controls.quieter(learnt) if self._controls else self._losses
        choice = self._first_choice(learnt, losses)
        first = averager.saving(losses[averager.mean(losses).argmin()], pick(choice, losses))
        if not refolded:
            return first
        more = averager.saving(pick(choice[:refolded], fixed.losses[:, :refolded]), adapted)
        return Estimate(first.value + more.value, float(np.hypot(first.error, more.error)))

    def _whole_policies(self) -> Iterator[Array]:
        """The losses of the policies that are most often best, to be chosen among as options."""
        policies = self._evaluator.optimise(cases(self._drawn, slice(_FEWEST_REFOLDED)))[1]
        policies, counts = np.unique(policies, axis=1, return_counts=True)
        for at in np.argsort(-counts)[:_MOST_POLICIES]:
            yield self._evaluator.follow(self._drawn, policies[:, [at]]).loss

    def _planned(self, learnt: Sequence[str]) -> Iterator[Folded]:
        """A sampling plan is made for what was learnt, with the rest at their means."""
        means = {name: float(x.mean()) for name, x in self._drawn.items()}
        for part in self._evaluator.chunks(self._drawn, "Planning for what is learnt"):
            drawn = cases(self._drawn, part)
            plans = self._evaluator.optimise(means | {name: drawn[name] for name in learnt})[1]
            yield self._evaluator.follow(drawn, plans)

    def _first_choice(self, learnt: Sequence[str], losses: Array) -> Array:
        scores, attitude = self._averager.scores(losses), self._averager.attitude
        parts = even_parts(self._count, _BLOCK)
        return np.concatenate(
            [self._smoother(learnt, p).best(scores[:, p], None, attitude) for p in parts]
        )

    @cached_property
    def _controls(self) -> Controls | None:
        if self._averager.attitude is not NEUTRAL or self._evaluator.given:
            return None
        return controls_for(self._evaluator.problem.parameters, self._drawn, self._losses)

    def _smoother(self, learnt: Sequence[str], part: slice) -> Smoother:
        known = {name: self._drawn[name][part] for name in learnt}
        bends, extra = self._evaluator.bends, list[Array]()
        bent = [name for name in learnt if bends.bent(name)]
        if self._finite and (bent or len(learnt) > 2):
            # Splines miss jumps and the products of many factors. The model has those, with the
            # other parameters at their base values, unless these do not go with the draws.
            with suppress(ProblemError):
                losses = self._evaluator.fold(known).losses
                extra += [*(losses[1:] - losses[0])[: _MOST_TERMS // 4]]
        for name in bent:
            x = known[name]
            marks = bends.landmarks(name, x.min(), x.max(), _MOST_TERMS // 4 // len(bent))
            extra += [1.0 * (x > mark) for mark in marks]
        return Smoother([*known.values()], extra)

    def _adapted(self, learnt: Sequence[str], part: slice) -> Array:
        informed = _Informed(self._smoother(learnt, part), self._evaluator.grids)
        return self._evaluator.fold_at_once(cases(self._drawn, part), informed).loss
