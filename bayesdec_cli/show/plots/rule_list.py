"""Pictures of a table's rules: the risk set, and the Bayes risk against the prior."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.rules.listing import RiskSet, RuleList
from bayesdec_cli.decide.rules.minimax import minimax_mixture
from bayesdec_cli.decide.rules.space import RuleSpace, bayes_boundary, convex_hull
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.show.chart import (
    BLUE,
    COLOURS,
    DASHES,
    FAINT,
    GREY,
    INK,
    ORANGE,
    RED,
    Chart,
    label,
    legend,
)
from bayesdec_cli.show.words import capital, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 3000
_MOST_LINES = 150
_MOST_NUMBERED = 16
_MOST_STATES = 6


def charts(part: RuleList, result: RuleList) -> list[Chart]:
    listed = part.rules
    picture = Picture(listed.space, listed.risks, listed.prior_rows >= 0, "admissible rule")
    if isinstance(part, RiskSet):
        picture.named = [(own.names[0], own.risks[0]) for own in part.own]
    return picture.charts()


class Picture:
    """`risks` [rule, state] are drawn, those that are `good` as a `role`."""

    def __init__(self, space: RuleSpace, risks: Array, good: Array, role: str) -> None:
        self.space, self.risks, self.good, self.role = space, risks, good, role
        self.named: list[tuple[str, Array]] = []
        self.minimax_name = "minimax"
        self._states = space.table.states.all

    @cached_property
    def minimax(self) -> tuple[Array, Array | None]:
        """The minimax risk, and the prior that is least favourable for risk."""
        play = minimax_mixture(self.space)
        return play.risk, play.prior

    def charts(self) -> list[Chart]:
        what = capital(measure(self.space.table))
        if self.space.states == 2:
            found = [Chart("risk-set", "The risk set: each rule in both states", self._plane, 4.8)]
        else:
            found = [Chart("risk-set", f"{what} of each rule, state by state", self._profiles, 4.4)]
        if self.space.states > 1:
            found.append(Chart("bayes-risk", f"{what} of the best rule, by prior", self._curves))
        return found

    def _flat(self, risks: Array) -> Array:
        """Coordinates in which a mixture lies on a straight line."""
        amounts = self.space.amounts(risks)
        return amounts if self.space.table.utility is None else self.space.utilities(amounts)

    def _some(self, good: bool, most: int) -> Array:
        which = np.flatnonzero(self.good == good)
        if len(which) <= most:
            return which
        return np.sort(np.random.default_rng(0).choice(which, most, replace=False))

    def _entry(self, good: bool, most: int) -> str:
        name, count = self.role if good else "dominated rule", int((self.good == good).sum())
        return name if count <= most else f"{name} ({most:,} of {count:,})"

    def _plane(self, axes: "Axes") -> None:
        space, entries = self.space, list[tuple[object, str]]()
        arcs = [self._flat(arc) for arc in convex_hull(space)]
        corners = np.concatenate(arcs)
        entries.append((axes.fill(*corners.T, color=FAINT, alpha=0.6)[0], "all mixtures"))
        entries.append((axes.plot(*arcs[0].T, color=BLUE)[0], "admissible mixtures"))
        size = 6 if len(self.risks) <= 100 else 2.5
        for good, colour, marker in ((False, GREY, "x"), (True, BLUE, "o")):
            if len(which := self._some(good, _MOST_POINTS)):
                points = self._flat(self.risks[which]).T
                line = axes.plot(*points, marker, color=colour, markersize=size)[0]
                entries.append((line, self._entry(good, _MOST_POINTS)))
        if space.prior is not None:
            point = self._flat(space.least_risk(space.prior))
            along = space.prior[::-1] * [1, -1] * (np.ptp(corners) or 1.0)
            line = axes.axline(
                tuple(point), tuple(point + along), color=ORANGE, linestyle="--", linewidth=1.3
            )
            # The second point that fixes the line is not part of the picture.
            axes.dataLim.update_from_data_xy(corners, ignore=True)
            entries.append((line, "Bayes line for your prior"))
        style = {"marker": "*", "markersize": 13, "linestyle": "", "color": RED}
        entries.append((axes.plot(*self._flat(self.minimax[0]), **style)[0], self.minimax_name))  # type: ignore[arg-type]
        for (name, risk), marker in zip(self.named, "sD^vPh", strict=False):
            line = axes.plot(*self._flat(risk), marker, color=INK, fillstyle="none", markersize=11)[
                0
            ]
            entries.append((line, name))
        if 0 < len(self.risks) <= _MOST_NUMBERED:
            # Admissible rules are numbered on the outside of their boundary.
            outward = 1 if space.table.utility else -space.table.sign
            for good, side in ((True, outward), (False, -outward)):
                which = np.flatnonzero(self.good == good)
                _number(axes, self._flat(self.risks)[which], which, np.ptp(corners, axis=0), side)
        what = "expected utility" if space.table.utility else measure(space.table)
        axes.set_xlabel(label(f"{what} in state {self._states[0]}", 60, 2))
        axes.set_ylabel(label(f"{what} in state {self._states[1]}", 48, 2))
        axes.locator_params(axis="x", nbins=6)
        axes.margins(0.08)
        legend(axes, entries)

    def _profiles(self, axes: "Axes") -> None:
        space, entries = self.space, list[tuple[object, str]]()
        places = np.arange(space.states)
        dots = "o" if space.states <= 12 else ""
        for good, colour in ((False, GREY), (True, BLUE)):
            if len(which := self._some(good, _MOST_LINES)):
                alpha = (0.9 if len(which) <= 10 else 0.4) * (1 if good else 0.5)
                risks = space.amounts(self.risks[which]).T
                lines = axes.plot(places, risks, ".-", color=colour, linewidth=0.8, alpha=alpha)
                entries.append((lines[0], self._entry(good, _MOST_LINES)))
        marked = [(self.minimax_name, self.minimax[0], RED, "-")]
        if space.prior is not None:
            marked.insert(0, ("best for your prior", space.least_risk(space.prior), ORANGE, "--"))
        marked += [
            (*own, INK, dash) for own, dash in zip(self.named, [":", "-.", "--"], strict=False)
        ]
        for name, risk, colour, dashes in marked:
            line = axes.plot(
                places, space.amounts(risk), dots + dashes, color=colour, linewidth=2.2
            )
            entries.append((line[0], name))
        ticks = places[:: -(-space.states // 25)]
        upright = space.states > _MOST_STATES
        width, height = (18, 1) if upright else (56 // space.states, 3)
        names = [label(self._states[at], width, height) for at in ticks]
        axes.set_xticks(ticks, names, rotation=90 * upright)
        axes.set_ylabel(measure(space.table))
        legend(axes, entries)

    def _curves(self, axes: "Axes") -> None:
        """Each state's probability from 0 to 1, with the others in their proportions."""
        space, entries = self.space, list[tuple[object, str]]()
        two = space.states == 2
        base = np.full(space.states, 1 / space.states) if space.prior is None else space.prior
        states = np.sort(np.argsort(-base, kind="stable")[:_MOST_STATES])
        for index, state in enumerate([0] if two else states):
            sure = np.eye(space.states)[state]
            others = (base if base[state] < 1 else 1.0) * (1 - sure)
            others /= others.sum()
            shares = np.linspace(0, 1, 401)
            priors = others + shares[:, None] * (sure - others)
            risks = bayes_boundary(space, others, sure)
            if two:
                for risk in risks[:: -(-len(risks) // 12)]:
                    line = axes.plot(
                        shares, space.mean_amounts(risk, priors), color=GREY, linewidth=0.6
                    )
                entries.append((line[0], "one rule, whatever the prior"))
            best = space.mean_amounts(risks[(priors @ risks.T).argmin(axis=1)], priors)
            # Dashes keep two curves visible where symmetry lays one on the other.
            line = axes.plot(shares, best, DASHES[index % 4], color=COLOURS[index])
            entries.append((line[0], "the best rule" if two else self._states[state]))
        if space.prior is not None:
            value = space.mean_amounts(space.least_risk(base), base)
            at = base[:1] if two else base[states]
            line = axes.plot(at, np.full(len(at), value), "o", color=ORANGE if two else INK)
            entries.append((line[0], "your prior"))
        if two and (prior := self.minimax[1]) is not None:
            value = space.mean_amounts(space.least_risk(prior), prior)
            line = axes.plot(prior[0], value, "*", color=RED, markersize=13)
            entries.append((line[0], "least favourable prior"))
        rest = "equally likely" if space.prior is None else "in the proportions of your prior"
        name = self._states[0] if two else f"one state, with the others {rest}"
        axes.set_xlabel(label(f"probability of {name}", 60, 2))
        axes.set_ylabel(measure(space.table))
        legend(axes, entries)


def _number(axes: "Axes", points: Array, which: Array, extent: Array, side: int) -> None:
    """The rules' numbers; those too close together to read share a label."""
    groups: dict[int, list[str]] = {}
    for at, point in enumerate(points):
        near = (np.abs(points - point) <= extent * [0.06, 0.04]).all(axis=1)
        groups.setdefault(next((g for g in groups if near[g]), at), []).append(str(which[at] + 1))
    for at, numbers in groups.items():
        ha, va = ("left", "bottom") if side > 0 else ("right", "top")
        offset = (4 * side, 4 * side)
        axes.annotate(
            ", ".join(numbers), points[at], offset, textcoords="offset points", ha=ha, va=va
        )
