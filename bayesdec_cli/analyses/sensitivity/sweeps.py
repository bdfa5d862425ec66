"""Deterministic sensitivity analysis: one or two parameters move, and the rest keep their values.

Each parameter's range is scanned and its switch points found (see `switches`). The swing of the
value over the range orders the tornado diagram (Howard, 1988). `--vary` adds a one-way table, or a
two-way map of the best choice.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import CACHED, FEW, Evaluator, apart, by_option
from bayesdec_cli.analyses.increments import willingness_to_pay_at
from bayesdec_cli.analyses.sensitivity.result import (
    OneWay,
    Sensitivity,
    SweepCurve,
    SweepGrid,
    SweepPoint,
    Swept,
    Switch,
    TwoWay,
    answer,
    extremes,
    nested,
    watched,
)
from bayesdec_cli.analyses.sensitivity.switches import (
    SweepLines,
    even_values,
    locate_switches,
    scan,
    switches_of,
)
from bayesdec_cli.analyses.spans import covering_ranges, with_inputs, within_domain
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import PRIOR, Span, nothing_to_vary, sweep_spans
from bayesdec_cli.policy.increments import Differences, Increment, comparator_of, differences
from bayesdec_cli.policy.model import Evaluation, Given, Model, taken

# The values of a table, unless --points says otherwise.
POINTS = 21
# Of a table's states, only the likeliest have their prior swept unasked.
_MOST_STATES = 30
# So many parameters share a batch. Each takes a column of it, so more would not be quicker.
_LINES_AT_ONCE = 32
# Naming a change of a later choice takes a `solve` on each side, so only so many are named.
_MOST_NAMED = 40
# Rows are made into objects only so far; CSV is written from the arrays, whole.
_MOST_LISTED = 10_000
# The even values on a line, for the dearest problems and the cheapest; and on each side of a map.
_COARSEST, _FINEST, _FINEST_MAP = 17, 1025, 257

_AROUND_BASE_CASE = (
    "Sweeps move around the base case, with the other parameters at their values; "
    "'solve' averages over their distributions."
)


class _ScannedLine(NamedTuple):
    """One parameter's curve, its `base` value, its switches, and whether those are all."""

    curve: SweepCurve
    base: float | None
    switches: list[Switch]
    complete: bool


class _AgainstComparator(NamedTuple):
    """Increments at every point are from the `comparator` of the base case, if there is one."""

    problem: Problem
    base: Evaluation
    comparator: int | None

    def differences(self, values: Values, folded: Evaluation) -> Differences | None:
        if self.comparator is None:
            return None
        return differences(
            folded.outcomes, self.comparator, willingness_to_pay_at(self.problem, values)
        )

    def increments(
        self, values: Values, folded: Evaluation
    ) -> Sequence[dict[str, Increment] | None]:
        """For each case."""
        if self.comparator is None or (found := self.differences(values, folded)) is None:
            return [None] * len(folded.loss)
        return found.increments(folded.options, self.comparator)

    def swings(self, along: Differences | None) -> dict[str, Any]:
        """How far each option's ICER and incremental net benefit move `along` a parameter."""
        if along is None or (start := self.differences({}, self.base)) is None:
            return {}
        icer = along.ordered_icer((start.cost < 0) & (start.effect < 0))
        others = {at: name for at, name in enumerate(self.base.options) if at != self.comparator}
        return {
            key: {name: _width(curves[at]) for at, name in others.items()}
            for key, curves in (("icer_swing", icer), ("net_benefit_swing", along.net_benefit))
        }


def _width(curve: Array) -> float:
    least, most = extremes(curve)
    return most - least if most > least else 0.0


def sweep(
    model: Model[Problem], vary: Sequence[Span], points: int | None, rows: int | None
) -> Sensitivity:
    """Sweep the spans in `vary` and tabulate them; without any, each range or distribution."""
    if points is not None and not vary:
        raise ProblemError("--points needs --vary")
    if points is not None and points < 2:
        raise ProblemError("--points must be 2 or more")
    remarks: list[str] = []
    spans = vary or _default_spans(model, remarks)
    model = covering_ranges(model, spans)
    analysis = partial(_sweep, model, (points or POINTS) if vary else None, rows, remarks)
    return within_domain(model, spans, remarks, analysis)


def _sweep(
    model: Model[Problem],
    points: int | None,
    rows: int | None,
    remarks: list[str],
    spans: Sequence[Span],
) -> Sensitivity:
    problem, evaluator = model.problem, Evaluator(model)
    together = evaluator
    if points:
        if (opened := with_inputs(model, [span.name for span in spans])) is not model:
            together = Evaluator(opened)
        _check_priors(problem, spans)
        middle = {span.name: together.base_values.get(span.name, span.low) for span in spans}
        together.check(points ** len(spans), middle, "lower --points")
    all_lines, found = list(_sharing_batches(evaluator, spans)), dict[str, _ScannedLine]()
    for lines in track(all_lines, "Sweeping"):
        found |= _scanned(lines, rows, -(-_MOST_NAMED * len(lines.spans) // len(spans)))
    base, sign = evaluator.base, problem.sign

    def moves(path: str) -> bool:
        return any(apart(*extremes(answer(one.curve.folded, path, sign))) for one in found.values())

    path = watched(base, moves)
    comparator = comparator_of(problem, base.options, base.outcomes, bool(model.given))
    compared = _AgainstComparator(problem, base, comparator)
    swept = {span.name: _swept(span.name, found[span.name], path, compared) for span in spans}
    one_way = two_way = None
    if points and len(spans) == 1:
        one_way = _one_way(all_lines[0], points, rows, compared)
    elif points:
        two_way = _two_way(together, spans, points, compared)
    if central := [span.name for span in spans if span.central]:
        own = f"For {listing(central)}, the range"
        which = "Each range" if len(central) == len(spans) > 1 else own
        remarks = [f"{which} is the central 95% of the parameter's distribution.", *remarks]
    if problem.parameters.uncertain:
        remarks = [*remarks, _AROUND_BASE_CASE]
    error = max(one.error for one in (together, *(lines.evaluator for lines in all_lines)))
    return Sensitivity(
        problem=problem,
        opening=model.opening,
        objective=problem.objective,
        value=problem.sign * base.loss.item() + 0.0,
        decision=base.options[base.choice.item()] or None,
        comparator=None if comparator is None else base.options[comparator],
        increments=compared.increments({}, base)[0],
        error=error or None,
        watched=path,
        parameters=dict(sorted(swept.items(), key=lambda item: -item[1].swing)),
        one_way=one_way,
        two_way=two_way,
        remarks=remarks,
        willingness_to_pay=None
        if comparator is None
        else float(willingness_to_pay_at(problem, {})),
        base=base,
        gradual=bool(evaluator.grids),
    )


def _default_spans(model: Model[Problem], remarks: list[str]) -> list[Span]:
    problem, states = model.problem, model.states
    if spans := sweep_spans(problem):
        return list(spans.values())
    spans = states.spans() if states else {}
    if not spans:
        raise nothing_to_vary(problem)
    if states and (prior := states.prior({})) is not None:
        # The second of two states only mirrors the first.
        unswept = [1] if len(prior) == 2 else np.argsort(-prior[:, 0], kind="stable")[_MOST_STATES:]
        for state in unswept:
            del spans[PRIOR + states.names[state]]
        if len(prior) > 2:
            remarks.append("As one state's prior moves, the others keep their proportions.")
        if len(prior) > _MOST_STATES:
            remarks.append(
                f"Only the {_MOST_STATES} likeliest states are swept; "
                f"--vary {PRIOR}STATE sweeps any other."
            )
    return list(spans.values())


def _check_priors(problem: Problem, spans: Sequence[Span]) -> None:
    own = [
        s for s in spans if s.name.startswith(PRIOR) and s.name not in problem.parameters.declared
    ]
    if (total := sum(span.high for span in own)) > 1 + 1e-12 and len(own) > 1:
        message = f"the two states' priors would add up to as much as {total:.7g}"
        raise ProblemError(message, hint=f"narrow them, as in --vary {own[0].name}=0:0.5")


def _sharing_batches(evaluator: Evaluator, spans: Sequence[Span]) -> Iterator[SweepLines]:
    """The spans, in groups that can share a batch."""
    problem = evaluator.problem
    free = []
    for span in spans:
        parameter = problem.parameters.declared.get(span.name)
        if parameter is None or parameter.part is not None:
            yield SweepLines(Evaluator(with_inputs(evaluator.model, [span.name])), [span])
        elif parameter.needs or evaluator.model.infers:
            yield SweepLines(evaluator, [span])
        else:
            free.append(span)
    for at in range(0, len(free), _LINES_AT_ONCE):
        yield SweepLines(evaluator, free[at : at + _LINES_AT_ONCE])


def _scanned(lines: SweepLines, rows: int | None, most_named: int) -> dict[str, _ScannedLine]:
    """Scan the lines as finely as an eighth of one fold-back allows, and find their switches."""
    evaluator, spans = lines.evaluator, lines.spans
    affordable = evaluator.capacity(lines.values(np.arange(len(spans)), lines.low)) // len(spans)
    count = _FINEST
    while count > max(affordable // 8, _COARSEST):
        count = count // 2 + 1
    points = scan(lines, count)
    found = locate_switches(lines, points)
    # The value peaks at a switch, if anywhere inside an affine range.
    on_line, x, _, folded = points.plus(found.middle)
    switches = switches_of(lines, found, rows, most_named)
    scanned = {}
    for line, span in enumerate(spans):
        own = np.flatnonzero(on_line == line)
        own = own[np.unique(x[own], return_index=True)[1]]
        base = evaluator.base_values.get(span.name)
        curve = SweepCurve(x[own], taken(folded, own))
        scanned[span.name] = _ScannedLine(
            curve, None if base is None else float(base), *switches[line]
        )
    return scanned


def _swept(name: str, line: _ScannedLine, path: str, compared: _AgainstComparator) -> Swept:
    (x, folded, _), base, switches, complete = line
    least, most = extremes(answer(folded, path, compared.problem.sign))
    low, high = _points(name, x[[0, -1]], taken(folded, np.array([0, -1])), compared)
    along = compared.differences({name: x}, folded)
    return Swept(
        base=base,
        low=low,
        high=high,
        extremes=[least, most],
        swing=most - least,
        **compared.swings(along),
        switches=switches,
        switches_complete=complete,
        curve=SweepCurve(x, folded, along),
    )


def _points(
    name: str, x: Array, folded: Evaluation, compared: _AgainstComparator
) -> list[SweepPoint]:
    sign, increments = compared.problem.sign, compared.increments({name: x}, folded)
    values, options = (sign * folded.loss + 0.0).tolist(), (sign * folded.losses.T + 0.0).tolist()
    quantities = folded.quantities or {}
    return [
        SweepPoint(
            at=at,
            value=values[case],
            decision=folded.options[folded.choice[case]] or None,
            options=by_option(folded, options[case]),
            increments=increments[case],
            error=None if folded.error is None else float(folded.error[case]),
            quantities=nested({path: float(q[case]) for path, q in quantities.items()}),
        )
        for case, at in enumerate(x.tolist())
    ]


def _one_way(
    lines: SweepLines, points: int, rows: int | None, compared: _AgainstComparator
) -> OneWay:
    name, x = lines.spans[0].name, even_values(lines.spans[0], points)
    folded = lines.evaluator.fold({name: x})
    part = slice(rows or _MOST_LISTED)
    return OneWay(
        parameter=name,
        rows=_points(name, x[part], taken(folded, part), compared),
        complete=part.stop >= len(x),
        curve=SweepCurve(x, folded, compared.differences({name: x}, folded)),
    )


def _grid(evaluator: Evaluator, spans: Sequence[Span], count: int) -> SweepGrid:
    x, y = (even_values(span, count) for span in spans)
    return SweepGrid(x, y, evaluator.fold(_pairs(spans, x, y)))


def _pairs(spans: Sequence[Span], x: Array, y: Array) -> Values:
    return {spans[0].name: np.repeat(x, len(y)), spans[1].name: np.tile(y, len(x))}


def _finer(
    make: type[Model[Problem]],
    problem: Problem,
    given: Given,
    spans: Sequence[Span],
    count: int,
    table: SweepGrid,
) -> SweepGrid:
    """A grid for a map. A result keeps no model, whose caches may be large, so one is made anew."""
    if count <= max(len(table.x), len(table.y)):
        return table
    return _grid(Evaluator(make(problem, given)), spans, count)


def _two_way(
    evaluator: Evaluator, spans: Sequence[Span], points: int, compared: _AgainstComparator
) -> TwoWay:
    first, second = (span.name for span in spans)
    model, table = evaluator.model, _grid(evaluator, spans, points)
    affordable = evaluator.capacity({first: table.x[:1], second: table.y[:1]})
    count = _FINEST_MAP if affordable >= CACHED else 4 * POINTS if affordable > FEW else 0
    folded, shape = table.folded, (len(table.x), len(table.y))
    names = np.array([option or None for option in folded.options], dtype=object)
    increments = None
    if found := compared.differences(_pairs(spans, table.x, table.y), folded):
        increments = {
            option: {key: x[at].reshape(shape) for key, x in found.figures().items()}
            for at, option in enumerate(folded.options)
            if at != compared.comparator
        }
    return TwoWay(
        parameters=[first, second],
        at={first: table.x, second: table.y},
        decision=names[folded.choice].reshape(shape).tolist(),
        value=(evaluator.problem.sign * folded.loss + 0.0).reshape(shape),
        increments=increments,
        quantities=nested({p: q.reshape(shape) for p, q in (folded.quantities or {}).items()}),
        error=None if folded.error is None else float(folded.error.max()),
        grid=table,
        finer=partial(_finer, type(model), model.problem, model.given, spans, count, table),
    )
