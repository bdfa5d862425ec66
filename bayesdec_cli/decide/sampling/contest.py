"""A sample of one size as a table for `games`, and the answer from there as plans and rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.behaviour import round_steps
from bayesdec_cli.decide.sampling.candidates import vertex
from bayesdec_cli.decide.sampling.games import linear_game, quadratic_game
from bayesdec_cli.decide.sampling.plans import Plan, Runs
from bayesdec_cli.decide.sampling.result import Row
from bayesdec_cli.decide.sampling.states import evenly, kinks, signal_of
from bayesdec_cli.decide.sampling.trial import Trial
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.numerics import find_peak, integrate, log_sum
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import ESTIMATE

OUTCOMES = Limit("outcomes of a sample for minimax", 5_001)
ROUGH_OUTCOMES = Limit("outcomes of a sample for minimax under a loss that is not quadratic", 301)
STATES = 100
_CELLS = 300
_CANDIDATES = 1_001
_PARTS = 16
_PANELS = 12
_UNLIKELY = 1e-12


class Answer(NamedTuple):
    """`rule` is by outcome, as the games give it, and `mixture` the same as plans."""

    rule: Array
    mixture: list[tuple[float, Plan]]
    prior: Array
    floor: float


class Contest:
    """A measurement is taken to fall in one of many narrow cells, with the middles `x`."""

    def __init__(self, trial: Trial, n: int, regret: bool, pure: bool) -> None:
        problem, self.setting = trial.problem, trial.planner.setting
        if not np.isfinite(trial.support).all() and len(self.setting.spikes) < 2:
            hint = "only the prior's range matters here: write it as uniform(low, high)"
            message = f"minimax needs a bounded unknown, and {trial.name} is not"
            raise ProblemError(message, problem.model.prior[trial.name].place, hint)
        self.trial, self.n, self.regret, self.pure = trial, n, regret, pure
        self.study = trial.bench.study
        self.discrete = self.study.discrete or not self.n
        self.cost = float(trial.planner.cost(self.n))
        self.actions = list(self.setting.losses)
        self.estimate = problem.estimate
        self.quadratic = self.setting.quadratic
        rough = self.estimate and not self.quadratic
        self.tolerance = 1e-4 if rough else 1e-6
        at = trial.states(STATES)
        self.outcome = self.study.learner.outcome({trial.name: at}, n)
        marks = self.study.learner.marks(n, evenly(trial.name, at))
        if self.discrete:
            limit = ROUGH_OUTCOMES if rough else OUTCOMES
            limit.check(np.ptp(marks) + 1, problem.place, "use a smaller sample")
            self.x = np.arange(marks[0], marks[-1] + 1)
            self.edges = np.append(self.x[0] - 1, self.x)
        else:
            # Between marks that differ only by rounding, a cell's probability would be noise.
            marks = marks[np.diff(marks, prepend=-np.inf) > 1e-9 * np.ptp(marks)]
            cells = _CELLS * (4 if self.quadratic else 1 if not self.estimate else 0.4)
            self.edges = between(marks, max(int(cells // len(marks)), 1))
            self.x = (self.edges[1:] + self.edges[:-1]) / 2
        if self.estimate:
            targets = self.setting.evaluate(self.estimate.of, {trial.name: at})
            self.choices = np.linspace(*self._range(at, targets), _CANDIDATES)
            if trial.marginal.discrete and rough:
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
            losses = self.loss(tried[..., None], at, np.mean(self.x))
        # Each end goes one step past the last at which some state's loss still falls.
        falls = (np.diff(losses, axis=0) < 0).any(axis=-1) & np.isfinite(losses[1:]).all(axis=-1)
        last = [np.flatnonzero(side).max(initial=-2) + 2 for side in falls[:-1].T]
        low, high = tried[last, [0, 1]]
        return low, high

    def refine(self, answer: Answer) -> bool:
        """Cut up the cells about each change of action. False where there are none to cut."""
        if self.discrete or self.estimate:
            return False
        changes = np.flatnonzero((np.abs(np.diff(answer.rule, axis=1)) > 1e-9).any(axis=0))
        cells = distinct(np.append(changes, changes + 1))
        shares = np.arange(1, _PARTS) / _PARTS
        inner = self.edges[cells, None] + np.diff(self.edges)[cells, None] * shares
        self.edges = distinct(np.append(self.edges, inner))
        self.x = (self.edges[1:] + self.edges[:-1]) / 2
        return len(cells) > 0

    def bayes_risk(self, at: Array, prior: Array) -> float:
        """Of a `prior` on the states `at`, with outcomes and estimates as the problem has them.

        No rule's worst risk is less. That of the game on cells and candidates may be more.
        """
        likely = prior > _UNLIKELY
        at, prior = at[likely], prior[likely] / prior[likely].sum()
        outcome = self.study.learner.outcome({self.trial.name: at}, self.n)

        def terms(x: Array) -> tuple[Array, Array]:
            logs = outcome.logpdf(x.reshape(-1, 1)) + np.log(prior)
            total = log_sum(logs, axis=1)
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

    def _least(self, at: Array, posterior: Array, x: Array) -> Array:
        """The least expected loss for each outcome in `x` [outcome, 1], by `posterior` on `at`."""
        named = OUTCOME in self.setting.named

        def expected(choices: Array) -> Array:
            losses = np.nan_to_num(
                self.loss(choices[..., None], at, x if named else x[0]), nan=1e250, posinf=1e250
            )
            return np.asarray(np.einsum("...xs,xs->...x", losses, posterior, optimize=True))

        if self.quadratic:
            some = self.choices[[0, len(self.choices) // 2, -1], None]
            return expected(vertex(some, expected(some))[0])
        if not (self.estimate and self.estimate.loss):
            return np.asarray(expected(self.choices[:, None]).min(axis=0))
        # The least lies at a kink of the loss, beside a jump, or between two candidates.
        rows = {self.trial.name: at[:, None]}
        turns = kinks(self.estimate.loss, ESTIMATE, rows, self.choices, self.setting.evaluate)
        beside = 1e-10 * np.ptp(self.choices) * np.array([[-1], [0], [1]])
        choices = distinct(
            np.concatenate([self.choices, *((t + beside).ravel() for *_, t in turns)])
        )
        losses = expected(choices[:, None])
        best = losses.argmin(axis=0)
        low, high = choices[np.clip([best - 1, best + 1], 0, len(choices) - 1)]
        between_them = find_peak(lambda choice: -expected(choice), low, high, rounds=2)
        return np.asarray(np.minimum(losses.min(axis=0), expected(between_them)))

    def footholds(self, at: Array) -> Array:
        """Of `at`, states less than a standard error apart, where the usual ones are not."""
        centre, spread = signal_of(
            self.study.learner.outcome({self.trial.name: at}, self.n), len(at)
        )
        apart = np.cumsum(np.abs(np.diff(centre)) / np.maximum(spread[1:] + spread[:-1], 1e-300))
        found = at[1:][np.diff(apart // 0.4, prepend=0) > 0]
        return found if self.quadratic and STATES < len(found) < 5 * STATES else at[:0]

    def loss(self, choices: Array, at: Array, x: Array) -> Array:
        known: Values = {self.trial.name: at, SIZE: float(self.n), OUTCOME: x}
        return self.study.stakes(1).loss(choices, known) - self._hindsight(at)

    def _hindsight(self, at: Array) -> Array | float:
        """The loss of acting at once on a known state, from which regret is measured."""
        return self.trial.bench.least(at, 0, 0.0) if self.regret else 0.0

    def risk(self, answer: Answer, at: Array) -> Array:
        parts = (w * self.trial.bench.behaviour(plan, at).risk for w, plan in answer.mixture)
        return np.asarray(sum(parts) - self._hindsight(at))

    def solve(self, at: Array) -> Answer:
        column = at[:, None]
        outcome = self.study.learner.outcome({self.trial.name: column}, self.n)
        p = outcome.pdf(self.x) if self.discrete else np.diff(outcome.cdf(self.edges), axis=-1)
        p = np.broadcast_to(p / p.sum(axis=-1, keepdims=True), (len(at), len(self.x)))
        # Tiny chances change no risk, and their products are slow.
        p = np.where(p > 1e-40, p, 0.0)
        some = self.choices[[0, len(self.choices) // 2, -1]]
        if self.quadratic:
            return self._by_moments(at, p, some)
        low, middle, high = (self.loss(choice, column, self.x) for choice in some)
        # A common level would use up the digits that the program has.
        level = np.minimum(np.minimum(low, middle), high).min(axis=1).max()
        scale = max(np.abs(part - level).max() for part in (low, middle, high)) or 1.0
        named = OUTCOME in self.setting.named
        table = np.array(
            [self.loss(c, column, self.x if named else self.x[:1]) for c in self.choices]
        )
        table = np.minimum((table - level) / scale, 1e6)

        def weigh(prior: Array) -> Array:
            joint = prior[:, None] * p
            return np.asarray((table * joint).sum(axis=1) if named else table[..., 0] @ joint)

        whole = self.pure and self.discrete and not self.estimate
        rule, prior, floor = linear_game(p, lambda c, x: table[c, :, x * named].T, weigh, whole)
        return Answer(rule, self._mixture(rule, p, column), prior, floor * scale + level)

    def _by_moments(self, at: Array, p: Array, some: Array) -> Answer:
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
        u, prior, floor = quadratic_game(terms[0], terms[1], risks_of)
        estimates = some[1] + u * (some[2] - some[1])
        return Answer(estimates, [(1.0, self._estimator(estimates))], prior, floor * unit)

    def _estimator(self, estimates: Array) -> Plan:
        return Plan(self.n, lambda x: np.interp(x, self.x, estimates), costly=not self.discrete)

    def _mixture(self, rule: Array, p: Array, at: Array) -> list[tuple[float, Plan]]:
        """Pure rules that make up a randomised one: one draw decides for every outcome."""
        below = np.cumsum(rule, axis=0)
        if not self.discrete and not self.estimate:
            return [(1.0, Plan(self.n, self._split(rule)))]
        if self.estimate:
            # Under a convex loss the mean of the estimates is at least as good.
            mean = self.choices @ rule
            used = np.flatnonzero(rule.any(axis=1))
            mixed = sum(rule[c] * self.loss(self.choices[c], at, self.x) for c in used)
            worst = [
                (p * losses).sum(axis=1).max() for losses in (self.loss(mean, at, self.x), mixed)
            ]
            if worst[0] <= worst[1] + 1e-9 * abs(worst[1]):
                return [(1.0, self._estimator(mean))]
            if self.pure:
                message = "--pure needs a loss that is convex in the estimate"
                raise ProblemError(message, self.estimate.place)
        levels, found = distinct(np.round(np.append(below[:-1], [0, 1]), 9)), []
        for low, high in pairwise(levels.tolist()):
            chosen = self.choices[(below < (low + high) / 2).sum(axis=0)]
            runs = Plan(self.n, Runs.of(self.x, chosen))
            found.append((high - low, self._estimator(chosen) if self.estimate else runs))
        return found

    def _split(self, rule: Array) -> Runs:
        """A cell in which actions are mixed is shared out among them."""
        ends, actions = [], [int(rule[:, 0].argmax())]
        for cell, shares in enumerate(rule.T):
            passed = 0.0
            for action in sorted(np.flatnonzero(shares).tolist(), key=lambda a: a != actions[-1]):
                if action != actions[-1]:
                    ends.append(np.interp(passed, [0, 1], self.edges[cell : cell + 2]))
                    actions.append(action)
                passed += shares[action]
        return Runs(np.array(ends), np.array(actions))

    def rows(self, plan: Plan) -> Iterator[Row]:
        outcome, x = self.outcome, self.x.astype(int)
        if isinstance(runs := plan.choose, Runs):
            for action, span in zip(
                runs.actions, runs.spans(outcome.support, self.discrete), strict=True
            ):
                yield Row(ranges={OUTCOME: span}, choose=self.actions[action])
            return
        if not self.discrete:
            x = round_steps(outcome.quantile(0.02).min(), outcome.quantile(0.98).max(), 24, False)
        for seen, estimate in zip(x.tolist(), plan.choose(x).tolist(), strict=True):
            yield Row(ranges={OUTCOME: [seen, seen]}, estimate=estimate)

    def mixed_rows(self, rule: Array) -> Iterator[Row]:
        changes = np.flatnonzero((np.abs(np.diff(rule, axis=1)) > 1e-9).any(axis=0))
        runs = Runs(self.edges[changes + 1], np.append(changes, -1))
        for at, span in zip(
            runs.actions, runs.spans(self.outcome.support, self.discrete), strict=True
        ):
            for choice in np.flatnonzero(rule[:, at]):
                row = Row(ranges={OUTCOME: span}, weight=float(rule[choice, at]))
                if self.estimate:
                    row.estimate = float(self.choices[choice])
                else:
                    row.choose = self.actions[choice]
                yield row
