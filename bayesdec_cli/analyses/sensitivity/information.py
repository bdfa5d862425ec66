"""What learning some parameters is worth, by regression on the draws.

One who knows those parameters takes the option whose loss, regressed on them, is least (Strong,
Oakley and Brennan, 2014). Later choices are made likewise, from the last decision back (Longstaff
and Schwartz, 2001). The value is what those choices save, on the draws themselves.

Control variates: taking out of the losses the noise of the parameters that stay unknown.

A parameter's departure from its mean averages to 0 whatever is learnt of independent ones. So any
multiple of it may be taken from a loss, and least squares finds the multiple that helps most.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.samples import Estimate, JointSampler, Samples
from bayesdec_cli.core.algebra import value_of
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.policy.attitude import Attitude, linear_scores
from bayesdec_cli.policy.choice import Chooser, Decision, Policy, first_best, pick
from bayesdec_cli.policy.model import cases, even_parts

_FITTED = 2**14
_DRAWS_A_SLOPE = 50


class Controls(NamedTuple):
    """`residuals` [option, draw] are the losses less each of `slopes` times its departure."""

    residuals: Array
    slopes: dict[str, Array]
    means: dict[str, float]
    drawn: dict[str, Array]
    rows: list[list[str]]

    def adjusted(self, learnt: Sequence[str]) -> Array:
        """Losses with the same means as the true ones, for any values of the `learnt`."""
        losses = self.residuals
        for row in self.rows:
            for name in row if set(row) & set(learnt) else ():
                losses = losses + self.slopes[name] * (self.drawn[name] - self.means[name])
        return losses


def controls_for(sampler: JointSampler, drawn: dict[str, Array], losses: Array) -> Controls | None:
    """None where some distribution depends on another's draw, or has no variance."""
    if (marginals := sampler.marginals()) is None:
        return None
    means, sds = ({name: marginals[name][at] for name in drawn} for at in (0, 1))
    count = min(losses.shape[1], _FITTED)
    if not np.isfinite([*sds.values()]).all() or count < _DRAWS_A_SLOPE * len(drawn):
        return None
    scales = np.array([sd or 1.0 for sd in sds.values()])[:, None]
    design = np.array([x[:count] - x[:count].mean() for x in drawn.values()]) / scales
    inverse = np.linalg.pinv(design @ design.T, 1e-10, hermitian=True)
    fitted = inverse @ (design @ losses[:, :count].T) / scales
    slopes = dict(zip(drawn, fitted[..., None], strict=True))
    residuals = losses.copy()
    for name, x in drawn.items():
        residuals -= slopes[name] * (x - means[name])
    return Controls(residuals, slopes, means, drawn, list(sampler.wholes.values()))


# Each block of draws has a regression of its own, which bounds memory.
_BLOCK = 2**15
_FEWEST_REFOLDED = 3000
_KNOTS = (0.5, 0.2, 0.8, 0.05, 0.95, 0.35, 0.65, 0.01, 0.99)
_MOST_POLICIES = 48
_RANKED = 2048
_MOST_TERMS = 96
_DRAWS_A_TERM = 16
_HELD, _MOST_SHAPES = 3, 24
_PLANS = 24
# A fit is reweighted, for up to so many options, where its noise grows by this factor with it.
_MOST_REWEIGHTED, _UNEVEN = 16, 4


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
        self._grams = np.array([half @ half.T for half in np.array_split(design, 2, axis=1)])
        gram, plain = self._grams.sum(axis=0), np.arange(len(design)) <= len(extra) + len(inputs)
        # For the terms that are no splines or products, and for all.
        self._inverses = np.linalg.pinv([gram * plain * plain[:, None], gram], 1e-11, True)
        self._plain = design[plain]
        self._leverages = (self._inverses * gram).sum(axis=(1, 2)) / count

    def _fitted(self, rows: Array) -> Array:
        """Splines and products add noise, so they count as far as two halves of the draws agree."""
        halves = zip(*(np.array_split(x, 2, axis=1) for x in (rows, self._design)), strict=True)
        moments = np.array([some @ terms.T for some, terms in halves])
        plain = moments.sum(axis=0) @ self._inverses[0]
        left = moments - plain @ self._grams
        more = left @ self._inverses[1]
        agreed, whole = 4 * (more[0] * left[1]).sum(1), (more.sum(0) * left.sum(0)).sum(1)
        trust = np.divide(agreed, whole, out=np.zeros(len(rows)), where=whole > 0).clip(0, 1)
        fitted = (plain + trust[:, None] * more.sum(axis=0)) @ self._design
        if len(rows) <= _MOST_REWEIGHTED:
            for row, fit in zip(rows, fitted, strict=True):
                fit += self._reweighted(row - fit, fit)
        # A fit that sees the draw flatters the choice as much as one without it slights it.
        fitted -= np.multiply(rows, np.interp(trust, [0, 1], self._leverages / 2)[:, None], rows)
        return fitted

    def _reweighted(self, residuals: Array, fit: Array) -> Value:
        """The change to a `fit` by feasible generalised least squares, for variance a + b fit^2.

        The noise of a product grows with it. Its largest draws would otherwise blur the fit just
        where it crosses 0, which is where the choice is made.
        """
        squares, noise = fit[:_RANKED] ** 2, residuals[:_RANKED] ** 2
        small = squares <= (middle := np.median(squares))
        if not middle or small.all() or noise[~small].mean() <= _UNEVEN * noise[small].mean():
            return 0.0
        growth = noise[~small].mean() / squares[~small].mean()
        weighted = self._plain / (max(noise[small].mean() / growth, middle) + fit**2)
        inverse = np.linalg.pinv(weighted @ self._plain.T, 1e-11, True)
        return np.asarray(inverse @ (weighted @ residuals) @ self._plain)

    def best(self, scores: Array, reach: Array | None, attitude: Attitude) -> Array:
        """The option with the least fitted score, [..., draw], of `scores` [option, ..., draw]."""
        barred = ~np.isfinite(scores[..., :1])
        gaps = linear_scores(attitude, np.where(barred, 0.0, scores) if barred.any() else scores)
        # Only differences matter. Those from a good option are smoother and round less.
        gaps = gaps - np.take_along_axis(gaps, scores[..., :1].argmin(axis=0)[None], axis=0)
        gaps = gaps if reach is None else gaps * reach
        fitted = self._fitted(gaps.reshape(-1, gaps.shape[-1])).reshape(gaps.shape)
        return first_best(np.where(barred, np.inf, fitted) if barred.any() else fitted)


def _varies(x: Value) -> bool:
    return bool(np.isfinite(x).all() and np.ptp(x) > 1e-9 * np.abs(x).max())


def _standard(x: Array) -> Array:
    x = x - x.mean()
    x /= max(x.max(), -x.min()) or 1.0
    x /= np.sqrt(x @ x / len(x)) or 1.0
    return x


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
    """The worth of knowing some inputs of equally likely `samples`, against their one policy.

    The first choice adapts on every draw. That later ones adapt too takes a new fold-back, so what
    this adds is measured on a `share` of the draws. Control variates need the `sampler`, and draws
    that are still distributed as it says.
    """

    def __init__(
        self, evaluator: Evaluator, samples: Samples, share: float, sampler: JointSampler | None
    ) -> None:
        drawn, fixed = samples.inputs, samples.outcomes
        self._evaluator, self._drawn, self._sampler = evaluator, drawn, sampler
        self._fixed, self._averager = fixed, samples.averager
        self._count = len(fixed.loss)
        self._means = {name: float(x.mean()) for name, x in drawn.items()}
        self._refolded = 0
        self._losses = fixed.losses
        if evaluator.forgetful:
            self._losses = np.vstack([fixed.losses, *self._whole_policies()])
        elif evaluator.sampling:
            self._refolded = min(self._count, _FEWEST_REFOLDED)
        elif evaluator.later:
            self._refolded = min(self._count, max(_FEWEST_REFOLDED, int(share * self._count)))

    def worth(self, learnt: Sequence[str]) -> Estimate:
        averager, fixed, refolded = self._averager, self._fixed, self._refolded
        if refolded:
            adapted = (self._planned if self._evaluator.sampling else self._adapted)(learnt)
            if refolded == self._count:
                return averager.estimate(fixed.loss, adapted)
        losses = self._controls.adjusted(learnt) if self._controls else self._losses
        choice = self._first_choice(learnt, losses)
        # Not against the best of these draws, which noise flatters where options nearly tie.
        first = averager.estimate(losses[fixed.choice[0]], pick(choice, losses))
        if not refolded:
            return first
        more = averager.estimate(pick(choice[:refolded], fixed.losses[:, :refolded]), adapted)
        return Estimate(first.value + more.value, float(np.hypot(first.error, more.error)))

    def _whole_policies(self) -> Iterator[Array]:
        """The losses of the policies that are most often best, to be chosen among as options."""
        policies = self._evaluator.optimise(cases(self._drawn, slice(_FEWEST_REFOLDED)))[1]
        policies, counts = np.unique(policies, axis=1, return_counts=True)
        for at in np.argsort(-counts)[:_MOST_POLICIES]:
            yield self._evaluator.follow(self._drawn, policies[:, [at]]).loss

    def _planned(self, learnt: Sequence[str]) -> Array:
        """Sampling plans are made for a spread of what might be learnt, the rest at their means.

        Each draw follows the nearest; a plan that is slightly off loses only to second order.
        """
        part = slice(count := self._refolded)
        known = np.array([_standard(self._drawn[name][part]) for name in learnt])
        some = np.argsort(known[0])[((np.arange(_PLANS) + 0.5) / _PLANS * count).astype(int)]
        some = some[np.unique(known[:, some], axis=1, return_index=True)[1]]
        plans = self._evaluator.optimise(self._means | {n: self._drawn[n][some] for n in learnt})[1]
        nearest = np.square(known[:, None] - known[:, some, None]).sum(axis=0).argmin(axis=0)
        losses = self._evaluator.follow(cases(self._drawn, part), plans[:, nearest]).losses
        return pick(self._first_choice(learnt, losses), losses)

    def _first_choice(self, learnt: Sequence[str], losses: Array) -> Array:
        scores, attitude = self._averager.scores(losses), self._averager.attitude
        parts = even_parts(losses.shape[1], _BLOCK)
        return np.concatenate(
            [self._smoother(learnt, p).best(scores[:, p], None, attitude) for p in parts]
        )

    @cached_property
    def _controls(self) -> Controls | None:
        if self._sampler is None:
            return None
        return controls_for(self._sampler, self._drawn, self._losses)

    def _smoother(self, learnt: Sequence[str], part: slice) -> Smoother:
        """Splines miss jumps, waves and the products of many factors, but the model has those.

        So its formulas, and its losses, are terms too. In them, the other parameters are held at
        their means, which is exact where they only multiply and add; and at some draws, as a mean
        such as 0 could hide the shape.
        """
        evaluator, extra = self._evaluator, list[Value]()
        known = {name: self._drawn[name][part] for name in learnt}
        shapes = evaluator.bends.shapes(learnt)
        for at in range(_HELD if shapes or len(learnt) > 2 else 0):
            draw = {name: float(x[at % len(x)]) for name, x in self._drawn.items()}
            held = (draw if at else self._means) | known
            # Those draws may not go with all of these.
            with suppress(ProblemError):
                values = evaluator.problem.parameters.resolve(held)
                extra += [value_of(shape, values) for shape in shapes[: _MOST_SHAPES // _HELD]]
                if at < 2 and not evaluator.one_by_one(known):
                    losses = evaluator.fold(held).losses[: _MOST_SHAPES + 1]
                    with np.errstate(invalid="ignore"):
                        extra[:0] = losses[1:] - losses[0]
        return Smoother([*known.values()], [np.asarray(x) for x in extra if _varies(x)])

    def _adapted(self, learnt: Sequence[str]) -> Array:
        evaluator, losses = self._evaluator, []
        for part in even_parts(self._refolded, min(_BLOCK, evaluator.capacity(self._drawn))):
            informed = _Informed(self._smoother(learnt, part), dict(evaluator.grids.items()))
            losses.append(evaluator.fold_at_once(cases(self._drawn, part), informed).loss)
        return np.concatenate(losses)
