"""A utility of the total amount, as the file gives it."""

from typing import NamedTuple

from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Expression, Number


class Utility(NamedTuple):
    """One of three forms. Amounts, and `x` in `formula`, are in the file's own sign."""

    place: Place
    risk_tolerance: Number | None = None
    formula: Expression | None = None
    points: tuple[tuple[Number, Number], ...] = ()
