"""Increments against a comparator, in `solve`, in sweeps and in draws; acceptability; the EVPI."""

import csv
import io
import pickle

import numpy as np
import pytest
from support import answer, printed, refusal

import bayesdec_cli as bayesdec


def strategies(options, **more):
    options = {name: {"cost": cost, "effect": effect} for name, (cost, effect) in options.items()}
    return {"willingness_to_pay": 100, "tree": {"decision": "d", "options": options}} | more


def table(command, problem, name, *options):
    return list(csv.DictReader(io.StringIO(printed(command, problem, *options, "--table", name))))


QUADRANTS = {"a": (50, 3), "b": (20, 2), "c": (10, 1.5), "d": (15, 4), "e": (30, 1), "f": (20, 2)}
DOUBTS = {
    "fee": {"value": 60, "range": [-20, 200], "distribution": "normal(60, 20)"},
    "gain": {"value": 0.5, "range": [-0.5, 1], "distribution": "normal(0.5, 0.4)"},
    "price": {"value": 100, "range": [50, 150]},
}
PAIR = strategies(
    {"new": ("10 + fee", "1 + gain"), "old": (10, 1)},
    parameters=DOUBTS,
    willingness_to_pay="price",
    unit={"cost": "GBP", "effect": "QALY"},
    population=500,
)


def test_each_quadrant_of_the_plane():
    found = answer("solve", strategies(QUADRANTS, comparator="B"))
    assert found["comparator"] == "b"
    assert {name: [*one.values()] for name, one in found["increments"].items()} == {
        "a": [30, 1, 30, 70, "more effective"],
        "c": [-10, -0.5, 20, -40, "less effective"],
        "d": [-5, 2, None, 205, "dominant"],
        "e": [10, -1, None, -110, "dominated"],
        "f": [0, 0, None, 0, "equal"],
    }
    assert answer("solve", strategies(QUADRANTS))["comparator"] == "c"


def test_a_difference_that_is_only_rounding_makes_no_ratio():
    found = answer("solve", strategies({"a": (1, 0.3), "b": (2, "0.1 + 0.2")}))["increments"]["b"]
    assert (found["effect"], found["icer"], found["status"]) == (0, None, "dominated")


def test_both_units_are_named():
    found = answer("solve", PAIR)
    assert (found["unit"], found["effect_unit"]) == ("GBP", "QALY")
    assert "100 GBP per QALY" in " ".join(printed("solve", PAIR).split())


def test_a_comparator_must_be_a_first_option_of_a_problem_with_effects():
    assert "unknown first option 'zz'" in refusal("solve", strategies(QUADRANTS, comparator="zz"))
    plain = {"comparator": "a", "tree": {"decision": "d", "options": {"a": {"cost": 1}}}}
    assert "<stdin>:1:13: error: 'comparator' is for increments" in refusal("solve", plain)


def test_a_diagram_gives_what_its_tree_does():
    diagram = {
        "d": {"decision": ["new", "old"]},
        "c": {"given": "d", "cost": {"new": "10 + fee", "old": 10}},
        "e": {"given": "d", "effect": {"new": "1 + gain", "old": 1}},
    }
    problem = {key: PAIR[key] for key in ("parameters", "willingness_to_pay")} | {
        "diagram": diagram
    }
    assert answer("solve", problem)["increments"] == answer("solve", PAIR)["increments"]


def test_the_averaged_icer_is_the_ratio_of_the_means():
    problem = strategies({"new": ("fee", "gain^2"), "old": (0, 0)}, parameters=DOUBTS)
    found = answer("solve", problem)
    one = found["increments"]["new"]
    assert abs(one["icer"] - 60 / 0.41) < 4 * one["icer_error"] < 1
    assert found["base_case"]["increments"]["new"]["icer"] == 240


def test_a_sweep_keeps_its_comparator_and_follows_the_willingness_to_pay():
    found = answer("sensitivity", PAIR)
    fee, price = found["parameters"]["fee"], found["parameters"]["price"]
    assert fee["low"]["increments"]["new"]["status"] == "dominant"
    assert (fee["icer_swing"], fee["net_benefit_swing"]) == ({"new": 400}, {"new": 220})
    assert [price[end]["increments"]["new"]["net_benefit"] for end in ("low", "high")] == [-35, 15]
    assert found["parameters"]["gain"]["icer_swing"] == {"new": None}
    text = printed("sensitivity", PAIR).partition("Tornado of the ICER: new against old")[2]
    assert text.splitlines()[2].split() == ["gain", "0.5", "-0.5", "to", "1", "dominated", "60"]
    rows = table("sensitivity", PAIR, "one-way", "--vary", "gain=0:1", "--points", 3)
    assert [row["increments.new.icer"] for row in rows] == ["", "120.0", "60.0"]
    both = answer("sensitivity", PAIR, "--vary", "fee=10:20", "--vary", "gain=1:2", "--points", 2)
    assert both["two_way"]["increments"]["new"]["icer"] == [[10, 5], [20, 10]]


@pytest.mark.parametrize("base", [(60, 0.5), (-10, 0.5), (-10, -0.2), (60, -0.2), (0, 0)])
def test_the_tornados_are_drawn_from_any_quadrant(base, tmp_path):
    result = bayesdec.sensitivity(bayesdec.load(PAIR, dict(zip(DOUBTS, base, strict=False))))
    bayesdec.plot(result, tmp_path / "a.svg", charts=["icer"])
    assert "Tornado of the ICER" in (tmp_path / "a.svg").read_text()


def test_draws_agree_with_their_own_table():
    options = ("--draws", 4000, "--wtp", "300,0,100")
    found, rows = (
        answer("sensitivity", PAIR, *options),
        table("sensitivity", PAIR, "draws", *options),
    )
    fee, gain = (np.array([float(row[name]) for row in rows]) for name in ("fee", "gain"))
    one, curve = found["increments"]["new"], found["acceptability"]
    assert one["icer"] == pytest.approx(fee.mean() / gain.mean())
    assert one["cost_interval"] == pytest.approx(np.quantile(fee, [0.025, 0.975]), rel=0.01)
    assert one["probability_cost_effective"] == pytest.approx(np.mean(100 * gain > fee))
    benefits = np.array(curve["willingness_to_pay"])[:, None] * gain - fee
    evpi = benefits.clip(0).mean(axis=1) - benefits.mean(axis=1).clip(0)
    assert curve["evpi"] == pytest.approx(evpi)
    assert curve["population_evpi"] == pytest.approx(500 * evpi)
    assert curve["decision"] == ["new", "old", "old"]
    assert curve["frontier"] == pytest.approx(np.mean((benefits > 0) == [[1], [0], [0]], axis=1))
    assert found["population_evpi"] == pytest.approx(500 * evpi[2])
    assert found["inputs"]["fee"]["mean"] == pytest.approx(fee.mean())
    assert found["inputs"]["price"]["distribution"] is None


def test_later_choices_follow_each_willingness_to_pay():
    later = {"treat": {"cost": "fee", "effect": "gain"}, "wait": {"cost": 0}}
    options = {"test": {"cost": 5, "decision": "then", "options": later}, "none": {"cost": 0}}
    problem = {"parameters": DOUBTS, "willingness_to_pay": "price"}
    problem["tree"] = {"decision": "first", "options": options}
    result = bayesdec.sensitivity(problem, draws=2000, wtp=[60, 400])
    for at, price in enumerate([60, 400]):
        there = bayesdec.sensitivity(bayesdec.load(problem, {"price": price}), draws=2000)
        assert result.acceptability.evpi[at] == pytest.approx(there.evpi)
        assert result.acceptability.decision[at] == there.decision
    assert bayesdec.render(pickle.loads(pickle.dumps(result))) == bayesdec.render(result)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("sensitivity", "--wtp 5", "--wtp needs --draws"),
        ("sensitivity", "--draws 9 --wtp -5", "0 or more"),
        ("sensitivity", "--draws 9 --wtp 20,000", "write 20000"),
        ("report", "--group fe", "did you mean 'fee'?"),
        ("report", "--group price", "has no distribution"),
    ],
)
def test_options_that_do_not_apply_are_refused(command, options, message):
    assert message in refusal(command, PAIR, *options.split())


def test_the_report_has_what_a_reviewer_reads():
    page = printed("report", PAIR, "--draws", 200, "--group", "fee,gain", "--wtp", "0,123,200")
    for text in (
        "Probabilistic sensitivity analysis",
        "Probabilistic ICER",
        "Tornado of the ICER",
        "Tornado of incremental net benefit",
        "Cost-effectiveness plane",
        "acceptability curves, with their frontier",
        "EVPI by willingness to pay",
        ">123<",
        ">fee,gain<",
        "normal(60, 20)",
    ):
        assert text in page
