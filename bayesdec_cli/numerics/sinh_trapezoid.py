"""Quadrature over a few unknowns by the trapezoid rule after a sinh transformation.

Each unknown x is mapped to a position t on the whole line (its log, or its logit), and then

    t = centre + width sinh(z),     integral of p(x) dx = step * sum of p(x) dx/dz at z = k step.

Tails that fall as a power of x then fall doubly exponentially in z, and for an analytic density
halving the step about squares the error (Takahasi and Mori, 1974; Trefethen and Weideman, 2014).
The step is halved until two successive rules agree or the nodes are too many, and their difference
is the stated error. The weighted nodes serve every later expectation. Like any quadrature, it can
miss a second peak that is far narrower than the first rule's step.

It is kept beside the adaptive rule of `quadrature` for models whose every node takes a fit, such as
a run of Kalman's filter: it needs tens of nodes on an axis where that rule needs 150. At a kink or
a jump it converges only as a power of the step, so it cannot serve a density that a user writes.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, logsumexp
from bayesdec_cli.numerics.quadrature import Nodes
from bayesdec_cli.numerics.transforms import Unconstrain

# Nodes reach this far from the centre, where even a tail of x^(-1/2) holds only 1e-10.
_REACH = 45.0
# Halving the step squares the error, so two rules that agree this well leave about 1e-10.
AGREEMENT = 1e-5
# A node whose share in every moment is below this is lost in the rounding of their sum.
_NEGLIGIBLE = 1e-14
# Refinement stops before it passes these, in all and along one axis.
MOST_NODES, _MOST_ON_AXIS = 200_000, 4_000

# From the unknowns' values [node] by name.
LogDensity: TypeAlias = Callable[[Mapping[str, Array]], Array]


class Bulk(NamedTuple):
    """Where an unknown mostly lies, as a position on its line, and how many moments it has."""

    line: Unconstrain
    centre: float
    width: float
    moments: int

    def span(self) -> Array:
        """The least and the greatest z that a rule may use."""
        ends = np.clip([self.centre - _REACH, self.centre + _REACH], *self.line.limits())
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
        values, logs = log_terms(log_density, axes)
        total = float(logsumexp(logs))
        weights, places = np.exp(logs - total), combinations(zs)
        figures = np.array([total, *(weights @ z for z in places.values())])
        error, previous = float(np.abs(figures - previous).max()), figures
        shares = weights * _leverage(bulks, values)
        kept = ~(shares <= _NEGLIGIBLE)
        for name, z in places.items():
            spans[name] = np.clip([z[kept].min() - step, z[kept].max() + step], *spans[name])
        longest = max(map(len, zs.values()))
        full = 2 * longest > _MOST_ON_AXIS or len(logs) * 2 ** len(axes) > MOST_NODES
        # The two coarsest rules have so few nodes that they may agree by chance.
        if full or (error < agreement and step < 0.5 and kept.sum() >= fewest):
            even = np.all([z[kept] % (2 * step) == 0 for z in places.values()], axis=0)
            ends = np.any([(z == z.min()) | (z == z.max()) for z in places.values()], axis=0)
            chosen = {name: x[kept] for name, x in values.items()}
            nodes = Nodes(chosen, weights[kept] / weights[kept].sum(), np.flatnonzero(even))
            outer = float(shares @ ends / shares.sum())
            return TrapezoidRule(axes, spans, step, nodes, total, error, outer)
        step /= 2


def combinations(axes: Mapping[str, Array]) -> dict[str, Array]:
    """Every combination of the axes' values, as flat arrays."""
    return dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True))


def log_terms(
    log_density: LogDensity, axes: Mapping[str, tuple[Array, Array]]
) -> tuple[dict[str, Array], Array]:
    """Every combination of the axes' values, and the log of its term in the rule."""
    values = combinations({name: axis[0] for name, axis in axes.items()})
    weights = sum(combinations({name: axis[1] for name, axis in axes.items()}).values())
    return values, log_density(values) + weights


def _leverage(bulks: Mapping[str, Bulk], values: Mapping[str, Array]) -> Value:
    """How much more a node counts in the highest moment than in a probability."""
    found: Value = 1.0
    for name, (line, centre, _, moments) in bulks.items():
        if line.high == np.inf and not line.unbounded:
            found = np.maximum(found, (values[name] / line.value(centre)) ** moments)
    return found
