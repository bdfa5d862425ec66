"""Breakpoints: where a problem's formulas jump or kink as its continuous chance nodes move.

No rule of quadrature sees what lies between its points, so the formulas are read instead. A
comparison a < b jumps where a - b = 0, a rounding where its argument is whole, and a table at each
key. `Breakpoints` answers three questions about these:

- `cuts`: at which values of one node does a formula jump? Its grid is cut there, and each piece
  gets its exact probability. Roots are exact for an affine formula, and otherwise are bracketed
  on a scan, which may miss two that lie close together.
- `limit_states`: which functions of several nodes are zero at a jump? Importance sampling on a
  lattice seeks their likeliest roots (see `qmc`).
- `unmet`: which conditions were the same at every point? The points may then have missed a rare
  event, so the answer does not count as settled.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.algebra import affine, call, substitute, switches, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Term, names_in
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.numerics.roots import find_root

# A formula, and the values at which a problem evaluates it.
Use: TypeAlias = tuple[Expression, Values]

_COMPARISONS = ("<", "<=", ">", ">=")
# What each adds to its argument to step at the whole numbers.
_ROUNDINGS = {"floor": 0.0, "ceil": 0.0, "round": 0.5}
_KINKS = ("min", "max", "abs")
# The argument of each that can make a pole.
_POLES = {"/": 1, "^": 0, "tan": 0}
# Of a table with more keys than this, only the first are limit states.
_MOST_KEYS = 129
# Cuts are found to this share of their size, a little above rounding.
_ROOT_TOLERANCE = 1e-13
# A formula is tried with this many combinations of options' values and `with` settings.
_MOST_VARIANTS = 256
# Parameters are written out to this depth, since each level can double a formula's length.
_DEEPEST = 6
# A table's row counts as missed if no point is in it, yet this share of them is on either side.
_INTERIOR = 0.01


class _Jump(NamedTuple):
    """A formula jumps where `term` passes a key of `step`, a whole number, or else zero."""

    term: Term
    step: Call | None = None

    def levels(self, low: float, high: float, most: int) -> Array:
        """Those between `low` and `high`; none if there are more than `most`."""
        if self.step is None:
            return np.zeros(1)
        if (keys := _keys(self.step)) is not None:
            keys = keys[(low <= keys) & (keys <= high)]
            return keys if len(keys) <= most else keys[:0]
        return np.arange(np.ceil(low), high) if high - low <= most else np.zeros(0)


class Breakpoints:
    """Of a problem's `expressions`, in the `nodes` that have a continuous distribution.

    `settings` lists what each other local name may stand for: an option's value, or a `with`.
    """

    def __init__(
        self,
        expressions: Iterable[Expression],
        parameters: Parameters,
        nodes: frozenset[str],
        settings: Mapping[str, Sequence[Term]],
    ) -> None:
        self._terms = list(dict.fromkeys(expression.term for expression in expressions))
        self.parameters = parameters
        self._nodes = nodes
        self._settings = settings
        self._jumps: dict[str, list[_Jump]] = {}

    @cached_property
    def smooth(self) -> bool:
        """Whether no formula jumps or kinks."""
        return not any(_breaks(part) for term in self._terms for part in _calls(term))

    @property
    def may_have_poles(self) -> bool:
        """Whether some formula can be infinite at a finite value of a node."""
        parts = (part for term in self._terms for part in _calls(term))
        return any(
            self._nodes_in(part.arguments[_POLES[part.name]])
            for part in parts
            if part.name in _POLES
        )

    @cached_property
    def shared_jumps(self) -> list[frozenset[str]]:
        """The nodes of each jump that involves several."""
        involved = dict.fromkeys(names_in(jump.term) & self._nodes for jump in self._variants)
        return [nodes for nodes in involved if len(nodes) > 1]

    def cuts(self, name: str, known: Values, scan: Array, most: int) -> Array | None:
        """The values of the node `name` at each jump that needs only what is `known` besides.

        They are [cut, ..., batch], with the axes of what is known, and infinite where a case has
        fewer. They are sought within `scan` [point, batch], and at `most` so many for one jump.
        """
        jumps = [j for j in self.jumps_with(name) if names_in(j.term) - {name} <= known.keys()]
        others = frozenset().union(*[names_in(jump.term) for jump in jumps]) - {name}
        shape = np.broadcast_shapes((1,), *[np.shape(known[other]) for other in others])
        if len(shape) > 1:
            # Each point of the other nodes counts as a case.
            shape = np.broadcast_shapes(shape, scan.shape[1:])
            known = {other: np.broadcast_to(known[other], shape).ravel() for other in others}
            scan = np.tile(scan, prod(shape) // scan.shape[1])
        found = [cuts for jump in jumps for cuts in _crossings(jump, name, known, scan, most)]
        if not found:
            return None
        cuts = stacked(found)
        return cuts.reshape(len(cuts), *shape) if len(shape) > 1 and cuts.shape[1] > 1 else cuts

    def unmet(self, uses: Iterable[Use], joint: bool) -> dict[str, Array]:
        """For each formula with a condition that is the same at every point: in which cases.

        A condition on one node alone is exact on a grid, but not on a `joint` lattice.
        """
        missed: dict[str, Array] = {}
        for text, part, values in self._parts(uses, 1 if joint else 2):
            with suppress(ProblemError):
                if part.name in (*_COMPARISONS, "and", "or"):
                    cases = np.ptp(_values(part, values), axis=0) == 0
                elif (keys := _keys(part)) is not None:
                    cases = _skips_a_row(keys, _values(part.arguments[0], values))
                else:
                    continue
                if cases.any():
                    missed[text] = cases | missed.get(text, False)
        return missed

    def limit_states(self, uses: Iterable[Use], count: int) -> list[Array]:
        """For each formula, the functions that are zero at its breakpoints, as [function, case].

        There are `count` cases, in each of which every node has one value.
        """
        found: dict[tuple[str, int], list[Array]] = {}
        for text, part, values in self._parts(uses, 1):
            with suppress(ProblemError):
                rows = [_values(term, values) for term in _limit_states(part)]
                if (keys := _keys(part)) is not None:
                    rows = [_values(part.arguments[0], values) - key for key in keys[:_MOST_KEYS]]
                found.setdefault((text, id(values)), []).extend(
                    np.broadcast_to(row, (len(row), count)) for row in rows
                )
        return [np.concatenate(rows) for rows in found.values() if rows]

    def _parts(self, uses: Iterable[Use], fewest: int) -> Iterator[tuple[str, Call, Values]]:
        """The parts of formulas, and of their parameters, that name `fewest` nodes or more."""
        declared = self.parameters.declared
        for expression, values in () if self.smooth else uses:
            named = sorted(self.parameters.closure(expression.names) & declared.keys())
            for formula in (expression, *(declared[name].value for name in named)):
                if isinstance(formula, Expression):
                    for part in _calls(formula.term):
                        if _breaks(part) and len(self._nodes_in(part)) >= fewest:
                            yield formula.text, part, values

    def _nodes_in(self, term: Term) -> frozenset[str]:
        names, more = frozenset[str](), names_in(term)
        while not more <= names:
            names |= self.parameters.closure(more)
            more = frozenset().union(
                *(names_in(setting) for name in names for setting in self._settings.get(name, ()))
            )
        return names & self._nodes

    def jumps_with(self, name: str) -> list[_Jump]:
        if name not in self._jumps:
            self._jumps[name] = [jump for jump in self._variants if name in names_in(jump.term)]
        return self._jumps[name]

    @cached_property
    def _variants(self) -> list[_Jump]:
        """Each jump in terms of nodes and plain parameters, for each value of its other names."""
        found: list[_Jump] = []
        for jump in dict.fromkeys(jump for term in self._terms for jump in _jumps(term)):
            if self._nodes_in(jump.term):
                found += [jump._replace(term=term) for term in self._written_out(jump.term)]
        return list(dict.fromkeys(found))

    def _written_out(self, term: Term) -> list[Term]:
        terms = dict.fromkeys([term])
        for _ in range(_DEEPEST):
            further = (variant for one in terms for variant in self._substituted(one))
            before, terms = terms, dict.fromkeys(islice(further, _MOST_VARIANTS))
            if terms == before:
                break
        return list(terms)

    def _substituted(self, term: Term) -> Iterator[Term]:
        names = sorted(names_in(term))
        for chosen in product(*map(self._meanings, names)):
            yield substitute(term, dict(zip(names, chosen, strict=True)))

    def _meanings(self, name: str) -> Sequence[Term]:
        parameters = self.parameters
        settings = self._settings.get(name, ())
        if name not in parameters.declared:
            return [name, *settings] if name in self._nodes or not settings else settings
        value = parameters.declared[name].value
        needs = parameters.closure(parameters.declared[name].needs)
        local = not (self._nodes.isdisjoint(needs) and self._settings.keys().isdisjoint(needs))
        return [value.term if local and isinstance(value, Expression) else name, *settings]


def _calls(term: Term) -> Iterator[Call]:
    if isinstance(term, Call):
        for argument in term.arguments:
            yield from _calls(argument)
        yield term


def _keys(part: Call) -> Array | None:
    return part.function.keys() if part.function and part.function.keys else None


def _breaks(part: Call) -> bool:
    named = part.name in (*_COMPARISONS, *_ROUNDINGS, *_KINKS, "and", "or")
    return named or _keys(part) is not None


def _jumps(term: Term) -> Iterator[_Jump]:
    for part in _calls(term):
        if part.name in _COMPARISONS:
            yield _Jump(call("-", *part.arguments))
        elif _keys(part) is not None:
            yield _Jump(part.arguments[0], part)
        elif part.name in _ROUNDINGS:
            yield _Jump(call("+", part.arguments[0], _ROUNDINGS[part.name]), part)


def _limit_states(part: Call) -> Iterator[Term]:
    """A comparison with the largest of several amounts can be met by each of them alone."""
    if part.name == "abs":
        yield part.arguments[0]
    elif part.name in (*_COMPARISONS, "min", "max") and len(part.arguments) == 2:
        yield call("-", *part.arguments)
        for side, other in (part.arguments, part.arguments[::-1]):
            if isinstance(side, Call) and side.name in ("min", "max"):
                yield from (call("-", one, other) for one in side.arguments)
            elif isinstance(side, Call) and side.name == "abs":
                yield from (call(sign, side.arguments[0], other) for sign in "+-")


def _values(term: Term, values: Values) -> Array:
    return by_case(value_of(term, values))


def by_case(x: Value) -> Array:
    """As [point, case or 1], with the points of all nodes along one axis."""
    x = np.atleast_1d(x)
    return x.reshape(-1, x.shape[-1])


def _skips_a_row(keys: Array, x: Array) -> Array:
    """Whether, in each case, a row of a table lies among the values `x` [point, case] unvisited."""
    cases = x.shape[1]
    rows = keys.searchsorted(x, side="right") * cases + np.arange(cases)
    visits = np.bincount(rows.ravel(), minlength=(len(keys) + 1) * cases).reshape(-1, cases)
    below = visits.cumsum(axis=0) / len(x)
    return np.asarray(((visits == 0) & (np.abs(below - 0.5) < 0.5 - _INTERIOR)).any(axis=0))


def stacked(rows: Sequence[Array]) -> Array:
    """Arrays [row, case or 1] as one."""
    cases = max(row.shape[1] for row in rows)
    return np.concatenate([np.broadcast_to(row, (len(row), cases)) for row in rows])


def _crossings(jump: _Jump, name: str, known: Values, scan: Array, most: int) -> list[Array]:
    """The values of `name` at the jump, in arrays [cut, case]; infinite where a case has fewer."""
    with np.errstate(all="ignore"):
        heights = value_of(jump.term, {**known, name: scan})
        ends = np.fmin.reduce(heights, axis=None), np.fmax.reduce(heights, axis=None)
        levels = jump.levels(*ends, most)
        if line := affine(jump.term, [name], known):
            return [(levels[:, None] - line.constant) / line.slopes.get(name, np.nan)]
    # A narrow band, as in abs(x - 50) < 0.01, lies around a zero of some inner part.
    powers = [part.arguments[0] for part in _calls(jump.term) if part.name == "^"]
    for inner in (*switches(jump.term, [name], poles=False), *powers):
        marks = _roots(inner, 0.0, name, known, scan)
        scan = np.sort(stacked([scan, np.minimum(marks, scan[-1:])]), axis=0)
    return [_roots(jump.term, level, name, known, scan) for level in levels]


def _roots(term: Term, level: float, name: str, known: Values, scan: Array) -> Array:
    """Where `term` crosses `level` between neighbours of `scan` [point, case]."""

    def height(x: Array) -> Array:
        return np.asarray(value_of(term, {**known, name: x}) - level + 0 * x)

    heights = height(scan)
    above, defined = heights > 0, ~np.isnan(heights)
    crosses = (above[:-1] != above[1:]) & defined[:-1] & defined[1:]
    at = np.argsort(~crosses, axis=0, kind="stable")[: crosses.sum(axis=0).max()]
    scan = np.broadcast_to(scan, heights.shape)
    low, high = (np.take_along_axis(scan, end, axis=0) for end in (at, at + 1))
    real = np.take_along_axis(crosses, at, axis=0)
    return np.where(real, find_root(height, low, high, _ROOT_TOLERANCE), np.inf)
