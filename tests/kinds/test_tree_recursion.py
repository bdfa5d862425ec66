"""Random trees against plain recursion over their histories."""

import math
import random
from collections import defaultdict
from itertools import chain, product

import numpy as np
import pytest
from support import fold

from bayesdec_cli import api
from bayesdec_cli.policy.choice import Chooser

BASE = {"a": 3.0, "b": -2.0, "q": 0.3}
AMOUNTS = ["a", "2 * a - b", "double", "max(a, b) * q"]
SETTINGS = [{"a": "a + 1"}, {"a": "b", "b": "a"}, {"b": 4}, {"q": "q / 2"}]
# The key of each attitude in a file, and its utility of a total.
ATTITUDES = {
    "neutral": ({}, lambda x: x),
    "exponential": ({"utility": {"risk_tolerance": 15}}, lambda x: -math.exp(-x / 15)),
    "root": ({"utility": "sqrt(x + 300)"}, lambda x: math.sqrt(x + 300)),
}


def random_problem(seed, levels=4, width=3):
    """A name belongs to a level, and a subtree leads only to those of later levels."""
    rng = random.Random(seed)
    kinds = [rng.choice(["decision", "chance"]) for _ in range(levels)]
    widths = [rng.randint(2, width) for _ in range(levels)]
    common = [rng.random() < 0.6 for _ in range(levels)]
    subtrees = {}

    def branch(level):
        found = {"payoff": rng.choice([rng.uniform(-9, 9), rng.choice(AMOUNTS)])}
        found["cost"] = rng.uniform(0, 3) if rng.random() < 0.7 else 0
        if rng.random() < 0.25:
            found["with"] = rng.choice(SETTINGS)
        if level == levels or rng.random() < 0.15:
            return found
        if rng.random() < 0.5:
            return found | node(level)
        name = f"s{level}_{rng.randrange(2)}"
        if name not in subtrees:
            subtrees[name] = node(level)
        return found | {"then": name}

    def node(level):
        branches = {f"b{at}": branch(level + 1) for at in range(widths[level])}
        if kinds[level] == "decision":
            return {"decision": f"n{level}", "options": branches}
        first = 0.35 if common[level] else rng.choice(["q", 0.2, 0, 0.5])
        for one, p in zip(branches.values(), [first, "rest", 0.25], strict=False):
            one["p"] = p
        return {"chance": f"n{level}", "outcomes": branches}

    return {"parameters": BASE | {"double": "2 * a"}, "tree": node(0), "subtrees": subtrees}


def number(text, values):
    return eval(str(text), {"max": max}, values | {"double": 2 * values["a"]})


def steps(problem, node, values):
    """Label, probability, payoff, next node and its values, for each branch."""
    branches = node.get("options") or node["outcomes"]
    p = {k: number(b.get("p", 1), values) for k, b in branches.items() if b.get("p") != "rest"}
    for label, one in branches.items():
        inner = values | {name: number(v, values) for name, v in one.get("with", {}).items()}
        below = problem["subtrees"].get(one.get("then"), one)
        below = below if "chance" in below or "decision" in below else None
        payoff = number(one["payoff"], inner) - one["cost"]
        yield label, p.get(label, 1 - sum(p.values())), payoff, below, inner


def best(problem, utility, node, values=BASE, total=0.0, known=()):
    """The best expected utility, that policy's totals, and its decisions."""
    if node is None:
        return utility(total), {round(total, 9): 1.0}, []
    name = node.get("decision") or node["chance"]
    found = [
        (label, p, *best(problem, utility, below, inner, total + payoff, known))
        for label, p, payoff, below, inner in steps(problem, node, values)
    ]
    rows = []
    if "decision" in node:
        top = max(one[2] for one in found)
        found = [next(one for one in found if one[2] >= top - 1e-12 * abs(top))]
        rows = [((), found[0][0], 1.0, top)]
    elif name in dict(known):
        found = [(one[0], 1.0, *one[2:]) for one in found if one[0] == dict(known)[name]]
    totals = defaultdict(float)
    for label, p, _, below, later in found:
        if p:
            rows += [(((name, label), *seen), take, p * r, u) for seen, take, r, u in later]
            for value, mass in below.items():
                totals[value] += p * mass
    return sum(one[1] * one[2] for one in found), totals, rows


@pytest.mark.parametrize("attitude", ATTITUDES)
@pytest.mark.parametrize("seed", range(25))
def test_value_policy_profile_and_information(seed, attitude):
    keys, utility = ATTITUDES[attitude]
    problem = random_problem(seed)
    score, totals, rows = best(problem, utility, problem["tree"])
    solution = api.solve(api.load(problem | keys), rows=None)
    assert utility(solution.value) == pytest.approx(score)
    assert [m["value"] for m in solution.profile] == pytest.approx(sorted(totals), abs=1e-8)
    masses = [totals[value] for value in sorted(totals)]
    assert [m["probability"] for m in solution.profile] == pytest.approx(masses)
    found = {tuple(step.given.items()): step for step in solution.policy}
    assert len(found) == len(solution.policy) == len(rows)
    for seen, option, probability, value in rows:
        step = found[seen]
        assert step.choose == option
        assert (step.probability, utility(step.value)) == pytest.approx((probability, value))
    for name, price in solution.evpi_of.items():
        if p := price is not None and common_probabilities(problem, name):
            informed = [
                chance * best(problem, utility, problem["tree"], BASE, -price, [(name, label)])[0]
                for label, chance in p
            ]
            assert sum(informed) == pytest.approx(score)
        elif price is None:
            assert not common_probabilities(problem, name)


def common_probabilities(problem, name):
    found = set()

    def visit(node, values):
        branches = list(steps(problem, node, values))
        if node.get("chance") == name:
            found.add(tuple(branch[:2] for branch in branches))
        for _, p, _, below, inner in branches:
            if below and p:
                visit(below, inner)

    visit(problem["tree"], BASE)
    return found.pop() if len(found) == 1 else None


@pytest.mark.parametrize("attitude", ATTITUDES)
@pytest.mark.parametrize("seed", range(10))
def test_given_resumes_at_each_row_of_the_policy(seed, attitude):
    problem = api.load(random_problem(seed) | ATTITUDES[attitude][0])
    for step in api.solve(problem).policy[:5]:
        resumed = api.solve(problem, step.given)
        assert (resumed.decision, resumed.value) == (step.choose, pytest.approx(step.value))
        assert fold(problem, {}, tuple(step.given.items())).loss == pytest.approx([-step.value])


def policies(problem, node, cases, utility, totals):
    """Each policy's expected utility in each case."""
    if node is None:
        return [np.array([utility(total) for total in totals])]
    ways = []
    for branch in zip(*[steps(problem, node, values) for values in cases], strict=True):
        _, p, payoffs, below, inner = zip(*branch, strict=True)
        later = policies(problem, below[0], inner, utility, np.add(totals, payoffs))
        ways.append([np.array(p) * one for one in later])
    return [*chain(*ways)] if "decision" in node else [sum(each) for each in product(*ways)]


@pytest.mark.parametrize("attitude", ATTITUDES)
@pytest.mark.parametrize("seed", range(25))
def test_a_batch_free_pooled_and_following(seed, attitude):
    keys, utility = ATTITUDES[attitude]
    problem = random_problem(seed, width=2)
    rng = np.random.default_rng(seed)
    fixed = {"a": rng.uniform(-8, 8, 4), "b": rng.uniform(-8, 8, 4), "q": rng.uniform(0, 0.7, 4)}
    cases = [{name: fixed[name][at] for name in fixed} for at in range(4)]
    table = np.array(policies(problem, problem["tree"], cases, utility, [0.0] * 4))
    tree = api.load(problem | keys)

    def utilities(chooser):
        return np.array([utility(-loss) for loss in fold(tree, fixed, (), chooser).loss])

    free = Chooser()
    assert utilities(free) == pytest.approx(table.max(axis=0))
    assert utilities(Chooser(pooled=True)).mean() == pytest.approx(table.mean(axis=1).max())
    followed = utilities(Chooser(free.policy(2)))
    assert followed[2] == pytest.approx(table[:, 2].max())
    assert np.isclose(table, followed).all(axis=1).any()


@pytest.mark.parametrize("seed", range(3))
def test_a_tree_with_many_nodes_in_a_layer(seed):
    problem = random_problem(seed + 40, levels=8)
    for keys, utility in ATTITUDES.values():
        score, totals, _ = best(problem, utility, problem["tree"])
        solution = api.solve(api.load(problem | keys))
        assert utility(solution.value) == pytest.approx(score)
        assert solution.spread.mean == pytest.approx(sum(v * p for v, p in totals.items()))


@pytest.mark.parametrize("seed", range(10))
def test_the_frontier_lists_every_policy(seed, monkeypatch):
    problem = random_problem(seed, width=2)
    rng = random.Random(seed)

    def add_effects(node):
        for one in (node.get("options") or node.get("outcomes") or {}).values():
            one["effect"] = rng.random()
            add_effects(one)

    for top in (problem["tree"], *problem["subtrees"].values()):
        add_effects(top)
    tree = api.load(problem | {"willingness_to_pay": 5})
    solution = api.solve(tree, rows=None)
    payoffs = policies(problem, problem["tree"], [BASE], float, [0.0])
    costs = {round(-one.item(), 9) for one in payoffs}
    assert {round(one.cost, 9) for one in solution.frontier} == costs
    assert max(one.net_benefit for one in solution.frontier) == pytest.approx(solution.value)
    monkeypatch.setattr("bayesdec_cli.kinds.tree.solve.MOST_LISTED", 0)
    listed, traced = (
        {round(one.icer, 6) for one in result.frontier if one.icer}
        for result in (solution, api.solve(tree))
    )
    assert traced == listed


def test_a_lattice_gives_each_case_of_a_batch_its_own_value():
    """The paths of a step are evaluated together, with probabilities that differ among them."""
    steps = 6
    subtrees = {f"s{steps}": {"payoff": "price"}}
    for at in range(steps):
        moves = {
            "rise": {"p": "90 / (90 + price)", "with": {"price": "price * up"}},
            "fall": {"p": "rest", "with": {"price": "price / up"}},
        }
        outcomes = {name: {**move, "then": f"s{at + 1}"} for name, move in moves.items()}
        options = {"sell": {"payoff": "price"}, "hold": {"chance": f"m{at}", "outcomes": outcomes}}
        subtrees[f"s{at}"] = {"decision": f"d{at}", "options": options}
    parameters = {"price": 80, "up": 1.1}
    tree = api.load({"parameters": parameters, "subtrees": subtrees, "tree": {"then": "s0"}})

    def value(price, up, left):
        if not left:
            return price
        p = 90 / (90 + price)
        ahead = p * value(price * up, up, left - 1) + (1 - p) * value(price / up, up, left - 1)
        return max(price, ahead)

    ups = np.array([1.02, 1.1, 1.5])
    assert -fold(tree, {"up": ups}).loss == pytest.approx([value(80, up, steps) for up in ups])
