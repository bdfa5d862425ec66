"""Constrained answers, pure and mixed, against a list of every policy."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

import bayesdec_cli
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.policy.constrained import optimum, sequence_form


@pytest.fixture(params=["listed", "searched"])
def method(request, monkeypatch):
    """Small problems are listed, so the search of large ones must be forced on them."""
    if request.param == "searched":
        monkeypatch.setattr(sequence_form, "_MOST_LISTED", 0)
        monkeypatch.setattr(optimum, "_FIRST_CORE", 1)


def chances(rng, count):
    """In quarters, so that there are ties and zeros."""
    return (rng.multinomial(4, np.ones(count) / count) / 4).tolist()


def limits(rng, figures):
    """Some at a policy's own figure, some slack, and some that nothing meets."""
    return [
        float(
            rng.choice(
                [*rng.choice(x, 3), *rng.uniform(x.min(), x.max(), 3), x.max() + 1, x.min() - 0.1]
            )
        )
        for x in figures.T
    ]


def mixed_value(losses, figures, bounds):
    found = linprog(losses, figures.T, bounds, np.ones((1, len(losses))), [1])
    return found.fun if found.success else None


def agrees(problem, subjects, policies, rng):
    """`policies` has a first option, a loss and the subjects' figures for each."""
    firsts, losses, figures = (np.array(column) for column in zip(*policies, strict=True))
    bounds = limits(rng, figures)
    written = [f"{subject} <= {bound!r}" for subject, bound in zip(subjects, bounds, strict=True)]
    problem["subject_to"] = written + problem.get("subject_to", [])
    allowed = (figures <= np.array(bounds) + 1e-12).all(axis=1)
    if not allowed.any():
        with pytest.raises(ProblemError, match="nearest"):
            bayesdec_cli.solve(problem)
        return
    found = bayesdec_cli.as_dict(bayesdec_cli.solve(problem))
    assert found["proven"]
    assert found["value"] == pytest.approx(losses[allowed].min(), abs=1e-9)
    for option, value in found["options"].items():
        own = losses[allowed & (firsts == option)]
        assert value == (pytest.approx(own.min(), abs=1e-9) if len(own) else None)
    best = mixed_value(losses, figures, bounds)
    assert found["mixed_value"] == pytest.approx(best, abs=1e-8)
    lots = [(one["weight"], one["value"]) for one in found["mixture"]]
    assert sum(weight * value for weight, value in lots) == pytest.approx(best, abs=1e-7)
    for at, multiplier in enumerate(found["multipliers"]):
        looser = mixed_value(losses, figures, bounds + 1e-5 * np.eye(len(bounds))[at])
        assert multiplier == pytest.approx((best - looser) / 1e-5, abs=2e-3)


def figures_of(paths):
    """The loss, the chance of a total above 4, and the cost, from (chance, loss, cost)."""
    p, loss, cost = np.array(paths).T
    return p @ (loss + cost), [p @ (loss + cost > 4), p @ cost]


SUBJECTS = ["probability(total > 4)", "mean(cost)"]


@pytest.mark.parametrize("seed", range(20))
def test_a_table_with_a_repeated_test(seed, method):
    rng = np.random.default_rng(seed)
    loss, prior = rng.integers(0, 9, (2, 3)), np.array(chances(rng, 3))
    likelihood = np.array([chances(rng, 2) for _ in range(3)])
    problem = {
        "states": ["a", "b", "c"],
        "actions": ["u", "v"],
        "prior": prior.tolist(),
        "loss": dict(zip("uv", loss.tolist(), strict=True)),
        "max_experiments": 2,
        "experiments": {
            "t": {
                "cost": 0.25,
                "max_repeats": 2,
                "outcomes": ["x", "y"],
                "likelihood": likelihood.tolist(),
            }
        },
    }
    nodes = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]

    def risk(rule, node):
        if rule[node] < 2:
            return loss[rule[node]]
        after = risk(rule, (node[0] + 1, node[1])), risk(rule, (node[0], node[1] + 1))
        return 0.25 + likelihood[:, 0] * after[0] + likelihood[:, 1] * after[1]

    rules = (dict(zip(nodes, x, strict=True)) for x in product(*[range(3)] * 3, *[range(2)] * 3))
    risks = [("uvt"[rule[0, 0]], risk(rule, (0, 0))) for rule in rules]
    agrees(problem, ["risk(a)", "risk(b)"], [(f, prior @ r, r[:2]) for f, r in risks], rng)


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_whose_subtree_is_shared(seed, method):
    rng = np.random.default_rng(seed)

    def decision(name, then):
        """The node, and each of its policies as its first option and its paths."""
        options, policies = {}, []
        for option in "ab":
            cost, p, losses = int(rng.integers(3)), chances(rng, 2), rng.integers(0, 4, 2).tolist()
            outcomes = {o: {"p": p[at], "loss": losses[at]} for at, o in enumerate("hl")}
            goes_on = then and (option == "a" or seed % 2)
            for outcome in outcomes.values() if goes_on else ():
                outcome["then"] = "later"
            options[option] = {"cost": cost, "chance": f"luck {name}", "outcomes": outcomes}
            for both in product(then if goes_on else [("", [(1, 0, 0)])], repeat=2):
                paths = [
                    (p[at] * q, losses[at] + x, cost + c)
                    for at, (_, later) in enumerate(both)
                    for q, x, c in later
                ]
                policies.append((option, paths))
        return {"decision": name, "options": options}, policies

    later, sequels = decision("second", None)
    root, policies = decision("first", sequels)
    problem = {"tree": root, "subtrees": {"later": later}}
    agrees(problem, SUBJECTS, [(first, *figures_of(paths)) for first, paths in policies], rng)


@pytest.mark.parametrize("recall", ["full", "limited"])
@pytest.mark.parametrize("seed", range(12))
def test_a_diagram_with_a_constraint_on_paths(seed, recall, method):
    rng = np.random.default_rng(seed)
    hidden, second = [0.25, 0.75], [chances(rng, 2) for _ in range(2)]
    first = [[chances(rng, 2) for _ in range(2)] for _ in range(2)]
    loss, cost = rng.integers(0, 6, (2, 2, 2)), rng.integers(0, 3, 2)
    problem = {
        "recall": recall,
        "diagram": {
            "h": {"chance": [0, 1], "p": hidden},
            "d": {"decision": [0, 1]},
            "x": {"chance": [0, 1], "given": ["d", "h"], "p": first},
            "e": {"decision": [0, 1], "given": ["x"]},
            "y": {"chance": [0, 1], "given": ["h"], "p": second},
            "f": {"decision": [0, 1], "given": ["y"]},
            "harm": {"given": ["h", "e", "f"], "loss": loss.tolist()},
            "fee": {"given": ["d"], "cost": cost.tolist()},
        },
        "subject_to": ["d + e + f + x <= 3"],
    }
    policies = []
    for d, e, f in product(range(2), product(range(2), repeat=2), product(range(2), repeat=4)):
        if recall == "limited" and f[:2] != f[2:]:
            continue
        paths, kept = [], True
        for h, x, y in product(range(2), repeat=3):
            p = hidden[h] * first[d][h][x] * second[h][y]
            paths.append((p, loss[h, e[x], f[2 * x + y]], cost[d]))
            kept &= not p or d + e[x] + f[2 * x + y] + x <= 3
        policies += [(str(d), *figures_of(paths))] * kept
    agrees(problem, SUBJECTS, policies, rng)
