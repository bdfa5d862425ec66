"""A file's `measures`, for the policy that `solve` recommends.

Each statistic comes from a walk over the policy's paths (`policy.paths`), and is exact where they
are finite and few enough. Otherwise its error has two parts:

- Points for continuous nodes, and bins for a total, are halved three times. A probability errs in
  proportion to their width, so each change is scaled to the finest, and the largest counts twice.
- Over uncertain parameters, a measure is taken in each independent copy of the points, and the
  spread of those gives a standard error.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.model.measures import TOTAL, Statistic, Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.measures import Measures, by_walk, distribution, value_of
from bayesdec_cli.policy.model import Model, cases, even_parts
from bayesdec_cli.policy.paths import ROOM, Process, Walk
from bayesdec_cli.policy.profile import Totals, compact
from bayesdec_cli.policy.solution import Solution

if TYPE_CHECKING:
    from bayesdec_cli.analyses.averaged.result import Averaged
    from bayesdec_cli.policy.continuous.discretise import Mesh

# A statistic is taken on so many meshes, each half the last.
_LEVELS = 4
# Points of the parameters are thinned until their rows are about so many in all.
_MOST_ROWS, _FEWEST_A_COPY = 2**23, 16
# Each copy of the points keeps so many values of an argument.
_BINS = 2**14

# Makes a walk under the policy: from its variables, its summed names, its room, the cases, a mesh.
Walker: TypeAlias = Callable[[Variables, frozenset[str], int, Values | None, "Mesh | None"], Walk]


class Cases(NamedTuple):
    """Values of the parameters with their `weights`, in independent `copies`; or the base case."""

    inputs: Values | None = None
    weights: Array = np.ones(1)
    copies: int = 1

    @property
    def groups(self) -> Array:
        return np.arange(len(self.weights)) * self.copies // len(self.weights)

    def thinned(self, most: int) -> "Cases":
        """With about `most` cases. Each copy keeps the same ones, drawn once and for all."""
        size = len(self.weights) // self.copies
        if self.inputs is None or size <= (kept := max(most // self.copies, _FEWEST_A_COPY)):
            return self
        own = np.sort(np.random.default_rng(0).choice(size, kept, replace=False))
        which = (size * np.arange(self.copies)[:, None] + own).ravel()
        weights = self.weights[which]
        return Cases(cases(self.inputs, which), weights / weights.sum(), self.copies)

    def means(self, problem: Problem) -> Values:
        """Of the parameters, which is what they stand for outside a statistic."""
        values = problem.parameters.resolve(self.inputs)
        return {k: float(self.weights @ x) if np.size(x) > 1 else x for k, x in values.items()}


def measured(model: Model[Problem], process: Process[Problem], result: Result) -> Result:
    """The `result` of `solve`, with the measures."""
    if isinstance(result, Solution):
        return replace(result, parts=(_at_base_case(process, result), *result.parts))
    averaged = cast("Averaged", result)
    described = cast(Solution, averaged.described)
    same = (averaged.base_case.policy, averaged.base_case.value) == (
        described.policy,
        described.value,
    )
    base = _at_base_case(process, described if same else None, described)
    found = base if averaged.averaging.method == "base-case" else _averaged(model, process, averaged)
    return replace(
        averaged,
        answer=replace(averaged.answer, measured=found),
        base_case=replace(averaged.base_case, measured=base),
    )


def _at_base_case(
    process: Process[Problem], solution: Solution | None, like: Solution | None = None
) -> Measures:
    """Of the base case's own best policy, which `solution` describes if it is at hand."""
    known = {}
    if solution and solution.profile_exact:
        x, p = np.array([(mass["value"], mass["probability"]) for mass in solution.profile]).T
        known = {TOTAL: Totals(np.zeros(len(p), dtype=int), x, p)}
    solved = getattr(solution or like, "mesh", None)
    return measures_of(process.problem, _own(process, None), process.meshes(solved, None), known)


def _averaged(model: Model[Problem], process: Process[Problem], result: "Averaged") -> Measures:
    from bayesdec_cli.analyses.averaged.integration import integrate
    from bayesdec_cli.analyses.averaged.solve import recommendation
    from bayesdec_cli.analyses.batches import Evaluator
    from bayesdec_cli.analyses.draws import JointSampler

    sampler, seed = JointSampler(model.problem.parameters), cast(Solution, result.described).request.seed
    evaluator = Evaluator(sampler.covered(model))
    samples = integrate(evaluator, sampler, seed).samples
    advice = recommendation(evaluator, sampler, seed, result)
    assert advice is not None
    policy = evaluator.policy(advice.policy) if evaluator.entries else Policy()
    process = type(process)(evaluator.problem, model.given)
    weights = np.ones(len(samples)) / len(samples) if samples.weights is None else samples.weights
    points = Cases(samples.inputs, weights, min(samples.batches, 32))
    found = measures_of(model.problem, _own(process, policy), process.meshes(None, policy), {}, points)
    if model.problem.utility is None and model.problem.criterion == "mean":
        # The mean total is the value, which must not be given two figures.
        for name, (formula, statistics) in model.problem.measures.items():
            one = statistics.get(str(formula.term))
            if one and one.form == "mean" and one.argument.term == TOTAL and found.measures_error:
                found.measures[name] = result.answer.value
                found.measures_error[name] = result.value_error or 0.0
    return found


def _own(process: Process[Problem], policy: Policy | None) -> Walker:
    """Under the kind's own policy: `policy`, or the best."""

    def walker(
        variables: Variables,
        summed: frozenset[str],
        room: int,
        fixed: Values | None,
        mesh: "Mesh | None",
    ) -> Walk:
        process.run(walk := Walk(process.problem, variables, summed, room), fixed, mesh, Chooser(policy))
        return walk

    return walker


def measures_of(
    problem: Problem,
    walker: Walker,
    meshes: Sequence["Mesh | None"],
    known: Mapping[str, Totals] = {},
    points: Cases = Cases(),  # noqa: B008
) -> Measures:
    """`known` may have the exact distribution of the total, which then needs no walk."""
    statistics = {k: one for m in problem.measures.values() for k, one in m.statistics.items()}
    values = points.means(problem)
    # By statistic: its value at each level, and in each copy.
    levels: dict[str, list[float]] = {}
    copies: dict[str, Array] = {}
    for variables, some in by_walk(statistics).items():
        ladder = _ladder(problem, walker, meshes, variables, some, known, points)
        for level, found in enumerate(ladder):
            for key, (group, x, p, _) in found.items():
                levels.setdefault(key, []).append(value_of(some[key], x, p, problem, values))
                if not level and points.copies > 1:
                    own = (group == copy for copy in range(points.copies))
                    each = [value_of(some[key], x[one], p[one], problem, values) for one in own]
                    copies[key] = np.array(each)
    measures, errors = {}, {}
    for name, (formula, named) in problem.measures.items():
        steps = {k: np.array(levels[k] + levels[k][-1:] * _LEVELS)[:_LEVELS] for k in named}
        ladder_values = np.broadcast_to(formula.unchecked({**values, **steps}), _LEVELS)
        measures[name] = float(ladder_values[0]) + 0.0 if np.isfinite(ladder_values[0]) else None
        changes = np.abs(np.diff(ladder_values)) / 2 ** np.arange(_LEVELS - 1)
        errors[name] = 2 * float(np.nan_to_num(changes).max())
        if copies and named:
            spread = np.asarray(formula.unchecked({**values, **copies}))
            spread = spread[np.isfinite(spread)]
            chance = spread.std(ddof=1) / len(spread) ** 0.5 if len(spread) > 1 else 0.0
            errors[name] = math.hypot(errors[name], chance)
    return Measures(measures, errors if copies or any(errors.values()) else None)


def _ladder(
    problem: Problem,
    walker: Walker,
    meshes: Sequence["Mesh | None"],
    variables: Variables,
    statistics: Mapping[str, Statistic],
    known: Mapping[str, Totals],
    points: Cases,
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
            walks = iter([(walker(variables, summed, room, None, mesh) if level else pilot, slice(None))])
        else:
            parts = even_parts(batch_size(points.inputs), max(ROOM // pilot.peak, 1))
            walks = ((walker(variables, summed, room, cases(points.inputs, part), mesh), part) for part in parts)
        yield _distributions(problem, statistics, walks, points)
        if pilot.exact and mesh is None:
            return


def _distributions(
    problem: Problem,
    statistics: Mapping[str, Statistic],
    walks: "Iterator[tuple[Walk, slice]] | Sequence[tuple[Walk, slice]]",
    points: Cases,
) -> dict[str, Totals]:
    found: dict[str, list[Totals]] = defaultdict(list)
    for walk, part in walks:
        values = problem.parameters.resolve(points.inputs and cases(points.inputs, part))
        for key, statistic in statistics.items():
            own = distribution(statistic, walk, values, points.weights[part], points.groups[part])
            found[key].append(compact(own, _BINS) if points.inputs and len(own.p) > ROOM // 8 else own)
    return {
        key: Totals(*(np.concatenate(column) for column in [*zip(*parts, strict=True)][:3]))
        for key, parts in found.items()
    }
