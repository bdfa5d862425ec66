"""Influence diagrams: long memories, long chains, wide networks and continuous chance."""

import yaml
from case import PROBLEMS, Case, Peer, sample, write


def _file(nodes, **more):
    return lambda folder: write(
        folder, yaml.safe_dump({"diagram": nodes(), **more}, sort_keys=False)
    )


def pigs(months, **more):
    """The sample's pig, sold in the last of `months`."""

    def nodes():
        first = yaml.safe_load((PROBLEMS / "pig-breeding.yaml").read_text())["diagram"]
        found = {"health1": first["health1"]}
        for now in range(1, months):
            health, test, month = f"health{now}", f"test{now}", f"month{now}"
            found[test] = first["test1"] | {"given": [health]}
            found[month] = first["month1"] | {"given": [test]}
            found[f"vet{now}"] = first["vet1"] | {"given": [month]}
            found[f"health{now + 1}"] = first["health2"] | {"given": [health, month]}
        return found | {"sale": first["sale"] | {"given": [f"health{months}"]}}

    return _file(nodes, **more)


def machine(years):
    """A machine whose state is seen each year, and which may then be repaired."""

    def nodes():
        states = ["good", "worn", "broken"]
        wear = {"run": [[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0, 1]], "repair": [0.9, 0.1, 0]}
        found = {"state0": {"chance": states, "p": [0.8, 0.2, 0]}}
        for now in range(years):
            given = [f"year{now}", f"state{now}"]
            found[given[0]] = {"decision": ["run", "repair"], "given": given[1:]}
            found[f"gain{now}"] = {"given": given, "payoff": {"run": [10, 7, 0], "repair": -5}}
            found[f"state{now + 1}"] = {"chance": states, "given": given, "p": wear}
        return found

    return _file(nodes)


def markets(count):
    """One choice, and many markets that a hidden economy moves together."""

    def nodes():
        found = {
            "economy": {"chance": ["boom", "slump"], "p": [0.6, 0.4]},
            "enter": {"decision": ["wide", "narrow"]},
        }
        for at in range(count):
            demand = {"chance": ["high", "low"], "p": [[0.8, 0.2], [0.3, 0.7]]}
            found[f"demand{at}"] = demand | {"given": ["economy"]}
            payoff = [[10 + at % 7, -9], [4, -1]]
            found[f"sales{at}"] = {"given": ["enter", f"demand{at}"], "payoff": payoff}
        return found

    return _file(nodes)


PYAGRUM = Peer("pyAgrum", "pyagrum_pigs.py", target=10)

CASES = [
    Case("pig breeding, 12 months", pigs(12), peers=(PYAGRUM,), megabytes=670),
    Case("launch", sample("launch"), floors=4),
    Case("wildcatter diagram", sample("wildcatter-diagram"), wide=True),
    *[
        Case(f"pig breeding, limited, {n} months", pigs(n, recall="limited"), wide=True)
        for n in (4, 12, 40)
    ],
    *[Case(f"diagram, chain of {n:,}", machine(n), wide=True) for n in (10, 100, 1_000)],
    *[Case(f"diagram, {n:,} markets", markets(n), wide=True) for n in (10, 100, 1_000)],
]
