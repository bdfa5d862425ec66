"""A table: states, actions, losses, and experiments that are independent given the state.

This is the statistical decision problem of Wald (1950) with everything finite. An experiment's
outcomes are listed in the file, or are the counts that a discrete distribution can give.
`DecisionTable` holds the numbers as written, and its `bind` evaluates them for a batch of cases.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, batch_size, stack
from bayesdec_cli.core.errors import Faults, Limit, LimitError, Place, ProblemError
from bayesdec_cli.core.expression import Number, evaluate, failing_case
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.problem import Problem

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula

RULE_DEPTH = Limit("experiments in a row in a written rule", 100)
OUTCOMES = Limit("outcomes of a distribution in a table", 1_000_000)
# Counts without an end share one last outcome, which is this unlikely in every state.
_NEGLECTED = 1e-12
# With more probability than this outside a distribution's listed outcomes, some are missing.
_MISSED = 1e-6
# Beyond these, sums of amounts would overflow, and probabilities lose their digits.
_LARGEST, _SMALLEST = 1e290, 1e-290


class Likelihood(Protocol):
    def bind(self, values: Values) -> Array:
        """P(outcome | one state), as [outcome, batch]."""


class CountOutcomes(NamedTuple):
    """The whole numbers from `low` to `high`; if `endless`, the last stands for all beyond."""

    formula: "Formula"
    low: int
    high: int
    endless: bool

    @property
    def names(self) -> Names:
        names = list(self.formula.parts) or [str(x) for x in range(self.low, self.high + 1)]
        if self.endless:
            names[-1] += " or more"
        return Names("outcome", names)

    def joined(self, other: "CountOutcomes") -> "CountOutcomes":
        low, high = min(self.low, other.low), max(self.high, other.high)
        OUTCOMES.check(high - low + 1, self.formula.place)
        return CountOutcomes(self.formula, low, high, self.endless or other.endless)

    def bind(self, values: Values) -> Array:
        distribution = self.formula.bind(values)
        p = distribution.pdf(np.arange(self.low, self.high + 1.0)[:, None])
        missed = np.abs(1 - p.sum(axis=0)) > _MISSED
        if missed.any():
            case = failing_case(missed, self.formula.names, values)
            message = f"'{self.formula.text}' has outcomes beyond those of the base case{case}"
            hint = "make the base case the one with the most outcomes"
            raise ProblemError(message, self.formula.place, hint)
        if self.endless:
            p[-1] = distribution.sf(self.high - 1)
        return np.asarray(p / p.sum(axis=0))


def outcomes_of(formula: "Formula", cases: Iterable[Values]) -> CountOutcomes:
    """Those that the distribution can give in some case."""
    distributions = [formula.bind(values) for values in cases]
    low = min(np.min(d.support[0]) for d in distributions)
    high = max(np.max(d.support[1]) for d in distributions)
    endless = bool(np.isinf(high))
    if endless:
        high = max(np.max(d.quantile(_NEGLECTED, upper=True)) for d in distributions) + 1
    OUTCOMES.check(high - low + 1, formula.place)
    return CountOutcomes(formula, int(low), int(high), endless)


class Experiment(NamedTuple):
    """`likelihood` has a row for each state; each is `counts`, where a distribution gives them."""

    name: str
    outcomes: Names
    likelihood: Sequence[Likelihood]
    cost: Number
    max_repeats: int
    required: bool
    place: Place
    counts: CountOutcomes | None = None

    def bind(self, in_state: Sequence[Values]) -> Array:
        """The likelihood, as [outcome, state, batch]."""
        faults, rows = Faults(), []
        for row, values in zip(self.likelihood, in_state, strict=True):
            with faults:
                rows.append(row.bind(values))
        faults.check()
        return np.stack(np.broadcast_arrays(*rows), axis=1)

    def logs(self, likelihood: Array, in_state: Sequence[Values]) -> Array:
        """Far in a distribution's tail a chance rounds to zero, but its outcome is possible."""
        with np.errstate(divide="ignore"):
            logs: Array = np.log(likelihood)
        if self.counts is not None:
            outcomes = self.counts.low + np.arange(len(logs), dtype=float)[:, None]
            for state, values in enumerate(in_state):
                if (lost := likelihood[:, state] < _SMALLEST).any():
                    exact = self.counts.formula.bind(values).logpdf(outcomes)
                    np.copyto(logs[:, state], exact, where=lost)
        return logs


class Rule(NamedTuple):
    """Take `action`, or run `experiment` and then follow the rule for its outcome.

    All are indices. An outcome that is impossible in every state may have no rule.
    """

    action: int | None = None
    experiment: int | None = None
    then: Mapping[int, "Rule"] = {}
    place: Place | None = None


class BoundTable(NamedTuple):
    """A table's numbers; each batch axis has length one where nothing varies.

    `prior` is [state, batch], `loss` [action, state, batch], each of `likelihoods` and of their
    `logs` [outcome, state, batch], and `costs` [experiment, batch]. `values` are the parameters'.
    """

    prior: Array | None
    loss: Array
    likelihoods: list[Array]
    logs: list[Array]
    costs: Array
    values: Values


class Ending(NamedTuple):
    """One way for a rule to end; `spent` is [batch], and `likelihood` [state, batch]."""

    action: int
    spent: Array
    likelihood: Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DecisionTable(Problem):
    """`amounts` is by action and then state, in the file's sign.

    `state_values` are the named numbers that each state carries.
    """

    kind = "table"

    states: Names
    actions: Names
    prior: ProbabilityRow | None
    amounts: Sequence[Sequence[Number]]
    experiments: Sequence[Experiment] = ()
    max_experiments: int = 1
    rules: Mapping[str, Rule] = field(default_factory=dict)
    state_values: Sequence[Mapping[str, Number]] = ()

    def values_by_state(self, fixed: Values) -> Sequence[Values]:
        """The parameters, with the values that each state carries."""
        values = self.parameters.resolve(fixed)
        return [
            self.parameters.resolve(values | {n: evaluate(v, values) for n, v in carried.items()})
            for carried in self.state_values
        ] or [values] * len(self.states)

    @cached_property
    def _constants(self) -> list[Array | None]:
        """Each likelihood that is all plain numbers, which a sweep need not read again."""
        tables = (
            [
                row.plain() if isinstance(row, ProbabilityRow) else None
                for row in experiment.likelihood
            ]
            for experiment in self.experiments
        )
        return [None if None in rows else np.array(rows).T[..., None] for rows in tables]

    def bind(self, fixed: Values) -> BoundTable:
        values = self.parameters.resolve(fixed)
        in_state = self.values_by_state(values)
        faults = Faults()
        prior = None
        with faults:
            prior = None if self.prior is None else self.prior.bind(values)
        cells: list[Value] = []
        for amounts in self.amounts:
            with faults:
                cells += map(evaluate, amounts, in_state)
        likelihoods: list[Array] = []
        costs: list[Value] = []
        for experiment, constant in zip(self.experiments, self._constants, strict=True):
            with faults:
                costs.append(evaluate(experiment.cost, values))
            with faults:
                likelihoods.append(experiment.bind(in_state) if constant is None else constant)
        faults.check()
        bound = BoundTable(
            prior,
            self.sign * stack(cells).reshape(len(self.actions), len(self.states), -1),
            likelihoods,
            [e.logs(p, in_state) for e, p in zip(self.experiments, likelihoods, strict=True)],
            stack(costs),
            values,
        )
        if max(np.abs(bound.loss).max(), np.abs(bound.costs).max(initial=0)) > _LARGEST:
            message = "amounts beyond 1e290 would overflow when they are added up"
            raise ProblemError(message, self.place, "write them in a larger unit")
        for rule in self.rules.values():
            with faults:
                list(self.endings(rule, bound))
        faults.check()
        return bound

    def endings(self, rule: Rule, bound: BoundTable) -> Iterator[Ending]:
        """Every path of `rule` that some state allows."""
        paths = [(rule, np.zeros(1), np.ones((len(self.states), 1)), np.ones((1, 1), dtype=bool))]
        while paths:
            rule, spent, likelihood, possible = paths.pop()
            if (at := rule.experiment) is None:
                assert rule.action is not None
                yield Ending(rule.action, spent, likelihood)
                continue
            for outcome, states in enumerate(possible & (bound.logs[at] > -np.inf)):
                if outcome in rule.then:
                    chance = likelihood * bound.likelihoods[at][outcome]
                    paths.append((rule.then[outcome], spent + bound.costs[at], chance, states))
                elif states.any():
                    name = self.experiments[at].outcomes[outcome]
                    raise ProblemError(f"the rule has no action for '{name}'", rule.place)


def covering(problem: Problem, cases: Values) -> Problem:
    """The problem, with every outcome that its experiments can give in some of `cases`.

    The outcomes of `binomial(n, t)` or `poisson(rate)` depend on parameters, and the policies of
    one analysis must share them. So whoever sets or varies parameters widens them first, to a
    batch of the values that it will try.
    """
    if not isinstance(problem, DecisionTable):
        return problem
    experiments, rules = list(problem.experiments), problem.rules
    for at, experiment in enumerate(experiments):
        if (old := experiment.counts) and (new := _widened(old, problem, cases)) != old:
            rows = [new] * len(problem.states)
            experiments[at] = experiment._replace(outcomes=new.names, likelihood=rows, counts=new)
            rules = {name: _renumbered(rule, at, old, new) for name, rule in rules.items()}
    same = all(a is b for a, b in zip(experiments, problem.experiments, strict=True))
    return problem if same else replace(problem, experiments=experiments, rules=rules)


def _widened(outcomes: CountOutcomes, table: DecisionTable, cases: Values) -> CountOutcomes:
    """An impossible case has no outcomes; it is reported by the analysis that meets it."""
    try:
        return outcomes.joined(outcomes_of(outcomes.formula, table.values_by_state(cases)))
    except LimitError:
        raise
    except ProblemError:
        if (count := batch_size(cases)) == 1:
            return outcomes
    for half in (slice(count // 2), slice(count // 2, count)):
        part = {name: np.broadcast_to(value, count)[half] for name, value in cases.items()}
        outcomes = _widened(outcomes, table, part)
    return outcomes


def _renumbered(rule: Rule, experiment: int, old: CountOutcomes, new: CountOutcomes) -> Rule:
    """A rule for the `new` outcomes of an experiment, which were the `old` ones."""
    then = {at: _renumbered(after, experiment, old, new) for at, after in rule.then.items()}
    if rule.experiment == experiment:
        counts = range(new.low, new.high + 1)
        were = ((min(x, old.high) if old.endless else x) - old.low for x in counts)
        then = {at: then[was] for at, was in enumerate(were) if was in then}
    return rule._replace(then=then)
