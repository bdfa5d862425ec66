"""Continuous chance nodes: stated errors hold, and a batch agrees with each case solved alone."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from support import answer, printed, refusal

import bayesdec_cli as api
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous import integration as continuous

approx = pytest.approx

UNIT = NormalDist()
KINDS = ["diagram", "tree"]


def tail(z):
    return math.erfc(z / 2**0.5) / 2


def bet(kind, nodes, payoff, seen=False, other=0, **top):
    """`payoff` or `other`, chosen before the `nodes` are drawn or once the first is `seen`."""
    first = next(iter(nodes))
    if kind == "diagram":
        diagram = {name: {"chance": one} for name, one in nodes.items()}
        diagram["d"] = {"decision": ["go", "stop"], "given": [first] * seen}
        return {"diagram": diagram | {"u": {"given": "d", "payoff": [payoff, other]}}, **top}

    def drawn(names, tree):
        for name in reversed(names):
            tree = {"chance": nodes[name], "name": name, "then": tree}
        return tree

    go = drawn([*nodes][seen:], {"payoff": payoff})
    choice = {"decision": "d", "options": {"go": go, "stop": {"payoff": other}}}
    return {"tree": drawn([first] * seen, choice), **top}


def normals(count):
    return {f"x{at}": "normal(0, 1)" for at in range(count)}


@pytest.fixture
def quick(monkeypatch):
    """A stated error must hold on any budget, and a small one keeps many problems quick."""
    monkeypatch.setattr(continuous, "ONE_CASE", continuous.MANY_CASES)


def random_problem(rng):
    """A problem in the parameter k, what is given, and the values of k to try."""
    kind, shape = KINDS[rng.integers(2)], rng.integers(6)
    mean, sd = rng.uniform(20, 100), rng.uniform(2, 10)
    spread = rng.choice([f"normal({mean}, {sd})", f"gamma({(mean / sd) ** 2}, {mean / sd**2})"])
    nodes, given, top, seen = {"x": str(spread)}, (), {}, False
    values = mean + sd * rng.uniform(-5, 5, 3)
    if shape == 0:
        payoff = "1 - 1e4 * (x > k)"
    elif shape == 1:
        payoff, seen = f"x - k - if(x > k + {sd}, {sd}, 0)", True
    elif shape == 2:
        nodes["x"], payoff, top = f"normal({mean}, {sd})", "x", {"utility": {"risk_tolerance": "k"}}
        values = sd * np.array([100, *10 ** rng.uniform(-1.2, 0, 2)])
    elif shape == 3:
        nodes = {"x": f"normal(k, {sd})", "y": f"normal(x, {sd * 10 ** rng.uniform(-4, 0)})"}
        payoff, given = f"max(x, {mean})", (("y", str(mean)),)
        values = mean + sd * np.array([0, *rng.uniform(-12, 12, 2)])
    elif shape == 4:
        nodes["y"], payoff = f"normal(x, {sd})", "min(y, k) - 0.5 * k"
        seen = rng.random() < 0.5
        top = {"utility": "-exp(-x / 100) + 0 * x^3"} if rng.random() < 0.5 else {}
    else:
        nodes = normals(4)
        payoff, values = f"-1e6 * ({'+'.join(nodes)} > k)", np.array([1, *rng.uniform(4, 12, 2)])
    parameters = {"k": float(values[0])}
    return bet(kind, nodes, payoff, bool(seen), parameters=parameters, **top), given, values


@pytest.mark.parametrize("seed", range(24))
def test_each_case_of_a_batch_agrees_with_solving_it_alone(seed, quick):
    written, given, values = random_problem(np.random.default_rng(seed))
    problem = api.load(written)
    evaluator = Evaluator(model_of(problem, given))
    folded, policies = evaluator.optimise({"k": values})
    followed = evaluator.follow({"k": values}, policies)
    assert followed.loss == approx(folded.loss, rel=1e-6)
    for case, k in enumerate(values.tolist()):
        moved = replace(problem, parameters=problem.parameters.set({"k": k}))
        alone = api.solve(moved, dict(given))
        exact = np.array([*alone.options.values()] or [alone.value])
        error = folded.error[case] + alone.discretisation["error"]
        assert -folded.losses[:, case] == approx(exact, abs=2 * error + 1e-9 * np.abs(exact).max())
        assert folded.error[case] <= 0.2 * np.abs(exact).max() + 1e-3


def known_problem(rng):
    """A problem, what is given, and the exact value of going ahead."""
    kind, shape = KINDS[rng.integers(2)], rng.integers(7)
    count, z = rng.integers(1, 8), rng.uniform(0, 6)
    weights = rng.uniform(0.5, 2, count)
    nodes, size = normals(count), np.linalg.norm(weights)
    total = " + ".join(f"{weight} * {name}" for weight, name in zip(weights, nodes, strict=True))
    if shape == 0:
        return bet(kind, nodes, f"{total} > {z * size}"), {}, tail(z)
    if shape == 1:
        exact = size * (UNIT.pdf(z) - z * tail(z))
        return bet(kind, nodes, f"max(0, {total} - {z * size})"), {}, exact
    if shape == 2:
        payoff = " or ".join(f"abs({name}) > {z}" for name in nodes)
        return bet(kind, nodes, payoff), {}, -math.expm1(count * math.log1p(-2 * tail(z)))
    if shape == 3:
        payoff = " and ".join(f"{name} > {z / 3}" for name in nodes)
        return bet(kind, nodes, payoff), {}, tail(z / 3) ** count
    if shape == 4:
        width = 10 ** rng.uniform(-7, -1)
        exact = tail(z - width) - tail(z + width)
        return bet(kind, normals(1), f"abs(x0 - {z}) < {width}"), {}, exact
    if shape == 5:
        noise = 10 ** rng.uniform(-6, 0)
        nodes = {"x": "normal(0, 1)", "y": f"normal(x, {noise})"}
        return (
            bet(kind, nodes, "x^2"),
            {"y": z},
            (z**2 / (1 + noise**2) + noise**2) / (1 + noise**2),
        )
    tolerance = size / (0.1 + 2 * z)
    problem = bet(kind, nodes, total, utility={"risk_tolerance": float(tolerance)})
    return problem, {}, -(size**2) / 2 / tolerance


def test_the_truth_lies_within_twice_the_stated_error_nine_times_in_ten(quick):
    covered, close = [], []
    for seed in range(50):
        problem, given, exact = known_problem(np.random.default_rng(seed))
        found = api.solve(api.load(problem), given, evpi=())
        miss = abs(found.options["go"] - exact)
        covered.append(miss <= 2 * found.discretisation["error"] + 1e-9 * abs(exact))
        close.append(miss <= 0.2 * abs(exact))
    assert np.mean(covered) >= 0.9, np.flatnonzero(np.logical_not(covered))
    assert all(close), np.flatnonzero(np.logical_not(close))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("payoff", "exact"),
    [
        ("fee(v)", 1e6 * 1e-5),
        ("fee(v^2 / 30)", 1e6 * ((30 * 30.001) ** 0.5 - 30) / 100),
        ("1e6 * (v > 30 and v < 30.001)", 10),
        ("1e6 * ((v - 30)^2 < 1e-8)", 2),
        ("ceil(v / 26)", (26 * 6 + 22 * 4) / 100),
    ],
)
def test_a_grid_is_cut_wherever_one_node_makes_a_jump(kind, payoff, exact):
    problem = bet(kind, {"v": "uniform(0, 100)"}, payoff)
    problem["tables"] = {"fee": {0: 0, 30: 1e6, 30.001: 0}}
    assert answer("solve", problem)["options"]["go"] == approx(exact, rel=1e-7)


def test_so_it_is_at_the_value_of_each_option_and_of_each_setting():
    nodes = {
        "v": {"chance": "uniform(0, 100)"},
        "aim": {"decision": [20, 70]},
        "u": {"payoff": "1e6 * aim * (abs(v - aim) < 1e-4)"},
    }
    assert answer("solve", {"diagram": nodes})["options"] == approx({"20": 40, "70": 140})
    hit = {"payoff": "1e6 * (abs(y - 70) < 1e-4)", "with": {"y": "2 * v"}}
    tree = {"chance": "uniform(0, 100)", "name": "v", "then": hit}
    assert answer("solve", {"tree": tree})["value"] == approx(1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_condition_that_no_point_meets_is_not_called_settled(kind, quick):
    problem = bet(kind, normals(2), "1 + 1e12 * (abs(x0 + 0.7 * x1 - 1) < 1e-12)")
    assert not answer("solve", problem)["discretisation"]["settled"]
    assert "was the same at every point" in " ".join(printed("solve", problem).split())


@pytest.mark.parametrize("kind", KINDS)
def test_sharp_evidence_may_have_two_modes_or_a_bounded_error(kind):
    nodes = {"x": "normal(1, 2)", "y": "normal(x^2, 1e-5)"}
    odds = NormalDist(1, 2).pdf(3) / NormalDist(1, 2).pdf(-3)
    found = answer("solve", bet(kind, nodes, "x"), "--given", "y=9")
    assert found["options"]["go"] == approx(3 * (odds - 1) / (odds + 1), rel=1e-4)
    nodes = {"x": "normal(0, 1000)", "y": "uniform(x - 0.001, x + 0.003)"}
    found = answer("solve", bet(kind, nodes, "x"), "--given", "y=7")
    assert found["options"]["go"] == approx(6.999, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 5])
def test_a_sweep_refuses_a_case_that_has_no_value(kind, count):
    nodes = {f"x{at}": "exponential(mean=100)" for at in range(count)}
    top = {"parameters": {"r": {"value": 900, "range": [60, 1000]}}}
    problem = bet(kind, nodes, f"-({'+'.join(nodes)})", utility={"risk_tolerance": "r"}, **top)
    assert "the value does not exist" in refusal("sensitivity", problem)


def test_a_lattice_refuses_a_mean_that_does_not_exist(quick):
    nodes = normals(4) | {"c": "cauchy(0, 1)"}
    assert "does not exist" in refusal("solve", bet("diagram", nodes, f"max({'+'.join(nodes)}, 0)"))


def test_a_sweep_states_its_error():
    top = {"parameters": {"k": {"value": 0, "range": [-1, 2]}}}
    problem = bet("diagram", normals(1), "max(x0, k)", **top)
    high = answer("sensitivity", problem)["parameters"]["k"]["high"]
    assert high["value"] == approx(2 * UNIT.cdf(2) + UNIT.pdf(2), abs=high["error"])
    assert "leaves an error of up to about" in " ".join(printed("sensitivity", problem).split())


@pytest.mark.parametrize("noise", [0.5, 2, 6])
def test_a_sweep_of_a_reading_that_is_seen_has_the_normal_value_of_information(noise):
    nodes = {
        "gain": {"chance": "normal(m, 3)"},
        "pilot": {"chance": f"normal(gain, {noise})"},
        "d": {"decision": ["go", "stop"], "given": ["pilot"]},
        "u": {"given": "d", "payoff": ["gain", 0]},
    }
    means, sd = np.array([-6.0, -3, 0, 5]), 9 / math.hypot(3, noise)
    folded = Evaluator(model_of(api.load({"diagram": nodes, "parameters": {"m": 1}}))).fold(
        {"m": means}
    )
    for m, loss, error in zip(means, folded.loss, folded.error, strict=True):
        assert -loss == approx(m * UNIT.cdf(m / sd) + sd * UNIT.pdf(m / sd), abs=2 * error)
        assert error < 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("nodes", "band", "exact"),
    [
        (dict.fromkeys("ab", "uniform(0, 100)"), "abs(a - b) < 0.005", 99.9975),
        (
            {"a": "normal(0, 1)", "b": "normal(a, 1)"},
            "(a + b)^2 < 1e-8",
            200 / (10 * math.pi) ** 0.5,
        ),
    ],
)
def test_a_narrow_band_across_two_nodes_is_cut_out_exactly(kind, nodes, band, exact):
    found = answer("solve", bet(kind, nodes, f"1e6 * ({band})"))
    assert found["discretisation"]["settled"]
    assert found["options"]["go"] == approx(exact, rel=2e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("payoff", "exact", "least_digits"),
    [("exp(a) - 2", math.log(2), 5), ("2 * (a > 0.3) - 1", 0.3, 1), ("a - 0.123456", 0.123456, 6)],
)
def test_every_digit_of_a_threshold_is_right(kind, payoff, exact, least_digits):
    stated = answer("solve", bet(kind, {"a": "normal(0, 1)"}, payoff, True))["policy"][0]
    cut = stated["ranges"]["a"][1]
    digits = len(repr(cut).partition(".")[2])
    assert digits >= least_digits
    assert cut == round(exact, digits)


def test_so_is_every_digit_of_a_threshold_on_a_noisy_reading():
    problem = bet("diagram", {"pilot": "normal(gain, 2)", "gain": "normal(1, 3)"}, "gain", True)
    assert answer("solve", problem)["policy"][0]["ranges"]["pilot"][1] in (-0.444, -0.4444)


def test_a_sweep_does_not_depend_on_the_sweeps_before_it():
    written = bet("diagram", {"x": "normal(0, 1)"}, "exp(k * x)", parameters={"k": 1})
    problem = api.load(written)
    api.sensitivity(problem, vary=["k=1:5"], points=3)
    again, fresh = (api.sensitivity(p, vary=["k=1:4"]) for p in (problem, api.load(written)))
    assert api.render(again) == api.render(fresh)


def test_a_chain_of_precise_readings_reaches_evidence_far_in_the_tail(quick):
    nodes = {"x": "normal(0, 1)", "y": "normal(x, 0.02)", "z": "normal(y, 0.02)"}
    found = api.solve(api.load(bet("diagram", nodes, "x")), {"z": "8"})
    assert found.options["go"] == approx(8 / 1.0008, abs=2 * found.discretisation["error"])
    assert found.discretisation["error"] < 0.5


def test_an_option_that_is_closed_in_some_cases_leaves_the_others_their_accuracy():
    risky = {"when": "s > 1.5", "chance": "lognormal(0, s)", "name": "x", "payoff": "x^2"}
    safe = {"chance": "normal(1, 1)", "name": "y", "payoff": "y"}
    tree = {"decision": "d", "options": {"risky": risky, "safe": safe}}
    model = model_of(api.load({"parameters": {"s": 1}, "tree": tree}), ())
    cases = {"s": np.array([1.0, 3.0])}
    found = model.covering(cases).evaluate(cases, Chooser())
    exact = np.array([1, math.exp(2 * 3**2)])
    assert -found.loss == approx(exact, rel=1e-3)
    assert (found.error <= 1e-2 * exact).all()
