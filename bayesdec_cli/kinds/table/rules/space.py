"""All the decision rules of a table, held as its lattice of evidence and never as a list.

A rule d takes an action or runs an experiment at each node. Its risk in state s is

    R(s, d) = L(s, a)                                 if it takes action a at once,
    R(s, d) = c_e + sum_x P(x | s, e) R(s, d_x)       if it runs e, and follows d_x on outcome x.

For a prior p, backward induction on this gives a Bayes rule, which makes p . R(., d) least, in one
pass over the lattice (Berger, 1985, chapter 7). That is `RuleSpace.respond`. Minimax, dominance and
the charts need nothing else, so they serve any number of rules.

Risks are measured from each state's `floor`, a lower bound on its loss, on the `UtilityScale`. So
they are never negative, and ties can be judged relative to their size. `Rules` holds many rules at
once, as indices into the rules that follow each outcome, and `first_rules` lists them in order.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, equal_rows
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.kinds.table.evidence_lattice import allowance, cell_logs, lattice, spending
from bayesdec_cli.kinds.table.model import (
    RULE_DEPTH,
    DecisionTable,
    Experiment,
    WrittenRule,
    pure_rules,
)
from bayesdec_cli.kinds.table.probabilities import range_names
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.utility_scale import UtilityScale


class ExperimentRules(NamedTuple):
    """Rules that start with `experiment`; `picks` [rule, outcome] index the `children`."""

    experiment: int
    outcomes: Sequence[int]
    children: Sequence["Rules"]
    picks: Array


@dataclass(eq=False)
class Rules:
    """Numbered from 0: those that take one of `actions` at once, then those of each run."""

    actions: Array
    runs: Sequence[ExperimentRules] = ()

    @classmethod
    def single(cls, experiment: int, branches: dict[int, tuple["Rules", int]]) -> "Rules":
        children, picks = zip(*branches.values(), strict=True)
        return cls(
            np.arange(0), [ExperimentRules(experiment, list(branches), children, np.array([picks]))]
        )

    @classmethod
    def of(cls, shares: Sequence["WeightedRule"]) -> "Rules":
        """Rules made one at a time, as one list; those that act at once must come first."""
        actions = [share.at for share in shares if not share.rules.runs]
        return cls(np.array(actions, dtype=int), [r for share in shares for r in share.rules.runs])

    def __len__(self) -> int:
        return len(self.actions) + sum(len(run.picks) for run in self.runs)

    def by_run(self, which: Array) -> Iterator[tuple[ExperimentRules, Array, Array]]:
        """Each run, a mask of its rules among `which`, and their picks."""
        first = len(self.actions)
        for run in self.runs:
            mine = (which >= first) & (which < first + len(run.picks))
            yield run, mine, run.picks[which[mine] - first]
            first += len(run.picks)

    def find(self, other: "Rules", at: int) -> int:
        """Where rule `at` of `other` stands here, or -1."""
        if at < len(other.actions):
            return int(np.append(np.flatnonzero(self.actions == other.actions[at]), -1)[0])
        theirs, picks = next((r, p[0]) for r, _, p in other.by_run(np.array([at])) if len(p))
        which = np.arange(len(self))
        for run, mine, ours in self.by_run(which):
            if run.experiment == theirs.experiment:
                wanted = [*map(Rules.find, run.children, theirs.children, picks)]
                return int(np.append(which[mine][(ours == wanted).all(axis=1)], -1)[0])
        return -1


class WeightedRule(NamedTuple):
    """Rule `at` of `rules`, in a mixture. `number` counts from 1 in the list, if it is there."""

    weight: float
    rules: Rules
    at: int
    number: int | None = None


class RuleWriter:
    """Rules as their JSON has them. A subclass may spell them otherwise."""

    def __init__(self, table: DecisionTable) -> None:
        self.table = table
        self._actions = np.array(table.actions.all, dtype=object)
        self._every: dict[Rules, Array] = {}
        self._single: dict[tuple[Rules, int], Any] = {}

    def __call__(self, rules: Rules, which: Array) -> Array:
        """An action's name, or what `run` makes of the others."""
        spelt = np.empty(len(which), dtype=object)
        acts = which < len(rules.actions)
        spelt[acts] = self._actions[rules.actions[which[acts]]]
        for run, mine, picks in rules.by_run(which):
            if len(picks):
                experiment = self.table.experiments[run.experiment]
                outcomes = [experiment.outcomes[outcome] for outcome in run.outcomes]
                after = [*map(self.every, run.children)]
                firsts = np.cumsum([0, *map(len, after[:-1])])
                following = np.concatenate(after)[firsts + picks]
                rows = following.tolist()
                if experiment.ranges:
                    spelt[mine] = [self._by_range(experiment, run.outcomes, row) for row in rows]
                else:
                    spelt[mine] = self.run(experiment.name, outcomes, rows)
        return spelt

    def _by_range(self, experiment: Experiment, outcomes: Sequence[int], row: list[Any]) -> Any:
        """Neighbouring ranges are joined where the same follows them."""
        assert experiment.ranges is not None
        changes = [at for at in range(len(row) - 1) if row[at] != row[at + 1]]
        edges = [None, *(experiment.ranges.ends_of(outcomes[at])[1] for at in changes), None]
        ends = [[low, high] for low, high in pairwise(edges)]
        (spelt,) = self.run(
            experiment.name, range_names(ends), [[row[at] for at in [*changes, -1]]]
        )
        return spelt | {"ranges": {experiment.name: ends}} if isinstance(spelt, dict) else spelt

    def every(self, rules: Rules) -> Array:
        if rules not in self._every:
            self._every[rules] = self(rules, np.arange(len(rules)))
        return self._every[rules]

    def one(self, share: WeightedRule) -> Any:
        key = share.rules, share.at
        if key not in self._single:
            self._single[key] = self(share.rules, np.array([share.at]))[0]
        return self._single[key]

    def run(self, experiment: str, outcomes: list[str], rows: list[list[Any]]) -> list[Any]:
        return [
            {"experiment": experiment, "actions": dict(zip(outcomes, row, strict=False))}
            for row in rows
        ]


def as_top_level(spelt: str | dict[str, Any]) -> dict[str, Any]:
    """A rule's JSON outside any other rule, where an action needs more than its bare name."""
    return {"action": spelt} if isinstance(spelt, str) else spelt


NODES = Limit("sets of results in a table whose rules are compared", 2_000_000)
BRANCHES = Limit("branches in the rules of a mixture or a sample", 1_000_000)
# A larger count is not a number that readers of JSON can hold.
_MOST_DIGITS = 300
# A count of branches or histories stops here, short of overflow.
_MOST_COUNTED = 1e300
# Beyond this, even the exponent of the number of rules has more digits than a float holds.
LARGEST_EXPONENT = 1e15
# A rule's number with more digits is of no use to a reader, and not exact in a spreadsheet.
_NUMBERED_DIGITS = 15
# Places stop here: beyond those digits, and below where a float holds only some whole numbers.
_UNNUMBERED = 2.0**52
# A score within this share of its state's floor differs from it only by rounding.
_ROUNDING = 1e-14
# What is left where the floor cancels a risk, as a share of the floor.
_CANCELLED = 1e-15
# Exponential utilities further apart than so many risk tolerances differ by over eight digits.
_WIDEST = 20


class Fork(NamedTuple):
    """An experiment open at a node, the `outcomes` that can follow, and their `nodes`."""

    experiment: int
    outcomes: list[int]
    nodes: list[int]


class RuleSpace:
    """The rules of a finite table, with their risks, their count and their Bayes rules.

    By level, `logs` and `weights` (scaled to a largest of 1) are the likelihoods [node, state], and
    `terminal_risks` are those of acting, [node or 1, action, state]. `charges` [level, experiment,
    state] are what a use is expected to lose, unless a utility has put that into `terminal_risks`.
    Both are discounted to the start.
    """

    def __init__(self, table: DecisionTable) -> None:
        self.table = table
        self.arrays = arrays = table.bind({})
        # A utility has to be found for each action in each state, at each node.
        width, allowed = arrays.loss.size * bool(table.utility), allowance(table)
        self.ordered = table.discount is not None and table.utility is not None
        self.lattice = lattice(table, allowed, NODES, width, self.ordered)
        self.levels = list(self.lattice)
        self.prior = None if arrays.prior is None else arrays.prior[:, 0]
        self.likelihoods = [likelihood[..., 0] for likelihood in arrays.likelihoods]
        self.states = len(table.states)
        self.acts = Rules(np.arange(len(table.actions)))
        self._responses: dict[bytes, Array] = {}
        by_level = self.lattice.sums(cell_logs(arrays), np.zeros((self.states, 1)))
        self.logs = [by_level(depth)[..., 0].T for depth in range(len(self.levels))]
        tops = [level.max(axis=1, keepdims=True) for level in self.logs]
        self.possible = [top[:, 0] > -np.inf for top in tops]
        self.weights = [
            np.exp(level - np.nan_to_num(top, neginf=0))
            for level, top in zip(self.logs, tops, strict=True)
        ]
        self.least_loss = arrays.loss[..., 0].min(axis=0)
        if table.pays:
            self.least_loss = table.informed_losses(arrays, allowed.repeats, allowed.total)
        self._scales = arrays.factor ** np.arange(len(self.levels))
        means = [arrays.mean_amount(at)[:, 0] for at in range(len(table.experiments))]
        charged = np.reshape(means, (-1, self.states)) * (table.utility is None)
        self.charges = self._scales[:, None, None] * charged
        scores = self._scores()
        self.floor = np.min([level.min(axis=(0, 1)) for level in scores], axis=0)
        # An experiment that pays must not take a risk below zero, nor cancel it to rounding.
        self.floor += 2 * len(self.levels) * charged.min(axis=0, initial=0)
        noise = _ROUNDING * np.abs(self.floor)
        gaps = [level - self.floor for level in scores]
        self.terminal_risks = [np.where((gap > noise) & (gap < np.inf), gap, 0.0) for gap in gaps]
        self.terminal_risks *= len(self.levels) // len(self.terminal_risks)

    def _scores(self) -> list[Array]:
        """Those of acting, by level or for all levels; infinite where no rule gets there."""
        table, loss = self.table, self.arrays.loss[None, ..., 0]
        attitude = attitude_of(table, self.arrays.values)
        if table.utility is None:
            self.scoring = UtilityScale(attitude, loss.reshape(-1, 1))
            return [loss] if table.discount is None else [scale * loss for scale in self._scales]
        spent = spending(self.lattice, self.arrays, np.zeros((1, 1)))
        totals = [
            scale * loss + spent(depth)[..., 0].T[:, None]
            for depth, scale in enumerate(self._scales)
        ]
        reached = [
            np.broadcast_to((logs[:, None] > -np.inf) & level.may_act, total.shape)
            for level, logs, total in zip(self.levels, self.logs, totals, strict=True)
        ]
        met = [total[where] for total, where in zip(totals, reached, strict=True)]
        self.scoring = UtilityScale(attitude, np.concatenate(met)[:, None])
        if self.scoring.width > _WIDEST:
            raise ProblemError(
                f"the totals span {self.scoring.width:,.4g} risk tolerances; beyond {_WIDEST}, "
                "rounding would decide which mixtures of rules are best",
                table.utility.place,
                "'solve' has no such limit; or leave out 'utility' to compare expected losses",
            )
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
        scores = np.where(np.abs(scores) < _CANCELLED * sizes, 0.0, scores)
        return self.table.sign * self.scoring.certain(scores) + 0.0

    def utilities(self, amounts: Array) -> Array:
        return np.asarray(self.scoring.attitude.utility(self.table.sign * amounts))

    def by_state(self, values: Array) -> dict[str, float]:
        return dict(zip(self.table.states, values.tolist(), strict=True))

    def acting(self, depth: int, node: int) -> Array:
        """The risks [action, state] of stopping at a node; none where that is not allowed."""
        ends = self.terminal_risks[depth]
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
            self.levels[::-1], self.weights[::-1], self.terminal_risks[::-1], strict=True
        ):
            columns = [weights > 0, *[ends.reshape(len(ends), -1)] * (len(ends) > 1)]
            for _, nodes, children in level.moves:
                columns.append(np.full((level.size, len(children)), -1))
                columns[-1][nodes] = found[-1][children.T]
            first, kind = equal_rows(np.hstack(columns))
            found.append(first[kind])
        return found[::-1]

    def respond(self, prior: Array) -> tuple[Array, list[Array]]:
        """The risk of a Bayes rule, and its option at each node: actions, then experiments.

        Parameters
        ----------
        prior : [state]
            It need not add up to 1, and negative weights seek high risks.

        Returns
        -------
        risk : [state]
        choices : for each level, [node]

        Notes
        -----
        This is a kernel of its own, since one command calls it thousands of times. The same fold
        by `policy.staged.rollback`, which holds every option's risk in every state where this
        holds only the best, takes 1.6 to 3.6 times as long on the benchmarks' tables.
        """
        choices, later = [], np.zeros(0)
        for level, weight, ends, charges in zip(
            self.levels[::-1],
            self.weights[::-1],
            self.terminal_risks[::-1],
            self.charges[::-1],
            strict=True,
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
                going = np.einsum("os,son->sn", chances, after) + charges[experiment, :, None]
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

    def least_risks(self, priors: Sequence[Array]) -> Array:
        """[prior, state]."""
        return np.reshape([*map(self.least_risk, priors)], (-1, self.states))

    def best_response(self, prior: Array) -> tuple[Array, list[Array]]:
        """As `solve_game` asks for it: one block, whose Bayes rule is known by its prior."""
        return self.least_risk(prior)[None], [prior]

    @property
    def effort(self) -> int:
        """About how many comparisons one response takes, numpy's overheads included."""
        cells = sum(move.children.size + 2_000 for level in self.levels for move in level.moves)
        return cells * (10 + self.states + len(self.acts))

    def bayes_rules(self, priors: Sequence[Array], weights: Array, hint: str) -> list[WeightedRule]:
        """The rules that `respond` finds, unless they are too large to write."""
        policies = [self.respond(prior)[1] for prior in priors]
        BRANCHES.check(sum(map(self.branches, policies)), self.table.place, hint)
        return [
            WeightedRule(weight, *self._following(choices, 0, 0, {}))
            for weight, choices in zip(weights.tolist(), policies, strict=True)
        ]

    def visits(self, choices: list[Array]) -> list[tuple[Array, Array]]:
        """The nodes of each level that some `choices` can reach, and those made there."""
        found, nodes = [], np.zeros(1, dtype=int)
        for level, possible, made in zip(self.levels, self.possible, choices, strict=True):
            nodes = nodes[possible[nodes]]
            found.append((nodes, made[nodes]))
            runs = [m.of(nodes[made[nodes] == len(self.acts) + m.experiment]) for m in level.moves]
            nodes = distinct(np.concatenate([nodes[:0], *[move.children.ravel() for move in runs]]))
        return found

    def branches(self, choices: list[Array]) -> float:
        """How many the rule has, when it is written out."""
        later = np.zeros(0)
        for depth, level in reversed(list(enumerate(self.levels))):
            sizes = self.possible[depth].astype(float)
            for experiment, nodes, children in level.moves:
                runs = choices[depth][nodes] == len(self.acts) + experiment
                sizes[nodes[runs]] = later[children[:, runs]].sum(axis=0).clip(max=_MOST_COUNTED)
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
            run = ExperimentRules(fork.experiment, fork.outcomes, children, picks[None])
            made[depth, node] = Rules(np.arange(0), [run])
        return made[depth, node], 0

    def is_free(self, experiment: int) -> bool:
        """Whether running it, and then acting regardless, is the same as acting at once."""
        return not self.arrays.amounts[experiment].any() and self.arrays.factor.item() == 1

    def fork(self, depth: int, node: int, experiment: int) -> Fork:
        return next(fork for fork in self.forks(depth, node) if fork.experiment == experiment)

    def of_written(self, rule: WrittenRule) -> tuple[list[WeightedRule], Array]:
        """A rule of the user's as a mixture of pure ones without impossible branches; its risk."""

        def pruned(rule: WrittenRule, states: Array) -> tuple[Rules, int]:
            if rule.experiment is None:
                assert rule.action is not None
                return self.acts, rule.action
            left = states & (self.arrays.logs[rule.experiment][..., 0] > -np.inf)
            branches = {o: pruned(rule.then[o], row) for o, row in enumerate(left) if row.any()}
            return Rules.single(rule.experiment, branches), 0

        risk = np.zeros(self.states)
        for end in self.table.endings(rule, self.arrays):
            chance, totals = end.likelihood[:, 0], end.total(self.arrays)[:, 0]
            if self.table.utility is None:
                # Summed as other risks are, so that a small cost is not lost beside a large loss.
                risk += chance * (self.terminal_risks[end.uses][0, end.action] + end.spent[:, 0])
            else:
                scores = self.scoring.score(np.where(chance > 0, totals, self.scoring.least))
                risk += chance * np.maximum(scores - self.floor, 0)
        every, pure = np.ones(self.states, dtype=bool), pure_rules(rule, self.arrays.values)
        return [WeightedRule(weight, *pruned(one, every)) for weight, one in pure], risk

    @cached_property
    def digits(self) -> float:
        """The logarithm to base 10 of the number of rules; it may be infinite."""
        logs = np.array([-np.inf, np.log(len(self.acts))])
        return float(self._sizes(logs, np.logaddexp, np.add)[0][0] / np.log(10))

    @cached_property
    def count(self) -> int | None:
        if self.digits > _MOST_DIGITS:
            return None
        exact = np.array([0, len(self.acts)], dtype=object)
        return int(self._sizes(exact, np.add, np.multiply)[0][0])

    @property
    def histories(self) -> float:
        """In how many orders of results some rule can end; at most `_MOST_COUNTED`."""
        return float(min(self._sizes(np.array([0.0, 1.0]), np.add, np.add)[0][0], _MOST_COUNTED))

    def _sizes(self, acting: Array, over_options: np.ufunc, over_outcomes: np.ufunc) -> list[Array]:
        """A size [node] by level. `acting` has that of acting where it is barred, and where not."""
        found = [acting]
        for level, possible in zip(self.levels[::-1], self.possible[::-1], strict=True):
            sizes = acting[[int(level.may_act)]].repeat(level.size)
            for _, nodes, children in level.moves:
                with np.errstate(over="ignore"):
                    after = over_outcomes.reduce(found[-1][children])
                    sizes[nodes] = over_options(sizes[nodes], after)
            found.append(np.where(possible, sizes, over_outcomes.identity))
        return found[:0:-1]

    @cached_property
    def _counts(self) -> list[Array]:
        """By level, the number of rules from each node on; at most `_UNNUMBERED`."""
        counts = self._sizes(np.array([0.0, len(self.acts)]), np.add, np.multiply)
        return [np.minimum(level, _UNNUMBERED) for level in counts]

    def places(self, rules: Rules) -> Array:
        """Each rule's place, from 0, in the order of `first_rules`; at most `_UNNUMBERED`.

        That order is a mixed radix. At a node the actions come first, and then the rules of each
        experiment, whose digits are the places of the rules that follow its outcomes. So a rule is
        placed from how many there are at each node, without listing the others.
        """

        @cache
        def within(rules: Rules, depth: int, node: int) -> Array:
            starts, start = {}, float(len(self.acting(depth, node)))
            for fork in self.forks(depth, node) if rules.runs else ():
                starts[fork.experiment] = start, fork.nodes
                start += prod(self._counts[depth + 1][fork.nodes].tolist())
            found = [rules.actions]
            for run in rules.runs:
                # The user's own rule may put off a required experiment, as no listed rule does.
                start, nodes = starts.get(run.experiment, (_UNNUMBERED, []))
                place = np.zeros(len(run.picks))
                for child, after, picks in zip(nodes, run.children, run.picks.T, strict=False):
                    digit = within(after, depth + 1, child)[picks]
                    place = np.minimum(place * self._counts[depth + 1][child] + digit, _UNNUMBERED)
                found.append(np.minimum(start + place, _UNNUMBERED))
            return np.concatenate(found)

        return within(rules, 0, 0).astype(np.int64)

    def numbers(self, rules: Rules) -> Array | None:
        """As they are shown: from 1, or 0 for none. None where no rule has a number."""
        if self.digits > _NUMBERED_DIGITS or self.table.observations:
            return None
        places = self.places(rules)
        return np.where(places < _UNNUMBERED, places + 1, 0)

    def numbered(self, shares: Sequence[WeightedRule]) -> list[WeightedRule]:
        """With their numbers, where they have them."""
        lists = {rules: self.numbers(rules) for rules in {share.rules for share in shares}}
        return [
            share
            if (own := lists[share.rules]) is None
            else share._replace(number=int(own[share.at]))
            for share in shares
        ]


def first_rules(space: RuleSpace, count: int) -> tuple[Rules, Array]:
    """At most `count` rules, and their risks [rule, state].

    Actions come first, then each experiment's rules, with the last outcome varying fastest.
    """

    @cache
    def first(depth: int, node: int, count: int) -> tuple[Rules, Array]:
        risks = [space.acting(depth, node)[:count]]
        runs: list[ExperimentRules] = []
        for experiment, outcomes, nodes in space.forks(depth, node):
            if not (room := count - sum(map(len, risks))):
                break
            RULE_DEPTH.check(depth + 1, space.table.place, "lower --limit")
            children, wanted = [], room
            risk = space.charges[depth, experiment][None]
            for outcome, child in zip(outcomes[::-1], nodes[::-1], strict=True):
                rules, after = first(depth + 1, child, wanted)
                children.append(rules)
                wanted = -(-wanted // len(rules))
                risk = (space.likelihoods[experiment][outcome] * after)[:, None] + risk
                risk = risk.reshape(-1, space.states)
            risks.append(risk[:room])
            picks = _digits(len(risks[-1]), [len(rules) for rules in children[::-1]])
            runs.append(ExperimentRules(experiment, outcomes, children[::-1], picks))
        return Rules(np.arange(len(risks[0])), runs), np.concatenate(risks)

    try:
        return first(0, 0, count)
    finally:
        first.cache_clear()


def _digits(count: int, radices: list[int]) -> Array:
    """The first `count` numbers in a mixed radix, as [number, place]."""
    digits = np.empty((len(radices), count), dtype=np.min_scalar_type(max(radices)))
    stride = prod(radices)
    for row, radix in zip(digits, radices, strict=True):
        stride //= radix
        cycle = np.arange(radix, dtype=digits.dtype).repeat(stride)
        row[:] = np.tile(cycle, -(-count // len(cycle)))[:count]
    return digits.T


# A vertex nearer to the boundary so far than this share of its size would not show in a chart.
_FINE = 1e-4
# The comparisons that one boundary may take.
_CHART_EFFORT = 1_000_000_000
# Whatever their effort, a boundary gets between so many Bayes rules.
_CHART_RULES = 24, 300
# A weight so small only breaks ties.
_TILT = 1e-9


def bayes_boundary(space: RuleSpace, first: Array, last: Array) -> Array:
    """The risks [rule, state] of the Bayes rules for weights from `first` to `last`, in order.

    Each new one is sought where its neighbours tie, which is the dichotomic search of Aneja and
    Nair (1979). Negative weights reach the worst rules.
    """
    found = {share: space.least_risk(first + share * (last - first)) for share in (0.0, 1.0)}
    gaps = deque([(0.0, 1.0)])
    size = np.abs(found[0.0] - found[1.0]) @ (np.abs(first) + np.abs(last))
    for _ in range(np.clip(_CHART_EFFORT // (space.effort + 1), *_CHART_RULES)):
        if not gaps:
            break
        low, high = gaps.popleft()
        difference = found[low] - found[high]
        slope = difference @ (last - first)
        share = -(difference @ first) / slope if slope > 0 else -1.0
        if low <= share <= high:
            # At an end, step inside: the rule found there may be one of several that tie.
            share = float(np.clip(share, low + _TILT * (high - low), high - _TILT * (high - low)))
            weights = first + share * (last - first)
            risk = space.least_risk(weights)
            if min(found[low] @ weights, found[high] @ weights) - risk @ weights > _FINE * size:
                found[share] = risk
                gaps += pairwise([low, share, high])
    return np.array([found[share] for share in sorted(found)])


def convex_hull(space: RuleSpace) -> list[Array]:
    """The four arcs around a risk set of two states. The first is the admissible one."""
    # Tilted inwards, so that each arc ends on a vertex and not halfway along a side.
    ends = np.array([[1, _TILT], [_TILT, 1]])
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    return [bayes_boundary(space, *(ends * sign)[:: sign.prod()]) for sign in signs]
