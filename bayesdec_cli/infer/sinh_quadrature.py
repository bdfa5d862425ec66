"""The unknowns that all groups share, and the quadrature over them.

Each is mapped to the whole line and stretched by sinh about its bulk. The trapezoid rule then
converges geometrically, power tails included, and its nodes serve every later sum.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.marginals.density import Density, Improper
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.groups import MU
from bayesdec_cli.model.numerics import log_sum

_BULK = np.array([0.16, 0.5, 0.84])
_REACH = 45.0
# Halving the step squares the error, so two grids that agree this well leave about 1e-10.
_AGREEMENT = 1e-5
_NEGLIGIBLE = 1e-14
_MOST_NODES, _FINEST = 200_000, 2.0**-8


class Unknown(NamedTuple):
    low: float
    high: float
    log_prior: Callable[[Array], Array]
    proper: bool
    place: Place


class Nodes(NamedTuple):
    """Values [node] of the shared unknowns, with weights that add up to one.

    The nodes indexed by `coarse` are a cheaper rule on their own.
    """

    values: Mapping[str, Array]
    weights: Array
    coarse: Array

    def take(self, at: Array) -> dict[str, Array]:
        return {name: values[at] for name, values in self.values.items()}


class Bulk(NamedTuple):
    """Where an unknown mostly lies, as a position on its line, and how many moments it has."""

    line: Line
    centre: float
    width: float
    moments: int


class TrapezoidRule(NamedTuple):
    """`axes` holds each unknown's values, and the logs of their quadrature weights.

    They are `step` apart before the stretch, and reach over `spans`.
    """

    axes: dict[str, tuple[Array, Array]]
    spans: dict[str, Array]
    step: float
    nodes: Nodes
    log_total: float
    error: float


class SinhQuadrature:
    """`log_likelihood` takes [node] arrays of the `free` and `fixed` unknowns; it costs `cost`."""

    def __init__(
        self,
        free: Mapping[str, Unknown],
        fixed: Mapping[str, float],
        log_likelihood: Callable[[Mapping[str, Array]], Array],
        cost: int,
        guesses: Mapping[str, float],
    ) -> None:
        self.free, self.fixed = free, fixed
        self._log_likelihood = log_likelihood
        self._chunk = max(100_000 // cost, 1)
        self._guesses = guesses
        self._marginals: dict[str, Density] = {}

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
    ) -> Density:
        low, high, _, _, place = self.free[name]
        try:
            return Density(function, low, high, [self._guesses[name]], peaks, 1e-9)
        except Improper as error:
            message = (
                f"the posterior of {name} is improper: it does not fall off towards {error.end}"
            )
            hint = f"give {name} a proper prior, such as half_cauchy(10), or a known value"
            raise ProblemError(message, place, hint) from None
        except ProblemError as error:
            raise ProblemError(error.faults[0].message, place) from None

    def _conditional(self, name: str, at: Values) -> Density:
        return self._density(name, lambda x: self.log_density({**at, name: x}))

    @cached_property
    def bulks(self) -> dict[str, Bulk]:
        """From each unknown's density given the others, in turn, until none moves far."""
        at: dict[str, float] = {}
        for name, unknown in self.free.items():
            line, guess = Line(unknown.low, unknown.high), self._guesses[name]
            at[name] = guess if unknown.low < guess < unknown.high else float(line.value(0.0))
        found: dict[str, Density] = {}
        for _ in range(20):
            moved = False
            for name in sorted(self.free, key=MU.__eq__):
                found[name] = self._conditional(name, at)
                low, middle, high = found[name].quantile(_BULK).tolist()
                moved |= not low < at[name] < high
                at[name] = middle
            if not moved or len(found) == 1:
                break
        if len(found) == 1:
            self._marginals |= found
        elif MU in found:
            # mu is narrowest where the groups vary least, and its grid must resolve that too.
            least = {name: float(density.quantile(0.01)) for name, density in found.items()}
            found[MU] = self._conditional(MU, least)
        bulks = {}
        for name, density in found.items():
            low, centre, high = density.line.position(density.quantile(_BULK)).tolist()
            bulks[name] = Bulk(density.line, centre, high - low, density.moments)
        return bulks

    @cached_property
    def grid(self) -> TrapezoidRule:
        if not self.free:
            nodes = Nodes(self.spread({}), np.ones(1), np.zeros(1, int))
            return TrapezoidRule({}, {}, 1.0, nodes, float(self.log_density({})), 0.0)
        return self._refined(self._reach(), 1.0)

    def follow(self, other: "SinhQuadrature") -> bool:
        """Start from the grid of a like posterior, if that spans this one and resolves it."""
        ranges = [[(u.low, u.high) for u in shared.free.values()] for shared in (self, other)]
        if not self.free or ranges[0] != ranges[1]:
            return False
        self.bulks = other.bulks
        spans = {n: np.clip(other.grid.spans[n] + [-1, 1], *z) for n, z in self._reach().items()}
        with np.errstate(all="ignore"):
            self.grid = grid = self._refined(spans, min(2 * other.grid.step, 0.5))
        # What the outermost nodes still hold, in a variance too, bounds what lies beyond them.
        values, weights, _ = grid.nodes
        outer = np.any([np.isin(values[n], x[[0, -1]]) for n, (x, _) in grid.axes.items()], axis=0)
        return grid.error < _AGREEMENT and (weights * self._leverage(values)) @ outer < 1e-9

    def _reach(self) -> dict[str, Array]:
        ends = {
            name: (np.clip([centre - _REACH, centre + _REACH], *line.limits()) - centre) / width
            for name, (line, centre, width, _) in self.bulks.items()
        }
        return {name: np.arcsinh(end) for name, end in ends.items()}

    def _refined(self, spans: dict[str, Array], step: float) -> TrapezoidRule:
        previous = np.array([np.inf])
        while True:
            zs = {n: step * np.arange(-(-a // step), b // step + 1) for n, (a, b) in spans.items()}
            axes = {name: self._axis(name, z, step) for name, z in zs.items()}
            values, logs = self._weigh(axes, {})
            total = float(log_sum(logs))
            weights = np.exp(logs - total)
            places = self._product(zs)
            figures = np.array([total, *(weights @ z for z in places.values())])
            error, previous = float(np.abs(figures - previous).max()), figures
            kept = ~(weights * self._leverage(values) <= _NEGLIGIBLE)
            for name, z in places.items():
                spans[name] = np.clip([z[kept].min() - step, z[kept].max() + step], *spans[name])
            last = step <= _FINEST or len(logs) * 2 ** len(axes) > _MOST_NODES
            if last or (error < _AGREEMENT and step < 0.5):
                nodes = {name: x[kept] for name, x in self.spread(values).items()}
                even = np.all([z[kept] % (2 * step) == 0 for z in places.values()], axis=0)
                rule = Nodes(nodes, weights[kept] / weights[kept].sum(), np.flatnonzero(even))
                return TrapezoidRule(axes, spans, step, rule, total, error)
            step /= 2

    def _axis(self, name: str, z: Array, step: float) -> tuple[Array, Array]:
        line, centre, width, _ = self.bulks[name]
        x = line.value(centre + width * np.sinh(z))
        return x, np.log(step * width * np.cosh(z)) + line.log_stretch(x)

    @staticmethod
    def _product(axes: Mapping[str, Array]) -> dict[str, Array]:
        return dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True))

    def _weigh(
        self, axes: Mapping[str, tuple[Array, Array]], given: Mapping[str, Array]
    ) -> tuple[dict[str, Array], Array]:
        values = self._product({name: axis[0] for name, axis in axes.items()})
        weights = sum(self._product({name: axis[1] for name, axis in axes.items()}).values())
        return values, self.log_density(values | dict(given)) + weights

    def _leverage(self, values: Mapping[str, Array]) -> Value:
        """How much more a node counts in a variance than in a probability."""
        found: Value = 1.0
        for name, (line, centre, _, moments) in self.bulks.items():
            if line.high == np.inf and not line.whole:
                found = np.maximum(found, (values[name] / line.value(centre)) ** moments)
        return found

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Joint draws that fill the gaps between nodes, as a threshold on an unknown needs.

        They come from the finest grid allowed, each spread evenly over its cell.
        """
        points = int(_MOST_NODES ** (1 / len(self.free)) if self._chunk > 100 else 60)
        zs, steps = {}, {}
        for name, (first, last) in self.grid.spans.items():
            zs[name], steps[name] = np.linspace(first, last, min(points, 2_000), retstep=True)
        logs = self._weigh({n: self._axis(n, z, steps[n]) for n, z in zs.items()}, {})[1]
        cells = rng.choice(len(logs), count, p=np.exp(logs - log_sum(logs)))
        found = {}
        for name, z in self._product(zs).items():
            within = z[cells] + steps[name] * (rng.random(count) - 0.5)
            found[name] = self._axis(name, within, 1.0)[0]
        return self.spread(found)

    def marginal(self, name: str) -> Density:
        line, centre, width, _ = self.bulks[name]
        if name not in self._marginals:
            others = {other: axis for other, axis in self.grid.axes.items() if other != name}
            place = float(line.value(centre))
            self._marginals[name] = self._density(
                name,
                lambda x: log_sum(self._weigh(others, {name: x[:, None]})[1], 1),
                [(place, width / 2 * float(np.exp(line.log_stretch(place))))],
            )
        return self._marginals[name]
