"""What a tree or a diagram offers to the methods that integrate over its continuous nodes."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Place
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.continuous.breakpoints import Breakpoints, Use
from bayesdec_cli.policy.continuous.discretise import Mesh


class Trial(NamedTuple):
    """What one mesh gave: the options' `losses` [option, case], and the work done, in `cells`.

    `scale` [case] is the mean absolute amount. `unmet` marks, for a formula, the cases in which a
    condition in it was the same at every point.
    """

    losses: Array
    scale: Array
    cells: int
    attitude: Attitude
    unmet: Mapping[str, Array]


def measured(attitude: Attitude, losses: Array, scores: Array, sizes: Array, cells: int) -> Trial:
    """From the options' certain `losses`, and their `scores` and `sizes` as the fold has them."""
    if not attitude.additive:
        # A utility's size is mostly its arbitrary origin, so it only keeps the scale from zero.
        sizes = 1e4 * (attitude.certain(scores + 1e-6 * sizes) - losses)
    return Trial(losses, np.maximum(sizes, np.abs(losses)).max(axis=0), cells, attitude, {})


class Integrand(NamedTuple):
    """A problem, with what is given, as a function of the parameters' values and a mesh.

    `trial` solves it, and `uses` only evaluates its formulas. At most `crowd` nodes meet in one
    table. `lattice` has a mean shift of zero for each dimension that could share it.
    """

    trial: Callable[[Values, Mesh], Trial]
    uses: Callable[[Values, Mesh], Iterable[Use]]
    breakpoints: Breakpoints
    crowd: int
    lattice: Mesh
    place: Place
