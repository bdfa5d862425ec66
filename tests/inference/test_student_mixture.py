"""Mixtures of multivariate Student t's: marginals, integrals and draws against each other."""

import numpy as np
import pytest
from scipy import stats

from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.mixture import FamilyMixture
from bayesdec_cli.inference.student_mixture import StudentMixture, student_marginal
from bayesdec_cli.numerics.nested_quadrature import expectation

approx = pytest.approx
WEIGHTS, CENTRE = np.array([0.3, 0.7]), np.array([[1.0, -2], [3, 0.5]])
# The second part is singular.
SCALE = np.array([[[2.0, 0.6], [0.6, 1]], [[4, -2], [-2, 1]]])


@pytest.mark.parametrize("df", [7, np.inf])
def test_every_route_gives_the_mixture_s_moments(df):
    mixture = StudentMixture.of_scales(WEIGHTS, np.full(2, df), CENTRE, SCALE)
    due = WEIGHTS @ (CENTRE.prod(axis=1) + SCALE[:, 0, 1] / (1 - 2 / df))
    assert expectation(mixture.pieces("ab"), lambda v, _: [v["a"] * v["b"]]).item() == approx(due)
    a, b = mixture.draw(200_000, np.random.default_rng(0))[2]
    assert (a * b).mean() == approx(due, abs=0.03)
    below = stats.t.cdf(2, df, CENTRE[:, 0], np.sqrt(SCALE[:, 0, 0]))
    assert mixture.marginal().cdf(2.0) == approx(WEIGHTS @ below)


def test_a_part_without_a_scale_is_a_point_mass_at_its_centre():
    found = student_marginal(WEIGHTS, np.full(2, 5.0), CENTRE[:, 0], np.array([0.0, 1]))
    assert (found.spikes(), found.mean) == (approx({1.0: 0.3}), approx(2.4))


def test_a_batch_of_mixtures_has_the_quantiles_of_each():
    p = np.array([[1e-6], [0.4], [0.99]])
    each = [FamilyMixture(WEIGHTS, Normal(row, [1, 3])).quantile(p) for row in CENTRE]
    assert FamilyMixture(WEIGHTS, Normal(CENTRE, [1, 3])).quantile(p) == approx(np.hstack(each))
