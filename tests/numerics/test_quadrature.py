"""The quadrature, and the marginals that are built on it, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

from bayesdec_cli.distributions.continuous import (
    Beta,
    Cauchy,
    Gamma,
    InverseGamma,
    Laplace,
    Lognormal,
    Normal,
    StudentT,
)
from bayesdec_cli.distributions.empirical import Empirical, Point
from bayesdec_cli.distributions.mixture import FamilyMixture, Mixture
from bayesdec_cli.distributions.summary import summarise
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.inference.posterior import diagnose
from bayesdec_cli.numerics.quadrature import condense, integrate


def test_each_case_finds_its_own_needle():
    centres, widths = np.array([0.123, 777.7, -3e5]), np.array([1.0, 1e-6, 1e-2])

    def f(x, case):
        return 5000 - ((x - centres[case]) / widths[case]) ** 2 / 2, np.array([1 + 0 * x, x])

    scale, (totals, moments) = integrate(f, np.tile([[-1e6], [1e6]], 3))
    assert scale + np.log(totals) - 5000 == pytest.approx(np.log(widths * math.sqrt(2 * math.pi)))
    assert moments / totals == pytest.approx(centres)


@pytest.mark.parametrize("at", [0.001, 0.49999, 1 / 3])
def test_a_jump_or_a_kink_is_resolved_without_being_announced(at):
    edges = np.array([[0.0], [1.0]])
    _, found = integrate(lambda x, _: (0.0, np.array([x > at, np.abs(x - at)])), edges)
    assert found[:, 0] == pytest.approx([1 - at, (at**2 + (1 - at) ** 2) / 2], rel=1e-7)


@pytest.mark.parametrize(
    "law",
    [
        Beta(1, 11),
        Beta(0.5, 0.1),
        Beta(3e7, 7e7),
        Gamma(0.01, 0.01),
        StudentT(2.5, 1e6, 1e-3),
        Cauchy(1, 2),
        Laplace(1, 2),
        Lognormal(0, 3),
        InverseGamma(1.5, 2),
    ],
    ids=repr,
)
def test_a_log_density_gives_the_figures_of_its_distribution(law):
    density = Tabulated(lambda x: law.logpdf(x) + 7, *map(float, law.support))
    found, due = summarise(density, 0.9), summarise(law, 0.9)
    assert density.log_total == pytest.approx(7, abs=1e-6)
    assert [found.mean, found.sd, found.mode] == pytest.approx([due.mean, due.sd, due.mode])
    assert [found.median, *found.equal_tail] == pytest.approx([due.median, *due.equal_tail])
    assert np.array(found.hpd) == pytest.approx(np.array(due.hpd), rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(("power", "end"), [(-1, "0"), (-0.5, "infinity")])
def test_a_density_without_a_total_is_refused(power, end):
    with pytest.raises(Improper, match=f"towards {end}$"):
        Tabulated(lambda x: power * np.log(x), 0, np.inf)


@pytest.mark.parametrize(
    ("marginal", "hpd", "equal_tail"),
    [
        (Beta(9, 6), [[0.3612338, 0.8318303]], [0.3513801, 0.8233889]),
        (Gamma(3, 1), [[0.3035006, 6.401222]], [0.6186721, 7.224688]),
        (Beta(1, 11), [[0, 0.2384042]], [0.002298972, 0.2849142]),
        (Beta(1, 1), [[0.025, 0.975]], [0.025, 0.975]),
        (
            FamilyMixture(np.ones(2), Normal(np.array([-3, 3]), 1)),
            [[-4.959238, -1.039767], [1.039767, 4.959238]],
            [-4.644854, 4.644854],
        ),
    ],
)
def test_credible_sets(marginal, hpd, equal_tail):
    found = summarise(marginal, 0.95)
    assert np.array(found.hpd) == pytest.approx(np.array(hpd))
    assert found.equal_tail == pytest.approx(equal_tail)


def test_a_spike_joins_the_set_only_if_it_has_some_weight():
    heavy = summarise(Mixture([0.6, 0.4], [Point(0), Normal(9, 1)]), 0.95)
    half = stats.norm.ppf(0.5 + 0.35 / 0.4 / 2)
    assert (heavy.mode, heavy.median) == (0, 0)
    assert np.array(heavy.hpd) == pytest.approx(np.array([[0, 0], [9 - half, 9 + half]]))
    slight = summarise(Mixture([1e-6, 1], [Point(0), Normal(9, 1)]), 0.95)
    assert (slight.mode, len(slight.hpd)) == (pytest.approx(9), 1)


def test_draws_with_two_peaks_give_two_intervals():
    rng = np.random.default_rng(0)
    found = summarise(Empirical(rng.normal(rng.choice([-5, 5], 100_000))), 0.95)
    assert np.array(found.hpd) == pytest.approx(np.array([[-6.96, -3.04], [3.04, 6.96]]), abs=0.1)


def test_condensed_data_keep_a_log_likelihood():
    x = np.sort(np.random.default_rng(0).weibull(0.7, 50_000))
    points, weights = condense(x, np.ones(len(x)))
    assert len(points) < 1000
    for law in (stats.weibull_min(0.6, scale=1.2), stats.cauchy(0.5, 0.3)):
        assert weights @ law.logpdf(points) == pytest.approx(law.logpdf(x).sum(), abs=1e-5)


def test_diagnostics_see_correlation_and_disagreement():
    noise = np.random.default_rng(0).standard_normal((2000, 20))
    chains = noise.copy()
    for step in range(1, len(chains)):
        chains[step] += 0.8 * chains[step - 1]
    assert diagnose({"a": chains})["effective_sample_size"] == pytest.approx(40_000 / 9, rel=0.15)
    assert diagnose({"a": noise})["r_hat"] < 1.002
    assert diagnose({"a": noise, "b": noise + np.arange(20) % 2})["r_hat"] > 1.1
