"""What `--given` says of a diagram that repeats: a name's k-th outcome is that of period k."""

from collections import Counter

from bayesdec_cli.core.errors import Faults, ProblemError
from bayesdec_cli.kinds.diagram.model import DiagramNode
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.schedule import END, START, GivenHistory, Time, nodes_at
from bayesdec_cli.policy.model import Given, reading


def timed(problem: RepeatedDiagram, given: Given, horizon: int | None) -> list[tuple[Time, int]]:
    """The period and the node of each of `given`."""
    faults, counts, found = Faults(), Counter[int](), []
    for name, _ in given:
        with faults:
            at = problem.names.index(name)
            node, when = problem.nodes[at], problem.once.get(at)
            counts[at] += 1
            if node.kind == "value":
                hint = "give the outcome of a chance node, or the option taken at a decision"
                raise ProblemError(f"--given cannot name '{node.name}', an amount", None, hint)
            if when == "end":
                raise ProblemError(f"--given cannot name '{node.name}', which comes at the end")
            if when and counts[at] > 1:
                raise ProblemError(f"--given names '{node.name}' twice, but it does not repeat")
            if horizon and counts[at] > horizon:
                raise ProblemError(f"--given names '{node.name}' more often than there are periods")
            found.append((START if when else counts[at], at))
    faults.check()
    return found


def history_of(problem: RepeatedDiagram, given: Given, horizon: int | None) -> GivenHistory:
    places = timed(problem, given, horizon)
    known = {
        place: _value(problem.nodes[place[1]], outcome)
        for place, (_, outcome) in zip(places, given, strict=True)
    }
    count, last = len(problem.order), max((time for time, _ in known), default=0)
    recalled: dict[tuple[Time, int], None] = {}
    for time in range(START, min(last + 1, horizon or last + 1) + 1):
        for at, node in nodes_at(problem, time).items():
            if node.kind != "decision":
                continue
            if (time, at) not in known:
                _check_order(problem, known, time, at)
                return GivenHistory(
                    known, (time, at), [one for one in recalled if one not in known]
                )
            for parent in node.parents:
                when = START if problem.once.get(parent) else time - (parent >= count)
                if when or parent < count:
                    recalled[when, parent % count] = None
    return GivenHistory(known)


def is_opening(problem: RepeatedDiagram, history: GivenHistory) -> bool:
    """Whether all that the pending decision sees is given."""
    return history.pending is not None and not ungiven(problem, history)


def ungiven(problem: RepeatedDiagram, history: GivenHistory) -> list[tuple[Time, int]]:
    """The period and the node of all that the pending decision knows, and is not given."""
    if history.pending is None:
        return []
    (time, at), count = history.pending, len(problem.order)
    sees = [
        (START if problem.once.get(p) else time - (p >= count), p % count)
        for p in problem.nodes[at].parents
        if p < count or time > 1
    ]
    return [one for one in dict.fromkeys([*history.recalled, *sees]) if one not in history.given]


def _value(node: DiagramNode, outcome: str) -> float:
    """What stands for an outcome in a state: its number if all have one, else its index."""
    if node.states is None or (node.determined and outcome not in node.states):
        return reading(node.name, outcome)
    at = node.states.index(outcome)
    return node.numbers[at] if node.numbers else float(at)


def _check_order(
    problem: RepeatedDiagram, known: dict[tuple[Time, int], float], time: Time, pending: int
) -> None:
    """Nothing can be known that comes after a decision that is still open."""
    nodes, after = nodes_at(problem, time), {pending}
    for at, node in nodes.items():
        later = node.kind == "decision" and problem.order.index(at) > problem.order.index(pending)
        if later or not after.isdisjoint(node.parents):
            after.add(at)
    for when, at in known:
        if when > time or (when == time and at in after):
            name, decision = problem.nodes[at].name, problem.nodes[pending].name
            own, other = (f" in period {t}" if t not in (START, END) else "" for t in (when, time))
            hint = f"say what was chosen, with --given {decision}=OPTION"
            message = f"--given {name}{own} comes after the decision '{decision}'{other}"
            raise ProblemError(message, None, hint)
