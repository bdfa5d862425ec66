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
    Factor,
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

# A step with more cells than this is only named.
_MOST_CELLS = 100_000
_MOST_STEPS = 200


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
        conditional, heads = self.removals.pop().factor, {h for f in chances for h in f.heads}
        scope = self.network.scope(union([*chances, *losses]) - {variable})

        def marginal(axes: Scope) -> Callable[[tuple[int, ...]], Line | None]:
            joint = stretched(self._product(chances, axes), self.network.shape(axes))[..., 0]

            def line(at: tuple[int, ...]) -> Line:
                terms = joint[:, *at].tolist()
                return Line(
                    "",
                    dict(zip(self.states(variable), terms, strict=False)),
                    None,
                    None,
                    sum(terms),
                )

            return line

        def mean(axes: Scope) -> Callable[[tuple[int, ...]], Line | None]:
            shape = self.network.shape(axes)
            p, scores = (
                stretched(x, shape) for x in (conditional.over(axes), summed(losses, axes).array)
            )

            def line(at: tuple[int, ...]) -> Line | None:
                if not len(seen := p[:, *at, 0].nonzero()[0]):
                    return None
                weights, own, names = p[seen, *at], scores[seen, *at], self.states(variable)
                values = (
                    dict(zip([names[x] for x in seen], self.amounts(own[:, 0]), strict=True))
                    if names
                    else {}
                )
                (value,) = self.amounts(self.attitude.mean(weights, own))
                return Line("", values, weights[:, 0].tolist() if values else None, None, value)

            return line

        if others := sorted(heads - {variable}):
            inside = self.network.scope(union(chances) - {variable})
            remark = f"The joint probabilities add up to those of {self.name(*others)}."
            if self.network.known:
                remark = f"The weights add up to those of {self.name(*others)}, in proportion."
            self._note(
                Operation("marginal", self.name(variable), [], 0, remark),
                variable,
                inside,
                marginal,
            )
        if losses:
            remark = (
                f"Its probabilities given {self.name(*others)} are by Bayes' rule."
                if others
                else None
            )
            self._note(
                Operation("chance", self.name(variable), [], 0, remark), variable, scope, mean
            )

    def _choose(self, decision: int, chooser: Chooser, seen: Sequence[int]) -> None:
        losses = list(self._pool.having[decision])
        super()._choose(decision, chooser, seen)
        choice: Factor = self.removals.pop().factor

        def best(axes: Scope) -> Callable[[tuple[int, ...]], Line | None]:
            scores, names = (
                stretched(summed(losses, axes).array, self.network.shape(axes)),
                self.states(decision),
            )

            made = stretched(choice.over(axes[1:]), self.network.shape(axes[1:]))

            def line(at: tuple[int, ...]) -> Line | None:
                (offered,) = np.isfinite(scores[:, *at, 0]).nonzero()
                if (taken := int(made[*at, 0])) not in offered:
                    return None
                values = dict(
                    zip(
                        [names[x] for x in offered],
                        self.amounts(scores[offered, *at, 0]),
                        strict=True,
                    )
                )
                return Line("", values, None, names[taken], values[names[taken]])

            return line

        self._note(Operation("decision", self.name(decision), []), decision, choice.scope, best)

    def _note(
        self,
        operation: Operation,
        variable: int,
        scope: Scope,
        lines: Callable[[Scope], Callable[[tuple[int, ...]], Line | None]],
    ) -> None:
        """For the step's axes, `lines` gives what writes the line of each state of `scope`."""
        scope = scope[::-1]

        def write() -> None:
            self.found.append(operation)
            labels, operation.more = [*map(self.states, scope)], self.network.cells(scope)
            small = self.network.cells((variable, *scope)) <= _MOST_CELLS
            if not (small and all(labels) and len(self.found) <= _MOST_STEPS):
                return
            line_at = lines((variable, *scope))
            occur = np.argwhere(possible(self.network, scope)[..., 0]).tolist() if scope else [[]]
            operation.more = len(occur[self._rows or len(occur) :])
            for at in map(tuple, occur[: self._rows]):
                if line := line_at(at):
                    known = zip(scope, labels, at, strict=True)
                    line.when = ", ".join(f"{self.name(v)} = {names[x]}" for v, names, x in known)
                    operation.lines.append(line)

        self._steps.append(write)
