"""The page of `solve --explain` for a table."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np

from bayesdec_cli.kinds.table.working import Arithmetic, Comparison, Term, Update, Working
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import first_best
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Table
from bayesdec_cli.show.words import Cell, capital, counted, evidence, measure, number
from bayesdec_cli.show.working import best_of, bracketed, weighted_sum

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


def _bayes_rule(name: str, update: Update) -> Iterator[Block]:
    yield Heading(f"Working: {name}. Likelihood, P(result | state)")
    yield _grid("result", update.likelihood)
    yield Heading("Joint, P(state) × P(result | state); each row adds up to the marginal")
    yield _grid("result", update.joint, ("marginal", update.marginal))
    yield Heading("Posterior, P(state | result) = joint / marginal")
    yield _grid("result", update.posterior)


def _acting_after(name: str, update: Update, value: float, problem: Problem) -> Iterator[Block]:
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


def _known(one: Comparison) -> str:
    return evidence(one.given, one.ranges) or "none"


def _term(term: Term) -> tuple[float, str]:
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
