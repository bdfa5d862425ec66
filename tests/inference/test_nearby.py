"""A sweep finds its posteriors from the base case's; each must be what solving it alone gives."""

import numpy as np
import pytest
from support import fold

import bayesdec_cli
from bayesdec_cli.inference.parametric import methods
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.parametric.posterior import infer, infer_batch

LIVES = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9, 1.7, 2.8]
WEIBULL = {"likelihood": "weibull(k, s)", "data": LIVES}
PROBLEMS = {
    "one unknown": {
        "prior": {"t": "cauchy(w, 1)"},
        "likelihood": "normal(t, 2)",
        "data": LIVES,
        "loss": {"a": "max(t - w, 0)", "b": 1},
    },
    "a kink that moves": {
        "prior": {"t": "laplace(w, 0.5)"},
        "likelihood": "normal(t, 2)",
        "data": LIVES,
        "estimate": {"of": "t", "loss": "absolute"},
    },
    "a pole that gains weight": {
        "prior": {"t": "weibull(8 - w, 1)"},
        "likelihood": "normal(t, 2)",
        "data": [1],
        "loss": {"a": "t ^ -2"},
    },
    "a range that moves": {
        "prior": {"k": "uniform(0.5, w)", "s": "lognormal(1, 1)"},
        "estimate": "k",
    }
    | WEIBULL,
    "two unknowns in a loss": {
        "prior": {"k": "gamma(w, 1)", "s": "lognormal(1, w / 2)"},
        "loss": {"a": "s * 0.69 ^ (1 / k)", "b": "max(s - k, 0)"},
    }
    | WEIBULL,
    "a kink that moves in one prior of two": {
        "prior": {"k": "laplace(1 + w / 5, 0.3)", "s": "lognormal(1, 1)"},
        "likelihood": "normal(k, s)",
        "data": LIVES,
        "loss": {"a": "max(s, 2)", "b": "k"},
    },
    "a region": {"prior": {"k": "gamma(w, 1)", "s": "half_normal(5)"}, "test": "k < 1"} | WEIBULL,
    "a point": {
        "prior": {"d": "cauchy(0, w)", "s": "reciprocal"},
        "likelihood": "normal(d * s, s)",
        "data": LIVES,
        "test": "d = 0",
    },
    "the likelihood": {
        "prior": {"m": "flat", "s": "half_normal(3)"},
        "likelihood": "student_t(w + 1, m, s)",
        "data": LIVES,
        "estimate": "m",
    },
    "a far peak that takes over": {
        "prior": {"t": "normal(7 - 2 * w, 0.4)"},
        "likelihood": "normal(t^2, 0.1)",
        "data": [9],
        "estimate": "t",
    },
    "a far peak of two unknowns": {
        "prior": {"t": "normal(6 * (w - 1), 0.3)", "s": "gamma(50, 5000)"},
        "likelihood": "normal(t^2, s)",
        "data": [9],
        "estimate": "t^2 + t",
    },
    "a mixture": {
        "prior": {"m": "w / 10 * normal(0, 0.1) + rest * normal(0, w)", "s": "half_normal(3)"},
        "likelihood": "normal(m, s)",
        "data": [0.3, 1.9, 0.8],
        "estimate": "m",
    },
    "models": {
        "models": {
            "one": {"prior": {"r": "gamma(w, 4)"}, "likelihood": "exponential(r)"},
            "two": {
                "prior": {"k": "gamma(w, 1)", "s": "half_normal(4)"},
                "likelihood": "weibull(k, s)",
            },
        },
        "data": LIVES,
        "loss": {"a": "model.one", "b": "model.two"},
    },
}


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_each_case_of_a_sweep_is_as_if_solved_alone(problem):
    swept = [1.0, 2.3, 5.0]
    folded = fold(bayesdec_cli.load(problem | {"parameters": {"w": 2}}), {"w": np.array(swept)})
    for at, w in enumerate(swept):
        alone = bayesdec_cli.solve(bayesdec_cli.load(problem | {"parameters": {"w": w}}))
        due = [*alone.options.values()] or [alone.value]
        assert folded.losses[:, at] == pytest.approx(due, rel=2e-6)
        means = {f"posterior.{name}.mean": own.mean for name, own in alone.posterior.items()}
        found = {path: folded.quantities[path][at] for path in means}
        assert found == pytest.approx(means, rel=2e-6)
        if "predictive.mean" in folded.quantities:
            assert folded.quantities["predictive.mean"][at] == pytest.approx(alone.predictive.mean)


@pytest.mark.parametrize(
    ("prior", "likelihood"), [("gamma(w, 1)", "exponential(t)"), ("flat", "normal(t, w)")]
)
def test_a_batch_has_the_evidence_of_each_case(prior, likelihood):
    problem = {"parameters": {"w": 2}, "prior": {"t": prior}, "likelihood": likelihood}
    problem, swept = bayesdec_cli.load(problem | {"data": LIVES}), np.array([0.5, 2, 7])
    due = [infer(problem, {"w": w}, "quadrature", 0).log_marginal for w in swept]
    assert infer_batch(problem, {"w": swept}).relative_log_evidence == pytest.approx(due)


@pytest.mark.parametrize(
    ("problem", "base", "swept"),
    [
        (
            {
                "prior": {"t": "student_t(w, 0, 1)"},
                "likelihood": "bernoulli(inv_logit(t))",
                "data": [1, 1, 1, 1],
            },
            3,
            [0.6, 1, 1.2],
        ),
        ({"prior": {"k": "gamma(2, 1)", "t": "lognormal(3, w)"}} | WEIBULL, 2, [3, 10]),
        # The second peak is e^-200 of the first in the base case, and as heavy at 0.
        ({"prior": {"t": "normal(w, 0.3)"}, "likelihood": "normal(t^2, 0.1)", "data": [9]}, 6, [0]),
    ],
    ids=["a tail that grows heavy", "a scale under a vague prior", "a peak that was not there"],
)
def test_a_sweep_has_a_mean_just_where_solve_has(problem, base, swept):
    problem = {"parameters": {"w": base}} | problem
    if "k" in problem["prior"]:
        problem["likelihood"] = "weibull(k, t)"
    problem = bayesdec_cli.load(problem)
    found = fold(problem, {"w": np.array([base, *swept])}).quantities["posterior.t.mean"]
    due = [infer(problem, {"w": w}, None, 0).mean("t") for w in [base, *swept]]
    assert found == pytest.approx(due, rel=1e-5, abs=1e-6, nan_ok=True)


def test_a_prior_that_only_widens_needs_no_new_search_for_modes(monkeypatch):
    problem = {
        "prior": {"a": "normal(0, 5)", "b": "cauchy(0, w / 3)", "s": "half_cauchy(5)"},
        "samples": {
            "before": {"likelihood": "normal(a, s)", "data": {"n": 12, "mean": 1.9, "sd": 1.4}},
            "after": {"likelihood": "normal(a + b, s)", "data": {"n": 90, "mean": 2.7, "sd": 1.7}},
        },
        "loss": {"a": "max(b, 0)", "b": "max(a, 2)"},
    }
    swept = [1.0, 2.3, 10.0, 15.0]
    alone = [
        bayesdec_cli.solve(bayesdec_cli.load(problem | {"parameters": {"w": w}})) for w in swept
    ]
    searches = []
    monkeypatch.setattr(methods, "find_modes", lambda *a: searches.append(a) or find_modes(*a))
    folded = fold(bayesdec_cli.load(problem | {"parameters": {"w": 2}}), {"w": np.array(swept)})
    assert len(searches) == 1
    # Three unknowns are integrated to a tolerance of 1e-4.
    due = np.array([[*own.options.values()] for own in alone]).T
    assert folded.losses == pytest.approx(due, rel=2e-5)
    for name in "abs":
        due = [own.posterior[name].mean for own in alone]
        assert folded.quantities[f"posterior.{name}.mean"] == pytest.approx(due, rel=1e-5)
