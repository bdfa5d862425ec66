"""The rows of a tree's policy, found one at a time: shared subtrees may have countless paths."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.solution import Step, check_rows
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.arrays import Array

Ranges = dict[str, list[float | None]]


class Past(NamedTuple):
    """A step of a path, and the one before it."""

    earlier: "Past | None"
    name: str
    label: str
    chosen: bool


class Path(NamedTuple):
    """`share` says how the path's `probability` is spread over the points of the `draws`.

    Those are the vertices of the continuous nodes that still matter, the latest first.
    """

    at: int
    probability: float
    share: Array
    before: Array
    past: Past | None = None
    ranges: Ranges | None = None
    draws: tuple[int, ...] = ()
    vague: bool = False


class Choice(NamedTuple):
    """`score` is of the whole path."""

    path: Path
    option: int
    score: float


def history(past: Past | None) -> list[Past]:
    found = []
    while past:
        found.append(past)
        past = past.earlier
    return found[::-1]


class Walk:
    def __init__(self, solved: Solved) -> None:
        self.solved = solved
        self._barren: set[int] = set()

    def steps(self, whole: bool) -> Iterator[Step]:
        if whole:
            check_rows(self.least_rows(), self.solved.tree)
        choices = self.choices()
        while some := list(islice(choices, 4096 if whole else 101)):
            values = self.solved.values([choice.score for choice in some])
            yield from map(self.step, some, values)

    def step(self, choice: Choice, value: float) -> Step:
        path = choice.path
        node = self.solved.vertices[path.at].node
        given: dict[str, str | dict[str, int]] = {}
        uses: Counter[str] = Counter()
        for _, name, label, _ in history(path.past):
            uses[name] += 1
            given[name if uses[name] == 1 else f"{name} ({uses[name]})"] = label
        return Step(
            node=node.name,
            given=given,
            ranges=path.ranges,
            choose=node.branches[choice.option].label,
            probability=path.probability,
            value=value,
            vague=path.vague,
        )

    def least_rows(self) -> int:
        """The paths to decisions, counted without walking them, as far as any continuous node."""
        solved = self.solved
        paths = {solved.folding.top: 1}
        rows = 0
        for at in range(solved.folding.top, -1, -1):
            node, context, _, children, decides = solved.vertices[at]
            if at in paths and decides and not context.depth and not node.distribution:
                if node.kind == "decision":
                    rows += paths[at]
                    taken = [solved.choice(at).item()]
                else:
                    taken = np.flatnonzero(solved.numbers(at)[0]).tolist()
                for branch in taken:
                    paths[children[branch]] = paths.get(children[branch], 0) + paths[at]
        return rows

    def choices(self) -> Iterator[Choice]:
        """First decisions first, then those after one other, and so on."""
        solved = self.solved
        path = Path(solved.graph.root, 1.0, np.ones(1), np.zeros(1))
        for at, branch in solved.folding.position.path:
            path = self.along(path, branch)
            if (node := solved.vertices[at].node).distribution:
                value = f"{solved.bound.pinned[node.name]:.15g}"
                path = path._replace(past=Past(path.past, node.name, value, False))
        queue = deque([path])
        while queue:
            for path in self.next_decisions(queue.popleft()):
                scores = solved.scores(path.at)
                for option, part in self.parts(path):
                    score = solved.whole(part.before, scores[option])
                    if part.draws:
                        score = solved.average(part.share, score, len(part.draws))
                    yield Choice(part, option, score.item())
                    if self.leads_on(part.at, option):
                        queue.append(self.along(part, option))

    def leads_on(self, at: int, branch: int) -> bool:
        child = self.solved.vertices[at].children[branch]
        return child >= 0 and self.solved.vertices[child].decides and child not in self._barren

    def next_decisions(self, start: Path) -> Iterator[Path]:
        """Depth first through chance, remembering where no decision can be reached."""
        found = 0
        stack = [(-1, 0, iter([start] if start.at >= 0 else []))]
        while stack:
            at, found_before, paths = stack[-1]
            path = next(paths, None)
            if path is None:
                stack.pop()
                if at >= 0 and found == found_before and not self.solved.vertices[at].context.depth:
                    self._barren.add(at)
            elif self.solved.vertices[path.at].node.kind == "decision":
                found += 1
                yield path
            else:
                stack.append((path.at, found, self.outcomes(path)))

    def outcomes(self, path: Path) -> Iterator[Path]:
        p = self.solved.numbers(path.at)[0]
        for branch in range(len(p)):
            if self.leads_on(path.at, branch) and (p[branch] * path.share).any():
                yield self.along(path, branch)

    def along(self, path: Path, branch: int) -> Path:
        solved = self.solved
        node, _, _, children, _ = solved.vertices[path.at]
        p, loss = solved.numbers(path.at)
        share, before = path.share * p[branch], path.before + loss[branch]
        chance = float(share.sum())
        past, draws = path.past, path.draws
        if node.kind in ("decision", "chance"):
            past = Past(past, node.name, node.branches[branch].label, node.kind == "decision")
        elif node.distribution:
            draws = (path.at, *draws)
        child = children[branch]
        if child >= 0 and (dropped := len(draws) - solved.vertices[child].context.depth):
            before = solved.average(share, before * solved.attitude.additive, dropped)
            share, draws = share.sum(tuple(range(dropped))), draws[dropped:]
        reach = path.probability * chance
        return Path(child, reach, share / chance, before, past, path.ranges, draws, path.vague)

    def parts(self, path: Path) -> Iterator[tuple[int, Path]]:
        """Each option that is taken at a decision, with the part of the path that takes it."""
        choice = self.solved.choice(path.at)
        if choice.size == 1:
            yield choice.item(), path
            return
        from bayesdec_cli.decide.tree.thresholds import regions

        for option, inside, ranges, vague in regions(self.solved, path.at, path.share, path.draws):
            share = path.share * inside
            if (chance := float(share.sum())) > 0:
                yield (
                    option,
                    path._replace(
                        probability=path.probability * chance,
                        share=share / chance,
                        ranges=_narrowed(path.ranges or {}, ranges) or None,
                        vague=path.vague or vague,
                    ),
                )


def _narrowed(known: Ranges, more: Ranges) -> Ranges:
    found = dict(known)
    for name, ends in more.items():
        lows, highs = (
            [end for end in pair if end is not None]
            for pair in zip(ends, known.get(name, ends), strict=True)
        )
        found[name] = [max(lows, default=None), min(highs, default=None)]
    return found
