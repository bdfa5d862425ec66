"""The reader of decision tables: losses and experiments. `grids` reads states and actions.

A table of losses may be written either way round. Its labels and its shape decide which; where both
readings fit and differ, the file must say with `rows`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import Faults, ProblemError, Upgrade, each, note
from bayesdec_cli.core.expression import Expression, Number, Term, names_in, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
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
    row_of,
    words,
)
from bayesdec_cli.formats.yaml_nodes import (
    PandasFrame,
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
)
from bayesdec_cli.kinds.table.grids import carried_names, read_axis, read_prior
from bayesdec_cli.kinds.table.likelihoods import (
    CountOutcomes,
    Likelihood,
    Ranges,
    Rows,
    outcomes_of,
)
from bayesdec_cli.kinds.table.model import OUTCOME, DecisionTable, Experiment, Payment
from bayesdec_cli.kinds.table.rule_reader import ANY_RULE, with_rules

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


def _likelihood(name: str, fields: Fields, states: Names, scope: Scope) -> tuple[Names, Rows]:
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

    return outcomes, Rows(each(read_row, states, rows))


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
