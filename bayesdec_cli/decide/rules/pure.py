"""The one rule with the least worst risk: by listing all, or else by an integer program."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.linear import Program, Sparse
from bayesdec_cli.decide.rules.enumeration import first_rules
from bayesdec_cli.decide.rules.safest import judged, safest_mixture, target_of
from bayesdec_cli.decide.rules.sets import Rules, Share
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit

CHOICES = Limit("choices in the search for one minimax rule", 100_000)
_HINT = "without --pure, the minimax mixture is found quickly"
_MOST_LISTED = 10_000_000
_MOST_NODES = 10_000
_MOST_TIES = 100


class Pure(NamedTuple):
    """`ties` have the same worst risk, and are None where the rules were not listed."""

    rule: Share
    risk: Array
    admissible: bool
    ties: list[Share] | None = None
    proven: bool = True


def safest_rule(space: Space, regret: bool) -> Pure:
    if space.count is not None and space.count * space.states <= _MOST_LISTED:
        return _by_listing(space, space.count, regret)
    search = _Search(space, regret)
    target = target_of(space, regret, search.minimax)
    risk = search.improve(target + (search.minimax(target) - target).max())
    admissible = bool(judged(space, risk[None])[0].admissible[0])
    return Pure(Share(1.0, *search.rule(0, 0)), risk, admissible, proven=search.proven)


def _by_listing(space: Space, count: int, regret: bool) -> Pure:
    rules, risks = first_rules(space, count)
    target = target_of(space, regret, lambda target: risks[(risks - target).max(axis=1).argmin()])
    excess = (risks - target).max(axis=1)
    best = excess.argmin()
    state = (risks[best] - target).argmax()
    slack = TIE * (abs(risks[best, state]) + abs(target[state])) + 1e-15 * abs(space.floor[state])
    tied = np.flatnonzero(excess <= excess[best] + slack)
    # No pure rule dominates the tie with the least total risk, though a mixture may.
    totals = risks[tied].sum(axis=1)
    least = tied[totals <= totals.min() + TIE * abs(totals.min())][0]
    tied = np.sort(tied[np.argsort(totals, kind="stable")[: 10 * _MOST_TIES]])
    admissible = judged(space, risks[tied])[0].admissible
    chosen = int(tied[admissible.argmax()] if admissible.any() else least)
    ties = [Share(1.0, rules, at) for at in tied[tied != chosen][:_MOST_TIES].tolist()]
    return Pure(Share(1.0, rules, chosen), risks[chosen], bool(admissible.any()), ties)


class _Search:
    """Each variable counts the orders of results that take one option at one node."""

    def __init__(self, space: Space, regret: bool) -> None:
        self._space = space
        self.proven = True
        levels, place = space.levels, space.table.place
        options = len(space.acts) + len(space.likelihoods)
        CHOICES.check(sum(level.size for level in levels) * options * space.states, place, _HINT)
        CHOICES.check(space.histories, place, _HINT)
        self._firsts = firsts = np.cumsum([0, *[level.size for level in levels]])
        owners, taken, risks, arrivals = [], [], [], []
        for depth, level in enumerate(levels):
            chance = np.exp(space.logs[depth])
            for action in range(len(space.acts) * level.may_act):
                owners.append(firsts[depth] + np.arange(level.size))
                taken.append(np.full(level.size, action))
                risks.append(chance * space.ends[depth][:, action])
            for experiment, nodes, children in level.moves:
                columns = np.broadcast_to(
                    sum(map(len, owners)) + np.arange(len(nodes)), children.shape
                )
                possible = space.possible[depth + 1][children]
                arrivals.append((firsts[depth + 1] + children[possible], columns[possible]))
                owners.append(firsts[depth] + nodes)
                taken.append(np.full(len(nodes), len(space.acts) + experiment))
                risks.append(chance[nodes] * space.charges[experiment])
        self._owners, self._taken, self._risks = map(np.concatenate, (owners, taken, risks))
        # The minimax mixture shows how large the risks that matter are.
        scale = np.abs(safest_mixture(space, regret).risk).max() or 1.0
        self._scale = max(scale, 1e-9 * np.abs(self._risks).max())
        size = len(self._owners)
        # The last column is the worst excess over the target.
        self._program = program = Program(
            np.append(np.zeros(size), 1.0),
            np.append(np.zeros(size), -np.inf),
            np.inf,
            np.arange(size + 1) < size,
            mip_max_nodes=_MOST_NODES,
        )
        program.add_rows(np.vstack([self._risks / self._scale, -np.ones(space.states)]).T)
        rows, columns = map(
            np.concatenate, zip((self._owners, np.arange(size)), *arrivals, strict=True)
        )
        signs = np.where(np.arange(len(rows)) < size, 1.0, -1.0)
        starting = (np.arange(firsts[-1]) == 0).astype(float)
        program.add_rows(Sparse(rows, columns, signs, (firsts[-1], size + 1)), starting, starting)

    def minimax(self, target: Array) -> Array:
        self._program.bound_rows(np.arange(len(target)), -np.inf, target / self._scale)
        found = self._program.optimum()
        self.proven &= found.proven
        self._counts = np.rint(found.x[:-1])
        return self._counts @ self._risks

    def improve(self, bound: Array) -> Array:
        """Among the rules within `bound`, which the last one is, that with the least total."""
        if self.proven:
            self._program.bound_columns(np.array([len(self._counts)]), 0.0, 0.0)
            self._program.set_cost(np.append((self._risks / self._scale).sum(axis=1), 0.0))
            self._program.bound_rows(np.arange(len(bound)), -np.inf, bound / self._scale + 1e-12)
            self._program.start_from(np.append(self._counts, 0.0))
            if found := self._program.solve():
                self._counts = np.rint(found.x[:-1])
        return self._counts @ self._risks

    def rule(self, depth: int, node: int) -> tuple[Rules, int]:
        """Uses up the counts, one order of results at a time."""
        space = self._space
        column = ((self._owners == self._firsts[depth] + node) & (self._counts > 0)).argmax()
        self._counts[column] -= 1
        option = int(self._taken[column])
        if option < len(space.acts):
            return space.acts, option
        fork = space.fork(depth, node, option - len(space.acts))
        after = [self.rule(depth + 1, child) for child in fork.nodes]
        return Rules.single(fork.experiment, dict(zip(fork.outcomes, after, strict=True))), 0
