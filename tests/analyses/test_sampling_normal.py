"""Sequential plans for a normal mean, and plans for an unknown sd, against plain computation."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from support import answer, fold, printed, refusal

from bayesdec_cli import api
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser

approx = pytest.approx

SWITCH = {
    "prior": {"gain": "normal(1, 3)"},
    "likelihood": "normal(gain, 5)",
    "payoff": {"switch": "100 * gain", "stay": 0},
    "sampling": {"plan": "sequential", "cost": "2 * n", "max": 6},
}
SEEN = [3, -4, 6, 1, -2, 5, 0, -6]
PILOT = {
    "prior": {"gain": "flat", "sd": "reciprocal"},
    "likelihood": "normal(gain, sd)",
    "data": SEEN,
    "payoff": SWITCH["payoff"],
    "sampling": {"n": 6},
}
GRID = np.linspace(-20, 22, 420, endpoint=False) + 0.05
TOTALS = np.arange(-1600, 1601) / 10


def by_lattice(states, weights, stop, cost, most):
    """V(n, total) times the total's density, less a factor that no state changes."""
    kernel = stats.norm.pdf(np.arange(-400, 401) / 10, 0, 5) / 10
    values = {}
    for n in range(most, -1, -1):
        ratios = np.exp((TOTALS[:, None] * states - n * states**2 / 2) / 25) * weights
        value = stop(ratios) + cost * n * ratios.sum(axis=1)
        if n < most:
            onward = np.convolve(values[n + 1][0], kernel, "same")
            values[n] = np.minimum(value, onward), onward / ratios.sum(axis=1)
        else:
            values[n] = value, None
    return {n: onward for n, (_, onward) in values.items()}


def least(*losses):
    return lambda ratios: np.min([ratios @ loss for loss in losses], axis=0)


@pytest.mark.parametrize(
    ("prior", "states", "density"),
    [
        ("normal(1, 3)", GRID, stats.norm(1, 3).pdf),
        ("uniform(-3, 6)", GRID, stats.uniform(-3, 9).pdf),
        ({-2: 0.5, 3: 0.5}, np.array([-2.0, 3]), np.ones_like),
    ],
)
@pytest.mark.parametrize("task", ["affine", "step", "estimate"])
def test_a_sequential_plan_agrees_with_induction_on_a_lattice(prior, states, density, task):
    block, stop = {
        "affine": ({"loss": {"go": "-100 * gain", "stay": 0}}, least(-100 * states, 0 * states)),
        "step": (
            {"loss": {"go": "90 * (gain < 0)", "stay": "60 * (gain > 0)", "ask": 20}},
            least(90.0 * (states < 0), 60.0 * (states > 0), 20 + 0 * states),
        ),
        "estimate": (
            {"estimate": {"of": "gain", "loss": "9 * (estimate - gain)^2"}},
            lambda r: 9 * (r @ states**2 - (r @ states) * ((r @ states) / r.sum(axis=1))),
        ),
    }[task]
    problem = {key: SWITCH[key] for key in ("likelihood", "sampling")}
    problem |= {"prior": {"gain": prior}, **block}
    onward = by_lattice(states, density(states) / density(states).sum(), stop, 2, 6)
    assert answer("solve", problem)["options"]["sample"] == approx(onward[0][1600], rel=3e-4)
    later = answer("solve", problem, "--given", "n=2", "--given", "x=-1.5")
    assert later["options"]["sample"] == approx(onward[2][1570], rel=3e-4)


@pytest.mark.parametrize(
    ("prior", "peer"),
    [
        ("cauchy(0, 1)", stats.cauchy()),
        ("student_t(2, 0, 1)", stats.t(2)),
        ("normal(0, 1e4)", stats.norm(0, 1e4)),
        ("uniform(-1e4, 1e4)", stats.uniform(-1e4, 2e4)),
    ],
)
def test_a_sequential_test_under_a_long_tailed_or_a_vague_prior(prior, peer):
    problem = {"prior": {"gain": prior}, "likelihood": "normal(gain, 5)", "test": "gain < 0"}
    found = answer("solve", problem | {"sampling": {"plan": "sequential", "max": 3, "cost": 0}})
    # Free observations are all taken, and by symmetry the sign of their mean decides.
    wrong = 2 * integrate.quad(lambda g: peer.pdf(g) * stats.norm.sf(g * 3**0.5 / 5), 0, 40)[0]
    assert found["value"] == approx(wrong, rel=2e-3)
    assert found["best_fixed"]["value"] == approx(wrong, rel=2e-3)
    assert found["alpha"] == approx(wrong, rel=2e-3)
    assert found["value"] == approx(wrong, abs=found["sampling"]["error"])


@pytest.mark.parametrize(
    ("df", "amount", "users"), [(1.5, "gain", 1), (2, "gain", 1), (1.5, "(4 - n) * gain", 3)]
)
def test_a_sequential_plan_counts_the_far_tails_of_a_prior_with_barely_a_mean(df, amount, users):
    problem = {
        "prior": {"gain": f"student_t({df}, 0, 1)"},
        "likelihood": "normal(gain, 2)",
        "payoff": {"switch": amount, "stay": 0},
        "sampling": {"plan": "sequential", "max": 2, "cost": f"{users} * n / 4"},
    }
    found = answer("solve", problem)
    # By symmetry, the sign of the one observation decides. A second does not pay.
    gain, _ = integrate.quad(lambda g: g * stats.t.pdf(g, df) * special.erf(g / 8**0.5), 0, np.inf)
    for value in (found["value"], found["best_fixed"]["value"], found["curve"][1]["value"]):
        assert value == approx(users * (gain - 0.25), abs=found["sampling"]["error"])
    assert found["sampling"]["error"] < 2e-4 * users


def test_draws_that_follow_a_sequential_plan_under_a_long_tailed_prior_have_its_value():
    problem = {
        "parameters": {"users": {"distribution": "uniform(0.9999, 1.0001)"}},
        "prior": {"gain": "student_t(1.5, 0, 1)"},
        "likelihood": "normal(gain, 2)",
        "payoff": {"switch": "users * gain", "stay": 0},
        "sampling": {"plan": "sequential", "max": 1, "cost": 0},
    }
    gain, _ = integrate.quad(lambda g: g * stats.t.pdf(g, 1.5) * special.erf(g / 8**0.5), 0, np.inf)
    assert answer("sensitivity", problem, "--draws", "10")["value"] == approx(gain, rel=1e-3)


def test_a_sequential_plan_for_values_that_lie_far_apart():
    problem = SWITCH | {"prior": {"gain": {-2000: 0.3, 300: 0.3, 900: 0.4}}}
    assert answer("solve", problem)["value"] == approx(100 * (90 + 360) - 2)


def test_a_sequential_test_of_a_count_that_is_measured_closely():
    problem = {"prior": {"k": "poisson(30)"}, "likelihood": "normal(k, 0.3)", "test": "k <= 30"}
    found = answer("solve", problem | {"sampling": {"plan": "sequential", "max": 4, "cost": 0}})
    x, k = np.linspace(29, 32, 30_001)[:, None], np.arange(25, 37)
    joint = stats.poisson.pmf(k, 30) * stats.norm.pdf(x, k, 0.15)
    wrong = np.minimum(joint @ (k <= 30), joint @ (k > 30)).sum() / 10_000
    assert found["value"] == approx(wrong, abs=found["sampling"]["error"] + 1e-8)


def test_following_the_printed_plan_gives_its_figures():
    found = answer("solve", SWITCH | {"sampling": SWITCH["sampling"] | {"at": [1.5]}})
    rng, count = np.random.default_rng(1), 400_000

    def follow(gain, sd=5):
        means = rng.normal(gain, sd, (6, count)).cumsum(axis=0) / np.arange(1, 7)[:, None]
        sizes, switched = np.zeros(count), np.zeros(count, bool)
        for row in found["policy"]:
            (n, _), (low, high) = row["ranges"]["n"], row["ranges"]["x"]
            if row["choose"] != "sample":
                low, high = -np.inf if low is None else low, np.inf if high is None else high
                stops = (sizes == 0) & (means[n - 1] > low) & (means[n - 1] <= high)
                sizes[stops], switched[stops] = n, row["choose"] == "switch"
        assert sizes.all()
        return sizes, switched

    gain = rng.normal(1, 3, count)
    sizes, switched = follow(gain)
    assert found["value"] == approx(100 - np.mean(100 * gain * ~switched + 2 * sizes), abs=0.8)
    assert found["mean_sample_size"] == approx(sizes.mean(), abs=0.01)
    sizes, switched = follow(1.5)
    [operating] = found["operating_characteristic"]
    assert operating["mean_sample_size"] == approx(sizes.mean(), abs=0.01)
    assert operating["probability"]["switch"] == approx(switched.mean(), abs=0.002)
    # The same plan, kept to where the sd is not the one that it was made for.
    problem = api.load(SWITCH | {"parameters": {"sd": 5}, "likelihood": "normal(gain, sd)"})
    model, chooser, sds = model_of(problem, ()), Chooser(), np.array([1.0, 3, 12])
    model.evaluate({}, chooser)
    kept = model.evaluate({"sd": sds}, Chooser(chooser.made))
    for sd, loss in zip(sds, kept.losses[-1], strict=True):
        sizes, switched = follow(gain, sd)
        assert -loss == approx(100 - np.mean(100 * gain * ~switched + 2 * sizes), abs=0.8)


@pytest.mark.parametrize("evens", [[1.0], [0.0, 1.0]])
def test_a_batch_of_any_length_is_planned_as_each_case_is_alone(evens):
    payoff = {"switch": "100 * (gain - even)", "stay": 0}
    problem = SWITCH | {"parameters": {"even": 0.5}, "payoff": payoff}
    found = fold(api.load(problem), {"even": np.array(evens)})
    alone = [answer("solve", problem, "--set", f"even={even}")["value"] for even in evens]
    assert -found.losses.min(axis=0) == approx(alone, abs=0.01)


@pytest.mark.parametrize(
    "block",
    [
        {"payoff": {"switch": "stake * (gain - 1)", "half": "stake * gain / 2", "stay": 0}},
        {"payoff": {"switch": "(stake - n / 100) * gain", "stay": 0}},
        {"estimate": {"of": "gain", "loss": "absolute"}},
    ],
)
def test_cases_of_unlike_stakes_and_costs_keep_apart_in_one_batch(block):
    problem = {key: SWITCH[key] for key in ("prior", "likelihood")} | block
    problem["parameters"] = {"stake": 100, "each": 2}
    problem["sampling"] = {"plan": "sequential", "cost": "each * n", "max": 12}
    cases = {"stake": np.array([1e6, 1, 100, 30]), "each": np.array([50, 0.01, 900, 0.1])}
    found = fold(api.load(problem), cases)
    for at in range(4):
        alone = fold(api.load(problem), {name: own[at : at + 1] for name, own in cases.items()})
        assert found.losses[:, at] == approx(alone.losses[:, 0], rel=1e-6)
        sizes = (one.quantities["best_fixed.sample_size"] for one in (found, alone))
        assert next(sizes)[at] == next(sizes)[0]


def test_a_sweep_plans_each_case_and_an_sd_in_doubt_is_averaged_over():
    doubt = {"value": 5, "range": [3, 8], "distribution": "uniform(4.9, 5.1)"}
    problem = SWITCH | {"parameters": {"sd": doubt}, "likelihood": "normal(gain, sd)"}
    assert answer("solve", problem)["value"] == approx(answer("solve", SWITCH)["value"], abs=0.05)
    assert "could not be averaged" not in printed("solve", problem)
    wide = answer("solve", SWITCH | {"likelihood": "normal(gain, 8)"})["value"]
    assert f"{wide:.2f}"[:5] in printed("sensitivity", problem)


def test_where_no_outcome_changes_the_loss_a_sequential_plan_has_a_fixed_size():
    problem = {key: SWITCH[key] for key in ("likelihood", "sampling")}
    found = answer("solve", problem | {"prior": {"gain": "flat"}, "estimate": "gain"})
    assert (found["sample_size"], found["value"]) == (4, approx(25 / 4 + 8))


def test_an_estimate_after_the_sample_has_the_interval_of_its_own_posterior():
    problem = {key: SWITCH[key] for key in SWITCH if key != "payoff"} | {"estimate": "gain"}
    found = answer("solve", problem, "--given", "n=5", "--given", "x=8")
    assert found["equal_tail"] == approx(stats.norm(5.5, (45 / 14) ** 0.5).interval(0.95))


def new_samples(count=400_000):
    """Under the pilot's posterior: the sd, the gain, and the mean and the sd of six more."""
    rng = np.random.default_rng(2)
    sd = np.sqrt(8 * np.var(SEEN) / rng.chisquare(7, count))
    gain = rng.normal(np.mean(SEEN), sd / 8**0.5)
    y = rng.normal(gain, sd, (6, count))
    both = np.vstack([y, np.tile(np.array(SEEN)[:, None], count)])
    return sd, gain, y, both


def test_an_unknown_sd_under_a_conjugate_prior_has_a_closed_form():
    *_, both = new_samples()
    found = answer("solve", PILOT)
    assert found["sampling"]["error"] == 0
    assert found["value"] == approx(100 * np.maximum(both.mean(axis=0), 0).mean(), rel=0.005)
    estimate = {key: PILOT[key] for key in PILOT if key != "payoff"} | {"estimate": "gain"}
    assert answer("solve", estimate)["value"] == approx(8 * np.var(SEEN) / 5 / 14)


def test_a_choice_that_turns_on_the_scatter():
    sd, _, y, both = new_samples()
    problem = PILOT | {"payoff": {"go": "100 * (4.5 - sd)", "stay": 0}}
    # After all 14, the sd has this multiple of the root of their squares as its mean.
    factor = np.exp(special.gammaln(6) - special.gammaln(6.5)) / 2**0.5
    worth = 100 * (4.5 - factor * np.sqrt(14 * both.var(axis=0)))
    found = answer("solve", problem)
    assert found["value"] == approx(
        np.maximum(worth, 0).mean(), abs=found["sampling"]["error"] + 0.1
    )
    seen = {"x": y.mean(axis=0), "s": y.std(axis=0, ddof=1)}
    for row in found["policy"]:
        inside = np.ones(len(sd), bool)
        for name, (low, high) in row.get("ranges", {}).items():
            inside &= (low is None or seen[name] > low) & (high is None or seen[name] <= high)
        assert row["probability"] == approx(inside.mean(), abs=0.003)
    given = [word for name in seen for word in ("--given", f"{name}={seen[name][0]}")]
    assert answer("solve", problem, *given)["options"]["go"] == approx(worth[0])
    assert printed("solve", problem, "--table", "policy").split("\n")[0].endswith("s_low,s_high")
    assert "give its standard deviation too" in refusal("solve", problem, "--given", "x=1")


def test_independent_priors_agree_with_a_sum_over_the_sd():
    problem = {key: PILOT[key] for key in PILOT if key != "data"}
    found = answer("solve", problem | {"prior": {"gain": "normal(1, 3)", "sd": "uniform(2, 12)"}})
    sd = np.linspace(2, 12, 100, endpoint=False) + 0.05
    x, s = np.arange(-30, 32, 0.05)[:, None], np.arange(0.05, 35, 0.1)[:, None]
    scatter = stats.chi(5, scale=sd / 5**0.5).pdf(s)
    weighted = stats.norm(1, np.sqrt(9 + sd**2 / 6)).pdf(x) * (1 + (x - 1) * 9 / (9 + sd**2 / 6))
    value = 100 * np.maximum(weighted @ scatter.T / 100, 0).sum() * 0.05 * 0.1
    assert found["value"] == approx(value, abs=found["sampling"]["error"])


@pytest.mark.parametrize("command", ["risk-set", "minimax"])
def test_a_risk_function_needs_a_known_sd(command):
    assert "the sample's sd must be known" in refusal(command, PILOT)


def test_a_sequential_plan_needs_a_known_sd():
    assert "of known sd" in refusal("solve", PILOT | {"sampling": SWITCH["sampling"]})
