"""Sweeps, draws and robust bounds."""

import random
from functools import partial
from pathlib import Path

import yaml
from case import Case, Peer, sample, write


def tree(folder: Path, options: int = 4, parameters: int = 30, later: bool = True) -> Path:
    """Each option has 50 leaves; with `later`, a second decision follows its first chance node."""
    rng = random.Random(1)
    chances, amounts = parameters // 2, parameters - parameters // 2
    declared = {
        f"p{i}": {"distribution": f"beta({rng.randint(4, 9)}, 6)", "range": [0.2, 0.8]}
        for i in range(chances)
    } | {f"a{i}": {"distribution": "normal(100, 25)", "range": [50, 150]} for i in range(amounts)}
    names = iter(range(10**9))

    def gamble() -> dict:
        outcomes = {
            "up": {"p": f"p{rng.randrange(chances)}", "payoff": f"2 * a{rng.randrange(amounts)}"},
            "down": {"p": "rest", "payoff": rng.randint(0, 40)},
        }
        return {"chance": f"c{next(names)}", "outcomes": outcomes}

    def five(make) -> dict:
        outcomes = {f"o{i}": {"p": 0.2, **make()} for i in range(5)}
        return {"chance": f"c{next(names)}", "outcomes": outcomes}

    def choice() -> dict:
        return {"decision": f"d{next(names)}", "options": {f"b{i}": gamble() for i in range(5)}}

    first = {f"s{i}": five(choice if later else partial(five, gamble)) for i in range(options)}
    problem = {"parameters": declared, "tree": {"decision": "first", "options": first}}
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


OIL = sample("oil-uncertain")
CASES = [
    # pyAgrum takes a hundredth of the draws, so a tie is 100 times as many draws a second.
    Case(
        "a million draws on oil",
        OIL,
        "sensitivity --draws 1000000",
        floors=5,
        peers=(Peer("pyAgrum, 10,000 draws", "pyagrum_draws.py", ("10000",), target=1),),
    ),
    Case(
        "100,000 draws on 200 leaves",
        partial(tree, later=False),
        "sensitivity --draws 100000",
        20,
        500,
    ),
    Case("100,000 draws on 200 leaves, later choices", tree, "sensitivity --draws 100000", 20, 500),
    Case("1,000 draws on oil", OIL, "sensitivity --draws 1000", wide=True),
    Case("ten million draws on oil", OIL, "sensitivity --draws 10000000 --format json", wide=True),
    Case(
        "a million draws on oil, written out",
        OIL,
        "sensitivity --draws 1000000 --format csv",
        wide=True,
    ),
    Case("switch points of oil", OIL, "sensitivity", wide=True),
    Case("switch points of a tree", tree, "sensitivity", wide=True),
    Case(
        "switch points of a tree ten times larger",
        partial(tree, options=40),
        "sensitivity",
        wide=True,
    ),
    Case(
        "two-way map of oil, 500 by 500",
        OIL,
        "sensitivity --vary p_oil --vary fee --points 500",
        wide=True,
    ),
    Case("robust on oil", sample("oil"), "robust", wide=True),
    Case("robust on a tree", tree, "robust", wide=True),
    Case("robust on a tree ten times larger", partial(tree, options=40), "robust", wide=True),
]
