"""Chance nodes with a distribution, against closed forms."""

import math
from statistics import NormalDist

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, fold, printed, refusal, run, sample

import bayesdec_cli as api
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser

approx = pytest.approx

UNIT = NormalDist()


def excess(mean, sd):
    """E max(X, 0) for a normal X."""
    return mean * UNIT.cdf(mean / sd) + sd * UNIT.pdf(mean / sd)


def gamble(distribution, payoff="x", seen=(), **top):
    nodes = {
        "x": {"chance": distribution},
        "d": {"decision": ["go", "stop"], "given": list(seen)},
        "u": {"given": "d", "payoff": [payoff, 0]},
    }
    return {"diagram": nodes, **top}


@settings(max_examples=15)
@given(st.floats(50, 150), st.floats(5, 40), st.floats(1, 9))
def test_newsvendor(mean, sd, cost):
    nodes = {
        "demand": {"chance": f"normal({mean}, {sd})"},
        "order": {"decision": [60, 80, 100, 120, 140]},
        "profit": {"payoff": f"10 * min(order, demand) - {cost} * order"},
    }
    found = api.solve(api.load({"diagram": nodes}))
    for order, value in found.options.items():
        exact = (10 - cost) * int(order) - 10 * excess(int(order) - mean, sd)
        # The error is an estimate, which the manual holds to a factor of two.
        assert value == approx(exact, abs=2 * found.discretisation["error"] + 1e-9)
    assert found.discretisation["error"] < 1e-3


@settings(max_examples=15)
@given(st.floats(-5, 5), st.floats(1, 10))
def test_normal_evpi(mean, sd):
    found = api.solve(api.load(gamble(f"normal({mean}, {sd})")))
    assert found.evpi_of["x"] == approx(excess(-abs(mean), sd), abs=1e-6 * sd)


@pytest.mark.parametrize(
    ("distribution", "payoff", "exact"),
    [
        ("lognormal(0, 3)", "x", math.exp(4.5)),
        ("pareto(1, 1.2)", "x", 6),
        ("student_t(1.5, 1, 1)", "x", 1),
        ("cauchy(1, 1)", "max(-1, min(x, 3))", 1),
        ("normal(0, 1)", "if(x > 2, 100, -1)", 101 * UNIT.cdf(-2) - 1),
        ("normal(0, 1)", "1 - 1e6 * (x > 5)", 1 - 1e6 * UNIT.cdf(-5)),
        ("uniform(0, 1)", "-log(x)", 1),
    ],
)
def test_the_stated_error_covers_the_true_one(distribution, payoff, exact):
    found = api.solve(api.load(gamble(distribution, payoff)))
    assert found.value == approx(exact, abs=found.discretisation["error"] + 1e-9)
    assert found.discretisation["error"] < 1e-3


@pytest.mark.parametrize(
    "problem",
    [gamble("cauchy(1, 1)"), gamble("lognormal(0, 1)", "10 - x", utility={"risk_tolerance": 5})],
)
def test_a_value_that_does_not_exist_is_refused(problem):
    assert "the value does not exist" in refusal("solve", problem)


def test_exponential_utility_of_a_normal():
    found = answer("solve", gamble("normal(10, 3)", utility={"risk_tolerance": 2}))
    assert found["value"] == approx(10 - 9 / 4)


def test_points_overrides():
    problem = gamble("normal(1, 1)")
    problem["diagram"]["x"]["points"] = 3
    found = answer("solve", problem)
    assert [mass["value"] for mass in found["profile"]] == approx([1 - 3**0.5, 1, 1 + 3**0.5])
    assert [mass["probability"] for mass in found["profile"]] == approx([1 / 6, 2 / 3, 1 / 6])
    assert found["discretisation"]["error"] is None


def test_a_decision_that_sees_the_node_has_a_threshold():
    stop, go = answer("solve", gamble("normal(1, 3)", "x - 0.77", ["x"]))["policy"]
    assert (stop["ranges"], go["ranges"]) == ({"x": [None, 0.77]}, {"x": [0.77, None]})
    assert go["probability"] == approx(UNIT.cdf(0.23 / 3), abs=1e-3)


def test_a_choice_that_turns_on_two_nodes_is_listed_in_bands():
    problem = gamble("normal(0, 1)", "x + y", ["x", "y"], utility="x")
    problem["diagram"]["y"] = {"chance": "normal(0, 1)", "points": 200}
    problem["diagram"]["x"]["points"] = 300
    found = answer("solve", problem)
    assert found["value"] == approx(excess(0, 2**0.5), abs=1e-3)
    assert len(found["policy"]) == 20
    assert sum(step["probability"] * step["value"] for step in found["policy"]) == approx(
        found["value"]
    )
    assert "d turns on x and y together" in found["remarks"][0]
    sharp = answer("solve", problem, "--given", "x=0.5")["policy"][0]
    assert sharp["ranges"] == {"y": [None, approx(-0.5)]}


def test_a_discrete_family_is_exact():
    found = answer("solve", gamble("poisson(4)", "x - 2.5", ["x"]))
    assert [step["ranges"]["x"] for step in found["policy"]] == [[0, 2], [3, None]]
    assert found["value"] == approx(1.5 + math.exp(-4) * (2.5 + 1.5 * 4 + 0.5 * 8), rel=1e-12)
    assert found["profile_exact"]


NOISY = """
    diagram:
      theta: {chance: "normal(1, 3)"}
      test: {decision: [yes, no]}
      reading: {given: test, chance: {yes: "normal(theta, 2)", no: 0}}
      d: {decision: [go, stop], given: reading}
      fee: {given: test, cost: [0.1, 0]}
      u: {given: d, payoff: [theta, 0]}
"""


def test_a_noisy_reading_gives_the_normal_evsi():
    found = answer("solve", NOISY)
    assert found["options"] == approx({"yes": excess(1, 9 / 13**0.5) - 0.1, "no": 1}, abs=1e-5)
    assert found["policy"][1]["ranges"]["reading"] == [None, approx(-4 / 9, abs=2e-3)]


def test_a_reading_can_be_given():
    assert answer("solve", NOISY, "--given", "reading=2")["value"] == approx(1 + 9 / 13 - 0.1)


def test_a_followed_policy_keeps_its_threshold_when_the_distribution_moves():
    problem = api.load(gamble("normal(mu, 1)", "x - k", ["x"], parameters={"mu": 0, "k": 0}))
    chooser = Chooser()
    fold(problem, {}, (), chooser)
    means = np.array([-1.0, 0, 2, 40])
    followed = fold(problem, {"mu": means, "k": 1.0}, (), Chooser(chooser.policy()))
    exact = [excess(mean, 1) - UNIT.cdf(mean) for mean in means]
    assert (-followed.loss).tolist() == approx(exact, rel=1e-2, abs=1e-3)


def test_a_pooled_policy_has_one_threshold():
    problem = api.load(gamble("normal(mu, 1)", seen=["x"], parameters={"mu": 0}))
    means = np.array([-2.0, 0, 3])
    pooled = fold(problem, {"mu": means}, (), Chooser(pooled=True))
    assert (-pooled.loss).tolist() == approx([excess(mean, 1) for mean in means], abs=2e-3)


def test_launch_states_its_error_and_keeps_the_fee_as_an_atom():
    assert "leaves an error of up to about" in " ".join(printed("solve", sample("launch")).split())
    found = answer("solve", sample("launch"))
    assert found["options"]["yes"] == approx(73890.4, abs=0.1)
    assert (found["spread"]["quantiles"]["0.5"], found["profile_exact"]) == (approx(-50000), False)


@pytest.mark.parametrize("sd", [5, 10, 25])
def test_a_tail_that_the_utility_outgrows_is_followed(sd):
    problem = gamble(f"normal({sd**2}, {sd})", utility={"risk_tolerance": 1})
    assert answer("solve", problem)["value"] == approx(sd**2 / 2)


def test_so_is_the_tail_of_a_count():
    problem = gamble("poisson(4)", "20 - x", utility={"risk_tolerance": 0.5})
    assert answer("solve", problem)["value"] == approx(20 - 2 * math.expm1(2))


@pytest.mark.parametrize(
    ("distribution", "payoff"), [("geometric(0.5)", "2^x"), ("pareto(1, 0.5)", "x")]
)
def test_st_petersburg_and_its_like_are_refused(distribution, payoff):
    assert "the value does not exist" in refusal("solve", gamble(distribution, payoff))


def test_a_comparison_has_its_exact_chance():
    problem = gamble("normal(0, 1)", "prize", parameters={"k": 1, "prize": "if(2 * x > k, 9, 0)"})
    assert answer("solve", problem)["value"] == approx(9 * UNIT.cdf(-0.5), rel=1e-10)


def test_a_few_points_that_agree_by_luck_do_not_hide_the_error():
    nodes = {f"x{at}": {"chance": "normal(0, 1)"} for at in range(12)}
    found = answer("solve", {"diagram": nodes | {"u": {"payoff": f"max({'+'.join(nodes)}, 0)"}}})
    assert found["value"] == approx(excess(0, 12**0.5), abs=found["discretisation"]["error"])


def test_what_is_infinite_in_a_profile_is_null():
    spread = answer("solve", gamble("student_t(2, 1, 1)", "max(x, -3)"))["spread"]
    assert (spread["worst"], spread["best"], spread["sd"]) == (-3, None, None)
    spread = answer("solve", gamble("normal(1, 2)"))["spread"]
    assert (spread["worst"], spread["best"], spread["sd"]) == (None, None, approx(2))
    assert answer("solve", gamble("uniform(1, 2)"))["spread"]["worst"] == approx(1)


def test_a_sharp_reading_can_be_given_as_a_fraction():
    sharp = NOISY.replace("theta, 2", "theta, 0.01")
    assert answer("solve", sharp, "--given", "reading=5/2")["value"] == approx(2.4, abs=1e-4)


def test_the_rows_of_a_threshold_have_its_probability():
    stop = answer("solve", NOISY)["policy"][1]
    assert stop["probability"] == approx(UNIT.cdf((-4 / 9 - 1) / 13**0.5), abs=1e-4)


def test_a_large_batch_keeps_its_accuracy_with_fewer_points():
    problem = api.load(
        yaml.safe_load(NOISY.replace("normal(1,", "normal(m,")) | {"parameters": {"m": 1}}
    )
    means = np.linspace(-1, 2, 200)
    exact = [excess(mean, 9 / 13**0.5) - 0.1 for mean in means]
    folded = fold(problem, {"m": means})
    assert (-folded.losses[0]).tolist() == approx(exact, abs=1e-3)
    assert (np.abs(folded.losses[0] + exact) <= 2 * folded.error).mean() >= 0.9
    assert folded.error.max() < 0.01


@pytest.mark.parametrize("kind", ["diagram", "tree"])
def test_many_nodes_in_one_amount_share_a_lattice(kind):
    sds = {"a": 10, "b": 2, "c": 2, "e": 1, "f": 1}
    payoff = f"max({' + '.join(sds)}, -4) - 2"
    problem = gamble("normal(0, 1)", payoff)
    del problem["diagram"]["x"]
    go = {"payoff": payoff}
    for name, sd in sds.items():
        problem["diagram"][name] = {"chance": f"normal(0, {sd})"}
        go = {"chance": f"normal(0, {sd})", "name": name, "then": go}
    if kind == "tree":
        problem = {"tree": {"decision": "d", "options": {"go": go, "stop": {}}}}
    found = answer("solve", problem)
    value = excess(4, 110**0.5) - 6
    assert found["value"] == approx(value, abs=min(found["discretisation"]["error"], 1e-3))
    xs = [NormalDist(0, 2).inv_cdf((at + 0.5) / 4000) for at in range(4000)]
    informed = np.mean([max(excess(4 + x, 106**0.5) - 6, 0) for x in xs])
    assert found["evpi_of"]["b"] == approx(informed - value, rel=0.01)


def together(kind, distributions, payoff, seen=False):
    """A bet of `payoff`, made before the nodes are drawn or once they are `seen`."""
    if kind == "diagram":
        problem = gamble("0", payoff, distributions if seen else ())
        del problem["diagram"]["x"]
        problem["diagram"] |= {name: {"chance": one} for name, one in distributions.items()}
        return problem
    bet = {"decision": "d", "options": {"go": {"payoff": payoff}, "stop": {}}}
    tree = bet if seen else bet["options"]["go"]
    for name, one in reversed(distributions.items()):
        tree = {"chance": one, "name": name, "then": tree}
    return {"tree": tree if seen else bet | {"options": {"go": tree, "stop": {}}}}


@pytest.mark.parametrize("kind", ["diagram", "tree"])
def test_a_choice_on_six_values_is_worth_the_excess_of_their_sum(kind):
    nodes = dict.fromkeys("abcefg", "normal(0, 1)")
    found = api.solve(api.load(together(kind, nodes, "+".join(nodes), seen=True)), evpi=["a"])
    assert found.value == approx(excess(0, 6**0.5), abs=found.discretisation["error"])
    assert found.discretisation["error"] < 1e-3
    assert [step.probability for step in found.policy] == approx([0.5, 0.5], abs=2e-3)
    assert (found.spread.best, found.evpi_of) == (None, {"a": 0})


@pytest.mark.parametrize("kind", ["diagram", "tree"])
def test_counts_share_a_lattice_too_also_in_a_batch(kind):
    nodes = dict.fromkeys("abcefgh", "poisson(4)")
    problem = together(kind, nodes, f"max({'+'.join(nodes)} - k, 0)") | {"parameters": {"k": 30}}
    chances = [math.exp(-28) * 28**n / math.factorial(n) for n in range(90)]
    exact = [np.maximum(np.arange(90) - k, 0) @ chances for k in (25, 30)]
    found = fold(api.load(problem), {"k": np.array([25.0, 30])})
    assert (-found.loss).tolist() == approx(exact, rel=5e-3)


def test_a_tail_beyond_the_few_points_of_a_grid_is_found():
    nodes = {f"x{at}": {"chance": "normal(0, 1)"} for at in range(10)}
    found = answer("solve", {"diagram": nodes | {"u": {"cost": f"max({','.join(nodes)}) > 3"}}})
    assert found["value"] == approx(1 - UNIT.cdf(3) ** 10, rel=5e-3)


def test_a_smooth_amount_with_heavy_tails_stays_on_the_grid():
    nodes = {f"x{at}": {"chance": "lognormal(0, 1)"} for at in range(7)}
    found = answer("solve", {"diagram": nodes | {"u": {"payoff": "*".join(nodes)}}})
    assert found["value"] == approx(math.exp(3.5), rel=1e-5)


MIXED = {
    "lognormal(3, 0.8)": math.exp(3.32),
    "gamma(2, 1)": 2,
    "beta(2, 18)": 0.1,
    "triangular(1, 2, 9)": 4,
    "exponential(1)": 1,
    "uniform(0, 2)": 1,
    "poisson(3)": 3,
    "normal(5, 1)": 5,
}
# Ten lognormal(0, 0.7) multiply to a lognormal whose logarithm has this variance.
VARIANCE = 4.9


@pytest.mark.parametrize("kind", ["diagram", "tree"])
@pytest.mark.parametrize(
    ("distributions", "payoff", "exact"),
    [
        (["lognormal(0, 1)"] * 7, "{} - 10", math.exp(3.5) - 10),
        (list(MIXED), "{}", math.prod(MIXED.values())),
        (
            ["lognormal(0, 0.7)"] * 10,
            "max({} - 1, 0)",
            math.exp(VARIANCE / 2) * UNIT.cdf(VARIANCE**0.5) - 0.5,
        ),
    ],
)
def test_a_product_of_skewed_nodes_is_right_in_a_sweep(kind, distributions, payoff, exact):
    nodes = {f"x{at}": one for at, one in enumerate(distributions)}
    problem = api.load(together(kind, nodes, payoff.format("*".join(nodes))))
    folded = fold(problem, {})
    assert -folded.loss == approx([exact], rel=3e-3)
    assert -folded.loss == approx([exact], abs=2 * folded.error.item())


def test_a_lattice_leans_towards_a_rare_event():
    nodes = dict.fromkeys("abcefghi", "normal(0, 1)")
    found = answer("solve", together("diagram", nodes, f"{'+'.join(nodes)} < -9"), "--evpi", "a")
    assert found["value"] == approx(UNIT.cdf(-9 / 8**0.5), rel=5e-3)


def test_a_choice_on_three_values_has_a_row_for_each_option():
    nodes = dict.fromkeys("abc", "normal(0, 1)")
    problem = together("diagram", nodes, "a + b + c", seen=True)
    for name in nodes:
        problem["diagram"][name]["points"] = 20
    rows = answer("solve", problem)["policy"]
    assert [row["probability"] for row in rows] == approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("kind", ["diagram", "tree"])
def test_a_policy_keeps_its_lattice_when_described_at_other_values(kind):
    nodes = dict.fromkeys("abcefghi", "lognormal(0, 0.5)")
    problem = together(kind, nodes, f"{'*'.join(nodes)} - k", seen=True) | {"parameters": {"k": 1}}
    evaluator = Evaluator(model_of(api.load(problem)))
    policy = evaluator.optimise({"k": np.array([20.0])})[1][:, 0]
    go = evaluator.steps(policy, {"k": 20.0}, 10)[0][0]
    assert go.probability == approx(UNIT.cdf(-math.log(20) / 2**0.5), rel=0.03)


def test_a_hundred_nodes_may_meet_and_depend_on_a_decision():
    spreads = {"given": "d", "chance": {"wide": "normal(0, 2)", "narrow": "normal(0, 1)"}}
    nodes = {f"x{at}": spreads for at in range(100)}
    nodes |= {"u": {"payoff": f"max({'+'.join(nodes)}, 0)"}, "d": {"decision": ["wide", "narrow"]}}
    exact = {"wide": excess(0, 20), "narrow": excess(0, 10)}
    assert answer("solve", {"diagram": nodes})["options"] == approx(exact, rel=3e-3)


def test_a_decision_between_two_lattices_does_not_see_the_second():
    later = together("tree", dict.fromkeys("efg", "normal(0, 1)"), "a + b + c + e + f + g")["tree"]
    for name in "abc":
        later = {"chance": "normal(0, 1)", "name": name, "then": later}
    assert -fold(api.load({"tree": later}), {}).loss == approx([excess(0, 3**0.5)], rel=0.02)


def test_a_mean_that_does_not_exist_is_refused_under_a_parent_too():
    problem = gamble({"a": "cauchy(0, 1)", "b": "cauchy(1, 1)"}, "max(x, 0)")
    problem["diagram"]["x"]["given"] = "s"
    problem["diagram"]["s"] = {"chance": ["a", "b"], "p": [0.5, 0.5]}
    assert "the value does not exist" in refusal("solve", problem)


def test_the_origin_of_a_utility_does_not_loosen_the_tolerance():
    problem = gamble("normal(1, 3)", "max(x, 0)", utility="log(1000 + x)")
    shifted = problem | {"utility": "log(1000 + x) - log(1000)"}
    assert answer("solve", problem)["value"] == approx(answer("solve", shifted)["value"], rel=1e-5)


def test_a_sweep_over_three_seen_values_states_its_error_and_its_rule():
    nodes = {name: {"chance": "normal(0, 1)"} for name in "abc"} | {
        "go": {"decision": ["yes", "no"], "given": [*"abc"]},
        "gain": {"given": ["go", *"abc"], "payoff": {"yes": "a + b + c - k", "no": 0}},
    }
    problem = {"parameters": {"k": {"value": 1, "range": [0.5, 2]}}, "diagram": nodes}
    done = run("robust", problem)
    assert "go = yes if the values favour it" in done.stdout
    stated = answer("sensitivity", problem)["error"]
    exact = 3**0.5 * NormalDist().pdf(2 / 3**0.5) - 2 * NormalDist().cdf(-2 / 3**0.5)
    assert answer("robust", problem)["value"][0] == pytest.approx(exact, abs=2 * stated)
