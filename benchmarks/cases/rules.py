"""Risk sets, admissible rules and minimax, on random tables of (states, outcomes, actions)."""

import numpy as np
from case import Case, Peer, sample, write


def random_table(states, outcomes, actions):
    def make(folder):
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

    return make


def case(command, *size, **targets):
    return Case(f"{command.split(' --format')[0]} {size}", random_table(*size), command, **targets)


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
    *[
        Case(f"{command} on oil", sample("oil"), command, wide=True)
        for command in ("risk-set", "admissible", "minimax")
    ],
    Case("admissible on screening", sample("screening"), "admissible", wide=True),
    case("risk-set", 3, 8, 3, wide=True),
    case("risk-set", 3, 10, 3, wide=True),
    case("admissible", 3, 30, 3, wide=True),
    case("admissible", 2, 1000, 3, wide=True),
    case("admissible", 10, 5, 3, wide=True),
    case("admissible", 12, 10, 3, wide=True),
    case("risk-set --format csv", 10, 10, 4, wide=True),
    case("risk-set --limit 20", 50, 1000, 10, wide=True),
    case("minimax", 20, 1000, 10, wide=True),
    case("minimax", 20, 10_000, 10, wide=True),
    case("minimax --pure", 5, 30, 4, wide=True),
]
