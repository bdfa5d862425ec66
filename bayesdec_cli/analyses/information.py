"""The value of partial or sample information (EVPPI, EVSI), by regression on a sample.

For losses L(d) of options d, and anything S that might be seen first, the value is

    min over d of E L(d)  -  E min over d of E[L(d) | S].

The inner mean is a regression of each option's loss on S (Strong, Oakley and Brennan, 2014; with
Breeze, 2015, for sample information). The value is then what choosing by that fit saves on the
cases themselves, so a poor fit understates it. The standard error leaves that misfit out.

Data tell of the losses only through the parameters P that they observe, so E[L | S] is the mean of
E[L | P] given S. `SampleInformation` regresses that smoother quantity on the data instead, which
takes out the noise of all the other parameters (conditional Monte Carlo: Owen, 2013, section 8.7).
"""

from collections.abc import Callable, Sequence
from itertools import chain, combinations
from typing import TypeAlias

import numpy as np

from bayesdec_cli.analyses.samples import Estimate, Samples
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.policy.attitude import Attitude, linear_scores
from bayesdec_cli.policy.choice import first_best, pick
from bayesdec_cli.policy.model import even_parts

# Each block of cases has a regression of its own, which bounds memory.
BLOCK = 2**15
# The quantiles at which splines bend, the most useful first, and how many cases place them.
_KNOTS, _RANKED = (0.5, 0.2, 0.8, 0.05, 0.95, 0.35, 0.65, 0.01, 0.99), 2048
# More terms would cost more in time, or in noise, than they gain in fit.
_MOST_TERMS, _CASES_A_TERM = 96, 16
# A fit is reweighted, for up to so many options, where its noise grows by this factor with it.
_MOST_REWEIGHTED, _UNEVEN = 16, 4
# Terms are collinear where the Gram matrix has an eigenvalue below this share of its largest.
_COLLINEAR = 1e-11
# With few cases, a study is simulated for each up to so many times, to fill a block, or so many
# cells where the options are many.
_MOST_RUNS, _MOST_CELLS = 32, 2**20
# A fit to data is corrected in so many bins; each count divides the last.
_BINS = (32, 256)
# Data have a long tail where they reach beyond so many widths of their central 80%.
_LONG_TAIL = 5

# Further regressors, which are functions of what is seen, for a block of the cases.
Terms: TypeAlias = Callable[[slice], Sequence[Array]]
# The results [result][case] of one run of a study, for each of some cases, which may repeat.
Simulation: TypeAlias = Callable[[Array], Sequence[Array]]


def value_of_information(
    samples: Samples, seen: Sequence[Array], terms: Terms | None = None
) -> Estimate:
    """What seeing something before the first choice is worth, against the choice of `samples`.

    Parameters
    ----------
    seen : [variable][case]
        Parameters, or statistics of data that were simulated for each case.
    """
    losses = samples.outcomes.losses
    informed = pick(informed_choice(samples, seen, terms), losses)
    # Not against the best of these cases, which noise flatters where options nearly tie.
    return samples.averager.estimate(losses[samples.outcomes.choice[0]], informed)


def informed_choice(samples: Samples, seen: Sequence[Array], terms: Terms | None = None) -> Array:
    """The option [case] whose loss, regressed on what is `seen`, is least."""
    scores, choices = samples.averager.scores(samples.outcomes.losses), []
    for part in even_parts(len(samples), BLOCK):
        regression = SplineRegression([x[part] for x in seen], terms(part) if terms else ())
        weights = None if samples.weights is None else samples.weights[part]
        choices.append(regression.best(scores[:, part], weights, samples.attitude))
    return np.concatenate(choices)


class SampleInformation:
    """The share of the worth of some parameters that data on them recover.

    The `samples` are equally likely, and have no utility. `observed` and `terms` are the regressors
    that stand for the parameters; there are none where those settle the losses.
    """

    def __init__(self, samples: Samples, observed: Sequence[Array], terms: Terms) -> None:
        losses = samples.outcomes.losses
        self._samples = samples
        self._gaps = losses[np.isfinite(losses[:, 0])] - losses[samples.outcomes.choice[0]]
        self._expected = self._gaps.copy()
        for part in even_parts(len(samples), BLOCK) if observed else ():
            regression = SplineRegression([x[part] for x in observed], terms(part))
            self._expected[:, part] = regression.fitted(self._expected[:, part])

    def recovered(self, simulate: Simulation) -> Estimate:
        """The share, and the standard error of the worth itself."""
        saved, gains = 0.0, []
        for part in even_parts(len(self._samples), BLOCK):
            own = np.arange(part.start, part.stop)
            room = min(BLOCK, _MOST_CELLS // len(self._gaps))
            runs = min(max(room // len(own), 1), _MOST_RUNS)
            results = compress_tails(simulate(np.tile(own, runs)))
            expected = np.tile(self._expected[:, part], runs)
            fit = SplineRegression(results).fitted(expected)
            choices = [*map(first_best, _refinements(fit, expected, results))]
            totals = [pick(choice, expected).sum() for choice in choices]
            choice, saved = choices[np.argmin(totals)], saved - min(totals) / runs
            gains.append(pick(choice, np.tile(self._gaps[:, part], runs)).reshape(runs, -1).mean(0))
        most = -self._expected.min(axis=0).sum()
        error = self._samples.mean_of(np.concatenate(gains)).error
        return Estimate(float(saved / most) if most else 0.0, error)


def _refinements(fit: Array, rows: Array, results: Sequence[Array]) -> Array:
    """The `fit` of `rows` [row, case], and the same with its residuals' means in ever finer bins.

    Splines smooth over a jump, which the data of a large study would locate. The bins lie along
    the one result, or else along the fit. Alternate cases correct each other, and not themselves.
    """
    if len(rows) > _MOST_REWEIGHTED:
        return fit[None]
    found, side = np.array([fit] * (1 + len(_BINS))), np.arange(rows.shape[1]) % 2
    for at in np.flatnonzero(rows.any(axis=1)):
        along, residuals = results[0] if len(results) == 1 else fit[at], rows[at] - fit[at]
        edges = np.quantile(along[: _RANKED * 2], np.arange(1, _BINS[-1]) / _BINS[-1])
        finest = edges.searchsorted(along)
        for refined, count in zip(found[1:], _BINS, strict=True):
            bins = 2 * (finest // (_BINS[-1] // count)) + side
            sums, sizes = (np.bincount(bins, w, 2 * count) for w in (residuals, None))
            refined[at] += (sums / sizes.clip(1))[bins ^ 1]
    return found


def compress_tails(results: Sequence[Array]) -> list[Array]:
    """With their long tails drawn in, which keeps all that they tell and steadies least squares."""
    found = []
    for x in results:
        ranked = np.sort(x[:_RANKED])
        low, middle, high = ranked[[len(ranked) // 10, len(ranked) // 2, -1 - len(ranked) // 10]]
        far = max(x.max() - middle, middle - x.min()) > _LONG_TAIL * (high - low) > 0
        found.append(np.arcsinh((x - middle) / (high - low)) if far else x)
    return found


class SplineRegression:
    """Least squares on linear splines of `inputs`, their products, and any `extra` terms."""

    def __init__(self, inputs: Sequence[Array], extra: Sequence[Array] = ()) -> None:
        count = len(inputs[0])
        most = max(1, min(_MOST_TERMS + len(inputs), count // _CASES_A_TERM))
        scaled = [standardised(x) for x in inputs]
        design = np.empty((max(most, 1 + len(inputs) + len(extra)), count))
        used = 1 + len(extra) + len(inputs)
        design[0], design[1:used] = 1, [*map(standardised, extra), *scaled]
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
        self._inverses = np.linalg.pinv([gram * plain * plain[:, None], gram], _COLLINEAR, True)
        self._plain = design[plain]
        self._leverages = (self._inverses * gram).sum(axis=(1, 2)) / count

    def fitted(self, rows: Array) -> Array:
        """The fit of each of `rows` [row, draw], which is a function of the regressors alone."""
        return self._fit(rows)[0]

    def _fit(self, rows: Array) -> tuple[Array, Array]:
        """With the mean leverage [row, 1]: the weight that a draw has in its own fit.

        Splines and products add noise, so they count as far as two halves of the draws agree.
        """
        halves = zip(*(np.array_split(x, 2, axis=1) for x in (rows, self._design)), strict=True)
        moments = np.array([some @ terms.T for some, terms in halves])
        plain = moments.sum(axis=0) @ self._inverses[0]
        left = moments - plain @ self._grams
        more = left @ self._inverses[1]
        agreed, total = 4 * (more[0] * left[1]).sum(1), (more.sum(0) * left.sum(0)).sum(1)
        trust = np.divide(agreed, total, out=np.zeros(len(rows)), where=total > 0).clip(0, 1)
        fitted = (plain + trust[:, None] * more.sum(axis=0)) @ self._design
        if len(rows) <= _MOST_REWEIGHTED:
            for row, fit in zip(rows, fitted, strict=True):
                fit += self._reweighted(row - fit, fit)
        return fitted, np.interp(trust, [0, 1], self._leverages)[:, None]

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
        inverse = np.linalg.pinv(weighted @ self._plain.T, _COLLINEAR, True)
        return np.asarray(inverse @ (weighted @ residuals) @ self._plain)

    def best(self, scores: Array, weights: Array | None, attitude: Attitude) -> Array:
        """The option with the least fitted score, [..., draw], of `scores` [option, ..., draw].

        The mean of a difference times the `weights` has the sign of its weighted mean.
        """
        barred = ~np.isfinite(scores[..., :1])
        gaps = linear_scores(attitude, np.where(barred, 0.0, scores) if barred.any() else scores)
        # Only differences matter. Those from a good option are smoother and round less.
        gaps = gaps - np.take_along_axis(gaps, scores[..., :1].argmin(axis=0)[None], axis=0)
        gaps = gaps if weights is None else gaps * weights
        fitted, leverage = self._fit(rows := gaps.reshape(-1, gaps.shape[-1]))
        # A fit that sees the draw flatters the choice as much as one without it slights it.
        fitted -= np.multiply(rows, leverage / 2, rows)
        fitted = fitted.reshape(gaps.shape)
        return first_best(np.where(barred, np.inf, fitted) if barred.any() else fitted)


def standardised(x: Array) -> Array:
    """With mean 0 and variance 1, and without overflow."""
    x = x - x.mean()
    x /= max(x.max(), -x.min()) or 1.0
    x /= np.sqrt(x @ x / len(x)) or 1.0
    return x
