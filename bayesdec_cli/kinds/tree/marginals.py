"""The events of a tree, each with its outcomes or its distribution. Nodes of one name are one."""

from collections.abc import Iterator

from bayesdec_cli.core.names import folded
from bayesdec_cli.kinds.tree.model import Node, Tree
from bayesdec_cli.policy.chance_nodes import ChanceNode


def chance_nodes(tree: Tree) -> Iterator[ChanceNode]:
    """Whether a decision affects one with outcomes shows only when it is given."""
    events: dict[str, list[Node]] = {}
    for node in tree.nodes:
        if node.kind in ("chance", "continuous"):
            events.setdefault(folded(node.name), []).append(node)
    for nodes in events.values():
        name, formulas = nodes[0].name, [node.distribution for node in nodes]
        if not any(formulas):
            labels = {folded(one.label): one.label for node in nodes for one in node.branches}
            yield ChanceNode(name, list(labels.values()))
        elif (first := formulas[0]) and all(
            one and not one.names and one.text == first.text for one in formulas
        ):
            yield ChanceNode(name, quantile=first.bind({}).quantile, whole=first.discrete)
        else:
            yield ChanceNode(name, reason="its distribution depends on the path to it")
