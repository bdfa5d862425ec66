"""The reader of a tree's Markov nodes: states, moves and events, the start and the discount."""

from collections.abc import Iterator

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import to_digits
from bayesdec_cli.core.errors import Faults, Place, ProblemError, Upgrade, note
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.grammar import parse_term
from bayesdec_cli.formats.header import AMOUNTS
from bayesdec_cli.formats.parts import (
    PART_KEYS,
    PartReader,
    added,
    with_unnamed_parts,
)
from bayesdec_cli.formats.schema import (
    DESCRIPTION,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    map_of,
    ref,
    row_of,
    words,
)
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    declare,
    implied,
    is_word,
)
from bayesdec_cli.kinds.cohort.model import COUNTS, CYCLE, POINT, Cohort, State, Transition
from bayesdec_cli.model.problem import Amounts

_TO = either(TEXT, row_of(either(NUMBER, ref("transition"))))
MOVE = KeySet(
    "transition",
    {
        "p": Key(NUMBER, "its probability in one cycle, or 'rest'"),
        "rate": Key(NUMBER, "its rate in continuous time, for a year or else for a cycle"),
        **PART_KEYS,
        "to": Key(_TO, "for an event within the cycle, the states or events that follow it"),
        "description": DESCRIPTION,
    },
)
ONE_OFF = KeySet("one-off amount", PART_KEYS)
STATE = KeySet(
    "cohort state",
    {
        **PART_KEYS,
        "on_entry": Key(ONE_OFF.schema, "amounts paid once by all who start in it or enter it"),
        "at_end": Key(ONE_OFF.schema, "amounts paid by those in it after the last cycle"),
        "to": Key(_TO, "the next cycle's states, and events on the way"),
        "share": Key(
            NUMBER, "in place of 'to': the share of the cohort in it at 'time', or 'rest'"
        ),
        "clock": Key(TEXT, "a name for the states through which 'stay' runs on"),
        "description": DESCRIPTION,
    },
)
DISCOUNT = KeySet("discount", {key: Key(NUMBER, "its rate") for key in AMOUNTS})
WEIGHT = KeySet("count", {"weight": Key(NUMBER, "of the cohort after k cycles", required=True)})
COHORT_KEYS = {
    "states": Key(map_of(either(STATE.schema, {"type": "null"})), "the cohort's states, by name"),
    "cycles": Key(NUMBER, "how many cycles the cohort is followed for, or 'endless'"),
    "cycle_length": Key(
        NUMBER, "in years; rates, the discount and states' amounts are then yearly"
    ),
    "start": Key(either(TEXT, row_of(NUMBER)), "a state, or each one's share or head count"),
    "inflow": Key(row_of(NUMBER), "how many join each state after each cycle's move"),
    "count": Key(
        either(words(*COUNTS), WEIGHT.schema),
        "when in each cycle the cohort is counted; 'half' by default",
    ),
    "discount": Key(either(NUMBER, DISCOUNT.schema), "a rate, or one for each kind of amount"),
}


def read_cohort(
    fields: Fields, node: YamlNode, scope: Scope, parts: PartReader, own_names: frozenset[str]
) -> Cohort:
    """`fields` are those of the mapping `node`, and `own_names` are the names that it sets."""
    at = fields["markov"].as_scalar()
    faults = Faults()
    for key in ("states", "cycles"):
        if key not in fields:
            hint = f"{key}: {COHORT_KEYS[key].help}"
            faults.add(f"Markov node '{at.text}' lacks '{key}'", at, hint)
    faults.check()
    block = fields["states"].as_mapping("states by name")
    reader = _CohortReader(declare("state", block.keys, block), scope, parts, faults)
    written, states = [], []
    for index, (name, body) in enumerate(block.pairs()):
        with faults:
            written.append({} if is_word(body, "", "null", "~", "absorbing") else STATE.read(body))
            states.append(reader.state(index, name, written[-1], body))
    start = shares = cycles = length = None
    with faults:
        if not is_word(fields["cycles"], "endless") or "endless" in scope.names:
            cycles = reader.cycles(fields["cycles"])
        elif last := next((one["at_end"] for one in written if "at_end" in one), None):
            raise ProblemError("an endless cohort has no end at which to pay 'at_end'", last)
    with faults:
        length = scope.number(fields["cycle_length"]) if "cycle_length" in fields else None
    with faults:
        count = reader.count(fields.get("count"))
    with faults:
        if not any("share" in one for one in written):
            start = reader.start(fields.get("start", block.keys[0]))
        elif len(written) == len(block.keys):
            shares = reader.shares(written, block, fields)
    with faults:
        cells = reader.cells(fields["inflow"], "'inflow'") if "inflow" in fields else {}
        inflow = dict(zip(cells, scope.numbers(cells.values()), strict=True))
    with faults:
        discount = reader.discount(fields.get("discount"))
    faults.check()
    return Cohort(
        place=at,
        state_names=reader.names,
        states=states,
        start=start,
        shares=shares,
        cycles=cycles,
        cycle_length=length,
        count=count,
        discount=discount,
        inflow=inflow,
        own_names=own_names,
        stating_count=None if "count" in fields else Upgrade(node, "count", "half"),
    )


class _CohortReader:
    def __init__(self, names: Names, scope: Scope, parts: PartReader, faults: Faults) -> None:
        self.names = names
        self.scope = scope
        self.parts = parts
        self.faults = faults

    def amounts(self, fields: Fields, place: Place) -> Amounts:
        return with_unnamed_parts(self.parts.amounts(fields), place)

    def cells(self, node: YamlNode, what: str) -> dict[int, YamlNode]:
        """By state: from one name, a list with a cell for each, or a mapping that skips some."""
        if isinstance(node, Scalar):
            return {node.index_in(self.names): implied("1", node)}
        if isinstance(node, YamlList):
            if len(node.items) == 1 and len(self.names) > 1:
                return self.cells(node.items[0], what)
            return dict(enumerate(node.as_row(self.names, what)))
        return by_name(node, self.names)

    def start(self, node: YamlNode) -> ProbabilityRow:
        cells = self.cells(node, "'start'")
        shares = [cells.get(at) or implied("0", node) for at in range(len(self.names))]
        return self.scope.probabilities("'start'", self.names.all, shares, node)

    def shares(self, states: list[Fields], block: YamlMapping, fields: Fields) -> ProbabilityRow:
        faults = Faults()
        for key, state in zip(block.keys, states, strict=True):
            if "share" not in state:
                hint = "where one state has a 'share', all do; one of them may be 'share: rest'"
                faults.add(f"state '{key.text}' lacks 'share'", key, hint)
            for other in {"to", "clock"} & state.keys():
                faults.add(f"a cohort that is placed by 'share' has no '{other}'", state[other])
        for other in {"start", "inflow"} & fields.keys():
            hint = "the shares say where it is at every time"
            faults.add(f"a cohort that is placed by 'share' has no '{other}'", fields[other], hint)
        faults.check()
        cells = [state["share"] for state in states]
        return self.scope.probabilities("the states' 'share'", self.names.all, cells, block)

    def cycles(self, node: YamlNode) -> Number:
        number = self.scope.number(node)
        if isinstance(number, float) and (number < 1 or to_digits(number) % 1):
            raise ProblemError("cycles must be a whole number, 1 or more, or 'endless'", node)
        return number

    def count(self, node: YamlNode | None) -> str | Expression:
        if not isinstance(node, YamlMapping):
            return node.as_word("count", list(COUNTS)) if node else "half"
        weight = WEIGHT.read(node)["weight"]
        if POINT not in self.scope.names:
            found = self.scope.including(POINT).expression(weight)
            term = substitute(found.term, {POINT: call("-", CYCLE, 1.0)})
            return Expression(term, found.text, weight)
        found = self.scope.expression(weight)
        if self.scope.names.spelling(POINT) in found.names:
            note("this 'k' is the file's own; the cycles so far are 'cycle - 1'", weight)
        return found

    def state(self, index: int, key: Scalar, fields: Fields, node: YamlNode) -> State:
        amounts: Amounts = {}
        with self.faults:
            amounts = self.amounts(fields, node)
        on_entry, at_end = (
            self.amounts(ONE_OFF.read(fields[when]), node) if when in fields else {}
            for when in ("on_entry", "at_end")
        )
        clock = caseless(fields["clock"].as_scalar("a name").text) if "clock" in fields else None
        state = State(key, amounts, on_entry, at_end, clock=clock)
        if "share" in fields:
            return state
        ways = _MoveReader(self, index)
        to = fields.get("to") or implied(self.names[index], node)
        moves = list(ways.moves(to, Transition(index, index, {}, ())))
        return state._replace(moves=moves, rows=ways.rows, rates=ways.rates)

    def rate(self, node: YamlNode) -> Expression:
        """Unlike other numbers, it may be infinite."""
        text = node.as_scalar("a rate")
        plain = parse_number(text.text, text)
        return self.scope.compile(parse_term(text.text, text) if plain is None else plain, text)

    def discount(self, node: YamlNode | None) -> dict[str, Number]:
        if not isinstance(node, YamlMapping):
            return dict.fromkeys(AMOUNTS, self.scope.number(node)) if node else {}
        return self.scope.numbers_by_key(DISCOUNT.read(node))


class _MoveReader:
    """Reads the `to` of one state. Each way through its events to a state is one transition."""

    def __init__(self, cohort: _CohortReader, source: int) -> None:
        self.cohort, self.names, self.name = cohort, cohort.names, cohort.names[source]
        self.rows: list[ProbabilityRow] = []
        self.rates: list[Expression] = []

    def moves(self, to: YamlNode, so_far: Transition) -> Iterator[Transition]:
        """The ways on from the state, or from the last of the events `so_far`."""
        event = f"event '{so_far.events[-1]}' in " if so_far.events else ""
        what = f"'to' of {event}state '{self.name}'"
        ways = self._ways(to, what)
        for name, way in ways.items():
            if ("p" in way) == ("rate" in way):
                message = f"the move from '{self.name}' to '{name}' needs 'p' or 'rate'"
                raise ProblemError(message, to, "give one of them, not both")
            if event and "rate" in way:
                hint = "an event takes no time, so what follows it has a probability"
                raise ProblemError(f"{what} cannot have a 'rate'", way["rate"], hint)
        by_chance = [(name, way) for name, way in ways.items() if "p" in way]
        by_rate = [(name, way) for name, way in ways.items() if "rate" in way]
        stays = any(name == self.name and "to" not in way for name, way in by_chance)
        if not event and not stays and (by_rate or not ways):
            by_chance.append((self.name, {"p": implied("rest", to)}))
        if not by_chance:
            raise ProblemError(f"{what} is empty", to, "say in which states the event ends")
        row, labels = len(self.rows), [name for name, _ in by_chance]
        cells = [way["p"] for _, way in by_chance]
        self.rows.append(self.cohort.scope.probabilities(what, labels, cells, to))
        for at, (name, way) in enumerate(by_chance):
            yield from self._after(name, way, to, so_far._replace(cells=(*so_far.cells, (row, at))))
        for name, way in by_rate:
            self.rates.append(self.cohort.rate(way["rate"]))
            yield from self._after(name, way, to, so_far._replace(rate=len(self.rates) - 1))

    def _ways(self, to: YamlNode, what: str) -> dict[str, Fields]:
        """By the declared name of a state, or by that of an event, which has its own `to`."""
        if not isinstance(to, YamlMapping):
            cells = {self.names[at]: cell for at, cell in self.cohort.cells(to, what).items()}
            return {name: _fields(cell) for name, cell in cells.items()}
        if to.keys:
            declare("state", to.keys, to)
        ways, faults = {}, Faults()
        for key, cell in to.pairs():
            with faults:
                way = _fields(cell)
                if "to" not in way and key.text not in self.names:
                    hint = f"{self.names.suggestion(key.text)}"
                    hint += " (an event needs a 'to' of its own)" * isinstance(cell, YamlMapping)
                    raise ProblemError(f"unknown state '{key.text}'", key, hint)
                ways[key.text if "to" in way else self.names.spelling(key.text)] = way
        faults.check()
        return ways

    def _after(
        self, name: str, way: Fields, place: Place, so_far: Transition
    ) -> Iterator[Transition]:
        amounts = dict(so_far.amounts)
        for key, number in self.cohort.amounts(way, place).items():
            amounts[key] = added([amounts[key], number], place) if key in amounts else number
        so_far = so_far._replace(amounts=amounts)
        if "to" in way:
            yield from self.moves(way["to"], so_far._replace(events=(*so_far.events, name)))
        else:
            yield so_far._replace(target=self.names.index(name))


def _fields(cell: YamlNode) -> Fields:
    return MOVE.read(cell) if isinstance(cell, YamlMapping) else {"p": cell}
