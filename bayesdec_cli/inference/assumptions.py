"""A statistical model said back in words, defaults included.

Every number is given with its role, so that a variance written where an sd belongs shows at once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.expression import (
    OPERATORS,
    Call,
    Expression,
    Number,
    Term,
    evaluate,
    names_of,
)
from bayesdec_cli.distributions.derived import Truncated
from bayesdec_cli.distributions.formula import Formula, Recipe
from bayesdec_cli.inference.parametric.model import Parametric, ProbabilityModel
from bayesdec_cli.model.data import DataRows
from bayesdec_cli.model.problem import expressions_in
from bayesdec_cli.model.result import Part

_FAMILIES = {
    "inv_gamma": "inverse gamma",
    "student_t": "Student t",
    "half_normal": "half-normal",
    "half_cauchy": "half-Cauchy",
    "beta_binomial": "beta-binomial",
    "haldane": "an improper beta",
    "pert": "PERT",
    "f": "F",
    "gen_gamma": "generalised gamma",
    "log_logistic": "log-logistic",
    **{name: name.title() for name in ("bernoulli", "cauchy", "dirichlet", "gumbel", "laplace")},
    **{name: name.title() for name in ("gompertz", "pareto", "poisson", "weibull")},
}
_WITHOUT_NUMBERS = {
    "flat": "flat",
    "reciprocal": "flat in its log",
    "jeffreys": "Jeffreys' prior",
    "unstated": "not stated",
}
# The arguments whose own names do not say what they are.
_ARGUMENTS = {
    "mu": "log mean",
    "sigma": "log sd",
    "p": "probability",
    "n": "size",
    "a": "first shape",
    "b": "second shape",
}


@dataclass
class Assumption:
    """One sentence about the quantity `of`. It holds a `default` where the file was silent."""

    of: str
    statement: str
    default: bool = False


@dataclass(eq=False)
class Assumptions(Part):
    model: list[Assumption]


def figure(value: float, digits: int = 6) -> str:
    return f"{value:.{digits}g}"


def _spelt(term: Term, inner: bool = False) -> str:
    """A term for a reader. Unlike text that is to be parsed again, it has rounded numbers, and
    every `inner` operation in brackets, which shows how the file's formula was understood."""
    if not isinstance(term, Call):
        return term if isinstance(term, str) else figure(term)
    if term.name == "negate":
        return f"-{_spelt(term.arguments[0], True)}"
    if term.name.isidentifier() and term.name not in ("and", "or"):
        return f"{term.name}({', '.join(map(_spelt, term.arguments))})"
    text = f" {term.name} ".join(_spelt(argument, True) for argument in term.arguments)
    return f"({text})" if inner else text


def _spellable(term: Term) -> bool:
    """A fit to percentiles, a long sum or a function of a distribution has no name of a file's."""
    if not isinstance(term, Call):
        return True
    return (term.name in OPERATORS or term.name.isidentifier()) and all(
        map(_spellable, term.arguments)
    )


def value_words(number: Number, values: Values) -> str:
    """`2`; `s = 2` where it names parameters; and its formula where it names unknowns."""
    names, text = names_of(number), _spelt(term_of(number))
    if isinstance(number, Expression) and not _spellable(number.term):
        text = number.text
    if not names <= values.keys():
        return text
    value = figure(float(evaluate(number, values)))
    return f"{text} = {value}" if names else value


def distribution_words(formula: Formula, values: Values) -> str:
    """`normal with mean 0 and sd 2`, however its arguments were written."""
    family = formula.family.name
    if family == "metalog" or not all(_spellable(e.term) for e in expressions_in(formula)):
        return formula.text
    if issubclass(formula.family, Truncated):
        return _truncated_words(formula, formula.family.recipe, values)
    numbers = {key: value_words(number, values) for key, number in formula.arguments.items()}
    if family == "density":
        return f"in proportion to {numbers['formula']}"
    if family in _WITHOUT_NUMBERS:
        return _WITHOUT_NUMBERS[family] + "".join(f" at height {h}" for h in numbers.values())
    if formula.components:
        pairs = zip(numbers.values(), formula.components, strict=True)
        parts = (f"with weight {weight}, {distribution_words(p, values)}" for weight, p in pairs)
        return f"a mixture ({'; '.join(parts)})"
    if family == "finite":
        chances = [f"{value} with probability {p}" for value, p in numbers.items()]
        return listing(chances, "or") if len(chances) > 1 else f"certain at {next(iter(numbers))}"
    # A generalised gamma's mu and sigma are not the mean and the sd of its log.
    roles = {
        key: _ARGUMENTS.get(key, key) for key in formula.family.domains if family != "gen_gamma"
    }
    named = (f"{roles.get(key, key)} {text}" for key, text in numbers.items())
    return f"{_FAMILIES.get(family, family.replace('_', ' '))} with {listing(named)}"


def _truncated_words(formula: Formula, recipe: Recipe, values: Values) -> str:
    (family, _), *others = recipe.families
    if others or family.name == "metalog":
        return formula.text
    low, high, *own = formula.arguments.items()
    arguments = {key.removeprefix("of "): number for key, number in own}
    inner = distribution_words(Formula(family, arguments, formula.text), values)
    ends = [
        f"{side} at {value_words(end, values)}"
        for side, (_, end) in (("below", low), ("above", high))
        if end not in (math.inf, -math.inf)
    ]
    return f"{inner}, truncated {listing(ends)}" if ends else inner


def _sentences(model: ProbabilityModel, values: Values) -> Iterator[tuple[str, str]]:
    for sample in model.samples:
        where = f" of {sample.name}" if len(model.samples) > 1 else ""
        what = "The outcome x of n observations" if sample.aggregate else "Each observation"
        yield sample.name, f"{what}{where} is {distribution_words(sample.likelihood, values)}."
        if isinstance(sample.data, DataRows) and (flags := sample.data.censored) is not None:
            count = f"{int(flags.cells.sum()):,} of the {len(flags):,}"
            yield sample.name, f"{count} values{where} are censored: they are only lower bounds."
    for name, prior in model.prior.items():
        yield name, f"The prior of {name} is {distribution_words(prior, values)}."


def of_parametric(problem: Parametric, values: Values) -> Assumptions:
    return Assumptions([Assumption(*pair) for pair in _sentences(problem.model, values)])
