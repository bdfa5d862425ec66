"""The pages of a table's rules: the risk set, and the admissible rules."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import count_text
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.rule_charts import Drawn, RiskSetCharts, risk_bounds
from bayesdec_cli.kinds.table.rule_list import Listed, RiskSet, RuleList
from bayesdec_cli.kinds.table.rule_space import RuleSpace, WeightedRule
from bayesdec_cli.kinds.table.rule_words import Phraser
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Labels,
    Lines,
    Page,
    Paragraph,
    Sheet,
    Table,
)
from bayesdec_cli.show.text import long_table
from bayesdec_cli.show.words import Cell, capital, measure, measured, probability

# In a longer list, a rule gets one line, with a column for each outcome.
_SHORT_LIST = 1_000
CUT = "Long rules are cut at …; --format json has them whole."


class RuleListPage(Page[RuleList, RuleList]):
    shows = RuleList

    @cached_property
    def _phraser(self) -> Phraser:
        return Phraser(self.part.rules.space.table)

    def verdict(self) -> str:
        part, listed, space = self.part, self.part.rules, self.part.rules.space
        if cast(DecisionTable, self.problem).continuous:
            curve = ", and the admissible ones trace a curve" * (space.states == 2)
            return (
                f"A continuous observation gives infinitely many rules{curve}. Here are "
                f"{len(listed):,} admissible ones, each the best for some prior."
            )
        if (total := space.count) is not None:
            rules = f"{count_text(total)} rule{'s' * (total != 1)}"
        else:
            rules = (
                f"about 1e{space.digits:.0f} rules" if space.digits < 1e15 else "countless rules"
            )
        admissible = part.admissible_count if isinstance(part, RiskSet) else part.count
        if admissible is not None:
            text = f"{admissible:,} of {rules} {'is' if admissible == 1 else 'are'} admissible."
        else:
            text = f"There are {rules}."
        if admissible is None and not isinstance(part, RiskSet):
            return f"{text} Here is a sample of {len(listed):,} admissible ones."
        if not part.complete:
            return f"{text} The list stops after the first {len(listed):,}."
        if space.prior is None:
            return text
        # The first admissible rule that is Bayes for the problem's prior.
        candidates = np.flatnonzero(listed.prior_rows >= 0)
        risks = listed.risks[candidates] @ space.prior
        best = int(candidates[(risks <= risks.min() + TIE * abs(risks.min())).argmax()])
        value = float(space.mean_amounts(listed.risks[best], space.prior))
        return (
            f"{text} For your prior the best is rule {listed.labels[best]:,}, "
            f"{self._phraser.one(WeightedRule(1.0, listed.rules, best))}. "
            f"{capital(measured(value, self.problem))}."
        )

    def blocks(self) -> Iterator[Block]:
        part, listed = self.part, self.part.rules
        judged, long = isinstance(part, RiskSet), len(listed) > _SHORT_LIST
        if len(listed):
            yield Heading(f"{capital(measure(self.problem))} in each state, costs included")
            if long:
                yield _long(listed, judged)
            else:
                yield self._table([listed], numbered=True)
                yield from self._priors()
        if isinstance(part, RiskSet) and part.own:
            yield Heading("Your rules")
            yield self._table(part.own, numbered=False)
        yield from map(Paragraph, self._hints())
        if self._phraser.cut:
            yield Paragraph(CUT)
        if long and judged:
            yield Paragraph(
                "--table dominated_by, or --format json, says what dominates each rule."
            )
        yield Paragraph(
            "A rule is admissible when no mixture of rules is as good in every state and better in "
            "one. It is then the best rule for some prior."
        )

    def _hints(self) -> Iterator[str]:
        listed, space = self.part.rules, self.part.rules.space
        yield from unconstrained(space)
        if cast(DecisionTable, self.problem).continuous:
            return
        if listed.numbers is None:
            yield "The rules are too many to number, so these numbers only count this list."
        experiments = [
            space.table.experiments[m.experiment]
            for m in space.levels[0].moves
            if space.is_free(m.experiment)
        ]
        if experiments and space.levels[0].may_act:
            name = experiments[0].name
            yield (
                f"{name} is free, so each action counts twice: taken at once, and after {name} "
                f"whatever it shows. To count it once, give {name} 'required: true'."
            )

    def _table(self, lists: Sequence[Listed], numbered: bool) -> Table:
        """Each rule in words, with its risks and, in a risk set, what dominates it."""
        space, phraser, judged = lists[0].space, self._phraser, isinstance(self.part, RiskSet)
        rows: list[list[Cell]] = []
        for listed in lists:
            # With a continuous observation, the user's rules have cuts of their own.
            if listed.space.table is not phraser.table:
                phraser = Phraser(listed.space.table)
            numbers = space.amounts(listed.risks)
            if space.prior is not None:
                numbers = np.column_stack([numbers, space.mean_amounts(listed.risks, space.prior)])
            for at, phrase in enumerate(phraser(listed.rules, np.arange(len(listed)))):
                name = listed.names.get(at)
                rule = f"{name} = {phrase}" if name and numbered else phrase
                rule = phraser.mixture(listed.mixture) if listed.mixture else rule
                rows.append(
                    [int(listed.labels[at]) if numbered else name, rule, *numbers[at].tolist()]
                )
                if judged:
                    (by, mixtures), admissible = listed.dominators, listed.prior_rows[at] >= 0
                    rows[-1].append("nothing" if admissible else phraser.mixture(mixtures[by[at]]))
        header = ["", "rule", *space.table.states.all, *["your prior"] * (space.prior is not None)]
        return Table(header + ["dominated by"] * judged, rows)

    def _priors(self) -> Iterator[Block]:
        """For which priors each admissible rule is the best."""
        listed, states = self.part.rules, self.part.rules.space.table.states.all
        found = [
            pair
            for pair in zip(listed.labels.tolist(), listed.prior_rows, strict=True)
            if pair[1] >= 0
        ]
        if (ranges := listed.ranges) is not None:
            found.sort(key=lambda pair: ranges[pair[1]].round(12).tolist())
        if found and listed.ranges is not None:
            rows: list[list[Cell]] = [[at, *map(probability, listed.ranges[r])] for at, r in found]
            yield Heading(f"Where each admissible rule is best, by the probability of {states[0]}")
            yield Table(["rule", "from", "to"], rows)
        elif found:
            yield Heading("A prior for which each admissible rule is best")
            yield Table(["rule", *states], [[at, *listed.priors[r].tolist()] for at, r in found])

    def sheets(self) -> dict[str, Sheet]:
        listed = self.part.rules
        states, columns = listed.space.table.states.all, _Columns(listed)

        def chunk(which: Array) -> list[Column]:
            risks, means, priors = columns.numbers(which)
            names = [columns.names(which)] if listed.names else []
            admissible = listed.prior_rows[which] >= 0
            return [
                listed.labels[which],
                *names,
                *columns.choices(which),
                risks,
                means,
                admissible,
                priors,
            ]

        header = ["rule", *["name"] * bool(listed.names), "action", "experiment"]
        header += [f"{experiment}={outcome}" for experiment, outcome in columns.outcomes]
        header += [*[f"risk.{state}" for state in states], "bayes_risk", "admissible"]
        header += [f"prior.{state}" for state in states]
        found = {"rules": Sheet(header, map(chunk, listed.spans()))}
        if isinstance(self.part, RiskSet):
            found["dominated_by"] = Sheet(["rule", "weight", "by", "by_rule"], _dominated(listed))
        return found

    def charts(self) -> Iterator[Chart]:
        listed, own = self.part.rules, self.part.own if isinstance(self.part, RiskSet) else ()
        named = [(rule.names[0], rule.risks[0]) for rule in own]
        drawn = Drawn(listed.risks, listed.labels, listed.prior_rows >= 0)
        return RiskSetCharts(listed.space, drawn, named).all()


def unconstrained(space: RuleSpace) -> Iterator[str]:
    """That the file's constraints do not narrow these rules."""
    if space.table.constraints:
        drawn = " --plot draws the bounds on risks." * bool(risk_bounds(space))
        yield f"All rules count here; it is 'solve' that keeps to 'subject_to'.{drawn}"


class _Columns:
    """The list as columns: first choice, what follows each outcome, risks, and a prior for it."""

    def __init__(self, listed: Listed) -> None:
        self._listed, table = listed, listed.space.table
        experiments = table.experiments
        self._firsts = ["", *table.actions, *[experiment.name for experiment in experiments]]
        phraser, runs = Phraser(table, None), listed.rules.runs
        # Each list of rules that follows some outcome is phrased once.
        self._phrases, offsets = [""], {}
        for child in dict.fromkeys(child for run in runs for child in run.children):
            offsets[child] = len(self._phrases)
            self._phrases += phraser.whole(child).tolist()
        self._offsets = [np.array([offsets[child] for child in run.children]) for run in runs]
        # A sample of rules may have several runs of one experiment, which share their columns.
        columns: dict[tuple[int, int], int] = {}
        self._columns = [
            [columns.setdefault((run.experiment, at), len(columns)) for at in run.outcomes]
            for run in runs
        ]
        self.outcomes = [(experiments[e].name, experiments[e].outcomes[at]) for e, at in columns]

    def choices(self, which: Array) -> list[Labels]:
        """The action, the experiment, and then the outcomes."""
        rules, actions = self._listed.rules, len(self._listed.space.acts)
        action, experiment = np.zeros((2, len(which)), dtype=int)
        acts = which < len(rules.actions)
        action[acts] = 1 + rules.actions[which[acts]]
        codes = np.zeros((len(self.outcomes), len(which)), dtype=int)
        for at, (run, mine, picks) in enumerate(rules.by_run(which)):
            experiment[mine] = 1 + actions + run.experiment
            if len(picks):
                # The rules of a run are next to each other.
                first = mine.argmax()
                codes[self._columns[at], first : first + len(picks)] = (picks + self._offsets[at]).T
        after = [_used(column, self._phrases) for column in codes]
        return [Labels(action, self._firsts), Labels(experiment, self._firsts), *after]

    def numbers(self, which: Array) -> tuple[Array, Array, Array]:
        """Risks, Bayes risks and priors; NaN where there is none."""
        listed, space = self._listed, self._listed.space
        risks, prior_row = listed.risks[which], listed.prior_rows[which]
        means = np.full(len(which), np.nan)
        if space.prior is not None:
            means = space.mean_amounts(risks, space.prior)
        priors = np.where(prior_row[:, None] >= 0, listed.priors[prior_row], np.nan)
        return space.amounts(risks), means, priors

    def names(self, which: Array) -> Labels:
        codes = np.zeros(len(which), dtype=int)
        for code, at in enumerate(self._listed.names, 1):
            codes[which == at] = code
        return Labels(codes, ["", *self._listed.names.values()])


def _used(codes: Array, names: list[str]) -> Labels:
    if len(names) < 100:
        return Labels(codes, names)
    used, codes = np.unique(codes, return_inverse=True)
    return Labels(codes, [names[at] for at in used])


def _long(listed: Listed, judged: bool) -> Lines:
    space, columns = listed.space, _Columns(listed)
    states, means = space.table.states.all, space.prior is not None
    several = len({experiment for experiment, _ in columns.outcomes}) > 1

    def chunk(which: Array) -> list[Array | Labels]:
        risks, mean, priors = columns.numbers(which)
        action, experiment, *after = columns.choices(which)
        status = Labels((listed.prior_rows[which] >= 0).astype(int), ["no", "yes"])
        first = Labels(action.codes + experiment.codes, action.names)
        return [
            listed.labels[which],
            *risks.T,
            *[mean] * means,
            *([status] if judged else priors.T),
            first,
            *after,
        ]

    header = ["", *states, *["your prior"] * means]
    header += ["admissible"] if judged else [f"P({state})" for state in states]
    header += ["first", *[f"{e}={o}" if several else o for e, o in columns.outcomes]]
    ends = space.amounts(np.array([listed.risks.min(axis=0), listed.risks.max(axis=0)]))
    largest = np.abs(ends).max(axis=0).tolist()
    largest = [int(listed.labels.max()), *largest, *[max(largest)] * means]
    largest += [1.0] * (len(header) - len(largest))
    return Lines(long_table(header, map(chunk, listed.spans()), largest))


def _dominated(listed: Listed) -> Iterator[list[Column]]:
    """A row for each rule of each dominating mixture."""
    by, mixtures = listed.dominators
    phraser = Phraser(listed.space.table, None)
    shares = [share for mixture in mixtures for share in mixture]
    sizes = np.array([len(mixture) for mixture in mixtures], dtype=int)
    weights = np.array([share.weight for share in shares])
    numbers, phrases = [str(share.number or "") for share in shares], [*map(phraser.one, shares)]
    for span in listed.spans():
        which = span[listed.prior_rows[span] < 0]
        counts = sizes[by[which]]
        rows = np.repeat(np.cumsum(sizes)[by[which]] - np.cumsum(counts), counts)
        rows += np.arange(len(rows))
        yield [
            np.repeat(which + 1, counts),
            weights[rows],
            _used(rows, numbers),
            _used(rows, phrases),
        ]
