"""A distribution as people write it: `gamma(mean=40, sd=8)`, `0.9 * normal(0, 1) + ...`.

`read_distribution` parses the text as an expression, takes a weighted sum apart into a mixture, and
matches each call's arguments to a form of its family. `FORMS` holds the other parametrisations,
such as by mean and sd, each as expressions for the family's own arguments. The result is a
`Formula`, whose arguments may name parameters.
"""

import math
import re
from typing import NamedTuple, Protocol

from bayesdec_cli.core.algebra import substitute
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.expression import CONSTANTS, OPERATORS, Call, Expression, Number, Term
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.distributions import continuous, discrete, parts
from bayesdec_cli.distributions.base import (
    ABOVE_ZERO,
    BELOW_ONE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Distribution,
    Domain,
)
from bayesdec_cli.distributions.formula import Formula, Stated
from bayesdec_cli.distributions.mixture import Mixture
from bayesdec_cli.distributions.parts import Dirichlet, DirichletOfCounts, Parted, Vector
from bayesdec_cli.formats.grammar import level_of, parse_term
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode

FAMILIES: dict[str, type[Distribution]] = {
    family.name: family
    for family in (
        *(continuous.Normal, continuous.StudentT, continuous.Cauchy),
        *(continuous.Laplace, continuous.Logistic, continuous.Gumbel),
        *(continuous.Lognormal, continuous.Gamma, continuous.InverseGamma),
        *(continuous.Exponential, continuous.Weibull, continuous.Pareto),
        *(continuous.Gompertz, continuous.LogLogistic, continuous.GeneralisedGamma, continuous.F),
        *(continuous.HalfNormal, continuous.HalfCauchy, continuous.Beta),
        *(continuous.Uniform, continuous.Triangular, continuous.Pert),
        *(discrete.Bernoulli, discrete.Binomial, discrete.BetaBinomial),
        *(discrete.Hypergeometric, discrete.Poisson, discrete.NegativeBinomial),
        *(discrete.Geometric, discrete.DiscreteUniform, parts.Categorical),
        *(parts.Multinomial, parts.Dirichlet, continuous.Flat),
        *(continuous.Reciprocal, continuous.Jeffreys),
    )
}

# Families that are others in disguise; their first form gives the order of the arguments.
DISGUISED = {
    "chi_square": "gamma",
    "inv_chi_square": "inv_gamma",
    "scaled_inv_chi_square": "inv_gamma",
    "neg_binomial": "negative_binomial",
    "neg_binomial_2": "negative_binomial",
}

OTHER_NAMES = {
    "gaussian": "normal",
    "t": "student_t",
    "student": "student_t",
    "double_exponential": "laplace",
    "inverse_gamma": "inv_gamma",
    "chi_squared": "chi_square",
    "generalized_gamma": "gen_gamma",
    "generalised_gamma": "gen_gamma",
    "llogis": "log_logistic",
    "truncated": "truncate",
    "multivariate_normal": "multi_normal",
    "chi2": "chi_square",
    "triangle": "triangular",
    "beta_pert": "pert",
    "discrete_range": "discrete_uniform",
    "uniform_discrete": "discrete_uniform",
}

# What an argument's name may stand for: the first of these that the family knows.
SYNONYMS = {
    "mu": ("mean", "location"),
    "loc": ("location", "mean"),
    "location": ("mean",),
    "median": ("location",),
    "sigma": ("scale", "sd"),
    "scale": ("sd", "minimum"),
    "std": ("sd",),
    "se": ("sd",),
    "var": ("variance",),
    "nu": ("df",),
    "alpha": ("a", "shape"),
    "beta": ("b", "rate", "scale"),
    "a": ("low", "shape"),
    "b": ("high", "rate"),
    "k": ("shape",),
    "lambda": ("rate",),
    "theta": ("p",),
    "prob": ("p",),
    "size": ("n", "r"),
    "trials": ("n",),
    "draws": ("n",),
    "successes": ("r",),
    "min": ("low", "minimum"),
    "max": ("high",),
    "minimum": ("low",),
    "maximum": ("high",),
    "lower": ("low",),
    "upper": ("high",),
    "likely": ("mode",),
    "most_likely": ("mode",),
    "y_min": ("minimum",),
    "meanlog": ("mu",),
    "sdlog": ("sigma",),
}


class Signature(NamedTuple):
    """Arguments that may be `given`, and the family's own as expressions in them.

    `limit` is an expression that must be above 0, and what it means if it is not.
    """

    given: dict[str, Domain]
    own: tuple[str, ...]
    limit: tuple[str, str] | None = None


_ZERO = Domain("0", 0, 0)
_SHARE = Domain("above 0 and below 1", ABOVE_ZERO, BELOW_ONE)
_MOMENTS = {"mean": REAL, "sd": POSITIVE}
_POSITIVE_MOMENTS = {"mean": POSITIVE, "sd": POSITIVE}
_BETA_WEIGHT = "(mean * (1 - mean) / sd^2 - 1)"
_LOG_VARIANCE = "log(1 + (sd / mean)^2)"
_HALF = [Signature({"location": _ZERO, "scale": POSITIVE}, ("scale",))]

FORMS: dict[str, list[Signature]] = {
    "normal": [
        Signature({"mean": REAL, "variance": POSITIVE}, ("mean", "sqrt(variance)")),
        Signature({"mean": REAL, "precision": POSITIVE}, ("mean", "1 / sqrt(precision)")),
    ],
    "student_t": [Signature({"df": POSITIVE}, ("df", "0", "1"))],
    "laplace": [Signature(_MOMENTS, ("mean", "sd / sqrt(2)"))],
    "logistic": [Signature(_MOMENTS, ("mean", "sd * sqrt(3) / pi"))],
    "gumbel": [
        Signature(_MOMENTS, ("mean - 0.5772156649015329 * sd * sqrt(6) / pi", "sd * sqrt(6) / pi"))
    ],
    "uniform": [Signature(_MOMENTS, ("mean - sqrt(3) * sd", "mean + sqrt(3) * sd"))],
    "lognormal": [
        Signature(
            _POSITIVE_MOMENTS, (f"log(mean) - {_LOG_VARIANCE} / 2", f"sqrt({_LOG_VARIANCE})")
        ),
        Signature({"median": POSITIVE, "sigma": POSITIVE}, ("log(median)", "sigma")),
    ],
    "gamma": [
        Signature(_POSITIVE_MOMENTS, ("(mean / sd)^2", "mean / sd^2")),
        Signature({"shape": POSITIVE, "scale": POSITIVE}, ("shape", "1 / scale")),
        Signature({"shape": POSITIVE, "mean": POSITIVE}, ("shape", "shape / mean")),
    ],
    "inv_gamma": [
        Signature(_POSITIVE_MOMENTS, ("(mean / sd)^2 + 2", "mean * ((mean / sd)^2 + 1)"))
    ],
    "chi_square": [Signature({"df": POSITIVE}, ("df / 2", "0.5"))],
    "inv_chi_square": [Signature({"df": POSITIVE}, ("df / 2", "0.5"))],
    "scaled_inv_chi_square": [
        Signature({"df": POSITIVE, "scale": POSITIVE}, ("df / 2", "df * scale^2 / 2"))
    ],
    "exponential": [
        Signature({"mean": POSITIVE}, ("1 / mean",)),
        Signature({"scale": POSITIVE}, ("1 / scale",)),
    ],
    "half_normal": _HALF,
    "half_cauchy": _HALF,
    "beta": [
        Signature(
            {"mean": _SHARE, "sd": POSITIVE},
            (f"mean * {_BETA_WEIGHT}", f"(1 - mean) * {_BETA_WEIGHT}"),
            ("mean * (1 - mean) - sd^2", "the sd is too large for that mean"),
        ),
        Signature({"mean": _SHARE, "n": POSITIVE}, ("mean * n", "(1 - mean) * n")),
    ],
    "poisson": [Signature({"mean": POSITIVE}, ("mean",))],
    "negative_binomial": [
        Signature(
            _POSITIVE_MOMENTS,
            ("mean^2 / (sd^2 - mean)", "mean / sd^2"),
            ("sd^2 - mean", "the sd is too small for that mean"),
        )
    ],
    "neg_binomial": [
        Signature({"shape": POSITIVE, "rate": POSITIVE}, ("shape", "rate / (1 + rate)"))
    ],
    "neg_binomial_2": [
        Signature({"mean": POSITIVE, "phi": POSITIVE}, ("phi", "phi / (mean + phi)"))
    ],
    "flat": [Signature({}, ())],
}


_DUE = "a distribution, such as normal(0, 1)"
_CONJUGATE = ("beta", "gamma", "inv_gamma")
_NEARLY_IMPROPER = "for a prior that says nothing, write jeffreys, or a small number such as 1e-9"
_KNOWN = Names("distribution", [*FAMILIES, *DISGUISED, "metalog", "truncate", "multi_normal"])
_SPELLINGS = {
    name.replace("_", ""): OTHER_NAMES.get(name, name) for name in (*_KNOWN, *OTHER_NAMES)
}


class NameResolver(Protocol):
    """What is needed of `expressions.Scope`, which in turn reads the `D` of `cdf(D, x)` here."""

    names: Names

    def number(self, node: YamlNode) -> Number: ...

    def compile(self, term: Term, node: Scalar) -> Expression: ...

    def defines(self, function: str) -> bool: ...

    def written_out(self, use: Call, place: Place) -> "tuple[Term, NameResolver] | None": ...


def read_distribution(
    node: YamlNode, scope: NameResolver, improper: bool = False, zero_counts: bool = False
) -> Formula:
    """The formula that `node` spells. A prior may be `improper`; a parameter has `zero_counts`."""
    text = node.as_scalar(_DUE)
    return formula_of(_parse(text), text, scope, improper, zero_counts)


def formula_of(
    term: Term, text: Scalar, scope: NameResolver, improper: bool = False, zero_counts: bool = False
) -> Formula:
    """The same from a parsed term, which may call a function that stands for a distribution."""
    while isinstance(term, Call) and (body := scope.written_out(term, text)):
        term, scope = body
    weighted = _components(term, text, scope)
    formulas = [_formula(call, text, scope) for _, call in weighted]
    for formula in formulas:
        if not formula.proper and (len(formulas) > 1 or not improper):
            hint = "only the whole prior of an unknown may be improper; try uniform(low, high)"
            raise ProblemError(f"'{formula.family.name}' is not a proper distribution", text, hint)
    formula = formulas[0]
    if len(weighted) > 1 or weighted[0][0] != 1.0:
        formula = _mixture([weight for weight, _ in weighted], formulas, text, scope)
    if zero_counts and formula.family is Dirichlet:
        formula = _with_zero_counts(formula)
    if not formula.names:
        formula.bind({})
    return formula


def read_belief(node: YamlNode, scope: NameResolver, improper: bool = False) -> Formula | Number:
    """A quantity that is either known, or uncertain with a distribution."""
    try:
        return scope.number(node)
    except ProblemError:
        # Where it is neither, text without a call or a lone word was meant as a number.
        if isinstance(node, Scalar) and "(" not in node.text and not node.text.isalpha():
            raise
    return read_distribution(node, scope, improper)


def part_names(node: YamlNode) -> list[str]:
    """The parts of a Dirichlet, by name or numbered from 1; none for any other distribution."""
    if not isinstance(node, Scalar) or Dirichlet.name not in node.text.lower():
        return []
    term = _parse(node)
    if not isinstance(term, Call) or _family_name(term) != Dirichlet.name:
        return []
    return list(_parts(term.arguments, term.keywords, node))


def _with_zero_counts(dirichlet: Formula) -> Formula:
    stated = [one._replace(domain=DirichletOfCounts.each) for one in dirichlet.stated]
    arguments, text, place = dirichlet.arguments, dirichlet.text, dirichlet.place
    return Formula(DirichletOfCounts, arguments, text, place, stated=stated, parts=dirichlet.parts)


def _parse(node: Scalar) -> Term:
    # To the grammar of expressions, the hyphen of half-normal would be a minus.
    joined = re.sub(
        r"(?i)\b(half|log|student|beta|chi|inverse|negative)-(?=[a-z]+\()", _join, node.text
    )
    # The parts of a multinomial or a Dirichlet are often put in brackets.
    return parse_term(re.sub(r"\[([^\[\]]*)\](?=\s*\))", r" \1 ", joined), node)


def _join(match: re.Match[str]) -> str:
    rest = match.string[match.end() :].partition("(")[0]
    return f"{match[1]}_" if (match[1] + rest).lower() in _SPELLINGS else match[0]


def _family_name(term: Term) -> str | None:
    name = term.name if isinstance(term, Call) else term
    return _SPELLINGS.get(name.lower().replace("_", "")) if isinstance(name, str) else None


def _holds_family(term: Term, scope: NameResolver) -> bool:
    """Whether it is a distribution, or arithmetic with one. The file's own names come first."""
    if not isinstance(term, Call):
        return False
    if term.name in OPERATORS:
        return any(_holds_family(argument, scope) for argument in term.arguments)
    return _family_name(term) is not None and not scope.defines(term.name)


def _components(term: Term, node: Scalar, scope: NameResolver) -> list[tuple[Term, Call]]:
    """The weights and the calls of a sum of weighted distributions."""
    match term:
        case str(name) if _family_name(name):
            return [(1.0, Call(name, ()))]
        case Call("+", (left, right)) if _holds_family(left, scope) or _holds_family(right, scope):
            return _components(left, node, scope) + _components(right, node, scope)
        case Call("*" | "/" as operator, (left, right)) if _holds_family(term, scope):
            if operator == "*" and _holds_family(right, scope):
                left, right = right, left
            inner = _components(left, node, scope)
            return [(_scaled(w, operator, right), call) for w, call in inner]
        case Call() if _family_name(term):
            return [(1.0, term)]
        case Call(name) | str(name) if name.isidentifier() and not _holds_family(term, scope):
            if name != "negate" and name not in scope.names and not scope.defines(name):
                _KNOWN.index(name, node)
    hint = "write one as normal(0, 1), and a mixture as 0.9 * normal(0, 1) + 0.1 * cauchy(0, 1)"
    raise ProblemError(f"expected a distribution, found '{node.text[:60]}'", node, hint)


def _scaled(weight: Term, operator: str, factor: Term) -> Term:
    return factor if (weight, operator) == (1.0, "*") else Call(operator, (weight, factor))


def _mixture(
    weights: list[Term], formulas: list[Formula], node: Scalar, scope: NameResolver
) -> Formula:
    if any(issubclass(formula.family, Vector) for formula in formulas):
        raise ProblemError("a mixture cannot hold a Dirichlet or a multinomial", node)
    if len({formula.discrete for formula in formulas}) > 1:
        raise ProblemError("a mixture's parts must be all discrete or all continuous", node)
    numbers = _shares({str(at): weight for at, weight in enumerate(weights, 1)}, node, scope)
    stated = [Stated("a mixture's weight", number, PROBABILITY) for number in numbers.values()]
    return Formula(Mixture, numbers, node.text, node, stated=stated, components=formulas)


def _shares(terms: dict[str, Term], node: Scalar, scope: NameResolver) -> dict[str, Number]:
    """Probabilities, of which one may be `rest`."""
    rest = [name for name, t in terms.items() if isinstance(t, str) and t.lower() == "rest"]
    if len(rest) > 1:
        raise ProblemError("'rest' may stand only once", node)
    for name in rest:
        left: Term = 1.0
        for other in [term for key, term in terms.items() if key != name]:
            left = Call("-", (left, other))
        terms = terms | {name: Call("max", (left, 0.0))}
    return {name: _number(term, node, scope) for name, term in terms.items()}


def _number(term: Term, node: Scalar, scope: NameResolver) -> Number:
    expression = scope.compile(term, node)
    return expression if expression.names else float(expression({}))


def _formula(call: Call, node: Scalar, scope: NameResolver) -> Formula:
    name = _family_name(call)
    assert name is not None
    if name == "multi_normal":
        hint = (
            "under 'parameters' or 'prior', write b: {distribution: multi_normal, mean: {x: 0, "
            "y: 1}, covariance: [[1], [0.5, 2]]}; chance nodes are joined by 'correlation'"
        )
        raise ProblemError("a multi_normal has its 'mean' and 'covariance' beside it", node, hint)
    if name in ("metalog", "truncate"):
        return (_metalog if name == "metalog" else _truncated)(call, node, scope)
    family = FAMILIES[DISGUISED.get(name, name)]
    if issubclass(family, Parted):
        return _parted(family, call, node, scope)
    if any(key.lower() != "median" and level_of(key) is not None for key, _ in call.keywords):
        return _by_percentiles(name, family, call, node, scope)
    own = [] if name in DISGUISED else [Signature(family.domains, tuple(family.domains))]
    form, given = _match(name, own + FORMS.get(name, []), call, node)

    def derived(text: str) -> Number:
        return _number(substitute(parse_term(text), CONSTANTS | given), node, scope)

    stated = [Stated(f"{key} of {name}", derived(key), form.given[key]) for key in given]
    if form.limit:
        text, meaning = form.limit
        stated.append(Stated(f"{meaning}: {text}", derived(text), POSITIVE))
    # Constants are checked first, since what follows from a wrong one may be undefined.
    for constant in [s for s in stated if isinstance(s.number, float)]:
        vague = constant.number == 0 and name in _CONJUGATE
        constant.check({}, node, _NEARLY_IMPROPER if vague else None)
    arguments = dict(zip(family.domains, map(derived, form.own), strict=False))
    return Formula(family, arguments, node.text, node, stated=stated)


def _by_percentiles(
    name: str, family: type[Distribution], call: Call, node: Scalar, scope: NameResolver
) -> Formula:
    from bayesdec_cli.distributions.percentiles import FITS
    from bayesdec_cli.formats.percentiles import by_two_percentiles

    if family not in FITS or name in ("chi_square", "inv_chi_square"):
        hint = "only a family of two arguments can; a metalog takes three or more"
        raise ProblemError(f"{name} cannot be given by percentiles", node, hint)
    levels = [level_of(key) for key, _ in call.keywords]
    if call.arguments or len(levels) != 2 or None in levels:
        hint = f"write {name}(p10=..., p90=...); a metalog goes through three or more"
        raise ProblemError(f"{name} takes two percentiles, and nothing beside them", node, hint)
    stated = [(key, _number(term, node, scope)) for key, term in call.keywords]
    return by_two_percentiles(family, stated, node)


def _metalog(call: Call, node: Scalar, scope: NameResolver) -> Formula:
    from bayesdec_cli.formats.percentiles import metalog_through

    hint = "write metalog(p10=45, p50=70, p90=110), with low= and high= for any bounds"
    if call.arguments:
        raise ProblemError("a metalog's arguments have names", node, hint)
    others = [pair for pair in call.keywords if level_of(pair[0]) is None]
    stated = [(k, _number(t, node, scope)) for k, t in call.keywords if level_of(k) is not None]
    return metalog_through(stated, *_ends("metalog", others, hint, node, scope), node)


def _truncated(call: Call, node: Scalar, scope: NameResolver) -> Formula:
    from bayesdec_cli.distributions.derived import Truncated

    hint = "write truncate(normal(2, 0.5), 1.8, inf)"
    if len(call.arguments) != 3 and not (call.keywords and 0 < len(call.arguments) < 3):
        raise ProblemError("truncate takes a distribution and two ends", node, hint)
    inner = formula_of(call.arguments[0], node, scope)
    if issubclass(inner.family, Vector):
        raise ProblemError(f"a {inner.family.name} cannot be truncated", node)
    given = [*zip(("low", "high"), call.arguments[1:], strict=False), *call.keywords]
    return Truncated.formula(inner, *_ends("truncate", given, hint, node, scope), text=node.text)


def _ends(
    name: str, given: list[tuple[str, Term]], hint: str, node: Scalar, scope: NameResolver
) -> tuple[Number, Number]:
    """`low` and `high`, either of which may be infinite or left out."""
    ends: dict[str, Number] = {}
    for key, term in given:
        meant = next(
            (k for k in SYNONYMS.get(key.lower(), ()) if k in ("low", "high")), key.lower()
        )
        if meant not in ("low", "high") or meant in ends:
            fault = "has no argument" if meant not in ends else "is twice given"
            raise ProblemError(f"{name} {fault} '{key}'", node, hint)
        falls = isinstance(term, Call) and term.name == "negate"
        size = term.arguments[0] if isinstance(term, Call) and falls else term
        endless = isinstance(size, str) and size.lower() in ("inf", "infinity")
        if endless and str(size) not in scope.names:
            ends[meant] = -math.inf if falls else math.inf
        else:
            ends[meant] = _number(term, node, scope)
    return ends.get("low", -math.inf), ends.get("high", math.inf)


def _match(
    name: str, forms: list[Signature], call: Call, node: Scalar
) -> tuple[Signature, dict[str, Term]]:
    """The first form that the arguments fill, and the term for each of its names."""
    known = {key for form in forms for key in form.given}
    keywords = [
        (next((k for k in (key.lower(), *SYNONYMS.get(key.lower(), ())) if k in known), key), term)
        for key, term in call.keywords
    ]
    for form in forms:
        free = [key for key in form.given if key not in dict(keywords)]
        given = dict(zip(free, call.arguments, strict=False)) | dict(keywords)
        if given.keys() == form.given.keys() and len(given) == len(call.arguments) + len(keywords):
            return form, given
    ways = listing((f"{name}({', '.join(f.given)})" if f.given else name for f in forms), "or")
    if unknown := [key for key, _ in keywords if key not in known]:
        raise ProblemError(f"{name} has no argument '{unknown[0]}'", node, f"write {ways}")
    raise ProblemError(f"wrong arguments for {name}", node, f"write {ways}")


def _parted(family: type[Parted], call: Call, node: Scalar, scope: NameResolver) -> Formula:
    positional, keywords = list(call.arguments), list(call.keywords)
    arguments: dict[str, Number] = {}
    for key in family.domains:
        named = [pair for pair in keywords if pair[0].lower() == key]
        if not named and not positional:
            raise ProblemError(f"{family.name} lacks '{key}'", node, f"{key} comes first")
        arguments[key] = _number(named[0][1] if named else positional.pop(0), node, scope)
        keywords = [pair for pair in keywords if pair not in named]
    # The name of a Dirichlet stands for all its parts.
    whole = f"{positional[0]}." if len(positional) == 1 else None
    if whole and (found := [n for n in scope.names if caseless(n).startswith(caseless(whole))]):
        positional, keywords = [], [(name[len(whole) :], name) for name in found]
    parts = _parts(tuple(positional), tuple(keywords), node)
    stated = [Stated(f"{k} of {family.name}", arguments[k], d) for k, d in family.domains.items()]
    numbers = _shares(parts, node, scope)
    stated += [Stated(f"part '{k}' of {family.name}", v, family.each) for k, v in numbers.items()]
    return Formula(family, arguments | numbers, node.text, node, stated=stated, parts=parts)


def _parts(
    positional: tuple[Term, ...], keywords: tuple[tuple[str, Term], ...], node: Scalar
) -> dict[str, Term]:
    if positional and keywords:
        raise ProblemError("name all the parts, or none", node)
    parts = dict(keywords) or {str(at): term for at, term in enumerate(positional, 1)}
    if len(set(map(caseless, parts))) < len(keywords):
        raise ProblemError("two parts have the same name", node)
    if len(parts) < 2:
        raise ProblemError("at least two parts are needed", node, "as in dirichlet(a=7, b=3)")
    return parts
