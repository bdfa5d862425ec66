"""A finite problem's policy in words."""

from collections.abc import Mapping, Sequence

from bayesdec_cli.decide.solution import Solution, Step
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.words import amount, capital, evidence, measure, number, outcome

# A policy longer than this is left to its table.
_MOST_ROWS = 8
_MOST_CHARACTERS = 200
_BARE_ANSWERS = {"yes", "no", "true", "false", "on", "off", "0", "1"}


def recommendation(solution: Solution) -> str:
    worth = f"{capital(measure(solution.problem))} {amount(solution.value, solution.problem)}"
    return f"{advice(solution)} {worth}{_margin(solution)}."


def advice(solution: Solution) -> str:
    """What to do, without what that is worth."""
    sentences = []
    given = solution.request.given
    later = solution.policy
    if solution.decision is not None:
        node = later[0].node if later else None
        opening = _choice(solution, node, solution.decision, first=True)
        known = listing([f"{name} = {seen}" for name, seen in given])
        sentences.append(f"Given {known}, {opening}." if given else f"{capital(opening)}.")
        later = later[1:]
    elif not later and solution.policy_complete:
        sentences.append("There is nothing left to decide." if given else "There is no decision.")
    if later or not solution.policy_complete:
        plan = _plan(solution, later) if solution.policy_complete else None
        start = "Then follow" if sentences else "Follow"
        sentences.append(plan or f"{start} the policy below.")
    return " ".join(sentences)


def later_choices(decision: str | None, steps: Sequence[Step]) -> list[tuple[str, str]]:
    """What is chosen after the first `decision`, and on seeing what."""
    known = steps[0].given if steps and decision else {}
    decisions = {step.node for step in steps}
    found = []
    for step in steps[bool(decision) :]:
        seen = {n: o for n, o in step.given.items() if known.get(n) != o and n not in decisions}
        choice = f"{step.node} = {step.choose}" if step.node else step.choose
        found.append((choice, condition(step, seen)))
    return found


def condition(step: Step, seen: Mapping[str, str | Mapping[str, int]]) -> str:
    """When a step is taken, as far as `seen` and its ranges tell."""
    parts = [evidence(seen, step.ranges), "the values favour it" * step.vague]
    return ", ".join(filter(None, parts))


def _choice(solution: Solution, node: str | None, option: str, first: bool = False) -> str:
    if solution.problem.kind == "table" and option in solution.option_costs:
        cost = solution.option_costs[option]
        return f"run {option}" + (f" (cost {number(cost)})" if cost and first else "")
    if node and (solution.problem.kind == "diagram" or option.lower() in _BARE_ANSWERS):
        return f"choose {node} = {option}"
    return f"choose {option}" if first else option


def _plan(solution: Solution, steps: Sequence[Step]) -> str | None:
    """`If present, drill; if absent, sell.`"""
    if len(steps) > _MOST_ROWS or any(step.vague for step in steps):
        return None
    settled = {name.lower() for name, _ in solution.request.given}
    start = solution.policy[0].given if solution.decision is not None else {}
    decided = {step.node for step in solution.policy}
    news = [
        {
            name: seen
            for name, seen in step.given.items()
            if name not in decided
            and start.get(name) != seen
            and not (name.lower() in settled and isinstance(seen, str))
        }
        for step in steps
    ]
    names = {name for seen in news for name in seen}
    single = len(names) == 1 and all(news) and not any(step.ranges for step in steps)
    conditions: dict[str, list[str]] = {}
    for step, seen in zip(steps, news, strict=True):
        case = outcome(*seen.values()) if single else evidence(seen, step.ranges, " and ")
        conditions.setdefault(_choice(solution, step.node, step.choose), []).append(case)
    # In a table, the sentence before has just named the experiment.
    subject = f"{names.pop()} is " if single and solution.problem.kind != "table" else ""
    clauses = []
    for choice, cases in conditions.items():
        either = (" or " if single else ", or if ").join(dict.fromkeys(cases))
        clauses.append(f"if {subject}{either}, {choice}" if all(cases) else f"then {choice}")
        subject = "" if all(cases) else subject
    text = capital("; ".join(clauses)) + "."
    return text if len(text) <= _MOST_CHARACTERS else None


def _margin(solution: Solution) -> str:
    if solution.ties:
        return f"; {listing(solution.ties)} {'is' if len(solution.ties) == 1 else 'are'} as good"
    others = {name: v for name, v in solution.options.items() if name != solution.decision}
    if not others:
        return ""
    rival = min(others, key=lambda name: solution.problem.sign * others[name])
    node = solution.policy[0].node if solution.policy else None
    name = _choice(solution, node, rival).removeprefix("choose ").removeprefix("run ")
    return f", {number(abs(others[rival] - solution.value))} better than {name}"
