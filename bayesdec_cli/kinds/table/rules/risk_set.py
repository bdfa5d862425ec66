"""`risk-set` and `admissible`: a table's pure rules, with their risks and what dominates each.

The convex hull of the risk set is the risks of all mixtures (Berger, 1985, section 5.2.4). A whole
list is marked from the admissible rules, which `admissibility` finds without it. The first few
rules of a vast list are judged one by one instead, by `analyses.admissibility.dominance`.

Where the admissible rules are too many and only some are asked for, those given are the Bayes rules
of random positive priors, each of which is admissible.

A list may have millions of rules, so they are spelt out only as they are read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, overload

import numpy as np

from bayesdec_cli.analyses.admissibility.dominance import covering, judge, listed_rivals
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, Place, ProblemError, note
from bayesdec_cli.kinds.table.evidence_lattice import narrowed
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.rules.admissibility import (
    SEARCH,
    AdmissibleRules,
    admissible_rules,
    judge_against_all,
)
from bayesdec_cli.kinds.table.rules.space import (
    Rules,
    RuleSpace,
    RuleWriter,
    WeightedRule,
    first_rules,
    keyed,
)
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, LongList, Result

_CHUNK_CELLS = 200_000


class Dominators(NamedTuple):
    """Each dominated rule loses to `mixtures[by[rule]]`."""

    by: Array
    mixtures: Sequence[Sequence[WeightedRule]]


class Listed(LongList):
    """The first rules of `rules`, one for each of `risks` [rule, state].

    `prior_rows` is each one's row of `priors`, or -1 where it is dominated. With two states,
    `ranges` has beside each prior the least and greatest probability of the first state for
    which the rule is Bayes. `names` are the user's. A list of one that has a `mixture` stands for
    that, and not for its rule.
    """

    def __init__(
        self,
        space: RuleSpace,
        rules: Rules,
        risks: Array,
        prior_rows: Array,
        priors: Array,
        ranges: Array | None = None,
        find_dominators: Callable[[], Dominators] | None = None,
    ) -> None:
        self.space, self.rules, self.risks = space, rules, risks
        self.prior_rows, self.priors, self.ranges = prior_rows, priors, ranges
        self._find_dominators = find_dominators or partial(Dominators, prior_rows, [])
        self.names: dict[int, str] = {}
        self.mixture: Sequence[WeightedRule] = []

    @cached_property
    def dominators(self) -> Dominators:
        return self._find_dominators()

    @cached_property
    def numbers(self) -> Array | None:
        """Each rule's place among all the rules, unless those are too many to count by."""
        numbers = None if self.mixture else self.space.numbers(self.rules)
        return None if numbers is None else numbers[: len(self)]

    @cached_property
    def labels(self) -> Array:
        """The `numbers`, or else the places in this list."""
        return np.arange(1, len(self) + 1) if self.numbers is None else self.numbers

    def spans(self) -> Iterator[Array]:
        """The rules' indices, in pieces that are cheap to hold spelt out."""
        outcomes = {run.experiment: len(run.outcomes) for run in self.rules.runs}
        cells = self.space.states + sum(outcomes.values())
        step = max(1, _CHUNK_CELLS // cells // len(self.space.levels))
        return (np.arange(at, min(at + step, len(self))) for at in range(0, len(self), step))

    def chunks(self) -> Iterator[list[dict[str, Any]]]:
        return map(self._entries, self.spans())

    def __len__(self) -> int:
        return len(self.risks)

    @overload
    def __getitem__(self, at: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, at: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, at: int | slice) -> Any:
        which = range(len(self))[at]
        entries = self._entries(np.array(which, dtype=int, ndmin=1))
        return entries if isinstance(at, slice) else entries[0]

    def __repr__(self) -> str:
        return f"<{len(self):,} rules>"

    @cached_property
    def _speller(self) -> RuleWriter:
        return RuleWriter(self.space.table)

    @cached_property
    def _mixtures(self) -> list[list[dict[str, Any]]]:
        return [*map(self._spelt, self.dominators.mixtures)]

    def _spelt(self, mixture: Sequence[WeightedRule]) -> list[dict[str, Any]]:
        return [{"weight": share.weight, **keyed(self._speller.one(share))} for share in mixture]

    def _entries(self, which: Array) -> list[dict[str, Any]]:
        space, risks = self.space, self.risks[which]
        states, amounts = space.table.states.all, space.amounts(risks)
        means: list[Any] = [None] * len(which)
        if space.prior is not None:
            means = space.mean_amounts(risks, space.prior).tolist()
        entries = [*map(keyed, self._speller(self.rules, which))]
        if self.mixture:
            entries = [{"mixture": self._spelt(self.mixture)} for _ in which]
        prior_rows = self.prior_rows[which]
        priors = iter(self.priors[prior_rows[prior_rows >= 0]].tolist())
        ranges = (
            [] if self.ranges is None else self.ranges[prior_rows[prior_rows >= 0]].tolist()[::-1]
        )
        by = np.where(prior_rows < 0, self.dominators.by[which], -1).tolist()
        mixtures = self._mixtures
        for entry, risk, mean, beaten in zip(entries, amounts.tolist(), means, by, strict=True):
            entry["risk"] = dict(zip(states, risk, strict=False))
            entry["bayes_risk"] = mean
            entry["admissible"] = beaten < 0
            if beaten < 0:
                entry["prior"] = dict(zip(states, next(priors), strict=False))
                if ranges:
                    entry["prior_range"] = ranges.pop()
            else:
                entry["dominated_by"] = mixtures[beaten]
        if self.numbers is not None:
            for entry, number in zip(entries, self.numbers[which].tolist(), strict=True):
                entry["number"] = number
        if space.table.utility is not None:
            for entry, utilities in zip(entries, space.utilities(amounts), strict=True):
                entry["expected_utility"] = space.by_state(utilities)
        for at in np.flatnonzero(np.isin(which, list(self.names))).tolist():
            entries[at] = {"name": self.names[int(which[at])], **entries[at]}
        return entries


@dataclass(kw_only=True, eq=False)
class RuleList(Result):
    """`count` is of all the rules asked for, listed or not; None where it is unknown or vast."""

    objective: str
    count: int | None
    complete: bool
    rules: Listed


@dataclass(kw_only=True, eq=False)
class RiskSet(RuleList):
    """`named_rules` are the user's own; `own` has each as a list of one."""

    analysis = "risk-set"

    admissible_count: int | None
    named_rules: list[dict[str, Any]] | None = field(metadata=OPTIONAL)
    own: Sequence[Listed] = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True, eq=False)
class Admissible(RuleList):
    analysis = "admissible"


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
        places = space.places(found.rules)
        positions = np.where(places < shown, places, -1)
        prior_rows = np.full(shown, -1, dtype=np.int32)
        prior_rows[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        listed = _with_admissible(space, rules, risks, prior_rows, found, positions)
        judged = partial(_among_admissible, space, found, positions)
    listed.numbers = np.arange(1, shown + 1)
    own = own_rules(space, judged)
    for rule in own:
        if not rule.mixture and (at := int(space.places(rule.rules)[0])) < shown:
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
        found[-1].mixture = space.numbered(shares) if len(shares) > 1 else []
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
        mixtures[at] = space.numbered(shares)
    priors = np.reshape([play.prior for play in proofs], (-1, space.states))
    found = partial(Dominators, by, mixtures)
    return Listed(space, rules, risks, np.where(admissible, by, -1), priors, None, found)


def admissible(table: DecisionTable, limit: int | None = None) -> Admissible:
    space = RuleSpace(table)
    try:
        found = admissible_rules(space)
    except ProblemError as error:
        if limit is None:
            raise
        SEARCH.check(4 * limit * space.effort, table.place, "lower --limit")
        note(f"{error.faults[0].message}; these are a sample", table.place)
        count, rules = None, _sample(space, limit)
    else:
        count, risks = len(found.risks), found.risks[:limit]
        rules = Listed(space, found.rules, risks, np.arange(len(risks)), found.priors, found.ranges)
    return Admissible(
        problem=table,
        objective=table.objective,
        count=count,
        complete=count == len(rules),
        rules=rules,
    )


def _sample(space: RuleSpace, count: int) -> Listed:
    """The different Bayes rules of seeded random priors."""
    rng = np.random.default_rng(0)
    found: dict[bytes, tuple[int, Array, Array]] = {}
    for prior in rng.dirichlet(np.ones(space.states), 4 * count):
        if len(found) < count:
            risk, choices = space.respond(prior)
            found[risk.tobytes()] = (choices[0][0], risk, prior)
    ordered = sorted(found.values(), key=lambda item: item[0])
    risks, priors = (
        np.reshape([item[at] for item in ordered], (-1, space.states)) for at in (1, 2)
    )
    shares = space.bayes_rules(
        list(priors), np.ones(len(priors)), "lower --limit or max_experiments"
    )
    return Listed(space, Rules.of(shares), risks, np.arange(len(risks)), priors)
