"""The keys of a cohort, each against a closed form, and what each refuses."""

import math

import numpy as np
import pytest
from support import answer, fold, printed, refusal

from bayesdec_cli import api


def life(alive=None, dead=None, parameters=None, **keys):
    states = {"alive": {"payoff": 1, "to": [0.9, 0.1]} | (alive or {}), "dead": dead}
    tree = {"markov": "life", "cycles": 10, "count": "start", "states": states} | keys
    return {"tree": tree} | ({"parameters": parameters} if parameters else {})


def curves(free="exp(-time)", alive="exp(-time / 2)", **keys):
    states = {
        "free": {"share": free, "payoff": 1},
        "worse": {"share": f"{alive} - {free}", "payoff": 0.5},
        "dead": {"share": "rest"},
    }
    for name in states:
        states[name] |= keys.pop(name + "_keys", {})
    return {"tree": {"markov": "m", "cycles": 8, "cycle_length": 0.5, "states": states} | keys}


def value(problem, *options):
    return answer("solve", problem, *options)["value"]


def test_cycle_length_scales_rates_amounts_and_the_discount_only():
    alive = {"to": {"dead": {"rate": 0.2, "payoff": 7}}, "on_entry": {"payoff": 3}}
    (trace,) = answer("solve", life(alive, cycle_length="1/4", discount=0.1))["cohorts"]
    kept = math.exp(-0.05)
    standing = sum((kept / 1.1**0.25) ** t for t in range(10))
    assert trace["payoff"] == pytest.approx(3 + standing * (0.25 + 7 * (1 - kept)))
    assert trace["years_in"]["alive"] == pytest.approx(sum(kept**t for t in range(10)) / 4)


def test_a_sweep_of_the_cycle_length():
    problem = life(
        {"payoff": "time", "to": "alive"}, None, {"h": 1}, cycle_length="h", cycles="2 / h"
    )
    found = fold(api.load(problem), {"h": np.array([1, 0.5, 0.25])})
    assert -found.loss == pytest.approx([1, 1.5, 1.75])


def test_the_names_of_a_file_hide_time_and_stay():
    problem = life({"payoff": "time * stay", "to": "alive"}, None, {"Time": 3})
    assert value(problem) == pytest.approx(3 * 55)
    problem["tree"] = {"with": {"stay": 2}, "then": problem["tree"]}
    assert value(problem) == pytest.approx(60)


def test_with_may_name_stay_and_time():
    tree = life({"payoff": "pay", "to": "alive"})["tree"]
    assert value({"tree": {"with": {"pay": "stay + time"}, "then": tree}}) == pytest.approx(100)


def test_a_weight_in_a_subtree_below_a_value_that_names_the_cycle():
    tree = life({"payoff": "pay", "to": "alive"}, count={"weight": "k"}, cycles="0.3 / 0.1")["tree"]
    top = {"with": {"pay": "cycle", "unused": 1}, "cost": "unused", "then": "life"}
    assert value({"tree": top, "subtrees": {"life": tree}}) == pytest.approx(2 + 6 + 12 - 1)


def test_a_tally_settles_though_no_one_dies_at_first():
    alive = {"payoff": 0, "tally": {"n": 1}, "to": ["rest", "cycle == 900"]}
    found = answer("solve", life(alive, cycles="endless"))
    assert found["breakdown"]["overall"]["tally"]["n"] == 900


def test_an_endless_cohort_and_its_undiscounted_twin():
    found = answer("solve", life(cycles="endless", discount=0.05))
    assert found["value"] == pytest.approx(1 / (1 - 0.9 / 1.05), rel=1e-12)
    assert found["breakdown"]["overall"]["undiscounted"]["payoff"]["other"] == pytest.approx(10)
    assert found["cohorts"][0]["time_in"] == {"alive": pytest.approx(10), "dead": None}


def test_a_perpetuity_has_no_undiscounted_total():
    problem = life(dead={"payoff": {"rent": 1}}, cycles="endless", discount=0.05)
    found = answer("solve", problem)
    assert found["value"] == pytest.approx(21)
    plain = found["breakdown"]["overall"]["undiscounted"]["payoff"]
    assert plain == {"rent": None, "other": pytest.approx(10)}
    assert "does not settle" in printed("solve", problem)


def test_an_endless_cohort_with_stay_with_inflow_and_with_a_late_amount():
    slow = life({"payoff": "stay", "to": [0.98, 0.02]}, cycles="endless")
    assert value(slow) == pytest.approx(2500, rel=1e-10)
    joined = life(cycles="endless", discount=0.05, start={"alive": 0}, inflow={"alive": 3})
    assert value(joined) == pytest.approx(3 / 0.05 / (1 - 0.9 / 1.05))
    late = life({"payoff": "cycle == 120"}, cycles="endless")
    assert value(late) == pytest.approx(0.9**119)


def test_shares_are_counted_as_a_cohort_is():
    t = np.arange(9) / 2
    paid = (np.exp(-t) + np.exp(-t / 2)) / 4
    assert value(curves()) == pytest.approx((paid[1:] + paid[:-1]).sum() / 2)
    assert value(curves(count={"weight": "k"})) == pytest.approx(paid @ np.arange(9))
    assert value(curves(cycles="endless", count="start")) == pytest.approx(
        (1 / (1 - math.exp(-0.5)) + 1 / (1 - math.exp(-0.25))) / 4
    )


def test_shares_tell_who_starts_and_who_dies():
    paid = curves(free_keys={"on_entry": {"payoff": 5}}, dead_keys={"on_entry": {"payoff": 100}})
    assert value(paid) - value(curves()) == pytest.approx(5 + 100 * (1 - math.exp(-2)))


def test_at_end_takes_no_weight_and_follows_a_fraction_of_a_cycle():
    problem = life({"payoff": 0, "at_end": {"payoff": 8}}, None, {"n": 2}, cycles="n", discount=0.5)
    assert -fold(api.load(problem), {"n": np.array([1, 1.5, 2])}).loss == pytest.approx(
        [4.8, 3.84, 2.88]
    )


def test_simpsons_rule_is_exact_for_a_cubic():
    weight = "if(k == 0 or k == 10, 1, if(mod(k, 2), 4, 2)) / 3"
    problem = life({"payoff": "time^3", "to": "alive"}, count={"weight": weight}, cycle_length=0.2)
    assert value(problem) == pytest.approx(2**4 / 4)


def test_an_event_by_a_rate_is_paid_each_time_and_enters_nothing():
    fall = {"rate": 2, "tally": {"falls": 1}, "to": {"alive": 0.9, "dead": 0.1}}
    found = answer("solve", life({"to": {"fall": fall}, "on_entry": {"cost": 5}}, cycles=3))
    parts = found["breakdown"]["overall"]
    assert parts["tally"]["falls"] == pytest.approx(10 * (1 - math.exp(-0.6)))
    assert parts["cost"]["other"] == 5


def test_a_rate_that_becomes_infinite_with_the_stay():
    alive = {"to": {"dead": {"rate": "probability_to_rate(min(stay / 3, 1))"}}}
    assert value(life(alive)) == pytest.approx(1 + 2 / 3 + 2 / 9)


def test_an_event_that_cannot_happen_needs_no_numbers():
    event = {"p": "0.5 * (cycle < 3)", "to": {"dead": "cycle / 2", "alive": "rest"}}
    assert value(life({"to": {"fall": event, "alive": "rest"}})) == pytest.approx(1.75 + 8 * 0.375)


def test_head_counts_and_inflow_which_pays_on_entry():
    problem = life(
        {"on_entry": {"cost": 2}}, start=[90, 10], inflow={"alive": "9 * cycle"}, cycles=2
    )
    (trace,) = answer("solve", problem)["cohorts"]
    assert (trace["payoff"], trace["cost"], trace["size"]) == pytest.approx((180, 234, 127))
    assert "Totals are for all 127" in printed("solve", problem)


def test_a_short_horizon_is_remarked_on():
    assert "35% of cohort 'life' still alive" in answer("solve", life())["remarks"][0]
    assert not answer("solve", life(cycles=50))["remarks"]
    assert not answer("solve", life({"at_end": {"payoff": 10}}))["remarks"]


def test_a_risk_profile_is_left_out_only_where_the_policy_meets_a_cohort():
    def problem(prize):
        gamble = {"won": {"p": 0.5, "payoff": prize}, "lost": {"p": 0.5}}
        lives = {"a": {"p": 0.5, **life()["tree"]}, "b": {"p": 0.5}}
        options = {
            "bet": {"chance": "c", "outcomes": gamble},
            "go": {"chance": "e", "outcomes": lives},
        }
        return {"tree": {"decision": "d", "options": options}}

    assert "Risk profile" in printed("solve", problem(100))
    assert "Risk profile" not in printed("solve", problem(1))


def test_the_diagram_of_the_states_names_events(tmp_path):
    fall = {"p": 0.2, "to": {"dead": 1}}
    problem = life({"to": {"fall": fall, "alive": "rest"}})
    printed("solve", problem, "--chart", "states", "--plot", tmp_path / "states.svg")
    assert "by fall" in (tmp_path / "states.svg").read_text()


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (
            curves(alive="exp(-time^2 / 2)"),
            "at time 2.5, after cycle 5: the curves cross after time 2",
        ),
        (curves(worse_keys={"on_entry": {"cost": 1}}), "do not tell how many enter 'worse'"),
        (curves(free_keys={"cost": "stay"}), "'stay' cannot depend on 'stay'"),
        (curves(start="free"), "placed by 'share' has no 'start'"),
        (life({"share": 1}), "state 'dead' lacks 'share'"),
        (life({"at_end": {"cost": 1}}, cycles="endless"), "no end at which to pay"),
        (life({"payoff": "1.2^cycle"}, cycles="endless"), "has not settled"),
        (
            life(dead={"cost": 1}, cycles="endless"),
            "the cost of this endless cohort has not settled",
        ),
        (life(cycle_length=0), "cycle_length must be above 0"),
        (life(cycle_length="cycle"), "cycle_length cannot change with the cycle"),
        (life(discount="stay / 100"), "only the numbers of a state can"),
        (life(start=[5, -1]), "negative head count"),
        (life(inflow={"alive": "3 - cycle"}), "in cycle 4, 'inflow' is negative"),
        (life({"to": ["rest", "stay / 3.5"]}), "is 1.142857 when stay = 4"),
        (life({"payoff": "1 / (stay - 3)"}), "when stay = 3"),
        (life({"to": {"fall": {"p": 1}}}), "an event needs a 'to' of its own"),
        (life({"to": {"fall": {"p": 1, "to": {"dead": {"rate": 1}}}}}), "an event takes no time"),
        (
            life({"to": {"fall": {"p": 1, "to": {"dead": 0.5}}}}),
            "event 'fall' in state 'alive' adds",
        ),
        (life(count={"weight": "1 / k"}), "'1 / k' is infinite"),
    ],
)
def test_refusals(problem, message):
    assert message in refusal("solve", problem)
