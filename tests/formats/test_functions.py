"""A file's own functions, sums and products, and the functions of a distribution."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import answer, refusal

from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.yaml_nodes import Scalar


def read(text):
    return Scope(["a", "b"]).expression(Scalar(Source("test"), 1, 1, text))


def paying(payoff, **more):
    return {"tree": {"decision": "d", "options": {"go": {"payoff": payoff}}}, **more}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("sum(t, 1, 20, t)", 210),
        ("SUM(T, 1, 4, a * t)", 20),
        ("sum(a, a, b, a)", 5),
        ("sum(t, 1, 0, a)", 0),
        ("product(t, b, a, t)", 1),
        ("product(t, 1, 5, t)", 120),
        ("sum(t, 1, 2.9, t)", 3),
        ("sum(t, 1, 0.3 / 0.1, t)", 6),
        ("sum(i, 1, b, sum(j, 1, i, a * i * j))", 50),
        ("sum(i, 1, 3, sum(i, 1, i, i))", 10),
        ("sum(t, 1, 100000, a / 2^t)", 2),
        ("mod(17, 5) + mod(-1, b)", 4),
        ("round(2.675, a)", 2.68),
        ("round(1250, -2) + round(-a / 4)", 1299),
        ("hazard(weibull(a, b), 1000)", 2 / 3 * 1000 / 3),
        ("hazard(geometric(0.3), b)", 0.3),
        ("survival(poisson(a), b)", stats.poisson.sf(3, 2)),
        ("density(normal(a, variance=b), 1)", stats.norm.pdf(1, 2, 3**0.5)),
        ("quantile(gamma(a, b), 90%)", stats.gamma.ppf(0.9, 2, scale=1 / 3)),
        ("cdf(0.25 * uniform(0, a) + 0.75 * uniform(0, b), 1)", 0.375),
        ("cdf(normal(0, 1), quantile(normal(0, 1), 1 / a))", 0.5),
        ("sum(t, 1, b, survival(exponential(t), a))", np.exp([-2, -4, -6]).sum()),
    ],
)
def test_values(text, value):
    expression = read(text)
    assert expression({"a": 2.0, "b": 3.0}) == pytest.approx(value, rel=1e-9)
    again = pickle.loads(pickle.dumps(expression))
    assert again.term == expression.term


@given(st.lists(st.tuples(st.integers(-3, 9), st.integers(-3, 9)), min_size=1, max_size=5))
def test_limits_may_differ_within_a_batch(limits):
    a, b = np.array(limits, dtype=float).T
    found = read("sum(i, a, b, product(j, 1, i, j + b))")({"a": a, "b": b})
    due = [
        sum(np.prod([j + high for j in range(1, i + 1)]) for i in range(low, high + 1))
        for low, high in limits
    ]
    assert found == pytest.approx(due)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(1, 2, 3)", "sum takes a name, two limits and a term"),
        ("sum(t, 1, 1e9, t)", "too many terms in a sum"),
        ("sum(i, 1, 1e4 * a, sum(j, 1, 1e4, i * j))", "too many terms in a sum"),
        ("sum(t, 1, 3, t) + t", "unknown name 't'"),
        ("cdf(a, 1)", "expected a distribution, found 'a'"),
        ("cdf(normal(0, -1), a)", "sd of normal must be above 0"),
        ("cdf(lognormal(mean=1, sd=-a), 1)", "is not defined when a = 2"),
        ("quantile(normal(0, 1), a)", "is not defined when a = 2"),
        ("cdf(flat, 1)", "not a proper distribution"),
        ("survivl(normal(0, 1), 1)", "did you mean 'survival'"),
    ],
)
def test_faults(text, message):
    with pytest.raises(ProblemError, match=message):
        read(text)({"a": 2.0, "b": 3.0})


def test_a_function_sees_the_names_where_it_is_called_but_not_its_callers_arguments():
    problem = """
    parameters: {x: 10, rate: 1}
    functions:
      "outer(x, y)": inner(y) + x
      inner(t): x * t * rate
    tree:
      decision: d
      options:
        plain: {payoff: "outer(1, 2)"}
        doubled: {with: {rate: 2}, payoff: "sum(x, 1, 1, outer(x, 2))"}
    """
    assert answer("solve", problem)["options"] == {"plain": 21, "doubled": 41}


def test_a_files_own_names_hide_the_new_built_in_ones():
    own = {"functions": {"f(x)": "x / 4", "mod(x)": "x + 1"}, "tables": {"survival": [7]}}
    payoff = "mod(1) + survival(1) + cdf(f(1) * uniform(0, 1) + f(3) * uniform(1, 2), 1)"
    assert answer("solve", paying(payoff, **own))["value"] == 9.25


def test_a_function_may_stand_for_a_distribution():
    functions = {"life(s)": "exponential(mean=s)"}
    assert answer("solve", paying("hazard(life(4), 1)", functions=functions))["value"] == 0.25


def test_a_short_sum_is_seen_to_be_linear():
    parameters = {"price": {"distribution": "gamma(3, 2)"}}
    found = answer("solve", paying("sum(t, 1, 3, price * t)", parameters=parameters))
    assert found["value"] == pytest.approx(9, rel=1e-14)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"g(x)": "h(x)", "h(x)": "g(x)"}, "in a circle: g -> h -> g"),
        ({"g": "1"}, "expected a function's name and the names of its arguments"),
        ({"g(x, X)": "1"}, "two arguments of g have the same name"),
        ({"exp(x)": "1"}, "'exp' is a built-in function"),
        ({"g(x, y)": "1"}, "g takes 2 arguments, not 1"),
        ({"g(x)": "x + z"}, "unknown name 'z', in g as line 5 calls it"),
        (
            {"g(x)": "g0(x)", "g40(x)": "x * a"}
            | {f"g{i}(x)": f"g{i + 1}(x) + g{i + 1}(x + 1)" for i in range(40)},
            "too many operations",
        ),
    ],
)
def test_faults_in_functions(functions, message):
    assert message in refusal("solve", paying("g(a)", functions=functions, parameters={"a": 1}))
