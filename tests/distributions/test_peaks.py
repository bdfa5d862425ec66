"""Posteriors of two unknowns with several peaks, against sums over a fine grid."""

import numpy as np
import pytest
from scipy import stats
from support import answer

normal = stats.norm.pdf


def assert_as_on_a_grid(found, density, points):
    a, b = np.meshgrid(points, points, indexing="ij")
    weights = density(a, b) * np.outer(*[np.gradient(points)] * 2)
    means = [found["posterior"][name]["mean"] for name in "ab"]
    assert means == pytest.approx([np.average(x, weights=weights) for x in (a, b)], abs=1e-3)
    assert found["log_evidence"] == pytest.approx(np.log(weights.sum()), abs=1e-3)


def test_four_peaks_of_which_none_is_in_line_with_another():
    samples = {"p": ("a^2 + b", 11), "q": ("a + b^2", 7)}
    problem = {
        "prior": dict.fromkeys("ab", "normal(0.5, 2)"),
        "samples": {
            name: {"likelihood": f"normal({mean}, 0.05)", "data": [x]}
            for name, (mean, x) in samples.items()
        },
    }

    def density(a, b):
        prior = normal(a, 0.5, 2) * normal(b, 0.5, 2)
        return prior * normal(a * a + b, 11, 0.05) * normal(a + b * b, 7, 0.05)

    assert_as_on_a_grid(answer("solve", problem), density, np.linspace(-4, 4, 1001))


def test_the_parts_of_a_mixture_may_change_places():
    data = [-9.6, -9.2, -9.5, -9.0, -9.8, 5.4, 5.7, 5.9, 5.3, 5.6]
    problem = {
        "prior": {"a": "normal(0, 20)", "b": "normal(1, 20)"},
        "likelihood": "0.45 * normal(a, 0.3) + 0.55 * normal(b, 0.3)",
        "data": data,
    }

    def density(a, b):
        each = [0.45 * normal(x, a, 0.3) + 0.55 * normal(x, b, 0.3) for x in data]
        return normal(a, 0, 20) * normal(b, 1, 20) * np.prod(each, axis=0)

    assert_as_on_a_grid(answer("solve", problem), density, np.linspace(-12, 8, 201))


def test_spikes_that_lie_across_a_ridge():
    prior = dict.fromkeys("ab", "0.9 * normal(0, 1) + 0.1 * normal(0, 1e-4)")
    found = answer("solve", {"prior": prior, "likelihood": "normal(a - b, 0.05)", "data": [0]})
    due = np.array([0.81, 0.18, 0.01]) @ normal(0, 0, np.hypot(0.05, np.sqrt([2, 1, 2e-8])))
    assert found["log_evidence"] == pytest.approx(np.log(due))
    assert (found["method"], found["remarks"]) == ("exact", [])
