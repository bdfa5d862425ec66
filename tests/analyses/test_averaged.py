"""`solve` over uncertain parameters, against closed forms, quadrature and equivalent problems."""

import csv
import io
import math
import pickle
from statistics import NormalDist

import numpy as np
import pytest
import yaml
from scipy.integrate import simpson
from scipy.special import betaln
from support import answer, printed, refusal, sample

import bayesdec_cli as bayesdec

NORMAL = NormalDist()
approx = pytest.approx


def gamble(payoff, other=0, **distributions):
    options = {"take": {"payoff": payoff}, "leave": {"payoff": other}}
    parameters = {name: {"distribution": text} for name, text in distributions.items()}
    return {"parameters": parameters, "tree": {"decision": "d", "options": options}}


def solved(problem, *given, **options):
    return bayesdec.solve(bayesdec.load(problem), given, **options)


def near(result, truth):
    return result.value == approx(truth, abs=4 * result.value_error + 1e-12)


def call_value(sigma, strike):
    """E max(X - strike, 0) for a lognormal X of median 1."""
    z = -math.log(strike) / sigma
    return math.exp(sigma**2 / 2) * NORMAL.cdf(z + sigma) - strike * NORMAL.cdf(z)


OPTION = gamble("max(x - 1.5, 0)", 0.1, x="lognormal(median=1, sigma=0.8)")


def test_the_average_and_the_base_case_stand_side_by_side():
    found = answer("solve", OPTION)
    assert found["decision"] == "take"
    assert found["value"] == approx(call_value(0.8, 1.5), abs=3 * found["value_error"])
    assert 0 < found["value_error"] < 1e-3 * found["value"]
    alone = answer("solve", OPTION, "--base-case")
    assert "value_error" not in alone
    assert found["base_case"] == {key: alone[key] for key in found["base_case"]}
    assert (alone["decision"], found["profile"]) == ("leave", [{"value": 0, "probability": 1}])
    assert "The base case alone would favour leave" in " ".join(printed("solve", OPTION).split())
    take, _ = csv.DictReader(io.StringIO(printed("solve", OPTION, "--table", "options")))
    assert (float(take["value"]), float(take["base_case"])) == (found["value"], 0)


def test_python_reads_the_same_keys_and_can_pickle_them():
    result = pickle.loads(pickle.dumps(solved(OPTION).answer))
    assert (result.decision, solved(OPTION).base_case.decision) == ("take", "leave")
    assert solved(OPTION).spread.mean == 0
    assert solved(OPTION, base_case=True).decision == "leave"


def known_problem(seed):
    """A problem and its true value: a kink, a rare jump, a long tail, evidence or many factors."""
    a, b = np.random.default_rng(seed).uniform(0, 1, 2).tolist()
    match seed % 5:
        case 0:
            law = f"lognormal(median=1, sigma={0.3 + a})"
            return gamble(f"max(x - {1 + b}, 0)", -1, x=law), call_value(0.3 + a, 1 + b)
        case 1:
            problem = gamble(f"1 + 100 * (x > {2 + 3 * a})", x="normal(0, 1)")
            return problem, 1 + 100 * NORMAL.cdf(-2 - 3 * a)
        case 2:
            laws = dict.fromkeys("xyz", f"normal(0, {0.2 + a / 2})")
            return gamble("exp(x + y + z)", **laws), math.exp(1.5 * (0.2 + a / 2) ** 2)
        case 3:
            laws = dict.fromkeys("uvwxyz", f"lognormal(median=1, sigma={0.1 + a / 5})")
            problem = gamble(f"max(u * v * w * x * y * z - {1 + b}, 0)", -1, **laws)
            return problem, call_value((0.1 + a / 5) * 6**0.5, 1 + b)
    problem = {
        "parameters": {"m": {"distribution": "normal(0, 1)"}},
        "prior": {"t": "normal(m, 1)"},
        "likelihood": "normal(t, 1)",
        "data": [1 + 3 * a],
        "payoff": {"go": "t", "stop": 0},
    }
    return problem, (1 + 3 * a) * 2 / 3


def test_the_truth_is_within_twice_the_error_nine_times_in_ten():
    misses = []
    for seed in range(100):
        problem, truth = known_problem(seed)
        result = solved(problem, seed=seed)
        misses.append(abs(result.value - truth) / result.value_error)
    assert np.mean(np.array(misses) <= 2) >= 0.9
    # Nor is the error stated far larger than it is.
    assert np.median(misses) > 0.3


def test_a_multilinear_value_needs_no_points():
    problem = yaml.safe_load(sample("oil-uncertain").read_text())
    problem["parameters"]["p_oil"]["value"] = 0.7
    result = solved(problem)
    assert (result.averaging.points, result.value_error) == (0, 0)
    assert (result.decision, result.value) == ("survey", approx(-2210))
    assert (result.base_case.decision, result.base_case.value) == ("drill", approx(-2900))
    assert result.spread.mean == approx(340 - 4250 * 0.7)


def coin(kind):
    """Toss a coin of unknown bias, then bet on the next toss."""
    parameters = {"q": {"distribution": "uniform(0, 1)"}}
    toss = {"chance": ["h", "t"], "p": ["q", "rest"]}
    if kind == "diagram":
        bet = {"decision": ["h", "t"], "given": "toss"}
        win = {"given": "bet", "payoff": ["q", "0.9 * (1 - q)"]}
        return {"parameters": parameters, "diagram": {"toss": toss, "bet": bet, "win": win}}
    if kind == "tree":
        bet = {
            "decision": "bet",
            "options": {"h": {"payoff": "q"}, "t": {"payoff": "0.9 * (1 - q)"}},
        }
        outcomes = {"h": {"p": "q", **bet}, "t": {"p": "rest", **bet}}
        return {"parameters": parameters, "tree": {"chance": "toss", "outcomes": outcomes}}
    return {
        "parameters": parameters,
        "states": ["any"],
        "actions": ["h", "t"],
        "prior": [1],
        "payoff": {"h": "q", "t": "0.9 * (1 - q)"},
        "experiments": {"toss": {"likelihood": {"any": {"h": "q", "t": "rest"}}}},
    }


@pytest.mark.parametrize("kind", ["table", "tree", "diagram"])
def test_the_policy_learns_about_a_parameter_and_its_rows_are_averaged(kind):
    result = solved(coin(kind))
    assert near(result, (2 / 3 + 0.6) / 2)
    rows = [(step.choose, step.probability, step.value) for step in result.policy[-2:]]
    half = approx(0.5, abs=2e-3)
    assert rows == [("h", half, approx(2 / 3, abs=2e-3)), ("t", half, approx(0.6, abs=2e-3))]
    assert near(solved(coin(kind), ("toss", "t")), 0.6)


def test_what_is_given_counts_once_in_later_choices():
    problem = coin("table") | {"max_experiments": 2}
    problem["experiments"]["toss"]["max_repeats"] = 2
    # After h then t the bias is beta(2, 2), and the bet on t wins by 0.55 to 0.5.
    problem["payoff"]["t"] = "1.1 * (1 - q)"
    assert near(solved(problem, ("toss", "h")), 2 / 3 * 0.75 + 1 / 3 * 0.55)


def test_very_telling_evidence_moves_the_points():
    problem = {
        "parameters": {
            "rate": {"distribution": "beta(1, 1)"},
            "gain": {"distribution": "gamma(2, 1)"},
        },
        "prior": {"t": "normal(rate, 0.0001)"},
        "likelihood": "normal(t, 0.0001)",
        "data": [0.3],
        "payoff": {"go": "gain * t", "stop": 0},
    }
    result = solved(problem)
    assert near(result, 0.6)
    assert result.value_error < 1e-3


def test_values_under_which_the_data_cannot_happen_weigh_nothing():
    problem = {
        "parameters": {"top": {"value": 3, "distribution": "uniform(1, 4)"}},
        "diagram": {
            "seen": {"chance": ["high", "low"], "p": ["if(top > 2, 0.5, 0)", "rest"]},
            "gain": {"payoff": "top"},
        },
    }
    result = solved(problem, ("seen", "high"))
    assert (near(result, 3), result.averaging.left_out) == (True, 0)


def test_a_few_impossible_values_are_left_out_and_counted():
    problem = gamble("sqrt(x)^2", x="normal(2.5, 1)")
    result, share = solved(problem), NORMAL.cdf(-2.5)
    assert near(result, 2.5 + NORMAL.pdf(2.5) / (1 - share))
    assert result.averaging.left_out == approx(share, rel=0.05)
    drawn = answer("sensitivity", problem, "--draws", 20_000)
    assert drawn["left_out"] == 20_000 - drawn["draws"] == approx(20_000 * share, rel=0.3)


@pytest.mark.parametrize(
    ("law", "payoff", "reason"),
    [
        ("normal(1, 1)", "log(x)", "of the draws are impossible"),
        ("cauchy(1, 1)", "x", "no mean"),
        ("normal(1, 1)", "1 / x", "no mean"),
    ],
)
def test_what_cannot_be_averaged_gives_the_base_case_and_says_why(law, payoff, reason):
    problem = gamble(payoff, -1, x=law)
    problem["parameters"]["x"]["value"] = 1
    found = answer("solve", problem)
    assert (found["value"], found["value_error"]) == (found["base_case"]["value"], None)
    assert reason in found["averaging"]["reason"]
    assert printed("solve", problem).startswith("Base case only")


def test_a_bounded_value_has_a_mean_though_its_parameter_has_none():
    problem = gamble("if(x > 1, 1, 0)", x="cauchy(0, 1)")
    problem["parameters"]["x"]["value"] = 0
    assert near(solved(problem), 0.25)


def test_many_impossible_draws_are_refused_with_their_share():
    message = refusal("sensitivity", gamble("log(x)", x="uniform(-1, 3)"), "--draws", 100_000)
    assert float(message.split("error: ")[1].split("%")[0]) == approx(25, abs=1)


def test_a_true_tie_is_too_close_to_call_whatever_the_seed():
    problem = gamble("x^2", "y^2", x="normal(0, 1)", y="normal(0, 1)")
    for seed in range(3):
        result = solved(problem, seed=seed)
        assert (result.decision, result.too_close) == ("take", ["leave"])
    assert "too close to call" in " ".join(printed("sensitivity", problem, "--draws", 99).split())


def test_draws_recommend_what_solve_does():
    problem = bayesdec.load(gamble("x^2", 0.99, x="normal(0, 1)"))
    runs = [bayesdec.sensitivity(problem, draws=200, seed=seed) for seed in range(8)]
    assert {run.decision for run in runs} == {"take"}
    assert any(run.options["take"] < 0.99 for run in runs)


def test_tied_strategies_share_their_chance_of_being_best():
    same = {"cost": 10, "effect": "x"}
    problem = gamble(0, x="uniform(0, 1)") | {"willingness_to_pay": 40}
    problem["tree"]["options"] = {"a": same, "none": {"cost": 0, "effect": 0}, "b": same}
    found = answer("sensitivity", problem, "--draws", 20_000)
    assert found["probability_best"] == approx({"a": 0.375, "none": 0.25, "b": 0.375}, abs=0.01)
    curve = found["acceptability"]["probability"]
    assert (curve["a"], found["ties"]) == (curve["b"], ["b"])


def test_the_frontier_lists_whole_policies_by_their_means():
    def problem(effect):
        acts = {"treat": {"cost": 5, "effect": effect}, "wait": {"cost": 0, "effect": 0}}
        later = {"decision": "act", "options": acts}
        results = {"pos": {"p": 0.3, **later}, "neg": {"p": "rest", **later}}
        options = {"test": {"cost": 1, "chance": "result", "outcomes": results}, "none": {}}
        tree = {"decision": "d", "options": options}
        return gamble(0, x="uniform(0, 1)") | {"willingness_to_pay": 40, "tree": tree}

    found, exact = solved(problem("x^2")), solved(problem("1 / 3"), base_case=True)
    rows = [{s.strategy: [s.cost, s.effect] for s in one.frontier} for one in (found, exact)]
    assert rows[0] == {name: approx(pair, abs=1e-3) for name, pair in rows[1].items()}
    assert len(found.base_case.frontier) == len(rows[0]) == 5


def test_a_utility_is_averaged_before_it_is_inverted():
    assert near(solved(gamble("x", x="normal(1, 2)") | {"utility": {"risk_tolerance": 4}}), 0.5)
    assert near(solved(gamble("x", x="uniform(0, 9)") | {"utility": "sqrt(x)"}), 4)


def test_dependent_parameters_and_a_dirichlet():
    assert near(solved(gamble("x * m", x="normal(m, 1)", m="normal(1, 2)")), 5)
    assert near(solved(gamble("row.a * row.c", row="dirichlet(a=1, b=2, c=3)")), 3 / 42)


def test_one_threshold_on_a_continuous_outcome_serves_every_value():
    options = {"take": {"payoff": "m"}, "pass": {"payoff": 0}}
    tree = {"chance": "normal(m, 1)", "name": "x", "then": {"decision": "d", "options": options}}
    result = solved({"parameters": {"m": {"distribution": "normal(0, 3)"}}, "tree": tree})
    assert near(result, 9 / math.sqrt(10) * NORMAL.pdf(0))


HYPER = {
    "parameters": {"a": {"distribution": "uniform(1, 9)"}},
    "prior": {"t": "beta(a, 2)"},
    "likelihood": "bernoulli(t)",
    "data": {"n": 10, "sum": 2},
}


def mixed_posterior():
    """Values of t, and their probabilities with `a` summed out."""
    t, a = np.linspace(0, 1, 4001)[1:-1], np.linspace(1, 9, 801)[:, None]
    prior = simpson(np.exp((a - 1) * np.log(t) + np.log1p(-t) - betaln(a, 2)), axis=0)
    p = prior * t**2 * (1 - t) ** 8
    return t, p / p.sum()


@pytest.mark.parametrize(("loss", "power"), [("squared", 2), ("absolute", 1)])
def test_an_estimate_is_that_of_the_mixed_posterior(loss, power):
    t, p = mixed_posterior()
    best = t @ p if power == 2 else np.interp(0.5, p.cumsum() - p / 2, t)
    result = solved(HYPER | {"estimate": {"of": "t", "loss": loss}})
    assert result.estimate == approx(best, abs=4 * result.estimate_error + 1e-9)
    assert result.value == approx(np.abs(t - best) ** power @ p, rel=2e-3)


def test_a_point_null_weighs_parameters_by_both_hypotheses():
    a = np.linspace(1, 9, 801)
    slab, spike = np.exp(betaln(a + 2, 10) - betaln(a, 2)).mean(), 0.5**10
    result = solved(HYPER | {"test": {"h0": "t = 0.5"}})
    assert result.options["reject"] == approx(spike / (spike + slab), abs=3e-3)


def test_a_sampling_plan_is_one_for_all_values():
    problem = {
        "parameters": {"fee": {"distribution": "uniform(0, 0.4)"}},
        "prior": {"theta": "normal(10, 2)"},
        "likelihood": "normal(theta, 3)",
        "estimate": {"of": "theta", "loss": "squared"},
        "sampling": {"cost": "fee^2 * n", "max": 100},
    }
    n = np.arange(101)
    losses = 1 / (1 / 4 + n / 9) + 0.16 / 3 * n
    result = solved(problem)
    assert (result.sample_size, near(result, losses.min())) == (losses.argmin(), True)


def test_a_long_chain_gets_the_policy_on_the_seen_state():
    nodes = {"s0": {"chance": ["good", "bad"], "p": [1, 0]}}
    for at in range(9):
        seen, moves = [f"d{at}", f"s{at}"], {"run": [["rest", "wear"], [0, 1]], "fix": [1, 0]}
        nodes[f"d{at}"] = {"decision": ["run", "fix"], "given": f"s{at}"}
        nodes[f"s{at + 1}"] = {"chance": ["good", "bad"], "given": seen, "p": moves}
        nodes[f"u{at}"] = {"given": seen, "payoff": {"run": [10, 0], "fix": -1}}
    problem = {"parameters": {"wear": {"distribution": "uniform(0, 0.4)"}}, "diagram": nodes}
    # Fixing what is bad is best at every rate of wear, except in the last period.
    wear, bad, total = np.linspace(0, 0.4, 2001), 0.0, 0.0
    for at in range(9):
        total, bad = total + 10 * (1 - bad) - bad * (at < 8), wear * (1 - bad)
    result = solved(problem)
    assert result.value == approx(total.mean(), rel=1e-3)
    assert "only on the state that is seen" in result.averaging.remarks[0]
    assert answer("sensitivity", problem, "--draws", 2000)["value"] == approx(
        total.mean(), rel=0.02
    )


@pytest.mark.parametrize("others", [0, 1, 5])
def test_the_error_covers_the_truth_beside_a_rare_jump(others):
    rng, misses = np.random.default_rng(others), []
    noise = {f"y{at}": "normal(0, 1)" for at in range(others)}
    for seed in range(40):
        cut = rng.uniform(1, 5)
        payoff = " + ".join([f"1000 + if(x > {cut}, {1 / NORMAL.cdf(-cut)}, 0)", *noise])
        result = solved(gamble(payoff, -5, x="normal(0, 1)", **noise), seed=seed)
        misses.append(abs(result.value - 1001) / result.value_error)
    assert np.mean(np.array(misses) <= 2) >= 0.875
    assert max(misses) < 4.5


def test_a_rare_event_among_many_parameters_decides():
    laws = dict.fromkeys("abcdef", "normal(0, 1)")
    result = solved(gamble("1 - if(a + b + c + d + e + f > 13, 1e8, 0)", **laws))
    assert result.decision == "leave"
    assert result.options["take"] == approx(1 - 1e8 * NORMAL.cdf(-13 / 6**0.5), rel=0.1)


def test_a_condition_that_no_point_meets_is_reported():
    result = solved(gamble("1 - if(x > 40, 1e8, 0)", x="normal(0, 1)"))
    assert "came out the same at every point" in result.averaging.remarks[0]


def test_a_smooth_average_over_two_parameters_has_six_digits():
    result = solved(gamble("p^2 * exp(x)", p="beta(80, 20)", x="normal(0, 0.5)"))
    assert result.value == approx(80 * 81 / 100 / 101 * math.exp(0.125), rel=1e-5)


def test_a_parameter_of_a_simulated_posterior_gives_the_base_case():
    problem = {
        "parameters": {"w": {"distribution": "gamma(mean=2, sd=0.3)"}},
        "prior": {"a": "normal(0, w)", **dict.fromkeys("bcd", "normal(0, 1)")},
        "likelihood": "student_t(4, a + b * c + d^3, 1)",
        "data": [1.2, 0.3],
        "payoff": {"go": "a", "stop": 0},
    }
    how = solved(problem).averaging
    assert (how.method, "Monte Carlo" in how.reason) == ("base-case", True)
