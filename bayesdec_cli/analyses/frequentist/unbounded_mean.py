"""The minimax estimate of an unbounded normal mean under squared loss, in closed form.

The sample mean has the risk sd^2 / n in every state. The Bayes risks of ever wider priors rise to
that figure, so no rule's worst risk is less (Berger, 1985, section 5.3.2), and no prior is least
favourable. The same holds on a half-line, where an estimate beyond the end is moved back to it.
The outcome's mean, and what is estimated, may each be any straight line in the unknown.
"""

import math

import numpy as np

from bayesdec_cli.analyses.frequentist.problem import FrequentistProblem
from bayesdec_cli.analyses.sample_size.preposterior import BayesRisk
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, vertex
from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.expression import degree, names_of
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.problem import ESTIMATE, NEXT

# An end of the range so many standard errors away is never passed.
_FAR = 40.0


class UnboundedMean(BayesRisk):
    """The minimax risk of each size.

    The loss is `least` + `weight` (t - theta)^2, for the estimate that is best in the state t. It
    has that form, and is `steady`, only if the least loss is the same in every state.
    """

    estimating = True

    def __init__(self, frequentist: FrequentistProblem) -> None:
        super().__init__()
        self._experiment = experiment = frequentist.planner.experiment
        self._name, self._range = frequentist.name, frequentist.support
        # Three states fix a quadratic. These have the problem's own scale.
        low, high = frequentist.marginal.quantile(np.array([0.25, 0.75])).tolist()
        self._at = at = np.linspace(low, high, 3)

        def loss(estimates: Array) -> Array:
            return experiment.evaluate(experiment.losses[""], {self._name: at, ESTIMATE: estimates})

        assert experiment.problem.estimate is not None
        targets = experiment.evaluate(experiment.problem.estimate.of, {self._name: at})
        tried = targets + np.ptp(targets) * np.array([[-1.0], [0.0], [1.0]])
        self._best = vertex(tried, loss(tried))[0]
        least = loss(self._best)
        excess = float(loss(self._best[::-1])[0] - least[0])
        self.least, self.weight = float(least[0]), excess / float(np.ptp(at)) ** 2
        self.steady = bool(excess > 0 and np.ptp(least) <= LOSS_NOISE * (excess + abs(self.least)))

    def _sample(self, n: int) -> tuple[Array, float]:
        """The outcome's mean in the three states, and the standard error of the unknown."""
        outcome = self._experiment.outcome(0, {self._name: self._at}, n)
        return outcome.mean, float(np.max(outcome.sd) * np.ptp(self._at) / np.ptp(outcome.mean))

    def _risk(self, n: int, fine: bool) -> float:
        return self.least + self.weight * self._sample(n)[1] ** 2 if n else math.inf

    def informed_risk(self) -> float:
        return self.least

    def estimate(self, n: int, x: Array) -> Array:
        state = np.clip(_on_line(x, self._sample(n)[0], self._at), *self._range)
        return _on_line(state, self._at, self._best)

    def risks_at(self, n: int, at: Array) -> Array:
        """In the states `at`: the error is a standard normal that is held between two ends."""
        error, z = self._sample(n)[1], Normal(0.0, 1.0)
        ends = np.minimum(np.abs(np.array(self._range)[:, None] - at) / error, _FAR)
        saved = (1 - ends**2) * z.sf(ends) + ends * z.pdf(ends)
        return np.asarray(self.least + self.weight * error**2 * (1 - saved.sum(axis=0)))


def _on_line(x: Array, xs: Array, ys: Array) -> Array:
    slope = (ys[-1] - ys[0]) / (xs[-1] - xs[0])
    return np.asarray(ys[0] + slope * (x - xs[0]))


def unbounded_mean(frequentist: FrequentistProblem) -> UnboundedMean | None:
    """None where the problem is not of this form."""
    experiment, name = frequentist.planner.experiment, frequentist.name
    statistic = experiment.statistics[0].formula
    bounded = np.isfinite(frequentist.support).all() or frequentist.marginal.discrete
    if bounded or not experiment.quadratic or statistic.family.name != "normal":
        return None
    centre, spread = statistic.arguments.values()
    if (
        degree(term_of(centre), [name]) != 1
        or name in names_of(spread)
        or degree(experiment.losses[""].term, [name, ESTIMATE]) != 2
        or experiment.named & {SIZE, OUTCOME, NEXT}
    ):
        return None
    mean = UnboundedMean(frequentist)
    return mean if mean.steady else None
