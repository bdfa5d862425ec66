"""Each first option's percentiles, and each node's probabilities, against every path."""

import random
from collections import defaultdict
from statistics import NormalDist
from xml.etree import ElementTree

import numpy as np
import pytest
from diagrams import UTILITIES, _cell, random_diagram
from support import answer, printed, sample

import bayesdec_cli as api


def check(risk, ends, sign=1):
    """`ends` are (probability, total); with a `sign` of -1 the totals are losses."""
    for level, found in [(0.1, risk.p10), (0.5, risk.p50), (0.9, risk.p90)]:
        reached = [x for _, x in ends if sum(p for p, y in ends if y <= x) >= level - 1e-9]
        assert found == pytest.approx(min(reached))
    assert risk.chance_of_loss == pytest.approx(sum(p for p, x in ends if sign * x < 0))
    assert risk.mean == pytest.approx(sum(p * x for p, x in ends))
    assert risk.exact


def random_tree(rng, depth, decides):
    """With amounts that never tie, and names that recur at other depths."""
    node = {"payoff": rng.uniform(-10, 10)}
    if not depth or (not decides and rng.random() < 0.2):
        return node
    below = {x: random_tree(rng, depth - 1, rng.random() < 0.3) for x in "abc"[: rng.randint(2, 3)]}
    if decides:
        return node | {"decision": f"d{depth}", "options": below}
    weights = [rng.randint(1, 5) for _ in below]
    for child, weight in zip(below.values(), weights, strict=True):
        child["p"] = weight / sum(weights)
    return node | {"chance": f"c{depth % 2}", "outcomes": below}


def paths(node, forced=None):
    """(probability, total, steps) under the best choices."""
    name, ways = node.get("decision") or node.get("chance"), {}
    for label, child in (node.get("options") or node.get("outcomes") or {}).items():
        ways[label] = [
            (child.get("p", 1) * p, node.get("payoff", 0) + x, [(name, label), *steps])
            for p, x, steps in paths(child)
        ]
    if "decision" in node:
        return ways[forced or max(ways, key=lambda way: sum(p * x for p, x, _ in ways[way]))]
    return [path for way in ways.values() for path in way] or [(1, node["payoff"], [])]


@pytest.mark.parametrize("seed", range(25))
def test_trees(seed):
    tree = random_tree(random.Random(seed), 4, True)
    del tree["payoff"]
    found = api.solve({"tree": tree})
    assert found.risks.keys() == tree["options"].keys()
    for option, risk in found.risks.items():
        check(risk, [(p, x) for p, x, _ in paths(tree, option)])
    chances, repeated = defaultdict(float), set()
    for p, _, steps in paths(tree):
        names = [name for name, _ in steps]
        repeated |= {name for name in names if names.count(name) > 1}
        for step in steps:
            chances[step] += p
    own = {(n, b): p for n, node in found.nodes.items() for b, p in node.branches.items() if p}
    assert own == pytest.approx(chances)
    assert {name for name, node in found.nodes.items() if node.repeats} == repeated
    for name, node in found.nodes.items():
        assert node.reached == pytest.approx(sum(p for (n, _), p in chances.items() if n == name))


def followed(nodes, policy):
    """(probability, total, states) of each world, where decisions follow the rows."""
    worlds = [(1.0, 0, {})]
    for name, node in nodes.items():
        longer = []
        for p, total, world in worlds:
            if "payoff" in node:
                longer.append((p, total + _cell(node, "payoff", world), world))
            elif "chance" in node:
                row = zip(node["chance"], _cell(node, "p", world), strict=True)
                longer += [(p * q, total, world | {name: x}) for x, q in row if q]
            else:
                rows = (s for s in policy if s.node == name and s.given.items() <= world.items())
                longer.append((p, total, world | {name: next(rows).choose}))
        worlds = longer
    return worlds


@pytest.mark.parametrize("recall", ["perfect", "limited"])
@pytest.mark.parametrize("utility", ["neutral", "exponential"])
@pytest.mark.parametrize("seed", range(20))
def test_diagrams(seed, utility, recall):
    nodes = random_diagram(seed, 6)
    for node in nodes.values():
        if "payoff" in node:
            node["payoff"] = _jittered(node["payoff"], random.Random(seed))
    more = {"recall": recall} if recall == "limited" else {}
    more |= {"utility": UTILITIES[utility][0]} if utility != "neutral" else {}
    problem = {"diagram": nodes, **more}
    found = api.solve(problem, profiles=True, rows=None)
    worlds = followed(nodes, found.policy)
    assert found.nodes.keys() == {name for name, node in nodes.items() if "payoff" not in node}
    for name, node in found.nodes.items():
        chances = {x: sum(p for p, _, w in worlds if w[name] == x) for x in node.branches}
        assert node.branches == pytest.approx(chances)
    assert found.risks.keys() == found.options.keys()
    for option, risk in found.risks.items():
        first = found.policy[0]
        after = api.solve(problem, {first.node: option}, rows=None).policy
        forced = type(first)(node=first.node, given={}, choose=option, probability=1, value=0)
        check(risk, [(p, x) for p, x, _ in followed(nodes, [forced, *after])])


def _jittered(table, rng):
    """So that no two sequels tie, and differ in their risk."""
    if isinstance(table, dict):
        return {state: _jittered(inner, rng) for state, inner in table.items()}
    return table + rng.random()


def test_a_node_is_conditioned_on_what_is_given():
    found = api.solve(sample("wildcatter-diagram"), {"structure": "closed"}).nodes
    assert found["structure"].branches["closed"] == 1
    assert found["oil"].branches["dry"] == pytest.approx(0.05 / 0.24)
    found = api.solve(sample("wildcatter-tree"), {"structure": "closed"}).nodes
    assert found["well"].branches["dry"] == pytest.approx(0.05 / 0.24)


@pytest.mark.parametrize("seed", range(10))
def test_tables(seed):
    rng = np.random.default_rng(seed)
    prior, likelihood = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(2), 3)
    loss, states = rng.uniform(-10, 10, (2, 3)), ["x", "y", "z"]
    rows = {s: {"u": u, "v": v} for s, (u, v) in zip(states, likelihood.tolist(), strict=True)}
    table = {"states": states, "actions": ["a", "b"], "prior": prior.tolist()}
    table |= {"loss": loss.tolist(), "experiments": {"look": {"cost": 0.3, "likelihood": rows}}}
    risks = api.solve(table).risks
    for action, row in zip("ab", loss, strict=True):
        check(risks[action], list(zip(prior, row, strict=True)), -1)
    ends = []
    for joint in (prior[:, None] * likelihood).T:
        ends += zip(joint, loss[(loss @ joint).argmin()] + 0.3, strict=True)
    check(risks["look"], ends, -1)


def test_amounts_that_cancel_are_no_loss():
    even = {"p": 0.5, "payoff": 0.3, "then": {"cost": 0.1, "then": {"cost": 0.2}}}
    bet = {"chance": "luck", "outcomes": {"even": even, "win": {"p": 0.5, "payoff": 1}}}
    found = api.solve({"tree": {"decision": "d", "options": {"bet": bet, "no": {"payoff": 0}}}})
    assert found.risks["bet"].chance_of_loss == 0


def test_continuous_options_are_near_and_say_so():
    amounts = {"given": ["go"], "payoff": {"bold": "3 * x", "mild": "x"}}
    nodes = {"x": {"chance": "normal(1, 2)"}, "go": {"decision": ["bold", "mild"]}, "v": amounts}
    risk, law = api.solve({"diagram": nodes}).risks["mild"], NormalDist(1, 2)
    assert [risk.p10, risk.p90] == pytest.approx([law.inv_cdf(0.1), law.inv_cdf(0.9)], abs=0.01)
    assert risk.chance_of_loss == pytest.approx(law.cdf(0), abs=0.001)
    assert "approximate" in printed("solve", {"diagram": nodes})


def test_slow_options_wait_to_be_asked_for():
    loss = np.random.default_rng(0).normal(size=(300, 2)).tolist()
    actions = [f"a{at}" for at in range(300)]
    table = {"states": ["x", "y"], "actions": actions, "prior": [0.5, 0.5], "loss": loss}
    some = answer("solve", table)
    ranked = sorted(some["options"], key=some["options"].get)
    assert 10 < len(some["risks"]) < 300
    assert list(some["risks"]) == ranked[: len(some["risks"])]
    assert "--profiles" in printed("solve", table)
    assert len(answer("solve", table, "--profiles")["risks"]) == 300
    assert len(printed("solve", table, "--table", "risks").splitlines()) == 301


def test_under_constraints_only_the_best_policy_has_a_risk():
    assert len(api.solve(sample("treatment-budget"), profiles=True).risks) == 1


def test_the_mean_of_a_cohort_is_given_no_percentiles():
    assert not api.solve(sample("hiv")).risks


@pytest.mark.parametrize(
    ("name", "chosen", "passed_over"),
    [
        ("used-car", "with guarantee", "do not buy"),
        ("offer", "accept", "sell now"),
        ("gas-field", "develop", "sell"),
        ("pig-breeding-limited", "for month2, treat", "for month1, treat"),
    ],
)
def test_the_policy_chart_has_only_what_is_chosen(name, chosen, passed_over, tmp_path):
    printed("solve", sample(name), "--plot", tmp_path / "p.svg", "--chart", "policy")
    text = " ".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert chosen in text
    assert passed_over not in text
