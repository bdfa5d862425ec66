"""Priors as log densities, with the ranges that the rest of the model leaves them.

A proper prior is cut, with a note, to the values that its uses allow. `flat`, `reciprocal` and
`jeffreys` take their whole range from those uses. Jeffreys' (1946) prior is the root of Fisher's
information about one unknown, with the others held fixed. For an argument g of a likelihood that
root is g^a (1 - g)^b, from a table, and the chain rule carries it to the unknown inside g.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, call, power_of, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError, note
from bayesdec_cli.core.expression import Call, Term, evaluate, first_where, names_in, names_of
from bayesdec_cli.distributions import base
from bayesdec_cli.distributions.base import xlog1m, xlogy
from bayesdec_cli.distributions.continuous import Beta, Uniform
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.parametric.model import ProbabilityModel
from bayesdec_cli.numerics.transforms import Unconstrain

_RANGES = {
    base.POSITIVE: (0.0, np.inf),
    base.NOT_NEGATIVE: (0.0, np.inf),
    base.COUNT: (0.0, np.inf),
    base.PROBABILITY: (0.0, 1.0),
    base.POSITIVE_PROBABILITY: (0.0, 1.0),
}
# The root of Fisher's information about an argument g is g^a (1 - g)^b.
_INFORMATION = {
    ("bernoulli", "p"): (-0.5, -0.5),
    ("binomial", "p"): (-0.5, -0.5),
    ("geometric", "p"): (-1.0, -0.5),
    ("negative_binomial", "p"): (-1.0, -0.5),
    ("poisson", "rate"): (-0.5, 0.0),
    ("normal", "mean"): (0.0, 0.0),
    ("lognormal", "mu"): (0.0, 0.0),
    ("weibull", "shape"): (-1.0, 0.0),
    ("pareto", "shape"): (-1.0, 0.0),
}
# The same for the arguments of any other family: a location is flat, and a scale reciprocal.
_BY_ROLE = {"location": (0.0, 0.0)} | dict.fromkeys(["sd", "sigma", "scale", "rate"], (-1.0, 0.0))
# A range that moves with other unknowns is tried at every corner of so many of theirs.
_MOST_CORNERED = 10
# The step of a central difference, relative to the value: near the cube root of rounding.
# The second is added to the value's size, so that there is a step at 0.
_STEP, _LEAST_SIZE = 1e-5, 1e-3
# A range of counts starts this far below its first, so as to keep that count's probability.
_JUST_BELOW = 1e-9
# The positions, along an unknown's whole range, at which a written density is checked.
_TRIED = np.linspace(-20, 20, 401)


class PriorDensity(NamedTuple):
    """`log_density` is given the parameters, the `parents` and the unknown itself.

    A proper prior of a known family has its `formula`. An improper one that is x^a (1 - x)^b has
    those `powers`. An `arbitrary` one has a height that means nothing.
    """

    low: float
    high: float
    log_density: Callable[[Values], Array]
    place: Place | None = None
    discrete: bool = False
    parents: frozenset[str] = frozenset()
    formula: Formula | None = None
    powers: tuple[float, float] | None = None
    proper: bool = True
    arbitrary: bool = False

    @property
    def flat_on_line(self) -> bool:
        """Whether it is flat over all the real numbers, and so the limit of normal priors."""
        return self[:2] == (-np.inf, np.inf) and self.powers == (0, 0) and not self.discrete


class ArgumentUse(NamedTuple):
    """An argument of a likelihood, or of a later prior, that names an unknown."""

    formula: Formula
    argument: str
    term: Term


def uses_of(name: str, formulas: Sequence[Formula]) -> Iterator[ArgumentUse]:
    """Every argument, of the `formulas` or of their components, that names the unknown."""
    for formula in (formula for formula in formulas if name in formula.names):
        yield from uses_of(name, formula.components)
        for argument, number in formula.arguments.items():
            if name in names_of(number):
                yield ArgumentUse(formula, argument, term_of(number))


def is_complement(term: Term, name: str) -> bool:
    return term == call("-", 1.0, name)


def allowed_range(name: str, uses: Sequence[ArgumentUse]) -> tuple[float, float, bool]:
    """The range that the uses leave an unknown, and whether it must be an integer."""
    low, high, integer = -np.inf, np.inf, False
    for formula, argument, term in uses:
        domain = formula.family.domains.get(argument, formula.family.each)
        first, last = _RANGES.get(domain, (-np.inf, np.inf))
        if term == name:
            low, high = max(low, first), min(high, last)
            integer |= domain in (base.COUNT, base.WHOLE)
        elif is_complement(term, name) and last == 1:
            low, high = max(low, 0.0), min(high, 1.0)
        elif first == 0 and power_of(term, name):
            others = dict.fromkeys(names_in(term), 1.0)
            signs = [value_of(term, others | {name: x}) > 0 for x in (-1.0, 1.0)]
            low = max(low, 0.0) if signs == [False, True] else low
    return low, high, integer


def prior_densities(model: ProbabilityModel, values: Values) -> dict[str, PriorDensity]:
    """The prior of each unknown, at the parameters' `values`."""
    likelihoods = [sample.likelihood for sample in model.samples]
    unknowns = frozenset(model.unknowns)
    found: dict[str, PriorDensity] = {}
    for name, formula in model.prior.items():
        later = [other for other in model.prior.values() if other is not formula]
        uses = list(uses_of(name, [*likelihoods, *later]))
        if formula.proper:
            found[name] = _proper(name, formula, uses, found, unknowns, values)
        elif formula.family.name == "jeffreys":
            found[name] = _jeffreys(
                name, formula, list(uses_of(name, likelihoods)), unknowns, values
            )
        elif formula.family.name == "haldane":
            a, b = (float(count) - 1 for count in formula.unchecked(values).arguments)
            found[name] = _power_prior(name, _improper(formula, 0.0, 1.0, False), a, b)
        elif formula.family.name == "density":
            found[name] = _by_formula(name, formula, uses, unknowns, values)
        elif formula.family.name == "unstated":
            hint = "add 'prior', or compare the rules without one by 'risk-set'"
            raise ProblemError(f"{name} has no prior", formula.place, hint)
        else:
            found[name] = _flat_or_reciprocal(name, formula, uses, values)
    return found


def stated_prior(
    name: str, formula: Formula, low: float, high: float, parents: frozenset[str]
) -> PriorDensity:
    """The prior that is just the distribution of its `formula`."""
    log_density = partial(_log_stated, name, formula)
    return PriorDensity(low, high, log_density, formula.place, formula.discrete, parents, formula)


def _log_stated(name: str, formula: Formula, values: Values) -> Array:
    distribution = formula.unchecked(values)
    return np.where(distribution.valid, distribution.logpdf(values[name]), -np.inf)


def _mass_within(formula: Formula, low: float, high: float, values: Values) -> Array:
    distribution = formula.unchecked(values)
    return distribution.sf(low - formula.discrete * _JUST_BELOW) - distribution.sf(high)


def _log_truncated(name: str, formula: Formula, low: float, high: float, values: Values) -> Array:
    return _log_stated(name, formula, values) - np.log(_mass_within(formula, low, high, values))


def _proper(
    name: str,
    formula: Formula,
    uses: Sequence[ArgumentUse],
    above: Mapping[str, PriorDensity],
    unknowns: frozenset[str],
    values: Values,
) -> PriorDensity:
    """A stated distribution, truncated to the range that its `uses` allow."""
    parents = formula.names & unknowns
    ends = [(above[p].low, above[p].high) if p in above else (0.0, 1.0) for p in sorted(parents)]
    corners = np.array([*product(*ends[:_MOST_CORNERED])]).T
    at_corners = dict.fromkeys(parents, np.nan) | dict(zip(sorted(parents), corners, strict=False))
    with np.errstate(all="ignore"):
        lows, highs = formula.unchecked({**values, **at_corners}).support
    low = float(np.nan_to_num(np.min(lows), nan=-np.inf, neginf=-np.inf))
    high = float(np.nan_to_num(np.max(highs), nan=np.inf, posinf=np.inf))
    least, most, integer = allowed_range(name, uses)
    if integer and not formula.discrete:
        hint = "give it a prior on whole numbers, such as poisson or discrete_uniform"
        raise ProblemError(
            f"{name} must be a whole number, and its prior is not", formula.place, hint
        )
    prior = stated_prior(name, formula, max(low, least), min(high, most), parents)
    if low >= least and high <= most:
        return prior
    bounds = f"from {least:g} to {most:g}" if most < np.inf else f"{least:g} or more"

    if prior.low > prior.high or not (parents or _mass_within(formula, least, most, values).all()):
        raise ProblemError(f"{name} must be {bounds}, which its prior rules out", formula.place)
    note(f"{name} must be {bounds}, so its prior is cut to that range", formula.place)
    truncated = partial(_log_truncated, name, formula, least, most)
    return prior._replace(log_density=truncated, formula=None)


def _power_prior(
    name: str, frame: PriorDensity, a: float, b: float = 0.0, height: Value = 1.0
) -> PriorDensity:
    """`height` x^a (1 - x)^b, over the range of the `frame`."""
    log_density = partial(_log_power, name, frame.low, frame.high, a, b, height)
    return frame._replace(log_density=log_density, powers=(a, b))


def _log_power(
    name: str, low: float, high: float, a: float, b: float, height: Value, values: Values
) -> Array:
    x = values[name]
    return np.where((x >= low) & (x <= high), np.log(height) + xlogy(a, x) + xlog1m(b, x), -np.inf)


def _improper(formula: Formula, low: float, high: float, integer: bool) -> PriorDensity:
    """The frame of a prior whose density is still to be put in."""
    return PriorDensity(
        low, high, np.zeros_like, formula.place, integer, proper=False, arbitrary=True
    )


def _on_unit_interval(
    name: str, like: Formula, family: type[base.Distribution], *arguments: float
) -> PriorDensity:
    numbers = dict(zip(family.domains, arguments, strict=True))
    return stated_prior(
        name, Formula(family, numbers, like.text, like.place), 0.0, 1.0, frozenset()
    )


def _flat_or_reciprocal(
    name: str, formula: Formula, uses: Sequence[ArgumentUse], values: Values
) -> PriorDensity:
    """`flat`, or `reciprocal`, which is flat in the log."""
    low, high, integer = allowed_range(name, uses)
    roles = {(use.formula.family.name, use.argument) for use in uses}
    # As these grow, the likelihood tends to a normal or a Poisson one, and never to 0.
    if roles in ({("student_t", "df")}, {("negative_binomial", "r"), ("negative_binomial", "p")}):
        message = f"the posterior of {name} is improper: the data cannot rule out huge values"
        raise ProblemError(message, formula.place, "use a proper prior, such as gamma(2, 0.1)")
    if formula.family.name == "reciprocal":
        return _power_prior(name, _improper(formula, max(low, float(integer)), high, integer), -1.0)
    if "height" in formula.arguments:
        height = evaluate(formula.arguments["height"], values)
        frame = _improper(formula, low, high, integer)._replace(arbitrary=False)
        return _power_prior(name, frame, 0.0, 0.0, height)
    if (low, high) == (0, 1):
        return _on_unit_interval(name, formula, Uniform, 0.0, 1.0)
    return _power_prior(name, _improper(formula, low, high, integer), 0.0)


def _by_formula(
    name: str,
    formula: Formula,
    uses: Sequence[ArgumentUse],
    unknowns: frozenset[str],
    values: Values,
) -> PriorDensity:
    """A density that is written out, up to a constant. That is found where there is one."""
    height, *ends = map(term_of, formula.arguments.values())
    low, high, integer = allowed_range(name, uses)
    if ends:
        if not unknowns.isdisjoint(names_in(call("+", *ends))):
            raise ProblemError("the range of a density cannot name an unknown", formula.place)
        first, last = (float(value_of(end, values)) for end in ends)
        low, high = max(low, first), min(high, last)
    if not low < high:
        raise ProblemError(f"this range leaves no value that {name} can take", formula.place)
    parents = (names_in(height) & unknowns) - {name}
    log_density = partial(_log_written, name, low, high, height, 0.0)
    prior = _improper(formula, low, high, integer)._replace(
        log_density=log_density, parents=parents
    )
    if parents or integer:
        return prior
    line = Unconstrain(low, high)
    x = line.value(np.clip(_TRIED, *line.limits()))
    if (negative := np.asarray(value_of(height, {**values, name: x}) < 0)).any():
        message = f"the density is negative at {name} = {first_where(negative, x):.3g}"
        hint = "give its range, as in density(FORMULA, 0, inf)"
        raise ProblemError(message, formula.place, hint)
    try:
        total = Tabulated(lambda x: log_density({**values, name: x}), low, high).log_total
    except ProblemError:
        power = power_of(height, name)
        return prior if power is None else prior._replace(powers=(power, 0.0))
    scaled = partial(_log_written, name, low, high, height, float(total))
    return prior._replace(log_density=scaled, proper=True, arbitrary=False)


def _log_written(
    name: str, low: float, high: float, height: Term, log_total: float, values: Values
) -> Array:
    x = values[name]
    # exp(-x^2) would underflow long before its log does.
    exponent = height.arguments[0] if isinstance(height, Call) and height.name == "exp" else None
    with np.errstate(all="ignore"):
        logs = np.log(value_of(height, values)) if exponent is None else value_of(exponent, values)
    return np.where((x >= low) & (x <= high), logs - log_total, -np.inf)


def _scalings(name: str, uses: Sequence[ArgumentUse]) -> set[float | None]:
    """The powers of an unknown in its uses. In normal(delta * s, s), s is still a pure scale."""
    return {power_of(use.term, name) for use in uses}


def _jeffreys(
    name: str,
    formula: Formula,
    uses: Sequence[ArgumentUse],
    unknowns: frozenset[str],
    values: Values,
) -> PriorDensity:
    """The root of Fisher's information, with any other unknowns held fixed."""
    roles = {(use.formula.family.name, use.argument) for use in uses}
    exponents = {_INFORMATION.get(role, _BY_ROLE.get(role[1])) for role in roles}
    if exponents == {(0, 0), (-1, 0)} and len(_scalings(name, uses)) == 1:
        exponents = {(-1.0, 0.0)}
        uses = [use for use in uses if _BY_ROLE.get(use.argument) == (-1, 0)]
    low, high, integer = allowed_range(name, uses)
    frame = _improper(formula, low, high, integer)
    if roles == {("gamma", "shape")} and uses[0].term == name:
        return frame._replace(log_density=partial(_log_root_trigamma, name))
    if roles == {("uniform", "high")} and uses[0].formula.arguments["low"] == 0:
        low, exponents = 0.0, {(-1.0, 0.0)}
    powers = _scalings(name, uses)
    slopes = [affine(use.term, [name], dict.fromkeys(names_in(use.term), 1.0)) for use in uses]
    exponent = exponents.pop() if len(exponents) == 1 else None
    if exponent == (0, 0) and all(slopes):
        return _power_prior(name, frame, 0.0)
    if exponent and not exponent[1] and len(powers) == 1 and (k := powers.pop()):
        return _power_prior(name, frame._replace(low=max(low, 0.0)), k * (exponent[0] + 1) - 1)
    flipped = all(is_complement(use.term, name) for use in uses)
    if exponent and (flipped or all(use.term == name for use in uses)):
        exponent = exponent[::-1] if flipped else exponent
        if min(exponent) > -1:
            return _on_unit_interval(name, formula, Beta, exponent[0] + 1, exponent[1] + 1)
        return _power_prior(name, frame, *exponent)
    if (
        not exponent
        or len({use.term for use in uses}) > 1
        or names_in(uses[0].term) - {name, *values}
    ):
        hint = "state a prior: flat for a location, reciprocal for a scale, or a proper one"
        raise ProblemError(f"Jeffreys' prior for {name} is not known here", formula.place, hint)
    log_density = partial(_log_chain_rule, name, low, high, uses[0].term, *exponent)
    return frame._replace(log_density=log_density)


def _log_root_trigamma(name: str, values: Values) -> Array:
    return np.log(base.special().polygamma(1, values[name])) / 2


def _log_chain_rule(
    name: str, low: float, high: float, term: Term, a: float, b: float, values: Values
) -> Array:
    """The log of g^a (1 - g)^b |dg/dx|, where g is the `term` and x the unknown."""
    x = values[name]
    step = _STEP * np.minimum(np.abs(x) + _LEAST_SIZE, np.minimum(x - low, high - x))
    g, before, after = (value_of(term, {**values, name: x + s}) for s in (0, -step, step))
    return xlogy(a, g) + xlog1m(b, g) + np.log(np.abs(after - before) / (2 * step))
