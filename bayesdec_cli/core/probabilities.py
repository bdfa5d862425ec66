"""A row of probabilities, checked wherever it is evaluated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, stack
from bayesdec_cli.core.errors import Place, ProblemError, note
from bayesdec_cli.core.expression import Number, evaluate, failing_case, first_where, names_of

# A total within `ROUNDED` of one was rounded by its author; within `NOISE`, by the computer.
ROUNDED = 1e-3 * (1 + 1e-9)
NOISE = 1e-12
# A total further from one than this is rescaled, and the user is told.
_RESCALED = 1e-9


class ProbabilityRow(NamedTuple):
    """`cells` by outcome, with None for `rest`. `what` names the row in messages."""

    what: str
    outcomes: Sequence[str]
    cells: Sequence[Number | None]
    place: Place | None = None
    cell_places: Sequence[Place] = ()

    def bind(self, values: Values) -> Array:
        """The probabilities as [outcome, batch]; more axes follow those of `values`."""
        if (plain := self.plain()) is not None:
            return np.array(plain)[:, None]
        p = stack([0.0 if cell is None else evaluate(cell, values) for cell in self.cells])
        if p.min() < -NOISE or p.max() > 1 + NOISE:
            raise self._outside(p, values)
        total = p.sum(axis=0)
        if None in self.cells:
            rest = 1 - total
            # Otherwise 1 - (0.7 + 0.2 + 0.1) would make an impossible outcome possible.
            rest *= rest > len(p) * np.finfo(float).eps
            p[self.cells.index(None)] = rest
            total += rest
        gap = np.abs(total - 1)
        if gap.max() > ROUNDED:
            failed = gap > ROUNDED
            found = first_where(failed, total)
            case = failing_case(failed, names_of(*self.cells), values)
            hint = "write 'rest' for one of them to make them add up"
            if None in self.cells:
                hint = "'rest' would have to be negative"
            message = f"{self.what} adds up to {found:.7g}, not 1{case}"
            raise ProblemError(message, self.place, hint, cases=failed)
        if gap.max() > _RESCALED:
            state = f"adds up to {total.item():.10g}" if total.size == 1 else "is not exactly 1"
            # A draw that only just leaves nothing for 'rest' is no slip of the author's.
            if total.size == 1 or None not in self.cells:
                note(f"{self.what} {state}; taken as rounded, and rescaled", self.place)
            p /= total
        return np.maximum(p, 0, out=p)

    def plain(self) -> list[float] | None:
        """Constants that plainly add up, as most rows are, need none of the work on arrays."""
        plain = [cell for cell in self.cells if type(cell) is float and 0 <= cell <= 1]
        left = 1 - math.fsum(plain)
        if len(plain) == len(self.cells):
            return plain if abs(left) < NOISE else None
        if len(plain) + 1 == len(self.cells) and left > NOISE and None in self.cells:
            plain.insert(self.cells.index(None), left)
            return plain
        return None

    def _outside(self, p: Array, values: Values) -> ProblemError:
        failed = (p < -NOISE) | (p > 1 + NOISE)
        at = int(np.argmax(failed.reshape(len(p), -1).any(axis=1)))
        found = first_where(failed[at], p[at])
        case = failing_case(failed[at], names_of(self.cells[at]), values)
        in_per_cent = not case and abs(p.sum() - 100) < 1
        return ProblemError(
            f"probability of '{self.outcomes[at]}' in {self.what} is {found:.7g}{case}, "
            "outside [0, 1]",
            self.cell_places[at] if self.cell_places else self.place,
            f"for per cent, write {found:g}%" if in_per_cent else None,
            cases=failed,
        )
