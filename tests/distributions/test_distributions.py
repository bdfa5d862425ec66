"""Every family against scipy.stats, and the ways to write one."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.distributions.continuous import BetaPrime, Normal
from bayesdec_cli.distributions.discrete import Poisson
from bayesdec_cli.distributions.empirical import Atoms, Empirical, Finite, Point
from bayesdec_cli.distributions.mixture import FamilyMixture, Mixture
from bayesdec_cli.distributions.summary import mode_of
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.formats.distributions import FORMS, part_names, read_distribution
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.yaml_nodes import Scalar
from bayesdec_cli.numerics.nested_quadrature import expectation

PEERS = {
    "normal(1, 2)": stats.norm(1, 2),
    "Normal(1, variance=4)": stats.norm(1, 2),
    "normal(mu=1, precision=0.25)": stats.norm(1, 2),
    "student_t(5, 1, 2)": stats.t(5, 1, 2),
    "cauchy(1, 2)": stats.cauchy(1, 2),
    "double_exponential(1, 2)": stats.laplace(1, 2),
    "logistic(1, 2)": stats.logistic(1, 2),
    "gumbel(1, 2)": stats.gumbel_r(1, 2),
    "lognormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "gamma(3, 2)": stats.gamma(3, scale=0.5),
    "gamma(shape=3, scale=2)": stats.gamma(3, scale=2),
    "inv_gamma(5, 2)": stats.invgamma(5, scale=2),
    "chi_square(4)": stats.chi2(4),
    "exponential(2)": stats.expon(scale=0.5),
    "weibull(1.5, 2)": stats.weibull_min(1.5, scale=2),
    "pareto(2, 5)": stats.pareto(5, scale=2),
    "half-normal(2)": stats.halfnorm(scale=2),
    "half_cauchy(0, 2)": stats.halfcauchy(scale=2),
    "beta(2, 3)": stats.beta(2, 3),
    "uniform(1, 4)": stats.uniform(1, 3),
    "triangular(1, 2, 5)": stats.triang(0.25, 1, 4),
    "triangular(min=1, mode=1, max=5)": stats.triang(0, 1, 4),
    "pert(1, 2, 5)": stats.beta(2, 4, 1, 4),
    "bernoulli(0.3)": stats.bernoulli(0.3),
    "binomial(20, 0.3)": stats.binom(20, 0.3),
    "beta_binomial(20, 2, 3)": stats.betabinom(20, 2, 3),
    "hypergeometric(30, 20, 15)": stats.hypergeom(30, 20, 15),
    "poisson(4.5)": stats.poisson(4.5),
    "negative_binomial(2.5, 0.3)": stats.nbinom(2.5, 0.3),
    "neg_binomial(3, 0.5)": stats.nbinom(3, 1 / 3),
    "geometric(0.3)": stats.nbinom(1, 0.3),
    "discrete_uniform(-2, 4)": stats.randint(-2, 5),
    "categorical(0.2, rest, 0.5)": stats.rv_discrete(values=([1, 2, 3], [0.2, 0.3, 0.5])),
    "0.3 * gamma(3, 2) + 0.7 * gamma(3, 2)": stats.gamma(3, scale=0.5),
    "poisson(2) / 2 + rest * poisson(2)": stats.poisson(2),
}


def node(text):
    return Scalar(Source("f.yaml"), 3, 7, text)


def bound(text, **values):
    return read_distribution(node(text), Scope(values)).bind(values)


@pytest.mark.parametrize("text", PEERS)
def test_a_family_agrees_with_scipy(text):
    ours, peer = bound(text), PEERS[text]
    p = np.array([1e-6, 0.013, 0.31, 0.52, 0.77, 0.999])
    x = np.concatenate([peer.ppf(p), [-3, 0.25, 30]])
    density = peer.logpmf if ours.discrete else peer.logpdf
    assert ours.logpdf(x) == pytest.approx(density(x))
    assert ours.cdf(x) == pytest.approx(peer.cdf(np.floor(x) if ours.discrete else x), abs=1e-15)
    assert ours.sf(x) == pytest.approx(peer.sf(np.floor(x) if ours.discrete else x), abs=1e-15)
    assert ours.quantile(p) == pytest.approx(peer.ppf(p))
    assert ours.quantile(p, upper=True) == pytest.approx(peer.isf(p))
    if np.isfinite(peer.mean()):
        assert (ours.mean, ours.sd) == pytest.approx((peer.mean(), peer.std()))
    else:
        assert not np.isfinite(ours.mean)
    assert np.isnan(ours.mode) or ours.logpdf(ours.mode) >= ours.logpdf(x).max() - 1e-12
    draws = ours.draw(np.random.default_rng(1), 4000)
    assert (draws[:, None] <= x).mean(axis=0) == pytest.approx(ours.cdf(x), abs=0.03)


@pytest.mark.parametrize(
    "name",
    [name for name, forms in FORMS.items() if {"mean", "sd"} in [set(f.given) for f in forms]],
)
def test_a_family_can_be_given_by_mean_and_sd(name):
    sd = 0.9 if name == "negative_binomial" else 0.1
    ours = bound(f"{name}(mean=m, sd={sd})", m=np.array([0.3, 0.6]))
    assert ours.mean == pytest.approx([0.3, 0.6])
    assert ours.sd == pytest.approx([sd, sd])


def test_summed_tails_broadcast():
    n = np.array([3.0, 10.0])
    x = np.arange(12.0)[:, None]
    ours = bound("beta_binomial(n, 2, 3)", n=n)
    assert ours.cdf(x) == pytest.approx(stats.betabinom.cdf(x, n, 2, 3))
    assert ours.quantile(0.6) == pytest.approx(stats.betabinom.ppf(0.6, n, 2, 3))


def test_a_mixture_has_the_mode_of_its_tallest_peak():
    ours = bound("0.9 * normal(0, 1) + 0.1 * normal(8, 0.01)")
    assert (mode_of(ours), ours.mean) == pytest.approx((8, 0.8))
    assert ours.cdf(ours.quantile(0.93)) == pytest.approx(0.93)


def test_parts_lie_along_the_first_axis():
    assert part_names(node("dirichlet(early=7, late=3)")) == ["early", "late"]
    shares = bound("dirichlet(2, 3, 5)")
    x = np.array([0.1, 0.3, 0.6])
    assert shares.logpdf(x) == pytest.approx(stats.dirichlet([2, 3, 5]).logpdf(x))
    draws = shares.draw(np.random.default_rng(1), 4000)
    assert draws.mean(axis=1) == pytest.approx(shares.mean, abs=0.01)
    counts = bound("multinomial(5, s)", **{"s.a": 0.1, "s.b": 0.3, "s.c": 0.6})
    assert counts.pdf(np.array([1, 1, 3])) == pytest.approx(stats.multinomial(5, x).pmf([1, 1, 3]))
    assert (counts.draw(np.random.default_rng(1), 9).sum(axis=0) == 5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normal(0, s)", "sd of normal must be above 0, not -1 when s = -1"),
        ("normal(0)", "wrong arguments for normal (write normal(mean, sd), "),
        ("normal(0, spread=1)", "normal has no argument 'spread'"),
        ("normall(0, 1)", "unknown distribution 'normall' (did you mean 'normal'?)"),
        ("gamma(mean=1, sd=0)", "sd of gamma must be above 0, not 0"),
        ("beta(mean=0.5, sd=0.6)", "the sd is too large for that mean"),
        ("uniform(0, s)", "uniform needs low below high, and has 0, -1 when s = -1"),
        ("binomial(2.5, 0.5)", "n of binomial must be a whole number"),
        ("0.5 * beta(1, 2) + 0.4 * beta(2, 1)", "mixture needs probabilities that add up to 1"),
        ("0.5 * beta(1, 2) + 0.5 * poisson(1)", "a mixture's parts must be all discrete or"),
        ("3 + normal(0, 1)", "expected a distribution, found '3 + normal(0, 1)'"),
        ("flat", "'flat' is not a proper distribution"),
        ("dirichlet(a=1, A=2)", "two parts have the same name"),
    ],
)
def test_a_fault_is_named_and_placed(text, message):
    with pytest.raises(ProblemError) as caught:
        bound(text, s=np.array([1.0, -1.0]))
    assert str(caught.value).startswith(f"f.yaml:3:7: error: {message}")


def test_means_and_draws_do_without_scipy():
    script = f"""
import sys, numpy
from bayesdec_cli.formats.distributions import read_distribution
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.yaml_nodes import Scalar
for text in {list(PEERS)}:
    bound = read_distribution(Scalar(None, 1, 1, text), Scope()).bind({{}})
    bound.mean, bound.draw(numpy.random.default_rng(), 3)
assert "scipy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_parts_may_stand_in_brackets():
    assert bound("dirichlet([2, 6])").mean == pytest.approx([0.25, 0.75])


def test_haldanes_prior_gets_a_hint():
    with pytest.raises(ProblemError) as caught:
        bound("beta(0, 0)")
    assert "jeffreys" in caught.value.faults[0].hint


def members():
    normals = Normal(np.array([-1.0, 2.0]), 1)
    return [
        Atoms(np.array([2.5, -1, 2.5, 4])),
        Finite(np.array([0.5, 1, 3]), [0.3, 0, 0.7]),
        Mixture([1, 3], [Point(0), Normal(1, 2)]),
        Mixture([1, 3], [Poisson(2), Poisson(9)]),
        FamilyMixture(np.array([1, 2]), normals),
        FamilyMixture(np.array([1, 2]), Poisson(np.array([2, 9]))),
        Tabulated(lambda x: 2 * np.log(x) - x, 0),
    ]


@pytest.mark.parametrize("ours", members(), ids=repr)
def test_every_sort_of_member_answers_the_same_questions(ours):
    copied, p = pickle.loads(pickle.dumps(ours)), np.array([0.02, 0.45, 0.9])
    x = ours.quantile(p)
    assert copied.quantile(1 - p, upper=True) == pytest.approx(x)
    assert copied.logpdf(x) == pytest.approx(ours.logpdf(x))
    assert ours.cdf(x) + ours.sf(x) == pytest.approx(1)
    assert (ours.cdf(x - 1e-6) < p).all()
    assert (ours.cdf(x + 1e-6) > p).all()
    draws = ours.draw(np.random.default_rng(1), 10_000)
    assert (draws.mean(), draws.std()) == pytest.approx((ours.mean, ours.sd), abs=ours.sd / 25)
    square = expectation(ours.pieces("x"), lambda values, _: [values["x"] ** 2]).item()
    assert square == pytest.approx(ours.mean**2 + ours.sd**2)


def test_the_tail_index_is_the_first_moment_that_is_missing():
    texts = ["student_t(3)", "cauchy(0, 1)", "pareto(1, 2.5)"]
    found = [bound(text).tails.index(1) for text in texts]
    assert found == pytest.approx([3, 1, 2.5], rel=1e-4)
    assert bound("normal(0, 1)").tails.has_moment(1_000_000)


def test_draws_that_know_their_tails_lose_the_moments_that_those_rule_out():
    heavy = bound("student_t(1.5)")
    draws = Empirical(heavy.draw(np.random.default_rng(1), 1000))
    known = draws.known(tails=heavy.tails)
    assert known.mean == draws.mean
    assert np.isnan(known.sd)
    assert np.isfinite(draws.sd)


def test_a_beta_prime_keeps_the_digits_of_its_far_upper_tail():
    x = np.array([0, 0.1, 1e3, 1e12, 1e17])
    expected = stats.betaprime(3, 0.5, scale=2).sf(x)
    assert BetaPrime(3, 0.5, 2).sf(x) == pytest.approx(expected, rel=1e-10, abs=0)
