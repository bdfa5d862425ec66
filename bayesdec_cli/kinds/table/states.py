"""A table's states for sensitivity and robustness: the prior and the costs as inputs to vary.

`contaminated` gives the epsilon-contamination class of priors (Berger, 1985, section 4.7).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesdec_cli.core.algebra import call, term_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Number, Term
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.table.evidence_lattice import position
from bayesdec_cli.kinds.table.induction import posterior_and_evidence
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.probabilities import PriorFormula
from bayesdec_cli.model.parameters import Parameter, Parameters
from bayesdec_cli.model.ranges import COST, PRIOR, Span
from bayesdec_cli.policy.model import Given
from bayesdec_cli.policy.solution import Step

# A prior under which what is given could not have happened is approached this closely.
_NEARLY_ALL = 1 - 1e-12
# Beyond these, rules are too many or too large to read on a page, and slow to find.
_MOST_STATES, _MOST_OUTCOMES, _MOST_BRANCHES = 4, 16, 1000


@dataclass(frozen=True)
class TableStates:
    """The `FiniteStates` of a table; that protocol says what each method gives."""

    table: DecisionTable
    given: Given

    @property
    def names(self) -> Sequence[str]:
        return self.table.states.all

    @property
    def few_rules(self) -> bool:
        outcomes = sum(len(experiment.outcomes) for experiment in self.table.experiments)
        small = len(self.names) <= _MOST_STATES and outcomes <= _MOST_OUTCOMES
        return small and self.table.max_experiments <= 1

    def prior(self, values: Values) -> Array | None:
        return self.table.bind(values).prior

    def posterior(self, values: Values) -> Array:
        return posterior_and_evidence(
            position(self.table, self.table.bind(values), self.given).log_joint
        )[0]

    def spans(self) -> dict[str, Span]:
        table, arrays = self.table, self.table.bind({})
        spans = []
        if arrays.prior is not None and len(self.names) > 1:
            spans = [Span(PRIOR + state, 0.0, 1.0) for state in self.names]
        # No experiment is worth more than the regret that it could spare, whatever is believed.
        regret = (arrays.loss - arrays.loss.min(axis=0))[..., 0]
        worth = float(regret.max(axis=1).min())
        worth += sum(np.abs(e.losses(table.in_states({}))).max().item() for e in table.experiments)
        costs = arrays.costs[:, 0].tolist() if table.experiments else []
        for experiment, cost in zip(table.experiments, costs, strict=True):
            spans.append(Span(COST + experiment.name, min(0.0, cost), max(worth, 2 * cost) or 1.0))
        return {span.name: span for span in spans}

    def with_inputs(self, names: Sequence[str]) -> DecisionTable:
        table, arrays = self.table, self.table.bind({})
        base = {COST + e.name: arrays.costs[at].item() for at, e in enumerate(table.experiments)}
        if arrays.prior is not None:
            base |= {PRIOR + s: p.item() for s, p in zip(self.names, arrays.prior, strict=True)}
        added = {name: value for name, value in base.items() if name in names}
        if all(PRIOR + state in added for state in self.names):
            raise ProblemError("the prior adds up to 1, so one state must be left to follow")
        moved = self.with_values({name: Expression(name, name) for name in added})
        return replace(moved, parameters=self._plus(added))

    def with_values(self, numbers: Mapping[str, Number]) -> DecisionTable:
        """The states that are not named keep their proportions; without a prior, they are even."""
        table, labels = self.table, [PRIOR + state for state in self.names]
        known = Names("parameter", [*labels, *(COST + e.name for e in table.experiments)])
        numbers = {known.spelling(name): number for name, number in numbers.items()}
        experiments = [
            e._replace(cost=numbers.get(COST + e.name, e.cost)) for e in table.experiments
        ]
        if numbers.keys().isdisjoint(labels):
            return replace(table, experiments=experiments)
        base = table.bind({}).prior
        weights = [1.0] * len(labels) if base is None else base[:, 0].tolist()
        others = {name: p for name, p in zip(labels, weights, strict=True) if name not in numbers}
        left: Term = 1.0
        for name in labels:
            left = left if name in others else call("-", left, term_of(numbers[name]))
        total, cells = sum(others.values()), dict(numbers)
        for name, p in others.items():
            cells[name] = Expression(
                call("*", p / total if total else 1 / len(others), left), "prior"
            )
        place = table.prior.place if table.prior else table.place
        row = ProbabilityRow("prior", self.names, [cells[name] for name in labels], place)
        return replace(table, prior=row, experiments=experiments)

    def contaminated(self, share: float) -> DecisionTable:
        """Without a prior of its own, p is even."""
        table, labels = self.table, [PRIOR + state for state in self.names]
        if self.given and (
            table.continuous or any((p == 0).any() for p in table.bind({}).likelihoods)
        ):
            share = min(share, _NEARLY_ALL)
        even = 1 / len(labels)
        parameters = self._plus(dict.fromkeys(labels, even))
        if isinstance(table.prior, PriorFormula):
            weights = table.prior._replace(share=share, others=labels)
            return replace(table, prior=weights, parameters=parameters)
        row = table.prior or ProbabilityRow("prior", self.names, [even] * len(labels), table.place)

        def mixed(own: Term, name: str) -> Expression:
            return Expression(call("+", call("*", 1 - share, own), call("*", share, name)), "prior")

        pairs = zip(row.cells, labels, strict=True)
        cells = [None if cell is None else mixed(term_of(cell), name) for cell, name in pairs]
        return replace(table, prior=row._replace(cells=cells), parameters=parameters)

    def rule_of(self, steps: Sequence[Step]) -> dict[str, Any] | None:
        if any(step.ranges for step in steps) or (self.table.discount and self.table.utility):
            return None
        outcomes = {experiment.name: experiment.outcomes for experiment in self.table.experiments}
        choices = {frozenset(_seen(step).items()): step.choose for step in steps}
        room = _MOST_BRANCHES

        def rule(seen: Counter[tuple[str, str]]) -> dict[str, Any]:
            nonlocal room
            room -= 1
            choice = choices[frozenset(seen.items())]
            if choice not in outcomes or room < 0:
                return {"action": choice}
            after = {outcome: seen + Counter([(choice, outcome)]) for outcome in outcomes[choice]}
            rules = {o: rule(s) for o, s in after.items() if frozenset(s.items()) in choices}
            actions = {outcome: then.get("action", then) for outcome, then in rules.items()}
            return {"experiment": choice, "actions": actions}

        found = rule(_seen(steps[0]))
        return found if room >= 0 else None

    def _plus(self, values: Mapping[str, float]) -> Parameters:
        added = {name: Parameter(value) for name, value in values.items()}
        return Parameters({**self.table.parameters.declared, **added})


def _seen(step: Step) -> Counter[tuple[str, str]]:
    seen: Counter[tuple[str, str]] = Counter()
    for name, outcome in step.given.items():
        counts = {outcome: 1} if isinstance(outcome, str) else outcome
        seen.update({(name, one): count for one, count in counts.items() if count})
    return seen
