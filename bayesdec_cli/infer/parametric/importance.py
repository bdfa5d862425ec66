"""Importance sampling from a mixture of Student distributions, fitted to the posterior's peaks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.sample import Sample
from bayesdec_cli.infer.newton import Peak, lower_root
from bayesdec_cli.infer.parametric.factor import Factor
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.space import Space
from bayesdec_cli.infer.parametric.survey import survey
from bayesdec_cli.infer.parametric.traced import Traced
from bayesdec_cli.infer.posterior import Draws, Posterior
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ConvergenceError
from bayesdec_cli.model.numerics import log_sum

# Fewer effective draws than this are no answer (Vehtari and others, 2021).
LEAST_EFFECTIVE = 400
_DRAWS = 200_000
_DF = 4.0


class Proposal(NamedTuple):
    weights: Array
    centres: Sequence[Array]
    roots: Sequence[Array]

    @classmethod
    def around(cls, peaks: Sequence[Peak]) -> "Proposal":
        logs = np.array([peak.log_mass for peak in peaks])
        shares = 0.8 * np.exp(logs - log_sum(logs)) + 0.2 / len(peaks)
        return cls(shares, [peak.centre for peak in peaks], [peak.root for peak in peaks])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((len(self.centres[0]), count))
        z /= np.sqrt(rng.chisquare(_DF, count) / _DF)
        chosen = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        for at, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            z[:, chosen == at] = centre[:, None] + root @ z[:, chosen == at]
        return z

    def _each(self, t: Array) -> Array:
        size = len(t)
        constant = math.lgamma((_DF + size) / 2) - math.lgamma(_DF / 2)
        constant -= size * math.log(_DF * math.pi) / 2
        found = []
        for weight, centre, root in zip(*self, strict=True):
            squares = np.square(np.linalg.inv(root) @ (t - centre[:, None])).sum(axis=0)
            height = math.log(weight) + constant - np.log(np.diag(root)).sum()
            found.append(height - (_DF + size) / 2 * np.log1p(squares / _DF))
        return np.array(found)

    def log_density(self, t: Array) -> Array:
        return log_sum(self._each(t))

    def refitted(self, t: Array, weights: Array) -> "Proposal":
        """Each component moved to the weighted points that are its own, if they are enough."""
        owner = self._each(t).argmax(axis=0)
        shares, centres, roots = [], list(self.centres), list(self.roots)
        for at in range(len(centres)):
            own = np.where(owner == at, weights, 0)
            shares.append(own.sum() + 0.1 / len(centres))
            if own.sum() ** 2 > 3 * len(t) * (own @ own):
                centres[at] = t @ own / own.sum()
                gaps = (t - centres[at][:, None]) * np.sqrt(own / own.sum())
                if (np.diag(lower := lower_root(gaps)) > 0).all():
                    roots[at] = lower
        return Proposal(np.array(shares) / sum(shares), centres, roots)


class Weighed(NamedTuple):
    points: Array
    draws: Draws
    log_total: float


def weighed(space: Space, proposal: Proposal, count: int, rng: np.random.Generator) -> Weighed:
    points = proposal.draw(count, rng)
    values, logs = space.at(points)
    logs = logs - proposal.log_density(points)
    total = float(log_sum(logs))
    weights = np.exp(logs - total) if total > -np.inf else np.full(count, 1 / count)
    effective = float(1 / (weights @ weights)) if total > -np.inf else 0.0
    return Weighed(points, Draws(values, weights, effective), total - math.log(count))


class Sampled(Posterior):
    """Known only by its draws."""

    def __init__(self, space: Space, draws: Draws, method: str, error: Mapping[str, Any]) -> None:
        self.names, self.method, self._error = space.names, method, error
        self._setup, self._draws = space.setup, draws
        self._marginals: dict[str, Marginal] = {}

    @property
    def error(self) -> Mapping[str, object]:  # type: ignore[override]
        means = self._error["mean"].items()
        known = {name: size for name, size in means if np.isfinite(self.mean(name))}
        return {**self._error, "mean": known}

    def marginal(self, name: str) -> Marginal:
        if name not in self._marginals:
            values, weights, _ = self._draws
            self._marginals[name] = found = Sample(values[name], weights)
            middle = {other: np.median(x[::50]) for other, x in values.items()}
            Traced(self._setup, name, found, middle).impose_on(found)
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        return self._draws


def adapted(space: Space, peaks: Sequence[Peak], count: int, rng: np.random.Generator) -> Proposal:
    proposal = Proposal.around(peaks)
    for _ in range(3):
        points, draws, _ = weighed(space, proposal, count, rng)
        assert draws.weights is not None
        proposal = proposal.refitted(points, draws.weights)
    return proposal


def importance(setup: Setup, seed: int) -> Factor:
    space, peaks, *_ = survey(setup, seed)
    rng = np.random.default_rng(seed)
    count = int(np.clip(1e8 // space.setup.cost, 10_000, _DRAWS))
    _, draws, total = weighed(space, adapted(space, peaks, count // 10, rng), count, rng)
    values, weights, effective = draws
    assert weights is not None
    if not effective or effective < LEAST_EFFECTIVE:
        raise ConvergenceError(
            f"importance sampling failed: {count:,} draws are worth only {effective:,.0f}",
            space.setup.place,
            "try --method mcmc, and check that the posterior is proper",
        )
    with np.errstate(all="ignore"):
        errors = {n: float(np.linalg.norm(weights * (x - weights @ x))) for n, x in values.items()}
    error = {
        "seed": seed,
        "draws": count,
        "effective_sample_size": effective,
        "mean": errors,
        "log_evidence": math.sqrt(max(1 / effective - 1 / count, 0)),
    }
    return Factor(Sampled(space, draws, "importance", error), lambda: total)
