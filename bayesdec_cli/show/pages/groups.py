"""Groups in words and a table."""

import math
from collections.abc import Iterator
from operator import attrgetter

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.statistical.groups import Group, GroupsSummary
from bayesdec_cli.show.document import Block, Cell, Heading, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.pages.remarks import cut
from bayesdec_cli.show.words import number, percent, probability, rounded

LEADS = True


def verdict(part: GroupsSummary, result: Result) -> str | None:
    problem, best = part.problem, part.best
    if problem.decides:
        return None
    own = "" if math.isnan(best.observed) else f", against {number(best.observed, 4)} on its own"
    supported = rounded(best.probability_best, part.probability_best_error)
    chance = number(supported, 2) if supported < 0.995 else "above 0.99"
    return (
        f"Group {best.name} is the most likely to be the {_best(part)}, with probability "
        f"{chance}. Pooled with the others, its "
        f"{'rate' if problem.counts else 'mean'} is {number(best.mean, 4)}{own}."
    )


def _best(part: GroupsSummary) -> str:
    return "lowest" if part.problem.lowest_is_best else "highest"


def blocks(part: GroupsSummary, result: Result) -> Iterator[Block]:
    stein = part.best.james_stein is not None
    header = ["group", "observed", "mean", "sd", f"{percent(part.problem.level)} from", "to"]
    header += [f"P({_best(part)})", *(["James-Stein"] if stein else [])]
    rows = [_row(group, part.probability_best_error)[: len(header)] for group in part.groups]
    yield Heading("Groups")
    yield Table(header, rows, [at for at, g in enumerate(part.groups) if g.name == part.best.name])
    yield Paragraph(" ".join(_remarks(part)))


def _row(group: Group, error: float) -> list[Cell]:
    # Digits far below a group's own uncertainty would only widen the table.
    places = 2 - math.floor(math.log10(group.sd)) if group.sd > 0 else 6
    figures = [group.observed, group.mean, group.sd, *group.equal_tail, group.james_stein]
    *shown, stein = (None if x is None or math.isnan(x) else round(x, places) for x in figures)
    return [group.name, *shown, rounded(group.probability_best, max(error, 0.001)), stein]


def _remarks(part: GroupsSummary) -> Iterator[str]:
    if part.problem.counts:
        yield "mu is the mean of the groups' rates, and w is larger the more they vary."
    else:
        within = ", and sigma the sd within a group" if part.best.n is not None else ""
        yield f"mu is the mean of the groups' true values, tau is their sd{within}."
    if equal := part.all_equal:
        same = "one rate" if part.problem.counts else "one value"
        grade, side, *_ = (equal.evidence or "poor for").split()
        yield (
            f"The Bayes factor for {same} in all the groups is {number(equal.bayes_factor, 4)}: "
            f"{grade} evidence {side} it."
        )
    if part.probability_best_error:
        error = probability(float(f"{part.probability_best_error:.1g}"))
        yield f"P({_best(part)}) comes from draws, with a standard error of at most {error}."
    if not part.groups_complete:
        yield cut("first", len(part.groups), part.group_count, "groups")


def sheets(part: GroupsSummary, result: Result) -> dict[str, Sheet]:
    keys = ["name", "n", "observed", "se", "mean", "sd"]
    more = ["shrinkage", "probability_best", "james_stein"]
    first, last = attrgetter(*keys), attrgetter(*more)
    rows = ([*first(group), *group.equal_tail, *last(group)] for group in part.groups)
    return {"groups": sheet_of([*keys, "lower", "upper", *more], rows)}
