"""A study that could be run before deciding: its sizes, its cost, and the data that it gives."""

from typing import TYPE_CHECKING, NamedTuple

from bayesdec_cli.core.errors import Place
from bayesdec_cli.core.expression import Number

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula

# The name of the size, in a study's cost and data.
SIZE = "n"


class Study(NamedTuple):
    """Its `sizes` are to be priced, unless the one of them is the largest of a `search`.

    Each of `observe` is the distribution of one result, given the parameters and the size. Given
    those, the results are independent.
    """

    place: Place
    sizes: tuple[Number, ...]
    search: bool
    cost: Number
    observe: tuple["Formula", ...]
    description: str | None

    @property
    def named(self) -> frozenset[str]:
        """The parameters on which its results depend."""
        return frozenset(name for formula in self.observe for name in formula.names) - {SIZE}
