"""Decision trees and Markov cohorts."""

import json
import random
from functools import partial

from case import EVERY, PROBLEMS, Case, Family, Peer, Refusal, sample, write

COMMANDS = tuple("convert --to dot" if name == "convert" else name for name in EVERY)


def bushy(leaves, folder):
    """Decisions and chance in turn, ten branches each; no two leaves are alike."""
    rng = random.Random(0)
    levels = len(str(leaves)) - 1
    lines = [
        "parameters:",
        '  fee: {range: [0, 40], distribution: "gamma(4, 0.2)"}',
        '  luck: {range: [0.05, 0.15], distribution: "uniform(0.05, 0.15)"}',
        "tree:",
    ]

    def node(level, indent):
        chance = level % 2
        lines.append(f"{indent}{'chance' if chance else 'decision'}: level {level}")
        lines.append(f"{indent}{'outcomes' if chance else 'options'}:")
        for branch in range(10):
            own = "p: 0.1" if chance else f"cost: {rng.randrange(20)}"
            if level < 3 and branch < 2:
                own = ("p: luck", "p: rest")[branch] if chance else "cost: fee"
            if level == levels - 1:
                lines.append(f"{indent}  b{branch}: {{{own}, payoff: {rng.uniform(0, 999):.3f}}}")
            else:
                lines.extend([f"{indent}  b{branch}:", f"{indent}    {own}"])
                node(level + 1, indent + "    ")

    node(0, "  ")
    return write(folder, "\n".join(lines))


def chain(depth, folder):
    lines = ["tree: {then: s0}", "subtrees:", f"  s{depth}: {{payoff: 0}}"]
    for at in range(depth):
        on = f"then: s{at + 1}"
        if at % 2:
            outcomes = f"{{on: {{p: 0.999, payoff: 1, {on}}}, out: {{p: rest}}}}"
            lines.append(f"  s{at}: {{chance: c{at}, outcomes: {outcomes}}}")
        else:
            lines.append(f"  s{at}: {{decision: d{at}, options: {{stop: {{}}, go: {{{on}}}}}}}")
    return write(folder, "\n".join(lines))


def lattice(steps, folder):
    """An American put, whose price moves by `with`."""
    lines = ["parameters: {price: 100, up: 1.02}", "tree: {then: s0}", "subtrees:"]
    for at in range(steps):
        moves = [
            f"{name}: {{p: 0.5, with: {{price: price {sign} up}}, then: s{at + 1}}}"
            for name, sign in (("up", "*"), ("down", "/"))
        ]
        hold = f"{{chance: move, outcomes: {{{', '.join(moves)}}}}}"
        options = f"{{exercise: {{payoff: 100 - price}}, hold: {hold}}}"
        lines.append(f"  s{at}: {{decision: day {at}, options: {options}}}")
    return write(folder, "\n".join([*lines, f"  s{steps}: {{payoff: 0}}"]))


def put(steps, folder):
    """The sample, whose one subtree recurs, with an uncertain volatility."""
    text = (PROBLEMS / "american-put.yaml").read_text().replace("steps: 30", f"steps: {steps}")
    text = text.partition("expect:")[0]
    return write(folder, text.replace("50%]}", '50%], distribution: "uniform(0.3, 0.5)"}'))


def machine(grades, folder):
    """Its states recur, so the horizon is endless."""
    text = (PROBLEMS / "machine-replacement.yaml").read_text().replace("15 *", f"75 / {grades} *")
    text = text.replace("wear < 5", f"wear < {grades}").partition("expect:")[0]
    return write(folder, text.replace("400]}", '400], distribution: "uniform(100, 200)"}'))


def runaway(moves, folder):
    """A recursion that is held back too late. Each of `moves` is one option's `with`."""
    options = {
        f"o{at}": {"when": "t < 1e9", "payoff": "x", "with": move, "then": "s"}
        for at, move in enumerate(moves)
    }
    subtrees = {"s": {"decision": "d", "options": options}}
    tree = {"with": {"t": 0, "x": 0}, "then": "s"}
    return write(folder, json.dumps({"subtrees": subtrees, "tree": tree}))


def cohort(cycles, folder):
    """Nine stages and death, whose risk grows with the cycle; peers/cohort_loop.py is the same."""
    states = [
        f"      s{at}: {{cost: care * {at + 1} + drug, effect: quality ^ {at}, to: {{s{at}: rest, "
        + (f"s{at + 1}: worsen * risk, " if at < 8 else "")
        + f"dead: dying * {at + 1}}}}}"
        for at in range(9)
    ]
    text = f"""
willingness_to_pay: 30000
parameters:
  worsen: {{range: [0.1, 0.3], distribution: "beta(20, 80)"}}
  death: {{distribution: "beta(5, 995)"}}
  care: {{range: [300, 700], distribution: "gamma(25, 0.05)"}}
  quality: {{distribution: "beta(90, 10)"}}
  risk_a: {{range: [0.6, 0.8], distribution: "beta(70, 30)"}}
  risk_b: {{distribution: "beta(50, 50)"}}
  dying: death * (1 + cycle / {cycles})
tree:
  decision: strategy
  options:
    usual: {{with: {{risk: 1, drug: 0}}, then: course}}
    a: {{with: {{risk: risk_a, drug: 2000}}, then: course}}
    b: {{with: {{risk: risk_b, drug: 4000}}, then: course}}
subtrees:
  course:
    markov: disease
    cycles: {cycles}
    discount: 3%
    states:
"""
    return write(folder, text + "\n".join([*states, "      dead: {}"]))


def offers(count, folder):
    """Offers come one by one, and each is taken or lost."""
    lines = [
        "parameters:",
        '  fee: {range: [0.5, 2], distribution: "gamma(9, 9)"}',
        '  fallback: {range: [60, 110], distribution: "normal(90, 8)"}',
        "tree: {then: s0}",
        "subtrees:",
        f"  s{count}: {{payoff: fallback}}",
    ]
    for at in range(count):
        options = f"{{take: {{payoff: offer}}, wait: {{cost: fee, then: s{at + 1}}}}}"
        draw = f'chance: "lognormal(4.6, {0.2 + at / count / 10})", name: offer'
        lines.append(f"  s{at}: {{{draw}, decision: d{at}, options: {options}}}")
    return write(folder, "\n".join(lines))


def draws(count, folder, **keys):
    """Continuous nodes, one inside another, that all meet in one amount."""
    tree = {"payoff": " + ".join(f"x{at}" for at in range(count))}
    for at in range(count):
        tree = {"chance": "normal(0, 1)", "name": f"x{at}", **keys, "then": tree}
    return write(folder, json.dumps({"tree": tree}))


def tunnel(states, folder):
    """A cohort that passes through all its `states`, for as many cycles as there may be."""
    chain = {f"s{at}": {"cost": 1, "to": f"s{(at + 1) % states}"} for at in range(states)}
    return write(folder, json.dumps({"tree": {"markov": "m", "cycles": 100_000, "states": chain}}))


def ranged_lattice(steps, folder):
    """`lattice`, whose policy changes many times as the size of a move does."""
    text = lattice(steps, folder).read_text()
    return write(folder, text.replace("up: 1.02", "up: {value: 1.02, range: [1.01, 1.2]}"))


CASES = [
    Case("a put of 500 steps", sample("american-put"), "solve --set steps=500", 4, 500),
    Case("a put of 2,000 steps", sample("american-put"), "solve --set steps=2000", 15, 500),
    Case("options of a 30-step lattice", partial(lattice, 30), "solve --table options", floors=10),
    Case("report on a 40-step lattice", partial(ranged_lattice, 40), "report", floors=50),
    Case(
        "tree of 100,000 leaves",
        partial(bushy, 100_000),
        peers=(Peer("yaml.load", "yaml_load.py", target=4),),
    ),
    Case(
        "10,000 draws of a cohort",
        partial(cohort, 100),
        "sensitivity --draws 10000",
        floors=10,
        peers=(Peer("numpy loop", "cohort_loop.py", ("10000",), target=10),),
    ),
]
HANDED_OVER = (
    "solve --format markdown",
    "solve --explain --fractions",
    "solve --plot policy.png --chart policy",
    "report -o book.xlsx",
)
FAMILIES = [
    Family("steps of a tree that recurs", put, 3, 10, COMMANDS),
    Family("states of an endless tree", machine, 5, 20, COMMANDS),
    Family("leaves of a tree", bushy, 100, 1_000, COMMANDS),
    Family("handing over: leaves of a tree", bushy, 100, 1_000, HANDED_OVER),
    Family("cycles of three cohorts", cohort, 20, 200, COMMANDS),
    Family("continuous offers in a row", offers, 1, 2, COMMANDS),
    Family("subtrees in a chain", chain, 10, 500, ("solve --format json",)),
    Family("steps of a lattice", lattice, 4, 25, ("solve --format json",)),
]
REFUSALS = [
    Refusal(
        "states, over all the nodes of a tree that recurs",
        partial(runaway, [{"t": "t + 1", "x": f"15 * x + {at}"} for at in range(15)]),
    ),
    Refusal(
        "states of a tree that recurs, where no name counts the steps",
        partial(runaway, [{"x": f"8 * x + {at}"} for at in range(8)]),
    ),
    Refusal(
        "steps that a tree that recurs takes to reach all its states",
        partial(runaway, [{"t": "t + 1"}]),
    ),
    Refusal("points for one distribution", partial(draws, 1, points=1_000_001)),
    Refusal("nodes that one table of a tree or a diagram depends on", partial(draws, 29)),
    Refusal("numbers in one table of a tree or a diagram", partial(draws, 3, points=342)),
    Refusal(
        "extra nodes from subtrees that are reached in different states", partial(lattice, 320)
    ),
    Refusal("cycles of a cohort", partial(cohort, 100_001)),
    Refusal("cycles times transitions of a cohort", partial(tunnel, 301)),
]
