"""Influence diagrams: long memories, long chains, wide networks and continuous chance."""

from functools import partial

import yaml
from case import EVERY, PROBLEMS, Case, Family, Peer, Refusal, sample, write

COMMANDS = tuple("convert --to dot" if name == "convert" else name for name in EVERY)


def _file(folder, nodes, **more):
    return write(folder, yaml.safe_dump({**more, "diagram": nodes}, sort_keys=False))


def pigs(months, folder, **more):
    """The sample's pig, sold in the last of `months`."""
    first = yaml.safe_load((PROBLEMS / "pig-breeding.yaml").read_text())["diagram"]
    nodes = {"health1": first["health1"]}
    for now in range(1, months):
        health, test, month = f"health{now}", f"test{now}", f"month{now}"
        nodes[test] = first["test1"] | {"given": [health]}
        nodes[month] = first["month1"] | {"given": [test]}
        nodes[f"vet{now}"] = first["vet1"] | {"given": [month]}
        nodes[f"health{now + 1}"] = first["health2"] | {"given": [health, month]}
    return _file(folder, nodes | {"sale": first["sale"] | {"given": [f"health{months}"]}}, **more)


def machine(years, folder):
    """A machine whose state is seen each year, and which may then be repaired."""
    states = ["good", "worn", "broken"]
    wear = {"run": [[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0, 1]], "repair": [0.9, 0.1, 0]}
    nodes = {"state0": {"chance": states, "p": [0.8, 0.2, 0]}}
    for now in range(years):
        given = [f"year{now}", f"state{now}"]
        nodes[given[0]] = {"decision": ["run", "repair"], "given": given[1:]}
        nodes[f"gain{now}"] = {"given": given, "payoff": {"run": [10, "slow", 0], "repair": "-fee"}}
        nodes[f"state{now + 1}"] = {"chance": states, "given": given, "p": wear}
    parameters = {
        "slow": {"range": [4, 9], "distribution": "normal(7, 1)"},
        "fee": {"range": [1, 12], "distribution": "gamma(5, 1)"},
    }
    return _file(folder, nodes, parameters=parameters)


def markets(count, folder):
    """One choice, and many markets that a hidden economy moves together."""
    nodes = {
        "economy": {"chance": ["boom", "slump"], "p": [0.6, 0.4]},
        "enter": {"decision": ["wide", "narrow"]},
    }
    for at in range(count):
        demand = {"chance": ["high", "low"], "p": [[0.8, 0.2], [0.3, 0.7]]}
        nodes[f"demand{at}"] = demand | {"given": ["economy"]}
        payoff = [[10 + at % 7, -9], [4, -1]]
        nodes[f"sales{at}"] = {"given": ["enter", f"demand{at}"], "payoff": payoff}
    return _file(folder, nodes)


def overrun(count, folder):
    """A budget, and a fine for what the costs of `count` tasks together go over it."""
    nodes = {f"task{at}": {"chance": f"lognormal(2, {0.2 + at % 5 / 10})"} for at in range(count)}
    fine = f"max(0, {' + '.join(nodes)} - budget)"
    nodes["budget"] = {"decision": [7 * count, 8 * count, 9 * count]}
    return _file(folder, nodes | {"bill": {"cost": f"budget + 3 * {fine}"}})


def schedule(folder):
    """Whether to hurry four tasks, whose PERT durations then all change, to avoid a late fee."""
    tasks = {f"task{at}": {"chance": f"pert(3, 6 - hurry, {11 + at})"} for at in range(4)}
    bill = f"6 * hurry + 4 * max(0, {' + '.join(tasks)} - 26)"
    return _file(folder, {"hurry": {"decision": [0, 1]}, **tasks, "bill": {"cost": bill}})


def signs(count, folder, bets=1):
    """Bets on a hidden state, each after `count` signs of it, all of them remembered."""
    nodes = {"state": {"chance": ["up", "down"], "p": ["odds", "rest"]}}
    sign = {"chance": ["high", "low"], "given": "state", "p": [[0.6, 0.4], [0.3, 0.7]]}
    seen = [f"sign{at}" for at in range(count)]
    nodes |= dict.fromkeys(seen, sign)
    for at in range(bets):
        nodes[f"bet{at}"] = {"decision": ["up", "down"], "given": seen}
        nodes[f"win{at}"] = {"given": [f"bet{at}", "state"], "payoff": [[1, 0], [0, 1]]}
    return _file(folder, nodes, parameters={"odds": {"distribution": "beta(5, 5)"}})


def upkeep(years, folder):
    """`machine`, with discounted amounts whose totals all differ, and a logarithmic utility."""
    problem = yaml.safe_load(machine(years, folder).read_text())
    for now in range(years):
        worth = 0.96**now
        payoff = {"run": [10 * worth, f"slow * {worth}", 0], "repair": f"-fee * {worth}"}
        problem["diagram"][f"gain{now}"]["payoff"] = payoff
    return _file(folder, problem.pop("diagram"), **problem, utility=f"log({100 * years} + x)")


def hazards(count, folder):
    """Whether to cover `count` independent losses of odd sizes, under a logarithmic utility."""
    nodes = {"cover": {"decision": ["buy", "go without"]}}
    nodes["bill"] = {"given": "cover", "payoff": ["-premium", 0]}
    for at in range(count):
        nodes[f"hazard{at}"] = {"chance": ["strikes", "passes"], "p": [0.08, 0.92]}
        payoff = [0, [-40 - 9 * (at + 1) ** 0.5, 0]]
        nodes[f"damage{at}"] = {"given": ["cover", f"hazard{at}"], "payoff": payoff}
    premium = {"range": [3 * count, 9 * count], "distribution": f"normal({6 * count}, {count / 2})"}
    return _file(folder, nodes, parameters={"premium": premium}, utility=f"log({300 * count} + x)")


def screening(count, folder):
    """One choice after `count` tests of unlike accuracy, so that it switches thousands of times."""
    nodes = {"fault": {"chance": ["there", "absent"], "p": ["rate", "rest"]}}
    for at in range(count):
        p = [[0.55 + 0.013 * at, "rest"], [0.35, "rest"]]
        nodes[f"test{at}"] = {"chance": ["alarm", "quiet"], "given": "fault", "p": p}
    nodes["act"] = {"decision": ["mend", "leave"], "given": list(nodes)[1:]}
    nodes["bill"] = {"given": ["act", "fault"], "cost": [[30, 30], [200, 0]]}
    return _file(folder, nodes, parameters={"rate": {"value": 0.1, "range": [0.02, 0.3]}})


JSON = ("solve --format json",)
CASES = [
    Case(
        "pig breeding, 12 months",
        partial(pigs, 12),
        peers=(Peer("pyAgrum", "pyagrum_pigs.py", target=10),),
        megabytes=670,
    ),
    Case("four PERT tasks that a decision moves", schedule, floors=15),
    Case("launch", sample("launch"), floors=4),
    Case("log utility, 20 years", partial(upkeep, 20), floors=25, megabytes=500),
    Case("log utility, 20 hazards", partial(hazards, 20), floors=25, megabytes=500),
    Case("sweep after 16 tests", partial(screening, 16), "sensitivity", floors=25, megabytes=500),
]
FAMILIES = [
    Family("stages of a diagram", machine, 3, 20, COMMANDS),
    Family("markets in a diagram", markets, 10, 100, JSON),
    Family("months with limited recall", partial(pigs, recall="limited"), 3, 6, JSON),
    Family("continuous nodes in one amount", overrun, 2, 4, JSON),
]
REFUSALS = [
    Refusal(
        "values of one node, from '0..N' or 'is'",
        partial(_file, nodes={"order": {"decision": "0..100000"}, "fee": {"cost": "order"}}),
    ),
    Refusal("numbers in one table of a tree or a diagram", partial(signs, 25)),
    Refusal("cells in all the tables that solve a diagram", partial(signs, 20, bets=40)),
    Refusal("rows of a policy listed whole", partial(signs, 20), "solve --format csv"),
]
