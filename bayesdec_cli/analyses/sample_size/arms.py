"""Preposterior analysis of several independent samples of one size, as in an A/B test.

Each arm has an unknown of its own, so each is updated alone, and the Bayes risk is a sum over the
joint outcomes (Raiffa and Schlaifer, 1961, chapter 5). There are three cases, the quickest first:

- Each action's amount turns on one arm. The least expected loss is then the least of independent
  variables, whose distribution follows from the arms' own, in time linear in the outcomes.
- The amounts add up over the arms, but mix them. The sum is over the product of the outcomes.
- Two arms have any other amounts, such as a > b. Those are tabulated on the product of two grids.

Counts are summed exactly while they are few. The error is the change under other quadratures.
"""

from functools import cache

import numpy as np

from bayesdec_cli.analyses.sample_size.conjugate import ConjugateUpdater, conjugate_beliefs
from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import Updater, project_kinks
from bayesdec_cli.analyses.sample_size.preposterior import BayesRisk
from bayesdec_cli.analyses.sample_size.terminal_loss import bayes_action
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.inference.parametric.model import SIZE

JOINT = Limit("joint outcomes of several samples, times options", 60_000_000)
# Outcomes of an arm that are less likely than this are left out.
_NEGLIGIBLE = 1e-18
# An arm's outcomes for a rough and for a fine figure: alone, and crossed with the other arms'.
_ALONE, _CROSSED = (4_000, 20_000), (400, 1_200)
# Two actions change alike with an arm if they agree to this share of the change.
_ALIKE = 1e-9


class IndependentArms(BayesRisk):
    """The Bayes risk of giving each arm a sample of n."""

    def __init__(self, experiment: SamplingProblem) -> None:
        super().__init__()
        self.experiment = experiment
        self._place = experiment.sampling.place
        self._additive = is_additive(experiment)
        self.updaters = [self._updater(arm) for arm in range(len(experiment.samples))]
        self.estimating = experiment.estimating
        self.jagged = any(own.statistic.discrete for own in self.updaters) and not self.estimating
        self._joint_features = cache(self._features)

    def _updater(self, arm: int) -> Updater:
        if self._additive and (beliefs := conjugate_beliefs(self.experiment, arm)):
            return ConjugateUpdater(self.experiment, arm, beliefs, self.spend)
        return self.experiment.updater(self.spend, arm)

    def _risk(self, n: int, fine: bool) -> float:
        return float(self.price(n, fine)[1].sum())

    def error(self, n: int) -> float:
        return self.change_to(IndependentArms(self.experiment.rechecked()), n)

    def price(self, n: int, fine: bool = True) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        if not self._additive:
            return self._jointly(n)
        base, changes, chances = self._changes(n, _ALONE[fine])
        common, own = zip(*map(_common_and_own, changes), strict=True)
        moved = np.array([change.any(axis=1) for change in own])
        if (moved.sum(axis=0) <= 1).all():
            return _least_of_independent(base, list(zip(moved, own, common, chances, strict=True)))
        base, changes, chances = self._changes(n, _CROSSED[fine])
        JOINT.check(
            len(base) * np.prod([float(len(p)) for p in chances]),
            self._place,
            "write each action's amount in one sample's unknown",
        )
        losses, p = base, np.ones(())
        for change, chance in zip(changes, chances, strict=True):
            losses = losses[..., None] + change.reshape(len(base), *[1] * p.ndim, -1)
            p = p[..., None] * chance
        return self._totals(bayes_action(losses), losses.min(axis=0), p)

    def _totals(self, choice: Array, losses: Array, p: Array) -> tuple[Array, Array]:
        self.spend(3 * p.size)
        count, at = len(self.experiment.losses), choice.ravel()
        return np.bincount(at, p.ravel(), count), np.bincount(at, (p * losses).ravel(), count)

    def _changes(self, n: int, most: int) -> tuple[Array, list[Array], list[Array]]:
        """The expected losses now; and by arm, what its outcomes add, and their probabilities."""
        experiment, actions = self.experiment, self.experiment.actions
        now = np.zeros((len(actions), 1))
        found = []
        for name, updater in zip(experiment.names, self.updaters, strict=True):
            outcomes = updater.outcomes(
                n, (most if updater.conjugate else most // 8) * (2 + experiment.check) // 2
            )
            own = [at for at, term in enumerate(actions.terms) if name in term.names]
            means, logs = np.empty((len(own), len(outcomes.x))), np.empty(len(outcomes.x))
            for part in updater.update(n, outcomes.x):
                logs[part.rows] = part.logs
                for row, at in enumerate(own):
                    values = experiment.evaluate(actions.terms[at], part.values)
                    means[row, part.rows] = (values * part.weights).sum(axis=1)
            p = outcomes.probabilities(logs)
            now[own, 0] = means @ p
            found.append((own, means[:, p > _NEGLIGIBLE], p[p > _NEGLIGIBLE]))
        known = {**experiment.values, SIZE: float(n)}
        base = actions.losses(now, known)
        changes = []
        for own, means, p in found:
            after = np.repeat(now, len(p), axis=1)
            after[own] = means
            changes.append(actions.losses(after, known) - base)
        return base[:, 0], changes, [p for *_, p in found]

    def _features(self, size_class: int, n: int) -> Array:
        """On the product of two arms' grids, as [feature, state, state]."""
        first, second = (updater.states(size_class) for updater in self.updaters)
        terminal = self.experiment.terminal_loss(1)
        JOINT.check(3 * len(first.weights) * len(second.weights), self._place, "lower 'max'")
        rows = {name: at[:, None] for name, at in first.values.items()}
        rows[SIZE] = np.full((len(first.weights), 1), float(n))
        features = terminal.features({**rows, **second.values})
        if not self.experiment.estimating:
            for table, term in zip(features, terminal.terms, strict=False):
                project_kinks(table, term, rows, second, self.experiment.evaluate)
        return features

    def _jointly(self, n: int) -> tuple[Array, Array]:
        """As `price`, over every pair of outcomes of two samples."""
        terminal = self.experiment.terminal_loss(1)
        weights, chances = [], []
        for updater in self.updaters:
            outcomes = updater.outcomes(n, _CROSSED[False])
            parts = list(updater.update(n, outcomes.x))
            weights.append(np.concatenate([part.weights for part in parts]))
            chances.append(outcomes.probabilities(np.concatenate([part.logs for part in parts])))
        size_class = self.experiment.size_class(n)
        features = self._joint_features(size_class, n if terminal.names_sample else 0)
        self.spend(features.size * len(chances[0]) // 100)
        means, p = weights[0] @ features @ weights[1].T, np.outer(*chances)
        choice, losses = terminal.decide(means, {**self.experiment.values, SIZE: float(n)})
        choice = np.zeros(losses.shape, dtype=int) if self.experiment.estimating else choice
        return self._totals(choice, losses, p)


def is_additive(experiment: SamplingProblem) -> bool:
    """Whether each amount is a sum of terms in one independent arm each."""
    terms = experiment.terminal_loss(1).terms
    alone = all(len(t.names & set(experiment.names)) == 1 and SIZE not in t.names for t in terms)
    return alone and not experiment.estimating


def _common_and_own(change: Array) -> tuple[Array, Array]:
    """What an arm adds to most actions alike, which sways no choice; and what it adds beyond."""
    ends = change[:, [0, len(change[0]) // 3, -1]]
    alike = (np.abs(ends[:, None] - ends) <= _ALIKE * np.abs(ends).max()).all(axis=-1)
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
