"""Likelihoods that name columns, censoring, and separation."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from support import answer, printed, refusal

import bayesdec_cli as api

approx = pytest.approx
LINKED = {
    "logistic": ("bernoulli(inv_logit({}))", sm.Logit),
    "probit": ("bernoulli(cdf(normal(0, 1), {}))", sm.Probit),
    "poisson": ("poisson(exp({}))", sm.Poisson),
}


def regression(family, x, y, prior="flat"):
    names = [f"x{at}" for at in range(1, x.shape[1] + 1)]
    predictor = " + ".join(["b0", *(f"b{name[1:]} * {name}" for name in names)])
    return {
        "data": {**dict(zip(names, x.T.tolist(), strict=True)), "y": y.tolist()},
        "prior": {f"b{at}": prior for at in range(len(names) + 1)},
        "likelihood": LINKED[family][0].format(predictor),
    }


def simulated(family, rows, columns, rng):
    x = rng.normal(size=(rows, columns))
    eta = 0.3 + x @ rng.normal(0, 0.4, columns)
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(rows) < special.expit(eta)
    return x, y.astype(int)


@pytest.mark.parametrize("family", LINKED)
def test_the_maximum_and_its_errors_are_those_of_statsmodels(family):
    x, y = simulated(family, 200, 3, np.random.default_rng(1))
    fit = LINKED[family][1](y, sm.add_constant(x)).fit(disp=False, tol=1e-12)
    found = api.solve(api.load(regression(family, x, y)), method="normal").posterior.values()
    assert [one.mode for one in found] == approx(fit.params, abs=1e-6)
    assert [one.sd for one in found] == approx(fit.bse, rel=1e-4)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_many_rows_agree_with_plain_importance_sampling(family):
    rng = np.random.default_rng(2)
    x, y = simulated(family, 3000, 3, rng)
    model = LINKED[family][1](y, sm.add_constant(x))
    fit = model.fit(disp=False)
    found = api.solve(api.load(regression(family, x, y)))
    assert found.method == "importance"
    proposal = stats.multivariate_normal(fit.params, fit.cov_params())
    half = proposal.rvs(500, random_state=rng)
    draws = np.vstack([half, 2 * fit.params - half])
    weights = special.softmax([model.loglike(b) for b in draws] - proposal.logpdf(draws))
    errors = np.array([*found.error["mean"].values()])
    assert np.all(np.abs([s.mean for s in found.posterior.values()] - weights @ draws) < 4 * errors)
    assert [one.sd for one in found.posterior.values()] == approx(fit.bse, rel=0.02)
    assert np.all(np.abs([s.mode for s in found.posterior.values()] - fit.params) < 0.2 * fit.bse)


def censored_times(rng, a, b):
    x = rng.normal(size=12)
    life, watched = rng.weibull(1.5, 12) * np.exp(a + b * x), rng.uniform(0.2, 3, 12)
    data = {"x": x, "t": np.minimum(life, watched), "censored": (life > watched).astype(int)}
    return data, "weibull(1.5, exp(a + b * x))"


def successes(rng, a, b):
    x, tried = rng.normal(size=6), rng.integers(1, 6, 6)
    data = {"x": x, "n": tried, "y": rng.binomial(tried, special.expit(a + b * x))}
    return data, "binomial(n, inv_logit(a + b * x))"


def counts(rng, a, b):
    x, years = rng.normal(size=6), rng.uniform(1, 3, 6)
    data = {"x": x, "years": years, "y": rng.poisson(years * np.exp(a + b * x))}
    return data, "poisson(years * exp(a + b * x))"


@pytest.mark.parametrize("model", [censored_times, successes, counts])
def test_the_truth_has_a_uniform_rank(model):
    """Simulation-based calibration (Talts and others, 2018)."""
    rng, ranks = np.random.default_rng(3), []
    for truth in rng.normal(0, 0.7, 40):
        data, likelihood = model(rng, 0.4, truth)
        written = {"parameters": {"a": 0.4}, "prior": {"b": "normal(0, 0.7)"}}
        written |= {"data": {k: x.tolist() for k, x in data.items()}, "likelihood": likelihood}
        ranks.append(float(api.solve(api.load(written)).beliefs.marginal("b").cdf(truth)))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_censored_exponential_times_give_the_gamma_posterior():
    data = {"hours": [3, 5, 8, 10, 10], "running": [0, 0, 0, 1, 1], "censored": "running"}
    written = {"prior": {"r": "gamma(2, 4)"}, "likelihood": "exponential(r)", "data": data}
    found = answer("solve", written)["posterior"]["r"]
    assert (found["mean"], found["sd"]) == approx((5 / 40, 5**0.5 / 40))
    assert "2 of the 5 values are censored" in " ".join(printed("solve", written).split())


def test_a_censored_count_is_at_least_its_value():
    data = {"y": [0, 1], "censored": [0, 1]}
    written = {"prior": {"r": "exponential(1)"}, "likelihood": "poisson(r)", "data": data}
    # exp(-2r) (1 - exp(-r))
    assert answer("solve", written)["posterior"]["r"]["mean"] == approx((1 / 4 - 1 / 9) * 6)


def test_rows_of_a_conjugate_pair_are_exact_and_predict():
    data = {"n": [10, 20, 20], "x": [3, 5, 5]}
    written = {"prior": {"p": "beta(1, 1)"}, "likelihood": "binomial(n, p)", "data": data}
    found = answer("solve", written | {"predict": {"n": 26}})
    assert found["method"] == "exact"
    assert found["predictive"]["mean"] == approx(26 * 14 / 52)
    ways = special.comb(10, 3) * special.comb(20, 5) ** 2
    assert found["log_evidence"] == approx(np.log(ways * special.beta(14, 38)))


def has_endless_direction(design, y):
    signed = design * (2 * y - 1)[:, None]
    best = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1))
    return -best.fun > 1e-9 or np.linalg.matrix_rank(design) < design.shape[1]


def test_exactly_the_separated_samples_are_refused():
    rng, seen = np.random.default_rng(4), set()
    for _ in range(25):
        x, y = rng.integers(-2, 3, (7, 2)), rng.integers(0, 2, 7)
        seen.add(separated := has_endless_direction(sm.add_constant(x, has_constant="add"), y))
        problem = api.load(regression("logistic", x, y))
        if separated:
            with pytest.raises(api.ProblemError, match=r"improper.*(separated|collinear)"):
                api.solve(problem)
        else:
            assert api.solve(problem, method="normal").posterior
    assert seen == {True, False}


def test_separation_is_refused_in_other_families_and_cured_by_a_prior():
    x, y = np.array([[0], [0], [1], [1]]), np.array([2, 3, 0, 0])
    assert "b1 is improper: the data are separated" in refusal("solve", regression("poisson", x, y))
    assert (
        answer("solve", regression("poisson", x, y, "normal(0, 2)"))["posterior"]["b1"]["mean"] < 0
    )
    data = {"x": [0, 0, 1, 1], "t": [1, 2, 3, 4], "censored": [0, 0, 1, 1]}
    written = {"prior": {"a": "flat", "b": "flat"}, "likelihood": "exponential(exp(a + b * x))"}
    assert "separated" in refusal("solve", written | {"data": data})


DOSES = """
parameters: {level: {value: 1, range: [0, 2]}, spread: {value: 2, range: [1, 4]}}
data:
  dose: [0, 1, 2, 3]
  tried: [5, 5, 5, 5]
  cured: [1, 2, 2, 5]
prior: {a: "normal(0, spread)", b: "normal(0, 2)"}
likelihood: binomial(tried, inv_logit(a + b * dose))
predict: {dose: level, tried: 10}
payoff: {treat: next - 4, wait: 0}
"""


@pytest.mark.parametrize(("name", "ends"), [("level", (0, 2)), ("spread", (1, 4))])
def test_a_sweep_agrees_with_solving_at_its_ends(name, ends):
    points = answer("sensitivity", DOSES, "--vary", f"{name}={ends[0]}:{ends[1]}")
    for point, end in zip(("low", "high"), ends, strict=True):
        alone = answer("solve", DOSES, "--set", f"{name}={end}")
        assert points["parameters"][name][point]["options"] == approx(alone["options"], abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2, 2, 5]", "2, 2, 6]", ":5:20: error: cured must be a whole number, from 0 to 5, not 6"),
        ("[5, 5, 5, 5]", "[5, 5, 2.5, 5]", "must be a whole number, 0 or more, not 2.5"),
        ("b * dose", "b * log(dose)", "is not defined for this row"),
        ("b * dose", "b * dosage", "did you mean 'dose'"),
        ("dose: level, ", "", "lacks column 'dose'"),
        ("predict: {dose: level, tried: 10}", "", "'predict' for any columns"),
        ("  cured:", "  age: [1, 2, 3, 4]\n  cured:", "add 'column' to the data: age or cured"),
        ("  cured:", "  censored: dose\n  cured:", "dose must be 0 or 1, not 2"),
        ("payoff:", "sampling: {max: 3}\npayoff:", "the likelihood names columns"),
    ],
)
def test_faults_are_placed(old, new, message):
    assert message in refusal("solve", DOSES.replace(old, new))


def test_models_that_name_different_columns_are_compared_on_the_same_rows():
    data = {"x": [0, 1, 2, 3], "y": [1, 2, 2, 5]}
    models = {
        "level": {"prior": {"a": "gamma(2, 1)"}, "likelihood": "poisson(a)"},
        "rising": {"prior": {"a": "gamma(2, 1)"}, "likelihood": "poisson(a * (1 + x))"},
    }
    found = answer("solve", {"data": data, "models": models})["models"]
    odds = (5 / 11) ** 12 * 2**2 * 3**2 * 4**5
    chances = {model["name"]: model["probability"] for model in found}
    assert chances["rising"] / chances["level"] == approx(odds)


def test_a_level_of_a_column_of_names_is_an_indicator():
    def problem(arm, term, new):
        return {
            "data": {"arm": arm, "days": [2, 3, 1, 4, 2, 5], "fits": [1, 0, 3, 7, 2, 4]},
            "prior": {"a": "normal(0, 2)", "b": "normal(0, 2)"},
            "likelihood": f"poisson(days * exp(a + b * {term}))",
            "predict": {"arm": new, "days": 2},
        }

    arms, marks = ["drug", "Drug", "none given", "low", "~", "low"], [1, 1, 0, 0, None, 0]
    for level, mark in (("drug", 1), ("low", 0)):
        found = answer("solve", problem(arms, "arm.drug", level))
        due = answer("solve", problem(marks, "arm", mark))
        assert (found["posterior"], found["predictive"]) == (due["posterior"], due["predictive"])
    assert "arm.drug is 1 in the rows" in refusal("solve", problem(arms, "arm", "drug"))
    assert "did you mean 'arm.drug'" in refusal("solve", problem(arms, "arm.drugs", "drug"))
    assert "unknown level of arm" in refusal("solve", problem(arms, "arm.drug", "high"))
