"""A series filtered from its first step to its last, with a known or a learned variance.

Variances are kept in units of the observation variance, which the data then put at S_t with n_t
degrees of freedom (West and Harrison, 1989, section 4.5). A known variance has n_t infinite.
"""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.series.kalman import BarelySeenError, Filtered, Start, System, run_filter
from bayesdec_cli.infer.series.smoother import smooth, variances_along
from bayesdec_cli.infer.series.system import build, number
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.real import Normal, StudentT
from bayesdec_cli.model.errors import ProblemError, listing
from bayesdec_cli.model.series import Learned, Series

_MOST_ROUNDS, _MENDING_ROUNDS = 500, 3
# A start this many times wider than the data stands in for a flat one.
_WIDE = 1e3


class Students(NamedTuple):
    """Student t distributions, normal where `df` is infinite; `square` is the squared scale."""

    centre: Array
    square: Array
    df: Array

    @property
    def variance(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.df > 2, self.square / (1 - 2 / self.df), np.nan)

    def standard(self) -> Normal | StudentT:
        return Normal(0, 1) if np.isinf(self.df).all() else StudentT(self.df, 0, 1)

    def interval(self, level: float) -> tuple[Array, Array]:
        reach = self.standard().quantile((1 + level) / 2) * np.sqrt(self.square)
        return self.centre - reach, self.centre + reach


class FilteredSeries:
    """`estimates` and `df` hold S_t and n_t from t = 0. `system` runs on through the forecast.

    Where the data are not `seen`, it follows the prior of the components that have a proper one.
    """

    def __init__(self, problem: Series, values: Values, seen: bool = True) -> None:
        self.problem, self.values = problem, values
        self.count = len(problem.observed)
        self.remarks: list[str] = []
        self.system, start, self.rows, self.drift = build(problem, values)
        self.observed = problem.observed.bind(values)[:, 0]
        self.y = self.system.y[: self.count]
        if np.isnan(self.y).all():
            raise ProblemError("every observation is ignored", problem.place)
        if not seen:
            self.y[:], start = np.nan, start._replace(flat=start.flat[:, :0])
        self.proper = not start.flat.size
        with np.errstate(all="ignore"):
            prior = self._first_guess(values, start)
            try:
                self._run(start, *prior)
            except BarelySeenError:
                self._run(self._widened(start), *prior)
            self._check()
        if prior[1] is None:
            self.remarks.append(
                f"The observation variance is learned from a first guess of {self.estimates[0]:.4g}"
                ", which has the weight of one observation."
            )

    def _first_guess(self, values: Values, start: Start) -> tuple[float, float | None]:
        """S_0 and n_0. Without n_0, S_0 is rough, and is needed only to scale other variances."""
        noise = self.problem.observation_variance
        if not isinstance(noise, Learned):
            return number(noise, values), np.inf
        if noise.estimate is not None:
            self.proper &= bool(df := number(noise.df, values, 1.0))
            return number(noise.estimate, values), df
        self.proper = False
        changes = np.diff(self.y[~np.isnan(self.y)])
        if not changes.any():
            hint = "give observation_variance, or {estimate: ..., df: 1} to learn it from a guess"
            message = "the series never changes, so its variance cannot be learned"
            raise ProblemError(message, self.problem.place, hint)
        guess = float(np.mean(changes**2) / 2)
        if not start.covariance.any() and not self.system.noise.any():
            return guess, 0.0
        return guess, None

    def _widened(self, start: Start) -> Start:
        sd = _WIDE * (float(np.nanstd(self.y)) or 1.0)
        self.remarks.append(
            f"The first steps hardly tell the components apart, so a normal start with an sd of "
            f"{sd:.4g} stands in for the flat one."
        )
        mean = start.mean + start.flat @ start.flat[0] * np.nanmean(self.y)
        return Start(mean, start.covariance + sd**2 * start.flat @ start.flat.T, start.flat[:, :0])

    def _run(self, start: Start, guess: float, weight: float | None) -> None:
        """A variance in the data's units is divided by S_(t-1), which depends on earlier steps.

        So the filter is run with the estimates of its last run, until they no longer move. The
        first runs also mend a rough guess, which a season or a jump may have made far too large.
        """
        df, mending = (1.0, _MENDING_ROUNDS) if weight is None else (weight, 0)
        self.estimates, self.df = np.full(self.count + 1, guess), np.full(self.count + 1, df)
        # The errors cannot tell a variance much below the drift from 0.
        least = float(self.drift.sum()) / self.count**0.5
        matters = self.system.noise[: self.count].any(axis=1)
        for done in range(_MOST_ROUNDS):
            used, scaled = self.estimates, start._replace(covariance=start.covariance / guess)
            self.filtered: Filtered = run_filter(self._past(used), scaled)
            if df == np.inf:
                return
            squares = (self.y - self.filtered.forecast) ** 2 / self.filtered.variance
            self.df = np.cumsum(np.append(df, ~np.isnan(squares)))
            if done < mending and np.nansum(squares) > 0:
                guess = max(float(np.nanmean(squares)), guess / 1e6, least)
            sums = np.nancumsum(np.append(df * guess, squares))
            self.estimates = np.where(sums > 0, sums / self.df, guess)
            moved = np.abs(self.estimates / used - 1)[:-1][matters]
            if done >= mending and not (moved > 1e-11).any():
                return
        hint = "use a discount, or give observation_variance"
        raise ProblemError("the observation variance does not settle", self.problem.place, hint)

    def _past(self, estimates: Array) -> System:
        system, past = self.system, slice(self.count)
        return system._replace(
            y=self.y,
            design=system.design[past],
            shift=system.shift[past],
            noise=system.noise[past] / estimates[:-1, None],
            discounted=system.discounted[past],
        )

    def _check(self) -> None:
        found, place = self.filtered, self.problem.place
        if len(found.flat) == self.count:
            unknown = self._unknown(found.flat[-1])
            names = [name for name, u in zip(self.problem.components, unknown, strict=True) if u]
            raise ProblemError(
                f"the data cannot determine {listing(names) or 'the state'} from a flat start",
                place,
                "give each a start such as normal(0, 10), add observations, or drop a component",
            )
        if not self.df[-1]:
            hint = "give observation_variance, or more observations"
            raise ProblemError("too few observations to learn their variance", place, hint)
        if not np.isfinite(
            [found.mean[-1].sum(), found.covariance[-1].sum(), self.estimates[-1]]
        ).all():
            hint = "use a discount nearer 1, or smaller units"
            raise ProblemError("the variances grow beyond what a number can hold", place, hint)

    def _unknown(self, flat: Array) -> Array:
        """The components that have a share in the `flat` directions."""
        return np.abs(self.rows @ flat).max(axis=1) > 1e-9 * self.rows.max(axis=1)

    def forecasts(self, first: int = 0) -> Students:
        """Of each observation, from the step before it."""
        found, before = self.filtered, slice(first, self.count)
        square = found.variance[first:] * self.estimates[before]
        df = self.df[before]
        return Students(found.forecast[first:], np.where(df > 0, square, np.nan), df)

    def states(self, first: int = 0) -> Students:
        """Of each component [time, component], from the data up to then."""
        found = self.filtered
        centre = found.mean[first:] @ self.rows.T
        square = variances_along(self.rows, found.covariance[first:])
        for t, flat in enumerate(found.flat[first:]):
            unknown = self._unknown(flat)
            centre[t, unknown] = square[t, unknown] = np.nan
        after = slice(first + 1, None), None
        return Students(centre, square * self.estimates[after], self.df[after])

    def smoothed(self, first: int = 0) -> Students:
        """Of each component [time, component], from all the data."""
        centre, square = smooth(self._past(self.estimates), self.filtered, first, self.rows)
        return Students(centre, square * self.estimates[-1], self.df[-1:, None])

    def log_predictive(self) -> float:
        """The sum of the log densities that the forecasts gave to what then came."""
        forecasts = self.forecasts()
        sd = np.sqrt(forecasts.square)
        z = (self.y - forecasts.centre) / sd
        return float((forecasts.standard().logpdf(z) - np.log(sd))[~np.isnan(z)].sum())
