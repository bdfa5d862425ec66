"""Sweeps, draws and robust bounds."""

import random
from functools import partial
from pathlib import Path

import yaml
from case import Case, Family, Peer, Refusal, sample, write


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


def jumping(options: int, folder: Path) -> Path:
    """Each option earns a bonus once its sales pass a mark."""
    rng = random.Random(1)
    ranges = {"price": [5, 15], "share": [0.1, 0.6], "market": [500, 2000], "unit": [2, 6]}
    parameters = {
        name: {"range": ends, "distribution": f"uniform({ends[0]}, {ends[1]})"}
        for name, ends in ranges.items()
    }
    payoffs = (
        f"(price - unit) * min(share * market, {rng.randint(200, 900)}) - {rng.randint(0, 2000)}"
        f" + if(price * share > {rng.uniform(2, 6):.2f}, {rng.randint(100, 900)}, 0)"
        for _ in range(options)
    )
    first = {f"s{i}": {"payoff": payoff} for i, payoff in enumerate(payoffs)}
    problem = {"parameters": parameters, "tree": {"decision": "first", "options": first}}
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


def states(count: int, folder: Path) -> Path:
    """A table with five actions, and a test with four outcomes."""
    rng = random.Random(1)
    lines = [f"states: [{', '.join(f's{i}' for i in range(count))}]", "actions: [a, b, c, d, e]"]
    lines += [f"prior: [{', '.join([f'1/{count}'] * count)}]", "loss:"]
    lines += [f"  {action}: {[rng.randint(0, 99) for _ in range(count)]}" for action in "abcde"]
    lines += ["experiments:", "  test:", "    cost: 1", "    likelihood:"]
    for state in range(count):
        w, x, y = (rng.randint(1, 33) for _ in range(3))
        lines.append(f"      s{state}: {{w: {w}%, x: {x}%, y: {y}%, z: rest}}")
    return write(folder, "\n".join(lines))


def upkeep(periods: int, folder: Path) -> Path:
    """A machine that wears at an unknown rate is run or repaired in each period."""
    grades = ["good", "worn", "bad"]
    nodes: dict = {"s0": {"chance": grades, "p": [1, 0, 0]}}
    for at in range(periods):
        seen, worth = [f"d{at}", f"s{at}"], 0.96**at
        wearing = [["rest", "wear", 0], [0, "rest", "wear"], [0, 0, 1]]
        moves = {"run": wearing, "repair": {"good": 1, "worn": 0, "bad": 0}}
        gains = {"run": [21 * worth, 11 * worth, 0], "repair": f"-{worth} * bill"}
        nodes[f"d{at}"] = {"decision": ["run", "repair"], "given": f"s{at}"}
        nodes[f"s{at + 1}"] = {"chance": grades, "given": seen, "p": moves}
        nodes[f"u{at}"] = {"given": seen, "payoff": gains}
    laws = {"wear": "beta(5, 20)", "bill": "gamma(mean=28, sd=7)"}
    problem = {
        "parameters": {n: {"distribution": law} for n, law in laws.items()},
        "diagram": nodes,
    }
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


def hazards(count: int, folder: Path) -> Path:
    """Insure many separate risks at an unknown premium, or bear them; the utility is a log."""
    rng = random.Random(1)
    nodes: dict = {"cover": {"decision": ["insure", "bear"]}}
    nodes["fee"] = {"given": "cover", "payoff": ["-premium", 0]}
    for at in range(count):
        nodes[f"r{at}"] = {"chance": ["hit", "miss"], "p": [0.1, 0.9]}
        nodes[f"l{at}"] = {"given": ["cover", f"r{at}"], "payoff": [0, [-rng.uniform(30, 80), 0]]}
    premium = {"distribution": f"gamma(mean={6 * count}, sd={count})"}
    problem = {"utility": f"log({200 * count} + x)", "parameters": {"premium": premium}}
    return write(folder, yaml.safe_dump(problem | {"diagram": nodes}, sort_keys=False))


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
    Case("1,000 draws on 40 periods", partial(upkeep, 40), "sensitivity --draws 1000", 25, 500),
    Case(
        "1,000 draws on 20 risks, log utility",
        partial(hazards, 20),
        "sensitivity --draws 1000",
        25,
        500,
    ),
    Case("the average over two doubts of 40 periods", partial(upkeep, 40), "solve", 25, 500),
]

SWEEPS = ("sensitivity", "sensitivity --draws 1000", "robust")
FAMILIES = [
    Family(
        "leaves of a tree with 30 doubts and later choices",
        lambda leaves, folder: tree(folder, options=leaves // 50),
        100,
        200,
        (*SWEEPS, "report"),
    ),
    Family(
        "doubts in a tree of 200 leaves",
        lambda doubts, folder: tree(folder, parameters=doubts),
        4,
        20,
        SWEEPS,
    ),
    Family("options whose formulas jump across two doubts", jumping, 2, 10, SWEEPS),
    Family("states whose prior is in doubt", states, 3, 30, ("robust --contamination 0.1",)),
]

OWN_LOSS = """
parameters:
  waste: {value: 1, range: [0.5, 3], distribution: "uniform(0.5, 3)"}
prior: {rate: "gamma(20, 1)"}
likelihood: poisson(rate)
estimate: {of: rate, loss: "max(rate - estimate, waste * (estimate - rate))"}
"""
REFUSALS = [
    Refusal(
        "draws or points, times the parameters and options",
        OIL,
        "sensitivity --vary p_oil --vary fee --points 3163",
    ),
    Refusal(
        "draws or points that each need a posterior or a search of their own",
        partial(write, text=OWN_LOSS),
        "sensitivity --draws 20001",
    ),
    Refusal("ranges and states whose prior is free, in robust", partial(states, 1001), "robust"),
]
