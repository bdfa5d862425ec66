"""`risk-set` and `admissible`: a table's pure rules, with their risks and what dominates each.

The convex hull of the risk set is the risks of all mixtures (Berger, 1985, section 5.2.4). A whole
list is marked from the admissible rules, which `admissibility` finds without it. The first few
rules of a vast list are judged one by one instead, by `analyses.admissibility.dominance`.

Where the admissible rules are too many and only some are asked for, those given are the Bayes rules
of random positive priors, each of which is admissible. A continuous observation is treated alike,
except that with two states the priors are evenly spaced, to trace the risk set's lower boundary.

A list may have millions of rules, so they are spelt out only as they are read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, overload

import numpy as np

from bayesdec_cli.analyses.admissibility.dominance import judge, listed_rivals, no_worse_rival
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, ProblemError, note
from bayesdec_cli.kinds.table.evidence_lattice import limit_for_width
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.rules.admissibility import (
    SEARCH,
    AdmissibleRules,
    admissible_rules,
    judge_against_all,
)
from bayesdec_cli.kinds.table.rules.continuous import (
    cut_for,
    made_positive,
    prior_ranges,
    same_risks,
)
from bayesdec_cli.kinds.table.rules.space import (
    LARGEST_EXPONENT,
    Rules,
    RuleSpace,
    RuleWriter,
    WeightedRule,
    as_top_level,
    first_rules,
)
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, LongList, Result

LISTED = Limit("rules to list", 5_000_000)
SAMPLED = Limit("rules to list of a table with a continuous observation", 500)
_PLAINER = "text and --format csv say only whether each rule is dominated; or use --limit N"
_HINT = "'admissible' lists only the rules that nothing dominates, and --limit N the first N"
# Where only some rules are listed, judging each beats a long search for the admissible ones.
_EFFORT = 0.05
# A few times the tolerance within which a prior is on a plane (`polyhedra.ON_PLANE`).
_JUST_WORSE = 3e-10
# The limit on rules supposes so many states and outcomes to each.
_USUAL_CELLS = 30
# The default number of priors for a continuous observation, which with two states are 0.05 apart.
_USUAL_PRIORS = 21
# Many priors share a Bayes rule, so a sample tries up to so many for each rule that is wanted.
_TRIES = 4
# Rules are spelt out in pieces of about so many cells.
_CHUNK_CELLS = 200_000


class Dominators(NamedTuple):
    """Each dominated rule loses to `mixtures[by[rule]]`."""

    by: Array
    mixtures: Sequence[Sequence[WeightedRule]]


class ListedRules(LongList):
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
    def _writer(self) -> RuleWriter:
        return RuleWriter(self.space.table)

    @cached_property
    def _mixtures(self) -> list[list[dict[str, Any]]]:
        return [*map(self._spelt, self.dominators.mixtures)]

    def _spelt(self, mixture: Sequence[WeightedRule]) -> list[dict[str, Any]]:
        return [
            {"weight": share.weight, **as_top_level(self._writer.one(share))} for share in mixture
        ]

    def _entries(self, which: Array) -> list[dict[str, Any]]:
        space, risks = self.space, self.risks[which]
        states, amounts = space.table.states.all, space.amounts(risks)
        means: list[Any] = [None] * len(which)
        if space.prior is not None:
            means = space.mean_amounts(risks, space.prior).tolist()
        entries = [*map(as_top_level, self._writer(self.rules, which))]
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
    rules: ListedRules


@dataclass(kw_only=True, eq=False)
class RiskSet(RuleList):
    """`named_rules` are the user's own; `own` has each as a list of one."""

    analysis = "risk-set"

    admissible_count: int | None
    named_rules: list[dict[str, Any]] | None = field(metadata=OPTIONAL)
    own: Sequence[ListedRules] = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True, eq=False)
class Admissible(RuleList):
    analysis = "admissible"


def admissible(table: DecisionTable, limit: int | None = None) -> Admissible:
    count, rules = (None, _along_curve(table, limit)) if table.continuous else _pruned(table, limit)
    complete = count == len(rules)
    return Admissible(
        problem=table, objective=table.objective, count=count, complete=complete, rules=rules
    )


def _pruned(table: DecisionTable, limit: int | None) -> tuple[int | None, ListedRules]:
    """How many rules are admissible, and the first `limit`; or else None, and a sample."""
    space = RuleSpace(table)
    try:
        found = admissible_rules(space)
    except ProblemError as error:
        if limit is None:
            raise
        SEARCH.check(_TRIES * limit * space.effort, table.place, "lower --limit")
        note(f"{error.faults[0].message}; these are a sample", table.place)
        return None, _sample(space, limit)
    risks = found.risks[:limit]
    rows = np.arange(len(risks))
    return len(found.risks), ListedRules(
        space, found.rules, risks, rows, found.priors, found.ranges
    )


def _sample(space: RuleSpace, count: int) -> ListedRules:
    """The different Bayes rules of seeded random priors."""
    found: dict[bytes, Array] = {}
    for prior in np.random.default_rng(0).dirichlet(np.ones(space.states), _TRIES * count):
        if len(found) < count:
            found[space.least_risk(prior).tobytes()] = prior
    return _bayes_rules(space, [*found.values()])


def _along_curve(table: DecisionTable, limit: int | None) -> ListedRules:
    """With a continuous observation: the different Bayes rules of `limit` priors."""
    count, states = _USUAL_PRIORS if limit is None else limit, len(table.states)
    SAMPLED.check(count, table.place, "lower --limit")
    tried = np.random.default_rng(0).dirichlet(np.ones(states), count)
    if states == 2:
        tried = np.linspace([1, 0], [0, 1], count)
    priors = [made_positive(p) / made_positive(p).sum() for p in tried]
    stated = table.bind({}).prior
    space = RuleSpace(cut_for(table, priors if stated is None else [*priors, stated[:, 0]]))
    kept: list[Array] = []
    # A rule that serves several priors is listed with an inner one, which is easier to read.
    for prior in sorted(priors, key=lambda p: -p.min()):
        if not any(same_risks(space.least_risk(prior), risk) for risk in space.least_risks(kept)):
            kept.append(prior)
    listed = _bayes_rules(space, sorted(kept, key=lambda p: -p[0]))
    if states == 2 and kept:
        listed.ranges = prior_ranges(table, listed.priors, listed.risks)
    return listed


def _bayes_rules(space: RuleSpace, priors: list[Array]) -> ListedRules:
    """Those of some positive `priors`, in the order of their first choices."""
    shares = space.bayes_rules(priors, np.ones(len(priors)), "lower --limit or max_experiments")

    def first_choice(at: int) -> int:
        runs = shares[at].rules.runs
        return len(space.acts) + runs[0].experiment if runs else shares[at].at

    order = sorted(range(len(priors)), key=first_choice)
    rules, rows = Rules.of([shares[at] for at in order]), np.arange(len(order))
    risks = space.least_risks(priors)[order]
    return ListedRules(space, rules, risks, rows, np.reshape(priors, (-1, space.states))[order])


def risk_set(table: DecisionTable, limit: int | None = None) -> RiskSet:
    if table.continuous:
        count = admissible_count = None
        own = _own_rules(RuleSpace(cut_for(table, [], fine=True)), None) if table.rules else []
        listed = _along_curve(table, limit)
    else:
        space = RuleSpace(table)
        shown, count = _how_many(space, limit), space.count
        try:
            found = admissible_rules(space, 1.0 if shown == count else _EFFORT)
        except ProblemError:
            if shown == count:
                raise
            found = None
        rules, risks = first_rules(space, shown)
        among = found and _AdmissibleJudge(space, found, shown)
        listed = among.first(rules, risks) if among else _judged_singly(space, rules, risks)
        listed.numbers = np.arange(1, shown + 1)
        own, admissible_count = _own_rules(space, among), len(found.risks) if found else None
        for rule in own:
            if not rule.mixture and (at := int(space.places(rule.rules)[0])) < shown:
                listed.names.setdefault(at, rule.names[0])
    return RiskSet(
        problem=table,
        objective=table.objective,
        count=count,
        complete=count == len(listed),
        rules=listed,
        admissible_count=admissible_count,
        named_rules=[rule[0] for rule in own] or None,
        own=own,
    )


def _how_many(space: RuleSpace, limit: int | None) -> int:
    """The number of rules to list, unless they are too many."""
    place = space.table.place
    if space.count is None and limit is None:
        size = f"about 1e{space.digits:.0f}" if space.digits < LARGEST_EXPONENT else "over 1e(1e15)"
        message = f"too many {LISTED.what}: {size}, where the limit is {LISTED.most:,}"
        raise ProblemError(message, place, _HINT)
    shown = min(size for size in (space.count, limit) if size is not None)
    cells = space.states + max(map(len, space.likelihoods), default=0)
    limit_for_width(LISTED, _USUAL_CELLS, cells).check(shown, place, _HINT)
    return shown


class _AdmissibleJudge:
    """Judges rules by the admissible ones, `found`. The risk set lists its first `shown`."""

    def __init__(self, space: RuleSpace, found: AdmissibleRules, shown: int) -> None:
        self._space, self._found = space, found
        places = space.places(found.rules)
        # Their numbers in that list; 0 for those beyond it.
        self._numbers = np.where(places < shown, places + 1, 0)

    def first(self, rules: Rules, risks: Array) -> ListedRules:
        """The list itself."""
        prior_rows, listed = np.full(len(risks), -1, dtype=np.int32), np.flatnonzero(self._numbers)
        prior_rows[self._numbers[listed] - 1] = listed
        return self._listed(rules, risks, prior_rows)

    def one(self, rule: Rules, risk: Array) -> ListedRules:
        return self._listed(rule, risk, np.array([self._found.rules.find(rule, 0)]))

    def _listed(self, rules: Rules, risks: Array, prior_rows: Array) -> ListedRules:
        found, dominators = self._found, partial(self._dominators, risks, prior_rows)
        return ListedRules(
            self._space, rules, risks, prior_rows, found.priors, found.ranges, dominators
        )

    def _dominators(self, risks: Array, prior_rows: Array) -> Dominators:
        """One admissible rule where that is enough, and else a mixture of them."""
        found, place = self._found, self._space.table.place

        def share(weight: float, at: int) -> WeightedRule:
            return WeightedRule(weight, found.rules, at, int(self._numbers[at]))

        dominated = np.flatnonzero(prior_rows < 0)
        SEARCH.check(len(dominated) * len(found.risks), place, _PLAINER)
        cover = no_worse_rival(risks[dominated], found.risks)
        by = np.full(len(risks), -1)
        singles, by[dominated[cover >= 0]] = np.unique(cover[cover >= 0], return_inverse=True)
        mixtures = [[share(1.0, at)] for at in singles.tolist()]
        left = dominated[cover < 0]
        # A rule that is worse only by rounding is shown a mixture that is as good to ten digits.
        for slack in (0, _JUST_WORSE):
            if len(left):
                verdicts = judge(risks[left] * (1 + slack), listed_rivals(found.risks))
                by[left], left = len(mixtures) + verdicts.by, left[verdicts.admissible]
                mixtures += [[*map(share, p.weights.tolist(), p.rules)] for p in verdicts.proofs]
        if len(left):
            raise ProblemError("rounding hides what dominates some rules", place, _PLAINER)
        return Dominators(by, mixtures)


def _judged_singly(space: RuleSpace, rules: Rules, risks: Array) -> ListedRules:
    """Some rules, set against all the others without listing those."""
    (admissible, by, proofs), rivals = judge_against_all(space, risks)
    mixtures: list[Sequence[WeightedRule]] = [[] for _ in proofs]
    for at in set(by[~admissible].tolist()):
        used = [rivals[number] for number in proofs[at].rules]
        shares = space.bayes_rules(used, proofs[at].weights, "lower max_experiments")
        mixtures[at] = space.numbered(shares)
    priors = np.reshape([proof.prior for proof in proofs], (-1, space.states))
    found = partial(Dominators, by, mixtures)
    return ListedRules(space, rules, risks, np.where(admissible, by, -1), priors, None, found)


def _own_rules(space: RuleSpace, among: _AdmissibleJudge | None) -> list[ListedRules]:
    """Each rule of the user's own, as a list of one."""
    found = []
    for name, rule in space.table.rules.items():
        shares, risk = space.of_written(rule)
        first, pure = (Rules.of(shares[:1]), risk[None]), len(shares) == 1
        listed = among.one(*first) if among and pure else _judged_singly(space, *first)
        listed.names[0], listed.mixture = name, [] if pure else space.numbered(shares)
        found.append(listed)
    return found
