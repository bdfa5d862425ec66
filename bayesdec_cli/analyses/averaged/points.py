"""The points at which an average is taken: randomised quasi-Monte Carlo with importance sampling.

A point is a vector z of normal scores, one for each dimension of the parameters. It comes from a
mixture q of normals, and weighs phi(z) / q(z) (Owen, 2013, "Monte Carlo theory, methods and
examples", chapters 9 and 17). The main part of the mixture has most points, so no weight is large
(Hesterberg, 1995). Each other part lies at the design point of a rare event that the formulas name.

With few dimensions the main part is wider than phi. The weights then fall to zero in both tails,
which bounds the terms of a long tail and makes the integrand periodic; so a randomly shifted rank-1
lattice (Cranley and Patterson, 1976) converges as a high power of its size. With more dimensions
the points are Halton's. Either way, independent copies of the set give the standard error.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.analyses.nonlinearity import NonlinearFormulas
from bayesdec_cli.core.arrays import Array, Values, effective_size, logsumexp, softmax
from bayesdec_cli.core.expression import Expression, names_in
from bayesdec_cli.distributions.base import special
from bayesdec_cli.numerics.halton import coordinate, primes

# With 15 degrees of freedom, twice the error covers the truth 94 times in 100.
COPIES = 16
# With an effective sample size under this share of the points, they are moved to the posterior.
LEAST_EFFECTIVE_SHARE = 0.05

# The main part's sd is 1 + _WIDENING / dimensions, which keeps about half of the points' worth.
_WIDENING = 1.5
# Evenly spaced points meet a jump in one of two ways. All copies would often meet it in the same
# way, and hide the error; so each copy is moved by up to this many scores.
_JITTER = 0.2
# A lattice's multiplier is the best of so many.
_MULTIPLIERS = 32
_MOST_DESIGN_POINTS = 8
# Weights are tempered by halving their logs; after this many halvings all finite ones are equal.
_MOST_HALVINGS = 60


class Proposal(NamedTuple):
    """The mixture of independent normal scores from which points come.

    Attributes
    ----------
    centre, spread : [dimension, 1]
        The mean and sd of the main part. `wide` is its sd where the evidence says little.
    design_points : [dimension, 1] each
        The means of the other parts, whose sd is 1.
    """

    centre: Array
    spread: Array
    wide: float
    design_points: list[Array]

    @classmethod
    def around(cls, dimensions: int, widened: bool, design_points: list[Array]) -> "Proposal":
        zeros, wide = np.zeros((dimensions, 1)), 1 + widened * _WIDENING / dimensions
        return cls(zeros, zeros + wide, wide, design_points[:_MOST_DESIGN_POINTS])

    def points(self, count: int, seed: list[int]) -> tuple[Array, Array]:
        """The scores [dimension, point], copy after copy, and the logs of their weights.

        The main part has `count` points, a power of two, and the others up to half as many more.
        """
        rng, size, dimensions = np.random.default_rng(seed), count // COPIES, len(self.centre)
        parts = [(self.centre[..., None], self.spread[..., None], size)]
        for point in self.design_points:
            share = 2 << (len(self.design_points) - 1).bit_length()
            parts.append((point[..., None], np.ones((dimensions, 1, 1)), max(size // share, 1)))
        if self.wide > 1 or self.design_points:
            moves = rng.uniform(-_JITTER, _JITTER, (dimensions, COPIES, 1)) / dimensions**0.5
            parts = [(mean + sd * moves / self.wide, sd, n) for mean, sd, n in parts]
        uniform = _lattice if self.wide > 1 else _halton
        drawn = [mean + sd * special().ndtri(uniform(dimensions, n, rng)) for mean, sd, n in parts]
        z = np.concatenate(drawn, axis=-1)
        # The log of each part's share and density, over the standard normal's.
        ratios = [
            math.log(n) + ((z**2 - ((z - mean) / sd) ** 2) / 2 - np.log(sd)).sum(axis=0)
            for mean, sd, n in parts
        ]
        return z.reshape(dimensions, -1), -logsumexp(np.array(ratios)).ravel()

    def fitted(self, scores: Array, logs: Array) -> "Proposal":
        """Twice as wide as the weighted scores; where those are like the prior's, `wide` about 0.

        The weights are tempered until enough points count for their moments to be trusted.
        """
        for halvings in range(_MOST_HALVINGS):
            weights = weights_from_logs(logs / 2.0**halvings)
            if effective_size(weights) >= LEAST_EFFECTIVE_SHARE * len(logs):
                break
        centre = (scores @ weights)[:, None]
        sd = np.sqrt((scores - centre) ** 2 @ weights)[:, None]
        # No tempering helps where nearly all points are ruled out, so it narrows by steps.
        spread = np.maximum(2 * sd, LEAST_EFFECTIVE_SHARE * self.spread)
        moved = (spread < 1) | (np.abs(centre) > 1)
        return self._replace(
            centre=np.where(moved, centre, 0.0), spread=np.where(moved, spread, self.wide)
        )


class RareEvents:
    """The jumps and kinks of the formulas that name only parameters, some of them uncertain."""

    def __init__(self, nonlinear: NonlinearFormulas, sampler: JointSampler) -> None:
        self._sampler = sampler
        shapes = nonlinear.nonlinear_parts(sampler.formulas)
        self._formulas = [Expression(term, text) for term, text in shapes.items()]
        self._breakpoints = None
        if shapes:
            from bayesdec_cli.policy.continuous.breakpoints import Breakpoints

            uncertain = frozenset(sampler.formulas)
            found = Breakpoints(self._formulas, sampler.parameters, uncertain, {})
            self._breakpoints = None if found.smooth else found

    def design_points(self) -> list[Array]:
        """The likeliest scores [dimension, 1] at each jump or kink that is seldom met."""
        if (breakpoints := self._breakpoints) is None:
            return []
        from bayesdec_cli.policy.continuous.discretise import REACHES
        from bayesdec_cli.policy.continuous.qmc import design_points

        # Quantiles are dear, so the search leaves out the parameters that no formula names.
        some = self._sampler.behind({n for f in self._formulas for n in names_in(f.term)})
        rows = [
            self._sampler.axes.index(unit) + at - some.axes.index(unit)
            for at, unit in enumerate(some.axes)
        ]

        def limit_states(z: Array) -> list[Array]:
            drawn = some.at_scores(z.T.clip(-REACHES[-1], REACHES[-1]))
            return breakpoints.limit_states(self._uses(drawn), len(z))

        embedding = np.eye(len(self._sampler.axes))[:, rows]
        return [embedding @ point[:, None] for point in design_points(limit_states, len(rows))]

    def unmet(self, values: dict[str, Array]) -> list[str]:
        """A remark for each formula with a condition that is the same at all these points."""
        if self._breakpoints is None:
            return []
        uses = self._uses({name: x[:, None] for name, x in values.items()})
        return [
            f"A condition in '{text}' came out the same at every point. If it can come out "
            "otherwise, the average and its error leave that out."
            for text in self._breakpoints.unmet(uses, joint=True)
        ]

    def _uses(self, drawn: Values) -> Iterator[tuple[Expression, Values]]:
        values = self._sampler.parameters.resolve(drawn, checked=False)
        return ((formula, values) for formula in self._formulas)


def weights_from_logs(logs: Array) -> Array:
    """Weights that add up to one; or all zero, where every point is ruled out."""
    return softmax(logs) if np.isfinite(logs.max()) else np.zeros(len(logs))


def _halton(dimensions: int, size: int, rng: np.random.Generator) -> Array:
    """Uniform points [dimension, copy, point]."""
    bases = islice(primes(), dimensions)
    return np.array([coordinate(base, size, COPIES, rng).reshape(COPIES, -1) for base in bases])


def _lattice(dimensions: int, size: int, rng: np.random.Generator) -> Array:
    """The same, from Korobov's lattice: point i has i a^j / size in dimension j, modulo 1.

    The multiplier a is chosen by the P2 criterion (Sloan and Joe, 1994).
    """
    odd = rng.permutation(np.arange(1, size // 2 + 2, 2))[: _MULTIPLIERS if dimensions > 1 else 1]
    x = (odd[:, None] ** np.arange(dimensions))[..., None] * np.arange(size) % size / size
    p2 = (1 + 2 * np.pi**2 * (x**2 - x + 1 / 6)).prod(axis=1).sum(axis=1)
    return np.asarray((x[p2.argmin(), :, None] + rng.random((dimensions, COPIES, 1))) % 1)
