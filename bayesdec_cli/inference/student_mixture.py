"""The posterior of a normal linear model whose variance components are unknown.

Given the variances, the unknowns of a regression, of normal groups or of a dynamic linear model are
jointly normal. A variance that scales all the others has a conjugate prior, which turns that into a
multivariate Student t. Any others are integrated by quadrature, so that

    p(x | y) = sum over the nodes of w_k Student(x; df_k, centre_k, scale_k)

(Lindley and Smith, 1972; Box and Tiao, 1973, chapters 2 and 5). Averaging over models has the same
form. Each kind finds the parts by the factorisation that suits its design; marginals, integrals and
draws then follow here. They are exact but for the quadrature's own error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal, StudentT
from bayesdec_cli.distributions.empirical import Atoms, Point
from bayesdec_cli.distributions.mixture import Mixture, mixture_of
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.nested_quadrature import Joint, finite_joint

# Beyond this many parts with costly tails, a table of the density is quicker than their sum: the
# whole solution of 4,096 subsets, by 1.7 times.
_MANY = 200
_TABLE_ERROR = 1e-8
# A part lighter than this share of the heaviest leaves no feature in the density.
_SLIGHT = 1e-4
# A part lighter than this is not worth a nested quadrature, whose own error is larger.
_NOT_INTEGRATED = 1e-9


class StudentMixture(NamedTuple):
    """Some quantities x which, in each part, are

        x = centre + stretch root z,    z standard normal,    stretch² = df / chi-square(df).

    `weights` and `df` are [part], `centre` is [part, quantity] and `root` [part, quantity, z].
    The parts are all Student, or all normal, with an infinite `df`.
    """

    weights: Array
    df: Array
    centre: Array
    root: Array

    @classmethod
    def of_scales(cls, weights: Array, df: Array, centre: Array, scale: Array) -> "StudentMixture":
        """From scale matrices [part, quantity, quantity], which may be singular."""
        sizes = np.sqrt(np.einsum("pii->pi", scale).clip(0))[..., None]
        units = np.where(sizes > 0, sizes, 1)
        values, vectors = np.linalg.eigh(scale / units / units.mT)
        return cls(weights, df, centre, sizes * vectors * np.sqrt(values.clip(0))[:, None])

    @property
    def scales(self) -> Array:
        """[part, quantity]."""
        return np.asarray(np.linalg.norm(self.root, axis=2))

    def marginal(self) -> Distribution:
        """Of the first quantity."""
        return student_marginal(self.weights, self.df, self.centre[:, 0], self.scales[:, 0])

    def pieces(self, names: Sequence[str]) -> Sequence[Joint]:
        """The joint distribution of the quantities, for `nested_quadrature`."""
        pieces: list[Joint] = []
        for at in np.flatnonzero(self.weights > _NOT_INTEGRATED):
            centre, root = self.centre[at], self.root[at]
            own = StudentPosterior(names, centre, root @ root.T, self.df[at]).joint(names)
            own = own or [finite_joint(dict(zip(names, centre[:, None], strict=True)), np.ones(1))]
            pieces += [piece.weighted(np.log(self.weights[at])) for piece in own]
        return pieces

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draws of the part, of the stretch, and of the quantities [quantity, draw]."""
        counts = rng.multinomial(count, self.weights / self.weights.sum())
        part, stretch = np.repeat(np.arange(len(counts)), counts), np.ones(count)
        if np.isfinite(self.df[0]):
            stretch = np.sqrt(self.df[part] / rng.chisquare(self.df[part]))
        # With a triangular root, no more normal draws are needed than there are quantities.
        roots = np.asarray(np.linalg.qr(self.root[counts > 0].mT, mode="r")).mT
        pairs = zip(roots, counts[counts > 0], strict=True)
        errors = np.hstack([root @ rng.standard_normal((root.shape[1], n)) for root, n in pairs])
        order = rng.permutation(count)
        drawn = self.centre.T.repeat(counts, axis=1) + stretch * errors
        return part[order], stretch[order], drawn.take(order, axis=1)


def student_marginal(weights: Array, df: Array, centre: Array, scale: Array) -> Distribution:
    """The mixture of one quantity, from arrays [part]. A part without a scale is a point mass."""
    spread = scale > 0
    if not spread.any():
        return Atoms(centre, weights) if np.ptp(centre) else Point(float(centre[0]))
    if not spread.all():
        halves = [(weights[at], df[at], centre[at], scale[at]) for at in (~spread, spread)]
        return Mixture([half[0].sum() for half in halves], [student_marginal(*h) for h in halves])
    if np.isinf(df[0]):
        return mixture_of(weights, Normal(centre, scale))
    return tabulated_if_many(weights, StudentT(df, centre, scale), centre, scale)


def tabulated_if_many(
    weights: Array, parts: Distribution, centre: Array, scale: Array
) -> Distribution:
    """The mixture of `parts` of one family, each of about that `centre` and `scale`."""
    mixture = mixture_of(weights, parts)
    if len(weights) <= _MANY:
        return mixture
    # The heaviest part, the tallest, and those furthest out show where the density has detail.
    likely = np.flatnonzero(weights > _SLIGHT * weights.max())
    ends = likely[[centre[likely].argmin(), centre[likely].argmax()]]
    marks = dict.fromkeys([weights.argmax(), (weights / scale).argmax(), *ends])
    peaks, (low, high) = [(centre[at], scale[at]) for at in marks], map(float, mixture.support)
    table = Tabulated(mixture.logpdf, low, high, peaks=peaks, rtol=_TABLE_ERROR)
    return table.known((mixture.mean, mixture.sd))
