"""Describing a policy, by reading a folded-back graph forwards.

The description has the rows (each decision that the policy can reach), the outline (the top of the
decision tree, with its values), and the risk profile (the distribution of the total).

The risk profile comes from `walk`, the forward recursion of a Markov chain whose state is a node
and the total so far. Paths that meet in both are added together, so the work grows with the number
of distinct totals and not of paths. It is exact until a node has over `MOST_VALUES` totals; these
are then binned in a way that keeps their mean.

`policy.paths` is the same recursion with any variables in its state. It must hash them to find the
paths that meet, and takes 1.6 to 2.7 times as long for the profile of a small tree or a lattice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.profile import (
    MOST_VALUES,
    Budget,
    Profile,
    Totals,
    compact,
    profile_of,
    rival_profiles,
)
from bayesdec_cli.policy.solution import OUTLINE_BRANCHES, Branch, Step, first_choice, rows_wanted
from bayesdec_cli.policy.staged import Rollback

NodeT = TypeVar("NodeT")

# The stage of a path that has reached a leaf.
END = -1
# About this many paths are held at one time.
PATHS_AT_ONCE = 1_000_000
# Once totals are binned anyway, this many are carried through all the stages together...
_CARRIED = 5_000_000
# ...but each node keeps at least this many.
_FEWEST_BINS = 500
# So few paths cost less to carry than to sort.
_FEW_PATHS = 32


class OutlineNode(NamedTuple, Generic[NodeT]):
    """The `branches` to draw, each with the node to open at its end, and how many `more` exist."""

    kind: Literal["decision", "chance", "end"]
    name: str | None
    branches: Sequence[tuple[Branch, NodeT | None]] = ()
    more: int = 0


class Paths(NamedTuple):
    """Paths that have come to one stage, with their `totals` so far and their probabilities.

    `places` is [1 + axis, path]: each path's node, and its point on each continuous axis.
    """

    places: Array
    totals: Array
    p: Array
    exact: bool = True

    def take(self, which: Array) -> "Paths":
        return Paths(self.places[:, which], self.totals[which], self.p[which], self.exact)


class PolicyGraph(Protocol[NodeT]):
    """A staged graph with its choices made, as its kind reads it forwards."""

    @property
    def rollback(self) -> Rollback: ...

    @property
    def root(self) -> NodeT | None:
        """Where the outline starts."""

    def expand(self, node: NodeT) -> OutlineNode[NodeT]:
        """A node of the outline. The `value` of its branches is the score of the whole path."""

    def rows(self, every: bool, /) -> Iterator[Step]:
        """The decisions that can be reached, the earlier first; `every` if all will be read."""

    def ends(self) -> Iterable[Paths]:
        """The paths at their leaves, from `walk`."""

    def ends_under(self, other: Rollback, budget: Budget) -> Iterable[Paths]:
        """The same with the choices of `other`."""


class PolicyReport(NamedTuple):
    """The arguments of `assemble` that describe the policy."""

    loss: float
    options: dict[str, float]
    best: list[str]
    steps: list[Step]
    profile: Profile | None
    outline: Branch | None
    rivals: dict[str, Profile] | None


def describe(
    graph: PolicyGraph[NodeT], problem: Problem, request: Request, compares: bool = True
) -> PolicyReport:
    """What `solve` says about a policy in the base case; if it `compares`, others' risks too."""
    solved = graph.rollback

    def values(scores: Sequence[float]) -> list[float]:
        return solved.attitude.amounts(np.array(scores), problem.sign)

    losses = solved.losses(solved.by_option()).ravel().tolist()
    tied = solved.tied.ravel().tolist() if request.follow is None else ()
    loss, options, best = first_choice([*solved.start.options], losses, solved.choice.item(), tied)
    steps = list(islice(graph.rows(request.rows is None), rows_wanted(request) + 1))
    profile = drawn = None
    if request.describes:
        profile = risk_profile(graph.ends())
        drawn = Branch("", "end", None, problem.sign * loss + 0.0)
        if graph.root is not None:
            drawn = outline(drawn, graph.root, graph.expand, values)

    def rival(name: str, budget: Budget) -> Profile:
        return risk_profile(graph.ends_under(_opening_with(solved, name), budget))

    # The choices after another option would not keep to the constraints.
    compares = compares and profile is not None and not problem.constraints
    rivals = rival_profiles(options, best[:1], rival, request.profiles) if compares else None
    return PolicyReport(loss, options, best, steps, profile, drawn, rivals)


def _opening_with(solved: Rollback, option: str) -> Rollback:
    """The same choices, but for the first."""
    t, node, options, *_ = solved.start
    choice = np.array(solved.stages[t].choice)
    choice[node] = options[option]
    return solved._replace(stages={**solved.stages, t: solved.stages[t]._replace(choice=choice)})


def outline(
    root: Branch,
    node: NodeT,
    expand: Callable[[NodeT], OutlineNode[NodeT]],
    values: Callable[[list[float]], list[float]] = list,
) -> Branch:
    """`root`, with the tree below `node`: breadth first, so a large one loses its deepest parts.

    `values` turns what `expand` puts on the branches that are drawn into what they show.
    """
    drawn, due = [root], [(0, node)]
    # By the place of a branch in `drawn`: the node at its end, and the places of its children.
    opened: dict[int, tuple[OutlineNode[NodeT], slice]] = {}
    for at, node in due:
        found, first = expand(node), len(drawn)
        if not at or first + len(found.branches) <= OUTLINE_BRANCHES:
            for branch, child in found.branches:
                if child is not None:
                    due.append((len(drawn), child))
                drawn.append(branch)
        opened[at] = found, slice(first, len(drawn))
    shown = [root.value, *(values([branch.value for branch in drawn[1:]]) if drawn[1:] else ())]
    for at in reversed(range(len(drawn))):
        label, kind, name, _, p, chosen, children, more = drawn[at]
        if at in opened:
            (kind, name, branches, more), places = opened[at]
            children = drawn[places]
            more += len(branches) - len(children)
        drawn[at] = Branch(label, kind, name, shown[at], p, chosen, children, more)
    return drawn[0]


def walk(
    stages: Sequence[int],
    advance: Callable[[int, Paths], Iterable[tuple[int, Paths]]],
    first: Paths | None = None,
) -> Iterator[Paths]:
    """Carry paths from the first of `stages` to the leaves, and give them as they end.

    `advance(t, paths)` takes the policy's branches out of stage t, and names the stage that each
    group of the longer paths comes to, or `END`. By default one path starts, at the first node.
    """
    first = first or Paths(np.zeros((1, 1), dtype=int), np.zeros(1), np.ones(1))
    waiting = defaultdict(list, {stages[0]: [first]})
    coarse = min(MOST_VALUES, max(_FEWEST_BINS, _CARRIED // len(stages)))
    for t in stages:
        if parts := waiting.pop(t, None):
            paths = _together(parts)
            for to, longer in advance(t, merged(paths, MOST_VALUES if paths.exact else coarse)):
                if to == END:
                    yield longer
                else:
                    waiting[to].append(longer)


def _together(parts: Sequence[Paths]) -> Paths:
    if len(parts) == 1:
        return parts[0]
    places, totals, p, exact = zip(*parts, strict=True)
    return Paths(np.hstack(places), np.concatenate(totals), np.concatenate(p), all(exact))


def merged(paths: Paths, most: int) -> Paths:
    """Paths with the same place and total as one, and at most `most` totals at a place."""
    places, totals, p, exact = paths
    if len(places) == 1 and not totals.any():
        # Only the nodes tell the paths apart, so nothing needs sorting.
        arriving = np.bincount(places[0], p)
        nodes = arriving.nonzero()[0]
        return Paths(nodes[None], np.zeros(len(nodes)), arriving[nodes], exact)
    if len(p) <= min(most, _FEW_PATHS) or len(p) <= np.prod(sizes := places.max(axis=1) + 1):
        return paths
    groups = np.ravel_multi_index(tuple(places), sizes)
    groups, totals, p, exact = compact(Totals(groups, totals, p, exact), most)
    return Paths(np.array(np.unravel_index(groups, sizes)), totals, p, exact)


def risk_profile(ends: Iterable[Paths]) -> Profile:
    """The distribution of the totals of `ends`, which are binned whenever too many are held."""
    held: list[Profile] = []
    count = 0

    def gathered(most: int | None) -> Profile:
        if len(held) == 1:
            return profile_of(*held[0], most)
        totals, p, exact = zip(*held, strict=True)
        return profile_of(np.concatenate(totals), np.concatenate(p), all(exact), most)

    for paths in ends:
        held.append(Profile(paths.totals, paths.p, paths.exact))
        count += len(paths.p)
        if count > 2 * PATHS_AT_ONCE:
            held = [gathered(PATHS_AT_ONCE // 4)]
            count = len(held[0].losses)
    return gathered(None)
