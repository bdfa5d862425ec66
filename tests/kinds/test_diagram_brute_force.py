"""Random diagrams, against recursion over their histories and against tables and trees."""

import random
from collections import Counter

import numpy as np
import pytest
from diagrams import UTILITIES, pigs, random_diagram, recurse, search, worlds
from hypothesis import assume, given
from hypothesis import strategies as st
from support import fold

import bayesdec_cli as api
from bayesdec_cli.core.errors import Note
from bayesdec_cli.kinds.diagram import limited_memory as limited
from bayesdec_cli.kinds.diagram import running_total as scores
from bayesdec_cli.policy.choice import Chooser

seeds = st.integers(0, 10**6)
attitudes = st.sampled_from(list(UTILITIES))


def close(value):
    return pytest.approx(value, rel=1e-8, abs=1e-8)


def load(nodes, attitude, **more):
    written = UTILITIES[attitude][0]
    problem = api.load({"diagram": nodes, **more} | ({"utility": written} if written else {}))
    return problem, [problem.nodes[at].name for at in problem.decisions], *UTILITIES[attitude][1:]


def agrees(world, step):
    return step.given.items() <= world.items()


def check_policy(result, paths, utility, certain):
    """The rows must give the value, the profile, and each their own probability and value."""
    followed = [
        (world, p, total)
        for world, p, total in paths
        if all(world[step.node] == step.choose for step in result.policy if agrees(world, step))
    ]
    whole = sum(p for _, p, _ in followed)
    assert certain(sum(p * utility(t) for _, p, t in followed) / whole) == close(result.value)
    for step in result.policy:
        here = [(p, total) for world, p, total in followed if agrees(world, step)]
        mass = sum(p for p, _ in here)
        assert step.probability == close(mass / whole)
        assert step.value == close(certain(sum(p * utility(t) for p, t in here) / mass))
    for node in {step.node for step in result.policy}:
        assert sum(s.probability for s in result.policy if s.node == node) == close(1)
    profile = Counter()
    for _, p, total in followed:
        profile[total] += p / whole
    assert {mass["value"]: mass["probability"] for mass in result.profile} == close(dict(profile))


@given(seeds, attitudes)
def test_full_recall_agrees_with_recursion(seed, attitude):
    nodes = random_diagram(seed)
    shuffled = dict(random.Random(seed).sample(list(nodes.items()), len(nodes)))
    problem, decisions, utility, certain = load(shuffled, attitude)
    result, paths = api.solve(problem, rows=None), worlds(nodes)
    best = recurse(nodes, paths, decisions, utility)
    assert result.value == close(certain(best))
    assert result.outline.value == close(result.value)
    check_policy(result, paths, utility, certain)
    for option, value in result.options.items():
        taken = [path for path in paths if path[0][decisions[0]] == option]
        assert value == close(certain(recurse(nodes, taken, decisions[1:], utility)))
    for name, price in result.evpi_of.items():
        paid = recurse(nodes, paths, decisions, lambda x, fee=price: utility(x - fee), [name])
        assert certain(paid) == close(result.value)


@given(seeds, attitudes, st.integers(1, 6))
def test_given_agrees_with_recursion(seed, attitude, count):
    nodes, rng = random_diagram(seed), random.Random(seed)
    problem, decisions, utility, certain = load(nodes, attitude)
    paths = worlds(nodes)
    start = list(rng.choice(paths)[0].items())[:count]
    known = {name: state for name, state in start if name in decisions or rng.random() < 0.6}
    left = [decision for decision in decisions if decision not in known]
    paths = [path for path in paths if known.items() <= path[0].items()]
    told = [
        p
        for d in known
        if left and d in decisions[: decisions.index(left[0])]
        for p in nodes[d]["given"]
    ]
    assume(
        not left
        or all(decisions.index(d) < decisions.index(left[0]) for d in known if d in decisions)
    )
    result = api.solve(problem, known, rows=None)
    mass = recurse(nodes, paths, left, lambda total: 1)
    assert result.value == close(certain(recurse(nodes, paths, left, utility, told) / mass))
    check_policy(result, paths, utility, certain)


@given(seeds, attitudes, st.booleans(), st.booleans())
def test_limited_recall_agrees_with_trying_every_policy(seed, attitude, pruning, evidence):
    nodes = random_diagram(seed, most_states=2)
    problem, decisions, utility, certain = load(nodes, attitude, recall="limited")
    assume(sum(2 ** len(nodes[d]["given"]) for d in decisions) <= 9)
    paths, known = worlds(nodes), {}
    if evidence and not {"n0", "n1", "n2"} & {*decisions}:
        known = {"n2": paths[0][0]["n2"]}
        paths = [path for path in paths if path[0]["n2"] == known["n2"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limited, "_FEW_POLICIES", 1 if pruning else 2**8)
        result = api.solve(problem, known, rows=None)
    mass = search(nodes, paths, decisions, lambda total: 1)
    assert result.value == close(certain(search(nodes, paths, decisions, utility) / mass))
    assert result.optimum == "global"
    check_policy(result, paths, utility, certain)
    for option, value in result.options.items():
        taken = [path for path in paths if path[0][decisions[0]] == option]
        assert value == close(certain(search(nodes, taken, decisions[1:], utility) / mass))


@given(seeds, st.sampled_from(["full", "limited"]))
def test_running_totals_agree_with_one_table_of_the_total(seed, recall):
    problem = load(random_diagram(seed, most_states=2), "root", recall=recall)[0]
    whole = api.solve(problem)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "_ONE_TABLE", 0)
        running = api.solve(problem)
    assert running.value == close(whole.value)
    assert running.options == close(whole.options)
    assert running.evpi_of == close(whole.evpi_of)
    utility = sum(m["probability"] * UTILITIES["root"][1](m["value"]) for m in running.profile)
    assert utility == close(whole.expected_utility)


def test_pruning_finds_what_trying_every_policy_does(monkeypatch):
    problem = api.load({"recall": "limited", "diagram": pigs(7)})
    pruned = api.solve(problem)
    monkeypatch.setattr(limited, "_FEW_POLICIES", 2**16)
    assert pruned.value == close(api.solve(problem).value)


def test_single_policy_updating_is_called_local_and_bounded(monkeypatch):
    monkeypatch.setattr(limited, "_FEW_POLICIES", 1)
    monkeypatch.setattr(limited, "_MANY_POLICIES", 1)
    monkeypatch.setattr(limited, "_BATCH_POLICIES", 1)
    monkeypatch.setattr(limited, "undominated_policies", lambda *_: None)
    result = api.solve(api.load({"recall": "limited", "diagram": pigs(4)}))
    assert (result.value, result.optimum, result.bound) == (
        close(726.8121),
        "local",
        close(729.225),
    )
    assert "local optimum" in " ".join(api.render(result).split())
    fee = {"parameters": {"fee": 0}, "diagram": pigs(4) | {"extra": {"cost": "fee"}}}
    with pytest.warns(Note, match="within 2.41 of the best"):
        fold(api.load({"recall": "limited", **fee}), {"fee": np.array([0.0, 1])})


def test_a_bound_is_found_where_full_recall_is_too_large(monkeypatch):
    problem = api.load({"recall": "limited", "diagram": pigs(16)})
    best = api.solve(problem).value
    monkeypatch.setattr(limited, "undominated_policies", lambda *_: None)
    result = api.solve(problem)
    assert result.value <= best + 1e-9 < result.bound < 1000


@pytest.mark.parametrize("utility", [{}, {"utility": {"risk_tolerance": "8 * fee"}}])
@pytest.mark.parametrize("pooled", [False, True])
def test_pruning_serves_a_batch(monkeypatch, utility, pooled):
    nodes = pigs(6)
    for name in [name for name in nodes if name.startswith("vet")]:
        nodes[name] = nodes[name] | {"cost": ["fee", 0]}
    problem = api.load({"recall": "limited", "parameters": {"fee": 99}, "diagram": nodes} | utility)
    fees = {"fee": np.linspace(20, 200, 12)}
    monkeypatch.setattr(limited, "_FEW_POLICIES", 2**16)
    tried = fold(problem, fees, (), Chooser(pooled=pooled)).loss
    monkeypatch.setattr(limited, "_FEW_POLICIES", 1)
    monkeypatch.setattr(limited, "_all_policies", None)
    assert fold(problem, fees, (), Chooser(pooled=pooled)).loss == close(tried)


def three_forms(rng):
    """An optional test, then an action: as a table, a tree and a diagram."""
    states, results, actions = (
        [f"{letter}{at}" for at in range(rng.integers(2, 5))] for letter in "sra"
    )
    prior = rng.dirichlet(np.ones(len(states)))
    likelihood = rng.dirichlet(np.full(len(results), 0.5), len(states))
    payoff, fee = rng.uniform(-40, 40, (len(actions), len(states))), rng.uniform(0, 2)

    def act(p):
        def gamble(row):
            cells = zip(states, p, row, strict=True)
            return {"chance": "state", "outcomes": {s: {"p": q, "payoff": x} for s, q, x in cells}}

        return {"decision": "act", "options": dict(zip(actions, map(gamble, payoff), strict=True))}

    joint = dict(zip(results, likelihood.T * prior, strict=True))
    seen = {result: {"p": p.sum(), **act(p / p.sum())} for result, p in joint.items()}
    rows = {
        s: dict(zip(results, row, strict=True)) for s, row in zip(states, likelihood, strict=True)
    }
    table = {
        "states": states,
        "actions": actions,
        "prior": prior,
        "payoff": dict(zip(actions, payoff, strict=True)),
        "experiments": {"result": {"cost": fee, "likelihood": rows}},
    }
    plans = {"skip": act(prior), "test": {"cost": fee, "chance": "result", "outcomes": seen}}
    blind = [0] * len(results) + [1]
    diagram = {
        "state": {"chance": states, "p": prior},
        "plan": {"decision": ["skip", "test"]},
        "result": {
            "chance": [*results, "none"],
            "given": ["plan", "state"],
            "p": {"skip": blind, "test": [[*row, 0] for row in likelihood]},
        },
        "act": {"decision": actions, "given": ["result"]},
        "fee": {"given": ["plan"], "cost": [0, fee]},
        "gain": {"given": ["act", "state"], "payoff": payoff},
    }
    return table, {"tree": {"decision": "plan", "options": plans}}, {"diagram": diagram}, actions


@given(seeds, attitudes)
def test_table_tree_and_diagram_give_the_same_value_and_policy(seed, attitude):
    *forms, actions = three_forms(np.random.default_rng(seed))
    written = UTILITIES[attitude][0]
    first, *others = [
        api.solve(api.load(f | ({"utility": written} if written else {}))) for f in forms
    ]

    def acts(result):
        steps = [step for step in result.policy if step.choose in actions]
        return {(s.given.get("result", "none"), s.choose): s.probability for s in steps}

    for other in others:
        assert other.value == close(first.value)
        assert acts(other) == close(acts(first))
        assert (other.spread.sd, other.spread.cvar) == close((first.spread.sd, first.spread.cvar))
