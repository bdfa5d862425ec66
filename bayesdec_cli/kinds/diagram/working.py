"""The working of `solve --explain` for a diagram: the elimination once more, step by step.

A step touches only the amounts that depend on its variable. The others pass through unchanged,
and the last step adds them all.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.diagram.elimination import Elimination, OptimalPolicy, as_options, possible
from bayesdec_cli.kinds.diagram.factors import (
    Network,
    Scope,
    split,
    stretched,
    summed,
    union,
)
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.working import Line, Operation, Operations

# A step with more cells than this, or after so many steps, is only named.
_MOST_CELLS, _MOST_STEPS = 100_000, 200


def working(optimum: OptimalPolicy, attitude: Attitude, rows: int | None) -> Operations:
    """Under limited memory no order of steps finds the policy, so it is given, and valued."""
    network, limited = optimum.network, optimum.network.problem.limited
    if limited:
        network = network.following(optimum.policy)
    steps = _Recorded(network, attitude, rows)
    opening = network.opening_scope
    steps.decide(Chooser(), opening)
    _, scores = steps.table(opening)
    steps.run()
    values = steps.amounts(as_options(scores).array[:, 0])
    choice = int(optimum.choice.item()) if opening else 0
    names = steps.states(opening[0]) if opening else []
    line = Line(
        "",
        dict(zip(names, values, strict=False)),
        None,
        names[choice] if names else None,
        values[choice],
    )
    remark = "All the amounts are now added up."
    if limited:
        remark += " Recall is limited, so the policy was found by search, and these steps value it."
    last = Operation("decision" if opening else "total", steps.name(*opening), [line], 0, remark)
    return Operations([*steps.found, last])


class _Recorded(Elimination):
    """After each step of its own, it plans one that writes that down."""

    def __init__(self, network: Network, attitude: Attitude, rows: int | None) -> None:
        super().__init__(network, attitude, record=True)
        self.found: list[Operation] = []
        self._rows = rows

    def name(self, *variables: int) -> str | None:
        nodes = self.network.problem.nodes
        return (
            listing(nodes[v].name if v < len(nodes) else "the total so far" for v in variables)
            or None
        )

    def states(self, variable: int) -> Sequence[str]:
        problem = self.network.problem
        if variable in self.network.totals:
            return [f"{problem.sign * x + 0.0:.6g}" for x in self.network.totals[variable][:, 0]]
        return list(problem.nodes[variable].states or ())

    def amounts(self, scores: Array) -> list[float]:
        return self.attitude.amounts(scores, self.network.problem.sign)

    def _sum_out(self, variable: int) -> None:
        chances, losses = split(list(self._pool.having[variable]))
        super()._sum_out(variable)
        conditional, name = self.removals.pop().factor, self.name(variable)
        others = self.name(*sorted({head for f in chances for head in f.heads} - {variable}))
        if others:
            remark = f"The joint probabilities add up to those of {others}"
            remark += ", up to a constant." if self.network.known else "."
            self._note(
                Operation("marginal", name, [], remark=remark),
                variable,
                union(chances),
                lambda axes: [self._product(chances, axes)],
            )
        if losses:
            bayes = others and f"Its probabilities given {others} are by Bayes' rule."
            self._note(
                Operation("chance", name, [], remark=bayes),
                variable,
                union([*chances, *losses]),
                lambda axes: [conditional.over(axes), summed(losses, axes).array],
            )

    def _choose(self, decision: int, chooser: Chooser, seen: Sequence[int]) -> None:
        losses = list(self._pool.having[decision])
        super()._choose(decision, chooser, seen)
        choice = self.removals.pop().factor
        self._note(
            Operation("decision", self.name(decision), []),
            decision,
            set(choice.scope),
            lambda axes: [choice.over(axes), summed(losses, axes).array],
        )

    def _note(
        self,
        operation: Operation,
        variable: int,
        others: set[int],
        tables: Callable[[Scope], list[Array]],
    ) -> None:
        """Plan a line for each state of the `others` that can occur, from the step's `tables`."""
        network = self.network
        scope = network.scope(others - {variable})[::-1]
        axes = (*scope, variable)

        def write() -> None:
            self.found.append(operation)
            labels, operation.more = [*map(self.states, scope)], network.cells(scope)
            if (
                network.cells(axes) > _MOST_CELLS
                or len(self.found) > _MOST_STEPS
                or not all(labels)
            ):
                return
            arrays = [stretched(table, network.shape(axes))[..., 0] for table in tables(axes)]
            occur = np.argwhere(possible(network, scope)[..., 0]).tolist() if scope else [[]]
            shown = occur[: self._rows]
            operation.more = len(occur) - len(shown)
            for at in shown:
                line = self._line(operation.kind, variable, *(array[tuple(at)] for array in arrays))
                known = zip(scope, labels, at, strict=True)
                line.when = ", ".join(f"{self.name(v)} = {names[x]}" for v, names, x in known)
                operation.lines.append(line)

        self._steps.append(write)

    def _line(self, kind: str, variable: int, first: Array, scores: Array | None = None) -> Line:
        """`first` is the variable's weights, or its probabilities, or the choice among `scores`."""
        names = self.states(variable)
        if scores is None:
            return Line(
                "", dict(zip(names, first.tolist(), strict=False)), None, None, float(first.sum())
            )
        kept = np.flatnonzero(np.isfinite(scores) if kind == "decision" else first).tolist()
        values = dict(
            zip([names[x] for x in kept if names], self.amounts(scores[kept]), strict=False)
        )
        if kind == "decision":
            taken = names[first[0]]
            return Line("", values, None, taken, values.get(taken, np.nan))
        (mean,) = self.amounts(self.attitude.mean(first[kept, None], scores[kept, None]))
        return Line("", values, first[kept].tolist() if values else None, None, mean)
