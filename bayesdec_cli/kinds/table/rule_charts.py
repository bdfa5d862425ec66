"""Pictures of a table's rules: the risk set, and the Bayes risk against the prior."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.table.minimax import minimax_mixture
from bayesdec_cli.kinds.table.rule_space import RuleSpace, bayes_boundary, convex_hull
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
    Plot,
    label,
)
from bayesdec_cli.show.words import capital, measure

# How many rules are drawn as points, as lines, and with their numbers.
_MOST_POINTS, _MOST_PROFILES, _MOST_NUMBERED = 3000, 150, 16
_MOST_STATES = 6
_STAR = {"marker": "*", "markersize": 13, "color": RED}


class RiskSetCharts:
    """`risks` [rule, state] are drawn, those that are `good` [rule] as a `role`.

    `named` are the user's own rules with their risks. `minimax` is the name, the risks and the
    least favourable prior of the mixture that gets a star, where that is already known.
    """

    def __init__(
        self,
        space: RuleSpace,
        risks: Array,
        good: Array,
        role: str,
        named: Sequence[tuple[str, Array]] = (),
        minimax: tuple[str, Array, Array | None] | None = None,
    ) -> None:
        self.space, self.risks, self.good, self.role, self.named = space, risks, good, role, named
        if minimax is None:
            play = minimax_mixture(space)
            minimax = "minimax", play.risk, play.prior
        self.minimax_name, self.minimax_risk, self.least_favourable = minimax
        self.states, self.what = space.table.states.all, measure(space.table)

    def all(self) -> Iterator[Chart]:
        what = capital(self.what)
        if self.space.states == 2:
            yield Chart("risk-set", "The risk set: each rule in both states", self._plane, 4.8)
        else:
            yield Chart("risk-set", f"{what} of each rule, state by state", self._profiles, 4.4)
        if self.space.states > 1:
            yield Chart("bayes-risk", f"{what} of the best rule, by prior", self._bayes_risk)

    def _linear(self, risks: Array) -> Array:
        """Coordinates in which a mixture lies on a straight line."""
        amounts = self.space.amounts(risks)
        return amounts if self.space.table.utility is None else self.space.utilities(amounts)

    def _samples(self, most: int) -> Iterator[tuple[bool, Array, str]]:
        """For the dominated rules and then the good: the risks of at most so many, and a name."""
        for good, name in ((False, "dominated rule"), (True, self.role)):
            which = np.flatnonzero(self.good == good)
            if len(which) > most:
                name += f" ({most:,} of {len(which):,})"
                which = np.sort(np.random.default_rng(0).choice(which, most, replace=False))
            if len(which):
                yield good, self.risks[which], name

    def _plane(self, plot: Plot) -> None:
        space, axes = self.space, plot.axes
        arcs = [self._linear(arc) for arc in convex_hull(space)]
        corners = np.concatenate(arcs)
        plot.key(axes.fill(*corners.T, color=FAINT, alpha=0.6)[0], "all mixtures")
        plot.line(arcs[0][:, 0], arcs[0][:, 1], "admissible mixtures", color=BLUE)
        size = 6 if len(self.risks) <= 100 else 2.5
        for good, risks, name in self._samples(_MOST_POINTS):
            x, y = self._linear(risks).T
            plot.dots(x, y, name, marker="o" if good else "x", c=BLUE if good else GREY, ms=size)
        if space.prior is not None:
            point = self._linear(space.least_risk(space.prior))
            further = point + space.prior[::-1] * [1, -1] * (np.ptp(corners) or 1.0)
            line = axes.axline(tuple(point), tuple(further), color=ORANGE, ls="--", lw=1.3)
            # The second point that fixes the line is not part of the picture.
            axes.dataLim.update_from_data_xy(corners, ignore=True)
            plot.key(line, "Bayes line for your prior")
        x, y = self._linear(self.minimax_risk)
        plot.dots(x, y, self.minimax_name, **_STAR)
        for (name, risk), marker in zip(self.named, "sD^vPh", strict=False):
            x, y = self._linear(risk)
            plot.dots(x, y, name, marker=marker, color=INK, fillstyle="none", markersize=11)
        if 0 < len(self.risks) <= _MOST_NUMBERED:
            # Admissible rules are numbered on the outside of their boundary.
            outward = 1 if space.table.utility else -space.table.sign
            for good, side in ((True, outward), (False, -outward)):
                which = np.flatnonzero(self.good == good)
                _number(plot, self._linear(self.risks)[which], which, np.ptp(corners, axis=0), side)
        what = "expected utility" if space.table.utility else self.what
        plot.name_axes(*(f"{what} in state {state}" for state in self.states))
        axes.margins(0.08)

    def _profiles(self, plot: Plot) -> None:
        space, places = self.space, np.arange(self.space.states)
        for good, risks, name in self._samples(_MOST_PROFILES):
            alpha = (0.9 if len(risks) <= 10 else 0.4) * (1 if good else 0.5)
            amounts, colour = space.amounts(risks).T, BLUE if good else GREY
            plot.line(places, amounts, name, marker=".", color=colour, linewidth=0.8, alpha=alpha)
        marked = [(self.minimax_name, self.minimax_risk, RED, "-")]
        if space.prior is not None:
            marked.insert(0, ("best for your prior", space.least_risk(space.prior), ORANGE, "--"))
        marked += [
            (*own, INK, dashes) for own, dashes in zip(self.named, DASHES[:0:-1], strict=False)
        ]
        marker = "o" if space.states <= 12 else ""
        for name, risk, colour, dashes in marked:
            plot.line(places, space.amounts(risk), name, marker=marker, c=colour, ls=dashes, lw=2.2)
        ticks = places[:: -(-space.states // 25)]
        upright = space.states > _MOST_STATES
        width, height = (18, 1) if upright else (56 // space.states, 3)
        names = [label(self.states[at], width, height) for at in ticks]
        plot.axes.set_xticks(ticks, names, rotation=90 * upright)
        plot.name_axes("", self.what)

    def _bayes_risk(self, plot: Plot) -> None:
        """Each state's probability from 0 to 1, with the others in their proportions."""
        space, two, shares = self.space, self.space.states == 2, np.linspace(0, 1, 401)
        base = np.full(space.states, 1 / space.states) if space.prior is None else space.prior
        states = [0] if two else sorted(np.argsort(-base, kind="stable")[:_MOST_STATES])
        for index, state in enumerate(states):
            sure = np.eye(space.states)[state]
            others = (base if base[state] < 1 else 1.0) * (1 - sure)
            others /= others.sum()
            priors = others + shares[:, None] * (sure - others)
            risks = bayes_boundary(space, others, sure)
            if two:
                each = [space.mean_amounts(r, priors) for r in risks[:: -(-len(risks) // 12)]]
                plot.line(
                    shares, np.transpose(each), "one rule, whatever the prior", c=GREY, lw=0.6
                )
            best = space.mean_amounts(risks[(priors @ risks.T).argmin(axis=1)], priors)
            # Dashes keep two curves visible where symmetry lays one on the other.
            name = "the best rule" if two else self.states[state]
            plot.line(shares, best, name, linestyle=DASHES[index % 4], color=COLOURS[index])
        if space.prior is not None:
            value = np.full(len(states), space.mean_amounts(space.least_risk(base), base))
            plot.dots(base[states], value, "your prior", color=ORANGE if two else INK)
        if two and (prior := self.least_favourable) is not None:
            value = space.mean_amounts(space.least_risk(prior), prior)
            plot.dots(prior[0], value, "least favourable prior", **_STAR)
        rest = "equally likely" if space.prior is None else "in the proportions of your prior"
        name = self.states[0] if two else f"one state, with the others {rest}"
        plot.name_axes(f"probability of {name}", self.what)


def _number(plot: Plot, points: Array, which: Array, extent: Array, side: int) -> None:
    """The rules' numbers; those too close together to read share a label."""
    groups: dict[int, list[str]] = {}
    for at, point in enumerate(points):
        near = (np.abs(points - point) <= extent * [0.06, 0.04]).all(axis=1)
        groups.setdefault(next((g for g in groups if near[g]), at), []).append(str(which[at] + 1))
    ha, va = ("left", "bottom") if side > 0 else ("right", "top")
    for at, numbers in groups.items():
        text, offset = ", ".join(numbers), (4 * side, 4 * side)
        plot.axes.annotate(text, points[at], offset, textcoords="offset points", ha=ha, va=va)
