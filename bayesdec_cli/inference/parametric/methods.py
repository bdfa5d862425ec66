"""The choice of a method of inference, and sums over what is discrete.

A joint density is split into independent parts, and each gets the most exact method that applies:

1. a conjugate form;
2. a sum over the likely values of a discrete unknown, or over the parts of a mixture prior, with
   the rest inferred under each: p(theta | x) = sum over k of p(k | x) p(theta | k, x);
3. quadrature, for up to three unknowns;
4. sequential Monte Carlo, for more, or where quadrature does not converge.

Thousands of rows that differ go first to importance sampling from a polynomial.
Laplace's approximation and the normal one are used only when they are asked for.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, distinct, logsumexp, softmax
from bayesdec_cli.core.errors import ConvergenceError, Limit, listing
from bayesdec_cli.core.expression import evaluate, names_of
from bayesdec_cli.distributions.base import NARROWER, QUARTILES, VALUES, Distribution
from bayesdec_cli.distributions.empirical import Atoms, Point
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.inference.parametric.conjugate import dirichlet, linear_normal, one_unknown
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.importance import importance, importance_by_polynomial
from bayesdec_cli.inference.parametric.laplace import laplace, normal_approximation
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.parametric.priors import stated_prior
from bayesdec_cli.inference.parametric.propriety import refuse_improper_hierarchy, refuse_separation
from bayesdec_cli.inference.parametric.quadrature import (
    MOST_UNKNOWNS,
    Reweighting,
    integrate_one,
    integrate_several,
)
from bayesdec_cli.inference.parametric.smc import is_large_hierarchy, smc
from bayesdec_cli.inference.parametric.space import Modes
from bayesdec_cli.inference.posterior import (
    MixturePosterior,
    Posterior,
    ProductPosterior,
    UnivariatePosterior,
    check_method,
)
from bayesdec_cli.inference.problem import METHODS

UNKNOWNS = Limit("unknowns tied together without a conjugate form", 60)
BRANCHES = Limit("likely values of a discrete unknown that is tied to other unknowns", 5_000)
# By default, three unknowns go to quadrature only while each value takes fewer terms than this.
_MOST_TERMS = 150
# Beyond so many different rows, the density is too dear to evaluate at every node or draw.
_MANY_ROWS = 2500

# So many quadratures of one part are kept for reweighting, the base case's first.
_MOST_REUSED = 4
# Mixture priors are taken apart while their parts combine in no more ways than the first, or than
# the second if each way has an exact posterior.
_MOST_WAYS, _MOST_EXACT_WAYS = 16, 256
# A value that is this far below the likeliest, in logs, is lost in the rounding of a sum.
_DROP = 36.0
# A tail may be cut where it falls faster than the first power and holds less than e^-second.
_SUMMABLE, _CUT_DROP = 1.5, 14.0
# Discrete values are sought up to this size; a little beyond it, floats skip whole numbers.
_LARGEST_COUNT = 1e15

# The value of each discrete unknown, and the part of each mixture, that a term of a sum assumes.
Assumed: TypeAlias = tuple[tuple[str, float], ...]


class InferenceEngine:
    """Bayes' rule for one model, by the given `method` or else by the most exact.

    It remembers its quadratures, and reweights their nodes at other values of the parameters where
    it can. That is how a sweep finds the posterior of each case.
    """

    def __init__(self, method: str | None, seed: int) -> None:
        self.method, self.seed = method, seed
        self._reusable: dict[object, list[Reweighting]] = {}
        self._searched: dict[object, Modes] = {}

    def by(self, method: str | None) -> "InferenceEngine":
        """For another method, which need not seek again the modes that this one has found."""
        other = InferenceEngine(method, self.seed)
        other._searched = self._searched
        return other

    def _modes(self, density: JointDensity, key: object) -> Modes:
        known = self._searched.get(key)
        if known is None or known.space.density.values is not density.values:
            known = self._searched[key] = find_modes(density, self.seed)
        return known

    def update(self, density: JointDensity, assumed: Assumed = ()) -> BayesUpdate:
        """Its posterior is a product, with a factor for each independent part that has unknowns."""
        # Searches and chains try wild values, whose overflows only mean a density of 0.
        with np.errstate(all="ignore"):
            parts = [self._of_part(part, assumed) for part in density.parts()]
        posterior = ProductPosterior([part.posterior for part in parts if part.posterior.names])
        return BayesUpdate(posterior, partial(_log_product, parts))

    def _of_part(self, density: JointDensity, assumed: Assumed) -> BayesUpdate:
        priors, method = density.priors, self.method
        if not priors:
            if (log_marginal := float(density.log_density({}))) == -np.inf:
                raise Impossible
            return BayesUpdate.of(ProductPosterior([]), log_marginal)
        for name, prior in priors.items():
            if prior.formula and prior.formula.family.name == "dirichlet":
                check_method(method, ["exact", "mcmc"], "a dirichlet", prior.place or density.place)
                return dirichlet(density, name, method, self.seed)
        loose = [name for name, prior in priors.items() if not prior.proper]
        if loose and not density.samples and not density.conditions:
            raise improper(loose, density)
        discrete = {name: p.high - p.low for name, p in priors.items() if p.discrete}
        conjugate = one_unknown if len(priors) == 1 else linear_normal
        if (method in (None, "exact") or discrete) and (found := conjugate(density)):
            return found
        if discrete:
            name = min(discrete, key=discrete.__getitem__)
            alone = len(priors) == 1
            return _enumerated(density, name) if alone else self._summed(density, name, assumed)
        mixtures = _mixtures(density)
        ways = math.prod(mixtures.values())
        if len(priors) > 1 and ways > 1 and method in (None, "exact", "quadrature"):
            if ways <= _MOST_WAYS:
                return self._mixed(density, next(iter(mixtures)), assumed)
            if ways <= _MOST_EXACT_WAYS and method != "quadrature":
                with suppress(_NotConjugate):
                    return _ExactOnly("exact", self.seed)._mixed(density, next(iter(mixtures)), ())
        return self._approximated(density, assumed)

    def _summed(self, density: JointDensity, name: str, assumed: Assumed) -> BayesUpdate:
        """Under each likely value of a discrete unknown in turn."""

        @cache
        def given(value: float) -> BayesUpdate | None:
            try:
                return self.update(density.given(name, value), (*assumed, (name, value)))
            except Impossible:
                return None

        def weigh(values: Array) -> Array:
            found = map(given, values.tolist())
            return np.array([own.log_marginal() if own else -np.inf for own in found])

        values, logs, _ = _likely_values(density, name, weigh, BRANCHES)
        kept = logs > logsumexp(logs) - _DROP
        posteriors = [
            ProductPosterior([UnivariatePosterior(name, Point(value)), own.posterior])
            for value in values[kept].tolist()
            if (own := given(value))
        ]
        return _mixture(logs[kept], posteriors)

    def _mixed(self, density: JointDensity, name: str, assumed: Assumed) -> BayesUpdate:
        """Under each part of a prior in turn, since quadrature could miss a narrow one."""
        prior = density.priors[name]
        assert prior.formula is not None
        weights = [evaluate(weight, density.values) for weight in prior.formula.arguments.values()]
        posteriors, logs = [], []
        for at in np.flatnonzero(np.array(weights)).tolist():
            part = prior.formula.components[at]
            parents = prior.parents & part.names
            low, high = prior[:2] if parents else part.unchecked(density.values).support
            own = stated_prior(name, part, float(low), float(high), parents)
            with suppress(Impossible):
                under = density._replace(priors={**density.priors, name: own})
                found = self.update(under, (*assumed, (name, at)))
                posteriors.append(found.posterior)
                logs.append(np.log(weights[at] / sum(weights)) + found.log_marginal())
        if not posteriors:
            raise Impossible
        return _mixture(np.array(logs), posteriors)

    def _approximated(self, density: JointDensity, assumed: Assumed) -> BayesUpdate:
        size, method, seed = len(density.priors), self.method, self.seed
        reusable = self._reusable.setdefault(key := (assumed, tuple(density.priors)), [])
        for earlier in reusable:
            if found := earlier.at(density):
                return BayesUpdate.of(found, found.log_total)
        refuse_improper_hierarchy(density)
        refuse_separation(density)
        UNKNOWNS.check(size, density.place, "for many groups, use the 'groups' block")
        few = size <= MOST_UNKNOWNS
        uncovered = f"{listing(density.priors)}, which no conjugate form covers"
        what = uncovered if method == "exact" else "so many unknowns"
        check_method(method, METHODS[1 if few else 2 :], what, density.place)
        modes = partial(self._modes, density, key)
        if method == "normal":
            return normal_approximation(density, seed)
        if method in ("laplace", "importance"):
            return (laplace if method == "laplace" else importance)(modes(), seed)
        if not method and density.rows > _MANY_ROWS:
            return importance_by_polynomial(modes(), seed) or smc(density, seed, modes())
        cheap = size < MOST_UNKNOWNS or (few and density.cost < _MOST_TERMS)
        if method == "mcmc" or not (method or cheap):
            return smc(density, seed, None if is_large_hierarchy(density) else modes())
        patient = bool(method) or size < MOST_UNKNOWNS
        try:
            found = (
                integrate_several(modes(), seed, patient) if size > 1 else integrate_one(density)
            )
        except ConvergenceError:
            if method:
                raise
            return smc(density, seed, modes())
        if found.unimodal and not density.conditions and len(reusable) < _MOST_REUSED:
            reusable.append(Reweighting(found))
        return BayesUpdate.of(found, found.log_total)


class _NotConjugate(Exception):
    pass


class _ExactOnly(InferenceEngine):
    def _approximated(self, density: JointDensity, assumed: Assumed) -> BayesUpdate:
        raise _NotConjugate


def _mixture(logs: Array, posteriors: Sequence[Posterior]) -> BayesUpdate:
    """`logs` are those of each posterior's prior probability times its evidence."""
    return BayesUpdate.of(MixturePosterior(softmax(logs), posteriors), float(logsumexp(logs)))


def _log_product(parts: Sequence[BayesUpdate]) -> Value:
    return sum(part.log_marginal() for part in parts)


def _mixtures(density: JointDensity) -> dict[str, int]:
    """The number of parts of each mixture prior whose weights are known."""
    formulas = {n: p.formula for n, p in density.priors.items() if p.formula}
    return {
        name: len(formula.components)
        for name, formula in formulas.items()
        if formula.components and names_of(*formula.arguments.values()) <= density.values.keys()
    }


def _enumerated(density: JointDensity, name: str) -> BayesUpdate:
    """One discrete unknown. A list that had to be cut keeps the power at which it was falling."""
    values, logs, fall = _likely_values(density, name, partial(density.along, name), VALUES)
    atoms: Distribution = Atoms(values, softmax(logs))
    if fall < np.inf:
        quartiles = atoms.quantile(QUARTILES)
        beyond = partial(_log_power_tail, quartiles[2], fall)
        atoms = atoms.known(tails=Tails(float(atoms.low) - 1, np.inf, quartiles, beyond))
    return BayesUpdate.of(UnivariatePosterior(name, atoms), float(logsumexp(logs)))


def _log_power_tail(start: float, power: float, x: Array) -> Array:
    return np.where(x > start, -power * np.log(x), -np.inf)


def _likely_values(
    density: JointDensity, name: str, weigh: Callable[[Array], Array], limit: Limit
) -> tuple[Array, Array, float]:
    """The values that matter, their log weights, and the power at which a cut tail was falling."""
    prior, fall = density.priors[name], np.inf
    if prior.formula and prior.formula.atoms is not None:
        values = prior.formula.atoms
    elif prior.high - prior.low <= limit.most / 20:
        values = np.arange(prior.low, prior.high + 1)
    else:
        low, high, top, farthest = _likely_range(density, name, weigh, limit.most // 50)
        if high - low > limit.most and prior.high == np.inf:
            far = low + np.array([limit.most // 2, limit.most])
            ends = weigh(far)
            fall = (ends[0] - ends[1]) / np.log(far[1] / far[0])
            # Over a doubling, a sum that converges loses more than log 2.
            if not prior.proper and ends[1] > ends[0] - 0.7 and farthest > -np.inf:
                raise improper([name], density, np.inf)
            if fall > _SUMMABLE and ends[1] + np.log(far[1]) < top - _CUT_DROP:
                high = far[1]
        limit.check(high - low, prior.place, NARROWER)
        values = np.arange(low, high + 1)
    logs = weigh(values)
    if logs.max() == -np.inf:
        raise Impossible
    return values, logs, fall


def _likely_range(
    density: JointDensity, name: str, weigh: Callable[[Array], Array], count: int
) -> tuple[float, float, float, float]:
    """The ends of the values that matter; the greatest log weight, and that at the last mark.

    From `count` marks of every size, the range is narrowed until that gains little.
    """
    prior, steps = density.priors[name], np.round(np.geomspace(1, _LARGEST_COUNT, count))
    marks = np.concatenate([steps, -steps, [0], np.round(density.hints(name))])
    marks = distinct(np.clip(marks, prior.low, prior.high))
    while True:
        logs = weigh(marks)
        if logs.max() == -np.inf:
            raise Impossible
        at = np.flatnonzero(logs >= logs.max() - _DROP)
        low, high = marks[max(at[0] - 1, 0)], marks[min(at[-1] + 1, len(marks) - 1)]
        if high - low > (marks[-1] - marks[0]) / 2 or high - low < 100:
            return low, high, logs.max(), logs[-1]
        marks = distinct(np.round(np.append(np.linspace(low, high, 65), marks[logs.argmax()])))
