"""Sample sizes, sequential plans, and rules of parametric problems."""

from collections.abc import Callable
from pathlib import Path

from case import Case, sample, write

_CALL = """\
loss:
  favours heads: 200000 * max(0, 0.5 - theta)
  favours tails: 200000 * max(0, theta - 0.5)
"""
_LAUNCH = "payoff: {launch: 1e6 * (theta - 0.45), shelve: 0}\n"
_ESTIMATE = "estimate: {of: theta, loss: squared}\n"


def coin(decision: str, sampling: str, prior: str = "beta(1, 1)") -> Callable[[Path], Path]:
    text = f"prior:\n  theta: {prior}\nlikelihood: bernoulli(theta)\n{decision}"
    return lambda folder: write(folder, f"{text}sampling: {{{sampling}}}\n")


def sequential(most: int) -> Callable[[Path], Path]:
    return coin(_CALL, f"plan: sequential, cost: 0.01 * n, max: {most}")


CASES = [
    Case("lot, all 10,001 sizes", sample("lot"), "solve --format csv", floors=5),
    Case("lot", sample("lot"), floors=5),
    Case("sequential plan of 2,000", sequential(2_000), floors=8),
    Case("A/B test", sample("ab-test")),
    Case("minimax estimator", sample("binomial-minimax"), "minimax"),
    *(Case(f"sequential plan of {n:,}", sequential(n), wide=True) for n in (30, 1_000, 10_000)),
    *(
        Case(f"{name}, up to {n:,}", coin(_LAUNCH, f"cost: n, max: {n}", prior), wide=True)
        for name, prior in (("conjugate sizes", "beta(2, 3)"), ("other sizes", "pert(0, 0.4, 0.9)"))
        for n in (100, 100_000, 1_000_000)
    ),
    *(
        Case(f"minimax estimator of {n:,}", coin(_ESTIMATE, f"n: {n}"), "minimax", wide=True)
        for n in (10, 500, 5_000)
    ),
]
