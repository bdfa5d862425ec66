"""What a parametric file may say, and the fault and place of what it may not."""

import pytest
from support import answer, refusal, run


def text(prior="beta(1, 1)", likelihood="bernoulli(t)", data="[1, 0]", more=""):
    return f"prior:\n  t: {prior}\nlikelihood: {likelihood}\ndata: {data}\n{more}"


@pytest.mark.parametrize(
    ("likelihood", "data"),
    [
        ("bernoulli(t)", "[yes, yes, no, yes]"),
        ("bernoulli(t)", "{n: 4, x: 3}"),
        ("bernoulli(t)", "{n: 4, mean: 75%}"),
        ("binomial(n, t)", "[1, 1, 0, 1]"),
        ("binomial(n, t)", "{n: 4, sum: 3}"),
        ("binomial(4, t)", "{x: 3}"),
        ("binomial(4, t)", "{n: 4, x: 3}"),
        ("binomial(2, t)", "{n: 2, sum: 3}"),
        ("Binomial(2, T)", "[2, 1]"),
    ],
)
def test_every_spelling_of_three_in_four(likelihood, data):
    found = answer("solve", text(likelihood=likelihood, data=data))
    assert found["posterior"]["t"]["mean"] == pytest.approx(4 / 6)


def test_a_parameter_may_be_called_n():
    found = answer("solve", text("flat", "binomial(n, t)", "[3]", "parameters: {n: 4}\npredict: 2"))
    assert found["predictive"]["mean"] == pytest.approx(8 * 4 / 6)


def test_a_prior_is_cut_to_what_the_likelihood_allows():
    problem = text("normal(0, 1)", "poisson(t)", "[]")
    assert "note: t must be 0 or more, so its prior is cut" in run("solve", problem).stderr
    assert answer("solve", problem)["posterior"]["t"]["mean"] == pytest.approx(0.7978846)


def test_the_row_of_a_csv_file_is_named(tmp_path):
    (tmp_path / "d.csv").write_text("count\n3\n-1\n")
    message = refusal("solve", text("flat", "poisson(t)"), "--data", tmp_path / "d.csv")
    assert "d.csv:3:1: error: count must be a whole number, 0 or more, not -1" in message


@pytest.mark.parametrize(
    ("problem", "fault"),
    [
        (text(data="[1, 2]"), "4:11: error: data must be 0 or 1, not 2"),
        (text("flat", "lognormal(t, 1)", "[1, 0]"), "4:11: error: data must be above 0, not 0"),
        (text(data="{n: 3, sum: 4}"), "4:19: error: 3 observations of bernoulli(t) cannot have"),
        (
            text(likelihood="binomial(n, t)", data="{n: 3, x: 4}"),
            "4:17: error: the outcome must be",
        ),
        (text("flat", "cauchy(t, 1)", "{n: 3, mean: 1}"), "4:7: error: this summary does not hold"),
        (text("flat", "normal(0, t)", "{n: 3, mean: 1}"), "add 'sd' to it"),
        (
            text("uniform(0, 1)", "uniform(0, t)", "[2]"),
            "4:8: error: data must be from 0 to 1, not 2",
        ),
        (text("reciprocal", data="[0, 0]"), "2:6: error: the posterior of t is improper"),
        (text("flat", "normal(t, 1)", "[]"), "2:6: error: the posterior of t is improper"),
        (text("normal(u, 1)\n  u: flat"), "2:6: error: the prior of t names u"),
        (text("flat", "student_t(t, 0, 1)"), "2:6: error: the posterior of t is improper"),
        (text("uniform(2, 3)"), "2:6: error: t must be from 0 to 1, which its prior rules out"),
        (text("gamma(2, 1)", "binomial(t, 0.5)"), "2:6: error: t must be a whole number"),
        (text("jeffreys", "student_t(t, 0, 1)"), "2:6: error: Jeffreys' prior for t is not known"),
        (text("{0.2: 0.5, 0.8: 0.6}"), "2:6: error: the prior of t adds up to 1.1"),
        (text("dirichlet(a=1, b=1)", "categorical(t)", "[a, c]"), "4:11: error: unknown category"),
        (text("dirichlet(a=1, b=1)", "poisson(t.a)"), "2:6: error: a dirichlet is learned only"),
        (text(more="loss: {a: t}\ntest: t < 1"), "6:7: error: 'loss' and 'test' cannot stand"),
        (text(more="level: 95"), "5:8: error: 'level' must lie strictly between 0 and 1"),
        (text(more="estimate: {loss: huber}"), "5:18: error: unknown loss 'huber'"),
        (text(more="parameters: {t: 1}"), "5:14: error: 't' names both a parameter and an unknown"),
        ("prior: beta(1, 1)\nlikelihood: bernoulli(t)", "1:8: error: the prior must give each"),
    ],
)
def test_faults(problem, fault):
    assert fault in refusal("solve", problem)


def test_independent_faults_come_together():
    message = refusal("solve", text("beta(-1, 1)", "bernouli(t)", more="loss: {a: u}"))
    assert message.count("error:") == 3


def test_a_method_that_does_not_apply():
    problem = text("cauchy(0, 1)", "normal(t, 1)")
    assert "--method exact does not apply to t" in refusal("solve", problem, "--method", "exact")


def test_a_prior_may_be_a_known_value():
    found = answer("solve", text("normal(0, 2)\n  s: 2", "normal(t, s)", "[3]"))
    assert (found["method"], found["posterior"]["t"]["mean"]) == ("exact", pytest.approx(1.5))
    assert found["predictive"]["sd"] == pytest.approx(6**0.5)
