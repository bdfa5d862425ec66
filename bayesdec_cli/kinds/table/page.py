"""The pages of `solve` for a table: information, stopping, the criteria, and the working."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import cast

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.table.criteria import Criteria, Undecided
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.solve import Information
from bayesdec_cli.kinds.table.stopping import TALLIES, Stopping
from bayesdec_cli.kinds.table.working import Arithmetic, OneUse, OptionValues, OutcomeTerm, Working
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import first_best
from bayesdec_cli.policy.continuous.accuracy import Quantised
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.chart import COLOURS, FAINT, Chart, Plot, curves_chart
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.pages import solution
from bayesdec_cli.show.words import (
    Cell,
    amount,
    capital,
    counted,
    cut_short,
    evidence,
    loss_or_payoff,
    measure,
    number,
    probability,
    span,
)
from bayesdec_cli.show.working import best_of, bracketed, weighted_sum


class InformationPage(Page[Information, Solution]):
    """What the experiments are worth, and how the user's own rules fare."""

    shows = Information

    def _experiments(self, every: bool) -> Table:
        own = f"its own {loss_or_payoff(self.problem)}"
        header = [
            "experiment",
            "one use (EVSI)",
            "cost",
            own,
            "delay",
            "net",
            "mean uses in the policy",
        ]
        worths = [(name, w) for name, w in self.part.experiments.items() if every or w.available]
        rows = [(name, w.evsi, w.cost, w.amount, w.delay, w.net, w.mean_uses) for name, w in worths]
        return Table(header, rows)

    def _rules(self) -> Table:
        rows = [(rule.name, rule.value, rule.shortfall) for rule in self.part.rules or ()]
        return Table(["rule", measure(self.problem), "worse than the best by"], rows)

    def blocks(self) -> Iterator[Block]:
        yield Heading("Value of information (EVSI, EVPI): what it is worth, against acting now")
        if (table := self._experiments(every=False).without_empty()).rows:
            yield table if self.part.adaptive else table.without(table.header[-1])
        if self.part.evpi is None:
            yield Paragraph("No EVPI is given where experiments pay or discount under a utility.")
        else:
            against = ", over the best policy" * cast(DecisionTable, self.problem).pays
            evpi = amount(self.part.evpi, self.problem)
            yield Paragraph(f"Knowing the state for certain (EVPI) is worth {evpi}{against}.")
        if self.part.rules:
            yield Heading("Your rules")
            yield self._rules()

    def sheets(self) -> dict[str, Sheet]:
        keys = ["experiment", "evsi", "cost", "amount", "delay", "net", "mean_uses"]
        table = self._experiments(every=True)._replace(header=keys)
        pays = cast(DecisionTable, self.problem).pays
        found = {"information": (table if pays else table.without("amount", "delay")).as_sheet()}
        if self.part.rules:
            found["rules"] = self._rules().as_sheet("rule", "value", "shortfall")
        return found


class StoppingPage(Page[Stopping, Result]):
    """The stopping boundary of one repeated test."""

    shows = Stopping

    @property
    def _tally(self) -> str:
        (first, second), tally = self.part.boundary.outcomes, self.part.boundary.tally
        if tally == "lead":
            return f"results of {first} minus results of {second}"
        return f"results of {first if tally == 'first' else second}"

    def blocks(self) -> Iterator[Block]:
        yield Heading("Policy: when to stop")
        yield from self.table(cast(Solution, self.result).request.rows)

    def table(self, most: int | None) -> Iterator[Block]:
        boundary = self.part.boundary
        choices = list(dict.fromkeys([boundary.experiment, *(b.choose for b in boundary.bands)]))
        rows = []
        for uses, group in groupby(boundary.bands, key=lambda band: band.uses):
            bands = list(group)
            spans = [", ".join(span(*b.tally) for b in bands if b.choose == c) for c in choices]
            rows.append([span(*uses), *spans])
        shown = rows[:most]
        yield Paragraph(f"Count {self._tally}, and find the count in its row.")
        yield Table(["runs so far", f"run {choices[0]}", *choices[1:]], shown)
        yield from paragraph([cut_short("first", len(shown), len(rows), "rows", "boundary")])

    def sheets(self) -> dict[str, Sheet]:
        header = ["uses", self.part.boundary.outcomes[0], "choose"]
        return {"boundary": sheet_of(header, self.part.points)}

    def charts(self) -> Iterator[Chart]:
        yield Chart("boundary", "When to stop", self._draw, 3.6)

    def _draw(self, plot: Plot) -> None:
        boundary = self.part.boundary
        uses, firsts, choices = map(np.array, zip(*self.part.points, strict=True))
        tally = np.array([firsts, uses - firsts]).T @ TALLIES[boundary.tally]
        for at, choice in enumerate(dict.fromkeys([boundary.experiment, *choices.tolist()])):
            here, name = choices == choice, choice if at else f"run {choice}"
            colour = COLOURS[(at - 1) % len(COLOURS)] if at else FAINT
            plot.dots(uses[here], tally[here], name, marker="o^vsD"[at % 5], color=colour, ms=5)
        plot.axes.locator_params(integer=True)
        plot.name_axes("runs so far", self._tally)


class QuantisedPage(Page[Quantised, Solution]):
    """How closely ranges stood for several continuous readings."""

    shows = Quantised
    leads = True

    def error(self) -> float | None:
        return self.part.discretisation["error"]

    def blocks(self) -> Iterator[Block]:
        found = self.part.discretisation
        rough = " That is over 0.2% of it, so it has not settled." * (not found["settled"])
        yield Paragraph(
            f"Each reading is told only by its range among {found['points']:,}, which leaves an "
            f"error of up to about {number(found['error'], 2)} in the value.{rough} Later choices "
            "turn on the readings together; --given answers for any values of them."
        )


# With more states than this, a table by state is left to CSV.
_STATE_COLUMNS = 30


class UndecidedPage(Page[Undecided, Result]):
    shows = Undecided


class CriteriaPage(Page[Criteria, Result]):
    shows = Criteria

    @property
    def _table(self) -> DecisionTable:
        return cast(DecisionTable, self.problem)

    @property
    def _names(self) -> dict[str, str]:
        """As textbooks call them, for losses or for payoffs."""
        cautious, bold = ("minimax", "minimin") if self.problem.sign > 0 else ("maximin", "maximax")
        names = [cautious, bold, "Laplace", "Hurwicz", "minimax regret"]
        return dict(zip(self.part.criteria, names, strict=True))

    def verdict(self) -> str | None:
        if self._table.prior is not None:
            return None
        backers: dict[str, list[str]] = {}
        for key, one in self.part.criteria.items():
            chosen = listing([one.decision, *one.ties], "or", 4)
            backers.setdefault(chosen, []).append(self._names[key])
        if len(backers) == 1:
            return f"There is no prior, but all five criteria choose {next(iter(backers))}."
        choices = "; ".join(f"{chosen} by {listing(names)}" for chosen, names in backers.items())
        return f"There is no prior, and the criteria differ: {choices}."

    def blocks(self) -> Iterator[Block]:
        part, table, names = self.part, self._table, self._names
        meanings = [
            "worst case",
            "best case",
            "mean of the states",
            f"{probability(part.optimism)} × best + {probability(1 - part.optimism)} × worst",
            "greatest regret",
        ]
        yield Heading("Criteria that need no prior")
        rows = [
            (names[key], meaning, listing([one.decision, *one.ties], "or", 4), one.value)
            for (key, one), meaning in zip(part.criteria.items(), meanings, strict=True)
        ]
        yield Table(["criterion", "judges by", "choose", "value"], rows)
        if table.utility is not None:
            yield Paragraph("The values of Laplace and Hurwicz are certain equivalents.")
        if part.request.explain:
            yield Heading(f"{capital(loss_or_payoff(table))} in each state")
            yield from self._by_state(part.amounts, "amounts")
        yield Heading("Each action by each criterion")
        yield from self._cut(self._scores()._replace(header=["action", *names.values()]), "scores")
        yield Heading("Regret: how much worse than the best action in that state")
        yield from self._by_state(part.regrets, "regret")
        yield Heading("Hurwicz's choice, by the weight of the best case ('optimism')")
        stretches = [(one.decision, one.from_, one.to) for one in part.by_optimism]
        yield Table(["choose", "from", "to"], stretches)
        if table.prior is None:
            more = ", and uses the experiments, which these criteria leave out" * bool(
                table.experiments
            )
            scored = " 'risk-set' scores your rules." * bool(table.rules)
            yield Paragraph(
                f"Add a 'prior' for one answer. 'minimax' also draws lots{more}.{scored}"
            )

    def _scores(self) -> Table:
        found = self.part.criteria
        rows: list[list[Cell]] = [
            [a, *(one.options[a] for one in found.values())] for a in self._table.actions
        ]
        return Table(["action", *found], rows)

    def _matrix(self, cells: Array) -> Iterator[list[Cell]]:
        return (
            [action, *row.tolist()] for action, row in zip(self._table.actions, cells, strict=True)
        )

    def _by_state(self, cells: Array, sheet: str) -> Iterator[Block]:
        if len(self._table.states) > _STATE_COLUMNS:
            yield Paragraph(f"With {number(len(self._table.states))} states, see --table {sheet}.")
        else:
            yield from self._cut(
                Table(["action", *self._table.states], [*self._matrix(cells)]), sheet
            )

    def _cut(self, table: Table, sheet: str) -> Iterator[Block]:
        shown = table.rows[: self.part.request.rows]
        yield table._replace(rows=shown)
        yield from paragraph([cut_short("first", len(shown), len(table.rows), "actions", sheet)])

    def sheets(self) -> dict[str, Sheet]:
        part, header = self.part, ["action", *self._table.states]
        rows = (
            (key, c.decision, " and ".join(c.ties), c.value) for key, c in part.criteria.items()
        )
        return {
            "criteria": sheet_of(["criterion", "decision", "ties", "value"], rows),
            "scores": self._scores().as_sheet(),
            "amounts": sheet_of(header, self._matrix(part.amounts)),
            "regret": sheet_of(header, self._matrix(part.regrets)),
        }

    def charts(self) -> Iterator[Chart]:
        if self.problem.utility is None:
            worst, best = (self.part.criteria[key].options for key in ("minimax", "minimin"))
            actions = dict.fromkeys([*(one.decision for one in self.part.by_optimism), *worst])
            lines = {action: [worst[action], best[action]] for action in actions}
            axes = "optimism, the weight of the best case", loss_or_payoff(self.problem)
            yield curves_chart("hurwicz", "Hurwicz's criterion", np.array([0.0, 1.0]), lines, axes)


# With more states than this, a stage's table leaves out the posterior.
_BELIEFS = 4


class WorkingPage(Page[Working, Result]):
    shows = Working

    def blocks(self) -> Iterator[Block]:
        return working_blocks(self.part.working, self.problem)


def working_blocks(
    working: Arithmetic, problem: Problem, end: str = "the answer"
) -> Iterator[Block]:
    worth, start = measure(problem), working.stages[-1]
    yield Heading("Working: acting now")
    yield _grid("", {"P(state)": working.prior})
    table = _grid("action", working.amounts, (worth, working.actions))
    values = [problem.sign * value for value in working.actions.values()]
    yield table._replace(marked=[values.index(min(values))])
    for name, update in working.experiments.items():
        yield from _bayes_rule(name, update)
        if not working.sequential:
            yield from _acting_after(name, update, start.options[name], problem)
    if working.sequential:
        yield from _stages(working, problem)
    choice = f"{'run' if start.choose in start.outcomes else 'choose'} {start.choose}"
    yield Heading(f"Working: {end}")
    yield Paragraph(f"{capital(best_of(start.options, start.value, problem))}, so {choice}.")


def _bayes_rule(name: str, update: OneUse) -> Iterator[Block]:
    yield Heading(f"Working: {name}. Likelihood, P(result | state)")
    yield _grid("result", update.likelihood)
    yield Heading("Joint, P(state) × P(result | state); each row adds up to the marginal")
    yield _grid("result", update.joint, ("marginal", update.marginal))
    yield Heading("Posterior, P(state | result) = joint / marginal")
    yield _grid("result", update.posterior)


def _acting_after(name: str, update: OneUse, value: float, problem: Problem) -> Iterator[Block]:
    chosen = {
        seen: [*row][first_best(problem.sign * np.array([*row.values()]))]
        for seen, row in update.actions.items()
    }
    yield Heading(f"Posterior {measure(problem)} of each action, costs included")
    yield _grid("result", update.actions, ("best", chosen))
    terms = [(update.marginal[x], bracketed(update.actions[x][a])) for x, a in chosen.items()]
    yield Paragraph(f"Running {name} once, then acting: {weighted_sum(terms, value, problem)}.")


def _stages(working: Arithmetic, problem: Problem) -> Iterator[Block]:
    counts = (
        "what is still to come, discounted to the start"
        if working.on_branches
        else "the whole path"
    )
    text = (
        f"From the last stage back, each option's {measure(problem)} is that of {counts}. An "
        "experiment's is the mean, over its results, of the best value at the next stage."
    )
    if not working.complete:
        text += (
            " The sets of results are too many to show, so these are the earliest that the best "
            "choices reach. --rows shows more, and --given starts from any other."
        )
    yield Heading("Working: backward induction")
    yield Paragraph(text)
    states = list(working.prior) if len(working.prior) <= _BELIEFS else []
    for uses, group in groupby(working.stages, key=lambda one: one.uses):
        stage = list(group)
        options = list(dict.fromkeys(name for one in stage for name in one.options))
        rows: list[list[Cell]] = [
            [
                _known(one),
                *map(one.posterior.get, states),
                *map(one.options.get, options),
                one.choose,
            ]
            for one in stage
        ]
        yield Heading(f"After {counted(uses, 'result')}" if uses else "Before any result")
        yield Table(["results", *(f"P({state})" for state in states), *options, "best"], rows)
        sums = [
            (
                _known(one),
                name,
                weighted_sum([*map(_term, terms.values())], one.options[name], problem),
            )
            for one in stage
            for name, terms in one.outcomes.items()
        ]
        if sums:
            yield Table(["results", "run", "over its results, in order"], sums)


def _known(one: OptionValues) -> str:
    return evidence(one.given, one.ranges) or "none"


def _term(term: OutcomeTerm) -> tuple[float, str]:
    if term.amount is None:
        return term.probability, bracketed(term.value)
    return term.probability, f"({number(term.amount)} + {bracketed(term.value)})"


def _grid(
    corner: str, rows: Mapping[str, Mapping[str, float]], *extra: tuple[str, Mapping[str, Cell]]
) -> Table:
    """A matrix by its names, with `extra` columns after it."""
    return Table(
        [corner, *next(iter(rows.values())), *[name for name, _ in extra]],
        [[name, *row.values(), *[cells[name] for _, cells in extra]] for name, row in rows.items()],
    )


PAGES = (
    *solution.PAGES,
    StoppingPage,
    QuantisedPage,
    InformationPage,
    UndecidedPage,
    CriteriaPage,
    WorkingPage,
)
