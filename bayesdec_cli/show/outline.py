"""A folded-back tree as indented rows, cut to the branches that matter most."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from bayesdec_cli.policy.solution import Branch
from bayesdec_cli.show.document import Outline
from bayesdec_cli.show.words import probability

_SHAPES = {"decision": "□", "chance": "○", "end": "→"}


class Row(NamedTuple):
    """`lead` goes before the text, and `continuation` before any more lines of it."""

    lead: str
    continuation: str
    text: str
    value: float | str
    chosen: bool


def pruned(root: Branch, most: int | None, deepest: int) -> Branch:
    """About `most` branches: the policy's own first, breadth first, then the options not taken."""
    opened: dict[int, int] = {}
    count = 0
    waiting = deque([(root, 0)]), deque[tuple[Branch, int]]()
    for off_policy, queue in enumerate(waiting):
        while queue:
            branch, depth = queue.popleft()
            children = branch.children[:most]
            if depth >= deepest or (depth and most and count + len(children) > most):
                continue
            opened[id(branch)] = len(children)
            count += len(children)
            for child in children:
                aside = off_policy or (branch.kind == "decision" and not child.chosen)
                waiting[aside].append((child, depth + 1))

    def copy(branch: Branch, depth: int) -> Branch:
        kept = opened.get(id(branch), 0) if depth < deepest else 0
        return branch._replace(
            children=[copy(child, depth + 1) for child in branch.children[:kept]],
            more=branch.more + len(branch.children) - kept,
        )

    return copy(root, 0)


def caption(branch: Branch) -> str:
    """The branch's option, or its outcome with the probability."""
    if branch.probability is None:
        return branch.label
    return f"{branch.label} ({probability(branch.probability)})"


def outline_rows(outline: Outline, deepest: int) -> Iterator[Row]:
    def rows(branch: Branch, lead: str, below: str, followed: bool) -> Iterator[Row]:
        name = branch.name or (
            "" if lead else "decision" if branch.kind == "decision" else "chance"
        )
        node = f"{_SHAPES[branch.kind]} {name}".strip() if name or branch.kind != "end" else ""
        closed = " ..." if branch.kind != "end" and not branch.children else ""
        text = f"{'* ' if branch.chosen else ''}{caption(branch)} {node}".strip() + closed
        stem = "│ " if branch.children else "  "
        yield Row(lead, below + stem, text, branch.value, branch.chosen and followed)
        for at, child in enumerate(branch.children, 1):
            last = at == len(branch.children) and not branch.more
            taken = followed and (child.chosen or branch.kind != "decision")
            fork, trunk = ("└─ ", "   ") if last else ("├─ ", "│  ")
            yield from rows(child, below + fork, below + trunk, taken)
        if branch.more and branch.children:
            yield Row(below + "└─ ", below, f"and {branch.more:,} more", "", False)

    return rows(pruned(outline.root, outline.rows, deepest), "", "", True)
