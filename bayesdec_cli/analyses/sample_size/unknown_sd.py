"""A fixed plan for a normal sample of unknown sd, where the choice turns on its scatter too.

The sufficient statistics are the mean x and the standard deviation s, which are independent in any
state. `simulation` regresses the losses on both, and so gives the Bayes risk of each size. Its rule
is a surface that nobody could follow, so the rule that is shown is a table: s is put in one of a
few bands, and given the band, the choice is the Bayes rule for x under the beliefs

    w(theta | band)  in proportion to  w(theta) P(s in the band | theta).

The table's rows give its own expected loss, which is a little more than the Bayes risk.

Under a normal-gamma prior and an affine or quadratic loss in the mean, s changes no choice, and
`conjugate` has the closed form.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import outcome_of, possible_states, quantile_indices
from bayesdec_cli.analyses.sample_size.preposterior import DecisionRegions, FixedPlan, OneSample
from bayesdec_cli.analyses.sample_size.result import Ranges
from bayesdec_cli.analyses.sample_size.simulation import POINTS, SimulatedSample
from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct, softmax, to_digits
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Gamma
from bayesdec_cli.inference.parametric.model import SCATTER

# The bands of s end near these quantiles of it, and an estimate is tabulated at these.
_BAND_LEVELS = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95])
_ESTIMATE_LEVELS = np.array([0.001, 0.02, *_BAND_LEVELS, 0.98, 0.999])
# A range of x with less than this share of its band's probability is the draws' noise.
_NEGLIGIBLE_REGION = 2e-3
# A cut is stated to this share of the standard error of the mean.
_STATED = 0.02
# A band's likelihood is raised to this, so that even an impossible band has a posterior.
_LEAST_LIKELIHOOD = 1e-200


@dataclass(frozen=True, eq=False)
class BandedRegions(DecisionRegions):
    """The `regions` of x for each band of s between `edges`, in a sample of `n`.

    `actions` are those of every band in turn.
    """

    n: int
    edges: Array
    regions: list[DecisionRegions]

    def ranges(self, support: tuple[Value, Value], discrete: bool) -> list[Ranges]:
        ends = [*self.edges[:-1].tolist(), None]
        return [
            {SCATTER: ends[band : band + 2], **ranges}
            for band, own in enumerate(self.regions)
            for ranges in own.ranges(support, discrete)
        ]

    def chances(self, outcome: Distribution, states: int) -> Array:
        shape = (self.n - 1) / 2
        variance = Gamma(shape, shape / (self.n * outcome.sd**2))
        bands = np.diff(variance.cdf(self.edges[:, None] ** 2), axis=0)
        pairs = zip(bands, self.regions, strict=True)
        return np.vstack([band * own.chances(outcome, states) for band, own in pairs])


@dataclass(frozen=True, eq=False)
class EstimateTable:
    """An estimator of x for each of the rising `s`, between which it is interpolated."""

    s: Array
    estimators: list[FixedPlan]

    def __call__(self, x: Array, s: Array | None = None) -> Array:
        s = np.median(self.s) if s is None else s
        hats = (np.interp(s, self.s, row) for row in np.eye(len(self.s)))
        return np.asarray(sum(h * e.choose(x) for h, e in zip(hats, self.estimators, strict=True)))


class UnknownSd(SimulatedSample):
    """One normal sample whose mean and sd are both unknown."""

    def __init__(self, experiment: SamplingProblem) -> None:
        super().__init__(experiment)
        self._table = cache(self._tabulate)

    def _variance(self, n: int) -> Distribution:
        """Of s^2, in each state."""
        scatter = self.experiment.statistics[0].scatter
        assert scatter is not None
        return outcome_of(scatter, {**self.experiment.values, **self.updater.states(n).values}, n)

    def _reweighted(self, n: int, likelihood: Array) -> OneSample:
        """The sample's mean alone, once its scatter has had this `likelihood` by state."""
        states = self.updater.states(n)
        states = possible_states(states._replace(weights=states.weights * likelihood))
        return OneSample(self.experiment, lambda _: states)

    def given(self, n: int, s: float) -> OneSample:
        return self._reweighted(n, softmax(self._variance(n).logpdf(np.array(s * s))))

    def _bands(self, n: int, edges: Array) -> Iterator[tuple[float, OneSample]]:
        """The probability of each band of s, and the sample given it."""
        variance, weights = self._variance(n), self.updater.states(n).weights
        for below, above in pairwise(variance.cdf(edges[:, None] ** 2)):
            likelihood = np.maximum(above - below, _LEAST_LIKELIHOOD)
            yield float(weights @ likelihood), self._reweighted(n, likelihood)

    def round_scatters(self, n: int, levels: Array) -> Array:
        """Round values of s, near its quantiles at these `levels`."""
        (_, logs), weights, *_ = self.simulation.draws(n, POINTS[0])
        s = np.exp(logs[quantile_indices(logs, weights, levels)] / 2)
        return distinct(to_digits(s, 2 + (s[-1] < 2 * s[0])))

    def bayes(self, n: int, fine: bool = True, marks: Array | None = None) -> FixedPlan:
        return self._table(n) if n > 1 else super().bayes(n, fine, marks)

    def _tabulate(self, n: int) -> FixedPlan:
        if self.estimating:
            at = self.round_scatters(n, _ESTIMATE_LEVELS)
            estimators = []
            for sample in (self.given(n, s) for s in at):
                x = between(sample.updater.landmarks(n), 2)
                estimators.append(FixedPlan.through(n, x, sample.decide(n, x)[1], True))
            return FixedPlan(n, EstimateTable(at, estimators), costly=True)
        edges = np.concatenate([[0.0], self.round_scatters(n, _BAND_LEVELS), [np.inf]])
        regions = [_plain_regions(sample, n) for _, sample in self._bands(n, edges)]
        actions = np.concatenate([own.actions for own in regions])
        return FixedPlan(n, BandedRegions(edges[:0], actions, n, edges, regions))

    def price(
        self, plan: FixedPlan, fine: bool = True, values: Values | None = None
    ) -> tuple[Array, Array]:
        n, rule, _ = plan
        if isinstance(rule, EstimateTable):
            (x, logs), weights, known, _ = self.simulation.draws(n, POINTS[1])
            losses = self.simulation.loss(rule(x, np.exp(logs / 2)), known)
            return np.ones(1), losses[None] @ weights
        if not isinstance(rule, BandedRegions) or self.by_tails(n):
            return super().price(plan, fine, values)
        chances, risks = np.hstack(
            [
                p * np.array(sample.price(FixedPlan(n, own), False, values))
                for (p, sample), own in zip(self._bands(n, rule.edges), rule.regions, strict=True)
            ]
        )
        return chances, risks


def _plain_regions(sample: OneSample, n: int) -> DecisionRegions:
    """The Bayes rule with round cuts, and without the strays that a few remote draws make."""
    regions, states = sample.bayes(n, False).choose, sample.updater.states(n)
    assert isinstance(regions, DecisionRegions)
    outcome = sample.updater.outcome(states.values, n)
    likely = regions.chances(outcome, len(states.weights)) @ states.weights > _NEGLIGIBLE_REGION
    digits = -int(np.floor(np.log10(_STATED * (outcome.sd * states.weights).sum())))
    cuts = np.append(regions.cuts, np.inf).round(digits) + 0.0
    return DecisionRegions.of(cuts[likely], regions.actions[likely])
