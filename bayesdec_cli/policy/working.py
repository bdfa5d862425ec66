"""The working of `solve --explain` for a tree or a diagram, as steps from the last node back.

Each step averages out a chance node, or takes the best option of a decision (Raiffa, 1968,
chapter 2). It does so for each state of what is known there, and the last step gives the answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from bayesdec_cli.model.result import OPTIONAL, Part
from bayesdec_cli.policy.solution import Branch, Solution


@dataclass
class Line:
    """The `values` of a node's outcomes, with their `probabilities`; or those of its options.

    They are empty where they are too many to list.
    """

    when: str
    values: dict[str, float]
    probabilities: list[float] | None = field(metadata=OPTIONAL)
    choose: str | None = field(metadata=OPTIONAL)
    value: float


@dataclass
class Operation:
    """`more` counts the lines that are left out. Those of a `marginal` are of probabilities."""

    kind: Literal["chance", "decision", "marginal", "total"]
    node: str | None
    lines: list[Line]
    more: int = 0
    remark: str | None = field(default=None, metadata=OPTIONAL)


@dataclass
class Operations(Part):
    working: list[Operation]


def with_fold_back(solution: Solution) -> Solution:
    """With the working of its outline: each node after those that follow it."""
    working = [] if solution.outline is None else [*_folded(solution.outline, ())]
    return replace(solution, parts=(*solution.parts, Operations(working)))


def _folded(branch: Branch, path: tuple[str, ...]) -> Iterator[Operation]:
    if branch.kind == "end":
        return
    for child in branch.children:
        yield from _folded(child, (*path, child.label))
    chances = [child.probability for child in branch.children if child.probability is not None]
    listed = not branch.more and (branch.kind == "decision" or len(chances) == len(branch.children))
    values = {child.label: child.value for child in branch.children if listed}
    choice = next((child.label for child in branch.children if child.chosen), None)
    line = Line(
        " > ".join(path), values, chances if listed and chances else None, choice, branch.value
    )
    yield Operation(branch.kind, branch.name, [line])
