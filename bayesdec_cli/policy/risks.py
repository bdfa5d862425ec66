"""The risk of each first option: percentiles of its total, and its chance of a loss.

An option's total is that of taking it first and the best choices after. Its profile costs as much
again as that of the best policy, so the others share a `Budget` of work, the better ones first.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import numpy as np

from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.model.result import HIDDEN
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.profile import MOST_VALUES, Profile, profile_of, quantiles_of

# Work that nobody asked for stops at so many paths or rows: about a hundredth of a second.
_UNASKED = 100_000
# A step takes as long as this many paths, however small it is.
_STEP = 1_000


class OverBudget(Exception):
    """A step needs more than is left of a budget."""


class Budget:
    """Counts work, not time, so that every machine gives the same output."""

    def __init__(self, unlimited: bool = False) -> None:
        self.left = inf if unlimited else _UNASKED

    def spend(self, paths: int) -> None:
        """Before a step that will hold so many. What is refused is left for smaller work."""
        self.left -= _STEP
        if paths > self.left:
            raise OverBudget
        self.left -= paths


@dataclass
class Risk:
    """The total is at most `p10` with a chance of 10%. A loss is a total worse than zero."""

    mean: float
    p10: float
    p50: float
    p90: float
    chance_of_loss: float
    exact: bool
    profile: Profile = field(metadata=HIDDEN, repr=False, compare=False)


def rival_profiles(
    losses: Mapping[str, float],
    best: Collection[str],
    profile: Callable[[str, Budget], Profile],
    every: bool,
) -> dict[str, Profile]:
    """Of the open options that are not `best`: `every` one, or as many as are quick."""
    budget, found = Budget(every), {}
    for name in sorted(losses, key=losses.__getitem__):
        if name not in best and losses[name] < inf and budget.left > 0:
            # The best policy must not be refused for a limit that only another option passes.
            with suppress(OverBudget, LimitError):
                found[name] = profile(name, budget)
    return found


def risks_of(profiles: Mapping[str, Profile], sign: int) -> dict[str, Risk]:
    # What is left where amounts cancel is rounding, and no loss.
    zero = TIE * _typical(profiles.values())
    found = {}
    for name, profile in profiles.items():
        losses, p, exact = profile
        p10, p50, p90 = quantiles_of(profile, sign, (0.1, 0.5, 0.9))
        chance = min(float(p[losses > zero].sum()), 1.0)
        drawn = profile_of(*profile, MOST_VALUES) if len(p) > MOST_VALUES else profile
        found[name] = Risk(sign * float(losses @ p) + 0.0, p10, p50, p90, chance, exact, drawn)
    return found


def _typical(profiles: Iterable[Profile]) -> float:
    return max((float(np.abs(losses) @ p) for losses, p, _ in profiles), default=0.0)
