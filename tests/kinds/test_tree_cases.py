"""Small trees on which decision tools are known to slip, and very large ones."""

import numpy as np
import pytest
import yaml
from support import answer, fold, printed, refusal, sample

from bayesdec_cli import api
from bayesdec_cli.policy.frontier import Plan, frontier_of


def chance(name, *outcomes, key="payoff"):
    branches = {
        f"o{at}": {"p": p, **(then if isinstance(then, dict) else {key: then})}
        for at, (p, then) in enumerate(outcomes)
    }
    return {"chance": name, "outcomes": branches}


def decision(name="d", **options):
    return {"decision": name, "options": options}


def solve(tree, *options, **keys):
    return answer("solve", {"tree": tree, **keys}, *options)


def test_rounding_stays_out_of_sums():
    die = chance("die", *[("1/6", face) for face in range(1, 7)])
    assert solve(die)["value"] == pytest.approx(3.5, abs=1e-14)


def test_early_costs_are_in_every_value():
    tree = {"cost": 30} | decision(bet=chance("coin", (0.5, 200), (0.5, 0)))
    found = solve(tree)
    assert (found["value"], found["options"], found["policy"][0]["value"]) == (70, {"bet": 70}, 70)


def test_utility_is_of_the_whole_path():
    tree = decision(go={"payoff": 9} | decision("e", on={"payoff": 16}))
    found = solve(tree, utility="sqrt(x)")
    assert (found["expected_utility"], found["value"]) == pytest.approx((5, 25))


@pytest.mark.parametrize(
    ("criterion", "best", "value"),
    [("mean", "A", 98.99), ("worst-case", "B", 0), ("best case", "A", 100)],
)
def test_criteria(criterion, best, value):
    tree = decision(A=chance("luck", (0.99, 100), (0.01, -1), (0, 500)), B={"payoff": 0})
    found = solve(tree, criterion=criterion)
    assert (found["decision"], found["value"]) == (best, pytest.approx(value))


def test_evidence_further_on_is_weighed_by_bayes_rule():
    def test(p, ill):
        return chance("result", (p, ill), ("rest", ill))

    tree = chance("disease", (0.01, test(0.9, 1)), ("rest", test(0.05, 0)))
    assert solve(tree, "--given", "result=o0")["value"] == pytest.approx(2 / 13)


def test_a_batch_says_how_likely_the_evidence_is():
    tree = chance("x", ("q", chance("y", ("q", 1), ("rest", 0))), ("rest", 0))
    problem = api.load({"parameters": {"q": 0.5}, "tree": tree})
    q = np.array([0.0, 0.2, 0.9])
    for given in [(("x", "o0"), ("y", "o0")), (("y", "o0"),)]:
        assert np.exp(fold(problem, {"q": q}, given).log_evidence) == pytest.approx(q**2)


def test_evidence_is_renormalised():
    assert solve(chance("coin", (0.5, 8), (0.5, 0)), "--given", "COIN=o0")["value"] == 8


def test_given_implies_the_only_way_there():
    found = answer("solve", sample("wildcatter-tree"), "--given", "structure=diffuse")
    assert (found["decision"], found["value"]) == ("walk away", -10)
    assert found["policy"][0]["given"] == {"plan": "test", "structure": "diffuse"}


def test_an_outcome_may_be_foreseen_and_a_later_choice_fixed():
    found = answer("solve", sample("party"), "--given", "weather=sun")
    assert found["options"] == pytest.approx({"outdoors": 100, "porch": 90, "indoors": 40})
    found = answer("solve", sample("wildcatter-tree"), "--given", "next=drill")
    assert found["value"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["coin=o2"], "coin = o2 is impossible"),
        (["coyn=o1"], "unknown decision or chance node 'coyn'"),
        (["coin=edge"], "unknown outcome 'edge'"),
        (["coin=o1", "d=a"], "'d' does not come up"),
    ],
)
def test_evidence_that_cannot_be(given, message):
    tree = chance("coin", (0.5, decision(a={"payoff": 1})), (0.5, 0), (0, 5))
    assert message in refusal("solve", {"tree": tree}, *[f"--given={one}" for one in given])


def test_ties_and_every_option_are_shown():
    found = solve(decision(a={"payoff": 7}, b={"payoff": "0.7 * 10"}, c={"payoff": 5}))
    assert (found["decision"], found["ties"]) == ("a", ["b"])
    assert found["options"] == {"a": 7, "b": 7, "c": 5}


def test_amounts_that_cancel_still_tie():
    found = solve(decision(a=chance("x", (0.1, -27), (0.9, 3.0000000000000004)), b={"payoff": 0}))
    assert {found["decision"], *found["ties"]} == {"a", "b"}


def test_tail_risk_whatever_the_shape():
    flat = chance("x", (0.02, -100), (0.08, 0), (0.9, 50))
    nested = chance("x", (0.1, chance("y", (0.2, -100), (0.8, 0))), (0.9, 50))
    assert [solve(tree)["spread"]["cvar"] for tree in (flat, nested)] == pytest.approx([-40, -40])


@pytest.mark.parametrize(("key", "sign"), [("payoff", 1), ("loss", -1), ("cost", -1)])
def test_information_has_no_sign_slip(key, sign):
    a = chance("state", (0.5, 10 * sign), (0.5, 0), key=key)
    b = chance("State", (0.5, 0), (0.5, 6 * sign), key=key)
    b["outcomes"] = dict(reversed(b["outcomes"].items()))
    found = solve(decision(a=a, b=b))
    assert found["evpi_of"] == {"state": 3}
    assert found["objective"] == ("maximize" if key == "payoff" else "minimize")


def test_knowing_more_is_not_worth_less():
    y = chance("Y", (0.5, 1), (0.5, -1))
    x = chance("X", (0.5, {"payoff": 2} | y), (0.5, {"payoff": -2} | y))
    assert solve(decision(bet=x, no={"payoff": 0}))["evpi_of"] == {"X": 1, "Y": 0.5}
    both = chance("XY", *[(0.25, total) for total in (3, 1, -1, -3)])
    assert solve(decision(bet=both, no={"payoff": 0}))["evpi_of"] == {"XY": 1}


def test_many_events_are_priced_on_request():
    tree = decision(**{f"a{n}": chance(f"x{n}", (0.5, 2), (0.5, -2)) for n in range(21)})
    assert solve(tree)["evpi_of"] == {}
    assert solve(tree, "--evpi", "X7")["evpi_of"] == {"x7": 1}


def test_sas_wildcatter_when_averse_to_risk():
    problem = yaml.load(sample("drilling-cost").read_text(), yaml.BaseLoader)
    found = answer("solve", problem | {"utility": {"risk_tolerance": 700000}})
    assert found["decision"] == "no"
    assert found["options"]["yes"] == pytest.approx(-13580.11, abs=0.01)


def test_sas_wildcatter_with_a_sounding():
    problem = yaml.load(sample("drilling-cost").read_text(), yaml.BaseLoader)
    well = problem["tree"]["options"]["yes"]["outcomes"]
    well["dry"]["p"], well["wet"]["p"], well["soaking"]["p"] = "dry", "wet", "rest"
    problem["subtrees"]["choose"] = problem["tree"]
    results = [(0.41, 0.3, 0.09), (0.35, 0.15, 0.12), (0.24, 0.05, 0.09)]
    sounding = chance(
        "sounding",
        *[(p, {"with": {"dry": d / p, "wet": w / p}, "then": "choose"}) for p, d, w in results],
    )
    assert answer("solve", problem | {"tree": {"cost": 60000} | sounding})[
        "value"
    ] == pytest.approx(120100)


def statuses(*points):
    plans = [Plan(*point).making([((), str(at))]) for at, point in enumerate(points)]
    return {int(s.strategy): (s.status, s.icer) for s in frontier_of(plans, 1.0).frontier}


def test_extended_dominance_is_checked_again_and_again():
    found = statuses((0, 0), (30, 1), (70, 2), (120, 3), (130, 10))
    assert found == {0: ("frontier", None), 4: ("frontier", 13)} | dict.fromkeys(
        [1, 2, 3], ("extended", None)
    )


def test_the_cheapest_may_be_the_best():
    found = statuses((10, 5), (12, 4), (15, 5))
    assert found == {0: ("frontier", None), 1: ("dominated", None), 2: ("dominated", None)}


def test_equal_and_collinear_strategies_stay_on_the_frontier():
    found = statuses((0, 0), (0.1, 0.3), (0.1, 0.3), (0.3, 0.9))
    assert {status for status, _ in found.values()} == {"frontier"}


def test_heemod_frontier():
    costs = [25000, 35000, 50000, 54651, 64266, 91744]
    found = statuses(*zip(costs, [10.2497, 11.1654, 11.3, 11.6588, 11.7, 12.1], strict=True))
    assert [at for at in found if found[at][0] == "extended"] == [2, 4]
    assert [found[at][1] for at in (1, 3, 5)] == pytest.approx([10920.61, 39827.73, 84072.98])


@pytest.mark.parametrize("order", [["old", "new"], ["new", "old"]])
def test_order_does_not_swap_labels(order):
    options = {"old": {"cost": 0, "effect": 0}, "new": {"cost": 5000, "effect": 1}}
    found = solve(decision(**{name: options[name] for name in order}), willingness_to_pay=25000)
    assert (found["decision"], found["value"]) == ("new", 20000)
    assert [(s["strategy"], s["icer"]) for s in found["frontier"]] == [("old", None), ("new", 5000)]


def test_a_strategy_is_named_by_all_its_choices():
    after = decision("then", treat={"cost": 9, "effect": 1}, wait={"cost": 0})
    tree = decision(test=chance("result", (0.5, after), (0.5, 0), key="cost"))
    text = printed("solve", {"tree": tree, "willingness_to_pay": 10}, "--table", "frontier")
    assert '"test; treat if o0",4.5,0.5,0.5,frontier,9.0' in text


def chain(depth, level, last, **keys):
    subtrees = {f"s{at}": level(at, {"then": f"s{at + 1}"}) for at in range(depth)}
    return api.load({"tree": {"then": "s0"}, "subtrees": subtrees | {f"s{depth}": last}, **keys})


def test_a_chain_5000_deep():
    def level(at, on):
        if at % 2:
            return chance(f"c{at}", (0.999, on | {"payoff": 1}), (0.001, 0))
        return decision(f"d{at}", stop={"payoff": 0}, go=on)

    found = api.solve(chain(5000, level, {"payoff": 0}))
    assert found.value == pytest.approx(999 * (1 - 0.999**2500))
    assert (len(found.profile), len(found.policy), found.policy_complete) == (2501, 100, False)


@pytest.mark.parametrize("keys", [{}, {"utility": "sqrt(x + 100)"}])
def test_a_lattice_with_countless_paths(keys):
    def level(at, on):
        return chance("toss", (0.5, on | {"payoff": 1}), (0.5, on | {"payoff": -1}))

    tree = chain(60, level, decision(take={"payoff": 1}, leave={"payoff": 0}), **keys)
    found = api.solve(tree)
    assert (found.spread.mean, found.spread.sd**2) == pytest.approx((1, 60))
    assert (len(found.profile), found.profile_exact, found.policy_complete) == (61, True, False)
    assert found.evpi_of == {"toss": None}
    with pytest.raises(api.ProblemError, match="too many rows of a policy"):
        api.solve(tree, rows=None)


def test_a_profile_of_countless_totals_is_binned_and_keeps_its_mean():
    def level(at, on):
        return chance(f"c{at}", (0.5, on | {"payoff": (at + 2) ** 0.5}), (0.5, on))

    found = api.solve(chain(40, level, {"payoff": 0}))
    assert not found.profile_exact
    assert found.spread.mean == pytest.approx(found.value)
    assert found.spread.sd**2 == pytest.approx(sum(range(2, 42)) / 4, rel=1e-4)


def test_an_american_put_on_a_recombining_lattice():
    def level(at, on):
        moves = [(0.5, on | {"with": {"price": f"price {sign} up"}}) for sign in "*/"]
        return decision(f"d{at}", exercise={"payoff": "100 - price"}, hold=chance(f"c{at}", *moves))

    parameters = {"price": 100, "up": 1.05}
    tree = chain(30, level, {"payoff": "max(100 - price, 0)"}, parameters=parameters)
    values = [max(100 - 100 * 1.05 ** (2 * ups - 30), 0) for ups in range(31)]
    for step in range(29, -1, -1):
        values = [
            max(100 - 100 * 1.05 ** (2 * ups - step), (values[ups] + values[ups + 1]) / 2)
            for ups in range(step + 1)
        ]
    assert api.solve(tree).value == pytest.approx(values[0])
    assert fold(tree, {"up": 1.05}).loss == pytest.approx([-values[0]])
