"""Switch points, the tornado, and one- and two-way tables.

The tornado, each option's value along a parameter, and the map of best choices.
"""

from collections.abc import Iterator
from functools import partial
from string import ascii_letters
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.analyses.sensitivity.result import (
    Change,
    OneWay,
    Sensitivity,
    Swept,
    Switch,
    TwoWay,
    answer,
    extremes,
    lead,
)
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import Evaluation, even_parts
from bayesdec_cli.show.chart import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    INK,
    ORANGE,
    Chart,
    label,
    legend,
    line_style,
    plain_ticks,
)
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.words import capital, evidence, interval, measure, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_IN_VERDICT = 4
_LATER_SHOWN = 12
_MAP_SIDE = 21
CHUNK = 2**12
_WORDS = {"test.p_h0": "probability of h0", "test.bayes_factor": "Bayes factor"}


def quantity(path: str, problem: Problem) -> str:
    """A JSON path of `solve`, in words."""
    head, _, rest = path.partition(".")
    if head == "posterior" and "." in rest:
        name, _, figure = rest.rpartition(".")
        return f"posterior {figure} of {name}"
    if head == "model_probability":
        return f"probability of {rest}"
    if path == "value":
        return measure(problem)
    return _WORDS.get(path) or path.replace(".", " ").replace("_", " ")


def blocks(part: Sensitivity, result: Sensitivity) -> Iterator[Block]:
    yield Verdict(_verdict(part))
    yield from _switches(part)
    if part.one_way:
        yield from _one_way(part, part.one_way)
    elif part.two_way:
        yield from _two_way(part, part.two_way)
    else:
        header = ["parameter", "base", "range", "at low", "at high", "swing"]
        if leads := part.leads():
            yield Heading(f"Lead of {part.decision} over the best other choice")
            yield Table(header, [_tornado_row(part, *item) for item in leads.items()])
        yield Heading(f"{capital(quantity(part.watched, part.problem))}, one parameter at a time")
        yield Table(header, [_tornado_row(part, *item) for item in along(part).items()])
    if part.error:
        yield Paragraph(
            "Each case has points of its own for the distributions, "
            f"which leaves an error of up to about {number(part.error, 2)} in a value."
        )
    yield from map(Paragraph, part.remarks)


def _switches(part: Sensitivity) -> Iterator[Block]:
    found = [(name, switch) for name, own in part.parameters.items() for switch in own.switches]
    later = [switch for _, switch in found if switch.later]
    crowded = len(later) > _LATER_SHOWN and len(part.parameters) > 1
    rows: list[list[Cell]] = [
        [name, number(switch.at), switch.value, switch_text(switch)]
        for name, switch in found
        if not (crowded and switch.later)
    ]
    if found:
        yield Heading("Switch points")
    if rows:
        yield Table(["parameter", "at", measure(part.problem), "as it rises"], rows)
    if crowded:
        yield Paragraph(
            f"A later choice changes at {len(later):,} points; --vary NAME shows one parameter's."
        )
    if part.gradual:
        what = "The sampling plan" if part.problem.kind == "parametric" else "A threshold"
        yield Paragraph(f"{what} may also move, gradually, which is not listed.")
    elif cut := [name for name, swept in part.parameters.items() if not swept.switches_complete]:
        yield Paragraph(f"Not every change of a later choice is listed for {listing(cut)}.")


def along(part: Sensitivity) -> dict[str, Array]:
    """What is watched, along each parameter's curve."""
    path, sign = part.watched, part.problem.sign
    return {name: answer(one.curve.folded, path, sign) for name, one in part.parameters.items()}


def _tornado_row(part: Sensitivity, name: str, seen: Array) -> list[Cell]:
    swept, swing = part.parameters[name], float(np.ptp(extremes(seen)))
    ends = seen[[0, -1]].tolist()
    return [name, number(swept.base), interval(swept.low.at, swept.high.at), *ends, swing]


def _verdict(part: Sensitivity) -> str:
    swept = part.parameters
    if len(part.base.options) < 2:
        name, widest = next(iter(swept.items()))
        return (
            f"The {quantity(part.watched, part.problem)} moves "
            f"{'most ' if len(swept) > 1 else ''}with {name}, from {interval(*widest.extremes)}."
        )
    conditions = [found for item in swept.items() for found in _nearest(part, *item)]
    if not conditions:
        name, first = next(iter(swept.items()))
        where = f"the range of {name}" if len(swept) == 1 else "each range, taken one at a time"
        if first.low.decision != part.decision:
            return f"Best in the base case: {part.decision}. Over {where}: {first.low.decision}."
        later = " Only later choices change." * any(own.switches for own in swept.values())
        return f"Best choice: {part.decision}, over the whole of {where}.{later}"
    by_change: dict[str, list[str]] = {}
    for change, condition in conditions[:_IN_VERDICT]:
        by_change.setdefault(change, []).append(condition)
    text = "; ".join(f"{change} when {' or '.join(when)}" for change, when in by_change.items())
    more = " More switch points follow." * (len(conditions) > _IN_VERDICT)
    return f"Best choice: {part.decision}. It changes {text}.{more}"


def _nearest(part: Sensitivity, name: str, swept: Swept) -> list[tuple[str, str]]:
    """The changes of the first choice nearest the base value on either side, and when they come."""
    first = [switch for switch in swept.switches if not switch.later]
    base = swept.low.at if swept.base is None else swept.base
    below = [s for s in first if s.at <= base and s.from_ != part.decision][-1:]
    above = [s for s in first if s.at >= base and s.to != part.decision][:1]
    found = [(f"to {s.from_}", f"{name} is below {number(s.at)}") for s in below]
    found += [(f"to {s.to}", f"{name} is above {number(s.at)}") for s in above]
    return found or [(switch_text(s), f"{name} is above {number(s.at)}") for s in first[:1]]


def switch_text(switch: Switch) -> str:
    if not switch.later:
        return f"from {switch.from_} to {switch.to}"
    return "; ".join(map(_change_text, switch.changes)) or "a later choice changes"


def _change_text(change: Change) -> str:
    known = evidence(change.given, change.ranges)
    where = " ".join(filter(None, [change.node, known and f"after {known}"]))
    return f"{where or 'later'}: from {change.from_} to {change.to}"


def _one_way(part: Sensitivity, table: OneWay) -> Iterator[Block]:
    x, folded = table.curve
    shown = slice(len(table.rows))
    header, columns = _answers(folded, part.problem, shown)
    if len(folded.options) > 1:
        header[0] = "best"
        del header[1], columns[1]
    elif part.watched == "value":
        header[0] = measure(part.problem)
    header = [quantity(h, part.problem) if h in (folded.quantities or ()) else h for h in header]
    cells = [
        [c.names[code] for code in c.codes] if isinstance(c, Labels) else np.asarray(c).tolist()
        for c in columns
    ]
    yield Heading(f"{capital(quantity(part.watched, part.problem))} along {table.parameter}")
    yield Table([table.parameter, *header], list(zip(x[shown].tolist(), *cells, strict=True)))
    if not table.complete:
        yield Paragraph(f"{len(table.rows):,} of {len(x):,} rows; --rows shows more.")


def _two_way(part: Sensitivity, table: TwoWay) -> Iterator[Block]:
    (first, second), (x, y, folded) = table.parameters, table.grid
    deciding = len(folded.options) > 1
    across, down = _spaced(len(x), _MAP_SIDE if deciding else 6), _spaced(len(y), _MAP_SIDE)[::-1]
    if not deciding:
        seen = answer(folded, part.watched, part.problem.sign).reshape(len(x), len(y))
        yield Heading(f"{capital(quantity(part.watched, part.problem))} by {first} (across)")
        rows = [[float(y[j]), *seen[across, j].tolist()] for j in down]
        yield Table([second, *map(number, x[across].tolist())], rows)
        return
    choice = folded.choice.reshape(len(x), len(y))
    best = np.unique(choice).tolist()
    letters = dict(zip(best, ascii_letters + "?" * len(best), strict=False))
    yield Heading("Best choice")
    yield Table(
        [second, f"{first} from {interval(x[0], x[-1])}, left to right"],
        [[float(y[j]), " ".join(letters[c] for c in choice[across, j].tolist())] for j in down],
    )
    yield Table(
        ["", "choice", "share of the map"],
        [[letters[c], folded.options[c], float(np.mean(choice == c))] for c in best],
    )


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _answers(folded: Evaluation, problem: Problem, part: slice) -> tuple[list[str], list[Column]]:
    """The decision, the value, each option's value and other quantities, where there are any."""
    deciding = len(folded.options) > 1
    named: list[tuple[str, Column]] = []
    if deciding:
        named.append(("decision", Labels(folded.choice[part], folded.options)))
    if not np.isnan(folded.loss[0]):
        named.append(("value", problem.sign * folded.loss[part] + 0.0))
    if deciding:
        named += zip(folded.options, problem.sign * folded.losses[:, part] + 0.0, strict=True)
    named += [(path, found[part]) for path, found in (folded.quantities or {}).items()]
    return [name for name, _ in named], [column for _, column in named]


def _cases(inputs: dict[str, Array], folded: Evaluation, problem: Problem) -> Sheet:
    def chunks() -> Iterator[list[Column]]:
        for part in even_parts(len(folded.loss), CHUNK):
            yield [*(x[part] for x in inputs.values()), *_answers(folded, problem, part)[1]]

    return Sheet([*inputs, *_answers(folded, problem, slice(0))[0]], chunks())


def sheets(part: Sensitivity, result: Sensitivity) -> dict[str, Sheet]:
    found = {}
    if part.one_way:
        x, folded = part.one_way.curve
        found["one-way"] = _cases({part.one_way.parameter: x}, folded, part.problem)
    if part.two_way:
        x, y, folded = part.two_way.grid
        first, second = part.two_way.parameters
        inputs = {first: np.repeat(x, len(y)), second: np.tile(y, len(x))}
        found["two-way"] = _cases(inputs, folded, part.problem)
    what, seen = part.watched, along(part)
    found["tornado"] = sheet_of(
        ["parameter", "base", "low", "high", f"{what} at low", f"{what} at high", "swing",
         "decision at low", "decision at high", "switches"],
        (
            [name, s.base, s.low.at, s.high.at, *_tornado_row(part, name, seen[name])[3:],
             s.low.decision, s.high.decision, len(s.switches)]
            for name, s in part.parameters.items()
        ),
    )  # fmt: skip
    found["switches"] = sheet_of(
        ["parameter", "at", "value", "from", "to", "change"],
        (
            [name, switch.at, switch.value, switch.from_, switch.to, switch_text(switch)]
            for name, swept in part.parameters.items()
            for switch in swept.switches
        ),
    )
    return found


MOST_BARS = 20
MOST_LINES = 12
_HATCHES = ("", "//", "..", "xx")


def charts(part: Sensitivity, result: Sensitivity) -> list[Chart]:
    what = capital(quantity(part.watched, part.problem))
    if part.two_way:
        what = "Best choice" if len(part.base.options) > 1 else what
        title = f"{what} by {' and '.join(part.two_way.parameters)}"
        return [Chart("two-way", title, partial(_draw_two_way, part, part.two_way), 4.8)]
    swept = part.parameters
    name = next((name for name in swept if swept[name].switches), next(iter(swept)))
    one_way = Chart("one-way", f"{what} along {name}", partial(_draw_one_way, part, name))
    if part.one_way:
        return [one_way]
    cut = f" (the widest {MOST_BARS} of {len(swept):,})" * (len(swept) > MOST_BARS)
    height = 1.3 + 0.5 * max(min(len(swept), MOST_BARS), 2)
    centre = answer(part.base, part.watched, part.problem.sign)
    tornado = partial(_tornado, part, along(part), centre)
    found = [Chart("tornado", f"{what}, one parameter at a time{cut}", tornado, height), one_way]
    if leads := part.leads():
        tornado = partial(_tornado, part, leads, lead(part.base, part.base.choice.item()))
        title = f"Lead of {part.decision} over the best other choice{cut}"
        found.insert(0, Chart("lead", title, tornado, height))
    return found


def axis_label(path: str, problem: Problem) -> str:
    unit = problem.unit if path == "value" else None
    return label(quantity(path, problem) + (f" ({unit})" if unit else ""), 48, 2)


def name_rows(axes: "Axes", names: list[str]) -> None:
    """Label a chart of horizontal bars, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(False, axis="y")


def _tornado(part: Sensitivity, curves: dict[str, Array], centre: Array, axes: "Axes") -> None:
    base = centre.item()
    shown = [(name, part.parameters[name]) for name in curves][:MOST_BARS]
    entries: dict[str, object] = {}
    for row, (name, swept) in enumerate(shown):
        x, seen = swept.curve.x, curves[name]
        middle = x[0] if swept.base is None else swept.base
        sides = [(x <= middle, BLUE, "below its base"), (x >= middle, ORANGE, "above its base")]
        for index, (side, colour, text) in enumerate(sides):
            if side.any():
                reached = [*seen[side], base] if x[0] <= middle <= x[-1] else seen[side]
                least, most = np.min(reached), np.max(reached)
                # Half a bar each, since both sides may move the answer the same way.
                top = row - 0.16 + 0.32 * index
                entries[text] = axes.barh(top, most - least, 0.32, least, color=colour)
        first = [switch for switch in swept.switches if not switch.later]
        if first:
            entries["first choice changes"] = axes.scatter(
                np.interp([switch.at for switch in first], x, seen),
                [row + (0.16 if switch.at > middle else -0.16) for switch in first],
                s=28, marker="D", facecolor="white", edgecolor=INK, zorder=3,
            )  # fmt: skip
    entries["base case"] = axes.axvline(base, color=INK, linewidth=1)
    names = [f"{label(name, 26, 1)}\n{interval(s.low.at, s.high.at)}" for name, s in shown]
    name_rows(axes, names)
    axes.use_sticky_edges = False
    axes.set_xlabel(axis_label(part.watched, part.problem))
    legend(axes, [(handle, text) for text, handle in entries.items()])


def _draw_one_way(part: Sensitivity, name: str, axes: "Axes") -> None:
    swept, sign = part.parameters[name], part.problem.sign
    x, folded = swept.curve
    what = axis_label(part.watched, part.problem)
    if part.leads():
        common = folded.losses[part.base.choice.item()]
        folded = folded._replace(loss=folded.loss - common, losses=folded.losses - common)
        what = label(f"net benefit less that of {part.decision}", 36, 2)
    seen = answer(folded, part.watched, sign)
    entries: list[tuple[object, str]] = []
    if len(folded.options) > 1:
        entries.append((axes.plot(x, seen, color=FAINT, linewidth=8)[0], "best"))
        nearest = np.argsort((folded.losses - folded.loss).min(axis=1), kind="stable")
        for index, option in enumerate(sorted(nearest[:MOST_LINES])):
            line = axes.plot(x, sign * folded.losses[option], **line_style(index))[0]  # type: ignore[arg-type]
            entries.append((line, folded.options[option]))
    else:
        axes.plot(x, seen, color=BLUE)
    for later, text in [(False, "first choice changes"), (True, "later choice changes")]:
        if at := [switch.at for switch in swept.switches if switch.later == later]:
            marker, size = ("o", 16) if later else ("D", 32)
            points = axes.scatter(
                at,
                np.interp(at, x, seen),
                s=size,
                marker=marker,
                c="white",
                edgecolor=INK,
                zorder=3,
            )
            entries.append((points, text))
    if swept.base is not None and x[0] <= swept.base <= x[-1]:
        entries.append((axes.axvline(swept.base, color=GREY, linewidth=1, ls=":"), "base case"))
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=label(name, 60, 2), ylabel=what)
    if entries:
        legend(axes, entries)


def _draw_two_way(part: Sensitivity, table: TwoWay, axes: "Axes") -> None:
    from matplotlib.patches import Patch

    x, y, folded = table.finer()
    shape = len(x), len(y)
    # A range of no width is drawn as a band.
    across, up = (np.array([v[0] - 0.5, v[0] + 0.5]) if len(v) == 1 else v for v in (x, y))

    def surface(values: Array) -> Array:
        return np.broadcast_to(values.reshape(shape), (len(across), len(up))).T

    entries: list[tuple[object, str]] = []
    if len(folded.options) > 1:
        for index, option in enumerate(np.unique(folded.choice).tolist()):
            # The margin's zero lies between grid points, which keeps the borders smooth.
            margin = np.nan_to_num(np.abs(lead(folded, option)), posinf=1.0) + 1e-300
            margin *= np.where(folded.choice == option, 1, -1)
            colour, hatch = COLOURS[index % 7], _HATCHES[index // 7 % len(_HATCHES)]
            levels = [0, 2 * margin.max()]
            axes.contourf(across, up, surface(margin), levels, colors=[colour], hatches=[hatch])
            entries.append((Patch(facecolor=colour, hatch=hatch), folded.options[option]))
    else:
        seen = surface(answer(folded, part.watched, part.problem.sign))
        filled = axes.contourf(across, up, seen, 10, cmap="cividis")
        bar = axes.figure.colorbar(filled, ax=axes, label=axis_label(part.watched, part.problem))
        plain_ticks(bar.ax.yaxis)
    first, second = (part.parameters[name].base for name in table.parameters)
    if (
        first is not None
        and second is not None
        and x[0] <= first <= x[-1]
        and y[0] <= second <= y[-1]
    ):
        base = axes.scatter(first, second, s=45, c="white", edgecolor=INK, zorder=3, clip_on=False)
        entries.append((base, "base case"))
    axes.grid(False)
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=label(table.parameters[0], 60, 2), ylabel=label(table.parameters[1], 44, 2))
    if len(folded.options) > 1:
        legend(axes, entries[-2 * MOST_LINES :])


SENSITIVITY_PAGE = Page(Sensitivity, blocks=blocks, sheets=sheets, charts=charts)
