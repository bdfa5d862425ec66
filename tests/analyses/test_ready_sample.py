"""A ready sample, against plain means over its rows."""

import numpy as np
import pytest
from support import answer, refusal

import bayesdec_cli as api

A, B = np.random.default_rng(1).multivariate_normal([1, 1], [[1, 0.8], [0.8, 1]], 300).T
CHANCE = 1 / (1 + np.exp(-A))


def choice(parameters=None, **payoffs):
    options = {name: {"payoff": payoff} for name, payoff in payoffs.items()}
    problem = {"draws": {"a": A.tolist(), "b": B.tolist()}, "parameters": parameters or {}}
    return problem | {"tree": {"decision": "d", "options": options}}


def test_solve_uses_each_row_once():
    found = answer("solve", choice(both="a * b", sure=1.5))
    assert found["value"] == pytest.approx((A * B).mean(), rel=1e-12)
    assert found["base_case"]["options"]["both"] == pytest.approx(A.mean() * B.mean())
    assert (found["value_error"], found["averaging"]["method"]) == (0, "rows")


@pytest.mark.parametrize("draws", ["all", 10_000])
def test_draws_use_each_row_once(draws):
    found = api.sensitivity(choice(both="a * b", sure=1.5), draws=draws)
    assert (found.drawn["a"] == A).all()
    assert found.evpi == pytest.approx(np.maximum(A * B, 1.5).mean() - (A * B).mean())


def test_fewer_draws_are_whole_rows_without_repeats():
    drawn = api.sensitivity(choice(both="a * b", sure=1.5), draws=100).drawn
    rows = set(zip(drawn["a"], drawn["b"], strict=True))
    assert len(rows) == 100
    assert rows <= set(zip(A, B, strict=True))


def test_other_distributions_may_name_its_columns():
    found = api.solve(choice({"c": {"distribution": "normal(a, 2)"}}, both="c^2 * b", sure=0))
    assert abs(found.value - ((A**2 + 4) * B).mean()) < 4 * found.value_error < 0.05 * found.value


def test_evidence_weighs_the_rows():
    act = {"decision": "d", "options": {"go": {"payoff": "b"}, "stop": {"payoff": 0}}}
    outcomes = {"up": {"p": "inv_logit(a)", **act}, "down": {"p": "rest"}}
    found = api.solve(choice() | {"tree": {"chance": "sign", "outcomes": outcomes}}, {"sign": "up"})
    assert found.value == pytest.approx(np.average(B, weights=CHANCE))


def test_a_file_from_r(tmp_path):
    rows = "".join(f'"{at}","x",{a},{b}\n' for at, (a, b) in enumerate(zip(A, B, strict=True), 1))
    (tmp_path / "psa.csv").write_text(f'"","run","a","b"\n{rows}')
    with pytest.warns(UserWarning, match="hold text: run"):
        problem = api.load(choice(x="a") | {"draws": str(tmp_path / "psa.csv")}, allow=tmp_path)
    assert problem.parameters.resolve() == pytest.approx({"a": A.mean(), "b": B.mean()})


def test_refusals():
    assert "both a parameter and in 'draws'" in refusal("solve", choice({"a": 1}, x="a"))
    assert "two rows or more" in refusal("solve", choice(x="a") | {"draws": {"a": [1]}})
    assert "is in 'draws'" in refusal("solve", choice(x="a") | {"correlation": [["a", "b", 0.5]]})
    alone = choice(x="a") | {"parameters": {"a": {"distribution": "normal(0, 1)"}}}
    del alone["draws"]
    assert "needs a ready sample" in refusal("sensitivity", alone, "--draws", "all")
