"""The decision over draws of its parameters."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.decide.cases import even_parts
from bayesdec_cli.decide.sensitivity.probabilistic import Acceptability, Probabilistic
from bayesdec_cli.decide.sensitivity.result import apart
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages.sensitivity import CHUNK, quantity
from bayesdec_cli.show.recommendation import later_choices
from bayesdec_cli.show.words import amount, capital, interval, measure, number, percent, rounded

_LATER_ROWS = 12


def blocks(part: Probabilistic, result: Probabilistic) -> Iterator[Block]:
    yield Verdict(_verdict(part))
    spread = [f"{percent(part.level)} from", "to"]
    if len(part.strategies) > 1:
        yield Heading(f"{capital(measure(part.problem))} over {part.draws:,} draws")
        rows: list[list[Cell]] = [
            [name, one.mean, _error(one.error), *one.interval, part.probability_best[name]]
            for name, one in part.strategies.items()
        ]
        marked = [at for at, name in enumerate(part.strategies) if name == part.decision]
        yield Table(["strategy", "mean", "error", *spread, "P(best)"], rows, marked)
        leader = min(part.options, key=lambda name: part.problem.sign * part.options[name])
        if leader not in (part.decision, *part.ties, *part.too_close):
            yield Paragraph(
                f"These draws put {leader} ahead by chance; the choice is that of 'solve', "
                "whose average is more accurate."
            )
    if later := later_choices(part.decision, part.policy):
        yield Heading("Later choices, the same in every draw")
        yield Table(["choose", "when"], later[:_LATER_ROWS])
        if len(later) > _LATER_ROWS:
            yield Paragraph("More are in the JSON.")
    if rows := [
        [quantity(path, part.problem), one.mean, _error(one.error), *one.interval]
        for path, one in part.quantities.items()
        if apart(*one.interval)
    ]:
        yield Heading(f"Answers that vary over {part.draws:,} draws")
        yield Table(["", "mean", "error", *spread], rows)
    if part.acceptability:
        yield from _effects(part, part.acceptability)
    if part.evpi is not None:
        yield Heading("What learning a parameter first is worth")
        rows = [[name, value, _error(error)] for name, value, error in _information(part)]
        yield Table(["learn", "worth", "error"], rows)
    yield Paragraph(f"Errors are Monte Carlo standard errors; the seed is {part.seed}.")
    yield from map(Paragraph, part.remarks)


def _error(error: float | None) -> float | None:
    return None if error is None else float(f"{error:.2g}")


def _verdict(part: Probabilistic) -> str:
    problem = part.problem
    if (path := part.watched) != "value":
        found = part.quantities[path]
        return (
            f"The {quantity(path, problem)} averages {number(found.mean)}; "
            f"{percent(part.level)} of draws put it from {interval(*found.interval)}."
        )
    text = f"{measure(problem)} {amount(rounded(part.value, part.value_error), problem)}."
    if part.decision is None:
        text = capital(text)
    else:
        share = percent(part.probability_best[part.decision])
        text = f"Best on average: {part.decision}, with {text}"
        if part.too_close:
            text += f" It is too close to call against {listing(part.too_close)}."
        if part.ties:
            text += f" It ties with {listing(part.ties)} in every draw, and they share the chance."
        text += f" It is best in {share} of draws."
    if part.evpi:
        worth = amount(rounded(part.evpi, part.evpi_error), problem)
        text += f" Knowing every parameter would be worth {worth}."
    return text


def _effects(part: Probabilistic, curve: Acceptability) -> Iterator[Block]:
    shown = slice(None, None, 10)
    yield Heading("Cost, effect, and the probability of being best by willingness to pay")
    yield Table(
        ["strategy", "cost", "effect", *map(number, curve.willingness_to_pay[shown].tolist())],
        [
            [name, one.cost, one.effect, *curve.probability[name][shown].round(3).tolist()]
            for name, one in part.strategies.items()
        ],
    )


def _information(part: Probabilistic) -> Iterator[tuple[str, float | None, float | None]]:
    yield "everything (EVPI)", part.evpi, part.evpi_error
    for name, value in part.evppi.items():
        yield name, value, part.evppi_error[name]


def _draws(part: Probabilistic) -> Sheet:
    free, fixed, sign = part.free, part.fixed, part.problem.sign
    names = fixed.options if len(fixed.options) > 1 else ["fixed policy"] * bool(part.policy)
    amounts: list[tuple[str, Array]] = [*zip(names, fixed.losses, strict=False)]
    amounts += [("value", free.loss)]
    others = list((free.quantities or {}).items())
    for word, table in (("cost", fixed.cost), ("effect", fixed.effect)):
        if table is not None:
            others += zip([f"{n} {word}".strip() for n in fixed.options], table, strict=True)

    def chunks() -> Iterator[list[Column]]:
        for rows in even_parts(part.draws, CHUNK):
            numbers = [x[rows] for x in part.drawn.values()]
            numbers += [sign * losses[rows] + 0.0 for _, losses in amounts]
            numbers += [x[rows] for _, x in others]
            best = [Labels(free.choice[rows], free.options)] * (len(free.options) > 1)
            yield [np.arange(rows.start, rows.stop) + 1, np.column_stack(numbers), *best]

    header = ["draw", *part.drawn, *(name for name, _ in amounts + others)]
    return Sheet(header + ["decision"] * (len(free.options) > 1), chunks())


def sheets(part: Probabilistic, result: Probabilistic) -> dict[str, Sheet]:
    found = {
        "draws": _draws(part),
        "strategies": sheet_of(
            ["strategy", "mean", "error", "sd", "low", "high", "probability_best"],
            (
                [name, one.mean, one.error, one.sd, *one.interval, part.probability_best[name]]
                for name, one in part.strategies.items()
            ),
        ),
        "evppi": sheet_of(["learn", "worth", "error"], _information(part)),
    }
    if curve := part.acceptability:
        found["acceptability"] = Sheet(
            ["willingness_to_pay", *curve.probability, "decision"],
            [[curve.willingness_to_pay, *curve.probability.values(), curve.decision]],
        )
    return found
