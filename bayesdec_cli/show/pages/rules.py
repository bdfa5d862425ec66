"""The pages of a policy over states: its rules, how often it takes each action, and its map."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, equal_rows
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.rules import Actions, Rule, RuleSet, StatePolicy
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.chart import COLOURS, Chart, Plot, label
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import Cell, cut_short, evidence, measure, number, rounded

# In a longer list, a decision's commonest action is named once, and not on rows of its own.
_SHORT_LIST = 12
_LISTED_ACTIONS, _MOST_MAPS = 20, 6
# The most cells of a map, across and up, and the most rows that are named.
_COLUMNS, _ROWS, _NAMED_ROWS = 300, 200, 24
# A map of many values leaves out the outer states that have under this share of the visits.
_RARE = 0.001


def rule_blocks(solution: Solution, heading: str, error: float) -> Iterator[Block]:
    """The table of a policy whose rows are rules."""
    rules = [step for step in solution.policy if isinstance(step, Rule)]
    usual: dict[str | None, str] = {}
    if len(rules) > _SHORT_LIST and solution.policy_complete:
        for node in dict.fromkeys(rule.node for rule in rules):
            own = [rule for rule in rules if rule.node == node]
            shares = dict.fromkeys([rule.choose for rule in own], 0.0)
            for rule in own:
                shares[rule.choose] += rule.probability
            if len(shares) > 1:
                usual[node] = max(shares, key=shares.__getitem__)
    rows: list[list[Cell]] = [
        [
            evidence(rule.given, rule.ranges) or "always",
            rule.node,
            rule.choose,
            rule.probability if rule.times is None else rule.times,
            rounded(rule.value, error),
        ]
        for rule in rules
        if usual.get(rule.node) != rule.choose
    ]
    often = {"share" if rule.times is None else "times" for rule in rules}
    worth = f"{measure(solution.problem)} from there"
    yield Heading(heading)
    yield Table(["when", "decision", "choose", " or ".join(sorted(often)), worth], rows)
    if usual:
        others = "; ".join(f"{node} = {action}" for node, action in usual.items())
        yield Paragraph(f"Where no row applies, choose {others}.")
    if not solution.policy_complete:
        yield Paragraph(
            f"The policy is cut at {len(solution.policy):,} rows. --rows shows more, "
            "--format csv gives all, and --plot OUT.svg --chart policy draws it."
        )


class ActionsPage(Page[Actions, Result]):
    shows = Actions

    def _rows(self) -> list[tuple[str, str, float, float | None]]:
        return [
            (node, action, often.share, often.times)
            for node, actions in self.part.frequencies.items()
            for action, often in actions.items()
        ]

    def blocks(self) -> Iterator[Block]:
        if not (rows := self._rows()):
            return
        commonest = set(sorted(rows, key=lambda row: -row[2])[:_LISTED_ACTIONS])
        shown = [row for row in rows if row in commonest]
        yield Heading("How often each action is taken")
        yield Table(["decision", "action", "share", "times on average"], shown).without_empty()
        if any(row[3] is None for row in rows):
            yield Paragraph("Where a decision comes up for ever, shares are those of the long run.")
        if note := cut_short(
            "commonest", len(shown), len(rows), "actions", "frequencies", rows=False
        ):
            yield Paragraph(note)

    def sheets(self) -> dict[str, Sheet]:
        return {"frequencies": sheet_of(["node", "action", "share", "times"], self._rows())}

    def charts(self) -> Iterator[Chart]:
        varied = [one for one in self.part.rule_sets if one.policy.state]
        for at, rules in enumerate(varied[:_MOST_MAPS], 1):
            layout = _layout(rules)
            title = f"Policy: {rules.policy.node}" + (layout.held and f", where {layout.held}")
            height = 4.0 if layout.up else 1.8
            yield Chart(
                "policy" if at == 1 else f"policy-{at}", title, partial(_map, layout), height
            )


class _Layout(NamedTuple):
    """The variable that goes `across`, those that go `up`, and in words those that are `held`."""

    policy: StatePolicy
    across: str | None
    up: list[str]
    held: str


def _layout(rules: RuleSet) -> _Layout:
    """Variables that find no axis are held at the values for which the rule varies most often."""
    policy, numeric = rules.policy, [*rules.across, *filter(None, [rules.along])]
    up = numeric[-1:] if len(numeric) > 1 else rules.named
    across = numeric[0] if numeric else None
    if not (rest := [name for name in policy.state if name not in (across, *up)]):
        return _Layout(policy, across, up, "")
    firsts, kinds = equal_rows(np.column_stack([policy.state[name] for name in rest]))
    varies = np.bincount(kinds, policy.choice != policy.choice[firsts][kinds]) > 0
    kind = np.lexsort([np.bincount(kinds, policy.visits), varies])[-1]
    return _Layout(policy.take(kinds == kind), across, up, _words(policy, rest, firsts[kind]))


def _words(policy: StatePolicy, names: Sequence[str], at: int) -> str:
    def word(name: str, x: float) -> str:
        return policy.labels[name][int(x)] if name in policy.labels else number(float(x))

    return ", ".join(f"{name} = {word(name, policy.state[name][at])}" for name in names)


def _levels(x: Array, visits: Array, most: int) -> Array:
    """The values at which a map has cells: all of them, or an even choice where the policy goes."""
    values = distinct(x)
    if len(values) <= most // 4 or (len(values) <= most and not np.ptp(np.diff(values))):
        return values
    mass = np.bincount(values.searchsorted(x), visits).cumsum()
    low, high = values[mass.searchsorted([_RARE * mass[-1], (1 - _RARE) * mass[-1]])]
    margin = (high - low) / 4 or np.inf
    return np.linspace(max(low - margin, values[0]), min(high + margin, values[-1]), most)


def _edges(levels: Array) -> Array:
    half = np.diff(levels) / 2 if len(levels) > 1 else np.array([0.5])
    return np.concatenate([levels[:1] - half.min(), levels[:-1] + half, levels[-1:] + half.min()])


def _nearest(values: Array, wanted: Array) -> Array:
    return ((values[1:] + values[:-1]) / 2).searchsorted(wanted)


def _map(layout: _Layout, plot: Plot) -> None:
    """Each cell has the choice of the nearest state of its column, and none beyond their range."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    policy, across, up, _ = layout
    x = policy.state[across] if across else np.zeros(len(policy.choice))
    y, names = np.zeros(len(x)), []
    if up and up[0] in policy.labels:
        firsts, y = equal_rows(np.column_stack([policy.state[name] for name in up]))
        names = [label(_words(policy, up, at), 30, 2) for at in firsts[:_NAMED_ROWS]]
    elif up:
        y = policy.state[up[0]]
    visits = np.ones(len(x)) if across == policy.clock else policy.visits
    columns = _levels(x, visits, _COLUMNS)
    rows = np.arange(len(names)) if names else _levels(y, policy.visits, _ROWS)
    order = np.lexsort([y, x])
    x, y, choice, lines = x[order], y[order], policy.choice[order], distinct(x)
    cells = np.full((len(rows), len(columns)), -1)
    for column, line in enumerate(lines[_nearest(lines, columns)]):
        own = slice(x.searchsorted(line), x.searchsorted(line, "right"))
        at = _nearest(y[own], rows)
        first, last = _nearest(rows, y[own][[0, -1]])
        inside = y[own][at] == rows if names else slice(first, last + 1)
        cells[inside, column] = choice[own][at[inside]]
    taken = distinct(cells[cells >= 0])
    colours = list(COLOURS[: len(taken)])
    if len(taken) > len(COLOURS):
        colours = list(colormaps["viridis"](np.linspace(0, 1, len(taken))))
    shades = np.ma.masked_where(cells < 0, taken.searchsorted(cells))
    plot.axes.pcolormesh(
        _edges(columns),
        _edges(rows),
        shades,
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(taken) - 0.5,
        rasterized=cells.size > _COLUMNS,
    )
    for at in distinct(np.linspace(0, len(taken) - 1, len(COLOURS)).round().astype(int)):
        plot.key(Patch(color=colours[at]), policy.options[taken[at]])
    plot.axes.grid(False)
    plot.name_axes(across or "", "" if names else "".join(up))
    plot.axes.locator_params("x", integer=not (columns % 1).any())
    plot.axes.locator_params("y", integer=not (rows % 1).any())
    if names:
        plot.name_rows(names)
    elif not up:
        plot.axes.set_yticks([])
    if not across:
        plot.axes.set_xticks([])
