"""Weighted draws of the unknowns and of a sample's outcome, by randomised quasi-Monte Carlo.

The points are independent shifts of one rank-1 lattice rule (Cranley and Patterson, 1976). Each
shift is a replicate, and their scatter gives a standard error. A point becomes a draw by inversion
where quantiles are quick, and otherwise by importance sampling. Where no proposal is efficient,
the posterior's own draws are used.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem, weights_under_test
from bayesdec_cli.analyses.sample_size.grid import WeightedStates, normal_cdf
from bayesdec_cli.core.arrays import Array, Values, softmax
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.posterior import resampled
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.numerics.transforms import Unconstrain

REPLICATES = 8
# Points in a replicate: primes, for the lattice, each about four times the one before.
POINTS = (2_039, 8_191, 32_749, 131_071)

# Scores are logistic with this scale and weighted to be normal. The heavier tails reach rare
# events, and the weights vanish at the faces of the unit cube, as a lattice rule needs.
_SCALE = 0.7
# Quantile functions are slow, so they are interpolated between these scores, to about 1e-5.
_TABULATED = np.linspace(-7.0, 7.0, 2_001)
# Importance sampling gives way to plain draws where its effective share of the points is less.
_LEAST_EFFICIENCY = 0.1
_PILOT_DRAWS = 4_000
# Counts whose quantiles are slow, and whose tails are no heavier than a logistic's.
_COUNTS = ("binomial", "poisson", "negative_binomial")
# Densities whose quantiles are slow. Their logs or logits have tails that a logistic covers, with
# weights of finite variance, while their spread is at most this.
_SLOW, _WIDEST = ("beta", "gamma"), 1.2

# From logistic scores [unknown, point] to the unknowns and their log importance weights.
_Proposal: TypeAlias = Callable[[Array], tuple[dict[str, Array], Array]]


@cache
def _generator(points: int, dimensions: int) -> Array:
    """A rank-1 lattice rule, built component by component (Nuyens and Cools, 2006).

    Over the powers of a primitive root, the worst-case errors of all candidates are a convolution.
    """
    for root in range(2, points):
        powers = np.ones(1, dtype=np.int64)
        while len(powers) < points - 1:
            powers = np.append(powers, powers * pow(root, len(powers), points) % points)
        powers = powers[: points - 1]
        if (powers == 1).sum() == 1:
            break
    u = powers / points
    kernel = 2 * np.pi**2 * (u * u - u + 1 / 6)
    spectrum, weights, chosen = np.fft.rfft(kernel), np.ones(points - 1), []
    for _ in range(dimensions):
        errors = np.fft.irfft(spectrum * np.fft.rfft(weights).conj(), points - 1)
        # Candidates tie by symmetry, and rounding must not choose among them.
        at = int(np.argmax(errors <= errors.min() + 1e-9 * np.ptp(errors)))
        chosen.append(powers[at])
        weights *= 1 + np.roll(kernel, -at) / max(dimensions, 4)
    return np.array(chosen)


def _scores(points: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Logistic scores as [dimension, point], one replicate after another."""
    lattice = _generator(points, dimensions)[:, None, None] * np.arange(points) % points / points
    u = (lattice + rng.random((dimensions, REPLICATES, 1))) % 1
    u = np.clip(u, 1e-15, 1 - 1e-15).reshape(dimensions, -1)
    return np.asarray(_SCALE * np.log(u / (1 - u)))


def _log_logistic(z: Array) -> Array:
    """The log density of the scores, up to a constant."""
    t = np.abs(z) / _SCALE
    return np.asarray(-t - 2 * np.log1p(np.exp(-t)))


def _to_normal(z: Array) -> Array:
    """The log weights that make logistic scores normal, up to a constant."""
    return np.asarray(-z * z / 2 - _log_logistic(z))


def draw_from(law: Distribution, z: Array) -> tuple[Array, Array]:
    """A value of `law` in each state, from its logistic score `z`, and its log importance weight.

    It is the quantile at that score where quantiles are quick, and otherwise a proposal.
    """
    if law.name in _COUNTS:
        # A rounded logistic. The quarter gives a rare count its share of the points.
        spread = np.sqrt(law.sd**2 + 1 / 4)
        x = np.round(law.mean + spread * z)
        near, far = ((np.abs(x - law.mean) + side) / (_SCALE * spread) for side in (-0.5, 0.5))
        proposed = 1 / (1 + np.exp(near)) - 1 / (1 + np.exp(far))
        return np.clip(x, *law.support), law.logpdf(x) - np.log(proposed)
    if law.name in _SLOW and law.batch_shape:
        # A logistic in the log or the logit, unless the law's tails there are heavier.
        line = Unconstrain(*map(float, law.support))
        spread = law.sd / np.exp(line.log_jacobian(law.mean))
        if np.nanmax(spread) <= _WIDEST:
            x = line.value(line.position(law.mean) + spread * z)
            return x, law.logpdf(x) + line.log_jacobian(x) + np.log(spread) - _log_logistic(z)
    if law.name in _SLOW and not law.batch_shape:
        return np.interp(z, _TABULATED, law.at_score(_TABULATED)[0]), _to_normal(z)
    return law.at_score(np.clip(z, _TABULATED[0], _TABULATED[-1]))[0], _to_normal(z)


def _from_marginal(posterior: ParametricPosterior, name: str) -> _Proposal:
    """By inversion, for an unknown that is tied to no other."""
    marginal = posterior.marginal(name)
    table = None if marginal.discrete else marginal.quantile(normal_cdf(_TABULATED))

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        inside = np.clip(z[0], _TABULATED[0], _TABULATED[-1])
        x = (
            marginal.quantile(normal_cdf(inside))
            if table is None
            else np.interp(inside, _TABULATED, table)
        )
        return {name: x}, _to_normal(z[0])

    return propose


def _from_prior(part: JointDensity) -> _Proposal:
    """Each unknown from its prior, given those before it, weighted by the data in hand."""

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        values: dict[str, Array] = {}
        logs, stated = np.zeros((2, z.shape[1]))
        for (name, prior), scores in zip(part.priors.items(), z, strict=True):
            assert prior.formula is not None
            law = prior.formula.unchecked({**part.values, **values})
            x, weights = draw_from(law, scores)
            values[name] = x
            logs += np.where((x >= prior.low) & (x <= prior.high) & law.valid, weights, -np.inf)
            stated += law.logpdf(x)
        # At a pole of a prior both densities are infinite, and only the data weigh.
        ratio = part.log_density(values) - stated
        return values, logs + np.where(np.isfinite(stated), ratio, part.log_likelihood(values))

    return propose


def _from_normal(part: JointDensity, pilot: Values) -> _Proposal:
    """A normal with the moments of `pilot` draws, in coordinates that have no bounds."""
    # Within three standard deviations an unbounded coordinate stays nearly straight.
    lines = {
        name: Unconstrain(
            prior.low, prior.high, np.median(pilot[name]), 3 * float(np.std(pilot[name]))
        )
        for name, prior in part.priors.items()
    }
    positions = np.array([np.clip(lines[n].position(pilot[n]), *lines[n].limits()) for n in lines])
    variances, axes = np.linalg.eigh(np.cov(positions))
    root = axes * np.sqrt(np.maximum(variances, 0))

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        t = positions.mean(axis=1, keepdims=True) + root @ z
        values = {name: line.value(own) for (name, line), own in zip(lines.items(), t, strict=True)}
        jacobian = sum(line.log_jacobian(values[name]) for name, line in lines.items())
        return values, part.log_density(values) + jacobian - _log_logistic(z).sum(axis=0)

    return propose


def _normalised(logs: Array) -> Array:
    """Weights that add up to one. A point whose log weight is not a number is impossible."""
    return softmax(np.where(logs < np.inf, logs, -np.inf))


def reweighted(weights: Array, logs: Array) -> Array:
    """`weights` times exp(`logs`), adding up to one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _normalised(np.log(weights) + logs)


class SimulatedStates(NamedTuple):
    """Draws of the unknowns as `states`, one replicate after another, and `spare` scores for more.

    `effective` counts the independent draws behind them, where a Markov chain gave only so many.
    """

    states: WeightedStates
    spare: Array
    effective: float


class Simulator:
    """Draws from the `posterior` of `names`, with `spare` dimensions left over for outcomes."""

    def __init__(
        self, posterior: ParametricPosterior, names: Sequence[str], spare: int, seed: int
    ) -> None:
        self._posterior, self._spare, self._seed = posterior, spare, seed
        parts = [part for part in posterior.density.parts() if part.owners().keys() & set(names)]
        with np.errstate(all="ignore"):
            self._parts = [([*part.owners()], self._proposal(part)) for part in parts]

    def _proposal(self, part: JointDensity) -> _Proposal | None:
        """The most efficient for one independent part of the model, or None if none will do."""
        names, priors = [*part.owners()], part.priors.values()
        if len(names) == 1:
            return _from_marginal(self._posterior, names[0])
        if names != [*part.priors]:
            return None
        rng = np.random.default_rng(self._seed)
        proposals = [_from_prior(part)] if all(p.formula and p.proper for p in priors) else []
        if (part.samples or not proposals) and not any(prior.discrete for prior in priors):
            pilot = resampled(self._posterior.draws(names, _PILOT_DRAWS, rng), _PILOT_DRAWS, rng)
            proposals.append(_from_normal(part, pilot))
        z = _scores(POINTS[0], len(names), rng)
        best, most = None, _LEAST_EFFICIENCY
        for proposal in proposals:
            weights = _normalised(proposal(z)[1])
            if (efficiency := 1 / (weights @ weights) / len(weights)) > most:
                best, most = proposal, efficiency
        return best

    def draw(self, points: int) -> SimulatedStates:
        """`points` in each replicate."""
        rng, count = np.random.default_rng([self._seed, points]), REPLICATES * points
        z = _scores(points, sum(len(names) for names, _ in self._parts) + self._spare, rng)
        values: dict[str, Array] = {}
        logs, effective = np.zeros(count), np.inf
        for names, proposal in self._parts:
            own, z = z[: len(names)], z[len(names) :]
            if proposal is None:
                draws = self._posterior.draws(names, count, rng)
                values |= resampled(draws, count, rng)
                effective = min(effective, draws.effective or np.inf)
                continue
            with np.errstate(all="ignore"):
                found, weights = proposal(own)
            values |= found
            logs += weights
        weights = _normalised(logs)
        # An impossible draw keeps its place in the lattice, with values that are safe to evaluate.
        rows = np.where(weights > 0, np.arange(count), weights.argmax())
        return SimulatedStates(
            WeightedStates({n: x[rows] for n, x in values.items()}, weights), z, effective
        )


def simulator_of(experiment: SamplingProblem) -> Callable[[int], SimulatedStates]:
    """Draws of the unknowns, and of `next` if it is named, with a spare score for each outcome."""
    predicts, seed = NEXT in experiment.named, experiment.seed + experiment.check
    outcomes = sum(1 + bool(statistic.scatter) for statistic in experiment.statistics)
    simulator = Simulator(experiment.posterior, experiment.names, outcomes + predicts, seed)

    @cache
    def simulate(points: int) -> SimulatedStates:
        states, spare, effective = simulator.draw(points)
        if predicts:
            law = experiment.future.bind({**experiment.values, **states.values})
            future, logs = draw_from(law, spare[-1])
            states = WeightedStates(
                states.values | {NEXT: future}, reweighted(states.weights, logs)
            )
        weights = weights_under_test(experiment, states)
        return SimulatedStates(states._replace(weights=weights), spare, effective)

    return simulate
