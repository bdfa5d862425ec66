"""An experiment of a table whose outcome has a distribution, such as `binomial(5, theta)`."""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.distributions.outcomes import NEGLECTED, OUTCOMES, Outcomes
from bayesdec_cli.model.distributions.parts import Vector
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.names import Names
from bayesdec_cli.read.distributions import read_distribution
from bayesdec_cli.read.nodes import Node
from bayesdec_cli.read.scope import Scope


def read_state_likelihood(
    node: Node, scope: Scope, state_values: Sequence[Values]
) -> tuple[Names, Outcomes]:
    """The outcomes that some state can give, and the likelihood that serves every state."""
    formula = read_distribution(node, scope)
    if not formula.discrete or issubclass(formula.family, Vector):
        hint = "list ranges of it as outcomes, or state a 'prior' over an unknown instead of states"
        message = f"a table's experiment needs one count as its outcome, unlike '{formula.text}'"
        raise ProblemError(message, node, hint)
    in_states = [formula.bind(values) for values in state_values]
    low = min(np.min(d.support[0]) for d in in_states)
    high = max(np.max(d.support[1]) for d in in_states)
    endless = bool(np.isinf(high))
    if endless:
        high = max(np.max(d.quantile(NEGLECTED, upper=True)) for d in in_states) + 1
    OUTCOMES.check(high - low + 1, node)
    names = list(formula.parts) or [str(x) for x in range(int(low), int(high) + 1)]
    if endless:
        names[-1] += " or more"
    return Names("outcome", names), Outcomes(formula, int(low), int(high), endless)
