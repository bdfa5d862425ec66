"""Posteriors against published values, and each general method against the exact one."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import answer, refusal, sample

from bayesdec_cli import api

PROSCHAN = [23, 261, 87, 7, 120, 14, 62, 47, 225, 71, 246, 21, 42, 20, 5]
PROSCHAN += [12, 120, 11, 3, 14, 71, 11, 14, 11, 16, 90, 1, 16, 52, 95]


def model(prior, likelihood, data=None, **more):
    prior = prior if isinstance(prior, dict) else {"t": prior}
    return {"prior": prior, "likelihood": likelihood, **({"data": data} if data else {}), **more}


def solved(problem, method=None):
    return api.solve(api.load(problem), method=method)


SEVEN_OF_TEN = model("beta(2, 3)", "binomial(n, t)", {"n": 10, "x": 7})
NORMAL = model("normal(10, 2)", "normal(t, 3)", {"n": 6, "mean": 12})


@pytest.mark.parametrize(
    ("problem", "law"),
    [
        (SEVEN_OF_TEN, stats.beta(9, 6)),
        (NORMAL, stats.norm(126 / 11, math.sqrt(12 / 11))),
        (
            model("gamma(6, 5000)", "exponential(t)", {"n": 20, "mean": 950}),
            stats.gamma(26, scale=1 / 24000),
        ),
        (model("inv_gamma(3, 10)", "exponential(mean=t)", [4, 6]), stats.invgamma(5, scale=20)),
        (model("gamma(2, 1)", "poisson(n * t)", {"n": 3, "x": 7}), stats.gamma(9, scale=1 / 4)),
        (model("inv_gamma(3, 2)", "normal(1, variance=t)", [0, 3]), stats.invgamma(4, scale=4.5)),
        (model("jeffreys", "exponential(t)", PROSCHAN), stats.gamma(30, scale=1 / 1788)),
        (model("jeffreys", "bernoulli(t)", {"n": 12, "sum": 9}), stats.beta(9.5, 3.5)),
        (model("jeffreys", "negative_binomial(3, 1 - t)", [9]), stats.beta(9.5, 3)),
        (model("jeffreys", "poisson(t)", [2, 3]), stats.gamma(5.5, scale=1 / 2)),
        (model("flat", "negative_binomial(3, 1 - t)", [9]), stats.beta(10, 4)),
        (model("flat", "binomial(12, t)", [9]), stats.beta(10, 4)),
        (model("flat", "lognormal(2 * t, 1)", [math.e]), stats.norm(0.5, 0.5)),
    ],
)
def test_conjugate_pairs_are_recognised(problem, law):
    result = solved(problem)
    found = result.posterior["t"]
    assert result.method == "exact"
    assert [found.mean, found.sd, *found.equal_tail] == pytest.approx(
        [law.mean(), law.std(), *law.interval(0.95)]
    )


@pytest.mark.parametrize(
    ("prior", "seen", "mean", "variance"),
    [
        ("laplace(0, 1)", 1, 0.5032226, 0.5589566),
        ("laplace(0, 1)", 4, 3.001710, 0.9945487),
        ("laplace(0, 1)", 10, 9, 1),
        ("cauchy(0, 1)", 1, 0.5542021, 0.6127528),
        ("normal(0, 1)", 10, 5, 0.5),
    ],
)
def test_how_far_a_prior_pulls(prior, seen, mean, variance):
    result = solved(model(prior, "normal(t, 1)", [seen]))
    assert [result.posterior["t"].mean, result.posterior["t"].sd ** 2] == pytest.approx(
        [mean, variance]
    )
    assert result.prior_pull["t"] == pytest.approx(mean - seen, abs=1e-6)


def test_prediction_of_one_and_of_several():
    assert solved(SEVEN_OF_TEN | {"prior": {"t": "flat"}}).predictive.mean == pytest.approx(2 / 3)
    for method in ("exact", "quadrature"):
        three = solved(NORMAL | {"predict": 3}, method).predictive
        assert three.equal_tail == pytest.approx([7.490323, 15.41877])
        twenty = solved(model("beta(2, 3)", "bernoulli(t)", predict=20), method).predictive
        assert [twenty.mean, twenty.sd**2, twenty.mode] == pytest.approx([8, 20, 6])
    assert solved(NORMAL | {"estimate": "next"}).value == pytest.approx(111 / 11)


def test_confidence_intervals_stand_beside():
    assert solved(NORMAL).confidence_interval["t"] == pytest.approx([9.599544, 14.40046])
    assert solved(SEVEN_OF_TEN).confidence_interval["t"] == pytest.approx([0.3475471, 0.9332605])
    none = solved(model("flat", "bernoulli(t)", {"n": 10, "sum": 0}))
    assert [none.mle["t"], *none.confidence_interval["t"]] == pytest.approx([0, 0, 1 - 0.025**0.1])
    student = answer("solve", sample("normal-gamma"))["confidence_interval"]["mu"]
    assert student == pytest.approx(stats.t(4, 12, math.sqrt(0.9)).interval(0.95))


def test_laplace_gives_tierney_and_kadanes_figures_and_its_error():
    assert math.exp(solved(SEVEN_OF_TEN).log_evidence) == pytest.approx(80 / 1001)
    result = solved(SEVEN_OF_TEN, "laplace")
    assert math.exp(result.log_evidence) == pytest.approx(0.08430896)
    assert result.posterior["t"].mean == pytest.approx(0.5973557)
    assert result.error["mean"]["t"] == pytest.approx(0.6 - 0.5973557, abs=0.002)


NORMAL_GAMMA = {"h": "gamma(3, 6)", "t": "normal(10, 1 / sqrt(2 * h))"}
HARD = {
    "needle": model("normal(0, 1)", "normal(t, 1)", {"n": 10**8, "mean": 5000}),
    "far": model("beta(2, 300)", "bernoulli(t)", {"n": 10**8, "sum": 9 * 10**7}),
    "pole": model("beta(0.5, 0.1)", "bernoulli(t)", {"n": 5, "sum": 5}),
    "pole at zero": model("gamma(0.2, 1)", "poisson(t)", {"n": 10**8, "sum": 0}),
    "two peaks": model("0.3 * normal(-50, 0.01) + 0.7 * normal(50, 1)", "normal(t, 100)", [0]),
    "two unknowns": model(NORMAL_GAMMA, "normal(t, 1 / sqrt(h))", [9, 11, 12, 14, 14]),
    "two needles": model(
        NORMAL_GAMMA, "normal(t, 1 / sqrt(h))", {"n": 10**8, "mean": 1e4, "sd": 0.01}
    ),
}


def assert_same(found, due):
    assert found.log_evidence == pytest.approx(due.log_evidence, rel=1e-12, abs=2e-6)
    for own, exact in zip(found.posterior.values(), due.posterior.values(), strict=True):
        figures = [[s.mean, s.sd, s.median, *s.equal_tail, *np.ravel(s.hpd)] for s in (own, exact)]
        assert figures[0] == pytest.approx(figures[1], rel=1e-9, abs=2e-6 * exact.sd)


@pytest.mark.parametrize("name", HARD)
def test_quadrature_agrees_with_the_exact_posterior(name):
    found, due = solved(HARD[name], "quadrature"), solved(HARD[name])
    assert (found.method, due.method) == ("quadrature", "exact")
    assert_same(found, due)
    assert found.predictive.equal_tail == pytest.approx(due.predictive.equal_tail)


@pytest.mark.parametrize("method", ["importance", "mcmc"])
@pytest.mark.parametrize("name", ["far", "pole", "two peaks", "two needles"])
def test_draws_agree_within_their_stated_error(name, method):
    found, due = solved(HARD[name], method), solved(HARD[name])
    assert found.error["effective_sample_size"] > 5000
    assert abs(found.posterior["t"].mean - due.posterior["t"].mean) < 4 * found.error["mean"]["t"]
    assert abs(found.log_evidence - due.log_evidence) < 4 * found.error["log_evidence"]
    assert len(found.posterior["t"].hpd) == len(due.posterior["t"].hpd)


@pytest.mark.parametrize("name", ["needle", "two peaks", "two needles"])
def test_laplace_is_right_where_the_peaks_are_normal(name):
    found, due = solved(HARD[name], "laplace").posterior["t"], solved(HARD[name]).posterior["t"]
    assert [found.mean, found.sd] == pytest.approx([due.mean, due.sd], rel=0, abs=2e-3 * due.sd)


sizes = st.floats(-1, 3).map(lambda power: 10**power)


@settings(max_examples=15)
@given(
    st.sampled_from(["beta", "gamma", "normal"]), sizes, sizes, st.integers(0, 8), st.floats(0, 1)
)
def test_quadrature_agrees_on_random_conjugate_problems(family, a, b, digits, share):
    likelihood = {"beta": "bernoulli(t)", "gamma": "poisson(t)", "normal": "normal(t, 2)"}[family]
    data = {"n": 10**digits, "sum": round(share * 10**digits)}
    problem = model(f"{family}({a}, {b})", likelihood, data)
    assert_same(solved(problem, "quadrature"), solved(problem))


def test_three_unknowns_on_a_thin_ridge():
    prior = {"a": "normal(0, 1)", "b": "normal(0, 1)", "c": "normal(a, 2)"}
    problem = model(prior, "normal(a + b + c, 1)", {"n": 10**6, "mean": 3})
    found, due = solved(problem, "quadrature"), solved(problem)
    assert due.method == "exact"
    assert found.log_evidence == pytest.approx(due.log_evidence)
    for name in prior:
        assert found.posterior[name].equal_tail == pytest.approx(
            due.posterior[name].equal_tail, abs=1e-5
        )


def test_a_hierarchy_goes_to_draws():
    """Against quadrature over tau, with the group means integrated out by hand."""
    seen = {"a": 2.8, "b": 0.8, "c": -0.3}
    problem = {
        "prior": {"tau": "half_normal(2)"} | dict.fromkeys(seen, "normal(0, tau)"),
        "samples": {n: {"likelihood": f"normal({n}, 1)", "data": [x]} for n, x in seen.items()},
    }

    def total(g):
        return integrate.quad(
            lambda tau: (
                g(tau)
                * stats.norm.pdf(tau / 2)
                * stats.norm.pdf([*seen.values()], 0, np.hypot(1, tau)).prod()
            ),
            0,
            30,
        )[0]

    result = solved(problem)
    due = total(lambda tau: 2.8 * tau**2 / (1 + tau**2)) / total(np.ones_like)
    assert (result.method, result.error["r_hat"] < 1.01) == ("mcmc", True)
    assert abs(result.posterior["a"].mean - due) < 4 * result.error["mean"]["a"]


@pytest.mark.parametrize("method", [None, "quadrature"])
def test_a_moment_that_does_not_exist_is_null(method):
    problem = model({"t": "flat", "s": "reciprocal"}, "normal(t, s)", [9, 11, 15])
    result = solved(problem, method)
    assert (result.posterior["t"].mean, result.posterior["t"].sd) == (pytest.approx(35 / 3), None)
    assert (result.predictive.sd, result.log_evidence) == (None, None)
    assert result.posterior["t"].hpd[0] == pytest.approx(
        stats.t(2, 35 / 3, math.sqrt(28 / 9)).interval(0.95)
    )


def test_a_tail_that_rounding_cuts_short_still_has_no_mean():
    result = solved(model("half_cauchy(5)", "neg_binomial_2(3, t)", [0, 3, 1, 7, 2, 0, 12, 4]))
    assert result.posterior["t"].mean is None


def test_a_prediction_with_too_many_counts_to_list():
    found = solved(model("flat", "binomial(1e8, t)", [3e7])).predictive
    assert [found.mean, found.sd, len(found.hpd)] == pytest.approx([3e7, math.sqrt(4.2e7), 1])


def test_a_weibull_fit_to_many_rows():
    x = 3 * np.random.default_rng(1).weibull(1.5, 5000)
    result = solved(model({"k": "reciprocal", "s": "reciprocal"}, "weibull(k, s)", x.tolist()))
    shape, _, scale = stats.weibull_min.fit(x, floc=0)
    assert result.method == "quadrature"
    assert [s.mode for s in result.posterior.values()] == pytest.approx([shape, scale], rel=5e-4)


def test_many_rows_are_not_condensed_under_a_likelihood_sharper_than_their_bins():
    x, grid = np.random.default_rng(0).normal(size=1100), np.linspace(-0.5, 0.5, 1001)
    logs = stats.cauchy.logpdf(x[:, None], grid, 0.01).sum(axis=0)
    found = solved(model("flat", "cauchy(t, 0.01)", x.tolist())).posterior["t"]
    assert found.mean == pytest.approx(np.average(grid, weights=np.exp(logs - logs.max())))


def test_a_range_that_moves_with_the_unknown():
    found = solved(model("reciprocal", "uniform(0, t)", [1, 2.5, 3, 0.2])).posterior["t"]
    assert [found.mean, found.mode, *found.hpd[0]] == pytest.approx([4, 3, 3, 3 / 0.05**0.25])


def test_sums_for_a_discrete_unknown():
    lot = solved(
        model("beta_binomial(10000, 1, 19)", "hypergeometric(10000, t, n)", {"n": 87, "x": 5})
    )
    assert [lot.posterior["t"].mean, lot.predictive.mean] == pytest.approx(
        [5 + 9913 * 6 / 107, 6 / 107]
    )
    tanks = solved(model("flat", "discrete_uniform(1, t)", [19, 40, 42, 60])).posterior["t"]
    assert tanks.mean == pytest.approx(special.zeta(3, 60) / special.zeta(4, 60))


def test_a_discrete_unknown_beside_a_continuous_one():
    seen, size = np.array([[4], [6], [7]]), np.arange(7, 80)
    ways = special.comb(size, seen).prod(axis=0) * special.beta(2 + 17, 5 + 3 * size - 17)
    weights = stats.poisson.pmf(size, 15) * ways
    result = solved(model({"N": "poisson(15)", "t": "beta(2, 5)"}, "binomial(N, t)", [4, 6, 7]))
    due = [np.average(values, weights=weights) for values in (size, 19 / (7 + 3 * size))]
    assert [s.mean for s in result.posterior.values()] == pytest.approx(due)


@pytest.mark.parametrize(
    ("likelihood", "data"),
    [
        ("categorical(t)", ["a", "B", "a", "c", "a"]),
        ("categorical(t)", {"a": 3, "b": 1, "c": 1}),
        ("multinomial(n, t)", [3, 1, 1]),
    ],
)
def test_a_dirichlet_learns_from_counts(likelihood, data):
    result = solved(model("dirichlet(a=1, b=1, c=2)", likelihood, data, test="t.a > t.b"))
    assert [s.mean for s in result.posterior.values()] == pytest.approx([4 / 9, 2 / 9, 3 / 9])
    assert result.test.p_h0 == pytest.approx(stats.beta(4, 2).sf(0.5))


def test_shares_that_depend_on_one_unknown():
    """Rao's linkage data."""
    likelihood = "multinomial(n, 1/2 + t/4, (1 - t)/4, (1 - t)/4, t/4)"
    assert solved(model("flat", likelihood, [125, 18, 20, 34])).posterior[
        "t"
    ].mean == pytest.approx(0.6228061)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("exact", "the posterior of s is improper"),
        ("quadrature", "is improper: it does not fall off"),
        ("laplace", "needs a smooth peak"),
        ("importance", "importance sampling failed"),
        ("mcmc", "is improper: it does not fall off"),
    ],
)
def test_no_method_answers_for_an_improper_posterior(method, message):
    problem = model({"t": "flat", "s": "reciprocal"}, "normal(t, s)", [9])
    assert message in refusal("solve", problem, "--method", method)


def test_draws_that_have_not_converged_are_an_error(monkeypatch):
    monkeypatch.setattr("bayesdec_cli.inference.parametric.smc._MOST_STEPS", 1)
    problem = model(
        {"t": "normal(0, 100)"} | dict.fromkeys("abcde", "cauchy(t, 1)"), "normal(a, 1)"
    )
    assert "did not converge" in refusal("solve", problem | {"data": [9]})


def test_a_capital_n_is_not_the_size_of_the_sample():
    problem = model(
        {"N": "discrete_uniform(50, 900)"}, "hypergeometric(N, 30, n)", {"n": 25, "x": 5}
    )
    sizes = np.arange(50, 901)
    due = np.average(sizes, weights=stats.hypergeom.pmf(5, sizes, 30, 25))
    assert solved(problem).posterior["N"].mean == pytest.approx(due)


def test_a_parameter_may_give_the_size_that_the_data_repeat():
    problem = model("beta(1, 9)", "binomial(n, t)", {"n": 20, "x": 3}, parameters={"n": 20})
    assert solved(problem).posterior["t"].mean == pytest.approx(4 / 30)


def test_an_observation_beyond_the_reach_of_the_prior_is_pointed_at():
    text = "prior: {t: 'uniform(0, 5)'}\nlikelihood: uniform(0, t)\ndata: [1, 2, 7]"
    assert ":3:14: error: data must be from 0 to 5, not 7" in refusal("solve", text)


def test_a_lognormal_is_predicted_without_draws():
    logs = np.log(data := [9, 11, 12, 14, 14, 20])
    found = solved(model({"m": "flat", "s": "reciprocal"}, "lognormal(m, s)", data)).predictive
    due = stats.t(5, logs.mean(), logs.std(ddof=1) * math.sqrt(7 / 6)).interval(0.95)
    assert found.equal_tail == pytest.approx(np.exp(due))
    assert found.mean is None


def test_the_mean_of_very_many_observations_is_predicted_like_the_unknown_mean():
    prior = {"m": "normal(0, 10)", "s": "half_cauchy(0, 5)"}
    found = solved(model(prior, "normal(m, s)", [9, 11, 12, 14, 14], predict=10_000))
    assert np.array(found.predictive.hpd) == pytest.approx(
        np.array(found.posterior["m"].hpd), abs=0.1
    )


def test_a_widely_spread_count_is_summarised_in_whole_numbers():
    prior = {"a": "gamma(2, 1)", "b": "gamma(2, 1)"}
    found = solved(model(prior, "poisson(a * b)", [3, 4], predict=200)).predictive
    # Summed over a fine grid of a and b.
    assert [found.mode, *found.hpd[0]] == pytest.approx([602, 254, 1189], abs=30)
    assert all(figure.is_integer() for figure in [found.mode, *found.hpd[0]])


def test_the_evidence_of_a_uniform_with_unknown_centre_and_width():
    data = np.round(np.random.default_rng(1).uniform(2, 6, 30), 3)
    prior = {"c": "uniform(0, 10)", "w": "uniform(0, 10)"}
    found = solved(model(prior, "uniform(c - w / 2, c + w / 2)", data.tolist()))
    span = np.ptp(data)
    due = integrate.quad(lambda w: (w - span) * w**-30 / 100, span, 10, epsabs=0)[0]
    assert found.log_evidence == pytest.approx(math.log(due), abs=1e-5)


def test_data_make_haldanes_prior_proper():
    result = solved(model("beta(0, 0)", "bernoulli(t)", [1, 0, 0]))
    assert result.posterior["t"].equal_tail == pytest.approx(stats.beta(1, 2).interval(0.95))
    assert (result.method, result.log_evidence) == ("exact", None)
    assert "improper" in refusal("solve", model("beta(0, 0)", "bernoulli(t)", [0, 0]))


def test_a_dirichlet_is_drawn_on_request():
    problem = model("dirichlet(a=1, b=2, c=1)", "categorical(t)", {"a": 3, "b": 1, "c": 0})
    result = solved(problem | {"loss": {"only": "t.a * t.b"}}, "mcmc")
    assert (result.method, result.value) == ("mcmc", pytest.approx(1 / 6, abs=2e-3))
    assert abs(result.posterior["t.a"].mean - 0.5) < 4 * result.error["mean"]["t.a"]


def test_a_scale_with_a_mean_but_no_variance_keeps_its_mean():
    problem = {
        "prior": {"m": "student_t(2, 0, 1)", "s": "half_cauchy(1)"},
        "likelihood": "logistic(m, s)",
        "data": [2.3],
    }
    found = api.solve(api.load(problem))
    # By sums over fine grids of m and log s.
    assert found.posterior["s"].mean == pytest.approx(1.5974999, rel=1e-6)
    assert found.log_evidence == pytest.approx(-2.6846905, abs=1e-6)
