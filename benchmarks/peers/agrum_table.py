"""A table whose one experiment may be run several times, as a pyAgrum influence diagram."""

import sys

import numpy as np
import pyagrum as gum
import pyagrum.influence_diagram as diagrams
import yaml

with open(sys.argv[1], encoding="utf-8") as file:
    table = yaml.load(file, yaml.CSafeLoader)
states, actions = table["states"], table["actions"]
(experiment,) = table["experiments"].values()


def by_state(row: list | dict) -> list:
    return row if isinstance(row, list) else [row[state] for state in states]


firsts = [next(iter(row.values())) for row in by_state(experiment["likelihood"])]
diagram = diagrams.InfluenceDiagram()
diagram.addChanceNode(gum.RangeVariable("state", "", 0, len(states) - 1))
diagram.cpt("state").fillWith(by_state(table["prior"]))
decisions: list[str] = []
for use in range(int(sys.argv[2])):
    run, result, fee = f"run{use}", f"result{use}", f"fee{use}"
    diagram.addDecisionNode(gum.RangeVariable(run, "", 0, 1))
    diagram.addChanceNode(gum.RangeVariable(result, "", 0, 2))
    diagram.addUtilityNode(gum.RangeVariable(fee, "", 0, 0))
    for arc in [("state", result), (run, result), (run, fee)]:
        diagram.addArc(*arc)
    if use:
        diagram.addArc(f"result{use - 1}", run)
    for state, first in enumerate(firsts):
        diagram.cpt(result)[{"state": state, run: 0}] = [0, 0, 1]
        diagram.cpt(result)[{"state": state, run: 1}] = [first, 1 - first, 0]
    diagram.utility(fee).fillWith([0, -experiment["cost"]])
    decisions.append(run)
diagram.addDecisionNode(gum.RangeVariable("act", "", 0, len(actions) - 1))
diagram.addUtilityNode(gum.RangeVariable("gain", "", 0, 0))
for arc in [(result, "act"), ("state", "gain"), ("act", "gain")]:
    diagram.addArc(*arc)
losses = np.array([by_state(table["loss"][action]) for action in actions], dtype=float)
diagram.utility("gain").fillWith((-losses).ravel().tolist())
inference = diagrams.ShaferShenoyLIMIDInference(diagram)
inference.addNoForgettingAssumption([*decisions, "act"])
inference.makeInference()
print(-inference.MEU()["mean"])
