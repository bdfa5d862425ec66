"""The minimax mixture of a table's rules."""

from collections.abc import Iterator

from bayesdec_cli.decide.table.minimax import Minimax
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.rules import Phraser
from bayesdec_cli.show.words import amount, capital, measure, percent

_MOST_COLUMNS = 6
_LONGEST_VERDICT = 200


def blocks(part: Minimax, result: Minimax) -> Iterator[Block]:
    problem, phraser = part.problem, Phraser(part.space.table)
    phrases = [phraser.one(share) for share in part.shares]
    what = "regret" if part.criterion == "regret" else measure(problem)
    yield Verdict(f"{_advice(part, phrases)} Worst {what} {amount(part.value, problem)}.")
    yield from map(Paragraph, _cautions(part, phraser, what))
    states = list(part.risk) if len(part.risk) <= _MOST_COLUMNS else []
    yield Heading("The rule" if len(phrases) == 1 else "The mixture")
    yield Table(
        ["", "rule", "weight", *states],
        [
            [number, phrase, entry["weight"], *[entry["risk"][state] for state in states]]
            for number, (phrase, entry) in enumerate(zip(phrases, part.mixture, strict=True), 1)
        ],
    )
    if phraser.cut:
        yield Paragraph(
            "Long rules are cut at …; --format json has them whole."
            + (" 'solve' with the prior below prints one like them as a policy." * (not part.pure))
        )
    yield Heading("In each state")
    header = ["state", measure(problem), "regret", "least favourable prior"]
    yield Table(header, list(_states(part)))
    if part.bayes_risk is not None and part.space.prior is not None:
        space, prior = part.space, part.space.prior
        best = float(space.mean_amounts(space.least_risk(prior), prior))
        yield Paragraph(
            f"{capital(measure(problem))} for your prior: {amount(part.bayes_risk, problem)}, "
            f"where the best rule for it has {amount(best, problem)}."
        )


def _advice(part: Minimax, phrases: list[str]) -> str:
    if sum(map(len, phrases)) > _LONGEST_VERDICT:
        if len(phrases) == 1:
            return "Follow the rule below."
        return f"Draw lots among the {len(phrases)} rules below."
    if len(phrases) == 1:
        return f"Choose {phrases[0]}."
    lots = [
        f"{percent(s.weight)} for '{text}'" for s, text in zip(part.shares, phrases, strict=True)
    ]
    return f"Draw lots: {listing(lots)}."


def _cautions(part: Minimax, phraser: Phraser, what: str) -> Iterator[str]:
    if not part.proven and part.mixed_value is not None:
        gap = amount(abs(part.value - part.mixed_value), part.problem)
        yield f"The search stopped short of a proof; no single rule is better by more than {gap}."
    if part.tied:
        ties = listing([f"'{phraser.one(share)}'" for share in part.tied], most=4)
        yield f"As good at worst: {ties}."
    if part.mixed_value is not None:
        mixed = amount(part.mixed_value, part.problem)
        if mixed != amount(part.value, part.problem):
            yield f"Drawing lots among rules would make the worst {what} {mixed}."
    if not part.admissible:
        yield "This rule is not admissible: a mixture is as good in every state, and better in one."


def _states(part: Minimax) -> Iterator[list[Cell]]:
    for state, risk in part.risk.items():
        yield [state, risk, part.regret[state], part.least_favorable_prior[state]]


def sheets(part: Minimax, result: Minimax) -> dict[str, Sheet]:
    phraser = Phraser(part.space.table, None)
    rules = (
        [share.weight, phraser.one(share), *entry["risk"].values()]
        for share, entry in zip(part.shares, part.mixture, strict=True)
    )
    return {
        "mixture": sheet_of(["weight", "rule", *[f"risk.{state}" for state in part.risk]], rules),
        "states": sheet_of(["state", "risk", "regret", "least_favorable_prior"], _states(part)),
    }
