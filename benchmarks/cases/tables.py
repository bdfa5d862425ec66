"""Tables: wide ones, and experiments in sequence."""

from functools import partial
from math import log
from pathlib import Path

import numpy as np
from case import EVERY, Case, Family, Peer, Refusal, sample, write

PARAMETERS = """\
parameters:
  stake: {value: 100, range: [60, 150], distribution: "gamma(mean=100, sd=20)"}
  fee: {value: 1, range: [0.5, 2], distribution: "gamma(mean=1, sd=0.3)"}
"""
TWO_STATES = """\
states: [sound, faulty]
actions: [ship, scrap]
prior: [0.5, 0.5]
loss: {ship: [0, 100], scrap: [100, 0]}
"""


def _test(name: str, cost: float, hit: float, alarm: float, repeats: int = 1) -> str:
    rows = f"sound: {{pass: {hit}, fail: rest}}, faulty: {{pass: {alarm}, fail: rest}}"
    return f"  {name}: {{cost: {cost}, max_repeats: {repeats}, likelihood: {{{rows}}}}}\n"


def repeated(times: int, folder: Path) -> Path:
    test = _test("test", 1, 0.6, 0.4, times)
    return write(folder, f"{TWO_STATES}max_experiments: {times}\nexperiments:\n{test}")


def different(count: int, folder: Path) -> Path:
    rng = np.random.default_rng(1)
    numbers = rng.uniform([0.2, 0.55, 0.2], [2, 0.8, 0.45], (count, 3)).round(3)
    tests = "".join(_test(f"t{at}", *row) for at, row in enumerate(numbers.tolist()))
    return write(folder, f"{TWO_STATES}max_experiments: {count}\nexperiments:\n{tests}")


def any_order(results: int, folder: Path) -> Path:
    """Each test is passed, failed or not run."""
    return different(round(log(results, 3)), folder)


def three_ways(times: int, folder: Path) -> Path:
    rows = "{sound: {pass: 0.5, unclear: 0.2, fail: 0.3}, faulty: [0.3, 0.2, 0.5]}"
    test = f"  test: {{cost: 1, max_repeats: {times}, likelihood: {rows}}}\n"
    return write(folder, f"{TWO_STATES}max_experiments: {times}\nexperiments:\n{test}")


def wells(count: int, folder: Path) -> Path:
    """Each is wet or dry, and likelier to be like the others."""
    wet = [f"w{at}" for at in range(count)]
    drilled = "".join(
        f'  well{at}: {{likelihood: bernoulli({name}), payoff: "if(x, {20 + 5 * at}, -30)"}}\n'
        for at, name in enumerate(wet)
    )
    return write(
        folder,
        f"states: {{{', '.join(f'{name}: [0, 1]' for name in wet)}}}\n"
        f"prior: exp(0.3 * ({' + '.join(wet)} - {count / 2 + 0.3})^2)\n"
        "actions: [stop]\npayoff: 0\n"
        f"discount: 1%\nmax_experiments: {count}\nexperiments:\n{drilled}",
    )


def grid(steps: int, folder: Path, likelihood: str = "binomial(20, theta)") -> Path:
    axis = f"0..1 by 1/{steps}"
    return write(
        folder,
        f"{PARAMETERS}states: {{theta: {axis}}}\nactions: {{a: 0..1 by 0.1}}\nprior: beta(2, 2)\n"
        "loss: stake * (theta - a)^2\n"
        f"experiments:\n  x: {{cost: fee, likelihood: '{likelihood}'}}\n",
    )


def normal_grid(steps: int, folder: Path) -> Path:
    return grid(steps, folder, "normal(theta, 0.2)")


def no_prior(actions: int, folder: Path) -> Path:
    text = f"states: {{d: 1..20}}\nactions: {{q: 1..{actions}}}\npayoff: 10 * min(d, q) - 4 * q\n"
    return write(folder, text)


def many_peaks(folder: Path) -> Path:
    peaks = " + ".join(f"1/16 * normal({2 * at} + mu, 0.2)" for at in range(16))
    states = TWO_STATES.replace("[sound, faulty]", "{sound: {mu: 0}, faulty: {mu: 1}}")
    return write(folder, f"{PARAMETERS}{states}experiments:\n  x:\n    likelihood: {peaks}\n")


def names(letter: str, count: int) -> str:
    return "[" + ", ".join(f"{letter}{at}" for at in range(count)) + "]"


def wide_table(states: int, actions: int, outcomes: int, folder: Path) -> Path:
    rng = np.random.default_rng(2)
    losses = rng.uniform(0, 100, (actions, states)).round(2).tolist()
    losses[0][0] = "stake"
    return write(
        folder,
        f"{PARAMETERS}states: {names('s', states)}\nactions: {names('a', actions)}\n"
        f"prior: {rng.dirichlet(np.ones(states)).tolist()}\nrows: actions\nloss: {losses}\n"
        f"experiments:\n  test:\n    cost: fee\n    outcomes: {names('x', outcomes)}\n"
        f"    likelihood: {rng.dirichlet(np.ones(outcomes), states).tolist()}\n",
    )


def _agrum(times: int, target: float) -> tuple[Peer]:
    return (Peer("pyAgrum", "agrum_table.py", (str(times),), target),)


CASES = [
    Case("solve oil", sample("oil"), floors=1.3, peers=_agrum(1, 0)),
    Case("solve oil, as text", sample("oil"), "solve --format text", floors=1.6),
    Case("one test, up to 8 times", partial(repeated, 8), peers=_agrum(8, 30)),
    Case("one test, up to 1,000 times", partial(repeated, 1000), floors=4),
    Case("14 tests in any order", partial(different, 14), floors=15, megabytes=400),
    Case("six wells in any order", sample("wells"), floors=1.5),
    Case("nine wells in any order", partial(wells, 9), floors=10),
    Case("minimax on a normal reading", sample("signal"), "minimax"),
    Case("minimax of one test, up to 1,000 times", partial(repeated, 1000), "minimax"),
    Case("report on oil", sample("oil"), "report -o page.html", floors=12),
]

FAMILIES = [
    Family(
        "table: outcomes, with 10 states and 5 actions",
        partial(wide_table, 10, 5),
        10,
        1_000,
        (
            *[command for command in EVERY if command != "convert"],
            "convert --to dot",
            "risk-set --limit 20",
            "admissible --limit 20",
            "minimax",
        ),
    ),
    Family("table: steps of a grid of states", grid, 10, 100, ("solve", "minimax", "sensitivity")),
    Family(
        "table: steps of a grid of states, with a normal reading",
        normal_grid,
        2,
        20,
        ("solve", "sensitivity --draws 1000", "admissible"),
    ),
    Family("table: actions, without a prior", no_prior, 20, 2_000, ("solve",)),
    Family("table: repeats of one test", repeated, 8, 100, ("solve",)),
    Family(
        "table: sets of results of tests in any order",
        any_order,
        243,
        177_147,
        ("solve", "minimax"),
    ),
]

REFUSALS = [
    Refusal("sets of results in a table", partial(repeated, 6_324)),
    Refusal(
        "sets of results in a table whose rules are compared", partial(repeated, 1_999), "minimax"
    ),
    Refusal("admissible rules", partial(repeated, 8), "admissible"),
    Refusal("comparisons to find which rules are admissible", partial(different, 8), "admissible"),
    Refusal("choices in the search for one minimax rule", partial(different, 13), "minimax --pure"),
    Refusal("experiments in a row in a written rule", partial(repeated, 101), "admissible"),
    Refusal("branches in the rules of a mixture or a sample", partial(three_ways, 60), "minimax"),
    Refusal("states or actions in a grid", partial(no_prior, 100_001)),
    Refusal(
        "thresholds of an observation in a sweep, for each state or action",
        many_peaks,
        "sensitivity",
    ),
    Refusal(
        "rules to list of a table with a continuous observation",
        partial(normal_grid, 2),
        "admissible --limit 501",
    ),
]
