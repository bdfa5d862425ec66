"""Solving tables."""

from functools import partial
from pathlib import Path

import numpy as np
from case import Case, Peer, sample, write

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


def wide_table(states: int, outcomes: int, actions: int, folder: Path) -> Path:
    rng = np.random.default_rng(2)

    def names(letter: str, count: int) -> str:
        return "[" + ", ".join(f"{letter}{at}" for at in range(count)) + "]"

    return write(
        folder,
        f"states: {names('s', states)}\nactions: {names('a', actions)}\n"
        f"prior: {rng.dirichlet(np.ones(states)).tolist()}\n"
        f"loss: {rng.uniform(0, 100, (actions, states)).round(2).tolist()}\n"
        f"experiments:\n  test:\n    cost: 1\n    outcomes: {names('x', outcomes)}\n"
        f"    likelihood: {rng.dirichlet(np.ones(outcomes), states).tolist()}\n",
    )


def _agrum(times: int, target: float) -> tuple[Peer]:
    return (Peer("pyAgrum", "agrum_table.py", (str(times),), target),)


CASES = [
    Case("solve oil", sample("oil"), floors=1.3, peers=_agrum(1, 0)),
    Case("solve oil, as text", sample("oil"), "solve --format text", floors=1.6),
    Case("one test, up to 8 times", partial(repeated, 8), peers=_agrum(8, 30)),
    Case("one test, up to 1,000 times", partial(repeated, 1000), floors=4),
    Case("14 tests in any order", partial(different, 14), floors=15),
    Case("solve a table (50, 1,000, 10)", partial(wide_table, 50, 1000, 10), wide=True),
    Case("solve a table (500, 1,000, 10)", partial(wide_table, 500, 1000, 10), wide=True),
    Case("report on oil", sample("oil"), "report -o page.html", floors=12),
]
