"""Lifetimes, fits to percentiles, metalogs and truncation, against scipy and published formulae."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from support import answer

from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.distributions.continuous import F, GeneralisedGamma, Gompertz, LogLogistic
from bayesdec_cli.distributions.percentiles import FITS
from bayesdec_cli.formats.distributions import read_distribution
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.yaml_nodes import Scalar

P = np.array([1e-5, 0.013, 0.31, 0.5, 0.77, 0.999])
few = settings(max_examples=12, deadline=None)
sizes = st.floats(0.2, 5)


def bound(text, **values):
    return read_distribution(Scalar(Source("f.yaml"), 3, 7, text), Scope(values)).bind(values)


def agrees(ours, peer, moments=True):
    x = peer.ppf(P)
    assert ours.quantile(P) == pytest.approx(x, rel=1e-7)
    assert ours.quantile(1 - P, upper=True) == pytest.approx(x, rel=1e-6)
    assert ours.cdf(x) == pytest.approx(P, rel=1e-6)
    assert ours.sf(x) == pytest.approx(1 - P, rel=1e-6)
    assert ours.pdf(x) == pytest.approx(peer.pdf(x), rel=1e-6)
    assert ours.hazard(x) == pytest.approx(peer.pdf(x) / (1 - P), rel=1e-6)
    assert ours.pdf(ours.mode) >= ours.pdf(x).max() * (1 - 1e-9)
    if moments:
        assert (ours.mean, ours.sd) == pytest.approx((peer.mean(), peer.std()), rel=1e-6)


@few
@given(sizes, sizes)
def test_lifetimes_agree_with_scipy(a, b):
    agrees(Gompertz(a, b), stats.gompertz(b / a, scale=1 / a), moments=False)
    agrees(LogLogistic(a + 2, b), stats.fisk(a + 2, scale=b))
    agrees(F(a + 0.5, b + 4), stats.f(a + 0.5, b + 4))


@few
@given(st.floats(-2, 2), st.floats(0.1, 0.3), st.floats(0.15, 1.5), st.sampled_from([-1, 1]))
def test_the_generalised_gamma_is_stacys_in_flexsurvs_terms(mu, sigma, size, sign):
    q = sign * size
    scale = np.exp(mu + sigma * np.log(q * q) / q)
    agrees(GeneralisedGamma(mu, sigma, q), stats.gengamma(q**-2, q / sigma, scale=scale))


@pytest.mark.parametrize("q", [0, 1e-12, -1e-8])
def test_the_generalised_gamma_passes_through_the_lognormal(q):
    agrees(GeneralisedGamma(1, 0.5, q), stats.lognorm(0.5, scale=np.e))
    inside, outside = (GeneralisedGamma(1, 0.5, x) for x in (0.99999e-5, 1.00001e-5))
    assert inside.quantile(P[1:]) == pytest.approx(outside.quantile(P[1:]), rel=1e-8)
    assert inside.mean == pytest.approx(outside.mean, rel=1e-8)


def test_a_gompertz_has_its_mean_and_may_leave_a_share_alive():
    ours = Gompertz(np.array([0.2, 0, -0.1]), 0.05)
    assert ours.mean == pytest.approx([stats.gompertz(0.25, scale=5).mean(), 20, np.inf])
    assert ours.sf(1e4)[2] == pytest.approx(np.exp(-0.5))
    assert ours.quantile(0.9)[2] == np.inf


@pytest.mark.parametrize(
    "family",
    [family.name for family in FITS if not family.discrete and family is not F],
)
@few
@given(st.floats(1, 45), st.floats(10, 54), st.floats(0.001, 0.5), st.floats(0.02, 0.9))
def test_a_fit_returns_its_percentiles(family, first, gap, low, share):
    first, last = round(first, 1), round(first + gap, 1)
    low = np.array([low, 0.3])
    high = low + share * (np.minimum(20 * low, 1) - low)
    ours = bound(f"{family}(p{last}=b, P{first}=a)", a=low, b=high)
    assert ours.quantile(first / 100) == pytest.approx(low, rel=1e-6)
    assert ours.quantile(last / 100) == pytest.approx(high, rel=1e-6)


@few
@given(st.floats(1, 60), st.floats(1, 60))
def test_an_f_is_found_from_its_percentiles(df1, df2):
    low, high = stats.f(df1, df2).ppf([0.1, 0.9])
    assert bound(f"f(p10={low}, p90={high})").quantile([0.1, 0.9]) == pytest.approx([low, high])


@pytest.mark.parametrize(
    "text",
    [
        "negative_binomial(p10=2, p90=20)",
        "binomial(p10=12, p90=18)",
        "discrete_uniform(p10=-3, p90=9)",
    ],
)
def test_counts_are_found_from_their_percentiles(text):
    due = [*map(float, re.findall(r"=(-?\d+)", text))]
    assert bound(text).quantile([0.1, 0.9]).tolist() == due


def keelin(a, y):
    c, logit = y - 0.5, np.log(y / (1 - y))
    terms = [1, logit, c * logit, c, c**2, c**2 * logit, c**3, c**3 * logit]
    return sum(one * term for one, term in zip(a, terms, strict=False))


@few
@given(st.lists(st.floats(-0.2, 0.2), min_size=1, max_size=6), st.sampled_from(range(4)))
def test_a_metalog_is_keelins(more, bounds):
    a = [0.3, 0.2, *(x / 4 for x in more)]
    text, undo = [
        ("", lambda m: m),
        (", low=2", lambda m: 2 + np.exp(m)),
        (", high=2, low=-inf", lambda m: 2 - np.exp(-m)),
        (", low=1, high=4", lambda m: (1 + 4 * np.exp(m)) / (1 + np.exp(m))),
    ][bounds]
    levels = np.array([10, 50, 90, 25, 70, 97.5, 3, 60][: len(a)])
    stated = (f"p{p:g}={x}" for p, x in zip(levels, undo(keelin(a, levels / 100)), strict=True))
    ours = bound(f"metalog({', '.join(stated)}{text})")
    x = undo(keelin(a, P))
    assert ours.quantile(P) == pytest.approx(x, rel=1e-8, abs=1e-9)
    assert ours.cdf(x) == pytest.approx(P, rel=1e-7)
    slope = (undo(keelin(a, P * (1 + 1e-6))) - undo(keelin(a, P * (1 - 1e-6)))) / (2e-6 * P)
    assert ours.pdf(x) == pytest.approx(1 / slope, rel=1e-5)
    assert ours.mean == pytest.approx(integrate.quad(lambda y: undo(keelin(a, y)), 0, 1)[0])


def test_a_metalog_takes_seven_symmetric_percentiles_and_may_lack_a_mean():
    levels = np.array([5, 10, 25, 50, 75, 90, 95])
    x = stats.gamma(4).ppf(levels / 100)
    ours = bound(f"metalog({', '.join(f'p{p}={v}' for p, v in zip(levels, x, strict=True))})")
    assert ours.quantile(levels / 100) == pytest.approx(x)
    assert bound("metalog(p10=1, p50=10, p90=100, low=0)").mean == np.inf


@few
@given(st.floats(-12, 12), st.floats(0.1, 6), st.booleans())
def test_a_truncated_normal_agrees_with_scipy(low, width, endless):
    high = np.inf if endless else low + width
    peer = stats.truncnorm(low, high, loc=30, scale=2)
    agrees(bound(f"truncate(normal(30, 2), {30 + 2 * low}, {30 + 2 * high})"), peer)


def test_anything_may_be_truncated():
    counts = bound("truncate(poisson(3), 1, inf)")
    assert counts.pdf(np.array([0, 1])) == pytest.approx([0, 3 / np.expm1(3)])
    assert counts.mean == pytest.approx(3 / -np.expm1(-3))
    mixed = bound("truncate(0.5 * uniform(0, 2) + 0.5 * uniform(0, 4), high=b)", b=np.array([2, 4]))
    assert mixed.cdf(1) == pytest.approx([0.5, 0.375])
    assert mixed.mean == pytest.approx([1, 1.5], rel=1e-3)
    twice = bound("truncate(truncate(triangular(0, 1, 4), 0, 9), -1, 5)")
    assert twice.mean == pytest.approx(5 / 3)
    assert bound("truncate(cauchy(0, 1), 0, inf)").mean == np.inf
    assert bound("truncate(cauchy(0, 1), 0, 1)").mean == pytest.approx(np.log(4) / np.pi)
    assert pickle.loads(pickle.dumps(mixed)).cdf(1) == pytest.approx([0.5, 0.375])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lognormal(p10=250, p90=40)", "p10 is the low one, so the nearest is p10=40, p90=250"),
        ("lognormal(p10=-a, p90=40)", "its values are above 0 when a = 2"),
        ("beta(p10=0.5, p90=a)", "the nearest has p90 just below 1"),
        ("f(p10=5, p90=6)", r"the nearest is f\(.*\), with p10="),
        ("negative_binomial(p10=99, p90=101)", "the nearest is negative_binomial"),
        ("normal(p10=1, mean=3)", "two percentiles, and nothing beside them"),
        ("normal(p0=1, p50=3)", "no percentile between p0 and p100"),
        ("triangular(p10=1, p90=3)", "cannot be given by percentiles"),
        ("metalog(p10=1, p90=3)", "three or more"),
        ("metalog(p10=1, p50=2, p90=3, low=1)", "p10 just above 1"),
        ("truncate(normal(0, 1), 3, a)", "its low end below its high end"),
        ("truncate(uniform(0, 1), a, 3)", "some probability between its ends"),
        ("truncate(normal(0, -a), 0, 3)", "sd of normal must be above 0"),
    ],
)
def test_faults_say_what_is_nearest(text, message):
    with pytest.raises(ProblemError, match=f"f.yaml:3:7.*{message}"):
        bound(text, a=2.0)


@few
@given(st.lists(st.floats(0.01, 10), min_size=3, max_size=5), st.sampled_from(["", ", low=0"]))
def test_the_nearest_metalog_can_be_typed_in(steps, low):
    pairs = zip([5, 25, 50, 75, 95], np.cumsum([*steps[:-1], 30 * steps[-1]]), strict=False)
    try:
        bound(f"metalog({', '.join(f'p{p}={x}' for p, x in pairs)}{low})")
    except ProblemError as error:
        nearest = re.search(r"possible are ([^;]*)", error.faults[0].hint)[1]
        assert bound(f"metalog({nearest}{low})").valid
    else:
        assume(False)


def test_they_serve_as_priors_and_likelihoods_and_are_said_back():
    data = np.array([3.5, 4.2, 6.1])
    problem = {
        "prior": {"m": "metalog(p10=2, p50=5, p90=8)"},
        "likelihood": "truncate(normal(m, 2), 3, inf)",
        "data": data.tolist(),
    }
    m = np.linspace(-25, 15, 4001)
    weights = stats.logistic(5, 3 / np.log(9)).pdf(m)
    weights *= (stats.norm.pdf(data[:, None], m, 2) / stats.norm.sf(3, m, 2)).prod(axis=0)
    found = answer("solve", problem)
    assert found["posterior"]["m"]["mean"] == pytest.approx(
        np.average(m, weights=weights), rel=1e-5
    )
    assert [one["statement"] for one in found["model"]] == [
        "Each observation is normal with mean m and sd 2, truncated below at 3.",
        "The prior of m is metalog(p10=2, p50=5, p90=8).",
    ]
