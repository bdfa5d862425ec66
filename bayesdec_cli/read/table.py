"""A table problem: states, actions, losses and experiments."""

from collections.abc import Sequence as Items
from dataclasses import replace

from bayesdec_cli.model.errors import Faults, ProblemError, note
from bayesdec_cli.model.expression import Number
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.table import Experiment, Likelihood, Table
from bayesdec_cli.read.blocks import (
    FLAG,
    NUMBER,
    TEXT,
    Block,
    Key,
    either,
    list_of,
    map_of,
    row_of,
)
from bayesdec_cli.read.header import HEADER_KEYS, Context, read_header
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.rules import RULE, read_rules
from bayesdec_cli.read.scope import Scope, whole
from bayesdec_cli.read.shapes import declare, flag, items, mapping, row
from bayesdec_cli.read.utility import UTILITY_KEY, read_utility

EXPERIMENT = Block(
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
        "description": Key(TEXT, "text for people"),
    },
)
_AMOUNTS = row_of(either(NUMBER, row_of(NUMBER)))
PROBLEM = Block(
    "table",
    HEADER_KEYS
    | {
        "states": Key(either(list_of(TEXT), map_of(map_of(NUMBER))), "what may be true", True),
        "actions": Key(list_of(TEXT), "what may be done", True),
        "prior": Key(row_of(NUMBER), "the probability of each state"),
        "loss": Key(_AMOUNTS, "by action and then state; minimised"),
        "payoff": Key(_AMOUNTS, "by action and then state; maximised"),
        "experiments": Key(map_of(EXPERIMENT.schema), "what may be found out"),
        "max_experiments": Key(NUMBER, "how many uses of experiments there may be in all (1)"),
        "rules": Key(map_of(either(TEXT, RULE.schema)), "rules of your own, to score"),
        "utility": UTILITY_KEY,
    },
)


def read(root: Mapping, context: Context) -> Table:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    listed = fields["states"]
    carried = _carried_names(listed)
    common, inner = read_header(root, fields, context, later=carried)
    scope = Scope(common["parameters"].names, inner.lookups)
    names = Faults()
    with names:
        nodes = listed.keys if isinstance(listed, Mapping) else items(listed, "a list of states")
        states = declare("state", nodes, listed)
    with names:
        nodes = items(fields["actions"], "a list of actions")
        actions = declare("action", nodes, fields["actions"])
    names.check()

    # Each part that fails is left empty, so that the numbers of the others are still checked.
    blank = [[0.0] * len(states)] * len(actions)
    table = Table(**common, states=states, actions=actions, prior=None, amounts=blank)
    if isinstance(listed, Mapping) and carried:
        values = [
            dict(zip(carried, scope.numbers(row(node, carried, f"state '{name}'")), strict=True))
            for name, node in zip(states, listed.values, strict=True)
        ]
        table = replace(table, state_values=values)
    if (node := fields.get("prior")) is not None:
        with faults:
            prior = scope.probabilities("prior", states.all, row(node, states, "prior"), node)
            table = replace(table, prior=prior)
    with faults:
        key = _amounts_key(fields, root)
        amounts = _amounts(fields[key], key, table, inner)
        table = replace(table, amounts=amounts, sign=1 if key == "loss" else -1)
    with faults:
        table = replace(table, utility=read_utility(fields.get("utility"), scope))
    before = len(faults.found)
    with faults:
        table = _with_experiments(table, fields, scope, inner, faults)
    if "rules" in fields and len(faults.found) == before:
        with faults:
            table = replace(table, rules=read_rules(fields["rules"], table))
    return table


def _carried_names(states: Node) -> Names:
    """The names of the values that the states carry."""
    keys: list[Scalar] = []
    if isinstance(states, Mapping) and states.values:
        form = "the state's values, such as {theta: 0.2}"
        keys = max((mapping(node, form).keys for node in states.values), key=len)
    return declare("value", keys, states) if keys else Names("value", [])


def _amounts_key(fields: dict[str, Node], root: Node) -> str:
    if "loss" in fields and "payoff" in fields:
        raise ProblemError("a file has 'loss' or 'payoff', never both", fields["payoff"])
    if "loss" not in fields and "payoff" not in fields:
        hint = "give one row for each action, with a number for each state"
        raise ProblemError("the table lacks 'loss' or 'payoff'", root, hint)
    return "loss" if "loss" in fields else "payoff"


def _amounts(node: Node, key: str, table: Table, scope: Scope) -> Items[Items[Number]]:
    outer, inner = table.actions, table.states
    by_state = isinstance(node, Mapping) and _fit(node, inner) > _fit(node, outer)
    if by_state:
        outer, inner = inner, outer
    faults = Faults()
    rows = []
    for name, cells in zip(outer, row(node, outer, key), strict=True):
        with faults:
            if isinstance(cells, Scalar):
                rows.append([scope.number(cells)] * len(inner))
            else:
                rows.append(scope.numbers(row(cells, inner, f"{key} of '{name}'")))
    faults.check()
    return list(zip(*rows, strict=True)) if by_state else rows


def _fit(node: Mapping, names: Names) -> tuple[int, bool]:
    return sum(key.text in names for key in node.keys), len(node.keys) == len(names)


def _with_experiments(
    table: Table, fields: dict[str, Node], scope: Scope, inner: Scope, faults: Faults
) -> Table:
    cap = fields.get("max_experiments")
    most = 1 if cap is None else whole(cap, "max_experiments")
    experiments = []
    block = (
        mapping(fields["experiments"], "experiments by name") if "experiments" in fields else None
    )
    if block and block.keys:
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
    key: Scalar, node: Node, table: Table, scope: Scope, inner: Scope, faults: Faults
) -> Experiment:
    fields = EXPERIMENT.read(node, faults)
    cost: Number = 0.0
    repeats, required = 1, False
    with faults:
        cost = scope.number(fields["cost"]) if "cost" in fields else cost
    with faults:
        repeats = whole(fields["max_repeats"], "max_repeats", 1) if "max_repeats" in fields else 1
    with faults:
        required = "required" in fields and flag(fields["required"])
    written = fields["likelihood"]
    if isinstance(written, Scalar):
        from bayesdec_cli.read.state_likelihood import read_state_likelihood

        outcomes, shared = read_state_likelihood(written, inner, table.values_by_state({}))
        rows = [shared] * len(table.states)
        return Experiment(key.text, outcomes, rows, cost, repeats, required, key, shared)
    outcomes, likelihood = _likelihood(key.text, fields, table.states, inner)
    return Experiment(key.text, outcomes, likelihood, cost, repeats, required, key)


def _likelihood(
    name: str, fields: dict[str, Node], states: Names, scope: Scope
) -> tuple[Names, Items[Likelihood]]:
    written = fields["likelihood"]
    rows = row(written, states, f"likelihood of '{name}'")
    named = [cells for cells in rows if isinstance(cells, Mapping)]
    if "outcomes" in fields:
        outcomes = declare("outcome", items(fields["outcomes"]), fields["outcomes"])
    elif named:
        fullest = max(named, key=lambda cells: len(cells.keys))
        outcomes = declare("outcome", fullest.keys, fullest)
    elif isinstance(rows[0], Sequence):
        hint = "write each row as {outcome: probability}, or list them under 'outcomes'"
        raise ProblemError(f"the outcomes of '{name}' have no names", written, hint)
    else:
        outcomes = Names("outcome", [])
    faults = Faults()
    likelihood = []
    for state, cells in zip(states, rows, strict=True):
        what = f"likelihood of '{name}' given '{state}'"
        with faults:
            likelihood.append(
                scope.probabilities(what, outcomes.all, row(cells, outcomes, what), cells)
            )
    faults.check()
    return outcomes, likelihood
