"""Decision trees and Markov cohorts."""

import random
from functools import partial

from case import Case, Peer, sample, write


def bushy(folder, levels):
    """Decisions and chance in turn, ten branches each; no two leaves are alike."""
    rng = random.Random(0)
    lines = ["tree:"]

    def node(level, indent):
        chance = level % 2
        lines.append(f"{indent}{'chance' if chance else 'decision'}: level {level}")
        lines.append(f"{indent}{'outcomes' if chance else 'options'}:")
        for branch in range(10):
            own = "p: 0.1" if chance else f"cost: {rng.randrange(20)}"
            if level == levels - 1:
                lines.append(f"{indent}  b{branch}: {{{own}, payoff: {rng.uniform(0, 999):.3f}}}")
            else:
                lines.extend([f"{indent}  b{branch}:", f"{indent}    {own}"])
                node(level + 1, indent + "    ")

    node(0, "  ")
    return write(folder, "\n".join(lines))


def chain(folder, depth):
    lines = ["tree: {then: s0}", "subtrees:", f"  s{depth}: {{payoff: 0}}"]
    for at in range(depth):
        on = f"then: s{at + 1}"
        if at % 2:
            outcomes = f"{{on: {{p: 0.999, payoff: 1, {on}}}, out: {{p: rest}}}}"
            lines.append(f"  s{at}: {{chance: c{at}, outcomes: {outcomes}}}")
        else:
            lines.append(f"  s{at}: {{decision: d{at}, options: {{stop: {{}}, go: {{{on}}}}}}}")
    return write(folder, "\n".join(lines))


def lattice(folder, steps):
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


def cohort(folder, cycles=100):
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
  worsen: {{distribution: "beta(20, 80)"}}
  death: {{distribution: "beta(5, 995)"}}
  care: {{distribution: "gamma(25, 0.05)"}}
  quality: {{distribution: "beta(90, 10)"}}
  risk_a: {{distribution: "beta(70, 30)"}}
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


JSON = "solve --format json"
CASES = [
    Case(
        "tree of 100,000 leaves",
        partial(bushy, levels=5),
        JSON,
        peers=(Peer("yaml.load", "yaml_load.py", target=4),),
    ),
    Case("chain of 5,000 subtrees", partial(chain, depth=5000), JSON),
    Case(
        "10,000 draws of a cohort",
        cohort,
        "sensitivity --draws 10000 --format json",
        floors=10,
        peers=(Peer("numpy loop", "cohort_loop.py", ("10000",), target=10),),
    ),
    Case("wildcatter tree", sample("wildcatter-tree"), wide=True),
    Case("tree of 10,000 leaves", partial(bushy, levels=4), wide=True),
    Case("tree of 100,000 leaves, each format", partial(bushy, levels=5), wide=True),
    Case("lattice of 40 steps", partial(lattice, steps=40), JSON, wide=True),
    Case("lattice of 130 steps", partial(lattice, steps=130), JSON, wide=True),
    Case("continuous node", sample("offer"), wide=True),
    Case("HIV cohort", sample("hiv"), wide=True),
    Case("cohort of 1,000 cycles", partial(cohort, cycles=1000), wide=True),
    Case("cohort of 10,000 cycles", partial(cohort, cycles=10_000), wide=True),
]
