"""What studies are worth, and the tables of a cost-effectiveness analysis."""

from functools import partial
from pathlib import Path

import yaml
from case import Case, Family, Refusal, sample, write


def trial(sizes: int, results: int, folder: Path, step: int = 10) -> Path:
    """Two treatments, and a trial that observes the chances of `results` kinds of patient."""
    chances = [f"p{at}" for at in range(results)]
    gain = f"({' + '.join(chances)}) / {results}"
    problem = {
        "willingness_to_pay": 20_000,
        "population": 5_000,
        "parameters": {p: {"distribution": "beta(6, 4)", "range": [0.3, 0.9]} for p in chances},
        "tree": {
            "decision": "treatment",
            "options": {"old": {"effect": 0.5}, "new": {"cost": 1_900, "effect": gain}},
        },
        "studies": {
            "trial": {
                "n": [step * size for size in range(1, sizes + 1)],
                "cost": "1000 * n",
                "observe": [f"binomial(n, {p})" for p in chances],
            }
        },
    }
    return write(folder, yaml.safe_dump(problem, sort_keys=False))


CASES = [
    Case(
        "10,000 draws on chemotherapy, with EVPPI and four sizes of trial",
        sample("chemotherapy"),
        "sensitivity --draws 10000",
        floors=6,
    ),
]

PRICED = ("sensitivity --draws 10000", "report")
FAMILIES = [
    Family("sizes of a study", lambda sizes, folder: trial(sizes, 2, folder), 2, 20, PRICED),
    Family("results that a study observes", partial(trial, 4), 1, 3, PRICED),
]

REFUSALS = [
    Refusal("values of --wtp", partial(trial, 1, 1), f"sensitivity --draws 9 --wtp 1{',1' * 1000}"),
    Refusal("sizes listed for a study", partial(trial, 201, 1)),
    Refusal(
        "subjects in a study", partial(trial, 1, 1, step=10**9 + 1), "sensitivity --draws 10000"
    ),
    Refusal("results that a study observes", partial(trial, 1, 33)),
]
