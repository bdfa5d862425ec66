"""The `elicit` command: a dialogue on standard error, and a `utility` block as its result."""

from pathlib import Path

import click

from bayesdec_cli.cli import options
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.show.files import check_output


@click.command()
@click.option(
    "--method",
    type=click.Choice(["certainty", "probability"], case_sensitive=False),
    help="Answer with sure amounts (certainty) or with probabilities.",
)
@click.option("--worst", metavar="AMOUNT", help="The worst total at stake; else it is asked for.")
@click.option("--best", metavar="AMOUNT", help="The best total; for losses, the smaller number.")
@click.option(
    "--rounds", type=click.IntRange(2, 5), metavar="N", help="For certainty: 2^N + 1 points (2)."
)
@click.option(
    "--at", multiple=True, metavar="AMOUNT", help="For probability: an amount to rate (repeatable)."
)
@options.output
@options.force
def elicit(
    method: str | None,
    worst: str | None,
    best: str | None,
    rounds: int | None,
    at: tuple[str, ...],
    output: Path | None,
    force: bool,
) -> None:
    """Find your utility curve by questions about lotteries.

    Writes a utility block for a problem file. Answers may come from a pipe, one to a line.

    \b
    Example:
      bayesdec elicit --worst 0 --best 5000 -o utility.yaml
    """
    from bayesdec_cli.cli.dialogue import interview
    from bayesdec_cli.cli.documents import deliver

    by_probability = method == "probability" or (method is None and bool(at))
    if rounds if by_probability else at:
        raise click.UsageError("--rounds is for --method certainty, and --at for probability")
    # Nobody should answer every question only to learn that the result has nowhere to go.
    if output and not force:
        check_output(output, [], replaceable=None)
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise ProblemError(f"cannot write '{output}': it is not a file in an existing folder")
    deliver(interview(worst, best, at if by_probability else None, rounds or 2), output)
