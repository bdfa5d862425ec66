"""Forward propagation of a problem's paths, for `measures` and `subject_to`.

This is the forward recursion of a Markov chain whose state holds all that is still needed: hidden
nodes, the case of the parameters, and the path variables that a statistic names. Paths whose states
have the same 64-bit hash are added together, so the work grows with the number of states and not
of paths. A sum of which only the mean is wanted is no part of the state, and is averaged as paths
meet. Where the states are too many, a sum that is part of them is binned (`profile.compact`).

Each kind supplies a `Process`, which moves `Rows` through its own nodes. A `Walk` says what to
carry, and what becomes of rows at a decision and at their end.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.model.measures import MARK, PathCondition, Variables, Vocabulary, event_name
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.choice import TIE, Chooser, Policy
from bayesdec_cli.policy.model import Given, ProblemT, Request
from bayesdec_cli.policy.profile import Totals, compact
from bayesdec_cli.policy.solution import Solution

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh
    from bayesdec_cli.policy.continuous.integration import Integrand

STATES = Limit("states of paths held at once for 'measures' or 'subject_to'", 4_000_000)

# Columns of the state: the case of the parameters, and a table's state of nature.
CASE, NATURE = "case", "nature"
# Sums are binned rather than have more rows than this, but never to fewer bins than that.
ROOM, _FEWEST_BINS = 2**20, 64
# The finest mesh for a measure: a lattice's points, a grid's most, and its ratio to the value's.
_LATTICE_POINTS, _GRID_POINTS, _FINER = 2**17, 2**14, 16
# Under constraints: the most points of a lattice and of a grid, and their divisor for a seen node.
_PLAN_LATTICE, _PLAN_GRID, _FEWER_SEEN = 2**15, 2**12, 4
# Of a float's 52 binary places, these are rounding, which must not keep two states apart.
_NOISY_BITS = np.uint64(12)
# Two odd constants of the SplitMix64 generator.
_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)

# From an index: a node, and its outcome or the range of values that its point stands for.
Labels: TypeAlias = Callable[[int], tuple[str, str | list[float | None]]]


def rehashed(code: Array, column: Array) -> Array:
    """A 64-bit hash of `code`, itself a hash, with one more `column`."""
    if column.dtype.kind == "f":
        column = ((column + 0.0).view(np.uint64) + (np.uint64(1) << _NOISY_BITS - 1)) >> _NOISY_BITS
    code = (code + column.astype(np.uint64, copy=False) + _HASH_MULTIPLIERS[1]) * _HASH_MULTIPLIERS[
        0
    ]
    code = (code ^ code >> np.uint64(31)) * _HASH_MULTIPLIERS[1]
    return np.asarray(code ^ code >> np.uint64(29))


def hashed(columns: Iterable[Array], count: int) -> Array:
    code = np.zeros(count, dtype=np.uint64)
    for column in columns:
        code = rehashed(code, column)
    return code


def grouped(codes: Array) -> tuple[Array, Array]:
    """The first row of each code, and each row's group. Groups are in order of appearance."""
    order = np.argsort(codes)
    starts = np.flatnonzero(np.append(True, codes[order[1:]] != codes[order[:-1]]))
    first = np.minimum.reduceat(order, starts)
    is_first = np.zeros(len(codes), dtype=bool)
    is_first[first] = True
    group = np.empty(len(codes), dtype=np.intp)
    group[order] = (is_first.cumsum() - 1)[first].repeat(np.diff(starts, append=len(codes)))
    return np.flatnonzero(is_first), group


class Rows(NamedTuple):
    """States with their probabilities `p`, and the means of `sums` in each.

    `notes` are for display only: where rows meet, those of the first are kept.
    """

    p: Array
    state: dict[Hashable, Array]
    sums: dict[str, Array]
    notes: dict[str, Array]

    @property
    def size(self) -> int:
        return len(self.p)

    def take(self, which: Array, p: Array | None = None) -> "Rows":
        return Rows(
            self.p[which] if p is None else p,
            {name: x[which] for name, x in self.state.items()},
            {name: x[which] for name, x in self.sums.items()},
            {name: x[which] for name, x in self.notes.items()},
        )

    def branch(self, chances: Array) -> tuple["Rows", Array]:
        """After each outcome that can happen, with its index. `chances` is [outcome, row]."""
        p = (chances * self.p).T
        which, outcome = np.nonzero(p)
        return self.take(which, p[which, outcome]), outcome

    def add(self, name: str, amounts: Value) -> None:
        if name in self.sums:
            self.sums[name] = self.sums[name] + amounts
        if name in self.state:
            total = self.state[name] + amounts
            # What is left where amounts cancel is only rounding.
            self.state[name] = np.where(np.abs(total) > TIE * np.abs(amounts), total, 0.0)

    def merged(self) -> "Rows":
        if self.size < 2:
            return self
        first, group = grouped(hashed(self.state.values(), self.size))
        if len(first) == self.size:
            return self
        rows = self.take(first, np.bincount(group, self.p))
        for name, x in self.sums.items():
            rows.sums[name] = np.bincount(group, self.p * x) / rows.p
        return rows

    def values(self, formula: Expression, parameters: Values) -> Array:
        """Of an expression in path variables and parameters, for each row."""
        known: dict[str, Value] = {}
        for name in formula.names:
            if name.startswith(MARK):
                known[name] = self.state[name] if name in self.state else self.sums[name]
            else:
                known[name] = at_rows(np.ravel(parameters[name]), self.state[CASE])
        found = np.broadcast_to(formula.unchecked(known), self.size)
        if not np.isfinite(found).all():
            hint = "a node has no value on the paths that do not pass through it"
            absent = any(np.isnan(x).any() for x in known.values())
            message = f"'{formula.text}' has no value on some paths"
            raise ProblemError(message, formula.place, hint if absent else None)
        return found


def together(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    p, *groups = zip(*parts, strict=True)
    columns = ({name: np.concatenate([x[name] for x in g]) for name in g[0]} for g in groups)
    return Rows(np.concatenate(p), *columns)


def at_rows(table: Array, *places: Array) -> Array:
    """`table` [..., *places] at each row's place. An axis of length one serves every place."""
    sizes = table.shape[table.ndim - len(places) :]
    return table[
        ..., *[x if n > 1 else np.zeros(1, int) for x, n in zip(places, sizes, strict=True)]
    ]


class Question(NamedTuple):
    """A decision, as it is put to some rows.

    Attributes
    ----------
    names
        For a row, the name of its decision and of its options.
    offered : [option, row or 1]
        Which options are open.
    opening
        Whether it is the first choice, with nothing seen before it.
    same : [row]
        Where the kind knows it, a number that is equal for the rows that must choose alike.
    sufficient
        Whether rows with the `same` number have the same prospects.
    """

    names: Callable[[int], tuple[str | None, Sequence[str]]]
    offered: Array
    opening: bool = False
    same: Array | None = None
    sufficient: bool = True


class Walk:
    """Carries `variables` in the state and the means of `summed`, and keeps the rows that end.

    `exact` is false once a sum has been binned, and `peak` is the most rows that were held. In a
    table, rows hold each state's likelihood alone, and `priors` [state, case] weighs them.
    """

    # The constraints that a process must test on each path.
    conditions: Sequence[PathCondition] = ()
    # Whether histories that leave the same prospects are to be taken together.
    merges = False
    # The path variables that then still tell histories apart.
    remembered: frozenset[str] = frozenset()

    def __init__(
        self, problem: Problem, variables: Variables, summed: Iterable[str], room: int = ROOM
    ) -> None:
        self.problem, self.variables, self.summed = problem, variables, frozenset(summed)
        self.room, self.exact, self.peak = room, True, 1
        self.ends: list[Rows] = []
        self.priors: Array | None = None

    def wants(self, name: str) -> bool:
        return name in self.summed or name in self.variables.sums

    def start(self, cases: int) -> Rows:
        sums, nodes, events = self.variables
        state: dict[Hashable, Array] = {CASE: np.arange(cases)}
        for name in sorted([*sums, *(event_name(*event) for event in events)]):
            state[name] = np.zeros(cases)
        state |= {name: np.full(cases, np.nan) for name in sorted(nodes)}
        return Rows(np.ones(cases), state, {name: np.zeros(cases) for name in self.summed}, {})

    def make_room(self, rows: Rows, branches: int) -> Rows:
        """`rows`, few enough to take so many `branches` each."""
        if rows.size * branches > self.room:
            rows = rows.merged()
        if rows.size * branches > self.room and len(self.variables.sums) == 1:
            rows = self.binned(rows, min(self.variables.sums), self.room // branches)
        self.hold(rows.size * branches)
        return rows

    def hold(self, count: int) -> None:
        """Refuse too many rows, before they are made."""
        self.peak = max(self.peak, count)
        STATES.check(count, self.problem.place, "use fewer nodes, outcomes or 'points'")

    def binned(self, rows: Rows, name: str, most: int) -> Rows:
        if rows.sums:
            return rows
        others = (x for key, x in rows.state.items() if key != name)
        first, group = grouped(hashed(others, rows.size))
        bins = max(most // len(first), _FEWEST_BINS)
        totals = compact(Totals(group, rows.state[name], rows.p), bins)
        self.exact &= totals.exact
        rows = rows.take(first[totals.rows], totals.p)
        rows.state[name] = totals.losses
        return rows

    def mass(self, rows: Rows) -> Array:
        """Each row's probability, in its own case."""
        if self.priors is None:
            return rows.p
        return np.asarray(rows.p * at_rows(self.priors, rows.state[NATURE], rows.state[CASE]))

    def observe(self, rows: Rows, labels: Labels, index: Array, apart: bool = True) -> None:
        """Let later decisions see the outcome at `index`. Unless `apart`, it is only shown."""

    def decide(self, rows: Rows, question: Question) -> tuple[Rows, Array]:
        """The rows after a decision that the kind's own policy does not make, and their options."""
        raise NotImplementedError

    def forbid(self, rows: Rows, broken: Array, condition: int) -> Rows:
        """Without the rows that have `broken` one of the `conditions`."""
        return rows

    def end(self, rows: Rows) -> None:
        self.ends.append(rows)


class Process(ABC, Generic[ProblemT]):
    """A problem with what is `given`, as its kind moves rows through it."""

    # Whether histories with the same prospects can be taken together.
    may_merge = False
    # Whether all its decisions are taken before anything is seen.
    sees_nothing = False
    # Whether its mesh is made `finer` around the thresholds of a policy.
    refines = False

    def __init__(self, problem: ProblemT, given: Given = ()) -> None:
        self.problem, self.given = problem, given

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @property
    def channels(self) -> Sequence[str]:
        """The parts of its breakdown, which a walk may sum."""
        return ()

    def parts(self) -> list[Part]:
        """The sections of a solution that do not depend on the policy."""
        return []

    @abstractmethod
    def run(
        self, walk: Walk, fixed: Values | None, mesh: "Mesh | None", chooser: Chooser | None
    ) -> Array | None:
        """Take `walk` from the start to every end, in each case of `fixed`.

        With a `chooser`, the kind finds or follows its own policy, and `walk` decides nothing.
        `fixed` is None for the base case as `solve` has it. Gives the log evidence, if any.
        """

    def integrand(self, batches: bool) -> "Integrand | None":
        """The problem as a function of its mesh, if it has continuous nodes."""
        return None

    def meshes(self, solved: "Mesh | None", policy: Policy | None) -> Sequence["Mesh | None"]:
        """Points for the continuous nodes, the finest first; a `policy` must fit them all.

        `solved` are those on which the value settled, if it has been found. A few points a node
        settle a smooth mean, but not a probability. So unless a policy fixes the kind of mesh,
        nodes share a lattice wherever they can.
        """
        if (integrand := self.integrand(batches=solved is None)) is None:
            return [None]
        from bayesdec_cli.policy.continuous.integration import MANY_CASES, AdaptiveFold, refine

        if policy is not None:
            mesh = AdaptiveFold(integrand).mesh
        else:
            mesh = solved or refine(integrand, MANY_CASES, {}).mesh
            if integrand.lattice.mean_shift:
                mesh = replace(mesh if mesh.joint else integrand.lattice, count=_LATTICE_POINTS)
            else:
                mesh = replace(mesh, count=max(min(mesh.count * _FINER, _GRID_POINTS), mesh.count))
        found = [mesh]
        while found[-1].count > 2:
            found.append(replace(found[-1], count=found[-1].count // 2))
        return found

    def plan_meshes(self) -> Sequence[Any]:
        """`meshes` for a constrained search, which holds every option at every seen point."""
        meshes = [mesh for mesh in self.meshes(None, None) if mesh]
        return (
            [
                replace(mesh, seen=mesh.count // _FEWER_SEEN * (not mesh.joint))
                for mesh in meshes
                if _FEWER_SEEN * 4 <= mesh.count <= (_PLAN_LATTICE if mesh.joint else _PLAN_GRID)
            ]
            or [*meshes[:1]]
            or [None]
        )

    def knowable(self) -> Sequence[str]:
        """The chance nodes whose information is priced unasked under constraints."""
        return ()

    def knowing(self, names: str) -> "tuple[str, Process[ProblemT]]":
        """The `names` as they are spelt, and the process in which they are seen first."""
        hint = "a diagram can price its chance nodes under constraints"
        raise ProblemError(
            f"--evpi does not apply to a {self.problem.kind} with 'subject_to'", hint=hint
        )

    def finer(self, mesh: Any, thresholds: Mapping[str, set[float]]) -> Any:
        return mesh

    def described(self, request: Request, choices: Mapping[int, int], mesh: Any) -> Solution | None:
        """The kind's own account of the policy with these `choices`, by each `Question.same`."""
        return None
