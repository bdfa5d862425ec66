"""The posterior predictive distribution, of `next` (Gelman and others, 2013, section 1.3).

    p(y | x) = integral of p(y | t) p(t | x) dt

It has a closed form for most conjugate pairs, and is Student's under a normal-gamma posterior.
Otherwise it is integrated over the posterior where that is cheap, and else simulated. Its mean and
variance then come from posterior averages of the likelihood's own, which need no draws of y.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.core.algebra import affine, call, power_of, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Term, names_in
from bayesdec_cli.distributions.base import SCORES, Distribution
from bayesdec_cli.distributions.continuous import Normal, Symmetric
from bayesdec_cli.distributions.discrete import BetaBinomial, NegativeBinomial
from bayesdec_cli.distributions.empirical import Atoms, Empirical, EmpiricalCounts
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.mixture import MOST_COUNTS, Compound, average
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.parametric.conjugate import NormalGammaPosterior
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.model import (
    SIZE,
    ProbabilityModel,
    rest_of_lot,
    statistic_of,
)
from bayesdec_cli.inference.parametric.observations import BY_PARTS, SUFFICIENT_FOR, with_terms
from bayesdec_cli.inference.parametric.pairs import conjugate_pair
from bayesdec_cli.inference.posterior import ProductPosterior, WeightedDraws, joint_of, resampled
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.student import StudentPosterior, student
from bayesdec_cli.model.data import DataRows
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint

_DRAWS = 200_000
# Counts that spread over more values than this are too many to list.
_WIDEST = 2e6
# A negative binomial whose p is nearer to 1 than this has mostly rounding in 1 - p.
_CERTAIN = 1e-6
# The most pieces, and points in them, that are integrated for each value of next; and the most
# points for a moment, beyond which draws are quicker.
_MOST_PIECES, _MOST_POINTS, _MOST_MOMENT_POINTS = 12, 1e6, 1e5
# The draws that show where the bulk is.
_PILOT = 2000

# With more modes than this, one unknown's fixed nodes stand for it: they are very many already.
_FEW_MODES = 4
# Simulated counts are listed if their quartiles are closer than this, and else smoothed.
_LISTED = 30


def aggregate_likelihood(likelihood: Formula, size: float) -> Formula | None:
    """The distribution of the total of `size` counts, or of the mean of so many measurements."""
    if likelihood.family.name not in SUFFICIENT_FOR:
        return None
    # A parameter may itself be called n.
    statistic = statistic_of(with_terms(likelihood, {SIZE: " own"}), (), single=False)
    return with_terms(statistic.formula, {SIZE: size, " own": SIZE})


def likelihood_of_next(
    model: ProbabilityModel, density: JointDensity, size: float
) -> Formula | None:
    """The likelihood of `size` new observations."""
    if len(model.samples) != 1 or model.samples[0].likelihood.family.name in BY_PARTS:
        return None
    [(_, likelihood, data, aggregate)] = model.samples
    if isinstance(data, DataRows) and data.columns:
        case = {name: term_of(number) for name, number in data.new.items()}
        return with_terms(likelihood, case) if case else None
    if not aggregate:
        if size != 1 and aggregate_likelihood(likelihood, size) is None:
            message = f"several observations of {likelihood.family.name} cannot be predicted as one"
            raise ProblemError(message, likelihood.place, "leave 'predict' out")
        return likelihood if size == 1 else aggregate_likelihood(likelihood, size)
    if likelihood.family.name == "hypergeometric" and density.samples:
        drawn = density.samples[0].data
        likelihood = rest_of_lot(likelihood, float(drawn.size or 0), float(drawn.total))
        left = term_of(likelihood.arguments["population"])
        return with_terms(likelihood, {SIZE: call("min", size, left)})
    return with_terms(likelihood, {SIZE: size})


class Predictive:
    """What is to be observed: `formula` names the posterior's unknowns and the `values`."""

    def __init__(
        self, formula: Formula, posterior: ProductPosterior, values: Values, seed: int
    ) -> None:
        self.formula, self.posterior, self.values, self.seed = formula, posterior, values, seed
        self.names = [name for name in posterior.owner if name in formula.names]
        self.simulated = False

    def given(self, unknowns: Values) -> Distribution:
        return self.formula.unchecked({**self.values, **unknowns})

    def typical(self, f: Callable[[Values], Value], unknowns: Values) -> Value:
        """The size of `f`, which names `next` too, where that is as the `unknowns` make it."""
        given = self.given(unknowns)
        sides = (np.clip(given.mean + side * given.sd, *given.support) for side in (-1, 1))
        return np.fmax(*(np.abs(f({**unknowns, NEXT: (x + given.mean) / 2})) for x in sides))

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        needed = list(dict.fromkeys([*self.names, *names]))
        draws = ProductPosterior.draws(self.posterior, needed, count, rng)
        values = dict(resampled(draws, count, rng)) if needed else {}
        return WeightedDraws(
            values | {NEXT: self.given(values).draw(rng, count)}, None, draws.effective
        )

    def closed_form(self) -> Distribution | None:
        """By a formula, for the conjugate pairs that have one."""
        if not self.names:
            return self.given({})
        name, *others = self.names
        factor, terms = self.posterior.owner[name], map(term_of, self.formula.arguments.values())
        if isinstance(factor, StudentPosterior) and self.formula.family is Normal:
            return self._normal(factor, *terms)
        pair = None if others else conjugate_pair(name, self.formula, self.values)
        found = pair.predictive(factor.marginal(name)) if pair else None
        # Beyond these, the counts are too many to add up, or 1 - p is mostly rounding.
        if isinstance(found, BetaBinomial) and np.any(found.n > _WIDEST):
            return None
        return (
            None
            if isinstance(found, NegativeBinomial) and np.any(found.p > 1 - _CERTAIN)
            else found
        )

    def _normal(self, factor: StudentPosterior, mean: Term, sd: Term) -> Distribution | None:
        """The mean must be affine in the normal unknowns, and the sd scale as their spread does."""
        scaled = factor if isinstance(factor, NormalGammaPosterior) else None
        typical = {scaled.spread: scaled.typical} if scaled else {}
        if not {*self.names} <= {*factor.names} or names_in(sd) & {*self.names} != {*typical}:
            return None
        if names_in(mean) & {*typical} or not (line := affine(mean, self.names, self.values)):
            return None
        belief = factor.combination({name: float(s) for name, s in line.slopes.items()})
        if not isinstance(belief, Symmetric):
            return None
        if scaled and power_of(sd, scaled.spread) != -scaled.power / 2:
            return None
        noise = value_of(sd, {**self.values, **typical})
        return student(factor.df, line.constant + belief.location, np.hypot(belief.scale, noise))

    def mean_by_formula(self) -> Value | None:
        """Where a formula gives it."""
        if (closed := self.closed_form()) is not None:
            return closed.mean
        family, own = self.formula.family.name, [*map(term_of, self.formula.arguments.values())]
        if family in ("normal", "poisson", "bernoulli", "laplace", "logistic") and (
            line := affine(own[0], self.names, self.values)
        ):
            return sum((s * self.posterior.mean(n) for n, s in line.slopes.items()), line.constant)
        return None

    @cached_property
    def _nodes(self) -> WeightedDraws | None:
        """Points and weights that stand for the unknowns, where an integral for each value of next
        would be slow: for several that the data have made dependent, or one with many modes."""
        factor, *others = {self.posterior.owner[name] for name in self.names}
        if others or not self.posterior.learned:
            return None
        if len(self.names) == 1:
            own = factor.marginal(self.names[0]) if len(factor.names) == 1 else None
            if not isinstance(own, Tabulated) or len(own.scan.peaks) <= _FEW_MODES:
                return None
        # Fixed nodes would show in a density whose range moves with them.
        if any(map(np.isnan, self.given(dict.fromkeys(self.names, np.nan)).support)):
            return None
        return factor.weighted_nodes(self.names)

    @cached_property
    def _pieces(self) -> Sequence[Joint] | None:
        """The unknowns' distribution, if it is cheap enough to integrate for each value of next."""
        posterior = self.posterior
        if posterior.by_draws:
            return None
        pieces = joint_of(posterior, self.names)
        if pieces is None or any(sum(not axis.discrete for axis in p.axes) > 1 for p in pieces):
            return [self._nodes.piece] if self._nodes else None
        return (
            pieces
            if len(pieces) <= _MOST_PIECES and sum(p.cost for p in pieces) < _MOST_POINTS
            else None
        )

    @cached_property
    def marginal(self) -> Distribution:
        closed = self.closed_form()
        if closed is not None and not (closed.discrete and np.any(closed.sd > _WIDEST / 16)):
            return closed
        found = self._integrated() or self._simulated()
        variance = self._moment(2, lambda given: given.sd**2 + (given.mean - self.mean) ** 2)
        return found.known(moments=(self.mean, math.sqrt(variance)))

    def _integrated(self) -> Distribution | None:
        if (pieces := self._pieces) is None:
            return None
        pilot, sharp = self._pilot(np.random.default_rng(self.seed))
        if self._nodes and sharp and len(self.names) > 1:
            return None
        if self._nodes and not sharp and len(self.names) == 1:
            pieces = [self._nodes.piece]
        compound = Compound(self.given, self.names, pieces, pilot)
        first, middle, last = pilot[[len(pilot) // 4, len(pilot) // 2, -len(pilot) // 4]]
        if not self.formula.discrete:
            return compound.continuous(middle, last - first)
        narrow = pilot[-len(pilot) // 100] - pilot[len(pilot) // 100] < MOST_COUNTS / 4
        return compound if narrow else None

    @cached_property
    def _drawn(self) -> WeightedDraws:
        return self.draws([], _DRAWS, np.random.default_rng(self.seed))

    def _simulated(self) -> Distribution:
        self.simulated = True
        seen = self._drawn.values[NEXT][np.isfinite(self._drawn.values[NEXT])]
        # Draws spread thinly over many counts would break the credible set into shreds.
        narrow = self.formula.discrete and np.ptp(np.quantile(seen, [0.25, 0.75])) < _LISTED
        return (Atoms if narrow else EmpiricalCounts if self.formula.discrete else Empirical)(seen)

    @cached_property
    def mean(self) -> float:
        return self._moment(1, lambda given: given.mean)

    def _moment(self, power: int, f: Callable[[Distribution], Value]) -> float:
        """The average of `f`, which needs no draws of the observation itself, and often none."""
        if not self._has_moment(power):
            return math.nan
        pieces = self._pieces
        if pieces is None and not self.posterior.by_draws:
            pieces = joint_of(self.posterior, self.names)
            pieces = (
                pieces if sum(piece.cost for piece in pieces or ()) <= _MOST_MOMENT_POINTS else None
            )
        return average(pieces or [self._drawn.piece], lambda values: f(self.given(values)))

    def _has_moment(self, power: int) -> bool:
        def size(unknowns: Values) -> Value:
            given = self.given(unknowns)
            spread = np.where(np.isfinite(given.sd), given.sd, 0)
            return (np.abs(given.mean) + spread) ** power

        return self.posterior.has_mean(self.names, size)

    def _pilot(self, rng: np.random.Generator) -> tuple[Array, bool]:
        """A few draws in rising order, to show where the bulk is; and whether the observation is
        so sharp that each fixed node would show as a bump."""
        draws = self._nodes or ProductPosterior.draws(self.posterior, self.names, _PILOT, rng)
        given = self.given(resampled(draws, _PILOT, rng))
        found, again = given.draw(rng, _PILOT), given.draw(rng, _PILOT)
        finite = np.isfinite(found) & np.isfinite(again)
        if not finite.any():
            raise ProblemError("the next observation has no distribution", self.formula.place)
        found, again = found[finite], again[finite]
        noise, spread = np.abs(found - again), np.abs(found - rng.permutation(again))
        return np.sort(found), bool(np.mean(noise + given.discrete < spread / 8) > 0.45)

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        """Of `next` with the unknowns in `names`."""
        pieces = joint_of(self.posterior, list(dict.fromkeys([*names, *self.names])))
        discrete = self.formula.discrete
        axis = Axis(self.marginal.grid(), True) if discrete else SCORES

        def extended(piece: Joint) -> Joint:
            def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
                values, logs = piece.at(coordinates[:-1], case)
                given, last = self.given(values), coordinates[-1]
                x, more = (last, given.logpdf(last)) if discrete else given.at_score(last)
                return {**values, NEXT: x}, logs + more

            return Joint([*piece.axes, axis], at)

        return pieces and [extended(piece) for piece in pieces]
