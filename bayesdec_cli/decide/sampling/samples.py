"""The risk of deciding after several samples of one size, as in an A/B test.

It sums over their outcomes; `statistical.arms` integrates over the unknowns, for the EVPI.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.layout import simulated
from bayesdec_cli.decide.sampling.learner import outcome_of, shares
from bayesdec_cli.decide.sampling.search import Risks
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.simulation import (
    COVERAGE,
    POINTS,
    cross_fitted,
    draw_from,
    mean_and_error,
    normalised,
)
from bayesdec_cli.decide.sampling.stakes import best_of
from bayesdec_cli.decide.sampling.states import project
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import NEXT

JOINT = Limit("joint outcomes of several samples, times options", 60_000_000)
TIED = Limit("samples that share unknowns, or whose amounts do not add up", 5)
# Simulation aims at an error of this share of the EVSI.
ACCURACY = 0.005
# An EVSI below this share of the EVPI is found no more closely than one of that size.
_SLIGHT = 0.02
_UNSEEN = {SIZE: 0.0, OUTCOME: 0.0}


def _additive(setting: Setting) -> bool:
    terms = setting.stakes_for(1).terms
    alone = all(len(t.names & set(setting.names)) == 1 and SIZE not in t.names for t in terms)
    return alone and setting.apart and not setting.problem.estimate


def several_samples(setting: Setting) -> "Samples | Simulation":
    """Sums over the outcomes where those are few enough, and otherwise simulation."""
    place = setting.problem.sampling.place if setting.problem.sampling else None
    for name in setting.named & {OUTCOME, NEXT}:
        raise ProblemError(f"with several samples, no amount can name {name}", place)
    if not setting.drawn and (len(setting.samples) == 2 or _additive(setting)):
        return Samples(setting)
    hint = "give each an independent unknown, and make each amount a sum of terms in one"
    TIED.check(len(setting.samples), place, hint)
    return Simulation(setting)


class _Run(NamedTuple):
    """The risk from one set of draws, its error, and by action its probability and its part."""

    risk: float
    error: float
    chances: Array
    parts: Array


class Simulation(Risks):
    """Regression on simulated outcomes. Every size uses the same draws, so the curve is smooth."""

    noisy = True

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting, self._stakes = setting, setting.stakes_for(1)
        self._draws = cache(partial(simulated, setting))
        self._run, self._settled = cache(self._simulate), cache(self._refine)
        states = self._draws(POINTS[1]).states
        known = {**setting.values, **_UNSEEN}
        features = self._stakes.features({**states.values, **_UNSEEN})
        self._informed = float(self._stakes.least(features, known) @ states.weights)
        choice, loss = self._stakes.decide(features @ states.weights[:, None], known)
        self._choice_now, self._now = choice, loss.item()

    def _risk(self, n: int, fine: bool) -> float:
        return (self._settled(n) if fine else self._run(n, POINTS[1])).risk if n else self._now

    def price(self, n: int) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        risk, _, chances, parts = self._settled(n)
        return chances, parts + chances * (risk - parts.sum())

    def floor(self) -> float:
        return self._informed

    def error(self, n: int) -> float:
        return self._settled(n).error if n else 0.0

    def _refine(self, n: int) -> _Run:
        """More draws are taken until the error is a small enough share of what is at stake."""
        for points in POINTS[1:]:
            run = self._run(n, points)
            evsi = max(self._now - run.risk, _SLIGHT * (self._now - self._informed))
            stake = run.risk if self.setting.problem.estimate else evsi
            if run.error <= ACCURACY * abs(stake):
                break
        return run

    def _simulate(self, n: int, points: int) -> _Run:
        setting, stakes = self.setting, self._stakes
        (values, weights, *_), scores, effective = self._draws(points)
        drawn = [
            draw_from(outcome_of(statistic.formula, {**setting.values, **values}, n), z)
            for statistic, z in zip(setting.statistics, scores, strict=False)
        ]
        with np.errstate(divide="ignore"):
            weights = normalised(np.log(weights) + sum(logs for _, logs in drawn))
        self.spend(30 * len(weights) * len(drawn))
        outcomes = np.array([x for x, _ in drawn])
        seen = {SIZE: float(n), OUTCOME: outcomes[0]}
        features = stakes.features(known := {**values, **seen})
        # What a choice saves is far less noisy than what it loses; an estimate's loss is small.
        baseline, level = 0.0, 0.0
        if not setting.problem.estimate:
            baseline, level = stakes.loss(self._choice_now, {**values, **_UNSEEN}), self._now
        centre = features @ weights[:, None]
        rules = []
        for means in cross_fitted(outcomes, features - centre, weights):
            choice = stakes.decide(means + centre, {**setting.values, **seen})[0]
            losses = stakes.loss(choice, known)
            rules.append((*mean_and_error(losses - baseline, weights, effective), choice, losses))
        risks = np.array([risk for risk, *_ in rules])
        best = int(risks.argmin())
        risk, error, choice, losses = rules[best]
        # Halving the intervals changes what bias or noise costs a rule at least fourfold, so a
        # third of the change to a neighbouring spline is about what the best one still loses.
        misfit = (risks[max(best - 1, 0) : best + 2].max() - risk) / 3
        taken = np.zeros(len(weights), dtype=int) if setting.problem.estimate else choice
        chances, parts = (
            np.bincount(taken, w, len(setting.losses)) for w in (weights, weights * losses)
        )
        return _Run(level + risk, COVERAGE * error + float(misfit), chances, parts)


class Samples(Risks):
    """Where amounts add up over the arms, each arm is updated alone."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting
        self._place = setting.problem.sampling.place if setting.problem.sampling else None
        self._additive = _additive(setting)
        arms = range(len(setting.samples))
        self.learners = [setting.learner(self.spend, arm, self._additive) for arm in arms]
        self._joint_features = cache(self._features)

    def _risk(self, n: int, fine: bool) -> float:
        return float(self.price(n, fine)[1].sum())

    def error(self, n: int) -> float:
        estimating = self.setting.problem.estimate is not None
        return self.change_to(Samples(self.setting.rechecked()), n, estimating)

    def price(self, n: int, fine: bool = True) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        if not self._additive:
            return self._jointly(n)
        base, changes, chances = self._changes(n, 20_000 if fine else 4_000)
        common, own = zip(*map(_apart, changes), strict=True)
        moved = np.array([change.any(axis=1) for change in own])
        if (moved.sum(axis=0) <= 1).all():
            return _least_of_independent(base, list(zip(moved, own, common, chances, strict=True)))
        base, changes, chances = self._changes(n, 1_200 if fine else 400)
        JOINT.check(
            len(base) * np.prod([float(len(p)) for p in chances]),
            self._place,
            "write each action's amount in one sample's unknown",
        )
        losses, p = base, np.ones(())
        for change, chance in zip(changes, chances, strict=True):
            losses = losses[..., None] + change.reshape(len(base), *[1] * p.ndim, -1)
            p = p[..., None] * chance
        return self._totals(best_of(losses), losses.min(axis=0), p)

    def _totals(self, choice: Array, losses: Array, p: Array) -> tuple[Array, Array]:
        self.spend(3 * p.size)
        count, at = len(self.setting.losses), choice.ravel()
        return np.bincount(at, p.ravel(), count), np.bincount(at, (p * losses).ravel(), count)

    def _changes(self, n: int, most: int) -> tuple[Array, list[Array], list[Array]]:
        """The expected losses now; and by arm, what its outcomes add, and their probabilities."""
        setting, actions = self.setting, self.setting.actions
        now = np.zeros((len(actions), 1))
        found = []
        for name, learner in zip(setting.names, self.learners, strict=True):
            outcomes = learner.outcomes(
                n, (most if learner.pair else most // 8) * (2 + setting.check) // 2
            )
            own = [at for at, term in enumerate(actions.terms) if name in term.names]
            means, logs = np.empty((len(own), len(outcomes.x))), np.empty(len(outcomes.x))
            for part in learner.update(n, outcomes.x):
                logs[part.rows] = part.logs
                for row, at in enumerate(own):
                    values = setting.evaluate(actions.terms[at], part.values)
                    means[row, part.rows] = (values * part.weights).sum(axis=1)
            p = shares(logs, outcomes)
            now[own, 0] = means @ p
            found.append((own, means[:, p > 1e-18], p[p > 1e-18]))
        known = {**setting.values, SIZE: float(n)}
        base = actions.losses(now, known)
        changes = []
        for own, means, p in found:
            after = np.repeat(now, len(p), axis=1)
            after[own] = means
            changes.append(actions.losses(after, known) - base)
        return base[:, 0], changes, [p for *_, p in found]

    def _features(self, bracket: int, n: int) -> Array:
        first, second = (learner.states(bracket) for learner in self.learners)
        stakes = self.setting.stakes_for(1)
        JOINT.check(3 * len(first.weights) * len(second.weights), self._place, "lower 'max'")
        rows = {name: at[:, None] for name, at in first.values.items()}
        rows[SIZE] = np.full((len(first.weights), 1), float(n))
        features = stakes.features({**rows, **second.values})
        if not self.setting.problem.estimate:
            for table, term in zip(features, stakes.terms, strict=False):
                project(table, term, rows, second, self.setting.evaluate)
        return features

    def _jointly(self, n: int) -> tuple[Array, Array]:
        stakes = self.setting.stakes_for(1)
        weights, chances = [], []
        for learner in self.learners:
            outcomes = learner.outcomes(n, 400)
            parts = list(learner.update(n, outcomes.x))
            weights.append(np.concatenate([part.weights for part in parts]))
            chances.append(shares(np.concatenate([part.logs for part in parts]), outcomes))
        if self.setting.apart:
            features = self._joint_features(self.setting.bracket(n), n if stakes.entangled else 0)
            self.spend(features.size * len(chances[0]) // 100)
            means, p = weights[0] @ features @ weights[1].T, np.outer(*chances)
        else:
            means, p = self._tied(
                n, *(w * p[:, None] for w, p in zip(weights, chances, strict=True))
            )
        choice, losses = stakes.decide(means, {**self.setting.values, SIZE: float(n)})
        choice = np.zeros(losses.shape, dtype=int) if self.setting.problem.estimate else choice
        return self._totals(choice, losses, p)

    def _tied(self, n: int, first: Array, second: Array) -> tuple[Array, Array]:
        """The features' means and the probability of each pair of outcomes, in shared states.

        `first` and `second` are each sample's joint probabilities, [outcome, state].
        """
        states = self.setting.states(0, n)
        features = self.setting.stakes_for(1).features({**states.values, SIZE: float(n)})
        # Products of tiny numbers are slow, and add nothing.
        first, second = (part * (part > 1e-100) for part in (first / states.weights, second))
        p = first @ second.T
        self.spend(p.size * features.size // 50)
        sums = np.array([(first * feature) @ second.T for feature in features])
        return sums / np.maximum(p, 1e-300), p / p.sum()


def _apart(change: Array) -> tuple[Array, Array]:
    """What an arm adds to most actions alike, which sways no choice; and what it adds beyond."""
    ends = change[:, [0, len(change[0]) // 3, -1]]
    alike = (np.abs(ends[:, None] - ends) <= 1e-9 * np.abs(ends).max()).all(axis=-1)
    most = np.argmax(2 * alike.sum(axis=1) + ~change.any(axis=1))
    return change[most], (change - change[most]) * ~alike[most, :, None]


def _least_of_independent(base: Array, arms: list[tuple[Array, ...]]) -> tuple[Array, Array]:
    """Each arm offers its own best action, and wins where every other arm's is worse.

    An arm is the actions that it moves, by how much, what it adds to all, and the probabilities.
    """
    unmoved = ~np.any([moved for moved, *_ in arms], axis=0)
    offers = []
    none: tuple[Array, ...] = unmoved, np.zeros((len(base), 1)), np.zeros(1), np.ones(1)
    for moved, change, common, p in [none, *arms]:
        if moved.any():
            losses = base[moved, None] + change[moved]
            order = np.argsort(losses.min(axis=0))
            actions = np.flatnonzero(moved)[losses.argmin(axis=0)]
            masses = np.array([p, p * common])[:, order]
            above = np.cumsum(np.hstack([masses, [[0], [0]]])[:, ::-1], axis=1)[:, ::-1]
            offers.append((losses.min(axis=0)[order], actions[order], masses, above))
    taken, risks = np.zeros(len(base)), np.zeros(len(base))
    for at, (losses, actions, (p, added), _) in enumerate(offers):
        for other, (rival, _, _, above) in enumerate(offers):
            if other != at:
                worse, more = above[
                    :, np.searchsorted(rival, losses, "right" if other < at else "left")
                ]
                p, added = p * worse, added * worse + p * more
        taken += np.bincount(actions, p, len(base))
        risks += np.bincount(actions, p * losses + added, len(base))
    return taken, risks
