"""The optimal policy of a Markov decision process, by backward induction and policy iteration.

On the graph of states of a recursive tree, it solves Bellman's equation

    V(vertex) = min over options, or M over outcomes, of  amount + factor * V(successor)

where the factor is the discount, and M is the expectation, or the certainty equivalent under the
risk attitude. Acyclic layers are solved by backward induction, which is exact. On the core, the
vertices on cycles and between them, policy iteration solves the equation (Howard, 1960). A policy
is evaluated there by Newton's method, which needs a single step without a utility. The solution is
unique if every policy is sure to end or to meet a discount, which is checked first (see `ending`).

A case is one set of parameter values. When one policy must serve all the cases of a batch, each
is weighted at a vertex by its discounted probability of reaching it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.tree.recurring.binding import LOSS, GraphNumbers
from bayesdec_cli.kinds.tree.recurring.flows import Flows, OnBranches
from bayesdec_cli.kinds.tree.recurring.state_graph import Layer
from bayesdec_cli.model.parts import is_discounted
from bayesdec_cli.numerics.markov_chains import policy_iteration
from bayesdec_cli.policy.attitude import ExponentialUtility, Extreme
from bayesdec_cli.policy.choice import Chooser, Decision, first_best, if_open, pick
from bayesdec_cli.policy.model import Evaluation
from bayesdec_cli.policy.staged import SCORE

# Newton's method has settled when its step is this share of the values, and fails after so many.
_SETTLED, _MOST_STEPS = 1e-12, 100
# Choices made by regression may never settle, but gain little after so many improvements.
_MOST_DEPARTURES = 8
# The chance of trying another option, by which a policy also weighs the cases where it never goes.
_EXPLORING = 1e-3
# Paths tell the same about the cases if their likelihood ratios agree to this share.
_SAME_EVIDENCE = 1e-8
# An undiscounted sum is taken at two tiny discount rates. It is held to diverge if the two results
# differ by more than the share `_GROWING`.
_LEAKS, _GROWING = (1e-10, 1e-11), 0.01
# Beyond this exponent, a path's utility would leave the range of floats.
_STEEPEST = 30.0


class Induction:
    """The solution: `values` are [vertex, case], and each decision's `choices` [row, case]."""

    def __init__(self, numbers: GraphNumbers, flows: Flows, chooser: Chooser) -> None:
        self.numbers, self.flows, self.chooser = numbers, flows, chooser
        self.graph, self.nodes, self.attitude = (
            numbers.graph,
            numbers.dynamics.nodes,
            numbers.attitude,
        )
        self.branches = numbers.branches
        self.values = np.zeros((self.graph.size + 1, numbers.cases))
        self.choices = {
            at: np.zeros((own.size, numbers.cases), dtype=np.min_scalar_type(len(own.children)))
            for at, own in self.graph.vertices.items()
            if self.nodes[at].kind == "decision"
        }
        after, core, before = flows.layers
        if core:
            check_ending(numbers, flows)
        for key, layer in enumerate(track(after, "Folding back")):
            self._fold(key, layer)
        if core:
            self._solve_core(len(after))
        for key, layer in enumerate(before, len(after) + len(core)):
            self._fold(key, layer)

    def ahead(self, at: int, rows: Array | slice) -> Array:
        """The action values, amount + factor * V(successor), as [branch, row, case]."""
        _, score, factor, children = self.branches[at]
        found = self.values.take(children[:, rows], axis=0)
        if factor is not None:
            found *= factor[:, rows]
        found += score[:, rows]
        return found

    def _fold(self, key: int, layer: Layer) -> None:
        at, rows, vertices = layer
        scores = self.ahead(at, rows)
        if at in self.choices:
            self.choices[at][rows] = choice = self._decide(key, layer, scores)
            self.values[vertices] = pick(choice, scores)
        elif len(scores) > 1:
            self.values[vertices] = self.attitude.mean(self.branches[at].p[:, rows], scores)
        else:
            self.values[vertices] = scores[0]

    def _decide(self, key: int, layer: Layer, scores: Array) -> Array:
        chooser, reach = self.chooser, None
        if chooser.pooled:
            reach = self._reach[layer.vertices]
            if not chooser.forgot and self._blurred:
                chooser.forgot = bool(np.ptp(first_best(scores), axis=-1).any())
        return chooser.among_open(Decision(key, scores, None, reach, self.attitude))

    def simplify_ties(self) -> None:
        """In one case, a state whose options tie follows its nearest neighbour where they do not.

        That keeps the rules few: an option that has become worthless is held, and not exercised.
        """
        for at, choices in self.choices.items():
            scores, choice = self.ahead(at, slice(None))[..., 0], choices[:, 0]
            best = scores == self.values[self.graph.vertices[at].span, 0]
            tied = best.sum(axis=0, dtype=np.int16) > 1
            tied[0] &= at != self.numbers.start.node
            if not tied.any():
                continue
            starts = np.zeros(len(tied) + 1, dtype=bool)
            starts[[len(tied), *(rows.start for node, rows in self.graph.blocks if node == at)]] = (
                True
            )
            # Runs of ties within a layer, each with the state before it, or else the one after.
            firsts = np.flatnonzero(tied & (starts[:-1] | ~np.roll(tied, 1)))
            ends = np.flatnonzero(tied & (starts[1:] | ~np.roll(tied, -1))) + 1
            beside = np.where(starts[firsts], ends - starts[ends], firsts - 1)
            rows, usual = np.flatnonzero(tied), choice[beside].repeat(ends - firsts)
            choice[rows] = np.where(best[usual, rows], usual, choice[rows])

    def _solve_core(self, first_key: int) -> None:
        chooser, layers = self.chooser, enumerate(self.flows.layers.core, first_key)
        deciding = {key: layer for key, layer in layers if layer.node in self.choices}
        ends = np.cumsum([len(self.flows.children(one).T) for one in deciding.values()])

        def scores_under(choice: Array) -> Array:
            for layer, own in zip(deciding.values(), np.split(choice, ends[:-1]), strict=True):
                self.choices[layer.node][layer.rows] = own
            self._evaluate_core()
            return self._all_scores([*deciding.values()])

        if not deciding:
            self._evaluate_core()
            return
        if not deciding.keys() <= chooser.follows.keys():
            policy_iteration(self._all_scores([*deciding.values()]).argmin(axis=0), scores_under)
            for key, layer in deciding.items() if chooser.pooled else ():
                # The cases' own best values propose a policy, which the caller goes on to improve.
                scores, reach = self.ahead(*layer[:2]), self._reach[layer.vertices]
                pooled = Decision(key, scores, None, reach, self.attitude).pooled()[1]
                chooser.follows[key] = first_best(pooled)
        if deciding.keys() <= chooser.follows.keys():
            for key, (at, rows, _) in deciding.items():
                self.choices[at][rows] = if_open(chooser.follows[key], self.ahead(at, rows))
            self._evaluate_core()
            # A chooser that knows something of each case departs from that policy.
            for _ in range(_MOST_DEPARTURES):
                if not self._choose_anew(deciding):
                    break
                self._evaluate_core()
            return
        self._choose_anew(deciding)

    def _choose_anew(self, deciding: dict[int, Layer]) -> bool:
        """Asks the chooser at the present values. True if any choice changes."""
        changed = False
        for key, layer in deciding.items():
            choice = self._decide(key, layer, self.ahead(*layer[:2]))
            changed |= bool((choice != self.choices[layer.node][layer.rows]).any())
            self.choices[layer.node][layer.rows] = choice
        return changed

    def _all_scores(self, layers: list[Layer]) -> Array:
        """Of several decisions side by side. An option that one lacks is never taken there."""
        parts = [self.ahead(at, rows) for at, rows, _ in layers]
        most = max(map(len, parts))
        filled = [
            np.concatenate([x, np.full((most - len(x), *x.shape[1:]), np.inf)]) for x in parts
        ]
        return np.concatenate(filled, axis=1)

    def _evaluate_core(self) -> None:
        """Policy evaluation: the values of the present choices on the core, by Newton's method."""
        flows, values = self.flows, self.values
        for _ in range(_MOST_STEPS):
            means, slopes = zip(*map(self._linearised, flows.layers.core), strict=True)
            try:
                step = flows.chain(slopes).values(np.concatenate(means) - values[flows.core])
            except (np.linalg.LinAlgError, RuntimeError):
                break
            values[flows.core] += step
            if self.attitude.linear or (np.abs(step) <= _SETTLED * np.abs(values).max(0)).all():
                return
        message = "a policy that may go on and on has no finite value"
        message += "" if self.attitude.linear else " under this utility"
        raise ConvergenceError(message, self.numbers.dynamics.tree.place, "give it a last step")

    def _linearised(self, layer: Layer) -> tuple[Array, Array]:
        """A layer's values from its successors', and their derivatives by those."""
        at, rows, _ = layer
        (p, _, factor, _), scores = self.branches[at], self.ahead(at, rows)
        p = p[:, rows]
        branches = np.arange(len(scores))[:, None, None]
        if at in self.choices:
            choice = self.choices[at][rows]
            mean, slopes = pick(choice, scores), (branches == choice) * 1.0
        else:
            mean, slopes = self.attitude.mean(p, scores), p
            if isinstance(self.attitude, ExponentialUtility):
                slopes = p * np.exp(np.where(p > 0, (scores - mean) / self.attitude.tolerance, 0))
            elif isinstance(self.attitude, Extreme):
                slopes = (branches == ((scores == mean) & (p > 0)).argmax(axis=0)) * 1.0
        slopes = slopes * self.numbers.counts(at)[rows]
        return mean, slopes if factor is None else slopes * factor[:, rows]

    @cached_property
    def _tried(self) -> OnBranches:
        """The discounted chance of each branch for one who tries every option."""
        flows, attitude, found = self.flows, self.attitude, {}
        for at, (p, score, factor, _) in self.branches.items():
            weights = p / np.maximum(p.sum(axis=0), 1) if at in self.choices else p
            weights = weights * self.numbers.counts(at)
            if isinstance(attitude, ExponentialUtility) and not flows.layers.core:
                weights = weights * self._utility_of(score)
            found[at] = weights if factor is None else weights * factor
        for key, (at, rows, _) in enumerate(flows.layers.core, len(flows.layers.after)):
            if (choice := self.chooser.follows.get(key)) is not None and choice.shape[-1] == 1:
                p = self.branches[at].p[:, rows]
                own = np.arange(len(p))[:, None, None] == if_open(choice, np.where(p, 0, np.inf))
                share = _EXPLORING + (1 - _EXPLORING) * own * p.sum(axis=0)
                found[at][:, rows] *= share
        return found

    def _utility_of(self, loss: Array) -> Array:
        """By how much a loss on the way multiplies an exponential utility, against other cases."""
        assert isinstance(self.attitude, ExponentialUtility)
        if np.size(self.attitude.tolerance) > 1:
            return np.ones(1)
        scaled = np.where(np.isfinite(loss), loss, 0.0) / self.attitude.tolerance
        return np.exp((scaled - scaled.mean(axis=-1, keepdims=True)).clip(-_STEEPEST, _STEEPEST))

    @cached_property
    def _reach(self) -> Array:
        weight = self.numbers.start.alive.ravel() * self.numbers.scale
        if isinstance(self.attitude, ExponentialUtility):
            weight = weight * self._utility_of(self.numbers.from_root(SCORE, np.zeros(1)))
        return self.flows.visits(self._tried, weight)

    @cached_property
    def _blurred(self) -> bool:
        """Whether paths with different likelihood ratios between the cases meet in one state."""
        if self.flows.layers.core and not self.attitude.linear:
            return True
        pair = [0, -1]
        reach = self._reach[:, pair]
        for at, own in self.graph.vertices.items():
            flow, there = self._tried[at][..., pair] * reach[own.span], reach[own.children]
            one, other = flow[..., 0] * there[..., 1], flow[..., 1] * there[..., 0]
            if ((np.abs(one - other) > _SAME_EVIDENCE * (one + other)) & (own.children >= 0)).any():
                return True
        return False

    @cached_property
    def chances(self) -> OnBranches:
        """The probability of each branch under the policy."""
        found = {}
        for at, (p, *_) in self.branches.items():
            if at in self.choices:
                p = np.arange(len(p))[:, None, None] == self.choices[at]
            counts = self.numbers.counts(at)
            found[at] = p if counts.all() else p * counts
        return found

    @cached_property
    def discounted(self) -> OnBranches:
        factors = {at: own.factor for at, own in self.branches.items()}
        return {at: p if (f := factors[at]) is None else p * f for at, p in self.chances.items()}

    def undiscounted(self, add_up: Callable[[OnBranches], Array]) -> tuple[Array, Array]:
        """What `add_up` makes of the plain probabilities, and where that grows without end.

        There, it is in proportion to the mean in the long run (the Abel limit).
        """
        if not self.flows.layers.core:
            return (found := add_up(self.chances)), np.zeros(found.shape, dtype=bool)
        tops = self.numbers.dynamics.tree.subtrees.values()
        rough, fine = (
            add_up({at: p * (1 - leak * (at in tops)) for at, p in self.chances.items()})
            for leak in _LEAKS
        )
        return fine, np.abs(fine - rough) > _GROWING * np.abs(rough)

    @cached_property
    def visits(self) -> tuple[Array, Array]:
        """The mean number of visits to each vertex, and where they have no end."""
        return self.undiscounted(lambda p: self.flows.visits(p, np.ones(1)))

    @cached_property
    def options(self) -> list[int]:
        """The first options, but for those that are closed in every case of the analysis."""
        numbers, at = self.numbers, self.numbers.start.node
        if at not in self.choices:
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

        def add_up(weights: OnBranches) -> Array:
            totals = self.flows.totals(self.chances, weights, amounts, numbers.cases)
            if not self.options:
                return totals[:1]
            scale = factor[:, 0] if factor is not None and is_discounted(channel) else 1.0
            return (amounts[at][:, 0] + scale * totals[children[:, 0]])[self.options]

        if is_discounted(channel):
            return numbers.from_root(channel, add_up(self.discounted))
        found, endless = self.undiscounted(add_up)
        return numbers.from_root(channel, np.where(endless | self.graph.cut_short, np.nan, found))

    def mean_loss(self) -> float:
        """Of one case, whatever the attitude."""
        chosen = self.options.index(self.first_choice.item()) if self.options else 0
        neutral = self.attitude.additive and self.attitude.linear
        return float(self.by_option(SCORE if neutral else LOSS)[chosen].item())

    @property
    def first_choice(self) -> Array:
        return self.choices[self.numbers.start.node][0] if self.options else np.zeros(1, dtype=int)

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
    """The branches of a `layer` of the core that are `possible`, and those `free` of a discount."""

    layer: Layer
    children: Array
    possible: Array
    free: Array


def check_ending(numbers: GraphNumbers, flows: Flows) -> None:
    nodes = numbers.dynamics.nodes
    layers = sorted(flows.layers.core, key=lambda layer: nodes[layer.node].kind != "decision")
    ways = [_ways(numbers, flows, layer) for layer in layers]
    stays = np.zeros((numbers.graph.size + 1, max(way.free.shape[-1] for way in ways)), dtype=bool)
    stays[flows.core], count = True, -1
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


def _ways(numbers: GraphNumbers, flows: Flows, layer: Layer) -> _Ways:
    at, rows, _ = layer
    p, _, factor, _ = numbers.branches[at]
    children, possible = flows.children(layer), (p[:, rows] > 0) & numbers.counts(at)[rows]
    if factor is None:
        return _Ways(layer, children, possible, possible)
    growing = possible & (factor[:, rows] > 1) & np.isin(children, flows.core)[..., None]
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
