"""Merging a policy over states into rules loses nothing."""

from itertools import product

import numpy as np
import pytest

from bayesdec_cli.policy.rules import RuleSet, StatePolicy


def rule_set(options, state, choice, **more):
    ones = np.ones(len(choice))
    state = {name: np.array(column, dtype=float) for name, column in state.items()}
    return RuleSet(StatePolicy("act", options, state, np.array(choice), ones, ones, **more))


def brief(rules):
    return [(rule.given, rule.ranges, rule.choose) for rule in rules.rules()]


def test_periods_merge_into_ranges_and_an_idle_variable_goes():
    period, rank, sky = np.array([*product(range(1, 11), (0, 1), (0, 1))]).T
    labels = {"rank": ["best", "worse"], "sky": ["sun", "rain"]}
    state = {"period": period, "rank": rank, "sky": sky}
    choice = ((period > 3) & (rank == 0)) * 1
    rules = rule_set(["pass", "hire"], state, choice, labels=labels, clock="period")
    assert brief(rules) == [
        ({"rank": "best"}, {"period": [1, 3]}, "pass"),
        ({"rank": "best"}, {"period": [4, 10]}, "hire"),
        ({"rank": "worse"}, {"period": [1, 10]}, "pass"),
    ]
    assert rules.frequencies()["hire"].times == 14


def test_an_order_up_to_level():
    stock = np.arange(50)
    rules = rule_set([*map(str, range(51))], {"stock": stock}, np.where(stock < 5, 34 - stock, 0))
    assert brief(rules) == [({}, {"stock": [None, 4]}, "up to 34"), ({}, {"stock": [5, None]}, "0")]


@pytest.mark.parametrize("seed", range(30))
def test_exactly_one_rule_holds_in_each_state(seed):
    random = np.random.default_rng(seed)
    grid = np.array([*product(range(4), range(3), range(5), range(2))])
    grid = random.permutation(grid)[: random.integers(1, len(grid))]
    scores = grid @ (random.normal(size=4) * random.integers(2, size=4))
    choice = np.digitize(scores + random.normal(size=len(grid)) * (seed % 2), [0, 1])
    state = dict(zip("tabc", grid.T, strict=True))
    rules = [*rule_set("xyz", state, choice, labels={"c": "01"}, clock="t").rules()]
    assert sum(rule.times for rule in rules) == len(grid)
    for row, chosen in zip(grid, choice, strict=True):
        at = dict(zip("tabc", row, strict=True))
        assert ["xyz"[chosen]] == [
            rule.choose
            for rule in rules
            if all(str(at[name]) == seen for name, seen in rule.given.items())
            and all(
                (low is None or low <= at[name]) and (high is None or at[name] <= high)
                for name, (low, high) in (rule.ranges or {}).items()
            )
        ]
