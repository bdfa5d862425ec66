"""The posterior of a hierarchical model of groups: partial pooling.

Given the hyperparameters φ that the groups share (mu, tau, sigma or w), each group's own value θ_j
has a conjugate posterior, and the data a closed marginal likelihood (see `conditionals`). So

    p(φ | y) ∝ p(φ) p(y | φ),        p(θ_j | y) = integral of p(θ_j | φ, y_j) p(φ | y) dφ

(Gelman and others, Bayesian Data Analysis, chapter 5). The integral over φ, of at most three
dimensions, is by `sinh_quadrature` with its stated error.

On request the nodes are instead the draws of a collapsed Gibbs sampler, which redraws each
hyperparameter in turn by slice sampling (Neal, 2003). The groups are integrated out, so that a
small tau traps no chain, and R-hat tells whether the chains have mixed.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ConvergenceError, Place, ProblemError, listing
from bayesdec_cli.core.expression import Expression, evaluate
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import (
    Beta,
    Flat,
    Jeffreys,
    Lomax,
    Normal,
    Reciprocal,
    Uniform,
)
from bayesdec_cli.distributions.empirical import Empirical, Point
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.mixture import mixture_moments
from bayesdec_cli.inference.posterior import (
    Posterior,
    WeightedDraws,
    arbitrary_factor,
    check_method,
    diagnose,
)
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.sinh_quadrature import SinhQuadrature, Unknown
from bayesdec_cli.kinds.groups.conditionals import (
    BinomialBeta,
    ConjugateModel,
    NormalNormal,
)
from bayesdec_cli.kinds.groups.model import MU, NEW, SIGMA, TAU, Groups, W
from bayesdec_cli.numerics.quadrature import Nodes

# Steps of each chain. Chains start spread over the posterior, so a short warm-up is enough.
_WARM_UP, _KEPT = 30, 100
# The slice sampler's first interval, in multiples of `Bulk.width`, which is about two sds.
_WINDOW = 5
# Beyond this many nodes, only a mixture's moments use them all.
_MANY_NODES = 4_000
# Chains have mixed once R-hat is below this.
_MIXED = 1.05
# A quadrature's error is remarked on above this, where it could show in four digits.
_VISIBLE = 1e-4
# Probabilities by the last two rules must agree this well at these points, in sds of mu.
_SMOOTH, _PROBES = 1e-3, np.array([-1.3, -0.6, -0.1, 0.3, 0.9])
# Between these multiples of tau or sigma, an sd that follows it grows a hundredfold.
_FAR_FACTORS = np.array([1e6, 1e8])
# Chains times groups in one Gibbs step, within these numbers of chains.
_GIBBS_CELLS, _CHAINS = 20_000, (16, 200)
# Every so many of the chains' draws make the smaller set of nodes, `Nodes.coarse`.
_THINNING = 7


def infer(problem: Groups, values: Values, method: str | None, seed: int) -> "GroupsPosterior":
    pooled = GroupsPosterior(problem, values)
    offered = ["quadrature", "mcmc"] if pooled.quadrature.free else ["exact", "quadrature", "mcmc"]
    check_method(method, offered, "these groups", problem.place)
    if method == "mcmc":
        pooled.sample(seed)
    return pooled


class GroupsPosterior(Posterior):
    """`known` overrides priors with values. Where the data are not `seen`, this is the prior."""

    def __init__(
        self, problem: Groups, values: Values, known: Mapping[str, float] = {}, seen: bool = True
    ) -> None:
        self.problem, self.values = problem, values
        names = [name for name in (MU, TAU, SIGMA, W) if name in problem.unknowns[:3]]
        priors = {name: known.get(name, prior_of(problem, name, values)) for name in names}
        self.fixed = {name: prior for name, prior in priors.items() if isinstance(prior, float)}
        self.priors = {name: p for name, p in priors.items() if not isinstance(p, float)}
        group, size, *_ = problem.prediction
        next_differs = SIGMA in names or size or group is not None
        shows_new = next_differs and NEW in problem.unknowns
        self.names = [*self.priors, *problem.predictors, *[NEW] * bool(shows_new)]
        self.predicts = NEXT in problem.unknowns
        self.conditional, free = self._conditional(seen)
        unknowns = {name: unknown_of(problem, name, self.priors[name]) for name in free}
        conditional = self.conditional
        self.quadrature = SinhQuadrature(
            unknowns, self.fixed, conditional.log_likelihood, conditional.cost, conditional.guesses
        )
        self.method = "quadrature" if free else "exact"
        # With tau at 0 every group's value is mu, which no mixture over nodes of mu can show.
        self.all_are_mu = self.fixed.get(TAU) == 0 and MU in free and not problem.predictors
        self.improper = [name for name, p in self.priors.items() if p and not p.proper]
        self.improper += problem.predictors
        self._chains: dict[str, Array] = {}
        self._effective: float | None = None
        self._marginals: dict[str, Distribution] = {}
        self._tail_moments: dict[str, int] = {}

    def _conditional(self, seen: bool) -> tuple[ConjugateModel, list[str]]:
        """The conjugate model of the groups, and the hyperparameters left to be integrated."""
        if self.problem.counts:
            return BinomialBeta(self.problem, self.values, seen), list(self.priors)
        mu = self.priors.get(MU)
        moments = (float(mu.mean), float(mu.sd) ** -2) if isinstance(mu, Normal) else (0.0, 0.0)
        free = [name for name in self.priors if name != MU or not isinstance(mu, Normal | Flat)]
        return NormalNormal(self.problem, self.values, moments, seen), free

    def nearby(self, values: Values) -> "GroupsPosterior | None":
        other = GroupsPosterior(self.problem, values)
        moments = {name: self.moments(name) for name in self.quadrature.free}
        # Reused nodes reveal a tail that has grown heavier, but not one that has grown lighter.
        beliefs = (self.problem.priors[n].belief for n in moments.keys() & self.problem.priors)
        varies = any(isinstance(belief, Formula) and belief.names for belief in beliefs)
        if varies and min(moments.values()) < 2:
            return None
        other._tail_moments = moments
        return other if other.quadrature.reuse_rule(self.quadrature) else None

    def sample(self, seed: int) -> None:
        """Put the draws of Gibbs chains in the place of the quadrature's nodes."""
        if not self.quadrature.free:
            self.remarks = ["The shared unknowns need no sampling, so the posterior is exact."]
            return
        chains = int(np.clip(_GIBBS_CELLS // len(self.problem.labels), *_CHAINS))
        self._chains = gibbs_draws(self.quadrature, chains, np.random.default_rng(seed))
        mixing = diagnose(self._chains)
        if not mixing["r_hat"] < _MIXED:
            message = f"the chains did not converge: R-hat is {mixing['r_hat']:.3f}"
            raise ConvergenceError(message, self.problem.place, "use quadrature, the default")
        self.method, self.error = "mcmc", {"seed": seed, **mixing}
        self._effective = mixing["effective_sample_size"]

    @cached_property
    def nodes(self) -> Nodes:
        if self._chains:
            values = self.quadrature.flattened(self._chains)
            count = len(next(iter(values.values())))
            weights = np.full(count, 1 / count)
            return Nodes(self.conditional.prepared(values), weights, np.arange(0, count, _THINNING))
        rule = self.quadrature.rule
        while True:
            nodes = rule.nodes._replace(values=self.conditional.prepared(rule.nodes.values))
            roughness = self._roughness(nodes)
            if roughness < _SMOOTH or len(nodes.weights) > _MANY_NODES:
                break
            if (finer := self.quadrature.finer(rule)).step == rule.step:
                break
            rule = finer
        error = max(rule.error, rule.outer, roughness if roughness >= _SMOOTH else 0)
        if error > _VISIBLE:
            remark = f"The quadrature is good to about {error:.0e} of each figure."
            self.remarks = [*self.remarks, remark]
        return nodes

    def _roughness(self, nodes: Nodes) -> float:
        """How far a new group's distribution function differs between the last two rules.

        Where the groups hardly vary, each node of mu gives it a narrow peak, and nodes that
        resolve the posterior of mu may still be too far apart to blend those.
        """
        if MU not in self.quadrature.free or self.all_are_mu:
            return 0.0
        new = self.conditional.combination(nodes.values, {}, {NEW: 1.0})
        assert new is not None
        mean = nodes.expect(nodes.values[MU])
        points = mean + np.sqrt(nodes.expect((nodes.values[MU] - mean) ** 2)) * _PROBES[:, None]
        below = new.cdf(points)
        return float(
            np.abs(nodes.expect(below) - nodes.coarser().expect(below[:, nodes.coarse])).max()
        )

    @property
    def log_evidence(self) -> float | None:  # type: ignore[override]
        return None if self.improper or self._chains else self.quadrature.rule.log_total

    @property
    def relative_log_evidence(self) -> float:
        return self.quadrature.rule.log_total

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            if name in self.fixed:
                found: Distribution = Point(self.fixed[name])
            elif name in self._chains:
                found = Empirical(self._chains[name].ravel()).with_moments(self.moments(name))
            elif name in self.quadrature.free:
                found = self.quadrature.marginal(name)
            else:
                found = self.combination({name: 1.0}) or self.marginal(MU)
            self._marginals[name] = found
        return self._marginals[name]

    def mean(self, name: str) -> Value:
        # Without a variance, part of the mean may lie beyond the last node.
        if name not in self.quadrature.free or self._chains or self.moments(name) < 2:
            return super().mean(name)
        return float(self.nodes.expect(self.nodes.values[name]))

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        own: dict[int, float] = {}
        other = {}
        for name, weight in weights.items():
            if (at := self.problem.aliases.get(name)) is not None:
                own[at] = own.get(at, 0.0) + weight
            elif name in (MU, NEW, NEXT, *self.problem.predictors):
                other[name] = weight
            else:
                return None
        nodes = self.nodes
        found = self.conditional.combination(nodes.values, own, other)
        if found is None:
            return None
        if not found.sd.any():
            return None if np.ptp(found.mean) else Point(float(found.mean[0]))
        if len(nodes.weights) == 1:
            return found.member(0)
        mean, variance = mixture_moments(nodes.weights, found.mean, found.sd**2)
        used = np.arange(len(nodes.weights))
        used = used[nodes.coarse] if len(used) > _MANY_NODES else used
        mixture = self.conditional.mixture(nodes.weights[used], found.member(used))
        return mixture.known((mean, np.sqrt(variance))).with_moments(self._moments(own, other))

    def _moments(self, own: Mapping[int, float], other: Mapping[str, float]) -> int:
        """A sum whose spread grows with tau or sigma has only as many moments as they have."""
        moments = 2
        for name in self.quadrature.free.keys() & {TAU, SIGMA}:
            if (allowed := self.moments(name)) < moments:
                at = self.nodes.take(np.full(2, self.nodes.weights.argmax()))
                at[name] = at[name] * _FAR_FACTORS
                far = self.conditional.combination(self.conditional.prepared(at), own, other)
                assert far is not None
                moments = allowed if far.sd[1] > 10 * far.sd[0] else moments
        return moments

    def moments(self, name: str) -> int:
        """How many of its first two moments exist in a hyperparameter's posterior."""
        if name not in self._tail_moments:
            known = self.quadrature.bulks[name] if self._chains else self.quadrature.marginal(name)
            self._tail_moments[name] = known.moments
        return self._tail_moments[name]

    def draw_nodes(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return self.nodes.take(rng.choice(len(self.nodes.weights), count, p=self.nodes.weights))

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        aliases = self.problem.aliases
        wanted = {aliases[name] for name in names if name in aliases}
        index = np.array(sorted(wanted | {self.problem.prediction.group or 0}))
        if self._chains or self.quadrature.free.keys().isdisjoint(names):
            at = self.draw_nodes(count, rng)
        else:
            at = dict(self.conditional.prepared(self.quadrature.draw(count, rng)))
        groups, others = self.conditional.draw(at, index, rng)
        own = {n: groups[:, np.searchsorted(index, aliases[n])] for n in names if n in aliases}
        every = at | others | own
        return WeightedDraws({name: every[name] for name in names}, None, self._effective)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        if self.improper and not self.priors.keys() - self.improper >= set(names):
            return None
        return self._prior

    @cached_property
    def _prior(self) -> "GroupsPosterior":
        # The shared unknowns' priors are independent, so any value will do for an improper one.
        known = dict.fromkeys(self.improper, 0.5)
        return GroupsPosterior(self.problem, self.values, known, seen=False)

    def log_factor_at(self, known: Mapping[str, float]) -> float:
        """The log Bayes factor for those values. An improper prior on the rest is on both sides."""
        null = GroupsPosterior(self.problem, self.values, known)
        return null.quadrature.rule.log_total - self.quadrature.rule.log_total

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        shared = self.priors.keys() | self.fixed.keys()
        if not all(name in shared and x.names <= values.keys() for name, x in point.items()):
            return super().log_bayes_factor(point, values)
        place = next(iter(point.values())).place
        if improper := [name for name in point if name in self.improper]:
            raise arbitrary_factor(improper, place)
        known = {name: float(value(values)) for name, value in point.items()}
        for name, value in known.items():
            rate = name == MU and self.problem.counts
            if (name != MU and value < 0) or (rate and not 0 < value < 1):
                raise ProblemError(f"{name} cannot be {value:g}", place)
        if unstated := [name for name in point if name not in self.problem.priors]:
            self.remarks = [
                *self.remarks,
                f"The Bayes factor rests on the default prior of {listing(unstated)}, which is "
                "wide and so favours h0. State under 'prior' what you expect if h0 is false.",
            ]
        return self.log_factor_at(known)


def prior_of(problem: Groups, name: str, values: Values) -> Distribution | float | None:
    """The known value, or the distribution of what the file states; None for w's default."""
    rate = problem.counts and name == MU
    if name not in problem.priors:
        return Uniform(0, 1) if rate else {SIGMA: Reciprocal(), W: None}.get(name, Flat())
    belief, power, place = problem.priors[name]
    if not isinstance(belief, Formula):
        return float(evaluate(belief, values)) ** (1 / power)
    found = belief.bind(values)
    if found.discrete or belief.parts:
        raise ProblemError(f"the prior of {name} must be continuous, and of one number", place)
    if not isinstance(found, Jeffreys):
        return Uniform(0, 1) if rate and isinstance(found, Flat) else found
    if name not in (MU, SIGMA):
        hint = "use flat, or a proper prior such as half_cauchy(10)"
        raise ProblemError(f"{name} has no usable Jeffreys prior", place, hint)
    return Beta(0.5, 0.5) if rate else Flat() if name == MU else Reciprocal()


def unknown_of(problem: Groups, name: str, prior: Distribution | None) -> Unknown:
    """A prior that reaches beyond the unknown's range is cut there: normal becomes half-normal."""
    if prior is None:
        # The correlation of two trials in a group, w / (1 + w), is uniform.
        return Unknown(0, np.inf, Lomax(1, 1).logpdf, True, problem.place)
    stated = problem.priors.get(name)
    power: float = stated.power if stated else 1
    place: Place = stated.place if stated else problem.place
    allowed = (0, np.inf) if name != MU else (0, 1) if problem.counts else (-np.inf, np.inf)
    ends = np.clip(np.array(prior.support, dtype=float), *allowed)
    mass = float(prior.sf(ends[0]) - prior.sf(ends[1])) if prior.proper else 1.0
    if not mass > 0:
        raise ProblemError(f"this prior rules out every value that {name} can take", place)

    log_prior = partial(_log_power_prior, prior, power, mass)
    with np.errstate(divide="ignore"):
        low, high = sorted((ends ** (1 / power)).tolist())
    return Unknown(low, high, log_prior, prior.proper, place, location=name == MU)


def _log_power_prior(prior: Distribution, power: float, mass: float, x: Array) -> Array:
    """The log density of x, where x^power follows the part of `prior` that has this `mass`."""
    if power == 1:
        return prior.logpdf(x) - np.log(mass)
    return prior.logpdf(x**power) + np.log(abs(power) / mass) + (power - 1) * np.log(x)


def gibbs_draws(
    quadrature: SinhQuadrature, chains: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Each unknown's draws, as [step, chain]."""
    bulks = quadrature.bulks
    places = {
        name: np.clip(bulk.centre + bulk.width * rng.standard_normal(chains), *bulk.line.limits())
        for name, bulk in bulks.items()
    }

    def log_density(at: dict[str, Array]) -> Array:
        values = {name: bulks[name].line.value(t) for name, t in at.items()}
        stretch = sum(bulks[name].line.log_jacobian(x) for name, x in values.items())
        return quadrature.log_density(values) + stretch

    current = log_density(places)
    draws = {name: np.empty((_WARM_UP + _KEPT, chains)) for name in bulks}
    for step in track(range(_WARM_UP + _KEPT), "Sampling"):
        for name, bulk in bulks.items():
            here, height = places[name], current - rng.exponential(size=chains)
            low = here - _WINDOW * bulk.width * rng.random(chains)
            high = low + _WINDOW * bulk.width
            waiting = np.arange(chains)
            while len(waiting):
                tried = rng.uniform(low[waiting], high[waiting])
                logs = log_density({n: t[waiting] for n, t in places.items()} | {name: tried})
                taken = logs >= height[waiting]
                here[waiting[taken]], current[waiting[taken]] = tried[taken], logs[taken]
                waiting, tried = waiting[~taken], tried[~taken]
                below = tried < here[waiting]
                low[waiting[below]], high[waiting[~below]] = tried[below], tried[~below]
            draws[name][step] = bulk.line.value(here)
    return {name: values[_WARM_UP:] for name, values in draws.items()}
