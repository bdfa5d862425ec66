"""Many cases from few posteriors, by Chebyshev interpolation in the parameters that move them.

An expected loss, a posterior mean and the log evidence are smooth functions f of those parameters.
So every case is folded back with them at the Chebyshev points cos(j pi / n) of their range, and its
other parameters as they are. That gives the case a series f(x) = sum of c_k T_k(x), which converges
geometrically where f is analytic (Trefethen, 2013, "Approximation theory and approximation
practice", chapter 8). The last quarter of the terms estimates the error. The degree n is doubled,
which keeps the points so far, and a case whose error stays too large is left to be solved itself.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.algebra import switches
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import names_in
from bayesdec_cli.core.progress import track
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.policy.choice import Chooser, first_best, pick
from bayesdec_cli.policy.model import Evaluation

# A figure may be off by this share of its interquartile range over the cases, which is far below
# the sampling error of their mean; and a case's likelihood by this share of itself.
_TOLERANCE = 1e-4
# A small figure, such as a remote probability, keeps three digits. None has more than seven, which
# is as many as a posterior by quadrature gives.
_COARSEST, _FINEST = 1e-3, 1e-7
_DEGREES = (8, 16, 32)
# Fewer cases than this are solved one by one.
_FEWEST = 64
# Impossible values lie in a tail, so the second try leaves out this share at each end.
_TRIMS = (0.0, 0.02)
# A range whose posteriors are known serves other cases, if it holds this share of them.
_HELD = 0.95
# The most figures, over all points and cases, that are held at once.
_MOST_NUMBERS = 2**23


class _Range(NamedTuple):
    """Of one parameter, mapped to [-1, 1]; a positive one is mapped by its log."""

    low: float
    high: float

    def position(self, x: Array) -> Array:
        scale = np.log if self.low > 0 else np.asarray
        low, high = scale(self.low), scale(self.high)
        return np.asarray(2 * (scale(x.clip(self.low, self.high)) - low) / (high - low) - 1)

    def points(self, degree: int) -> list[float]:
        shares = (chebyshev.chebpts2(_DEGREES[-1] + 1)[:: _DEGREES[-1] // degree] + 1) / 2
        if self.low > 0:
            return list(self.low * (self.high / self.low) ** shares)
        return list(self.low + (self.high - self.low) * shares)

    def holds(self, x: Array) -> Array:
        return (self.low <= x) & (x <= self.high)


def interpolated(evaluator: Evaluator, values: Values) -> tuple[Array, Evaluation] | None:
    """Which cases are found by interpolation, and a fold-back that is right for those."""
    columns = {name: np.asarray(values[name]) for name in _axes(evaluator, values)}
    for trim in _TRIMS if columns else ():
        ranges = {name: _range(evaluator, name, x, trim) for name, x in columns.items()}
        with suppress(ProblemError):
            return _refined(evaluator, values, ranges)
    return None


def _model(evaluator: Evaluator) -> StatisticalModel[Statistical, Posterior]:
    assert isinstance(evaluator.model, StatisticalModel)
    return evaluator.model


def _axes(evaluator: Evaluator, values: Values) -> list[str]:
    """The parameters that make a case costly; none, unless the formulas are smooth in them."""
    names = [name for name in values if name in _model(evaluator).costly_inputs]
    if not names or batch_size(values) < _FEWEST:
        return []
    if any(not np.ptp(values[n]) or np.all(np.mod(values[n], 1) == 0) for n in names):
        return []
    parts = evaluator.nonlinear.nonlinear_parts(names)
    if any(True for part in parts for _ in switches(part, names_in(part), poles=False)):
        return []
    return names if evaluator.one_by_one(evaluator.at_base(values)) else []


def _range(evaluator: Evaluator, name: str, x: Array, trim: float) -> _Range:
    """That of `x`, or the one before if it is much the same."""
    if name in _model(evaluator).ranges and not trim:
        known = _Range(*_model(evaluator).ranges[name])
        if known.holds(x).mean() >= _HELD and np.ptp(known.position(x)) > 1:
            return known
    found = _model(evaluator).ranges[name] = _Range(*np.quantile(x, [trim, 1 - trim]).tolist())
    return found


def _refined(
    evaluator: Evaluator, values: Values, ranges: dict[str, _Range]
) -> tuple[Array, Evaluation] | None:
    """The degree doubles while that takes fewer posteriors than the cases that are left would."""
    inside = np.all([own.holds(np.asarray(values[n])) for n, own in ranges.items()], axis=0)
    rows: dict[tuple[float, ...], Array] = {}
    found, left = None, inside
    width = len(_figures(evaluator.base)) * len(inside)
    for degree in _DEGREES:
        points = list(product(*(own.points(degree) for own in ranges.values())))
        if len(points) - len(rows) >= left.sum() or len(points) * width > _MOST_NUMBERS:
            break
        for point in track([p for p in points if p not in rows], "Finding posteriors"):
            at = dict(zip(ranges, map(float, point), strict=True))
            _model(evaluator).keep(at)
            folded = evaluator.fold_at_once({**values, **at}, Chooser())
            rows[point] = _figures(folded, len(inside))
        positions = [own.position(np.asarray(values[n])) for n, own in ranges.items()]
        figures, error = _series(np.array([rows[p] for p in points]), positions, degree)
        done = inside & (error <= _allowed(figures, folded.log_evidence is not None)).all(axis=0)
        found, left = (done, _evaluation(folded, figures)), inside & ~done
    return found


def _series(samples: Array, positions: Sequence[Array], degree: int) -> tuple[Array, Array]:
    """The interpolants of `samples` [point, figure, case] at `positions`, and their errors."""
    same = ((samples == samples[0]) | (np.isnan(samples) & np.isnan(samples[0]))).all(axis=0)
    to_series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(degree + 1), degree))
    figures = samples.reshape(*[degree + 1] * len(positions), *samples.shape[1:])
    error = np.zeros(samples.shape[1:])
    with np.errstate(invalid="ignore", over="ignore"):
        for x in positions:
            terms = np.tensordot(to_series, figures, 1)
            last = np.abs(terms[3 * degree // 4 + 1 :]).sum(axis=0)
            error += last.reshape(-1, *error.shape).max(axis=0)
            figures = np.einsum("k...c,ck->...c", terms, chebyshev.chebvander(x, degree))
    return np.where(same, samples[0], figures), np.where(same, 0.0, error)


def _allowed(figures: Array, weighed: bool) -> Array:
    """The error that each may have. The last is the log evidence, if the cases are `weighed`."""
    finite = np.where(np.isfinite(figures), figures, 0.0)
    spread = np.ptp(np.quantile(finite, [0.25, 0.75], axis=1), axis=0)[:, None]
    allowed = np.clip(_TOLERANCE * spread, _FINEST * np.abs(finite), _COARSEST * np.abs(finite))
    if weighed:
        allowed[-1] = _TOLERANCE
    return np.asarray(allowed)


def _figures(folded: Evaluation, count: int = 1) -> Array:
    """[figure, case]."""
    evidence = [] if folded.log_evidence is None else [folded.log_evidence]
    rows = [*folded.losses, *(folded.quantities or {}).values(), *evidence]
    return np.array([np.broadcast_to(row, count) for row in rows])


def _evaluation(like: Evaluation, figures: Array) -> Evaluation:
    """The inverse of `_figures`."""
    losses, rest = np.split(figures, [len(like.losses)])
    choice = first_best(losses) if len(losses) > 1 else np.zeros(losses.shape[1], dtype=int)
    return like._replace(
        losses=losses,
        choice=choice,
        loss=pick(choice, losses),
        quantities=dict(zip(like.quantities or {}, rest, strict=False)),
        log_evidence=None if like.log_evidence is None else rest[-1],
    )
