"""Each rule's risk against the true value."""

from functools import partial

from bayesdec_cli.decide.frequentist.risk_set import RiskFunctions
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.pages.risk_functions import what_is_risked
from bayesdec_cli.show.plots.sampling import curves


def charts(part: RiskFunctions, result: RiskFunctions) -> list[Chart]:
    lines = {
        rule.name + " (dominated)" * (not rule.admissible): list(rule.risk.values())
        for rule in part.rules
    }
    draw = partial(curves, part.at, lines, part.unknown, what_is_risked(part))
    return [Chart("risk", "The risk of each rule", draw)]
