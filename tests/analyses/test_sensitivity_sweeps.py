"""Switch points, the tornado, and one- and two-way tables."""

import csv
import io
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import answer, printed, refusal, sample

import bayesdec_cli as bayesdec
from bayesdec_cli.analyses import batches

OIL, UNCERTAIN = sample("oil"), sample("oil-uncertain")


def choice(parameters, **payoffs):
    options = {name: {"payoff": payoff} for name, payoff in payoffs.items()}
    return {"parameters": parameters, "tree": {"decision": "d", "options": options}}


def switches(problem, name, *options):
    found = answer("sensitivity", problem, *options)["parameters"][name]["switches"]
    return [(switch["at"], switch["from"], switch["to"]) for switch in found]


def test_a_table_without_parameters_sweeps_its_prior_and_costs():
    assert switches(OIL, "prior.oil") == [
        (pytest.approx(84 / 475, rel=1e-12), "sell", "survey"),
        (pytest.approx(166 / 275, rel=1e-12), "survey", "drill"),
    ]
    assert switches(OIL, "cost.survey") == [(100, "survey", "drill")]


def test_the_swing_includes_a_peak_inside_the_range():
    swept = answer("sensitivity", OIL)["parameters"]
    assert list(swept) == ["prior.oil", "cost.survey"]
    assert swept["prior.oil"]["extremes"] == pytest.approx([-5000, -7820 / 19])


def test_other_states_keep_their_proportions():
    table = {
        "states": ["a", "b", "c"],
        "actions": ["x", "y"],
        "prior": [0.5, 0.375, 0.125],
        "loss": {"x": [0, 4, 8], "y": [3, 3, 3]},
    }
    assert switches(table, "prior.a") == [(pytest.approx(0.4), "y", "x")]
    assert "add up to as much as 2" in refusal(
        "sensitivity", table, "--vary", "prior.a", "--vary", "prior.b"
    )


def test_an_affine_option_is_found_however_briefly_it_is_best():
    problem = choice({"x": {"value": 0, "range": [0, 1]}}, a="0.3 - x", b=1e-7, c="x - 0.3")
    assert switches(problem, "x") == [
        (pytest.approx(0.3 - 1e-7, abs=1e-14), "a", "b"),
        (pytest.approx(0.3 + 1e-7, abs=1e-14), "b", "c"),
    ]


def test_a_curved_option_is_found_between_grid_points():
    problem = choice({"x": {"value": 0, "range": [0, 1]}}, a=0, b="1e-8 - (x - 0.3141)^2")
    assert switches(problem, "x") == [
        (pytest.approx(0.3140), "a", "b"),
        (pytest.approx(0.3142), "b", "a"),
    ]


@pytest.mark.parametrize(
    ("payoff", "at"),
    [("exp(x) - 2", math.log(2)), ("if(x > 0.37, 1, -1)", 0.37), ("max(0, x - 0.37)", 0.37)],
)
def test_roots_jumps_and_the_end_of_a_tie(payoff, at):
    problem = choice({"x": {"value": 0, "range": [0, 1]}}, a=0, b=payoff)
    assert switches(problem, "x") == [(pytest.approx(at, rel=1e-9), "a", "b")]


def test_a_parameter_moves_wherever_it_is_named():
    parameters = {
        "x": {"value": 1, "range": [0, 10]},
        "y": {"value": "2 * x", "range": [0, 10]},
        "z": {"value": 0, "range": [0, 1]},
    }
    problem = choice(parameters, a=9, b="x + y + z")
    assert switches(problem, "x") == [(3, "a", "b")]
    assert switches(problem, "y") == [(8, "a", "b")]


def test_a_later_choice_is_a_switch_only_where_it_is_reached():
    def second(payoff):
        return {"decision": "then", "options": {"hold": {"payoff": 5}, "sell": {"payoff": payoff}}}

    market = {"up": {"p": 0.5, **second("x")}, "down": {"p": 0.5, "payoff": 0}}
    options = {
        "enter": {"chance": "market", "outcomes": market},
        "never": {"cost": 100, **second("2 * x")},
    }
    problem = {
        "parameters": {"x": {"value": 1, "range": [0, 9]}},
        "tree": {"decision": "first", "options": options},
    }
    [switch] = answer("sensitivity", problem)["parameters"]["x"]["switches"]
    [change] = switch["changes"]
    assert (switch["at"], switch["from"], switch["to"], switch["later"]) == (
        5,
        "enter",
        "enter",
        True,
    )
    assert (change["given"]["market"], change["from"], change["to"]) == ("up", "hold", "sell")
    assert "from hold to sell" in printed("sensitivity", problem, "--table", "switches")


def test_given_evidence_moves_the_switch():
    found = switches(OIL, "prior.oil", "--given", "survey=absent")
    assert found == [(pytest.approx(7 / 11), "sell", "drill")]


def random_table(seed):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.ones(3), 2)
    return {
        "parameters": {"p": {"value": 0.5, "range": [0.01, 0.99]}},
        "states": ["s", "t"],
        "actions": ["a", "b", "c"],
        "prior": ["p", "rest"],
        "loss": {"a": [0, 100], "b": [100, 0], "c": rng.uniform(10, 50, 2).tolist()},
        "max_experiments": 2,
        "experiments": {
            "e": {
                "cost": f"{rng.uniform(0, 3)} * (1 + p^2)",
                "max_repeats": 2,
                "likelihood": {s: dict(zip("xyz", row.tolist())) for s, row in zip("st", chances)},  # noqa: B905
            }
        },
    }


@given(st.integers(0, 10**6))
def test_policies_change_at_the_switches_and_nowhere_else(seed):
    problem = bayesdec.load(random_table(seed))

    def policy(p):
        steps = bayesdec.solve(bayesdec.load(problem, {"p": p})).policy
        return [(step.given, step.choose) for step in steps]

    edges = [0.01, *(s.at for s in bayesdec.sensitivity(problem).parameters["p"].switches), 0.99]
    starts = [policy(at + 1e-8) for at in edges[:-1]]
    ends = [policy(at - 1e-8) for at in edges[1:]]
    assert starts == ends
    assert all(before != after for before, after in zip(ends, starts[1:], strict=False))


@given(st.integers(0, 10**6))
def test_a_batch_equals_solving_one_by_one(seed):
    problem = bayesdec.load(random_table(seed))
    for row in bayesdec.sensitivity(problem, vary=["p"], points=5).one_way.rows:
        alone = bayesdec.solve(bayesdec.load(problem, {"p": row.at}))
        assert (row.decision, row.options) == (alone.decision, pytest.approx(alone.options))


def test_chunks_do_not_change_the_answer(monkeypatch):
    whole = answer("sensitivity", UNCERTAIN, "--vary", "fee", "--vary", "p_oil")
    monkeypatch.setattr(batches, "CACHED", 7)
    chunked = answer("sensitivity", UNCERTAIN, "--vary", "fee", "--vary", "p_oil")
    assert chunked["two_way"]["decision"] == whole["two_way"]["decision"]
    assert np.allclose(chunked["two_way"]["value"], whole["two_way"]["value"])


def test_the_map_is_by_the_first_parameter_then_the_second():
    options = ["--vary", "FEE=0:2*100", "--vary", "p_oil=40%:0.6", "--points", "2"]
    found = answer("sensitivity", UNCERTAIN, *options)["two_way"]
    assert found["decision"] == [["survey", "survey"], ["survey", "drill"]]
    assert np.allclose(found["value"], [[-1450, -2300], [-1250, -2200]])
    rows = list(
        csv.DictReader(io.StringIO(printed("sensitivity", UNCERTAIN, *options, "--format", "csv")))
    )
    assert (rows[3]["fee"], rows[3]["p_oil"], rows[3]["decision"]) == ("200.0", "0.6", "drill")


def test_a_long_table_is_cut_except_in_csv():
    options = ["--vary", "fee", "--points", "201"]
    found = answer("sensitivity", UNCERTAIN, *options)["one_way"]
    assert (len(found["rows"]), found["complete"]) == (100, False)
    assert printed("sensitivity", UNCERTAIN, *options, "--format", "csv").count("\n") == 202


def test_a_count_is_swept_in_whole_numbers():
    problem = {
        "parameters": {"seen": {"value": 3, "range": [0, 20]}},
        "prior": {"theta": "beta(1, 1)"},
        "likelihood": "binomial(20, theta)",
        "data": ["seen"],
        "loss": {"stop": 0.3, "go": "theta"},
    }
    assert switches(problem, "seen") == [(6, "go", "stop")]


def test_a_heavy_tailed_prior_lets_go_of_the_estimate():
    rows = answer("sensitivity", sample("robust-prior"), "--vary", "seen=1:10", "--points", "4")
    estimates = [row["estimate"] for row in rows["one_way"]["rows"]]
    assert [estimates[0], estimates[1], estimates[3]] == pytest.approx(
        [0.5542021, 3.435062, 9.795834]
    )


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (UNCERTAIN, ["--vary", "p_oil=0:1.5"], "is 1.5 when p_oil = 1.5, outside [0, 1]"),
        (UNCERTAIN, ["--vary", "fe"], "did you mean 'fee'?"),
        (UNCERTAIN, ["--vary", "fee=3"], "expected --vary fee=LOW:HIGH"),
        (UNCERTAIN, ["--vary", "fee=3:1"], "a range goes from low to high"),
        (UNCERTAIN, ["--vary", "fee", "--vary", "Fee"], "--vary names 'fee' twice"),
        (UNCERTAIN, ["--vary", "fee"] * 3, "one or two parameters"),
        (UNCERTAIN, ["--points", "5"], "--points needs --vary"),
        (UNCERTAIN, ["--vary", "fee", "--points", "50000000"], "too many draws or points"),
        (choice({"x": 1}, a="x", b=0), [], "<stdin>:1:1: error: nothing to vary"),
        (choice({"x": 1}, a="x", b=0), ["--vary", "x"], "<stdin>:2:3: error: 'x' has no range"),
        (choice({"x": 1, "y": "x - 1"}, a="sqrt(y)", b=0), ["--vary", "x=0:2"], "(at x = 0)"),
    ],
)
def test_refusals(problem, options, message):
    assert message in refusal("sensitivity", problem, *options)


@pytest.mark.parametrize(
    "command",
    [
        ["sensitivity"],
        ["sensitivity", "--vary", "x", "--vary", "y"],
        ["sensitivity", "--draws", "200"],
        ["robust"],
    ],
)
def test_names_stay_text(command, tmp_path):
    doubt = {"range": [0, 1], "distribution": "uniform(0, 1)"}
    problem = choice({"x": doubt, "y": dict(doubt)}, **{"$x$": "x", "=1+1": "y", "[red]": 0.6})
    picture = tmp_path / "picture.svg"
    text = printed(command[0], problem, *command[1:], "--plot", picture)
    for name in ("$x$", "[red]"):
        assert name in text
        assert name in picture.read_text()
    assert ",=1+1" not in printed(command[0], problem, *command[1:], "--format", "csv")


@pytest.mark.parametrize(
    ("payoff", "high", "roots"),
    [
        ("1e-4 - abs(x - 0.3337)", 1, [0.3336, 0.3338]),
        ("if(twice > 0.6662, if(twice < 0.6664, 1, -1), -1)", 1, [0.3331, 0.3332]),
        ("exp(1 - ((x - 0.3337) / 0.00001)^2) - 1", 1, [0.33369, 0.33371]),
        ("(x - 0.5001) * (x - 0.5002) * (x - 0.5003)", 1, [0.5001, 0.5002, 0.5003]),
        ("x * exp(-x / 10) - 2", 1e6, [2.59171102, 25.42641358]),
        ("-(x - 0.5)^2", 1, []),
    ],
)
def test_no_window_is_too_narrow_and_a_touch_is_no_switch(payoff, high, roots):
    problem = choice({"x": {"value": 0.1, "range": [0, high]}, "twice": "2 * x"}, a=payoff, b=0)
    assert [at for at, _, _ in switches(problem, "x")] == pytest.approx(roots, rel=1e-8)


def test_an_end_is_approached_only_where_there_is_a_limit():
    ranged = {"x": {"value": 1, "range": [0, 2]}}
    found = answer("sensitivity", choice(ranged, a="(1 - exp(-x)) / x", b=0.5))
    assert found["parameters"]["x"]["low"]["value"] == pytest.approx(1)
    assert found["remarks"] == ["x can only approach 0."]
    assert "too large when x = 0" in refusal("sensitivity", choice(ranged, a="1 / x", b=3))


def test_net_benefits_are_ranked_by_the_lead_of_the_choice(tmp_path):
    options = {"old": {"cost": "care", "effect": 1}, "new": {"cost": "care + drug", "effect": 2}}
    problem = {
        "willingness_to_pay": 100,
        "parameters": {
            "care": {"value": 500, "range": [0, 9000]},
            "drug": {"value": 80, "range": [50, 120]},
        },
        "tree": {"decision": "d", "options": options},
    }
    text = printed("sensitivity", problem, "--plot", tmp_path / "lead.svg", "--chart", "lead")
    first = text.partition("incremental net benefit: new against old\n")[2].splitlines()[1]
    assert first.split() == ["drug", "80", "50", "to", "120", "50", "-20", "70"]


def test_with_nothing_to_choose_an_answer_that_moves_is_watched():
    problem = {
        "parameters": {"at": {"value": 2, "range": [0, 4]}},
        "data": {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.9, 2.2, 2.8, 4.1, 4.9]},
        "regression": {"response": "y", "predictors": ["x"], "predict": {"x": "at"}},
    }
    slope = np.polyfit(problem["data"]["x"], problem["data"]["y"], 1)[0]
    assert answer("sensitivity", problem)["parameters"]["at"]["swing"] == pytest.approx(4 * slope)


def test_a_later_choice_is_listed_beside_a_threshold_that_moves():
    def then(name, **payoffs):
        return {"decision": name, "options": {n: {"payoff": x} for n, x in payoffs.items()}}

    offered = {"chance": "normal(100, 20)", "name": "bid", **then("answer", yes="bid", no="x")}
    outcomes = {"busy": {"p": 0.6, **offered}, "quiet": {"p": 0.4, **then("use", let=90, keep="x")}}
    options = {
        "wait": {"chance": "market", "outcomes": outcomes},
        "never": {"cost": 500, **then("unreached", a=100, b="x")},
    }
    problem = {
        "parameters": {"x": {"value": 95, "range": [80, 110]}},
        "tree": {"decision": "plan", "options": options},
    }
    [switch] = answer("sensitivity", problem)["parameters"]["x"]["switches"]
    [change] = switch["changes"]
    assert (switch["at"], change["from"], change["to"]) == (pytest.approx(90), "let", "keep")


def test_a_two_way_map_can_be_pickled_and_then_refined():
    options = {"go": {"payoff": "a - b"}, "stop": {"payoff": 0}}
    problem = {"parameters": {"a": 1, "b": 2}, "tree": {"decision": "d", "options": options}}
    result = pickle.loads(pickle.dumps(bayesdec.sensitivity(problem, vary=["a=0:3", "b=0:3"])))
    x, y, folded = result.two_way.finer()
    assert len(x) > len(result.two_way.grid.x)
    assert -folded.loss == pytest.approx(np.maximum(x[:, None] - y, 0).ravel())


def test_a_count_stays_whole_where_another_range_is_cut():
    parameters = {"n": {"distribution": "poisson(6)"}, "p": {"distribution": "normal(0.9, 0.1)"}}
    outcomes = {"win": {"p": "p", "payoff": "n"}, "lose": {"p": "rest", "payoff": 0}}
    options = {"play": {"chance": "luck", "outcomes": outcomes}, "pass": {"payoff": 4}}
    problem = {"parameters": parameters, "tree": {"decision": "first", "options": options}}
    found = bayesdec.sensitivity(bayesdec.load(problem))
    assert [switch.at for switch in found.parameters["n"].switches] == [5]
    assert [remark for remark in found.remarks if "is cut" in remark] == [
        "The central 95% of p is cut to the values that are possible."
    ]
