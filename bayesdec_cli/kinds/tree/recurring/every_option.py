"""The paths of a recurring tree with every option left open, which `subject_to` searches."""

from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.kinds.tree.recurring.forward import SCALE, VERTEX, Forward
from bayesdec_cli.policy.paths import Question, Rows, at_rows, hashed, together


class EveryOption(Forward):
    def run(self) -> None:
        tree, walk, rows = self.bound.dynamics.tree, self.walk, self._first_rows()
        if self.folded.flows.layers.core or tree.continuous:
            raise ProblemError(
                "'subject_to' does not apply where subtrees recur without end, or through "
                "continuous nodes: a bound ties together the choices of all the paths",
                tree.place,
                "count the steps in a 'with' value and stop with 'when', and list the outcomes",
            )
        if walk.merges and self.bound.cases > 1:
            raise LimitError("the tree has too many histories to learn about its parameters")
        self._first = True
        while rows.size:
            rows = together([self._onward(at, own) for at, own in self._at_nodes(rows)])
            if (done := rows.state[VERTEX] < 0).any():
                walk.end(rows.take(done))
            rows = rows.take(~done).merged()
            self._first = False

    def _branches(self, at: int, rows: Rows) -> tuple[Rows, Array]:
        walk, node, p = self.walk, self.folded.nodes[at], self.folded.branches[at].p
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
        node = self.folded.nodes[at]
        if not node.distribution:
            return node.name, labels[index]
        row, branch = np.divmod([index], len(self.folded.branches[at].p))
        return node.name, f"{at_rows(self.bound.drawn(at), branch, row, 0 * row).item():.12g}"
