"""The order in which a period's nodes are evaluated, chosen to keep the state space small.

A period is cut into phases: each is one chance node or decision, with the formulas that follow from
it. A state is the values of all that the rest of the problem still needs, and three things keep
those few:

1. A chance node that no decision sees is drawn after the period's decisions, unless it depends on
   its own past, as the state of a hidden Markov chain does.
2. A formula is evaluated as early as it can be, and so is each part of one. If only `stock + order`
   matters once the order is placed, that sum is the post-decision state (Powell, 2011, section
   4.6), and the pair is dropped.
3. A variable is dropped after its last use (live-variable analysis).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.algebra import call, substitute, term_of
from bayesdec_cli.core.errors import Place
from bayesdec_cli.core.expression import Call, Expression, Term, names_in, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.kinds.diagram.model import DiagramNode, Entry
from bayesdec_cli.kinds.diagram.repeated.model import PERIOD, PREVIOUS, RepeatedDiagram

# Before period 1, and after the last.
START, END = 0, -1
# The name of a decision with one option, which stands at the start and where a period has none.
WAIT = ""

Time: TypeAlias = int


class Instruction(NamedTuple):
    """One table, to be evaluated in each state.

    A `part` is a piece of a later formula, which may be undefined where that does not use it. A
    `given` instruction drops the states in which `name` has another `value`. The `entries` nest by
    the variables in `nests`.
    """

    kind: Literal["chance", "decision", "is", "part", "amount", "condition", "given"]
    name: str
    inputs: frozenset[str]
    node: DiagramNode | None = None
    key: str = ""
    nests: tuple[str, ...] = ()
    entries: Sequence[Entry] = ()
    value: float | None = None


class Phase(NamedTuple):
    """A chance node or a decision that `opens` branches, and what follows from it at once.

    The first phase of a period opens none. If it `shifts`, the variables of the period before
    become `previous` ones, and the rest is discounted. `kept` are the variables of the next state.
    """

    opens: Instruction | None
    then: Sequence[Instruction]
    shifts: bool = False
    kept: tuple[str, ...] = ()

    @property
    def decides(self) -> bool:
        return self.opens is not None and self.opens.kind == "decision"


WAITING = Phase(Instruction("decision", WAIT, frozenset()), [])


class GivenHistory(NamedTuple):
    """What is given, by period and node.

    `pending` is the first decision that is not given, with its period. What earlier decisions saw
    it knows too, and `recalled` has those of them that are not given, by period.
    """

    given: Mapping[tuple[Time, int], float] = {}
    pending: tuple[Time, int] | None = None
    recalled: Sequence[tuple[Time, int]] = ()


def recalled_name(name: str, time: Time) -> str:
    return f"{name} ({time or 'start'})"


def rewritten(cell: Any, change: Callable[[Term], Term]) -> Any:
    """A number, a row or a distribution, with a `change` to the term of each formula."""
    if isinstance(cell, Expression):
        return Expression(change(cell.term), cell.text, cell.place)
    if isinstance(cell, ProbabilityRow):
        return cell._replace(cells=[rewritten(one, change) for one in cell.cells])
    if cell is None or isinstance(cell, float):
        return cell
    new = partial(rewritten, change=change)
    return Formula(
        cell.family,
        {key: new(number) for key, number in cell.arguments.items()},
        cell.text,
        cell.place,
        stated=[
            one._replace(number=new(one.number), inputs=tuple(map(new, one.inputs)))
            for one in cell.stated
        ],
        parts=cell.parts,
        components=map(new, cell.components),
        atoms=cell.atoms,
    )


def cell_names(cell: Any) -> frozenset[str]:
    """All the names that are needed to evaluate a cell and to check it."""
    if isinstance(cell, ProbabilityRow):
        return names_of(*cell.cells)
    if isinstance(cell, Formula):
        checked = (number for one in cell.stated for number in (one.number, *one.inputs))
        return cell.names.union(names_of(*checked), *map(cell_names, cell.components))
    return frozenset() if cell is None or isinstance(cell, float) else frozenset(cell.names)


def inlined(problem: RepeatedDiagram) -> dict[str, Term]:
    """The parameters that name nodes or the period, as terms that name no such parameter."""
    parameters, found = problem.parameters, dict[str, Term]()
    known = parameters.resolve()
    for name in parameters.order:
        if name not in known and (value := parameters.declared[name].value) is not None:
            found[name] = substitute(term_of(value), found)
    return found


def nodes_at(problem: RepeatedDiagram, time: Time) -> dict[int, DiagramNode]:
    """The nodes that exist at some time, in order, each as it is then."""
    count, found = len(problem.order), {}
    for at in problem.order:
        node, when = problem.nodes[at], problem.once.get(at)
        if time == 1:
            node = problem.starts.get(at, node)
        # The end may need the chance nodes of one more period.
        extra = time == END and not when and node.kind == "chance"
        if when != {START: "start", END: "end"}.get(time) and not extra:
            continue
        if time != 1 or node.kind != "value" or all(p < count for p in node.parents):
            found[at] = node
    return found


def phases_at(problem: RepeatedDiagram, time: Time, history: GivenHistory) -> list[Phase]:
    """The phases of one period. `without_dead_code` fills in what is `kept`."""
    return _Period(problem, time, history).phases()


class _Period:
    """Cuts a period into phases. A variable's level is the phase in which it becomes known."""

    def __init__(self, problem: RepeatedDiagram, time: Time, history: GivenHistory) -> None:
        self._problem, self._time, self._history = problem, time, history
        self._nodes = nodes_at(problem, time)
        self._inlined = inlined(problem)
        self._opens: list[Instruction | None] = [None]
        self._then: list[list[Instruction]] = [[]]
        self._levels: dict[str, int] = {}
        self._variables = {n.name for n in problem.nodes if n.name not in problem.parameters.names}

    def phases(self) -> list[Phase]:
        nodes, history = self._nodes, self._history
        ordered = self._ordered()
        levels = self._levels
        for at in ordered:
            node = nodes[at]
            if node.determined or (node.kind == "decision" and self._given(at) is not None):
                names = (self._problem.nodes[p].name for p in node.parents if node.determined)
                last = self._last_decision(len(self._opens)) * (not node.determined)
                levels[node.name] = max([last, *(levels.get(name, 0) for name in names)])
            else:
                levels[node.name] = len(self._opens)
                self._then.append([])
                self._opens.append(self._decision(at) if node.kind == "decision" else None)
        waits = not any(node.kind == "decision" for node in nodes.values())
        for at in ordered:
            self._add(at)
            if (self._time, at) in history.recalled:
                name = nodes[at].name
                entry = Entry((), Expression(name, name))
                twin = Instruction("part", recalled_name(name, self._time), frozenset([name]))
                self._then[levels[name]].append(twin._replace(entries=[entry]))
        self._add_conditions()
        self._add_amounts()
        phases = [
            Phase(opens, _sorted(then)) for opens, then in zip(self._opens, self._then, strict=True)
        ]
        phases[0] = phases[0]._replace(shifts=self._time not in (START, 1))
        late = self._time > max([time for time, _ in history.given], default=0)
        return [*phases, WAITING] if waits and late else phases

    def _given(self, at: int) -> float | None:
        return self._history.given.get((self._time, at))

    def _ordered(self) -> list[int]:
        """Each decision after what it sees, and what is given before the first that is open."""
        nodes, done = self._nodes, dict[int, None]()

        def add(wanted: Iterable[int]) -> None:
            above = [at for at in wanted if at in nodes]
            for at in above:
                above += {p for p in nodes[at].parents if p in nodes and p not in done} - {*above}
            done.update(dict.fromkeys(at for at in nodes if at in set(above)))

        chances = [at for at, node in nodes.items() if node.kind == "chance"]
        add(self._unseen_chain())
        for at in (at for at, node in nodes.items() if node.kind == "decision"):
            if self._history.pending == (self._time, at):
                add(own for own in chances if self._given(own) is not None)
            add([at])
        add(chances)
        return list(done)

    def _unseen_chain(self) -> Iterator[int]:
        """Hidden nodes that follow their own past. Beliefs are about these, so they come first."""
        problem, count = self._problem, len(self._problem.order)
        seen = [
            p % count for node in problem.written if node.kind == "decision" for p in node.parents
        ]
        for at in seen:
            seen += {
                p % count for p in problem.nodes[at].parents if problem.nodes[at].determined
            } - {*seen}
        late: set[int] = set()
        for at, node in self._nodes.items():
            if node.kind == "decision" or not late.isdisjoint(node.parents):
                late.add(at)
            elif (
                node.kind == "chance" and at not in seen and at + count in problem.nodes[at].parents
            ):
                yield from [at] * (self._time != END)

    def _decision(self, at: int) -> Instruction:
        node, problem, history = self._nodes[at], self._problem, self._history
        sees = self._sees(at)
        if history.pending == (self._time, at):
            sees |= {recalled_name(problem.nodes[own].name, t) for t, own in history.recalled}
        return Instruction("decision", node.name, frozenset(sees), node)

    def _sees(self, at: int) -> set[str]:
        count = len(self._problem.order)
        parents = [p for p in self._nodes[at].parents if p < count or self._time > 1]
        return {self._problem.nodes[parent].name for parent in parents}

    def _last_decision(self, level: int) -> int:
        opened = self._opens[: level + 1]
        return max((i for i, o in enumerate(opened) if o and o.kind == "decision"), default=0)

    def _add(self, at: int) -> None:
        node, value = self._nodes[at], self._given(at)
        level = self._levels[node.name]
        if node.determined:
            self._then[level].append(self._table("is", node, "is", level))
            if value is not None:
                given = Instruction("given", node.name, frozenset([node.name]), node, value=value)
                self._then[level].append(given)
        elif node.kind == "chance":
            (key,) = node.entries
            # Its table is evaluated in the states of the phase before.
            self._opens[level] = self._table("chance", node, key, level)._replace(value=value)
        elif value is not None:
            taken = Instruction("is", node.name, frozenset(), node, entries=[Entry((), value)])
            self._then[level].append(taken)

    def _add_conditions(self) -> None:
        problem = self._problem
        known = {*self._levels, *(problem.nodes[at].name for at in nodes_at(problem, START))}
        if self._time > 1:
            known |= {PREVIOUS + problem.nodes[at].name for at in nodes_at(problem, 2)}
        for condition in problem.conditions if self._time != END else ():
            term = substitute(condition.term, self._inlined)
            named = names_in(term) & self._variables
            if named <= known and (self._time != START or PERIOD not in names_in(term)):
                level = self._level(term)
                entry = Entry((), rewritten(condition, partial(self._with_parts, level=level)))
                inputs = self._inputs([entry])
                self._then[level].append(Instruction("condition", "", inputs, entries=[entry]))

    def _add_amounts(self) -> None:
        """Each term of a sum at its own level; but with the first decision, if that is as cheap."""
        first = next((i for i, o in enumerate(self._opens) if o and o.kind == "decision"), 0)
        later = [*self._opens[first:], *(one for then in self._then[first:] for one in then)]
        at_hand = frozenset().union(*(one.inputs for one in later if one))
        for node in (node for node in self._nodes.values() if node.kind == "value"):
            for key, entries in node.entries.items():
                nests = self._nests(node, entries)[0]
                by_level: dict[int, list[list[tuple[int, Term]]]] = {}
                for row, entry in enumerate(entries):
                    for sign, term in summands(substitute(term_of(entry.cell), self._inlined)):
                        needs = {*nests, *names_in(term) & self._variables}
                        levels = [self._levels.get(name, 0) for name in needs]
                        level = max([first * (needs <= at_hand), *levels])
                        by_level.setdefault(level, [[] for _ in entries])[row].append((sign, term))
                for level, rows in by_level.items():
                    own = [
                        entry._replace(cell=_number(_sum(terms), entry.cell, node.place))
                        for entry, terms in zip(entries, rows, strict=True)
                    ]
                    self._then[level].append(self._table("amount", node, key, level, own))

    def _nests(
        self, node: DiagramNode, entries: Sequence[Entry]
    ) -> tuple[tuple[str, ...], list[int]]:
        axes = sorted({i for e in entries for i, state in enumerate(e.at) if type(state) is int})
        return tuple(self._problem.nodes[node.parents[axis]].name for axis in axes), axes

    def _table(
        self, kind: Any, node: DiagramNode, key: str, level: int, entries: Sequence[Entry] = ()
    ) -> Instruction:
        entries = entries or node.entries[key]
        nests, axes = self._nests(node, entries)
        own = [
            Entry(
                tuple(entry.at[axis] for axis in axes if axis < len(entry.at)),
                rewritten(
                    entry.cell, lambda term: self._with_parts(term, level - (kind == "chance"))
                ),
            )
            for entry in entries
        ]
        inputs = self._inputs(own).union(nests) - {node.name}
        return Instruction(kind, node.name, inputs, node, key, nests, own)

    def _inputs(self, entries: Sequence[Entry]) -> frozenset[str]:
        return frozenset().union(*(cell_names(e.cell) for e in entries)) & self._variables

    def _level(self, term: Term) -> int:
        return max((self._levels.get(name, 0) for name in names_in(term)), default=0)

    def _with_parts(self, term: Term, level: int) -> Term:
        """The term for use at `level`, with a variable for each part that is known sooner.

        No part is carried past a decision, whose states keep the names that the file has.
        """
        term = substitute(term, self._inlined)
        floor = self._last_decision(level)

        def early(part: Term, by: int) -> bool:
            others = names_in(part) - self._variables - self._problem.shaped_by - {PERIOD}
            return not others and max(self._level(part), floor) < by

        def visit(part: Term, by: int) -> Term:
            if not isinstance(part, Call) or len(names_in(part) & self._variables) < 2:
                return part
            terms = list(summands(part))
            if early(part, by):
                own = max(self._level(part), floor)
                total = _sum(sorted(terms, key=lambda pair: self._problem.spell(pair[1])))
                return self._part(self._problem.spell(total), visit(total, own), own)
            known = [pair for pair in terms if names_in(pair[1]) and early(pair[1], by)]
            if len(known) > 1:
                rest = [(sign, visit(t, by)) for sign, t in terms if (sign, t) not in known]
                return _sum([(1, visit(_sum(known), by)), *rest])
            return part._replace(arguments=tuple(visit(one, by) for one in part.arguments))

        return visit(term, level)

    def _part(self, text: str, term: Term, level: int) -> str:
        name = f"({text})"
        if self._levels.get(name, level) != level:
            name += "'" * level
        if name not in self._levels:
            entries = [Entry((), Expression(term, text))]
            self._then[level].append(
                Instruction("part", name, self._inputs(entries), entries=entries)
            )
            self._levels[name] = level
            self._variables.add(name)
        return name


def summands(term: Term, sign: int = 1) -> Iterator[tuple[int, Term]]:
    """The terms of a sum, each with its sign."""
    if isinstance(term, Call) and term.name in ("+", "-"):
        yield from summands(term.arguments[0], sign)
        yield from summands(term.arguments[1], sign if term.name == "+" else -sign)
    else:
        yield sign, term


def _sum(terms: Sequence[tuple[int, Term]]) -> Term:
    if not terms:
        return 0.0
    (sign, first), *others = terms
    return reduce(
        lambda total, pair: call("+" if pair[0] > 0 else "-", total, pair[1]),
        others,
        first if sign > 0 else call("negate", first),
    )


def _number(term: Term, written: Any, place: Place) -> float | Expression:
    if isinstance(written, Expression):
        return Expression(term, written.text, written.place)
    return term if isinstance(term, float) else Expression(term, "", place)


def _sorted(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Conditions as soon as they can be tested, so that nothing is evaluated where one fails."""
    made = {one.name: one for one in instructions if one.kind in ("is", "part")}
    found: dict[int, Instruction] = {}

    def add(instruction: Instruction) -> None:
        if id(instruction) not in found:
            for name in sorted(instruction.inputs & made.keys()):
                add(made[name])
            found[id(instruction)] = instruction

    for instruction in sorted(instructions, key=lambda one: one.kind not in ("condition", "given")):
        add(instruction)
    return list(found.values())


def without_dead_code(
    phases: Sequence[Phase], needed: frozenset[str]
) -> tuple[list[Phase], frozenset[str]]:
    """The phases without what is never used, given what is `needed` after; and what they need."""
    found = []
    for phase in reversed(phases):
        kept, then = tuple(sorted(needed)), []
        for one in reversed(phase.then):
            if one.kind not in ("is", "part") or one.name in needed:
                then.append(one)
                needed = needed - {one.name} | one.inputs
        if opens := phase.opens:
            if not (phase.decides or opens.name in needed or then or opens.value is not None):
                continue
            needed = needed - {opens.name} | opens.inputs
        if phase.shifts:
            needed = frozenset(name.removeprefix(PREVIOUS) for name in needed)
        found.append(phase._replace(then=then[::-1], kept=kept))
    return found[::-1], needed


def relevant(phase: Phase) -> frozenset[str]:
    """The variables of a decision's state on which anything depends, apart from being seen."""
    assert phase.opens is not None
    return without_dead_code(
        [phase._replace(opens=phase.opens._replace(inputs=frozenset()))], frozenset(phase.kept)
    )[1]
