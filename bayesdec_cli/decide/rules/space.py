"""All the rules of a table, held as its lattice of evidence and never as a list.

A *risk* here is a score by state, given the evidence so far, less that state's `floor`. So risks
are sums of terms of one sign, whose ties can be judged relative to their size.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import attitude_of
from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.rules.scoring import Scoring
from bayesdec_cli.decide.rules.sets import Rules, Run, Share
from bayesdec_cli.decide.table.lattice import allowance, cell_terms, lattice
from bayesdec_cli.model.arrays import Array, equal_rows
from bayesdec_cli.model.errors import Limit
from bayesdec_cli.model.table import RULE_DEPTH, Rule, Table

NODES = Limit("sets of results in a table whose rules are compared", 2_000_000)
BRANCHES = Limit("branches in the rules of a mixture or a sample", 1_000_000)
# A larger count is not a number that readers of JSON can hold.
_MOST_DIGITS = 300


class Fork(NamedTuple):
    """An experiment open at a node, the `outcomes` that can follow, and their `nodes`."""

    experiment: int
    outcomes: list[int]
    nodes: list[int]


class Space:
    """By level: `logs` and `weights` (scaled to a largest of 1) are the likelihoods
    [node, state], and `ends` the risks of acting, [node or 1, action, state].

    `charges` are the costs of experiments, unless a utility has put them into `ends`.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.bound = bound = table.bind({})
        # A utility has to be found for each action in each state, at each node.
        self._lattice = lattice(
            table, allowance(table), NODES, bound.loss.size * bool(table.utility)
        )
        self.levels = list(self._lattice)
        self.prior = None if bound.prior is None else bound.prior[:, 0]
        self.likelihoods = [likelihood[..., 0] for likelihood in bound.likelihoods]
        self.states = len(table.states)
        self.acts = Rules(np.arange(len(table.actions)))
        self._responses: dict[bytes, Array] = {}
        logs, self._costs = cell_terms(bound)
        by_level = self._lattice.sums(logs, np.zeros((self.states, 1)))
        self.logs = [by_level(depth)[..., 0].T for depth in range(len(self.levels))]
        tops = [level.max(axis=1, keepdims=True) for level in self.logs]
        self.possible = [top[:, 0] > -np.inf for top in tops]
        self.weights = [
            np.exp(level - np.nan_to_num(top, neginf=0))
            for level, top in zip(self.logs, tops, strict=True)
        ]
        self.least_loss = bound.loss[..., 0].min(axis=0)
        self.charges = bound.costs[:, 0] * (table.utility is None)
        scores = self._scores()
        self.floor = np.min([level.min(axis=(0, 1)) for level in scores], axis=0)
        # An experiment that pays must not take a risk below zero, nor cancel it to rounding.
        self.floor += 2 * len(self.levels) * self.charges.min(initial=0)
        noise = 1e-14 * np.abs(self.floor)
        gaps = [level - self.floor for level in scores]
        self.ends = [np.where((gap > noise) & (gap < np.inf), gap, 0.0) for gap in gaps]
        self.ends *= len(self.levels) // len(self.ends)

    def _scores(self) -> list[Array]:
        """Those of acting, by level or for all levels; infinite where no rule gets there."""
        table, loss = self.table, self.bound.loss[None, ..., 0]
        attitude = attitude_of(table, self.bound.values)
        if table.utility is None:
            self.scoring = Scoring(attitude, loss, None)
            return [loss]
        spent = self._lattice.sums(self._costs, np.zeros(1))
        totals = [loss + spent(depth)[..., None] for depth in range(len(self.levels))]
        reached = [
            np.broadcast_to((logs[:, None] > -np.inf) & level.may_act, total.shape)
            for level, logs, total in zip(self.levels, self.logs, totals, strict=True)
        ]
        met = [total[where] for total, where in zip(totals, reached, strict=True)]
        self.scoring = Scoring(attitude, np.concatenate(met), table.utility.place)
        return [
            np.where(where, self.scoring.score(np.where(where, total, self.scoring.least)), np.inf)
            for total, where in zip(totals, reached, strict=True)
        ]

    def amounts(self, risks: Array) -> Array:
        """`risks` [..., state] as they are reported: sure amounts in the file's sign."""
        return self._reported(risks + self.floor, np.abs(self.floor))

    def mean_amounts(self, risks: Array, prior: Array) -> Array:
        mean = np.asarray(((risks + self.floor) * prior).sum(axis=-1))
        return self._reported(mean, prior @ np.abs(self.floor))

    def _reported(self, scores: Array, sizes: Array) -> Array:
        # What is left where the floor cancels a risk is only rounding.
        scores = np.where(np.abs(scores) < 1e-15 * sizes, 0.0, scores)
        return self.table.sign * self.scoring.certain(scores) + 0.0

    def utilities(self, amounts: Array) -> Array:
        return np.asarray(self.scoring.attitude.utility(self.table.sign * amounts))

    def by_state(self, values: Array) -> dict[str, float]:
        return dict(zip(self.table.states, values.tolist(), strict=True))

    def acting(self, depth: int, node: int) -> Array:
        """The risks [action, state] of stopping at a node; none where that is not allowed."""
        ends = self.ends[depth]
        return ends[node % len(ends), : None if self.levels[depth].may_act else 0]

    def forks(self, depth: int, node: int) -> Iterator[Fork]:
        for experiment, nodes, children in self.levels[depth].moves:
            at = nodes.searchsorted(node)
            if at < len(nodes) and nodes[at] == node:
                outcomes = np.flatnonzero(self.possible[depth + 1][children[:, at]])
                yield Fork(experiment, outcomes.tolist(), children[outcomes, at].tolist())

    def alike(self) -> list[Array]:
        """By level, the first node with the same possible states and the same rules ahead."""
        found: list[Array] = []
        for level, weights, ends in zip(
            self.levels[::-1], self.weights[::-1], self.ends[::-1], strict=True
        ):
            columns = [weights > 0, *[ends.reshape(len(ends), -1)] * (len(ends) > 1)]
            for _, nodes, children in level.moves:
                columns.append(np.full((level.size, len(children)), -1))
                columns[-1][nodes] = found[-1][children.T]
            first, kind = equal_rows(np.hstack(columns))
            found.append(first[kind])
        return found[::-1]

    def respond(self, prior: Array) -> tuple[Array, list[Array]]:
        """The risk of a Bayes rule, and its option at each node: actions, then experiments."""
        choices, later = [], np.zeros(0)
        for level, weight, ends in zip(
            self.levels[::-1], self.weights[::-1], self.ends[::-1], strict=True
        ):
            # Here arrays are [state, node], as numpy is slow along a short last axis.
            if len(ends) == 1:
                choice = (weight @ (ends[0] * prior).T).argmin(axis=1)
                risk = ends[0].T.take(choice, axis=1)
            else:
                choice = np.einsum("ns,nas->na", weight * prior, ends).argmin(axis=1)
                risk = ends[np.arange(level.size), choice].T.copy()
            if level.moves:
                belief = weight.T * prior[:, None]
                # An experiment has to be better by more than rounding.
                bar = np.einsum("sn,sn->n", belief - TIE * np.abs(belief), risk)
            for experiment, nodes, children in level.moves:
                chances, after = self.likelihoods[experiment], later.take(children, axis=1)
                going = np.einsum("os,son->sn", chances, after) + self.charges[experiment]
                means = np.einsum("sn,sn->n", belief.take(nodes, axis=1), going)
                better = np.flatnonzero((means < bar.take(nodes)) | (not level.may_act))
                nodes, means = nodes.take(better), means.take(better)
                risk[:, nodes], bar[nodes] = going.take(better, axis=1), means - TIE * np.abs(means)
                choice[nodes] = len(self.acts) + experiment
            choices.append(choice)
            later = risk
        return later[:, 0], choices[::-1]

    def least_risk(self, prior: Array) -> Array:
        if (key := prior.tobytes()) not in self._responses:
            self._responses[key] = self.respond(prior)[0]
        return self._responses[key]

    @property
    def effort(self) -> int:
        """About how many comparisons one response takes, numpy's overheads included."""
        cells = sum(move.children.size + 2_000 for level in self.levels for move in level.moves)
        return cells * (10 + self.states + len(self.acts))

    def bayes_rules(self, priors: Sequence[Array], weights: Array, hint: str) -> list[Share]:
        """The rules that `respond` finds, unless they are too large to write."""
        policies = [self.respond(prior)[1] for prior in priors]
        BRANCHES.check(sum(map(self._branches, policies)), self.table.place, hint)
        return [
            Share(weight, *self._following(choices, 0, 0, {}))
            for weight, choices in zip(weights.tolist(), policies, strict=True)
        ]

    def _branches(self, choices: list[Array]) -> float:
        later = np.zeros(0)
        for depth, level in reversed(list(enumerate(self.levels))):
            sizes = self.possible[depth].astype(float)
            for experiment, nodes, children in level.moves:
                runs = choices[depth][nodes] == len(self.acts) + experiment
                sizes[nodes[runs]] = later[children[:, runs]].sum(axis=0).clip(max=1e300)
            later = sizes
        return float(later[0])

    def _following(
        self, choices: list[Array], depth: int, node: int, made: dict[tuple[int, int], Rules]
    ) -> tuple[Rules, int]:
        option = int(choices[depth][node])
        if option < len(self.acts):
            return self.acts, option
        if (depth, node) not in made:
            RULE_DEPTH.check(depth + 1, self.table.place, "lower max_experiments")
            fork = self.fork(depth, node, option - len(self.acts))
            children, picks = [self.acts] * len(fork.nodes), choices[depth + 1][fork.nodes]
            for at in np.flatnonzero(picks >= len(self.acts)).tolist():
                children[at], picks[at] = self._following(choices, depth + 1, fork.nodes[at], made)
            run = Run(fork.experiment, fork.outcomes, children, picks[None])
            made[depth, node] = Rules(np.arange(0), [run])
        return made[depth, node], 0

    def fork(self, depth: int, node: int, experiment: int) -> Fork:
        return next(fork for fork in self.forks(depth, node) if fork.experiment == experiment)

    def own(self, rule: Rule) -> tuple[Share, Array]:
        """A rule of the user's, without its impossible branches, and its risk."""

        def pruned(rule: Rule, states: Array) -> tuple[Rules, int]:
            if rule.experiment is None:
                assert rule.action is not None
                return self.acts, rule.action
            left = states & (self.bound.logs[rule.experiment][..., 0] > -np.inf)
            branches = {o: pruned(rule.then[o], row) for o, row in enumerate(left) if row.any()}
            return Rules.single(rule.experiment, branches), 0

        risk = np.zeros(self.states)
        for action, spent, likelihood in self.table.endings(rule, self.bound):
            chance, totals = likelihood[:, 0], (self.bound.loss[action] + spent)[:, 0]
            if self.table.utility is None:
                # Summed as other risks are, so that a small cost is not lost beside a large loss.
                risk += chance * (self.ends[0][0, action] + spent)
            else:
                scores = self.scoring.score(np.where(chance > 0, totals, self.scoring.least))
                risk += chance * np.maximum(scores - self.floor, 0)
        return Share(1.0, *pruned(rule, np.ones(self.states, dtype=bool))), risk

    @cached_property
    def digits(self) -> float:
        """The logarithm to base 10 of the number of rules; it may be infinite."""
        logs = np.array([-np.inf, np.log(len(self.acts))])
        return float(self._total(logs, np.logaddexp, np.add) / np.log(10))

    @cached_property
    def count(self) -> int | None:
        if self.digits > _MOST_DIGITS:
            return None
        return int(self._total(np.array([0, len(self.acts)], dtype=object), np.add, np.multiply))

    @property
    def histories(self) -> float:
        """In how many orders of results some rule can end; at most 1e300."""
        return min(self._total(np.array([0.0, 1.0]), np.add, np.add), 1e300)

    def _total(self, acting: Array, over_options: np.ufunc, over_outcomes: np.ufunc) -> float:
        """Folds back a size, of which `acting` has its own where it is barred and where not."""
        later = acting
        for level, possible in zip(self.levels[::-1], self.possible[::-1], strict=True):
            sizes = acting[[int(level.may_act)]].repeat(level.size)
            for _, nodes, children in level.moves:
                with np.errstate(over="ignore"):
                    sizes[nodes] = over_options(sizes[nodes], over_outcomes.reduce(later[children]))
            later = np.where(possible, sizes, over_outcomes.identity)
        return later[0]
