"""The rules of a parametric problem that none of the others dominates."""

from bayesdec_cli.decide.frequentist.risk_set import RiskFunctions, risk_set
from bayesdec_cli.model.groups import Groups
from bayesdec_cli.model.parametric import Parametric


class Undominated(RiskFunctions):
    analysis = "admissible"


def admissible(problem: Parametric | Groups, limit: int | None) -> RiskFunctions:
    return risk_set(problem, limit, Undominated)
