"""The top of the folded-back tree, for display."""

from collections import deque
from typing import Literal

import numpy as np

from bayesdec_cli.decide.solution import OUTLINE_BRANCHES, Branch
from bayesdec_cli.decide.tree.solved import Solved

# A continuous node is drawn without its points, and a cohort as the end of its path.
_KINDS: dict[str, Literal["decision", "chance", "end"]] = {
    "decision": "decision",
    "chance": "chance",
    "continuous": "chance",
}
# A node with more branches than the first shows only the second: the best or the likeliest.
_WIDEST, _FEW = 25, 10


def outline_of(solved: Solved) -> Branch:
    """Breadth first, so that a large tree loses its deepest branches."""
    folding = solved.folding
    (value,) = solved.values([solved.whole(folding.before, solved.score).item()])
    top = [Branch("", "end", None, value)]
    # Each branch waits in its place among its siblings, to be given the node at its end.
    queue = deque([(top, 0, folding.position.start, folding.before)])
    count = 1
    while queue:
        siblings, place, at, before = queue.popleft()
        while at >= 0 and solved.vertices[at].node.kind == "link":
            before, at = before + solved.numbers(at)[1].ravel(), solved.vertices[at].children[0]
        if at < 0:
            continue
        node, children, more = solved.vertices[at].node, list[Branch](), 0
        if node.kind in ("decision", "chance"):
            p, loss = (array.ravel() for array in solved.numbers(at))
            scores = solved.whole(before, solved.scores(at).ravel())
            best = solved.choice(at).item() if node.kind == "decision" else None
            # Under a utility or after evidence, an impossible branch has no value.
            exact = solved.attitude.additive and not folding.given
            ways = np.flatnonzero((p > 0) | exact).tolist()
            more = len(ways)
            if len(ways) > _WIDEST:
                rank = -p if best is None else scores
                ways = sorted(sorted(ways, key=lambda way: (way != best, rank[way]))[:_FEW])
            if count + len(ways) <= OUTLINE_BRANCHES:
                count, more = count + len(ways), more - len(ways)
                for way, value in zip(ways, solved.values(scores[ways].tolist()), strict=True):
                    child, label = solved.vertices[at].children[way], node.branches[way].label
                    queue.append((children, len(children), child, before + loss[way]))
                    chance = float(p[way]) if best is None else None
                    children.append(Branch(label, "end", None, value, chance, way == best))
        siblings[place] = siblings[place]._replace(
            kind=_KINDS.get(node.kind, "end"), name=node.name, children=children, more=more
        )
    return top[0]
