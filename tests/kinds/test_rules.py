"""Published games, the traps of degenerate tables, extreme numbers, and the limits."""

import csv
import io
import json
from math import comb

import numpy as np
import pytest
import yaml
from support import answer, printed, refusal, run, sample

import bayesdec_cli as bd
from bayesdec_cli.kinds.table.rules import admissibility, risk_set
from bayesdec_cli.kinds.table.rules import page as rule_list
from bayesdec_cli.kinds.table.rules.space import RuleSpace, convex_hull
from bayesdec_cli.show.text import long_table


def game(rows, key="loss"):
    states = [f"s{at}" for at in range(len(next(iter(rows.values()))))]
    return {"states": states, "actions": list(rows), key: rows}


def tosses(thetas, count, loss):
    return {
        "states": {f"s{at}": {"theta": float(theta)} for at, theta in enumerate(thetas)},
        "actions": list(loss),
        "loss": loss,
        "experiments": {"heads": {"required": True, "likelihood": f"binomial({count}, theta)"}},
    }


def repeated(times):
    rows = {"s0": {"up": 0.6, "down": 0.4}, "s1": {"up": 0.4, "down": 0.6}}
    test = {"cost": 1, "max_repeats": times, "likelihood": rows}
    return game({"a": [0, 100], "b": [100, 0]}) | {
        "max_experiments": times,
        "experiments": {"test": test},
    }


def oil(**changes):
    problem = yaml.safe_load(sample("oil").read_text(encoding="utf-8"))
    del problem["expect"]
    return problem | changes


def weights(found):
    return {part["action"]: part["weight"] for part in found["mixture"]}


TWO_CALLS = {"low": "theta > 0.5", "high": "theta <= 0.5"}


def test_oil_dominators_are_pericchis():
    rules = answer("risk-set", sample("oil"))["rules"]
    assert [rule.get("dominated_by") for rule in rules[2:]] == [
        [{"weight": 1, "action": "drill"}],
        None,
        [{"weight": 1, "experiment": "survey", "actions": {"present": "drill", "absent": "sell"}}],
        [{"weight": 1, "action": "sell"}],
    ]


def test_lockharts_transport():
    problem = game({"car": [3, 5], "bike": [8, 0], "transit": [5, 2], "home": [25, 25]})
    mixed, one = answer("minimax", problem), answer("minimax", problem, "--pure")
    assert mixed["value"] == pytest.approx(3.8)
    assert weights(mixed) == pytest.approx({"car": 0.6, "transit": 0.4})
    assert mixed["least_favorable_prior"] == pytest.approx({"s0": 0.6, "s1": 0.4})
    assert (one["value"], weights(one), one["ties"]) == (5, {"car": 1}, [{"action": "transit"}])
    assert [r["action"] for r in answer("admissible", problem)["rules"]] == [
        "car",
        "bike",
        "transit",
    ]


def test_only_a_mixture_dominates_and_equal_rules_and_faces_count():
    problem = game({"a": [0, 10], "twin": [0, 10], "b": [10, 0], "face": [3, 7], "bent": [6, 6]})
    rules = answer("risk-set", problem)["rules"]
    assert [rule["admissible"] for rule in rules] == [True, True, True, True, False]
    assert len(rules[4]["dominated_by"]) == 2
    assert rules[3]["prior"] == pytest.approx({"s0": 0.5, "s1": 0.5})
    assert "This rule is not admissible" in printed("minimax", problem, "--pure")


@pytest.mark.parametrize("options", [(), ("--pure",)])
def test_minimax_is_not_a_dominated_solution(options):
    problem = game({"poor": [5, 5, 4], "fair": [5, 2, 4], "good": [5, 1, 3]})
    assert weights(answer("minimax", problem, *options)) == {"good": 1}


def test_rock_twice():
    rows = {"rock": [0, 1, -1], "stone": [0, 1, -1], "paper": [-1, 0, 1], "scissors": [1, -1, 0]}
    found = answer("minimax", game(rows))
    shares = weights(found)
    assert found["value"] == pytest.approx(0, abs=1e-12)
    assert shares.get("rock", 0) + shares.get("stone", 0) == pytest.approx(1 / 3)


def test_long_decimals():
    found = answer("minimax", game({"a": [3, 0], "b": [0, 0.9999999]}, "payoff"))
    assert found["value"] == pytest.approx(3 * 0.9999999 / 3.9999999, rel=1e-12)


@pytest.mark.parametrize("huge", [1e6, 1e9, 1e12, 1e15])
def test_one_huge_amount_blurs_nothing(huge):
    for extreme in ([huge, -1, 0], [5, 5, -huge]):
        found = answer("minimax", game({"a": [3, 0, 0], "b": [0, 1, 0], "c": extreme}))
        assert found["value"] == pytest.approx(0.75)


def test_far_tails_leave_only_monotone_rules():
    assert bd.admissible(bd.load(tosses([0.3, 0.6], 300, TWO_CALLS))).count == 302
    calls = {str(theta): f"abs(theta - {theta})" for theta in (0.2, 0.5, 0.8)}
    assert bd.admissible(bd.load(tosses([0.2, 0.5, 0.8], 60, calls))).count == comb(63, 2)
    many = tosses(np.linspace(0.01, 0.2, 40), 20, {"accept": "theta - 0.1003", "reject": "0"})
    assert bd.admissible(bd.load(many)).count == 22


def test_both_kinds_of_region_agree_on_adaptive_rules(monkeypatch):
    problem = bd.load(sample("screening"))
    by_corners = [(r.get("action"), r.get("actions")) for r in bd.admissible(problem).rules]
    monkeypatch.setattr(admissibility, "_MOST_STATES", 0)
    assert [(r.get("action"), r.get("actions")) for r in bd.admissible(problem).rules] == by_corners
    best = min(rule["bayes_risk"] for rule in bd.admissible(problem).rules)
    assert best == pytest.approx(bd.solve(problem).value)


def test_own_rules_are_scored_even_beyond_the_limit():
    backwards = {"experiment": "survey", "actions": {"present": "sell", "absent": "drill"}}
    problem = oil(rules={"contrary": backwards, "timid": "sell"})
    assert [r.get("name") for r in answer("risk-set", problem)["rules"]] == (
        [None, "timid", None, None, "contrary", None]
    )
    contrary, timid = answer("risk-set", problem, "--limit", "1")["named_rules"]
    assert contrary["risk"] == pytest.approx({"oil": -910, "dry": 1340})
    assert (contrary["admissible"], timid["admissible"]) == (False, True)
    assert "Your rules" in printed("risk-set", problem)


def test_an_own_mixture_may_put_off_a_required_experiment():
    problem = in_any_order(2, 2)
    problem["experiments"]["t0"]["required"] = True
    first = {"experiment": "t0", "actions": {"x": "ship", "y": "scrap"}}
    late = {"experiment": "t1", "actions": {"x": first, "y": first}}
    problem["rules"] = {"mixed": [first | {"weight": 0.5}, late | {"weight": 0.5}], "first": first}
    mixed, plain = answer("risk-set", problem)["named_rules"]
    extra = problem["experiments"]["t1"]["cost"] / 2
    assert mixed["risk"] == pytest.approx({s: risk + extra for s, risk in plain["risk"].items()})
    assert not mixed["admissible"]


@pytest.mark.parametrize("command", ["risk-set", "admissible"])
@pytest.mark.parametrize("limit", [0, 2])
def test_limit_lists_the_first(command, limit):
    whole, cut = (answer(command, sample("oil"), *o) for o in ((), ("--limit", limit)))
    assert (cut["count"], cut["complete"]) == (whole["count"], False)
    assert cut["rules"] == whole["rules"][:limit]
    assert f"after the first {limit}" in printed(command, sample("oil"), "--limit", limit)
    assert printed(command, sample("oil"), "--limit", limit, "--format", "csv").count("\n") == (
        limit + 1
    )


def test_too_large_is_refused_with_its_size():
    message = refusal("risk-set", sample("screening"))
    assert "screening.yaml:1:1: error: too many rules to list: 11,765,280,396" in message
    assert "'admissible'" in message
    assert "rules to list: about 1e1618" in refusal("risk-set", repeated(12))
    three_ways = repeated(60)
    rows = {"s0": {"up": 0.5, "level": 0.2, "down": 0.3}, "s1": [0.3, 0.2, 0.5]}
    three_ways["experiments"]["test"]["likelihood"] = rows
    message = refusal("minimax", three_ways)
    assert "too many branches in the rules of a mixture" in message
    assert "the minimax value is" in message


def test_a_search_that_stops_short_states_how_far_off_it_may_be():
    found = bd.minimax(bd.load(game({"car": [3, 5], "transit": [5, 2]})), pure=True)
    found.proven = False
    assert "better by more than 1.2." in " ".join(bd.render(found, "text").split())


def test_a_limit_samples_where_admissible_rules_are_countless():
    result = run("admissible", in_any_order(30, 3), "--limit", "3", "--format", "json")
    found = json.loads(result.stdout)
    assert (found["count"], len(found["rules"])) == (None, 3)
    assert "these are a sample" in result.stderr


def test_hopeless_growth_is_refused_early():
    calls = {str(theta): f"abs(theta - {theta})" for theta in (0.4, 0.5, 0.6)}
    message = refusal("admissible", tosses([0.4, 0.5, 0.6], 700, calls))
    assert "too many admissible rules" in message
    assert f"the limit is {100_000_000 // (701 + 3):,}" in message


def in_any_order(count, uses):
    numbers = np.random.default_rng(1).uniform([0.2, 0.55, 0.2], [2, 0.8, 0.45], (count, 3))
    tests = {
        f"t{at}": {"cost": cost, "outcomes": ["x", "y"], "likelihood": [[p, 1 - p], [q, 1 - q]]}
        for at, (cost, p, q) in enumerate(numbers.round(3).tolist())
    }
    return {
        "states": ["sound", "faulty"],
        "actions": ["ship", "scrap"],
        "loss": [[0, 100], [100, 0]],
        "max_experiments": uses,
        "experiments": tests,
    }


def test_results_that_share_a_search_keep_their_own_priors():
    rules = bd.admissible(bd.load(in_any_order(5, 5))).rules
    assert len(rules) == 72
    least = [prior @ rules.space.least_risk(prior) for prior in rules.priors]
    assert (rules.priors * rules.risks).sum(axis=1) == pytest.approx(least)


@pytest.mark.parametrize(("count", "uses", "options"), [(30, 3, ()), (11, 11, ("--limit", "1000"))])
def test_many_tests_in_any_order_are_refused_early(count, uses, options):
    assert "too many comparisons" in refusal("admissible", in_any_order(count, uses), *options)


def test_a_free_experiment_keeps_the_rules_of_its_tails():
    problem = tosses([0.3, 0.6], 100, TWO_CALLS)
    problem["experiments"]["heads"]["required"] = False
    assert bd.admissible(bd.load(problem)).count == 102 + 2
    problem["experiments"]["few"] = {"likelihood": "binomial(90, theta)"}
    assert "give 'heads' a cost" in refusal("admissible", problem)


def test_many_states_reach_priors_of_any_ratio():
    calls = {str(theta): f"abs(theta - {theta})" for theta in (0.2, 0.52, 0.8)}
    found = bd.admissible(bd.load(tosses(np.linspace(0.05, 0.95, 7), 40, calls)))
    assert found.count == comb(43, 2)
    assert found.rules.priors.min() < 1e-20


def test_an_experiment_that_pays_keeps_its_equal_rules():
    test = {"cost": -0.5, "outcomes": ["x", "y"], "likelihood": [[0, 1], ["1/3", "2/3"]]}
    problem = game({"a": [3, 0], "twin": [3, 0]}) | {"experiments": {"e": test}}
    for options in ((), ("--limit", "5")):
        rules = answer("risk-set", problem, *options)["rules"]
        assert [rule["admissible"] for rule in rules[:5]] == [False, False, True, True, True]


def test_outcomes_whose_chances_underflow_are_still_possible():
    problem = tosses([0.01, 0.05], 300, {"accept": "theta > 0.03", "reject": "theta < 0.03"})
    assert answer("risk-set", problem, "--limit", "0")["count"] == 2**301
    assert bd.admissible(bd.load(problem)).count == 302
    assert all(len(rule["actions"]) == 301 for rule in answer("minimax", problem)["mixture"])
    seen = answer("solve", problem | {"prior": [0.5, 0.5]}, "--given", "heads=300")
    assert seen["policy"][0]["posterior"]["s0"] == pytest.approx(0.2**300, rel=1e-9, abs=0)


def test_likelihood_ratios_that_underflow_are_refused():
    assert "no prior can be written" in refusal("admissible", tosses([0.01, 0.99], 200, TWO_CALLS))


def test_an_own_rule_far_above_the_least_loss_is_admissible_as_its_twin_is():
    rows = {"s0": {"x": "1/3", "y": "2/3"}, "s1": {"x": "6/7", "y": "1/7"}}
    problem = game({"a": [1e6, 3e6], "b": [1e6 + 1, 3e6 - 1]}) | {
        "experiments": {"e": {"cost": 0.1, "required": True, "likelihood": rows}},
        "rules": {"mine": {"experiment": "e", "actions": {"x": "b", "y": "a"}}},
    }
    assert answer("risk-set", problem)["named_rules"][0]["admissible"]


def test_minimax_beside_a_prize_a_million_times_the_stakes():
    rows = {"s0": ["4/15", "2/15", "3/5", 0], "s1": ["1/54", "1/108", "25/27", "5/108"]}
    test = {"cost": 1e8, "outcomes": list("wxyz"), "likelihood": rows}
    problem = game({"a": [-2e9, 1e15], "b": [0, -1e9]}, "payoff") | {"experiments": {"e": test}}
    # By an exact simplex method over all 18 rules.
    assert answer("minimax", problem)["value"] == pytest.approx(-1337.1398695903486)


@pytest.mark.parametrize("count", [30, 200])
def test_minimax_among_many_states_whose_value_is_zero(count):
    problem = tosses(np.linspace(0.01, 0.99, 101), count, {"go": "theta - 0.403", "stay": "0"})
    found = answer("minimax", problem)
    assert (found["value"], len(found["mixture"])) == (pytest.approx(0, abs=1e-12), 1)


def test_dominators_of_rules_that_differ_in_their_tails_do_dominate():
    problem = tosses([0.02, 0.5, 0.98], 5, {str(t): f"(theta - {t})^2" for t in (0.1, 0.5, 0.9)})
    rules = answer("risk-set", problem)["rules"]
    risks = {str(rule["actions"]): np.array([*rule["risk"].values()]) for rule in rules}
    for rule in filter(lambda rule: not rule["admissible"], rules):
        mixed = sum(part["weight"] * risks[str(part["actions"])] for part in rule["dominated_by"])
        gain = 1 - mixed / risks[str(rule["actions"])]
        assert gain.min() > -1e-12
        assert gain.max() > 1e-10


def test_too_many_dominators_are_refused_but_the_list_is_not(monkeypatch):
    monkeypatch.setattr(risk_set, "SEARCH", risk_set.SEARCH._replace(most=100))
    assert "say only whether" in refusal("risk-set", sample("homework"), "--format", "json")
    assert printed("risk-set", sample("homework"), "--format", "csv").count("true") == 28


def test_amounts_that_would_overflow_are_refused():
    assert "beyond 1e290" in refusal("minimax", game({"a": [1e308, -1e308], "b": [0, 0]}))


def test_totals_far_beyond_the_risk_tolerance_are_refused():
    message = refusal("minimax", oil(utility={"risk_tolerance": 10}))
    assert "the totals span 709 risk tolerances" in message


def test_a_textbook_risk_set_fits_80_columns():
    assert max(map(len, printed("risk-set", sample("homework")).splitlines())) <= 80


def test_long_lists_say_the_same_in_every_format(monkeypatch):
    monkeypatch.setattr(rule_list, "_SHORT_LIST", 300)
    problem = sample("homework")
    rules = answer("risk-set", problem)["rules"]
    rows = list(csv.DictReader(io.StringIO(printed("risk-set", problem, "--format", "csv"))))
    lines = [
        line.split() for line in printed("risk-set", problem).splitlines() if " heads " in line
    ]
    for rule, row, line in zip(rules, rows, lines, strict=True):
        assert {key: row[f"heads={key}"] for key in rule["actions"]} == rule["actions"]
        assert [float(row[f"risk.{state}"]) for state in rule["risk"]] == [*rule["risk"].values()]
        assert [*map(float, line[1:4])] == pytest.approx([*rule["risk"].values()], abs=6e-6)
        assert (row["admissible"] == "true") == (line[4] == "yes") == rule["admissible"]
    shares = {}
    for row in csv.DictReader(io.StringIO(printed("risk-set", problem, "--table", "dominated_by"))):
        assert rules[int(row["by"]) - 1]["admissible"]
        shares.setdefault(int(row["rule"]), []).append(float(row["weight"]))
    assert shares == {
        number: [part["weight"] for part in rule["dominated_by"]]
        for number, rule in enumerate(rules, 1)
        if not rule["admissible"]
    }


@pytest.mark.parametrize(
    ("largest", "form"), [(5e5, ",.0f"), (2e3, ",.2f"), (9e9, ",.0f"), (3, ".5f")]
)
def test_columns_of_numbers_read_as_python_writes_them(largest, form):
    values = largest * np.array([1, -1, 0, 0.3001, -0.0301, 0.00101, -0.00101, -0.2503])
    text = "".join(long_table(["x"], [[values]], [largest]))
    assert text.split()[1:] == [format(value, form) for value in values]


def test_rules_in_words():
    assert "heads: say low if 0 to 3; say even if 4 or 5" in printed(
        "admissible", sample("homework")
    )
    text = " ".join(printed("minimax", sample("oil")).split())
    assert "89.47% for 'sell' and 10.53% for 'survey: drill if present; sell if absent'" in text


def test_the_hull_of_the_oil_risk_set():
    space = RuleSpace(bd.load(sample("oil")))
    arcs = [space.amounts(arc).round(6).tolist() for arc in convex_hull(space)]
    assert arcs[0] == [[-5000, 2000], [-3910, 340], [0, -500]]
    assert len({tuple(point) for arc in arcs for point in arc}) == 6


@pytest.mark.parametrize(
    ("command", "problem", "words"),
    [
        ("risk-set", oil(rules={"$x$": "sell"}), ["Bayes line", "$x$", "least favourable"]),
        ("minimax", sample("homework"), ["rule of the mixture", "one state"]),
    ],
)
def test_plots(command, problem, words, tmp_path):
    printed(command, problem, "--plot", tmp_path / "rules.svg")
    picture = (tmp_path / "rules.svg").read_text(encoding="utf-8")
    assert all(word in picture for word in words)
