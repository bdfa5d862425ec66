"""Regressions from CSV files, all their subsets, and comparisons of families."""

import numpy as np
from case import Case, Peer, sample, write


def regression(rows, columns, options=""):
    def make(folder):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, columns))
        # A third of the predictors matter, some of them barely.
        slopes = np.where(np.arange(columns) % 3, 0, 1 / (1 + np.arange(columns)))
        table = np.column_stack([x, 20 + x @ slopes + rng.normal(size=rows)])
        names = [f"x{at}" for at in range(1, columns + 1)]
        header = ",".join([*names, "y"])
        np.savetxt(folder / "data.csv", table, "%.5f", ",", header=header, comments="")
        return write(
            folder,
            "data: {file: data.csv}\nregression:\n  response: y"
            f"\n  predict: {[0.5] * columns}\n  {options}\n",
        )

    return make


def families(rows):
    def make(folder):
        hours = 50 * np.random.default_rng(0).weibull(1.05, rows)
        np.savetxt(folder / "data.csv", hours, "%.6g", header="hours", comments="")
        models = sample("proschan")(folder).read_text().partition("models:")[2]
        return write(folder, "data: {file: data.csv}\nmodels:" + models.partition("expect:")[0])

    return make


OLS = (Peer("statsmodels", "statsmodels_ols.py"),)

CASES = [
    Case("regression, 100,000 rows by 20", regression(100_000, 20), peers=OLS),
    Case("4,096 subsets on 200 rows", regression(200, 12, "select: all"), floors=30),
    Case("regression, 50 rows by 3", regression(50, 3), peers=OLS, wide=True),
    Case("regression, 1,000,000 rows by 20", regression(1_000_000, 20), peers=OLS, wide=True),
    Case("regression, 5,000 rows by 200", regression(5_000, 200), peers=OLS, wide=True),
    Case("hald", sample("hald"), wide=True),
    Case("32,768 subsets on 200 rows", regression(200, 15, "select: all"), wide=True),
    Case("ridge, 100,000 rows by 20", regression(100_000, 20, "shrink: ridge"), wide=True),
    Case("Box-Cox, 100,000 rows by 20", regression(100_000, 20, "transform: box-cox"), wide=True),
    Case("proschan", sample("proschan"), wide=True),
    Case("three families, 1,000 rows", families(1_000), wide=True),
    Case("three families, 10,000 rows", families(10_000), wide=True),
]
