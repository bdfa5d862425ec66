"""Robust Bayesian analysis: the decision when the inputs are known only to lie in a set Γ.

Γ is the parameters' ranges, a class of priors, or both (Berger, 1985, section 4.7). With L(d, x)
the expected loss of policy d at inputs x, the analysis gives

    the range over Γ of min_d L(d, x), and of each first option's loss      (`bounds`),
    the options that are best for some x in Γ                               (`bounds`),
    the Γ-minimax policy, the d that makes max_x L(d, x) least              (`gamma_minimax`).

Each is marked as proven only where the form of L allows it (`policy.multilinear`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator, by_option
from bayesdec_cli.analyses.robust.bounds import Bounds, LossShape
from bayesdec_cli.analyses.robust.gamma_minimax import estimate_over, minimax_policy
from bayesdec_cli.analyses.robust.region import Region
from bayesdec_cli.analyses.robust.result import GammaMinimax, Mixed, Proven, Robust, moves
from bayesdec_cli.analyses.sensitivity.result import nested, watched
from bayesdec_cli.analyses.spans import covering_ranges, within_domain
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import Limit, ProblemError, listing
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import PRIOR, Span, declared_spans, nothing_to_vary
from bayesdec_cli.policy.model import FiniteStates, Model, cases
from bayesdec_cli.policy.multilinear import Degrees
from bayesdec_cli.policy.solution import Step

FREE_INPUTS = Limit("ranges and states whose prior is free, in robust", 1_000)

_FEWER = "'sensitivity' shows which ranges matter, and 'minimax' takes a table with any prior"
# As many steps of a policy as anyone would read.
_POLICY_ROWS = 100
# The worst value by linear programs agrees with the one by search within this share.
_AGREED = 1e-9
# Jumps and kinks tried in each range: few where cases are solved one by one.
_FEW_BREAKPOINTS, _MOST_BREAKPOINTS = 3, 64


def analyse(model: Model[Problem], contamination: float | None, seed: int) -> Robust:
    """A table without ranges, or without a prior, may have any prior."""
    if contamination is not None and not 0 <= contamination <= 1:
        raise ProblemError("--contamination must be from 0 to 1")
    problem, given = model.problem, model.given
    if problem.constraints:
        raise ProblemError(
            "robust does not apply under 'subject_to': its bounds rest on a value that moves "
            "without jumps, and constraints make it jump",
            problem.place,
            "'sensitivity' sweeps under the constraints; or bound risk(STATE) in each state",
        )
    if contamination is not None and model.infers:
        from bayesdec_cli.analyses.robust.contamination import contaminate

        return contaminate(model, contamination, seed)
    spans = list(declared_spans(problem).values())
    model = covering_ranges(model, spans)
    problem = model.problem
    opened, contamination, simplex = _with_free_prior(model, contamination, bool(spans))
    FREE_INPUTS.check(len(spans) + len(simplex), problem.place, _FEWER)
    evaluator, remarks = Evaluator(opened), list[str]()
    bounds = within_domain(opened, spans, remarks, partial(_bounds, evaluator, simplex, seed))
    base, sign = evaluator.base, problem.sign

    def signed(answer: int) -> list[float]:
        return [sign * loss + 0.0 for loss in bounds.of(answer)][::sign]

    first = 1 + bounds.options
    quantities = {path: list(bounds.of(at)) for at, path in enumerate(base.quantities or (), first)}
    extras = nested(quantities)
    if opened.states and given:
        extras["posterior"] = _posterior_bounds(opened.states, bounds)
    best_at = {base.options[o]: _where(bounds, point) for o, point in bounds.best_at().items()}
    best_at.pop("", None)
    valued = not np.isnan(base.loss).any()
    proven = _proven(bounds, valued)
    exact = "linear-program" if bounds.maximum and bounds.shape.affine else "corners"
    method = exact if all(astuple(proven)) else "search"
    ranges = {span.name: [span.low, span.high] for span in spans}
    dependent = {}
    for name in bounds.region.dependent:
        ranges[name] = _reach(bounds, name)
        ends = problem.parameters.declared[name].range or ()
        dependent[name] = [e.text if isinstance(e, Expression) else f"{e:.7g}" for e in ends]
    return Robust(
        problem=problem,
        opening=model.opening,
        objective=problem.objective,
        method=method,
        proven=proven,
        ranges=ranges,
        dependent=dependent,
        curved=[*compress(bounds.region.names, bounds.region.curved)],
        contamination=contamination,
        value=signed(0) if valued else None,
        value_error=bounds.error,
        worst_at=_where(bounds, bounds.worst) if valued else None,
        options=by_option(base, [signed(1 + option) for option in range(bounds.options)]),
        best_at=best_at,
        gamma_minimax=_gamma_minimax(bounds) if valued and np.isfinite(bounds.of(0)[1]) else None,
        nested_quantities=extras,
        remarks=[*remarks, *_missing(bounds, list(quantities)), _method(method, proven)],
        quantities=quantities,
        watched=watched(base, lambda path: moves(*quantities[path])),
    )


def _bounds(evaluator: Evaluator, simplex: list[str], seed: int, spans: Sequence[Span]) -> Bounds:
    """Over the `spans`, and any prior on the parameters named by `simplex`."""
    problem = evaluator.problem
    most = (
        _FEW_BREAKPOINTS
        if evaluator.one_by_one({s.name: s.low for s in spans})
        else _MOST_BREAKPOINTS
    )
    degrees = Degrees(problem, dict.fromkeys(simplex, PRIOR), {span.name for span in spans})
    form, shape = evaluator.model.loss_form(degrees), LossShape()
    if form.at_corners and degrees.multilinear(form) and not any(span.whole for span in spans):
        shape = LossShape(True, form.loss.total <= 1 and not form.ratio and not problem.utility)
    nonlinear = None if shape.monotone else evaluator.nonlinear
    return Bounds(
        evaluator, Region(problem.parameters, spans, simplex, nonlinear, most), shape, seed
    )


def _proven(bounds: Bounds, valued: bool) -> Proven:
    evaluator, first = bounds.evaluator, 1 + bounds.options
    options = all(map(bounds.proven, range(1, first)))
    # A table's posterior is a ratio of sums that the losses hold too.
    posterior = evaluator.model.states and evaluator.model.given
    return Proven(
        possible=valued and bool(bounds.settled[bounds.lags].all()),
        options=options,
        value=bounds.proven(0),
        gamma_minimax=bounds.corners_suffice or (options and not evaluator.later),
        quantities=all(map(bounds.proven, range(first, bounds.answers)))
        and (not posterior or bounds.corners_suffice),
    )


def _reach(bounds: Bounds, name: str) -> list[float]:
    """The least and greatest values of a parameter whose range moves."""
    ends = bounds.greatest(lambda at: np.array([-at[name], at[name]]), bounds.corners_suffice)[0]
    return [0.0 - float(ends[0]), float(ends[1])]


def _posterior_bounds(states: FiniteStates, bounds: Bounds) -> dict[str, list[float]]:
    """The least and greatest probability of each state. In a prior alone, those are at corners."""

    def posterior(values: Values) -> Array:
        found = np.empty((len(states.names), batch_size(values)))
        for part in bounds.evaluator.chunks(values):
            found[:, part] = states.posterior(cases(values, part))
        return np.vstack([-found, found])

    ends = bounds.greatest(posterior, bounds.corners_suffice or not bounds.region.sides)[0]
    return dict(zip(states.names, np.abs(ends).reshape(2, -1).T.tolist(), strict=True))


def _missing(bounds: Bounds, paths: list[str]) -> Iterator[str]:
    """Say where an answer does not exist, since its bounds alone would not."""
    for answer, path in [(0, "value"), *enumerate(paths, 1 + bounds.options)]:
        if answer in bounds.search.undefined and bounds.of(answer) != (np.inf, -np.inf):
            point = _values(bounds, bounds.search.undefined[answer])
            at = listing(f"{name} = {x:.4g}" for name, x in point.items())
            yield f"'{path}' is infinite or does not exist in some cases, such as {at}."


def _with_free_prior(
    model: Model[Problem], share: float | None, has_ranges: bool
) -> tuple[Model[Problem], float | None, list[str]]:
    """The problem with its prior opened up, the share that is, and the names that fill it."""
    problem = model.problem
    if states := model.states:
        no_prior = states.prior({}) is None
        if no_prior and share not in (None, 1):
            raise ProblemError("--contamination needs a prior", problem.place, "add 'prior'")
        if share is None and (no_prior or not has_ranges):
            share = 1.0
        if share is not None:
            return model.of(states.contaminated(share)), share, [PRIOR + s for s in states.names]
    if share is not None:
        raise ProblemError(
            f"--contamination does not apply to a {problem.kind} problem: it has no one prior",
            problem.place,
            "give the parameters that are in doubt a 'range'",
        )
    if not has_ranges:
        raise nothing_to_vary(problem)
    return model, None, []


def _values(bounds: Bounds, point: Array) -> dict[str, float]:
    return {name: x.item() for name, x in bounds.region.values(point[:, None]).items()}


def _where(bounds: Bounds, point: Array) -> dict[str, float]:
    """A point as its reader knows it: with the whole prior, not only the part that was free."""
    values, states = _values(bounds, point), bounds.evaluator.model.states
    if bounds.region.vertices and states and (prior := states.prior(values)) is not None:
        values |= {PRIOR + s: p for s, p in zip(states.names, prior[:, 0].tolist(), strict=True)}
    return values


def _gamma_minimax(bounds: Bounds) -> GammaMinimax | None:
    evaluator, region = bounds.evaluator, bounds.region
    problem = evaluator.problem
    if not evaluator.decisions:
        estimate = problem.estimate if isinstance(problem, Statistical) else None
        if not estimate or estimate.form != "squared":
            return None
        best, risk, point, bound = estimate_over(bounds)
        at = _where(bounds, point)
        return GammaMinimax(value=risk, decision=None, estimate=best, worst_at=at, bound=bound)
    found = minimax_policy(bounds)
    # In the middle of the region, whatever can happen anywhere has a row.
    middle = _values(bounds, region.inside(np.full((region.size, 1), 0.5))[:, 0])

    def described(policy: Array) -> tuple[str | None, dict[str, Any] | None, list[Step], bool]:
        first = evaluator.follow(middle, policy[:, None]).choice.item()
        steps, complete = evaluator.steps(policy, middle, _POLICY_ROWS)
        rule = states.rule_of(steps) if (states := evaluator.model.states) and complete else None
        return evaluator.base.options[first] or None, rule, steps, complete

    decision, rule, steps, complete = described(found.policy)
    answer = GammaMinimax(
        value=problem.sign * found.loss + 0.0,
        decision=decision,
        worst_at=_where(bounds, found.point),
        bound=problem.sign * found.bound + 0.0,
        rule=rule,
        policy=steps,
        policy_complete=complete,
    )
    # A search may have found a case in which the planes, and so the mixture, do not hold.
    peak = bounds.maximum
    least, most = bounds.of(0)
    if peak and np.isclose(peak.value, most, _AGREED, _AGREED * (most - least)):
        answer.mixed_value, answer.mixture = problem.sign * peak.value + 0.0, []
        for at in np.argsort(-peak.weights, kind="stable")[: np.count_nonzero(peak.weights)]:
            decision, rule, steps, _ = described(peak.policies[at])
            weight = float(peak.weights[at])
            answer.mixture.append(Mixed(weight=weight, decision=decision, rule=rule, policy=steps))
    return answer


def _method(method: str, proven: Proven) -> str:
    if method == "linear-program":
        return "Method: linear programs, as each policy's value is affine in the inputs."
    if method == "corners":
        return "Method: every corner, as each policy's value is monotone in each input."
    searched = (
        "Method: a search of the ranges. Its bounds are reached, and hold in every case tried; "
        "a case that was not tried may lie beyond them."
    )
    parts = {
        "each option's bounds": proven.options,
        "which options can be best": proven.possible and proven.gamma_minimax,
        "the safest rule's worst case": proven.gamma_minimax,
    }
    sure = [part for part, is_proven in parts.items() if is_proven]
    return f"{searched} Proven throughout the ranges: {listing(sure)}." if sure else searched
