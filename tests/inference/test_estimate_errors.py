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
