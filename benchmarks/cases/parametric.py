"""Posteriors and tests of parametric problems."""

from functools import partial

import numpy as np
from case import Case, Peer, sample, write

PINGOUIN = (Peer("pingouin", "pingouin_binomial.py", target=3),)


def from_csv(folder, rows, prior, likelihood):
    x = 3 * np.random.default_rng(0).weibull(1.5, rows) + 1e-4
    write(folder, "hours\n" + "".join([f"{value:.4f}\n" for value in x]), "data.csv")
    return write(folder, f"prior: {prior}\nlikelihood: {likelihood}\ndata: {{file: data.csv}}\n")


def arms(folder, count):
    names = [f"rate{k}" for k in range(count)]
    lines = ["prior:", *(f"  {name}: beta({200 + k % 17}, 3800)" for k, name in enumerate(names))]
    lines += ["payoff:", *(f"  ship {name}: 1e6 * {name}" for name in names)]
    return write(folder, "\n".join(lines))


conjugate = partial(from_csv, prior='{rate: "gamma(1, 1)"}', likelihood="exponential(rate)")
weibull = partial(from_csv, prior="{k: reciprocal, s: reciprocal}", likelihood="weibull(k, s)")

CASES = [
    Case("lindley", sample("lindley"), peers=PINGOUIN),
    Case("proportion", sample("proportion"), peers=PINGOUIN),
    Case("a million rows, conjugate", partial(conjugate, rows=10**6), floors=5),
    Case("t-test, two unknowns by quadrature", sample("t-test"), wide=True),
    Case("proportion by MCMC", sample("proportion"), "solve --method mcmc", wide=True),
    *(
        Case(f"Weibull fit, {rows:,} rows", partial(weibull, rows=rows), wide=True)
        for rows in (100, 10**5, 10**6)
    ),
    *(Case(f"{count} arms", partial(arms, count=count), wide=True) for count in (2, 20, 200)),
]
