"""The fold-back of a diagram, for a whole batch of parameter values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.diagram.elimination import Elimination, Removal
from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.diagram.scores import scored
from bayesdec_cli.decide.diagram.situation import situation_of
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.diagram import Diagram
from bayesdec_cli.model.expression import names_of

if TYPE_CHECKING:
    from bayesdec_cli.decide.continuous import Trial

# What is seen may teach about an uncertain probability, though it is not otherwise requisite.
# A policy for a whole batch can use that, where it has at most this many histories to tell apart.
_MOST_HISTORIES = 64
# A large batch makes do with fewer points, to keep within about this many cells.
_BATCH_CELLS = 2**24
_FEWEST_POINTS = 256


class Solved(NamedTuple):
    """`options` are the scores [option, batch] of the opening decision, or of one option if none.

    `network` is the one with scores for losses. `top` has the weights and scores of the variables
    that were asked for, and `cells` measures the work. A policy that is not `exact` may be only a
    local optimum.
    """

    network: Network
    options: Factor
    choice: Array
    policy: dict[int, Factor]
    removals: list[Removal]
    cells: int
    top: tuple[Factor, Factor] | None = None
    exact: bool = True

    @property
    def score(self) -> Array:
        return pick(self.choice, self.options.array)


def optimise(
    network: Network,
    attitude: Attitude,
    chooser: Chooser,
    *,
    record: bool = False,
    top: Sequence[int] = (),
    learning: bool = False,
) -> Solved:
    """Take every decision through `chooser`; `top` must be the first variables in time.

    When `learning`, the policy has the shape that serves every value of the parameters.
    """
    network = scored(network, attitude, learning)
    if network.problem.limited and network.decisions:
        from bayesdec_cli.decide.diagram.limited import optimise_limited

        return optimise_limited(network, attitude, chooser, record)
    most_seen = _MOST_HISTORIES if learning and _has_uncertain_chances(network.problem) else 0
    elimination = Elimination(network, attitude, record)
    tables = None
    if top:
        elimination.decide(chooser, top, most_seen)
        tables = elimination.table(top)
    opening = [] if network.opening is None else [network.opening]
    elimination.decide(chooser, opening, most_seen)
    _, options = elimination.table(opening)
    elimination.decide(chooser)
    elimination.run()
    policy = elimination.policy
    choice = policy[opening[0]].array.astype(int) if opening else np.zeros(1, dtype=int)
    return Solved(
        network, as_options(options), choice, policy, elimination.removals, elimination.work, tables
    )


def as_options(scores: Factor) -> Factor:
    """With an axis of options, also where no decision comes first."""
    return (
        scores if scores.scope else Factor((), scores.array[None], [e[None] for e in scores.extras])
    )


def trial_of(solved: Solved, attitude: Attitude) -> "Trial":
    from bayesdec_cli.decide.continuous import Trial

    answers = attitude.certain(solved.options.array)[:, 0]
    sizes = solved.options.extras[0]
    if not attitude.additive:
        # The sizes are utilities, whose rounding matters as far as it moves a certain equivalent.
        sizes = (attitude.certain(solved.options.array + 1e-6 * sizes)[:, 0] - answers) / 1e-6
    return Trial(answers, float(max(sizes.max(), np.abs(answers).max())), solved.cells)


def fold(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    batch = batch_size(fixed)
    situation = situation_of(problem, fixed, given, batch_count(problem, given, batch), chooser)
    network, attitude = situation.network, situation.attitude
    solved = optimise(network, attitude, chooser, learning=True)
    states = None if network.opening is None else problem.nodes[network.opening].states
    options = states.all if states else ("",)
    losses, *amounts = [
        np.broadcast_to(array, (len(options), batch))
        for array in (attitude.certain(solved.options.array), *solved.options.extras[1:])
    ]
    choice = np.broadcast_to(solved.choice, batch)
    cost, effect = amounts or (None, None)
    folded = Folded(options, losses, choice, pick(choice, losses), cost, effect)
    if situation.log_evidence is None:
        return folded
    return folded._replace(log_evidence=np.broadcast_to(situation.log_evidence, batch))


def batch_count(problem: Diagram, given: Given, batch: int) -> int:
    """The points for each distribution in a fold; always the same where a decision sees one."""
    distributed = [at for at, node in enumerate(problem.nodes) if node.distributed]
    if not distributed:
        return 0
    count, cells = _rough_counts(problem, given)
    if problem.stages.keys().isdisjoint(distributed):
        return max([min(cells), *(n for n in cells if cells[n] * batch <= _BATCH_CELLS)])
    return count


@lru_cache(maxsize=8)
def _rough_counts(problem: Diagram, given: Given) -> tuple[int, dict[int, int]]:
    """A count at which the base case has settled, and the cells of each usable one up to it."""
    from bayesdec_cli.decide.continuous import refine

    cells = {}

    def trial(count: int) -> "Trial":
        situation = situation_of(problem, {}, given, count, Chooser())
        solved = optimise(situation.network, situation.attitude, Chooser())
        cells[count] = solved.cells
        return trial_of(solved, situation.attitude)

    count = refine(trial, problem.place, rough=True).count
    return count, {n: size for n, size in cells.items() if min(_FEWEST_POINTS, count) <= n <= count}


def _has_uncertain_chances(problem: Diagram) -> bool:
    return any(
        entry.cell.names if node.distributed else names_of(*entry.cell.cells)
        for node in problem.nodes
        if node.kind == "chance"
        for entries in node.entries.values()
        for entry in entries
    )
