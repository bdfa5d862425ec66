"""The top of the folded-back tree, for display."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from bayesdec_cli.decide.solution import OUTLINE_BRANCHES, Branch
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.arrays import Array

# A continuous node is drawn without its points, and a cohort as the end of its path.
_KINDS: dict[str, Literal["decision", "chance", "end"]] = {
    "decision": "decision",
    "chance": "chance",
    "continuous": "chance",
}
# A node with more branches than the first shows only the second: the best or the likeliest.
_WIDEST, _FEW = 25, 10


class _Twig(NamedTuple):
    label: str
    at: int
    score: float
    probability: float | None
    chosen: bool
    children: list[int]


def outline_of(solved: Solved) -> Branch:
    """Breadth first, so that a large tree loses its deepest branches."""
    folding = solved.folding
    twigs: list[_Twig] = []
    hidden: dict[int, int] = {}
    queue: deque[tuple[int, Array]] = deque()

    def add(label: str, at: int, before: Array, score: Array, p: float | None, best: bool) -> None:
        while at >= 0 and solved.vertices[at].node.kind == "link":
            before, at = before + solved.numbers(at)[1].ravel(), solved.vertices[at].children[0]
        queue.append((len(twigs), before))
        twigs.append(_Twig(label, at, score.item(), p, best, []))

    score = solved.whole(folding.before, solved.score(folding.top))
    add("", folding.position.start, folding.before, score, None, False)
    while queue:
        index, before = queue.popleft()
        at = twigs[index].at
        if at < 0 or (node := solved.vertices[at].node).kind not in ("decision", "chance"):
            continue
        p, loss = (array.ravel() for array in solved.numbers(at))
        scores = solved.whole(before, solved.scores(at).ravel())
        best = solved.choice(at).item() if node.kind == "decision" else None
        # Under a utility or after evidence, an impossible branch has no value.
        exact = solved.attitude.additive and not folding.given
        shown = np.flatnonzero((p > 0) | exact).tolist()
        hidden[index] = len(shown)
        if len(shown) > _WIDEST:
            rank = -p if best is None else scores
            shown = sorted(sorted(shown, key=lambda way: (way != best, rank[way]))[:_FEW])
        if len(twigs) + len(shown) <= OUTLINE_BRANCHES:
            hidden[index] -= len(shown)
            for way in shown:
                twigs[index].children.append(len(twigs))
                label, child = node.branches[way].label, solved.vertices[at].children[way]
                chance = float(p[way]) if best is None else None
                add(label, child, before + loss[way], scores[way], chance, way == best)
    values = solved.values([twig.score for twig in twigs])
    branches: dict[int, Branch] = {}
    for index, (label, at, _, chance, chosen, children) in reversed(list(enumerate(twigs))):
        end = solved.vertices[at].node if at >= 0 else None
        branches[index] = Branch(
            label,
            _KINDS.get(end.kind, "end") if end else "end",
            end.name if end else None,
            values[index],
            chance,
            chosen,
            [branches[child] for child in children],
            hidden.get(index, 0),
        )
    return branches[0]
