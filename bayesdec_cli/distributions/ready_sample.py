"""A column of a ready sample: one parameter's value in each draw that another program made."""

from functools import cached_property

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Place
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.distributions.formula import Formula


class SampleColumn(Formula):
    """Its distribution is that of its `rows`. All columns are drawn together, by row."""

    def __init__(self, rows: Array, place: Place) -> None:
        super().__init__(Atoms, {}, f"a ready sample of {len(rows):,}", place)
        self.rows = rows

    @cached_property
    def _marginal(self) -> Atoms:
        return Atoms(self.rows)

    def unchecked(self, values: Values) -> Distribution:
        return self._marginal

    def bind(self, values: Values) -> Distribution:
        return self._marginal
