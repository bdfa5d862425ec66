"""A recurring tree as a process for `measures`, and with every option open for `subject_to`."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.kinds.tree.paths import TreePaths
from bayesdec_cli.kinds.tree.recurring.forward import SCALE, VERTEX, ForwardWalk
from bayesdec_cli.kinds.tree.recurring.model import RecurringModel
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.model import SEED
from bayesdec_cli.policy.paths import ROOM, Question, Rows, Walk, at_rows, hashed, together

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh


class RecurringPaths(TreePaths):
    @cached_property
    def _model(self) -> RecurringModel:
        return RecurringModel(self.problem, self.given)

    def meshes(self, solved: "Mesh | None", policy: Policy | None) -> Sequence["Mesh | None"]:
        return [None]

    def run(
        self, walk: Walk, fixed: Values | None, mesh: "Mesh | None", chooser: Chooser | None
    ) -> Array | None:
        """With less room, continuous nodes get fewer points, which tells the error of those."""
        if chooser is None:
            solved = self._model.fold_back(fixed or {}, Chooser())
            EveryOptionWalk(solved, walk, SEED).run()
            return solved.numbers.start.log_evidence if self.given else None
        coarser = ROOM // walk.room if self.problem.continuous and not chooser.follows else 1
        solved = self._model.fold_back(fixed or {}, chooser, coarser)
        ForwardWalk(solved, walk, SEED).run()
        walk.exact &= not self.problem.continuous
        return solved.numbers.start.log_evidence if self.given else None


class EveryOptionWalk(ForwardWalk):
    """Follows every option, to build the sequence form (see `policy.constrained`)."""

    def run(self) -> None:
        tree, walk, rows = self.numbers.dynamics.tree, self.walk, self._first_rows()
        if self.solved.graph.cycle or tree.continuous:
            raise ProblemError(
                "'subject_to' does not apply where subtrees recur without end, or through "
                "continuous nodes: a bound ties together the choices of all the paths",
                tree.place,
                "count the steps in a 'with' value and stop with 'when', and list the outcomes",
            )
        if walk.merges and self.numbers.cases > 1:
            raise LimitError("the tree has too many histories to learn about its parameters")
        self._first = True
        while rows.size:
            rows = together([self._onward(at, own) for at, own in self._at_nodes(rows)])
            if (done := rows.state[VERTEX] < 0).any():
                walk.end(rows.take(done))
            rows = rows.take(~done).merged()
            self._first = False

    def _branches(self, at: int, rows: Rows) -> tuple[Rows, Array]:
        walk, node, p = self.walk, self.solved.nodes[at], self.solved.branches[at].p
        labels = [edge.label for edge in node.branches]
        if node.kind == "decision":
            same = None
            if walk.merges:
                known = (rows.state[key] for key in (VERTEX, SCALE, *sorted(walk.remembered)))
                same = hashed(known, rows.size)
            offered = at_rows(p, *self._places(at, rows)) > 0
            return walk.decide(
                rows, Question(lambda _: (node.name, labels), offered, self._first, same)
            )
        rows = walk.make_room(rows, len(p))
        rows, branch = rows.branch(at_rows(p, *self._places(at, rows)))
        if node.distribution or node.kind == "chance":
            index = self._places(at, rows)[0] * len(p) + branch if node.distribution else branch
            walk.observe(rows, partial(self._label, at, labels), index, apart=not walk.merges)
        return rows, branch

    def _label(self, at: int, labels: list[str], index: int) -> tuple[str, str]:
        node = self.solved.nodes[at]
        if not node.distribution:
            return node.name, labels[index]
        row, branch = np.divmod([index], len(self.solved.branches[at].p))
        return node.name, f"{at_rows(self.numbers.drawn(at), branch, row, 0 * row).item():.12g}"
