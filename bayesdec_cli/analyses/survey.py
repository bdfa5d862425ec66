"""Every analysis that applies to a problem, for the report."""

from collections.abc import Callable
from typing import NamedTuple

from bayesdec_cli.analyses.averaged.solve import solve_averaged
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.model import Model, Request

# Beyond these, rules are too many to read on a page, and slow to find.
_MOST_RULES = 50

_DRAWS = (10_000, 3_000, 1_000, 300)


class Finding(NamedTuple):
    """An analysis under its `heading`: the result, or why there is none."""

    heading: str
    result: Result | str


def survey(model: Model[Problem], draws: int | None, seed: int) -> list[Finding]:
    """The first finding is the recommendation; if that fails, there is no report."""
    from bayesdec_cli.analyses.robust.analysis import analyse
    from bayesdec_cli.analyses.sensitivity.probabilistic import probabilistic
    from bayesdec_cli.analyses.sensitivity.sweeps import sweep

    problem, given, states = model.problem, model.given, model.states
    parameters = problem.parameters.declared.values()
    ranged = any(parameter.range for parameter in parameters)
    uncertain = any(parameter.distribution for parameter in parameters)
    plan: dict[str, Callable[[], Result]] = {}
    if not states or given or states.prior({}) is not None:
        request = Request(given, seed=seed)
        plan["The answer in detail"] = lambda: (
            solve_averaged(model, request) if uncertain else model.solve(request)
        )
        if ranged or states:
            plan["Would the decision change?"] = lambda: sweep(model, [], None, 100)
        if uncertain:
            plan["All doubts together"] = lambda: probabilistic(
                model, draws or _affordable(model), (), seed
            )
        if ranged:
            plan["Over all ranges at once"] = lambda: analyse(model, None, seed)
    if not given:
        plan |= _of_rules(model)
    findings: list[Finding] = []
    for heading in track(plan, "Running the analyses"):
        try:
            findings.append(Finding(heading, plan[heading]()))
        except ProblemError as error:
            if not findings:
                raise
            findings.append(Finding(heading, error.faults[0].message))
    return findings


def _affordable(model: Model[Problem]) -> int:
    """As many draws as ten fold-backs hold, so that a large problem's report is not held up."""
    evaluator = Evaluator(model)
    drawn = [name for name, p in model.problem.parameters.declared.items() if p.distribution]
    held = 10 * evaluator.capacity({name: evaluator.base_values[name] for name in drawn})
    return next((draws for draws in _DRAWS if draws <= held), _DRAWS[-1])


def _of_rules(model: Model[Problem]) -> dict[str, Callable[[], Result]]:
    plan: dict[str, Callable[[], Result]] = {}
    if states := model.states:
        if states.few_rules:
            plan["Admissible rules"] = lambda: model.admissible(_MOST_RULES)
        plan["Without a prior: minimax"] = lambda: model.minimax(False, False)
        if states.prior({}) is None:
            plan = dict(reversed(plan.items()))
    elif model.compares_rules:
        plan["Risk of each rule"] = lambda: model.risk_set(None)
    return plan
