"""The first sentence says what to do, and says nothing that the policy does not."""

import itertools
import re

import numpy as np
import pytest
from support import printed, sample

import bayesdec_cli as api
from bayesdec_cli.kinds.registry import document_of


def advice(problem, given=()):
    return document_of(api.solve(problem, given)).verdict().split(". Expected")[0]


def projects(gains, options=(0, 1), **more):
    nodes = {}
    for at, gain in enumerate(gains, 1):
        nodes[f"f{at}"] = {"decision": list(options)}
        nodes[f"v{at}"] = {"given": [f"f{at}"], "payoff": [0, gain]}
    return {"diagram": nodes, **more}


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("oil", "Run survey (cost 90); then if the result is present, drill; if absent, sell"),
        ("research-portfolio", "Fund projects c, f, h and k"),
        ("launch", "Test; then if result is good, launch; if poor, do not launch"),
        ("gas-field", "For field, develop"),
        ("screening", "Run blood (cost 5); then follow the policy below"),
        ("machine-replacement", "Choose run; then each time, run if wear <= 3, otherwise replace"),
    ],
)
def test_samples(name, sentence):
    assert advice(sample(name)) == sentence


def test_a_portfolio_is_one_list():
    title = "Which projects to fund"
    assert advice(projects([1, -1, 2, 3], title=title)) == "Fund projects 1, 3 and 4"
    assert advice(projects([-1, -1], title=title)) == "Do not fund projects 1 or 2"
    assert advice(projects([1, -1], ["no", "yes"])) == "Say yes to f1, but say no to f2"


def test_numbers_and_settings_are_not_taken_for_answers():
    assert advice(projects([-1])) == "Set f1 to 0"
    nodes = {"switch": {"decision": ["on", "off"]}, "v": {"given": ["switch"], "payoff": [0, 1]}}
    assert advice({"diagram": nodes}) == "For switch, choose off"


def test_two_choices_under_one_condition_are_left_to_the_table():
    second = {"decision": "second", "options": {"sell": {"payoff": 2}, "keep": {"payoff": 1}}}
    first = {"decision": "first", "options": {"drill": second, "wait": {"payoff": 0}}}
    outcomes = {"wet": {"p": 0.5, **first}, "dry": {"p": 0.5, "payoff": 0}}
    problem = {"tree": {"chance": "ground", "outcomes": outcomes}}
    assert advice(problem) == "Follow the policy below"


def test_what_is_given_comes_first():
    assert "Given survey = absent, choose sell." in printed(
        "solve", sample("oil"), "--given", "survey=absent"
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_reader_who_follows_the_sentence_takes_the_best_option(seed):
    payoffs = np.random.default_rng(seed).random((2, 2, 3))
    options, states = ["buy", "sell", "wait"], ["up", "down"]
    chance = {"chance": states, "p": [0.5, 0.5]}
    nodes = {"a": chance, "b": chance, "move": {"decision": options, "given": ["a", "b"]}}
    nodes["v"] = {"given": ["a", "b", "move"], "payoff": payoffs.tolist()}
    sentence = advice({"diagram": nodes}).lower()

    def read(seen):
        if ";" in sentence:
            name = sentence.split()[1]
            return re.search(rf"{seen[name]}, (\w+)", sentence)[1]
        for clause in re.split(r", (?!or if)", sentence):
            option, _, when = clause.removeprefix("otherwise ").partition(" if ")
            cases = [dict(re.findall(r"(\w) = (\w+)", one)) for one in when.split(", or if ")]
            if any(case.items() <= seen.items() for case in cases):
                return option
        return None

    for a, b in itertools.product(range(2), repeat=2):
        assert read({"a": states[a], "b": states[b]}) == options[payoffs[a, b].argmax()]


@pytest.mark.parametrize("command", ["sensitivity", "sensitivity --draws 50", "robust"])
def test_a_yes_or_a_no_is_named_by_its_decision_in_every_analysis(command):
    name, *options = command.split()
    assert "survey = yes" in printed(name, sample("prospect"), *options).split("\n\n")[1]
