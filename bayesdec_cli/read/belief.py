"""A quantity that is either known, or uncertain with a distribution."""

from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Number
from bayesdec_cli.read.distributions import read_distribution
from bayesdec_cli.read.nodes import Node, Scalar
from bayesdec_cli.read.scope import Scope


def read_belief(node: Node, scope: Scope, improper: bool = False) -> Formula | Number:
    try:
        return scope.number(node)
    except ProblemError:
        # Where it is neither, text without a call or a lone word was meant as a number.
        if isinstance(node, Scalar) and "(" not in node.text and not node.text.isalpha():
            raise
    return read_distribution(node, scope, improper)
