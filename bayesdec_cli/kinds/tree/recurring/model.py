"""A recurring tree as a `Model`: the graph of states that its sweeps and draws share.

A policy is a choice at each vertex of one graph. `covering` finds a graph that all the cases of an
analysis fit, by unfolding the tree for the base case together with a few that do not fit it yet.
A case that still does not fit is solved on a graph of its own, where only a policy's first choice
can be imposed.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import (
    ConvergenceError,
    Limit,
    LimitError,
    ProblemError,
    listing,
    note,
)
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.kinds.tree.recurring.dynamics import Dynamics
from bayesdec_cli.kinds.tree.recurring.given import start_of
from bayesdec_cli.kinds.tree.recurring.graph_numbers import GraphNumbers
from bayesdec_cli.kinds.tree.recurring.induction import RecurringSolver
from bayesdec_cli.kinds.tree.recurring.solve import solve
from bayesdec_cli.kinds.tree.recurring.state_graph import VERTICES, StateGraph, unfold
from bayesdec_cli.policy.choice import Chooser, if_open, pick
from bayesdec_cli.policy.model import Evaluation, Model, Request, as_followed, cases, joined, taken
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.policy.working import with_fold_back

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.accuracy import Accuracy

# The points of a continuous node double from the first count until the value changes by less than
# `_PRECISE` of its size, or there are as many branches as `_MOST_BRANCHES`.
_FIRST_POINTS, _MOST_POINTS, _MOST_BRANCHES = 32, 4096, 1_000_000
_PRECISE = 1e-5
# The value is said to have settled where its error is within this share.
_SETTLED = 0.002
# `covering` tries the fit of as many cases as hold this many cells, in at most so many rounds.
_TRIED_CELLS, _ROUNDS = 1_000_000, 6
# Fewer cases than this are taken for the corners of ranges. Values are then also tried at these
# shares of each range, which are not round, so that their states do not coincide by chance.
_CORNERS, _BETWEEN = 100, [0.0127323954, 0.3183098862, 0.6366197724, 0.9549296586]
# A graph for several cases may have so many times the vertices of their own graphs together.
_SPLITTING = 8
# A case's own graph may have so many times the vertices of the shared one, or these few.
_LARGER, _FEW_VERTICES = 20, 2000
# The graph of one case is tried on so many others at a time.
_TRIED_TOGETHER = 64
# Beyond this share of cases that do not fit, one policy cannot be said to serve them all.
_MISFITS = 0.01


def _room(vertices: int) -> Limit:
    return VERTICES._replace(most=min(vertices, VERTICES.most))


def _cases_to_try(values: Mapping[str, Array], most: int) -> tuple[dict[str, Array], int]:
    """First those with the extremes, which it counts, and then about `most` of the others.

    A few cases are the corners of ranges, so some values between them are added.
    """
    count = batch_size(values)
    values = {name: np.resize(x, count) for name, x in values.items()}
    extremes = {int(find(x)): None for x in values.values() for find in (np.argmin, np.argmax)}
    which = [*extremes | dict.fromkeys(range(min(count, most)))]
    shares = np.array(_BETWEEN if count < _CORNERS else [])
    tried = {n: np.append(x[which], x.min() + shares * np.ptp(x)) for n, x in values.items()}
    return tried, len(extremes)


class RecurringModel(Model[Tree]):
    # The graph of the model that this one was made from, if they share it.
    _inherited: StateGraph | None = None
    # The discretisation error of continuous nodes, which is known once the graph is.
    _accuracy: "Accuracy | None" = None

    @cached_property
    def _graph(self) -> StateGraph:
        if self._inherited is not None:
            return self._inherited
        tree = self.problem
        if not tree.continuous:
            return self._unfolded(tree.covers, 0)
        graph, self._accuracy = self._refined()
        return self._unfolded(tree.covers, graph.points) if tree.covers else graph

    def _on(self, graph: StateGraph, problem: Tree) -> Self:
        other = type(self)(problem, self.given)
        other._inherited, other._accuracy = graph, self._accuracy
        return other

    def at(self, values: Mapping[str, float]) -> Self:
        return self._on(self._graph, self.problem.at(values))

    def itemised(self) -> Self:
        return self._on(self._graph, replace(self.problem, itemised=True))

    def _unfolded(self, fixed: Values, points: int, room: Limit = VERTICES) -> StateGraph:
        dynamics = Dynamics(self.problem, fixed, points)
        return unfold(dynamics, start_of(dynamics, self.given), room)

    def _numbers(self, graph: StateGraph, fixed: Values) -> GraphNumbers:
        dynamics = Dynamics(self.problem, fixed, graph.points)
        return GraphNumbers(dynamics, graph, start_of(dynamics, self.given))

    def _solved(self, graph: StateGraph, fixed: Values, chooser: Chooser) -> RecurringSolver:
        return RecurringSolver(self._numbers(graph, fixed), chooser)

    def _refined(self) -> tuple[StateGraph, "Accuracy"]:
        """The error is the larger of the last change and a quarter of the one before."""
        from bayesdec_cli.policy.continuous.accuracy import Accuracy
        from bayesdec_cli.policy.continuous.discretise import Mesh

        found: list[Array] = []
        for points in (_FIRST_POINTS << n for n in range(_MOST_POINTS.bit_length())):
            graph = self._unfolded({}, points)
            solved = self._solved(graph, {}, Chooser()).evaluation([], False)
            found.append(solved.losses[np.isfinite(solved.losses)])
            changes = np.abs(np.diff(found[-3:], axis=0)).max(axis=1, initial=0)
            error = float(max(changes[-1], changes[0] / 4)) if len(changes) else np.inf
            size, full = float(np.abs(found[-1]).max()), solved.cells > _MOST_BRANCHES / 2
            if len(found) > 1 and (full or points >= _MOST_POINTS):
                break
            if len(found) > 2 and error <= _PRECISE * size:
                break
        settled = error <= _SETTLED * size
        return graph, Accuracy(
            {"points": points, "error": error or None, "settled": settled}, Mesh(points), []
        )

    def validate(self) -> None:
        """Only as far as the first node: the states may be millions, and `check` finds them."""
        dynamics = Dynamics(self.problem, {}, 0)
        start_of(dynamics, ())
        if np.min(dynamics.worth) < 0:
            raise ProblemError("'willingness_to_pay' is negative", self.problem.place)

    def check(self) -> None:
        self._solved(self._graph, {}, Chooser())

    @cached_property
    def outcome_inputs(self) -> frozenset[str]:
        """Those that shape the states, and those in a probability that is 0 somewhere."""
        tree, names = self.problem, Dynamics(self.problem, {}, 0).shaping
        for at, own in self._graph.vertices.items():
            if at < len(tree.nodes) and isinstance(row := tree.nodes[at].p, ProbabilityRow):
                pairs = zip(tree.nodes[at].branches, own.children, strict=True)
                if any(edge.to is not None and (ends < 0).any() for edge, ends in pairs):
                    names |= tree.parameters.closure(names_of(*row.cells))
        return names.intersection(tree.parameters.declared)

    @property
    def decides_again(self) -> bool:
        graph, nodes = self._graph, self.problem.nodes
        recurs = any(nodes[graph.layers[t].node].kind == "decision" for t in graph.cycle)
        return recurs or bool(self.problem.moving)

    def covering(self, values: Values) -> Self:
        moving = {name: np.ravel(x) for name, x in values.items() if name in self.outcome_inputs}
        if not moving:
            return self
        graph, base = self._graph, self.problem.parameters.resolve()
        size, covers = graph.size, self.problem.covers
        tried, extremes = _cases_to_try(moving, _TRIED_CELLS // size)
        chosen: list[int] = []
        # The analysis itself reports values that are out of bounds.
        with suppress(ProblemError):
            for _ in range(_ROUNDS):
                if not (misfits := np.flatnonzero(self._numbers(graph, tried).misfits).tolist()):
                    break
                for at in [at for at in misfits if at < extremes] or misfits[:1]:
                    room = VERTICES if at < extremes else _room(max(_LARGER * size, _FEW_VERTICES))
                    own = self._unfolded(cases(tried, slice(at, at + 1)), graph.points, room)
                    size += own.size
                    chosen.append(at)
                together = {name: np.append(base[name], x[chosen]) for name, x in tried.items()}
                graph = self._unfolded(together, graph.points, _room(_SPLITTING * size))
                covers = together
        problem = replace(self.problem, covers=covers, moving=frozenset(moving))
        return self._on(graph, problem)

    def fold_back(self, fixed: Values, chooser: Chooser, coarser: int = 1) -> RecurringSolver:
        """As `solve` does; continuous nodes may get so many times fewer points."""
        graph = self._graph
        if coarser > 1:
            graph = self._unfolded(self.problem.covers, max(graph.points // coarser, 1))
        solved = self._solved(graph, fixed, chooser)
        if not fixed and solved.numbers.misfits.any():
            solved = self._solved(self._unfolded({}, graph.points), {}, Chooser())
        if not (fixed or chooser.follows):
            solved.simplify_ties()
        return solved

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        tree, graph = self.problem, self._graph
        channels = ["cost", "effect"] * (tree.willingness_to_pay is not None)
        channels += tree.channels if tree.itemised else []
        if chooser.pooled:
            self._check_one_policy(fixed)
        solved = self._solved(graph, fixed, chooser)
        found = solved.evaluation(channels, bool(self.given))
        if len(misfits := np.flatnonzero(solved.numbers.misfits)):
            if chooser.pooled:
                self._allow_misfits(fixed, len(misfits) / len(found.loss))
            first, found = found.choice, self._with_own_graphs(found, fixed, misfits, channels)
            if chooser.follows:
                first = if_open(first, found.losses)
                found = found._replace(choice=first, loss=pick(first, found.losses))
        if self._accuracy and (error := self._accuracy.discretisation["error"]):
            found = found._replace(error=np.full(len(found.loss), error))
        return as_followed(found, chooser) if tree.moving else found

    def _with_own_graphs(
        self, found: Evaluation, fixed: Values, misfits: Array, channels: list[str]
    ) -> Evaluation:
        """`found`, with the `misfits` solved on the graph of the first that is left, and so on."""
        places, evaluations = np.arange(len(found.loss)), [found]
        while len(misfits):
            own = self._own_graph(cases(fixed, misfits[:1]))
            near = misfits[:_TRIED_TOGETHER]
            fits = ~self._numbers(own, cases(fixed, near)).misfits
            fits[0] = True
            solved = self._solved(own, cases(fixed, near[fits]), Chooser())
            places[near[fits]] = sum(len(one.loss) for one in evaluations) + np.arange(fits.sum())
            evaluations.append(solved.evaluation(channels, bool(self.given)))
            misfits = np.append(near[~fits], misfits[len(near) :])
        return taken(joined(evaluations), places)

    def _own_graph(self, case: Values) -> StateGraph:
        """The ends of the ranges are covered, so no case between them should need far more."""
        size = self._graph.size
        most = max(_LARGER * size, _FEW_VERTICES) if self.problem.covers else VERTICES.most
        try:
            return self._unfolded(case, self._graph.points, _room(most))
        except LimitError:
            if not self.problem.covers:
                raise
        names = sorted(self.outcome_inputs.intersection(self.problem.covers))
        message = (
            f"some values of {listing(names)} give over {_LARGER} times as many states as others"
        )
        hint = f"where it is used, round a number that should be whole: round({names[0]})"
        raise LimitError(message, self.problem.place, hint)

    def _check_one_policy(self, fixed: Values) -> None:
        """The points of a continuous node move with its distribution, and a threshold would too."""
        tree = self.problem
        for node in map(tree.nodes.__getitem__, tree.draws):
            assert node.distribution is not None
            names = tree.parameters.closure(node.distribution.names) & fixed.keys()
            if names and not node.distribution.discrete:
                raise ConvergenceError(
                    "where subtrees recur, one policy cannot be found for all values of "
                    f"{listing(sorted(names))}, which the distribution of '{node.name}' names",
                    node.place,
                    "list its outcomes, or use a discrete distribution",
                )

    def _allow_misfits(self, fixed: Values, share: float) -> None:
        names = listing(sorted(self.outcome_inputs & fixed.keys()))
        if share > _MISFITS:
            message = (
                f"no one policy serves all values of {names}, since the states differ with them"
            )
            raise LimitError(
                message, self.problem.place, "sweep them, or give each a 'value' alone"
            )
        note(f"a few rare values of {names} have other states, and take their own best policies")

    def solve(self, request: Request) -> Solution:
        model = self if request.given == self.given else self.of(self.problem, request.given)
        best = model.fold_back({}, Chooser(request.follow))

        def priced(worth: float) -> RecurringSolver:
            tree = replace(self.problem, willingness_to_pay=worth, utility=None, criterion="mean")
            other = model.of(tree) if self.problem.utility else model._on(model._graph, tree)
            return other.fold_back({}, Chooser())

        found = solve(best, request, priced, [model._accuracy] if model._accuracy else [])
        return with_fold_back(found) if request.explain and request.follow is None else found
