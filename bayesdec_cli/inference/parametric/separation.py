"""Separation: a direction in which flat coefficients grow for ever, and no row grows less likely.

The posterior is then improper, and the likelihood has no maximum (Albert and Anderson, 1984). Each
row's likelihood levels off as its linear predictor rises, or as it falls, or does neither: a
success, a failure or a count of 0, and a count in between. Such a direction d exists if and only if

    x'd >= 0, x'd <= 0 and x'd = 0 in those three kinds of row

has a solution other than 0. That is a linear program (Konis, 2007), to which only the rows that a
trial solution breaks are added.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.rows import LinearForm, Rows
from bayesdec_cli.numerics.transforms import Unconstrain

# Values of a predictor so far out that exp(-them) is below `_LEVEL`, and exp(them) still a float.
_FAR, _LEVEL = np.array([[500.0], [700.0]]), 1e-100
# With columns and rows scaled to length 1, a product or a singular value below this is 0.
_ZERO = 1e-9
_ROWS_A_ROUND = 200


def refuse_separation(density: JointDensity) -> None:
    """For each linear predictor, among the unknowns with a flat prior that appear nowhere else."""
    for likelihood, rows in density.samples:
        if not isinstance(rows, Rows):
            continue
        form = rows.linear_form(likelihood)
        elsewhere = [prior.parents for prior in (*density.priors.values(), *density.conditions)]
        elsewhere += [s.likelihood.names for s in density.samples if s.data is not rows]
        for name, predictor in form.predictors.items():
            others = [own.unknowns for key, own in form.predictors.items() if key != name]
            free = {n for n, prior in density.priors.items() if prior.flat_on_line}
            free = free.difference(*elsewhere, *others)
            at = [at for at, unknown in enumerate(predictor.unknowns) if unknown in free]
            if not at:
                continue
            up, down = (_levels_off(density, rows, form, name, side) for side in (1, -1))
            direction = _endless_direction(predictor.design[at].T, up, down)
            if direction is not None:
                names = [predictor.unknowns[k] for k in np.array(at)[np.abs(direction) > _ZERO]]
                raise _separated(density, names, predictor.design[at].T, direction)


def _levels_off(density: JointDensity, rows: Rows, form: LinearForm, name: str, side: int) -> Array:
    """For each row, whether its likelihood tends to more than 0 on that side of one predictor."""
    priors = density.priors
    middles = {n: float(Unconstrain(p.low, p.high).value(0.0)) for n, p in priors.items()}
    typical = {**density.values, **middles}
    found = []
    for block in rows.blocks(len(rows.observed)):
        predicted = {
            key: np.array([typical[n] for n in own.unknowns]) @ own.design[:, block]
            + own.offset[block]
            for key, own in form.predictors.items()
        }
        near, far = rows.row_logs(form.formula, predicted | {name: side * _FAR}, block)
        found.append(np.abs(far - near) < _LEVEL)
    return np.concatenate(found)


def _endless_direction(design: Array, up: Array, down: Array) -> Array | None:
    """For `design` [row, unknown], in units of its columns' lengths."""
    binding = ~(up & down)
    x = design[binding] * np.where(down, -1.0, 1.0)[binding, None]
    x = x / _lengths(design, 0)
    x, one_sided = x / _lengths(x, 1)[:, None], (up | down)[binding]
    _, singular, right = np.linalg.svd(np.linalg.qr(np.vstack([x, np.zeros(x.shape[1])]), "r"))
    if len(singular) < len(right) or singular[-1] < _ZERO:
        return np.asarray(right[-1])
    if not one_sided.any():
        return None
    from bayesdec_cli.numerics.linear_programs import Program

    program = Program(-x[one_sided].mean(axis=0), -1.0, 1.0)
    added = np.zeros(len(x), dtype=bool)
    while True:
        direction = program.optimum().x
        products = x @ direction
        if products.max() < _ZERO and products.min() > -_ZERO:
            return None
        broken = np.where(added, 0, np.where(one_sided, -products, np.abs(products)))
        worst = np.argsort(-broken)[:_ROWS_A_ROUND]
        if not len(worst := worst[broken[worst] > _ZERO]):
            return direction
        program.add_rows(x[worst], 0.0, np.where(one_sided[worst], np.inf, 0.0))
        added[worst] = True


def _lengths(x: Array, axis: int) -> Array:
    lengths = np.linalg.norm(x, axis=axis)
    return np.where(lengths > 0, lengths, 1.0)


def _separated(
    density: JointDensity, names: list[str], design: Array, direction: Array
) -> ProblemError:
    names = [name for name in density.priors if name in names]
    if np.abs(design / _lengths(design, 0) @ direction).max() < _ZERO:
        why = "their columns are collinear" if len(names) > 1 else "its column is all 0"
    else:
        why = "the data are separated, so the likelihood never falls off in one direction"
    return ProblemError(
        f"the posterior of {listing(names)} is improper: {why}",
        density.priors[names[0]].place,
        "use proper priors, such as normal(0, 2.5) for the coefficient of a standardised column",
    )
