"""The section of a result that says how closely points stood for continuous nodes.

It is apart from the integration, so that showing a finite problem imports none of that.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from bayesdec_cli.model.result import HIDDEN, Part

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh


class Discretisation(TypedDict):
    points: int
    error: float | None
    settled: bool


@dataclass
class Accuracy(Part):
    """`error` is None where more points change nothing: each node is discrete or sets its own.

    Each formula in `unmet` has a condition that was the same at every point.
    """

    discretisation: Discretisation
    mesh: "Mesh" = field(metadata=HIDDEN)
    unmet: list[str] = field(metadata=HIDDEN)


@dataclass
class Quantised(Part):
    """The same for a table whose continuous readings are each cut into `points` ranges."""

    discretisation: Discretisation
