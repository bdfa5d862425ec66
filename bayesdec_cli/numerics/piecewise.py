"""Piecewise polynomials of one variable on adaptive panels, for a batch of cases at once.

Each panel holds the polynomial through its Gauss-Legendre points. The last Legendre coefficient
estimates its error, which falls geometrically with the order where the function is analytic
(Trefethen, 2013, chapter 8). Panels are halved until that is small, for at most eight rounds.

Every case has panels of its own. They all lie in flat arrays, by case and then from left to right,
so a batch takes no more passes than one case does.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.numerics.quadrature import gauss

# Noise cannot be resolved, so halving ends after so many rounds, or at so many panels in a case.
_ROUNDS, _MOST_PANELS = 8, 120

# The index of a case, or one for each of some points.
CaseIndex: TypeAlias = Array | int


@cache
def _rule(order: int) -> tuple[Array, Array, Array, Array]:
    """Points and weights in (0, 1); from values to powers, and to the last Legendre coefficient."""
    nodes, weights = gauss(np.array([0.0, 1.0]), order)
    t = 2 * nodes - 1
    legendre = np.linalg.inv(np.polynomial.legendre.legvander(t, order - 1))
    return nodes[:, None], weights[:, None], np.linalg.inv(np.vander(t)), legendre[-1]


def _keys(case: CaseIndex, x: Array) -> Array:
    """Numbers that sort by case and then by x, as complex ones do."""
    return np.asarray(case + 1j * x)


def distinct_pairs(case: CaseIndex, x: Array) -> tuple[Array, Array]:
    """Each pair of a case and a value once, in order."""
    keys = distinct(_keys(case, x))
    return keys.real.astype(int), keys.imag


class CasePanels:
    """The intervals from `low` to `high`, each in one `case`."""

    def __init__(self, case: Array, low: Array, high: Array) -> None:
        self.case, self.low, self.high = case, low, high

    @classmethod
    def between(cls, *edges: tuple[CaseIndex, Array]) -> "CasePanels":
        """Those between the edges of each case, which are given as cases and values."""
        keys = distinct(np.concatenate([_keys(*some).ravel() for some in edges]))
        case, x = keys.real.astype(int), keys.imag
        at = np.flatnonzero(case[1:] == case[:-1])
        return cls(case[at], x[at], x[at + 1])

    @classmethod
    def from_lows(cls, case: Array, low: Array, end: float) -> "CasePanels":
        """Each reaches to the next in its case, and the last to the `end`."""
        return cls(case, low, np.append(np.where(case[1:] == case[:-1], low[1:], end), end))

    @cached_property
    def joins(self) -> tuple[Array, Array]:
        """The edges that two panels share."""
        at = np.flatnonzero(self.case[1:] == self.case[:-1])
        return self.case[at], self.high[at]

    def split(self, *edges: tuple[CaseIndex, Array]) -> "CasePanels":
        return CasePanels.between((self.case, np.array([self.low, self.high])), *edges)

    def gauss(self, order: int) -> tuple[Array, Array]:
        """Points and weights, as [point, panel]."""
        nodes, weights, *_ = _rule(order)
        widths = self.high - self.low
        return self.low + widths * nodes, widths * weights

    @cached_property
    def _ends(self) -> Array:
        return _keys(self.case, self.high)[:-1]

    def locate(self, case: CaseIndex, x: Array) -> Array:
        """The panel of its case that holds each x, or else the nearest."""
        at = self._ends.searchsorted(_keys(case, x))
        return np.asarray(at - (self.case[at] > case))


class Piecewise:
    """Several functions on `panels`, and constant beyond them.

    `powers` are the coefficients [power, function, panel], the highest first, of a variable that
    runs from -1 to 1 across the panel.
    """

    def __init__(self, panels: CasePanels, powers: Array) -> None:
        self.panels, self.powers = panels, powers

    def __call__(self, case: CaseIndex, x: Array) -> Array:
        """As [function, ...]."""
        return self._in(self.panels.locate(case, x), x)

    def within(self, parts: CasePanels, x: Array) -> Array:
        """At `x` [point, part], where each of the `parts` lies within one of the panels."""
        return self._in(self.panels.locate(parts.case, x[:1]), x)

    def _in(self, panel: Array, x: Array) -> Array:
        low, high = self.panels.low[panel], self.panels.high[panel]
        t = np.minimum(np.maximum((x - low) * (2 / (high - low)) - 1, -1), 1)
        total = np.zeros((self.powers.shape[1], *t.shape))
        for coefficients in self.powers:
            total *= t
            total += coefficients.take(panel, axis=1)
        return total


def interpolate(
    f: Callable[[Array, Array], Array],
    panels: CasePanels,
    order: int,
    allowed: Callable[[Array, Array], Array],
) -> Piecewise:
    """`f` gives values [function, point, panel], from the cases [panel] and x [point, panel].

    From those cases and values, `allowed` gives the error that will do, as [function, panel].
    """
    *_, to_powers, to_last = _rule(order)
    values = f(panels.case, panels.gauss(order)[0])
    for _ in range(_ROUNDS):
        case, low, high = panels.case, panels.low, panels.high
        rough = (np.abs(to_last @ values) > allowed(case, values)).any(axis=0)
        rough &= (np.bincount(case, 1 + rough) <= _MOST_PANELS)[case]
        if not rough.any():
            break
        parent = np.repeat(np.arange(len(case)), 1 + rough)
        new, middles = np.flatnonzero(rough[parent]), (low[rough] + high[rough]) / 2
        case, low, high, values = case[parent], low[parent], high[parent], values[..., parent]
        high[new[::2]] = low[new[1::2]] = middles
        panels = CasePanels(case, low, high)
        values[..., new] = f(case[new], panels.gauss(order)[0][:, new])
    return Piecewise(panels, (to_powers @ values).swapaxes(0, 1))
