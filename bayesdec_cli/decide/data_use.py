"""Which rows of the data a result rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bayesdec_cli.decide.result import HIDDEN, Part
from bayesdec_cli.model.data import DataUse


@dataclass(kw_only=True)
class RowsUsed(Part):
    """`left_out` numbers the rows, from 1, that have a missing value.

    Where there are several samples, the counts are of them all.
    """

    view = "data_use"

    rows_used: int
    left_out_count: int
    left_out: list[int]
    data_remarks: list[str]
    uses: Sequence[DataUse] = field(metadata=HIDDEN)


def rows_used(uses: Sequence[DataUse], rows: int | None) -> RowsUsed:
    """`rows` cuts the list of those left out."""
    left_out = [row for use in uses for row in use.left_out.tolist()]
    return RowsUsed(
        rows_used=sum(use.used for use in uses),
        left_out_count=len(left_out),
        left_out=left_out[:rows],
        data_remarks=[remark for use in uses for remark in use.remarks],
        uses=uses,
    )
