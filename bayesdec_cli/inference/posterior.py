"""The one interface between inference and decision: `Posterior`.

Every statistical kind infers one. `expectation` takes the mean of any expression under it, and the
Bayes actions, estimates and tests are built on those means.

A `MixturePosterior` averages over models, or over the values of a discrete unknown, and a
`ProductPosterior` joins independent factors. Each passes on the exact routes of its parts wherever
all of them have one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Atoms, Point
from bayesdec_cli.distributions.mixture import NEGLIGIBLE, Mixture
from bayesdec_cli.distributions.tails import Tails, diverges, diverges_together
from bayesdec_cli.inference.problem import METHODS
from bayesdec_cli.numerics.nested_quadrature import Joint, finite_joint, nodes_of

# The parts of a mixture whose tails are tested, and the most whose nodes are pooled.
_MOST_LOOKED_AT = 16
# A product with more factors, or more pieces, than these is left to draws.
_MOST_FACTORS, _MOST_PIECES = 5, 1000


class WeightedDraws(NamedTuple):
    """Joint draws by name. `weights` add up to one; `effective` counts independent draws' worth."""

    values: Mapping[str, Array]
    weights: Array | None = None
    effective: float | None = None

    @property
    def piece(self) -> Joint:
        count = len(next(iter(self.values.values())))
        return finite_joint(
            self.values, np.full(count, 1 / count) if self.weights is None else self.weights
        )


class Posterior(ABC):
    """Beliefs about named unknowns, and about `next` where it `predicts`.

    A subclass needs only `marginal` and `draws`, and sets `log_evidence` if it has one. The rest
    have defaults, in three groups: exact routes to expectations, which otherwise come from draws
    and state their error; what tests need; and what sweeps need.

    Attributes
    ----------
    names
        Those that are summarised as `posterior.NAME`; `marginal` may know more.
    log_evidence
        The log of the marginal likelihood, or None where an improper prior leaves it arbitrary.
    error
        An approximation's own figures, as JSON.
    remarks
        Sentences for the reader.
    """

    names: Sequence[str]
    method: str = "exact"
    predicts: bool = True
    # False where there are no data, so that the posterior is the prior.
    learned: bool = True
    # True where it was found as `nearby` another, for one of many cases.
    swept: bool = False
    log_evidence: float | None = None
    error: Mapping[str, object] | None = None
    remarks: Sequence[str] = ()

    @abstractmethod
    def marginal(self, name: str) -> Distribution:
        """Of one unknown, or of `next`. Keep it, if it is costly: it is asked for repeatedly."""

    @abstractmethod
    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        """About `count` joint draws of at least `names`."""

    @property
    def by_draws(self) -> bool:
        """Whether it was simulated, so that its figures have a Monte Carlo error."""
        return self.method in ("mcmc", "importance")

    def is_simulated(self, name: str) -> bool:
        """Whether the marginal of that unknown has a Monte Carlo error."""
        return self.by_draws

    # Exact routes to expectations

    def mean(self, name: str) -> Value:
        """That of the marginal, for a kind to replace where it has a shorter way."""
        return self.marginal(name).mean

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        """The marginal of a weighted sum of unknowns, where that is known exactly."""
        return None

    def independent(self, names: Sequence[str]) -> bool:
        """Whether they are known to be independent of each other."""
        return False

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        """Pieces that add up to the joint distribution of `names`, for quadrature."""
        return None

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        """Weighted points that integrate smooth functions. Another `version` shows how well."""
        pieces = [] if version else self.joint(names) or []
        plain = [[axis.discrete for axis in piece.axes] for piece in pieces] == [[False, False]]
        if not plain:
            return None
        coordinates, weights, _ = nodes_of(pieces[0])
        with np.errstate(all="ignore"):
            values, _ = pieces[0].at(coordinates, np.zeros(1, dtype=int))
        return WeightedDraws(
            {n: np.broadcast_to(x, len(weights)) for n, x in values.items()}, weights
        )

    def has_mean(self, names: Sequence[str], f: Callable[[Values], Value]) -> bool:
        """False where `f`, of the unknowns `names`, is seen to outgrow a tail.

        Unknowns that are dependent are taken to share a scale, and so to go far out together.
        """
        tails, middle = self._tails(names)
        dependent = len(tails) > 1 and not self.independent(names)

        def rarest(far: Values) -> Array:
            each = [(own, np.asarray(far[n])) for n, own in tails.items() if np.ndim(far[n])]
            stretches = np.array([own.line.log_jacobian(x) for own, x in each])
            logs = stretches + [own.log_density(x) for own, x in each]
            return np.asarray(logs.min(axis=0) - stretches.sum(axis=0))

        alone = diverges(tails, middle, f, dependent)
        return not (alone or (dependent and diverges_together(tails, middle, f, rarest)))

    def tails(self, name: str) -> Tails | None:
        """Those of the marginal; None where all its values are listed."""
        own = self.marginal(name)
        return own.tails if own.cut or not own.discrete else None

    def _tails(self, names: Sequence[str]) -> tuple[dict[str, Tails], dict[str, Value]]:
        """Those of the unknowns that have any, and a typical value for each unknown."""
        tails = {name: own for name in names if (own := self.tails(name))}
        others = {n: self.marginal(n).quantile(0.5) for n in names if tails and n not in tails}
        return tails, {**others, **{name: own.median for name, own in tails.items()}}

    # Tests

    def prior(self, names: Sequence[str]) -> "Posterior | None":
        """The beliefs about `names` before the data; None where they are improper."""
        return None

    def priors_given_scale(self, names: Sequence[str]) -> Sequence["Posterior"]:
        """Where their priors name an unknown with an improper one: at a few of its values."""
        return []

    def log_density(self, point: Mapping[str, float]) -> float | None:
        """Of the unknowns in `point` together, where that is known."""
        (name, value), *others = point.items()
        return None if others else self.marginal(name).logpdf(np.array([value])).item()

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        """For the null that fixes the unknowns in `point`, against the full model.

        By default, Savage and Dickey's ratio of posterior to prior density at the point.
        """
        claim = next(iter(point.values()))
        known = all(value.names <= values.keys() for value in point.values())
        at = {name: float(value(values)) for name, value in point.items()} if known else {}
        if not at or (after := self.log_density(at)) is None:
            hint = "test one unknown against a number"
            raise ProblemError(f"'{claim.text}' cannot be tested in this model", claim.place, hint)
        prior = self.prior(list(point))
        if prior is None or (before := prior.log_density(at)) is None:
            raise arbitrary_factor(list(point), claim.place)
        return -math.inf if math.isnan(after - before) else after - before

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        """For the model held to constant + sum(slope * unknown) > 0, against the full model, in a
        test of the null `point`. None leaves it to the prior and posterior probabilities."""
        return None

    def log_evidence_at(self, point: Mapping[str, Expression], values: Values) -> float:
        """The log marginal likelihood under `point`, less any constant that all points share."""
        return self.log_bayes_factor(point, values)

    # Sweeps

    def nearby(self, values: Values) -> "Posterior | None":
        """The posterior at other values of the parameters, where this one is a help to it."""
        return None

    @property
    def relative_log_evidence(self) -> Value | None:
        """`log_evidence` up to a constant that the parameters do not change, so that it exists
        under improper priors too; [case] for a batch. None where no data weigh them."""
        return self.log_evidence

    def figures(self) -> Mapping[str, float]:
        """What a sweep should follow before the means, such as each model's probability."""
        return {}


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
    """The errors of independent factors, as those of their product."""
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
        found, variance = [], 0.0
        for n, posterior in zip(counts, self.posteriors, strict=True):
            if n:
                own = posterior.draws(names, n, rng)
                found.append(resampled(own, n, rng))
                # Resampling a part's draws makes them worth no more than they were.
                variance += (n / count) ** 2 / min(own.effective or n, n)
        order = rng.permutation(count)
        values = {name: np.concatenate([f[name] for f in found])[order] for name in names}
        return WeightedDraws(values, None, 1 / variance if self.by_draws else None)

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

    def is_simulated(self, name: str) -> bool:
        return self.owner[name].is_simulated(name) if name in self.owner else self.by_draws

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


def arbitrary_factor(names: Sequence[str], place: Place | None) -> ProblemError:
    return ProblemError(
        f"the prior of {listing(names)} is improper, so the Bayes factor would be arbitrary",
        place,
        "give it a proper prior, such as cauchy(0, 1), or test a region, such as an interval",
    )


def check_method(method: str | None, offered: Sequence[str], what: str, place: Place) -> None:
    """Refuse a `--method` that is not among those `offered` for `what`."""
    if method is not None and method not in offered:
        hint = f"use {listing(offered, 'or')}"
        raise ProblemError(f"--method {method} does not apply to {what}", place, hint)


def rhat_and_ess(trace: Array) -> tuple[float, float]:
    """Split R-hat and the effective sample size of [step, chain] (Gelman and others, 2013)."""
    steps = len(trace) // 2
    halves = np.hstack([trace[:steps], trace[steps : 2 * steps]])
    spectrum = np.fft.rfft(halves - halves.mean(axis=0), 2 * steps, axis=0)
    covariances = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=1))[:steps] / steps
    within = covariances[0] * steps / (steps - 1)
    total = covariances[0] + halves.mean(axis=0).var(ddof=1)
    if not within > 0:
        return math.inf, 0.0
    pairs = (1 - (within - covariances) / total)[: steps // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum() - 1
    return math.sqrt(total / within), halves.size / max(float(time), 1.0)


def diagnose(chains: Mapping[str, Array]) -> dict[str, float]:
    """The worst figures over the unknowns, each of which has its draws as [step, chain]."""
    with np.errstate(all="ignore"):
        r_hats, sizes = np.array([rhat_and_ess(trace) for trace in chains.values()]).T
    return {"effective_sample_size": float(sizes.min()), "r_hat": float(r_hats.max())}
