"""The `elicit` command: a dialogue on standard error, and a `utility` block as its result."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from textwrap import fill

import click

from bayesdec_cli.analyses.elicitation import (
    Ask,
    Elicited,
    Lottery,
    by_certain_equivalents,
    by_probabilities,
)
from bayesdec_cli.cli import options
from bayesdec_cli.cli.console import deliver
from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.show.files import check_output
from bayesdec_cli.show.words import number, printable

_ATTITUDES = {
    "averse": "averse to risk",
    "seeking": "fond of risk",
    "neutral": "neutral to risk",
    "mixed": "averse to risk over some amounts, and fond of it over others",
}
_KEEP = ("", "k", "keep", "n", "no")


class _NoMoreAnswers(ProblemError):
    def __init__(self) -> None:
        super().__init__("the answers ended before the questions did", hint="give one to a line")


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
    by_probability = method == "probability" or (method is None and bool(at))
    if rounds if by_probability else at:
        raise click.UsageError("--rounds is for --method certainty, and --at for probability")
    # Nobody should answer every question only to learn that the result has nowhere to go.
    if output and not force:
        check_output(output, [], replaceable=None)
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise ProblemError(f"cannot write '{output}': it is not a file in an existing folder")
    deliver(interview(worst, best, at if by_probability else None, rounds or 2), output)


def interview(worst: str | None, best: str | None, at: Sequence[str] | None, rounds: int) -> str:
    """The `utility` block; by probabilities where `at` is given, even if it is empty."""
    amounts = [_number(text, "--at") for text in at or ()]
    low = _number(worst, "--worst") if worst else _answer("What is the worst total at stake?")
    high = _number(best, "--best") if best else _answer("What is the best total at stake?")
    if low == high:
        raise ProblemError("the worst and the best totals are the same")
    if low > high:
        _say("The worst total is the larger, so these amounts are losses.")
    if at is None:
        found = _settle(partial(by_certain_equivalents, low, high, rounds))
    else:
        amounts = amounts or [(low + high) / 2, (low + 3 * high) / 4]
        found = _settle(partial(by_probabilities, low, high, amounts))
    _say(f"By this curve you are {_ATTITUDES[found.attitude]}.")
    lines = [f"# For a problem with {'payoff' if low < high else 'loss'}.", "utility:", "  points:"]
    lines += [
        f"    {amount + 0.0:.15g}: {utility:.15g}" for amount, utility in found.points.items()
    ]
    return "\n".join(lines) + "\n"


def _settle(method: Callable[[Ask], Elicited]) -> Elicited:
    """Go through the questions until the answers agree or are kept as they are.

    After a revision, only the questions whose lotteries have changed are put again.
    """
    answers: dict[tuple[int, Lottery], float] = {}
    asked: list[tuple[int, Lottery]] = []
    last_key = None

    def ask(question: Lottery) -> float:
        asked.append(key := (len(asked) + 1, question))
        if key not in answers:
            try:
                answers[key] = _answer(f"{key[0]}. {_wording(question)}", question.check)
            except _NoMoreAnswers:
                if last_key is None or key[0] != last_key[0]:
                    raise
                _say("No new answer to the check, so the earlier one is used.")
                answers[key] = answers[last_key]
        return answers[key]

    while True:
        asked.clear()
        found, last_key = method(ask), asked[-1]
        if found.consistent:
            _say("Your last answer agrees with the others.")
            return found
        given = answers[last_key]
        _say(
            f"Your answers are inconsistent: the others imply {_text(found.expected)} for question "
            f"{len(asked)}, and you said {_text(given)}. That is off by "
            f"{_text(abs(given - found.expected))}, or {number(abs(found.gap), 3)} in utility."
        )
        if (revised := _revision(len(asked))) is None:
            _say(f"Keeping the curve of the first {len(asked) - 1} answers, though inconsistent.")
            return found
        del answers[asked[revised - 1]]


def _wording(question: Lottery) -> str:
    worse, better = _text(question.worse), _text(question.better)
    if question.sure is None:
        return f"Which sure amount is as good as even odds of {worse} or {better}?"
    return (
        f"A lottery gives {worse}, or else {better}. At what probability of {worse} is it just as "
        f"good as a sure {_text(question.sure)}?"
    )


def _revision(count: int) -> int | None:
    while True:
        reply = (_line(f"Which answer will you revise (1 to {count}, or 'keep')?") or "").lower()
        if reply in _KEEP:
            return None
        if reply in map(str, range(1, count + 1)):
            return int(reply)
        _say(f"Give the number of a question, from 1 to {count}, or 'keep'.")


def _answer(question: str, check: Callable[[float], None] | None = None) -> float:
    while (reply := _line(question)) is not None:
        if not reply:
            continue
        try:
            answer = _number(reply, "answer")
            if check:
                check(answer)
        except ProblemError as error:
            message, _, hint, _ = error.faults[0]
            _say(f"Try again: {message}" + (f" ({hint})" if hint else ""))
        else:
            return answer
    raise _NoMoreAnswers


def _number(text: str, what: str) -> float:
    # Late, so that --help does not import numpy.
    from bayesdec_cli.formats.expressions import constant
    from bayesdec_cli.formats.yaml_nodes import from_python

    # The questions write thousands with a comma, so here it is no decimal mark.
    if re.fullmatch(r"[-−]?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", "")
    try:
        return constant(from_python(text, Source(what)))
    except ProblemError as error:
        if not error.faults[0].message.startswith("unknown name"):
            raise
        raise ProblemError(f"'{text}' is not a number", error.faults[0].place) from None


def _text(value: float) -> str:
    return number(value, 8)


def _line(question: str) -> str | None:
    click.echo(fill(question, 72) + " ", nl=False, err=True)
    line = sys.stdin.buffer.readline().decode("utf-8-sig", "replace") if sys.stdin else ""
    # A terminal has already shown what was typed.
    if not line or not sys.stdin.isatty():
        click.echo(printable(line.strip()), err=True)
    return line.strip() if line else None


def _say(text: str) -> None:
    click.echo(fill(printable(text), 80), err=True)
