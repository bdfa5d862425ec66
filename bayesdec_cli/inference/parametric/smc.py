"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), in 32 replicates.

Particles drawn from a reference q are led to the posterior p through the densities
q^(1 - beta) p^beta. Each rise in beta halves their effective number; they are then resampled, and
moved by Metropolis steps. The weights give each mode its probability even where no step could cross
between modes. The product of their means estimates the evidence; as the temperatures and the steps
adapt to the particles, that estimate is consistent but not exactly unbiased.

Steps are those of differential evolution: differences between other particles (ter Braak, 2006).
Unknowns that share no term of the density are moved at once, each accepted on its own. In a
hierarchy, the hyperparameters are also moved in the non-centred form (Yu and Meng, 2011).

`smc` takes for q the mixture that importance sampling would, and tempers only if the weights are
too uneven: a posterior that is close to normal takes one value of the density for each draw. A
hierarchy has no mode worth finding, and starts from its prior. The replicates are resampled apart,
but share their temperatures and proposals. They are pooled by their evidence, and the errors of the
means and of the evidence are the jackknife's over them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, effective_size, logsumexp, softmax
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.continuous import Lognormal, Normal, Symmetric
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.tails import lacks_mean
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.importance import (
    LEAST_EFFECTIVE,
    WORK,
    SampledPosterior,
    StudentProposal,
    adapted_proposal,
)
from bayesdec_cli.inference.parametric.propriety import (
    MarginalTails,
    marker_quantiles,
    refuse_level_tails,
)
from bayesdec_cli.inference.parametric.space import Modes, Space
from bayesdec_cli.inference.posterior import WeightedDraws
from bayesdec_cli.inference.training import jackknife_error
from bayesdec_cli.numerics.newton import lower_root
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.numerics.transforms import Unconstrain

# Stands for the log of 0, so that a power of 0 cancels it.
_IMPOSSIBLE = -1e300
# The share of effective particles that a rise in beta leaves, and that at which the reference is
# close enough to need no tempering.
_ESS_KEPT, _ESS_ENOUGH = 0.5, 0.25
# The acceptance rate at which steps are aimed, and the share that are an unscaled difference, which
# leads from one mode to another.
_ACCEPTED, _FULL_STEPS = 0.3, 0.15
# Particles have moved enough once no unknown is more correlated than this with where it was.
_MIXED = 0.6
# A sweep moves so many blocks of unknowns one by one, and all of them together unless a hierarchy
# has more than so many at its foot.
_MOST_BLOCKS, _MANY_CHILDREN = 4, 10
# The sd of the log of a step's random length, which suits modes of unlike widths.
_JITTER = 0.7
# The draws that show the size of each prior.
_PILOT = 200
# The reference for a prior that cannot be drawn from: on the unknown's line, it spans e^8 each way.
_WIDE = Normal(0.0, 4.0)

# With 32 replicates, twice the estimated error holds the truth 19 times in 20.
_REPLICATES, _FIRST_EACH = 32, 96
# The effective draws that are sought, as far as the work and so many stored numbers allow.
_WANTED, _MOST_NUMBERS = 30_000, 2e7
# The terms that moving one unknown of a particle is worth.
_OVERHEAD = 3
# Under an improper prior, positions with a greater sd than this call for a test of the tails.
_SUSPECT_SD = 4
# The most temperatures, the most sweeps at each, and the sweeps that are kept at the last.
_MOST_STEPS, _MOST_SWEEPS, _KEPT = 200, 8, 16
# More unknowns than this, with priors that name others, make a large hierarchy.
_MOST_CHILDREN = 4
# The modes that get a part of the mixture each, and the share of one part that spans them all.
_MOST_PARTS, _DEFENSIVE = 64, 0.1


class LogTerm(NamedTuple):
    """A factor of the density: the unknowns that it names, and its log given their positions and
    values. `start` and `end` are its powers in the reference and in the posterior, and `size`
    counts the priors and samples in it."""

    names: frozenset[str]
    log: Callable[[Array, Values], Value]
    start: int
    end: int
    size: int = 1


class TemperingPath(NamedTuple):
    """From a reference to the posterior. `draw` gives positions from the reference; `fitted` says
    that it is near enough to the posterior to propose moves, and is the first of the `terms`."""

    space: Space
    terms: Sequence[LogTerm]
    draw: Callable[[int, np.random.Generator], Array]
    fitted: bool = False


def prior_draws(
    density: JointDensity, lines: Sequence[Unconstrain], count: int, rng: np.random.Generator
) -> tuple[dict[str, Array], dict[str, Unconstrain]]:
    """Values from the priors in turn; and the lines of those from a wide reference instead."""
    values: dict[str, Array] = {}
    wide = {}
    for (name, prior), line in zip(density.priors.items(), lines, strict=True):
        known = {**density.values, **values}
        if prior.formula and prior.formula.names <= known.keys():
            values[name] = _drawn(prior.formula, known, count, rng)
        else:
            values[name], wide[name] = line.value(_WIDE.draw(rng, count)), line
    return values, wide


def _drawn(formula: Formula, known: Values, count: int, rng: np.random.Generator) -> Array:
    """NaN where the unknowns above leave no distribution."""
    valid = np.broadcast_to(formula.unchecked(known).valid, count)
    found = np.full(count, np.nan)
    if valid.any():
        own = {name: x[valid] if np.ndim(x) else x for name, x in known.items()}  # type: ignore[index]
        found[valid] = formula.unchecked(own).draw(rng, int(valid.sum()))
    return found


def from_prior(
    density: JointDensity, lines: Sequence[Unconstrain], rng: np.random.Generator
) -> TemperingPath:
    """An unknown whose prior cannot be drawn from starts widely spread over its one of `lines`."""
    values, wide = prior_draws(density, lines, _PILOT, rng)
    # Straight over the bulk of each prior, so that a straight ridge stays so.
    sizes = [np.median(np.nan_to_num(np.abs(x), nan=1)) or 1.0 for x in values.values()]
    own = [Unconstrain(k.low, k.high, 0.0, 8 * size) for k, size in zip(lines, sizes, strict=True)]
    space = Space(density, own)

    # Factors with the same unknowns and powers make one term, as they always change together.
    alike: dict[tuple[frozenset[str], int, int], list[Callable[[Values], Value]]] = {}

    def add(names: Iterable[str], log: Callable[[Values], Value], start: int, end: int) -> None:
        alike.setdefault((frozenset(density.priors).intersection(names), start, end), []).append(
            log
        )

    def log_wide(name: str, known: Values) -> Value:
        line, x = wide[name], known[name]
        return _WIDE.logpdf(line.position(x)) - line.log_jacobian(x)

    def log_jacobian(name: str, line: Unconstrain, known: Values) -> Value:
        return line.log_jacobian(known[name])

    def total(logs: Sequence[Callable[[Values], Value]], _: Array, known: Values) -> Value:
        return sum(log(known) for log in logs)

    def draw(count: int, rng: np.random.Generator) -> Array:
        return space.clipped(space.positions(prior_draws(density, lines, count, rng)[0]))

    for (name, prior), line in zip(density.priors.items(), own, strict=True):
        add([name], partial(log_jacobian, name, line), 1, 1)
        add(prior.parents | {name}, prior.log_density, int(name not in wide), 1)
    for name in wide:
        add([name], partial(log_wide, name), 1, 0)
    for condition in density.conditions:
        add(condition.parents, condition.log_density, 0, 1)
    for sample in density.samples:
        alone = density._replace(samples=(sample,), values={})
        add(sample.likelihood.names, alone.log_likelihood, 0, 1)
    terms = [
        LogTerm(names, partial(total, logs), start, end, len(logs))
        for (names, start, end), logs in alike.items()
    ]
    return TemperingPath(space, terms, draw)


class Particles:
    """`points` [unknown, particle] are equally likely within each of the `replicates`, which lie
    one after another. `log_evidence` [replicate] also weighs the replicates against each other.

    `evaluations` counts the values of the full density that have been needed.
    """

    def __init__(
        self, path: TemperingPath, replicates: int, each: int, rng: np.random.Generator
    ) -> None:
        self.path, self.space, self.replicates, self._rng = path, path.space, replicates, rng
        self.beta, self.log_evidence, self.evaluations = 0.0, np.zeros(replicates), 0.0
        names = self.space.names
        self._starts, self._ends, self._sizes = np.array([t[2:] for t in path.terms], dtype=float).T
        self._named = np.array([[name in term.names for term in path.terms] for name in names])
        self._blocks = _independent_blocks(self._named)
        priors = self.space.density.priors
        self._children = {
            at: prior.formula
            for at, prior in enumerate(priors.values())
            if prior.formula and prior.parents & {*names} and not prior.formula.components
            if prior.parents.isdisjoint(names[at:])
        }
        above = {name for formula in self._children.values() for name in formula.names}
        self._tops = [at for at, n in enumerate(names) if n in above and at not in self._children]
        self._scales: dict[object, Array] = {}
        self.points = path.draw(replicates * each, rng)
        self._values = np.array([*self.space.values(self.points).values()])
        self._logs = self._evaluate(self.points, self._values, np.arange(len(path.terms)))

    @property
    def log_posterior(self) -> Array:
        return self._ends @ self._logs

    @property
    def _powers(self) -> Array:
        return self._starts + self.beta * (self._ends - self._starts)

    def _gains(self) -> Array:
        """The log of the posterior over the reference."""
        possible = (self._logs > _IMPOSSIBLE).all(axis=0)
        return np.where(possible, (self._ends - self._starts) @ self._logs, -np.inf)

    def direct_weights(self) -> Array | None:
        """Log weights that lead straight to the posterior, if the reference is close to it."""
        gains = self._gains()
        return gains if effective_size(softmax(gains)) > _ESS_ENOUGH * len(gains) else None

    def temper(self, most_steps: int, most_sweeps: int) -> Iterator[None]:
        """Raise beta towards 1, pausing after each step."""
        for _ in range(most_steps):
            self._reweigh()
            before = self.points.copy()
            for _ in range(most_sweeps):
                self.sweep()
                if _correlations(before, self.points).max() < _MIXED:
                    break
            yield
            if self.beta == 1:
                return

    def _reweigh(self) -> None:
        """Raise beta until the effective size is halved, and resample each replicate."""
        gains = self._gains()
        if not (wanted := _ESS_KEPT * np.isfinite(gains).sum()):
            raise ConvergenceError("no draw could have produced the data", self.space.density.place)
        rise = 1 - self.beta
        if effective_size(softmax(rise * gains)) < wanted:
            log_rise = find_root(
                lambda log: effective_size(softmax(np.exp(log) * gains)) - wanted,
                -690,
                math.log(rise),
                1e-2,
            )
            rise = math.exp(log_rise)
        self.beta = 1.0 if rise >= 1 - self.beta else self.beta + rise
        logs = rise * gains.reshape(self.replicates, -1)
        totals, each = logsumexp(logs, 1), logs.shape[1]
        self.log_evidence = self.log_evidence + totals - math.log(each)
        # Systematic resampling. A replicate with no weight left copies the best, and counts for 0.
        rows = np.where(totals > -np.inf, np.arange(self.replicates), totals.argmax())
        sums = np.cumsum(np.exp(logs[rows] - logs[rows].max(axis=1, keepdims=True)), axis=1)
        reached = np.floor(each * (sums / sums[:, -1:]) + self._rng.random((self.replicates, 1)))
        copies = np.diff(reached, axis=1, prepend=0).astype(int)
        chosen = np.repeat(rows[:, None] * each + np.arange(each), copies.ravel())
        self.points, self._values = self.points[:, chosen], self._values[:, chosen]
        self._logs, self._pool = self._logs[:, chosen], self.points.copy()

    def sweep(self) -> None:
        """One step of each kind, for every particle."""
        everything = list(range(len(self.points)))
        for at in self._rng.permutation(len(self._blocks))[:_MOST_BLOCKS]:
            self._step(self._blocks[at], apart=True)
        if len(everything) > 1:
            self._step(self._tops if len(self._children) > _MANY_CHILDREN else everything)
        if self._children and self._tops:
            self._step(self._tops, carry=True)
        if self.path.fitted:
            points = self.path.draw(self.points.shape[1], self._rng)
            bias = self._logs[0] - self.path.terms[0].log(points, {})
            self._try(everything, points, self._placed(points, everything), bias, apart=False)

    def _step(self, rows: list[int], apart: bool = False, carry: bool = False) -> None:
        """Move the unknowns in `rows`: each alone if `apart`, with their children if `carry`."""
        rng, count, pool = self._rng, self.points.shape[1], self._pool[rows]
        first = np.full((len(rows), 1), 1.0) if apart else np.full((1, 1), len(rows) ** -0.5)
        scales = self._scales.setdefault((*rows, apart, carry), first)
        lengths = np.where(
            rng.random(count) < _FULL_STEPS, 1, scales * rng.lognormal(0, _JITTER, count)
        )
        gaps = pool[:, rng.integers(count, size=count)] - pool[:, rng.integers(count, size=count)]
        if apart:
            # Each unknown's step must be symmetric whatever the others' are.
            gaps *= rng.integers(2, size=gaps.shape) * 2 - 1
        points = self.points.copy()
        points[rows] += lengths * gaps
        values = self._placed(points, rows)
        bias = self._carry(points, values) if carry else 0.0
        taken = self._try([*rows, *self._children] if carry else rows, points, values, bias, apart)
        scales *= np.exp(2 * (taken.mean(axis=1, keepdims=True) - _ACCEPTED))
        np.minimum(scales, 2, out=scales)

    def _placed(self, points: Array, rows: Sequence[int]) -> Array:
        values = self._values.copy()
        for at in rows:
            values[at] = self.space.value(at, points[at])
        return values

    def _carry(self, points: Array, values: Array) -> Value:
        """Shift and stretch each child as its prior has been; gives the log of the Jacobian."""
        log_jacobian: Value = 0.0
        before, after = self._known(self._values), self._known(values)
        for at, formula in self._children.items():
            old, new = (_spread(formula, self.space.lines[at], known) for known in (before, after))
            points[at] = new[0] + (points[at] - old[0]) * new[1] / old[1]
            values[at] = self.space.value(at, points[at])
            log_jacobian = log_jacobian + np.log(new[1] / old[1])
        return log_jacobian

    def _try(
        self, rows: list[int], points: Array, values: Array, bias: Value, apart: bool
    ) -> Array:
        """Metropolis and Hastings' rule: [unknown, particle] if `apart`, else [1, particle]."""
        terms = np.flatnonzero(self._named[rows].any(axis=0))
        logs, named = self._evaluate(points, values, terms), self._named[rows][:, terms]
        rises = self._powers[terms, None] * (logs - self._logs[terms])
        # A fitted path's density goes on beyond the floats that its values can hold.
        lost = np.isnan(points[rows]) | (
            (points != self.space.clipped(points))[rows] & (not self.path.fitted)
        )
        if apart:
            rises = named.astype(float) @ rises
        else:
            rises, lost = rises.sum(axis=0, keepdims=True), lost.any(axis=0)
        taken = (rises + bias > -self._rng.standard_exponential(rises.shape)) & ~lost
        self.points[rows] = np.where(taken, points[rows], self.points[rows])
        self._values[rows] = np.where(taken, values[rows], self._values[rows])
        owners = taken[named.argmax(axis=0)] if apart else taken
        self._logs[terms] = np.where(owners, logs, self._logs[terms])
        return taken

    def _known(self, values: Array) -> Values:
        return {**self.space.density.values, **dict(zip(self.space.names, values, strict=True))}

    def _evaluate(self, points: Array, values: Array, terms: Array) -> Array:
        """The logs of those `terms`, as [term, particle]."""
        known, logs = self._known(values), np.empty((len(terms), points.shape[1]))
        for row, at in zip(logs, terms, strict=True):
            row[:] = self.path.terms[at].log(points, known)
        self.evaluations += points.shape[1] * self._sizes[terms].sum() / self._sizes.sum()
        return np.where(np.abs(logs) < -_IMPOSSIBLE, logs, _IMPOSSIBLE)


def _correlations(before: Array, after: Array) -> Array:
    before, after = (x - x.mean(axis=1, keepdims=True) for x in (before, after))
    return np.sum(before * after, 1) / np.sqrt(np.sum(before**2, 1) * np.sum(after**2, 1))


def _independent_blocks(named: Array) -> list[list[int]]:
    """Sets of unknowns of which no term [unknown, term] names two, by greedy colouring."""
    blocks: list[list[int]] = []
    for at, own in enumerate(named):
        free = next((block for block in blocks if not (named[block] & own).any()), None)
        if free is None:
            blocks.append([at])
        else:
            free.append(at)
    return blocks


def _spread(formula: Formula, line: Unconstrain, known: Values) -> tuple[Value, Value]:
    """About where on its line a prior lies, and how widely; (0, 1) where it has no moments."""
    prior = formula.unchecked(known)
    if isinstance(prior, Lognormal):
        return prior.mu, prior.sigma
    centre, scale = prior.arguments[-2:] if isinstance(prior, Symmetric) else (prior.mean, prior.sd)
    place, width = line.position(centre), scale / np.exp(line.log_jacobian(centre))
    usable = np.isfinite(place + width) & (width > 0)
    return np.where(usable, place, 0), np.where(usable, width, 1)


def is_large_hierarchy(density: JointDensity) -> bool:
    """Whether so many priors name other unknowns that no mode is worth finding."""
    return _children(density) > _MOST_CHILDREN


def _children(density: JointDensity) -> int:
    return sum(bool(prior.parents & density.priors.keys()) for prior in density.priors.values())


def smc(density: JointDensity, seed: int, modes: Modes | None) -> BayesUpdate:
    """Sequential Monte Carlo, from the `modes` of the posterior or else from its prior."""
    rng = np.random.default_rng(seed)
    if modes is None:
        return _sampled(from_prior(density, density.lines(), rng), seed, rng)
    # No mixture fits a funnel, so a hierarchy starts from its modes only if it has several, or if
    # its prior is too far from the data.
    if (
        _children(density)
        and modes.points is not None
        and sum(peak.smooth for peak in modes.peaks) < 2
    ):
        with suppress(ConvergenceError):
            return _sampled(from_prior(density, density.lines(), rng), seed, rng)
    return _sampled(_from_modes(modes, rng), seed, rng)


def _sampled(path: TemperingPath, seed: int, rng: np.random.Generator) -> BayesUpdate:
    """A first run shows how many particles are needed. If those are many more, a second is made."""
    density = path.space.density
    run = _Replicates(path, _FIRST_EACH, rng)
    _refuse_improper(path.space, run.points.reshape(len(run.points), -1))
    cost = density.cost + _OVERHEAD * (len(run.points) + 2)
    room = min(WORK / (run.evaluations * cost), _MOST_NUMBERS / run.points.size)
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
        if not prior.proper and t.std() > _SUSPECT_SD:
            tails = MarginalTails(density, name, marker_quantiles(Empirical(values[name])), middle)
            for side, end in ((-1, prior.low), (1, prior.high)):
                if lacks_mean(tails.index(side), 0):
                    raise improper([name], density, end)


def _from_modes(modes: Modes, rng: np.random.Generator) -> TemperingPath:
    """From a mixture at the modes, with a defensive part (Hesterberg, 1995) that spans them."""
    space, peaks, _, points = modes
    count = int(np.clip(WORK / 10 / space.density.cost, 500, 4000))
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
