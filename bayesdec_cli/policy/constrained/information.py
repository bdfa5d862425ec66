"""What it is worth to know chance nodes before deciding, with the constraints still in force."""

from contextlib import suppress

import numpy as np

from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.policy.choice import MOST_UNASKED, tied_best
from bayesdec_cli.policy.constrained.report import Answer
from bayesdec_cli.policy.constrained.search import Search

# Each node costs another search, so beyond so many sequences only those asked for are priced.
_MOST_SEQUENCES = 1000


def evpi_of(search: Search, asked: tuple[str, ...], loss: float) -> dict[str, float | None] | None:
    """By name, or by names with commas between. The best policy without them has this `loss`."""
    unfolded, process = search.base[0], search.process
    if not unfolded.objective.attitude.additive:
        if asked:
            raise ProblemError("under 'subject_to', --evpi needs no utility, or a 'risk_tolerance'")
        return None
    groups = list(asked or process.knowable())
    if not asked and (len(groups) > MOST_UNASKED or len(unfolded.form.owner) > _MOST_SEQUENCES):
        return None
    prices: dict[str, float | None] = {}
    for text in groups:
        name, informed = process.knowing(text)
        with suppress(*[LimitError] * (not asked)):
            found = Search(informed).optimum({})
            # A search that stops short may find less than the policy that ignores the news.
            least = min(loss, *Answer.of(found).losses.values(), np.inf)
            prices[name] = 0.0 if tied_best(np.array([[loss], [least]]))[0, 0] else loss - least
    return prices or None
