"""Normal observations whose means are affine in normal unknowns, with at most one unknown scale.

Each sample and each normal prior is a row of a weighted least-squares problem. This covers the
normal-gamma model, samples that share a variance, and hierarchies with known variances.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bayesdec_cli.infer.joint import Joint
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.exact import Exact
from bayesdec_cli.infer.parametric.conjugate import gamma_kernel
from bayesdec_cli.infer.parametric.factor import Factor, improper
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.posterior import Draws
from bayesdec_cli.infer.student import Student
from bayesdec_cli.model.algebra import affine, call, power_of, term_of, value_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.derived import gamma_root
from bayesdec_cli.model.expression import Term, names_in


class NormalGamma(Student):
    """The `spread` to the `power` is gamma, and given it the others are normal.

    Their covariance is `unit` over that power of the spread.
    """

    def __init__(
        self, names: Sequence[str], centre: Array, unit: Array, spread: str, gamma: Sequence[float]
    ) -> None:
        shape, rate, self.power = gamma
        super().__init__(names, centre, unit * rate / shape, 2 * shape)
        self.names, self.spread = (*names, spread), spread
        self.typical = (shape / rate) ** (1 / self.power)
        self._spread = Exact(gamma_root(shape, rate, self.power))
        self._standard = Student(names, 0 * centre, unit)

    def marginal(self, name: str) -> Marginal:
        return self._spread if name == self.spread else super().marginal(name)

    def combination(self, weights: Mapping[str, float]) -> Marginal | None:  # type: ignore[override]
        return None if self.spread in weights else super().combination(weights)

    def _placed(self, spread: Value, standard: Values) -> dict[str, Array]:
        sd = np.power(spread, -self.power / 2)
        found = {name: self.centre[self._index[name]] + sd * z for name, z in standard.items()}
        return found | {self.spread: np.asarray(spread)}

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        standard = self._standard.draws(self._standard.names, count, rng).values
        return Draws(self._placed(self._spread.draw(count, rng), standard))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        if self.spread not in names:
            return super().joint(names)
        inner = self._standard.joint([name for name in names if name != self.spread])
        assert inner is not None
        both = self._spread.pieces(self.spread)[0].times(inner[0])

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            values, logs = both.at(coordinates, case)
            standard = dict(values)
            return self._placed(standard.pop(self.spread), standard), logs

        return [Joint(both.axes, at)]


def linear_normal(setup: Setup) -> Factor | None:
    # Each row is a gap that is normal about 0, its sd, and its count with the squares within it.
    rows: list[tuple[Term, Term, float, float]] = []
    for likelihood, data in setup.samples:
        if likelihood.family.name not in ("normal", "lognormal"):
            return None
        data = data.logs if likelihood.family.name == "lognormal" else data
        mean, sd = map(term_of, likelihood.arguments.values())
        gap = call("*", math.sqrt(data.n), call("-", mean, float(data.mean)))
        rows.append((gap, sd, float(data.n), float(data.squares or 0)))
    names, spreads = [], []
    for name, prior in setup.priors.items():
        if prior.formula and prior.formula.family.name == "normal":
            mean, sd = map(term_of, prior.formula.arguments.values())
            rows.append((call("-", name, mean), sd, 1, 0))
        elif prior.powers != (0, 0) or prior.low > -np.inf or prior.high < np.inf or prior.discrete:
            spreads.append(name)
            continue
        names.append(name)
    if setup.conditions or not names or len(spreads) > 1 or not rows:
        return None
    if any(names_in(gap) & {*spreads} or names_in(sd) & {*names} for gap, sd, _, _ in rows):
        return None
    at_one = {**setup.values, **dict.fromkeys(spreads, 1.0)}
    forms = [form for gap, *_ in rows if (form := affine(gap, names, at_one))]
    sds = np.array([value_of(sd, at_one) for _, sd, _, _ in rows])
    if len(forms) < len(rows) or not (sds > 0).all():
        return None
    gamma = None
    for spread in spreads:
        prior, powers = setup.priors[spread], {power_of(sd, spread) for _, sd, _, _ in rows}
        if len(powers) > 1 or not (power := powers.pop()) or prior.parents or prior.discrete:
            return None
        stated = prior.formula and prior.formula.unchecked(setup.values)
        if (gamma := gamma_kernel(prior, stated, -2 * power)) is None:
            return None
    design = np.array([[form.slopes.get(n, 0.0) for n in names] for form in forms]) / sds[:, None]
    targets = -np.array([form.constant for form in forms]) / sds
    sizes = np.linalg.norm(design, axis=0)
    left, singular, right = np.linalg.svd(design / np.where(sizes, sizes, 1), full_matrices=False)
    if len(singular) < len(names) or singular[-1] < 1e-13:
        raise improper(names, setup)
    root = right.T / singular / sizes[:, None]
    centre, unit = root @ (left.T @ targets), root @ root.T
    log_peak = np.log(singular * sizes).sum() - len(names) * math.log(2 * math.pi) / 2
    point = dict(zip(names, centre, strict=True))
    if gamma is None or not power:
        return Factor(
            Student(names, centre, unit), lambda: float(setup.log_density(point) - log_peak)
        )
    misfit = np.square(design @ centre - targets).sum() if len(rows) > len(names) else 0.0
    shape = float(gamma[0] + (sum(row[2] for row in rows) - len(names)) / 2)
    rate = float(gamma[1] + (misfit + np.array([row[3] for row in rows]) @ sds**-2) / 2)
    if shape <= 0 or rate <= 0:
        raise improper(spreads, setup)
    posterior = NormalGamma(names, centre, unit, spread, (shape, rate, -2 * power))
    typical = posterior.typical
    log_peak += posterior.marginal(spread).log_density(np.array(typical))
    log_peak -= len(names) * power * math.log(typical)
    return Factor(posterior, lambda: float(setup.log_density(point | {spread: typical}) - log_peak))
