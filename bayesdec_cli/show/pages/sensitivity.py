"""Switch points, the tornado, and one- and two-way tables."""

from collections.abc import Iterator
from string import ascii_letters

import numpy as np

from bayesdec_cli.decide.cases import even_parts
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.decide.sensitivity.result import (
    Change,
    OneWay,
    Sensitivity,
    Swept,
    Switch,
    TwoWay,
    answer,
    extremes,
)
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.words import capital, evidence, interval, measure, number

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
        what = "The sampling plan" if part.problem.engine == "statistical" else "A threshold"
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


def _answers(folded: Folded, problem: Problem, part: slice) -> tuple[list[str], list[Column]]:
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


def _cases(inputs: dict[str, Array], folded: Folded, problem: Problem) -> Sheet:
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
