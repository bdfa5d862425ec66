"""Correlation between uncertain numbers, as a Gaussian copula.

The normal score of a number x with the distribution function F is z = Phi^-1(F(x)). The scores of
correlated numbers are jointly normal, with the stated correlations and with 0 for any other pair.
Each number keeps its own distribution (Nelsen, 2006; Clemen and Reilly, 1999). The parts of a
multivariate normal are the case in which those distributions are normal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import simplified, term_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Limit, Place, ProblemError, listing
from bayesdec_cli.core.expression import (
    Call,
    Function,
    Number,
    Term,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.numerics.correlation_matrices import (
    SINGULAR,
    indefinite,
    nearest_correlation,
    regression,
)

CORRELATED = Limit("numbers that are correlated with each other", 300)

# A message names this many of the entries that the nearest matrix changes.
_MOST_SHOWN = 6
# It gives them to these decimals, with a least eigenvalue that survives six-digit covariances.
_DECIMALS, _CLEARLY_DEFINITE = 3, 1e-5


class Pair(NamedTuple):
    """The correlation `rho` of two names. It was written as a covariance if it has a `scale`."""

    first: str
    second: str
    rho: Number
    place: Place
    scale: Number | None = None


def connected(links: Iterable[Iterable[str]]) -> list[set[str]]:
    """The sets into which names fall, when those of each link are together."""
    set_of: dict[str, set[str]] = {}
    for link in links:
        largest, *others = sorted((set_of.setdefault(n, {n}) for n in link), key=len, reverse=True)
        for other in others:
            if other is not largest:
                largest |= other
                set_of |= dict.fromkeys(other, largest)
    return list({id(found): found for found in set_of.values()}.values())


class Copula(NamedTuple):
    """`names` that `pairs` join to each other, directly or not."""

    names: tuple[str, ...]
    pairs: tuple[Pair, ...]

    @property
    def needs(self) -> frozenset[str]:
        """The names in its correlations."""
        return names_of(*(pair.rho for pair in self.pairs))

    def matrix(self, values: Values) -> Array:
        """The correlations [..., name, name], which must be possible together."""
        CORRELATED.check(len(self.names), self.pairs[0].place)
        rhos = [evaluate(pair.rho, values) for pair in self.pairs]
        matrix = _filled(len(self.names), self._cells(), rhos)
        for pair, rho in zip(self.pairs, rhos, strict=True):
            if pair.scale is None and np.any(failed := np.abs(rho) > 1 + SINGULAR):
                found = f"{first_where(failed, rho):.7g}"
                case = failing_case(failed, names_of(pair.rho), values)
                message = f"a correlation must be from -1 to 1, not {found}{case}"
                raise ProblemError(message, pair.place)
        if (failed := indefinite(matrix)).any():
            raise self._impossible(matrix, failed, values)
        return matrix

    def regressions(self) -> list[list[Term]]:
        """For each name, its score given those before it: their slopes, and then its own sd."""
        found: list[list[Term]] = [[1.0]]
        for size in range(2, len(self.names) + 1):
            own = {
                cell: term_of(pair.rho)
                for cell, pair in zip(self._cells(), self.pairs, strict=True)
                if max(cell) < size
            }
            if all(isinstance(rho, float) for rho in own.values()):
                found.append(regression(_filled(size, [*own], [*own.values()])).tolist())
                continue
            parts = (_RegressionFigure(size, tuple(own), at) for at in range(size))
            calls = (Call(repr(part), tuple(own.values()), (), Function(part)) for part in parts)
            found.append([*map(simplified, calls)])
        return found

    def _cells(self) -> list[tuple[int, int]]:
        index = {name: at for at, name in enumerate(self.names)}
        return [(index[pair.first], index[pair.second]) for pair in self.pairs]

    def _impossible(self, matrices: Array, failed: Array, values: Values) -> ProblemError:
        matrix = matrices.reshape(-1, *matrices.shape[-2:])[np.argmax(failed)]
        nearest = _writable(nearest_correlation(matrix))
        written = {
            frozenset(cell): pair for cell, pair in zip(self._cells(), self.pairs, strict=True)
        }
        changes = np.triu(np.abs(nearest - matrix))
        ranked = np.argsort(-changes, axis=None, kind="stable")[: np.count_nonzero(changes)]
        entries = []
        for i, j in zip(*np.unravel_index(ranked[:_MOST_SHOWN], changes.shape), strict=True):
            pair = written.get(frozenset((int(i), int(j))))
            scale = first_where(failed, evaluate((pair and pair.scale) or 1.0, values))
            entries.append(f"[{self.names[i]}, {self.names[j]}, {nearest[i, j] * scale:.6g}]")
        covariances = all(pair.scale is not None for pair in self.pairs)
        message = (
            f"the {'covariances' if covariances else 'correlations'} of {listing(self.names)} "
            f"cannot hold together{failing_case(failed, self.needs, values)}: "
            "their matrix is not positive semi-definite"
        )
        hint = f"the nearest possible are {listing(entries)}"
        if len(ranked) > len(entries):
            hint += f", and {len(ranked) - len(entries)} smaller changes"
        if len(self.pairs) < len(self.names) * (len(self.names) - 1) // 2 and not covariances:
            hint += "; a pair that is not listed has a correlation of 0"
        return ProblemError(message, self.pairs[0].place, hint)


def copulas(pairs: Sequence[Pair], order: Iterable[str]) -> list[Copula]:
    """The groups that `pairs` make, each with its names in this `order`."""
    rank = {name: at for at, name in enumerate(order)}
    return [
        Copula(
            tuple(sorted(names, key=rank.__getitem__)),
            tuple(pair for pair in pairs if pair.first in names),
        )
        for names in connected(pair[:2] for pair in pairs)
    ]


@dataclass(frozen=True)
class _RegressionFigure:
    """One figure of `regression`, as a function of the correlations in these `cells`."""

    size: int
    cells: tuple[tuple[int, int], ...]
    at: int

    def __call__(self, *rhos: Value) -> Value:
        matrix = np.nan_to_num(_filled(self.size, self.cells, rhos), nan=2.0)
        return np.where(indefinite(matrix), np.nan, regression(matrix)[..., self.at])


def _filled(size: int, cells: Sequence[tuple[int, int]], rhos: Sequence[Value | Term]) -> Array:
    matrix = np.zeros((*np.broadcast_shapes(*{np.shape(rho) for rho in rhos}), size, size))
    for (i, j), rho in zip(cells, rhos, strict=True):
        matrix[..., i, j] = matrix[..., j, i] = rho
    return matrix + np.eye(size)


def _writable(nearest: Array) -> Array:
    """Rounded, and shrunk just enough that it is still possible when it is typed in."""
    identity = np.eye(len(nearest))
    for shrinking in np.arange(0, 1, 10.0**-_DECIMALS):
        rounded = np.round(nearest + shrinking * (identity - nearest), _DECIMALS)
        if np.linalg.eigvalsh(rounded)[0] > _CLEARLY_DEFINITE:
            break
    return np.asarray(rounded + 0.0)
