"""Every analysis that applies to a problem, for the report."""

from collections.abc import Callable
from typing import NamedTuple

from bayesdec_cli.analyses.averaged.solve import solve_averaged
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.inference.parametric.model import Parametric
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy import model as engine

# Beyond these, rules are too many to read on a page, and slow to find.
_MOST_RULES = 50
_MOST_STATES = 4
_MOST_OUTCOMES = 16

_DRAWS = (10_000, 3_000, 1_000, 300)


class Finding(NamedTuple):
    """An analysis under its `heading`: the result, or why there is none."""

    heading: str
    result: Result | str


def survey(problem: Problem, given: engine.Given, draws: int | None, seed: int) -> list[Finding]:
    """The first finding is the recommendation; if that fails, there is no report."""
    from bayesdec_cli.analyses.robust.analysis import analyse
    from bayesdec_cli.analyses.sensitivity.probabilistic import probabilistic
    from bayesdec_cli.analyses.sensitivity.sweeps import sweep

    parameters = problem.parameters.declared.values()
    ranged = any(parameter.range for parameter in parameters)
    uncertain = any(parameter.distribution for parameter in parameters)
    solve = solve_averaged if uncertain else engine.solve
    plan: dict[str, Callable[[], Result]] = {}
    if not isinstance(problem, Table) or problem.prior is not None or given:
        request = engine.Request(given, seed=seed)
        plan["The answer in detail"] = lambda: solve(problem, request)
        if ranged or isinstance(problem, Table):
            plan["Would the decision change?"] = lambda: sweep(problem, given, [], None, 100)
        if uncertain:
            plan["All doubts together"] = lambda: probabilistic(
                problem, given, draws or _affordable(problem, given), (), seed
            )
        if ranged:
            plan["Over all ranges at once"] = lambda: analyse(problem, given, None, seed)
    if not given:
        plan |= _of_rules(problem)
    findings: list[Finding] = []
    for heading in track(plan, "Running the analyses"):
        try:
            findings.append(Finding(heading, plan[heading]()))
        except ProblemError as error:
            if not findings:
                raise
            findings.append(Finding(heading, error.faults[0].message))
    return findings


def _affordable(problem: Problem, given: engine.Given) -> int:
    """As many draws as ten fold-backs hold, so that a large problem's report is not held up."""
    evaluator = Evaluator(problem, given)
    drawn = [name for name, p in problem.parameters.declared.items() if p.distribution]
    held = 10 * evaluator.capacity({name: evaluator.base_values[name] for name in drawn})
    return next((draws for draws in _DRAWS if draws <= held), _DRAWS[-1])


def _of_rules(problem: Problem) -> dict[str, Callable[[], Result]]:
    plan: dict[str, Callable[[], Result]] = {}
    if isinstance(problem, Table):
        outcomes = sum(len(experiment.outcomes) for experiment in problem.experiments)
        small = len(problem.states) <= _MOST_STATES and outcomes <= _MOST_OUTCOMES
        if small and problem.max_experiments <= 1:
            plan["Admissible rules"] = lambda: engine.model_of(problem).admissible(_MOST_RULES)
        plan["Without a prior: minimax"] = lambda: engine.model_of(problem).minimax(False, False)
        if problem.prior is None:
            plan = dict(reversed(plan.items()))
    elif isinstance(problem, Parametric) and problem.rules:
        plan["Risk of each rule"] = lambda: engine.model_of(problem).risk_set(None)
    return plan
