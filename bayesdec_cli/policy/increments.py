"""Increments: what each first option costs and gains beyond a comparator.

With differences C in cost and E in effect, the incremental cost-effectiveness ratio (ICER) is C / E
and the incremental net benefit is w E - C, at a willingness to pay of w. Where one option is both
cheaper and more effective the ratio would be negative, and its size would mean nothing, so there is
none (Drummond and others, 2015, chapter 4). Each option is followed by the later choices that the
answer gives it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import OPTIONAL
from bayesdec_cli.policy.choice import TIE

Status: TypeAlias = Literal["more effective", "less effective", "dominant", "dominated", "equal"]


@dataclass(kw_only=True)
class Increment:
    """An option less the comparator. One that is `less effective` saves `icer` for each unit lost.

    An average has standard errors, and draws have central intervals too.
    """

    cost: float
    effect: float
    icer: float | None
    net_benefit: float
    status: Status
    cost_error: float | None = field(default=None, metadata=OPTIONAL)
    effect_error: float | None = field(default=None, metadata=OPTIONAL)
    icer_error: float | None = field(default=None, metadata=OPTIONAL)
    net_benefit_error: float | None = field(default=None, metadata=OPTIONAL)
    cost_interval: list[float] | None = field(default=None, metadata=OPTIONAL)
    effect_interval: list[float] | None = field(default=None, metadata=OPTIONAL)
    net_benefit_interval: list[float] | None = field(default=None, metadata=OPTIONAL)
    probability_cost_effective: float | None = field(default=None, metadata=OPTIONAL)


class Differences(NamedTuple):
    """Each option less the comparator, as [option, case]."""

    cost: Array
    effect: Array
    net_benefit: Array

    @property
    def icer(self) -> Array:
        """NaN where one of the two dominates."""
        trade = np.sign(self.cost) * np.sign(self.effect) > 0
        return np.divide(self.cost, self.effect, out=np.full(trade.shape, np.nan), where=trade)

    def ordered_icer(self, saves: Array) -> Array:
        """The ICER, carried on to 0 and to infinity where one of the two dominates.

        The ratios of a more effective option and of one that `saves` [option, 1] run opposite
        ways, so those of the other sort are NaN.
        """
        cost, effect = (np.where(saves, -x, x) for x in (self.cost, self.effect))
        ends = np.where(effect > cost, 0.0, np.where(effect < cost, np.inf, np.nan))
        return np.where(np.isnan(icer := self.icer), ends, np.where(effect > 0, icer, np.nan))

    def figures(self) -> dict[str, Array]:
        """By the keys of an `Increment`."""
        cost, effect, net_benefit = self
        return {"cost": cost, "effect": effect, "icer": self.icer, "net_benefit": net_benefit}

    def increments(self, options: Sequence[str], comparator: int) -> list[dict[str, Increment]]:
        """For each case, by option."""
        figures = np.stack([*self.figures().values()], axis=-1).swapaxes(0, 1).tolist()
        return [
            {name: _increment(*case[at]) for at, name in enumerate(options) if at != comparator}
            for case in figures
        ]


def differences(outcomes: Mapping[str, Array], comparator: int, worth: Value) -> Differences:
    """From the `cost` and `effect` [option, case] among `outcomes`, at a unit's `worth` [case]."""
    cost, effect = (_less(outcomes[key], comparator) for key in ("cost", "effect"))
    return Differences(cost, effect, worth * effect - cost + 0.0)


def _less(totals: Array, comparator: int) -> Array:
    """A difference that is only rounding is none: it would make an ICER of any size."""
    gaps = totals - totals[comparator]
    return np.where(np.abs(gaps) <= 2 * TIE * np.abs(totals[comparator]), 0.0, gaps)


def _increment(cost: float, effect: float, icer: float, net_benefit: float) -> Increment:
    status: Status
    if np.isnan(icer):
        status = "dominant" if effect > cost else "dominated" if effect < cost else "equal"
    else:
        status = "more effective" if effect > 0 else "less effective"
    ratio = None if np.isnan(icer) else icer
    return Increment(cost=cost, effect=effect, icer=ratio, net_benefit=net_benefit, status=status)


def comparator_of(
    problem: Problem, options: Sequence[str], outcomes: Mapping[str, Array], given: bool
) -> int | None:
    """The file's comparator, or else the cheapest in `outcomes` [option, 1]; None without a choice.

    Where something is `given`, the decision may be a later one, which lacks the file's comparator.
    """
    if "effect" not in outcomes:
        return None
    if (stated := problem.comparator) is not None:
        names = Names("first option", filter(None, options))
        if not names and not given:
            message = "'comparator' names an option of a decision that comes before any chance"
            hint = "the frontier compares whole strategies without it"
            raise ProblemError(f"{message}, and there is none", stated.place, hint)
        if stated.option in names or not given:
            return names.index(stated.option, stated.place) if len(options) > 1 else None
    if len(options) < 2:
        return None
    return int(np.lexsort((-outcomes["effect"][:, 0], outcomes["cost"][:, 0]))[0])
