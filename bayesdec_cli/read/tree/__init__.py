"""The reader of decision trees."""

from bayesdec_cli.model.expression import degree
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.read.amounts import WILLINGNESS_KEY
from bayesdec_cli.read.blocks import Block, Key, map_of, words
from bayesdec_cli.read.header import HEADER_KEYS, Context, read_header
from bayesdec_cli.read.nodes import Mapping, Node, Scalar
from bayesdec_cli.read.parameters import parameter_names
from bayesdec_cli.read.shapes import declare, mapping, word
from bayesdec_cli.read.tree.branches import BRANCH, Reader
from bayesdec_cli.read.utility import UTILITY_KEY, read_utility

_CRITERIA = ("mean", "worst-case", "best-case")

PROBLEM = Block(
    "tree problem",
    HEADER_KEYS
    | {
        "tree": Key(BRANCH.schema, "the first node", required=True),
        "subtrees": Key(map_of(BRANCH.schema), "nodes that branches lead to with 'then'"),
        "criterion": Key(words(*_CRITERIA), "how a chance node is valued"),
        "willingness_to_pay": WILLINGNESS_KEY,
        "utility": UTILITY_KEY,
    },
)


def read(root: Mapping, context: Context) -> Tree:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    subtrees = mapping(fields["subtrees"], "subtrees by name") if "subtrees" in fields else None
    tops = [fields["tree"], *(subtrees.values if subtrees else ())]
    declared = Names("parameter", parameter_names(fields.get("parameters")))
    later = _names_set_below(tops, root.source.text)
    local = [name for name in later.values() if name not in declared]
    common, scope = read_header(root, fields, context, local)
    if "cycle" in later and "cycle" in declared:
        place = common["parameters"].declared[declared.spelling("cycle")].place
        faults.add("a cohort sets 'cycle' itself", place, "give this parameter another name")
    named = declare("subtree", subtrees.keys, subtrees) if subtrees and subtrees.keys else None
    reader = Reader(scope, named or Names("subtree", ()), faults)
    order = reader.read(tops)
    criterion, utility = "mean", None
    with faults:
        if "criterion" in fields:
            criterion = word(fields["criterion"], "criterion", _CRITERIA)
    with faults:
        utility = read_utility(fields.get("utility"), scope)
    if utility and criterion != "mean":
        hint = "the worst outcome and the best are the same under every utility"
        faults.add("a 'utility' needs the criterion 'mean'", fields["criterion"], hint)
    curved = utility and not (utility.formula and degree(utility.formula.term, {"x"}) == 1)
    if reader.cohorts and (curved or criterion != "mean"):
        key = "utility" if curved else "criterion"
        message = f"a {key} cannot judge a Markov node, which gives only its cohort's mean"
        faults.add(message, fields[key], "drop it, or write the cycles out as chance nodes")
    common |= reader.ledger.close(fields, scope, faults)
    if not faults.found:
        reader.check_settings(declared, common["parameters"].closure(frozenset(reader.used)))
    faults.check()
    return Tree(
        **common,
        nodes=reader.nodes,
        order=order,
        subtrees={name: at for at, name in enumerate(reader.subtrees, 1)},
        criterion=criterion,
        utility=utility,
    )


def _names_set_below(tops: list[Node], text: str) -> dict[str, str]:
    """What `with`, continuous nodes and cohorts name, by folded name; parameters may use them."""
    lowered = text.lower()
    if text and not any(key in lowered for key in ("with", "name", "markov")):
        return {}
    found: list[str] = []
    pending = [top for top in tops if type(top) is Mapping]
    while pending:
        for key, value in pending.pop().pairs():
            name = key.text.lower()
            if type(value) is Scalar:
                if name in ("name", "markov"):
                    found.append(value.text if name == "name" else "cycle")
            elif type(value) is Mapping:
                if name == "with":
                    found += [key.text for key in value.keys]
                elif name in ("options", "outcomes"):
                    pending += [branch for branch in value.values if type(branch) is Mapping]
                elif name == "then":
                    pending.append(value)
    return {folded(name): name for name in found}
