"""The reader of decision tables.

States and actions are a list of names, a mapping from each name to the values that it carries, or
a grid: `{theta: [0.25, 0.5]}`. Several lists make every combination, the last varying fastest.

A table of losses may be written either way round. Its labels and its shape decide which; where both
readings fit and differ, the file must say with `rows`.

The user's own rules are written as JSON prints one.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from math import floor, inf, prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import Faults, Limit, ProblemError, Upgrade, each, note
from bayesdec_cli.core.expression import Expression, Number, Term, names_in, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import Scope, constant, require_name, whole_number
from bayesdec_cli.formats.header import (
    HEADER_KEYS,
    UTILITY_KEY,
    ReadContext,
    read_header,
    read_utility,
)
from bayesdec_cli.formats.schema import (
    ANY,
    DESCRIPTION,
    FLAG,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    map_of,
    ref,
    row_of,
    words,
)
from bayesdec_cli.formats.yaml_nodes import (
    PandasFrame,
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    declare,
    implied,
    is_word,
)
from bayesdec_cli.kinds.table.model import (
    OUTCOME,
    RULE_DEPTH,
    DecisionTable,
    Experiment,
    Payment,
    WrittenRule,
)
from bayesdec_cli.kinds.table.probabilities import (
    CountOutcomes,
    Likelihood,
    ListedLikelihood,
    PriorFormula,
    Ranges,
    outcomes_of,
)

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula

_PAYMENT = either(NUMBER, row_of(NUMBER))
EXPERIMENT = KeySet(
    "experiment",
    {
        "likelihood": Key(
            either(TEXT, row_of(row_of(NUMBER))),
            "P(outcome | state), by state and then outcome, or a distribution",
            required=True,
        ),
        "outcomes": Key(list_of(TEXT), "the outcomes' names, for rows written as lists"),
        "cost": Key(NUMBER, "the cost of each use (0)"),
        "loss": Key(_PAYMENT, "what each use loses, by outcome or in the outcome x and the state"),
        "payoff": Key(
            _PAYMENT, "what each use gains, by outcome or in the outcome x and the state"
        ),
        "max_repeats": Key(NUMBER, "how often it may be used (1)"),
        "required": Key(FLAG, "true when its first use is always made"),
        "description": DESCRIPTION,
    },
)
ANY_RULE = either(TEXT, ref("rule"), list_of(ref("rule")))
RULE = KeySet(
    "rule",
    {
        "action": Key(TEXT, "the action to take"),
        "experiment": Key(TEXT, "the experiment to run"),
        "actions": Key(row_of(ANY_RULE), "an action or a rule for each outcome"),
        "ranges": Key(ANY, "for a continuous outcome, the ends of each range of 'actions' in full"),
        "weight": Key(NUMBER, "in a list of rules, the probability of following this one"),
        "risk": Key(ANY, "as JSON prints it; it is worked out anew"),
        "number": Key(ANY, "as JSON prints it; it is worked out anew"),
    },
    short="action",
)
_ROWS = ("actions", "states")
_AMOUNTS = either(NUMBER, row_of(either(NUMBER, row_of(NUMBER))))
_AXIS = either(list_of(TEXT), map_of(either(TEXT, row_of(NUMBER))))
PROBLEM = KeySet(
    "table",
    HEADER_KEYS
    | {
        "states": Key(either(TEXT, _AXIS), "what may be true", True),
        "actions": Key(_AXIS, "what may be done", True),
        "prior": Key(either(TEXT, row_of(NUMBER)), "the probability of each state, or a formula"),
        "loss": Key(_AMOUNTS, "for each action and state; minimised"),
        "payoff": Key(_AMOUNTS, "for each action and state; maximised"),
        "rows": Key(words(*_ROWS), "what the rows of the loss or payoff are, where that is open"),
        "experiments": Key(map_of(EXPERIMENT.schema), "what may be found out"),
        "max_experiments": Key(NUMBER, "how many uses of experiments there may be in all (1)"),
        "rules": Key(map_of(ANY_RULE), "rules of your own, to score"),
        "discount": Key(
            NUMBER, "the rate at which each use of an experiment discounts what follows"
        ),
        "optimism": Key(NUMBER, "the weight of the best case in Hurwicz's criterion (0.5)"),
        "utility": UTILITY_KEY,
    },
)


def read(root: YamlMapping, context: ReadContext) -> DecisionTable:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    of_states, of_actions = (carried_names(fields[key]) for key in ("states", "actions"))
    if shared := [name for name in of_actions if name in of_states]:
        message = f"'{shared[0]}' names a value of the states and one of the actions"
        raise ProblemError(message, fields["actions"])
    common, by_cell = read_header(root, fields, context, later=[*of_states, *of_actions])
    scope = by_cell.only(common["parameters"].names)
    inner = scope.including(*of_states)
    states, actions = each(
        lambda what: read_axis(what, fields[f"{what}s"], scope), ["state", "action"]
    )

    # Each part that fails is left empty, so that the numbers of the others are still checked.
    table = DecisionTable(
        **common,
        states=states.names,
        actions=actions.names,
        state_values=states.values,
        action_values=actions.values,
        prior=None,
        amounts=0.0,
    )
    table = replace(table, pooled=table.parameters.uncertain or "scenarios" in fields)
    if "prior" in fields:
        with faults:
            table = replace(table, prior=read_prior(fields["prior"], table, scope, inner))
    if "discount" in fields:
        with faults:
            table = replace(table, discount=scope.expression(fields["discount"]))
            if "experiments" not in fields:
                note(
                    "'discount' counts uses of experiments, and there are none", fields["discount"]
                )
    if "optimism" in fields:
        with faults:
            table = replace(table, optimism=scope.expression(fields["optimism"]))
    with faults:
        key = _amounts_key(fields, root)
        amounts = _amounts(fields, key, table, by_cell, root)
        table = replace(table, amounts=amounts, sign=1 if key == "loss" else -1)
    with faults:
        table = replace(table, utility=read_utility(fields.get("utility"), scope))
    before = len(faults.found)
    with faults:
        table = _with_experiments(table, fields, scope, inner, faults)
    if "rules" in fields and len(faults.found) == before:
        with faults:
            table = with_rules(table, fields["rules"], scope)
    return table


def _amounts_key(fields: Fields, root: YamlNode) -> str:
    if "loss" in fields and "payoff" in fields:
        raise ProblemError("a file has 'loss' or 'payoff', never both", fields["payoff"])
    if "loss" not in fields and "payoff" not in fields:
        hint = "give one row for each action, with a number for each state"
        raise ProblemError("the table lacks 'loss' or 'payoff'", root, hint)
    return "loss" if "loss" in fields else "payoff"


def _amounts(
    fields: Fields, key: str, table: DecisionTable, scope: Scope, root: YamlMapping
) -> Sequence[Sequence[Number]] | Number:
    """By action and then state, whichever way round they are written; or one formula for all."""
    if isinstance(written := fields[key], Scalar):
        formula = scope.number(written)
        needs = table.parameters.closure(names_of(formula))
        if len(table.actions) > 1 and needs.isdisjoint(
            table.action_values[0] if table.action_values else ()
        ):
            hint = "give a row for each action, or name a value of theirs, as in {a: [1, 2]}"
            raise ProblemError(f"'{key}' is the same for every action", written, hint)
        return formula
    node = written.rows() if isinstance(written, PandasFrame) else written
    if "rows" in fields:
        return _matrix(node, key, table, scope, fields["rows"].as_word("rows", _ROWS) == "states")
    as_actions = _fit(node, table.actions, table.states)
    as_states = _fit(node, table.states, table.actions)
    amounts = _matrix(node, key, table, scope, as_states > as_actions)
    if as_actions == as_states and _may_be_turned(node, key, table, scope, amounts):
        hint = "add 'rows: states' or 'rows: actions'"
        if root.line:
            hint += "; 'bayesdec convert' adds the second, as earlier versions read it"
        message = f"the rows of '{key}' could be the states or the actions"
        raise ProblemError(message, node, hint, Upgrade(root, "rows", "actions"))
    return amounts


def _matrix(
    node: YamlNode, key: str, table: DecisionTable, scope: Scope, by_state: bool
) -> Sequence[Sequence[Number]]:
    outer, inner = (table.states, table.actions) if by_state else (table.actions, table.states)

    def read_row(name: str, cells: YamlNode) -> list[Number]:
        if isinstance(cells, Scalar):
            return [scope.number(cells)] * len(inner)
        return scope.numbers(cells.as_row(inner, f"{key} of '{name}'"))

    rows = each(read_row, outer, node.as_row(outer, key))
    return list(zip(*rows, strict=True)) if by_state else rows


def _fit(node: YamlNode, outer: Names, inner: Names) -> tuple[int, int, bool]:
    """How many keys of the rows, and of the cells, are those names; and whether the count fits."""

    def known(node: YamlNode, names: Names) -> int:
        return sum(key.text in names for key in node.keys) if isinstance(node, YamlMapping) else 0

    node = node.labelled(outer)
    rows = node.children()
    within = sum(known(cells.labelled(inner), inner) for cells in rows)
    return known(node, outer), within, len(rows) == len(outer)


def _may_be_turned(
    node: YamlNode,
    key: str,
    table: DecisionTable,
    scope: Scope,
    by_action: Sequence[Sequence[Number]],
) -> bool:
    """Whether the table also reads with states as its rows, and is then another problem."""
    # With one amount for each state, there would be nothing to choose.
    if all(isinstance(cells, Scalar) for cells in node.children()):
        return False

    def terms(amounts: Sequence[Sequence[Number]]) -> list[object]:
        return [n.term if isinstance(n, Expression) else n for cells in amounts for n in cells]

    with suppress(ProblemError):
        return terms(_matrix(node, key, table, scope, by_state=True)) != terms(by_action)
    return False


def _with_experiments(
    table: DecisionTable, fields: Fields, scope: Scope, inner: Scope, faults: Faults
) -> DecisionTable:
    cap = fields.get("max_experiments")
    most = 1 if cap is None else whole_number(cap, "max_experiments")
    experiments = []
    if "experiments" in fields and fields["experiments"].as_mapping("experiments by name").keys:
        block = fields["experiments"].as_mapping()
        declare("experiment", block.keys, block)
        for key, node in block.pairs():
            with faults:
                if key.text in table.actions:
                    raise ProblemError(f"'{key.text}' names an action and an experiment", key)
                experiments.append(_experiment(key, node, table, scope, inner, faults))
    required = [experiment for experiment in experiments if experiment.required]
    if len(required) > most:
        message = f"{len(required)} required, but max_experiments is {most}"
        faults.add(
            f"too many experiments: {message}", required[most].place, "raise max_experiments"
        )
    for experiment in experiments:
        if cap is None and experiment.max_repeats > 1:
            message = f"'{experiment.name}' runs at most once, unless max_experiments is above 1"
            note(message, experiment.place)
    return replace(table, experiments=experiments, max_experiments=most)


def _experiment(
    key: Scalar, node: YamlNode, table: DecisionTable, scope: Scope, inner: Scope, faults: Faults
) -> Experiment:
    fields = EXPERIMENT.read(node, faults)
    cost: Number = 0.0
    repeats, required = 1, False
    with faults:
        cost = scope.number(fields["cost"]) if "cost" in fields else cost
    with faults:
        repeats = (
            whole_number(fields["max_repeats"], "max_repeats", 1) if "max_repeats" in fields else 1
        )
    with faults:
        required = "required" in fields and fields["required"].as_flag()
    written = fields["likelihood"]
    likelihood: Likelihood
    if isinstance(written, Scalar):
        if "outcomes" in fields:
            note("a distribution names its own outcomes", fields["outcomes"])
        likelihood = _distribution(written, inner, table.in_states({}))
        outcomes = likelihood.names
    else:
        outcomes, likelihood = _likelihood(key.text, fields, table.states, inner)
    experiment = Experiment(key.text, outcomes, likelihood, cost, repeats, required, key)
    if "loss" in fields and "payoff" in fields:
        raise ProblemError("an experiment has 'loss' or 'payoff', never both", fields["payoff"])
    for amount, sign in (("loss", 1), ("payoff", -1)):
        if (paid := fields.get(amount)) is not None:
            what = f"{amount} of '{key.text}'"
            by_outcome = [paid] if isinstance(paid, Scalar) else paid.as_row(outcomes, what)
            amounts = each(lambda cell: _payment(cell, experiment, inner), by_outcome)
            return experiment._replace(payment=Payment(amounts, sign, paid))
    return experiment


def _payment(node: YamlNode, experiment: Experiment, scope: Scope) -> Number:
    """An amount that may name the outcome, `x`. One that is no number can only be compared."""
    if "x" in scope.names:
        return scope.number(node)
    named = experiment.numbers is None and not experiment.ranges
    labels: dict[str, Term] = {
        name: float(at)
        for at, name in enumerate(experiment.outcomes)
        if named and name not in scope.names
    }
    amount = scope.including("x", *labels).number(node)
    if not isinstance(amount, Expression):
        return amount
    if experiment.ranges and "x" in amount.names:
        hint = "write its mean in each state instead, which leads to the same choices"
        raise ProblemError("an amount cannot name a continuous outcome", node, hint)
    tests: dict[Term, Term] = {
        call(sign, *pair): 0.0
        for name in amount.names & labels.keys()
        for sign in ("=", "!=")
        for pair in (("x", name), (name, "x"))
    }
    if named and names_in(substitute(amount.term, tests)) & {"x", *labels}:
        hint = f'give an amount for each outcome, or write "if(x == {experiment.outcomes[0]}, ...)"'
        raise ProblemError(f"the outcomes of '{experiment.name}' are not numbers", node, hint)
    return Expression(substitute(amount.term, {"x": OUTCOME, **labels}), amount.text, node)


def _likelihood(
    name: str, fields: Fields, states: Names, scope: Scope
) -> tuple[Names, ListedLikelihood]:
    written = fields["likelihood"]
    rows = written.as_row(states, f"likelihood of '{name}'")
    labels = (cells.labelled(Names("outcome", [])) for cells in rows)
    named = [cells for cells in labels if isinstance(cells, YamlMapping)]
    if "outcomes" in fields:
        outcomes = declare("outcome", fields["outcomes"].as_list(), fields["outcomes"])
    elif named:
        fullest = max(named, key=lambda cells: len(cells.keys))
        outcomes = declare("outcome", fullest.keys, fullest)
    elif isinstance(rows[0], YamlList):
        hint = "write each row as {outcome: probability}, or list them under 'outcomes'"
        raise ProblemError(f"the outcomes of '{name}' have no names", written, hint)
    else:
        outcomes = Names("outcome", [])

    def read_row(state: str, cells: YamlNode) -> ProbabilityRow:
        what = f"likelihood of '{name}' given '{state}'"
        return scope.probabilities(what, outcomes.all, cells.as_row(outcomes, what), cells)

    return outcomes, ListedLikelihood(each(read_row, states, rows))


def _distribution(node: YamlNode, scope: Scope, in_states: Values) -> CountOutcomes | Ranges:
    """A distribution, such as binomial(5, theta), over the outcomes that some state can give."""
    # Most tables have none, and start sooner without the distributions.
    from bayesdec_cli.distributions.parts import Vector
    from bayesdec_cli.formats.distributions import read_distribution

    formula = read_distribution(node, scope)
    if issubclass(formula.family, Vector):
        hint = "state a 'prior' over an unknown instead of states"
        message = f"a table's experiment needs one number as its outcome, unlike '{formula.text}'"
        raise ProblemError(message, node, hint)
    if len({part.discrete for part in formula.components}) > 1:
        message = f"'{formula.text}' mixes counts with a continuous outcome"
        raise ProblemError(message, node, "list ranges of it as outcomes")
    return (
        outcomes_of(formula, in_states) if formula.discrete else Ranges(formula, np.zeros((0, 1)))
    )


GRID = Limit("states or actions in a grid", 100_000)
_STEPS = r"(.+?)\s*\.\.\s*(.+?)(?:\s+by\s+(.+))?"
# Digits beyond these are the rounding of whatever computed a grid, as in 0.30000000000000004.
_DIGITS = 12


class StatesOrActions(NamedTuple):
    """The states or the actions, with the `values` that each carries, if any."""

    names: Names
    values: list[dict[str, Number]]


def carried_names(node: YamlNode) -> Names:
    """The names of the values that the states, or the actions, carry."""
    keys: list[Scalar] = []
    if isinstance(node, YamlMapping) and node.values:
        form = "its values, such as {theta: 0.2}"
        rows = [node] if _is_grid(node) else [row.as_mapping(form) for row in node.values]
        keys = max((row.keys for row in rows), key=len)
    return declare("value", keys, node) if keys else Names("value", [])


def read_axis(what: str, node: YamlNode, scope: Scope) -> StatesOrActions:
    if not isinstance(node, YamlMapping):
        return StatesOrActions(declare(what, node.as_list(f"a list of {what}s"), node), [])
    carried = carried_names(node)
    if not _is_grid(node):
        names = declare(what, node.keys, node)
        rows = (row.as_row(carried, f"{what} '{key.text}'") for key, row in node.pairs() if carried)
        return StatesOrActions(
            names, [dict(zip(carried, scope.numbers(row), strict=True)) for row in rows]
        )
    for key in node.keys:
        require_name(key, f"the values of a grid of {what}s", ("rest", "and", "or", "not"))
    lists = [_grid_values(values) for values in node.values]
    GRID.check(prod(map(len, lists)), node)
    labels = [declare("value", *pair).all for pair in zip(lists, node.values, strict=True)]
    if len(labels) > 1:
        labels = [
            tuple(f"{n}={text}" for text in texts) for n, texts in zip(carried, labels, strict=True)
        ]
    points = product(*map(scope.numbers, lists))
    return StatesOrActions(
        Names(what, map(", ".join, product(*labels))),
        [dict(zip(carried, point, strict=True)) for point in points],
    )


def _is_grid(node: YamlMapping) -> bool:
    """A pandas Series has labels, and so holds the values of one state."""
    return bool(node.values) and all(
        type(values) is YamlList or (isinstance(values, Scalar) and ".." in values.text)
        for values in node.values
    )


def _grid_values(node: YamlNode) -> list[YamlNode]:
    """A list, `0..10`, or `0..1 by 0.05`."""
    if not isinstance(node, Scalar):
        return [_tidied(item) for item in node.as_list()]
    if not (found := re.fullmatch(_STEPS, node.text)):
        raise node.expected("a list of values, or steps such as 0..1 by 0.1")
    low, high, step = (constant(implied(text or "1", node)) for text in found.groups())
    if step <= 0 or high < low:
        raise ProblemError("a grid goes from low to high, by a step above 0", node)
    GRID.check(steps := round((high - low) / step, _DIGITS - 3), node)
    if steps != floor(steps):
        hint = "state a step that divides the range, as in 0..1 by 0.1"
        raise ProblemError(f"steps of {step:g} from {low:g} miss {high:g}", node, hint)
    # Rounded against the step too, so that what cancels to zero is zero.
    values = (round(low / step + at, _DIGITS) * step + 0.0 for at in range(int(steps) + 1))
    return [implied(f"{value:.{_DIGITS}g}", node) for value in values]


def _tidied(node: YamlNode) -> YamlNode:
    if isinstance(node, Scalar) and re.fullmatch(r"-?\d+\.\d*(0{8}|9{8})\d+", node.text):
        return implied(f"{float(node.text):.{_DIGITS + 3}g}", node)
    return node


def read_prior(
    node: YamlNode, table: DecisionTable, scope: Scope, by_state: Scope
) -> ProbabilityRow | PriorFormula:
    """A row of probabilities, one formula, or a formula for each of the states' values."""
    states = table.states
    carried = Names("value", table.state_values[0] if table.state_values else ())
    keys = [key.text for key in node.keys] if isinstance(node, YamlMapping) else []
    parts: list[tuple[str | None, YamlNode]]
    if isinstance(node, Scalar):
        parts = [(carried[0] if len(carried) == 1 else None, node)]
    elif keys and all(key in carried and key not in states for key in keys):
        parts = [*zip(map(carried.spelling, keys), node.children(), strict=True)]
    else:
        return scope.probabilities("prior", states.all, node.as_row(states, "prior"), node)
    factors, densities = [], []
    for name, written in parts:
        if is_word(written, "uniform") and "uniform" not in by_state.names:
            continue
        if isinstance(written, Scalar) and written.text in by_state.names:
            belief: Number | Formula = by_state.number(written)
        else:
            # Most tables have no distribution, and start sooner without them.
            from bayesdec_cli.formats.distributions import read_belief

            belief = read_belief(written, by_state, improper=True)
        if not isinstance(belief, float | Expression):
            densities.append((_subject(name, belief, carried), belief))
        elif table.parameters.closure(names_of(belief)).isdisjoint(carried):
            hint = "give a probability for each state, 'uniform', or a formula in their values"
            raise ProblemError("the prior is one number for all the states", written, hint)
        else:
            factors.append(belief)
    return PriorFormula(states, node, factors, densities)


def _subject(name: str | None, formula: "Formula", carried: Names) -> str:
    """The value of the states that a distribution is for."""
    if name is not None:
        return name
    if not carried:
        hint = "write the states as a grid, such as {theta: [0.25, 0.5, 0.75]}"
        raise ProblemError(
            "the states have no values to take a distribution at", formula.place, hint
        )
    hint = f'say which it is for, as in {{{carried[0]}: "{formula.text}"}}'
    raise ProblemError("the states have several values", formula.place, hint)


_RANGE = (
    r"(?:up to|below|<=?|≤)\s*(?P<high>.+)|(?:above|over|>=?|≥)\s*(?P<low>.+)|any value"
    r"|(?P<start>.+?)\s+(?:to\s+(?P<end>.+)|or more)"
)
_RANGES = "write ranges such as 'up to 0.5', '0.5 to 2' and 'above 2'"


def with_rules(table: DecisionTable, node: YamlNode, scope: Scope) -> DecisionTable:
    """The table with these rules, and its continuous observations cut where any of them is."""
    block, reader = node.as_mapping("rules by name"), _RuleReader(table, scope)
    rules = each(reader.read, block.values)
    experiments = list(table.experiments)
    for at, ranges in table.observations.items():
        if reader.cuts[at]:
            cuts = np.array(sorted(reader.cuts[at]))[:, None]
            experiments[at] = experiments[at].seeing(ranges._replace(cuts=cuts))
    if any(reader.cuts.values()):
        # Only now are all the cuts known that number the outcomes.
        rules = each(reader.read, block.values)
    named = {key.text: rule for key, rule in zip(block.keys, rules, strict=True)}
    return replace(table, experiments=experiments, rules=named)


class _RuleReader:
    """`cuts` gathers the ends of the ranges that rules name, by experiment."""

    def __init__(self, table: DecisionTable, scope: Scope) -> None:
        self._table, self._scope = table, scope
        self._experiments = Names("experiment", [one.name for one in table.experiments])
        self.cuts: dict[int, set[float]] = defaultdict(set)

    def read(self, node: YamlNode, used: tuple[int, ...] = ()) -> WrittenRule:
        if not isinstance(node, YamlList):
            if "weight" in (fields := RULE.read(node)):
                hint = "a mixture is a list of rules, each with a weight"
                raise ProblemError("a rule that stands alone has no 'weight'", node, hint)
            return self._pure(node, fields, used)
        items = each(RULE.read, node.items)
        if not items or any("weight" not in fields for fields in items):
            raise ProblemError("each rule of a mixture needs a 'weight'", node)
        labels = [f"rule {at}" for at in range(1, len(items) + 1)]
        lots = self._scope.probabilities("the mixture", labels, [f["weight"] for f in items], node)
        rules = each(lambda item, fields: self._pure(item, fields, used), node.items, items)
        return WrittenRule(then=dict(enumerate(rules)), place=node, lots=lots)

    def _pure(self, node: YamlNode, fields: Fields, used: tuple[int, ...]) -> WrittenRule:
        table, keys = self._table, fields.keys() - {"weight", "risk", "number"}
        if keys == {"action"}:
            for at, experiment in enumerate(table.experiments):
                if experiment.required and at not in used:
                    message = f"the rule acts without '{experiment.name}', which is required"
                    raise ProblemError(message, node)
            return WrittenRule(action=fields["action"].index_in(table.actions), place=node)
        if keys - {"ranges"} != {"experiment", "actions"}:
            raise ProblemError("a rule has 'action', or else 'experiment' and 'actions'", node)
        at = fields["experiment"].index_in(self._experiments)
        experiment, used = table.experiments[at], (*used, at)
        RULE_DEPTH.check(len(used), node, "'solve' gives a longer policy as a stopping boundary")
        if len(used) > table.max_experiments or used.count(at) > experiment.max_repeats:
            cap = "max_experiments" if len(used) > table.max_experiments else "max_repeats"
            raise ProblemError(f"the rule runs more experiments than {cap} allows", node)
        written = fields["actions"]
        if experiment.ranges:
            return WrittenRule(
                None, at, self._by_range(at, _ranges(experiment, fields), used), written
            )
        if "ranges" in fields:
            raise ProblemError(f"'{experiment.name}' is not continuous", fields["ranges"])
        if isinstance(written, YamlMapping):
            branches = by_name(written, experiment.outcomes)
        else:
            branches = dict(enumerate(written.as_row(experiment.outcomes, "the rule")))
        return WrittenRule(
            None, at, {o: self.read(branches[o], used) for o in sorted(branches)}, written
        )

    def _by_range(
        self, at: int, ranges: list[tuple[float, float, YamlNode]], used: tuple[int, ...]
    ) -> dict[int, WrittenRule]:
        """A range that is left out is an error only if it can happen, which `bind` tells."""
        self.cuts[at] |= {end for low, high, _ in ranges for end in (low, high)} - {-inf, inf}
        rules = [(low, high, self.read(then, used)) for low, high, then in ranges]
        outcomes = enumerate(pairwise([-inf, *sorted(self.cuts[at]), inf]))
        return {
            outcome: rule
            for outcome, (start, end) in outcomes
            for low, high, rule in rules
            if low <= start and end <= high
        }


def _ranges(experiment: Experiment, fields: Fields) -> list[tuple[float, float, YamlNode]]:
    """The ends of each range of a rule, rising, with what follows it."""
    actions = fields["actions"].as_mapping("an action for each range, such as {up to 0.5: accept}")
    ends = each(_named_range, actions.keys)
    if "ranges" in fields:
        (listed,) = fields["ranges"].as_row(Names("experiment", [experiment.name]), "ranges")
        ends = each(
            _listed_range, listed.as_row(Names("range", [k.text for k in actions.keys]), "ranges")
        )
    found = [(low, high, then) for (low, high), then in zip(ends, actions.values, strict=True)]
    found.sort(key=lambda one: one[:2])
    if any(low >= high for low, high in ends) or any(a[1] > b[0] for a, b in pairwise(found)):
        raise ProblemError("the ranges overlap, or go from high to low", actions, _RANGES)
    return found


def _named_range(key: Scalar) -> tuple[float, float]:
    if not (found := re.fullmatch(_RANGE, key.text.strip(), re.IGNORECASE)):
        raise key.expected("a range of a continuous outcome", _RANGES)
    low, high = found["low"] or found["start"], found["high"] or found["end"]
    start = constant(implied(low, key)) if low else -inf
    return start, constant(implied(high, key)) if high else inf


def _listed_range(node: YamlNode) -> tuple[float, float]:
    low, high = node.as_row(Names("end", ["low", "high"]), "a range")
    endless = ("null", "~", "")
    start = -inf if is_word(low, *endless) else constant(low)
    return start, inf if is_word(high, *endless) else constant(high)
