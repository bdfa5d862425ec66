"""Values of the uncertain parameters: from their joint distribution, and given the evidence.

`JointSampler` goes through the parameters in order (ancestral sampling), so a distribution may name
another parameter that has one. It gives random draws, or the quantiles at given normal scores.
Correlated parameters are the quantiles at scores that are first mixed (see `model.correlation`).
The columns of a ready sample go together, a row at a time, and each row is used equally often.

Some values may be impossible, such as one that makes a probability 1.2. `ValidityScreen` counts and
drops those, which truncates the joint distribution to where the model holds. A case in which the
evidence cannot happen is no fault of the model: it has a likelihood of 0.

`draw` conditions on data and `--given` by rejection sampling. A draw is kept with a probability in
proportion to its likelihood, so those that are kept are independent and equally likely.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import ONE_BY_ONE, Evaluator
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import Fault, LimitError, ProblemError
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Beta
from bayesdec_cli.distributions.formula import Formula, SampleColumn
from bayesdec_cli.distributions.parts import Dirichlet
from bayesdec_cli.model.correlation import connected
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.correlation_matrices import square_root
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.model import (
    SEED,
    CannotHappen,
    Evaluation,
    Model,
    cases,
    filled,
    joined,
    taken,
)

# Leaving out more than this share would make it another distribution than the one written.
MOST_IMPOSSIBLE = 0.01
# This many failures give their share to about an eighth, so a slow search for more may stop.
_ENOUGH_FAILURES = 64
# A model is given the outcomes that so many draws can have.
_COVERING_DRAWS = 2**13
# Rejection sampling tries at most so many times the draws that were asked for.
_MOST_ROUNDS = 100

_KEEP_IN_RANGE = (
    "give it a distribution that stays in range (beta suits a probability, and gamma or lognormal "
    "a cost), or bound it with min() or max()"
)


class JointSampler:
    """The joint distribution of the parameters.

    `parts_by_name` has the parameters of each thing that has a distribution: a Dirichlet or a
    multi_normal has one for each part. A Dirichlet is drawn at once, and any other part by itself.
    `ready` has the columns of a ready sample, which has so many `rows`.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.formulas: dict[str, Formula] = {}
        self.parts_by_name: dict[str, list[str]] = {}
        self._drawn_as: dict[str, list[str]] = {}
        self.ready: dict[str, Array] = {}
        for name, parameter in parameters.declared.items():
            if isinstance(column := parameter.distribution, SampleColumn):
                self.formulas[name], self.parts_by_name[name] = column, [name]
                self.ready[name] = column.rows
            elif parameter.distribution is not None:
                self.formulas[name] = parameter.distribution
                unit = name if parameter.part is None else name.partition(".")[0]
                self._drawn_as.setdefault(unit, []).append(name)
                self.parts_by_name.setdefault(parameter.vector or unit, []).append(name)
        self.rows = batch_size(self.ready) if self.ready else 0
        # A distribution that names its own parameter means the base value.
        self._needs = {
            name: (p.distribution.names if p.distribution else p.needs) - {name}
            for name, p in parameters.declared.items()
        }
        self._copula_of = {name: one for one in parameters.copulas for name in one.names}
        for copula in parameters.copulas:
            needs = copula.needs
            self._needs |= {name: self._needs[name] | needs for name in copula.names}

    @cached_property
    def blocks(self) -> list[set[str]]:
        """The uncertain parameters, in sets that are independent if `marginals` are to be had."""
        closure, uncertain = self.parameters.closure, self.formulas.keys()
        linked = ([*one.names, *closure(one.needs) & uncertain] for one in self.parameters.copulas)
        return connected([*self._drawn_as.values(), *linked, *filter(None, [[*self.ready]])])

    @cached_property
    def _order(self) -> tuple[str, ...]:
        return self.parameters.ordered(self._needs, "drawn from")

    @cached_property
    def axes(self) -> list[str]:
        """What each score of a point belongs to. A Dirichlet's last part needs none.

        Nor does a ready sample, whose rows are not found from scores.
        """
        unit_of = {name: unit for unit, names in self._drawn_as.items() for name in names}
        units = dict.fromkeys(unit_of[name] for name in self._order if name in unit_of)
        return [unit for unit in units for _ in range(max(len(self._drawn_as[unit]) - 1, 1))]

    def behind(self, names: Collection[str]) -> "JointSampler":
        """A sampler of only those parameters from which `names` are drawn or derived."""
        kept, before = set(names), 0
        while len(kept) > before:
            before = len(kept)
            for name in reversed(self._order):
                if name in kept:
                    kept |= self._needs[name]
            kept.update(*(block for block in self.blocks if not kept.isdisjoint(block)))
        declared = self.parameters.declared
        return JointSampler(Parameters({n: p for n, p in declared.items() if n in kept}))

    def marginals(self) -> dict[str, tuple[float, float]] | None:
        """Each parameter's mean and sd; None unless the `blocks` are independent and proper."""
        if self.ready:
            return None
        values, found = self.parameters.resolve(), {}
        for name, formula in self.formulas.items():
            named = self.parameters.closure(formula.names - {name})
            if named & self.formulas.keys() or not formula.proper:
                return None
            law, part = formula.bind(values), self.parameters.declared[name].part
            mean, sd = (float(x if part is None else x[part]) for x in (law.mean, law.sd))
            found[name] = mean, sd
        return found

    def count(self, draws: int | Literal["all"]) -> int:
        """How many draws to take. More than its rows would add nothing to a ready sample alone."""
        if draws != "all":
            return min(draws, self.rows) if self.ready and not self.axes else draws
        if not self.ready:
            hint = "give a number, as in --draws 10000, or name a sample under 'draws'"
            raise ProblemError("--draws all needs a ready sample", hint=hint)
        return self.rows

    def _rows(self, count: int, seed: list[int]) -> Array:
        """The sample's rows in their order, if each is wanted once; else shuffled, in rounds."""
        if count == self.rows or not self.ready:
            return np.arange(self.rows)
        rng = np.random.default_rng([*seed, len(self.parameters.declared) + 1])
        rounds = np.tile(np.arange(self.rows), (-(-count // self.rows), 1))
        return rng.permuted(rounds, axis=1).ravel()[:count]

    def draw(self, count: int, seed: list[int]) -> dict[str, Array]:
        """Each has a random stream of its own, so that fixing one leaves the others' draws."""
        streams = {name: at for at, name in enumerate(self.parameters.declared)}

        def rng(name: str) -> np.random.Generator:
            return np.random.default_rng([*seed, streams[name]])

        return self._ancestral(
            lambda name, law: law.draw(rng(name), count),
            lambda name: rng(name).standard_normal(count),
            self._rows(count, seed),
        )

    def at_scores(self, scores: Array) -> dict[str, Array]:
        """The quantiles at standard normal `scores` [dimension, point]."""
        first = {name: self.axes.index(u) for u, names in self._drawn_as.items() for name in names}
        return self._ancestral(
            lambda name, law: _quantiles(law, iter(scores[first[name] :])),
            lambda name: scores[first[name]],
            self._rows(scores.shape[-1], [SEED]),
        )

    def covered(self, model: Model[Problem]) -> Model[Problem]:
        """`model`, with the outcomes that its experiments give in all but the rarest draws."""
        if model.outcome_inputs.isdisjoint(self.formulas):
            return model
        return model.covering(self.draw(_COVERING_DRAWS, [SEED]))

    def _ancestral(
        self, take: Callable[[str, Distribution], Array], score: Callable[[str], Array], rows: Array
    ) -> dict[str, Array]:
        """`take` gives a parameter's values, or `score` its unmixed scores if it is correlated.

        `rows` are those of the ready sample.
        """
        declared, values = self.parameters.declared, self.parameters.resolve()
        parts = {name: names for names in self._drawn_as.values() for name in names}
        drawn = {name: column[rows] for name, column in self.ready.items()}
        values |= drawn
        mixed: dict[str, Array] = {}
        for name in self._order:
            formula = self.formulas.get(name)
            if formula is None and name in values:
                # One that is not defined at some draw is found when that draw is solved.
                values[name] = _unchecked(declared[name].value, values)
            elif formula is not None and name not in drawn:
                if not formula.proper:
                    raise ProblemError(f"'{formula.text}' cannot be drawn from", formula.place)
                law = formula.bind(values)
                if (copula := self._copula_of.get(name)) and name not in mixed:
                    z = _mixed(copula.matrix(values), np.array([*map(score, copula.names)]))
                    mixed |= dict(zip(copula.names, z, strict=True))
                found = law.at_score(mixed.pop(name))[0] if copula else take(name, law)
                for member in parts[name]:
                    part = declared[member].part
                    values[member] = drawn[member] = found if part is None else found[part]
        return {name: drawn[name] for name in (*parts, *self.ready)}


def _mixed(correlations: Array, scores: Array) -> Array:
    """Independent `scores` [name, case], made to have these `correlations` [..., name, name]."""
    root = square_root(correlations)
    return np.asarray(root @ scores if root.ndim == 2 else np.einsum("cij,jc->ic", root, scores))


def _unchecked(number: Number | None, values: Values) -> Value:
    assert number is not None
    return number.unchecked(values) if isinstance(number, Expression) else number


def _quantiles(distribution: Distribution, scores: Iterator[Array]) -> Array:
    if not isinstance(distribution, Dirichlet):
        return distribution.at_score(next(scores))[0]
    # Stick breaking: each part is a beta share of what the earlier ones leave.
    counts, parts = distribution.weights, []
    left: Value = 1.0
    for at in range(len(counts) - 1):
        own, later = counts[at], counts[at + 1 :].sum(axis=0)
        both = (own > 0) & (later > 0)
        beta = Beta(np.where(both, own, 1.0), np.where(both, later, 1.0))
        share = np.where(both, beta.at_score(next(scores))[0], own > 0)
        parts.append(left * share)
        left = left * (1 - share)
    return np.stack([*parts, left])


class ValidityScreen:
    """Folds `values` back, with the base case written over each case that fails.

    Afterwards `impossible` and `ruled_out` (by the evidence) mark those cases.
    """

    def __init__(
        self, evaluator: Evaluator, values: dict[str, Array], weights: Array | None = None
    ) -> None:
        self._evaluator, self._values = evaluator, values
        count = batch_size(values)
        self._weights = np.broadcast_to(1.0, count) if weights is None else weights
        self.impossible = np.zeros(count, dtype=bool)
        self.ruled_out = np.zeros(count, dtype=bool)
        self._fault: Fault | None = None
        self._interpolated = np.zeros(count, dtype=bool)

    @property
    def share(self) -> float:
        """The probability of the impossible cases."""
        return float(self._weights[self.impossible].sum() / self._weights.sum())

    def fold(self, follow: Policy | None = None) -> Evaluation:
        """Each case takes its own best choices, apart from those to `follow`."""
        found = None
        if follow is None and self._evaluator.model.infers:
            from bayesdec_cli.analyses.interpolation import interpolated

            found = interpolated(self._evaluator, self._values)
        if found is None:
            folded = filled(self._chunks(None, follow), len(self.impossible))
        else:
            self._interpolated, folded = found
            if len(left := np.flatnonzero(~self._interpolated)):
                order = np.arange(len(self.impossible))
                order[left] = len(order) + np.arange(len(left))
                folded = taken(joined([folded, *self._chunks(left, follow)]), order)
        if self.share > MOST_IMPOSSIBLE:
            raise self._too_many(self.share)
        return folded

    def log_likelihood(self, folded: Evaluation) -> Array:
        """Of each case of the whole fold-back; minus infinity for those that failed."""
        logs = 0.0 if folded.log_evidence is None else folded.log_evidence
        return np.where(self.impossible | self.ruled_out, -np.inf, logs)

    def _chunks(self, some: Array | None, follow: Policy | None) -> Iterator[Evaluation]:
        """The fold-backs of `some` cases, or of all."""
        evaluator, values = self._evaluator, self._values
        # The size of a chunk is measured on the base case, which is possible.
        evaluator.capacity(evaluator.at_base(values))
        for part in evaluator.chunks(values if some is None else cases(values, some)):
            which = part if some is None else some[part]
            try:
                yield evaluator.fold_at_once(cases(values, which), Chooser(follow))
            except LimitError:
                raise
            except ProblemError:
                self._leave_out_faults(np.r_[which], follow)
                yield evaluator.fold_at_once(cases(values, which), Chooser(follow))

    def _leave_out_faults(self, which: Array, follow: Policy | None) -> None:
        """A fault says which cases have it, or else they are found by bisection."""
        while error := _fault_in(self._evaluator, cases(self._values, which), follow):
            known = self.impossible[which] | self.ruled_out[which]
            if (failed := _marked(error, len(which)) & ~known).any():
                self._leave_out(which[failed], error)
                continue
            if len(which) > 1 and not known.all():
                first, second = np.split(which, [len(which) // 2])
                self._leave_out_faults(first, follow)
                self._give_up_early(second[0])
                self._leave_out_faults(second, follow)
            if (self.impossible[which] | self.ruled_out[which]).sum() == known.sum():
                raise error
            return

    def _leave_out(self, which: Array, error: ProblemError) -> None:
        if isinstance(error, CannotHappen):
            self.ruled_out[which] = True
        else:
            self.impossible[which] = True
            self._fault = self._fault or error.faults[0]
        for name, column in self._values.items():
            column[which] = self._evaluator.base_values[name]

    def _give_up_early(self, next_case: int) -> None:
        seen = self._interpolated.copy()
        seen[:next_case] = True
        failed, weights = self.impossible[seen], self._weights[seen]
        share = weights[failed].sum() / weights.sum()
        if np.count_nonzero(failed) >= _ENOUGH_FAILURES and share > 2 * MOST_IMPOSSIBLE:
            raise self._too_many(share)

    def _too_many(self, share: float) -> ProblemError:
        assert self._fault is not None
        message = (
            f"{100 * share:.3g}% of the draws are impossible, and only {MOST_IMPOSSIBLE:.0%} "
            f"may be left out: {self._fault.message}"
        )
        return ProblemError(message, self._fault.place, _KEEP_IN_RANGE)


def _fault_in(evaluator: Evaluator, values: Values, follow: Policy | None) -> ProblemError | None:
    try:
        evaluator.model.evaluate(values, Chooser(follow))
    except LimitError:
        raise
    except ProblemError as error:
        return error
    return None


def _marked(error: ProblemError, count: int) -> Array:
    failed = np.full(count, count == 1)
    for marks in error.cases:
        if np.shape(marks)[-1:] == (count,):
            failed |= marks.reshape(-1, count).any(axis=0)
    return failed


class SolvedDraws(NamedTuple):
    """`free` has each draw's own best policy. `left_out` of those `tried` were impossible."""

    values: dict[str, Array]
    free: Evaluation
    tried: int
    left_out: int


def draw(evaluator: Evaluator, sampler: JointSampler, count: int, seed: int) -> SolvedDraws:
    """Independent draws given the evidence, each solved by one who knows it.

    There are fewer than `count` where some are impossible, or the evidence is very telling.
    """
    updated = evaluator.base.log_evidence is not None
    values = sampler.draw(count, [seed, 0] if updated else [seed])
    rounds = _MOST_ROUNDS if updated else 1
    if updated and evaluator.one_by_one(evaluator.at_base(values)):
        rounds = min(rounds, max(ONE_BY_ONE.most // count, 1))
    kept: SolvedDraws | None = None
    # A draw is kept while its key exceeds the greatest likelihood seen, which can only rise.
    keys, top = np.zeros(0), -np.inf
    for round_ in range(rounds):
        values = sampler.draw(count, [seed, round_]) if round_ else values
        screen = ValidityScreen(evaluator, values)
        free = screen.fold()
        found = SolvedDraws(values, free, count, int(screen.impossible.sum()))
        if not (updated or found.left_out):
            return found
        logs = screen.log_likelihood(free)
        top = max(top, logs.max())
        rng = np.random.default_rng([seed, round_, len(sampler.parameters.declared)])
        keys = np.concatenate([keys, logs + rng.exponential(1, count)])
        kept = _some(_both(kept, found) if kept else found, keep := keys > top)
        if len(keys := keys[keep]) >= count:
            break
    if kept is None or len(keys) < 2:
        raise ProblemError("the evidence rules out nearly every draw", hint="raise --draws")
    return _some(kept, slice(count))


def _both(one: SolvedDraws, other: SolvedDraws) -> SolvedDraws:
    values = {name: np.concatenate([x, other.values[name]]) for name, x in one.values.items()}
    free = joined([one.free, other.free]) if len(one.free.loss) else other.free
    return SolvedDraws(values, free, one.tried + other.tried, one.left_out + other.left_out)


def _some(draws: SolvedDraws, which: Array | slice) -> SolvedDraws:
    values = {name: x[which] for name, x in draws.values.items()}
    return draws._replace(values=values, free=taken(draws.free, which))
