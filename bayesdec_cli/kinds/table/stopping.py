"""The policy for one repeated test with two outcomes, as a stopping boundary (Wald, 1947)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.table.evidence_lattice import Histories, Lattice
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.model.result import HIDDEN, Part

# Fewer rows than this read well enough as they are.
_LONG = 12
# So few results need no boundary.
_SHORT = 2
# Tallies that a boundary may be drawn in, as weights of the two outcomes' counts.
TALLIES = {"lead": (1, -1), "first": (1, 0), "second": (0, 1)}


@dataclass
class Band:
    """After `uses` results, with the tally in `tally`, choose this; both ends are included."""

    uses: tuple[int, int]
    tally: tuple[int, int]
    choose: str


@dataclass
class Boundary:
    """`tally` is the first of `outcomes` less the second (`lead`), or the count of one of them."""

    experiment: str
    outcomes: tuple[str, ...]
    tally: str
    bands: list[Band]


@dataclass
class Stopping(Part):
    shows_policy = True

    boundary: Boundary
    # Every reachable decision: uses, the count of the first outcome, and the choice.
    points: list[tuple[int, int, str]] = field(metadata=HIDDEN, repr=False)


def stopping(
    table: DecisionTable,
    levels: Lattice | Histories,
    visits: Sequence[tuple[Array, Array]],
    seen: Sequence[tuple[int, str]] = (),
) -> Stopping | None:
    """The boundary in whichever tally says it in fewest bands, where the policy is such a test.

    `visits` has the nodes that it reaches at each level, and its choices there: the actions, and
    then the experiments. `seen` are the results before the first level.
    """
    if len(levels.sizes) <= _SHORT + 1 or isinstance(levels, Histories):
        return None
    made, actions = np.concatenate([choices for _, choices in visits]), len(table.actions)
    used = np.bincount(made)[actions:].nonzero()[0].tolist()
    if len(used) != 1 or len(made) < _LONG:
        return None
    experiment = table.experiments[used[0]]
    if len(experiment.outcomes) != 2 or experiment.ranges:
        return None
    offset = sum(len(other.outcomes) for other in table.experiments[: used[0]])
    cells = sum(len(other.outcomes) for other in table.experiments)
    before = [outcome for at, outcome in seen if at == used[0]]
    is_first = (np.arange(cells) == offset)[:, None]
    firsts = levels.sums(is_first, np.array([before.count(experiment.outcomes[0])]))
    names = [*table.actions, *(one.name for one in table.experiments)]
    points = [
        (len(before) + depth, int(first), names[choice])
        for depth, (nodes, choices) in enumerate(visits)
        for first, choice in zip(firsts(depth)[nodes, 0].tolist(), choices.tolist(), strict=True)
    ]
    drawn = {name: _bands(points, *weights) for name, weights in TALLIES.items()}
    tally = min(drawn, key=lambda name: len(drawn[name]))
    return Stopping(Boundary(experiment.name, experiment.outcomes.all, tally, drawn[tally]), points)


def _bands(points: list[tuple[int, int, str]], first: int, second: int) -> list[Band]:
    """Joins successive numbers of uses for as long as each tally keeps its choice."""
    spans: list[tuple[list[int], dict[int, str]]] = []
    for uses, level in groupby(points, key=lambda point: point[0]):
        choices = {first * k + second * (uses - k): choice for _, k, choice in level}
        if not spans or any(spans[-1][1].get(at, c) != c for at, c in choices.items()):
            spans.append(([], {}))
        spans[-1][0].append(uses)
        spans[-1][1].update(choices)
    bands = []
    for span, choices in spans:
        for choice, run in groupby(sorted(choices), key=choices.__getitem__):
            tallies = list(run)
            bands.append(Band((span[0], span[-1]), (tallies[0], tallies[-1]), choice))
    return bands
