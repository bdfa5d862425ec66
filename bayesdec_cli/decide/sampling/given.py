"""What to do now that the new sample, or a part of it, has been seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesdec_cli.decide.engine import Given, Request
from bayesdec_cli.decide.given import reading
from bayesdec_cli.decide.sampling.planning import Planner
from bayesdec_cli.decide.sampling.result import Row, Sampled
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.solve import method_of, stepwise
from bayesdec_cli.decide.sampling.stakes import NOISE, best_of
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import posterior_after
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.summary import summarise
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.sampling import OUTCOME, SAMPLE, SIZE

_IN_DATA = "put what has been seen under 'data'"


def _seen(given: Given, planner: Planner) -> tuple[int, float]:
    names = Names("name", [SIZE, OUTCOME])
    found = {names.spelling(name): reading(name, text) for name, text in given}
    sampling = planner.sampling
    due = {OUTCOME, SIZE} if sampling.sequential else {OUTCOME}
    if len(found) < len(given) or not due <= found.keys():
        hint = "give the size and the outcome so far, once each: --given n=4 --given x=3"
        raise ProblemError("--given does not say what the sample has shown", hint=hint)
    if SIZE not in found:
        best = planner.best()
        if not planner.samples(best):
            hint = "say how large it was, as in --given n=50"
            raise ProblemError("the best plan takes no sample, so x has no size", hint=hint)
        found[SIZE] = float(best.n)
    n = found[SIZE]
    most = planner.most if sampling.sequential else planner.setting.largest
    if not (n.is_integer() and 0 <= n <= most):
        limit = f"from 0 to {most:,.0f}" if most < np.inf else "0 or more"
        raise ProblemError(f"--given n must be a whole number, {limit}, not {n:g}")
    return planner.size(n, sampling.place), found[OUTCOME]


def after_seeing(result: Inference, planner: Planner, request: Request) -> Inference:
    study, setting, sampling = planner.engine, planner.setting, planner.sampling
    if not isinstance(study, Study):
        raise ProblemError("--given needs one sample and a proper prior", hint=_IN_DATA)
    n, x = _seen(request.given, planner)
    marks, seen = study.learner.marks(n), np.array([x])
    logs = study.learner.logs(n, seen)
    if not logs[0] > -np.inf or (not n and x):
        raise ProblemError(f"x = {x:g} cannot happen in a sample of {n:,}")
    # The states do not reach where so strange an outcome would take the posterior.
    strange = logs[0] < study.learner.logs(n, marks).max() - 23
    if strange and (sampling.sequential or not study.learner.pair):
        raise ProblemError(f"x = {x:g} is too unlikely to have been planned for", hint=_IN_DATA)
    sign, known = setting.problem.sign, study.known(n, seen)
    extra = float(planner.cost(n)) + planner.offset
    estimate = None
    if study.estimating:
        _, choice, loss = study.decide(n, seen)
        estimate, losses = float(choice[0]), {"estimate": float(loss[0]) + extra}
    else:
        each = setting.actions.losses(study.means(n, seen)[1], known)[:, 0] + extra
        losses = dict(zip(setting.losses, each.tolist(), strict=True))
    method = method_of(planner, True, planner.engine.error(n))
    plan = planner.sequential((n, int(x))) if sampling.sequential and n < planner.most else None
    if plan:
        losses[SAMPLE] = float(plan.go_on) + planner.offset
    decision = list(losses)[int(best_of(np.array([*losses.values()])))]
    options = {name: sign * loss + 0.0 for name, loss in losses.items()}
    value = options[decision]
    if plan and decision == SAMPLE:
        part = stepwise(planner, plan, method, request.rows)
    else:
        row = Row(ranges={SIZE: [n, n], OUTCOME: [x, x]}, probability=1.0, value=value)
        row.choose, row.estimate = None if study.estimating else decision, estimate
        part = Sampled(sample_size=n, mean_sample_size=float(n), sampling=method, policy=[row])
    part.seen = n, x
    ties = [
        name for name in options if name != decision and np.isclose(options[name], value, NOISE, 0)
    ]
    return replace(
        result,
        value=value,
        decision=decision,
        ties=ties,
        options=options,
        estimate=estimate,
        probability_best=None,
        evpi=None,
        test=None,
        parts=(part,),
        **(_updated(setting, n, x) if n else {}),
    )


def _updated(setting: Setting, n: int, x: float) -> dict[str, Any]:
    """The fields of the result that describe the posterior, with the new sample among the data."""
    problem = setting.problem
    posterior = posterior_after(problem, setting, n, x)
    return {
        "posterior": {
            name: summarise(posterior.marginal(name), problem.level) for name in posterior.names
        },
        "predictive": None,
        "beliefs": posterior,
        "method": posterior.method,
        "error": posterior.error,
        "log_evidence": None,
    }
