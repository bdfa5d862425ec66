"""The distribution of a chance node, for one-way sensitivity analysis between percentiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bayesdec_cli.core.arrays import Array


class ChanceNode(NamedTuple):
    """A discrete node has `outcomes`, and a node with a distribution has a `quantile` function.

    A node that cannot be varied has neither, and `reason` says why. `p` holds the probabilities of
    the outcomes where they are known. `whole` says that the distribution takes only integers.
    """

    name: str
    outcomes: Sequence[str] = ()
    p: Array | None = None
    quantile: Callable[[Array], Array] | None = None
    whole: bool = False
    reason: str | None = None


# The `reason` for a node whose distribution depends on the policy.
AFFECTED = "a decision affects it"
