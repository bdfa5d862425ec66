"""Scenario and subgroup analysis, and the value of tailoring the choice to each.

Each scenario is solved as `solve` would. With weights w and losses L(option, scenario), one first
choice for everyone loses min over options of sum w L, and choices made for each scenario lose
sum w min L. The difference is the value of stratification (Coyle, Buxton and O'Brien, 2003), which
is the value of perfect information about the scenario. Later choices adapt to it in both.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdec_cli.analyses.averaged.result import (
    Answer,
    Averaged,
    answer_of,
    is_a_mean,
    numerical_error,
)
from bayesdec_cli.analyses.averaged.solve import solve_averaged
from bayesdec_cli.analyses.samples import Averager, shared_attitude
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.core.probabilities import ROUNDED
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Result
from bayesdec_cli.policy.choice import TIE, first_best
from bayesdec_cli.policy.frontier import Frontier, Plan, Strategy, frontier_of
from bayesdec_cli.policy.increments import Increment
from bayesdec_cli.policy.model import Model, Request


@dataclass(kw_only=True)
class ScenarioAnswer:
    """The answer in one scenario, or for all together. `weight` is a share of the whole.

    A table without a prior has `criteria`, as in `solve`, and a statistical problem has the
    `quantities` of its posterior, by their paths there.
    """

    name: str
    weight: float | None = None
    decision: str | None
    ties: list[str]
    too_close: list[str] = field(default_factory=list)
    value: float | None
    value_error: float | None
    options: dict[str, float]
    estimate: float | None = field(default=None, metadata=OPTIONAL)
    criteria: Any = field(default=None, metadata=OPTIONAL)
    quantities: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    frontier: list[Strategy] | None = None
    comparator: str | None = field(default=None, metadata=OPTIONAL)
    increments: dict[str, Increment] | None = field(default=None, metadata=OPTIONAL)
    strategies: Frontier | None = field(default=None, metadata=HIDDEN, repr=False)

    def __post_init__(self) -> None:
        if found := self.strategies:
            self.frontier = found.frontier
            self.comparator, self.increments = found.comparator, found.increments


@dataclass(kw_only=True, eq=False)
class Scenarios(Result):
    """`pooled` is the best first choice for everyone, where every scenario has a weight."""

    analysis = "scenarios"

    objective: str
    averaged: bool
    scenarios: list[ScenarioAnswer]
    pooled: ScenarioAnswer | None
    value_of_tailoring: float | None
    remarks: list[str]


def compare_scenarios(model: Model[Problem], request: Request, base_case: bool) -> Scenarios:
    problem = model.problem
    if not problem.scenarios:
        hint = "write 'scenarios: {cheap: {set: {price: 50}}, dear: {set: {price: 90}}}'"
        raise ProblemError("the problem has no scenarios", problem.place, hint)
    remarks = list[str]()
    answers = [
        _solved(model, name, request, base_case, remarks)
        for name in track(list(problem.scenarios), "Solving each scenario")
    ]
    pooled = gain = None
    if (weights := _weights(problem, remarks)) is not None:
        for answer, weight in zip(answers, weights.tolist(), strict=True):
            answer.weight = weight
        if reason := _why_not_pooled(model, answers):
            remarks.append(f"The scenarios are not pooled, since {reason}.")
        else:
            pooled, gain = _pooled(problem, [one for one in answers if one.weight])
    return Scenarios(
        problem=problem,
        objective=problem.objective,
        averaged=problem.parameters.uncertain and not base_case,
        scenarios=answers,
        pooled=pooled,
        value_of_tailoring=gain,
        remarks=remarks,
    )


@contextmanager
def _faults_in(scenario: str) -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        where = f"in scenario '{scenario}', "
        error.faults = [fault._replace(message=where + fault.message) for fault in error.faults]
        raise


def model_under(model: Model[Problem], name: str) -> Model[Problem]:
    """The model in one scenario, with its numbers checked there."""
    problem = model.problem.under(name)
    with _faults_in(name):
        model = model.of(problem).covering({})
        model.validate()
    return model


def _solved(
    original: Model[Problem], name: str, request: Request, base_case: bool, remarks: list[str]
) -> ScenarioAnswer:
    model = model_under(original, name)
    averages = model.problem.parameters.uncertain and not base_case
    with _faults_in(name):
        result = solve_averaged(model, request) if averages else model.solve(request)
    answer: Answer = result.answer if isinstance(result, Averaged) else answer_of(result)
    if isinstance(result, Averaged) and result.averaging.reason:
        remarks.append(f"{name} is at its base case, since {result.averaging.reason}.")
    return ScenarioAnswer(
        name=name,
        decision=answer.decision,
        ties=answer.ties,
        too_close=result.too_close if isinstance(result, Averaged) else [],
        value=answer.value,
        value_error=result.value_error if isinstance(result, Averaged) else numerical_error(result),
        options=answer.options,
        estimate=answer.estimate,
        criteria=result.json_items().get("criteria"),
        quantities=_quantities(model, result) if model.infers else None,
        strategies=answer.strategies,
    )


def _quantities(model: Model[Problem], result: Result) -> dict[str, float]:
    """The posterior's means and probabilities, which are the figures that can be averaged."""
    at_base = model.at_base_case[0].quantities or {}
    found = {path: float(x.item()) for path, x in at_base.items() if is_a_mean(path)}
    moved = result.averaging.quantities if isinstance(result, Averaged) else None
    return found | {path: one.value for path, one in (moved or {}).items()}


def _weights(problem: Problem, remarks: list[str]) -> Array | None:
    """Shares that add up to one, if every scenario has a weight."""
    values, scenarios = problem.parameters.resolve(), problem.scenarios
    stated = [one.weight for one in scenarios.values() if one.weight is not None]
    if len(stated) < len(scenarios):
        if stated:
            lacking = listing((n for n, one in scenarios.items() if one.weight is None), "or")
            remarks.append(f"The scenarios are not pooled, since there is no weight for {lacking}.")
        return None
    weights = np.array([evaluate(weight, values) for weight in stated], float)
    if (weights < 0).any() or not weights.any():
        place = list(scenarios.values())[int(weights.argmin())].place
        raise ProblemError("the scenarios' weights must be 0 or more, and not all 0", place)
    if abs(weights.sum() - 1) > ROUNDED:
        remarks.append(f"The weights add up to {weights.sum():,.7g}, and count as shares of that.")
    return weights / weights.sum()


def _why_not_pooled(model: Model[Problem], answers: Sequence[ScenarioAnswer]) -> str | None:
    if model.given:
        return "what is given may be likelier in some of them than their weights say"
    if any(one.value is None or one.estimate is not None for one in answers):
        return "the problem has no options with a value to average"
    # An option that breaks a constraint has no finite value.
    counted = [one.options for one in answers if one.weight]
    feasible = (
        all(math.isfinite(own[name]) for own in counted) for name in _common_options(answers)
    )
    if any(counted) and not any(feasible):
        return "no first choice is open in all of them"
    return None


def _common_options(answers: Sequence[ScenarioAnswer]) -> list[str]:
    counted = [one.options for one in answers if one.weight]
    return [name for name in counted[0] if all(own.get(name) is not None for own in counted)]


def _pooled(problem: Problem, answers: Sequence[ScenarioAnswer]) -> tuple[ScenarioAnswer, float]:
    """One first choice for everyone, and what is gained by choosing for each scenario."""
    sign, names = problem.sign, _common_options(answers)
    weights = np.array([one.weight for one in answers])
    varied = {name: 0.0 for one in problem.scenarios.values() for name in one.settings}
    mean = Averager(shared_attitude(problem, varied), weights).mean
    # Where chance comes first, there is one way to go on.
    rows = [[one.options[name] for one in answers] for name in names]
    values = np.array([one.value for one in answers], float)
    losses = sign * (np.array(rows) if rows else values[None])
    means = mean(losses)
    best = int(first_best(means[:, None])[0])
    own = np.minimum(losses.min(axis=0), sign * values)
    tied = np.isclose(means, means[best], rtol=2 * TIE, atol=0)
    pooled = ScenarioAnswer(
        name="pooled",
        weight=1.0,
        decision=names[best] if names else None,
        ties=[name for at, name in enumerate(names) if tied[at] and at != best],
        value=sign * float(means[best]) + 0.0,
        # The scenarios share their points, so their errors need not cancel.
        value_error=float(weights @ [one.value_error or 0.0 for one in answers]),
        options=dict(zip(names, (sign * means + 0.0).tolist(), strict=False)),
        strategies=_pooled_frontier(problem, answers, names or [""], weights),
    )
    gain = float(means[best] - mean(own))
    return pooled, gain if math.isfinite(gain) and gain > 2 * TIE * abs(means[best]) else 0.0


def _pooled_frontier(
    problem: Problem, answers: Sequence[ScenarioAnswer], names: Sequence[str], weights: Array
) -> Frontier | None:
    """Of the first choices, by their mean costs and effects."""
    own = [one.strategies for one in answers if one.strategies]
    if len(own) < len(answers) or not all(one.first_options.keys() >= set(names) for one in own):
        return None
    means = np.array([[one.first_options[name] for one in own] for name in names])
    costs, effects = means[..., 0] @ weights, means[..., 1] @ weights
    plans = [
        Plan(cost, effect).making([((), name)] if name else [])
        for name, cost, effect in zip(names, costs.tolist(), effects.tolist(), strict=True)
    ]
    prices = np.array([one.willingness_to_pay for one in own])
    frontier = frontier_of(plans, float(prices @ weights if np.ptp(prices) else prices[0]))
    outcomes = {"cost": costs[:, None], "effect": effects[:, None]}
    # With `given` true, a comparator that is not open in every scenario is no error.
    return frontier.with_increments(problem, names, outcomes, given=True)
