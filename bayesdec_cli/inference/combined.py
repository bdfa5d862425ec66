"""Posteriors made of others: a mixture, a product of independent factors, or one distribution.

A mixture averages over models, or over the values of a discrete unknown. Each passes on the exact
routes of its parts wherever all of them have one.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import or_
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Atoms, Point
from bayesdec_cli.distributions.mixture import NEGLIGIBLE, Mixture
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.problem import METHODS
from bayesdec_cli.numerics.nested_quadrature import Joint

# The parts of a mixture whose tails are tested, and the most whose nodes are pooled.
_MOST_LOOKED_AT = 16
# A product with more factors, or more pieces, than these is left to draws.
_MOST_FACTORS, _MOST_PIECES = 5, 1000


def joint_of(posterior: Posterior, names: Sequence[str]) -> Sequence[Joint] | None:
    """The posterior's pieces for `names`, by the marginal where there is only one."""
    return (
        posterior.marginal(names[0]).pieces(names[0]) if len(names) == 1 else posterior.joint(names)
    )


def transformed(piece: Joint, f: Callable[[Values], Values]) -> Joint:
    """The distribution of `f` of the values of a piece."""
    return Joint(piece.axes, partial(_transformed_at, piece, f))


def _transformed_at(
    piece: Joint, f: Callable[[Values], Values], coordinates: Sequence[Array], case: Array
) -> tuple[Values, Value]:
    values, logs = piece.at(coordinates, case)
    return f(values), logs


def resampled(draws: WeightedDraws, count: int, rng: np.random.Generator) -> Mapping[str, Array]:
    """Exactly `count` equally likely draws."""
    size = len(next(iter(draws.values.values())))
    if draws.weights is None and size == count:
        return draws.values
    rows = rng.choice(size, count, p=draws.weights)
    return {name: column[rows] for name, column in draws.values.items()}


def least_exact(posteriors: Sequence[Posterior]) -> str:
    return max((posterior.method for posterior in posteriors), key=METHODS.index, default="exact")


def _merged(errors: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The errors of independent parts, as those of the whole."""
    found: dict[str, Any] = {}
    worst: dict[str, Any] = {"effective_sample_size": min, "log_evidence": np.hypot, "mean": or_}
    for error in errors:
        for key, value in error.items():
            found[key] = worst.get(key, max)(found[key], value) if key in found else value
    return found or None


class UnivariatePosterior(Posterior):
    """Of one unknown."""

    predicts = False

    def __init__(self, name: str, marginal: Distribution) -> None:
        self.names, self._marginal = (name,), marginal

    def marginal(self, name: str) -> Distribution:
        return self._marginal

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return WeightedDraws({self.names[0]: self._marginal.draw(rng, count)})


class MixturePosterior(Posterior):
    """A mixture of `posteriors`, with weights in proportion. Its names are those they share."""

    def __init__(self, weights: Sequence[float] | Array, posteriors: Sequence[Posterior]) -> None:
        shares = np.asarray(weights, dtype=float) / np.sum(weights)
        self.weights = shares[shares > NEGLIGIBLE]
        self.posteriors = [p for p, w in zip(posteriors, shares, strict=True) if w > NEGLIGIBLE]
        self.names = [n for n in posteriors[0].names if all(n in p.names for p in posteriors)]
        self.predicts = all(posterior.predicts for posterior in posteriors)
        self.method = least_exact(posteriors)
        self.error = posteriors[int(shares.argmax())].error
        self._marginals: dict[str, Distribution] = {}

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            parts = [p.marginal(name) for p in self.posteriors]
            known = all(isinstance(part, Point) for part in parts)
            self._marginals[name] = (
                Atoms(np.array([part.low for part in parts]), self.weights)
                if known
                else Mixture(self.weights, parts)
            )
        return self._marginals[name]

    def mean(self, name: str) -> Value:
        return sum(w * p.mean(name) for w, p in zip(self.weights, self.posteriors, strict=True))

    def has_mean(self, names: Sequence[str], f: Callable[[Values], Value]) -> bool:
        # Many parts are the values of a discrete unknown, under which the tails are alike.
        heaviest = np.argsort(-self.weights)[:_MOST_LOOKED_AT]
        return all(self.posteriors[at].has_mean(names, f) for at in heaviest)

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        if len(self.posteriors) > _MOST_LOOKED_AT:
            return None
        found = [own for p in self.posteriors if (own := p.weighted_nodes(names, version))]
        if len(found) < len(self.posteriors):
            return None
        values = {name: np.concatenate([own.values[name] for own in found]) for name in names}
        pairs = zip(self.weights, found, strict=True)
        return WeightedDraws(
            values, np.concatenate([weight * own.weights for weight, own in pairs])
        )

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        counts = rng.multinomial(count, self.weights / self.weights.sum()).tolist()
        pairs = zip(counts, self.posteriors, strict=True)
        found = [resampled(p.draws(names, n, rng), n, rng) for n, p in pairs if n]
        order = rng.permutation(count)
        return WeightedDraws(
            {name: np.concatenate([f[name] for f in found])[order] for name in names}
        )

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        found = []
        for weight, posterior in zip(self.weights, self.posteriors, strict=True):
            if (pieces := joint_of(posterior, names)) is None:
                return None
            found += [piece.weighted(np.log(weight)) for piece in pieces]
        return found


class ProductPosterior(Posterior):
    """Independent `factors`, each about unknowns of its own."""

    predicts = False

    def __init__(self, factors: Sequence[Posterior]) -> None:
        self.factors = factors
        self.owner = {name: factor for factor in factors for name in factor.names}
        self.names = tuple(self.owner)
        self.method = least_exact(factors)
        self.error = _merged([factor.error for factor in factors if factor.error])

    def _split(self, names: Sequence[str]) -> dict[Posterior, list[str]]:
        found: dict[Posterior, list[str]] = {}
        for name in names:
            found.setdefault(self.owner[name], []).append(name)
        return found

    def marginal(self, name: str) -> Distribution:
        return self.owner[name].marginal(name)

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        parts = [factor.draws(own, count, rng) for factor, own in self._split(names).items()]
        if len(parts) == 1:
            return parts[0]
        values = {n: column for part in parts for n, column in resampled(part, count, rng).items()}
        return WeightedDraws(
            values, None, min((part.effective or count for part in parts), default=count)
        )

    def mean(self, name: str) -> Value:
        return self.owner[name].mean(name)

    def tails(self, name: str) -> Tails | None:
        return self.owner[name].tails(name) if name in self.owner else super().tails(name)

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        factor, *others = {self.owner.get(name) for name in names}
        if others or not factor:
            return super().weighted_nodes(names, version)
        return factor.weighted_nodes(names, version)

    def independent(self, names: Sequence[str]) -> bool:
        return len(self._split(names)) == len(names)

    def log_density(self, point: Mapping[str, float]) -> float | None:
        factor, *others = {self.owner.get(name) for name in point}
        return super().log_density(point) if others or not factor else factor.log_density(point)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        factor, *others = self._split(list(weights))
        return None if others else factor.combination(weights)

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        split = self._split(names)
        own = (
            [joint_of(factor, some) for factor, some in split.items()]
            if len(split) <= _MOST_FACTORS
            else []
        )
        found = [pieces for pieces in own if pieces is not None]
        if len(found) < len(split) or np.prod([len(pieces) for pieces in found]) > _MOST_PIECES:
            return None
        return [reduce(Joint.times, chosen) for chosen in product(*found)]
