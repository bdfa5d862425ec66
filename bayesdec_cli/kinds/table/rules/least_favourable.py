"""Whether the least favourable prior is unique, and a central one where it is not.

A prior p is least favourable just when it lies on the states where a minimax mixture is at its
worst, and each rule of that mixture is Bayes for it (Berger, 1985, section 5.3.2). With R the
mixture's risks and R_i those of its rules,

    p . (R_i - R) = 0  for its rules,        p . (R_d - R) >= 0  for every other rule d.

The equations usually leave one prior. Otherwise these priors are a polytope, and cutting planes
(Kelley, 1960) find each state's least and greatest probability in it. The central prior is the one
nearest to the middle of those ranges. That does not depend on the order of the states, so a
symmetric problem gets a symmetric prior.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.numerics.games import MixedStrategy

# Risks that agree to this share are equal: the accuracy of a minimax mixture.
_EQUAL = 1e-8
# A Bayes risk that is less by this share is really less, and not by rounding.
_LESS = 1e-12
# Priors that are no further apart than this are one.
_ONE = 1e-6


def central_prior(
    least_risk: Callable[[Array], Array],
    mixture: MixedStrategy[Array],
    target: Array,
    most: int,
    accuracy: float,
) -> tuple[Array, bool | None]:
    """The prior, and whether it is the only one; None if `most` Bayes rules could not tell.

    Parameters
    ----------
    least_risk
        For a prior [state], the risks of a Bayes rule, which are right to a share of `accuracy`.
    mixture
        A minimax mixture, whose rules are known by their priors, and a least favourable prior.
    target
        The risks over which it makes the greatest excess least.
    """
    risks, risk, prior = np.array([*map(least_risk, mixture.rules)]), mixture.risk, mixture.prior
    excess, sizes = risk - target, np.abs(risk) + np.abs(target)
    worst = (excess >= excess.max() - _EQUAL * (sizes + sizes[excess.argmax()])) | (prior > 0)
    gaps = np.where(np.abs(risks - risk) > _LESS * np.abs(risks), risks - risk, 0)
    directions = _null_space(np.vstack([np.ones(len(prior)), gaps]), worst)
    if not directions.size:
        return prior, True
    polytope = _Polytope(least_risk, risk, prior, directions, most, accuracy)
    # On a curved boundary, an error in the Bayes risk moves the prior by about its square root.
    one = max(_ONE, 30 * accuracy**0.5)
    unique = None
    try:
        # Short of a coincidence, any polytope but a point has a width in this direction.
        slant = directions @ np.sin(np.arange(1, directions.shape[1] + 1))
        slant /= np.abs(slant).max()
        if unique := bool(slant @ (polytope.extreme(slant) - polytope.extreme(-slant)) <= one):
            return prior, True
        middle = prior.copy()
        for state in np.flatnonzero(worst).tolist():
            along = np.eye(1, len(prior), state)[0]
            middle[state] = along @ (polytope.extreme(along) + polytope.extreme(-along)) / 2
        return polytope.nearest(middle), False
    except ConvergenceError:
        return prior, unique


def _null_space(rows: Array, states: Array) -> Array:
    """An orthonormal basis [state, direction] of the changes on `states` that `rows` do not see."""
    rows = rows[:, states]
    rows = rows[rows.any(axis=1)]
    _, sizes, basis = np.linalg.svd(rows / np.abs(rows).max(axis=1, keepdims=True))
    free = basis[np.count_nonzero(sizes > _EQUAL * sizes[0]) :]
    directions = np.zeros((len(states), len(free)))
    directions[states] = free.T
    return directions


class _Polytope:
    """The least favourable priors, as prior + directions @ z, with the faces met so far."""

    def __init__(
        self,
        least_risk: Callable[[Array], Array],
        risk: Array,
        prior: Array,
        directions: Array,
        most: int,
        accuracy: float,
    ) -> None:
        from bayesdec_cli.numerics.linear_programs import Program  # HiGHS is slow to import.

        self._least_risk, self._prior, self._directions = least_risk, prior, directions
        self._left, self._accuracy, self._risk = most, accuracy, risk
        self._program = Program(np.zeros(directions.shape[1]), -2.0, 2.0)
        # Each face says that normal @ z >= bound.
        self._normals, self._bounds = directions, -prior
        self._program.add_rows(directions, -prior)

    def extreme(self, direction: Array) -> Array:
        """The prior that lies furthest that way."""
        self._program.set_cost(-direction @ self._directions)
        return self._settled(lambda: self._program.optimum().x)

    def nearest(self, point: Array) -> Array:
        """By least distance programming (Lawson and Hanson, 1974, chapter 23)."""
        start = (point - self._prior) @ self._directions

        def projection() -> Array:
            short = self._bounds - self._normals @ start
            if short.max() <= _LESS:
                return start
            from scipy.optimize import nnls

            matrix, last = np.vstack([self._normals.T, short - _LESS]), np.eye(len(start) + 1)[-1]
            residual = matrix @ nnls(matrix, last, maxiter=100 * len(short))[0] - last
            return start - residual[:-1] / residual[-1]

        found = self._settled(projection)
        found[found < 100 * _LESS] = 0
        return found / found.sum()

    def _settled(self, propose: Callable[[], Array]) -> Array:
        """The first proposal for which no rule beats the minimax ones."""
        while self._left > 0:
            self._left -= 1
            z = propose()
            prior = np.maximum(self._prior + self._directions @ z, 0)
            gain = self._least_risk(prior) - self._risk
            size = np.abs(gain).max()
            bound = min(-gain @ self._prior, 0)
            normal = gain @ self._directions
            rounding = self._accuracy * (prior @ np.abs(self._risk))
            if bound - normal @ z <= max(rounding, _EQUAL / 10 * size):
                return prior
            self._normals = np.vstack([self._normals, normal / size])
            self._bounds = np.append(self._bounds, bound / size)
            self._program.add_rows(self._normals[-1:], self._bounds[-1:])
        raise ConvergenceError("the search for a central prior has used up its Bayes rules")
