"""The result of `minimax` on a table: the rules to draw among, and the prior that proves them.

A mixture is minimax if its worst risk equals the least Bayes risk of some prior, which is then
least favourable (Berger, 1985, section 5.3.2). So the working of `--explain` gives the equations
that the weights and the prior meet, and then solves the table for that prior.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.table.induction import TablePolicy
from bayesdec_cli.kinds.table.model import RULE_DEPTH, DecisionTable
from bayesdec_cli.kinds.table.rules.continuous import (
    ACCURACY,
    ContinuousRules,
    cut_for,
    split_ranges,
)
from bayesdec_cli.kinds.table.rules.least_favourable import central_prior
from bayesdec_cli.kinds.table.rules.minimax import minimax_mixture, pure_minimax, worst_case
from bayesdec_cli.kinds.table.rules.space import (
    BRANCHES,
    RuleSpace,
    RuleWriter,
    WeightedRule,
    as_top_level,
)
from bayesdec_cli.kinds.table.solve import table_graph
from bayesdec_cli.kinds.table.stopping import Stopping, stopping
from bayesdec_cli.kinds.table.working import Arithmetic, arithmetic
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part, Result
from bayesdec_cli.numerics.games import MixedStrategy
from bayesdec_cli.policy.choice import TIE, Chooser
from bayesdec_cli.policy.model import Request

# The search for a central prior makes so many comparisons, within these limits on its Bayes rules.
_EFFORT, _FEWEST_RULES, _MOST_RULES = 2_000_000_000, 30, 10_000
# With a continuous observation each costs a search of its own.
_MOST_SEARCHED = 300
# A pure rule whose worst risk is within this share of the best mixture's is the best.
_REACHED = 1e-8


class MixedRule(NamedTuple):
    """A rule of the mixture: written out, or as a stopping boundary, or both."""

    weight: float
    rule: WeightedRule | None
    stopping: Stopping | None = None

    @property
    def number(self) -> int | None:
        return None if self.rule is None else self.rule.number


@dataclass(kw_only=True, eq=False)
class Minimax(Result):
    """`value` is the worst risk in the file's sign, or else the worst regret, which is a loss.

    For one pure rule, `mixed_value` is what mixing would reach, and the prior is that game's.
    `proven` is false where the search for it stopped short. `prior_unique` is None if unknown.
    """

    analysis = "minimax"

    objective: str
    criterion: str
    pure: bool
    value: float
    mixture: list[dict[str, Any]]
    risk: dict[str, float]
    regret: dict[str, float]
    expected_utility: dict[str, float] | None = field(metadata=OPTIONAL)
    bayes_risk: float | None
    least_favorable_prior: dict[str, float]
    prior_unique: bool | None
    admissible: bool = True
    proven: bool = True
    mixed_value: float | None = field(default=None, metadata=OPTIONAL)
    ties: list[dict[str, Any]] | None = field(default=None, metadata=OPTIONAL)
    space: RuleSpace = field(metadata=HIDDEN, repr=False)
    lots: list[MixedRule] = field(metadata=HIDDEN, repr=False)
    tied_rules: list[WeightedRule] = field(default_factory=list, metadata=HIDDEN, repr=False)
    risks: Array = field(metadata=HIDDEN, repr=False)


def minimax(table: DecisionTable, regret: bool = False, pure: bool = False) -> Minimax:
    rules = ContinuousRules(table) if table.continuous else RuleSpace(table)
    mixture, unique = _with_central_prior(rules, minimax_mixture(rules, regret), regret)
    space = rules
    if table.continuous:
        # A finite table with the cuts of these rules, in which they can be written.
        priors = mixture.rules if rules.prior is None else [*mixture.rules, rules.prior]
        space = RuleSpace(cut_for(table, priors))

    def value_of(risk: Array) -> float:
        return (1 if regret else table.sign) * float(worst_case(space, risk, regret)) + 0.0

    mixed = value_of(mixture.risk)
    extra: dict[str, Any] = {}
    if pure and not (table.continuous and len(mixture.rules) == 1):
        holds_best = True
        if table.continuous:
            space, holds_best = _for_pure(table, regret, mixture)
        found = pure_minimax(space, regret)
        rule, *ties = space.numbered([found.rule, *(found.ties or ())])
        lots, risks = [MixedRule(1.0, rule)], found.risk[None]
        holds_best |= abs(value_of(found.risk) - mixed) <= _REACHED * abs(mixed)
        extra = {"admissible": found.admissible, "proven": found.proven and holds_best}
        if found.ties is not None and not table.continuous:
            extra |= {
                "tied_rules": ties,
                "ties": [*map(as_top_level, map(RuleWriter(table).one, ties))],
            }
    else:
        prior = listing(f"{s} {p:.7g}" for s, p in space.by_state(mixture.prior).items() if p)
        hint = (
            f"the minimax value is {mixed:.7g}, and 'solve' gives a rule that is "
            f"best against the least favourable prior: {prior}"
        )
        order = np.argsort(-mixture.weights.round(12), kind="stable")
        priors = [mixture.rules[at] for at in order]
        lots, risks = _lots(space, priors, mixture.weights[order], hint), space.least_risks(priors)
    risk = np.array([lot.weight for lot in lots]) @ risks
    amounts, writer = space.amounts(risk), RuleWriter(space.table)
    return Minimax(
        problem=table,
        objective=table.objective,
        criterion="regret" if regret else "risk",
        pure=pure,
        value=value_of(risk),
        mixture=[
            {"weight": lot.weight, **_spelt(writer, lot), "risk": space.by_state(own)}
            for lot, own in zip(lots, space.amounts(risks), strict=True)
        ],
        risk=space.by_state(amounts),
        regret=space.by_state(table.sign * amounts - space.least_loss),
        expected_utility=table.utility and space.by_state(space.utilities(amounts)),
        bayes_risk=None if space.prior is None else float(space.mean_amounts(risk, space.prior)),
        least_favorable_prior=space.by_state(mixture.prior + 0.0),
        prior_unique=unique,
        mixed_value=mixed if pure else None,
        space=space,
        lots=lots,
        risks=risks,
        **extra,
    )


def _spelt(writer: RuleWriter, lot: MixedRule) -> dict[str, Any]:
    found = {} if lot.rule is None else as_top_level(writer.one(lot.rule))
    if lot.number:
        found = found | {"number": lot.number}
    if lot.stopping:
        boundary = lot.stopping.boundary
        found = found | {"experiment": boundary.experiment, "boundary": boundary}
    return found


def _lots(space: RuleSpace, priors: list[Array], weights: Array, hint: str) -> list[MixedRule]:
    """The Bayes rules of `priors`. One with a boundary is not written out if that is too much."""
    policies = [space.respond(prior)[1] for prior in priors]
    visits = [space.visits(choices) for choices in policies]
    stops = [stopping(space.table, space.lattice, visited) for visited in visits]
    depth = max(sum(len(nodes) > 0 for nodes, _ in visited) for visited in visits) - 1
    fits = depth <= RULE_DEPTH.most and sum(map(space.branches, policies)) <= BRANCHES.most
    written = [at for at, stop in enumerate(stops) if fits or not stop]
    shares = space.bayes_rules([priors[at] for at in written], weights[written], hint)
    rules = dict(zip(written, space.numbered(shares), strict=True))
    return [
        MixedRule(weight, rules.get(at), stops[at]) for at, weight in enumerate(weights.tolist())
    ]


def _with_central_prior(
    space: RuleSpace, mixture: MixedStrategy[Array], regret: bool
) -> tuple[MixedStrategy[Array], bool | None]:
    """And whether the least favourable prior is unique."""
    target = space.floor.max() - space.floor
    if regret:
        # Any target that the mixture meets at its worst will do, so none is searched for.
        worst = worst_case(space, mixture.risk, regret)
        target = space.scoring.continued(space.least_loss + worst) - space.floor
    most, accuracy = min(max(_EFFORT // (space.effort + 1), _FEWEST_RULES), _MOST_RULES), TIE
    if isinstance(space, ContinuousRules):
        most, accuracy = _MOST_SEARCHED, ACCURACY
    prior, unique = central_prior(space.least_risk, mixture, target, most, accuracy)
    return mixture._replace(prior=prior), unique


def _for_pure(
    table: DecisionTable, regret: bool, mixture: MixedStrategy[Array]
) -> tuple[RuleSpace, bool]:
    """A finite space for one pure rule, and whether it is sure to hold the best.

    A rule that starts with a continuous reading can use that in place of lots (Dvoretzky, Wald
    and Wolfowitz, 1951). So each range is also cut in the proportions of the best such mixture.
    """
    mixtures = [mixture]
    if table.max_experiments == 1 and not any(one.required for one in table.experiments):
        for at in table.observations:
            experiments = [*table.experiments]
            experiments[at] = experiments[at]._replace(required=True)
            rules = ContinuousRules(replace(table, experiments=experiments))
            mixtures.append(minimax_mixture(rules, regret))
    finite = cut_for(table, [prior for one in mixtures for prior in one.rules])
    finite = split_ranges(
        finite, np.concatenate([one.weights for one in mixtures if len(one.rules) > 1])
    )
    sure = len(mixtures) > 1 and all(len(one.rules) == 1 for one in mixtures[1:])
    return RuleSpace(finite), sure


# A state whose risk is within this share of the worst is one of the worst.
_EQUAL = 1e-7


@dataclass
class Equations:
    """In each of the `worst` states, the rules' `risks` average to `value` under their weights.

    Those are regrets under --regret, and expected utilities under a utility. `bayes` is the
    working of the best rule against the least favourable prior.
    """

    worst: list[str]
    risks: list[dict[str, float]]
    value: float
    with_the_state_known: float
    bayes: Arithmetic


@dataclass
class MinimaxWorking(Part):
    working: Equations


def explained(table: DecisionTable, result: Minimax) -> Minimax:
    space, regret = result.space, result.criterion == "regret"
    prior = np.array([*result.least_favorable_prior.values()])
    losses = table.sign * np.array([*result.risk.values()])
    excess = losses - regret * space.least_loss
    worst = (excess >= excess.max() - _EQUAL * np.abs(losses).max()) | (prior > 0)
    risks, value = space.amounts(result.risks), result.value
    if table.utility is not None:
        risks = space.utilities(risks)
        value = value if regret else space.utilities(np.array([value])).item()
    elif regret:
        risks = table.sign * risks - space.least_loss
    against = replace(table, prior=ProbabilityRow("prior", table.states.all, prior.tolist()))
    policy = TablePolicy(table_graph(against, {}, (), Chooser()), Chooser())
    working = Equations(
        [table.states[at] for at in np.flatnonzero(worst).tolist()],
        [*map(space.by_state, risks + 0.0)],
        value,
        table.sign * float(prior @ space.least_loss) + 0.0,
        arithmetic(policy, Request().rows),
    )
    return replace(result, parts=(MinimaxWorking(working),))
