"""The pages of a table's rules: the risk set, the admissible rules, and minimax."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from string import ascii_uppercase
from typing import Any, cast

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import count_text, listing
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.page import StoppingPage, working_blocks
from bayesdec_cli.kinds.table.rules.charts import (
    MinimaxMark,
    PlottedRules,
    RiskSetCharts,
    risk_bounds,
)
from bayesdec_cli.kinds.table.rules.minimax_result import (
    Equations,
    Minimax,
    MinimaxWorking,
    MixedRule,
)
from bayesdec_cli.kinds.table.rules.risk_set import ListedRules, RiskSet, RuleList
from bayesdec_cli.kinds.table.rules.space import (
    LARGEST_EXPONENT,
    RuleSpace,
    RuleWriter,
    WeightedRule,
)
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
    sheet_of,
)
from bayesdec_cli.show.text import long_table
from bayesdec_cli.show.words import (
    Cell,
    amount,
    capital,
    measure,
    measured,
    number,
    percent,
    probability,
)
from bayesdec_cli.show.working import bracketed

# What a reader can take in of one rule.
_LONGEST = 300
_MOST_NAMED = 4


class _Nested(str):
    """The phrase of a rule that runs an experiment, which needs brackets inside another."""


class RulePhraser(RuleWriter):
    """`survey: drill if present; sell if absent`. Beyond `longest` letters, a phrase is cut."""

    def __init__(self, table: DecisionTable, longest: int | None = _LONGEST) -> None:
        super().__init__(table)
        self._longest = longest
        self.cut = False

    def run(self, experiment: str, outcomes: list[str], rows: list[list[Any]]) -> list[Any]:
        counting = all(name.isdecimal() for name in outcomes) and [*map(int, outcomes)] == list(
            range(int(outcomes[0]), int(outcomes[0]) + len(outcomes))
        )
        return [self._phrase(experiment, outcomes, row, counting) for row in rows]

    def _phrase(self, experiment: str, outcomes: list[str], row: list[str], counting: bool) -> str:
        cases: dict[str, list[str]] = {}
        for then, places in groupby(range(len(row)), row.__getitem__):
            names = [outcomes[at] for at in places]
            if counting and len(names) > 2:
                names = [f"{names[0]} to {names[-1]}"]
            cases.setdefault(f"({then})" if isinstance(then, _Nested) else then, []).extend(names)
        # The condition goes first where a long consequence would part it from its experiment.
        form = "if {1}, {0}" if any(isinstance(then, _Nested) for then in row) else "{0} if {1}"
        parts = [form.format(then, listing(n, "or", len(n))) for then, n in cases.items()]
        usual, names = max(cases.items(), key=lambda case: len(case[1]))
        if len(cases) == 1:
            parts = [f"{usual} regardless"]
        elif len(names) > _MOST_NAMED:
            del parts[list(cases).index(usual)]
            parts.append(f"otherwise {usual}")
        text = f"{experiment}: {'; '.join(parts)}"
        if self._longest and len(text) > self._longest:
            text, self.cut = text[: self._longest].rsplit(" ", 1)[0] + " …", True
        return _Nested(text)

    def mixture(self, shares: Sequence[WeightedRule]) -> str:
        """By the rules' numbers where they have them: `40% rule 1 + 60% rule 3`."""
        names = [f"rule {share.number}" if share.number else self.one(share) for share in shares]
        if len(shares) == 1:
            return names[0]
        return " + ".join(
            f"{percent(share.weight)} " + (f"({name})" if isinstance(name, _Nested) else name)
            for share, name in zip(shares, names, strict=True)
        )


# In a longer list, a rule gets one line, with a column for each outcome.
_SHORT_LIST = 1_000
CUT = "Long rules are cut at …; --format json has them whole."


class RuleListPage(Page[RuleList, RuleList]):
    shows = RuleList

    @cached_property
    def _phraser(self) -> RulePhraser:
        return RulePhraser(self.part.rules.space.table)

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
                f"about 1e{space.digits:.0f} rules"
                if space.digits < LARGEST_EXPONENT
                else "countless rules"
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
        yield from constraints_remark(space)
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

    def _table(self, lists: Sequence[ListedRules], numbered: bool) -> Table:
        """Each rule in words, with its risks and, in a risk set, what dominates it."""
        space, phraser, judged = lists[0].space, self._phraser, isinstance(self.part, RiskSet)
        rows: list[list[Cell]] = []
        for listed in lists:
            # With a continuous observation, the user's rules have cuts of their own.
            if listed.space.table is not phraser.table:
                phraser = RulePhraser(listed.space.table)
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
        drawn = PlottedRules(listed.risks, listed.labels, listed.prior_rows >= 0)
        return RiskSetCharts(listed.space, drawn, named).all()


def constraints_remark(space: RuleSpace) -> Iterator[str]:
    """That the file's constraints do not narrow these rules."""
    if space.table.constraints:
        drawn = " --plot draws the bounds on risks." * bool(risk_bounds(space))
        yield f"All rules count here; it is 'solve' that keeps to 'subject_to'.{drawn}"


class _Columns:
    """The list as columns: first choice, what follows each outcome, risks, and a prior for it."""

    def __init__(self, listed: ListedRules) -> None:
        self._listed, table = listed, listed.space.table
        experiments = table.experiments
        self._firsts = ["", *table.actions, *[experiment.name for experiment in experiments]]
        phraser, runs = RulePhraser(table, None), listed.rules.runs
        # Each list of rules that follows some outcome is phrased once.
        self._phrases, offsets = [""], {}
        for child in dict.fromkeys(child for run in runs for child in run.children):
            offsets[child] = len(self._phrases)
            self._phrases += phraser.every(child).tolist()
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


def _long(listed: ListedRules, judged: bool) -> Lines:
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


def _dominated(listed: ListedRules) -> Iterator[list[Column]]:
    """A row for each rule of each dominating mixture."""
    by, mixtures = listed.dominators
    phraser = RulePhraser(listed.space.table, None)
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


_STATE_COLUMNS = 6
_LONGEST_VERDICT = 200


class MixturePage(Page[Minimax, Minimax]):
    shows = Minimax

    @cached_property
    def _phraser(self) -> RulePhraser:
        return RulePhraser(self.part.space.table)

    @property
    def _what(self) -> str:
        return "regret" if self.part.criterion == "regret" else measure(self.problem)

    def _phrase(self, lot: MixedRule, phraser: RulePhraser | None = None) -> str:
        if lot.rule and (phraser or not lot.stopping):
            return str((phraser or self._phraser).one(lot.rule))
        assert lot.stopping is not None
        return f"{lot.stopping.boundary.experiment}, until its stopping table says to act"

    def verdict(self) -> str:
        lots = [(percent(lot.weight), self._phrase(lot)) for lot in self.part.lots]
        long = sum(len(phrase) for _, phrase in lots) > _LONGEST_VERDICT
        long |= any(lot.stopping for lot in self.part.lots)
        if len(lots) == 1:
            advice = "Follow the rule below" if long else f"Choose {lots[0][1]}"
        elif long:
            advice = f"Draw lots among the {len(lots)} rules below"
        else:
            advice = "Draw lots: " + listing([f"{share} for '{phrase}'" for share, phrase in lots])
        return f"{advice}. Worst {self._what} {amount(self.part.value, self.problem)}."

    def blocks(self) -> Iterator[Block]:
        part, problem, space = self.part, self.problem, self.part.space
        yield from map(Paragraph, self._cautions())
        states = list(part.risk) if len(part.risk) <= _STATE_COLUMNS else []
        rows = [
            [label, self._phrase(lot), lot.weight, *(entry["risk"][s] for s in states)]
            for label, lot, entry in zip(_labels(self.part), part.lots, part.mixture, strict=True)
        ]
        yield Heading("The rule" if len(rows) == 1 else "The mixture")
        yield Table(["", "rule", "weight", *states], rows)
        if self._phraser.cut:
            more = " 'solve' with the prior below prints one like them as a policy."
            yield Paragraph(CUT if part.pure else CUT + more)
        for label, lot in zip(_labels(self.part), part.lots, strict=True):
            if lot.stopping:
                yield Heading(f"Rule {label}: when to stop")
                yield from StoppingPage(lot.stopping, part, self.pages).table(None)
        yield Heading("In each state")
        yield self._states()
        if part.prior_unique is False:
            yield Paragraph("Other priors are least favourable too; this one lies among them.")
        if part.bayes_risk is not None and space.prior is not None:
            best = float(space.mean_amounts(space.least_risk(space.prior), space.prior))
            yield Paragraph(
                f"{capital(measure(problem))} for your prior: {amount(part.bayes_risk, problem)}, "
                f"where the best rule for it has {amount(best, problem)}."
            )

    def _cautions(self) -> Iterator[str]:
        part, problem, mixed = self.part, self.problem, self.part.mixed_value
        yield from constraints_remark(part.space)
        if not part.proven and mixed is not None:
            gap = amount(abs(part.value - mixed), problem)
            yield (
                f"The search stopped short of a proof; no single rule is better by more than {gap}."
            )
        if part.tied_rules:
            ties = listing([f"'{self._phraser.one(share)}'" for share in part.tied_rules], most=4)
            yield f"As good at worst: {ties}."
        if mixed is not None and (worst := amount(mixed, problem)) != amount(part.value, problem):
            yield f"Drawing lots among rules would make the worst {self._what} {worst}."
        if not part.admissible:
            yield (
                "This rule is not admissible: "
                "a mixture is as good in every state, and better in one."
            )

    def _states(self) -> Table:
        part, prior = self.part, self.part.least_favorable_prior
        rows = [
            (state, risk, part.regret[state], prior[state]) for state, risk in part.risk.items()
        ]
        return Table(["state", measure(self.problem), "regret", "least favourable prior"], rows)

    def sheets(self) -> dict[str, Sheet]:
        part, uncut = self.part, RulePhraser(self.part.space.table, None)
        rules = (
            [lot.weight, self._phrase(lot, uncut), *entry["risk"].values(), label]
            for label, lot, entry in zip(_labels(self.part), part.lots, part.mixture, strict=True)
        )
        found = {
            "mixture": sheet_of(
                ["weight", "rule", *[f"risk.{s}" for s in part.risk], "number"], rules
            ),
            "states": self._states().as_sheet("state", "risk", "regret", "least_favorable_prior"),
        }
        stops = [
            (at, lot.stopping)
            for at, lot in zip(_labels(self.part), part.lots, strict=True)
            if lot.stopping
        ]
        if stops:
            points = (
                [label, stop.boundary.experiment, stop.boundary.outcomes[0], *point]
                for label, stop in stops
                for point in stop.points
            )
            header = ["number", "experiment", "outcome", "uses", "count", "choose"]
            found["boundary"] = sheet_of(header, points)
        return found

    def charts(self) -> Iterator[Chart]:
        part, regret = self.part, self.part.criterion == "regret"
        weights = np.array([lot.weight for lot in part.lots])
        name = "pure " * part.pure + "minimax" + " regret" * regret
        prior = None if regret else np.array([*part.least_favorable_prior.values()])
        star = MinimaxMark(
            name, weights @ part.risks, prior, regret, part.risks, np.array(_labels(self.part))
        )
        return RiskSetCharts(part.space, None, minimax=star).all()


class MinimaxWorkingPage(Page[MinimaxWorking, Minimax]):
    shows = MinimaxWorking

    def blocks(self) -> Iterator[Block]:
        working, result, problem = self.part.working, self.result, self.problem
        what = "regret" if result.criterion == "regret" else measure(problem)
        if problem.utility is not None:
            yield Paragraph("Lots average utilities, so the equations are in expected utility.")
        if not result.pure:
            yield from self._weights(working, what)
            yield from self._prior(working)
        yield Heading("Working: why that prior is least favourable")
        yield Paragraph("The best rule against it is found as for any other prior.")
        yield from working_blocks(working.bayes, problem, "the best rule against that prior")
        bound = amount(result.value if result.mixed_value is None else result.mixed_value, problem)
        text = f"Against that prior, no rule averages a better {what} than {bound}"
        if result.criterion == "regret" and problem.utility is None:
            best, informed = working.bayes.stages[-1].value, working.with_the_state_known
            terms = (best, informed)[:: problem.sign]
            gap = f"{number(terms[0])} - {bracketed(terms[1])}"
            text += f", which is {gap}, the gap to knowing the state"
        text += (
            ". A worst case is never better than an average, so no rule has a better worst case."
        )
        yield Heading("Working: the answer")
        if result.pure:
            found = "no pure rule has" if result.proven else "no pure rule was found with"
            text += f" Without lots, {found} a better worst case than the one above"
        else:
            one = "rule" if len(result.lots) == 1 else "mixture"
            text += (
                f" The {one} above reaches it, so it is minimax, and no prior is less favourable"
            )
        yield Paragraph(f"{text}: {amount(result.value, problem)}.")

    def _weights(self, working: Equations, what: str) -> Iterator[Block]:
        lots = self.result.lots
        names = [f"w{label}" for label in _labels(self.result)]
        worst = working.worst
        yield Heading("Working: the equalising equations")
        if len(lots) == 1:
            same = "the same, and " * (len(worst) > 1)
            yield Paragraph(
                f"One rule is enough. Its {what} is {same}at its worst in {listing(worst)}."
            )
            return
        yield Paragraph(
            f"With {listing(names)} the weights of the rules, the mixture's {what} is made the "
            "same in the states where it is worst:"
        )
        rows = [
            (
                state,
                _linear([risk[state] for risk in working.risks], names)
                + self._equals(working, state),
            )
            for state in worst
        ]
        yield Table(["state", "equation"], [*rows, ("", " + ".join(names) + " = 1")])
        solved = [
            f"{name} = {probability(lot.weight)}" for name, lot in zip(names, lots, strict=True)
        ]
        elsewhere = " In the other states it is better." * (len(worst) < len(self.result.risk))
        yield Paragraph(f"So {listing([*solved, f'v = {number(working.value)}'])}.{elsewhere}")

    def _equals(self, working: Equations, state: str) -> str:
        if self.problem.utility is None or self.result.criterion != "regret":
            return " = v"
        return f" = u({number(self.result.risk[state])}), a regret of v"

    def _prior(self, working: Equations) -> Iterator[Block]:
        prior, lots = self.result.least_favorable_prior, self.result.lots
        names = [f"P({state})" for state in working.worst]
        yield Heading("Working: the least favourable prior")
        if len(lots) > 1:
            yield Paragraph("It lies on those states, and makes the mixture's rules equally good:")
            rows = [
                (
                    label,
                    _linear([risk[state] for state in working.worst], names) + " = the same",
                )
                for label, risk in zip(_labels(self.result), working.risks, strict=True)
            ]
            yield Table(["rule", "equation"], [*rows, ("", " + ".join(names) + " = 1")])
        else:
            yield Paragraph("It lies where the rule is at its worst, and makes that rule the best.")
        solved = listing(
            [f"P({state}) = {probability(prior[state])}" for state in working.worst], most=30
        )
        yield Paragraph(f"{'So' if self.result.prior_unique else 'One such prior has'} {solved}.")


def _labels(result: Minimax) -> list[int | str]:
    """The rules' numbers in `risk-set`; where rules have none, letters."""
    return [
        lot.number or ascii_uppercase[at % 26] * (1 + at // 26)
        for at, lot in enumerate(result.lots)
    ]


def _linear(coefficients: list[float], names: list[str]) -> str:
    return " + ".join(f"{bracketed(c)} {name}" for c, name in zip(coefficients, names, strict=True))


PAGES = (RuleListPage, MixturePage, MinimaxWorkingPage)
