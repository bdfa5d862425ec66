"""The set Γ of robust analysis: a box of ranges, times a simplex of priors.

Points are columns [coordinate, point] of unit coordinates: a share of each range, then a
probability for each state. An affine function of them is a row of its constant and its slopes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.analyses.nonlinearity import BESIDE, NonlinearFormulas
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.ranges import Span, dependent_ranges, range_at
from bayesdec_cli.numerics.roots import find_root

# The most coordinates to hold at once.
MOST_COORDINATES = 2**22


class Region:
    """A range that names other ranged parameters is `dependent`: its ends move with them.

    For each coordinate, `curved` says whether a formula is nonlinear in it, and `breakpoints` has
    up to `most_breakpoints` of the places where one jumps or kinks. `joint_breakpoints` are those
    that lie across ranges.
    """

    def __init__(
        self,
        parameters: Parameters,
        spans: Sequence[Span],
        simplex: Sequence[str] = (),
        nonlinear: NonlinearFormulas | None = None,
        most_breakpoints: int = 0,
    ) -> None:
        self._parameters = parameters
        self.names = [*(span.name for span in spans), *simplex]
        self.sides, self.size = len(spans), len(self.names)
        self.vertices = len(simplex)
        self.dependent = dependent_ranges(parameters) if spans else []
        self._low = np.array([span.low for span in spans] + [0.0] * len(simplex))[:, None]
        self._high = np.array([span.high for span in spans] + [1.0] * len(simplex))[:, None]
        self.corner_count: int = 2**self.sides * max(self.vertices, 1)
        self._whole = [side for side, span in enumerate(spans) if span.whole]
        self.joint_breakpoints = nonlinear.joint_breakpoints(self.names) if nonlinear else []
        self.curved, self.breakpoints = np.zeros(self.size, dtype=bool), [np.zeros(0)] * self.size
        for side, span in enumerate(spans):
            name, low, high = span[:3]
            if nonlinear and high > low and nonlinear.curved(name):
                breakpoints = [
                    nonlinear.breakpoints(name, low, high, most_breakpoints),
                    span.geometric_values(most_breakpoints // 4),
                ]
                self.curved[side], self.breakpoints[side] = (
                    True,
                    (np.hstack(breakpoints) - low) / (high - low),
                )

    def values(self, points: Array) -> dict[str, Array]:
        found = _between(self._low, self._high, points)
        found[self._whole] = found[self._whole].round()
        values = dict(zip(self.names, found, strict=True))
        for name in self.dependent:
            side = self.names.index(name)
            others = {other: x for other, x in values.items() if other != name}
            x = _between(*range_at(self._parameters, name, others), points[side])
            values[name] = x.round() if side in self._whole else x
        return values

    def inside(self, points: Array) -> Array:
        """The points, each moved into the region."""
        points = np.clip(points, 0, 1)
        if self.vertices:
            prior = points[self.sides :]
            prior += ~prior.any(axis=0)
            prior /= prior.sum(axis=0)
        return points

    def corners(self, most: int, rng: np.random.Generator) -> Array:
        """All of them, or `most` at random with each state's among them."""
        if self.corner_count <= most:
            vertex, code = np.divmod(np.arange(self.corner_count), 2**self.sides)
            box = code >> np.arange(self.sides)[:, None] & 1
        else:
            vertex = np.arange(max(most, self.vertices)) % max(self.vertices, 1)
            box = rng.integers(2, size=(self.sides, len(vertex)))
        return np.concatenate([box, np.arange(self.vertices)[:, None] == vertex], dtype=float)

    def scatter(self, count: int, rng: np.random.Generator) -> Array:
        """Points spread over the inside, and over the faces, where extremes often lie."""
        box = (rng.permuted(np.tile(np.arange(count), (self.sides, 1)), axis=1) + 0.5) / count
        prior = rng.exponential(1, (self.vertices, count))
        if self.sides + max(self.vertices - 1, 0) > 1:
            flattened = rng.random((self.size, count)) < np.linspace(-0.8, 0.8, count)
            box = np.where(flattened[: self.sides], box.round(), box)
            prior *= ~flattened[self.sides :]
        for side, breakpoints in enumerate(self.breakpoints):
            if len(breakpoints):
                box[side, 2::3] = rng.choice(breakpoints, count // 3)
        return self.inside(np.concatenate([box, prior]))

    def beside(self, name: str, height: Callable[[Values], Array], points: Array) -> Array:
        """The points, moved along one range to either side of where `height` changes sign."""
        side, count = self.names.index(name), points.shape[1]

        def along(x: Array) -> Array:
            points[side] = x
            return height(self.values(points))

        roots = find_root(along, np.zeros(count), np.ones(count), rtol=BESIDE / 100)
        points[side] = roots + np.resize([-BESIDE, BESIDE], count) * (roots % 1 != 0)
        return self.inside(points)

    def frame(self) -> Array:
        """A corner, then a step from it along each coordinate; they fix an affine function."""
        points = np.eye(self.size, self.size + 1, 1)
        if self.vertices:
            points[self.sides, : self.sides + 1] = 1
        return points

    def moved(self, points: Array, sides: Array, to: Array) -> Array:
        """The points, each with one coordinate changed. A state that is sure leaves no other."""
        points[self.sides :, (sides >= self.sides) & (to == 1)] = 0
        points[sides, np.arange(len(to))] = to
        return self.inside(points)

    def highest(self, planes: Array) -> Array:
        """The greatest value of each affine function [..., constant and slopes]."""
        box, prior = planes[..., 1 : self.sides + 1], planes[..., self.sides + 1 :]
        top = planes[..., 0] + np.maximum(box, 0).sum(axis=-1)
        return top + prior.max(axis=-1) if self.vertices else top


def _between(low: Value, high: Value, share: Array) -> Array:
    return np.clip((1 - share) * low + share * high, low, high)
