"""Taking batches of cases, and their fold-backs, apart and together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.model.arrays import Array, Values


def even_parts(count: int, most: int) -> list[slice]:
    parts = -(-count // most)
    return [slice(count * at // parts, count * (at + 1) // parts) for at in range(parts)]


def cases(values: Values, which: slice | Array) -> Values:
    return {
        name: value[which] if isinstance(value, np.ndarray) else value
        for name, value in values.items()
    }


def taken(folded: Folded, which: slice | Array) -> Folded:
    """The fold-back of some of its cases."""
    return _each([folded], lambda arrays: arrays[0][..., which])


def joined(folds: Sequence[Folded]) -> Folded:
    return filled(folds, sum(len(folded.choice) for folded in folds))


def filled(folds: Iterable[Folded], count: int) -> Folded:
    """One fold-back of `count` cases in all, without holding the parts beside the whole."""
    whole, at = None, 0
    for folded in folds:
        if len(folded.choice) == count:
            return folded
        whole = whole or _each([folded], lambda a: np.empty((*a[0].shape[:-1], count), a[0].dtype))
        part = slice(at, at := at + len(folded.choice))
        _each([taken(whole, part), folded], lambda pair: np.copyto(*pair))
    assert whole is not None
    return whole


def _each(folds: Sequence[Folded], combine: Callable[[Any], Array | None]) -> Folded:
    """One fold-back from several, array by array."""

    def field(found: Sequence[Any]) -> Any:
        if isinstance(found[0], Mapping):
            return {path: combine([one[path] for one in found]) for path in found[0]}
        return combine(found) if isinstance(found[0], np.ndarray) else found[0]

    return Folded(*map(field, zip(*folds, strict=True)))
