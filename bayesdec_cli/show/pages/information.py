"""What a table's experiments are worth, and how the user's own rules fare."""

from collections.abc import Iterator

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.table.solve import Information
from bayesdec_cli.show.document import Block, Heading, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import amount, measure


def blocks(information: Information, result: Result) -> Iterator[Block]:
    yield Heading("What information is worth, against acting now")
    experiments = {n: worth for n, worth in information.experiments.items() if worth.available}
    adaptive = information.adaptive
    if experiments:
        header = ["experiment", "one use (EVSI)", "cost", "net", "mean uses in the policy"]
        rows = [(name, w.evsi, w.cost, w.net, w.mean_uses) for name, w in experiments.items()]
        yield Table(header, rows) if adaptive else Table(header[:-1], [row[:-1] for row in rows])
    yield Paragraph(
        f"Knowing the state for certain (EVPI) is worth {amount(information.evpi, result.problem)}."
    )
    if information.rules:
        yield Heading("Your rules")
        yield Table(
            ["rule", measure(result.problem), "worse than the best by"],
            [(rule.name, rule.value, rule.shortfall) for rule in information.rules],
        )


def sheets(information: Information, result: Result) -> dict[str, Sheet]:
    rows = [
        (name, w.evsi, w.cost, w.net, w.mean_uses) for name, w in information.experiments.items()
    ]
    found = {"information": sheet_of(["experiment", "evsi", "cost", "net", "mean_uses"], rows)}
    if information.rules:
        scores = [(rule.name, rule.value, rule.shortfall) for rule in information.rules]
        found["rules"] = sheet_of(["rule", "value", "shortfall"], scores)
    return found
