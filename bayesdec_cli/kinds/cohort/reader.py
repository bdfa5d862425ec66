"""The reader of a tree's Markov nodes: states, transitions, the start and the discount."""

from bayesdec_cli.core.errors import Faults, ProblemError, Upgrade
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import Scope, parse_term
from bayesdec_cli.formats.header import AMOUNTS, Ledger, amount_keys
from bayesdec_cli.formats.schema import (
    DESCRIPTION,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    map_of,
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
from bayesdec_cli.kinds.cohort.markov import COUNTS, Cohort, State, Transition
from bayesdec_cli.model.problem import Amounts

MOVE = KeySet(
    "transition",
    {
        "p": Key(NUMBER, "its probability in one cycle, or 'rest'"),
        "rate": Key(NUMBER, "its rate for a cycle, in continuous time"),
        **amount_keys(),
    },
)
ON_ENTRY = KeySet("'on_entry'", amount_keys())
STATE = KeySet(
    "cohort state",
    {
        **amount_keys(),
        "on_entry": Key(ON_ENTRY.schema, "amounts paid once by all who start in it or enter it"),
        "to": Key(either(TEXT, row_of(either(NUMBER, MOVE.schema))), "the next cycle's states"),
        "description": DESCRIPTION,
    },
)
DISCOUNT = KeySet("discount", {key: Key(NUMBER, "its rate for a cycle") for key in AMOUNTS})
COHORT_KEYS = {
    "states": Key(map_of(either(STATE.schema, {"type": "null"})), "the cohort's states, by name"),
    "cycles": Key(NUMBER, "how many cycles the cohort is followed for"),
    "start": Key(either(TEXT, row_of(NUMBER)), "a state, or each one's share; else the first"),
    "count": Key(words(*COUNTS), "when in each cycle the cohort is counted; 'half' by default"),
    "discount": Key(either(NUMBER, DISCOUNT.schema), "a rate for a cycle, or one for each amount"),
}


def read_cohort(fields: Fields, node: YamlNode, scope: Scope, ledger: Ledger) -> Cohort:
    """`fields` are those of the mapping `node`."""
    at = fields["markov"].as_scalar()
    faults = Faults()
    for key in ("states", "cycles"):
        if key not in fields:
            hint = f"{key}: {COHORT_KEYS[key].help}"
            faults.add(f"Markov node '{at.text}' lacks '{key}'", at, hint)
    faults.check()
    block = fields["states"].as_mapping("states by name")
    names = declare("state", block.keys, block)
    reader = _CohortReader(names, scope, ledger, faults)
    states = []
    for index, (name, state) in enumerate(block.pairs()):
        with faults:
            states.append(reader.state(index, name, state))
    with faults:
        cycles = scope.size(fields["cycles"], "cycles", 1)
    with faults:
        count = fields["count"].as_word("count", list(COUNTS)) if "count" in fields else "half"
    with faults:
        start = reader.start(fields.get("start", block.keys[0]))
    with faults:
        discount = reader.discount(fields.get("discount"))
    faults.check()
    stating_count = None if "count" in fields else Upgrade(node, "count", count)
    return Cohort(at, names, states, start, cycles, count, discount, stating_count)


class _CohortReader:
    def __init__(self, names: Names, scope: Scope, ledger: Ledger, faults: Faults) -> None:
        self.names = names
        self.scope = scope
        self.ledger = ledger
        self.faults = faults

    def amounts(self, fields: Fields) -> Amounts:
        return self.scope.numbers_by_key(self.ledger.amounts(fields))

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

    def state(self, index: int, key: Scalar, node: YamlNode) -> State:
        name = self.names[index]
        fields = {} if is_word(node, "", "null", "~", "absorbing") else STATE.read(node)
        amounts: Amounts = {}
        with self.faults:
            amounts = self.amounts(fields)
        on_entry = self.amounts(ON_ENTRY.read(fields["on_entry"])) if "on_entry" in fields else {}
        to, what = fields.get("to") or implied(name, node), f"'to' of state '{name}'"
        moves: dict[int, Fields] = {
            target: MOVE.read(cell) if isinstance(cell, YamlMapping) else {"p": cell}
            for target, cell in self.cells(to, what).items()
        }
        for target, move in moves.items():
            if ("p" in move) == ("rate" in move):
                message = f"the move from '{name}' to '{self.names[target]}' needs 'p' or 'rate'"
                raise ProblemError(message, to, "give one of them, not both")
        by_rate = {target: move for target, move in moves.items() if "rate" in move}
        by_chance = {target: move for target, move in moves.items() if "p" in move}
        if by_rate or not moves:
            by_chance.setdefault(index, {"p": implied("rest", to)})
        targets = [self.names[target] for target in by_chance]
        p = self.scope.probabilities(what, targets, [move["p"] for move in by_chance.values()], to)
        rates = [self.rate(move["rate"]) for move in by_rate.values()]
        return State(key, amounts, on_entry, self.moves(by_chance), p, self.moves(by_rate), rates)

    def moves(self, written: dict[int, Fields]) -> list[Transition]:
        return [Transition(target, self.amounts(fields)) for target, fields in written.items()]

    def rate(self, node: YamlNode) -> Expression:
        """Unlike other numbers, it may be infinite."""
        text = node.as_scalar("a rate")
        plain = parse_number(text.text, text)
        return self.scope.compile(parse_term(text.text, text) if plain is None else plain, text)

    def discount(self, node: YamlNode | None) -> dict[str, Number]:
        if not isinstance(node, YamlMapping):
            return dict.fromkeys(AMOUNTS, self.scope.number(node)) if node else {}
        return self.scope.numbers_by_key(DISCOUNT.read(node))
