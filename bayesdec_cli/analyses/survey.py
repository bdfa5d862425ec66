"""Chooses and runs the analyses of a report: every one that applies to the problem.

They are the answer, scenarios, one-way and probabilistic sensitivity, robustness, and the risks of
rules. One that is refused is listed with the reason.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

from bayesdec_cli.analyses.averaged.result import Averaged
from bayesdec_cli.analyses.averaged.solve import solve_averaged
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.model import Model, Request

# As many rules, or rows of a sweep, as anyone would read on a page.
_MOST_RULES, _MOST_ROWS = 50, 100
# A workbook lists this many rows of the answer.
LISTED_ROWS = 5_000
# The most of these draws that fit in so many fold-backs, so that a large problem is not held up.
_DRAWS, _FOLD_BACKS = (10_000, 3_000, 1_000, 300), 10
# Later choices have each draw folded back about this many times as often, to price information.
_REFOLDS = 8

# Analyses that have yet to be run, each with its heading.
_Plan: TypeAlias = Iterator[tuple[str, Callable[[], Result]]]


class Finding(NamedTuple):
    """An analysis under its `heading`: the result, or why there is none."""

    heading: str
    result: Result | str


class DrawsRequest(NamedTuple):
    """The options of `sensitivity --draws`. By default, as many are taken as are quick."""

    asked: int | Literal["all"] | None
    groups: Sequence[Sequence[str]]
    wtp: Sequence[float]


def survey(
    model: Model[Problem], seed: int, draws: DrawsRequest, rows: int = _MOST_ROWS
) -> list[Finding]:
    """The first finding is the recommendation; if that fails, there is no report."""
    plan, findings = [*_bayesian(model, draws, seed, rows), *_of_rules(model)], list[Finding]()
    for heading, analysis in track(plan, "Running the analyses"):
        try:
            findings.append(Finding(heading, analysis()))
        except ProblemError as error:
            if not findings:
                raise
            findings.append(Finding(heading, error.faults[0].message))
    return findings


def _bayesian(model: Model[Problem], draws: DrawsRequest, seed: int, rows: int) -> _Plan:
    from bayesdec_cli.analyses.draws import JointSampler
    from bayesdec_cli.analyses.robust.analysis import analyse
    from bayesdec_cli.analyses.scenarios import compare_scenarios
    from bayesdec_cli.analyses.sensitivity.acceptability import check_prices
    from bayesdec_cli.analyses.sensitivity.probabilistic import probabilistic, to_price
    from bayesdec_cli.analyses.sensitivity.sweeps import sweep
    from bayesdec_cli.analyses.sensitivity.swings import swing_chance_nodes, swings_nodes

    if draws.groups or len(draws.wtp):
        # A fault in an option is an error, and no finding.
        check_prices(model.problem, draws.wtp)
        to_price(model.problem, JointSampler(model.problem.parameters).parts_by_name, draws.groups)
    if model.states and model.states.prior({}) is None and not model.given:
        return
    parameters, request = model.problem.parameters, Request(model.given, rows, seed=seed)
    ranged = any(parameter.range for parameter in parameters.declared.values())

    @cache
    def averaged() -> Averaged:
        return solve_averaged(model, request)

    def drawn() -> Result:
        count = draws.asked or JointSampler(parameters).rows or _affordable(model)
        return probabilistic(model, count, draws.groups, seed, averaged(), draws.wtp)

    yield (
        "The answer in detail",
        averaged if parameters.uncertain else partial(model.solve, request),
    )
    if model.problem.scenarios and model.problem.scenario is None:
        yield (
            "Scenario analysis: the answer in each",
            partial(compare_scenarios, model, request, False),
        )
    heading = "One-way sensitivity analysis: would the decision change?"
    if swings_nodes(model):
        yield heading, partial(swing_chance_nodes, model)
    elif ranged or parameters.uncertain or model.states:
        yield heading, partial(sweep, model, [], None, _MOST_ROWS)
    if parameters.uncertain:
        yield "Probabilistic sensitivity analysis: all doubts together", drawn
    if ranged:
        yield "Robustness analysis: over all ranges at once", partial(analyse, model, None, seed)


def _of_rules(model: Model[Problem]) -> _Plan:
    if model.given:
        return
    if states := model.states:
        plan = [
            ("Admissible rules: those that no other beats", partial(model.admissible, _MOST_RULES))
        ] * states.few_rules
        plan.append(
            ("Minimax: the safest rule without a prior", partial(model.minimax, False, False))
        )
        # Without a prior, minimax is the recommendation.
        if states.prior({}) is None:
            criteria = ("The classical criteria", partial(model.solve, Request()))
            plan = [plan.pop(), criteria, *plan]
        yield from plan
    elif model.compares_rules:
        yield "Risk of each rule", partial(model.risk_set, None)


def _affordable(model: Model[Problem]) -> int:
    evaluator, declared = Evaluator(model), model.problem.parameters.declared
    drawn = evaluator.at_base(name for name in declared if declared[name].distribution)
    if model.simulates(drawn):
        raise ProblemError("each draw needs a posterior by Monte Carlo; --draws N asks for them")
    held = _FOLD_BACKS * evaluator.capacity(drawn) // (_REFOLDS if evaluator.later else 1)
    return next((draws for draws in _DRAWS if draws <= held), _DRAWS[-1])
