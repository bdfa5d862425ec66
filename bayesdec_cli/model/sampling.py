"""How much more to observe, rules to compare, and the one number that sums up a new sample."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from bayesdec_cli.model.algebra import call, term_of
from bayesdec_cli.model.distributions import counts, positive, real
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.parts import Vector
from bayesdec_cli.model.errors import Place, ProblemError, listing
from bayesdec_cli.model.expression import Expression, Number, Term, names_in

SIZE, OUTCOME = "n", "x"
SAMPLE = "sample"
BAYES = "bayes"


class Sampling(NamedTuple):
    """`cost` is that of the whole sample. `size` fixes it; otherwise it is `most` at most.

    `at` are values of the unknown at which to judge plans.
    """

    cost: Number
    most: Number | None
    size: Number | None
    sequential: bool
    at: tuple[Number, ...]
    place: Place


class Rule(NamedTuple):
    """An `estimate` in `n` and `x`, or the first action in `choose` whose condition holds.

    A condition of None always holds.
    """

    name: str
    size: Number | None
    estimate: Expression | None
    choose: Mapping[str, Expression | None]
    place: Place


class Statistic(NamedTuple):
    """The distribution of `x` in a sample of `n`; `meaning` completes "x is ..."."""

    formula: Formula
    meaning: str


def statistic_of(likelihood: Formula, unknowns: Collection[str], single: bool) -> Statistic:
    """The sufficient statistic of a new sample; where that is `single`, any observation is one."""
    if not issubclass(likelihood.family, Vector):
        if SIZE in likelihood.names:
            counted = likelihood.family.name in ("binomial", "hypergeometric", "beta_binomial")
            return Statistic(likelihood, "the count in the sample" if counted else "the outcome")
        terms = {name: term_of(number) for name, number in likelihood.arguments.items()}
        known = {name for name, term in terms.items() if names_in(term).isdisjoint(unknowns)}
        if found := _sufficient(likelihood.family.name, terms, known):
            family, arguments, meaning = found
            return Statistic(_restated(likelihood, family, arguments), meaning)
        if single:
            return Statistic(likelihood, "the observation")
    named = listing(name for name in unknowns if name in likelihood.names)
    raise ProblemError(
        f"a sample from '{likelihood.text}' has no single sufficient statistic for {named} "
        "that can be planned for",
        likelihood.place,
        "describe the whole sample by one number, as in normal(mu, 3 / sqrt(n))",
    )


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
    times_n = partial(call, "*", SIZE)
    total, mean = "the total of the observations", "the mean of the observations"
    match family, list(given.values()):
        case "bernoulli", [p]:
            return counts.Binomial, (SIZE, p), "the number of successes"
        case "binomial", [trials, p] if "n" in known:
            return counts.Binomial, (times_n(trials), p), total
        case "poisson", [rate]:
            return counts.Poisson, (times_n(rate),), total
        case "geometric", [p]:
            return counts.NegativeBinomial, (SIZE, p), total
        case "negative_binomial", [r, p] if "r" in known:
            return counts.NegativeBinomial, (times_n(r), p), total
        case "normal" | "lognormal", [centre, sd] if known & {"sd", "sigma"}:
            meaning = mean if family == "normal" else "the mean of the observations' logs"
            return real.Normal, (centre, call("/", sd, call("sqrt", SIZE))), meaning
        case "normal", [_, sd] if "mean" in known:
            rate = call("/", 0.5, call("^", sd, 2.0))
            return positive.Gamma, (times_n(0.5), times_n(rate)), "the mean squared deviation"
        case "exponential", [rate]:
            return positive.Gamma, (SIZE, times_n(rate)), mean
        case "gamma", [shape, rate] if "shape" in known:
            return positive.Gamma, (times_n(shape), times_n(rate)), mean
        case "weibull", [shape, scale] if "shape" in known:
            meaning = "the mean of the observations, each to the power of the shape"
            rate = call("^", scale, call("negate", shape))
            return positive.Gamma, (SIZE, times_n(rate)), meaning
    return None
