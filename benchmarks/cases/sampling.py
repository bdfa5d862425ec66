"""Sample sizes, sequential plans, and rules of parametric problems."""

from collections.abc import Callable
from pathlib import Path

from case import EVERY, OF_RULES, Case, Family, Refusal, sample, write

_ALL = (*(c.replace("convert", "convert --to yaml") for c in EVERY), *OF_RULES)

_LAUNCH = """\
parameters:
  market: {value: 1e6, range: [5e5, 2e6], distribution: "gamma(mean=1e6, sd=2e5)"}
  even: {value: 0.45, range: [0.35, 0.5], distribution: "beta(90, 110)"}
  each: {value: EACH, range: [EACH / 2, EACH * 2], distribution: "gamma(mean=EACH, sd=EACH / 5)"}
prior: {theta: "PRIOR"}
likelihood: bernoulli(theta)
payoff: {launch: market * (theta - even), shelve: 0}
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
_ARMS = """\
prior: {a: "beta(11, 190)", b: "beta(12, 189)"}
samples: {A: {likelihood: bernoulli(a)}, B: {likelihood: bernoulli(b)}}
payoff: {ship A: 1e7 * a, ship B: 1e7 * b}
"""


def launch(prior: str, plan: str = "fixed") -> Callable[[int, Path], Path]:
    """The larger the sample may be, the cheaper it is, so that the best size grows too."""

    def make(most: int, folder: Path) -> Path:
        text = _LAUNCH.replace("PRIOR", prior).replace("EACH", f"{10_000 / most:g}")
        return write(folder, f"{text}sampling: {{plan: {plan}, cost: each * n, max: {most}}}\n")

    return make


def estimator(loss: str) -> Callable[[int, Path], Path]:
    text = _ESTIMATE.replace("LOSS", loss)
    return lambda n, folder: write(folder, f"{text}sampling: {{n: {n}}}\n")


def arms(most: int, folder: Path) -> Path:
    return write(folder, f"{_ARMS}sampling: {{cost: 10000 / {most} * n, max: {most}}}\n")


CASES = [
    Case("lot, all 10,001 sizes", sample("lot"), "solve --format csv", floors=5),
    Case("lot", sample("lot"), floors=5),
    Case("sequential plan of 2,000", lambda folder: write(folder, _CALL), floors=8),
    Case("A/B test", sample("ab-test")),
    Case("minimax estimator", sample("binomial-minimax"), "minimax"),
]

FAMILIES = [
    Family("fixed plan: largest size", launch("beta(2, 3)"), 100, 10_000, _ALL),
    Family("sequential plan: largest size", launch("beta(2, 3)", "sequential"), 10, 100, _ALL),
]
