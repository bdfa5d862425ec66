"""Adaptive quadrature for a batch: every case gets an error of its own, and points that suit it.

Each case is folded on the base case's mesh, on coarser ones and with a wider reach, which gives
its error as `continuous` does for one. Cases that are served badly go on to a mesh fitted to the
worst of them, and so on; a case that has no value is refused then, as `solve` refuses it.

All the meshes give the nodes that a decision sees equally many points, so that a policy made in
one case can be followed in any other.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.decide.cases import even_parts
from bayesdec_cli.decide.choice import Chooser, Policy
from bayesdec_cli.decide.continuous import MANY_CASES, error_of, refine, tail_error
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.integrand import Integrand, Trial
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.discretise import REACHES, Grid, Mesh
from bayesdec_cli.model.errors import ProblemError

# A mesh serves a case if the error is within the first share of the amounts, or within the second
# many times the share in the case that the mesh was fitted to.
_TOLERANCE, _SLACK = 3e-4, 4.0
# Beyond this many meshes, a case takes the best of them, and its error says how good that is.
_MOST_MESHES = 12
_CELLS_AT_ONCE = 2**21
# Nodes that no decision sees give up points that they can spare, down to this many.
_FEWEST_UNSEEN = 32
# Draws are folded again and again, under one policy after another.
_BATCHES_REMEMBERED = 256


class Seen(NamedTuple):
    """The `grids` of nodes that a decision sees, and whether one sees the `lattice`."""

    grids: list[tuple[str, Grid]]
    lattice: bool


class _Check(NamedTuple):
    """For each case, its `error`, that as a `share` of the amounts, and any condition `unmet`."""

    error: Array
    share: Array
    unmet: Array
    cells: int


class _Fit(NamedTuple):
    """A mesh, and how well it did in the one case that it was fitted to."""

    mesh: Mesh
    own: _Check

    def serves(self, check: _Check) -> Array:
        close = check.share <= max(_TOLERANCE, _SLACK * self.own.share.item())
        return np.asarray(close & (~check.unmet | self.own.unmet))


class AdaptiveFold:
    """`fold_on` folds a batch on one mesh. `mesh` is that of the base case."""

    def __init__(
        self,
        integrand: Integrand,
        fold_on: Callable[[Values, Chooser, Mesh], tuple[Folded, Trial]],
        seen_on: Callable[[Mesh], Seen],
    ) -> None:
        self._integrand, self._fold_on = integrand, fold_on
        mesh = refine(integrand, MANY_CASES, {}).mesh
        seen = seen_on(mesh)
        mesh = mesh.holding(seen.grids) if seen.grids else mesh
        own = self._check({}, mesh)
        while mesh.seen and not mesh.joint and mesh.count >= 2 * _FEWEST_UNSEEN:
            fewer = replace(mesh, count=mesh.count // 2)
            check = self._check({}, fewer)
            if check.share > max(_TOLERANCE, 2 * own.share.item()) or check.unmet:
                break
            mesh = fewer
        self.mesh = mesh
        self._fits = [_Fit(mesh, self._check({}, mesh))]
        # A policy that speaks of a lattice's points would mean something else on another.
        self._most_fits = 1 if seen.lattice else _MOST_MESHES
        self._remembered: dict[int, tuple[Array, Array]] = {}

    def fold(self, values: Values, chooser: Chooser) -> Folded:
        free = type(chooser) is Chooser and not (chooser.follows or chooser.pooled)
        mesh = self.mesh
        if free:
            folded, trial = self._fold_on(values, chooser, mesh)
            fits, error = self._assigned(values, trial)
        else:
            # Its choices bind the whole batch, so they must see every case's tails.
            fits, error = self._assigned(values, None)
            mesh = replace(mesh, reach=max(self._fits[at].mesh.reach for at in np.unique(fits)))
            folded = self._fold_on(values, chooser, mesh)[0]
        for at in np.unique(fits):
            fit = self._fits[at]
            for some in _parts(np.flatnonzero(fits == at), fit) if fit.mesh != mesh else ():
                again = Chooser(None if free else _policy_of(chooser.made, some))
                better = self._fold_on(_cases(values, some), again, fit.mesh)[0]
                pairs = zip(folded, better, strict=True)
                folded = Folded(*(_with(old, new, some, len(fits)) for old, new in pairs))
                for key, made in again.made.items() if free else ():
                    chooser.made[key] = _with(chooser.made[key], made, some, len(fits))
        return folded._replace(error=error)

    def _assigned(self, values: Values, first: Trial | None) -> tuple[Array, Array]:
        """The number of each case's mesh, and its error there; `first` is on the base case's."""
        key = hash(tuple((name, np.asarray(value).tobytes()) for name, value in values.items()))
        if key in self._remembered:
            return self._remembered[key]
        check = self._check(values, self.mesh, first)
        fits, error, share = np.zeros(len(check.error), dtype=int), check.error, check.share
        left = np.flatnonzero(~self._fits[0].serves(check))
        for at in range(1, self._most_fits):
            if not len(left):
                break
            if at == len(self._fits):
                self._fits.append(self._fitted(values, left[share[left].argmax()]))
            fit, unserved = self._fits[at], []
            for some in _parts(left, fit):
                check = self._check(_cases(values, some), fit.mesh)
                served = fit.serves(check)
                better = (check.share < share[some]) | (served & (share[some] <= _TOLERANCE))
                taken = some[better]
                fits[taken], error[taken], share[taken] = (
                    at,
                    check.error[better],
                    check.share[better],
                )
                unserved.append(some[~served])
            left = np.concatenate(unserved)
        if len(self._remembered) >= _BATCHES_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = fits, error
        return fits, error

    def _fitted(self, values: Values, case: int) -> _Fit:
        own = {name: np.ravel(x).item() for name, x in _cases(values, np.array([case])).items()}
        mesh = refine(self._integrand, MANY_CASES, own, self.mesh).mesh
        return _Fit(mesh, self._check(own, mesh))

    def _check(self, values: Values, mesh: Mesh, full: Trial | None = None) -> _Check:
        trials = {mesh: full} if full else {}

        def trial(on: Mesh) -> Trial:
            if on not in trials:
                trials[on] = self._integrand.trial(values, on)
            return trials[on]

        full, count = trial(mesh), batch_size(values)
        error = np.zeros(count)
        try:
            half = mesh.halved()
            meshes = [quarter := half.halved(), half, mesh]
            if mesh.seen:
                # The error at a threshold swings with its place between two points.
                meshes.insert(0, replace(quarter, seen=quarter.halved().seen))
            error += error_of([1, 2, 4, 8][: len(meshes)], [*map(trial, meshes)], mesh.joint)
        except CannotHappen:
            # Fewer points miss the evidence altogether, so no digit is sure.
            error += full.scale
        if not mesh.joint and (wider := [reach for reach in REACHES if reach > mesh.reach]):
            # The far tails may overflow or have no utility, as in `refine`.
            with suppress(ProblemError):
                error += tail_error(*map(trial, mesh.tail_test(wider[0])))
        unmet = np.zeros(count, dtype=bool)
        for cases in full.unmet.values():
            unmet |= cases
        share = error / np.maximum(full.scale, np.maximum(error, np.finfo(float).tiny))
        return _Check(error, share, unmet, full.cells)


def _parts(cases: Array, fit: _Fit) -> Iterator[Array]:
    most = max(1, _CELLS_AT_ONCE // fit.own.cells)
    return (cases[part] for part in even_parts(len(cases), most))


def _cases(values: Values, some: Array) -> Values:
    return {name: np.asarray(x)[some] if np.size(x) > 1 else x for name, x in values.items()}


def _policy_of(made: Policy, some: Array) -> Policy:
    return {key: x[..., some] if x.shape[-1] > 1 else x for key, x in made.items()}


def _with(old: Any, new: Any, some: Array, count: int) -> Any:
    """An array over `count` cases, with `some` of them renewed; anything else stays as it is."""
    if not isinstance(old, np.ndarray):
        return old
    whole = np.broadcast_to(
        old, (*np.broadcast_shapes(old.shape[:-1], new.shape[:-1]), count)
    ).copy()
    whole[..., some] = new
    return whole
