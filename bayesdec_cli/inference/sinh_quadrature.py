"""The posterior of up to three hyperparameters, by the sinh-transformed trapezoid rule.

Their density must be smooth, with the model's other unknowns integrated out in closed form. They
may be the spread of groups, a ridge penalty, a Box-Cox power or a series' observation variance.

Each unknown's bulk is located from its conditional density given the others, in turn. The rule of
`numerics.sinh_trapezoid` then gives the nodes, the marginal likelihood and the error of both. A
marginal density is that rule's sum over the other unknowns, tabulated.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp, softmax
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.numerics.quadrature import Nodes
from bayesdec_cli.numerics.sinh_trapezoid import (
    AGREEMENT,
    MOST_NODES,
    Bulk,
    LogDensity,
    TrapezoidRule,
    combinations,
    log_terms,
    trapezoid_rule,
)
from bayesdec_cli.numerics.transforms import Unconstrain

# The quantiles one sd either side of a normal mean, which measure a bulk.
_BULK = np.array([0.16, 0.5, 0.84])
# A borrowed rule spans a posterior if its outermost nodes hold less than this.
_SPANNED = 1e-9
# The relative tolerance of a tabulated density.
_TABLE_ERROR = 1e-9
# Numbers in one evaluation of a likelihood: few enough to stay in the processor's cache.
_AT_ONCE = 100_000
# Nodes in each local polynomial that interpolates a log density.
_STENCIL = 8


class Unknown(NamedTuple):
    """Its range and prior. A `location` is one whose spread the other unknowns set."""

    low: float
    high: float
    log_prior: Callable[[Array], Array]
    proper: bool
    place: Place
    location: bool = False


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

    def flattened(self, values: Values) -> dict[str, Array]:
        """Flat arrays of one length for all the unknowns."""
        every: dict[str, Value] = {**self.fixed, **values}
        return dict(zip(every, map(np.ravel, np.broadcast_arrays(*every.values())), strict=True))

    def log_density(self, values: Values) -> Array:
        """Prior times likelihood, in the shape to which `values` broadcast."""
        flat = self.flattened(values)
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
            return Tabulated(function, low, high, [self._guesses[name]], peaks, _TABLE_ERROR)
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
        return {name: _bulk_of(density) for name, density in found.items()}

    @cached_property
    def rule(self) -> TrapezoidRule:
        if not self.free:
            nodes = Nodes(self.flattened({}), np.ones(1))
            return TrapezoidRule({}, {}, 1.0, nodes, float(self.log_density({})), 0.0, 0.0)
        return self._refined(None, 1.0)

    def _refined(self, spans: Mapping[str, Array] | None, step: float) -> TrapezoidRule:
        rule = trapezoid_rule(self.log_density, self.bulks, spans, step)
        return rule._replace(nodes=rule.nodes._replace(values=self.flattened(rule.nodes.values)))

    def finer(self, rule: TrapezoidRule) -> TrapezoidRule:
        """The rule of half the step; the same one where that would have too many nodes."""
        return self._refined(rule.spans, rule.step)

    def reuse_rule(self, other: "SinhQuadrature") -> bool:
        """Start from the rule of a like posterior, if that spans this one and resolves it."""
        ranges = [[(u.low, u.high) for u in one.free.values()] for one in (self, other)]
        if not self.free or ranges[0] != ranges[1]:
            return False
        self.bulks = other.bulks
        wider = {name: span + np.array([-1, 1]) for name, span in other.rule.spans.items()}
        spans = {name: np.clip(wider[name], *bulk.span()) for name, bulk in self.bulks.items()}
        with np.errstate(all="ignore"):
            self.rule = self._refined(spans, min(2 * other.rule.step, 0.5))
        return self.rule.error < AGREEMENT and self.rule.outer < _SPANNED

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Joint draws that fill the gaps between nodes, as a threshold on an unknown needs.

        They come from the finest grid allowed, each spread evenly over its cell.
        """
        points = int(MOST_NODES ** (1 / len(self.free)) if self._chunk > 100 else 60)
        zs, steps = {}, {}
        for name, (first, last) in self.rule.spans.items():
            zs[name], steps[name] = np.linspace(first, last, min(points, 2_000), retstep=True)
        axes = {name: self.bulks[name].axis(z, steps[name]) for name, z in zs.items()}
        logs = log_terms(self.log_density, axes)[1]
        cells = rng.choice(len(logs), count, p=softmax(logs))
        found = {}
        for name, z in combinations(zs).items():
            within = z[cells] + steps[name] * (rng.random(count) - 0.5)
            found[name] = self.bulks[name].axis(within, 1.0)[0]
        return self.flattened(found)

    def marginal(self, name: str) -> Tabulated:
        line, centre, width, _ = self.bulks[name]
        if name not in self._marginals:
            others = {other: axis for other, axis in self.rule.axes.items() if other != name}
            place = float(line.value(centre))

            def log_density(x: Array) -> Array:
                logs = log_terms(lambda at: self.log_density({**at, name: x[:, None]}), others)[1]
                return logsumexp(logs, 1)

            self._marginals[name] = self._density(
                name,
                log_density,
                [(place, width / 2 * float(np.exp(line.log_jacobian(place))))],
            )
        return self._marginals[name]


def _bulk_of(density: Tabulated) -> Bulk:
    low, centre, high = density.line.position(density.quantile(_BULK)).tolist()
    return Bulk(density.line, centre, high - low, density.moments)


def nodes_for(density: Tabulated, fewest: int) -> tuple[Array, Array]:
    """At least `fewest` values, and their weights, that stand for a smooth `density`."""
    bulks = {"x": _bulk_of(density)._replace(moments=0)}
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
