"""Diagrams with `periods`: a state that is seen, a hidden one, and the limits on both."""

from functools import partial

import yaml
from case import EVERY, PROBLEMS, Case, Family, Peer, Refusal, write


def _file(folder, nodes, periods="endless", **more):
    rate = {"discount": 0.05} if periods == "endless" else {}
    problem = {"periods": periods, **rate, **more, "diagram": nodes}
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


def _changed(name, folder, parameters, **more):
    problem = yaml.load((PROBLEMS / f"{name}.yaml").read_text(), yaml.BaseLoader)
    del problem["expect"]
    problem["parameters"] |= parameters
    return write(folder, yaml.safe_dump(problem | more, sort_keys=False))


def inventory(shelf, folder, doubt=False):
    """The sample's shop, where a week's mean demand is a tenth of the shelf."""
    price = {"distribution": "normal(8, 0.5)", "range": [7, 9]} if doubt else 8
    values = {"shelf": shelf, "weekly_demand": shelf / 10, "delivery": 20, "price": price}
    return _changed("restock", folder, values)


def replacement(folder):
    """An engine whose upkeep grows with its mileage, in 2,000 states (after Rust, 1987)."""
    nodes = {
        "mileage": {"is": "min(1999, previous.reset + previous.trips)", "start": 0},
        "renew": {"decision": [0, 1], "given": ["mileage"]},
        "reset": {"is": "if(renew, 0, mileage)"},
        "trips": {"chance": "binomial(20, 0.5)"},
        "bill": {"cost": "if(renew, 100, mileage / 500)"},
    }
    return _file(folder, nodes, discount="1 / 0.999 - 1")


def pigs(months, folder, **more):
    """The pig of Lauritzen and Nilsson (2001), which is tested in each month but the last."""
    health = {"ill": [[0.5, 0.5], [0.9, 0.1]], "healthy": [[0.1, 0.9], [0.2, 0.8]]}
    nodes = {
        "health": {"chance": list(health), "start": [0.1, 0.9], "p": health}
        | {"given": ["previous.health", "previous.month"]},
        "test": {"chance": ["high", "low"], "given": "health", "p": [[0.8, 0.2], [0.1, 0.9]]},
        "month": {"decision": ["treat", "pass"], "given": "test"},
        "vet": {"given": "month", "cost": [100, 0]},
        "sale": {"at": "end", "given": "health", "payoff": [300, 1000]},
    }
    return _file(folder, nodes, months, **more)


def inspection(folder):
    """Thirty levels of hidden wear, of which an inspection gives one of five rough grades."""
    failure = ["after < 29", 0, 0, 0, "after == 29"]
    rough = [f"near({grade}, after) / sum(g, 0, 4, near(g, after))" for grade in range(5)]
    nodes = {
        "wear": {"is": "previous.after", "start": 0},
        "job": {"decision": ["run", "inspect", "repair", "replace"], "given": "previous.grade"},
        "left": {"given": "job", "is": ["wear", "wear", "if(wear < 29, max(0, wear - 8), 29)", 0]},
        "more": {"chance": "0..3", "p": [0.5, 0.25, 0.15, 0.1]},
        "after": {"is": "min(29, left + more)"},
        "grade": {"chance": "0..4", "given": "job", "p": [failure, rough, failure, failure]},
        "use": {"cost": "wear^2 / 50 + if(wear == 29, 200, 0)"},
        "fee": {"given": "job", "cost": [0, 1, 40, 100]},
    }
    functions = {"near(grade, wear)": "density(normal(4 * wear / 29, 0.4), grade)"}
    return _file(folder, nodes, discount="1 / 0.95 - 1", functions=functions)


def bearing(quarters, folder):
    values = {"survey_fee": 2, "overhaul_fee": 30, "outage": {"distribution": "gamma(30, 0.2)"}}
    return _changed("bearing", folder, values, periods=quarters)


def walk(folder, states, steps=2, state="min({top}, previous.x + previous.step)", **more):
    """A count that rises by chance up to `states`, and a decision that changes only the cost."""
    nodes = {
        "x": {"is": state.format(top=states - 1), "start": 0},
        "d": {"decision": [0, 1], "given": more.pop("sees", "x")},
        "step": {"chance": f"0..{steps - 1}"},
        "v": {"cost": more.pop("cost", "abs(x / 9 - d)")},
    }
    return _file(folder, nodes, **more)


def hidden(folder, states):
    """A state that is never seen, and may move to any other."""
    nodes = {
        "x": {"chance": f"1..{states}", "start": [1 / states] * states, "given": "previous.x"},
        "d": {"decision": [0, 1]},
        "v": {"cost": "abs(x / 9 - d)"},
    }
    return _file(folder, nodes, 5)


def _peers(problem):
    names = ("quantecon", "mdpsolver", "pymdptoolbox")
    return tuple(Peer(name, "markov_decisions.py", (name, problem)) for name in names)


CASES = [
    Case("inventory of up to 300", partial(inventory, 300), peers=_peers("inventory")),
    Case("replacement in 2,000 states", replacement, peers=_peers("replacement")),
    Case("pig breeding, 119 months", partial(pigs, 119), floors=3),
    Case("inspection of hidden wear, to 0.1%", inspection, floors=15),
]
COMMANDS = tuple("convert --to dot" if name == "convert" else name for name in EVERY)
HIDDEN = ("solve", "sensitivity", "report", "admissible", "minimax")
FAMILIES = [
    Family("periods, state seen: shelf", partial(inventory, doubt=True), 10, 20, COMMANDS),
    Family("periods, state hidden: quarters", bearing, 3, 6, HIDDEN),
]
REFUSALS = [
    Refusal("periods of a diagram", partial(pigs, 100_001)),
    Refusal(
        "states at the start of a period",
        partial(walk, states=0, steps=3, state="3 * previous.x + previous.step"),
    ),
    Refusal("periods of an endless diagram that bring new states", partial(walk, states=6000)),
    Refusal(
        "branches and values of states in the periods of a diagram that are not alike",
        partial(walk, states=2000, steps=2000, periods=40, cost="period * abs(x / 9 - d)"),
    ),
    Refusal(
        "states of a diagram that repeats, over all its periods",
        partial(walk, states=600, steps=20, periods=100_000),
    ),
    Refusal(
        "nodes of a diagram whose periods are written out",
        partial(pigs, 4001, recall="limited"),
    ),
    Refusal(
        "numbers in the transitions between a hidden state's beliefs",
        partial(walk, states=4000, steps=100, sees=[]),
    ),
    Refusal(
        "hidden first states of a diagram that repeats", partial(hidden, states=201), "minimax"
    ),
    Refusal(
        "steps of a simulated path, for 'measures' with 'periods'",
        partial(walk, states=3, discount=1e-4, measures={"spread": "sd(total)"}),
    ),
]
