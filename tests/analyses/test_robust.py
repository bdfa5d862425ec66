"""Bounds and Γ-minimax rules: Pericchi's examples, and every rule listed by brute force."""

from itertools import product

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import ndtr
from support import answer, fold, printed, refusal, sample

import bayesdec_cli as bayesdec

OIL = sample("oil")


def oil_between(low, high):
    problem = yaml.safe_load(sample("oil-uncertain").read_text())
    problem["parameters"] = {"p_oil": {"value": 0.6, "range": [low, high]}, "fee": 90}
    return problem


def test_with_any_prior_the_worst_case_and_the_survey_lie_inside():
    found = answer("robust", OIL)
    assert found["method"] == "linear-program"
    assert found["value"] == pytest.approx([-5000, -7820 / 19])
    assert found["worst_at"]["prior.oil"] == pytest.approx(84 / 475)
    assert (found["decision"], found["possible"]) == ("undecided", ["drill", "sell", "survey"])


def test_the_safest_rule_before_the_data():
    safest = answer("robust", oil_between(0.1, 0.7))["gamma_minimax"]
    assert (safest["value"], safest["rule"]) == (pytest.approx(-150), {"action": "sell"})
    assert safest["mixed_value"] == pytest.approx(-7820 / 19)
    sell, survey = safest["mixture"]
    assert (sell["action"], sell["weight"]) == ("sell", pytest.approx(17 / 19))
    assert survey["actions"] == {"present": "drill", "absent": "sell"}


@pytest.mark.parametrize(
    ("seen", "oil", "drill", "sell"),
    [("absent", [2 / 65, 2 / 5], 23200 / 13, -300), ("present", [8 / 35, 56 / 65], 400, -900 / 13)],
)
def test_the_safest_action_after_the_data(seen, oil, drill, sell):
    found = answer("robust", oil_between(0.1, 0.7), "--given", f"survey={seen}")
    assert found["posterior"]["oil"] == pytest.approx(oil)
    assert [ends[1] - 90 for ends in found["options"].values()] == pytest.approx([drill, sell])
    assert (found["undecided"], found["gamma_minimax"]["decision"]) == (True, "sell")
    assert found["value"][1] == pytest.approx(90 - 1000 / 3)


def test_contamination_of_two_states_is_a_range():
    found, ranged = (
        answer("robust", OIL, "--contamination", 0.1),
        answer("robust", oil_between(0.54, 0.64)),
    )
    assert found["value"] == pytest.approx(ranged["value"])
    assert found["possible"] == ranged["possible"] == ["drill", "survey"]
    assert "Best choice: survey, whatever" in printed("robust", OIL, "--contamination", 0.001)


def test_a_prior_that_rules_out_the_evidence_is_only_approached():
    problem = yaml.safe_load(OIL.read_text())
    problem["experiments"]["survey"]["likelihood"]["dry"] = {"present": 0, "absent": 1}
    assert answer("robust", problem, "--given", "survey=present")["value"] == pytest.approx(
        [-4910] * 2
    )
    swept = answer("sensitivity", problem, "--given", "survey=present")["parameters"]
    assert swept["prior.oil"]["swing"] == pytest.approx(0, abs=1e-9)


def highest_of_least(planes):
    rows, states = planes.shape
    found = linprog(
        [-1] + [0] * states,
        np.column_stack([np.ones(rows), -planes]),
        np.zeros(rows),
        [[0] + [1] * states],
        [1],
        [(None, None)] + [(0, 1)] * states,
    )
    return -found.fun


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([0.3, 1.0]))
def test_against_every_rule(seed, states, share):
    rng = np.random.default_rng(seed)
    loss, prior = rng.uniform(-50, 100, (3, states)), rng.dirichlet(np.ones(states))
    chances, cost = rng.dirichlet(np.ones(3), states), rng.uniform(0, 8)
    names = [f"s{at}" for at in range(states)]
    likelihood = {
        s: dict(zip("xyz", row, strict=True))
        for s, row in zip(names, chances.tolist(), strict=True)
    }
    problem = bayesdec.load(
        {
            "states": names,
            "actions": ["a", "b", "c"],
            "prior": prior.tolist(),
            "loss": dict(zip("abc", loss.tolist(), strict=True)),
            "experiments": {"e": {"cost": cost, "likelihood": likelihood}},
        }
    )
    rules = [
        cost + (loss[list(acts)] * chances.T).sum(axis=0) for acts in product(range(3), repeat=3)
    ]
    risks = np.vstack([loss, rules]) @ ((1 - share) * prior + share * np.eye(states)).T
    first = np.array([*"abc", *"e" * 27])
    found = bayesdec.robust(problem, contamination=share)
    assert found.value == pytest.approx([risks.min(), highest_of_least(risks)])
    assert found.options["e"] == pytest.approx([risks[3:].min(), highest_of_least(risks[3:])])
    assert (
        found.gamma_minimax.value
        == found.gamma_minimax.bound
        == pytest.approx(risks.max(axis=1).min())
    )
    mixed = 0
    for part in found.gamma_minimax.mixture:
        acts = part.rule.get("actions", {})
        row = 3 + int("".join(str("abc".index(acts[o])) for o in "xyz"), 3) if acts else None
        mixed += part.weight * risks[row or "abc".index(part.decision)]
    assert mixed.max() == pytest.approx(highest_of_least(risks))
    leads = [
        highest_of_least(risks[first != o] - risk) for o, risk in zip(first, risks, strict=True)
    ]
    assert set(found.possible) == set(first[np.array(leads) >= 0])


def tree(parameters, **losses):
    ranges = {name: {"value": ends[0], "range": ends} for name, ends in parameters.items()}
    options = {name: {"loss": loss} for name, loss in losses.items()}
    return {"parameters": ranges, "tree": {"decision": "d", "options": options}}


def test_the_safest_option_may_be_best_nowhere():
    found = answer("robust", tree({"x": [0, 1]}, a="x", b="1 - x", hedge=0.6))
    assert found["possible"] == ["a", "b"]
    assert (found["gamma_minimax"]["decision"], found["gamma_minimax"]["mixed_value"]) == (
        "hedge",
        pytest.approx(0.5),
    )


def test_a_search_finds_extremes_inside_and_on_a_ridge():
    box = {"x": [0, 1], "y": [0, 2]}
    found = answer("robust", tree(box, bowl="(x - 0.3)^2 + (y - 1.1)^2", flat=1e-6))
    assert (found["method"], found["possible"]) == ("search", ["bowl", "flat"])
    assert found["options"]["bowl"] == pytest.approx([0, 1.7], abs=1e-8)
    found = answer("robust", tree(box, a="x * y", b="2 - x - y"))
    assert found["value"][1] == pytest.approx(4 - 2 * 3**0.5, rel=1e-7)


def test_too_many_corners_to_list():
    names = [f"x{at}" for at in range(20)]
    found = answer("robust", tree({n: [-1, 2] for n in names}, a=" - ".join(names), b=100))
    assert found["options"]["a"] == pytest.approx([-39, 21])
    assert found["decision"] == "a"


@pytest.mark.parametrize(("n", "ends"), [(2, [1 / 4, 3 / 4]), (1000, [250 / 501, 251 / 501])])
def test_near_ignorance_fades(n, ends):
    problem = yaml.safe_load(sample("ignorance").read_text()) | {"data": {"n": n, "sum": n // 2}}
    found = answer("robust", problem)
    assert found["estimate"] == pytest.approx(ends)
    assert found["gamma_minimax"]["estimate"] == pytest.approx(0.5)


@pytest.mark.parametrize(("cost", "decision"), [(300_000, "reject"), (450_000, "undecided")])
def test_transistors_under_a_prior_of_unknown_weight(cost, decision):
    problem = {
        "parameters": {"weight": {"value": 5, "range": [1e-9, 5]}},
        "prior": {"rate": "gamma(weight + 1, 1000 * weight)"},
        "likelihood": "exponential(rate)",
        "data": {"n": 20, "mean": 950},
        "loss": {"accept": "10000 * (1000 - 1 / rate)", "reject": cost},
    }
    found = answer("robust", problem)
    assert found["options"]["accept"] == pytest.approx([400_000, 500_000])
    assert found["decision"] == decision


NORMAL = {"prior": {"theta": "normal(0, 1)"}, "likelihood": "normal(theta, 1)", "data": [3]}


def test_contaminating_a_normal_prior():
    t = np.linspace(-10, 15, 250_001)
    kept, moved = 0.9 * np.exp(-9 / 4) / 2**0.5, 0.1 * np.exp(-((3 - t) ** 2) / 2)

    def bounds(own, there):
        means = (kept * own + moved * there) / (kept + moved)
        return pytest.approx([means.min(), means.max()], rel=1e-4)

    def contaminated(**block):
        return answer("robust", NORMAL | block, "--contamination", 0.1)

    assert contaminated(estimate={"of": "theta", "loss": "squared"})["estimate"] == bounds(1.5, t)
    tested = contaminated(test={"h0": "theta <= 0"})
    assert (tested["test"]["p_h0"], tested["decision"]) == (
        bounds(ndtr(-1.5 * 2**0.5), t <= 0),
        "reject",
    )
    acted = contaminated(payoff={"go": "theta", "stay": 2})
    assert (acted["options"]["go"], acted["decision"]) == (bounds(1.5, t), "undecided")


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (tree({}, a=1, b=2), [], "<stdin>:1:1: error: nothing to vary"),
        (tree({"x": [0, 1]}, a="x", b=2), ["--contamination", 0.1], "does not apply to a tree"),
        (oil_between(0.1, 1.2), [], "when p_oil = 1.2"),
        (NORMAL | {"test": {"h0": "theta = 0", "p": 0.5}}, ["--contamination", 0.1], "its test"),
        (NORMAL | {"prior": {"theta": "flat"}}, ["--contamination", 0.1], "prior is improper"),
        (NORMAL | {"data": {"n": 0, "sum": 0}}, ["--contamination", 0.1], "without a bound"),
    ],
)
def test_refusals(problem, options, message):
    assert message in refusal("robust", problem, *options)


@pytest.mark.parametrize(
    ("loss", "high", "top"),
    [
        ("2 * exp(-((x - 0.3337)^2 + (y - 0.61)^2) / 1e-6)", 1, 2),
        ("y * x * exp(-x / 10)", 1e6, 10 / np.e),
        ("max(x / 2, 1 - 900 * abs(x - 0.2)) + max(y / 2, 1 - 900 * abs(y - 0.7))", 1, 2),
    ],
)
def test_a_narrow_peak_is_found_and_not_taken_for_a_plane(loss, high, top):
    found = answer("robust", tree({"x": [0, high], "y": [0, 1]}, peaked=loss, flat=1.9))
    assert found["options"]["peaked"][1] == pytest.approx(top)
    assert (found["method"], found["possible"]) == ("search", ["peaked", "flat"])


def test_ranges_may_end_at_a_limit_and_hold_counts():
    problem = {
        "parameters": {"m": {"value": 0.5, "range": [0, 1]}, "k": {"value": 9, "range": [8, 12]}},
        "prior": {"t": "beta(2 * m, 2 * (1 - m))"},
        "likelihood": "binomial(n, t)",
        "data": {"n": 20, "x": "k"},
    }
    assert answer("robust", problem)["predictive"]["mean"] == pytest.approx([8 / 22, 14 / 22])


def test_the_safest_of_65536_rules_is_proven():
    rng = np.random.default_rng(12)
    loss, likelihood = rng.integers(40, 100, (4, 4)) * (1 - np.eye(4)), rng.dirichlet([2] * 8, 4)
    outcomes = [dict(zip("stuvwxyz", row, strict=True)) for row in likelihood.tolist()]
    problem = {
        "states": list("abcd"),
        "actions": list("ijkl"),
        "loss": dict(zip("ijkl", loss.tolist(), strict=True)),
        "experiments": {"e": {"likelihood": dict(zip("abcd", outcomes, strict=True))}},
    }
    risks = np.einsum("ros,so->rs", loss[np.indices([4] * 8).reshape(8, -1).T], likelihood)
    safest = answer("robust", problem)["gamma_minimax"]
    assert safest["value"] == safest["bound"] == pytest.approx(risks.max(axis=1).min())


def test_under_limited_recall_choices_are_safest_together():
    payoff = {"a": {"a": "10 * x", "b": -9}, "b": {"a": -9, "b": "10 - 10 * x"}, "c": [-9, -9, 2]}
    payoff["a"]["c"] = payoff["b"]["c"] = -9
    problem = {
        "recall": "limited",
        "parameters": {"x": {"value": 0.2, "range": [0, 1], "distribution": "uniform(0, 1)"}},
        "diagram": {
            "one": {"decision": list("abc")},
            "two": {"decision": list("abc")},
            "pay": {"given": ["one", "two"], "payoff": payoff},
        },
    }
    problem["parameters"]["idle"] = {"distribution": "normal(0, 1)"}
    safest = answer("robust", problem)["gamma_minimax"]
    assert (safest["decision"], safest["value"]) == ("c", 2)
    worth = answer("sensitivity", problem, "--draws", 4000)["evppi"]
    assert worth == pytest.approx({"x": 2.5, "idle": 0}, abs=0.2)


def test_a_second_hollow_beside_a_jump_across_two_ranges():
    loss = "if(x * y > 0.3, 1, 0) * if(x + y < 1.1, 9, 0) * x + z - x"
    found = answer("robust", tree({name: [0, 1] for name in "xyz"}, a=loss, b=0))
    # The curves x y = 0.3 and x + y = 1.1 leave a sliver that ends at x = 0.6.
    assert found["options"]["a"] == pytest.approx([-1, 5.8], abs=1e-3)


def test_every_range_counts_where_each_case_is_a_search():
    names = [f"w{at}" for at in range(8)]
    slopes = dict(zip(names, "+-+--+-+", strict=True))
    problem = {
        "parameters": {name: {"value": 0, "range": [-1, 1]} for name in names},
        "prior": {"t": f"normal(0 {' '.join(f'{s} {n}' for n, s in slopes.items())}, 1)"},
        "likelihood": "normal(t, 1)",
        "estimate": {"of": "t", "loss": "(estimate - t)^4"},
    }
    assert answer("robust", problem)["estimate"] == pytest.approx([-8, 8], abs=1e-3)


def test_a_posterior_is_bounded_over_more_corners_than_can_be_listed():
    names = [f"w{at}" for at in range(20)]
    problem = oil_between(0, 1) | {"prior": {"oil": f"({' + '.join(names)}) / 25", "dry": "rest"}}
    problem["parameters"] = {name: {"value": 0.5, "range": [0.25, 1]} for name in names}
    problem["experiments"]["survey"]["cost"] = 90
    problem["loss"] = {"drill": [1, 1], "sell": [2, 2]}
    found = answer("robust", problem, "--given", "survey=present")
    assert found["posterior"]["oil"] == pytest.approx([0.16 / 0.4, 0.64 / 0.7])


def test_an_experiment_that_is_best_only_by_a_hair_is_possible():
    rng = np.random.default_rng(2)
    states = [f"s{at}" for at in range(rng.integers(3, 7))]
    loss, chances = (
        rng.uniform(0, 100, (4, len(states))),
        rng.dirichlet([1.5] * 3, (2, len(states))),
    )
    own, other = (loss[[*product(range(4), repeat=3)]].swapaxes(1, 2) * c for c in chances)
    rivals = np.vstack([loss, other.sum(axis=2) + 1])
    worth = max(highest_of_least(rivals - risk) for risk in own.sum(axis=2))

    def experiment(cost, rows):
        rows = (dict(zip("xyz", row, strict=True)) for row in rows.tolist())
        return {"cost": cost, "likelihood": dict(zip(states, rows, strict=True))}

    problem = {
        "states": states,
        "actions": list("abcd"),
        "loss": dict(zip("abcd", loss.tolist(), strict=True)),
        "experiments": {"e": experiment(worth - 1e-3, chances[0]), "f": experiment(1, chances[1])},
    }
    assert "e" in answer("robust", problem)["possible"]


def test_the_largest_sample_is_not_the_nearest_tooth():
    problem = {
        "parameters": {
            "a": {"value": 2, "range": [1, 4]},
            "bad": {"value": 30, "range": [15, 60]},
            "each": {"value": 1, "range": [0.4, 3]},
        },
        "prior": {"rate": "beta(a, 40)"},
        "likelihood": "bernoulli(rate)",
        "loss": {"accept": "1000 * rate * bad", "reject": 1500},
        "sampling": {"cost": "20 + each * n", "max": 300},
    }
    inside = answer("solve", problem, "--set", "a=1.5", "--set", "bad=60", "--set", "each=0.4")
    assert answer("robust", problem)["sample_size"][1] >= inside["sample_size"] > 150


def test_a_sum_of_saws_is_bounded_beside_its_jumps_and_not_called_proven():
    saws = [
        (9.8, 260, 26, 29, 118),
        (10.7, 290, 29, 30, 81),
        (4.1, 30, 7, 3, 95),
        (2, 25, 13, 5, 70),
    ]
    loss = " + ".join(
        f"{a} * d{at} - {b} * ceil(d{at} / {c})" for at, (a, b, c, *_) in enumerate(saws)
    )
    ends = np.zeros(2)
    for a, b, c, low, high in saws:
        jumps = np.arange(c, high, c)
        x = np.concatenate([[low, high], jumps[jumps >= low], jumps[jumps >= low] + 1e-9])
        y = a * x - b * np.ceil(x / c)
        ends += [y.min(), y.max()]
    box = {f"d{at}": list(saw[3:]) for at, saw in enumerate(saws)}
    problem = tree(box, go=loss, stop=float(ends[0]) + 0.5)
    found, text = answer("robust", problem), " ".join(printed("robust", problem).split())
    assert found["options"]["go"] == pytest.approx(ends, abs=1e-4)
    assert (found["decision"], found["proven"]["options"]) == ("undecided", False)
    assert "d0 just above 104" in text
    text = " ".join(printed("robust", tree(box, go=loss, stop=1000)).split())
    assert "Best choice: go, in every case tried" in text
    assert "whatever" not in text


def test_a_range_follows_the_parameters_that_it_names():
    problem = tree({"a": [0, 10]}, go="a - b", stop=1)
    problem["parameters"] |= {"top": "a + 2", "b": {"value": "a + 1", "range": ["a", "top"]}}
    found = answer("robust", problem)
    assert (found["options"]["go"], found["ranges"]["b"]) == ([-2, 0], [0, 12])
    assert "go, whatever the inputs" in printed("robust", problem)
    problem["parameters"]["b"] = {"value": "a + 4", "range": ["b / 2", "b + 1"]}
    assert answer("robust", problem)["options"]["go"] == pytest.approx([-5, 3])
    problem["parameters"]["b"] = {"value": 1, "range": ["a", 5]}
    assert "from 10 down to 5 when a = 10" in refusal("robust", problem)
    problem["parameters"]["a"]["range"] = [0, "b"]
    assert "bounded by each other" in refusal("robust", problem)


@pytest.mark.parametrize(("data", "bounded"), [([1, 1, 1], 0), ([0, 0, 0], 1)])
def test_a_mean_that_becomes_infinite_has_no_bound_on_that_side(data, bounded):
    problem = {
        "parameters": {"k": {"value": 3, "range": [0.5, 3]}},
        "prior": {"t": "student_t(k, 0, 1)"},
        "likelihood": "bernoulli(inv_logit(t))",
        "data": data,
    }
    ends = answer("robust", problem)["posterior"]["t"]["mean"]
    assert ends[1 - bounded] is None
    assert ends[bounded] == pytest.approx(answer("solve", problem)["posterior"]["t"]["mean"], 1e-5)


def random_problem(rng):
    """A table, tree or diagram whose formulas are affine, multilinear or neither."""
    names = ["x", "y", "z", "w"]

    def chance():
        return str(rng.choice([*names, 0.3, 0.6, 0.8]))

    def amount():
        forms = ["{0}", "{0}", "{0} * {1}", "{0} * {1} * {2}", "{0} * 4 * {1} * (1 - {1})"]
        form = rng.choice(forms, p=[0.3, 0.3, 0.3, 0.05, 0.05])
        return form.format(rng.integers(-9, 10), *rng.choice(names, 2))

    def row():
        return {"u": chance(), "v": "rest"}

    def node(depth):
        if depth == 3:
            return {"loss": amount()}
        if depth == 1:
            branches = {name: {"p": p, **node(2)} for name, p in row().items()}
            return {"chance": "c", "outcomes": branches}
        return {"decision": f"d{depth}", "options": {name: node(depth + 1) for name in "ab"}}

    losses = {action: {"u": amount(), "v": amount()} for action in "ab"}
    bodies = [
        {"tree": node(0)},
        {
            "states": ["u", "v"],
            "actions": ["a", "b"],
            "prior": row(),
            "loss": losses,
            "experiments": {"e": {"cost": 0.2, "likelihood": {"u": row(), "v": row()}}},
        },
        {
            "diagram": {
                "s": {"chance": ["u", "v"], "p": row()},
                "d": {"decision": ["a", "b"]},
                "l": {"given": ["d", "s"], "loss": losses},
            }
        },
    ]
    box = {name: {"value": 0.5, "range": [0.1, 0.9]} for name in names}
    return {"parameters": box, **bodies[rng.integers(3)]}


@pytest.mark.parametrize("seed", range(12))
def test_proven_bounds_hold_and_every_bound_is_reached(seed):
    rng = np.random.default_rng(seed)
    written = random_problem(rng)
    problem = bayesdec.load(written)
    seen = (("e", "u"),) if "states" in written and seed % 2 else ()
    found = bayesdec.robust(problem, dict(seen))
    points = np.clip(rng.uniform(-0.2, 1.2, (4, 20_000)), 0.1, 0.9)
    tried = fold(problem, dict(zip("xyzw", points, strict=True)), seen)
    claims = [(found.proven.value, found.value, tried.loss)]
    claims += [
        (found.proven.options, *both)
        for both in zip(found.options.values(), tried.losses, strict=True)
    ]
    for proven, (low, high), losses in claims:
        slack = 1e-9 if proven else 0.01 * (high - low) + 1e-9
        assert low - slack <= losses.min() <= losses.max() <= high + slack
    if found.proven.possible:
        assert {tried.options[at] for at in tried.choice} <= set(found.possible)
    assert fold(problem, found.worst_at, seen).loss == pytest.approx(found.value[1])
    for option, at in found.best_at.items():
        there = fold(problem, at, seen)
        assert there.losses[there.options.index(option)] == pytest.approx(there.loss, abs=1e-8)


@pytest.mark.parametrize(
    ("loss", "method"),
    [("2 * x - y", "linear-program"), ("x * y", "corners"), ("x * twice", "search")],
)
def test_an_input_that_meets_itself_is_not_bounded_by_corners(loss, method):
    problem = tree({"x": [0, 1], "y": [0, 1]}, a=loss, b=5)
    problem["parameters"]["twice"] = "2 - 2 * x"
    found = answer("robust", problem)
    assert (found["method"], all(found["proven"].values())) == (method, method != "search")


def test_a_parameter_that_is_held_at_its_mean_is_named():
    problem = tree({"x": [0, 1]}, a="x + z^2", b=2)
    problem["parameters"]["z"] = {"distribution": "normal(0, 3)"}
    text = " ".join(printed("robust", problem).split())
    assert "This holds z at the base case" in text
    assert "whatever" not in text
    assert answer("robust", problem)["at_base_case"] == ["z"]


def test_rounding_in_a_sure_option_neither_shows_nor_stalls_the_search():
    problem = {
        "parameters": {
            "p": {"value": 0.5, "range": [0.3, 0.7]},
            "gain": {"value": 9, "range": [8, 14]},
        },
        "states": ["a", "b"],
        "actions": ["go", "stop"],
        "prior": ["p", "rest"],
        "payoff": {"go": {"a": "gain", "b": -8}, "stop": 0},
        "utility": "log(60 + x)",
    }
    assert answer("robust", problem)["options"]["stop"] == [0, 0]
