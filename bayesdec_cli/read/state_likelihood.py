"""An experiment of a table whose outcome has a distribution, such as `binomial(5, theta)`."""

from collections.abc import Sequence

from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.distributions.outcomes import Outcomes, outcomes_of
from bayesdec_cli.model.distributions.parts import Vector
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.read.distributions import read_distribution
from bayesdec_cli.read.nodes import Node
from bayesdec_cli.read.scope import Scope


def read_state_likelihood(node: Node, scope: Scope, state_values: Sequence[Values]) -> Outcomes:
    """The likelihood that serves every state, over the outcomes that some state can give."""
    formula = read_distribution(node, scope)
    if not formula.discrete or issubclass(formula.family, Vector):
        hint = "list ranges of it as outcomes, or state a 'prior' over an unknown instead of states"
        message = f"a table's experiment needs one count as its outcome, unlike '{formula.text}'"
        raise ProblemError(message, node, hint)
    return outcomes_of(formula, state_values)
