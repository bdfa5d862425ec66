"""The `utility` of a table, a tree or a diagram."""

from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.utility import Utility
from bayesdec_cli.read.blocks import NUMBER, Block, Key, either, map_of
from bayesdec_cli.read.nodes import Node, Scalar
from bayesdec_cli.read.scope import Scope
from bayesdec_cli.read.shapes import mapping

UTILITY = Block(
    "utility",
    {
        "risk_tolerance": Key(NUMBER, "exponential utility; negative for a liking of risk"),
        "points": Key(map_of(NUMBER), "amount: utility, joined by straight lines"),
    },
)
UTILITY_KEY = Key(either(NUMBER, UTILITY.schema), "the utility of a path's total, x")


def read_utility(node: Node | None, scope: Scope) -> Utility | None:
    if node is None:
        return None
    if isinstance(node, Scalar):
        formula = scope.including("x").expression(node)
        if "x" not in formula.names:
            hint = "write an expression such as sqrt(x), or {risk_tolerance: 500}"
            raise ProblemError("the utility does not name x, the total amount", node, hint)
        return Utility(node, formula=formula)
    fields = UTILITY.read(node)
    if len(fields) != 1:
        raise ProblemError("a utility has either 'risk_tolerance' or 'points'", node)
    if "risk_tolerance" in fields:
        return Utility(node, risk_tolerance=scope.number(fields["risk_tolerance"]))
    points = mapping(fields["points"], "amount: utility for each point")
    if len(points.keys) < 2:
        raise ProblemError("a utility curve needs at least two points", points)
    pairs = zip(scope.numbers(points.keys), scope.numbers(points.values), strict=True)
    return Utility(node, points=tuple(pairs))
