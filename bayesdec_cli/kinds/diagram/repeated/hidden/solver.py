"""The solver of a POMDP, which tries the exact methods and then point-based value iteration.

Each case of the parameters is solved alone, and has its own controller. So a policy is held as the
parameter values that it was made for, with its first choice. The one policy for many cases is the
best at their mean values, which need not be the best on average.
"""

from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import note
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    FiniteStateController,
    alpha_vectors,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import (
    IntractableError,
    by_linear_support,
    by_reachable_beliefs,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Pomdp, PomdpBuilder
from bayesdec_cli.kinds.diagram.repeated.paths import FollowedPolicy
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess
from bayesdec_cli.kinds.diagram.repeated.solver import Description, RepeatedSolver
from bayesdec_cli.model.parts import UNDISCOUNTED
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.choice import MADE_FOR, Chooser, Policy
from bayesdec_cli.policy.model import Evaluation

# The key of the first choice in a policy.
_FIRST = "first"
# The numbers in all the beliefs that may be listed: at any horizon, and at up to so many periods.
_FEW_BELIEFS, _MANY_BELIEFS, _SHORT = 100_000, 40_000_000, 3
# So many controllers are remembered, for the analyses that come back to them.
_CACHED_CONTROLLERS = 256
# Values of a parameter give the same states if they agree to this share.
_SAME_VALUE = 1e-12


def best_controller(pomdp: Pomdp, tolerance: float, quick: bool = False) -> FiniteStateController:
    """Exact if that is tractable. If `quick`, bounds are not narrowed beyond the `tolerance`."""
    if pomdp.loop is None:
        with suppress(IntractableError):
            return by_reachable_beliefs(pomdp, _FEW_BELIEFS)
        with suppress(IntractableError):
            return by_linear_support(pomdp)
        with suppress(IntractableError):
            return by_reachable_beliefs(pomdp, _MANY_BELIEFS if pomdp.periods <= _SHORT else 0)
    from bayesdec_cli.kinds.diagram.repeated.hidden.point_based import SMALL_WORK, point_based

    return point_based(pomdp, tolerance, 0 if quick else SMALL_WORK)


class HiddenSolver(RepeatedSolver):
    @cached_property
    def _controllers(self) -> dict[Hashable, FiniteStateController]:
        """The latest to be used comes last."""
        return {}

    def _controller(
        self, builder: PomdpBuilder, case: int, made_for: Array, quick: bool = False
    ) -> FiniteStateController:
        """The best in one case, whose parameters are `made_for`."""
        known, key = self.origin._controllers, (made_for.tobytes(), builder.signature)
        found = known.pop(key, None)
        known[key] = found or best_controller(builder.case(case), self.problem.tolerance, quick)
        if len(known) > _CACHED_CONTROLLERS:
            del known[next(iter(known))]
        return known[key]

    @cached_property
    def _parameters(self) -> list[str]:
        known = self.origin.problem.parameters.resolve()
        return [name for name in self.origin.problem.parameters.declared if name in known]

    def _table(self, values: Values, count: int) -> Array:
        """[parameter, case]."""
        rows = [np.broadcast_to(values[name], count) for name in self._parameters]
        return np.array(rows).reshape(-1, count)

    def _with_case(self, values: Values, count: int, made_for: Array) -> DiagramProcess | None:
        """The process of the cases, and last of one that a policy was `made_for`.

        None if that has other states.
        """
        found = dict(values)
        for name, other in zip(self._parameters, made_for.tolist(), strict=True):
            if name in self.problem.shaped_by:
                if not np.isclose(values[name], other, rtol=_SAME_VALUE, atol=0):
                    return None
            elif np.any(values[name] != other):
                found[name] = np.append(np.broadcast_to(values[name], count), other)
            else:
                found[name] = other
        return self.process(found) if found else self.base

    def evaluate_alike(
        self, values: Values, count: int, chooser: Chooser, is_base: bool
    ) -> Evaluation:
        made_for, table = chooser.follows.get(MADE_FOR), self._table(values, count)
        if made_for is None and chooser.pooled:
            made_for = table.mean(axis=1, keepdims=True)
        chooser.forgot |= chooser.pooled and bool(np.ptp(table, axis=1).any())
        wider = None if made_for is None else self._with_case(values, count, made_for[:, 0])
        process = wider or (self.base if is_base else self.process(values))
        builder, followed, gap = PomdpBuilder(process), None, 0.0
        if wider and made_for is not None:
            followed = self._controller(builder, -1, made_for[:, 0])
        names = self.problem.channels
        names = [n for n in names if process.loop is None or not n.startswith(UNDISCOUNTED)]
        discounted = np.array([not name.startswith(UNDISCOUNTED) for name in names])
        losses = np.full((len(self.options(process)), count), np.inf)
        means = np.zeros((len(names), *losses.shape))
        for case in track(range(count), "Solving each case") if count > 1 else [0]:
            controller = followed or self._controller(builder, case, table[:, case], count > 1)
            rows, plans = controller.options if process.decides else [0], controller.plans
            losses[rows, case], gap = controller.losses, max(gap, controller.gap)
            if followed and np.any(table[:, [case]] != made_for):
                losses[rows, case] = alpha_vectors(builder.case(case), plans)[0][:, 0, 0]
            if names:
                amounts = builder.amounts(case, names)
                totals = alpha_vectors(builder.case(case), plans, amounts, discounted)[0]
                means[:, rows, case] = totals[..., 0].T
        if gap > self.problem.tolerance and count > 1:
            note("some cases were not solved to the tolerance; 'solve --set' gives one's gap")
        choice, outcomes = chooser.choose(_FIRST, losses), dict(zip(names, means, strict=True))
        chooser.made[MADE_FOR] = table if made_for is None else made_for
        return self.evaluation(process, count, losses, choice, outcomes)

    def describe(self, chooser: Chooser, brief: bool) -> Description:
        from bayesdec_cli.kinds.diagram.repeated.hidden.rules import ControllerRules

        problem, values = self.problem, self.problem.parameters.resolve()
        evaluation, own = self.evaluate({}, chooser), self._table(values, 1)[:, 0]
        wider = (
            self._with_case(values, 1, chooser.made[MADE_FOR][:, 0]) if chooser.follows else None
        )
        made_for = chooser.made[MADE_FOR][:, 0] if wider else own
        builder, foreign = PomdpBuilder(wider or self.base), (made_for != own).any()
        best = controller = self._controller(builder, -1, made_for)
        options = controller.options if builder.process.decides else np.zeros(1, dtype=np.intp)
        pomdp, start = builder.case(0), int(np.argmax(options == evaluation.choice))
        rules = ControllerRules(problem, builder.process, pomdp, controller.plans, start)
        horizon = self.horizon("hidden")
        if foreign and not brief:
            best = self._controller(PomdpBuilder(self.base), 0, own)
        if foreign or not best.exact:
            bounds = (problem.sign * best.bounds + 0.0).tolist()
            horizon.optimum = "bounded"
            horizon.bound = problem.sign * float(best.bounds.min()) + 0.0
            if pomdp.decides:
                names = (evaluation.options[at] for at in options)
                horizon.option_bounds = dict(zip(names, bounds, strict=True))
            horizon.gap = None if foreign else best.gap
        parts: list[Part] = [horizon, rules.responses(), rules.actions()]
        follower = _follower(builder.process, pomdp, controller, start)
        return Description(evaluation, rules.rules(), parts, follower, evaluation.loss.item())

    def follower(self, values: Values, count: int, policy: Policy) -> FollowedPolicy:
        made_for = policy[MADE_FOR][:, 0]
        builder = PomdpBuilder(self._with_case(values, count, made_for) or self.process(values))
        controller = self._controller(builder, -1, made_for)
        start = np.argmax(controller.options == policy[_FIRST]) if builder.process.decides else 0
        return _follower(builder.process, builder.case(0), controller, int(start))


def _follower(
    process: DiagramProcess, pomdp: Pomdp, controller: FiniteStateController, start: int
) -> FollowedPolicy:
    def choose(before: int, t: int, states: Array, memory: Array) -> tuple[Array, Array]:
        epoch, plans = pomdp.epochs[before], controller.plans[before]
        offered = epoch.observations[plans.block[memory], plans.option[memory]]
        slots = (offered == epoch.after.observation[states][:, None]).argmax(axis=1)
        memory = plans.next[memory, slots]
        return controller.plans[t].option[memory], memory

    return FollowedPolicy(process, choose, start)
