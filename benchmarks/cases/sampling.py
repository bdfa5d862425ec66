"""Sample sizes, sequential plans, and rules of parametric problems."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from case import EVERY, OF_RULES, Case, Family, Refusal, sample, write

# A parametric problem has no graph to convert.
_ALL = (*(command for command in EVERY if command != "convert"), *OF_RULES)

_LAUNCH = """\
parameters:
  even: {value: 0.45, range: [0.35, 0.5], distribution: "beta(90, 110)"}
  each: {value: EACH, range: [EACH / 2, EACH * 2], distribution: "gamma(mean=EACH, sd=EACH / 5)"}
prior: {theta: "PRIOR"}
likelihood: bernoulli(theta)
payoff: {launch: 1e6 * (theta - even), shelve: 0}
rules:
  majority: {n: 20, choose: {launch: x > 10, shelve: rest}}
"""
_CALL = """\
prior: {theta: "beta(1, 1)"}
likelihood: bernoulli(theta)
loss:
  favours heads: 200000 * max(0, 0.5 - theta)
  favours tails: 200000 * max(0, theta - 0.5)
sampling: {plan: sequential, cost: 0.01 * n, max: 2000}
"""
_ESTIMATE = """\
prior: {theta: "beta(1, 1)"}
likelihood: bernoulli(theta)
estimate: {of: theta, loss: LOSS}
rules: {frequency: x / n}
"""
_MEAN = """\
parameters:
  even: {value: 0.5, range: [0, 1], distribution: "normal(0.5, 0.2)"}
prior: {PRIOR}
likelihood: normal(gain, SD)
payoff: {switch: 100 * (gain - even), stay: 0}
"""
_UNBOUNDED = "prior: {mu: flat}\nlikelihood: normal(mu, 3)\nestimate: mu\n"
_ARMS = """\
prior: {a: "beta(11, 190)", b: "beta(12, 189)"}
samples: {A: {likelihood: bernoulli(a)}, B: {likelihood: bernoulli(b)}}
payoff: {ship A: 1e7 * a, ship B: 1e7 * b}
"""
_LOT = """\
prior: {bad: "beta_binomial(SIZE, 1, 19)"}
likelihood: hypergeometric(SIZE, bad, n)
loss: {accept: "20 * max(0, bad - SIZE / 50)", reject: 0.6 * SIZE}
sampling: {cost: 2 * n, max: SIZE}
"""


def launch(prior: str, plan: str = "fixed") -> Callable[[int, Path], Path]:
    """The larger the sample may be, the cheaper it is, so that the best size grows too."""

    def make(most: int, folder: Path) -> Path:
        text = _LAUNCH.replace("PRIOR", prior).replace("EACH", f"{10_000 / most:g}")
        return write(folder, f"{text}sampling: {{plan: {plan}, cost: each * n, max: {most}}}\n")

    return make


def mean(prior: str, sd: str, plan: str = "fixed") -> Callable[[int, Path], Path]:
    text = _MEAN.replace("PRIOR", prior).replace("SD", sd)
    return lambda most, folder: write(
        folder, f"{text}sampling: {{plan: {plan}, cost: 40 / {most} * n, max: {most}}}\n"
    )


def unbounded(most: int, folder: Path) -> Path:
    return write(folder, f"{_UNBOUNDED}sampling: {{cost: 90 * n / {most}^2, max: {most}}}\n")


def estimator(loss: str) -> Callable[[int, Path], Path]:
    text = _ESTIMATE.replace("LOSS", loss)
    return lambda n, folder: write(folder, f"{text}sampling: {{n: {n}}}\n")


def arms(most: int, folder: Path) -> Path:
    return write(folder, f"{_ARMS}sampling: {{cost: 10000 / {most} * n, max: {most}}}\n")


def lot(size: int, folder: Path) -> Path:
    return write(folder, _LOT.replace("SIZE", str(size)))


def stated(text: str) -> Callable[[Path], Path]:
    return lambda folder: write(folder, text)


CASES = [
    Case("lot, all 10,001 sizes", sample("lot"), "solve --format csv", floors=5),
    Case("lot", sample("lot"), floors=5),
    Case("sequential plan of 2,000", stated(_CALL), floors=8),
    Case("A/B test", sample("ab-test")),
    Case("minimax estimator", sample("binomial-minimax"), "minimax"),
]

_SOLVE = ("solve --format json",)
_SWEPT = ("solve", "solve --format json", "sensitivity", "report")
_GAIN = 'gain: "normal(1, 3)"'
_NORMAL_GAMMA = 'h: "gamma(3, 60)", gain: "normal(1, 1 / sqrt(2 * h))"'
FAMILIES = [
    Family("fixed plan: largest size", launch("beta(2, 3)"), 100, 10_000, _ALL),
    Family("sequential plan: largest size", launch("beta(2, 3)", "sequential"), 10, 50, _ALL),
    Family("long sequential plan", launch("beta(2, 3)", "sequential"), 100, 1_000, _SOLVE),
    Family("sizes in closed form", launch("beta(2, 3)"), 1_000, 100_000, _SOLVE),
    Family("sizes by quadrature", launch("pert(0, 0.4, 0.9)"), 100, 100_000, _SOLVE),
    Family("items in a lot, by sums", lot, 100, 10_000, _SOLVE),
    Family("A/B test: largest size", arms, 100, 100_000, _SOLVE),
    Family("sequential mean: largest size", mean(_GAIN, "5", "sequential"), 10, 100, _SWEPT),
    Family("normal-gamma: largest size", mean(_NORMAL_GAMMA, "1 / sqrt(h)"), 30, 3_000, _SWEPT),
    Family(
        "unknown sd, by simulation: largest size",
        mean(f'{_GAIN}, sd: "lognormal(1.5, 0.5)"', "sd"),
        30,
        3_000,
        _SOLVE,
    ),
    Family("minimax normal mean: size", unbounded, 100, 100_000, ("minimax --format json",)),
    Family("minimax estimator: size", estimator("squared"), 10, 500, ("minimax --format json",)),
]

_MANY_ARMS = """\
prior: {a: "normal(0, 1)", b: "normal(0, 1)", c: "normal(0, 1)"}
samples:
  A: {likelihood: "normal(a, 1)"}
  B: {likelihood: "normal(b, 1)"}
  C: {likelihood: "normal(c, 1)"}
payoff: {one: a + 2 * b, two: b + 3 * c, three: c + 4 * a}
sampling: {n: 10}
"""
_TIED_ARMS = """\
prior: {a: "normal(0, 1)"}
samples: {ARMS}
payoff: {go: a, stay: 0}
sampling: {n: 10}
""".replace("ARMS", ", ".join(f'A{k}: {{likelihood: "normal(a, {k + 1})"}}' for k in range(6)))
_GUESS = """\
prior: {bad: "discrete_uniform(0, 2001)"}
likelihood: hypergeometric(2001, bad, n)
estimate: {of: bad, loss: zero-one}
sampling: {n: 10}
"""
_COUNTS = """\
prior: {rate: "gamma(4, 1)"}
likelihood: poisson(rate)
payoff: {go: rate - 4, stay: 0}
sampling: {plan: sequential, cost: 0.001 * n, max: 400}
"""
_RULES = _ESTIMATE.replace("LOSS", "squared").replace(
    "frequency: x / n", ", ".join(f"r{k}: (x + {k}) / (n + {2 * k})" for k in range(201))
)

REFUSALS = [
    Refusal("observations in a new sample", partial(launch("beta(2, 3)"), 10**9 + 1)),
    Refusal(
        "observations in a sequential plan", partial(launch("beta(2, 3)", "sequential"), 20_001)
    ),
    Refusal("measurements in a sequential plan", partial(mean(_GAIN, "5", "sequential"), 2_001)),
    Refusal("steps of a sequential plan (sizes by totals by outcomes by terms)", stated(_COUNTS)),
    Refusal("joint outcomes of several samples, times options", stated(_MANY_ARMS)),
    Refusal("samples that share unknowns, or whose amounts do not add up", stated(_TIED_ARMS)),
    Refusal("values to choose from in planning a sample under zero-one loss", stated(_GUESS)),
    Refusal("rules of a parametric problem to compare", stated(_RULES), "risk-set"),
    Refusal("outcomes of a sample for minimax", partial(estimator("squared"), 5_001), "minimax"),
    Refusal(
        "outcomes of a sample for minimax under a loss that is not quadratic",
        partial(estimator("absolute"), 301),
        "minimax",
    ),
]
