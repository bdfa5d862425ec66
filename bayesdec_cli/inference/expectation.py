"""Posterior expectations of expressions, each by the most exact route that the posterior offers.

In order: the marginals' own means and variances, for an affine term or its square; the mean of an
inverse gamma, for the reciprocal of a rate; the linear loss integral, for a term with one kink
under a mixture of normals or Students (Raiffa and Schlaifer, 1961); adaptive quadrature, with the
term's kinks as breakpoints; and the mean over draws. The standard error is recorded of every mean
that rests on draws, by whichever route. A mean that does not exist is NaN.

Where a divisor, or the argument of a log or a root, may pass through 0, there is strictly no mean,
even of 1 / mu where mu is 30 sd from 0. So `_AwayFromZero` clamps such an argument at a tenth of
its mean, if it falls short of that with a probability below 1e-5.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import Affine, affine, call, substitute, switches, unkinked, value_of
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.expression import Call, Expression, Term, degree, names_in
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Gamma, InverseGamma, Normal, StudentT
from bayesdec_cli.distributions.mixture import FamilyMixture
from bayesdec_cli.inference.posterior import (
    Posterior,
    ProductPosterior,
    UnivariatePosterior,
    WeightedDraws,
)
from bayesdec_cli.numerics.nested_quadrature import Function, Joint, expectation

# An argument is clamped at this share of its mean, if the chance of less is below the second.
_SHARE, _REMOTE = 0.1, 1e-5
# A term is tried this near a pole, and a hundred times nearer: a simple pole rises as much.
_GAPS = np.array([[[1e-9], [-1e-9]], [[1e-11], [-1e-11]]])
# Draws for one case; a batch shares them, down to the second figure for each.
_DRAWS, _FEWEST_DRAWS = 400_000, 20_000
# Quadrature that would take more points than this gives way to draws; kinks add to them.
_MOST_POINTS = 4e6
# The name of a weighted sum of unknowns, which no file can use.
_SUM = " sum"
# Two sets of fixed nodes must agree to this share for their sum to stand.
_NODES_AGREE = 1e-7
# Slopes that differ by less than this share differ only by rounding.
_SAME_SLOPE = 1e-12


class _AwayFromZero:
    """A `term` whose affine arguments are clamped where 0 is remote; the bounds join the values."""

    def __init__(self, beliefs: "Beliefs", term: Term) -> None:
        self._beliefs = beliefs
        self._crossing: dict[Term, Array] = {}
        self.term = self._rewritten(term)

    def _rewritten(self, term: Term, risky: bool = False) -> Term:
        """It is `risky` where a 0 would leave the term around it undefined."""
        if risky and self._crosses(term):
            return self._bounded(term)
        match term:
            case Call("/"):
                risks = [risky, True]
            case Call("^", (_, power)):
                risks = [risky or not isinstance(power, float) or power < 0 or power % 1 > 0, False]
            case Call(name, arguments) if name not in ("<", "<=", ">", ">=", "=", "!="):
                own = name in ("log", "ln", "log10", "log2", "sqrt") or (risky and name == "*")
                risks = [own] * len(arguments)
            case _:
                return term
        return term._replace(arguments=tuple(map(self._rewritten, term.arguments, risks)))

    def _crosses(self, part: Term) -> bool:
        beliefs = self._beliefs
        known = names_in(part) <= {*beliefs.values, *beliefs.unknowns}
        if known and (form := beliefs.affine(part)):
            own = [(s, beliefs.posterior.marginal(name)) for name, s in form.slopes.items()]
            ends = [(slope * x.low, slope * x.high) for slope, x in own]
            low, high = (sum((f(*e) for e in ends), form.constant) for f in (np.fmin, np.fmax))
            if (inside := np.less(low, 0) & (high > 0)).any() and not any(
                x.discrete for _, x in own
            ):
                self._crossing[part] = inside
        return part in self._crossing

    def _bounded(self, part: Term) -> Term:
        beliefs, low, high = self._beliefs, f" {part} low", f" {part} high"
        if low not in beliefs.values:
            edge = _SHARE * beliefs.mean(part)
            near = call("<=", call("*", call("-", part, " edge"), " edge"), 0.0)
            remote = self._crossing[part] & (beliefs.given({" edge": edge}).expect(near) < _REMOTE)
            above, below = remote & (edge > 0), remote & (edge < 0)
            bounds = {low: np.where(above, edge, -np.inf), high: np.where(below, edge, np.inf)}
            beliefs.values = {**beliefs.values, **{n: x.squeeze() for n, x in bounds.items()}}
        free = np.all(np.isinf(beliefs.values[low]) & np.isinf(beliefs.values[high]))
        return part if free else call("min", call("max", part, low), high)

    def has_pole(self) -> Array:
        """For each case, whether the term still rises as one over some argument.

        The two sides of such a pole may cancel in a quadrature, though there is no mean.
        """
        beliefs, found = self._beliefs, np.zeros(1, dtype=bool)
        for part, inside in self._crossing.items():
            at = {n: beliefs.posterior.marginal(n).quantile(0.6) for n in beliefs.named(self.term)}
            form = beliefs.affine(part)
            assert form is not None
            name, slope = next(iter(form.slopes.items()))
            pole = at[name] - value_of(part, {**beliefs.values, **at}) / slope
            near = pole + (np.abs(pole) + np.abs(at[name])) * _GAPS
            far, close = np.abs(value_of(self.term, {**beliefs.values, **at, name: near}))
            found = found | (inside & (close > 90 * far).any(axis=0))
        return found


def _linear_in_one_part(term: Call, unknowns: Sequence[str]) -> bool:
    """Whether it only shifts or scales the one argument that names any unknown."""
    random = [not names_in(part).isdisjoint(unknowns) for part in term.arguments]
    linear = term.name in ("+", "-", "*", "negate") or (term.name == "/" and random[0])
    return linear and sum(random) == 1


def inside_joint_integrals(term: Term, unknowns: Sequence[str]) -> frozenset[str]:
    """The names that cannot be taken out of an integral of `term` over several unknowns."""
    names = names_in(term)
    if len(names.intersection(unknowns)) < 2 or degree(term, unknowns) <= 1:
        return frozenset()
    assert isinstance(term, Call)
    if not _linear_in_one_part(term, unknowns):
        return names
    return frozenset().union(*(inside_joint_integrals(part, unknowns) for part in term.arguments))


class ScaledMarginal(NamedTuple):
    """The distribution of constant + slope x."""

    constant: Value
    slope: Value
    x: Distribution


class Route(NamedTuple):
    """`terms` to integrate over `pieces`; `effective` counts the draws, if those are draws."""

    terms: Sequence[Term]
    names: Sequence[str]
    pieces: Sequence[Joint]
    effective: float | None = None


def _over_draws(terms: Sequence[Term], names: Sequence[str], draws: WeightedDraws) -> Route:
    return Route(terms, names, [draws.piece], draws.effective or len(draws.values[names[0]]))


class Beliefs:
    """A posterior with the parameters' `values`, numbers or arrays along a batch of `cases`.

    `errors` holds the standard error of each labelled expectation that came from draws. The
    posterior is `shared` where it is known to be the same in all the cases.
    """

    shared = False

    def __init__(
        self, posterior: Posterior, unknowns: Sequence[str], values: Values, seed: int
    ) -> None:
        self.posterior = posterior
        self.unknowns = unknowns
        self.values = values
        self.seed = seed
        self.cases = batch_size(values)
        self.errors: dict[str, float] = {}
        self._draws: dict[tuple[str, ...], WeightedDraws] = {}

    def given(self, more: Values) -> "Beliefs":
        """The same, with values for `more` names."""
        extended = copy(self)
        extended.values = {**self.values, **more}
        return extended

    def named(self, *terms: Term) -> list[str]:
        names = frozenset().union(*map(names_in, terms))
        return [name for name in self.unknowns if name in names]

    def affine(self, term: Term) -> Affine | None:
        return affine(term, self.unknowns, self.values)

    def scaled_marginal(self, term: Term) -> ScaledMarginal | None:
        """Where `term` is affine in one unknown, or in a sum whose marginal is known."""
        if (form := self.affine(term)) is None or not form.slopes:
            return None
        if len(form.slopes) == 1:
            [(name, slope)] = form.slopes.items()
            return ScaledMarginal(form.constant, slope, self.posterior.marginal(name))
        marginal = self._combination(form)
        return None if marginal is None else ScaledMarginal(form.constant, 1.0, marginal)

    def _combination(self, form: Affine) -> Distribution | None:
        if any(map(np.ndim, form.slopes.values())):
            return None
        return self.posterior.combination({n: float(s) for n, s in form.slopes.items()})

    def mean(self, term: Term, label: str | None = None) -> Array:
        """E[term] as [case]; NaN or infinite where it does not exist."""
        with np.errstate(all="ignore"):
            found = np.broadcast_to(self._mean(term, label), self.cases)
            if self.posterior.by_draws and label in self.errors:
                # The parts of a term share their draws, so its error is not made of theirs.
                del self.errors[label]
                self.expect(term, label)
            elif label and self.cases == 1 and np.isfinite(found).all():
                self._note_error_of_marginals(term, label)
        return found

    def _note_error_of_marginals(self, term: Term, label: str) -> None:
        """A formula in the marginals' moments has the error of any draws that gave those."""
        names = self.named(term)
        simulated = {name for name in names if self.posterior.is_simulated(name)}
        if simulated and (form := self.affine(term)) is not None:
            simulated &= {name for name, slope in form.slopes.items() if np.any(slope)}
            term = substitute(term, {name: 0.0 for name in names if name not in simulated})
            names = self.named(term)
        if not simulated:
            return
        draws = self.posterior.draws(names, _FEWEST_DRAWS, np.random.default_rng(self.seed))
        route = _over_draws([term], names, draws)
        self._note_error_of_mean(label, self.integrate(route, term), route)

    def _mean(self, term: Term, label: str | None) -> Value:
        if (form := self.affine(term)) is not None:
            mean = self.posterior.mean
            parts = (np.where(s != 0, s * mean(n), 0) for n, s in form.slopes.items())
            return sum(parts, form.constant)
        assert isinstance(term, Call)
        if self.shared and self.cases > 1:
            fixed = {name: value for name, value in self.values.items() if np.size(value) == 1}
            if names_in(term).isdisjoint(self.values.keys() - fixed.keys()):
                once = copy(self)
                once.values, once.cases = fixed, 1
                return once._mean(term, None)
        if self._splits(term):
            assert term.function is not None
            return term.function.apply(*(self._mean(part, label) for part in term.arguments))
        squared = term.name == "^" and term.arguments[1] == 2
        if squared and (scaled := self.scaled_marginal(term.arguments[0])):
            constant, slope, x = scaled
            return (constant + slope * x.mean) ** 2 + (slope * x.sd) ** 2
        if (reciprocal := self._over_a_rate(term)) is not None:
            return reciprocal
        if (kinked := self._with_one_kink(term)) is not None:
            return kinked
        exists = self.has_mean(term)
        return np.where(exists, self.expect(term, label), np.nan) if exists.any() else np.nan

    def _splits(self, term: Call) -> bool:
        """Whether its mean follows from those of its arguments, and they are easier to find.

        They are if each has fewer unknowns, or if a part may be the same for all the cases.
        """
        count = len(self.named(term))
        if term.name in ("+", "-") and all(len(self.named(x)) < count for x in term.arguments):
            return True
        if self.shared and self.cases > 1 and _linear_in_one_part(term, self.unknowns):
            return True
        return count > 1 and self._apart(term)

    def _over_a_rate(self, term: Call) -> Value | None:
        """The mean of a / (b x) for a gamma x, as of a mean life, where it is finite.

        Over a batch of posteriors, quadrature takes four to six times as long.
        """
        if term.name != "/" or self.named(term.arguments[0]):
            return None
        if (scaled := self.scaled_marginal(term.arguments[1])) is None:
            return None
        constant, slope, x = scaled
        if not isinstance(x, Gamma) or np.any(constant):
            return None
        mean = value_of(term.arguments[0], self.values) / slope * InverseGamma(*x.arguments).mean
        return mean if np.isfinite(mean).all() else None

    def _with_one_kink(self, term: Term) -> Array | None:
        """The mean of a term that is straight on each side of one kink, as a newsvendor's loss is.

        It serves mixtures of normals or of Students, where quadrature takes five to fifteen times
        as long over a batch.
        """
        name, *others = names = self.named(term)
        if others or not isinstance(x := self.posterior.marginal(name), FamilyMixture):
            return None
        if not isinstance(parts := x.components, Normal | StudentT):
            return None
        df = parts.df if isinstance(parts, StudentT) else np.inf
        kinks = [self.affine(kink) for kink in switches(term, names)]
        cuts = [-kink.constant / kink.slopes[name] for kink in kinks if kink and kink.slopes]
        straight = degree(unkinked(term), names) <= 1 and 0 < len(cuts) == len(kinks)
        if not (straight and np.all(df > 1) and all(np.all(cut == cuts[0]) for cut in cuts)):
            return None
        cut, step = cuts[0] + np.zeros(self.cases), float(np.mean(parts.scale))
        below, at, above = (
            value_of(term, {**self.values, name: cut + k * step}) for k in (-1, 0, 1)
        )
        # E max(cut - x, 0), in each case and component.
        gap = cut[:, None] - parts.location
        spread = (parts.scale**2 + gap**2 / df) / (1 - 1 / df)
        short = (gap * parts.cdf(cut[:, None]) + spread * parts.pdf(cut[:, None])) @ x.weights
        return np.asarray(
            at + ((above - at) * (short + x.mean - cut) + (below - at) * short) / step
        )

    def has_mean(self, term: Term) -> Array:
        """For each case. A batch of posteriors is left to the quadrature's own check."""
        held, names = _AwayFromZero(self, term), self.named(term)
        f = Expression(held.term, "").unchecked
        varied = [
            n for n in names_in(held.term) & self.values.keys() if np.size(self.values[n]) > 1
        ]
        if self.cases > 1 and any(np.ndim(self.posterior.mean(name)) for name in names):
            return ~held.has_pole() & True

        def light(case: int) -> bool:
            own = {n: np.ravel(v)[case % np.size(v)] for n, v in self.values.items()}
            return self.posterior.has_mean(names, lambda x: f({**own, **x}))

        # Growth is taken to be fastest at the least or the greatest value of some parameter.
        ends = {int(end(self.values[n])) for n in varied for end in (np.argmin, np.argmax)}
        if all(map(light, ends or [0])):
            return ~held.has_pole() & True
        return ~held.has_pole() & np.array([*map(light, range(self.cases))] if varied else False)

    def _apart(self, term: Term) -> bool:
        """Whether `term` is made of functions of one unknown, by sums and independent products."""
        if len(names := self.named(term)) < 2:
            return True
        assert isinstance(term, Call)
        sizes = [len(self.named(part)) for part in term.arguments]
        factors = term.name == "*" and sum(sizes) == len(names)
        linear = term.name in ("+", "-", "negate") or (term.name == "/" and not sizes[1])
        splits = linear or (factors and (0 in sizes or self.posterior.independent(names)))
        return splits and all(map(self._apart, term.arguments))

    def expect(self, term: Term, label: str | None = None) -> Array:
        """E[term] as [case], with no look at whether it exists."""
        if (by_nodes := self._by_nodes(term)) is not None:
            return by_nodes
        route = self.route([term])
        found = self.integrate(route, route.terms[0])
        if route.effective and self.cases == 1 and label:
            self._note_error_of_mean(label, found, route)
        return found

    def _note_error_of_mean(self, label: str, mean: Array, route: Route) -> None:
        square = call("^", call("-", route.terms[0], float(mean.item())), 2.0)
        self.note_error(label, self.integrate(route, square).item(), route)

    def note_error(self, label: str, variance: float, route: Route) -> None:
        if route.effective:
            error = math.sqrt(max(variance, 0) / route.effective)
            self.errors[label] = math.hypot(error, self.errors.get(label, 0.0))

    def _by_nodes(self, term: Term) -> Array | None:
        """For many cases, a smooth term is summed over fixed nodes, if two sets of them agree."""
        names = self.named(term)
        many = self.cases > 1 or self.posterior.swept
        if not many or len(names) < 2 or any(switches(term, names, poles=False)):
            return None
        found = []
        for version in (1, 0):
            if (nodes := self.posterior.weighted_nodes(names, version)) is None:
                return None
            found.append(self.integrate(Route([term], names, [nodes.piece]), term))
        return found[0] if np.allclose(found[0], found[1], _NODES_AGREE, 0) else None

    def function(self, term: Term) -> Function:
        """Each of the `values` is a number, or an array that repeats along the cases."""
        expression = Expression(term, "")
        needed = {name: self.values[name] for name in expression.names & self.values.keys()}

        def at(unknowns: Values, case: Array) -> Value:
            own = {n: np.ravel(v)[case % np.size(v)] for n, v in needed.items() if np.ndim(v)}
            return expression.unchecked({**needed, **own, **unknowns})

        return at

    def integrate(self, route: Route, term: Term, cases: int | None = None) -> Array:
        # A divisor that is never negative needs no search for its zero.
        kinks = [
            self.function(kink)
            for kink in dict.fromkeys(switches(term, route.names))
            if kink not in self.unknowns or np.min(self.posterior.marginal(str(kink)).low) < 0
        ]
        f, cases = self.function(term), cases or self.cases
        return expectation(route.pieces, lambda x, case: [f(x, case)], kinks, cases)[0]

    def route(self, terms: Sequence[Term], kinks: int = 0) -> Route:
        """`kinks` are those that the caller will add."""
        posterior, terms = self.posterior, [_AwayFromZero(self, term).term for term in terms]
        names = self.named(*terms) or [self.unknowns[0]]
        if not posterior.by_draws:
            if len(names) == 1:
                return Route(terms, names, posterior.marginal(names[0]).pieces(names[0]))
            if (reduced := self._along_one_sum(terms)) is not None:
                return reduced
            pieces = posterior.joint(names)
            if pieces is None and len(names) <= 3 and posterior.independent(names):
                pieces = ProductPosterior(
                    [UnivariatePosterior(n, posterior.marginal(n)) for n in names]
                ).joint(names)
            kinks += len({kink for term in terms for kink in switches(term, names)})
            if pieces and sum(piece.cost for piece in pieces) * max(kinks / 5, 1) <= _MOST_POINTS:
                return Route(terms, names, pieces)
        return _over_draws(terms, names, self.draws(names))

    def draws(self, names: Sequence[str]) -> WeightedDraws:
        if (key := tuple(names)) not in self._draws:
            count = max(_DRAWS // max(self.cases, len(names) // 10, 1), _FEWEST_DRAWS)
            self._draws[key] = self.posterior.draws(names, count, np.random.default_rng(self.seed))
        return self._draws[key]

    def _affine_parts(self, term: Term) -> Iterator[Term]:
        """The largest parts of `term` that are affine in the unknowns, and name some."""
        if names := self.named(term):
            if degree(term, names) <= 1:
                yield term
            elif isinstance(term, Call):
                for argument in term.arguments:
                    yield from self._affine_parts(argument)

    def _along_one_sum(self, terms: Sequence[Term]) -> Route | None:
        """Where the unknowns enter only through one weighted sum, whose marginal is known."""
        names = self.named(*terms)
        parts = {part for term in terms for part in self._affine_parts(term)}
        # Names without a value yet, such as `estimate`, must only shift a part.
        free = frozenset().union(*map(names_in, parts)) - self.values.keys() - set(names)
        if any(degree(part, [*names, *free]) > 1 for part in parts):
            return None
        forms = {p: self.affine(substitute(p, dict.fromkeys(free, 0.0))) for p in parts}
        first = next((form for form in forms.values() if form and form.slopes), None)
        if first is None or (marginal := self._combination(first)) is None:
            return None
        lead, lead_slope = next(iter(first.slopes.items()))
        replaced: dict[Term, Term] = {}
        for part, form in forms.items():
            assert form is not None
            ratio = form.slopes.get(lead, 0.0) / lead_slope
            for name in names:
                slope, due = form.slopes.get(name, 0.0), ratio * first.slopes.get(name, 0.0)
                if (
                    np.ndim(slope)
                    or np.ndim(due)
                    or not math.isclose(slope, due, rel_tol=_SAME_SLOPE)
                ):
                    return None
            rest = substitute(part, dict.fromkeys(names, 0.0))
            replaced[part] = call("+", rest, call("*", float(ratio), _SUM))
        return Route([substitute(t, replaced) for t in terms], [_SUM], marginal.pieces(_SUM))
