"""The reader of the user's own rules, which are written as JSON prints one."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from math import inf

import numpy as np

from bayesdec_cli.core.errors import ProblemError, each
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import Scope, constant
from bayesdec_cli.formats.schema import (
    ANY,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    ref,
    row_of,
)
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    implied,
    is_word,
)
from bayesdec_cli.kinds.table.model import RULE_DEPTH, DecisionTable, Experiment, Rule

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
    for at, experiment in enumerate(experiments):
        if (ranges := experiment.ranges) and reader.cuts[at]:
            cuts = np.array(sorted(reader.cuts[at]))[:, None]
            experiments[at] = experiment.seeing(ranges._replace(cuts=cuts))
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

    def read(self, node: YamlNode, used: tuple[int, ...] = ()) -> Rule:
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
        return Rule(then=dict(enumerate(rules)), place=node, lots=lots)

    def _pure(self, node: YamlNode, fields: Fields, used: tuple[int, ...]) -> Rule:
        table, keys = self._table, fields.keys() - {"weight", "risk", "number"}
        if keys == {"action"}:
            for at, experiment in enumerate(table.experiments):
                if experiment.required and at not in used:
                    message = f"the rule acts without '{experiment.name}', which is required"
                    raise ProblemError(message, node)
            return Rule(action=fields["action"].index_in(table.actions), place=node)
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
            return Rule(None, at, self._by_range(at, _ranges(experiment, fields), used), written)
        if "ranges" in fields:
            raise ProblemError(f"'{experiment.name}' is not continuous", fields["ranges"])
        if isinstance(written, YamlMapping):
            branches = by_name(written, experiment.outcomes)
        else:
            branches = dict(enumerate(written.as_row(experiment.outcomes, "the rule")))
        return Rule(None, at, {o: self.read(branches[o], used) for o in sorted(branches)}, written)

    def _by_range(
        self, at: int, ranges: list[tuple[float, float, YamlNode]], used: tuple[int, ...]
    ) -> dict[int, Rule]:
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
    return constant(implied(low, key)) if low else -inf, constant(
        implied(high, key)
    ) if high else inf


def _listed_range(node: YamlNode) -> tuple[float, float]:
    low, high = node.as_row(Names("end", ["low", "high"]), "a range")
    endless = ("null", "~", "")
    return -inf if is_word(low, *endless) else constant(low), inf if is_word(
        high, *endless
    ) else constant(high)
