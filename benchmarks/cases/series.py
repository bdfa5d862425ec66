"""Series, groups, and long data files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from case import EVERY, Case, Family, Peer, Refusal, write

LEVEL = "start: 'normal(0, 100)', observation_variance: 4, evolution_variance: 0.25"
SEASONAL = (
    "observation_variance: 4, trend: true, season: 12, "
    "evolution_variance: {level: 0.25, trend: 0.0001, season: 0.01}"
)
LEARNED = "evolution_variance: exponential(1)"
ALL_LEARNED = "trend: true, evolution_variance: [exponential(1), exponential(100)]"
# In each, one parameter moves the posterior and the other only the payoffs.
ORDER = """
parameters:
  drift: {value: 0.25, range: [0.1, 1], distribution: "gamma(4, 16)"}
  cost: {value: 0.1, range: [-1, 1], distribution: "normal(0, 0.5)"}
payoff: {order: next - level - cost, wait: 0}
"""
ROLL_OUT = """
parameters:
  spread: {value: 3, range: [1, 10], distribution: "gamma(9, 3)"}
  cost: {value: 0.1, range: [-1, 1], distribution: "normal(0, 0.5)"}
prior: {tau: half_cauchy(spread)}
payoff: {roll out: next - cost, wait: 0}
"""


def save(folder: Path, rest: str, **columns: np.ndarray) -> Path:
    rows = map(",".join, zip(*(map(str, c.tolist()) for c in columns.values()), strict=True))
    write(folder, "\n".join([",".join(columns), *rows, ""]), "data.csv")
    return write(folder, rest if "data:" in rest else f"data: {{file: data.csv}}\n{rest}")


def series(count: int, folder: Path, keys: str = LEVEL, gaps: float = 0, rest: str = "") -> Path:
    rng = np.random.default_rng(0)
    y = (rng.normal(0, 0.5, count).cumsum() + rng.normal(0, 2, count)).round(4).astype(object)
    y[rng.random(count) < gaps] = ""
    return save(folder, f"series: {{of: y, {keys}}}\n{rest}", t=np.arange(count), y=y)


def counts(count: int, folder: Path) -> Path:
    rng = np.random.default_rng(0)
    n = rng.integers(10, 200, count)
    y = rng.binomial(n, rng.beta(8, 24, count))
    return save(folder, "groups: {successes: y, trials: n}\n", y=y, n=n)


def values(count: int, folder: Path) -> Path:
    rng = np.random.default_rng(0)
    group = rng.integers(count, size=50 * count)
    y = (rng.normal(size=count)[group] + rng.normal(0, 5, len(group))).round(3)
    return save(folder, "groups: {value: y, by: group}\n", y=y, group=group)


def estimates(count: int, folder: Path, rest: str = "") -> Path:
    rng = np.random.default_rng(0)
    se = rng.uniform(1, 3, count).round(5)
    y = rng.normal(0, np.hypot(se, 2)).round(3)
    return save(folder, f"groups: {{estimate: y, se: se}}\n{rest}", y=y, se=se)


def inspections(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    rest = (
        "prior: {p: 'beta(1, 19)'}\nlikelihood: bernoulli(p)\n"
        "data: {file: data.csv, column: result, success: fail, where: {lot: L18}}\n"
    )
    lot = rng.choice(["L17", "L18"], 10**6)
    return save(folder, rest, lot=lot, result=rng.choice(["pass", "fail"], 10**6, p=[0.95, 0.05]))


def measurements(folder: Path) -> Path:
    rest = "prior: {mu: 'normal(0, 10)'}\nlikelihood: normal(mu, 2)\n"
    return save(folder, rest, x=np.random.default_rng(0).normal(3, 2, 10**6).round(6))


def long(keys: str, count: int = 100) -> Callable[[Path], Path]:
    return partial(series, count, keys=f"{LEVEL}, {keys}")


SMOOTHER = (Peer("statsmodels", "statsmodels_series.py"),)
SOLVE = ("solve --format json",)

CASES = [
    Case("local level, 1,000 points", partial(series, 1_000), peers=SMOOTHER),
    Case("local level, a million points", partial(series, 10**6), peers=SMOOTHER),
    Case("a million rows of numbers", measurements, floors=5),
    Case("a million rows of pass or fail", inspections, floors=5),
]

FAMILIES = [
    Family(
        "local level, steps",
        partial(series, keys=LEVEL.replace("0.25", "drift"), rest=ORDER),
        24,
        1_000,
        EVERY,
    ),
    Family(
        "local level with gaps, steps", partial(series, gaps=0.05), 100, 10**5, ("solve",), SMOOTHER
    ),
    Family("trend and season, steps", partial(series, keys=SEASONAL), 120, 5_000, SOLVE, SMOOTHER),
    Family("discounted level, steps", partial(series, keys="discount: 0.9"), 100, 10**4, SOLVE),
    Family("two learned variances, steps", partial(series, keys=LEARNED), 100, 5_000, SOLVE),
    Family("three learned variances, steps", partial(series, keys=ALL_LEARNED), 50, 500, SOLVE),
    Family(
        "groups of estimates",
        partial(estimates, rest=ROLL_OUT),
        8,
        200,
        (*EVERY, "risk-set", "admissible", "solve --method gibbs --format json"),
    ),
    Family("groups of 50 values", values, 10, 1_000, SOLVE),
    Family("groups of counts", counts, 10, 1_000, SOLVE),
]

REFUSALS = [
    Refusal("groups", partial(estimates, 100_001)),
    Refusal(
        "variances of a series that are learned",
        partial(series, 100, keys=f"{ALL_LEARNED.removesuffix(']')}, exponential(1)], season: 4"),
    ),
    Refusal("steps to forecast", long("forecast: 2001")),
    Refusal("steps of a series times the square of its state's size", long("season: 24", 105_000)),
]
