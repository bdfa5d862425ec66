"""Importance sampling of the rare training samples that carry an arithmetic intrinsic factor.

On a sample, Z = [X y] is square, and a subset S that drops q of its columns has

    c  ∝  |det Z| / sqrt(det X_S'X_S R^(q + 1))

which grows as R^(-q / 2) and has no variance: even draws miss the samples that the subset happens
to fit closely. Gibbs chains over the rows find those, and bridge sampling (Meng and Wong,
1996; Geyer, 1994) weighs them back. The estimate is consistent, and its weights are bounded, since
the even draws stay in the pool.
"""

import numpy as np

from bayesdec_cli.infer.regression.least_squares import triangle_of
from bayesdec_cli.model.arrays import Array, Value

# A row of a sample competes for its place with this many others.
_RIVALS = 24
# A swap that leaves less than this share of det Z, or of R, leaves only rounding.
_SINGULAR = 1e-9
# Samples worse conditioned than this hold a wild row, which is scaled to this many typical ones.
_ILL_CONDITIONED, _FURTHEST = 1e5, 30
# The bridge's constants are iterated until they move by less than this, far below their error.
_SETTLED, _MOST_ROUNDS = 1e-4, 2_000


def rescale_outliers(table: Array, triangle: Array, samples: Array) -> tuple[Array, Array]:
    """[X y] and its factor, with rows scaled down where, beside them, the others all look alike.

    A chain could never let go of such a row. Scaling keeps close fits close, so chains may aim at
    the c of these rows instead.
    """
    if np.linalg.cond(table[samples] @ np.linalg.inv(triangle)).max() < _ILL_CONDITIONED:
        return table, triangle
    sizes = np.array([np.linalg.norm(table @ one, axis=1) for one in np.linalg.inv(table[samples])])
    far = (sizes / np.median(sizes, axis=1, keepdims=True)).max(axis=0)
    table = table / np.maximum(far / _FURTHEST, 1)[:, None]
    return table, triangle_of(table)


class GibbsChains:
    """Each draws samples in proportion to c R^(`eased` / 2), for the columns that it `holds`.

    `factor` is that of `table`. `rows` [block, chain, size] are proper samples to start from;
    the chains of a block share their rivals, and blocks are independent. Rows are taken on
    orthonormal columns, which keeps their digits and changes c only by a constant.
    """

    def __init__(
        self, table: Array, factor: Array, rows: Array, holds: Array, eased: Array
    ) -> None:
        self._table, self.rows, self._whiten = table, rows.copy(), np.linalg.inv(factor)
        size, count = rows.shape[-1], holds.sum(axis=1)
        self._df = (size - count - eased)[:, None]
        # The subset's columns come first, and then the response.
        order = np.argsort(np.column_stack([2 * ~holds, np.ones(len(holds))]), axis=1)
        basis = np.linalg.qr(factor.T[order].mT)[0]
        self._response = basis[np.arange(len(holds)), :, count, None]
        self._span = (basis * (np.arange(size) < count[:, None, None])) @ basis.mT

    def sweep(self, random: np.random.Generator, ceilings: Value = np.inf) -> None:
        """Redraw each row, in turn, among itself and its rivals.

        A chain whose R is above its ceiling, in error variances, is hurried towards closer fits.
        """
        rows, span = self.rows, self._span
        sample = self._table[rows] @ self._whiten
        gram, rest = sample.mT @ sample, np.eye(rows.shape[-1]) - span
        # In the subset's fit, these give a row's leverage and its residual.
        lever = np.linalg.inv(span @ gram @ span + rest) - rest
        miss = self._response - lever @ (gram @ self._response)
        inverse = np.linalg.inv(sample.mT)
        for at in range(rows.shape[-1]):
            rivals = random.integers(len(self._table), size=(len(rows), _RIVALS))
            white = self._table[rivals] @ self._whiten
            odds = self._odds(white, sample, at, lever, miss, inverse, ceilings)
            below = odds @ np.tri(_RIVALS).T
            pick = (below <= random.random(below[..., -1:].shape) * (below[..., -1:] + 1)).sum(-1)
            taken = np.take_along_axis(rivals, pick % _RIVALS, axis=1)
            rows[..., at] = np.where(pick < _RIVALS, taken, rows[..., at])
            # Woodbury's identity, for the row that comes and the one that goes.
            pair = np.stack([self._table[rows[..., at]] @ self._whiten, sample[:, :, at]], axis=2)
            pulls = pair @ lever
            gains = pulls.mT @ np.linalg.inv(pulls @ pair.mT + np.diag([1, -1]))
            miss -= gains @ (pair @ miss)
            lever -= gains @ pulls
            shares = inverse[:, :, at:] @ pair[:, :, 0, :, None]
            inverse[:, :, at:] -= shares / shares[:, :, :1] * inverse[:, :, at, None]
            sample[:, :, at] = pair[:, :, 0]

    def _odds(
        self,
        rivals: Array,
        sample: Array,
        at: int,
        lever: Array,
        miss: Array,
        inverse: Array,
        ceilings: Value,
    ) -> Array:
        """[block, chain, rival]: what each in place of row `at` multiplies c by (Fedorov, 1972)."""
        row, residuals = sample[:, :, at, None], sample @ miss
        pull, own = row @ lever, residuals[:, :, at]
        products = np.einsum("bri,brj->brij", rivals, rivals).reshape(*rivals.shape[:2], -1)
        grows = 1 + lever.reshape(*lever.shape[:2], -1) @ products.mT
        shrinks = 1 - (pull * row).sum(axis=-1)
        shared, error, volume = (
            x @ rivals.mT for x in (pull[:, :, 0], miss[..., 0], inverse[:, :, at])
        )
        det, volume = shrinks * grows + shared**2, np.abs(volume)
        with np.errstate(all="ignore"):
            change = error * (error * shrinks + 2 * own * shared) - own**2 * grows
            before = np.square(residuals).sum(axis=2)
            squares = 1 + change / (det * before)
            df = self._df * np.where(before * len(self._table) > ceilings, 2, 1)
            odds = volume * np.exp(np.minimum(-df / 2 * np.log(squares), 600)) / np.sqrt(det)
        return np.where(np.minimum(np.minimum(volume, squares), det) > _SINGULAR, odds, 0)


def bridge_weights(log_densities: Array, counts: Array, used: Array) -> Array:
    """Weights [sample, set] that average over the first of several densities (Geyer, 1994).

    The samples pool `counts` draws from each of `log_densities` [density, sample], which lack
    their constants. Each set has only the samples that are `used`, with the same mix.
    """
    shifted = log_densities - log_densities.max(axis=1, keepdims=True)
    top = shifted.max(axis=0)
    densities = np.exp(shifted - top)
    totals = np.ones((len(counts), used.shape[1]))
    for _ in range(_MOST_ROUNDS):
        weights = used / (densities.T @ (counts[:, None] / totals))
        before, totals = totals, densities @ weights
        totals /= totals[0]
        if np.abs(totals / before - 1).max() < _SETTLED:
            break
    weights *= densities[0, :, None]
    return weights / weights.sum(axis=0)
