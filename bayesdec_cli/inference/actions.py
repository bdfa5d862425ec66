"""The choice among actions whose losses depend on the unknowns: expected losses and regret.

The Bayes action has the least E[L(a, theta) | data]. Its expected regret,

    EVPI = E[ L(a*, theta) - min over a of L(a, theta) ],

is the expected value of perfect information (Raiffa and Schlaifer, 1961, chapter 4). It is
integrated together with the probability that each action proves best.

Independent arms, as in an A/B test, are competing risks: given the least of their losses, each is
the one that has it in proportion to its hazard there. So one integral serves any number of arms.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import Affine, call, switches
from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp, softmax
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Term, failing_case
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.expectation import Beliefs
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.inference.utility import PosteriorUtility
from bayesdec_cli.numerics.nested_quadrature import expectation

# Among so few actions, the places where two are equally good are searched for as breakpoints.
_MOST_SEARCHED = 12
# The integral over the least loss may miss this much probability; else the general route is taken.
_MISSED = 1e-5


def undefined_mean(
    amount: Expression, failed: Array, values: Values, what: str = "value"
) -> ProblemError:
    case = failing_case(failed, [n for n in values if n[0] != " " and np.ndim(values[n])], values)
    return ProblemError(
        f"'{amount.text}' has no finite expected {what}{case}",
        amount.place,
        "it is not defined for some possible values, or grows too fast for the posterior's tails",
    )


def expected_losses(problem: Statistical, beliefs: Beliefs) -> Array:
    """[action, case]; under a utility, the certain equivalents."""
    assert problem.actions is not None
    found = []
    for name, amount in problem.actions.items():
        if problem.utility:
            loss = call("*", float(problem.sign), amount.term)
            found.append(PosteriorUtility(problem, beliefs).certain_loss(loss, f"options.{name}"))
        else:
            found.append(problem.sign * beliefs.mean(amount.term, f"options.{name}"))
        if not np.isfinite(found[-1]).all():
            what = "utility" if problem.utility else "value"
            raise undefined_mean(amount, ~np.isfinite(found[-1]), beliefs.values, what)
    return np.array(found)


def expected_regret(problem: Statistical, beliefs: Beliefs, chosen: int) -> tuple[Array, float]:
    """The probability that each action proves best, and the expected regret of the `chosen`.

    Where several are equally good, they share the probability.
    """
    assert problem.actions is not None
    losses = [call("*", float(problem.sign), a.term) for a in problem.actions.values()]
    if len(losses) == 1:
        return np.ones(1), 0.0
    if apart := _separate_arms(beliefs, losses, chosen):
        return apart
    gains = [
        call("-", losses[chosen], loss) if loss is not losses[chosen] else 0.0 for loss in losses
    ]
    # Among many actions, the quadrature finds the crossings that matter without a search for each.
    few = len(gains) <= _MOST_SEARCHED
    route = beliefs.route(gains, math.comb(len(gains), 2) if few else len(gains))
    kinks = switches(call("max", *route.terms), route.names) if few else ()
    functions = [beliefs.function(gain) for gain in route.terms]

    def f(unknowns: Values, case: Array) -> list[Value]:
        each = np.array(np.broadcast_arrays(*(gain(unknowns, case) for gain in functions)))
        best = each == (regret := each.max(axis=0))
        return [regret**2 if route.effective else 0, regret, *(best / best.sum(axis=0).clip(1))]

    crossings = [*map(beliefs.function, dict.fromkeys(kinks))]
    square, regret, *wins = expectation(route.pieces, f, crossings)[:, 0]
    labels = ["evpi", *(f"probability_best.{name}" for name in problem.actions)]
    for label, mean, second in zip(labels, [regret, *wins], [square, *wins], strict=True):
        beliefs.note_error(label, second - mean**2, route)
    return np.array(wins) / sum(wins), float(regret)


class _Arm(NamedTuple):
    """The loss constant + slope x."""

    constant: float
    slope: float
    x: Distribution

    def logs(self, amount: Array) -> tuple[Array, Array]:
        """Of the density at `amount`, and of the probability beyond it."""
        x = (amount - self.constant) / self.slope
        beyond = self.x.sf(x) if self.slope > 0 else self.x.cdf(x)
        return self.x.logpdf(x) - np.log(abs(self.slope)), np.log(beyond)

    def quantiles(self, p: Array) -> Array:
        return self.constant + self.slope * self.x.quantile(p if self.slope > 0 else 1 - p)


def _separate_arms(
    beliefs: Beliefs, losses: Sequence[Term], chosen: int
) -> tuple[Array, float] | None:
    """The probability that each loss is least, and the expected regret of the `chosen`.

    None unless each is a constant, or is affine in a continuous, independent unknown of its own.
    """
    forms = _less_common_part([form for form in map(beliefs.affine, losses) if form])
    forms = [form for form in forms if len(form.slopes) <= 1]
    names = [name for form in forms for name in form.slopes]
    posterior = beliefs.posterior
    if len(forms) < len(losses) or not 1 < len(names) == len(set(names)):
        return None
    if not posterior.independent(names) or any(
        x.discrete or x.spikes() for x in map(posterior.marginal, names)
    ):
        return None
    # Measured from the chosen action's constant, a large one that all share costs no digits.
    origin = float(forms[chosen].constant)
    arms = {
        at: _Arm(float(form.constant) - origin, float(slope), posterior.marginal(name))
        for at, form in enumerate(forms)
        for name, slope in form.slopes.items()
    }
    constants = [np.inf if form.slopes else float(form.constant) - origin for form in forms]
    loss = float(arms[chosen].slope * arms[chosen].x.mean) if chosen in arms else 0.0
    with np.errstate(all="ignore"):
        found = _below(list(arms.values()), sure := min(constants), loss)
    if found is None:
        return None
    regret, left, *wins = found
    chances = np.zeros(len(forms))
    chances[list(arms)] = wins
    if sure < np.inf:
        chances[constants.index(sure)], regret = left, regret + left * (loss - sure)
    return chances / chances.sum(), max(float(regret), 0.0)


def _less_common_part(forms: Sequence[Affine]) -> list[Affine]:
    """What most losses share, such as a control's rate, changes neither the best nor the regret."""
    counts = Counter((name, float(slope)) for form in forms for name, slope in form.slopes.items())
    common = {name: slope for (name, slope), count in counts.items() if 2 * count > len(forms)}
    found = []
    for constant, own in forms:
        slopes = {name: own.get(name, 0.0) - common.get(name, 0.0) for name in common | own}
        found.append(Affine(constant, {name: slope for name, slope in slopes.items() if slope}))
    return found


def _log_hazards(arms: Sequence[_Arm], amount: Array) -> tuple[Array, Array]:
    """[arm, ...], and the log probability that every arm's loss exceeds the amount."""
    densities, beyond = np.swapaxes([arm.logs(amount) for arm in arms], 0, 1)
    return np.where(beyond > -np.inf, densities - beyond, -np.inf), beyond.sum(axis=0)


def _below(arms: Sequence[_Arm], sure: float, loss: float) -> list[float] | None:
    """The regret of `loss` where an arm beats the `sure` amount, the probability that none does,
    and that of each arm being the best. None where the integral misses some probability."""
    left = float(np.exp(_log_hazards(arms, np.array([sure]))[1][0])) if sure < np.inf else 0.0
    if left == 1:
        return [0.0, left, *[0.0] * len(arms)]

    def log_density(amount: Array) -> Array:
        hazards, beyond = _log_hazards(arms, amount)
        return logsumexp(hazards) + beyond

    def outcomes(unknowns: Values, case: Array) -> list[Value]:
        hazards, _ = _log_hazards(arms, amount := np.asarray(unknowns["least"]))
        return [loss - amount, *np.nan_to_num(softmax(hazards))]

    shares = np.array([0, 0.1 / len(arms), 0.5, 1])
    low, early, middle, high = np.min([arm.quantiles(shares) for arm in arms], axis=0).tolist()
    high = min(high, sure)
    peak = min((early + middle) / 2, high - min(middle - early, high - low) / 4)
    width = min(middle - early, peak - low, high - peak)
    try:
        least = Tabulated(log_density, low, high, peaks=[(peak, width)])
    except ProblemError:
        return None
    if abs(np.exp(least.log_total) + left - 1) > _MISSED:
        return None
    regret, *wins = (1 - left) * expectation(least.pieces("least"), outcomes)[:, 0]
    return [regret, left, *wins]
