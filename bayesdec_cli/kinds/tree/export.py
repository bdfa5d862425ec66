"""A decision tree as boxes and arrows."""

from collections.abc import Iterator

from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.model.graphs import Arrow, Box, Drawing, Spell
from bayesdec_cli.model.parts import TALLY, is_part, kind_of


def drawing(tree: Tree, spell: Spell) -> Drawing:
    """A subtree is drawn once, with an arrow from each branch that leads to it."""
    boxes = []
    for node in tree.written or tree.nodes:
        text = f"{node.name} ~ {node.distribution.text}" if node.distribution else node.name
        kind = {"decision": "decision", "link": "end"}.get(node.kind, "chance")
        boxes.append(Box(kind, f"{text} (Markov cohort)" if node.cohort else text))

    def arrows() -> Iterator[Arrow]:
        for at, node in enumerate(tree.written or tree.nodes):
            chances = node.p.cells if isinstance(node.p, ProbabilityRow) else node.p
            for index, branch in enumerate(node.branches):
                lines = [branch.label] if branch.label else []
                lines += [f"p {spell(chances[index])}"] if chances and not node.conditions else []
                lines += [f"when {branch.when.text}"] if branch.when else []
                lines += [
                    f"{key} {spell(value)}"
                    for key, value in branch.amounts.items()
                    if not is_part(key) or kind_of(key) == TALLY
                ]
                lines += [f"{k} = {spell(v)}" for k, v in (branch.settings or {}).items()]
                lines += [f"discount {branch.discount.text}"] if branch.discount else []
                if branch.to is None:
                    boxes.append(Box("end", ""))
                yield Arrow(at, len(boxes) - 1 if branch.to is None else branch.to, tuple(lines))

    return boxes, list(arrows())
