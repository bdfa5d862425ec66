"""Folding back any number of cases in bounded memory, for the analyses that vary parameters.

Here a policy is a column of numbers: the option taken at each decision of the problem, reachable
or not. So many policies make a matrix, [entry, case], and each case may follow its own.
"""

import math
import tracemalloc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayesdec_cli.decide.choice import Chooser, Policy
from bayesdec_cli.decide.engine import Folded, Given, Request, fold, solve
from bayesdec_cli.decide.solution import Solution, Step
from bayesdec_cli.model.arrays import Array, Value, Values, batch_size
from bayesdec_cli.model.bends import Bends
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.progress import track

if TYPE_CHECKING:
    from bayesdec_cli.model.statistical import Statistical

# The most memory that one fold-back may take, and the batch beyond which it leaves the cache.
MEMORY = 2**27
CACHED = 2**14
# Posteriors or optima that are found case by case come in far smaller batches.
POSTERIORS, _SEARCHES = 400, 24
ONE_BY_ONE = Limit("cases that each need a posterior or a plan of their own", 100_000)
SLOW = Limit("cases that each need a search, or a posterior that is slow to find", 10_000)
_KEPT = 2**25 - 2**16
_TRIALS = (2, 128)


class Evaluator:
    """A problem and what is `given`, ready to be folded at many values.

    `base` is the base case. The first `decisions` entries of a policy are its choices.
    """

    def __init__(self, problem: Problem, given: Given) -> None:
        self.problem = problem
        self.given = given
        chooser = Chooser()
        self.base = fold(problem, {}, given, chooser)
        self.base_values = problem.parameters.resolve()
        # A policy may also hold numbers: where a continuous outcome is cut, or what a sampling
        # plan was made for.
        self.grids = {key: x for key, x in chooser.made.items() if x.dtype.kind == "f"}
        self.entries: dict[Hashable, tuple[slice, tuple[int, ...]]] = {}
        self.decisions = size = 0
        for key in sorted(chooser.made, key=self.grids.__contains__):
            shape = chooser.made[key].shape[:-1]
            start, size = size, size + math.prod(shape)
            self.entries[key] = slice(start, size), shape
            self.decisions = self.decisions if key in self.grids else size
        # Whether anything is decided after the first choice, or after chance has moved.
        self.later = self.decisions > (len(self.base.options) > 1)
        # Under limited recall, the best choices cannot be found one decision at a time.
        self.forgetful: bool = getattr(problem, "limited", False) and self.decisions > 1
        self._capacities: dict[frozenset[str], int] = {}

    @cached_property
    def bends(self) -> Bends:
        return Bends(self.problem)

    def capacity(self, values: Values) -> int:
        """How many cases fit in one fold-back when the names of `values` vary.

        Only the engine knows its arrays, so their size is measured on a few cases, then on more.
        """
        for names, capacity in self._capacities.items():
            if names >= values.keys():
                return capacity
        if few := self.one_by_one(values):
            self._capacities[frozenset(values)] = few
            return few
        capacity = _TRIALS[0]
        for most in _TRIALS:
            count = min(capacity, most)
            trial = {name: _first(value, count) for name, value in values.items()}
            taken = _peak_memory(partial(self.fold_at_once, trial, Chooser()))
            capacity = max(1, MEMORY * count // taken)
            if capacity >= CACHED or capacity <= most:
                break
        self._capacities[frozenset(values)] = capacity
        return capacity

    def one_by_one(self, values: Values) -> int | None:
        """The batch to take where each case needs a posterior, or a search, of its own."""
        if self.problem.engine != "statistical":
            return None
        from bayesdec_cli.decide.statistical.kinds import hook

        problem = cast("Statistical", self.problem)
        if problem.sampling or (problem.estimate and problem.estimate.form is None):
            return _SEARCHES
        if not problem.parameters.closure(problem.inputs) & values.keys():
            return None
        batched = hook("infer", problem, "infer_batch")
        mode = problem.estimate and problem.estimate.loss is None
        if batched and not mode and not (problem.test and problem.test.point):
            pair = {name: _first(value, 2) for name, value in values.items()}
            try:
                if batched(problem, problem.bind(pair)) is not None:
                    return None
            except ProblemError as error:
                raise self._blamed(pair, error) from None
        return self._posteriors

    @cached_property
    def _posteriors(self) -> int:
        """The memory that one posterior takes stands for its work, and is the same in every run."""
        taken = _peak_memory(partial(fold, self.problem, {}, self.given))
        return int(np.clip(2 ** int(math.log2(MEMORY / 8 / taken)), _SEARCHES, POSTERIORS))

    def check(self, values: Values) -> None:
        """Refuse more cases than can be solved one by one."""
        count = batch_size(values)
        if count > SLOW.most and (few := self.one_by_one(values)):
            limit = SLOW if few <= _SEARCHES else ONE_BY_ONE
            limit.check(count, self.problem.place, "use fewer draws or points")

    def chunks(self, values: Values, what: str = "Folding back") -> Iterator[slice]:
        self.check(values)
        # Once it has freed a block this large, glibc keeps one chunk's memory for the next.
        np.empty(_KEPT, dtype=np.uint8)
        count = batch_size(values)
        return track(
            even_parts(count, min(self.capacity(values), CACHED) if count > 1 else 1), what
        )

    def fold(self, values: Values, chooser: Callable[[], Chooser] = Chooser) -> Folded:
        return filled(self.folds(values, chooser), batch_size(values))

    def folds(self, values: Values, chooser: Callable[[], Chooser] = Chooser) -> Iterator[Folded]:
        """A fold-back for each chunk of the cases."""
        return (self.fold_at_once(cases(values, part), chooser()) for part in self.chunks(values))

    def follow(self, values: Values, policies: Array) -> Folded:
        """Fold back with each case held to its column of `policies`, or all to the only one."""
        if policies.shape[1] == 1:
            return self.fold(values, partial(Chooser, self.policy(policies)))
        return joined(
            [
                self.fold_at_once(cases(values, part), Chooser(self.policy(policies[:, part])))
                for part in self.chunks(values)
            ]
        )

    def optimise(
        self, values: Values, chooser: Callable[[], Chooser] = Chooser
    ) -> tuple[Folded, Array]:
        """The fold-back, and each case's policy."""
        folds, policies = [], []
        for part in self.chunks(values):
            folds.append(self.fold_at_once(cases(values, part), deciding := chooser()))
            policies.append(self.columns(deciding.made, part.stop - part.start))
        return joined(folds), np.concatenate(policies, axis=1)

    def columns(self, policy: Policy, count: int) -> Array:
        rows = [
            np.broadcast_to(policy[key], (*shape, count)).reshape(-1, count)
            for key, (_, shape) in self.entries.items()
        ]
        return np.concatenate(rows) if rows else np.zeros((0, count), dtype=np.int8)

    def policy(self, columns: Array) -> Policy:
        choices = columns[: self.decisions].astype(int) if self.grids else columns
        return {
            key: (columns if key in self.grids else choices)[rows].reshape(*shape, columns.shape[1])
            for key, (rows, shape) in self.entries.items()
        }

    def steps(self, policy: Array, at: Mapping[str, float], rows: int) -> tuple[list[Step], bool]:
        """The first `rows` decisions that a policy [entry] reaches `at` some values; is it all?"""
        if self.problem.engine == "statistical" or not self.decisions:
            return [], True
        problem = replace(self.problem, parameters=self.problem.parameters.set(at))
        request = Request(self.given, rows, follow=self.policy(policy[:, None]))
        solution = cast(Solution, solve(problem, request))
        return solution.policy, solution.policy_complete

    def fold_at_once(self, values: Values, chooser: Chooser) -> Folded:
        try:
            folded = fold(self.problem, values, self.given, chooser)
        except ProblemError as error:
            raise self._blamed(values, error) from None
        if self.base.quantities is None:
            return folded
        # A mean may exist for some values only; every batch reports those of the base case.
        found, absent = folded.quantities or {}, np.full(len(folded.loss), np.nan)
        return folded._replace(quantities={q: found.get(q, absent) for q in self.base.quantities})

    def _blamed(self, values: Values, error: ProblemError) -> ProblemError:
        """The error of the first case that fails, naming the values that were tried there."""
        while (count := batch_size(values)) > 1:
            for half in (slice(count // 2), slice(count // 2, count)):
                try:
                    fold(self.problem, cases(values, half), self.given)
                except ProblemError as narrower:
                    values, error = cases(values, half), narrower
                    break
            else:
                return error
        tried = [
            f"{name} = {np.asarray(value).item():.7g}"
            for name, value in values.items()
            if value != self.base_values.get(name)
        ]
        for at, fault in enumerate(error.faults):
            if unnamed := [text for text in tried if text not in fault.message]:
                shown = ", ".join(unnamed[:8]) + (", ..." if unnamed[8:] else "")
                error.faults[at] = fault._replace(message=f"{fault.message} (at {shown})")
        return error


def even_parts(count: int, most: int) -> list[slice]:
    parts = -(-count // most)
    return [slice(count * at // parts, count * (at + 1) // parts) for at in range(parts)]


def cases(values: Values, which: slice | Array) -> Values:
    return {
        name: value[which] if isinstance(value, np.ndarray) else value
        for name, value in values.items()
    }


def taken(folded: Folded, which: slice | Array) -> Folded:
    """The fold-back of some of its cases."""
    return _each([folded], lambda arrays: arrays[0][..., which])


def joined(folds: Sequence[Folded]) -> Folded:
    return folds[0] if len(folds) == 1 else _each(folds, partial(np.concatenate, axis=-1))


def filled(folds: Iterable[Folded], count: int) -> Folded:
    """`joined`, for `count` cases in all, without holding the parts beside the whole."""
    whole, at = None, 0
    for folded in folds:
        if len(folded.choice) == count:
            return folded
        whole = whole or _each([folded], lambda a: np.empty((*a[0].shape[:-1], count), a[0].dtype))
        part = slice(at, at := at + len(folded.choice))
        _each([taken(whole, part), folded], lambda pair: np.copyto(*pair))
    assert whole is not None
    return whole


def _each(folds: Sequence[Folded], combine: Callable[[Any], Array | None]) -> Folded:
    """One fold-back from several, array by array."""

    def field(found: Sequence[Any]) -> Any:
        if isinstance(found[0], Mapping):
            return {path: combine([one[path] for one in found]) for path in found[0]}
        return combine(found) if isinstance(found[0], np.ndarray) else found[0]

    return Folded(*map(field, zip(*folds, strict=True)))


def nested(by_path: Mapping[str, object]) -> dict[str, Any]:
    """`{"test.p_h0": x}` as `{"test": {"p_h0": x}}`. An unknown's name may hold a point itself."""
    tree: dict[str, Any] = {}
    for path, value in by_path.items():
        head, _, rest = path.partition(".")
        *parents, last = filter(None, [head, *rest.rpartition(".")[::2]])
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value
    return tree


def _first(value: Value, count: int) -> Array:
    return np.resize(np.ravel(value)[:count], count)


def _peak_memory(work: Callable[[], object]) -> int:
    watched = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        work()
        return max(1, tracemalloc.get_traced_memory()[1] - before)
    finally:
        if not watched:
            tracemalloc.stop()
