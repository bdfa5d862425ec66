"""Infer, summarise and decide.

A kind may add to the result through `decide.statistical.<kind>`: `parts(problem, posterior,
request)` gives further sections, and `beside_test(problem, posterior, values, evidence)` the
evidence with classical figures filled in.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdec_cli.decide.choice import tied_best
from bayesdec_cli.decide.data_use import rows_used
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.statistical import hypotheses
from bayesdec_cli.decide.statistical.actions import expected_losses, hindsight
from bayesdec_cli.decide.statistical.beliefs import Beliefs
from bayesdec_cli.decide.statistical.estimates import best_estimate
from bayesdec_cli.decide.statistical.kinds import acting_now, hook, refuse_given
from bayesdec_cli.decide.statistical.result import Evidence, Inference
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.infer.summary import summarise
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.statistical import METHODS, NEXT, Statistical, Test


def solve(problem: Statistical, request: Request) -> Inference:
    refuse_given(problem, request.given)
    try:
        return with_rows_used(conclude(problem, request), problem, request)
    except ProblemError as error:
        # A distribution does not know where it was written.
        error.faults = [f._replace(place=f.place or problem.place) for f in error.faults]
        raise


def with_rows_used(result: Inference, problem: Statistical, request: Request) -> Inference:
    """With the section that says which rows of its data files the problem used."""
    if not problem.data_use:
        return result
    return replace(result, parts=(*result.parts, rows_used(problem.data_use, request.rows)))


def conclude(problem: Statistical, request: Request) -> Inference:
    """Without further sampling."""
    values = problem.bind({})
    method = request.method and Names("method", [*METHODS, "gibbs"]).spelling(request.method)
    method = "mcmc" if method == "gibbs" else method
    posterior: Posterior = hook("infer", problem, "infer")(problem, values, method, request.seed)
    beliefs = acting_now(problem, posterior, values, request.seed)
    decided = _decide(problem, beliefs)
    summaries = {
        name: summarise(posterior.marginal(name), problem.level)
        for name in track(posterior.names, "Summarising")
    }
    predictive = summarise(posterior.marginal(NEXT), problem.level) if posterior.predicts else None
    error, remarks = posterior.error, list(posterior.remarks)
    if beliefs.errors:
        error = {**(error or {}), "seed": request.seed, "standard_error": beliefs.errors}
    parts = hook("decide.statistical", problem, "parts")
    return Inference(
        problem=problem,
        parts=tuple(parts(problem, posterior, request)) if parts else (),
        objective=problem.objective,
        method=posterior.method,
        level=problem.level,
        posterior=summaries,
        predictive=predictive,
        log_evidence=posterior.log_evidence,
        error=error,
        remarks=remarks,
        beliefs=posterior,
        request=request,
        **decided,
    )


def _decide(problem: Statistical, beliefs: Beliefs) -> dict[str, Any]:
    if problem.estimate:
        estimate, loss = (found.item() for found in best_estimate(problem.estimate, beliefs))
        value = loss if math.isfinite(loss) else None
        evpi = value if problem.estimate.form else None
        return {"estimate": estimate + 0.0, "value": value, "evpi": evpi}
    if problem.test:
        return _test(problem, problem.test, beliefs)
    if not problem.actions:
        return {}
    names = list(problem.actions)
    chosen = _choice(names, expected_losses(problem, beliefs)[:, 0], problem.sign)
    chances, evpi = hindsight(problem, beliefs, names.index(chosen["decision"]))
    best = dict(zip(names, chances.tolist(), strict=True))
    return chosen | {"probability_best": best, "evpi": evpi}


def _choice(names: list[str], losses: Array, sign: int) -> dict[str, Any]:
    first, *ties = (names[at] for at in np.flatnonzero(tied_best(losses)))
    options = dict(zip(names, (sign * losses + 0.0).tolist(), strict=True))
    return {"value": options[first], "decision": first, "ties": ties, "options": options}


def _test(problem: Statistical, test: Test, beliefs: Beliefs) -> dict[str, Any]:
    odds = hypotheses.weigh(test, beliefs)
    chosen = _choice(list(hypotheses.OPTIONS), hypotheses.losses_of(test, odds, beliefs)[:, 0], 1)
    log_factor, known = odds.factor.item(), not np.isnan(odds.factor).item()
    with np.errstate(over="ignore"):
        evidence = Evidence(
            h0=test.h0.text,
            h1=test.h1.text if test.h1 else None,
            p_h0=hypotheses.chance(odds.posterior).item(),
            prior_p_h0=hypotheses.chance(odds.prior).item() if known else None,
            bayes_factor=float(np.exp(log_factor)) if known else None,
            log_bayes_factor=log_factor if known else None,
            log10_bayes_factor=log_factor / math.log(10) if known else None,
            evidence=hypotheses.jeffreys_words(log_factor),
            point=odds.point,
        )
    if beside := hook("decide.statistical", problem, "beside_test"):
        evidence = beside(problem, beliefs.posterior, beliefs.values, evidence)
    best = {"accept": evidence.p_h0, "reject": hypotheses.chance(-odds.posterior).item()}
    return chosen | {"test": evidence, "probability_best": best, "evpi": chosen["value"]}
