"""A file's `measures`: statistics of a policy, from the distribution over its paths.

    mean(X), probability(C)   E[X] and P(C)
    risk(s)                   E[total | state s]
    sd(X)                     the root of E[(X - E[X])^2]
    quantile(X, p)            the least x with P(X <= x) >= p
    cvar(X, p)                the mean of the worst share p (Rockafellar and Uryasev, 2002)

Where parameters are uncertain, the distribution is the mixture over their values.

Each statistic comes from a walk over the policy's paths (`policy.paths`), and is exact where they
are finite and few enough. Otherwise its error has two parts:

- Points for continuous nodes, and bins for a total, are halved three times. A probability errs in
  proportion to their width, so each change is scaled to the finest, and the largest is tripled.
- Over uncertain parameters, a measure is taken in each independent copy of the points, and the
  spread of those gives a standard error.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.model.measures import COST, EFFECT, TOTAL, Statistic, Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import cases, even_parts
from bayesdec_cli.policy.paths import CASE, NATURE, ROOM, Rows, Walk
from bayesdec_cli.policy.profile import (
    Totals,
    compact,
    profile_of,
    quantiles_of,
    root_mean_square,
    tail_mean,
)
from bayesdec_cli.policy.sections import Measures

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh

# A statistic is taken on so many meshes, each half the last.
_LEVELS = 4
# The changes between them are only a small sample of the error, so the largest counts so often.
_MARGIN = 3
# Points of the parameters are thinned until their rows are about so many in all.
_MOST_ROWS, _FEWEST_A_COPY = 2**23, 16
# Each copy of the points keeps so many values of an argument; independent rows make so many copies.
_BINS, _MOST_COPIES = 2**14, 32

# Makes a walk under the policy, from the arguments of `Walk`, the cases and a mesh.
Walker: TypeAlias = Callable[[Variables, frozenset[str], int, Values | None, "Mesh | None"], Walk]


def by_walk(statistics: Mapping[str, Statistic]) -> dict[Variables, dict[str, Statistic]]:
    """The statistics, by the variables that their walk must keep apart."""
    found: dict[Variables, dict[str, Statistic]] = defaultdict(dict)
    for key, one in statistics.items():
        found[Variables() if one.additive else one.variables][key] = one
    return found


def masses(statistic: Statistic, walk: Walk, rows: Rows) -> Array:
    """Each row's probability in its own case; for a risk, given that risk's state."""
    if statistic.state is None:
        return walk.mass(rows)
    return np.asarray(rows.p * (rows.state[NATURE] == statistic.state))


def distribution(
    statistic: Statistic, walk: Walk, parameters: Values, weights: Array, groups: Array
) -> Totals:
    """Its argument's distribution at the ends of `walk`, in each of the `groups` [case]."""
    parts = []
    for rows in walk.ends:
        case = rows.state[CASE]
        p = masses(statistic, walk, rows) * weights[case]
        rows = rows.take(live := p > 0) if not p.all() else rows
        case, p = rows.state[CASE], p if p.all() else p[live]
        parts.append((groups[case], rows.values(statistic.argument, parameters), p))
    group, x, p = map(np.concatenate, zip(*parts, strict=True))
    if statistic.form in ("mean", "risk", "probability"):
        mass = np.bincount(group, p)
        there = mass.nonzero()[0]
        return Totals(there, np.bincount(group, p * x)[there] / mass[there], mass[there])
    return Totals(group, x, p)


def statistic_value(
    statistic: Statistic, x: Array, p: Array, problem: Problem, values: Values
) -> float:
    """The statistic, from the values `x` of its argument, with weights `p`."""
    if not len(p):
        return np.nan
    p = p / p.sum()
    mean = float(p @ x) if np.ptp(x) else float(x[0])
    if statistic.form == "sd":
        return root_mean_square(x - mean, p)
    if statistic.level is None:
        return min(mean, 1.0) if statistic.form == "probability" else mean
    level = float(evaluate(statistic.level, values))
    if not 0 <= level <= 1 or (statistic.form == "cvar" and not level):
        message = f"the share in {statistic.form} is {level:g}, and must be between 0 and 1"
        raise ProblemError(message, statistic.argument.place, "write 0.1 or 10%")
    if statistic.form == "quantile":
        return quantiles_of(profile_of(x, p), 1, [level])[0]
    side = _worse_side(statistic, problem)
    return side * tail_mean(profile_of(side * x, p), level)


def _worse_side(statistic: Statistic, problem: Problem) -> int:
    """1 if high values of the argument are the worst, and -1 if low ones are."""
    side = {TOTAL: problem.sign, COST: 1, EFFECT: -1}.get(str(statistic.argument.term))
    if side is None:
        hint = "it takes total, cost or effect"
        message = f"cvar cannot tell which values of '{statistic.argument.text}' are the worst"
        raise ProblemError(message, statistic.argument.place, hint)
    return side


class WeightedCases(NamedTuple):
    """Values of the parameters with their `weights`, in independent `copies`; or the base case."""

    inputs: Values | None = None
    weights: Array = np.ones(1)
    copies: int = 1

    @classmethod
    def of(cls, inputs: Values, weights: Array | None, batches: int) -> "WeightedCases":
        count = batch_size(inputs)
        weights = np.full(count, 1 / count) if weights is None else weights
        return cls(inputs, weights, min(batches, count, _MOST_COPIES))

    @property
    def groups(self) -> Array:
        return np.arange(len(self.weights)) * self.copies // len(self.weights)

    def thinned(self, most: int) -> "WeightedCases":
        """With about `most` cases. Each copy keeps the same ones, drawn once and for all."""
        size = len(self.weights) // self.copies
        if self.inputs is None or size <= (kept := max(most // self.copies, _FEWEST_A_COPY)):
            return self
        own = np.sort(np.random.default_rng(0).choice(size, kept, replace=False))
        which = (size * np.arange(self.copies)[:, None] + own).ravel()
        weights = self.weights[which]
        return WeightedCases(cases(self.inputs, which), weights / weights.sum(), self.copies)

    def means(self, problem: Problem) -> Values:
        """The parameters' means, which is what they stand for outside a statistic."""
        values = problem.parameters.resolve(self.inputs)
        return {k: float(self.weights @ x) if np.size(x) > 1 else x for k, x in values.items()}


def measures_of(
    problem: Problem,
    walker: Walker,
    meshes: Sequence["Mesh | None"],
    known: Mapping[str, Totals] = {},
    points: WeightedCases = WeightedCases(),  # noqa: B008
) -> Measures:
    """Each measure and its error. A distribution of the total that is `known` needs no walk."""
    statistics = {k: one for m in problem.measures.values() for k, one in m.statistics.items()}
    values = points.means(problem)
    # By statistic: its value at each level, and in each copy.
    levels: dict[str, list[float]] = {}
    copies: dict[str, Array] = {}
    for variables, some in by_walk(statistics).items():
        by_mesh = _by_mesh(problem, walker, meshes, variables, some, known, points)
        for level, found in enumerate(by_mesh):
            for key, (group, x, p, _) in found.items():
                levels.setdefault(key, []).append(statistic_value(some[key], x, p, problem, values))
                if not level and points.copies > 1:
                    own = (group == copy for copy in range(points.copies))
                    each = [
                        statistic_value(some[key], x[one], p[one], problem, values) for one in own
                    ]
                    copies[key] = np.array(each)
    measures, errors = {}, {}
    for name, (formula, named) in problem.measures.items():
        steps = {k: np.array(levels[k] + levels[k][-1:] * _LEVELS)[:_LEVELS] for k in named}
        on_meshes = np.broadcast_to(formula.unchecked({**values, **steps}), _LEVELS)
        measures[name] = float(on_meshes[0]) + 0.0 if np.isfinite(on_meshes[0]) else None
        changes = np.abs(np.diff(on_meshes)) / 2 ** np.arange(_LEVELS - 1)
        errors[name] = _MARGIN * float(np.nan_to_num(changes).max())
        if copies and named:
            spread = np.asarray(formula.unchecked({**values, **copies}))
            spread = spread[np.isfinite(spread)]
            chance = spread.std(ddof=1) / len(spread) ** 0.5 if len(spread) > 1 else 0.0
            errors[name] = math.hypot(errors[name], chance)
    caveat = next(filter(None, (one.caveat for one in statistics.values())), None)
    return Measures(measures, errors if copies or any(errors.values()) else None, caveat)


def _by_mesh(
    problem: Problem,
    walker: Walker,
    meshes: Sequence["Mesh | None"],
    variables: Variables,
    statistics: Mapping[str, Statistic],
    known: Mapping[str, Totals],
    points: WeightedCases,
) -> Iterator[dict[str, Totals]]:
    """Each statistic's distribution on the finest mesh that fits, then on any coarser ones."""
    summed = frozenset[str]().union(*(s.variables.sums for s in statistics.values() if s.additive))
    plain = all(one.state is None for one in statistics.values())
    if known and plain and variables.names | summed <= known.keys():
        walk = Walk(problem, Variables(frozenset(known)), ())
        _, x, p, _ = known[TOTAL]
        walk.ends = [rows := walk.start(1).branch(p[:, None])[0]]
        rows.state[TOTAL] = x[p > 0]
        yield _distributions(problem, statistics, [(walk, slice(None))], points)
        return
    first = None if points.inputs is None else cases(points.inputs, slice(1))
    for at, mesh in enumerate(meshes):
        try:
            pilot = walker(variables, summed, ROOM, first, mesh)
            break
        except LimitError:
            if len(meshes) - at <= _LEVELS:
                raise
    points = points.thinned(_MOST_ROWS // pilot.peak)
    for level in range(_LEVELS):
        room, mesh = ROOM >> level, meshes[min(at + level, len(meshes) - 1)]
        if points.inputs is None:
            walks = iter(
                [(walker(variables, summed, room, None, mesh) if level else pilot, slice(None))]
            )
        else:
            parts = even_parts(batch_size(points.inputs), max(ROOM // pilot.peak, 1))
            walks = (
                (walker(variables, summed, room, cases(points.inputs, part), mesh), part)
                for part in parts
            )
        yield _distributions(problem, statistics, walks, points)
        if pilot.exact and mesh is None:
            return


def _distributions(
    problem: Problem,
    statistics: Mapping[str, Statistic],
    walks: "Iterator[tuple[Walk, slice]] | Sequence[tuple[Walk, slice]]",
    points: WeightedCases,
) -> dict[str, Totals]:
    found: dict[str, list[Totals]] = defaultdict(list)
    for walk, part in walks:
        values = problem.parameters.resolve(points.inputs and cases(points.inputs, part))
        for key, statistic in statistics.items():
            own = distribution(statistic, walk, values, points.weights[part], points.groups[part])
            found[key].append(
                compact(own, _BINS) if points.inputs and len(own.p) > ROOM // 8 else own
            )
    columns = {key: [*zip(*parts, strict=True)] for key, parts in found.items()}
    return {
        key: Totals(np.concatenate(groups), np.concatenate(x), np.concatenate(p))
        for key, (groups, x, p, _) in columns.items()
    }
