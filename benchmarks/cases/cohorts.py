"""Health-economic cohorts: time in state, rates, survival curves and an endless horizon."""

import json
from functools import partial

from case import EVERY, Case, Family, Refusal, sample, write

COMMANDS = tuple("convert --to dot" if name == "convert" else name for name in EVERY)


def two_drugs(states, folder, **keys):
    """A drug that multiplies some `risk` by an uncertain `ratio`, in monthly cycles."""
    problem = {
        "willingness_to_pay": 30_000,
        "parameters": {"ratio": {"distribution": "beta(14, 6)", "range": [0.5, 0.9]}},
        "subtrees": {
            "course": {"markov": "m", "cycle_length": "1/12", "discount": "3%", "states": states}
            | keys
        },
        "tree": {
            "decision": "drug",
            "options": {
                "old": {"with": {"risk": 1}, "then": "course"},
                "new": {"cost": {"drug": 9_000}, "with": {"risk": "ratio"}, "then": "course"},
            },
        },
    }
    return write(folder, json.dumps(problem))


def by_stay(cycles, folder):
    """The risk of death falls with every month since a stroke, so that no two stays are alike."""
    stroke = {"p": "0.01 * risk", "cost": {"hospital": 9_000}, "to": {"after": 0.8, "dead": 0.2}}
    states = {
        "well": {"effect": 0.9, "to": {"stroke": stroke, "well": "rest"}},
        "after": {"effect": 0.6, "to": {"dead": "0.005 + 0.05 / stay", "after": "rest"}},
        "dead": {},
    }
    return two_drugs(states, folder, cycles=cycles)


def by_rates(years, folder):
    """Endless, for people who live about so many years."""
    states = {
        "well": {"effect": 0.9, "to": {"ill": {"rate": f"2 * risk / {years}", "cost": 4_000}}},
        "ill": {"effect": 0.5, "to": {"well": {"rate": 1}, "dead": {"rate": 1}}},
        "dead": {},
    }
    return two_drugs(states, folder, cycles="endless")


def by_curves(cycles, folder):
    states = {
        "stable": {"effect": 0.8, "share": "survival(weibull(1.2, 2), time) ^ risk"},
        "progressed": {"effect": 0.5, "share": "rest"},
        "dead": {"share": "1 - survival(weibull(1.2, 4), time) ^ risk"},
    }
    return two_drugs(states, folder, cycles=cycles)


CASES = [
    Case("hip, 10,000 draws with EVPPI", sample("hip"), "sensitivity --draws 10000", floors=3.5),
    Case("hip, averaged", sample("hip"), floors=5),
    Case(
        "Sick-Sicker with time in state, 10,000 draws with EVPPI",
        sample("sick-sicker"),
        "sensitivity --draws 10000",
        floors=30,
        megabytes=500,
    ),
]
FAMILIES = [
    Family("cycles of a cohort with time in state", by_stay, 12, 60, COMMANDS),
    Family("years of life in an endless cohort with rates", by_rates, 1, 3, COMMANDS),
    Family("cycles of a partitioned survival model", by_curves, 24, 240, COMMANDS),
]
REFUSALS = [
    Refusal("cycles times lengths of stay times moves of a cohort", partial(by_stay, 15_812)),
]
