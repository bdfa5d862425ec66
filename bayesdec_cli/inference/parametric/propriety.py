"""Whether a posterior has a finite integral, and which of its moments exist.

Infinite mass may lie so far from the mode that no quadrature or chain meets it, so three common
causes are looked for directly.

- The spread of a hierarchy is checked by the conditions of Hobert and Casella (1996).
- Every unknown with an improper prior is followed outwards until its density falls as a power.
- Data are separated if flat coefficients can grow for ever in a direction d in which no row grows
  less likely (Albert and Anderson, 1984). A row's likelihood levels off as its linear predictor
  rises, or as it falls, or does neither: a success, a failure or a count of 0, and a count in
  between. So d must have x'd >= 0, x'd <= 0 and x'd = 0 in those three kinds of row. That is a
  linear program (Konis, 2007), to which only the rows that a trial solution breaks are added.

The tail of one unknown's marginal is measured on the joint density, by `distributions.tails`, with
the other unknowns integrated out by Laplace's method. These are tests, and not proofs.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from bayesdec_cli.core.algebra import power_of, term_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.continuous import Symmetric
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.distributions.tails import (
    FAR_DISTANCES,
    LOGARITHMIC_GROWTH,
    OfUnknowns,
    Tails,
    lacks_mean,
)
from bayesdec_cli.inference.parametric.density import JointDensity, improper
from bayesdec_cli.inference.parametric.observations import LinearForm, RowObservations
from bayesdec_cli.inference.parametric.priors import ArgumentUse, uses_of
from bayesdec_cli.inference.parametric.space import Space, local_mode
from bayesdec_cli.numerics.newton import Peak
from bayesdec_cli.numerics.transforms import Unconstrain

# In these families, both arguments growing together leave the mean as it is.
_CONCENTRATED = ("beta", "gamma")
# Positions on an unknown's line, measured from the mode. Further out, log-gammas lose their digits.
_FAR = np.array([16.0, 18.0, 20.0])
# A log density that falls by less than the first between those positions is level, provided that
# its steps differ by less than the second: a true power of the unknown, and not rounding.
_LEVEL, _ALIKE = 1e-3, 1e-2
# The tail probabilities at which the bulk of a marginal suggests a tail index.
_OUTER = np.array([0.01, 0.007, 0.005, 0.003, 0.002, 0.001])
# A tail whose index seems this high in the bulk has a variance, unless it hides a heavier one.
_SAFE = 4.5

# Values of a predictor so far out that exp(-them) is below the second, and exp(them) still a float.
_EXTREME, _UNCHANGED = np.array([[500.0], [700.0]]), 1e-100
# With columns and rows scaled to length 1, a product or a singular value below this is 0.
_ZERO = 1e-9
_ROWS_A_ROUND = 200


def refuse_improper_hierarchy(density: JointDensity) -> None:
    """The spread among groups needs a prior that is integrable at 0, as data never rule out that
    they are all alike, and enough groups to rule out a huge one.
    """
    formulas = [prior.formula for prior in density.priors.values() if prior.formula]
    observed = {name for sample in density.samples for name in sample.likelihood.names}
    level = {n for n, p in density.priors.items() if p.powers == (0, 0) and p.low == -np.inf}
    for name, prior in density.priors.items():
        if prior.proper or not prior.powers or name in observed:
            continue
        uses = list(uses_of(name, formulas))
        powers = {_power_in_spread(use, name) for use in uses}
        if len(powers) != 1 or not (k := powers.pop()):
            continue
        # The prior is spread^(rise - 1). Each group, less a flat mean, divides it once.
        rise = (prior.powers[0] + 1) / k
        means = {term_of([*use.formula.arguments.values()][-2]) for use in uses}
        scaled = all(use.formula.family.name not in _CONCENTRATED for use in uses)
        if rise <= 0 or (scaled and rise >= len(uses) - len(means & level - observed)):
            raise improper([name], density, 0 if (k > 0) == (rise <= 0) else np.inf)


def _power_in_spread(use: ArgumentUse, name: str) -> float | None:
    """k, where the distribution keeps its centre and has a spread in proportion to name^k."""
    family = use.formula.family
    powers = [power_of(term_of(number), name) for number in use.formula.arguments.values()]
    if family.name in _CONCENTRATED:
        return -powers[0] / 2 if powers[0] and powers[0] == powers[1] else None
    located = issubclass(family, Symmetric) or family.name == "lognormal"
    return powers[-1] if located and set(powers[:-1]) == {0} else None


def refuse_level_tails(density: JointDensity, point: Values) -> None:
    """Follow each unknown with an improper prior outwards from `point`, then all together."""
    lines = {n: Unconstrain(p.low, p.high) for n, p in density.priors.items() if not p.proper}
    scales = [name for name, line in lines.items() if (line.low, line.high) == (0, np.inf)]
    for names in [*([name] for name in lines), *([scales] if len(scales) > 1 else [])]:
        first = lines[names[0]]
        own = float(first.position(point[names[0]]))
        for side, end in ((-1, first.low), (1, first.high)):
            t = side * (_FAR + (abs(own) if first.unbounded else max(side * own, 0)))
            with np.errstate(all="ignore"):
                x = first.value(t)
                far = {n: x * (point[n] / point[names[0]]) for n in names[1:]} | {names[0]: x}
                logs = density.log_density({**point, **far})
                rises = np.diff(logs + sum(lines[n].log_jacobian(far[n]) for n in names))
                if rises.min() > -_LEVEL and np.ptp(rises) < _ALIKE:
                    raise improper(names, density, end)


class MarginalTails(Tails):
    """Those of one unknown, whose marginal is known by draws or by a table.

    A tail is as heavy as it is with the other unknowns at their `middle`, or heavier. `outline`
    holds the `marker_quantiles` of the marginal. A table knows how many `moments` it has.
    """

    def __init__(
        self,
        density: JointDensity,
        name: str,
        outline: Array,
        middle: Values,
        moments: int | None = None,
    ) -> None:
        prior, along = density.priors[name], partial(density.along, name, others=middle)
        super().__init__(prior.low, prior.high, outline[: len(QUARTILES)], along)
        self._density, self._name, self._moments = density, name, moments
        self._outline, self._middle = outline, middle
        self._nearby: MarginalTails | None = None
        self._modes: dict[float, tuple[Space, Peak] | None] = {}
        with np.errstate(all="ignore"):
            # Hill's (1975) estimate of each tail index, from the outer quantiles.
            t = self.line.position(outline[len(QUARTILES) :]).reshape(2, -1)
            low, high = np.log(_OUTER[0] / _OUTER).sum() / np.abs(t - t[:, :1]).sum(axis=1)
        self._apparent = {-1: low, 1: high}

    def under(self, density: JointDensity) -> "MarginalTails":
        """Those under a like density that has the same moments. Its searches start from these."""
        found = MarginalTails(density, self._name, self._outline, self._middle, self._moments)
        found._nearby = self
        return found

    def has_moment(self, power: int) -> bool:
        return super().has_moment(power) if self._moments is None else power <= self._moments

    def outgrown(self, side: int, growth: float) -> bool:
        if lacks_mean(self.measured_index(side, self.log_density), growth):
            return True
        harmless = len(self._density.priors) == 1 or self._apparent[side] > _SAFE * growth / 2
        return not harmless and super().outgrown(side, growth)

    def outgrown_on_ridge(self, f: OfUnknowns, most: float) -> bool:
        """Whether `f`, which grows at `most` as that power, has no mean because the other unknowns
        go far out with this one: as a * b has none where b stays near a, which has no variance."""
        for side in (-1, 1):
            if not self.unbounded(side) or self._apparent[side] > _SAFE * most / 2:
                continue
            ridge = [self._conditional(x) for x in self.values_at(side, FAR_DISTANCES).tolist()]
            if len(ridge) == 2 and all(values for _, values in ridge):
                near, far = (np.log(np.mean(np.abs(f(values)))) for _, values in ridge)
                growth = float(far - near) / np.ptp(FAR_DISTANCES)
                if growth > LOGARITHMIC_GROWTH and lacks_mean(self.index(side), growth):
                    return True
        return False

    def _index(self, side: int) -> float:
        return self.measured_index(
            side, lambda far: np.array([self._conditional(x)[0] for x in far])
        )

    def _conditional(self, x: float) -> tuple[float, Values]:
        """The log marginal density at `x`, and some typical values of all the unknowns there.

        By Laplace's approximation, whose error is the same all along a power tail.
        """
        if (found := self._mode_given(x)) is None:
            return -np.inf, {}
        space, peak = found
        around = peak.centre[:, None] + np.hstack([peak.root, -peak.root])
        return peak.log_mass, {**space.values(around), self._name: x}

    def _mode_given(self, x: float) -> tuple[Space, Peak] | None:
        """That of the other unknowns; None where `x` is impossible."""
        if x not in self._modes:
            given, self._modes[x] = self._density.given(self._name, x), None
            near = self._nearby._mode_given(x) if self._nearby else None
            with suppress(Impossible):
                self._modes[x] = local_mode(given, near)
        return self._modes[x]


def marker_quantiles(marginal: Distribution) -> Array:
    """The quartiles, the lower outer quantiles and the upper ones."""
    return marginal.quantile(np.concatenate([QUARTILES, _OUTER, 1 - _OUTER]))


def refuse_separation(density: JointDensity) -> None:
    """For each linear predictor, among the unknowns with a flat prior that appear nowhere else."""
    for likelihood, rows in density.samples:
        if not isinstance(rows, RowObservations):
            continue
        form = rows.linear_form(likelihood)
        elsewhere = [prior.parents for prior in (*density.priors.values(), *density.conditions)]
        elsewhere += [s.likelihood.names for s in density.samples if s.data is not rows]
        for name, predictor in form.predictors.items():
            others = [own.unknowns for key, own in form.predictors.items() if key != name]
            free = {n for n, prior in density.priors.items() if prior.flat_on_line}
            free = free.difference(*elsewhere, *others)
            at = [at for at, unknown in enumerate(predictor.unknowns) if unknown in free]
            if not at:
                continue
            up, down = (_levels_off(density, rows, form, name, side) for side in (1, -1))
            direction = _endless_direction(predictor.design[at].T, up, down)
            if direction is not None:
                names = [predictor.unknowns[k] for k in np.array(at)[np.abs(direction) > _ZERO]]
                raise _separated(density, names, predictor.design[at].T, direction)


def _levels_off(
    density: JointDensity, rows: RowObservations, form: LinearForm, name: str, side: int
) -> Array:
    """For each row, whether its likelihood tends to more than 0 on that side of one predictor."""
    priors = density.priors
    middles = {n: float(Unconstrain(p.low, p.high).value(0.0)) for n, p in priors.items()}
    typical = {**density.values, **middles}
    found = []
    for block in rows.blocks(len(rows.observed)):
        predicted = {
            key: np.array([typical[n] for n in own.unknowns]) @ own.design[:, block]
            + own.offset[block]
            for key, own in form.predictors.items()
        }
        near, far = rows.row_logs(form.formula, predicted | {name: side * _EXTREME}, block)
        found.append(np.abs(far - near) < _UNCHANGED)
    return np.concatenate(found)


def _endless_direction(design: Array, up: Array, down: Array) -> Array | None:
    """For `design` [row, unknown], in units of its columns' lengths."""
    binding = ~(up & down)
    x = design[binding] * np.where(down, -1.0, 1.0)[binding, None]
    x = x / _lengths(design, 0)
    x, one_sided = x / _lengths(x, 1)[:, None], (up | down)[binding]
    _, singular, right = np.linalg.svd(np.linalg.qr(np.vstack([x, np.zeros(x.shape[1])]), "r"))
    if len(singular) < len(right) or singular[-1] < _ZERO:
        return np.asarray(right[-1])
    if not one_sided.any():
        return None
    from bayesdec_cli.numerics.linear_programs import Program

    program = Program(-x[one_sided].mean(axis=0), -1.0, 1.0)
    added = np.zeros(len(x), dtype=bool)
    while True:
        direction = program.optimum().x
        products = x @ direction
        if products.max() < _ZERO and products.min() > -_ZERO:
            return None
        broken = np.where(added, 0, np.where(one_sided, -products, np.abs(products)))
        worst = np.argsort(-broken)[:_ROWS_A_ROUND]
        if not len(worst := worst[broken[worst] > _ZERO]):
            return direction
        program.add_rows(x[worst], 0.0, np.where(one_sided[worst], np.inf, 0.0))
        added[worst] = True


def _lengths(x: Array, axis: int) -> Array:
    lengths = np.linalg.norm(x, axis=axis)
    return np.where(lengths > 0, lengths, 1.0)


def _separated(
    density: JointDensity, names: list[str], design: Array, direction: Array
) -> ProblemError:
    names = [name for name in density.priors if name in names]
    if np.abs(design / _lengths(design, 0) @ direction).max() < _ZERO:
        why = "their columns are collinear" if len(names) > 1 else "its column is all 0"
    else:
        why = "the data are separated, so the likelihood never falls off in one direction"
    return ProblemError(
        f"the posterior of {listing(names)} is improper: {why}",
        density.priors[names[0]].place,
        "use proper priors, such as normal(0, 2.5) for the coefficient of a standardised column",
    )
