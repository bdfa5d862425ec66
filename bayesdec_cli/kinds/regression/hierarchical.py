"""The hierarchical linear model (Lindley and Smith, 1972): normal priors whose means are unknowns.

    y ~ N(X β, sigma² I),        each θ_j ~ N(a_j + sum of b_jk θ_k, s_j²), or else flat

θ holds the coefficients β and any further unknowns, at any number of levels. The rows have been
whitened, so weighted and correlated errors take this form too. Writing each θ_j as its prior mean
plus s_j φ_j makes the φ standard normal, and the model that of `penalised` with lambda = sigma².
So the posterior is exactly normal given sigma, and an unknown sigma is integrated by quadrature.
"""

import math
from collections.abc import Mapping

import numpy as np

from bayesdec_cli.core.algebra import affine, term_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import Expression, Number, evaluate
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.posterior import arbitrary_factor
from bayesdec_cli.inference.sinh_quadrature import nodes_for
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.kinds.regression.least_squares import condensed
from bayesdec_cli.kinds.regression.model import NormalPrior, Regression
from bayesdec_cli.kinds.regression.penalised import PenalisedFit
from bayesdec_cli.kinds.regression.student_mixture import StudentMixture

# With its columns scaled to length 1, a design with a smaller singular value lacks full rank; and
# an unknown with a smaller share in that direction is no part of it.
_SINGULAR, _INVOLVED = 1e-12, 1e-6
# At least this many values of sigma, so that a mixture over them is smooth.
_SIGMAS = 60


class HierarchicalPrior:
    """θ = `origin` + `basis` φ, where the first `free` of the φ are flat.

    A `null` sets some unknowns to numbers or to sums of others, which keep their priors.
    """

    def __init__(
        self, problem: Regression, values: Values, null: Mapping[str, Expression] = {}
    ) -> None:
        self.names = names = problem.linear_unknowns
        priors = {**problem.priors, **{name: NormalPrior(x, 0.0) for name, x in null.items()}}
        links, means, sds = np.eye(len(names)), np.zeros(len(names)), np.ones(len(names))
        for at, name in enumerate(names):
            if name in priors:
                means[at], slopes = _affine(priors[name].mean, names, values)
                links[at] -= slopes
                sds[at] = evaluate(priors[name].sd, values)
        if np.linalg.matrix_rank(links) < len(names):
            claim = next(iter(null.values()))
            hint = "turn the equation round, so that the lower level is set to the higher"
            raise ProblemError(f"'{claim.text}' makes a prior rest on itself", claim.place, hint)
        order = np.argsort([name in priors for name in names], kind="stable")
        inverse = np.linalg.inv(links)
        self.origin, self.basis = inverse @ means, (inverse * sds)[:, order]
        self.free = len(names) - len(priors)
        self.flat = [names[at] for at in order[: self.free]]

    def of(self, rows: Array, names: list[str]) -> StudentPosterior | None:
        """Of the sums `rows` @ θ; None if a flat prior reaches one."""
        loads = rows @ self.basis
        if loads[:, : self.free].any():
            return None
        return StudentPosterior(names, rows @ self.origin, loads @ loads.T)


def _affine(mean: Number, names: tuple[str, ...], values: Values) -> tuple[float, Array]:
    form = affine(term_of(mean), names, values)
    if form is None:
        assert isinstance(mean, Expression)
        raise ProblemError(f"'{mean.text}' is not linear in the unknowns", mean.place)
    return float(form.constant), np.array([form.slopes.get(name, 0.0) for name in names])


def hierarchical_fit(
    problem: Regression, values: Values, null: Mapping[str, Expression] = {}
) -> StudentMixture:
    """Its `log_marginal` is the log density of the response, with flat priors at height 1."""
    prior = HierarchicalPrior(problem, values, null)
    triangle, shift = condensed(problem, values)
    triangle += np.outer(triangle[:, 0], shift)
    width = len(problem.terms)
    design = triangle[:, :-1] @ prior.basis[:width]
    _require_determined(problem, design[:, : prior.free], prior.flat)
    response = triangle[:, -1] - triangle[:, :-1] @ prior.origin[:width]
    fit = PenalisedFit(np.column_stack([design, response]), prior.basis, prior.free, problem.rows)

    marginal = None
    if (known := problem.known_sigma) is None:
        marginal = _sigma(problem, fit)
        (sigmas, weights), total = nodes_for(marginal, _SIGMAS), marginal.log_total
    else:
        sigmas, weights = np.array([evaluate(known, values)]), np.ones(1)
        total = fit.log_likelihood(sigmas**2, sigmas).item()
    total += (
        fit.log_free_volume + problem.log_whitening(values) - fit.df * math.log(2 * math.pi) / 2
    )
    means, stretch = fit.coordinates(sigmas**2)
    return StudentMixture(
        weights,
        np.full(len(sigmas), np.inf),
        sigmas,
        prior.origin + means @ fit.root.T,
        fit.root[None],
        stretch,
        np.zeros(len(prior.names) + 1),
        sigma_marginal=marginal,
        log_marginal=total,
    )


def _require_determined(problem: Regression, design: Array, names: list[str]) -> None:
    """The data alone must tell the unknowns with flat priors apart."""
    if not names:
        return
    sizes = np.linalg.norm(design, axis=0)
    scaled = np.vstack([design / np.where(sizes > 0, sizes, 1), np.zeros((len(names),) * 2)])
    _, singular, right = np.linalg.svd(scaled, full_matrices=False)
    if singular[-1] < _SINGULAR:
        loose = [
            name for name, share in zip(names, right[-1], strict=True) if abs(share) > _INVOLVED
        ]
        message = f"the posterior is improper: the data do not determine {listing(loose)}"
        hint = "state a normal prior under 'prior', or leave a predictor out"
        raise ProblemError(message, problem.block, hint)


def _sigma(problem: Regression, fit: PenalisedFit) -> Tabulated:
    """Its posterior, under the prior 1 / sigma."""
    if fit.saturated or fit.fits_exactly:
        message = "the posterior of sigma is improper: the predictors can fit the response exactly"
        raise ProblemError(message, problem.block, "give 'sigma', or more rows")
    ends = np.sqrt(fit.squares(np.array([1e-300, 1e300])) / fit.df)
    return Tabulated(lambda s: fit.log_likelihood(s**2, s) - np.log(s), 0, hints=ends)


def hierarchical_factor(
    problem: Regression, fits: StudentMixture, point: Mapping[str, Expression], values: Values
) -> float:
    """The log Bayes factor of a point null: only what both sides share may have a flat prior."""
    place = next(iter(point.values())).place
    for name, value in point.items():
        if not {name, *value.names.intersection(problem.unknowns)} <= {*problem.linear_unknowns}:
            hint = "a point null sets coefficients to numbers or to sums of others"
            raise ProblemError(f"'{value.text}' has no Bayes factor in this model", place, hint)
    if flat := [name for name in point if name not in problem.priors]:
        raise arbitrary_factor(flat, place)
    return hierarchical_fit(problem, values, point).log_marginal - fits.log_marginal
