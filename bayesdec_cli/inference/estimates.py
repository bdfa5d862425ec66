"""Bayes estimates: the number whose posterior expected loss is least (Berger, 1985, section 4.4.2).

It is the posterior mean under squared loss, the median under absolute loss, and the mode under
zero-one loss. A loss that is straight on each side of the truth, with slopes k0 for too low an
estimate and k1 for too high, gives the k0 / (k0 + k1) fractile. Any other loss is scanned along the
posterior's quantiles and beyond them, and the best is refined to where the risk's slope is zero.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.core.algebra import affine, along, call, substitute, switches, unkinked, value_of
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Term, degree
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.empirical import Atoms, Empirical
from bayesdec_cli.distributions.summary import mode_of
from bayesdec_cli.inference.actions import undefined_mean
from bayesdec_cli.inference.expectation import Beliefs, ScaledMarginal
from bayesdec_cli.inference.problem import ESTIMATE, Estimation, Statistical
from bayesdec_cli.inference.utility import PosteriorUtility
from bayesdec_cli.numerics.roots import find_peak, find_root, rising_root

# The quantiles at which an expected loss is scanned.
_PROBES = np.array([1e-6, 1e-3, 0.02, *np.arange(1, 10) / 10, 0.98, 0.999, 1 - 1e-6])[:, None]
# Further estimates beyond them, in widths of the posterior's middle.
_BEYOND = 4.0 ** np.arange(-1, 12)[:, None]
# A quantile is first sought between these shares of its tail, on each side of what draws give.
_BRACKET = np.array([[-0.1], [0.1]])
# That bracket is at least this share of its lower end wide, and never empty.
_NARROWEST, _TINY = 1e-9, 1e-300
# The relative tolerance of a quantile, and of a discrete one, which must land on its value.
_QUANTILE_TOLERANCE, _AT_A_JUMP = 1e-10, 1e-14
# The rounding error of a sum of probabilities.
_ROUNDING = 1e-12
# A change of variable is differenced over this share of the spread, or of the gap to a bound.
_JACOBIAN_STEP = 1e-3
# An interval for a function of more unknowns than this is read from draws.
_MOST_INTEGRATED = 2
# A mode read from draws is good to about this share of their spread.
_MODE_ERROR = 0.2
# The slope of a risk is a difference over the first share of the posterior's width, which is near
# the cube root of rounding. Its root is found to the second, which is finer than the integrals.
_STEP, _ROOT_TOLERANCE = 3e-5, 1e-11
# Risks that differ by less than these shares are tied: in the scan, where only rounding parts them,
# and among the last candidates, whose integrals have different panels.
_TIED_SCAN, _TIED_LAST = 1e-13, 1e-10


def best_estimate(estimate: Estimation, beliefs: Beliefs) -> tuple[Array, Array]:
    """The estimate and its expected loss, each [case]. The loss of a continuous mode is NaN."""
    of, loss = estimate.of, estimate.loss
    if loss is None:
        return _mode(of, beliefs)
    if estimate.form == "squared":
        best = beliefs.mean(of.term, "estimate")
    elif estimate.form == "absolute":
        best = _quantile(of, beliefs, 0.5)
    else:
        best = _minimum(of, loss, beliefs)
    if not np.isfinite(best).all():
        hint = "use absolute loss, whose best estimate is the median"
        raise ProblemError(f"the posterior of '{of.text}' has no mean", estimate.place, hint)
    chosen = beliefs.given({ESTIMATE: best if beliefs.cases > 1 else best.item()})
    value = chosen.mean(loss.term, "value")
    # A mean that is not that of a marginal has noted its own error.
    if beliefs.scaled_marginal(of.term) or (
        estimate.form != "squared" and "value" in beliefs.errors
    ):
        _note_estimate_error(estimate.of, estimate.form, best, beliefs)
    return best, np.where(np.isfinite(value), value, np.inf)


def best_under_utility(problem: Statistical, beliefs: Beliefs) -> tuple[Array, Array]:
    """As `best_estimate`, with the certain equivalent of its loss. No utility moves a mode."""
    estimate = problem.estimate
    assert estimate is not None
    if problem.utility is None or (loss := estimate.loss) is None:
        return best_estimate(estimate, beliefs)
    term, extended = PosteriorUtility(problem, beliefs).scored(loss.term)
    best = _minimum(estimate.of, Expression(term, loss.text, loss.place), extended)
    chosen = beliefs.given({ESTIMATE: best if beliefs.cases > 1 else best.item()})
    value = PosteriorUtility(problem, chosen).certain_loss(loss.term, "value")
    return best, np.where(np.isfinite(value), value, np.inf)


def equal_tail(of: Expression, beliefs: Beliefs, level: float) -> list[float]:
    """The interval of one case that leaves the same probability on each side."""
    shares = [(1 - level) / 2, (1 + level) / 2]
    constant, slope, marginal = _distribution(of, beliefs)
    ends = sorted((constant + slope * marginal.quantile(np.array(shares))).ravel().tolist())
    if beliefs.scaled_marginal(of.term):
        return ends
    route = beliefs.route([call("<=", of.term, ESTIMATE)])
    if not route.effective and len(route.names) <= _MOST_INTEGRATED:
        return [_quantile(of, beliefs, p).item() for p in shares]
    if not marginal.discrete:
        count = _effective_draws(of, beliefs, marginal)
        beliefs.errors["equal_tail"] = max(_quantile_error(marginal, p, count) for p in shares)
    return ends


def _effective_draws(of: Expression, beliefs: Beliefs, drawn: Distribution) -> float:
    assert isinstance(drawn, Atoms)
    return beliefs.draws(beliefs.named(of.term)).effective or drawn.count


def _quantile_error(drawn: Distribution, p: float, count: float) -> float:
    """Half the gap between the quantiles that lie one binomial sd to each side of `p`."""
    gap = np.sqrt(p * (1 - p) / count)
    return float(np.ptp(drawn.quantile(np.clip([p - gap, p + gap], 0, 1))) / 2)


def _note_estimate_error(of: Expression, form: str | None, best: Array, beliefs: Beliefs) -> None:
    """The Monte Carlo error of an estimate that is read from draws.

    Under a loss of one's own it is taken as that of the quantile at which the estimate lies.
    """
    if beliefs.cases > 1:
        return
    constant, slope, drawn = _distribution(of, beliefs)
    if not isinstance(drawn, Empirical) or not slope:
        return
    count = _effective_draws(of, beliefs, drawn)
    if form == "squared":
        error = drawn.sd / np.sqrt(count)
    elif form == "zero-one":
        error = _MODE_ERROR * np.ptp(drawn.quantile(QUARTILES))
    else:
        error = _quantile_error(drawn, drawn.cdf((best - constant) / slope).item(), count)
    beliefs.errors["estimate"] = np.abs(slope * error).item()


def _first_case(beliefs: Beliefs) -> dict[str, float]:
    return {name: float(np.ravel(value)[0]) for name, value in beliefs.values.items()}


def _distribution(of: Expression, beliefs: Beliefs) -> ScaledMarginal:
    """`of` as a + b x, with the marginal of x: exact where that is known, and else from draws."""
    if exact := beliefs.scaled_marginal(of.term):
        return exact
    names = beliefs.named(of.term)
    draws, weights, _ = beliefs.draws(names)
    found = np.asarray(of({**_first_case(beliefs), **draws}))
    discrete = all(beliefs.posterior.marginal(name).discrete for name in names)
    return ScaledMarginal(0.0, 1.0, (Atoms if discrete else Empirical)(found, weights))


def _quantile(of: Expression, beliefs: Beliefs, p: float) -> Array:
    constant, slope, marginal = _distribution(of, beliefs)
    if beliefs.scaled_marginal(of.term):
        return np.broadcast_to(constant + slope * marginal.quantile(p), beliefs.cases)
    route = beliefs.route([call("<=", of.term, ESTIMATE)])

    def excess(at: Array) -> Array:
        below = beliefs.given({ESTIMATE: at}).integrate(route, route.terms[0])
        # Exactly p must count as enough, or a search would stop between two values.
        return below - (p - _ROUNDING)

    # The draws are those of the first case; the others may lie elsewhere.
    low, high = marginal.quantile(p + _BRACKET * min(p, 1 - p)) + np.zeros(beliefs.cases)
    high = np.maximum(high, low + _NARROWEST * np.abs(low) + _TINY)
    return rising_root(excess, low, high, _AT_A_JUMP if marginal.discrete else _QUANTILE_TOLERANCE)


def _mode(of: Expression, beliefs: Beliefs) -> tuple[Array, Array]:
    if (peak := _transformed_mode(of, beliefs)) is not None:
        return np.full(beliefs.cases, peak), np.full(beliefs.cases, np.nan)
    constant, slope, marginal = _distribution(of, beliefs)
    mode = mode_of(marginal)
    if mode is None:
        hint = "use squared or absolute loss"
        raise ProblemError(f"the posterior of '{of.text}' is level: it has no mode", of.place, hint)
    _note_estimate_error(of, "zero-one", np.asarray(constant + slope * mode), beliefs)
    hit = marginal.spikes().get(mode, np.nan)
    if marginal.discrete:
        hit = np.exp(marginal.logpdf(np.array([mode]))).item()
    return np.full(beliefs.cases, constant + slope * mode), np.full(beliefs.cases, 1 - hit)


def _transformed_mode(of: Expression, beliefs: Beliefs) -> float | None:
    """Without draws, where `of` only rises or falls with one unknown, and has a peak inside."""
    name, *others = beliefs.named(of.term)
    own = beliefs.posterior.marginal(name)
    if (
        others
        or beliefs.scaled_marginal(of.term)
        or own.discrete
        or own.spikes()
        or isinstance(own, Empirical)
    ):
        return None
    at = along(of.term, name, _first_case(beliefs))
    x, spread = own.grid(), np.ptp(own.quantile(QUARTILES))

    def log_density(x: Array) -> Array:
        step = _JACOBIAN_STEP * np.minimum(np.minimum(x - own.low, own.high - x), spread)
        return own.logpdf(x) - np.log(np.abs(at(x + step) - at(x - step)) / step)

    with np.errstate(all="ignore"):
        top = np.nan_to_num(log_density(x), nan=-np.inf).argmax()
        if abs(np.sign(np.diff(at(x))).sum()) != len(x) - 1 or top in (0, len(x) - 1):
            return None
        return float(at(find_peak(log_density, x[top - 1], x[top + 1])))


def _fractile(of: Term, loss: Term, beliefs: Beliefs) -> Value | None:
    """The share of the posterior below the best estimate, if the loss is straight on each side of
    the truth, as a newsvendor's is. A sweep that searched instead would take 3 to 9 times as long.
    """
    if not isinstance(of, str) or beliefs.named(loss) != [of]:
        return None
    names = [of, ESTIMATE]
    if degree(unkinked(loss), names) > 1:
        return None
    for kink in switches(loss, names):
        line = affine(kink, names, beliefs.values)
        if line is None or np.any(line.constant) or np.any(sum(line.slopes.values())):
            return None
    under, exact, over = (
        value_of(loss, {**beliefs.values, of: 0.0, ESTIMATE: at})
        for at in (-(2.0**200), 0.0, 2.0**200)
    )
    under, over = under - exact, over - exact
    return under / (under + over) if np.all(np.minimum(under, over) > 0) else None


def _minimum(of: Expression, loss: Expression, beliefs: Beliefs) -> Array:
    """Look along the posterior and beyond it, then find where the slope of the risk is zero."""
    cases = np.arange(beliefs.cases)
    constant, slope, marginal = _distribution(of, beliefs)
    if (share := _fractile(of.term, loss.term, beliefs)) is not None:
        if not np.isfinite(marginal.mean).any():
            raise undefined_mean(loss, np.ones(1, dtype=bool), beliefs.values)
        return np.broadcast_to(marginal.quantile(share), beliefs.cases)
    marks = np.sort(constant + slope * marginal.quantile(_PROBES) + 0.0 * cases, axis=0)
    width = marks[-5] - marks[4]
    width = np.where(width > 0, width, np.maximum(np.abs(marks[7]), 1.0))
    if not beliefs.given({ESTIMATE: marks[7, 0]}).has_mean(loss.term).any():
        raise undefined_mean(loss, np.ones(1, dtype=bool), beliefs.values)
    route = beliefs.route([loss.term])

    def expected(term: Term, at: Array, step: Value = 0.0) -> Array:
        tried = beliefs.given({ESTIMATE: at.ravel(), " step": step})
        return tried.integrate(route, term, at.size).reshape(at.shape)

    def risk(at: Array) -> Array:
        return np.nan_to_num(expected(route.terms[0], at), nan=np.inf, posinf=np.inf)

    low, found, high = _scan(risk, marks, width, loss, beliefs)
    step = _STEP * np.minimum(width, high - low)
    ends = [substitute(route.terms[0], {ESTIMATE: call(s, ESTIMATE, " step")}) for s in "+-"]

    def rise(at: Array) -> Array:
        change = expected(call("-", *ends), at, step)
        # Where the loss is not defined, the way back to where it is leads downhill.
        return np.where(np.isfinite(change), change, np.copysign(np.inf, at - found))

    root = find_root(rise, low, high, _ROOT_TOLERANCE)
    # The risk has kinks at values that have a probability of their own.
    kink = constant + slope * marginal.quantile(marginal.cdf((root + 2 * step - constant) / slope))
    tried = np.array([np.where(np.abs(kink - root) <= 2 * step, kink, root), root, found])
    risks = risk(tried)
    if not (marginal.discrete or marginal.spikes()):
        risks[0] = np.inf
    least = risks.min(axis=0)
    return tried[(risks <= least + _TIED_LAST * np.abs(least)).argmax(axis=0), cases]


def _scan(
    risk: Callable[[Array], Array], marks: Array, width: Array, loss: Expression, beliefs: Beliefs
) -> tuple[Array, Array, Array]:
    """The best of the `marks` [mark, case] or of points beyond them, between its neighbours."""
    points = np.vstack([marks[0] - width, marks, marks[-1] + width])
    risks = risk(points)
    if np.isin(risks.argmin(axis=0), [0, len(points) - 1]).any():
        points = np.vstack([marks[0] - width * _BEYOND[::-1], marks, marks[-1] + width * _BEYOND])
        risks = risk(points)
    least = risks.min(axis=0)
    if not np.isfinite(least).all():
        raise undefined_mean(loss, ~np.isfinite(least), beliefs.values)
    middle = np.abs(np.arange(len(points)) - len(points) // 2)[:, None]
    tied = risks <= least + _TIED_SCAN * np.abs(least)
    best = np.where(tied, middle, len(points)).argmin(axis=0)
    if np.isin(best, [0, len(points) - 1]).any():
        message = "no estimate is best: the expected loss falls without end"
        hint = "the loss must grow as the estimate moves away from the truth"
        raise ProblemError(message, loss.place, hint)
    found = points[best, np.arange(beliefs.cases)]
    low = np.where(points < found, points, -np.inf).max(axis=0)
    return low, found, np.where(points > found, points, np.inf).min(axis=0)
