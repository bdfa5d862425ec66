"""Strategies by cost and effect."""

from collections.abc import Iterator
from dataclasses import astuple, fields

from bayesdec_cli.decide.frontier import Frontier, Strategy
from bayesdec_cli.decide.result import Result
from bayesdec_cli.show.document import Block, Heading, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import amount


def blocks(part: Frontier, result: Result) -> Iterator[Block]:
    strategies = part.frontier
    yield Heading("Cost-effectiveness")
    best = max(strategies, key=lambda one: one.net_benefit, default=None)
    yield Table(
        ["strategy", "cost", "effect", "ICER", "net benefit", "status"],
        [[s.strategy, s.cost, s.effect, s.icer, s.net_benefit, s.status] for s in strategies],
        [at for at, one in enumerate(strategies) if one is best],
    )
    if len(strategies) == 1 and part.frontier_complete:
        return
    statuses = {one.status for one in strategies}
    sentences = [
        "The ICER is the cost of each unit of effect gained over the next cheaper strategy on the "
        f"frontier; a unit is worth {amount(part.willingness_to_pay, result.problem)}."
    ]
    if "dominated" in statuses:
        sentences.append("Dominated: another strategy gives as much or more, for no more.")
    if "extended" in statuses:
        sentences.append("Extended: a mix of two others gives as much, for less.")
    if not part.frontier_complete:
        sentences.append("Not every strategy is listed; those on the frontier are kept first.")
    yield Paragraph(" ".join(sentences))


def sheets(part: Frontier, result: Result) -> dict[str, Sheet]:
    rows = ([*astuple(one)[:-1], " and ".join(one.dominated_by)] for one in part.frontier)
    return {"frontier": sheet_of([field.name for field in fields(Strategy)], rows)}
