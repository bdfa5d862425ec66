"""A recurring tree solved by backward induction and policy iteration (see `policy.mdp`).

When one policy must serve all the cases of a batch, each is weighted at a vertex by its discounted
probability of getting there. That is a heuristic if paths with different evidence meet in a state.

An endless tree is solved only if every policy is sure to end or to meet a discount: that is, if all
policies are proper (Bertsekas and Tsitsiklis, 1991). A policy is improper if it can stay for ever
in some set of states with no discount. The largest such set is found by repeatedly removing each
decision with no option into the set and each chance node with an outcome out of it.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.kinds.tree.recurring.graph_numbers import LOSS, GraphNumbers, NodeBranches
from bayesdec_cli.kinds.tree.recurring.state_graph import NodeRows
from bayesdec_cli.model.parts import is_discounted
from bayesdec_cli.policy.attitude import NEUTRAL, ExponentialUtility, Extreme
from bayesdec_cli.policy.choice import Chooser, Decision, first_best, if_open, pick
from bayesdec_cli.policy.mdp import (
    Branches,
    MarkovRewardProcess,
    Mdp,
    MdpSolver,
    StateLayer,
    branch_values,
    one_hot,
)
from bayesdec_cli.policy.model import Evaluation
from bayesdec_cli.policy.staged import SCORE

# A chooser that decides by regression may never settle, so it improves a policy only so often.
_MOST_IMPROVEMENTS = 8
# The chance of trying another option, by which a policy also weighs the cases where it never goes.
_EXPLORING = 1e-3
# Paths tell the same about the cases if their likelihood ratios agree to this share.
_SAME_EVIDENCE = 1e-8
# An undiscounted sum is taken at two tiny discount rates. It is held to diverge if the two results
# differ by more than the share `_DIVERGING`.
_KILLING_RATES, _DIVERGING = (1e-10, 1e-11), 0.01
# Exponents are clipped to this, so that products of utilities along a path stay finite.
_LARGEST_EXPONENT = 30.0


def _process(
    numbers: GraphNumbers, by_node: Mapping[int, NodeBranches], decisions: Collection[int]
) -> Mdp:
    graph, layers = numbers.graph, []
    live = {at: counts for at in by_node if not (counts := numbers.counts(at)).all()}
    for at, rows, vertices in graph.layers:
        steps = [_step(by_node[at], rows, at in decisions, graph.size)]
        own = live[at][rows] if at in live else None
        layers.append(StateLayer(vertices, steps, slice(None), numbers.attitude, own))
    return Mdp(graph.size, numbers.cases, layers, graph.cycle, numbers.dynamics.tree.place)


def _step(node: NodeBranches, rows: Array | slice, decides: bool, vertices: int) -> Branches:
    p, score, factor, children = node
    return Branches(
        children[:, rows],
        vertices + 1,
        None if decides else p[:, rows],
        score[:, rows],
        None if factor is None else factor[:, rows],
    )


class RecurringSolver(MdpSolver):
    """The solution, in which the `chooser` makes each decision, keyed by its layer's number.

    The branches of some nodes that lie on no cycle may be `replaced`.
    """

    def __init__(
        self, numbers: GraphNumbers, chooser: Chooser, replaced: Mapping[int, NodeBranches] = {}
    ) -> None:
        self.numbers, self.chooser = numbers, chooser
        self.branches = {**numbers.branches, **replaced}
        self.graph, self.nodes = numbers.graph, numbers.dynamics.nodes
        self.attitude = numbers.attitude
        decisions = [at for at in self.graph.vertices if self.nodes[at].kind == "decision"]
        super().__init__(_process(numbers, self.branches, set(decisions)))
        # By node, its rows of `choices`.
        self.decisions = {at: self.choices[self.graph.vertices[at].span] for at in decisions}
        if self.graph.cycle:
            _check_ending(numbers, self.process.cyclic)
        self.solve()

    def ahead(self, at: int, rows: Array | slice) -> Array:
        """The loss [branch, row, case] down each branch of a node."""
        return branch_values([_step(self.branches[at], rows, True, self.graph.size)], self.values)

    def choose(self, t: int, scores: Array) -> Array:
        chooser = self.chooser
        if chooser.pooled and not chooser.forgot and self._merges_evidence:
            chooser.forgot = bool(np.ptp(first_best(scores), axis=-1).any())
        return chooser.among_open(self._decision(t, scores))

    def _decision(self, t: int, scores: Array) -> Decision:
        reach = self._reach[self.graph.layers[t].vertices] if self.chooser.pooled else None
        return Decision(t, scores, None, reach, self.attitude)

    def solve_cycle(self) -> None:
        chooser, layers = self.chooser, self.process.layers
        deciding = {t: layers[t].states for t in self.graph.cycle if layers[t].decides}
        if not deciding.keys() <= chooser.follows.keys():
            self.policy_iteration()
            if not chooser.pooled:
                self._choose_anew(deciding)
                return
            # The cases' own best values propose a policy, which the caller goes on to improve.
            for t in deciding:
                chooser.follows[t] = first_best(self._decision(t, self.scores(t)).pooled()[1])
        for t, states in deciding.items():
            self.choices[states] = if_open(chooser.follows[t], self.scores(t))
        self.evaluate_policy()
        # A chooser that knows something of each case departs from that policy.
        for _ in range(_MOST_IMPROVEMENTS):
            if not self._choose_anew(deciding):
                break
            self.evaluate_policy()

    def _choose_anew(self, deciding: Mapping[int, Array | slice]) -> bool:
        """Asks the chooser at the present values. True if any choice changes."""
        changed = False
        for t, states in deciding.items():
            choice = self.choose(t, self.scores(t))
            changed |= bool((choice != self.choices[states]).any())
            self.choices[states] = choice
        return changed

    def simplify_ties(self) -> None:
        """In one case, a state whose options tie follows its nearest neighbour where they do not.

        That keeps the rules few: an option that has become worthless is held, and not exercised.
        """
        for at, choices in self.decisions.items():
            scores, choice = self.ahead(at, slice(None))[..., 0], choices[:, 0]
            best = scores == self.values[self.graph.vertices[at].span, 0]
            ties = best.sum(axis=0, dtype=np.int16) > 1
            ties[0] &= at != self.numbers.start.node
            if not ties.any():
                continue
            starts = np.zeros(len(ties) + 1, dtype=bool)
            starts[[len(ties), *self.graph.block_starts(at)]] = True
            # Runs of ties within a block, each with the state before it, or else the one after.
            firsts = np.flatnonzero(ties & (starts[:-1] | ~np.roll(ties, 1)))
            ends = np.flatnonzero(ties & (starts[1:] | ~np.roll(ties, -1))) + 1
            beside = np.where(starts[firsts], ends - starts[ends], firsts - 1)
            rows, usual = np.flatnonzero(ties), choice[beside].repeat(ends - firsts)
            choice[rows] = np.where(best[usual, rows], usual, choice[rows])

    @cached_property
    def _exploring(self) -> dict[int, Array]:
        """By node, the discounted chance of each branch for one who tries every option."""
        graph, found = self.graph, {}
        for at, (p, score, factor, _) in self.branches.items():
            weights = p / np.maximum(p.sum(axis=0), 1) if at in self.decisions else p
            weights = weights * self.numbers.counts(at)
            if isinstance(self.attitude, ExponentialUtility) and not graph.cycle:
                weights = weights * self._utility_of(score)
            found[at] = weights if factor is None else weights * factor
        for t in graph.cycle:
            if (choice := self.chooser.follows.get(t)) is not None and choice.shape[-1] == 1:
                at, rows, _ = graph.layers[t]
                p = self.branches[at].p[:, rows]
                own = one_hot(if_open(choice, np.where(p, 0, np.inf)), len(p))
                found[at][:, rows] *= _EXPLORING + (1 - _EXPLORING) * own * p.sum(axis=0)
        return found

    def _utility_of(self, loss: Array) -> Array:
        """By how much a loss on the way multiplies an exponential utility, against other cases."""
        assert isinstance(self.attitude, ExponentialUtility)
        if np.size(self.attitude.tolerance) > 1:
            return np.ones(1)
        scaled = np.where(np.isfinite(loss), loss, 0.0) / self.attitude.tolerance
        return np.exp(
            (scaled - scaled.mean(axis=-1, keepdims=True)).clip(
                -_LARGEST_EXPONENT, _LARGEST_EXPONENT
            )
        )

    @cached_property
    def _reach(self) -> Array:
        """The weight [vertex, case or 1] of each case, where one policy must serve them all."""
        numbers, weights = self.numbers, self._exploring
        start = numbers.start.alive.ravel() * numbers.scale
        if isinstance(self.attitude, ExponentialUtility):
            start = start * self._utility_of(numbers.from_root(SCORE, np.zeros(1)))
        by_node = {at: x._replace(p=weights[at], factor=None) for at, x in self.branches.items()}
        cases = max(x.shape[-1] for x in (start, *weights.values()))
        explorer = MarkovRewardProcess(_process(numbers, by_node, ()), self.choices)
        return explorer.visits(np.broadcast_to(start, cases))

    @cached_property
    def _merges_evidence(self) -> bool:
        """Whether paths with different likelihood ratios between the cases meet in one state."""
        if self.graph.cycle and not self.attitude.linear:
            return True
        pair = [0, -1]
        reach = self._reach[:, pair]
        for at, own in self.graph.vertices.items():
            flow, there = self._exploring[at][..., pair] * reach[own.span], reach[own.children]
            one, other = flow[..., 0] * there[..., 1], flow[..., 1] * there[..., 0]
            if ((np.abs(one - other) > _SAME_EVIDENCE * (one + other)) & (own.children >= 0)).any():
                return True
        return False

    def chances(self, at: int) -> Array:
        """The probability [branch, row, case] of each branch of a node, under the policy."""
        p, counts = self.branches[at].p, self.numbers.counts(at)
        p = one_hot(self.decisions[at], len(p)) if at in self.decisions else p
        return p if counts.all() else p * counts

    def totals(self, amounts: Mapping[int, Array], chain: MarkovRewardProcess) -> Array:
        """The mean sum [vertex, case] from each vertex on, of `amounts` on each node's branches."""
        rewards = np.zeros(self.values.shape)
        for at, own in self.graph.vertices.items():
            rewards[own.span] = NEUTRAL.mean(self.chances(at), amounts[at])
        return chain.totals(rewards[:, None])[:, 0]

    def undiscounted(self, add_up: Callable[[MarkovRewardProcess], Array]) -> tuple[Array, Array]:
        """What `add_up` makes of the policy with no discount, and where that grows without end."""
        if not self.graph.cycle:
            return (found := add_up(self.under_policy(0.0))), np.zeros(found.shape, dtype=bool)
        rough, fine = (add_up(self.under_policy(killing_rate)) for killing_rate in _KILLING_RATES)
        return fine, np.abs(fine - rough) > _DIVERGING * np.abs(rough)

    @cached_property
    def visits(self) -> tuple[Array, Array]:
        """The mean number of visits to each vertex, and where they have no end."""
        return self.undiscounted(MarkovRewardProcess.visits)

    @cached_property
    def options(self) -> list[int]:
        """The first options, but for those that are closed in every case of the analysis."""
        numbers, at = self.numbers, self.numbers.start.node
        if at not in self.decisions:
            return []
        edges, p = self.nodes[at].branches, self.branches[at].p[:, 0]
        return [
            way
            for way, edge in enumerate(edges)
            if p[way].any() or numbers.dynamics.tree.may_open(edge, numbers.dynamics.fixed)
        ]

    def by_option(self, channel: str = SCORE) -> Array:
        """Of the whole path, [option, case]; where nothing is decided first, one option."""
        numbers, at, first = self.numbers, self.numbers.start.node, slice(1)
        if channel == SCORE:
            found = self.ahead(at, first)[self.options, 0] if self.options else self.values[:1]
            closed = np.isinf(found)
            losses = numbers.from_root(SCORE, np.where(closed, found.min(axis=0), found))
            return np.where(closed, np.inf, losses)
        amounts, (_, _, factor, children) = numbers.amounts(channel), self.branches[at]

        def add_up(chain: MarkovRewardProcess) -> Array:
            totals = self.totals(amounts, chain)
            if not self.options:
                return totals[:1]
            scale = factor[:, 0] if factor is not None and is_discounted(channel) else 1.0
            return (amounts[at][:, 0] + scale * totals[children[:, 0]])[self.options]

        if is_discounted(channel):
            return numbers.from_root(channel, add_up(self.under_policy()))
        found, endless = self.undiscounted(add_up)
        return numbers.from_root(channel, np.where(endless | self.graph.cut_short, np.nan, found))

    def mean_loss(self) -> float:
        """Of one case, whatever the attitude."""
        chosen = self.options.index(self.first_choice.item()) if self.options else 0
        neutral = self.attitude.additive and self.attitude.linear
        return float(self.by_option(SCORE if neutral else LOSS)[chosen].item())

    @property
    def first_choice(self) -> Array:
        return (
            self.decisions[self.numbers.start.node][0] if self.options else np.zeros(1, dtype=int)
        )

    def evaluation(self, channels: list[str], given: bool) -> Evaluation:
        numbers, edges = self.numbers, self.nodes[self.numbers.start.node].branches

        def full(array: Array) -> Array:
            return np.broadcast_to(array, (*array.shape[:-1], numbers.cases))

        losses = full(self.by_option())
        choice = full(np.searchsorted(self.options[:-1], self.first_choice))
        return Evaluation(
            options=tuple(edges[way].label for way in self.options) or ("",),
            losses=losses,
            choice=choice,
            loss=pick(choice, losses),
            outcomes={channel: full(self.by_option(channel)) for channel in channels},
            log_evidence=full(numbers.start.log_evidence) if given else None,
            cells=sum(own.children.size for own in self.graph.vertices.values()),
        )


class _Ways(NamedTuple):
    """The branches of a `layer` that are `possible`, and those that are `free` of a discount."""

    layer: NodeRows
    children: Array
    possible: Array
    free: Array


def _check_ending(numbers: GraphNumbers, cyclic: Array) -> None:
    nodes, graph = numbers.dynamics.nodes, numbers.graph
    ways = [_ways(numbers, graph.layers[t], cyclic) for t in graph.cycle]
    ways.sort(key=lambda way: nodes[way.layer.node].kind != "decision")
    stays = np.zeros((graph.size + 1, max(way.free.shape[-1] for way in ways)), dtype=bool)
    stays[cyclic], count = True, -1
    # The worst case and the best choose an outcome, as a decision does an option.
    chance_chooses = isinstance(numbers.attitude, Extreme)
    while count != (count := int(np.count_nonzero(stays))):
        for (at, _, vertices), children, possible, free in ways:
            onward = free & stays[children]
            stays[vertices] &= onward.any(axis=0)
            if nodes[at].kind != "decision" and not chance_chooses:
                stays[vertices] &= (onward == possible).all(axis=0)
    for way in ways:
        if stays[way.layer.vertices].any():
            raise _endless_error(numbers, way, stays)


def _ways(numbers: GraphNumbers, layer: NodeRows, cyclic: Array) -> _Ways:
    at, rows, _ = layer
    p, _, factor, children = numbers.branches[at]
    children, possible = children[:, rows], (p[:, rows] > 0) & numbers.counts(at)[rows]
    if factor is None:
        return _Ways(layer, children, possible, possible)
    growing = possible & (factor[:, rows] > 1) & np.isin(children, cyclic)[..., None]
    if growing.any():
        message = "a 'discount' is negative where a state recurs, so the total may have no limit"
        raise ProblemError(message, numbers.dynamics.nodes[at].place, cases=growing)
    return _Ways(layer, children, possible, possible & (factor[:, rows] >= 1))


def _endless_error(numbers: GraphNumbers, way: _Ways, stays: Array) -> ProblemError:
    at, rows, vertices = way.layer
    node, state, failed = numbers.dynamics.nodes[at], numbers.states[at], stays[vertices]
    message = "the tree can go on for ever with no discount"
    if node.kind == "decision":
        row, case = np.argwhere(failed)[0]
        option = int((way.free & stays[way.children])[:, row, case].argmax())
        message += f", as by choosing '{node.branches[option].label}'"
    message += failing_case(failed, state, {name: x[rows] for name, x in state.items()})
    hint = "put a 'discount' on the way back, or make an ending sure under every policy"
    return ProblemError(message, node.place, hint, cases=failed)
