"""Quadrature over a few unknowns by the trapezoid rule after a sinh transformation.

Each unknown x is mapped to a position t on the whole line (its log, or its logit), and then

    t = centre + width sinh(z),     integral of p(x) dx = step * sum of p(x) dx/dz at z = k step.

Tails that fall as a power of x then fall doubly exponentially in z, and for an analytic density
halving the step about squares the error (Takahasi and Mori, 1974; Trefethen and Weideman, 2014).
The step is halved until two successive rules agree, and their difference is the stated error. The
weighted nodes serve every later expectation. Like any quadrature, it can miss a second peak that
is far narrower than the first rule's step.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.mixture import FamilyMixture
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.numerics.transforms import Unconstrain

# The quantiles one sd either side of a normal mean, which measure a bulk.
_BULK = np.array([0.16, 0.5, 0.84])
# Nodes reach this far from the centre, where even a tail of x^(-1/2) holds only 1e-10.
REACH = 45.0
# Halving the step squares the error, so two rules that agree this well leave about 1e-10.
AGREEMENT = 1e-5
# A node whose share in every moment is below this is lost in the rounding of their sum.
_NEGLIGIBLE = 1e-14
# A borrowed rule spans a posterior if its outermost nodes hold less than this.
_SPANNED = 1e-9
# Refinement stops before it passes these, in all and along one axis.
_MOST_NODES, _MOST_ON_AXIS = 200_000, 4_000
# Numbers in one evaluation of a likelihood: few enough to stay in the processor's cache.
_AT_ONCE = 100_000
# Nodes in each local polynomial that interpolates a log density.
_STENCIL = 8

LogDensity: TypeAlias = Callable[[Mapping[str, Array]], Array]


class Unknown(NamedTuple):
    """Its range and prior. A `location` is one whose spread the other unknowns set."""

    low: float
    high: float
    log_prior: Callable[[Array], Array]
    proper: bool
    place: Place
    location: bool = False


class Nodes(NamedTuple):
    """Values [node] of the unknowns, with weights that add up to one.

    The nodes indexed by `coarse` are a cheaper rule on their own.
    """

    values: Mapping[str, Array]
    weights: Array
    coarse: Array

    def take(self, at: Array) -> dict[str, Array]:
        return {name: values[at] for name, values in self.values.items()}


class Bulk(NamedTuple):
    """Where an unknown mostly lies, as a position on its line, and how many moments it has."""

    line: Unconstrain
    centre: float
    width: float
    moments: int

    @classmethod
    def of(cls, density: Tabulated) -> "Bulk":
        low, centre, high = density.line.position(density.quantile(_BULK)).tolist()
        return cls(density.line, centre, high - low, density.moments)

    def span(self) -> Array:
        """The least and the greatest z that a rule may use."""
        ends = np.clip([self.centre - REACH, self.centre + REACH], *self.line.limits())
        return np.arcsinh((ends - self.centre) / self.width)

    def axis(self, z: Array, step: float) -> tuple[Array, Array]:
        """The values at `z`, and the logs of their quadrature weights, step dx/dz."""
        x = self.line.value(self.centre + self.width * np.sinh(z))
        return x, np.log(step * self.width * np.cosh(z)) + self.line.log_jacobian(x)


class TrapezoidRule(NamedTuple):
    """`axes` holds each unknown's values and log quadrature weights, `step` apart in z.

    `spans` bound the z of the `nodes`, which are those that matter. `log_total` is the log of the
    integral. `error` is its change, or that of a mean of z, since the rule of twice the step, and
    `outer` is the share of the outermost nodes in the highest moment that exists.
    """

    axes: dict[str, tuple[Array, Array]]
    spans: dict[str, Array]
    step: float
    nodes: Nodes
    log_total: float
    error: float
    outer: float


def multiples(step: float, span: Array) -> Array:
    """The multiples of `step` within `span`."""
    return step * np.arange(np.ceil(span[0] / step), np.floor(span[1] / step) + 1)


def trapezoid_rule(
    log_density: LogDensity,
    bulks: Mapping[str, Bulk],
    spans: Mapping[str, Array] | None = None,
    step: float = 1.0,
    fewest: int = 0,
    agreement: float = AGREEMENT,
) -> TrapezoidRule:
    """Halve `step` until two rules agree, and at least `fewest` nodes matter.

    Each rule narrows the `spans` of the next to the nodes that matter. So the bulks need only be
    rough: a narrow peak costs a few nodes for each halving that it takes to find.
    """
    spans = dict(spans or {name: bulk.span() for name, bulk in bulks.items()})
    previous = np.array([np.inf])
    while True:
        zs = {name: multiples(step, span) for name, span in spans.items()}
        axes = {name: bulks[name].axis(z, step) for name, z in zs.items()}
        values, logs = _weigh(log_density, axes)
        total = float(logsumexp(logs))
        weights, places = np.exp(logs - total), _product(zs)
        figures = np.array([total, *(weights @ z for z in places.values())])
        error, previous = float(np.abs(figures - previous).max()), figures
        shares = weights * _leverage(bulks, values)
        kept = ~(shares <= _NEGLIGIBLE)
        for name, z in places.items():
            spans[name] = np.clip([z[kept].min() - step, z[kept].max() + step], *spans[name])
        longest = max(map(len, zs.values()))
        full = 2 * longest > _MOST_ON_AXIS or len(logs) * 2 ** len(axes) > _MOST_NODES
        # The two coarsest rules have so few nodes that they may agree by chance.
        if full or (error < agreement and step < 0.5 and kept.sum() >= fewest):
            even = np.all([z[kept] % (2 * step) == 0 for z in places.values()], axis=0)
            ends = np.any([(z == z.min()) | (z == z.max()) for z in places.values()], axis=0)
            chosen = {name: x[kept] for name, x in values.items()}
            nodes = Nodes(chosen, weights[kept] / weights[kept].sum(), np.flatnonzero(even))
            outer = float(shares @ ends / shares.sum())
            return TrapezoidRule(axes, spans, step, nodes, total, error, outer)
        step /= 2


def _product(axes: Mapping[str, Array]) -> dict[str, Array]:
    return dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True))


def _weigh(
    log_density: LogDensity, axes: Mapping[str, tuple[Array, Array]]
) -> tuple[dict[str, Array], Array]:
    """Every combination of the axes' values, and the log of its term in the rule."""
    values = _product({name: axis[0] for name, axis in axes.items()})
    weights = sum(_product({name: axis[1] for name, axis in axes.items()}).values())
    return values, log_density(values) + weights


def _leverage(bulks: Mapping[str, Bulk], values: Mapping[str, Array]) -> Value:
    """How much more a node counts in the highest moment than in a probability."""
    found: Value = 1.0
    for name, (line, centre, _, moments) in bulks.items():
        if line.high == np.inf and not line.whole:
            found = np.maximum(found, (values[name] / line.value(centre)) ** moments)
    return found


def nodes_for(density: Tabulated, fewest: int) -> tuple[Array, Array]:
    """At least `fewest` values, and their weights, that stand for a smooth `density`."""
    bulks = {"x": Bulk.of(density)._replace(moments=0)}
    nodes = trapezoid_rule(lambda at: density.logpdf(at["x"]), bulks, fewest=fewest).nodes
    return nodes.values["x"], nodes.weights


def interpolated_density(bulk: Bulk, values: Array, weights: Array) -> Tabulated:
    """The density of one unknown from its rule's nodes alone, where evaluating it is costly.

    Its log is interpolated by local polynomials in z. Beyond the nodes it goes on as a power.
    """
    line, t = bulk.line, bulk.line.position(values)
    z = np.arcsinh((t - bulk.centre) / bulk.width)
    logs = np.log(weights / np.cosh(z))
    slopes = np.diff(logs)[[0, -1]] / np.diff(t)[[0, -1]]
    others = ~np.eye(_STENCIL, dtype=bool)

    def log_density(x: Array) -> Array:
        position = line.position(x)
        within = np.clip(position, t[0], t[-1])
        at = np.arcsinh((within - bulk.centre) / bulk.width)
        first = np.clip(np.searchsorted(z, at) - _STENCIL // 2, 0, len(z) - _STENCIL)
        near = first[:, None] + np.arange(_STENCIL)
        # Lagrange's formula: [point, node, other node].
        gaps = np.where(others, z[near][:, :, None] - z[near][:, None], 1)
        basis = np.where(others, (at[:, None] - z[near])[:, None] / gaps, 1).prod(axis=2)
        beyond = (position - within) * np.where(position < t[0], *slopes)
        return (basis * logs[near]).sum(axis=1) + beyond - line.log_jacobian(x)

    peak = values[logs.argmax()]
    width = np.sqrt(weights @ (t - weights @ t) ** 2) * np.exp(line.log_jacobian(peak))
    return Tabulated(log_density, line.low, line.high, peaks=[(peak, width)], rtol=AGREEMENT / 100)


def between_nodes(values: Array, marginal: Distribution, rng: np.random.Generator) -> Array:
    """Draws of `marginal` with the ranks of `values`, which were drawn from its nodes.

    A threshold on the unknown needs them: the nodes alone would make its probability a staircase.
    """
    found = np.empty(len(values))
    found[np.argsort(values, kind="stable")] = np.sort(marginal.draw(rng, len(values)))
    return found


class NodeMixture(FamilyMixture):
    """A mixture over nodes, told the `mean` and `sd` of the posterior that it stands for.

    Any finite set of nodes has every moment, though that posterior may not.
    """

    def __init__(self, weights: Array, parts: Distribution, mean: float, sd: float) -> None:
        super().__init__(weights, parts)
        self.mean, self.sd = mean, sd


def mixture_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and the variance of a mixture, whose parts lie along the last axis."""
    mean = means @ weights
    return mean, (variances + (means - mean[..., None]) ** 2) @ weights


class SinhQuadrature:
    """The posterior of the `free` unknowns, with the search for their bulks and their marginals.

    `log_likelihood` takes [node] arrays of the free and the `fixed` unknowns, and handles `cost`
    numbers for each node. `guesses` are rough values of the unknowns.
    """

    def __init__(
        self,
        free: Mapping[str, Unknown],
        fixed: Mapping[str, float],
        log_likelihood: LogDensity,
        cost: int,
        guesses: Mapping[str, float],
    ) -> None:
        self.free, self.fixed = free, fixed
        self._log_likelihood = log_likelihood
        self._chunk = max(_AT_ONCE // cost, 1)
        self._guesses = guesses
        self._marginals: dict[str, Tabulated] = {}

    def spread(self, values: Values) -> dict[str, Array]:
        """Flat arrays of one length for all the unknowns."""
        every: dict[str, Value] = {**self.fixed, **values}
        return dict(zip(every, map(np.ravel, np.broadcast_arrays(*every.values())), strict=True))

    def log_density(self, values: Values) -> Array:
        """Prior times likelihood, in the shape to which `values` broadcast."""
        flat = self.spread(values)
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        logs = np.zeros(int(np.prod(shape)))
        with np.errstate(all="ignore"):
            for name, unknown in self.free.items():
                logs += unknown.log_prior(flat[name])
            for start in range(0, len(logs), self._chunk):
                at = slice(start, start + self._chunk)
                logs[at] += self._log_likelihood({name: x[at] for name, x in flat.items()})
        return np.where(logs < np.inf, logs, -np.inf).reshape(shape)

    def _density(
        self,
        name: str,
        function: Callable[[Array], Array],
        peaks: Sequence[tuple[float, float]] = (),
    ) -> Tabulated:
        low, high, _, _, place, _ = self.free[name]
        try:
            return Tabulated(function, low, high, [self._guesses[name]], peaks, 1e-9)
        except Improper as error:
            message = (
                f"the posterior of {name} is improper: it does not fall off towards {error.end}"
            )
            hint = f"give {name} a proper prior, such as half_cauchy(10), or a known value"
            raise ProblemError(message, place, hint) from None
        except ProblemError as error:
            raise ProblemError(error.faults[0].message, place) from None

    def _conditional(self, name: str, at: Values) -> Tabulated:
        return self._density(name, lambda x: self.log_density({**at, name: x}))

    @cached_property
    def bulks(self) -> dict[str, Bulk]:
        """From each unknown's density given the others, in turn, until none moves far."""
        at: dict[str, float] = {}
        for name, unknown in self.free.items():
            line, guess = Unconstrain(unknown.low, unknown.high), self._guesses[name]
            at[name] = guess if unknown.low < guess < unknown.high else float(line.value(0.0))
        found: dict[str, Tabulated] = {}
        for _ in range(20):
            moved = False
            for name in sorted(self.free, key=lambda name: self.free[name].location):
                found[name] = self._conditional(name, at)
                low, middle, high = found[name].quantile(_BULK).tolist()
                moved |= not low < at[name] < high
                at[name] = middle
            if not moved or len(found) == 1:
                break
        if len(found) == 1:
            self._marginals |= found
        elif locations := [name for name in found if self.free[name].location]:
            # A location is narrowest where the scales are least, and its nodes must resolve that.
            least = {name: float(density.quantile(0.01)) for name, density in found.items()}
            found |= {name: self._conditional(name, least) for name in locations}
        return {name: Bulk.of(density) for name, density in found.items()}

    @cached_property
    def grid(self) -> TrapezoidRule:
        if not self.free:
            nodes = Nodes(self.spread({}), np.ones(1), np.zeros(1, int))
            return TrapezoidRule({}, {}, 1.0, nodes, float(self.log_density({})), 0.0, 0.0)
        return self._rule(None, 1.0)

    def _rule(self, spans: Mapping[str, Array] | None, step: float) -> TrapezoidRule:
        rule = trapezoid_rule(self.log_density, self.bulks, spans, step)
        return rule._replace(nodes=rule.nodes._replace(values=self.spread(rule.nodes.values)))

    def finer(self, rule: TrapezoidRule) -> TrapezoidRule:
        """The rule of half the step; the same one where that would have too many nodes."""
        return self._rule(rule.spans, rule.step)

    def follow(self, other: "SinhQuadrature") -> bool:
        """Start from the rule of a like posterior, if that spans this one and resolves it."""
        ranges = [[(u.low, u.high) for u in one.free.values()] for one in (self, other)]
        if not self.free or ranges[0] != ranges[1]:
            return False
        self.bulks = other.bulks
        wider = {name: span + np.array([-1, 1]) for name, span in other.grid.spans.items()}
        spans = {name: np.clip(wider[name], *bulk.span()) for name, bulk in self.bulks.items()}
        with np.errstate(all="ignore"):
            self.grid = self._rule(spans, min(2 * other.grid.step, 0.5))
        return self.grid.error < AGREEMENT and self.grid.outer < _SPANNED

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Joint draws that fill the gaps between nodes, as a threshold on an unknown needs.

        They come from the finest grid allowed, each spread evenly over its cell.
        """
        points = int(_MOST_NODES ** (1 / len(self.free)) if self._chunk > 100 else 60)
        zs, steps = {}, {}
        for name, (first, last) in self.grid.spans.items():
            zs[name], steps[name] = np.linspace(first, last, min(points, 2_000), retstep=True)
        axes = {name: self.bulks[name].axis(z, steps[name]) for name, z in zs.items()}
        logs = _weigh(self.log_density, axes)[1]
        cells = rng.choice(len(logs), count, p=np.exp(logs - logsumexp(logs)))
        found = {}
        for name, z in _product(zs).items():
            within = z[cells] + steps[name] * (rng.random(count) - 0.5)
            found[name] = self.bulks[name].axis(within, 1.0)[0]
        return self.spread(found)

    def marginal(self, name: str) -> Tabulated:
        line, centre, width, _ = self.bulks[name]
        if name not in self._marginals:
            others = {other: axis for other, axis in self.grid.axes.items() if other != name}
            place = float(line.value(centre))

            def log_density(x: Array) -> Array:
                logs = _weigh(lambda at: self.log_density({**at, name: x[:, None]}), others)[1]
                return logsumexp(logs, 1)

            self._marginals[name] = self._density(
                name,
                log_density,
                [(place, width / 2 * float(np.exp(line.log_jacobian(place))))],
            )
        return self._marginals[name]
