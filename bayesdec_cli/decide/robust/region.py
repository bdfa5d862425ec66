"""Everything that the inputs might be: a box of ranges, times a simplex of priors.

Points are columns of unit coordinates: a share of each range, then a probability for each state.
"""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.ranges import Span


class Region:
    """`marks` has, for each range, the values inside it that deserve a try."""

    def __init__(
        self, spans: Sequence[Span], simplex: Sequence[str] = (), marks: Sequence[Array] = ()
    ) -> None:
        self.names = [*(span.name for span in spans), *simplex]
        self.sides, self.size = len(spans), len(self.names)
        self.vertices = len(simplex)
        self._low = np.array([span.low for span in spans] + [0.0] * len(simplex))[:, None]
        self._high = np.array([span.high for span in spans] + [1.0] * len(simplex))[:, None]
        self.corner_count: int = 2**self.sides * max(self.vertices, 1)
        self._whole = [side for side, span in enumerate(spans) if span.whole]
        # Each range's ends and marks, as shares of it.
        self.stops = [
            np.append([0, 1], (inner - span.low) / (span.high - span.low))
            for span, inner in zip(spans, marks, strict=True)
        ]
        self.stop_count = sum(map(len, self.stops)) + self.vertices

    def values(self, points: Array) -> dict[str, Array]:
        found = np.clip((1 - points) * self._low + points * self._high, self._low, self._high)
        found[self._whole] = found[self._whole].round()
        return dict(zip(self.names, found, strict=True))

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
        for side, stops in enumerate(self.stops):
            if len(stops) > 2:
                box[side, 2::3] = rng.choice(stops[2:], count // 3)
        return self.inside(np.concatenate([box, prior]))

    def frame(self) -> Array:
        """A corner, then a step from it along each coordinate; they fix an affine function."""
        points = np.eye(self.size, self.size + 1, 1)
        if self.vertices:
            points[self.sides, : self.sides + 1] = 1
        return points

    def axes(self, point: Array) -> Array:
        """The point with each range in turn at each of its stops, then with each sure prior."""
        points, at = np.repeat(point[:, None], self.stop_count, axis=1), 0
        for side, stops in enumerate(self.stops):
            points[side, at : at + len(stops)] = stops
            at += len(stops)
        points[self.sides :, at:] = np.eye(self.vertices)
        return points

    def highest(self, planes: Array) -> Array:
        """The greatest value of each affine function [..., constant and slopes]."""
        box, prior = planes[..., 1 : self.sides + 1], planes[..., self.sides + 1 :]
        top = planes[..., 0] + np.maximum(box, 0).sum(axis=-1)
        return top + prior.max(axis=-1) if self.vertices else top
