"""The minimax rule for a bounded unknown, and the least favourable prior, found numerically."""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.decide.result import HIDDEN, Result
from bayesdec_cli.decide.sampling.contest import STATES, Contest
from bayesdec_cli.decide.sampling.result import Row
from bayesdec_cli.decide.sampling.search import Risks, search
from bayesdec_cli.decide.sampling.states import signal_of
from bayesdec_cli.decide.sampling.trial import Trial
from bayesdec_cli.decide.statistical.risk_set import by_state
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.parametric import Parametric

_ROUNDS = 5


@dataclass(kw_only=True)
class Component:
    weight: float
    policy: list[Row]


@dataclass(kw_only=True, eq=False)
class MinimaxRule(Result):
    """`value` is the rule's worst risk, and no rule's is better than `bound`."""

    view = "minimax_rule"
    analysis = "minimax"

    objective: str
    regret: bool
    pure: bool
    value: float
    bound: float
    unknown: str
    sample_size: int
    policy: list[Row]
    mixture: list[Component]
    risk: dict[str, float]
    least_favorable_prior: dict[str, float]
    remarks: list[str]
    statistic: str = field(metadata=HIDDEN)


def minimax(problem: Parametric, regret: bool, pure: bool) -> MinimaxRule:
    trial = Trial(problem, MinimaxRule.analysis)
    n = trial.n
    if n is None and problem.sampling is None:
        raise ProblemError("minimax needs a sample size", problem.place, "add sampling: {n: 20}")
    if n is None:
        n = _Sizes(trial, regret).best()
        trial.remarks.append("The size is the safest of the fixed sizes that were tried.")
    game = Contest(trial, n, regret, pure)
    shown = trial.states(STATES)
    at = distinct(np.append(shown, trial.turns(shown)))
    fine = distinct(np.append(at, trial.states(10 * STATES)))
    at = distinct(np.append(at, game.footholds(fine)))
    # Where the rule does worse between the states than at them, those places become states.
    for done in range(1, _ROUNDS + 1):
        answer = game.solve(at)
        risks = game.risk(answer, fine)
        worst = risks[np.searchsorted(fine, at)].max()
        peaks = (risks >= np.append(risks[1:], -np.inf)) & (risks >= np.append(-np.inf, risks[:-1]))
        missed = fine[peaks & (risks > worst + game.tolerance * abs(worst))]
        if done == _ROUNDS:
            break
        # A measurement's cells are cut finer while they keep the rule from its bound.
        coarse = not (game.discrete or game.estimate) and (
            worst - game.cost - game.bayes_risk(at, answer.prior) > game.tolerance / 10 * abs(worst)
        )
        if not ((coarse and game.refine(answer)) or len(missed)):
            break
        at = distinct(np.append(at, missed))
    bound = game.bayes_risk(at, answer.prior) + game.cost
    # The bound is the more exact of the two, and no rule does better.
    value = max(float(risks.max()), bound)
    if not trial.marginal.discrete and len(fine) > 2:
        low, high = fine[np.clip(risks.argmax() + np.array([-1, 1]), 0, len(fine) - 1)]
        value = max(value, float(game.risk(answer, np.linspace(low, high, 33)).max()))
    sign = 1 if regret else problem.sign
    likely = answer.prior > 1e-6
    mixture = [Component(weight=w, policy=list(game.rows(plan))) for w, plan in answer.mixture]
    return MinimaxRule(
        problem=problem,
        objective="minimize" if regret else problem.objective,
        regret=regret,
        pure=pure,
        value=sign * value + 0.0,
        bound=sign * bound + 0.0,
        unknown=trial.name,
        sample_size=game.n,
        policy=mixture[0].policy if len(mixture) == 1 else list(game.mixed_rows(answer.rule)),
        mixture=mixture,
        risk=by_state(shown, sign * risks[np.searchsorted(fine, shown)]),
        least_favorable_prior=by_state(
            at[likely], answer.prior[likely] / answer.prior[likely].sum()
        ),
        remarks=trial.remarks,
        statistic=trial.planner.setting.statistics[0].meaning,
    )


class _Sizes(Risks):
    """The game's value at each size, as the search for the best size asks for it."""

    def __init__(self, trial: Trial, regret: bool) -> None:
        super().__init__()
        self._trial, self._regret = trial, regret
        self._at = distinct(np.append(at := trial.states(STATES), trial.turns(at)))

    def _risk(self, n: int, fine: bool) -> float:
        return Contest(self._trial, n, self._regret, False).solve(self._at).floor

    def _informed(self, n: int) -> float:
        """The worst risk of one who knows the state, with the outcome at its mean."""
        bench, states = self._trial.bench, {self._trial.name: self._at}
        x = signal_of(bench.study.learner.outcome(states, n), len(self._at))[0]
        least = bench.least(self._at, n, x)
        return float(np.nanmax(least - self._regret * bench.least(self._at, 0, 0.0)))

    def best(self) -> int:
        """Sizes double while knowing the state, at their cost, would beat the best so far."""
        planner, least, most = self._trial.planner, self.risk(0), 1
        for n in distinct(np.minimum(2 ** np.arange(31), planner.most)).tolist():
            cost = float(planner.cost(n))
            if self._informed(n) + cost < least - 1e-7 * abs(least):
                least, most = min(least, self.risk(n) + cost), min(2 * n, planner.most)
        curve = search(self, planner.cost, most, planner.falling, thorough=False)
        gains = curve.totals[curve.best] < self.risk(0) - 1e-7 * abs(self.risk(0))
        return int(curve.sizes[curve.best]) if gains else 0
