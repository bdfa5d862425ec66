"""The names of the distributions, and the other ways in which their arguments are given."""

from typing import NamedTuple

from bayesdec_cli.model.distributions import bounded, counts, improper, parts, positive, real
from bayesdec_cli.model.distributions.base import POSITIVE, REAL, Distribution, Domain

FAMILIES: dict[str, type[Distribution]] = {
    family.name: family
    for family in (
        *(real.Normal, real.StudentT, real.Cauchy, real.Laplace, real.Logistic, real.Gumbel),
        *(positive.Lognormal, positive.Gamma, positive.InverseGamma, positive.Exponential),
        *(positive.Weibull, positive.Pareto, positive.HalfNormal, positive.HalfCauchy),
        *(bounded.Beta, bounded.Uniform, bounded.Triangular, bounded.Pert),
        *(counts.Bernoulli, counts.Binomial, counts.BetaBinomial, counts.Hypergeometric),
        *(counts.Poisson, counts.NegativeBinomial, counts.Geometric, counts.DiscreteUniform),
        *(parts.Categorical, parts.Multinomial, parts.Dirichlet),
        *(improper.Flat, improper.Reciprocal, improper.Jeffreys),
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


class Form(NamedTuple):
    """Arguments that may be `given`, and the family's own as expressions in them.

    `limit` is an expression that must be above 0, and what it means if it is not.
    """

    given: dict[str, Domain]
    own: tuple[str, ...]
    limit: tuple[str, str] | None = None


_ZERO = Domain("0", lambda v: v == 0)
_SHARE = Domain("above 0 and below 1", lambda v: (v > 0) & (v < 1))
_MOMENTS = {"mean": REAL, "sd": POSITIVE}
_POSITIVE_MOMENTS = {"mean": POSITIVE, "sd": POSITIVE}
_BETA_WEIGHT = "(mean * (1 - mean) / sd^2 - 1)"
_LOG_VARIANCE = "log(1 + (sd / mean)^2)"
_HALF = [Form({"location": _ZERO, "scale": POSITIVE}, ("scale",))]

FORMS: dict[str, list[Form]] = {
    "normal": [
        Form({"mean": REAL, "variance": POSITIVE}, ("mean", "sqrt(variance)")),
        Form({"mean": REAL, "precision": POSITIVE}, ("mean", "1 / sqrt(precision)")),
    ],
    "student_t": [Form({"df": POSITIVE}, ("df", "0", "1"))],
    "laplace": [Form(_MOMENTS, ("mean", "sd / sqrt(2)"))],
    "logistic": [Form(_MOMENTS, ("mean", "sd * sqrt(3) / pi"))],
    "gumbel": [
        Form(_MOMENTS, ("mean - 0.5772156649015329 * sd * sqrt(6) / pi", "sd * sqrt(6) / pi"))
    ],
    "uniform": [Form(_MOMENTS, ("mean - sqrt(3) * sd", "mean + sqrt(3) * sd"))],
    "lognormal": [
        Form(_POSITIVE_MOMENTS, (f"log(mean) - {_LOG_VARIANCE} / 2", f"sqrt({_LOG_VARIANCE})")),
        Form({"median": POSITIVE, "sigma": POSITIVE}, ("log(median)", "sigma")),
    ],
    "gamma": [
        Form(_POSITIVE_MOMENTS, ("(mean / sd)^2", "mean / sd^2")),
        Form({"shape": POSITIVE, "scale": POSITIVE}, ("shape", "1 / scale")),
        Form({"shape": POSITIVE, "mean": POSITIVE}, ("shape", "shape / mean")),
    ],
    "inv_gamma": [Form(_POSITIVE_MOMENTS, ("(mean / sd)^2 + 2", "mean * ((mean / sd)^2 + 1)"))],
    "chi_square": [Form({"df": POSITIVE}, ("df / 2", "0.5"))],
    "inv_chi_square": [Form({"df": POSITIVE}, ("df / 2", "0.5"))],
    "scaled_inv_chi_square": [
        Form({"df": POSITIVE, "scale": POSITIVE}, ("df / 2", "df * scale^2 / 2"))
    ],
    "exponential": [
        Form({"mean": POSITIVE}, ("1 / mean",)),
        Form({"scale": POSITIVE}, ("1 / scale",)),
    ],
    "half_normal": _HALF,
    "half_cauchy": _HALF,
    "beta": [
        Form(
            {"mean": _SHARE, "sd": POSITIVE},
            (f"mean * {_BETA_WEIGHT}", f"(1 - mean) * {_BETA_WEIGHT}"),
            ("mean * (1 - mean) - sd^2", "the sd is too large for that mean"),
        ),
        Form({"mean": _SHARE, "n": POSITIVE}, ("mean * n", "(1 - mean) * n")),
    ],
    "poisson": [Form({"mean": POSITIVE}, ("mean",))],
    "negative_binomial": [
        Form(
            _POSITIVE_MOMENTS,
            ("mean^2 / (sd^2 - mean)", "mean / sd^2"),
            ("sd^2 - mean", "the sd is too small for that mean"),
        )
    ],
    "neg_binomial": [Form({"shape": POSITIVE, "rate": POSITIVE}, ("shape", "rate / (1 + rate)"))],
    "neg_binomial_2": [Form({"mean": POSITIVE, "phi": POSITIVE}, ("phi", "phi / (mean + phi)"))],
    "flat": [Form({}, ())],
}
