"""Neither the names of models nor their order change a probability."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer

FREE = {"m": "flat", "s": "reciprocal"}
MODELS = [
    {"prior": FREE, "likelihood": "normal(m, s)"},
    {"prior": FREE, "likelihood": "lognormal(m, s)"},
    {"prior": {"r": "jeffreys"}, "likelihood": "exponential(r)"},
    {"prior": {"s": "reciprocal"}, "likelihood": "half_normal(s)"},
]


def compared(data, names, order):
    found = answer("solve", {"data": data, "models": {names[at]: MODELS[at] for at in order}})
    chances = {model["name"]: model["probability"] for model in found["models"]}
    return [chances[names[at]] for at in sorted(order)], found


@settings(max_examples=5)
@given(
    st.lists(st.integers(1, 200), min_size=5, max_size=9, unique=True),
    st.permutations("abcd"),
    st.permutations(range(4)),
    st.integers(2, 4),
)
def test_names_and_order_do_not_matter(data, names, order, count):
    due, _ = compared(data, "dcba", sorted(order[:count]))
    assert compared(data, names, order[:count])[0] == pytest.approx(due, rel=1e-9)


def test_models_of_one_size_are_weighed_by_the_geometric_factor():
    (normal, lognormal), found = compared([8, 20, 31, 45, 51, 60, 72, 95, 145, 88], "ab", [0, 1])
    assert normal / lognormal == pytest.approx(0.9940, abs=1e-4)
    assert sum(f["log_bayes_factor"] for f in found["bayes_factors"]) == pytest.approx(0, abs=1e-12)
