"""The rules of a table that has a continuous observation: infinitely many, and never listed.

For any weights on the states, `thresholds` finds where a Bayes rule changes, and so its risks in
full. That is all that column generation needs for minimax. With two states the Bayes rules trace
the lower boundary of the risk set as a curve, as in the lemma of Neyman and Pearson (1933).

Column generation ends on a mixture of rules whose thresholds nearly agree. Risks are smooth in the
prior there, so the Bayes rule for the mean of their priors has the mixture's risks, to the square
of their spread. Such rules are merged, and lots remain only where the risk set has a flat side.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.table.evidence_lattice import Histories, Lattice
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.probabilities import Members
from bayesdec_cli.kinds.table.rules.space import RuleSpace
from bayesdec_cli.kinds.table.thresholds import Search, cut_at
from bayesdec_cli.numerics.games import Game, MixedStrategy, solve_game
from bayesdec_cli.policy.choice import TIE

# The share of their size to which the risks of a Bayes rule are right.
ACCURACY = 1e-10
# Every state is given this share of a prior, so that its Bayes rule is admissible.
_TRACE = 1e-12
# So many ranges make a risk set look smooth, and judge a rule to about five digits.
_FINE = 400
# The worst risk of a minimax mixture is within this share of the Bayes risk of its prior.
_GAP = 1e-8
_MOST_ROUNDS = 2_000


def positive(prior: Array) -> Array:
    return prior + _TRACE * prior.sum()


def cut_for(table: DecisionTable, weights: Sequence[Array], fine: bool = False) -> DecisionTable:
    """A finite table that has a Bayes rule of the continuous one for each of `weights` [state].

    They may be negative. If `fine`, it also has a rule near to any other.
    """

    def choose(readings: DecisionTable) -> tuple[Lattice | Histories, list[Array]]:
        space = RuleSpace(readings)
        # Where actions tie over a whole range, rounding must not pick one here and one there.
        order = 1 + TIE * np.arange(len(space.acts))[:, None] / len(space.acts)
        space.ends = [ends * order for ends in space.ends]
        policies = [space.respond(prior)[1] for prior in weights]
        return space.lattice, [
            np.transpose(made)[..., None] for made in zip(*policies, strict=True)
        ]

    cuts = {}
    for at, experiment in enumerate(table.experiments):
        if experiment.ranges:
            search = Search(table, at, {}, None, choose)
            found = [search.cuts()] if weights else []
            found += [search.first_readings(_FINE)] if fine else []
            cuts[at] = distinct(np.vstack([experiment.ranges.cuts, *found]))[:, None]
    return cut_at(table, cuts)


def split(table: DecisionTable, shares: Array) -> DecisionTable:
    """With each range cut again at these shares of its chance, in the state where that is most."""
    cuts, chances = {}, table.bind({}).likelihoods
    for at, experiment in enumerate(table.experiments):
        if ranges := experiment.ranges:
            p = chances[at][..., 0]
            members = Members.of(ranges.formula, table.in_states({}))
            levels = (p.cumsum(axis=0) - p + shares[:, None, None] * p).clip(0, 1)
            x = members.distribution.quantile(levels[..., : members.shape[0]])
            likeliest = x[:, np.arange(len(p)), p.argmax(axis=1) % members.shape[0]]
            cuts[at] = distinct(np.append(ranges.cuts, likeliest[np.isfinite(likeliest)]))[:, None]
    return cut_at(table, cuts)


class ContinuousRules(RuleSpace):
    """The risks of the Bayes rules. To write them, use the table `cut_for` their priors."""

    def __init__(self, table: DecisionTable) -> None:
        self._continuous = replace(table, rules={})
        super().__init__(cut_at(self._continuous, {}))

    def least_risk(self, prior: Array) -> Array:
        if (key := prior.tobytes()) not in self._responses:
            self._responses[key] = RuleSpace(cut_for(self._continuous, [prior])).least_risk(prior)
        return self._responses[key]

    def minimax(self, target: Array) -> MixedStrategy[Array]:
        """The mixture whose greatest excess over `target` is least. Its rules are priors."""
        unit = abs((self.least_risk(np.ones(self.states)) - target).max() + target.min()) or 1.0
        game = Game[Array](np.maximum(unit, np.abs(target)), unit)
        game.set_target(target)
        rounds = track(range(_MOST_ROUNDS), "finding the least favourable prior")
        found = solve_game(lambda p: self.best_response(positive(p)), game, rounds=rounds)
        found = self._merged(found, target, _GAP * unit)

        def lower_bound(prior: Array) -> float:
            return float(prior @ (self.least_risk(positive(prior)) - target))

        lower = lower_bound(found.prior)
        if (found.risk - target).max() - lower <= 2 * _GAP * unit:
            # A merged rule's own prior is nearer to the least favourable one than the program's.
            own = [np.where(rule > 10 * _TRACE, rule, 0) for rule in found.rules]
            prior = max((prior / prior.sum() for prior in own), key=lower_bound)
            better = lower_bound(prior) >= lower - 10 * _TRACE * unit
            return found._replace(prior=prior) if better else found
        hint = "use fewer states, or list ranges of the observation as outcomes"
        raise ConvergenceError("the minimax rule did not settle", self.table.place, hint)

    def _merged(
        self, found: MixedStrategy[Array], target: Array, slack: float
    ) -> MixedStrategy[Array]:
        """The nearest two rules become one, for as long as the worst risk stays within `slack`."""
        bound = (found.risk - target).max() + slack
        weights, priors = list(found.weights), list(found.rules)
        while len(priors) > 1:
            risks = [*map(self.least_risk, priors)]
            pair = min(
                combinations(range(len(priors)), 2),
                key=lambda pair: np.abs(risks[pair[0]] - risks[pair[1]]).max(),
            )
            total = sum(weights[at] for at in pair)
            mean = np.sum([weights[at] / total * priors[at] for at in pair], axis=0)
            weights = [w for at, w in enumerate(weights) if at not in pair] + [total]
            priors = [p for at, p in enumerate(priors) if at not in pair] + [mean]
            risk = np.array(weights) @ np.array([*map(self.least_risk, priors)])
            if (risk - target).max() > bound:
                break
            found = MixedStrategy(np.array(weights), priors, risk, found.prior)
        return found
