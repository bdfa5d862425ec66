import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdec_cli.core.errors import ProblemError, Source
from bayesdec_cli.core.expression import degree
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.yaml_nodes import Scalar
from bayesdec_cli.numerics.roots import find_root


def read(text):
    return Scope(["a", "b"]).expression(Scalar(Source("test"), 1, 1, text))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e3", 1000),
        ("2/19", 2 / 19),
        ("7%", 0.07),
        ("12,5 %", 0.125),
        ("1_000", 1000),
        ("1,000,000", 1e6),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        ("−5", -5),
        ("010", 10),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        ("8 / 4 / 2", 1),
        ("1 - 2 - 3", -4),
        ("A * -B", -6),
        ("1 < a <= 2", 1),
        ("3 > a > 2", 0),
        ("(a < b) + (a < b)", 2),
        ("not a > b and b = 3", 1),
        ("if(a = 2, 10, log(-1))", 10),
        ("min(a, b, 1) + MAX(a, b)", 4),
        ("round(2.5)", 3),
        ("npv(10%, -100, 55, 60.5)", 0),
        ("rate_to_probability(log(2), 2)", 0.75),
    ],
)
def test_value(text, value):
    assert read(text)({"a": 2.0, "b": 3.0}) == pytest.approx(value, rel=1e-15, abs=1e-12)


def test_a_batch_names_the_case_that_fails():
    with pytest.raises(ProblemError, match=r"'log\(a\)' is not defined when a = -2"):
        read("log(a)")({"a": np.array([1.0, -2.0])})


@pytest.mark.parametrize(
    ("text", "expected"),
    [("b^2", 0), ("a * b / 3 - 1", 1), ("a * (1 - a)", 2), ("b / a", math.inf)],
)
def test_degree(text, expected):
    assert degree(read(text).term, {"a"}) == expected


def arithmetic():
    return st.recursive(
        st.sampled_from(["a", "b", "2.5", "7"]),
        lambda inner: st.one_of(
            st.tuples(inner, st.sampled_from([" + ", " - ", " * "]), inner).map("".join),
            inner.map("-{}".format),
            inner.map("({})".format),
            inner.map("({}) ** 2 / 7".format),
        ),
    )


@given(arithmetic())
def test_precedence_agrees_with_python(text):
    values = {"a": 1.5, "b": -0.25}
    assert read(text)(values) == pytest.approx(eval(text, dict(values)))


PIECES = [*"ab019.,%_e+-*/^()<>=! `", "max", "if", "not", "npv", "−", "٣", "²", "1e999"]


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES)).map("".join)))
def test_any_text_gives_a_finite_number_or_a_placed_error(text):
    try:
        outcome = read(text)({"a": 2.0, "b": 0.0})
    except ProblemError as error:
        outcome = error.faults[0].place.line
    assert math.isfinite(outcome)


def test_roots_of_a_batch_with_a_jump_and_an_infinity():
    targets = np.array([1e-9, 2.0, 1e9])
    assert find_root(lambda x: x**3 - targets, 0, 1e4) == pytest.approx(np.cbrt(targets), rel=1e-14)
    assert find_root(lambda x: np.where(x < 0.3, -1, np.inf), 0, 1) == pytest.approx(0.3)
