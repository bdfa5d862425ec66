"""Probabilistic sensitivity analysis of oil-uncertain.yaml, re-solving each draw in pyAgrum."""

import sys

import numpy as np
import pyagrum as gum

try:
    from pyagrum import influence_diagram as diagrams
except ImportError:
    diagrams = gum

diagram = diagrams.fastID(
    "state{oil|dry}->result{present|absent|none}<-*survey{yes|no}->$fee;"
    "survey->*act{drill|sell}<-result;act->$payoff<-state"
)
diagram.cpt("result")[{"survey": "no"}] = [[0, 0, 1]] * 2
diagram.cpt("result")[{"survey": "yes", "state": "oil"}] = [0.8, 0.2, 0]
diagram.cpt("result")[{"survey": "yes", "state": "dry"}] = [0.3, 0.7, 0]
diagram.utility("fee").fillWith([-90, 0])
for act, state, payoff in [("drill", "oil", 5000), ("drill", "dry", -2000), ("sell", "dry", 500)]:
    diagram.utility("payoff")[{"act": act, "state": state}] = payoff
diagram.utility("payoff")[{"act": "sell", "state": "oil"}] = 0

values = []
for p in np.random.default_rng(0).beta(6, 4, int(sys.argv[2])):
    diagram.cpt("state").fillWith([p, 1 - p])
    engine = diagrams.ShaferShenoyLIMIDInference(diagram)
    engine.makeInference()
    values.append(engine.MEU()["mean"])
print(-np.mean(values))
