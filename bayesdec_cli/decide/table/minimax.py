"""The result of `minimax` for a table: the mixture, or the one rule, whose worst risk is least.

The methods are in `rules.minimax`. Here their answers are put into the file's own names and sign.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdec_cli.decide.result import HIDDEN, OPTIONAL, Result
from bayesdec_cli.decide.rules.minimax import minimax_mixture, minimax_rule, worst_case
from bayesdec_cli.decide.rules.space import RuleSpace, RuleWriter, WeightedRule, keyed
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.table import Table


@dataclass(kw_only=True, eq=False)
class Minimax(Result):
    """`value` is the worst risk in the file's sign, or else the worst regret, which is a loss.

    For one pure rule, `mixed_value` is what mixing would reach, and the prior is that game's.
    `proven` is false where the search for it stopped short.
    """

    view = "minimax"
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
    admissible: bool = True
    proven: bool = True
    mixed_value: float | None = field(default=None, metadata=OPTIONAL)
    ties: list[dict[str, Any]] | None = field(default=None, metadata=OPTIONAL)
    space: RuleSpace = field(metadata=HIDDEN, repr=False)
    shares: list[WeightedRule] = field(metadata=HIDDEN, repr=False)
    tied: list[WeightedRule] = field(default_factory=list, metadata=HIDDEN, repr=False)
    risks: Array = field(metadata=HIDDEN, repr=False)


def minimax(table: Table, regret: bool = False, pure: bool = False) -> Minimax:
    space, speller = RuleSpace(table), RuleWriter(table)

    def value_of(risk: Array) -> float:
        return (1 if regret else table.sign) * float(worst_case(space, risk, regret)) + 0.0

    extra: dict[str, Any] = {}
    if pure:
        found, play = minimax_rule(space, regret), minimax_mixture(space, regret)
        shares, risks = [found.rule], found.risk[None]
        extra = {"admissible": found.admissible, "proven": found.proven}
        extra["mixed_value"] = value_of(play.risk)
        if found.ties is not None:
            extra |= {"tied": found.ties, "ties": [keyed(speller.one(t)) for t in found.ties]}
    else:
        play = minimax_mixture(space, regret)
        prior = listing(f"{s} {p:.7g}" for s, p in space.by_state(play.prior).items() if p)
        hint = (
            f"the minimax value is {value_of(play.risk):.7g}, and 'solve' gives a rule that is "
            f"best against the least favourable prior: {prior}"
        )
        order = np.argsort(-play.weights.round(12), kind="stable")
        priors = [play.rules[at] for at in order]
        shares = space.bayes_rules(priors, play.weights[order], hint)
        risks = np.array([space.least_risk(prior) for prior in priors])
    risk = np.array([share.weight for share in shares]) @ risks
    amounts = space.amounts(risk)
    return Minimax(
        problem=table,
        objective=table.objective,
        criterion="regret" if regret else "risk",
        pure=pure,
        value=value_of(risk),
        mixture=[
            {"weight": share.weight, **keyed(speller.one(share)), "risk": space.by_state(own)}
            for share, own in zip(shares, space.amounts(risks), strict=True)
        ],
        risk=space.by_state(amounts),
        regret=space.by_state(table.sign * amounts - space.least_loss),
        expected_utility=table.utility and space.by_state(space.utilities(amounts)),
        bayes_risk=None if space.prior is None else float(space.mean_amounts(risk, space.prior)),
        least_favorable_prior=space.by_state(play.prior + 0.0),
        space=space,
        shares=shares,
        risks=risks,
        **extra,
    )
