"""ε-contamination: the priors (1 - ε) p + ε q of one continuous or discrete unknown, for any q.

The posteriors are the mixtures of those whose q is a single value t (Berger and Berliner, 1986).
Each of these mixes p's posterior with t, at odds of (1 - ε) to ε L(t) / m, and that likelihood
ratio is the ratio of p's posterior density to its prior density. The values t come from a grid,
refined at each extreme, so every bound is attained but none is proven.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.analyses.robust.gamma_minimax import minimax_estimate
from bayesdec_cli.analyses.robust.result import GammaMinimax, Proven, Robust
from bayesdec_cli.analyses.sensitivity.result import nested
from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Term, evaluate, names_in
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.actions import undefined_mean
from bayesdec_cli.inference.hypotheses import OPTIONS
from bayesdec_cli.inference.problem import NEXT, Statistical
from bayesdec_cli.inference.solve import StatisticalModel, acting_now, refuse_given
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.games import Game
from bayesdec_cli.policy.model import Model

# The values t that are tried: quantiles evenly spaced in log odds, and so deep in both tails.
_QUANTILES = 1 / (1 + np.exp(np.linspace(-25, 25, 401)))
# Then values further out, in widths of the posterior's middle.
_SPREADS = np.geomspace(0.01, 1e4, 800)
# The quantiles that lie about 13% from each end, and so span that middle.
_MIDDLE = slice(185, 216)
# How often the values are refined around each extreme, and by how many points.
_ZOOMS, _ZOOM_POINTS = 8, 33
# A mean has no bound if its range over all values is so many times that over the nearer ones.
_UNBOUNDED = 20
# An option is best where it lags by less than this share of the largest loss.
_TIED = 1e-9


def contaminate(model: Model[Problem], share: float, seed: int) -> Robust:
    assert isinstance(model, StatisticalModel)
    problem = model.problem
    name = _unknown(problem)
    refuse_given(problem, model.given)
    if problem.utility:
        raise _refusal(problem, "it has a utility")
    values = problem.bind({})
    posterior = model.infer(values, None, seed)
    if (prior := posterior.prior([name])) is None:
        raise _refusal(problem, "its prior is improper")
    beliefs = acting_now(problem, posterior, values, seed)
    paths, losses = _terms(problem, name)
    terms = [*paths.values(), *losses.values()]
    if any(NEXT in names_in(term) for term in terms):
        raise _refusal(problem, f"it decides about '{NEXT}'")
    expressions = [
        Expression(term, text, problem.place)
        for term, text in zip(terms, [*paths, *losses], strict=True)
    ]
    own = np.array([np.ravel(beliefs.mean(term))[0] for term in terms])[:, None]
    for expression, mean in zip(expressions, own, strict=True):
        if not np.isfinite(mean):
            raise undefined_mean(expression, np.ones(1, dtype=bool), {})
    before, after = prior.marginal(name), posterior.marginal(name)

    def expected(t: Array) -> Array:
        """Each term's posterior mean [term, t]; NaN where the prior rules `t` out."""
        with np.errstate(all="ignore"):
            ratio = after.logpdf(t) - before.logpdf(t)
            weight = 1 / (1 + np.exp(np.log1p(-share) - np.log(share) - ratio))
            there = [e.unchecked({**beliefs.values, name: t}) + 0 * t for e in expressions]
            return own + weight * (np.array(there) - own)

    means, unbounded = _extreme_points(expected, _atoms(before, after))
    if unbounded.any():
        what = expressions[int(unbounded.argmax())].text
        raise _refusal(problem, f"'{what}' is without a bound, as the data rule out no far value")
    found = dict(zip(paths, means, strict=False))
    return _result(problem, share, found, list(losses), means[len(paths) :])


def _refusal(problem: Statistical, why: str) -> ProblemError:
    return ProblemError(
        f"--contamination does not apply to this {problem.kind} problem: {why}",
        problem.place,
        "give the prior's parameters a 'range' instead",
    )


def _unknown(problem: Statistical) -> str:
    names = [name for name in problem.unknowns if name != NEXT]
    test, estimate = problem.test, problem.estimate
    for applies, why in [
        (problem.kind != "parametric", "it has no one prior"),
        (len(names) != 1, "it has several unknowns"),
        (problem.sampling, "it plans further sampling"),
        (test and (test.point or test.h1 or test.p is not None), "its test has a prior of its own"),
        (estimate and estimate.form != "squared", "its estimate's loss is not squared"),
    ]:
        if applies:
            raise _refusal(problem, why)
    return names[0]


def _terms(problem: Statistical, name: str) -> tuple[dict[str, Term], dict[str, Term]]:
    """What to average: quantities by their paths, the first the unknown; and options' losses."""
    paths: dict[str, Term] = {f"posterior.{name}.mean": name}
    losses: dict[str, Term] = {
        o: call("*", float(problem.sign), a.term) for o, a in (problem.actions or {}).items()
    }
    if estimate := problem.estimate:
        paths |= {"estimate": estimate.of.term, "value": call("^", estimate.of.term, 2.0)}
    if test := problem.test:
        values = problem.bind({})
        accept, reject = (
            float(evaluate(n, values)) for n in (test.wrong_accept, test.wrong_reject)
        )
        paths["test.p_h0"] = holds = test.h0.term
        wrong = [call("*", accept, call("-", 1.0, holds)), call("*", reject, holds)]
        losses = dict(zip(OPTIONS, wrong, strict=True))
    return paths, losses


def _atoms(before: Distribution, after: Distribution) -> Array:
    """Values to try: the likelihood may peak far from both the prior and the posterior."""
    bulk = after.quantile(_QUANTILES)
    middle, width = bulk[len(bulk) // 2], np.ptp(bulk[_MIDDLE])
    far = middle + width * np.concatenate([-_SPREADS, _SPREADS])
    return np.concatenate(
        [bulk, before.quantile(_QUANTILES), far.round() if after.discrete else far]
    )


def _extreme_points(expected: Callable[[Array], Array], t: Array) -> tuple[Array, Array]:
    """The means at `t` and closer to each term's extremes; and the terms that have none."""
    for _ in range(_ZOOMS):
        t = np.unique(t)
        means = expected(t)
        defined = np.isfinite(means).all(axis=0)
        t, means = t[defined], means[:, defined]
        extremes = np.concatenate([means.argmin(axis=1), means.argmax(axis=1)])
        around = t[np.maximum(extremes - 1, 0)], t[np.minimum(extremes + 1, len(t) - 1)]
        tried, t = t, np.append(t, np.linspace(*around, _ZOOM_POINTS))
    # A mean that keeps step with the furthest values tried has no bound.
    reach = np.abs(tried - np.median(tried))
    near = reach <= max(reach.max() / 100, 10 * np.median(reach))
    return means, np.ptp(means, axis=1) > _UNBOUNDED * np.ptp(means[:, near], axis=1)


def _least_favourable(losses: Array) -> Array:
    """The mixture of posteriors [t] that makes the least of `losses` [option, t] greatest.

    The game is solved from nature's side, since options are few and posteriors many.
    """
    count, game = losses.shape[1], Game[int](np.ones(len(losses)))
    game.add(-losses.T, range(count))
    found = game.solve()
    return np.bincount(found.rules, found.weights, count)


def _result(
    problem: Statistical,
    share: float,
    found: dict[str, Array],
    options: Sequence[str],
    losses: Array,
) -> Robust:
    sign = problem.sign
    path, centres = next(iter(found.items()))
    value = worst_at = minimax = None
    best_at = {}
    if (squares := found.pop("value", None)) is not None:
        variances = np.maximum(squares - found["estimate"] ** 2, 0)
        estimate, risk = minimax_estimate(found["estimate"], variances)
        at = (variances + (found["estimate"] - estimate) ** 2).argmax()
        value = [float(variances.min()), risk]
        minimax = GammaMinimax(
            value=risk, decision=None, estimate=estimate, worst_at={path: centres[at]}, bound=risk
        )
    if options:
        scaled = losses / (np.abs(losses).max() or 1)
        worst = _least_favourable(scaled)
        value = [sign * float(loss) + 0.0 for loss in (losses.min(), min(losses @ worst))][::sign]
        worst_at = {path: float(centres @ worst)}
        for option, name in enumerate(options):
            leads = np.delete(scaled, option, axis=0) - scaled[option]
            point = _least_favourable(leads) if len(leads) else worst
            if (leads @ point >= -_TIED).all():
                best_at[name] = {path: float(centres @ point)}
        chosen = int(losses.max(axis=1).argmin())
        guaranteed = sign * float(losses[chosen].max()) + 0.0
        minimax = GammaMinimax(
            value=guaranteed,
            decision=options[chosen],
            worst_at={path: float(centres[losses[chosen].argmax()])},
            bound=guaranteed,
        )
    quantities = {key: [float(means.min()), float(means.max())] for key, means in found.items()}
    ends = np.sort(sign * losses + 0.0, axis=1)[:, [0, -1]].tolist()
    return Robust(
        problem=problem,
        objective=problem.objective,
        method="search",
        proven=Proven(),
        ranges={},
        contamination=share,
        value=value,
        worst_at=worst_at,
        options=dict(zip(options, ends, strict=True)),
        best_at=best_at,
        gamma_minimax=minimax,
        nested_quantities=nested(quantities),
        remarks=[
            "Method: a search for the single values, among those that the prior allows, on which "
            "the other prior does most. Each bound is reached, but a wider one may exist."
        ],
        quantities=quantities,
        watched="value" if options else "estimate" if problem.estimate else path,
    )
