"""Risk sets, admissible rules and minimax, on random tables of (states, outcomes, actions)."""

from functools import partial
from math import log10

import numpy as np
from case import Case, Family, Peer, Refusal, write


def random_table(states, outcomes, actions, folder):
    rng = np.random.default_rng(0)
    losses = rng.uniform(0, 100, (actions, states))
    # With equal totals no action dominates another, which would make the work too easy.
    losses = (losses * 50 / losses.mean(axis=1, keepdims=True)).round(3)
    likelihood = rng.dirichlet(np.ones(outcomes), states)
    lines = [
        f"states: [{', '.join(f's{at}' for at in range(states))}]",
        f"actions: [{', '.join(f'a{at}' for at in range(actions))}]",
        "loss:",
        *[f"  a{at}: {row}" for at, row in enumerate(losses.tolist())],
        "experiments:\n  test:\n    required: true",
        f"    outcomes: [{', '.join(f'x{at}' for at in range(outcomes))}]",
        "    likelihood:",
        *[f"      s{at}: {row}" for at, row in enumerate(likelihood.tolist())],
    ]
    return write(folder, "\n".join(lines) + "\n")


def case(command, *size, **targets):
    return Case(
        f"{command.split(' --format')[0]} {size}", partial(random_table, *size), command, **targets
    )


PEERS = (
    Peer("scipy, all rules", "minimax_listed.py", ("scipy",), target=15),
    Peer("Nashpy, all rules", "minimax_listed.py", ("nashpy",), target=15),
)

CASES = [
    case("minimax --format json", 5, 10, 4, peers=PEERS),
    case("minimax --format json", 50, 1000, 10, floors=8),
    case("admissible --format json", 4, 20, 3, floors=6),
    case("admissible --format json", 3, 100, 3, floors=15),
    case("risk-set --format csv", 5, 10, 4, floors=30, megabytes=300),
]

FAMILIES = [
    Family(
        "table: rules, with 4 states and 10 actions",
        lambda rules, folder: random_table(4, round(log10(rules)), 10, folder),
        100,
        100_000,
        ("risk-set",),
    ),
    Family(
        "table: outcomes, with 3 states and 3 actions",
        lambda outcomes, folder: random_table(3, outcomes, 3, folder),
        5,
        30,
        ("admissible", "minimax --pure"),
    ),
    Family(
        "table: states, with 8 outcomes and 3 actions",
        lambda states, folder: random_table(states, 8, 3, folder),
        2,
        5,
        ("admissible",),
    ),
    Family(
        "table: states, with 100 outcomes and 10 actions",
        lambda states, folder: random_table(states, 100, 10, folder),
        5,
        50,
        ("minimax",),
    ),
]

REFUSALS = [
    Refusal("rules to list", partial(random_table, 2, 23, 2), "risk-set"),
]
