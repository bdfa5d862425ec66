"""Sequential Monte Carlo weighs every peak, and its errors hold the truth as often as is due."""

import numpy as np
import pytest
from scipy import stats

import bayesdec_cli
from bayesdec_cli.inference.parametric import smc
from bayesdec_cli.inference.parametric.density import joint_density
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.parametric.posterior import infer


def observed(**samples):
    return {n: {"likelihood": law, "data": [float(x)]} for n, (law, x) in samples.items()}


def summed(x, logs):
    """The mean and the log evidence, from the log density on an even grid."""
    weights = np.exp(logs - logs.max())
    return np.average(x, weights=weights), logs.max() + np.log(weights.sum() * (x[1] - x[0]))


def cycle(seed, count=12, span=100, amplitudes=("a", "b")):
    """Readings of a cycle whose period `t` has hundreds of false peaks. The amplitudes that are
    unknown are integrated out in closed form; the others are 1."""
    rng = np.random.default_rng(seed)
    times, period = rng.uniform(0, span, count).round(1), rng.uniform(1.2, 5)
    angles = 2 * np.pi * times / period
    y = np.sin(angles) + np.cos(angles) + rng.normal(0, 0.3, count)
    a, b = (name if name in amplitudes else 1 for name in "ab")
    law = "normal({0} * sin(2 * pi * {2} / t) + {1} * cos(2 * pi * {2} / t), 0.3)"
    problem = {
        "prior": {"t": "uniform(1, 30)"} | dict.fromkeys(amplitudes, "normal(0, 3)"),
        "samples": observed(**{f"y{k}": (law.format(a, b, times[k]), y[k]) for k in range(count)}),
    }
    frequency = np.linspace(1 / 30, 1, 80 * span)
    waves = np.stack([f(2 * np.pi * frequency[:, None] * times) for f in (np.sin, np.cos)], 2)
    free = np.array([name in amplitudes for name in "ab"])
    gaps, x = (y - waves[..., ~free].sum(axis=2)) / 0.3, waves[..., free] * 3 / 0.3
    precision, pull = np.eye(free.sum()) + x.swapaxes(1, 2) @ x, x.swapaxes(1, 2) @ gaps[..., None]
    explained = (pull * np.linalg.solve(precision, pull)).sum(axis=(1, 2))
    logs = (explained - np.linalg.slogdet(precision)[1]) / 2 - np.log(29 * frequency**2)
    logs += stats.norm.logpdf(gaps).sum(axis=1) - count * np.log(0.3)
    weights = np.exp(logs - logs.max())
    return problem, np.average(1 / frequency, weights=weights), summed(frequency, logs)[1]


def two_peaks(seed):
    """A narrow peak and a wide one, of like weight."""
    centre = np.random.default_rng(seed).uniform(-0.5, 0.5)
    problem = {
        "prior": {"t": f"normal({centre}, 2)", "u": "normal(0, 1)"},
        "samples": observed(y=("normal(max(t, -20 * t) + u / 10, 0.1)", 2)),
    }
    t = np.linspace(-1, 4, 20_001)
    logs = stats.norm.logpdf(t, centre, 2) + stats.norm.logpdf(2, np.maximum(t, -20 * t), 0.02**0.5)
    return problem, *summed(t, logs)


def funnel(seed, groups=5):
    y = np.random.default_rng(seed).normal(0, 1.5, groups)
    names = [f"g{k}" for k in range(groups)]
    problem = {
        "prior": {"t": "half_normal(2)"} | dict.fromkeys(names, "normal(0, t)"),
        "samples": observed(**{n: (f"normal({n}, 1)", x) for n, x in zip(names, y, strict=True)}),
    }
    t = np.arange(0.0005, 15, 0.001)
    logs = stats.norm.logpdf(y[:, None], 0, np.hypot(1, t)).sum(axis=0)
    return problem, *summed(t, logs + stats.halfnorm.logpdf(t, 0, 2))


def scores(make, seed, runs):
    """The errors of the mean and of the log evidence, over those stated."""
    problem, mean, log_evidence = make(seed)
    setup = joint_density(bayesdec_cli.load(problem).model, {})
    found = None if smc.is_large_hierarchy(setup) else find_modes(setup, seed)
    for run in range(runs):
        posterior, log_marginal = smc.smc(setup, 100 * seed + run, found)
        yield (posterior.mean("t") - mean) / posterior.error["mean"]["t"]
        yield (log_marginal() - log_evidence) / posterior.error["log_evidence"]


@pytest.mark.parametrize(("make", "problems", "runs"), [(two_peaks, 3, 15), (funnel, 15, 1)])
def test_the_truth_is_within_twice_the_error_nine_times_in_ten(make, problems, runs, monkeypatch):
    monkeypatch.setattr(smc, "_WANTED", 0)
    with np.errstate(all="ignore"):
        found = np.array([z for seed in range(problems) for z in scores(make, seed, runs)])
    assert np.mean(np.abs(found) < 2) >= 0.9
    assert found.std() > 0.5


@pytest.mark.parametrize(
    ("span", "amplitudes"), [(1000, ()), (100, ("a", "b"))], ids=["one unknown", "three"]
)
def test_the_one_narrow_peak_among_many_is_found(span, amplitudes):
    problem, mean, log_evidence = cycle(1, span=span, amplitudes=amplitudes)
    found = infer(bayesdec_cli.load(problem), {}, None, 0)
    error = found.error or {"mean": {"t": 1e-6}, "log_evidence": 1e-6}
    assert found.mean("t") == pytest.approx(mean, abs=4 * error["mean"]["t"])
    assert found.log_evidence == pytest.approx(log_evidence, abs=4 * error["log_evidence"])


def test_next_is_predicted_from_dozens_of_peaks():
    data = np.array([0.4, 0.6, 0.2])
    problem = {"prior": {"t": "uniform(0, 100)"}, "likelihood": "normal(sin(t), 0.3)"}
    found = infer(bayesdec_cli.load(problem | {"data": data.tolist()}), {}, None, 0)
    means = np.sin(np.arange(0.0005, 100, 0.001))
    weights = stats.norm.pdf(data[:, None], means, 0.3).prod(axis=0)
    for y in (-0.5, 0.4, 1.5):
        due = np.average(stats.norm.cdf(y, means, 0.3), weights=weights)
        assert found.marginal("next").cdf(y) == pytest.approx(due, abs=1e-7)
