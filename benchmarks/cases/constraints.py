"""Constraints: bounds on a table's risks, a portfolio's budget, and a tree's chance of a loss."""

import runpy
from functools import partial

import numpy as np
import yaml
from case import HERE, Case, Family, Peer, Refusal, write

random_table = runpy.run_path(str(HERE / "cases" / "rules.py"))["random_table"]


def bounded_table(states, outcomes, actions, folder):
    """The five worst risks of the Bayes rule are each to fall by a tenth, or a fiftieth if all."""
    text = random_table(states, outcomes, actions, folder).read_text(encoding="utf-8")
    table = yaml.load(text, yaml.CSafeLoader)
    loss = np.array(list(table["loss"].values()))
    likelihood = np.array(list(table["experiments"]["test"]["likelihood"].values()))
    risk = (likelihood * loss[(loss @ likelihood).argmin(axis=0)].T).sum(axis=1)
    limit = risk.max() * (0.9 if states > 5 else 0.98)
    worst = np.argsort(-risk)[:5]
    limits = np.minimum(limit, 0.9 * risk[worst]) if states > 5 else [limit] * 5
    bounds = [f"  - risk(s{at}) <= {x:.4f}" for at, x in zip(worst, limits, strict=True)]
    lines = [f"prior: {[1 / states] * states}", "subject_to:", *bounds]
    return write(folder, text + "\n".join(lines) + "\n")


def portfolio(projects, folder, price="1"):
    rng = np.random.default_rng(0)
    costs, chances = rng.integers(5, 30, projects), rng.uniform(0.3, 0.9, projects).round(2)
    gains = (costs / chances * rng.uniform(1.2, 2.2, projects)).round()
    budget = int(costs.sum() * 0.4)
    lines = [
        f"parameters:\n  budget: {{value: {budget}, range: [{budget - 9}, {budget + 9}]}}",
        f"  price: {price}",
        "diagram:",
    ]
    for at, (cost, p, gain) in enumerate(zip(costs, chances, gains, strict=True)):
        lines += [
            f"  f{at}: {{decision: [0, 1]}}",
            f"  s{at}: {{chance: [0, 1], p: [rest, {p}]}}",
            f"  v{at}: {{payoff: f{at} * ({gain} * price * s{at} - {cost})}}",
        ]
    spent = " + ".join(f"{cost} * f{at}" for at, cost in enumerate(costs))
    return write(folder, "\n".join([*lines, "subject_to:", f"  - {spent} <= budget"]))


def bets(rounds, folder):
    """Stakes of 0 to 2 in each round, with a cap on the chance of ending behind."""
    lines = ["subject_to: [probability(total < 0) <= 5%]", "tree: {then: r0}", "subtrees:"]
    for at in range(rounds):
        then = f", then: r{at + 1}" * (at + 1 < rounds)
        lines += [f"  r{at}:", "    decision: stake", "    options:"]
        for stake in range(3):
            outcomes = (
                f"win: {{p: 0.6, payoff: {stake}{then}}}, lose: {{p: 0.4, payoff: {-stake}{then}}}"
            )
            lines.append(f"      bet {stake}: {{chance: toss, outcomes: {{{outcomes}}}}}")
    return write(folder, "\n".join(lines) + "\n")


def wide(options, seen, folder):
    """A decision that sees two nodes, under a constraint on paths that names them all."""
    lines = [
        "recall: limited\ndiagram:",
        f"  a: {{chance: 1..{seen}}}\n  b: {{chance: 1..{seen}}}",
        f"  d: {{decision: 1..{options}, given: [a, b]}}\n  v: {{payoff: d}}",
        "subject_to: [d <= a + b]",
    ]
    return write(folder, "\n".join(lines) + "\n")


LISTED = Peer("scipy, all rules", "constrained_listed.py", target=30)

CASES = [
    Case("five bounds on risks (50, 1000, 10)", partial(bounded_table, 50, 1000, 10), floors=15),
    Case("five bounds on risks (5, 10, 4)", partial(bounded_table, 5, 10, 4), peers=(LISTED,)),
    Case("25 projects under a budget", partial(portfolio, 25), floors=5),
    Case("30 bets with a cap on the chance of a loss", partial(bets, 30)),
]

FAMILIES = [
    Family("constraints: projects", portfolio, 5, 25, ("solve", "check", "convert")),
    Family(
        "constraints: projects at an uncertain price",
        partial(portfolio, price="{distribution: 'uniform(0.9, 1.1)'}"),
        3,
        5,
        ("solve", "sensitivity", "sensitivity --draws 1000", "report"),
    ),
    Family("constraints: rounds of a tree", bets, 3, 10, ("solve",)),
]

REFUSALS = [
    Refusal("states of paths held at once for 'measures' or 'subject_to'", partial(wide, 50, 300)),
    Refusal(
        "options at the decisions of all histories, under 'subject_to'", partial(wide, 23, 300)
    ),
]
