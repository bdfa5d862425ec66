"""The risk set of a table: every pure rule, with its risk in each state and what dominates it.

Its convex hull is the risks of all mixtures (Berger, 1985, section 5.2.4). A whole list is marked
from the admissible rules, which `admissibility` finds without it. The first few rules of a vast
list are judged one by one instead, by `analyses.admissibility.dominance`.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bayesdec_cli.analyses.admissibility.dominance import covering, judge, listed_rivals
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.kinds.table.admissibility import (
    SEARCH,
    AdmissibleRules,
    admissible_rules,
    judge_against_all,
)
from bayesdec_cli.kinds.table.evidence_lattice import narrowed
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.numbering import numbered
from bayesdec_cli.kinds.table.rule_list import Dominators, Listed, RiskSet
from bayesdec_cli.kinds.table.rule_space import Rules, RuleSpace, WeightedRule, first_rules

LISTED = Limit("rules to list", 5_000_000)
_PLAINER = "text and --format csv say only whether each rule is dominated; or use --limit N"
_HINT = "'admissible' lists only the rules that nothing dominates, and --limit N the first N"
# Where only some rules are listed, judging each beats a long search for the admissible ones.
_EFFORT = 0.05
# A few times the tolerance within which a prior is on a plane (`polyhedra.ON_PLANE`).
_JUST_WORSE = 3e-10


def risk_set(table: DecisionTable, limit: int | None = None) -> RiskSet:
    space = RuleSpace(table)
    count = space.count
    if count is None and limit is None:
        size = f"about 1e{space.digits:.0f}" if space.digits < 1e15 else "over 1e(1e15)"
        message = f"too many {LISTED.what}: {size}, where the limit is {LISTED.most:,}"
        raise ProblemError(message, table.place, _HINT)
    shown = min(size for size in (count, limit) if size is not None)
    cells = space.states + max(map(len, space.likelihoods), default=0)
    narrowed(LISTED, 30, cells).check(shown, table.place, _HINT)
    try:
        found = admissible_rules(space, 1.0 if shown == count else _EFFORT)
    except ProblemError:
        if shown == count:
            raise
        found = None
    rules, risks = first_rules(space, shown)
    if found is None:
        listed = judged_singly(space, rules, risks)
        judged = partial(judged_singly, space)
    else:
        positions = rules.positions(found.rules)
        prior_rows = np.full(shown, -1, dtype=np.int32)
        prior_rows[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        listed = _with_admissible(space, rules, risks, prior_rows, found, positions)
        judged = partial(_among_admissible, space, found, positions)
    listed.numbers = np.arange(1, shown + 1)
    own = own_rules(space, judged)
    for rule in own:
        if not rule.mixture and (at := int(rules.positions(rule.rules)[0])) >= 0:
            listed.names.setdefault(at, rule.names[0])
    return RiskSet(
        problem=table,
        objective=table.objective,
        count=count,
        complete=shown == count,
        rules=listed,
        admissible_count=None if found is None else len(found.risks),
        named_rules=[rule[0] for rule in own] or None,
        own=own,
    )


def own_rules(space: RuleSpace, judged: Callable[[Rules, Array], Listed]) -> list[Listed]:
    """Each rule of the user's own as a list of one. Those without lots can be `judged`."""
    found = []
    for name, rule in space.table.rules.items():
        shares, risk = space.own(rule)
        first = Rules.of(shares[:1]), risk[None]
        found.append(judged(*first) if len(shares) == 1 else judged_singly(space, *first))
        found[-1].names[0] = name
        found[-1].mixture = numbered(space, shares) if len(shares) > 1 else []
    return found


def _among_admissible(
    space: RuleSpace, found: AdmissibleRules, positions: Array, rule: Rules, risk: Array
) -> Listed:
    row = np.array([found.rules.find(rule, 0)])
    return _with_admissible(space, rule, risk, row, found, positions)


def _with_admissible(
    space: RuleSpace,
    rules: Rules,
    risks: Array,
    prior_rows: Array,
    found: AdmissibleRules,
    positions: Array,
) -> Listed:
    """Rules beside the admissible ones, which stand at `positions` in the whole list."""
    dominators = partial(_dominators, space.table.place, risks, prior_rows, found, positions)
    return Listed(space, rules, risks, prior_rows, found.priors, found.ranges, dominators)


def _dominators(
    place: Place | None, risks: Array, prior_rows: Array, found: AdmissibleRules, positions: Array
) -> Dominators:
    """One admissible rule where that is enough, and else a mixture of them."""

    def share(weight: float, at: int) -> WeightedRule:
        return WeightedRule(weight, found.rules, at, int(positions[at]) + 1)

    dominated = np.flatnonzero(prior_rows < 0)
    SEARCH.check(len(dominated) * len(found.risks), place, _PLAINER)
    cover = covering(risks[dominated], found.risks)
    by = np.full(len(risks), -1)
    singles, by[dominated[cover >= 0]] = np.unique(cover[cover >= 0], return_inverse=True)
    mixtures = [[share(1.0, at)] for at in singles.tolist()]
    left = dominated[cover < 0]
    # A rule that is worse by less than rounding is shown a mixture that is as good to ten digits.
    for slack in (0, _JUST_WORSE):
        if len(left):
            verdicts = judge(risks[left] * (1 + slack), listed_rivals(found.risks))
            by[left], left = len(mixtures) + verdicts.by, left[verdicts.admissible]
            mixtures += [[*map(share, p.weights.tolist(), p.rules)] for p in verdicts.proofs]
    if len(left):
        raise ProblemError("rounding hides what dominates some rules", place, _PLAINER)
    return Dominators(by, mixtures)


def judged_singly(space: RuleSpace, rules: Rules, risks: Array) -> Listed:
    """Some rules, set against all the others without listing those."""
    (admissible, by, proofs), rivals = judge_against_all(space, risks)
    mixtures: list[Sequence[WeightedRule]] = [[] for _ in proofs]
    for at in set(by[~admissible].tolist()):
        used = [rivals[number] for number in proofs[at].rules]
        shares = space.bayes_rules(used, proofs[at].weights, "lower max_experiments")
        mixtures[at] = numbered(space, shares)
    priors = np.reshape([play.prior for play in proofs], (-1, space.states))
    found = partial(Dominators, by, mixtures)
    return Listed(space, rules, risks, np.where(admissible, by, -1), priors, None, found)
