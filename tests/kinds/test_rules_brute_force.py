"""Small tables full of ties, against a list of every rule and scipy's linear programs."""

import json
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import linprog

import bayesdec_cli as bd
from bayesdec_cli.kinds.table.rules import admissibility, minimax, risk_set


@st.composite
def tables(draw, most_rules=90):
    states = [f"s{at}" for at in range(draw(st.sampled_from([2, 3, 2, 3, 4, 1])))]
    actions = [f"a{at}" for at in range(draw(st.sampled_from([2, 3, 2, 4, 1])))]

    def row(size, most):
        return draw(st.lists(st.integers(0, most), min_size=size, max_size=size))

    def chances(size):
        cells = row(size, 2)
        cells[0] += not any(cells)
        return [cell / sum(cells) for cell in cells]

    experiments = {}
    for at in range(draw(st.sampled_from([1, 1, 2, 0]))):
        outcomes = "xyz"[: draw(st.integers(2, 3))]
        experiments[f"e{at}"] = {
            "cost": draw(st.sampled_from([0, 0.25, 0.1, 1, -0.5])),
            "max_repeats": draw(st.integers(1, 2)),
            "required": at == 0 and draw(st.booleans()),
            "likelihood": {
                state: dict(zip(outcomes, chances(len(outcomes)), strict=True)) for state in states
            },
        }
    table = {
        "states": states,
        "actions": actions,
        "prior": chances(len(states)),
        "loss": {action: [cell - 1 for cell in row(len(states), 4)] for action in actions},
    }
    if experiments:
        table |= {"experiments": experiments, "max_experiments": draw(st.integers(1, 2))}
    assume(len(every_rule(table)) <= most_rules)
    return table


def every_rule(table, used=(), alive=None):
    alive = table["states"] if alive is None else alive
    experiments = table.get("experiments", {})
    due = [name for name, e in experiments.items() if e["required"] and name not in used]
    rules = [] if due else list(table["actions"])
    for name in due or experiments:
        e = experiments[name]
        if len(used) < table["max_experiments"] and used.count(name) < e["max_repeats"]:
            rows = e["likelihood"]
            left = {o: [s for s in alive if rows[s][o]] for o in rows[alive[0]]}
            after = {o: every_rule(table, (*used, name), left[o]) for o in left if left[o]}
            assume(np.prod([len(options) for options in after.values()]) < 1000)
            rules += [
                {"experiment": name, "actions": dict(zip(after, picks, strict=True))}
                for picks in product(*after.values())
            ]
    return rules


def risk_of(table, rule, score=lambda loss: loss, spent=0):
    if isinstance(rule, str) or "action" in rule:
        name = rule if isinstance(rule, str) else rule["action"]
        return score(np.array(table["loss"][name], dtype=float) + spent)
    e = table["experiments"][rule["experiment"]]
    return sum(
        np.array([row[outcome] for row in e["likelihood"].values()])
        * risk_of(table, then, score, spent + e["cost"])
        for outcome, then in rule["actions"].items()
    )


def all_risks(table, score=lambda loss: loss):
    return np.array([risk_of(table, rule, score) for rule in every_rule(table)])


def key(rule):
    if isinstance(rule, str) or "action" in rule:
        return rule if isinstance(rule, str) else rule["action"]
    return json.dumps([rule["experiment"], rule["actions"]])


def dominated(risk, risks):
    ones = np.ones((1, len(risks)))
    best = linprog(risks.sum(axis=1), risks.T, risk + 1e-11, ones, [1])
    return best.fun < risk.sum() - 1e-6


def game_value(risks):
    count, states = risks.shape
    return linprog(
        np.append(np.zeros(count), 1),
        np.column_stack([risks.T, -np.ones(states)]),
        np.zeros(states),
        [[1] * count + [0]],
        [1],
        bounds=[(0, None)] * count + [(None, None)],
    ).fun


def admissible_keys(table, risks):
    verdicts = {}
    for risk in risks:
        if (name := risk.round(9).tobytes()) not in verdicts:
            beaten = ((risks <= risk + 1e-12).all(1) & (risks < risk - 1e-6).any(1)).any()
            verdicts[name] = beaten or dominated(risk, risks)
    pairs = zip(every_rule(table), risks, strict=True)
    return [key(rule) for rule, risk in pairs if not verdicts[risk.round(9).tobytes()]]


def vector(by_state):
    return np.array([*by_state.values()])


def mixed(table, mixture, score=lambda loss: loss):
    assert sum(part["weight"] for part in mixture) == pytest.approx(1)
    assert min(part["weight"] for part in mixture) > 0
    return sum(part["weight"] * risk_of(table, part, score) for part in mixture)


def check_evidence(table, entry, risks, score=lambda loss: loss):
    risk = risk_of(table, entry, score)
    assert score(vector(entry["risk"])) == pytest.approx(risk, abs=1e-9)
    assert score(entry["bayes_risk"]) == pytest.approx(risk @ table["prior"], abs=1e-9)
    if entry["admissible"]:
        prior = vector(entry["prior"])
        assert prior.min() > 0
        assert prior.sum() == pytest.approx(1)
        assert risk @ prior == pytest.approx((risks @ prior).min(), abs=1e-9)
    else:
        gain = risk - mixed(table, entry["dominated_by"], score)
        assert gain.min() > -1e-9
        assert gain.max() > 1e-7


@given(tables())
def test_every_way_of_judging_agrees_with_brute_force(table):
    problem, risks = bd.load(table), all_risks(table)
    expected = admissible_keys(table, risks)
    listed = bd.risk_set(problem)
    assert listed.count == len(risks)
    assert [*map(key, listed.rules)] == [*map(key, every_rule(table))]
    half = len(risks) // 2
    found = [listed.rules, bd.admissible(problem).rules]
    found.append([*bd.risk_set(problem, limit=half).rules, *listed.rules[half:]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(admissibility, "_MOST_STATES", 0)
        patch.setattr(risk_set, "_EFFORT", 1e-30)
        found.append(bd.admissible(problem).rules)
        found.append([*bd.risk_set(problem, limit=len(risks) - 1).rules, listed.rules[-1]])
    for entries in found:
        assert [key(entry) for entry in entries if entry["admissible"]] == expected
        for entry in entries:
            check_evidence(table, entry, risks)


@given(tables(), st.booleans(), st.booleans())
def test_minimax_is_an_admissible_equilibrium(table, regret, precisely):
    with pytest.MonkeyPatch.context() as patch:
        if precisely:
            patch.setattr(minimax, "_admissible", lambda *_: ())
        found, risks = bd.minimax(bd.load(table), regret=regret), all_risks(table)
    base = regret * np.min([*table["loss"].values()], axis=0)
    risk = mixed(table, found.mixture)
    assert found.value == pytest.approx(game_value(risks - base), abs=1e-9)
    assert vector(found.risk) == pytest.approx(risk, abs=1e-9)
    assert (risk - base).max() == pytest.approx(found.value, abs=1e-9)
    prior = vector(found.least_favorable_prior)
    assert ((risks - base) @ prior).min() == pytest.approx(found.value, abs=1e-9)
    assert len(found.mixture) <= len(table["states"])
    assert not dominated(risk, risks)


@given(tables(), st.booleans(), st.booleans())
def test_pure_minimax_by_listing_and_by_search(table, regret, search):
    with pytest.MonkeyPatch.context() as patch:
        if search:
            patch.setattr(minimax, "_MOST_LISTED", 0)
        found = bd.minimax(bd.load(table), regret=regret, pure=True)
    risks = all_risks(table)
    base = regret * np.min([*table["loss"].values()], axis=0)
    (rule,) = found.mixture
    risk = risk_of(table, rule)
    assert key(rule) in map(key, every_rule(table))
    assert found.value == pytest.approx((risks - base).max(axis=1).min(), abs=1e-9)
    assert found.value == pytest.approx((risk - base).max(), abs=1e-9)
    assert not ((risks <= risk + 1e-12).all(1) & (risks < risk - 1e-6).any(1)).any()
    assert found.admissible != dominated(risk, risks)


@given(tables(), st.sampled_from([1e-6, 1e9, -1, -1e-6]), st.sampled_from([0, 1000]))
def test_unit_origin_and_sign_change_no_choice(table, factor, shift):
    other = {name: value for name, value in table.items() if name != "loss"}
    other["loss" if factor > 0 else "payoff"] = {
        action: [(cell + shift) * factor for cell in row] for action, row in table["loss"].items()
    }
    if "experiments" in table:
        other["experiments"] = {
            name: e | {"cost": e["cost"] * abs(factor)} for name, e in table["experiments"].items()
        }
    ours, theirs = bd.load(table), bd.load(other)
    assert [*map(key, bd.admissible(theirs).rules)] == [*map(key, bd.admissible(ours).rules)]
    for one in (False, True):
        before, after = bd.minimax(ours, pure=one), bd.minimax(theirs, pure=one)
        assert after.value / factor - shift == pytest.approx(before.value, abs=1e-9)
        if one:
            assert [*map(key, after.mixture)] == [*map(key, before.mixture)]
        else:
            # Several admissible mixtures may share the value, and rounding picks among them.
            assert {*map(key, after.mixture)} <= {*map(key, bd.admissible(ours).rules)}


UTILITIES = [
    ({"risk_tolerance": 2}, lambda loss: np.exp(loss / 2)),
    ({"risk_tolerance": -2}, lambda loss: -np.exp(-loss / 2)),
    ("sqrt(6 - x)", lambda loss: -np.sqrt(6 - loss)),
]


@given(tables(40), st.sampled_from(UTILITIES))
def test_mixtures_average_utilities_and_risks_are_certain_equivalents(table, utility):
    written, score = utility
    problem, risks = bd.load(table | {"utility": written}), all_risks(table, score)
    entries = bd.risk_set(problem).rules
    assert [key(e) for e in entries if e["admissible"]] == admissible_keys(table, risks)
    for entry in entries:
        check_evidence(table, entry, risks, score)
    assert score(bd.minimax(problem).value) == pytest.approx(game_value(risks))
    least = np.min([*table["loss"].values()], axis=0)
    regret = bd.minimax(problem, regret=True).value
    if (least + regret).max() < 6:
        assert game_value(risks - score(least + regret)) == pytest.approx(0, abs=1e-8)
