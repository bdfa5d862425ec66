"""Solving a model for any number of cases, in chunks that bound the memory used.

A *case* is one set of values of the parameters, and a *fold-back* solves a batch of them at once by
backward induction. Every analysis that varies parameters goes through `Evaluator`.

Here a policy is a column of numbers: the option taken at each decision of the problem, reachable
or not. So many policies make a matrix, [entry, case], and each case may follow its own.
"""

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from bayesdec_cli.analyses.nonlinearity import NonlinearFormulas
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.choice import Chooser, Decision, Policy
from bayesdec_cli.policy.model import Evaluation, Model, Request, cases, even_parts, filled, joined
from bayesdec_cli.policy.solution import Solution, Step

NUMBERS = Limit("draws or points, times the parameters and options", 50_000_000)
ONE_BY_ONE = Limit("draws or points that each need a posterior or a search of their own", 20_000)

# The most memory that one fold-back may take, and the batch beyond which it leaves the cache.
MEMORY = 2**27
CACHED = 2**14
# Few cases can be afforded where each is solved by itself, but many may follow one sampling plan.
FEW, _PLANNED = 32, 4096
# A fold holds several arrays of the size that it reports: scores, sizes, weights and spares.
_BYTES_A_CELL = 40
# For a kind that reports none: about the nodes of one integral over a posterior.
_USUAL_CELLS = 2**10
# The share of a result that the rounding of a fold-back may reach.
_ROUNDING = 1e-12

# Who chooses for each chunk of the cases.
Choosers: TypeAlias = Callable[[slice], Chooser]


def _free(part: slice) -> Chooser:
    return Chooser()


class Evaluator:
    """A model, ready to be folded back at many values.

    Attributes
    ----------
    base, base_values
        The base case's fold-back, and its parameters.
    grids
        The numbers in its policy: where a continuous outcome is cut, or what a plan was made for.
    entries
        For each key of a policy, its rows in a column, and their shape. The first `decisions` rows
        are choices, and the rest are `grids`.
    discrete : [entry]
        The choices that are not made anew at each point of a continuous outcome.
    later
        Whether anything is decided after the first choice, or after chance has moved, or after
        seeing which options are open.
    sequential
        Whether a policy is more than its first choice: it has `later` choices, or `grids`.
    error
        The most by which points for continuous nodes may leave any case so far off.
    """

    def __init__(self, model: Model[Problem]) -> None:
        self.model, self.problem = model, model.problem
        self.base, made = model.at_base_case
        self.base_values = self.problem.parameters.resolve()
        self.grids = made.numbers
        self.entries: dict[Hashable, tuple[slice, tuple[int, ...]]] = {}
        self.decisions = size = 0
        for key in sorted(made, key=self.grids.__contains__):
            shape = made[key].shape[:-1]
            start, size = size, size + math.prod(shape)
            self.entries[key] = slice(start, size), shape
            self.decisions = self.decisions if key in self.grids else size
        sizes = {len(grid) for grid in self.grids.values() if not model.plans_sample}
        self.discrete = np.zeros(size, dtype=bool)
        for key, (rows, shape) in self.entries.items():
            gradual = (
                math.prod(shape) > 1 if model.finds_thresholds else not sizes.isdisjoint(shape)
            )
            self.discrete[rows] = key not in self.grids and not gradual
        self.later = self.decisions > (len(self.base.options) > 1) or model.decides_again
        self.sequential = self.later or bool(self.grids)
        self.limited_recall = model.limited_recall and self.decisions > 1
        self.error = 0.0 if self.base.error is None else float(self.base.error.item())
        self._one_by_one: dict[frozenset[str], bool] = {}

    @cached_property
    def nonlinear(self) -> NonlinearFormulas:
        return NonlinearFormulas(self.problem)

    def at_base(self, names: Iterable[str]) -> Values:
        """One case in which `names` count as varying, though they have their base values."""
        return {name: self.base_values[name] for name in names}

    def capacity(self, values: Values) -> int:
        """How many cases fit in one fold-back when the names of `values` vary."""
        if (names := frozenset(values)) not in self._one_by_one:
            self._one_by_one[names] = self.one_by_one(values)
        if self._one_by_one[names]:
            return FEW
        return max(1, MEMORY // (_BYTES_A_CELL * (self.base.cells or _USUAL_CELLS)))

    def one_by_one(self, values: Values) -> bool:
        """Whether cases that differ in `values` each need a posterior or search of their own."""
        pair = {name: np.resize(np.ravel(value)[:2], 2) for name, value in values.items()}
        try:
            return self.model.one_by_one(pair)
        except ProblemError as error:
            raise self._blamed(pair, error) from None

    def check(self, count: int, values: Values, hint: str) -> None:
        """Refuse too many cases like those of `values`, before any is made."""
        NUMBERS.check(count * (len(values) + len(self.base.options)), self.problem.place, hint)
        if count > ONE_BY_ONE.most and self.one_by_one(values):
            ONE_BY_ONE.check(count, self.problem.place, hint)

    def chunks(self, values: Values) -> Iterator[slice]:
        """The parts of a batch that are folded back at once."""
        count = batch_size(values)
        planned = self.model.plans_sample or count == 1
        most = _PLANNED if planned else min(self.capacity(values), CACHED)
        for part in track(even_parts(count, most), "Folding back"):
            # Posteriors and plans hold cycles, which the command line would leave uncollected.
            if part.start and self.model.infers:
                gc.collect(0)
            yield part

    def fold(self, values: Values, chooser: Choosers = _free) -> Evaluation:
        """Fold back any number of cases; by default, each takes its own best choices."""
        folds = (self.fold_at_once(cases(values, at), chooser(at)) for at in self.chunks(values))
        return filled(folds, batch_size(values))

    def follow(self, values: Values, policies: Array) -> Evaluation:
        """Fold back with each case held to its column of `policies`, or all to the only one."""
        if policies.shape[1] == 1:
            policy = self.policy(policies)
            return self.fold(values, lambda _: Chooser(policy))
        return self.fold(values, lambda part: Chooser(self.policy(policies[:, part])))

    def optimise(self, values: Values, chooser: Choosers = _free) -> tuple[Evaluation, Array]:
        """The fold-back, and each case's policy."""
        folds, policies = [], []
        for part in self.chunks(values):
            folds.append(self.fold_at_once(cases(values, part), deciding := chooser(part)))
            policies.append(self.columns(deciding.made, part.stop - part.start))
        return joined(folds), np.concatenate(policies, axis=1)

    def option_counts(self, values: Values) -> Array:
        """How many options each decision has, as [entry], from one case of `values`."""
        return self.optimise(values, lambda _: _OptionCounter())[1][: self.decisions, 0].astype(int)

    def columns(self, policy: Policy, count: int) -> Array:
        """The policies of `count` cases, as [entry, case]."""
        rows = [
            np.broadcast_to(policy[key], (*shape, count)).reshape(-1, count)
            for key, (_, shape) in self.entries.items()
        ]
        return np.concatenate(rows) if rows else np.zeros((0, count), dtype=np.int8)

    def policy(self, columns: Array) -> Policy:
        """The inverse of `columns`."""
        choices = columns[: self.decisions].astype(int) if self.grids else columns
        policy = Policy()
        for key, (rows, shape) in self.entries.items():
            own = (columns if key in self.grids else choices)[rows]
            policy[key] = own.reshape(*shape, columns.shape[1])
        return policy

    def steps(self, policy: Array, at: Mapping[str, float], rows: int) -> tuple[list[Step], bool]:
        """The first `rows` decisions that a policy [entry] reaches `at` some values; is it all?"""
        if self.model.infers or not self.decisions:
            return [], True
        model = self.model.at(at) if at else self.model
        request = Request(model.given, rows, follow=self.policy(policy[:, None]))
        solution = cast(Solution, model.solve(request))
        return solution.policy, solution.policy_complete

    def fold_at_once(self, values: Values, chooser: Chooser) -> Evaluation:
        """Fold back one chunk. A fault names the values that caused it."""
        try:
            folded = self.model.evaluate(values, chooser)
        except ProblemError as error:
            raise self._blamed(values, error) from None
        if folded.error is not None:
            self.error = max(self.error, float(folded.error.max()))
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
                    self.model.evaluate(cases(values, half), Chooser())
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


class _OptionCounter(Chooser):
    """Notes how many options each decision has, in place of the one that it takes."""

    def decide(self, decision: Decision) -> Array:
        choice = super().decide(decision)
        self.made[decision.key] = np.full_like(choice, len(decision.scores))
        return choice


def apart(low: float, high: float) -> bool:
    """By more than rounding."""
    return high - low > _ROUNDING * abs(high)


def by_option(folded: Evaluation, items: list[Any]) -> dict[str, Any]:
    """`items` under the names of the first options; none where no decision comes first."""
    return {name: item for name, item in zip(folded.options, items, strict=True) if name}
