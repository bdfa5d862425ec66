"""What a kind tells of a chance node, so that it can be swung from one percentile to another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bayesdec_cli.core.arrays import Array


class ChanceNode(NamedTuple):
    """A node with `outcomes`, or with a `quantile` function; or with neither, for a `reason`.

    `p` are the outcomes' probabilities, where the kind has them at hand. A node with a distribution
    may take only `whole` values.
    """

    name: str
    outcomes: Sequence[str] = ()
    p: Array | None = None
    quantile: Callable[[Array], Array] | None = None
    whole: bool = False
    reason: str | None = None


AFFECTED = "a decision affects it"
