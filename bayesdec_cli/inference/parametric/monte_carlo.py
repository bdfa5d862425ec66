"""The posterior by sequential Monte Carlo, with errors from independent replicates.

The reference from which `tempering` starts is a mixture fitted to the peaks, so that a posterior
that is close to normal takes one value of the density for each draw. A hierarchy has no peak
worth finding, and starts from its prior. The replicates are pooled by their evidence, and every
error is the jackknife's over them.

Importance sampling from a mixture of Student distributions, fitted to the posterior's peaks.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, logsumexp
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.tails import lacks
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.modes import Modes, find_modes
from bayesdec_cli.inference.parametric.space import Space, Traced, refuse_level_tails
from bayesdec_cli.inference.parametric.tempering import Particles, Path, Term, from_prior
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.training import jackknife_error
from bayesdec_cli.numerics.newton import Peak, lower_root
from bayesdec_cli.numerics.transforms import Unconstrain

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
        shares = 0.8 * np.exp(logs - logsumexp(logs)) + 0.2 / len(peaks)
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
        return logsumexp(self._each(t))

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
    draws: WeightedDraws
    log_total: float


def weighed(space: Space, proposal: Proposal, count: int, rng: np.random.Generator) -> Weighed:
    points = proposal.draw(count, rng)
    values, logs = space.at(points)
    logs = logs - proposal.log_density(points)
    total = float(logsumexp(logs))
    weights = np.exp(logs - total) if total > -np.inf else np.full(count, 1 / count)
    effective = float(1 / (weights @ weights)) if total > -np.inf else 0.0
    return Weighed(points, WeightedDraws(values, weights, effective), total - math.log(count))


class SampledPosterior(Posterior):
    """Known only by its draws."""

    def __init__(
        self, space: Space, draws: WeightedDraws, method: str, error: Mapping[str, Any]
    ) -> None:
        self.names, self.method, self._error = space.names, method, error
        self._setup, self._draws = space.setup, draws
        self._marginals: dict[str, Distribution] = {}

    @property
    def error(self) -> Mapping[str, object]:  # type: ignore[override]
        means = self._error["mean"].items()
        known = {name: size for name, size in means if np.isfinite(self.mean(name))}
        return {**self._error, "mean": known}

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            values, weights, _ = self._draws
            self._marginals[name] = found = Empirical(values[name], weights)
            middle = {other: np.median(x[::50]) for other, x in values.items()}
            Traced(self._setup, name, found, middle).impose_on(found)
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return self._draws


def adapted(space: Space, peaks: Sequence[Peak], count: int, rng: np.random.Generator) -> Proposal:
    proposal = Proposal.around(peaks)
    for _ in range(3):
        points, draws, _ = weighed(space, proposal, count, rng)
        assert draws.weights is not None
        proposal = proposal.refitted(points, draws.weights)
    return proposal


def importance(setup: JointDensity, seed: int) -> BayesUpdate:
    space, peaks, *_ = find_modes(setup, seed)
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
    return BayesUpdate(SampledPosterior(space, draws, "importance", error), lambda: total)


# With 32 replicates, twice the estimated error holds the truth 19 times in 20.
_REPLICATES, _FIRST_EACH = 32, 96
# The effective draws that are sought, as far as so many terms of the density and numbers allow.
_WANTED, _WORK, _MOST_NUMBERS = 30_000, 1e8, 2e7
# The terms that moving one unknown of a particle is worth.
_OVERHEAD = 3
# Draws that spread over so many factors of e call for a look at the tails.
_ADRIFT = 4
_MOST_STEPS, _MOST_SWEEPS = 200, 8
# The sweeps at the posterior itself, all of which are kept.
_KEPT = 16
# More unknowns than this, with priors that name others, make a large hierarchy.
_MOST_CHILDREN = 4
# The peaks that get a part of the mixture each, and the share of one part that spans them all.
_MOST_PARTS, _DEFENSIVE = 64, 0.1


def smc(setup: JointDensity, seed: int, found: Modes | None = None) -> BayesUpdate:
    """`found` is the survey of the posterior, if it has been made."""
    rng = np.random.default_rng(seed)
    children = sum(bool(prior.parents & setup.priors.keys()) for prior in setup.priors.values())
    if children <= _MOST_CHILDREN:
        found = found or find_modes(setup, seed)
    # No mixture fits a funnel, so a hierarchy starts from the peaks only if it has several, or if
    # its prior is too far from the data.
    if not found or (children and found.points is not None and _tops(found) < 2):
        lines = [Unconstrain(prior.low, prior.high) for prior in setup.priors.values()]
        try:
            return _sampled(from_prior(setup, lines, rng), seed, rng)
        except ConvergenceError:
            if not found:
                raise
    return _sampled(_from_peaks(found, rng), seed, rng)


def _tops(found: Modes) -> int:
    return sum(peak.sharp for peak in found.peaks)


def _sampled(path: Path, seed: int, rng: np.random.Generator) -> BayesUpdate:
    """A first run shows how many particles are needed. If those are many more, a second is made."""
    setup = path.space.setup
    run = _Run(path, _FIRST_EACH, rng)
    _refuse_improper(path.space, run.points.reshape(len(run.points), -1))
    cost = setup.cost + _OVERHEAD * (len(run.points) + 2)
    room = min(_WORK / (run.evaluations * cost), _MOST_NUMBERS / run.points.size)
    # A run that is nearly too short may exceed the budget. One that is far too short is hopeless.
    growth = min(_WANTED / run.effective, max(room, 2 * LEAST_EFFECTIVE / run.effective))
    if growth > 2 and run.effective > _REPLICATES:
        run = _Run(path, int(_FIRST_EACH * growth), rng)
    values = path.space.values(run.points.reshape(len(run.points), -1))
    if not run.effective > LEAST_EFFECTIVE:
        raise _unconverged(setup, f"its draws are worth only {run.effective:,.0f} independent ones")
    errors = {name: run.error(x.reshape(run.weights.shape)) for name, x in values.items()}
    error: dict[str, Any] = {
        "seed": seed,
        "draws": run.weights.size,
        "chains": _REPLICATES,
        "effective_sample_size": run.effective,
        "r_hat": run.r_hat,
        "mean": errors,
        "log_evidence": run.log_evidence_error,
    }
    draws = WeightedDraws(values, run.weights.ravel(), run.effective)
    return BayesUpdate(SampledPosterior(path.space, draws, "mcmc", error), lambda: run.log_evidence)


def _refuse_improper(space: Space, points: Array) -> None:
    """Draws from an improper posterior spread until floats give out, and may then seem to agree."""
    setup, values = space.setup, space.values(points)
    middle = {name: np.median(x) for name, x in values.items()}
    refuse_level_tails(setup, middle)
    for (name, prior), t in zip(setup.priors.items(), points, strict=True):
        if not prior.proper and t.std() > _ADRIFT:
            tails = Traced(setup, name, Empirical(values[name]), middle)
            for side, end in ((-1, prior.low), (1, prior.high)):
                if lacks(tails.order(side), 0):
                    raise improper([name], setup, f"{end:g}".replace("inf", "infinity"))


def _from_peaks(found: Modes, rng: np.random.Generator) -> Path:
    space, peaks, _, points = found
    count = int(np.clip(1e7 / space.setup.cost, 500, 4000))
    mixture = adapted(space, peaks[:_MOST_PARTS], count, rng)
    if points is not None:
        centre = points.mean(axis=1)
        root = lower_root((points - centre[:, None]) / math.sqrt(points.shape[1]))
        if (np.diag(root) > 0).all():
            shares = np.append((1 - _DEFENSIVE) * mixture.weights, _DEFENSIVE)
            mixture = Proposal(shares, [*mixture.centres, centre], [*mixture.roots, root])
    names = frozenset(space.names)
    reference = Term(names, lambda t, _: mixture.log_density(t), 1, 0)
    posterior = Term(names, lambda t, _: space.log_density(t), 0, 1)
    return Path(space, [reference, posterior], mixture.draw, fitted=True)


class _Run:
    """`points` [unknown, replicate, draw], with `weights` [replicate, draw] that add up to one."""

    def __init__(self, path: Path, each: int, rng: np.random.Generator) -> None:
        particles = Particles(path, _REPLICATES, each, rng)
        shape = len(particles.points), _REPLICATES, -1
        if (logs := particles.direct_weights()) is not None:
            self.points, logs = particles.points.reshape(shape), logs.reshape(shape[1:])
        else:
            steps = particles.temper(_MOST_STEPS, _MOST_SWEEPS)
            for _ in zip(track(range(_MOST_STEPS), "Sampling"), steps, strict=False):
                pass
            if particles.beta < 1:
                raise _unconverged(path.space.setup, "its draws did not reach the posterior")
            kept = []
            for _ in range(_KEPT):
                particles.sweep()
                kept.append(particles.points.reshape(shape).copy())
            self.points = np.concatenate(kept, axis=2)
            logs = np.repeat(particles.log_evidence[:, None], self.points.shape[2], axis=1)
        total = float(logsumexp(logs.ravel()))
        self.evaluations, self.weights = particles.evaluations, np.exp(logs - total)
        # A draw that was impossible has no weight, and may have no place.
        self.points = np.nan_to_num(self.points)
        self.log_evidence, self._shares = total - math.log(logs.size), self.weights.sum(axis=1)
        self.log_evidence_error = float(jackknife_error(np.log1p(-self._shares)))
        sizes, r_hats = np.array([self._mixing(t) for t in self.points]).T
        most = 1 / np.square(self.weights).sum()
        self.effective = float(np.clip(np.nan_to_num(sizes.min()), 1, most))
        self.r_hat = float(r_hats.max())

    def error(self, x: Array) -> float:
        """The standard error of the mean of `x` [replicate, draw]."""
        sums = (self.weights * (x - np.vdot(self.weights, x))).sum(axis=1)
        return float(jackknife_error(sums / (1 - self._shares)))

    def _mixing(self, x: Array) -> tuple[float, float]:
        """The effective sample size, and R-hat with each replicate as a chain."""
        gaps = x - np.vdot(self.weights, x)
        variance = np.vdot(self.weights, gaps**2)
        between = np.nansum((self.weights * gaps).sum(axis=1) ** 2 / self._shares)
        return variance / np.square(self.error(x)), np.sqrt(variance / (variance - between))


def _unconverged(setup: JointDensity, why: str) -> ConvergenceError:
    hint = "the posterior may be improper; try firmer priors"
    return ConvergenceError(f"sequential Monte Carlo did not converge: {why}", setup.place, hint)
