"""A table: states, actions, losses, and experiments that are independent given the state.

This is the statistical decision problem of Wald (1950) with finitely many states and actions.
`DecisionTable` holds the numbers as written, and its `bind` evaluates them for a batch of cases.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, distinct, stack
from bayesdec_cli.core.errors import CELLS, Faults, Limit, LimitError, Place, ProblemError, each
from bayesdec_cli.core.expression import Expression, Number, evaluate, failing_case, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import plain_numbers
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.table.probabilities import (
    CountOutcomes,
    Likelihood,
    OutcomeChances,
    PriorFormula,
    Ranges,
    Readings,
    in_state,
    outcomes_of,
)
from bayesdec_cli.model.problem import Problem

RULE_DEPTH = Limit("experiments in a row in a written rule", 100)
# Beyond this, sums of amounts would overflow.
_LARGEST = 1e290
# In an experiment's payoff or loss, its outcome. No name of a file's own is spelt so.
OUTCOME = "the outcome"


class Payment(NamedTuple):
    """What a use of an experiment brings: one of `amounts` for each outcome, or one for all.

    `sign` is 1 for a loss, and -1 for a payoff.
    """

    amounts: Sequence[Number]
    sign: int
    place: Place


class Experiment(NamedTuple):
    name: str
    outcomes: Names
    likelihood: Likelihood
    cost: Number
    max_repeats: int
    required: bool
    place: Place
    payment: Payment | None = None

    @property
    def counts(self) -> CountOutcomes | None:
        return self.likelihood if isinstance(self.likelihood, CountOutcomes) else None

    @property
    def ranges(self) -> Ranges | None:
        return self.likelihood if isinstance(self.likelihood, Ranges) else None

    @property
    def numbers(self) -> Array | None:
        """The outcomes, if they are numbers."""
        if (counts := self.counts) and not counts.formula.parts:
            return np.arange(counts.low, counts.high + 1.0)
        plain = plain_numbers(list(self.outcomes))
        return np.array(plain) if plain else None

    def seeing(self, likelihood: CountOutcomes | Ranges | Readings) -> "Experiment":
        return self._replace(outcomes=likelihood.names, likelihood=likelihood)

    def losses(self, values: Values) -> Array:
        """Its payment as a loss, [outcome or 1, state or 1, batch]."""
        if self.payment is None:
            return np.zeros((1, 1, 1))
        amounts, sign, place = self.payment
        if len(amounts) not in (1, len(self.outcomes)):
            message = f"'{self.name}' now has outcomes without an amount"
            raise ProblemError(message, place, "write one formula in the outcome, x")
        x = np.arange(len(self.outcomes)) if (numbers := self.numbers) is None else numbers
        if len(amounts) == 1:
            found = evaluate(amounts[0], {**values, OUTCOME: x[:, None, None]})
            return sign * np.array(found, ndmin=3)
        rows = [
            evaluate(n, {**values, OUTCOME: at}) for n, at in zip(amounts, x.tolist(), strict=True)
        ]
        return sign * np.stack(np.broadcast_arrays(*map(np.atleast_2d, rows)))


class WrittenRule(NamedTuple):
    """Take `action`; or run `experiment`, and then follow the rule for its outcome; or draw
    among the rules of `then` by the weights of `lots`.

    All are indices. An outcome that is impossible in every state may have no rule.
    """

    action: int | None = None
    experiment: int | None = None
    then: Mapping[int, "WrittenRule"] = {}
    place: Place | None = None
    lots: ProbabilityRow | None = None


class TableArrays(NamedTuple):
    """A table's numbers; each batch axis has length one where nothing varies.

    Attributes
    ----------
    prior : [state, batch]
    loss : [action, state, batch]
    likelihoods, logs : for each experiment, [outcome, state, batch]
    costs : [experiment, batch]
    values
        The parameters'.
    amounts : for each experiment, [outcome or 1, state or 1, batch]
        All that one use loses: its cost, and its own loss or payoff.
    factor : [batch]
        By which each use discounts all that follows it.
    """

    prior: Array | None
    loss: Array
    likelihoods: list[Array]
    logs: list[Array]
    costs: Array
    values: Values
    amounts: list[Array]
    factor: Array

    def mean_amount(self, experiment: int) -> Array:
        """What one use is expected to lose in each state, [state, batch]."""
        amounts, p = self.amounts[experiment], self.likelihoods[experiment]
        mean = amounts[0] if len(amounts) == 1 else (p * amounts).sum(axis=0)
        return np.broadcast_to(mean, (p.shape[1], mean.shape[1]))

    def amount(self, experiment: int, outcome: int) -> Array:
        """[state or 1, batch]."""
        amounts = self.amounts[experiment]
        return amounts[outcome % len(amounts)]


class Ending(NamedTuple):
    """One way for a rule to end, after so many `uses`.

    `spent` is discounted, and is [state or 1, batch]. `likelihood` is [state, batch].
    """

    action: int
    spent: Array
    likelihood: Array
    uses: int

    def total(self, arrays: TableArrays) -> Array:
        return self.spent + arrays.factor**self.uses * arrays.loss[self.action]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DecisionTable(Problem):
    """`amounts` is by action and then state, or one formula for all; it is in the file's sign.

    `state_values` and `action_values` are the named numbers that each one carries. `optimism` is
    the weight of the best case in Hurwicz's criterion, where the file states one. `pooled` says
    that one policy may have to serve many cases, and stays so when parameters are set.
    """

    kind = "table"

    states: Names
    actions: Names
    prior: ProbabilityRow | PriorFormula | None
    amounts: Sequence[Sequence[Number]] | Number
    experiments: Sequence[Experiment] = ()
    max_experiments: int = 1
    rules: Mapping[str, WrittenRule] = field(default_factory=dict)
    state_values: Sequence[Mapping[str, Number]] = ()
    action_values: Sequence[Mapping[str, Number]] = ()
    discount: Number | None = None
    optimism: Expression | None = None
    pooled: bool = False

    @property
    def observations(self) -> dict[int, Ranges]:
        """The continuous ones, by their experiments' indices."""
        return {at: one.ranges for at, one in enumerate(self.experiments) if one.ranges}

    @property
    def continuous(self) -> bool:
        """Whether it has an observation that has yet to be cut into ranges."""
        return not all(ranges.settled for ranges in self.observations.values())

    @property
    def pays(self) -> bool:
        """Whether experiments bring more than information: amounts of their own, or delay."""
        return self.discount is not None or any(e.payment for e in self.experiments)

    def in_states(self, fixed: Values) -> Values:
        """The parameters, with the values that the states carry as [state, batch]."""
        values = self.parameters.resolve(fixed)
        return self.parameters.resolve(values | _columns(self.state_values, values))

    def bind(self, fixed: Values) -> TableArrays:
        values = self.parameters.resolve(fixed)
        in_states = self.in_states(values)
        faults = Faults()
        prior, loss, factor = None, np.zeros(0), np.ones(1)
        with faults:
            if self.prior is not None:
                prior = self.prior.bind(
                    in_states if isinstance(self.prior, PriorFormula) else values
                )
        with faults:
            loss = self.sign * self._amounts(values, in_states)
        with faults:
            factor = self._factor(values)
        chances: list[OutcomeChances] = []
        costs, amounts = [], []
        for experiment in self.experiments:
            with faults:
                costs.append(evaluate(experiment.cost, values))
                amounts.append(costs[-1] + experiment.losses(in_states))
            with faults:
                chances.append(experiment.likelihood.bind(in_states))
        faults.check()
        p, logs = ([self._by_state(one[at]) for one in chances] for at in (0, 1))
        arrays = TableArrays(prior, loss, p, logs, stack(costs), values, amounts, factor)
        if max(np.abs(one).max() for one in [loss, *amounts]) > _LARGEST:
            message = "amounts beyond 1e290 would overflow when they are added up"
            raise ProblemError(message, self.place, "write them in a larger unit")
        for rule in self.rules.values():
            with faults:
                list(self.endings(rule, arrays))
        faults.check()
        return arrays

    def _by_state(self, array: Array) -> Array:
        return np.broadcast_to(array, (len(array), len(self.states), array.shape[-1]))

    def _factor(self, values: Values) -> Array:
        rate = np.atleast_1d(evaluate(self.discount or 0.0, values))
        if (failed := rate < 0).any():
            place = self.discount.place if isinstance(self.discount, Expression) else self.place
            case = failing_case(failed, names_of(self.discount), values)
            raise ProblemError(f"'discount' is negative{case}", place, cases=failed)
        return 1 / (1 + rate)

    def _amounts(self, values: Values, in_states: Values) -> Array:
        """[action, state, batch]."""
        shape, resolve = (len(self.actions), len(self.states)), self.parameters.resolve
        columns = _columns(self.action_values, values)
        if isinstance(self.amounts, float | Expression):
            CELLS.check(shape[0] * shape[1], self.place, "use coarser grids")
            every = resolve({**in_states, **{name: x[:, None] for name, x in columns.items()}})
            found = np.array(evaluate(self.amounts, every), ndmin=3)
            return np.broadcast_to(found, (*shape, found.shape[-1]))

        def row_of(action: int, row: Sequence[Number]) -> Array:
            own = {name: x[action] for name, x in columns.items()}
            known = resolve({**in_states, **own}) if own else in_states
            if isinstance(row[0], Expression) and all(cell is row[0] for cell in row):
                return row[0](known) + np.zeros((len(row), 1))
            return stack(
                [
                    cell(in_state(known, cell.names, at)) if isinstance(cell, Expression) else cell
                    for at, cell in enumerate(row)
                ]
            )

        return np.stack(np.broadcast_arrays(*each(row_of, range(shape[0]), self.amounts)))

    def endings(self, rule: WrittenRule, arrays: TableArrays) -> Iterator[Ending]:
        """Every path of `rule` that some state allows."""
        start = Ending(0, np.zeros((1, 1)), np.ones((len(self.states), 1)), 0)
        paths = [(rule, start, np.ones((1, 1), dtype=bool))]
        while paths:
            rule, path, possible = paths.pop()
            if rule.lots is not None:
                for lot, weight in enumerate(rule.lots.bind(arrays.values)):
                    drawn = path._replace(likelihood=path.likelihood * weight)
                    paths.append((rule.then[lot], drawn, possible))
                continue
            if (at := rule.experiment) is None:
                assert rule.action is not None
                yield path._replace(action=rule.action)
                continue
            for outcome, states in enumerate(possible & (arrays.logs[at] > -np.inf)):
                if outcome in rule.then:
                    spent = path.spent + arrays.factor**path.uses * arrays.amount(at, outcome)
                    chance = path.likelihood * arrays.likelihoods[at][outcome]
                    longer = Ending(0, spent, chance, path.uses + 1)
                    paths.append((rule.then[outcome], longer, states))
                elif states.any():
                    name = self.experiments[at].outcomes[outcome]
                    raise ProblemError(f"the rule has no action for '{name}'", rule.place)

    def informed_losses(self, arrays: TableArrays, repeats: Sequence[int], total: int) -> Array:
        """The least expected loss [state] with the state known, and so many uses left.

        Results then tell nothing, so the uses that lose least come first, until acting is better.
        """
        means = np.reshape(
            [arrays.mean_amount(at)[:, 0] for at in range(len(repeats))], (-1, len(self.states))
        )
        owed = [
            e.required and e.max_repeats == n
            for e, n in zip(self.experiments, repeats, strict=True)
        ]
        optional = means.repeat(
            np.minimum(repeats, total).astype(int) - np.array(owed, int), axis=0
        )
        uses = np.vstack([means[np.array(owed, bool)], np.sort(optional, axis=0)])[:total]
        scales = arrays.factor ** np.arange(len(uses) + 1)[:, None]
        spent = np.vstack([np.zeros(len(self.states)), (scales[:-1] * uses).cumsum(axis=0)])
        return (spent + scales * arrays.loss[..., 0].min(axis=0))[sum(owed) :].min(axis=0)


def _columns(rows: Sequence[Mapping[str, Number]], values: Values) -> dict[str, Array]:
    """The values that states or actions carry, each as [state or action, batch]."""
    names = rows[0] if rows else ()
    return {name: stack([evaluate(row[name], values) for row in rows]) for name in names}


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
            experiments[at] = experiment.seeing(new)
            counts = range(new.low, new.high + 1)
            were = [(min(x, old.high) if old.endless else x) - old.low for x in counts]
            rules = {name: renumbered(rule, at, were) for name, rule in rules.items()}
    same = all(a is b for a, b in zip(experiments, problem.experiments, strict=True))
    return problem if same else replace(problem, experiments=experiments, rules=rules)


def _widened(outcomes: CountOutcomes, table: DecisionTable, cases: Values) -> CountOutcomes:
    """An impossible case has no outcomes; it is reported by the analysis that meets it."""
    try:
        return outcomes.joined(outcomes_of(outcomes.formula, table.in_states(cases)))
    except LimitError:
        raise
    except ProblemError:
        if (count := batch_size(cases)) == 1:
            return outcomes
    for half in (slice(count // 2), slice(count // 2, count)):
        part = {name: np.broadcast_to(value, count)[half] for name, value in cases.items()}
        outcomes = _widened(outcomes, table, part)
    return outcomes


def renumbered(rule: WrittenRule, experiment: int, were: Sequence[int]) -> WrittenRule:
    """A rule for new outcomes of an experiment, which `were` these of its old ones."""
    then = {at: renumbered(after, experiment, were) for at, after in rule.then.items()}
    if rule.experiment == experiment:
        then = {at: then[was] for at, was in enumerate(were) if was in then}
    return rule._replace(then=then)


def pure_rules(rule: WrittenRule, values: Values) -> list[tuple[float, WrittenRule]]:
    """The rule as one draw among rules without lots, each with its weight.

    Only one outcome of an experiment comes about, so one random number can serve the lots of all.
    """
    if rule.action is not None:
        return [(1.0, rule)]
    after = {at: pure_rules(later, values) for at, later in rule.then.items()}
    if rule.lots is not None:
        weights = rule.lots.bind(values)[:, 0].tolist()
        return [(weights[at] * w, one) for at in after for w, one in after[at] if weights[at]]
    tops = {at: np.cumsum([weight for weight, _ in shares]) for at, shares in after.items()}
    edges = distinct(np.concatenate([[0.0, 1.0], *[top[:-1] for top in tops.values()]]))
    found = []
    for low, high in pairwise(edges.tolist()):
        then = {at: after[at][tops[at][:-1].searchsorted(low, "right")][1] for at in after}
        found.append((high - low, rule._replace(then=then)))
    return found
