"""Where a problem's numbers jump as a continuous chance node's value passes a mark."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Call, Expression, Term
from bayesdec_cli.model.functions import OPERATORS
from bayesdec_cli.model.parameters import Parameters

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid
    from bayesdec_cli.model.distributions.base import Distribution

# Fewer points than this follow Gauss's rule or are coarse, and are better left as they are.
_FINE = 64


class Jumps:
    """The comparisons among `numbers` and the parameters, each as the gap between its sides."""

    def __init__(self, numbers: Iterable[object], parameters: Parameters) -> None:
        self._parameters = parameters
        numbers = [*numbers, *(parameter.value for parameter in parameters.declared.values())]
        terms = [number.term for number in numbers if isinstance(number, Expression)]
        gaps = dict.fromkeys(gap for term in terms for gap in _gaps(term))
        self._gaps = [Expression(gap, "") for gap in gaps]

    def met(self, name: str, grid: "Grid", distribution: "Distribution", values: Values) -> "Grid":
        """The grid of `name`, with the exact chance of each comparison that needs only `values`."""
        from bayesdec_cli.model.discretise import split_at

        points = grid.points.ravel()
        if not self._gaps or grid.discrete or not _FINE <= len(points) == len(grid.points):
            return grid
        if grid.p.shape[1:] != distribution.batch_shape and np.prod(distribution.batch_shape) > 1:
            return grid
        cuts: list[float] = []
        plain = {key: value for key, value in values.items() if not np.ndim(value)}
        for gap in self._gaps:
            if name in self._parameters.closure(gap.names):
                with suppress(ProblemError):
                    known = self._parameters.resolve({**plain, name: points})
                    cuts += _zeros(points, np.broadcast_to(gap(known), points.shape))
        return split_at(grid, distribution, cuts)


def _gaps(term: Term) -> Iterator[Call]:
    if isinstance(term, Call):
        if term.name in ("<", "<=", ">", ">="):
            yield Call("-", term.arguments, (), OPERATORS["-"])
        for argument in term.arguments:
            yield from _gaps(argument)


def _zeros(points: Array, gaps: Array) -> Sequence[float]:
    at = np.flatnonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
    share = gaps[at] / (gaps[at] - gaps[at + 1])
    return (points[at] + share * (points[at + 1] - points[at])).tolist()
