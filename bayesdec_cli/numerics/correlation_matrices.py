"""Correlation matrices: their square roots, their regressions, and the nearest one to a matrix.

Matrices lie along the last two axes, after any batch. They may be singular, as a correlation of 1
makes them.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array

# Rounding leaves an eigenvalue of a singular correlation matrix within this of zero.
SINGULAR = 1e-10
# Alternating projections stop when a round moves no entry by more than this, or after so many.
_SETTLED, _MOST_ROUNDS = 1e-9, 500


def indefinite(matrix: Array) -> Array:
    """Where it is not positive semi-definite."""
    return np.asarray(np.linalg.eigvalsh(matrix)[..., 0] < -SINGULAR)


def square_root(matrix: Array) -> Array:
    """The symmetric S with S S = `matrix`: it turns independent normal scores into correlated."""
    roots, vectors = np.linalg.eigh(matrix)
    scaled = vectors * np.sqrt(np.where(roots > SINGULAR, roots, 0))[..., None, :]
    return np.asarray(scaled @ vectors.swapaxes(-1, -2))


def regression(matrix: Array) -> Array:
    """The last score given the others, [..., score]: the slope on each, and then its own sd."""
    between = matrix[..., :-1, -1:]
    slopes = np.linalg.pinv(matrix[..., :-1, :-1], SINGULAR, hermitian=True) @ between
    left = 1 - (slopes * between).sum(axis=-2)
    return np.concatenate([slopes[..., 0], np.sqrt(np.where(left > SINGULAR, left, 0))], axis=-1)


def nearest_correlation(matrix: Array) -> Array:
    """The nearest in the sum of squares, by alternating projections (Higham, 2002)."""
    found, correction = matrix, np.zeros_like(matrix)
    for _ in range(_MOST_ROUNDS):
        roots, vectors = np.linalg.eigh(corrected := found - correction)
        definite = (vectors * np.maximum(roots, 0)) @ vectors.T
        before, found, correction = found, definite.copy(), definite - corrected
        np.fill_diagonal(found, 1.0)
        if np.abs(found - before).max() < _SETTLED:
            break
    sds = np.sqrt(np.diag(definite))
    return np.asarray(definite / np.outer(sds, sds))
