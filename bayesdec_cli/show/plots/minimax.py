"""The minimax mixture, in the pictures of the risk set."""

import numpy as np

from bayesdec_cli.decide.table.minimax import Minimax
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.plots.rule_list import Picture


def charts(part: Minimax, result: Minimax) -> list[Chart]:
    weights = np.array([share.weight for share in part.shares])
    role = "the rule" if len(weights) == 1 else "rule of the mixture"
    picture = Picture(part.space, part.risks, weights > 0, role)
    regret = part.criterion == "regret"
    prior = None if regret else np.array([*part.least_favorable_prior.values()])
    picture.minimax = weights @ part.risks, prior
    picture.minimax_name = "pure " * part.pure + "minimax" + " regret" * regret
    return picture.charts()
