"""Posteriors and tests of parametric problems, and comparisons of models."""

from functools import partial

import numpy as np
from case import EVERY, Case, Family, Peer, Refusal, sample, write

PINGOUIN = (Peer("pingouin", "pingouin_binomial.py", target=3),)

# One parameter is in a prior, so that each case of a sweep has a posterior of its own.
LIFETIMES = """\
parameters:
  weight: {value: 2, range: [1, 4], distribution: "gamma(8, 4)"}
  price: {value: 270, range: [200, 350], distribution: "normal(270, 30)"}
data: {file: data.csv}
"""
CONJUGATE = """\
prior: {rate: "gamma(weight, 3 * weight)"}
likelihood: exponential(rate)
payoff: {keep: 100 / rate, sell: price}
"""
WEIBULL = """\
prior: {shape: "gamma(weight, 1)", scale: "lognormal(1, weight)"}
likelihood: weibull(shape, scale)
payoff: {keep: 350 * scale * 0.69 ^ (1 / shape) / 3, sell: price}
"""
STUDENT = """\
prior: {df: "gamma(weight, 0.1)", centre: "normal(0, 10)", spread: half_cauchy(5)}
likelihood: student_t(df, centre, spread)
payoff: {keep: 100 * centre, sell: price}
"""
SUMMARY = """\
prior: {a: "normal(0, 5)", b: "cauchy(0, weight)", sigma: half_cauchy(5)}
samples:
  before: {likelihood: "normal(a, sigma)", data: {n: 12, mean: 1.9, sd: 1.4}}
  after: {likelihood: "normal(a + b, sigma)", data: {n: SIZE, mean: 2.7, sd: 1.7}}
payoff: {keep: "300 * max(b, 0)", sell: price}
"""
MODELS = """\
models:
  exponential: {prior: {rate: "gamma(weight, 3 * weight)"}, likelihood: exponential(rate)}
  lognormal: {prior: {mu: "normal(1, 2)", s: half_normal(2)}, likelihood: "lognormal(mu, s)"}
  weibull: {prior: {k: "gamma(weight, 1)", s: "lognormal(1, 2)"}, likelihood: "weibull(k, s)"}
payoff: {keep: 400 * model.weibull, sell: price}
"""
INTRINSIC = """\
models:
  exponential: {prior: {rate: jeffreys}, likelihood: exponential(rate)}
  lognormal: {prior: {mu: flat, sigma: reciprocal}, likelihood: "lognormal(mu, sigma)"}
  weibull: {prior: {k: reciprocal, s: reciprocal}, likelihood: "weibull(k, s)"}
"""


def lifetimes(model, rows, folder):
    hours = 3 * np.random.default_rng(0).weibull(1.2, rows) + 1e-4
    write(folder, "hours\n" + "".join([f"{value:.4f}\n" for value in hours]), "data.csv")
    return write(folder, LIFETIMES + model)


def logistic(rows, folder):
    """Ten coefficients under flat priors, with a price to sweep."""
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(1, 10)]
    x = rng.normal(size=(rows, 9))
    y = rng.logistic(size=rows) < x @ rng.normal(0, 0.4, 9) - 0.5
    header = ",".join([*names, "y"])
    np.savetxt(folder / "data.csv", np.c_[x, y], "%.4g", ",", header=header, comments="")
    lines = [LIFETIMES.replace(LIFETIMES.splitlines()[1] + "\n", ""), "prior:"]
    lines += [f"  b{at}: flat" for at in range(10)]
    predictor = " + ".join(["b0", *(f"b{name[1:]} * {name}" for name in names)])
    lines += [f"likelihood: bernoulli(inv_logit({predictor}))"]
    return write(folder, "\n".join([*lines, "payoff: {keep: 700 * inv_logit(b0), sell: price}"]))


def two_samples(size, folder):
    return write(folder, LIFETIMES.partition("data:")[0] + SUMMARY.replace("SIZE", str(size)))


def arms(count, folder):
    names = [f"rate{k}" for k in range(count)]
    lines = ["prior:", *(f"  {name}: beta({200 + k % 17}, 3800)" for k, name in enumerate(names))]
    lines += ["payoff:", *(f"  ship {name}: 1e6 * {name}" for name in names)]
    return write(folder, "\n".join(lines))


def stated(text):
    return partial(write, text=text)


def hierarchy(folder):
    names = [f"t{at}" for at in range(60)]
    lines = ["prior:", "  tau: half_normal(2)", *(f"  {name}: normal(0, tau)" for name in names)]
    return write(folder, "\n".join(lines))


def models(folder):
    lines = [f"  m{at}: normal({at}, 1)" for at in range(201)]
    return write(folder, "\n".join(["data: [1]", "models:", *lines]))


CASES = [
    Case("lindley", sample("lindley"), peers=PINGOUIN),
    Case("proportion", sample("proportion"), peers=PINGOUIN),
    Case("a million rows, conjugate", partial(lifetimes, CONJUGATE, 10**6), floors=5),
    Case("logistic regression, 1,000 rows", partial(logistic, 1000), floors=15),
    Case(
        "logistic regression, 100,000 rows",
        partial(logistic, 100_000),
        peers=(Peer("statsmodels, the maximum alone", "statsmodels_logit.py", target=0.5),),
    ),
]

# Statistical problems have no graph to convert.
COMMANDS = tuple(command for command in EVERY if command != "convert")
METHODS = tuple(f"solve --method {way} --format json" for way in ("laplace", "importance", "mcmc"))
SOLVE = ("solve --format json",)

FAMILIES = [
    Family("conjugate pair: rows", partial(lifetimes, CONJUGATE), 20, 10**4, COMMANDS),
    Family("two unknowns: rows", partial(lifetimes, WEIBULL), 20, 10**4, COMMANDS + METHODS),
    Family("three unknowns: rows", partial(lifetimes, STUDENT), 20, 1000, SOLVE),
    Family("three unknowns: size of a summary", two_samples, 10, 1000, SOLVE),
    Family("logistic regression: rows", logistic, 100, 10**4, COMMANDS),
    Family("three models: rows", partial(lifetimes, MODELS), 20, 1000, COMMANDS),
    Family("intrinsic factors: rows", partial(lifetimes, INTRINSIC), 20, 1000, SOLVE),
    Family("arms of a trial", arms, 2, 20, SOLVE),
]

REFUSALS = [
    Refusal(
        "likely values of a discrete quantity", stated("prior:\n  k: beta_binomial(5.1e6, 2, 3)")
    ),
    Refusal(
        "likely values of a discrete unknown that is tied to other unknowns",
        stated(
            "prior:\n  k: discrete_uniform(1, 5100)\n  p: triangular(0, 0.2, 1)\n"
            "likelihood: binomial(k, p)\ndata: [1]"
        ),
    ),
    Refusal("unknowns tied together without a conjugate form", hierarchy),
    Refusal("models to compare", models),
    Refusal(
        "outcomes of a distribution in a table",
        stated(
            "states: {calm: {rate: 1}, busy: {rate: 1e6}}\nactions: [a, b]\nprior: [0.5, 0.5]\n"
            "loss: {a: rate, b: 2}\nexperiments: {calls: {likelihood: poisson(rate)}}"
        ),
    ),
]
