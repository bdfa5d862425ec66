"""The page of a minimax rule for a parametric problem."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.decide.frequentist.minimax import MinimaxRule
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
from bayesdec_cli.show.pages.sampling import policy_sheet, policy_table
from bayesdec_cli.show.words import amount, measure, number

_MOST_ROWS = 100
_MOST_STATES = 12


def blocks(part: MinimaxRule, result: MinimaxRule) -> Iterator[Block]:
    problem = part.problem
    what = "expected regret" if part.regret else measure(problem)
    side = "most" if part.objective == "minimize" else "least"
    sample = f"for a sample of {part.sample_size:,}" if part.sample_size else "without a sample"
    yield Verdict(
        f"Whatever {part.unknown} is, this rule {sample} has "
        f"{what} {amount(part.value, problem)} at {side}."
    )
    step = -(-len(part.policy) // _MOST_ROWS)
    yield policy_table(part.policy[::step], what)
    notes = [f"Here x is {part.statistic if part.sample_size else 0}.", *part.remarks]
    if step > 1:
        notes.append(f"One row in {step:,} is shown; JSON and CSV have all.")
    if number(part.bound) != number(part.value):
        notes.append(
            f"No rule of this size, mixed or pure, can guarantee better than {number(part.bound)}."
        )
    yield Paragraph(" ".join(notes))
    yield Heading("Least favourable prior")
    prior = part.least_favorable_prior
    at, p = np.array([*map(float, prior)]), np.array([*prior.values()])
    if len(at) <= _MOST_STATES:
        rows: list[list[Cell]] = np.column_stack([at, p]).tolist()
        # Nature sits on both sides of a test's boundary, which rounding would hide.
        for low in np.flatnonzero(np.isclose(at[:-1], at[1:], rtol=1e-7, atol=0)):
            boundary = number(at[low])
            rows[low][0], rows[low + 1][0] = f"just below {boundary}", f"just above {boundary}"
        yield Table([part.unknown, "probability"], rows)
    else:
        sd = float(np.sqrt((at - at @ p) ** 2 @ p))
        yield Paragraph(
            f"It spreads over {len(at):,} values of {part.unknown}, with mean {number(at @ p, 4)} "
            f"and sd {number(sd, 4)}. --table prior lists them."
        )


def sheets(part: MinimaxRule, result: MinimaxRule) -> dict[str, Sheet]:
    return {
        "policy": policy_sheet(part.policy),
        "risk": sheet_of([part.unknown, "risk"], ((float(k), v) for k, v in part.risk.items())),
        "prior": sheet_of(
            [part.unknown, "probability"],
            ((float(k), v) for k, v in part.least_favorable_prior.items()),
        ),
    }
