"""Backward induction over a staged graph: trees, and tables with their experiments.

The nodes come in stages, each of which leads only to stages that have been solved. An option at a
node is a gamble over branches, so the value of a node is Bellman's

    V(node) = min over options of  M[ amount(branch) + V(successor(branch)) ]

where M is the attitude's mean over the option's branches; without a utility, their expectation.
One pass from the last stage to the first gives an optimal policy, exactly. This is the "averaging
out and folding back" of Raiffa (1968, chapter 2); see also Puterman (1994, section 4.5).

A kind of problem supplies only the `StagedGraph`. The nodes of a stage are folded as one array:

    on branches   [branch, node, *axes, case]
    at nodes              [node, *axes, case]

There is one of the `axes` for each continuous outcome that is known at the node, the latest first,
and `case` runs over a batch of parameter values. Any of these may have length one.

Values are named channels. `SCORE` is what the choices make least. Every other channel, such as
"cost" or "effect", follows those choices and is averaged by plain expectation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from math import prod
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import CELLS, Place
from bayesdec_cli.core.progress import track
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude
from bayesdec_cli.policy.choice import Chooser, Decision, pick, tied_best
from bayesdec_cli.policy.model import Evaluation

Channels: TypeAlias = Mapping[str, Array]

SCORE = "score"
# The mean absolute amount behind a score, against which ties are judged.
SIZE = "size"

# With more numbers than this at a node, gathering copies of them costs more than a loop.
_WIDE = 1_000


class Link(NamedTuple):
    """Branches that lead to `targets`, which are nodes of `stage`.

    `sources` lists them, as an array of branches and one of nodes. Without it, every branch leads
    there, and `targets` is [branch, node].
    """

    stage: int
    targets: Array
    sources: tuple[Array, Array] | None = None


class BranchSet(NamedTuple):
    """Branches that leave the nodes of a stage, or only those listed in `nodes`.

    Each is worth its `own` amounts plus the value of its successor; one that has no link is a leaf.
    With probabilities `p` they are the outcomes of one gamble, and otherwise each is an option.
    If `continuous`, there is one branch, and its outcomes lie along the first of its axes.
    `place` is blamed if the axes make the arrays too large.
    """

    own: Channels
    links: Sequence[Link] = ()
    p: Array | None = None
    nodes: Array | None = None
    continuous: bool = False
    place: Place | None = None


class Stage(NamedTuple):
    """`size` nodes that are folded as one array.

    Where they are decisions, their options are those of all the `branches` in order, and `pose`
    makes the question for the chooser from the options' values. Otherwise they have one gamble.
    If `brief`, only the nodes' own values and choices are kept. If `conditional`, an option with
    an infinite score is not open.
    """

    size: int
    branches: Sequence[BranchSet]
    pose: Callable[[Channels], Decision] | None = None
    brief: bool = False
    conditional: bool = False


class StartNode(NamedTuple):
    """The node whose value is the answer, and its open `options` by name, if it is a decision.

    `paid` [case] holds the amounts on the way there that the graph leaves out of its values.
    `size` [case] stands in for a `SIZE` channel where the graph has none.
    """

    stage: int
    node: int
    options: Mapping[str, int]
    paid: Channels
    size: Array | None = None


class StagedGraph(Protocol):
    """A finite decision problem whose stages are built when they are needed."""

    @property
    def start(self) -> StartNode: ...

    @property
    def order(self) -> Sequence[int]:
        """The stages, each after all that it leads to."""

    def successors(self, t: int) -> Iterable[int]:
        """The stages to which stage `t` links."""

    def stage(self, t: int, attitude: Attitude, chooser: Chooser) -> Iterable[Stage]:
        """Stage `t`, whole, or in slabs of successive nodes that fit in the cache.

        Unless the attitude is additive, a leaf's own score is that of its whole path.
        """


class Folded(NamedTuple):
    """A stage's `value` at its nodes and on their `branches`: the options, or else the outcomes."""

    value: Channels
    branches: Channels
    choice: Array | None = None


class Rollback(NamedTuple):
    """A graph folded back: its `stages`, or only that of the `start`."""

    start: StartNode
    attitude: Attitude
    stages: Mapping[int, Folded]

    def value(self, channel: str = SCORE) -> Array:
        """At the start, [case]."""
        return self.stages[self.start.stage].value[channel][self.start.node].ravel()

    def by_option(self, channel: str = SCORE) -> Array:
        """At the start, [option, case]; where nothing is decided there, one option."""
        stage, node, options, *_ = self.start
        if not options:
            return self.value(channel)[None]
        found = self.stages[stage].branches[channel][list(options.values()), node]
        return found.reshape(len(options), -1)

    @property
    def choice(self) -> Array:
        """The first choice, as a row of `by_option`, [case]."""
        stage, node, options, *_ = self.start
        choice = self.stages[stage].choice
        if not options or choice is None:
            return np.zeros(1, dtype=int)
        return np.array([*options.values()])[:-1].searchsorted(choice[node].ravel())

    @property
    def tied(self) -> Array:
        """Which options are as good as any, [option, case]."""
        carried = SIZE in self.stages[self.start.stage].value
        return tied_best(self.by_option(), self.by_option(SIZE) if carried else self.start.size)

    def losses(self, scores: Array) -> Array:
        """Scores at the start, as the certain equivalent losses of whole paths."""
        if self.attitude.additive:
            return scores + self.start.paid.get(SCORE, 0.0)
        closed = np.isinf(scores)
        found = self.attitude.certain(np.where(closed, scores.min(axis=0), scores))
        return np.where(closed, np.inf, found)

    def evaluation(self, cases: int, log_evidence: Array | None, cells: int) -> Evaluation:
        """The answer for a batch of `cases`, with every array at its full length."""

        def full(array: Array) -> Array:
            return np.broadcast_to(array, (*array.shape[:-1], cases))

        losses, choice = full(self.losses(self.by_option())), full(self.choice)
        outcomes = {
            channel: full(self.by_option(channel) + self.start.paid.get(channel, 0.0))
            for channel in self.stages[self.start.stage].value
            if channel not in (SCORE, SIZE)
        }
        return Evaluation(
            options=tuple(self.start.options) or ("",),
            losses=losses,
            choice=choice,
            loss=pick(choice, losses),
            outcomes=outcomes,
            log_evidence=None if log_evidence is None else full(log_evidence),
            cells=cells,
        )


def rollback(
    graph: StagedGraph,
    attitude: Attitude,
    chooser: Chooser,
    known: Mapping[int, Channels] | None = None,
    *,
    keep_all: bool = False,
) -> Rollback:
    """Fold back as far as the start, and keep only its stage; or fold and `keep_all` stages."""
    stages = backward_induction(graph, attitude, chooser, known)
    kept = stages if keep_all else [next(pair for pair in stages if pair[0] == graph.start.stage)]
    return Rollback(graph.start, attitude, dict(kept))


def backward_induction(
    graph: StagedGraph,
    attitude: Attitude,
    chooser: Chooser,
    known: Mapping[int, Channels] | None = None,
) -> Iterator[tuple[int, Folded]]:
    """Each stage in turn, folded back. Its values are let go once nothing else leads to it.

    The stages whose values are `known` already are passed over.
    """
    values = dict(known or {})
    order = [t for t in graph.order if t not in values]
    last_use = {later: t for t in order for later in graph.successors(t)}
    for t in track(order, "Folding back"):
        slabs = graph.stage(t, attitude, chooser)
        solved = _joined([_fold(slab, values, attitude, chooser) for slab in slabs])
        values[t] = solved.value
        for later in graph.successors(t):
            if last_use[later] == t:
                del values[later]
        yield t, solved


def _fold(
    stage: Stage, values: Mapping[int, Channels], attitude: Attitude, chooser: Chooser
) -> Folded:
    if stage.pose is None:
        (gamble,) = stage.branches
        outcomes = _ahead(gamble, values)
        return Folded(_mean(gamble, outcomes, attitude), {} if stage.brief else outcomes)
    parts = []
    for branches in stage.branches:
        found = _ahead(branches, values)
        if branches.p is not None:
            found = {name: mean[None] for name, mean in _mean(branches, found, attitude).items()}
        parts.append(found)
    options = {name: _stacked(stage, [part[name] for part in parts]) for name in parts[0]}
    decide = chooser.among_open if stage.conditional else chooser.decide
    choice = decide(stage.pose(options)).astype(np.intp, copy=False)
    value = {name: pick(choice, channel) for name, channel in options.items()}
    if stage.brief:
        # Such stages have millions of choices between them, so they are kept small.
        return Folded(value, {}, choice.astype(np.min_scalar_type(-len(options[SCORE]))))
    return Folded(value, options, choice)


def _ahead(branches: BranchSet, values: Mapping[int, Channels]) -> Channels:
    """The value of each branch: its own amounts, and those of its successor."""
    own, links = branches.own, branches.links
    if not links:
        return own
    later = [values[link.stage] for link in links]
    return {
        name: gather(own.get(name), links, [one[name] for one in later], branches.place)
        for name in own or later[0]
    }


def gather(
    own: Array | None, links: Sequence[Link], later: Sequence[Array], place: Place | None = None
) -> Array:
    """`own` on each branch plus its successor's value; `later` has those of each link's stage."""
    if links and links[0].sources is None:
        ahead = later[0].take(links[0].targets, axis=0)
        return ahead if own is None else own + ahead
    assert own is not None
    later = [widened(values, own.ndim - 3) for values in later]
    shape = common_shape([own.shape[2:], *[values.shape[1:] for values in later]])
    if len(shape) > 1:
        checked_shape([shape], place)
    total = np.empty(own.shape[:2] + shape)
    total[...] = own
    for (_, targets, sources), values in zip(links, later, strict=True):
        assert sources is not None
        ends = (*sources, targets)
        for branch, node, target in zip(*ends, strict=True) if prod(shape) > _WIDE else [ends]:
            total[branch, node] += values[target]
    return total


def _mean(gamble: BranchSet, outcomes: Channels, attitude: Attitude) -> Channels:
    assert gamble.p is not None
    p, means = by_outcome(gamble.p, gamble.continuous), {}
    for name, channel in outcomes.items():
        found = by_outcome(channel, gamble.continuous)
        judge = attitude if name == SCORE else NEUTRAL
        means[name] = judge.mean(p, found) if len(found) > 1 else found[0]
    return means


def by_outcome(on_branches: Array, continuous: bool) -> Array:
    """With what chance picks along the first axis: a branch, or a point of a continuous node."""
    return on_branches[0].swapaxes(0, 1) if continuous else on_branches


def _stacked(stage: Stage, parts: Sequence[Array]) -> Array:
    """All the options in one array. One that a node lacks is infinitely bad there."""
    if len(parts) == 1 and stage.branches[0].nodes is None:
        return parts[0]
    shape = common_shape([part.shape[2:] for part in parts])
    options, first = np.empty((sum(map(len, parts)), stage.size, *shape)), 0
    for branches, part in zip(stage.branches, parts, strict=True):
        rows = options[first : (first := first + len(part))]
        if branches.nodes is None:
            rows[...] = part
        else:
            rows.fill(np.inf)
            rows[:, branches.nodes] = part
    return options


def _joined(slabs: Sequence[Folded]) -> Folded:
    first = slabs[0]
    if len(slabs) == 1:
        return first
    choices = [slab.choice for slab in slabs if slab.choice is not None]
    return Folded(
        {name: np.concatenate([slab.value[name] for slab in slabs]) for name in first.value},
        {name: np.hstack([slab.branches[name] for slab in slabs]) for name in first.branches},
        np.concatenate(choices) if choices else None,
    )


def widened(at_nodes: Array, axes: int) -> Array:
    """[node, *axes, case] with so many axes, the new ones first and of length one."""
    count, *rest = at_nodes.shape
    return at_nodes.reshape(count, *[1] * (axes + 1 - len(rest)), *rest)


def common_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """As np.broadcast_shapes, which takes several times as long, for shapes that surely fit."""
    distinct = set(shapes)
    if len(distinct) == 1:
        return distinct.pop()
    axes = zip_longest(*map(reversed, distinct), fillvalue=1)
    return tuple([min(sizes) and max(sizes) for sizes in axes][::-1])


def checked_shape(shapes: Iterable[tuple[int, ...]], place: Place | None) -> tuple[int, ...]:
    """The shape that `shapes` broadcast to, if there is room for it."""
    shape = common_shape(shapes)
    CELLS.check(prod(shape), place, "give the continuous nodes above it fewer 'points'")
    return shape
