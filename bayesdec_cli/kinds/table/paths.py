"""The paths of a table, enumerated forwards for risk measures and constraints (`policy.paths`).

The walk goes level by level through the lattice of evidence. A row is a node of the lattice in one
state of nature. It carries that state's likelihood and not its prior, so a state has a risk even
where its prior is 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, distinct, stack, to_digits
from bayesdec_cli.core.expression import Number, evaluate
from bayesdec_cli.kinds.table.evidence_lattice import position
from bayesdec_cli.kinds.table.induction import TableGraph
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.solve import solve, table_graph
from bayesdec_cli.model.measures import COST, MARK, TOTAL, Vocabulary, event_name
from bayesdec_cli.policy.choice import Chooser, Numbers
from bayesdec_cli.policy.model import Given, Request
from bayesdec_cli.policy.paths import CASE, NATURE, Process, Question, Rows, Walk, at_rows, together
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.policy.staged import rollback

STATE, ACTION = "state", "action"
_NODE = "node"
# A node is known by its level times this, plus its place there.
_LEVEL = 2**32
# Under constraints, an observation starts with so many cuts, and a range is split in so many.
_FIRST_CUTS, _PARTS = 100, 16

_Cuts: TypeAlias = dict[int, Array]
_Carried: TypeAlias = Sequence[Mapping[str, Number]]


class TablePaths(Process[DecisionTable]):
    """Its mesh holds the cuts of each continuous observation, by experiment."""

    def __init__(self, problem: DecisionTable, given: Given = ()) -> None:
        super().__init__(problem, given)
        self.refines = problem.continuous

    def plan_meshes(self) -> Sequence[_Cuts | None]:
        table = self.problem
        if not table.continuous:
            return [None]
        from bayesdec_cli.kinds.table.thresholds import ThresholdSearch

        allowed = position(table, table.bind({}), self.given).allowed
        searches = {at: ThresholdSearch(table, at, {}, allowed) for at in table.observations}
        return [{at: distinct(one.first_readings(_FIRST_CUTS)) for at, one in searches.items()}]

    def finer(self, mesh: _Cuts, thresholds: Mapping[str, set[float]]) -> _Cuts:
        """With the ranges on both sides of each threshold split."""
        found = {}
        for at, cuts in mesh.items():
            own = cuts.searchsorted([*thresholds.get(self.problem.experiments[at].name, ())])
            low, high = (cuts.take(own + side, mode="clip") for side in (-1, 1))
            found[at] = distinct(to_digits(np.append(cuts, np.linspace(low, high, 2 * _PARTS + 1))))
        return found

    def _cut(self, mesh: _Cuts | None) -> DecisionTable:
        if mesh is None:
            return self.problem
        from bayesdec_cli.kinds.table.thresholds import cut_at

        return cut_at(replace(self.problem, rules={}), {at: x[:, None] for at, x in mesh.items()})

    def vocabulary(self) -> Vocabulary:
        table = self.problem
        outcomes = {STATE: table.states.all, ACTION: table.actions.all}
        outcomes |= {one.name: one.outcomes.all for one in table.experiments if not one.ranges}
        carried = [
            name
            for rows in (table.state_values, table.action_values)
            for name in _carried_names(rows)
        ]
        counted = [e.name for e in table.experiments if e.numbers is not None and not e.ranges]
        return Vocabulary(["cost"], [*carried, *counted], outcomes, table.states.all)

    def run(
        self, walk: Walk, fixed: Values | None, mesh: Any, chooser: Chooser | None
    ) -> Array | None:
        graph = table_graph(self._cut(mesh), fixed or {}, self.given, chooser or Chooser())
        stages = chooser and rollback(graph, graph.attitude, chooser, keep_all=True).stages
        moving = _TableWalk(graph, walk)
        rows = moving.start()
        for t in range(len(graph.order)):
            if stages and (made := stages[t].choice) is not None:
                option = at_rows(made, rows.state[_NODE], rows.state[CASE]) + 0 * rows.state[CASE]
            else:
                rows, option = walk.decide(rows, moving.question(t, rows))
            if not (parts := moving.advance(t, rows, option)):
                break
            rows = together(parts).merged()
        return graph.log_evidence if self.given else None

    def described(self, request: Request, choices: Mapping[int, int], mesh: Any) -> Solution:
        graph = TableGraph(self._cut(mesh), {}, self.given)
        rollback(graph, graph.attitude, free := Chooser(), keep_all=True)
        levels, nodes = np.divmod(np.array([*choices], dtype=int), _LEVEL)
        options = np.array([*choices.values()], dtype=int)
        for key, made in free.made.items():
            assert isinstance(key, tuple)
            t, first = key
            here = (levels == t) & (first <= nodes) & (nodes < first + len(made))
            made[nodes[here] - first, 0] = options[here]
        for at, cuts in (mesh or {}).items():
            free.made[Numbers(self.problem.experiments[at].name)] = cuts[:, None]
        return replace(solve(self.problem, request._replace(follow=free.made)), request=request)


def _carried_names(rows: _Carried) -> list[str]:
    """The names of the values that states or actions carry."""
    return list(rows[0]) if rows else []


class _TableWalk:
    def __init__(self, graph: TableGraph, walk: Walk) -> None:
        self._graph, self._table, self._walk = graph, graph.table, walk

    def start(self) -> Rows:
        graph, table, walk = self._graph, self._table, self._walk
        walk.priors = graph.posterior
        rows, state = walk.start(graph.cases).branch(np.ones((len(table.states), 1)))
        rows.state[NATURE], rows.state[_NODE] = state, np.zeros(rows.size, dtype=int)
        rows.add(TOTAL, table.sign * at_rows(graph.position.spent, state, rows.state[CASE]))
        self._note(rows, STATE, table.states.all, state, table.state_values)
        for uses, (at, result) in enumerate(graph.position.seen):
            self._pay(rows, at, graph.arrays.factor**uses)
            if (outcome := table.experiments[at].outcomes.find(result)) is not None:
                self._see(rows, at, np.full(rows.size, outcome))
        return rows

    def question(self, t: int, rows: Rows) -> Question:
        graph, nodes = self._graph, rows.state[_NODE]
        level = graph.levels[t]
        offered = np.ones((len(graph.option_names(level)), 1), dtype=bool)
        if any(len(move.nodes) < level.size for move in level.moves):
            offered = offered.repeat(rows.size, axis=1)
            offered[-len(level.moves) :] = [np.isin(nodes, move.nodes) for move in level.moves]
        names = None, graph.option_names(level)
        return Question(lambda _: names, offered, opening=not t, same=np.int64(t * _LEVEL) + nodes)

    def advance(self, t: int, rows: Rows, option: Array) -> list[Rows]:
        """End the rows that act, and give the others after their experiments."""
        graph, table, walk = self._graph, self._table, self._walk
        level, scale = graph.levels[t], graph.scale(t)
        actions = len(table.actions) * level.may_act
        if (acts := option < actions).any():
            ending, action = (rows, option) if acts.all() else (rows.take(acts), option[acts])
            loss = at_rows(graph.loss(t), action, ending.state[NATURE], ending.state[CASE])
            ending.add(TOTAL, table.sign * loss)
            self._note(ending, ACTION, table.actions.all, action, table.action_values)
            walk.end(ending)
        parts = []
        for at, move in enumerate(level.moves, actions):
            if not (runs := option == at).any():
                continue
            chances = graph.arrays.likelihoods[move.experiment]
            going = walk.make_room(rows.take(runs), len(chances))
            going, x = going.branch(at_rows(chances, going.state[NATURE], going.state[CASE]))
            case, amounts = going.state[CASE], graph.arrays.amounts[move.experiment]
            going.add(TOTAL, table.sign * at_rows(scale * amounts, x, going.state[NATURE], case))
            self._pay(going, move.experiment, scale)
            self._see(going, move.experiment, x)
            walk.observe(going, partial(self._label, move.experiment), x)
            going.state[_NODE] = move.children[x, move.nodes.searchsorted(going.state[_NODE])] + 0
            parts.append(going)
        return parts

    def _label(self, experiment: int, outcome: int) -> tuple[str, str | list[float | None]]:
        own = self._table.experiments[experiment]
        return own.name, own.ranges.ends_of(outcome) if own.ranges else own.outcomes[outcome]

    def _pay(self, rows: Rows, experiment: int, scale: Array) -> None:
        rows.add(COST, at_rows(scale * self._graph.arrays.costs[experiment], rows.state[CASE]))

    def _see(self, rows: Rows, experiment: int, outcome: Array) -> None:
        """A repeated experiment's value is the sum of its results."""
        own = self._table.experiments[experiment]
        self._note(rows, own.name, own.outcomes.all, outcome)
        if (key := MARK + own.name) in rows.state and own.numbers is not None:
            rows.state[key] = np.nan_to_num(rows.state[key]) + own.numbers[outcome]

    def _note(
        self, rows: Rows, node: str, outcomes: tuple[str, ...], index: Array, carried: _Carried = ()
    ) -> None:
        for name, outcome in self._walk.variables.events:
            if name == node and outcome in outcomes:
                key = event_name(name, outcome)
                rows.state[key] = np.maximum(rows.state[key], index == outcomes.index(outcome))
        for name in _carried_names(carried):
            if MARK + name in rows.state:
                values = stack([evaluate(one[name], self._graph.arrays.values) for one in carried])
                rows.state[MARK + name] = at_rows(values, index, rows.state[CASE]) + 0 * rows.p
