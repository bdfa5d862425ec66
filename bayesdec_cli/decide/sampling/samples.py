"""The risk of deciding after several samples of one size, as in an A/B test.

It sums over their outcomes; `statistical.arms` integrates over the unknowns, for the EVPI.
"""

from bisect import bisect
from functools import cache

import numpy as np

from bayesdec_cli.decide.sampling.learner import Learner, shares
from bayesdec_cli.decide.sampling.search import Risks
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.stakes import best_of
from bayesdec_cli.decide.sampling.states import project, ranked, signal_of
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit, ProblemError, listing
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import NEXT

JOINT = Limit("joint outcomes of several samples, times options", 60_000_000)


class Samples(Risks):
    """Where amounts add up over the arms, each arm is updated alone."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting
        self._place = setting.problem.sampling.place if setting.problem.sampling else None
        self._check()
        terms = setting.stakes_for(1).terms
        alone = all(len(t.names & set(setting.names)) == 1 and SIZE not in t.names for t in terms)
        self._additive = alone and setting.apart and not setting.problem.estimate
        if not self._additive and len(setting.samples) > 2:
            hint = "give each an independent unknown, and make each amount a sum of terms in one"
            message = "more than two samples cannot be planned for this"
            raise ProblemError(message, self._place, hint)
        arms = range(len(setting.samples))
        self.learners = [setting.learner(self.spend, arm, self._additive) for arm in arms]
        self._joint_features = cache(self._features)

    def _check(self) -> None:
        setting = self.setting
        if setting.drawn and setting.problem.estimate:
            message = f"no estimate can be planned while {listing(setting.names)} are tied together"
            hint = "give each sample one unknown, with a prior that names no other"
            raise ProblemError(message, self._place, hint)
        for name in setting.named & {OUTCOME, NEXT}:
            raise ProblemError(f"with several samples, no amount can name {name}", self._place)

    def _risk(self, n: int, fine: bool) -> float:
        return float(self.price(n, fine)[1].sum())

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
            size = self._blunt(learner, n) if self.setting.drawn else n
            outcomes = learner.outcomes(size, 100 if self.setting.drawn else 400)
            parts = list(learner.update(size, outcomes.x))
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

    def _blunt(self, learner: Learner, n: int) -> int:
        """`n`, or the size that already tells the cells apart, beyond which little is to learn."""
        states = learner.states(n)

        def sharp(size: int) -> bool:
            centre, spread = signal_of(learner.outcome(states.values, size), len(states.weights))
            likely = centre[ranked(centre, states.weights, np.array([0.16, 0.84]))]
            return bool(np.median(spread) * (35 if self.setting.check else 50) < np.ptp(likely))

        return min(1 + bisect(range(1, n), False, key=sharp), n) if n and sharp(n) else n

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
