"""The base case beside an average: its own answer, and the recommended policy as it fares there."""

from dataclasses import replace
from typing import Any

from bayesdec_cli.decide import engine
from bayesdec_cli.decide.averaged.result import Answer, Averaged, Averaging
from bayesdec_cli.decide.choice import Policy
from bayesdec_cli.decide.frontier import Frontier
from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.solution import Solution
from bayesdec_cli.model.problem import Problem


def _keys(result: Result) -> dict[str, Any]:
    return {key: item for section in result.sections() for key, item in vars(section).items()}


def answer_of(result: Result) -> Answer:
    keys = _keys(result)
    answer = Answer(
        value=keys["value"],
        decision=keys["decision"],
        ties=keys["ties"],
        options=keys["options"],
        estimate=keys.get("estimate"),
        sample_size=keys.get("sample_size"),
        strategies=next((part for part in result.parts if isinstance(part, Frontier)), None),
    )
    if isinstance(result, Solution):
        return replace(answer, policy=result.policy, policy_complete=result.policy_complete)
    return answer


def numerical_error(result: Result) -> float:
    """What points for continuous nodes, or bins for a running total, leave in the value."""
    keys = _keys(result)
    points = keys["discretisation"]["error"] if "discretisation" in keys else None
    return float((points or 0.0) + (keys["binning"].error if "binning" in keys else 0.0))


def same_choices(one: Solution, other: Solution) -> bool:
    rows = [[(s.node, s.given, s.ranges, s.choose) for s in own.policy] for own in (one, other)]
    return one.policy_complete and other.policy_complete and rows[0] == rows[1]


def following(base: Solution, problem: Problem, policy: Policy) -> Solution:
    """`base` with another policy. What information is worth does not depend on that."""
    followed = engine.solve(problem, base.request._replace(follow=policy, brief=False))
    assert isinstance(followed, Solution)
    if same_choices(followed, base):
        return base
    return replace(followed, evpi_of=base.evpi_of, request=base.request)


def beside_base_case(
    base: Result, described: Result, answer: Answer, how: Averaging, error: float | None
) -> Averaged:
    return Averaged(
        problem=base.problem,
        answer=answer,
        value_error=None if answer.value is None else error,
        averaging=how,
        base_case=answer_of(base),
        described=described,
    )
