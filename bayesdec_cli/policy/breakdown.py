"""`breakdown`: each first option's mean amounts by part and by state, discounted and not.

The means are outcome channels (`model/parts.py`), which a fold-back carries beside its score. So
each option has them under the same later choices as its value.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.parts import BY_STATE, UNDISCOUNTED, is_discounted, is_part
from bayesdec_cli.model.result import OPTIONAL, Part

# Stands for the option where no decision comes first.
OVERALL = "overall"

# By kind of amount and then by part, with more of the same under `by_state` and `undiscounted`.
Itemised: TypeAlias = dict[str, Any]


@dataclass
class Breakdown(Part):
    """By first option. A total that has no end is None. Averages come with standard errors."""

    breakdown: dict[str, Itemised]
    breakdown_error: dict[str, Itemised] | None = field(default=None, metadata=OPTIONAL)


def breakdown_of(
    options: Sequence[str], means: Mapping[str, Array], errors: Mapping[str, Array] | None = None
) -> Breakdown:
    """From the outcome channels of one case, each [option] or [option, 1]."""
    names = [option or OVERALL for option in options or [""]]
    return Breakdown(_nested(names, means), _nested(names, errors) if errors else None)


def _nested(options: Sequence[str], channels: Mapping[str, Array]) -> dict[str, Itemised]:
    parts = {name: x for name, x in channels.items() if is_part(name)}
    twins = {UNDISCOUNTED + name: x for name, x in parts.items() if is_discounted(name)}
    found: dict[str, Itemised] = {option: {} for option in options}
    for channel, values in (parts | twins | parts).items():
        *path, name = _path(channel)
        column = np.broadcast_to(np.ravel(values), len(options)).tolist()
        for level, value in zip(found.values(), column, strict=True):
            for key in path:
                level = level.setdefault(key, {})
            level[name] = value + 0.0 if math.isfinite(value) else None
    return found


def _path(channel: str) -> list[str]:
    """Its keys in the JSON. The last is the user's, and may hold dots."""
    for prefix in (UNDISCOUNTED, BY_STATE):
        if channel.startswith(prefix):
            return [prefix[:-1], *_path(channel.removeprefix(prefix))]
    return channel.split(".", 1)
