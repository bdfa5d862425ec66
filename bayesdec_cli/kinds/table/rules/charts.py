"""Pictures of a table's rules: the risk set, and the Bayes risk against the prior."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.kinds.table.rules.admissibility import admissible_rules
from bayesdec_cli.kinds.table.rules.continuous import cut_for
from bayesdec_cli.kinds.table.rules.minimax import minimax_mixture, worst_case
from bayesdec_cli.kinds.table.rules.space import RuleSpace, bayes_boundary, convex_hull
from bayesdec_cli.model.measures import TOTAL, Bound, Statistic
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

# How many rules are drawn as points, as lines, and with the numbers of the dominated ones too.
_MOST_POINTS, _MOST_PROFILES, _MOST_NUMBERED = 3000, 150, 32
_MOST_SHARING = 5
# The share of its limits within which a search for the admissible rules is worth a picture.
_EFFORT = 0.01
_MOST_STATES = 6
_BOUND = COLOURS[4]
_STAR = {"marker": "*", "markersize": 13, "color": RED}


class PlottedRules(NamedTuple):
    """Rules' `risks` [rule, state], their `numbers`, and which of them are `admissible`."""

    risks: Array
    numbers: Array
    admissible: Array


class MinimaxMark(NamedTuple):
    """A minimax mixture, which gets a star: its risks, and those of its `rules` [rule, state]."""

    name: str
    risk: Array
    prior: Array | None
    regret: bool = False
    rules: Array = np.zeros((0, 0))
    numbers: Array = np.zeros(0, dtype=int)


class RiskSetCharts:
    """Without `rules`, the admissible ones of two states are drawn, if they are finite and few.

    `named` are the user's own rules with their risks.
    """

    def __init__(
        self,
        space: RuleSpace,
        rules: PlottedRules | None,
        named: Sequence[tuple[str, Array]] = (),
        minimax: MinimaxMark | None = None,
    ) -> None:
        self.curved = bool(space.table.observations)
        self.space = RuleSpace(cut_for(space.table, [], fine=True)) if self.curved else space
        self.rules, self.named = rules or self._admissible(), named
        if minimax is None:
            mixture = minimax_mixture(self.space)
            minimax = MinimaxMark("minimax", mixture.risk, mixture.prior)
        self.minimax = minimax
        self.states, self.what = space.table.states.all, measure(space.table)

    def _admissible(self) -> PlottedRules:
        if self.space.states == 2 and not self.curved:
            with suppress(ProblemError):
                found = admissible_rules(self.space, _EFFORT)
                if (numbers := self.space.numbers(found.rules)) is not None:
                    return PlottedRules(found.risks, numbers, numbers > 0)
        return PlottedRules(np.zeros((0, self.space.states)), np.zeros(0, int), np.zeros(0, bool))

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
        for good, name in ((False, "dominated rule"), (True, "admissible rule")):
            which = np.flatnonzero(self.rules.admissible == good)
            if len(which) > most:
                name += f" ({most:,} of {len(which):,})"
                which = np.sort(np.random.default_rng(0).choice(which, most, replace=False))
            if len(which):
                yield good, self.rules.risks[which], name

    def _plane(self, plot: Plot) -> None:
        space, axes = self.space, plot.axes
        arcs = [self._linear(arc) for arc in convex_hull(space)]
        corners = np.concatenate(arcs)
        plot.key(axes.fill(*corners.T, color=FAINT, alpha=0.6)[0], "all mixtures")
        plot.line(arcs[0][:, 0], arcs[0][:, 1], "admissible mixtures", color=BLUE)
        size = 6 if len(self.rules.risks) <= 100 else 2.5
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
        if len(self.minimax.rules) > 1:
            x, y = self._linear(self.minimax.rules).T
            plot.dots(x, y, "rule of the mixture", color=RED, fillstyle="none", markersize=10)
        x, y = self._linear(self.minimax.risk)
        plot.dots(x, y, self.minimax.name, **_STAR)
        for (name, risk), marker in zip(self.named, "sD^vPh", strict=False):
            x, y = self._linear(risk)
            plot.dots(x, y, name, marker=marker, color=INK, fillstyle="none", markersize=11)
        self._number(plot, np.ptp(corners, axis=0))
        what = "expected utility" if space.table.utility else self.what
        plot.name_axes(*(f"{what} in state {state}" for state in self.states))
        axes.margins(0.12)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        self._diagonal(plot)
        for at, bound in enumerate(risk_bounds(space)):
            self._constraint(plot, bound, DASHES[at % len(DASHES)])

    def _constraint(self, plot: Plot, bound: Bound, dashes: str) -> None:
        """Its line, with the side that breaks it tinted."""
        x, y = np.meshgrid(plot.axes.get_xlim(), plot.axes.get_ylim())
        excess = _excess(self.space, bound, np.array([x, y]))
        if excess.max() > 0:
            levels = [0, 2 * excess.max()]
            plot.axes.contourf(x, y, excess, levels, colors=[_BOUND], alpha=0.1)
        if excess.min() < 0 < excess.max():
            plot.axes.contour(
                x, y, excess, [0], colors=[_BOUND], linestyles=[dashes], linewidths=1.3
            )
        plot.line([], [], f"{bound.text} (tinted where it fails)", c=_BOUND, ls=dashes, lw=1.3)

    def _diagonal(self, plot: Plot) -> None:
        """Equal risks, or regrets, and the corner of all that is no worse than minimax."""
        space, regret, sign = self.space, self.minimax.regret, self.space.table.sign
        shift = regret * space.least_loss
        ends = sign * space.amounts(np.concatenate(convex_hull(space))) - shift
        worst = float(worst_case(space, self.minimax.risk, regret))

        def at(excess: Array) -> Array:
            amounts = sign * (shift + excess[:, None])
            return amounts if space.table.utility is None else space.utilities(amounts)

        spare = 0.2 * np.ptp(ends) * (space.table.utility is None)
        x, y = at(np.linspace(ends.min() - spare, ends.max() + spare, 50)).T
        plot.line(x, y, f"equal {'regrets' if regret else 'risks'}", color=GREY, ls=":", lw=1.3)
        (tip,) = at(np.array([worst]))
        left, low = (
            ends[self._outward > 0] for ends in (plot.axes.get_xlim(), plot.axes.get_ylim())
        )
        plot.line(
            [left, tip[0], tip[0]], [tip[1], tip[1], low], "no worse than minimax", c=RED, lw=0.7
        )

    @property
    def _outward(self) -> int:
        """The side of the picture on which rules are better."""
        return 1 if self.space.table.utility else -self.space.table.sign

    def _number(self, plot: Plot, extent: Array) -> None:
        """Label the rules with their numbers; admissible ones on the outside of their boundary."""
        risks, numbers, good = self.rules
        if not len(risks) and len(self.minimax.rules):
            risks, numbers, good = (
                self.minimax.rules,
                self.minimax.numbers,
                np.ones(len(self.minimax.rules), dtype=bool),
            )
        _label(plot, self._linear(risks[good]), numbers[good], extent, self._outward, True)
        if len(risks) <= _MOST_NUMBERED:
            _label(plot, self._linear(risks[~good]), numbers[~good], extent, -self._outward)

    def _profiles(self, plot: Plot) -> None:
        space, places = self.space, np.arange(self.space.states)
        for good, risks, name in self._samples(_MOST_PROFILES):
            alpha = (0.9 if len(risks) <= 10 else 0.4) * (1 if good else 0.5)
            amounts, colour = space.amounts(risks).T, BLUE if good else GREY
            plot.line(places, amounts, name, marker=".", color=colour, linewidth=0.8, alpha=alpha)
        for at, risk in enumerate(self.minimax.rules if len(self.minimax.rules) > 1 else ()):
            plot.line(places, space.amounts(risk), "rule of the mixture" * (not at), c=BLUE, lw=0.8)
        risks, numbers, admissible = self.rules
        if admissible.any():
            amounts = space.amounts(risks[admissible])
            ends = np.column_stack([np.full(len(amounts), places[-1]), amounts[:, -1]])
            _label(plot, ends, numbers[admissible], np.array([1, np.ptp(space.amounts(risks))]), 1)
            plot.axes.margins(x=0.15)
        marked = [(self.minimax.name, self.minimax.risk, RED, "-")]
        if space.prior is not None:
            marked.insert(0, ("best for your prior", space.least_risk(space.prior), ORANGE, "--"))
        marked += [
            (*own, INK, dashes) for own, dashes in zip(self.named, DASHES[:0:-1], strict=False)
        ]
        marker = "o" if space.states <= 12 else ""
        for name, risk, colour, dashes in marked:
            plot.line(places, space.amounts(risk), name, marker=marker, c=colour, ls=dashes, lw=2.2)
        for bound in risk_bounds(space):
            origin = _excess(space, bound, np.zeros((space.states, 1)))
            slopes = _excess(space, bound, np.eye(space.states)) - origin
            if len(states := slopes.nonzero()[0]) == 1:
                marker = "v" if slopes[states[0]] > 0 else "^"
                plot.dots(
                    states, -origin / slopes[states], bound.text, marker=marker, c=_BOUND, ms=9
                )
        ticks = places[:: -(-space.states // 25)]
        upright = space.states > _MOST_STATES
        width, height = (18, 1) if upright else (56 // space.states, 3)
        names = [label(self.states[at], width, height) for at in ticks]
        plot.axes.set_xticks(ticks, names, rotation=90 * upright)
        plot.name_axes("", self.what)

    def _bayes_risk(self, plot: Plot) -> None:
        """As each of the likeliest states goes from 0 to 1, the others keep their proportions."""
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
        if two and (prior := self.minimax.prior) is not None:
            value = space.mean_amounts(space.least_risk(prior), prior)
            plot.dots(prior[0], value, "least favourable prior", **_STAR)
        rest = "equally likely" if space.prior is None else "in the proportions of your prior"
        name = self.states[0] if two else f"one state, with the others {rest}"
        plot.name_axes(f"probability of {name}", self.what)


def risk_bounds(space: RuleSpace) -> list[Bound]:
    """The constraints that a picture of risks can show. One of expected utilities shows none."""
    table = space.table
    bounds = table.constraints.bounds if table.constraints and not table.utility else ()

    def of_risks(statistic: Statistic) -> bool:
        of_total = statistic.form == "mean" and statistic.argument.term == TOTAL
        return statistic.form == "risk" or (of_total and space.prior is not None)

    return [bound for bound in bounds if all(map(of_risks, bound.statistics.values()))]


def _excess(space: RuleSpace, bound: Bound, risks: Array) -> Array:
    """By how much `risks` [state, ...], in the file's sign, break a bound."""
    values = dict(space.arrays.values)
    for key, statistic in bound.statistics.items():
        state, prior = statistic.state, cast(Array, space.prior)
        values[key] = np.tensordot(prior, risks, 1) if state is None else risks[state]
    return np.asarray(bound.side * (bound.left(values) - bound.right(values)))


def _label(
    plot: Plot, points: Array, numbers: Array, extent: Array, side: int, turn: bool = False
) -> None:
    """Rules that are too close together to read share a label.

    Along a crowded boundary the labels `turn` to point away from it, where they have room.
    """
    room = extent * [0.02 + 0.019 * max(map(len, map(str, numbers[-100:])), default=1), 0.035]
    groups = _groups(points, room)
    style: dict[str, Any] = (
        {"ha": "left", "va": "bottom"} if side > 0 else {"ha": "right", "va": "top"}
    )
    if turn and len(groups) < len(points):
        groups = _groups(points, extent * 0.045)
        style |= {"va": "center", "rotation": 45, "rotation_mode": "anchor", "size": 8}
    for group in groups:
        text = "; ".join(map(str, numbers[group[:_MOST_SHARING]].tolist()))
        text += f" (+{len(group) - _MOST_SHARING:,})" * (len(group) > _MOST_SHARING)
        offset = (4 * side, 4 * side)
        plot.axes.annotate(text, points[group[0]], offset, textcoords="offset points", **style)


def _groups(points: Array, room: Array) -> list[Array]:
    """The indices of the points, gathered around the first of those that are left."""
    left, groups = np.arange(len(points)), []
    while len(left):
        near = (np.abs(points[left] - points[left[0]]) <= room).all(axis=1)
        groups.append(left[near])
        left = left[~near]
    return groups
