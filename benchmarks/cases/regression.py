"""Regressions from CSV files: plain, over subsets, shrunk and transformed."""

import numpy as np
from case import Case, Family, Peer, Refusal, write

DECISION = """
parameters:
  dose: {value: 0.5, range: [0, 2], distribution: "uniform(0, 2)"}
  cost: {value: 20, range: [19, 23], distribution: "normal(20.5, 1)"}
payoff: {launch: next - cost, wait: 0}
"""


def save(folder, rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(min(rows, 100_000), columns))
    # A third of the predictors matter, some of them barely.
    slopes = np.where(np.arange(columns) % 3, 0, 1 / (1 + np.arange(columns)))
    table = np.column_stack([x, 20 + x @ slopes + rng.normal(size=len(x))])
    header = ",".join([*(f"x{at}" for at in range(1, columns + 1)), "y"])
    # Longer files repeat these rows, which reads no faster and writes far faster.
    lines = (",".join(["%.5f"] * (columns + 1)) + "\n") * len(x) % tuple(table.ravel().tolist())
    write(folder, f"{header}\n" + lines * (rows // len(x)), "data.csv")


def regression(rows, columns, folder, options="", decides=False):
    save(folder, rows, columns)
    at = ", ".join(["dose" if decides else "0.5", *["0.5"] * (columns - 1)])
    text = f"data: {{file: data.csv}}\nregression: {{response: y, predict: [{at}], {options}}}\n"
    return write(folder, text + DECISION * decides)


def by_rows(options="", decides=False):
    return lambda rows, folder: regression(rows, 20, folder, options, decides)


def stated_priors(rows, folder):
    slopes = "".join(f"  x{at}: normal(common, 0.5)\n" for at in range(1, 21))
    path = regression(rows, 20, folder, decides=True)
    return write(folder, f"{path.read_text()}prior:\n  common: normal(0, 1)\n{slopes}")


def subsets(count, folder):
    return regression(200, count.bit_length() - 1, folder, "select: all")


def categories(rows, levels):
    def make(folder):
        cells = "".join(f"s{at % levels},{at % 7}\n" for at in range(rows))
        write(folder, f"store,y\n{cells}", "data.csv")
        return write(folder, "data: data.csv\nregression: {response: y}\n")

    return make


def huge(folder):
    with (folder / "data.csv").open("wb") as file:
        file.truncate(256_000_001)
    return write(folder, "data: data.csv\nregression: {response: y}\n")


OLS = (Peer("statsmodels", "statsmodels_ols.py"),)
# The first family times every format.
SOLVE = ("solve --format json",)
KEPT = [f"x{at}" for at in range(1, 200)]

CASES = [
    Case("regression, 100,000 rows by 20", lambda folder: by_rows()(10**5, folder), peers=OLS),
    Case("regression, a million rows by 20", lambda folder: by_rows()(10**6, folder), peers=OLS),
    Case("4,096 subsets on 200 rows", lambda folder: subsets(4_096, folder), floors=30),
]

FAMILIES = [
    Family("stated priors: rows", stated_priors, 100, 10**4, ("solve", "sensitivity")),
    Family("regression, rows of 20 predictors", by_rows(decides=True), 50, 10_000, peers=OLS),
    Family(
        "regression, predictors on 5,000 rows",
        lambda columns, folder: regression(5_000, columns, folder),
        3,
        30,
        SOLVE,
        OLS,
    ),
    Family("ridge regression, rows", by_rows("shrink: ridge"), 50, 10_000, SOLVE),
    Family("Box-Cox regression, rows", by_rows("transform: box-cox"), 50, 10_000, SOLVE),
    Family("regression on 200 rows, at most this many subsets", subsets, 16, 2_048, SOLVE),
]

REFUSALS = [
    Refusal("bytes in a data file", huge),
    Refusal("coefficients in a regression", categories(50_000, 2_001)),
    Refusal("rows times coefficients in a regression", categories(500_001, 200)),
    Refusal(
        "rows whose errors have a covariance",
        lambda folder: regression(1_001, 2, folder, "covariance: [[1]]"),
    ),
    Refusal("subsets of predictors to compare", lambda folder: subsets(2**17, folder)),
    Refusal(
        "coefficients in a regression with intrinsic Bayes factors",
        lambda folder: regression(300, 200, folder, f"select: all, keep: {KEPT}"),
    ),
]
