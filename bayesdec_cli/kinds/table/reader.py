"""The reader of decision tables: states, actions, losses, experiments and the user's own rules.

A table of losses may be written either way round. Its labels and its shape decide which; where both
readings fit and differ, the file must say with `rows`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import Faults, ProblemError, Upgrade, each, note
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope, whole
from bayesdec_cli.formats.header import (
    HEADER_KEYS,
    UTILITY_KEY,
    ReadContext,
    read_header,
    read_utility,
)
from bayesdec_cli.formats.schema import (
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
)
from bayesdec_cli.kinds.table.model import (
    RULE_DEPTH,
    CountOutcomes,
    DecisionTable,
    Experiment,
    Likelihood,
    Rule,
    outcomes_of,
)

RULE = KeySet(
    "rule",
    {
        "action": Key(TEXT, "the action to take"),
        "experiment": Key(TEXT, "the experiment to run"),
        "actions": Key(row_of(either(TEXT, ref("rule"))), "an action or a rule for each outcome"),
    },
    short="action",
)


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
        "max_repeats": Key(NUMBER, "how often it may be used (1)"),
        "required": Key(FLAG, "true when its first use is always made"),
        "description": DESCRIPTION,
    },
)
_ROWS = ("actions", "states")
_AMOUNTS = row_of(either(NUMBER, row_of(NUMBER)))
PROBLEM = KeySet(
    "table",
    HEADER_KEYS
    | {
        "states": Key(either(list_of(TEXT), map_of(map_of(NUMBER))), "what may be true", True),
        "actions": Key(list_of(TEXT), "what may be done", True),
        "prior": Key(row_of(NUMBER), "the probability of each state"),
        "loss": Key(_AMOUNTS, "for each action and state; minimised"),
        "payoff": Key(_AMOUNTS, "for each action and state; maximised"),
        "rows": Key(words(*_ROWS), "what the rows of the loss or payoff are, where that is open"),
        "experiments": Key(map_of(EXPERIMENT.schema), "what may be found out"),
        "max_experiments": Key(NUMBER, "how many uses of experiments there may be in all (1)"),
        "rules": Key(map_of(either(TEXT, RULE.schema)), "rules of your own, to score"),
        "utility": UTILITY_KEY,
    },
)


def read(root: YamlMapping, context: ReadContext) -> DecisionTable:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    written = fields["states"]
    carried = _carried_names(written)
    common, inner = read_header(root, fields, context, later=carried)
    scope = inner.only(common["parameters"].names)
    names = Faults()
    with names:
        by_key = isinstance(written, YamlMapping)
        nodes = written.as_mapping().keys if by_key else written.as_list("a list of states")
        states = declare("state", nodes, written)
    with names:
        nodes = fields["actions"].as_list("a list of actions")
        actions = declare("action", nodes, fields["actions"])
    names.check()

    # Each part that fails is left empty, so that the numbers of the others are still checked.
    blank = [[0.0] * len(states)] * len(actions)
    table = DecisionTable(**common, states=states, actions=actions, prior=None, amounts=blank)
    if carried:
        values = [
            dict(zip(carried, scope.numbers(node.as_row(carried, f"state '{name}'")), strict=True))
            for name, node in zip(states, written.children(), strict=True)
        ]
        table = replace(table, state_values=values)
    if (node := fields.get("prior")) is not None:
        with faults:
            prior = scope.probabilities("prior", states.all, node.as_row(states, "prior"), node)
            table = replace(table, prior=prior)
    with faults:
        key = _amounts_key(fields, root)
        amounts = _amounts(fields, key, table, inner, root)
        table = replace(table, amounts=amounts, sign=1 if key == "loss" else -1)
    with faults:
        table = replace(table, utility=read_utility(fields.get("utility"), scope))
    before = len(faults.found)
    with faults:
        table = _with_experiments(table, fields, scope, inner, faults)
    if "rules" in fields and len(faults.found) == before:
        with faults:
            table = replace(table, rules=_rules(fields["rules"], table))
    return table


def _carried_names(states: YamlNode) -> Names:
    """The names of the values that the states carry."""
    keys: list[Scalar] = []
    if isinstance(states, YamlMapping) and states.values:
        form = "the state's values, such as {theta: 0.2}"
        keys = max((node.as_mapping(form).keys for node in states.values), key=len)
    return declare("value", keys, states) if keys else Names("value", [])


def _amounts_key(fields: Fields, root: YamlNode) -> str:
    if "loss" in fields and "payoff" in fields:
        raise ProblemError("a file has 'loss' or 'payoff', never both", fields["payoff"])
    if "loss" not in fields and "payoff" not in fields:
        hint = "give one row for each action, with a number for each state"
        raise ProblemError("the table lacks 'loss' or 'payoff'", root, hint)
    return "loss" if "loss" in fields else "payoff"


def _amounts(
    fields: Fields, key: str, table: DecisionTable, scope: Scope, root: YamlMapping
) -> Sequence[Sequence[Number]]:
    """By action and then state, whichever way round they are written."""
    written = fields[key]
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
    most = 1 if cap is None else whole(cap, "max_experiments")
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
        repeats = whole(fields["max_repeats"], "max_repeats", 1) if "max_repeats" in fields else 1
    with faults:
        required = "required" in fields and fields["required"].as_flag()
    written = fields["likelihood"]
    if isinstance(written, Scalar):
        shared = _count_likelihood(written, inner, table.values_by_state({}))
        rows = [shared] * len(table.states)
        return Experiment(key.text, shared.names, rows, cost, repeats, required, key, shared)
    outcomes, likelihood = _likelihood(key.text, fields, table.states, inner)
    return Experiment(key.text, outcomes, likelihood, cost, repeats, required, key)


def _likelihood(
    name: str, fields: Fields, states: Names, scope: Scope
) -> tuple[Names, Sequence[Likelihood]]:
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

    def read_row(state: str, cells: YamlNode) -> Likelihood:
        what = f"likelihood of '{name}' given '{state}'"
        return scope.probabilities(what, outcomes.all, cells.as_row(outcomes, what), cells)

    return outcomes, each(read_row, states, rows)


def _count_likelihood(
    node: YamlNode, scope: Scope, state_values: Sequence[Values]
) -> CountOutcomes:
    """A distribution, such as binomial(5, theta), over the outcomes that some state can give."""
    # Most tables have none, and start sooner without the distributions.
    from bayesdec_cli.distributions.parts import Vector
    from bayesdec_cli.formats.distributions import read_distribution

    formula = read_distribution(node, scope)
    if not formula.discrete or issubclass(formula.family, Vector):
        hint = "list ranges of it as outcomes, or state a 'prior' over an unknown instead of states"
        message = f"a table's experiment needs one count as its outcome, unlike '{formula.text}'"
        raise ProblemError(message, node, hint)
    return outcomes_of(formula, state_values)


def _rules(node: YamlNode, table: DecisionTable) -> dict[str, Rule]:
    experiments = Names("experiment", [experiment.name for experiment in table.experiments])

    def read(node: YamlNode, used: tuple[int, ...]) -> Rule:
        fields = RULE.read(node)
        if fields.keys() == {"action"}:
            for at, experiment in enumerate(table.experiments):
                if experiment.required and at not in used:
                    raise ProblemError(
                        f"the rule acts without '{experiment.name}', which is required", node
                    )
            return Rule(action=fields["action"].index_in(table.actions), place=node)
        if fields.keys() != {"experiment", "actions"}:
            raise ProblemError("a rule has 'action', or else 'experiment' and 'actions'", node)
        at = fields["experiment"].index_in(experiments)
        experiment, used = table.experiments[at], (*used, at)
        RULE_DEPTH.check(len(used), node, "'solve' gives a longer policy as a stopping boundary")
        if len(used) > table.max_experiments or used.count(at) > experiment.max_repeats:
            cap = "max_experiments" if len(used) > table.max_experiments else "max_repeats"
            raise ProblemError(f"the rule runs more experiments than {cap} allows", node)
        written = fields["actions"]
        if isinstance(written, YamlMapping):
            branches = by_name(written, experiment.outcomes)
        else:
            branches = dict(enumerate(written.as_row(experiment.outcomes, "the rule")))
        return Rule(None, at, {o: read(branches[o], used) for o in sorted(branches)}, written)

    block = node.as_mapping("rules by name")
    rules = each(lambda rule: read(rule, ()), block.values)
    return {key.text: rule for key, rule in zip(block.keys, rules, strict=True)}
