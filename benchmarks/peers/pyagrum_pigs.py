"""Solve a diagram of plain nested tables with pyAgrum, under full recall."""

import itertools
import sys

import pyagrum as gum
import yaml

try:
    import pyagrum.influence_diagram as influence
except ImportError:
    influence = gum

with open(sys.argv[1], encoding="utf-8") as file:
    nodes = yaml.load(file, yaml.CSafeLoader)["diagram"]
states = {name: node.get("chance") or node.get("decision") for name, node in nodes.items()}

diagram = influence.InfluenceDiagram()
for name, node in nodes.items():
    variable = gum.LabelizedVariable(name, name, states[name] or 1)
    if "chance" in node:
        diagram.addChanceNode(variable)
    elif "decision" in node:
        diagram.addDecisionNode(variable)
    else:
        diagram.addUtilityNode(variable)
for name, node in nodes.items():
    given = node.get("given", [])
    for parent in given:
        diagram.addArc(parent, name)
    for key in node.keys() & {"p", "payoff", "cost"}:
        table = diagram.cpt(name) if key == "p" else diagram.utility(name)
        for joint in itertools.product(*[states[parent] for parent in given]):
            cell = node[key]
            for state in joint:
                cell = cell[state]
            table[dict(zip(given, joint, strict=True))] = -cell if key == "cost" else cell

inference = influence.ShaferShenoyLIMIDInference(diagram)
inference.addNoForgettingAssumption([name for name in nodes if "decision" in nodes[name]])
inference.makeInference()
print(inference.MEU()["mean"])
