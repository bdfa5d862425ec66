"""A user's own decision rules for a table."""

from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.table import RULE_DEPTH, Rule, Table
from bayesdec_cli.read.blocks import TEXT, Block, Key, either, ref, row_of
from bayesdec_cli.read.nodes import Mapping, Node, Scalar
from bayesdec_cli.read.shapes import by_name, mapping, reference, row

RULE = Block(
    "rule",
    {
        "action": Key(TEXT, "the action to take"),
        "experiment": Key(TEXT, "the experiment to run"),
        "actions": Key(row_of(either(TEXT, ref("rule"))), "an action or a rule for each outcome"),
    },
)


def read_rules(node: Node, table: Table) -> dict[str, Rule]:
    experiments = Names("experiment", [experiment.name for experiment in table.experiments])
    faults = Faults()

    def read(node: Node, used: tuple[int, ...]) -> Rule:
        fields = {"action": node} if isinstance(node, Scalar) else RULE.read(node)
        if fields.keys() == {"action"}:
            for at, experiment in enumerate(table.experiments):
                if experiment.required and at not in used:
                    raise ProblemError(
                        f"the rule acts without '{experiment.name}', which is required", node
                    )
            return Rule(action=reference(fields["action"], table.actions), place=node)
        if fields.keys() != {"experiment", "actions"}:
            raise ProblemError("a rule has 'action', or else 'experiment' and 'actions'", node)
        at = reference(fields["experiment"], experiments)
        experiment, used = table.experiments[at], (*used, at)
        RULE_DEPTH.check(len(used), node, "'solve' gives a longer policy as a stopping boundary")
        if len(used) > table.max_experiments or used.count(at) > experiment.max_repeats:
            cap = "max_experiments" if len(used) > table.max_experiments else "max_repeats"
            raise ProblemError(f"the rule runs more experiments than {cap} allows", node)
        written, found = fields["actions"], Faults()
        if isinstance(written, Mapping):
            branches = by_name(written, experiment.outcomes, found)
        else:
            branches = dict(enumerate(row(written, experiment.outcomes, "the rule")))
        found.check()
        return Rule(None, at, {o: read(branches[o], used) for o in sorted(branches)}, written)

    rules = {}
    for key, value in mapping(node, "rules by name").pairs():
        with faults:
            rules[key.text] = read(value, ())
    faults.check()
    return rules
