"""The pages of `minimax` on a table: the mixture, and the working behind it."""

from collections.abc import Iterator
from functools import cached_property
from string import ascii_uppercase

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.table.minimax_result import Lot, Minimax
from bayesdec_cli.kinds.table.minimax_working import Equations, MinimaxWorking
from bayesdec_cli.kinds.table.page import StoppingPage
from bayesdec_cli.kinds.table.rule_charts import Marked, RiskSetCharts
from bayesdec_cli.kinds.table.rule_words import Phraser
from bayesdec_cli.kinds.table.rules_page import CUT, unconstrained
from bayesdec_cli.kinds.table.working_page import working_blocks
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import amount, capital, measure, number, percent, probability
from bayesdec_cli.show.working import bracketed

_STATE_COLUMNS = 6
_LONGEST_VERDICT = 200


class MinimaxPage(Page[Minimax, Minimax]):
    shows = Minimax

    @cached_property
    def _phraser(self) -> Phraser:
        return Phraser(self.part.space.table)

    @property
    def _what(self) -> str:
        return "regret" if self.part.criterion == "regret" else measure(self.problem)

    def _phrase(self, lot: Lot, phraser: Phraser | None = None) -> str:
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
        yield from unconstrained(part.space)
        if not part.proven and mixed is not None:
            gap = amount(abs(part.value - mixed), problem)
            yield (
                f"The search stopped short of a proof; no single rule is better by more than {gap}."
            )
        if part.tied:
            ties = listing([f"'{self._phraser.one(share)}'" for share in part.tied], most=4)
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
        part, whole = self.part, Phraser(self.part.space.table, None)
        rules = (
            [lot.weight, self._phrase(lot, whole), *entry["risk"].values(), label]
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
        star = Marked(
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


PAGES = (MinimaxPage, MinimaxWorkingPage)
