"""The reader of decision trees: their nodes, branches and subtrees.

A branch and the node that it leads to share one mapping, so `BRANCH` has the keys of both. Nodes
are numbered as they are met. A subtree is read once, however many branches lead to it.
"""

import re
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from bayesdec_cli.core.errors import Faults, Place, ProblemError, listing, note
from bayesdec_cli.core.expression import Expression, Number, degree, names_of
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import NAME, Scope
from bayesdec_cli.formats.header import (
    HEADER_KEYS,
    UTILITY_KEY,
    WILLINGNESS_KEY,
    AmountsUsed,
    ReadContext,
    read_header,
    read_points,
    read_utility,
)
from bayesdec_cli.formats.parameters import parameter_names
from bayesdec_cli.formats.parts import PART_KEYS, PartReader, with_unnamed_parts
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
    words,
)
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode, by_name, declare, is_word
from bayesdec_cli.kinds.cohort.model import CYCLE, STAY, TIME
from bayesdec_cli.kinds.cohort.reader import COHORT_KEYS, read_cohort
from bayesdec_cli.kinds.tree import model
from bayesdec_cli.kinds.tree.model import LOW_RATE, Conditions, Edge, Tree
from bayesdec_cli.model.parts import UNDISCOUNTED, is_part
from bayesdec_cli.policy.attitude import CRITERIA

_BRANCHES = map_of(either(ref("branch"), {"type": "null"}))

BRANCH = KeySet(
    "branch",
    {
        "p": Key(NUMBER, "the probability of this outcome, or 'rest'"),
        **PART_KEYS,
        "with": Key(map_of(NUMBER), "parameter values for this branch and all below it"),
        "then": Key(either(TEXT, ref("branch")), "the name of the subtree that follows"),
        "decision": Key(TEXT, "the name of a decision"),
        "options": Key(_BRANCHES, "the decision's branches, by name"),
        "chance": Key(TEXT, "the name of an event, or a distribution"),
        "outcomes": Key(_BRANCHES, "the event's branches, by name"),
        "name": Key(TEXT, "what later numbers call the value drawn from the distribution"),
        "points": Key(NUMBER, "how many values stand for the distribution; by default, enough"),
        "markov": Key(TEXT, "the name of a cohort"),
        **COHORT_KEYS,
        "discount": Key(COHORT_KEYS["discount"].schema, "a rate, for all after its own amounts"),
        "when": Key(NUMBER, "a condition; the option is open only where it holds"),
        "description": DESCRIPTION,
    },
)

# The key that starts each kind of node, and those that belong to it.
_NODES = {
    "decision": ("options",),
    "chance": ("outcomes", "name", "points"),
    "markov": tuple(COHORT_KEYS),
    "then": (),
}
_OWNERS = {key: owner for owner, keys in _NODES.items() for key in (owner, *keys)}
# It is the cohort's beside 'markov', and otherwise the branch's.
del _OWNERS["discount"]

PROBLEM = KeySet(
    "tree problem",
    HEADER_KEYS
    | {
        "tree": Key(BRANCH.schema, "the first node", required=True),
        "subtrees": Key(map_of(BRANCH.schema), "nodes that branches lead to with 'then'"),
        "criterion": Key(words(*CRITERIA), "how a chance node is valued"),
        "willingness_to_pay": WILLINGNESS_KEY,
        "utility": UTILITY_KEY,
    },
)


def read(root: YamlMapping, context: ReadContext) -> Tree:
    faults = context.faults
    fields = PROBLEM.read(root, faults)
    subtrees = fields["subtrees"].as_mapping("subtrees by name") if "subtrees" in fields else None
    tops = [fields["tree"], *(subtrees.values if subtrees else ())]
    declared = Names("parameter", parameter_names(fields.get("parameters")))
    later = _names_set_below(tops, root.source.text)
    local = [name for name in later.values() if name not in declared]
    # The file's own names hide those that a cohort sets, but for `cycle`.
    unhidden = [name for name in (TIME, STAY) if name not in later and name not in declared]
    cycle_names = frozenset([CYCLE, *unhidden] if CYCLE in later else [])
    local += sorted(cycle_names - {CYCLE})
    common, scope = read_header(root, fields, context, local)
    if "cycle" in later and "cycle" in declared:
        place = common["parameters"].declared[declared.spelling("cycle")].place
        faults.add("a cohort sets 'cycle' itself", place, "give this parameter another name")
    named = declare("subtree", subtrees.keys, subtrees) if subtrees and subtrees.keys else None
    reader = _TreeReader(scope, named or Names("subtree", ()), faults, cycle_names)
    order = reader.read(tops)
    criterion, utility = "mean", None
    with faults:
        if "criterion" in fields:
            criterion = fields["criterion"].as_word("criterion", [*CRITERIA])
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
    common |= reader.amounts_used.close(fields, scope, faults)
    if not faults.found:
        reader.check_settings(declared, common["parameters"].closure(frozenset(reader.used)))
    faults.check()
    tree = Tree(
        **common,
        nodes=reader.nodes,
        cycle_names=cycle_names,
        channels=reader.itemise(),
        order=order,
        subtrees={name: at for at, name in enumerate(reader.subtrees, 1)},
        criterion=criterion,
        utility=utility,
        recurs=reader.recurs,
    )
    if reader.discounts and not tree.recurs:
        from bayesdec_cli.kinds.tree.discounting import with_discounted_amounts

        return with_discounted_amounts(tree)
    return tree


def _names_set_below(tops: list[YamlNode], text: str) -> dict[str, str]:
    """What `with`, continuous nodes and cohorts name, by caseless name, for parameters to use."""
    lowered = text.lower()
    if text and not any(key in lowered for key in ("with", "name", "markov")):
        return {}
    found: list[str] = []
    pending = [top for top in tops if type(top) is YamlMapping]
    while pending:
        for key, value in pending.pop().pairs():
            name = key.text.lower()
            if type(value) is Scalar:
                if name in ("name", "markov"):
                    found.append(value.text if name == "name" else "cycle")
            elif type(value) is YamlMapping:
                if name == "with":
                    found += [key.text for key in value.keys]
                elif name in ("options", "outcomes"):
                    pending += [branch for branch in value.values if type(branch) is YamlMapping]
                elif name == "then":
                    pending.append(value)
    return {caseless(name): name for name in found}


class _TreeReader:
    """Reads nodes from a list of those still due, as a tree may be deeper than Python's stack."""

    def __init__(
        self, scope: Scope, subtrees: Names, faults: Faults, cycle_names: frozenset[str]
    ) -> None:
        self.scope = scope
        self.subtrees = subtrees
        self.faults = faults
        self.amounts_used = AmountsUsed()
        self.parts = PartReader(self.number, self.amounts_used)
        self.cycle_names = cycle_names
        self.nodes: list[model.Node] = []
        self.due: list[tuple[int, Fields | None, YamlNode]] = []
        self.followed: dict[int, YamlNode] = {}
        self.numbers: dict[str, Number] = {}
        self.labels: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.used: set[str] = set()
        self.settings: dict[str, Place] = {}
        self.cohorts = self.discounts = self.recurs = False

    def read(self, tops: list[YamlNode]) -> list[int]:
        """Read the tree and then each subtree; gives the nodes' order, children first."""
        self.nodes = [model.Node("link", "", (), top) for top in tops]
        members, follows = [], {}
        for index, top in enumerate(tops):
            first = len(self.nodes)
            follows[index] = self.followed = {}
            self.due.append((index, None, top))
            while self.due:
                at, fields, place = self.due.pop()
                with self.faults:
                    self.nodes[at] = self.node(fields, place) if fields else self.top(at, place)
            members.append([*range(len(self.nodes) - 1, first - 1, -1), index])
        try:
            return [at for top in TopologicalSorter(follows).static_order() for at in members[top]]
        except CycleError:
            self.recurs = True
            return [at for own in reversed(members) for at in own]

    def top(self, index: int, top: YamlNode) -> model.Node:
        """The start of the tree or of a subtree, which may carry amounts as a branch does."""
        fields = BRANCH.read(top)
        if "p" in fields:
            hint = "put it on the branch that leads here"
            self.faults.add("only an outcome of a chance node has a 'p'", fields["p"], hint)
        self.refuse_when(fields)
        if not index and _OWNERS.keys().isdisjoint(fields):
            raise ProblemError("the tree needs a 'decision', a 'chance' or a 'markov' node", top)
        fields.pop("description", None)
        if fields and "then" not in fields and fields.keys() <= _OWNERS.keys():
            return self.node(fields, top)
        return model.Node("link", "", [self.branch("", fields, top)], top)

    def refuse_when(self, fields: Fields) -> None:
        if "when" in fields:
            hint = "an outcome is ruled out by its 'p', as in \"if(t < 5, 0.3, 0)\""
            self.faults.add("only an option of a decision has a 'when'", fields["when"], hint)

    def expression(self, node: YamlNode) -> Expression:
        found = self.scope.expression(node)
        self.used |= found.names
        return found

    def number(self, node: YamlNode) -> Number:
        """Large trees repeat their numbers, so each text is read once."""
        if type(node) is not Scalar:
            raise node.expected("a number")
        number = self.numbers.get(node.text)
        if number is None:
            number = self.numbers[node.text] = self.scope.number(node)
            if type(number) is not float:
                self.used |= names_of(number)
        return number

    def branch(self, label: str, fields: Fields, place: YamlNode) -> Edge:
        edge = self.bare_branch(label, fields, place)
        if "when" in fields:
            edge = edge._replace(when=self.expression(fields["when"]))
        # Beside a continuous node, it waits with the amounts.
        waits = "name" in fields and "chance" in fields and "outcomes" not in fields
        if "discount" in fields and "markov" not in fields and not waits:
            rate = self.expression(fields["discount"])
            if not rate.names and rate({}) <= -1:
                raise ProblemError(LOW_RATE, rate.place)
            if edge.to is None:
                note(
                    "nothing follows this 'discount'; it spares its own branch's amounts",
                    rate.place,
                )
            else:
                edge, self.discounts = edge._replace(discount=rate), True
        return edge

    def bare_branch(self, label: str, fields: Fields, place: YamlNode) -> Edge:
        amounts: dict[str, Number] = {}
        goes_on = False
        for key, value in fields.items():
            if key in PART_KEYS:
                try:
                    amounts |= self.parts.amount(key, value)
                except ProblemError as error:
                    self.faults.found += error.faults
            elif key in _OWNERS:
                goes_on = True
        settings = self.read_settings(fields["with"]) if "with" in fields else None
        if not goes_on:
            return Edge(label, amounts, settings)
        if "name" in fields and "chance" in fields and "outcomes" not in fields:
            # The amounts and `with` beside a continuous node may name its value, so they wait.
            drawn = frozenset([self.scope.names.spelling(fields["name"].as_scalar().text, place)])
            early = {k: n for k, n in (settings or {}).items() if not drawn & names_of(n)}
            return Edge(label, {}, early, self.reserve(fields, place))
        if "then" not in fields:
            return Edge(label, amounts, settings, self.reserve(fields, place))
        self.owner(fields, place)
        then = fields["then"]
        if isinstance(then, YamlMapping):
            at = self.reserve(None, then)
        else:
            at = 1 + then.index_in(self.subtrees)
            self.followed.setdefault(at, then)
        return Edge(label, amounts, settings, at)

    def reserve(self, fields: Fields | None, place: YamlNode) -> int:
        self.due.append((len(self.nodes), fields, place))
        self.nodes.append(self.nodes[0])
        return len(self.nodes) - 1

    def read_settings(self, node: YamlNode) -> dict[str, Number]:
        names = self.scope.names
        found = {}
        for at, value in by_name(node.as_mapping("{parameter: value}"), names, self.faults).items():
            if names[at] == "cycle":
                self.faults.add("'with' cannot set 'cycle'", value)
            self.settings.setdefault(names[at], value)
            with self.faults:
                found[names[at]] = self.number(value)
        return found

    def itemise(self) -> list[str]:
        """Where there is a breakdown to give, every amount gets its part. Gives the channels."""
        if not (self.parts.spellings or self.cohorts):
            return []
        found = dict.fromkeys(self.parts.spellings.values())
        for at, node in enumerate(self.nodes):
            branches = [
                one._replace(amounts=with_unnamed_parts(one.amounts, node.place))
                for one in node.branches
            ]
            self.nodes[at] = node._replace(branches=branches)
            found |= dict.fromkeys(key for one in branches for key in one.amounts if is_part(key))
            found |= dict.fromkeys(node.cohort.channels if node.cohort else ())
        return [*found, *[UNDISCOUNTED + name for name in found if self.cohorts or self.discounts]]

    def check_settings(self, declared: Names, used: frozenset[str]) -> None:
        """A `with` may bring in a name of its own, but one that nothing uses is a slip."""
        for name, place in self.settings.items():
            if name not in declared and name not in used:
                hint = Names("name", sorted({*declared, *used})).suggestion(name)
                self.faults.add(f"unknown parameter '{name}'", place, hint)

    def owner(self, fields: Fields, place: YamlNode) -> str:
        """The one kind of node that `fields` start."""
        owners = {_OWNERS[key]: key for key in fields if key in _OWNERS}
        for owner, key in owners.items():
            if owner not in fields:
                raise ProblemError(f"'{key}' needs '{owner}: NAME' beside it", place)
        if len(owners) > 1:
            both = listing(f"'{owner}'" for owner in owners)
            raise ProblemError(f"a branch leads to one node, and this has {both}", place)
        return next(iter(owners))

    def node(self, fields: Fields, place: YamlNode) -> model.Node:
        if "chance" in fields and "outcomes" not in fields:
            return self.continuous(fields, place)
        kind = self.owner(fields, place)
        at = fields[kind].as_scalar()
        if kind == "markov":
            self.cohorts = True
            cohort = read_cohort(fields, place, self.scope, self.parts, self.cycle_names)
            self.used |= cohort.names
            return model.Node("markov", at.text, [Edge("", {})], at, cohort=cohort)
        if kind == "decision":
            if "options" not in fields:
                raise ProblemError(f"decision '{at.text}' lacks 'options'", at)
            branches, cells = self.branches(fields["options"], "option")
            for cell in filter(None, cells):
                self.faults.add("an option is chosen, so it has no 'p'", cell)
            row = None
            if any(branch.when for branch in branches):
                labels = [branch.label for branch in branches]
                row = Conditions(at.text, labels, [branch.when or 1.0 for branch in branches], at)
            return model.Node("decision", at.text, branches, at, row)
        if stray := fields.get("name") or fields.get("points"):
            hint = "a distribution has no 'outcomes'; give its amounts, and 'then', beside it"
            raise ProblemError("'name' and 'points' go with a distribution", stray, hint)
        branches, cells = self.branches(fields["outcomes"], "outcome")
        return model.Node("chance", at.text, branches, at, self.row(branches, cells, at))

    def branches(self, node: YamlNode, what: str) -> tuple[list[Edge], list[YamlNode | None]]:
        block = node.as_mapping(f"{what}s by name")
        # Large trees repeat their labels too.
        texts = tuple([key.text for key in block.keys])
        if (labels := self.labels.get(texts)) is None:
            labels = self.labels[texts] = declare(what, block.keys, block).all
        branches, cells = [], []
        faults = Faults()
        for label, value in zip(labels, block.values, strict=True):
            try:
                if type(value) is YamlMapping and (
                    leaf := self.leaf(label, value, what == "outcome")
                ):
                    branches.append(leaf[0])
                    cells.append(leaf[1])
                    continue
                if type(value) is Scalar and value.text.lower() not in ("", "null", "~"):
                    hint = "write {payoff: 10} for an amount, or {then: NAME} for a subtree"
                    raise value.expected("a branch", hint)
                fields = {} if type(value) is Scalar else BRANCH.read(value)
                cells.append(fields.get("p"))
                if what == "outcome":
                    self.refuse_when(fields)
                branches.append(self.branch(label, fields, value))
                if cells[-1] is None and what == "outcome":
                    hint = "one outcome may have 'p: rest'"
                    raise ProblemError(f"outcome '{label}' lacks 'p'", value, hint)
            except ProblemError as error:
                faults.found += error.faults
        faults.check()
        return branches, cells

    def leaf(
        self, label: str, node: YamlMapping, weighed: bool
    ) -> tuple[Edge, YamlNode | None] | None:
        """Most of a large tree: a `p` where one is due, and amounts of kinds already met.

        Reading these apart saves a seventh of the time to load.
        """
        amounts, p = {}, None
        for at, value in enumerate(node.values):
            if (key := node.keys[at].text) == "p":
                p = value
            elif key in self.amounts_used.seen and type(value) is Scalar:
                try:
                    amounts[key] = self.numbers.get(value.text) or self.number(value)
                except ProblemError:
                    return None
            else:
                return None
        return (Edge(label, amounts), p) if weighed == (p is not None) else None

    def row(
        self, branches: list[Edge], nodes: list[YamlNode | None], at: Scalar
    ) -> ProbabilityRow | list[float]:
        cells = [node for node in nodes if node]
        what, labels = f"chance node '{at.text}'", [branch.label for branch in branches]
        # Most rows are sound, and share their numbers; any other is read again for its faults.
        with suppress(ProblemError):
            numbers = [None if is_word(cell, "rest") else self.number(cell) for cell in cells]
            row = ProbabilityRow(what, labels, numbers, at, cells)
            if plain := row.plain():
                return plain
            if numbers.count(None) < 2 and names_of(*numbers):
                return row
        row = self.scope.probabilities(what, labels, cells, at)
        return row if names_of(*row.cells) else row.bind({})[:, 0].tolist()

    def continuous(self, fields: Fields, place: YamlNode) -> model.Node:
        from bayesdec_cli.formats.distributions import read_distribution

        at = fields["chance"].as_scalar("a name or a distribution")
        if not re.search(r"\w\(", at.text):
            raise ProblemError(f"chance node '{at.text}' lacks 'outcomes'", at)
        if "name" not in fields:
            hint = "later amounts and probabilities call its value by that name"
            raise ProblemError("a chance node with a distribution needs a 'name'", at, hint)
        name = self.scope.names.spelling(fields["name"].as_scalar().text, at)
        if not re.fullmatch(NAME, name) or name == "cycle":
            hint = "use letters, digits and _"
            raise ProblemError(f"'{name}' cannot name a value", fields["name"], hint)
        distribution = read_distribution(at, self.scope)
        self.used |= distribution.names
        points = read_points(fields)
        rest = {key: value for key, value in fields.items() if _OWNERS.get(key) != "chance"}
        rest.pop("when", None)
        branch = self.branch("", rest, place)
        late = {k: n for k, n in (branch.settings or {}).items() if name in names_of(n)}
        return model.Node(
            "continuous", name, [branch._replace(settings=late)], at, None, distribution, points
        )
