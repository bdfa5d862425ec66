"""The minimax rule for a bounded unknown, by discretising the game against nature.

On a grid of theta, with a measurement's outcomes in cells and an estimate among candidates,
`finite_game` finds the rule d with the least worst risk, and the least favourable prior. Both are
then judged in the problem itself:

    Bayes risk of that prior  <=  minimax risk  <=  max over theta of R(theta, d)

(Berger, 1985, section 5.3). These are `bound` and `value`. The grid gains the states where the risk
peaks (the exchange method of semi-infinite programming), and the cells are cut where the action
changes, for at most six rounds; a gap may remain. The maximum is taken over a grid ten times as
fine, with both sides of every breakpoint of the loss, and is refined around its peak.

A normal mean under squared loss needs no bounds: see `unbounded_mean`.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.frequentist.finite_game import COLUMN_GAP, linear_game, quadratic_game
from bayesdec_cli.analyses.frequentist.problem import BESIDE, FrequentistProblem
from bayesdec_cli.analyses.frequentist.risk_functions import by_state
from bayesdec_cli.analyses.frequentist.unbounded_mean import UnboundedMean, unbounded_mean
from bayesdec_cli.analyses.sample_size.experiment import ParametricSolver
from bayesdec_cli.analyses.sample_size.grid import centre_and_spread, equally_likely, kinks
from bayesdec_cli.analyses.sample_size.operating_characteristic import round_steps
from bayesdec_cli.analyses.sample_size.optimal_size import Planner, search
from bayesdec_cli.analyses.sample_size.preposterior import BayesRisk, DecisionRegions, FixedPlan
from bayesdec_cli.analyses.sample_size.result import PlanRow
from bayesdec_cli.analyses.sample_size.terminal_loss import UNDEFINED_LOSS, vertex
from bayesdec_cli.core.arrays import Array, Values, between, distinct, logsumexp, to_digits
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.problem import ESTIMATE
from bayesdec_cli.model.result import HIDDEN, Result
from bayesdec_cli.numerics.quadrature import integrate
from bayesdec_cli.numerics.roots import find_peak

OUTCOMES = Limit("outcomes of a sample for minimax", 5_001)
CANDIDATE_OUTCOMES = Limit(
    "outcomes of a sample for minimax under a loss that is not quadratic", 301
)
_STATES = 100
# Games to solve while the grid and the cells are refined, and the share of the risk that is worth
# another: in general, and where the estimates are candidates.
_ROUNDS, _TOLERANCE, _CANDIDATE_TOLERANCE = 6, 1e-6, 1e-4
# Cells of a measurement. A quadratic game affords more, and one with candidates fewer.
_CELLS, _QUADRATIC_CELLS, _CANDIDATE_CELLS = 300, 1_200, 120
_CANDIDATES = 1_001
# A cell in which the action changes is cut into this many.
_PARTS = 16
# An estimate changes in every cell, so only its largest steps are cut, and into fewer parts.
_STEPS, _STEP_PARTS = 6, 4
# Cells and candidates are refined while they leave this share between the risk and its bound.
_GAP, _CANDIDATE_GAP = 1e-7, 2e-3
# A randomised estimator on cells is found to one part in so many of the gap that they last left.
_OF_GAP = 20
# The first panels of the integral that gives the bound.
_PANELS = 12
# States lie at most this many standard errors apart, if no more than so many states achieve that.
_SPACING, _MOST_STATES = 0.8, 500
# Under a concave loss the least favourable prior is a density, so each round doubles its states,
# only halves the gap, and takes ten times as long. Refinement stops once it has so many.
_WIDEST_SUPPORT = 300
# An outcome that is certain must not divide by zero.
_LEAST_SD = 1e-300
# A state's prior probability counts in the bound above the first of these, and is shown above the
# second.
_UNLIKELY, _SHOWN = 1e-12, 1e-6
# Chances below this change no risk, and their products are slow.
_NEGLIGIBLE = 1e-40
# Figures that differ by less than this share differ only by the linear program's rounding.
_ROUNDING = 1e-9
# A scaled loss is capped here, which still rules its choice out, to keep the program's digits.
_RUINOUS = 1e6
# A larger sample must lower the worst risk by this share, which the games resolve.
_GAIN = 1e-7


@dataclass(kw_only=True)
class WeightedPlan:
    weight: float
    policy: list[PlanRow]


@dataclass(kw_only=True, eq=False)
class MinimaxRule(Result):
    """`value` is the rule's worst risk, and no rule's is better than `bound`."""

    analysis = "minimax"

    objective: str
    regret: bool
    pure: bool
    value: float
    bound: float
    unknown: str
    sample_size: int
    policy: list[PlanRow]
    mixture: list[WeightedPlan]
    risk: dict[str, float]
    least_favorable_prior: dict[str, float]
    remarks: list[str]
    statistic: str = field(metadata=HIDDEN)


class GameSolution(NamedTuple):
    """`rule` is by outcome, as the games give it, and `mixture` the same as plans.

    `value` is the Bayes risk of `prior` in the discretised game, without the sample's cost.
    """

    rule: Array
    mixture: list[tuple[float, FixedPlan]]
    prior: Array
    value: float


def _changes(rule: Array) -> Array:
    """The outcomes after which a `rule` [choice, outcome] chooses otherwise."""
    return np.flatnonzero((np.abs(np.diff(rule, axis=1)) > _ROUNDING).any(axis=0))


class DiscretisedGame:
    """The game for a sample of `n`, as tables by state, outcome and choice.

    A measurement is taken to fall in one of the narrow cells between `edges`, with the middles `x`.
    """

    def __init__(self, frequentist: FrequentistProblem, n: int, regret: bool, pure: bool) -> None:
        problem, self.experiment = frequentist.problem, frequentist.planner.experiment
        if not np.isfinite(frequentist.support).all() and len(self.experiment.point_masses) < 2:
            hint = (
                "only the prior's range matters here: write it as uniform(low, high). "
                "A normal mean under squared loss needs no bounds"
            )
            message = f"minimax needs a bounded unknown, and {frequentist.name} is not"
            raise ProblemError(message, problem.model.prior[frequentist.name].place, hint)
        self.frequentist, self.n, self.regret, self.pure = frequentist, n, regret, pure
        self.preposterior = frequentist.operating.preposterior
        self.discrete = self.preposterior.discrete or not self.n
        self.cost = float(frequentist.planner.cost(self.n))
        self.actions = list(self.experiment.losses)
        self.estimate = problem.estimate
        self.quadratic = self.experiment.quadratic
        # Under any loss but a quadratic one, an estimate is one of finitely many candidates.
        among_candidates = self.estimate and not self.quadratic
        self.tolerance = _CANDIDATE_TOLERANCE if among_candidates else _TOLERANCE
        self.gap = COLUMN_GAP
        at = frequentist.states(_STATES)
        self.outcome = self._outcome(at)
        marks = self.preposterior.updater.landmarks(n, equally_likely(frequentist.name, at))
        if self.discrete:
            limit = CANDIDATE_OUTCOMES if among_candidates else OUTCOMES
            limit.check(np.ptp(marks) + 1, problem.place, "use a smaller sample")
            self.x = np.arange(marks[0], marks[-1] + 1)
            self.edges = np.append(self.x[0] - 1, self.x)
        else:
            # Between marks that differ only by rounding, a cell's probability would be noise.
            marks = marks[np.diff(marks, prepend=-np.inf) > _ROUNDING * np.ptp(marks)]
            cells = (
                _QUADRATIC_CELLS
                if self.quadratic
                else _CANDIDATE_CELLS
                if among_candidates
                else _CELLS
            )
            self.edges = between(marks, max(int(cells // len(marks)), 1))
            self.x = (self.edges[1:] + self.edges[:-1]) / 2
        if self.estimate:
            targets = self.experiment.evaluate(self.estimate.of, {frequentist.name: at})
            self.choices: Array = np.linspace(*self._range(at, targets), _CANDIDATES)
            if frequentist.marginal.discrete and among_candidates:
                # Under zero-one loss, only the unknown's own values can hit it.
                self.choices = distinct(
                    np.append(targets, self.choices if self.estimate.loss else [])
                )
        else:
            self.choices = np.arange(len(self.actions))

    def _range(self, at: Array, targets: Array) -> tuple[float, float]:
        """Of the estimates worth trying: a loss may favour one beyond every true value."""
        ends = np.array([targets.min(), targets.max()])
        if self.quadratic or not (self.estimate and self.estimate.loss):
            return ends[0], ends[1]
        steps = np.append(0, np.ptp(ends) * 2.0 ** np.arange(-6, 20))
        tried = ends + steps[:, None] * [-1, 1]
        with np.errstate(all="ignore"):
            losses = self.loss(tried[..., None], at, self.x[[len(self.x) // 2]])
        # Each end goes one step past the last at which some state's loss still falls.
        finite = np.isfinite(losses[1:]).all(axis=-1)
        falls = np.asarray((np.diff(losses, axis=0) < 0).any(axis=-1) & finite)
        last = [np.flatnonzero(side).max(initial=-2) + 2 for side in falls[:-1].T]
        low, high = tried[last, [0, 1]]
        return low, high

    def refine(self, answer: GameSolution, at: Array) -> bool:
        """Cut the cells where the choice changes most, and make the loss's kinks candidates.

        False where there is nothing finer to try.
        """
        if self.quadratic:
            return False
        before = len(self.edges) + len(self.choices)
        # A randomised estimator mixes in every cell, and gains next to nothing from more.
        if not self.discrete and len(answer.mixture) == 1:
            changes, parts = _changes(answer.rule), _PARTS
            if self.estimate:
                density = self._outcome(at)
                chances = np.diff(density.cdf(self.edges[:, None]) @ answer.prior)
                steps = np.abs(np.diff(self.choices @ answer.rule)) * (chances[1:] + chances[:-1])
                changes, parts = np.argsort(-steps)[:_STEPS], _STEP_PARTS
            cells = distinct(np.append(changes, changes + 1))
            widths = np.diff(self.edges)[cells, None] * np.arange(1, parts) / parts
            self.edges = distinct(np.append(self.edges, self.edges[cells, None] + widths))
            self.x = (self.edges[1:] + self.edges[:-1]) / 2
        if self.estimate and self.estimate.loss:
            self.choices = distinct(np.append(self.choices, self._kinks(at[answer.prior > _SHOWN])))
        return len(self.edges) + len(self.choices) > before

    def bayes_risk(self, at: Array, prior: Array) -> float:
        """Of a `prior` on the states `at`, with outcomes and estimates as the problem has them.

        No rule's worst risk is less. That of the game on cells and candidates may be more.
        """
        likely = prior > _UNLIKELY
        at, prior = at[likely], prior[likely] / prior[likely].sum()
        outcome = self._outcome(at)

        def terms(x: Array) -> tuple[Array, Array]:
            logs = outcome.logpdf(x.reshape(-1, 1)) + np.log(prior)
            total = logsumexp(logs, axis=1)
            posterior = np.exp(logs - np.where(total > -np.inf, total, 0)[:, None])
            least = self._least(at, posterior, x.reshape(-1, 1))
            return total.reshape(x.shape), least.reshape(1, *x.shape)

        if self.discrete:
            logs, (least,) = terms(self.x)
            return float(np.exp(logs) @ least / np.exp(logs).sum())

        def integrand(x: Array, _: Array) -> tuple[Array, Array]:
            logs, least = terms(x)
            return logs, np.concatenate([np.ones(least.shape), least])

        edges = np.append(self.edges[: -1 : len(self.edges) // _PANELS + 1], self.edges[-1])
        rtol = self.tolerance / (10 if self.estimate and not self.quadratic else 1_000)
        mass, risk = integrate(integrand, edges[:, None], rtol)[1][:, 0]
        return float((risk - rtol * abs(risk)) / mass)

    def _kinks(self, at: Array) -> Array:
        """The estimates at which the loss turns or jumps in the states `at`."""
        assert self.estimate is not None
        loss, rows = self.experiment.losses[""], {self.frequentist.name: at[:, None]}
        found = kinks(loss, ESTIMATE, rows, self.choices, self.experiment.evaluate)
        return np.concatenate([at[:0], *(estimates for *_, estimates in found)])

    def breakpoints(self, answer: GameSolution, fine: Array) -> Array:
        """States beside and between those where the loss of an estimate in use turns or jumps.

        An estimator with finitely many values can be at its worst there, however `fine` the grid.
        """
        stepped = self.discrete or len(answer.mixture) > 1
        isolated = self.frequentist.marginal.discrete or len(fine) < 3
        if not (self.estimate and stepped) or self.quadratic or isolated:
            return fine[:0]
        estimates = distinct(np.ravel([plan.choose(self.x) for _, plan in answer.mixture]))
        # The estimates are round numbers, and `kinks` misses a root that lies on an edge.
        edges = np.concatenate([fine[:1], fine[:-1] + np.diff(fine) / np.pi, fine[-1:]])
        loss, evaluate = self.experiment.losses[""], self.experiment.evaluate
        roots = kinks(loss, self.frequentist.name, {ESTIMATE: estimates[:, None]}, edges, evaluate)
        at = distinct(to_digits(np.concatenate([fine[[0, -1]], *(root for *_, root in roots)])))
        beside = BESIDE * np.ptp(fine)
        found = np.concatenate([at - beside, at + beside, (at[1:] + at[:-1]) / 2])
        return found[(found > fine[0]) & (found < fine[-1])]

    def _least(self, at: Array, posterior: Array, x: Array) -> Array:
        """The least expected loss for each outcome in `x` [outcome, 1], by `posterior` on `at`."""
        named = OUTCOME in self.experiment.named

        def expected(choices: Array) -> Array:
            losses = np.nan_to_num(
                self.loss(choices[..., None], at, x if named else x[0]),
                nan=UNDEFINED_LOSS,
                posinf=UNDEFINED_LOSS,
            )
            return np.asarray(np.einsum("...xs,xs->...x", losses, posterior, optimize=True))

        if self.quadratic:
            some = self.choices[[0, len(self.choices) // 2, -1], None]
            return expected(vertex(some, expected(some))[0])
        if not (self.estimate and self.estimate.loss):
            return np.asarray(expected(self.choices[:, None]).min(axis=0))
        # The least lies at a kink of the loss, beside a jump, or between two candidates.
        beside = _ROUNDING / 10 * np.ptp(self.choices)
        kinked = self._kinks(at) + beside * np.array([[-1], [0], [1]])
        choices = distinct(np.append(self.choices, kinked))
        losses = expected(choices[:, None])
        best = losses.argmin(axis=0)
        low, high = choices[np.clip([best - 1, best + 1], 0, len(choices) - 1)]
        between_them = find_peak(lambda choice: -expected(choice), low, high, rounds=2)
        return np.asarray(np.minimum(losses.min(axis=0), expected(between_them)))

    def resolving_states(self, at: Array) -> Array:
        """Of `at`, states less than a standard error apart, where the usual ones are not."""
        centre, spread = centre_and_spread(self._outcome(at), len(at))
        apart = np.cumsum(np.abs(np.diff(centre)) / np.maximum(spread[1:] + spread[:-1], _LEAST_SD))
        found = at[1:][np.diff(2 * apart // _SPACING, prepend=0) > 0]
        return found if self.quadratic and _STATES < len(found) < _MOST_STATES else at[:0]

    def loss(self, choices: Array, at: Array, x: Array) -> Array:
        known: Values = {self.frequentist.name: at, SIZE: float(self.n), OUTCOME: x}
        return self.preposterior.terminal(1).loss(choices, known) - self._least_in_state(at)

    def _least_in_state(self, at: Array) -> Array | float:
        """The loss of acting at once on a known state, from which regret is measured."""
        return self.frequentist.operating.least(at, 0, 0.0) if self.regret else 0.0

    def _outcome(self, at: Array) -> Distribution:
        return self.preposterior.updater.outcome({self.frequentist.name: at}, self.n)

    def _chances(self, at: Array) -> Array:
        """Of each count or cell, as [state, outcome]."""
        outcome = self._outcome(at[:, None])
        p = outcome.pdf(self.x) if self.discrete else np.diff(outcome.cdf(self.edges), axis=-1)
        p = np.broadcast_to(p / p.sum(axis=-1, keepdims=True), (len(at), len(self.x)))
        return np.where(p > _NEGLIGIBLE, p, 0.0)

    def risk(self, answer: GameSolution, at: Array) -> Array:
        """Of the rule in the problem itself, cost included, in the states `at`."""
        if self.estimate and isinstance(answer.mixture[0][1].choose, DecisionRegions):
            # Such an estimator is constant in each cell, so its risk is a sum over them.
            choice, cell = np.nonzero(answer.rule)
            losses = self.loss(self.choices[choice], at[:, None], self.x[cell])
            return np.asarray(
                (self._chances(at)[:, cell] * losses) @ answer.rule[choice, cell] + self.cost
            )
        performance = self.frequentist.operating.performance
        risks = (weight * performance(plan, at).risk for weight, plan in answer.mixture)
        return np.asarray(sum(risks) - self._least_in_state(at))

    def solve(self, at: Array) -> GameSolution:
        """The minimax rule and the least favourable prior on the states `at`."""
        column, p = at[:, None], self._chances(at)
        some = self.choices[[0, len(self.choices) // 2, -1]]
        if self.quadratic:
            return self._solve_quadratic(at, p, some)
        low, middle, high = (self.loss(choice, column, self.x) for choice in some)
        # A common level would use up the digits that the program has.
        level = np.minimum(np.minimum(low, middle), high).min(axis=1).max()
        scale = max(np.abs(part - level).max() for part in (low, middle, high)) or 1.0
        named = OUTCOME in self.experiment.named
        x = self.x if named else self.x[:1]
        table = self.loss(self.choices[:, None, None], column, x) + np.zeros((len(at), len(x)))
        table = np.minimum((table - level) / scale, _RUINOUS)

        def weigh(prior: Array) -> Array:
            joint = prior[:, None] * p
            return np.asarray((table * joint).sum(axis=1) if named else table[..., 0] @ joint)

        pure = self.pure and self.discrete and not self.estimate
        rule, prior, value = linear_game(
            p, lambda c, x: table[c, :, x * named].T, weigh, pure, self.gap
        )
        return GameSolution(rule, self._mixture(rule, p, column), prior, value * scale + level)

    def _solve_quadratic(self, at: Array, p: Array, some: Array) -> GameSolution:
        """`some` are three estimates at equal steps, whose losses settle a quadratic one."""
        state, outcome = likely = np.nonzero(p)
        chances, at, x = p[likely], at[state], self.x[outcome]
        low, middle, high = (self.loss(choice, at, x) for choice in some)
        unit = np.median(np.abs(low + high) / 2) or np.abs(middle).max() or 1.0

        def risks_of(u: Array) -> Array:
            losses = self.loss(some[1] + u[outcome] * (some[2] - some[1]), at, x)
            return np.bincount(state, chances * losses) / unit

        terms = np.zeros((2, *p.shape))
        terms[:, state, outcome] = chances / unit * [(low + high) / 2 - middle, (high - low) / 2]
        u, prior, value = quadratic_game(terms[0], terms[1], risks_of)
        estimates = some[1] + u * (some[2] - some[1])
        return GameSolution(estimates, [(1.0, self._estimator(estimates))], prior, value * unit)

    def _estimator(self, estimates: Array) -> FixedPlan:
        return FixedPlan.through(self.n, self.x, estimates, costly=not self.discrete)

    def _mixture(self, rule: Array, p: Array, at: Array) -> list[tuple[float, FixedPlan]]:
        """Pure rules that make up a randomised one: one draw decides for every outcome."""
        below = np.cumsum(rule, axis=0)
        if not self.discrete and not self.estimate:
            return [(1.0, FixedPlan(self.n, self._split(rule)))]
        if self.estimate:
            # Under a convex loss the mean of the estimates is at least as good.
            mean = self.choices @ rule
            used = np.flatnonzero(rule.any(axis=1))
            mixed = sum(rule[c] * self.loss(self.choices[c], at, self.x) for c in used)
            worst = [
                (p * losses).sum(axis=1).max() for losses in (self.loss(mean, at, self.x), mixed)
            ]
            if worst[0] <= worst[1] + _ROUNDING * abs(worst[1]):
                return [(1.0, self._estimator(mean))]
            if self.pure:
                message = "--pure needs a loss that is convex in the estimate"
                raise ProblemError(message, self.estimate.place)
        levels, found = distinct(np.round(np.append(below[:-1], [0, 1]), 9)), []
        for low, high in pairwise(levels.tolist()):
            chosen = self.choices[(below < (low + high) / 2).sum(axis=0)]
            regions = DecisionRegions.of(self.edges[1:], chosen)
            found.append((high - low, FixedPlan(self.n, regions)))
        return found

    def _split(self, rule: Array) -> DecisionRegions:
        """A cell in which actions are mixed is shared out among them."""
        ends, actions = [], [int(rule[:, 0].argmax())]
        for cell, shares in enumerate(rule.T):
            passed = 0.0
            for action in sorted(np.flatnonzero(shares).tolist(), key=lambda a: a != actions[-1]):
                if action != actions[-1]:
                    ends.append(np.interp(passed, [0, 1], self.edges[cell : cell + 2]))
                    actions.append(action)
                passed += shares[action]
        return DecisionRegions(np.array(ends), np.array(actions))

    def rows(self, plan: FixedPlan) -> Iterator[PlanRow]:
        outcome, x = self.outcome, self.x.astype(int)
        if isinstance(regions := plan.choose, DecisionRegions) and not self.estimate:
            for action, span in zip(
                regions.actions, regions.spans(outcome.support, self.discrete), strict=True
            ):
                yield PlanRow(ranges={OUTCOME: span}, choose=self.actions[action])
            return
        if not self.discrete:
            x = round_steps(outcome.quantile(0.02).min(), outcome.quantile(0.98).max(), 24, False)
        for seen, estimate in zip(x.tolist(), plan.choose(x).tolist(), strict=True):
            yield PlanRow(ranges={OUTCOME: [seen, seen]}, estimate=estimate)

    def mixed_rows(self, rule: Array) -> Iterator[PlanRow]:
        changes = _changes(rule)
        regions = DecisionRegions(self.edges[changes + 1], np.append(changes, -1))
        for at, span in zip(
            regions.actions, regions.spans(self.outcome.support, self.discrete), strict=True
        ):
            for choice in np.flatnonzero(rule[:, at]):
                row = PlanRow(ranges={OUTCOME: span}, weight=float(rule[choice, at]))
                if self.estimate:
                    row.estimate = float(self.choices[choice])
                else:
                    row.choose = self.actions[choice]
                yield row


def minimax(model: ParametricSolver, regret: bool, pure: bool) -> MinimaxRule:
    problem = model.problem
    frequentist = FrequentistProblem(model, MinimaxRule.analysis)
    n = frequentist.n
    if n is None and problem.sampling is None:
        raise ProblemError("minimax needs a sample size", problem.place, "add sampling: {n: 20}")
    if (mean := unbounded_mean(frequentist)) is not None:
        return _by_the_mean(frequentist, mean, regret, pure)
    if n is None:
        n = _GameValues(frequentist, regret).best()
        frequentist.remarks.append("The size is the safest of the fixed sizes that were tried.")
    game = DiscretisedGame(frequentist, n, regret, pure)
    shown = frequentist.states(_STATES)
    at = distinct(np.append(shown, frequentist.breakpoints(shown)))
    fine = distinct(np.append(at, frequentist.states(10 * _STATES)))
    at = distinct(np.append(at, game.resolving_states(fine)))
    (game, answer, fine, risks), (bound, at, prior) = _refined(game, at, fine)
    # The bound is the more exact of the two, and no rule does better.
    value = max(float(risks.max()), bound)
    if not frequentist.marginal.discrete and len(fine) > 2:
        low, high = fine[np.clip(risks.argmax() + np.array([-1, 1]), 0, len(fine) - 1)]
        value = max(value, float(game.risk(answer, np.linspace(low, high, 33)).max()))
    sign = 1 if regret else problem.sign
    likely = prior > _SHOWN
    mixture = [WeightedPlan(weight=w, policy=list(game.rows(plan))) for w, plan in answer.mixture]
    return MinimaxRule(
        problem=problem,
        objective="minimize" if regret else problem.objective,
        regret=regret,
        pure=pure,
        value=sign * value + 0.0,
        bound=sign * bound + 0.0,
        unknown=frequentist.name,
        sample_size=game.n,
        policy=mixture[0].policy if len(mixture) == 1 else list(game.mixed_rows(answer.rule)),
        mixture=mixture,
        risk=by_state(shown, sign * risks[np.searchsorted(fine, shown)]),
        least_favorable_prior=by_state(at[likely], prior[likely] / prior[likely].sum()),
        remarks=frequentist.remarks,
        statistic=frequentist.planner.experiment.statistics[0].meaning,
    )


def _by_the_mean(
    frequentist: FrequentistProblem, mean: UnboundedMean, regret: bool, pure: bool
) -> MinimaxRule:
    experiment = frequentist.planner.experiment
    planner = Planner(experiment, np.inf, mean)
    n = planner.best().n if frequentist.n is None else frequentist.n
    if not n:
        message = f"without a sample, no estimate has a finite worst risk over {frequentist.name}"
        raise ProblemError(message, planner.sampling.place)
    at, extra = frequentist.states(_STATES), float(planner.cost(n)) - regret * mean.least
    outcome = experiment.outcome(0, {frequentist.name: at}, n)
    x = round_steps(outcome.quantile(0.02).min(), outcome.quantile(0.98).max(), 12, False)
    rows = [
        PlanRow(ranges={OUTCOME: [seen, seen]}, estimate=estimate)
        for seen, estimate in zip(x.tolist(), mean.estimate(n, x).tolist(), strict=True)
    ]
    return MinimaxRule(
        problem=frequentist.problem,
        objective="minimize",
        regret=regret,
        pure=pure,
        value=mean.risk(n) + extra,
        bound=mean.risk(n) + extra,
        unknown=frequentist.name,
        sample_size=n,
        policy=rows,
        mixture=[WeightedPlan(weight=1.0, policy=rows)],
        risk=by_state(at, mean.risks_at(n, at) + extra),
        least_favorable_prior={},
        remarks=[*frequentist.remarks, "No rule, mixed or pure, can guarantee less."],
        statistic=experiment.statistics[0].meaning,
    )


def _refined(
    game: DiscretisedGame, at: Array, fine: Array
) -> tuple[tuple[DiscretisedGame, GameSolution, Array, Array], tuple[float, Array, Array]]:
    """The safest rule and the least favourable prior over rounds of refinement.

    The rule comes with its game, the `fine` grid with the rule's own breakpoints, and its risks
    there. The prior comes with its Bayes risk and its states, which start as `at`.
    """
    rules, priors = [], []
    for left in reversed(range(_ROUNDS)):
        answer = game.solve(at)
        grid = distinct(np.append(fine, game.breakpoints(answer, fine)))
        risks, bound = game.risk(answer, grid), game.bayes_risk(at, answer.prior) + game.cost
        rules.append((copy(game), answer, grid, risks))
        priors.append((bound, at, answer.prior))
        randomised = game.estimate and len(answer.mixture) > 1
        if randomised and np.count_nonzero(answer.prior > _SHOWN) > _WIDEST_SUPPORT:
            break
        # Where the rule does worse between the states than at them, those places become states.
        risks = risks[np.searchsorted(grid, fine)]
        worst = risks[np.searchsorted(fine, at)].max()
        peaks = (risks >= np.append(risks[1:], -np.inf)) & (risks >= np.append(-np.inf, risks[:-1]))
        missed = fine[peaks & (risks > worst + game.tolerance * abs(worst))]
        # A rule that jumps at the states' own kinks is unsafe between them, so those come last.
        waits = randomised and len(missed) and left > 1
        loose = worst - bound > (_CANDIDATE_GAP if game.estimate else _GAP) * abs(worst)
        if not ((loose and not waits and game.refine(answer, at)) or len(missed)):
            break
        if randomised and not game.discrete:
            game.gap = max(game.gap, (risks.max() - bound) / abs(bound or 1.0) / _OF_GAP)
        at = distinct(np.append(at, missed))
    return min(rules, key=lambda rule: rule[3].max()), max(priors, key=lambda prior: prior[0])


class _GameValues(BayesRisk):
    """The game's value at each size, as the search for the best size asks for it."""

    def __init__(self, frequentist: FrequentistProblem, regret: bool) -> None:
        super().__init__()
        self._frequentist, self._regret = frequentist, regret
        at = frequentist.states(_STATES)
        self._at = distinct(np.append(at, frequentist.breakpoints(at)))

    def _risk(self, n: int, fine: bool) -> float:
        return DiscretisedGame(self._frequentist, n, self._regret, False).solve(self._at).value

    def _informed(self, n: int) -> float:
        """The worst risk of one who knows the state, with the outcome at its mean."""
        operating, states = self._frequentist.operating, {self._frequentist.name: self._at}
        x = centre_and_spread(operating.preposterior.updater.outcome(states, n), len(self._at))[0]
        least = operating.least(self._at, n, x)
        return float(np.nanmax(least - self._regret * operating.least(self._at, 0, 0.0)))

    def best(self) -> int:
        """Sizes double while knowing the state, at their cost, would beat the best so far."""
        planner, least, most = self._frequentist.planner, self.risk(0), 1
        for n in distinct(np.minimum(2 ** np.arange(31), planner.most)).tolist():
            cost = float(planner.cost(n))
            if self._informed(n) + cost < least - _GAIN * abs(least):
                least, most = min(least, self.risk(n) + cost), min(2 * n, planner.most)
        curve = search(self, planner.cost, most, planner.monotone, thorough=False)
        gains = curve.totals[curve.best] < self.risk(0) - _GAIN * abs(self.risk(0))
        return int(curve.sizes[curve.best]) if gains else 0
