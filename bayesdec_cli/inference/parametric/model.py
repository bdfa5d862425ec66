"""A parametric problem: priors for named unknowns, and samples with their likelihoods.

A sample that has yet to be taken is described by its sufficient statistic, the one number that
says all that n observations would (Raiffa and Schlaifer, 1961, chapter 2): `statistic_of` gives
its distribution.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from bayesdec_cli.core.algebra import call, term_of
from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.core.errors import Faults, Place, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Number, Term, names_in, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import ByFormula, Gamma, Normal
from bayesdec_cli.distributions.discrete import Binomial, NegativeBinomial, Poisson
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.parts import Vector
from bayesdec_cli.inference.parametric.observations import check_data_rows, observe
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.data import DataColumn, DataRows, SampleSummary

# The names of a sample's size and statistic, of the option to sample, and of the Bayes rule.
SIZE, OUTCOME = "n", "x"
# The sample's standard deviation, where the true one is unknown. No amount can name it.
SCATTER = "s"
SAMPLE = "sample"
BAYES = "bayes"


class StatedSample(NamedTuple):
    """An `aggregate` likelihood names n, and describes one outcome x of the entire sample.

    So binomial(n, p) is aggregate, and bernoulli(p), which describes each observation, is not.
    The data of a categorical or multinomial likelihood are a summary with a count for each part.
    """

    name: str
    likelihood: Formula
    data: DataColumn | DataRows | SampleSummary | None
    aggregate: bool = False

    def check(self, values: Values) -> None:
        """Refuse data that the likelihood could not produce, whatever the unknowns are."""
        if isinstance(self.data, DataRows):
            check_data_rows(self.likelihood, self.data, values)
        else:
            observe(self.likelihood, self.data, self.aggregate, values)


class ProbabilityModel(NamedTuple):
    """Each prior may name the unknowns before it. A Dirichlet stands for its parts."""

    prior: Mapping[str, Formula]
    samples: tuple[StatedSample, ...]
    place: Place

    @property
    def unknowns(self) -> tuple[str, ...]:
        return tuple(part for name, prior in self.prior.items() for part in parts_of(name, prior))

    @property
    def seen(self) -> frozenset[str]:
        """All that its samples depend on."""
        used = (part for s in self.samples for part in (s.likelihood, s.data) if part is not None)
        return frozenset().union(*(part.names for part in used))

    @property
    def names(self) -> frozenset[str]:
        """All that its numbers depend on."""
        return self.seen.union(*(prior.names for prior in self.prior.values()))

    def check(self, values: Values) -> None:
        """Refuse numbers that are wrong whatever the unknowns are."""
        faults = Faults()
        for formula in [*self.prior.values(), *(sample.likelihood for sample in self.samples)]:
            with faults:
                _check_known(formula, values)
        faults.check()
        for sample in self.samples:
            with faults:
                sample.check(values)
        faults.check()


def parts_of(name: str, prior: Formula) -> list[str]:
    """The unknowns that a prior declares: its own name, or each share of a Dirichlet."""
    return (
        [f"{name}.{part}" for part in prior.parts] if prior.family.name == "dirichlet" else [name]
    )


def _check_known(formula: Formula, values: Values) -> None:
    if formula.family is ByFormula:
        return
    if formula.names <= values.keys():
        formula.bind(values)
        return
    for stated in formula.stated:
        if names_of(stated.number) <= values.keys():
            stated.check(values, formula.place)
    for component in formula.components:
        _check_known(component, values)


class StatedRule(NamedTuple):
    """An `estimate` in `n` and `x`, or the first action in `choose` whose condition holds.

    A condition of None always holds.
    """

    name: str
    size: Number | None
    estimate: Expression | None
    choose: Mapping[str, Expression | None]
    place: Place


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Parametric(Statistical):
    """`next` is the total count, or the mean measurement, of `predict` new observations."""

    kind = "parametric"

    model: ProbabilityModel
    predict: float = 1.0
    rules: Mapping[str, StatedRule] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> frozenset[str]:
        return self.model.names & self.parameters.declared.keys()

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        self.model.check(values)
        return values


class SufficientStatistic(NamedTuple):
    """The distribution of `x` in a sample of `n`; `meaning` completes "x is ...".

    A normal sample of unknown sd has a second one, which is independent of the mean: `scatter` is
    the distribution of its variance s^2, for n above 1.
    """

    formula: Formula
    meaning: str
    scatter: Formula | None = None


def statistic_of(
    likelihood: Formula, unknowns: Collection[str], single: bool
) -> SufficientStatistic:
    """The sufficient statistic of a new sample; where that is `single`, any observation is one."""
    if not issubclass(likelihood.family, Vector):
        if SIZE in likelihood.names:
            counted = likelihood.family.name in ("binomial", "hypergeometric", "beta_binomial")
            return SufficientStatistic(
                likelihood, "the count in the sample" if counted else "the outcome"
            )
        terms = {name: term_of(number) for name, number in likelihood.arguments.items()}
        known = {name for name, term in terms.items() if names_in(term).isdisjoint(unknowns)}
        if found := _sufficient(likelihood.family.name, terms, known):
            family, arguments, meaning = found
            return SufficientStatistic(_restated(likelihood, family, arguments), meaning)
        if single:
            return SufficientStatistic(likelihood, "the observation")
        if likelihood.family.name in ("normal", "lognormal"):
            return _mean_and_variance(likelihood, terms)
    named = listing(name for name in unknowns if name in likelihood.names)
    raise ProblemError(
        f"a sample from '{likelihood.text}' has no single sufficient statistic for {named} "
        "that can be planned for",
        likelihood.place,
        "describe the whole sample by one number, as in normal(mu, 3 / sqrt(n))",
    )


def _mean_and_variance(likelihood: Formula, given: Mapping[str, Term]) -> SufficientStatistic:
    """The mean is as if the sd were known, and (n - 1) s^2 / sd^2 is chi-squared."""
    found = _sufficient(likelihood.family.name, given, {*given})
    assert found is not None
    family, arguments, meaning = found
    shape, (_, sd) = call("/", call("-", SIZE, 1.0), 2.0), given.values()
    scatter = _restated(likelihood, Gamma, (shape, call("/", shape, call("^", sd, 2.0))))
    return SufficientStatistic(_restated(likelihood, family, arguments), meaning, scatter)


def rest_of_lot(lot: Formula, drawn: float, found: float) -> Formula:
    """A hypergeometric sample from what an earlier one, which `found` some successes, has left."""
    population, successes, size = map(term_of, lot.arguments.values())
    return _restated(
        lot, lot.family, (call("-", population, drawn), call("-", successes, found), size)
    )


def _restated(like: Formula, family: type[Distribution], terms: tuple[Term, ...]) -> Formula:
    numbers = [Expression(term, like.text, like.place) for term in terms]
    arguments = dict(zip(family.domains, numbers, strict=True))
    return Formula(family, arguments, like.text, like.place, stated=like.stated)


def _sufficient(
    family: str, given: Mapping[str, Term], known: set[str]
) -> tuple[type[Distribution], tuple[Term, ...], str] | None:
    """The family and arguments of the statistic, and what it means. `known` are the arguments,
    among those `given`, that name no unknown.
    """
    times_n = partial(call, "*", SIZE)
    total, mean = "the total of the observations", "the mean of the observations"
    match family, list(given.values()):
        case "bernoulli", [p]:
            return Binomial, (SIZE, p), "the number of successes"
        case "binomial", [trials, p] if "n" in known:
            return Binomial, (times_n(trials), p), total
        case "poisson", [rate]:
            return Poisson, (times_n(rate),), total
        case "geometric", [p]:
            return NegativeBinomial, (SIZE, p), total
        case "negative_binomial", [r, p] if "r" in known:
            return NegativeBinomial, (times_n(r), p), total
        case "normal" | "lognormal", [centre, sd] if known & {"sd", "sigma"}:
            meaning = mean if family == "normal" else "the mean of the observations' logs"
            return Normal, (centre, call("/", sd, call("sqrt", SIZE))), meaning
        case "normal", [_, sd] if "mean" in known:
            rate = call("/", 0.5, call("^", sd, 2.0))
            return Gamma, (times_n(0.5), times_n(rate)), "the mean squared deviation"
        case "exponential", [rate]:
            return Gamma, (SIZE, times_n(rate)), mean
        case "gamma", [shape, rate] if "shape" in known:
            return Gamma, (times_n(shape), times_n(rate)), mean
        case "weibull", [shape, scale] if "shape" in known:
            meaning = "the mean of the observations, each to the power of the shape"
            rate = call("^", scale, call("negate", shape))
            return Gamma, (SIZE, times_n(rate)), meaning
    return None
