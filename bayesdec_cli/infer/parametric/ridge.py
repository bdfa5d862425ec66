"""Coordinates for nested quadrature that follow the ridge through a posterior's main peak."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.infer.joint import Axis, Joint
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.infer.newton import Peak, lower_root
from bayesdec_cli.infer.parametric.space import Space
from bayesdec_cli.model.arrays import Array, Value, Values

FAR = 60.0


def along_ridge(
    space: Space, peaks: Sequence[Peak], first: int, spend: Callable[[int], None] | None = None
) -> Joint:
    """The first coordinate is the position of that unknown, whose panels are still to be put in.

    Each later one is the asinh of a gap from the ridge. `spend` is told of each batch of points.
    """
    order = [first, *(at for at in range(len(space.names)) if at != first)]
    roots = [lower_root(peak.root[order]) for peak in peaks]
    widths = [np.minimum(np.diag(root), 2.0) for root in roots]
    centre, shear, units = peaks[0].centre[order], roots[0] / np.diag(roots[0]), 3 * widths[0]
    marks = [np.full(len(order), side * FAR) for side in (-1, 1)]
    for peak, width in zip(peaks, widths, strict=True):
        gap = np.linalg.solve(shear, peak.centre[order] - centre)
        marks += [gap + step * width for step in (-6, 0, 6)]
    axes = [Axis(distinct(own)) for own in np.arcsinh(marks / units).T]

    def point(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        if spend:
            spend(coordinates[-1].size)
        gaps, t = [coordinates[0] - centre[0]], [coordinates[0]] * len(order)
        stretch: Value = 1.0
        for at, z in enumerate(coordinates[1:], 1):
            # Far from the peak its ridge says nothing, and must not lead out of reach.
            ridge = np.clip(sum(shear[at, k] * gaps[k] for k in range(at)), -FAR / 3, FAR / 3)
            gaps.append(units[at] * np.sinh(z))
            t[order[at]] = centre[at] + ridge + gaps[at]
            stretch = stretch * np.hypot(units[at], gaps[at])
        values, logs = space.at(t)
        return values, logs + np.log(stretch)

    return Joint(axes, point, peaks[0].log_mass)
