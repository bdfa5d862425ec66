"""Stated errors cover the truth, bounds are bounds, and a sweep agrees with `solve`."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from support import answer, fold

import bayesdec_cli as bd

approx = pytest.approx


def normal_evsi(mean, gap, prior, seen, noise):
    """Of choosing between 0 and gap @ theta, whose mean is `mean`, on seeing seen @ theta."""
    shared = seen @ prior @ gap
    sd = np.sqrt(shared @ np.linalg.solve(seen @ prior @ seen.T + noise, shared))
    return sd * stats.norm.pdf(mean / sd) - abs(mean) * stats.norm.sf(abs(mean) / sd)


def tied_normals(seed):
    """A random problem in two tied normal unknowns, with one sample or two, and its EVSI."""
    rng = np.random.default_rng(seed)
    base, lift, sd = (10 ** rng.uniform(-1, 1.5, 3)).round(2)
    n = int(np.ceil((sd / lift) ** 2 * 10 ** rng.uniform(-0.5, 2)))
    step = round(lift * rng.uniform(-0.6, 0.6), 3)
    problem = {"prior": {"a": f"normal(5, {base})", "b": f"normal(a + {step}, {lift})"}}
    prior = base**2 + np.diag([0, lift**2])
    if seed % 2:
        problem |= {"likelihood": f"normal(2 * b - a, {sd})", "payoff": {"A": 5, "B": "b"}}
        seen, gap = np.array([[-1, 2]]), np.array([0, 1])
    else:
        samples = {name: {"likelihood": f"normal({name}, {sd})"} for name in "ab"}
        problem |= {"samples": samples, "payoff": {"A": "a", "B": "b"}}
        seen, gap = np.eye(2), np.array([-1, 1])
    noise = np.eye(len(seen)) * sd**2 / n
    return problem | {"sampling": {"n": n}}, normal_evsi(step, gap, prior, seen, noise)


def test_the_error_of_simulated_evsi_covers_the_truth():
    covered = []
    for seed in range(10):
        problem, truth = tied_normals(seed)
        found = answer("solve", problem, "--seed", str(seed))
        assert found["evsi"] == approx(truth, rel=0.005)
        covered.append(abs(found["evsi"] - truth) <= 2 * found["sampling"]["error"])
    assert np.mean(covered) >= 0.9


def test_tied_arms_start_from_the_data_in_hand():
    arms = {
        name: {"likelihood": f"normal({name}, 4)", "data": {"n": 16, "mean": mean}}
        for name, mean in (("a", 1.0), ("b", 1.5))
    }
    prior = {"a": "normal(0, 9)", "b": "normal(a, 1)"}
    problem = {"prior": prior, "samples": arms, "payoff": {"A": "a", "B": "b"}}
    after = np.linalg.inv(np.linalg.inv(81 + np.diag([0, 1])) + np.eye(2))
    gap = np.array([-1, 1])
    truth = normal_evsi(gap @ after @ [1, 1.5], gap, after, np.eye(2), np.eye(2) * 16 / 50)
    found = answer("solve", problem | {"sampling": {"n": 50}})
    assert abs(found["evsi"] - truth) < found["sampling"]["error"] < 0.005 * truth


def test_tied_counts_agree_with_a_sum_over_every_outcome():
    problem = {
        "prior": {"rate": "gamma(3, 10)", "ratio": "gamma(8, 8)"},
        "samples": {
            "A": {"likelihood": "poisson(rate)"},
            "B": {"likelihood": "poisson(rate * ratio)"},
        },
        "loss": {"A": "rate", "B": "rate * ratio"},
        "sampling": {"n": 20},
    }
    rate, ratio = np.linspace(0, 3, 301)[1:, None], np.linspace(0, 5, 201)[1:]
    prior = stats.gamma.pdf(rate, 3, scale=0.1) * stats.gamma.pdf(ratio, 8, scale=1 / 8)
    x = np.arange(90)[:, None, None]
    second = (stats.poisson.pmf(x, 20 * rate * ratio) * prior * rate * (1 - ratio)).sum(axis=2)
    saved = stats.poisson.pmf(x, 20 * rate)[..., 0] @ second.T / prior.sum()
    found = answer("solve", problem)
    truth = np.maximum(saved, 0).sum()
    assert abs(found["evsi"] - truth) < found["sampling"]["error"] < 0.005 * truth


def test_a_sharp_sample_of_tied_unknowns_has_one_cut_and_an_exact_posterior():
    problem = {
        "prior": {"mu": "normal(0, 3)", "t": "normal(mu, 4)"},
        "likelihood": "normal(t, 5)",
        "payoff": {"go": "mu - 0.9", "stay": 0},
        "sampling": {"n": 10**8},
    }
    # Knowing t moves the mean of mu to 9 t / 25.
    _, stay, _ = answer("solve", problem)["policy"]
    assert stay["ranges"]["x"] == [None, approx(2.5, abs=0.05)]
    assert answer("solve", problem, "--given", "x=5")["value"] == approx(0.9, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("absolute", 2.4 * np.sqrt(2 / np.pi)),
        ("abs(estimate - mu) > 1", 2 * stats.norm.sf(1 / 2.4)),
    ],
)
def test_a_sharp_sample_of_tied_unknowns_is_priced_under_any_loss(loss, value):
    problem = {
        "prior": {"mu": "normal(0, 3)", "t": "normal(mu, 4)"},
        "likelihood": "normal(t, 5)",
        "estimate": {"of": "mu", "loss": loss},
        "sampling": {"n": 10**8},
    }
    # Knowing t leaves mu the sd 2.4.
    found = answer("solve", problem)
    assert abs(found["value"] - value) < found["sampling"]["error"] < 0.005 * value


def test_a_vague_prior_is_planned_for_under_a_likelihood_with_long_tails():
    problem = {"prior": {"m": "normal(0, 1000)"}, "likelihood": "laplace(m, 1)"}
    problem |= {"estimate": {"of": "m", "loss": "absolute"}, "sampling": {"n": 1}}
    assert answer("solve", problem)["value"] == approx(1, rel=1e-3)


def test_the_difference_of_tied_arms_can_be_estimated():
    problem = {
        "prior": {"a": "normal(0, 5)", "b": "normal(a, 1)"},
        "samples": {name: {"likelihood": f"normal({name}, 3)"} for name in "ab"},
        "estimate": {"of": "b - a"},
        "sampling": {"n": 90},
    }
    after = np.linalg.inv(np.linalg.inv(25 + np.diag([0, 1])) + 10 * np.eye(2))
    assert answer("solve", problem)["value"] == approx([-1, 1] @ after @ [-1, 1], rel=0.005)


def test_three_arms_may_share_a_base():
    problem = {
        "prior": {"a": "normal(0, 10)", "b": "normal(a, 1)", "c": "normal(a, 1)"},
        "samples": {name: {"likelihood": f"normal({name}, 2)"} for name in "abc"},
        "payoff": {"B": "b", "C": "c"},
        "sampling": {"n": 8},
    }
    truth = normal_evsi(0, np.array([0, -1, 1]), 100 + np.diag([0, 1, 1]), np.eye(3), np.eye(3) / 2)
    assert answer("solve", problem)["evsi"] == approx(truth, rel=0.005)


@pytest.mark.parametrize(("miss", "alarm", "sd"), [(7, 2, 1), (1, 30, 0.4), (5, 4, 3)])
def test_a_minimax_test_of_a_measurement_meets_its_bound(miss, alarm, sd):
    problem = {
        "prior": {"m": {0: 0.5, 1: 0.5}},
        "likelihood": f"normal(m, {sd})",
        "loss": {"low": f"{miss} * m", "high": f"{alarm} * (1 - m)"},
        "sampling": {"n": 1},
    }
    low, high = stats.norm(0, sd), stats.norm(1, sd)
    cut = optimize.brentq(lambda c: miss * high.cdf(c) - alarm * low.sf(c), -9, 9)
    found, truth = answer("minimax", problem), miss * high.cdf(cut)
    assert found["bound"] <= truth * (1 + 1e-9)
    assert found["value"] >= truth * (1 - 1e-9)
    assert found["bound"] == approx(found["value"], rel=1e-6)


def test_no_estimator_beats_the_minimax_bound():
    problem = {"prior": {"m": "uniform(-1, 1)"}, "likelihood": "normal(m, 1)", "sampling": {"n": 1}}
    # Casella and Strawderman (1981): tanh(x) is minimax, and does worst at the ends.
    truth = stats.norm(1).expect(lambda x: (np.tanh(x) - 1) ** 2)
    found = answer("minimax", problem | {"estimate": {"of": "m"}})
    assert truth * (1 - 1e-6) < found["bound"] <= truth * (1 + 1e-9)


def test_a_minimax_median_comes_near_its_bound():
    problem = {"prior": {"m": "uniform(-2, 2)"}, "likelihood": "normal(m, 1)", "sampling": {"n": 1}}
    found = answer("minimax", problem | {"estimate": {"of": "m", "loss": "absolute"}})
    at, p = np.array([[float(m), p] for m, p in found["least_favorable_prior"].items()]).T
    x = np.linspace(-10, 10, 20_001)[:, None]
    # A posterior median is one of the prior's own values.
    least = ((stats.norm.pdf(x, at) * p) @ np.abs(at - at[:, None])).min(axis=1)
    assert found["bound"] == approx(least.sum() / 1_000, rel=1e-4)
    assert found["value"] == approx(found["bound"], rel=0.003)


def test_a_minimax_estimate_may_lie_beyond_every_true_value():
    problem = {"prior": {"p": "beta(1, 1)"}, "likelihood": "bernoulli(p)", "sampling": {"n": 1}}
    found = answer("minimax", problem | {"estimate": {"of": "p", "loss": "abs(estimate - p - 3)"}})
    plain = answer("minimax", problem | {"estimate": {"of": "p", "loss": "absolute"}})
    assert found["bound"] <= plain["value"] == approx(found["value"], rel=0.01)


def test_a_plan_can_be_pickled():
    plan = bd.solve(bd.load(SWEPT))
    assert list(pickle.loads(pickle.dumps(plan)).curve) == list(plan.curve)


SWEPT = {
    "parameters": {"a": 2, "hurdle": 45, "each": 0.02},
    "prior": {"t": "beta(a, 3)"},
    "likelihood": "bernoulli(t)",
    "payoff": {"go": "100 * t - hurdle", "stay": 0},
    "sampling": {"cost": "each * n", "max": 150},
}
SEQUENTIAL = {"sampling": {"plan": "sequential", "cost": "each * n", "max": 60}}
ARMS = {"A": {"likelihood": "bernoulli(t)"}, "B": {"likelihood": "bernoulli(u)"}}


@pytest.mark.parametrize(
    "changes",
    [
        {"sampling": {"cost": "each * n / 1000", "max": 20_000}},
        {"prior": {"t": "pert(0, a / 10, 0.9)"}},
        {"payoff": {"go": "100 * (t > hurdle / 100) - 40", "stay": 0}},
        {"payoff": {"go": "100 * t^3 - hurdle", "stay": 0}} | SEQUENTIAL,
        {"payoff": {"go": "100 * (t > hurdle / 100) - 40", "stay": 0}} | SEQUENTIAL,
        {"payoff": None, "estimate": {"of": "t", "loss": "hurdle * abs(estimate - t)"}},
        {
            "prior": {"t": "beta(a, 3)", "u": "beta(3, 4)"},
            "likelihood": None,
            "samples": ARMS,
            "payoff": {"A": "100 * t", "B": "2 * hurdle * u"},
        },
        {
            "prior": {"t": "beta(a, 3)", "u": "normal(t, 0.1)"},
            "likelihood": None,
            "samples": ARMS | {"B": {"likelihood": "normal(u, 1)"}},
            "payoff": {"A": "100 * t", "B": "100 * u + hurdle / 100"},
            "sampling": {"cost": "each * n", "n": 500},
        },
    ],
)
def test_each_case_of_a_sweep_agrees_with_solving_it(changes):
    problem = {key: value for key, value in (SWEPT | changes).items() if value}
    cases = {
        "a": np.array([1.3, 6]),
        "hurdle": np.array([33, 58.0]),
        "each": np.array([0.01, 0.04]),
    }
    loaded = bd.load(problem)
    swept = fold(loaded, cases)
    for at in range(2):
        found = bd.solve(bd.load(problem, {name: own[at] for name, own in cases.items()}))
        error = found.sampling.error + 1e-7 * abs(found.value)
        assert loaded.sign * swept.loss[at] == approx(found.value, abs=error)
        assert swept.options[swept.choice[at]] == found.decision
