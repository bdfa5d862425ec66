"""Experiments that pay, discounts and mixed rules, against a plain recursion over histories."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from support import answer, fold, printed, refusal

import bayesdec_cli as bd

UTILITIES = {
    None: (None, lambda x: x, lambda u: u),
    "exponential": (
        {"risk_tolerance": 40},
        lambda x: -math.exp(-x / 40),
        lambda u: -40 * math.log(-u),
    ),
    "log": ("log(x + 200)", lambda x: math.log(x + 200), lambda u: math.exp(u) - 200),
}


def random_table(seed, utility, rate, by_state, uses=3):
    rng = np.random.default_rng(seed)
    experiments = {}
    for name in ("e", "f"):
        wet, dry = rng.integers(-12, 15, 2).tolist()
        experiments[name] = {
            "outcomes": ["wet", "dry"],
            "likelihood": rng.dirichlet([1, 1], 2).tolist(),
            "payoff": f"if(x == wet, {wet}, {dry}){' + v' * by_state}",
            "cost": int(rng.integers(2)),
            "max_repeats": int(rng.integers(1, 3)),
            "required": name == "f" and seed % 3 == 0,
        }
    table = {
        "states": {"s": {"v": 4}, "t": {"v": -3}},
        "actions": ["a", "b"],
        "prior": rng.dirichlet([3, 3]).tolist(),
        "rows": "actions",
        "payoff": rng.integers(-20, 30, (2, 2)).tolist(),
        "experiments": experiments,
        "max_experiments": uses,
        "discount": rate,
        "utility": UTILITIES[utility][0],
    }
    return {key: value for key, value in table.items() if value is not None}


def paid(experiment, outcome, state):
    text = experiment["payoff"]
    amount = int(text.split(")")[0].split(",")[1 + outcome])
    return amount + text.endswith("v") * (4, -3)[state] - experiment["cost"]


def policies(table, used=(), chances=(1, 1), totals=(0, 0), best=None):
    """Every rule from a history on, in the order of the risk set, as (state, chance, total)."""
    scale = (1 + table.get("discount", 0)) ** -len(used)
    owed = [n for n, e in table["experiments"].items() if e["required"] and n not in used]
    found = [
        [(s, chances[s], totals[s] + scale * row[s]) for s in (0, 1)]
        for row in table["payoff"]
        if not owed
    ]
    for name, e in table["experiments"].items():
        left = len(used) < table["max_experiments"] and used.count(name) < e["max_repeats"]
        if left and owed in ([], [name]):
            after = [
                policies(
                    table,
                    (*used, name),
                    [chances[s] * e["likelihood"][s][x] for s in (0, 1)],
                    [totals[s] + scale * paid(e, x, s) for s in (0, 1)],
                    best,
                )
                for x in (0, 1)
            ]
            found += [first + second for first, second in product(*after)]
    return [max(found, key=best)] if best else found


CASES = list(product(range(4), UTILITIES, (None, 0.2), (False, True)))


@pytest.mark.parametrize(("seed", "utility", "rate", "by_state"), CASES)
def test_the_best_policy_is_that_of_the_recursion(seed, utility, rate, by_state):
    table = random_table(seed, utility, rate, by_state)
    _, u, certain = UTILITIES[utility]

    def worth(ends):
        return sum(table["prior"][s] * p * u(total) for s, p, total in ends)

    (ends,) = policies(table, best=worth)
    found = bd.solve(table, explain=True)
    assert found.value == pytest.approx(certain(worth(ends)))
    assert found.working.stages[-1].value == pytest.approx(found.value)
    profile = defaultdict(float)
    for s, p, total in ends:
        profile[round(total, 9)] += table["prior"][s] * p
    assert [[m["value"], m["probability"]] for m in found.profile] == pytest.approx(
        np.array(sorted(profile.items()))
    )
    last = [step for step in found.policy if step.choose in table["actions"]]
    assert sum(step.probability * u(step.value) for step in last) == pytest.approx(worth(ends))


@pytest.mark.parametrize(("seed", "utility", "rate", "by_state"), CASES[:24])
def test_the_risk_set_is_that_of_the_recursion(seed, utility, rate, by_state):
    table = random_table(seed, utility, rate, by_state, uses=2)
    _, u, certain = UTILITIES[utility]
    risks = np.array(
        [
            [sum(p * u(total) for s, p, total in ends if s == state) for state in (0, 1)]
            for ends in policies(table)
        ]
    )
    listed = list(bd.risk_set(table).rules)
    found = [list(rule["risk"].values()) for rule in listed]
    assert found == pytest.approx(np.vectorize(certain)(risks))
    for rule in bd.admissible(table).rules:
        assert rule.get("actions") == listed[rule["number"] - 1].get("actions")
        assert rule["risk"] == pytest.approx(listed[rule["number"] - 1]["risk"])
    minimax = bd.minimax(table)
    prior = list(minimax.least_favorable_prior.values())
    assert u(minimax.value) == pytest.approx((risks @ prior).max())
    for rule in minimax.mixture:
        assert rule["risk"] == pytest.approx(listed[rule["number"] - 1]["risk"])


@pytest.mark.parametrize("seed", range(4))
def test_knowing_the_state_is_worth_the_best_policy_in_each(seed):
    table = random_table(seed, None, 0.2, True)
    known = [bd.solve(table | {"prior": prior}).value for prior in ([1, 0], [0, 1])]
    found = bd.solve(table)
    assert found.evpi == pytest.approx(np.dot(table["prior"], known) - found.value)
    regret = bd.minimax(table, regret=True)
    assert list(regret.regret.values()) == pytest.approx(
        np.subtract(known, [*regret.risk.values()])
    )


def test_a_sweep_of_the_discount_agrees_with_solving_each():
    table = random_table(1, None, "rate", True) | {"parameters": {"rate": 0.1}}
    rates = [0, 0.1, 0.5]
    each = [bd.solve(bd.load(table, {"rate": rate})).value for rate in rates]
    assert -fold(bd.load(table), {"rate": np.array(rates)}).loss == pytest.approx(each)


def test_what_is_given_is_discounted_in_its_order():
    table = random_table(1, None, 1, False, uses=2)
    table["payoff"] = [[8, 8], [0, 0]]
    e, f = table["experiments"].values()
    found = answer("solve", table, "--given", "f=dry", "--given", "e=wet")
    assert found["value"] == pytest.approx(paid(f, 1, 0) + paid(e, 0, 0) / 2 + 8 / 4)


def test_a_named_outcome_is_no_number():
    table = random_table(0, None, None, False)
    table["experiments"]["e"]["payoff"] = "if(x, 5, 0)"
    assert "the outcomes of 'e' are not numbers" in refusal("solve", table)
    table["experiments"]["e"]["payoff"] = {"wet": 5, "dry": 0}
    by_outcome = answer("solve", table)
    table["experiments"]["e"]["payoff"] = "5 * (x != dry)"
    assert answer("solve", table) == by_outcome


def test_lots_after_an_outcome_are_a_mixture_of_pure_rules():
    lots = [{"weight": 0.25, "action": "a"}, {"weight": "rest", "action": "b"}]
    rules = {
        "late": {"experiment": "e", "actions": {"wet": lots, "dry": "a"}},
        "early": [
            {"weight": weight, "experiment": "e", "actions": {"wet": action, "dry": "a"}}
            for weight, action in [(0.25, "a"), (0.75, "b")]
        ],
    }
    table = random_table(1, None, 0.2, True, uses=1) | {"rules": rules}
    late, early = answer("risk-set", table)["named_rules"]
    assert late["mixture"] == early["mixture"] == rules["early"]
    for scored in answer("solve", table)["rules"]:
        assert scored["risk"] == pytest.approx(late["risk"])


def test_a_minimax_mixture_can_be_pasted_as_a_rule():
    table = random_table(2, None, None, False, uses=2)
    found = answer("minimax", table)
    (own,) = answer("solve", table | {"rules": {"mine": found["mixture"]}})["rules"]
    assert own["risk"] == pytest.approx(found["risk"])


@pytest.mark.parametrize("utility", UTILITIES)
def test_one_discounted_policy_serves_an_uncertain_cost(utility):
    table = random_table(1, utility, 0.2, False)
    table["experiments"]["e"]["cost"] = "fee"
    table["parameters"] = {"fee": {"distribution": "uniform(0.999, 1.001)", "range": [0, 9]}}
    found = bd.solve(table)
    assert found.value == pytest.approx(found.base_case.value, rel=1e-4)
    base = [step.value for step in found.base_case.policy]
    assert [step.value for step in found.policy] == pytest.approx(base, rel=1e-4, abs=1e-3)
    assert "fee" in printed("sensitivity", table)
