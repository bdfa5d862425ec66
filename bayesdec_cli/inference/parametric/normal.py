"""The normal approximation at the maximum of the likelihood.

    theta | data ~ normal(the maximum-likelihood estimate, the inverse of the observed information)

It ignores the prior, takes the unknowns as they are written, and is not cut to their ranges. It
becomes exact as the data grow (the Bernstein-von Mises theorem; Berger, 1985, section 4.7.8). With
few data it may be far out, and no error is stated: `--method laplace` uses the prior, and has one.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.newton import climb

# The likelihood must be defined this many standard errors to each side, for its curvature to
# mean anything; a smaller step than Newton's differences would pass a maximum on a bound.
_INSIDE = 0.01
# A likelihood that is higher this many standard errors away has only levelled off.
_BEYOND = 3.0


class NormalApproximation(StudentPosterior):
    method = "normal"


def normal_approximation(density: JointDensity, seed: int) -> BayesUpdate:
    """The likelihood is climbed from each mode of the posterior, and the highest top is taken."""
    names, hint = list(density.priors), "leave --method out"
    named = {name for sample in density.samples for name in sample.likelihood.names}
    if unseen := [name for name in names if name not in named]:
        message = f"--method normal ignores the prior, and no data speak of {listing(unseen)}"
        raise ProblemError(message, density.place, hint)

    def log_likelihood(x: Array) -> Array:
        logs = density.log_likelihood(dict(zip(names, x, strict=True)))
        return np.where(np.isnan(logs), -np.inf, logs)

    space, peaks, *_ = find_modes(density, seed)
    tops = [
        climb(
            log_likelihood,
            np.array([*space.values(peak.centre).values()]),
            peak.root * space.jacobians(peak.centre)[:, None],
            density.noise(peak.height),
        )
        for peak in peaks
    ]
    top = max(tops, key=lambda top: top.height)
    steps = np.hstack([top.root, -top.root])
    near, far = (log_likelihood(top.centre[:, None] + k * steps) for k in (_INSIDE, _BEYOND))
    if not (top.sharp and np.isfinite(near).all() and far.max() < top.height):
        message = f"the likelihood of {listing(names)} has no smooth maximum inside their range"
        message = message.replace("their", "its") if len(names) == 1 else message
        raise ProblemError(message, density.place, hint)
    # The evidence is Laplace's, with the prior taken as level about the maximum.
    joint = float(density.log_density(dict(zip(names, top.centre, strict=True))))
    posterior = NormalApproximation(names, top.centre, top.root @ top.root.T)
    return BayesUpdate.of(posterior, joint + top.log_mass - top.height)
