"""An estimate that is read from draws states its error, and shows no digit beyond it."""

import re

import pytest
from scipy import stats
from support import answer, printed

import bayesdec_cli

# The product of four lognormals is lognormal(2, 1).
PRODUCT = {
    "prior": dict.fromkeys("abcd", "lognormal(0.5, 0.5)"),
    "estimate": {"of": "a * b * c * d", "loss": "absolute"},
}


def test_a_median_from_draws_has_an_honest_error():
    found = answer("solve", PRODUCT)
    error = found["error"]["standard_error"]["estimate"]
    assert (
        abs(found["estimate"] - stats.lognorm(1, scale=2.718281828**2).median()) < 4 * error < 0.2
    )


def test_the_text_rounds_it():
    assert re.search(r"as 7\.\d\d?, the posterior median", printed("solve", PRODUCT))


def test_the_error_of_an_option_is_that_of_its_whole_amount():
    problem = {
        "prior": {"a": "cauchy(0, 1)", "b": "half_normal(3)"},
        "likelihood": "normal(a, b)",
        "data": [1.2, 0.4, 3.1, 2.2, 5.0, 0.9, 1.7, 2.8],
        "loss": {
            "scaled": "1000 * (max(a, 2) + max(b, 2))",
            "expanded": "1000 * max(a, 2) + 1000 * max(b, 2)",
            "mostly affine": "1000 * a + max(b, 2)",
        },
    }
    exact, drawn = (
        bayesdec_cli.solve(bayesdec_cli.load(problem), method=method) for method in (None, "mcmc")
    )
    errors = drawn.error["standard_error"]
    assert errors["options.scaled"] == pytest.approx(errors["options.expanded"])
    for name, loss in exact.options.items():
        assert abs(drawn.options[name] - loss) < 4 * errors[f"options.{name}"] < 0.01 * loss


# The posterior of p is beta(9, 6), whose mean is 0.6 and whose variance is 0.015.
PROPORTION = {
    "prior": {"p": "beta(2, 3)"},
    "likelihood": "binomial(n, p)",
    "data": {"n": 10, "x": 7},
    "loss": {
        "affine": "1000 * p",
        "far": "1e9 + 1000 * p",
        "square": "(100 * p)^2",
        "sure": "700 + 0 * p",
    },
}


@pytest.mark.parametrize("method", ["mcmc", "importance"])
def test_an_option_that_needs_only_moments_has_the_error_of_the_draws(method):
    drawn = bayesdec_cli.solve(bayesdec_cli.load(PROPORTION), method=method)
    errors = drawn.error["standard_error"]
    assert errors["options.affine"] == pytest.approx(1000 * drawn.error["mean"]["p"], rel=0.3)
    assert errors["options.far"] == pytest.approx(errors["options.affine"])
    assert "options.sure" not in errors
    for name, loss in {"affine": 600, "square": 3750}.items():
        assert abs(drawn.options[name] - loss) < 4 * errors[f"options.{name}"] < 0.01 * loss
    assert re.search(
        r"Choose affine: \D*\d{3}(\.\d)?\.\n", printed("solve", PROPORTION, "--method", method)
    )


def test_an_exact_factor_adds_no_error_beside_a_simulated_one():
    problem = {
        "prior": {"p": "beta(2, 3)"} | dict.fromkeys("abcd", "logistic(0, 1)"),
        "likelihood": "normal(a + b + c + d, 1)",
        "data": [1.2, 0.4],
        "loss": {"exact": "1000 * p", "drawn": "a + b + c + d", "both": "1000 * p + a + b + c + d"},
    }
    errors = answer("solve", problem)["error"]["standard_error"]
    assert "options.exact" not in errors
    assert errors["options.both"] == pytest.approx(errors["options.drawn"])


def test_resampling_a_mixture_of_simulated_parts_does_not_shrink_the_error():
    problem = {
        "prior": {"k": {"1": 0.5, "2": 0.5}, "m": "logistic(0, 1)"},
        "likelihood": "normal(m, k)",
        "data": [1.2, 0.4, 2.0],
        "loss": {"kinked": "max(m, -50)", "sure": 2},
    }
    error = answer("solve", problem, "--method", "mcmc")["error"]
    # Over twelve seeds, the root mean square distance from the value by quadrature is 0.0031.
    assert error["standard_error"]["options.kinked"] == pytest.approx(0.0031, rel=0.35)
