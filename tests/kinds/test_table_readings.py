"""Tables and expressions that could be read in more than one way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import answer, refusal

import bayesdec_cli as api
from bayesdec_cli.kinds.table.model import covering

SICK = "states: [healthy, ill]\nactions: [wait, treat]\nprior: [0.7, 0.3]\n"
TWINS = "states: [H0, H1]\nactions: [H0, H1]\nprior: [0.7, 0.3]\n"


@pytest.mark.parametrize(
    "table",
    [
        SICK + "loss: [[0, 1], [10, 0]]\n",
        TWINS + "loss: {H0: {H0: 0, H1: 1}, H1: {H0: 10, H1: 0}}\n",
        TWINS + "loss: {H1: [10, 0], H0: [0, 1]}\n",
    ],
)
def test_a_table_that_reads_both_ways_needs_rows(table):
    assert "'rows: states' or 'rows: actions'" in refusal("solve", table)
    for rows, options in (("states", [3, 0.7]), ("actions", [0.3, 7])):
        found = answer("solve", f"{table}rows: {rows}\n")["options"]
        assert list(found.values()) == pytest.approx(options)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (SICK + "loss: [[0, 1], [1, 0]]", [0.3, 0.7]),
        (SICK + "loss: [[0, 2 * c], [2*c, 0]]\nparameters: {c: 1}", [0.6, 1.4]),
        (SICK + "loss: [4, 5]", [4, 5]),
        (SICK + "loss: {healthy: [0, 1], ill: [10, 0]}", [3, 0.7]),
        (SICK + "loss: [{wait: 0, treat: 1}, {wait: 10, treat: 0}]", [3, 0.7]),
        (SICK + "loss: [{healthy: 0, ill: 1}, [10, 0]]", [0.3, 7]),
        (SICK.replace("treat", "treat, test") + "loss: [[0, 1, 2], [10, 0, 2]]", [3, 0.7, 2]),
    ],
)
def test_names_shape_or_symmetry_settle_it(table, options):
    assert list(answer("solve", table)["options"].values()) == pytest.approx(options)


def test_an_array_needs_rows_too():
    table = {"states": ["a", "b"], "actions": ["x", "y"], "loss": np.array([[0, 1], [10, 0]])}
    with pytest.raises(api.ProblemError, match="could be the states or the actions"):
        api.load(table)


def test_pandas_objects_are_read_by_label():
    pd = pytest.importorskip("pandas")
    states, actions = ["low", "medium", "high"], ["small", "medium", "large"]
    payoff = pd.DataFrame([[7, 7.5, 8], [5, 14, 14], [-9, 10, 20]], index=actions, columns=states)
    prior = pd.Series({"low": 0.2, "medium": 0.5, "high": 0.3})
    signal = pd.DataFrame({"good": [0.1, 0.5, 0.9], "bad": [0.9, 0.5, 0.1]}, index=states)
    for p, table in [
        (prior.sort_index(), payoff),
        (prior, payoff.sort_index()),
        (prior.reset_index(drop=True), payoff.T.sort_index()),
        (prior, payoff.reset_index(drop=True).sort_index(axis=1)),
    ]:
        problem = {"states": pd.Series(states), "actions": actions, "prior": p, "payoff": table}
        problem["experiments"] = {"poll": {"likelihood": signal.sort_index()}}
        options = api.solve(api.load(problem)).options
        assert options == pytest.approx(
            {"small": 7.55, "medium": 12.2, "large": 9.2, "poll": 12.54}
        )
    with pytest.raises(api.ProblemError, match="unknown state 'huge'"):
        api.load(problem | {"prior": prior.rename({"high": "huge"})})


def test_a_likelihood_may_be_a_frame():
    pd = pytest.importorskip("pandas")
    signal = pd.DataFrame({"yes": [0.9, 0.2], "no": [0.1, 0.8]}, index=["b", "a"])
    problem = {"states": ["a", "b"], "actions": ["x", "y"], "prior": [0.5, 0.5]}
    problem |= {"loss": [[0, 1], [1, 0]], "experiments": {"look": {"likelihood": signal}}}
    after = api.solve(api.load(problem), {"look": "yes"})
    assert after.options == pytest.approx({"x": 9 / 11, "y": 2 / 11})


PILOT = """
parameters: {n: N}
states: {low: {t: 0.3}, high: {t: 0.7}}
actions: [stop, go]
prior: [0.5, 0.5]
loss: {stop: [0, 10], go: [10, 0]}
experiments: {pilot: {likelihood: "FAMILY"}}
"""


@pytest.mark.parametrize("family", ["binomial(n, t)", "poisson(n * t)"])
def test_outcomes_widen_to_the_size_that_is_tried(family, tmp_path):
    def loaded(n):
        (tmp_path / "pilot.yaml").write_text(PILOT.replace("N", n).replace("FAMILY", family))
        return api.load(tmp_path / "pilot.yaml")

    wide = covering(loaded("2"), {"n": np.array([-1.0, 5, 40])})
    found = api.solve(api.load(wide, {"n": 40})).options
    assert found == pytest.approx(api.solve(loaded("40")).options)


def test_a_sample_size_can_be_set_and_swept():
    def pilot(n):
        return PILOT.replace("N", n).replace("FAMILY", "binomial(n, t)")

    due = answer("solve", pilot("9"))["value"]
    assert answer("solve", pilot("2"), "--set", "n=9")["value"] == pytest.approx(due)
    swept = answer("sensitivity", pilot("{value: 2, range: [1, 9]}"))
    assert swept["parameters"]["n"]["high"]["value"] == pytest.approx(due)


@given(st.lists(st.sampled_from(["+ a", "- 2", "* 1.01", "/ 1.02", "- a"]), max_size=7))
def test_a_long_run_has_the_value_that_python_gives(pattern):
    text = "a " + " ".join(pattern * 150)
    terms = text.replace("- ", "+ -").split("+")
    problem = {"parameters": {"a": 3, "b": text}, "states": ["s"], "actions": ["x"], "loss": ["b"]}
    found = api.load(problem).parameters.resolve()["b"]
    assert found == pytest.approx(sum(_product(term) for term in terms), abs=1e-8)


def _product(term):
    first, *rest = term.replace("a", "3").split()
    value = float(first)
    for operator, number in zip(rest[::2], map(float, rest[1::2]), strict=True):
        value = value * number if operator == "*" else value / number
    return value


@pytest.mark.parametrize("loss", ["[! c, 1]", "[!c , 1]", "!!seq [c, 1]", "[!!float 2, 1]"])
def test_a_yaml_tag_is_an_error(loss):
    assert "is a YAML tag" in refusal("solve", f"{SICK}parameters: {{c: 1}}\nloss: {loss}\n")
