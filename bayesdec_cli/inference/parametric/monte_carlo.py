"""The posterior by simulation: importance sampling, and sequential Monte Carlo.

Importance sampling draws from a mixture q of Student distributions, one at each mode, refitted to
its own weighted draws (Cappé and others, 2008). The weights are p / q, and their mean estimates
the evidence without bias.

Sequential Monte Carlo starts from the same mixture, and uses `tempering` only if the weights are
too uneven: a posterior that is close to normal takes one value of the density for each draw. A
hierarchy has no mode worth finding, and starts from its prior. Independent replicates are pooled by
their evidence, and every error is the jackknife's over them.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, logsumexp, softmax
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.tails import lacks
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.modes import Modes, find_modes
from bayesdec_cli.inference.parametric.propriety import (
    MarginalTails,
    outline_of,
    refuse_level_tails,
)
from bayesdec_cli.inference.parametric.space import Space
from bayesdec_cli.inference.parametric.tempering import (
    LogTerm,
    Particles,
    TemperingPath,
    effective_size,
    from_prior,
)
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.training import jackknife_error
from bayesdec_cli.numerics.newton import Peak, lower_root

# Fewer effective draws than this are no answer (Vehtari and others, 2021).
LEAST_EFFECTIVE = 400

# The proposal's degrees of freedom: its tails must be heavier than the posterior's.
_DF = 4.0
# The share of the proposal that is spread evenly over its parts, at first and after each refit,
# so that a mode whose mass was misjudged is still met.
_EVEN, _EVEN_REFITTED = 0.2, 0.1
_REFITS = 3
# The terms of the density that a method may evaluate, and the bounds on an importance sample.
_WORK, _DRAWS = 1e8, (10_000, 200_000)
# With 32 replicates, twice the estimated error holds the truth 19 times in 20.
_REPLICATES, _FIRST_EACH = 32, 96
# The effective draws that are sought, as far as the work and so many stored numbers allow.
_WANTED, _MOST_NUMBERS = 30_000, 2e7
# The terms that moving one unknown of a particle is worth.
_OVERHEAD = 3
# Draws that spread over so many factors of e call for a look at the tails.
_ADRIFT = 4
# The most temperatures, the most sweeps at each, and the sweeps that are kept at the last.
_MOST_STEPS, _MOST_SWEEPS, _KEPT = 200, 8, 16
# More unknowns than this, with priors that name others, make a large hierarchy.
_MOST_CHILDREN = 4
# The modes that get a part of the mixture each, and the share of one part that spans them all.
_MOST_PARTS, _DEFENSIVE = 64, 0.1


class StudentProposal(NamedTuple):
    """A proposal for positions [unknown, draw]. `roots` are lower triangular roots of its
    scales."""

    weights: Array
    centres: Sequence[Array]
    roots: Sequence[Array]

    @classmethod
    def around(cls, peaks: Sequence[Peak]) -> "StudentProposal":
        logs = np.array([peak.log_mass for peak in peaks])
        shares = (1 - _EVEN) * softmax(logs) + _EVEN / len(peaks)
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

    def refitted(self, t: Array, weights: Array) -> "StudentProposal":
        """Each component moved to the weighted points that are its own, if they are enough."""
        owner = self._each(t).argmax(axis=0)
        shares, centres, roots = [], list(self.centres), list(self.roots)
        for at in range(len(centres)):
            own = np.where(owner == at, weights, 0)
            shares.append(own.sum() + _EVEN_REFITTED / len(centres))
            if own.sum() ** 2 > 3 * len(t) * (own @ own):
                centres[at] = t @ own / own.sum()
                gaps = (t - centres[at][:, None]) * np.sqrt(own / own.sum())
                if (np.diag(lower := lower_root(gaps)) > 0).all():
                    roots[at] = lower
        return StudentProposal(np.array(shares) / sum(shares), centres, roots)


class ImportanceSample(NamedTuple):
    """Positions [unknown, draw] and their `values`, with `weights` that add up to one.

    `log_total` estimates the log evidence.
    """

    points: Array
    values: Mapping[str, Array]
    weights: Array
    effective: float
    log_total: float

    @property
    def draws(self) -> WeightedDraws:
        return WeightedDraws(self.values, self.weights, self.effective)


def importance_sample(
    space: Space, proposal: StudentProposal, count: int, rng: np.random.Generator
) -> ImportanceSample:
    points = proposal.draw(count, rng)
    values, logs = space.at(points)
    logs = logs - proposal.log_density(points)
    if (total := float(logsumexp(logs)) - math.log(count)) == -np.inf:
        return ImportanceSample(points, values, np.full(count, 1 / count), 0.0, total)
    return ImportanceSample(points, values, softmax(logs), effective_size(logs), total)


def adapted_proposal(
    space: Space, peaks: Sequence[Peak], count: int, rng: np.random.Generator
) -> StudentProposal:
    """A part at each of the `peaks`, refitted to samples of `count` draws."""
    proposal = StudentProposal.around(peaks)
    for _ in range(_REFITS):
        sample = importance_sample(space, proposal, count, rng)
        proposal = proposal.refitted(sample.points, sample.weights)
    return proposal


class SampledPosterior(Posterior):
    """Known only by its draws. The `error` of a mean that does not exist is left out."""

    def __init__(
        self, density: JointDensity, draws: WeightedDraws, method: str, error: Mapping[str, Any]
    ) -> None:
        self.names, self.method, self._error = list(density.priors), method, error
        self._density, self._draws = density, draws
        self._marginals: dict[str, Distribution] = {}

    @property
    def error(self) -> Mapping[str, object]:  # type: ignore[override]
        means = self._error["mean"].items()
        known = {name: size for name, size in means if np.isfinite(self.mean(name))}
        return {**self._error, "mean": known}

    @cached_property
    def _middle(self) -> dict[str, float]:
        """Some typical values: a fiftieth of the draws is enough for that."""
        return {name: float(np.median(x[::50])) for name, x in self._draws.values.items()}

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            found = Empirical(self._draws.values[name], self._draws.weights)
            tails = MarginalTails(self._density, name, outline_of(found), self._middle)
            self._marginals[name] = found.known(tails=tails)
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return self._draws


def importance(density: JointDensity, seed: int) -> BayesUpdate:
    """Self-normalised importance sampling, with errors by the delta method (Geweke, 1989)."""
    space, peaks, *_ = find_modes(density, seed)
    rng = np.random.default_rng(seed)
    count = int(np.clip(_WORK // density.cost, *_DRAWS))
    sample = importance_sample(space, adapted_proposal(space, peaks, count // 10, rng), count, rng)
    _, values, weights, effective, log_total = sample
    if effective < LEAST_EFFECTIVE:
        raise ConvergenceError(
            f"importance sampling failed: {count:,} draws are worth only {effective:,.0f}",
            density.place,
            "try --method mcmc, and check that the posterior is proper",
        )
    error = {
        "seed": seed,
        "draws": count,
        "effective_sample_size": effective,
        "mean": {n: float(np.linalg.norm(weights * (x - weights @ x))) for n, x in values.items()},
        "log_evidence": math.sqrt(max(1 / effective - 1 / count, 0)),
    }
    return BayesUpdate.of(SampledPosterior(density, sample.draws, "importance", error), log_total)


def smc(density: JointDensity, seed: int, modes: Modes | None = None) -> BayesUpdate:
    """Sequential Monte Carlo. `modes` are those of the posterior, if they have been sought."""
    rng = np.random.default_rng(seed)
    priors = density.priors
    children = sum(bool(prior.parents & priors.keys()) for prior in priors.values())
    if children <= _MOST_CHILDREN:
        modes = modes or find_modes(density, seed)
    if modes is None:
        return _sampled(from_prior(density, density.lines(), rng), seed, rng)
    # No mixture fits a funnel, so a hierarchy starts from its modes only if it has several, or if
    # its prior is too far from the data.
    if children and modes.points is not None and sum(peak.sharp for peak in modes.peaks) < 2:
        with suppress(ConvergenceError):
            return _sampled(from_prior(density, density.lines(), rng), seed, rng)
    return _sampled(_from_modes(modes, rng), seed, rng)


def _sampled(path: TemperingPath, seed: int, rng: np.random.Generator) -> BayesUpdate:
    """A first run shows how many particles are needed. If those are many more, a second is made."""
    density = path.space.density
    run = _Replicates(path, _FIRST_EACH, rng)
    _refuse_improper(path.space, run.points.reshape(len(run.points), -1))
    cost = density.cost + _OVERHEAD * (len(run.points) + 2)
    room = min(_WORK / (run.evaluations * cost), _MOST_NUMBERS / run.points.size)
    # A run that is nearly too short may exceed the budget. One that is far too short is hopeless.
    growth = min(_WANTED / run.effective, max(room, 2 * LEAST_EFFECTIVE / run.effective))
    if growth > 2 and run.effective > _REPLICATES:
        run = _Replicates(path, int(_FIRST_EACH * growth), rng)
    values = path.space.values(run.points.reshape(len(run.points), -1))
    if not run.effective > LEAST_EFFECTIVE:
        raise _unconverged(
            density, f"its draws are worth only {run.effective:,.0f} independent ones"
        )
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
    return BayesUpdate.of(SampledPosterior(density, draws, "mcmc", error), run.log_evidence)


def _refuse_improper(space: Space, points: Array) -> None:
    """Draws from an improper posterior spread until floats give out, and may then seem to agree."""
    density, values = space.density, space.values(points)
    middle = {name: np.median(x) for name, x in values.items()}
    refuse_level_tails(density, middle)
    for (name, prior), t in zip(density.priors.items(), points, strict=True):
        if not prior.proper and t.std() > _ADRIFT:
            tails = MarginalTails(density, name, outline_of(Empirical(values[name])), middle)
            for side, end in ((-1, prior.low), (1, prior.high)):
                if lacks(tails.index(side), 0):
                    raise improper([name], density, end)


def _from_modes(modes: Modes, rng: np.random.Generator) -> TemperingPath:
    """From a mixture at the modes, with a defensive part (Hesterberg, 1995) that spans them."""
    space, peaks, _, points = modes
    count = int(np.clip(_WORK / 10 / space.density.cost, 500, 4000))
    mixture = adapted_proposal(space, peaks[:_MOST_PARTS], count, rng)
    if points is not None:
        centre = points.mean(axis=1)
        root = lower_root((points - centre[:, None]) / math.sqrt(points.shape[1]))
        if (np.diag(root) > 0).all():
            shares = np.append((1 - _DEFENSIVE) * mixture.weights, _DEFENSIVE)
            mixture = StudentProposal(shares, [*mixture.centres, centre], [*mixture.roots, root])
    names = frozenset(space.names)
    reference = LogTerm(names, lambda t, _: mixture.log_density(t), 1, 0)
    posterior = LogTerm(names, lambda t, _: space.log_density(t), 0, 1)
    return TemperingPath(space, [reference, posterior], mixture.draw, fitted=True)


class _Replicates:
    """`points` [unknown, replicate, draw], with `weights` [replicate, draw] that add up to one."""

    def __init__(self, path: TemperingPath, each: int, rng: np.random.Generator) -> None:
        particles = Particles(path, _REPLICATES, each, rng)
        shape = len(particles.points), _REPLICATES, -1
        if (logs := particles.direct_weights()) is not None:
            self.points, logs = particles.points.reshape(shape), logs.reshape(shape[1:])
        else:
            steps = particles.temper(_MOST_STEPS, _MOST_SWEEPS)
            for _ in zip(track(range(_MOST_STEPS), "Sampling"), steps, strict=False):
                pass
            if particles.beta < 1:
                raise _unconverged(path.space.density, "its draws did not reach the posterior")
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


def _unconverged(density: JointDensity, why: str) -> ConvergenceError:
    hint = "the posterior may be improper; try firmer priors"
    return ConvergenceError(f"sequential Monte Carlo did not converge: {why}", density.place, hint)
