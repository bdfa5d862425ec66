"""A multivariate Student or normal posterior, in which every weighted sum is known exactly.

With centre m, scale matrix S and v degrees of freedom, w'x is Student with centre w'm, scale
sqrt(w'Sw) and the same v (Kotz and Nadarajah, 2004, chapter 1).
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.distributions.base import SCORES, Distribution
from bayesdec_cli.distributions.continuous import Normal, StudentT
from bayesdec_cli.distributions.empirical import Point
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.numerics.nested_quadrature import Joint

# A direction with a smaller eigenvalue of the correlations has no spread.
_DEGENERATE = 1e-14


def student(df: float, centre: Value, scale: Value) -> Distribution:
    return Normal(centre, scale) if math.isinf(df) else StudentT(df, centre, scale)


class StudentPosterior(Posterior):
    """`scale` is the matrix of squared scales: the covariance, where `df` is infinite."""

    def __init__(
        self, names: Sequence[str], centre: Array, scale: Array, df: float = math.inf
    ) -> None:
        self.names = tuple(names)
        self.centre, self.scale, self.df = centre, scale, df
        self._index = {name: at for at, name in enumerate(names)}

    def _part(self, names: Sequence[str]) -> tuple[Array, Array]:
        at = [self._index[name] for name in names]
        return self.centre[at], self.scale[np.ix_(at, at)]

    def _root(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The centre, and a square root of the scale with a column for each of its dimensions."""
        centre, scale = self._part(names)
        sizes = np.sqrt(np.diag(scale))
        sizes = np.where(sizes > 0, sizes, 1)
        values, vectors = np.linalg.eigh(scale / sizes / sizes[:, None])
        kept = values > _DEGENERATE
        return centre, sizes[:, None] * vectors[:, kept] * np.sqrt(values[kept])

    def marginal(self, name: str) -> Distribution:
        return self.combination({name: 1.0})

    def combination(self, weights: Mapping[str, float]) -> Distribution:
        centre, scale = self._part(list(weights))
        w = np.array(list(weights.values()))
        spread = math.sqrt(max(w @ scale @ w, 0))
        return student(self.df, w @ centre, spread) if spread else Point(w @ centre)

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        centre, root = self._root(names)
        z = rng.standard_normal((root.shape[1], count))
        if math.isfinite(self.df):
            z /= np.sqrt(rng.chisquare(self.df, count) / self.df)
        return WeightedDraws(dict(zip(names, centre[:, None] + root @ z, strict=True)))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        centre, root = self._root(names)
        at = partial(self._at, names, centre, root)
        return [Joint([SCORES] * root.shape[1], at)] if root.shape[1] else None

    def _at(
        self, names: Sequence[str], centre: Array, root: Array, scores: Sequence[Array], _: Array
    ) -> tuple[Values, Value]:
        """Each coordinate of a spherical Student is again Student, given those before it."""
        found: list[Value] = list(centre)
        logs: Value = 0.0
        squares: Value = 0.0
        for seen, score in enumerate(scores):
            z, more = student(self.df + seen, 0, 1).at_score(score)
            if math.isfinite(self.df):
                z = z * np.sqrt((self.df + squares) / (self.df + seen))
            found = [x + slope * z for x, slope in zip(found, root[:, seen], strict=True)]
            logs, squares = logs + more, squares + z * z
        return dict(zip(names, found, strict=True)), logs
