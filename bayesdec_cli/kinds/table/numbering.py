"""A rule's number: its place, from 1, in the order in which `risk-set` lists all the rules.

That order is a mixed radix. At a node the actions come first, and then the rules of each
experiment, whose digits are the numbers of the rules that follow its outcomes. So any rule is
numbered from how many there are at each node, without listing the others.
"""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.table.rule_space import Rules, RuleSpace, WeightedRule

# A longer number is of no use to a reader, and not exact in a spreadsheet.
_MOST_DIGITS = 15


def numbers_of(space: RuleSpace, rules: Rules, count: int) -> Array | None:
    """Those of the first `count` of `rules`; None where there are too many rules to number."""
    if space.digits > _MOST_DIGITS or any(one.ranges for one in space.table.experiments):
        return None

    @cache
    def starts(depth: int, node: int) -> tuple[dict[int, int], int]:
        """How many rules come before those of each experiment, and how many there are in all."""
        before, total = {}, len(space.acting(depth, node))
        for experiment, _, nodes in space.forks(depth, node):
            before[experiment] = total
            total += prod(starts(depth + 1, child)[1] for child in nodes)
        return before, total

    @cache
    def places(rules: Rules, depth: int, node: int) -> Array:
        found = [rules.actions]
        for run in rules.runs:
            place, nodes = (
                np.zeros(1, dtype=np.int64),
                space.fork(depth, node, run.experiment).nodes,
            )
            for after, child, picks in zip(run.children, nodes, run.picks.T, strict=True):
                place = place * starts(depth + 1, child)[1] + places(after, depth + 1, child)[picks]
            found.append(starts(depth, node)[0][run.experiment] + place)
        return np.concatenate(found)

    return places(rules, 0, 0)[:count] + 1


def numbered(space: RuleSpace, shares: Sequence[WeightedRule]) -> list[WeightedRule]:
    """With their numbers, where they have them."""
    lists = {rules: numbers_of(space, rules, len(rules)) for rules in {s.rules for s in shares}}
    return [
        share
        if (found := lists[share.rules]) is None
        else share._replace(number=int(found[share.at]))
        for share in shares
    ]
