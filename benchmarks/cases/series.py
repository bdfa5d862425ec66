"""Series, groups, and long data files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from case import Case, Peer, sample, write

LEVEL = "start: 'normal(0, 100)', observation_variance: 4, evolution_variance: 0.25"
SEASONAL = (
    "observation_variance: 4, trend: true, season: 12, "
    "evolution_variance: {level: 0.25, trend: 0.0001, season: 0.01}"
)


def save(folder: Path, rest: str, **columns: np.ndarray) -> Path:
    rows = map(",".join, zip(*(map(str, c.tolist()) for c in columns.values()), strict=True))
    write(folder, "\n".join([",".join(columns), *rows, ""]), "data.csv")
    return write(folder, rest if "data:" in rest else f"data: {{file: data.csv}}\n{rest}")


def series(count: int, keys: str = LEVEL, gaps: float = 0) -> Callable[[Path], Path]:
    def make(folder: Path) -> Path:
        rng = np.random.default_rng(0)
        y = (rng.normal(0, 0.5, count).cumsum() + rng.normal(0, 2, count)).round(4).astype(object)
        y[rng.random(count) < gaps] = ""
        return save(folder, f"series: {{of: y, {keys}}}\n", t=np.arange(count), y=y)

    return make


def groups(count: int, form: str) -> Callable[[Path], Path]:
    def make(folder: Path) -> Path:
        rng = np.random.default_rng(0)
        if form == "counts":
            n = rng.integers(10, 200, count)
            y = rng.binomial(n, rng.beta(8, 24, count))
            return save(folder, "groups: {successes: y, trials: n}\n", y=y, n=n)
        if form == "values":
            group = rng.integers(count, size=100 * count)
            y = (rng.normal(size=count)[group] + rng.normal(0, 5, len(group))).round(3)
            return save(folder, "groups: {value: y, by: group}\n", y=y, group=group)
        se = rng.uniform(1, 3, count).round(3)
        y = rng.normal(0, np.hypot(se, 2)).round(3)
        return save(folder, "groups: {estimate: y, se: se}\n", y=y, se=se)

    return make


def inspections(count: int) -> Callable[[Path], Path]:
    def make(folder: Path) -> Path:
        rng = np.random.default_rng(0)
        rest = (
            "prior: {p: 'beta(1, 19)'}\nlikelihood: bernoulli(p)\n"
            "data: {file: data.csv, column: result, success: fail, where: {lot: L18}}\n"
        )
        lot = rng.choice(["L17", "L18"], count)
        return save(
            folder, rest, lot=lot, result=rng.choice(["pass", "fail"], count, p=[0.95, 0.05])
        )

    return make


def measurements(count: int) -> Callable[[Path], Path]:
    rest = "prior: {mu: 'normal(0, 10)'}\nlikelihood: normal(mu, 2)\n"
    return lambda folder: save(
        folder, rest, x=np.random.default_rng(0).normal(3, 2, count).round(6)
    )


def statsmodels(*args: str) -> tuple[Peer, ...]:
    return (Peer("statsmodels", "statsmodels_series.py", args),)


CSV = "solve --format csv"
CASES = [
    Case("local level, 1,000 points", series(1_000), peers=statsmodels()),
    Case("local level, a million points", series(10**6), peers=statsmodels()),
    Case(
        "local level, a million points to CSV",
        series(10**6),
        CSV,
        peers=statsmodels("csv"),
        wide=True,
    ),
    Case("local level, 100,000 points", series(10**5), peers=statsmodels(), wide=True),
    Case(
        "local level, a million with gaps", series(10**6, gaps=0.05), peers=statsmodels(), wide=True
    ),
    Case("discount, a million points", series(10**6, "discount: 0.9"), wide=True),
    *(
        Case(f"trend and season, {n:,} points", series(n, SEASONAL), peers=statsmodels(), wide=True)
        for n in (120, 5_000, 50_000)
    ),
    Case("eight schools", sample("eight-schools"), wide=True),
    Case("eight schools by Gibbs", sample("eight-schools"), "solve --method gibbs", wide=True),
    *(
        Case(f"{count:,} groups of {form}", groups(count, form), wide=True)
        for form in ("estimates", "values", "counts")
        for count in (10, 1_000, 10_000)
    ),
    Case("a million rows of numbers", measurements(10**6), floors=5),
    Case("a million rows of pass or fail", inspections(10**6), floors=5),
]
