"""Functions, sums, fits to percentiles, and correlated inputs."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import yaml
from case import Family, Refusal, write


def _bet(payoff: str, folder: Path, **keys: object) -> Path:
    options = {"go": {"payoff": payoff}, "stop": {"payoff": 0}}
    problem = {**keys, "tree": {"decision": "d", "options": options}}
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


def long_sum(terms: int, folder: Path) -> Path:
    """A discounted stream under a survival curve."""
    parameters = {"life": {"distribution": "gamma(p10=0.3, p90=0.7)", "range": [0.3, 0.7]}}
    functions = {"alive(t)": f"survival(weibull(2, life), t / {terms})"}
    payoff = f"sum(t, 1, {terms}, alive(t)) / {terms} - 0.4"
    return _bet(payoff, folder, parameters=parameters, functions=functions)


def correlated(count: int, folder: Path) -> Path:
    """Parameters from percentiles, each correlated with the next."""
    names = [f"x{at}" for at in range(count)]
    kinds = ["lognormal(p10=1, p90=3)", "beta(p10=0.2, p90=0.6)", "metalog(p10=1, p50=2, p90=4)"]
    parameters = {name: {"distribution": kinds[at % 3]} for at, name in enumerate(names)}
    pairs = [[a, b, 0.4] for a, b in pairwise(names)]
    payoff = " + ".join(f"{a} * {b}" for a, b in pairwise(names)) + f" - 2.2 * {count}"
    return _bet(payoff, folder, parameters=parameters, correlation=pairs)


def doubling(folder: Path) -> Path:
    functions = {f"g{n}(x)": f"g{n + 1}(x) + g{n + 1}(x + 1)" for n in range(40)}
    return _bet("g0(a)", folder, parameters={"a": 1}, functions=functions | {"g40(x)": "x"})


_LEVELS = ", ".join(f"p{5 * at}={at}" for at in range(1, 18))
_COMMANDS = ("solve", "sensitivity", "sensitivity --draws 1000", "report")

FAMILIES = [
    Family("terms of a sum", long_sum, 20, 1000, _COMMANDS),
    Family("correlated parameters", correlated, 3, 30, _COMMANDS),
]

REFUSALS = [
    Refusal("operations in an expression whose functions are written out", doubling),
    Refusal("terms in a sum or a product, with those around it", partial(long_sum, 1_000_001)),
    Refusal("percentiles of a metalog", partial(_bet, f"cdf(metalog({_LEVELS}), 1)")),
    Refusal("numbers that are correlated with each other", partial(correlated, 301)),
]
