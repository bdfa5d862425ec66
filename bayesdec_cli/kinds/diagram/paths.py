"""The paths of a diagram, node by node (see `policy.paths`).

A row is a joint state of the variables that something still needs. A variable is drawn when it is
first needed and dropped after its last use, and an amount is added as soon as the decisions that
bear on it are taken. This is variable elimination run forwards, over only the states that can
happen.

A constraint on a sum of nodes is carried as its partial sum, so a budget over n decisions is the
dynamic program for a knapsack, and needs no table of 2^n cells.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression
from bayesdec_cli.kinds.diagram.evaluation import (
    BatchSolver,
    DiagramIntegrand,
    Situation,
    optimise,
    situation_of,
)
from bayesdec_cli.kinds.diagram.factors import Factor, Network, Scope, union
from bayesdec_cli.kinds.diagram.model import Diagram, check_node_cells
from bayesdec_cli.model.measures import (
    MARK,
    TOTAL,
    PathCondition,
    Variables,
    Vocabulary,
    event_name,
)
from bayesdec_cli.model.parts import TALLY, kind_of
from bayesdec_cli.policy.choice import TIE, Chooser
from bayesdec_cli.policy.continuous.discretise import Mesh
from bayesdec_cli.policy.model import Given
from bayesdec_cli.policy.paths import (
    CASE,
    Process,
    Question,
    Rows,
    Walk,
    at_rows,
    hashed,
)

if TYPE_CHECKING:
    from bayesdec_cli.model.result import Part

# For each comparison of a sum with 0, the signs that the sum may have.
_SIGNS = {"<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1], "=": [0], "!=": [-1, 1]}


class DiagramPaths(Process[Diagram]):
    def __init__(self, problem: Diagram, given: Given = ()) -> None:
        super().__init__(problem, given)
        self.may_merge = not problem.limited
        known = {*problem.decisions, *(problem.names.find(name) for name, _ in given)}
        self.sees_nothing = problem.stages.keys() <= known
        # The chance nodes that every decision sees, whatever the arrows say.
        self._told: Sequence[int] = ()

    def knowable(self) -> list[str]:
        """Those with listed outcomes that no decision affects."""
        problem, given = self.problem, {self.problem.names.index(name) for name, _ in self.given}
        affected = problem.affected(given)
        free = (node for at, node in enumerate(problem.nodes) if at not in affected | given)
        return [node.name for node in free if node.kind == "chance" and node.states]

    def knowing(self, names: str) -> "tuple[str, DiagramPaths]":
        problem, informed = self.problem, DiagramPaths(self.problem, self.given)
        informed._told = [*map(problem.names.index, problem.names.several(names))]
        informed.sees_nothing = False
        spelt = [problem.nodes[at].name for at in informed._told]
        if others := [name for name in spelt if name not in self.knowable()]:
            message = f"under 'subject_to', --evpi cannot price '{others[0]}'"
            hint = "it takes a chance node with listed outcomes that no decision affects"
            raise ProblemError(message, hint=hint)
        return ",".join(spelt), informed

    def vocabulary(self) -> Vocabulary:
        nodes, channels = self.problem.nodes, self.problem.channels
        sums = [node.name for node in nodes if node.kind == "value"]
        sums += [name.partition(".")[2] for name in channels if kind_of(name) == TALLY]
        sums += [kind for kind in ("cost", "effect") if kind in map(kind_of, channels)]
        numeric = [node.name for node in nodes if node.distributed or node.numbers]
        outcomes = {node.name: node.states.all for node in nodes if node.states}
        return Vocabulary(sums, numeric, outcomes, paths=True)

    @property
    def channels(self) -> Sequence[str]:
        channels = self.problem.channels
        return channels if len(channels) > 1 else ()

    def parts(self) -> "list[Part]":
        from bayesdec_cli.kinds.diagram.solve import Structure

        return [Structure(self.problem)]

    def integrand(self, batches: bool) -> DiagramIntegrand | None:
        problem, given = self.problem, self.given
        if not problem.continuous:
            return None
        return DiagramIntegrand(problem, given, BatchSolver(problem, given) if batches else None)

    def run(
        self, walk: Walk, fixed: Values | None, mesh: Mesh | None, chooser: Chooser | None
    ) -> Array | None:
        situation = situation_of(self.problem, fixed or {}, self.given, chooser or Chooser(), mesh)
        network, policy = situation.network, {}
        if chooser:
            bins = None if fixed is None else BatchSolver(self.problem, self.given).bins
            optimum = optimise(network, situation.attitude, chooser, batch_bins=bins)
            network, policy = optimum.network, optimum.policy
            walk.exact &= not network.binning
        _DiagramWalk(situation, network, policy, walk).run(batch_size(fixed or {}), self._told)
        return situation.log_evidence if self.given else None


class _Task(NamedTuple):
    """Something to do to the rows, once they hold the variables of its `scope`."""

    scope: Scope
    do: Callable[[Rows], Rows]
    last: bool = False


class _DiagramWalk:
    """The decisions of `network` that are not in `policy` are put to the walk."""

    def __init__(
        self, situation: Situation, network: Network, policy: dict[int, Factor], walk: Walk
    ) -> None:
        self._arrays, self._network, self._walk = situation.arrays, network, walk
        self._policy, self._nodes = policy, situation.arrays.problem.nodes
        self._free = [at for at in network.decisions if at not in policy]
        self._tables = {**network.chances, **policy}
        self._drawn: set[int] = set()
        self._uses: Counter[int] = Counter()
        # Whether a variable has gone since the rows were last merged.
        self._dropped = False

    def run(self, cases: int, told: Sequence[int]) -> None:
        network, walk = self._network, self._walk
        evidence = [
            _Task(factor.scope, partial(_weighed, factor))
            for head, factor in network.chances.items()
            if head in network.known
        ]
        tasks = [*self._conditions(), *self._amounts(), *self._variables()]
        # A condition on amounts comes after them all.
        tasks.sort(key=lambda task: task.last)
        seen = self._news(told)
        due = self._plan([*evidence, *tasks], seen)
        rows = walk.start(cases)
        for task in evidence:
            rows = self._perform(rows, task)
        for stage, decision in enumerate([*self._free, None]):
            for task in tasks:
                if rows.size and stage == (len(self._free) if task.last else due(task.scope)):
                    rows = self._perform(rows, task)
            if not rows.size:
                return
            if decision is not None:
                rows = self._decide(rows, decision, seen[decision])
        walk.end(rows)

    def _news(self, told: Sequence[int]) -> dict[int, Scope]:
        """What each free decision sees, that those before it do not pass on."""
        network, found, known = self._network, {}, set(self._free)
        for decision in self._free:
            seen = sorted({*network.sees(decision), *told}, key=network.ranks.__getitem__)
            found[decision] = tuple(v for v in seen if network.problem.limited or v not in known)
            known.update(seen)
        return found

    def _plan(self, tasks: Sequence[_Task], seen: dict[int, Scope]) -> Callable[[Scope], int]:
        """Count each variable's uses. Gives how many free decisions a scope must wait for."""
        waiting = [v for scope in [*(task.scope for task in tasks), *seen.values()] for v in scope]
        while waiting:
            self._uses[variable := waiting.pop()] += 1
            if self._uses[variable] == 1:
                waiting += self._parents(variable)
        stages = {decision: at for at, decision in enumerate(self._free, 1)}
        for variable in sorted(self._uses, key=self._network.ranks.__getitem__):
            if variable not in stages:
                above = self._parents(variable) if self._free else ()
                stages[variable] = max((stages[v] for v in above), default=0)
        return lambda scope: max((stages[v] for v in scope), default=0)

    def _parents(self, variable: int) -> list[int]:
        table = self._tables.get(variable)
        return [v for v in table.scope if v != variable] if table else []

    def _perform(self, rows: Rows, task: _Task) -> Rows:
        return self._release(task.do(self._hold(rows, task.scope)), task.scope)

    def _hold(self, rows: Rows, scope: Scope) -> Rows:
        """With the variables of `scope`, each drawn after its parents."""
        waiting = list(scope)
        while waiting:
            variable = waiting[-1]
            if variable in self._drawn:
                waiting.pop()
            elif missing := [v for v in self._parents(variable) if v not in self._drawn]:
                waiting += missing
            else:
                rows = self._draw(rows, variable)
        return rows

    def _draw(self, rows: Rows, variable: int) -> Rows:
        table, parents = self._tables[variable], tuple(self._parents(variable))
        if variable in self._policy:
            rows.state[variable] = _at(table, rows).astype(np.intp)
        else:
            p = table.over((variable, *parents))
            rows = self._walk.make_room(rows.merged() if self._dropped else rows, len(p))
            self._dropped = False
            rows, state = rows.branch(at_rows(p, *[rows.state[v] for v in (*parents, CASE)]))
            rows.state[variable] = state
        self._drawn.add(variable)
        return self._release(rows, parents)

    def _release(self, rows: Rows, scope: Scope) -> Rows:
        """Without the variables that this was the last use of."""
        self._uses.subtract(scope)
        for variable in scope:
            if not self._uses[variable]:
                del rows.state[variable]
                self._dropped = True
        return rows

    def _decide(self, rows: Rows, decision: int, seen: Scope) -> Rows:
        network, node = self._network, self._nodes[decision]
        rows = self._hold(rows, seen)
        for variable in seen:
            if variable not in self._free:
                self._walk.observe(rows, partial(self._label, variable), rows.state[variable])
        if network.problem.limited:
            known = [np.full(rows.size, decision), *(rows.state[v] for v in seen)]
            rows.notes["same"] = hashed(known, rows.size)
        rows = self._release(rows, seen).merged()
        assert node.states is not None
        names, offered = (node.name, node.states.all), np.ones((len(node.states), 1), dtype=bool)
        opening, same = decision == network.opening and not seen, rows.notes.pop("same", None)
        question = Question(lambda _: names, offered, opening, same, sufficient=same is None)
        rows, option = self._walk.decide(rows, question)
        if self._uses[decision]:
            rows.state[decision] = option
        self._drawn.add(decision)
        return rows

    def _label(self, variable: int, state: int) -> tuple[str, str | list[float | None]]:
        node = self._nodes[variable]
        if node.states:
            return node.name, node.states[state]
        return node.name, self._arrays.grids[variable].span(state)

    def _factor(self, axes: Sequence[int], table: Array) -> Factor:
        return Factor(tuple(axes), table).at(self._network.known)

    def _amounts(self) -> Iterator[_Task]:
        arrays, walk = self._arrays, self._walk
        # A node of the file's that is called `total` or `cost` hides the sum of that name.
        own = {MARK + node.name for node in self._nodes if node.kind == "value"} - {TOTAL}
        for at, node in enumerate(self._nodes):
            if node.kind != "value":
                continue
            parts, total = arrays.parts(at), arrays.problem.sign * arrays.tables[at]
            sums = {MARK + node.name: total if len(parts) > 1 else next(iter(parts.values()))}
            for channel, table in parts.items():
                kind, _, part = channel.partition(".")
                sums[channel] = table
                if (name := MARK + (part if kind == TALLY else kind)) not in own:
                    sums[name] = table
            sums[TOTAL] = total
            wanted = {k: self._factor(node.parents, x) for k, x in sums.items() if walk.wants(k)}
            if wanted:
                yield _Task(next(iter(wanted.values())).scope, partial(_added, wanted))

    def _values(self, variables: Variables) -> dict[str, Factor]:
        """Each node's value and each event, as a table."""
        arrays, names, found = self._arrays, self._arrays.problem.names, {}
        for name, outcome in variables.events:
            states = self._nodes[at := names.index(name)].states or ()
            happens = np.array([[float(state == outcome)] for state in states])
            found[event_name(name, outcome)] = self._factor([at], happens)
        for name in variables.nodes:
            found[name] = self._factor(*arrays.values_of(names.index(name.removeprefix(MARK))))
        return found

    def _variables(self) -> Iterator[_Task]:
        for name, factor in self._values(self._walk.variables).items():
            yield _Task(factor.scope, partial(_noted, name, factor))

    def _conditions(self) -> Iterator[_Task]:
        for at, condition in enumerate(self._walk.conditions):
            values = self._values(condition.variables)
            if not condition.terms:
                test = partial(self._tested, at, condition, values)
                yield _Task(tuple(union(values.values())), test, bool(condition.variables.sums))
                continue
            terms = [self._term(term, values) for term in condition.terms]
            left = {term: _extremes(term) for term in terms}
            for term in terms:
                yield _Task(term.scope, partial(self._partial_sum, at, term, left))

    def _term(self, term: Expression, values: dict[str, Factor]) -> Factor:
        named = {name: values[name] for name in term.names & values.keys()}
        scope = tuple(union(named.values()))
        if scope:
            hint = "write the constraint as a sum of terms, each with a few nodes"
            check_node_cells(self._network.cells(scope), self._nodes[scope[0]], hint)
        found = term({**self._arrays.values, **{k: x.over(scope) for k, x in named.items()}})
        return Factor(scope, np.array(found, ndmin=len(scope) + 1))

    def _tested(
        self, at: int, condition: PathCondition, values: dict[str, Factor], rows: Rows
    ) -> Rows:
        known = rows._replace(state=rows.state | {k: _at(x, rows) for k, x in values.items()})
        holds = known.values(condition.condition, self._arrays.values)
        return self._walk.forbid(rows, holds == 0, at)

    def _partial_sum(self, at: int, term: Factor, left: dict[Factor, Array], rows: Rows) -> Rows:
        """Add a term, and give up the rows that the terms still `left` cannot save."""
        key, compared = f"condition {at}", self._walk.conditions[at].condition.term
        assert isinstance(compared, Call)
        rows.state.setdefault(key, np.zeros(rows.size))
        rows.add(key, _at(term, rows))
        del left[term]
        so_far = rows.state[key] if left else rows.state.pop(key)
        to_come = at_rows(sum(left.values(), np.zeros((2, 1))), rows.state[CASE])
        ends = so_far + to_come
        low, high = np.sign(ends) * (np.abs(ends) > TIE * np.abs(to_come))
        signs = np.array(_SIGNS[compared.name])[:, None]
        return self._walk.forbid(rows, ~((low <= signs) & (signs <= high)).any(axis=0), at)


def _extremes(term: Factor) -> Array:
    """Its least and its greatest value, [2, batch]."""
    cells = term.array.reshape(-1, term.batch)
    return np.stack([cells.min(axis=0), cells.max(axis=0)])


def _at(factor: Factor, rows: Rows) -> Array:
    found = at_rows(factor.array, *[rows.state[v] for v in (*factor.scope, CASE)])
    return np.broadcast_to(found, rows.size)


def _weighed(likelihood: Factor, rows: Rows) -> Rows:
    rows = rows.branch(_at(likelihood, rows)[None])[0]
    # The likelihood of much evidence would otherwise underflow.
    return rows._replace(p=rows.p / np.bincount(rows.state[CASE], rows.p)[rows.state[CASE]])


def _added(amounts: dict[str, Factor], rows: Rows) -> Rows:
    for name, factor in amounts.items():
        rows.add(name, _at(factor, rows))
    return rows


def _noted(name: str, values: Factor, rows: Rows) -> Rows:
    rows.state[name] = _at(values, rows) + 0.0
    return rows
