"""Penalised least squares in the coordinates where it is diagonal (Demmler and Reinsch, 1975).

The coefficients are B φ. The first f of the coordinates φ are free, and the others are independent
and N(0, sigma² / lambda). With the singular values d of their columns once the free ones are
projected out, and the response u along those directions,

    S(lambda) = residual + sum u² / (1 + d² / lambda)
    p(y | lambda, sigma) ∝ prod (1 + d² / lambda)^(-1/2) sigma^-(n - f) exp(-S(lambda) / 2 sigma²)

So one factorisation gives the exact posterior for every lambda and sigma. A ridge has a fixed or
unknown lambda. Stated normal priors, which do not scale with sigma, have lambda = sigma².
"""

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.kinds.regression.least_squares import triangle_of

# A singular value below this share of the largest is rounding.
_ROUNDING = 1e-14
# A residual sum of squares below this share of the fitted one is an exact fit.
_EXACT_FIT = 1e-24


class PenalisedFit:
    """`table` is [X B, y] or its R, for `rows` rows; the data must determine the `free` columns.

    `root` turns the diagonal coordinates into coefficients.
    """

    def __init__(self, table: Array, basis: Array, free: int, rows: int) -> None:
        triangle = triangle_of(table)
        left, d, right = np.linalg.svd(triangle[free:-1, free:-1])
        self._d = np.where(d > _ROUNDING * d.max(initial=0), d, 0)
        # The response along each singular direction, along the free ones, and what is left.
        self._u, self._unshrunk = left.T @ triangle[free:-1, -1], triangle[:free, -1]
        self._residual = triangle[-1, -1] ** 2
        inverse = np.linalg.inv(triangle[:free, :free])
        self.root = basis @ np.block(
            [
                [inverse, -inverse @ triangle[:free, free:-1] @ right.T],
                [np.zeros((len(d), free)), right.T],
            ]
        )
        self.df = rows - free
        self.log_free_volume = float(np.log(np.abs(inverse.diagonal())).sum())

    @property
    def saturated(self) -> bool:
        """Whether there are as many directions as rows, so that any response is fitted."""
        return bool(np.count_nonzero(self._d) >= self.df)

    @property
    def fits_exactly(self) -> bool:
        left_over = self._residual + np.square(self._u[self._d == 0]).sum()
        return bool(left_over < _EXACT_FIT * (self._u @ self._u + self._unshrunk @ self._unshrunk))

    def squares(self, penalty: Array) -> Array:
        """S(lambda)."""
        return self._residual + (self._u**2 / (1 + self._d**2 / penalty[:, None])).sum(axis=1)

    def log_likelihood(self, penalty: Array, sigma: Value | None) -> Array:
        """log p(y | lambda, sigma), or with an unknown sigma integrated out; less a constant."""
        logs = -np.log1p(self._d**2 / penalty[:, None]).sum(axis=1) / 2
        if sigma is None:
            return logs - self.df / 2 * np.log(self.squares(penalty))
        return logs - self.df * np.log(sigma) - self.squares(penalty) / (2 * sigma**2)

    def coordinates(self, penalties: Array) -> tuple[Array, Array]:
        """Their posterior means, and their sds over sigma: [penalty, direction]."""
        precisions = self._d**2 + penalties[:, None]
        ones = np.ones((len(penalties), len(self._unshrunk)))
        means = np.hstack([ones * self._unshrunk, self._d * self._u / precisions])
        return means, np.hstack([ones, precisions**-0.5])
