"""Correlated parameters, nodes and priors, against the formulae of the normal distribution."""

import pickle
import re

import numpy as np
import pytest
from scipy import stats
from support import answer, printed, refusal

import bayesdec_cli
from bayesdec_cli.analyses.draws import JointSampler


def gain(mean, sd):
    """E max(X, 0) - max(E X, 0) for a normal X."""
    z = abs(mean) / sd
    return sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def by_parameters(payoff, correlation, **distributions):
    return {
        "parameters": {
            name: {"distribution": x} if isinstance(x, str) else x
            for name, x in distributions.items()
        },
        **({"correlation": correlation} if correlation else {}),
        "tree": {"decision": "d", "options": {"go": {"payoff": payoff}, "stop": {"payoff": 0}}},
    }


def by_nodes(payoff, correlation, sees=(), **distributions):
    nodes = {name: {"chance": text} for name, text in distributions.items()}
    nodes["d"] = {"decision": ["go", "stop"], "given": [*sees]}
    nodes["v"] = {"given": ["d"], "payoff": {"go": payoff, "stop": 0}}
    return {"diagram": nodes, "correlation": correlation}


def fitted(covariance, **more):
    return {
        "distribution": "multi_normal",
        "mean": {"x": 1, "y": 2},
        "covariance": covariance,
        **more,
    }


NORMALS = {"a": "normal(1, 2)", "b": "normal(0.5, 1)"}


def test_draws_keep_their_distributions_and_have_correlated_scores():
    pairs = [["a", "b", 0.6], ["c.y", "a", -0.3]]
    c = fitted([[4], [1, 1]])
    problem = by_parameters("a", pairs, a="gamma(2, 1)", b="beta(2, 5)", c=c)
    loaded = pickle.loads(pickle.dumps(bayesdec_cli.load(problem)))
    drawn = JointSampler(loaded.parameters).draw(40_000, [1])
    peers = stats.gamma(2), stats.beta(2, 5), stats.norm(1, 2), stats.norm(2, 1)
    z = [stats.norm.ppf(peer.cdf(x)) for peer, x in zip(peers, drawn.values(), strict=True)]
    due = [[1, 0.6, 0, -0.3], [0.6, 1, 0, 0], [0, 0, 1, 0.5], [-0.3, 0, 0.5, 1]]
    assert np.cov(z) == pytest.approx(np.array(due), abs=0.025)


@pytest.mark.parametrize("rho", [0.6, 1, "r"])
def test_a_product_of_correlated_parameters_is_not_taken_at_their_means(rho):
    problem = by_parameters("a * b", [["a", "b", rho]], r="uniform(0.4, 0.8)", **NORMALS)
    found = answer("solve", problem)
    assert found["value"] == pytest.approx(0.5 + 2 * (1 if rho == 1 else 0.6), rel=2e-3)
    assert answer("solve", problem, "--set", "b=3")["value"] == 3


def test_a_sum_of_correlated_parameters_is_still_exact():
    found = answer("solve", by_parameters("a + 2 * b", [["a", "b", 0.6]], **NORMALS))
    assert (found["value"], found["averaging"]["method"]) == (2, "means")


def test_learning_one_parameter_tells_about_the_other():
    problem = by_parameters("a", [["a", "b", 0.8]], **NORMALS)
    found = answer("sensitivity", problem, "--draws", 40_000)["evppi"]
    assert found == pytest.approx({"a": gain(1, 2), "b": gain(1, 1.6)}, abs=0.015)


@pytest.mark.parametrize(
    "covariance",
    [
        [[4], [1, 1]],
        [[4, 1], [1, 1]],
        {"y": {"y": 1}, "x": {"x": 4, "y": 1}},
        [["s^2"], ["s / 2", 1]],
    ],
)
def test_a_multi_normal_is_priced_whole(covariance):
    problem = by_parameters("b.x - b.y", None, s=2, b=fitted(covariance))
    found = answer("sensitivity", problem, "--draws", 20_000, "--group", "b.x")["evppi"]
    assert found == pytest.approx({"b": gain(1, 3**0.5), "b.x": gain(1, 1.5)}, abs=0.02)


@pytest.mark.parametrize("covariance", [[[4], [1, 1]], [["s^2"], ["s / 2", 1]]])
def test_a_multi_normal_prior_is_conjugate(covariance):
    problem = {
        "parameters": {"s": 2},
        "prior": {"b": fitted(covariance)},
        "likelihood": "normal(b.x, 2)",
        "data": [5],
    }
    found = answer("solve", problem)
    posterior = [found["posterior"][name][key] for name in ("b.x", "b.y") for key in ("mean", "sd")]
    assert posterior == pytest.approx([3, 2**0.5, 2.5, 0.875**0.5], rel=1e-12)


def test_correlated_nodes_are_updated_and_priced():
    problem = by_nodes("a - b", [["a", "b", 0.8]], **NORMALS)
    found = answer("solve", problem, "--evpi", "a", "--evpi", "b", "--evpi", "b, A")
    due = {"a": gain(0.5, 1.2), "b": gain(0.5, 0.6), "b,a": gain(0.5, 1.8**0.5)}
    assert found["evpi_of"] == pytest.approx(due, abs=2e-4)
    assert answer("solve", problem, "--given", "b=2")["options"]["go"] == pytest.approx(1.4)
    assert answer("solve", problem, "--given", "a=3")["options"]["go"] == pytest.approx(1.7)


def test_a_decision_may_see_a_correlated_node():
    found = answer("solve", by_nodes("a", [["a", "b", -1]], sees="b", **NORMALS))
    assert found["value"] == pytest.approx(1 + gain(1, 2), abs=1e-3)


def test_many_correlated_nodes_are_priced_together():
    names = "abcf"
    pairs = [[x, y, 0.5] for x in names for y in names if x < y]
    problem = by_nodes(" + ".join(names), pairs, **dict.fromkeys(names, "normal(0.2, 1)"))
    found = answer("solve", problem, "--evpi", "c,a,f")
    assert found["spread"]["sd"] == pytest.approx(10**0.5, rel=2e-3)
    assert found["evpi_of"]["c,a,f"] == pytest.approx(gain(0.8, 1.25 * 6**0.5), abs=5e-3)


@pytest.mark.parametrize("recall", ["full", "limited"])
def test_listed_nodes_are_priced_together(recall):
    x = {"chance": [-1, 1], "p": [0.5, 0.5]}
    y = {"chance": [-3, 0, 1], "p": [0.2, 0.2, 0.6]}
    nodes = {"x": x, "y": y, **by_nodes("2 * x + y", None)["diagram"]}
    found = answer("solve", {"diagram": nodes, "recall": recall}, "--evpi", "y,x")
    assert bayesdec_cli.solve({"diagram": nodes}, evpi=[("y", "x")]).evpi_of.keys() == {"y,x"}
    assert found["evpi_of"] == pytest.approx({"y,x": 0.5 * (0.2 * 2 + 0.6 * 3)})


def test_the_nearest_matrix_can_be_typed_in():
    distributions = {"c": "normal(0, 1)", **NORMALS}
    pairs = [["a", "b", 0.9], ["b", "c", 0.9], ["a", "c", -0.9]]
    message = refusal("solve", by_parameters("a", pairs, **distributions))
    assert "not positive semi-definite" in message
    nearest = [[a, b, float(x)] for a, b, x in re.findall(r"\[(\w), (\w), ([-.\d]+)\]", message)]
    assert [abs(rho) for *_, rho in nearest] == pytest.approx([0.5] * 3, abs=0.002)
    assert answer("solve", by_parameters("a", nearest, **distributions))["value"] == 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (by_parameters("a", [["a", "b", 1.2]], **NORMALS), "from -1 to 1, not 1.2"),
        (by_parameters("a", [["a", "b", 0.2], ["b", "a", 0.2]], **NORMALS), "already"),
        (by_parameters("a", [["a", "a", 0.2]], **NORMALS), "with itself"),
        (by_parameters("a", [["a", "c", 0.2]], c=3, **NORMALS), "'c' has no distribution"),
        (by_parameters("a", [["a", "b"]], **NORMALS), "two names and their correlation"),
        (
            by_parameters(1, None, b=fitted([[4], [3, 1]])),
            "nearest possible are [b.x, b.y, 1.998]",
        ),
        (by_parameters(1, None, b=fitted([[4, 0], [1, 1]])), "is both 1 and 0"),
        (by_parameters(1, None, b=fitted([[4]])), "1 rows for 2 parts"),
        (by_parameters(1, None, b=fitted([[4], [0, 1]], value=1)), "neither 'value' nor 'range'"),
        (by_nodes("a", [["a", "b", 0.2]], a="normal(0, 1)", b="normal(a, 1)"), "'b' has parents"),
        (by_nodes("a", [["a", "d", 0.2]], **NORMALS), "'d' has no continuous distribution"),
        ({"prior": {"b": fitted([[4], [2, 1]])}}, "the covariance is singular"),
    ],
)
def test_faults(problem, message):
    assert message in " ".join(refusal("solve", problem).split())


def test_robust_covers_the_whole_ranges_and_says_so():
    ranged = {name: {"distribution": text, "range": [-1, 2]} for name, text in NORMALS.items()}
    problem = by_parameters("a - b", [["a", "b", 0.9]], **ranged)
    assert answer("robust", problem)["options"]["go"] == [-3, 3]
    assert "however unlikely their correlation" in " ".join(printed("robust", problem).split())


def test_one_of_many_independent_nodes_is_priced_on_enough_points():
    names = "abcefghi"
    problem = by_nodes(" + ".join(names), [], **dict.fromkeys(names, "normal(0.025, 1)"))
    assert answer("solve", problem, "--evpi", "c")["evpi_of"]["c"] == pytest.approx(
        gain(0.2, 1), 1e-3
    )
