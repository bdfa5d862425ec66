"""Control variates: taking out of the losses the noise of the parameters that stay unknown.

A parameter's departure from its mean averages to 0 whatever is learnt of independent ones. So any
multiple of it may be taken from a loss, and least squares finds the multiple that helps most.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.averaged.sampler import JointSampler
from bayesdec_cli.model.arrays import Array

_FITTED = 2**14
_DRAWS_A_SLOPE = 50


class Controls(NamedTuple):
    """`residuals` [option, draw] are the losses less each of `slopes` times its departure."""

    residuals: Array
    slopes: dict[str, Array]
    means: dict[str, float]
    drawn: dict[str, Array]
    rows: list[list[str]]

    def adjusted(self, learnt: Sequence[str]) -> Array:
        """Losses with the same means as the true ones, for any values of the `learnt`."""
        losses = self.residuals
        for row in self.rows:
            for name in row if set(row) & set(learnt) else ():
                losses = losses + self.slopes[name] * (self.drawn[name] - self.means[name])
        return losses


def controls_for(sampler: JointSampler, drawn: dict[str, Array], losses: Array) -> Controls | None:
    """None where some distribution depends on another's draw, or has no variance."""
    if (marginals := sampler.marginals()) is None:
        return None
    means, sds = ({name: marginals[name][at] for name in drawn} for at in (0, 1))
    count = min(losses.shape[1], _FITTED)
    if not np.isfinite([*sds.values()]).all() or count < _DRAWS_A_SLOPE * len(drawn):
        return None
    scales = np.array([sd or 1.0 for sd in sds.values()])[:, None]
    design = np.array([x[:count] - x[:count].mean() for x in drawn.values()]) / scales
    inverse = np.linalg.pinv(design @ design.T, 1e-10, hermitian=True)
    fitted = inverse @ (design @ losses[:, :count].T) / scales
    slopes = dict(zip(drawn, fitted[..., None], strict=True))
    residuals = losses.copy()
    for name, x in drawn.items():
        residuals -= slopes[name] * (x - means[name])
    return Controls(residuals, slopes, means, drawn, list(sampler.wholes.values()))
