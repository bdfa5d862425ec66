"""Discounts on the branches of a tree that does not recur, written into its amounts.

The discount so far becomes a `with` value like any other. Each amount below a discount is
multiplied by it, so utilities, risk profiles and `--given` all work on discounted totals.
"""

from dataclasses import replace

import numpy as np

from bayesdec_cli.core.algebra import call, term_of
from bayesdec_cli.core.arrays import Value
from bayesdec_cli.core.expression import Call, Expression, Function
from bayesdec_cli.kinds.tree.model import DISCOUNT_SO_FAR, Edge, Node, Tree
from bayesdec_cli.model.parts import UNDISCOUNTED, is_part
from bayesdec_cli.model.problem import Amounts


def _factor(rate: Value) -> Value:
    return np.where(rate > -1, np.divide(1, 1 + rate), np.nan)


_FACTOR = Function(_factor)
_KEPT = {DISCOUNT_SO_FAR: Expression(DISCOUNT_SO_FAR, DISCOUNT_SO_FAR)}


def with_discounted_amounts(tree: Tree) -> Tree:
    """A link after each discount changes the discount so far, and one at the root starts it."""
    nodes, below = list(tree.nodes), set[int | None]()
    for at in reversed(tree.order):
        below.update(e.to for e in nodes[at].branches if e.discount or at in below)
    order = []
    for at in tree.order:
        node, branches = nodes[at], []
        for edge in node.branches:
            changed = edge._replace(amounts=_scaled(edge.amounts, node, at in below), discount=None)
            if node.cohort and at in below:
                # A cohort's totals are scaled when they are known, so it must keep the name.
                changed = changed._replace(settings=_KEPT)
            if rate := edge.discount:
                term = call("*", DISCOUNT_SO_FAR, Call("discount", (rate.term,), (), _FACTOR))
                settings = {DISCOUNT_SO_FAR: Expression(term, f"1 / (1 + {rate.text})", rate.place)}
                changed = changed._replace(to=len(nodes))
                order.append(len(nodes))
                nodes.append(Node("link", "", [Edge("", {}, settings, edge.to)], node.place))
            branches.append(changed)
        nodes[at] = node._replace(branches=branches)
        order.append(at)
    order[order.index(0)] = len(nodes)
    start = Node("link", "", [Edge("", {}, {DISCOUNT_SO_FAR: 1.0}, len(nodes))], tree.place)
    return replace(tree, nodes=[start, *nodes[1:], nodes[0]], order=[*order, 0], written=tree.nodes)


def _scaled(amounts: Amounts, node: Node, discounted: bool) -> Amounts:
    found = {UNDISCOUNTED + key: number for key, number in amounts.items() if is_part(key)}
    for key, number in amounts.items():
        own = (
            number
            if isinstance(number, Expression)
            else Expression(number, f"{number:g}", node.place)
        )
        scaled = Expression(call("*", term_of(number), DISCOUNT_SO_FAR), own.text, own.place)
        found[key] = scaled if discounted else number
    return found
