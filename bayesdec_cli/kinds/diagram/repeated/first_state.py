"""Admissible and minimax policies of a POMDP, whose first state is hidden and has no prior.

A policy's risk is its expected loss from each first state, which is its alpha vector (Smallwood and
Sondik, 1973). A policy that no mixture dominates is the best for some prior, and such policies are
found by linear support (see `hidden.exact`). The minimax mixture is found by column generation (see
`numerics.games`), in which the best response to a prior is the solution of the diagram with that
prior for its `start`. Where responses are not exact, both hold only within a tolerance.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, LimitError, ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.diagram.model import Entry
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    FiniteStateController,
    Plans,
    with_start,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import (
    ROUNDING,
    IntractableError,
    by_linear_support,
    linear_support,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Pomdp, PomdpBuilder
from bayesdec_cli.kinds.diagram.repeated.hidden.rules import ControllerRules
from bayesdec_cli.kinds.diagram.repeated.hidden.solver import best_controller
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.sections import (
    AdmissiblePolicies,
    MinimaxPolicies,
    PolicyRisk,
)
from bayesdec_cli.kinds.diagram.repeated.solve import solver_for
from bayesdec_cli.kinds.diagram.repeated.solver import markov_process
from bayesdec_cli.numerics.games import Game, solve_game

FIRST_STATES = Limit("hidden first states of a diagram that repeats", 200)

# This is added to every state's prior, to break ties in favour of an undominated response.
_PERTURBATION = 1e-10
# A policy is listed up to so many rules, and a game played for so many rounds.
_ROWS, _MOST_ROUNDS = 100, 300
# A mixture is proven the best if its bound is within this share of the largest risk.
_PROVEN = 1e-8
# A best response may use up this share of the tolerance, and so may the search among responses.
_TOLERANCE_SHARE = 0.25


class _BestResponse(NamedTuple):
    prior: Array
    process: Pomdp
    controller: FiniteStateController
    risk: Array


class FirstStates:
    """The diagram with each first state as one case of a batch."""

    def __init__(self, problem: RepeatedDiagram, command: str) -> None:
        self._problem, self._command = problem, command
        hidden = self._hidden()
        outcomes = [problem.nodes[at].states or () for at in hidden]
        FIRST_STATES.check(np.prod([*map(len, outcomes)], dtype=float), problem.place)
        cases = np.array([*product(*(range(len(own)) for own in outcomes))])
        self.names = [
            ", ".join(
                f"{problem.nodes[at].name}={own[i]}" if len(hidden) > 1 else own[i]
                for at, own, i in zip(hidden, outcomes, case, strict=True)
            )
            for case in cases.tolist()
        ]
        values, nodes, starts = problem.parameters.resolve(), [*problem.nodes], {**problem.starts}
        for at, own, column in zip(hidden, outcomes, cases.T, strict=True):
            sure = {f"{at} is {state}": (column == state) * 1.0 for state in range(len(own))}
            row = ProbabilityRow("start", [*own], [Expression(name, name) for name in sure])
            free = replace(nodes[at], parents=(), entries={"p": [Entry((), row)]})
            (starts if at in starts else nodes)[at] = free
            values |= sure
        points = solver_for(problem, ()).points if problem.approximated else 1
        process = markov_process(replace(problem, nodes=nodes, starts=starts), values, (), points)
        self._process = replace(process, decides=False)
        builder = PomdpBuilder(self._process)
        self._cases = [builder.case(case) for case in range(len(cases))]
        self._later, self.responses = None, list[_BestResponse]()
        if process.loop is None:
            # Alpha vectors that serve every prior need be found only once.
            with suppress(IntractableError):
                self._later = by_linear_support(self._cases[0]).plans[2:]

    def _hidden(self) -> list[int]:
        problem, count = self._problem, len(self._problem.order)
        seen = {
            p % count for node in problem.written if node.kind == "decision" for p in node.parents
        }
        found = [
            at
            for at, node in enumerate(problem.written)
            if node.kind == "chance" and not node.determined and at not in seen
            if at in problem.starts or (problem.once.get(at) == "start" and not node.parents)
        ]
        why = "" if found else "its first state is not hidden"
        if any(problem.nodes[at].states is None for at in found):
            why = "its first state has a distribution, and not a list of outcomes"
        if not any(node.kind == "decision" for node in problem.written):
            why = "it has no decision"
        if problem.utility or problem.limited:
            why = "it has a 'utility'" if problem.utility else "its recall is limited"
        if why:
            hint = "it needs a chance node that no decision sees, with 'start' or 'at: start'"
            raise ProblemError(
                f"{self._command} does not apply to this diagram: {why}", problem.place, hint
            )
        return found

    def respond(self, prior: Array) -> int:
        """The number of a best response to a prior."""
        starts, weights = [case.epochs[0] for case in self._cases], prior + _PERTURBATION
        weights = weights / weights.sum()
        p, loss = (
            np.tensordot(weights, x, 1) for x in zip(*((s.p, s.loss) for s in starts), strict=True)
        )
        epochs = [replace(starts[0], p=p, loss=loss), *self._cases[0].epochs[1:]]
        process = self._cases[0]._replace(epochs=epochs)
        if self._later is None:
            controller = best_controller(process, self._problem.tolerance * _TOLERANCE_SHARE)
        else:
            controller = FiniteStateController(with_start(process, self._later))
        alphas = controller.plans[1].alpha[controller.plans[0].next[0]]
        risk = [s.loss[0, 0, 0] + s.factor * (s.p[0, 0, :, 0] * alphas).sum() for s in starts]
        self.responses.append(_BestResponse(prior, process, controller, np.array(risk)))
        return len(self.responses) - 1

    @property
    def exact(self) -> bool:
        return all(one.controller.exact for one in self.responses)

    def by_state(self, x: Array, sign: int = 1) -> dict[str, float]:
        return dict(zip(self.names, (sign * x + 0.0).tolist(), strict=True))

    def policy_risk(self, number: int, prior: Array, weight: float | None = None) -> PolicyRisk:
        problem, (_, process, controller, risk) = self._problem, self.responses[number]
        policy = ControllerRules(problem, self._process, process, controller.plans, 0)
        rows = list(islice(policy.rules(), _ROWS + 1))
        return PolicyRisk(
            weight=weight,
            risk=self.by_state(risk, problem.sign),
            prior=self.by_state(prior),
            frequencies=policy.actions().frequencies,
            policy=rows[:_ROWS],
            policy_complete=len(rows) <= _ROWS,
        )


def admissible(problem: RepeatedDiagram, limit: int | None) -> AdmissiblePolicies:
    states = FirstStates(problem, "admissible")
    count = len(states.names)

    def best(block: Array, priors: Array) -> Plans:
        numbers = np.array([*map(states.respond, priors)])
        risks = np.array([states.responses[at].risk for at in numbers])
        return Plans(block, numbers, numbers[:, None], risks, priors)

    corners = best(np.zeros(count, dtype=np.intp), np.eye(count))
    finite = problem.periods is not None
    for same in ([ROUNDING] * (finite and states.exact)) + [problem.tolerance * _TOLERANCE_SHARE]:
        with suppress(IntractableError):
            plans = linear_support(best, corners, np.array([count]), same)[0]
            break
    else:
        hint = "'minimax' needs no list of them, and 'solve' gives the best for one prior"
        raise LimitError("the admissible policies are too many to list", problem.place, hint)
    plans = plans.take(np.lexsort(plans.alpha.T[::-1]))
    shown = zip(plans.option[:limit].tolist(), plans.belief, strict=False)
    return AdmissiblePolicies(
        problem=problem,
        objective=problem.objective,
        count=len(plans.block),
        complete=limit is None or limit >= len(plans.block),
        tolerance=None if same == ROUNDING and states.exact else problem.tolerance,
        rules=[states.policy_risk(number, prior) for number, prior in shown],
    )


def minimax(problem: RepeatedDiagram, regret: bool, pure: bool) -> MinimaxPolicies:
    if pure:
        hint = "the mixture's value bounds every pure policy; 'admissible' lists those to compare"
        raise ProblemError(
            "--pure does not apply: policies are too many to search", problem.place, hint
        )
    states = FirstStates(problem, "minimax")
    count = len(states.names)
    corners = [*map(states.respond, np.eye(count))]
    risks = np.array([one.risk for one in states.responses])
    target = risks.diagonal() * regret
    scale = np.abs(risks).max() or 1.0
    game = Game[int](np.full(count, scale), scale)
    game.set_target(target)
    game.add(risks, corners)

    def respond(prior: Array) -> tuple[Array, list[int]]:
        number = states.respond(prior / prior.sum())
        return states.responses[number].risk[None], [number]

    gap = (
        0.0
        if states.exact and problem.periods is not None
        else problem.tolerance * _TOLERANCE_SHARE
    )
    found = solve_game(respond, game, gap, rounds=range(_MOST_ROUNDS))
    check = states.responses[states.respond(found.prior)]
    lower = check.controller.bounds.item()
    value, bound = float((found.risk - target).max()), lower - float(found.prior @ target)
    proven = value - bound <= _PROVEN * scale and (states.exact or not regret)
    sign = 1 if regret else problem.sign
    return MinimaxPolicies(
        problem=problem,
        objective=problem.objective,
        criterion="regret" if regret else "risk",
        value=sign * value + 0.0,
        proven=bool(proven),
        bound=None if proven else sign * bound + 0.0,
        mixture=[
            states.policy_risk(number, states.responses[number].prior, weight)
            for number, weight in zip(found.rules, found.weights.tolist(), strict=True)
        ],
        risk=states.by_state(found.risk, problem.sign),
        regret=states.by_state(found.risk - risks.diagonal()),
        least_favorable_prior=states.by_state(found.prior),
    )
