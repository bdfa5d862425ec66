"""Trees whose subtrees recur, against plain recursion, the same trees written out, and theory."""

import math
import random
from functools import cache
from itertools import product

import numpy as np
import pytest
from support import answer, fold, printed, refusal, sample

from bayesdec_cli import api

ATTITUDES = {
    "neutral": {},
    "exponential": {"utility": {"risk_tolerance": 15}},
    "root": {"utility": "sqrt(x + 300)"},
    "worst": {"criterion": "worst-case"},
}
MOVES = ["min(x + 1, 3)", "max(x - 1, 0)", "0", "x"]


def random_tree(seed, steps=None, written_out=False, **more):
    """Two subtrees that lead to each other, for so many steps or for ever."""
    rng = random.Random(seed)

    def onward():
        settings = {"x": rng.choice(MOVES)} | (
            {"t": f"t + {rng.choice([1, 1, 2])}"} if steps else {}
        )
        return {
            "with": settings,
            "then": rng.choice("ab"),
            "payoff": f"{rng.uniform(-2, 3)} * x + g",
        }

    def option(at):
        found = {
            "cost": {"fee": rng.uniform(0, 3)},
            "discount": rng.choice([0.1, "r", "r + x / 9"]),
        }
        conditions = [f"t < {steps}"] * bool(steps) + [f"x < cap + {at}"] * (rng.random() < 0.5)
        if conditions:
            found["when"] = " and ".join(conditions)
        outcomes = {"up": {"p": rng.choice([0.3, "q", "q / (1 + x)"]), **onward()}}
        return found | {
            "chance": "move",
            "outcomes": outcomes | {"down": {"p": "rest", **onward()}},
        }

    def subtree(name):
        options = {
            "go": option(0),
            "try": option(1),
            "stop": {"payoff": f"{rng.uniform(0, 4)} * x"},
        }
        return {"decision": f"at {name}", "options": options}

    def renamed(part, level):
        if not isinstance(part, dict):
            return part
        found = {key: renamed(value, level) for key, value in part.items()}
        if "then" in found:
            found["then"] += str(level + 1)
        if "options" in found and level == steps:
            found["options"] = {"stop": found["options"]["stop"]}
        return found

    subtrees = {name: subtree(name) for name in "ab"}
    tree = {"with": {"x": 1} | ({"t": 0} if steps else {}), "then": "a"}
    if written_out:
        subtrees = {
            f"{n}{at}": renamed(one, at) for n, one in subtrees.items() for at in range(steps + 1)
        }
        tree = renamed(tree, -1)
    parameters = {"g": 1.5, "r": 0.2, "q": 0.6, "cap": 2} | more.pop("parameters", {})
    return {"parameters": parameters, "subtrees": subtrees, "tree": tree, **more}


def by_iteration(problem, sweeps, **fixed):
    """The value by Bellman's equation, so many decisions deep."""

    def number(text, **state):
        return eval(str(text), {}, problem["parameters"] | fixed | state)

    @cache
    def value(name, x, t, left):
        options = problem["subtrees"][name]["options"].values()
        return max(
            worth(one, x, t, left) for one in options if number(one.get("when", 1), x=x, t=t)
        )

    def worth(option, x, t, left):
        if "chance" not in option or not left:
            return number(option.get("payoff", -1e9), x=x)
        up, total = number(option["outcomes"]["up"]["p"], x=x), 0
        for p, outcome in zip([up, 1 - up], option["outcomes"].values(), strict=True):
            new = {"t": t} | {n: number(text, x=x, t=t) for n, text in outcome["with"].items()}
            total += p * (
                number(outcome["payoff"], **new) + value(outcome["then"], **new, left=left - 1)
            )
        return total / (1 + number(option["discount"], x=x)) - option["cost"]["fee"]

    for left in range(sweeps):
        for name, x in product("ab", range(4)):
            value(name, x=x, t=0, left=left)
    return value("a", 1, 0, sweeps)


def flat(nested, path=()):
    if not isinstance(nested, dict):
        return {path: nested}
    return {k: v for key, inner in nested.items() for k, v in flat(inner, (*path, key)).items()}


@pytest.mark.parametrize(("seed", "attitude"), [*enumerate([*ATTITUDES] * 4)])
def test_a_recurring_tree_equals_the_same_written_out(seed, attitude):
    problems = [random_tree(seed, 4, out, **ATTITUDES[attitude]) for out in (False, True)]
    for given in ([], [("at a", "try"), ("move", "up")]):
        short, long = (api.as_dict(api.solve(api.load(one), given=given)) for one in problems)
        for key in ("value", "options", "breakdown"):
            assert flat(short[key]) == pytest.approx(flat(long[key]), abs=1e-9)
        assert flat(short["spread"]) == pytest.approx(flat(long["spread"]), abs=1e-9)
        assert short["profile_exact"]
    if attitude == "neutral":
        assert api.solve(api.load(problems[0])).value == pytest.approx(by_iteration(problems[0], 5))


@pytest.mark.parametrize("seed", range(6))
def test_an_endless_tree_solves_bellmans_equation(seed):
    problem = random_tree(seed)
    assert api.solve(api.load(problem)).value == pytest.approx(by_iteration(problem, 200), abs=1e-6)


@pytest.mark.parametrize(("seed", "steps"), [*product(range(4), (3, None))])
def test_each_case_of_a_batch_is_its_own_solution(seed, steps):
    """The cases open other options, and so reach states that the base case does not."""
    problem = random_tree(seed, steps)
    batch = {"cap": [2, 0, 5, 1.5, 3], "q": [0.6, 0, 1, 0.2, 0.5], "r": [0.2, 0.1, 0.3, 0.5, 0.1]}
    batch = {name: np.array(values, dtype=float) for name, values in batch.items()}
    each = [
        api.solve(api.load(problem, set={n: x[at] for n, x in batch.items()})).value
        for at in range(5)
    ]
    assert -fold(api.load(problem), batch).loss == pytest.approx(each)
    if steps:
        assert -fold(api.load(random_tree(seed, steps, True)), batch).loss == pytest.approx(each)


@pytest.mark.parametrize("steps", [3, None])
def test_uncertain_amounts_are_averaged_exactly(steps):
    problem = random_tree(1, steps, parameters={"g": {"value": 0, "distribution": "normal(4, 2)"}})
    found = answer("solve", problem)
    assert found["value"] == pytest.approx(
        by_iteration(problem, 200, g=4), abs=4 * found["value_error"] + 1e-6
    )
    assert not found["averaging"]["remarks"]


def bandit(written_out):
    def play(left):
        then = f"play{left - 1}" if written_out else "play"
        outcomes = {
            "win": {"p": "rate", "payoff": 1, "with": {"wins": "wins + 1"}, "then": then},
            "lose": {"p": "rest", "then": then},
        }
        go = {
            "when": "left > 0",
            "with": {"left": "left - 1"},
            "chance": "pull",
            "outcomes": outcomes,
        }
        options = {"stop": {"payoff": "0.55 * left + 0 * wins"}} | ({"go": go} if left else {})
        return {"decision": "arm", "options": options}

    return {
        "parameters": {"rate": {"distribution": "beta(1, 1)"}},
        "subtrees": {f"play{n}": play(n) for n in range(6)} if written_out else {"play": play(1)},
        "tree": {"with": {"left": 5, "wins": 0}, "then": "play5" if written_out else "play"},
    }


def test_one_policy_learns_an_uncertain_probability_from_its_state():
    @cache
    def value(wins, losses):
        left, p = 5 - wins - losses, (wins + 1) / (wins + losses + 2)
        return left and max(
            0.55 * left, p + p * value(wins + 1, losses) + (1 - p) * value(wins, losses + 1)
        )

    for written_out in (False, True):
        found = answer("solve", bandit(written_out))
        assert found["value"] == pytest.approx(value(0, 0), rel=1e-3)
        assert not found["averaging"]["remarks"]


def test_the_put_has_an_exercise_price_at_each_step():
    found = answer("solve", sample("american-put"), "--set", "steps=5")
    # Hull's five-step tree: 4.49, with early exercise after three falls.
    assert found["value"] == pytest.approx(4.49, abs=0.005)
    early = [row["ranges"] for row in found["policy"] if row["choose"] == "exercise"]
    assert early[0] == {"step": [3, 3], "price": [None, pytest.approx(35.36, abs=0.005)]}
    assert found["frequencies"]["holder"]["exercise"]["times"] == pytest.approx(1)


def test_a_sweep_may_change_the_number_of_steps():
    found = answer("sensitivity", sample("american-put"), "--vary", "steps=2:8", "--set", "steps=4")
    for row in found["one_way"]["rows"][::5]:
        alone = api.solve(api.load(sample("american-put"), set={"steps": row["at"]}))
        assert row["value"] == pytest.approx(alone.value)


DICE = """
subtrees:
  turn:
    decision: player
    options:
      stop: {payoff: 10}
      roll:
        payoff: 4
        chance: die
        outcomes: {low: {p: 1/3}, high: {p: rest, then: turn}}
tree: {then: turn}
"""


def test_a_sure_ending_needs_no_discount():
    found = answer("solve", DICE)
    assert found["options"] == pytest.approx({"stop": 10, "roll": 12})
    assert found["frequencies"] == {"player": {"roll": pytest.approx({"share": 1, "times": 3})}}
    assert found["profile"][1] == pytest.approx({"value": 8, "probability": 2 / 9})
    assert found["spread"]["sd"] == pytest.approx(4 * math.sqrt(6))


def test_exponential_utility_with_a_sure_ending():
    shrink = math.exp(-4 / 50)
    found = answer("solve", DICE + "utility: {risk_tolerance: 50}")
    assert found["value"] == pytest.approx(-50 * math.log(shrink / 3 / (1 - shrink * 2 / 3)))


def test_an_annuity_is_worth_the_same_under_a_utility():
    text = "subtrees: {year: {payoff: 10, discount: 25%, then: year}}\ntree: {then: year}\n"
    for more in ("", "utility: {risk_tolerance: 5}", "utility: log(1 + x)"):
        assert answer("solve", text + more)["value"] == pytest.approx(50)


def test_shares_in_the_long_run():
    found = answer("solve", sample("machine-replacement"))
    assert found["frequencies"]["plan"]["replace"] == {
        "share": pytest.approx(1 / 11),
        "times": None,
    }
    assert "run if wear <= 3, otherwise replace" in " ".join(
        printed("solve", sample("machine-replacement")).split()
    )


def test_csv_gives_the_policy_unless_told_otherwise():
    rows = printed("solve", sample("machine-replacement"), "--format", "csv").splitlines()
    assert rows[3].startswith("plan,wear >= 4,replace,0.090909")


def test_a_job_search_finds_the_reservation_wage():
    text = """
    subtrees:
      search:
        chance: uniform(0, 100)
        name: offer
        decision: answer
        options: {accept: {payoff: offer}, wait: {cost: 2, discount: 10%, then: search}}
    tree: {then: search}
    """
    # The reservation wage w solves w = (w^2 / 200 + 50) / 1.1 - 2.
    wage = 110 - math.sqrt(110**2 - 200 * 47.8)
    found = answer("solve", text)
    assert found["value"] == pytest.approx(wage**2 / 200 + 50, abs=found["discretisation"]["error"])
    assert found["policy"][1]["ranges"]["offer"] == [pytest.approx(wage, abs=0.01), None]


def test_orders_go_up_to_a_level():
    options = {
        n: {
            "when": f"stock + {n} <= 20",
            "cost": (20 + 3 * n) * (n > 0),
            "with": {"stock": f"stock + {n}"},
            "then": "sell",
        }
        for n in range(21)
    }
    sell = {
        "chance": "poisson(5)",
        "name": "demand",
        "payoff": "8 * min(stock, demand) - 0.1 * max(0, stock - demand)",
        "discount": "1 / 0.97 - 1",
        "then": {"with": {"stock": "max(0, stock - demand)"}, "then": "week"},
    }
    subtrees = {"week": {"decision": "order", "options": options}, "sell": sell}
    found = answer("solve", {"subtrees": subtrees, "tree": {"with": {"stock": 0}, "then": "week"}})
    # As quantecon solves the same store.
    assert found["value"] == pytest.approx(573.96433)
    assert [row["choose"] for row in found["policy"]] == ["20", "up to 20", "0"]


def test_an_event_before_the_recursion_is_priced():
    text = DICE.replace("payoff: 4", "payoff: prize").replace(
        "tree: {then: turn}",
        """tree:
  decision: enter
  options:
    no: {payoff: 14}
    yes:
      chance: table
      outcomes:
        rich: {p: 0.5, with: {prize: 6}, then: turn}
        poor: {p: 0.5, with: {prize: 1}, then: turn}""",
    )
    assert answer("solve", text)["evpi_of"] == {"table": pytest.approx(2)}
    assert "knowing 'die' cannot be priced" in refusal("solve", text, "--evpi", "die")


def test_a_discount_reaches_a_cohort_and_spares_its_own_branch():
    cohort = (
        "markov: m, cycles: 2, count: start, states: {on: {cost: 11, to: {on: 1}}}, start: {on: 1}"
    )
    plain = f"tree: {{cost: 5, discount: 10%, then: {{{cohort}}}}}"
    found = answer("solve", plain)
    assert found["value"] == pytest.approx(25)
    assert found["breakdown"]["overall"]["undiscounted"]["cost"]["other"] == pytest.approx(27)
    recurring = f"""
    subtrees:
      s: {{chance: c, outcomes: {{again: {{p: 0.5, then: s}}, end: {{p: 0.5, {cohort}}}}}}}
    tree: {{cost: 5, discount: 10%, then: s}}
    """
    assert answer("solve", recurring)["value"] == pytest.approx(25)


def loop(option):
    return (
        f"subtrees:\n  s: {{decision: d, options: {{{option}}}}}\ntree: {{with: {{n: 1}}, then: s}}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (loop("a: {payoff: n, with: {n: n + 1}, discount: 5%, then: s}"), "'n' keeps growing"),
        (loop("a: {payoff: n, with: {n: n * n + 1}, then: s}"), "'n' keeps growing"),
        (loop("a: {payoff: n}, b: {then: s}"), "for ever with no discount, as by choosing 'b'"),
        (
            loop("a: {when: n < 3, with: {n: n + 1}, then: s}"),
            "no option of 'd' is open when n = 3",
        ),
        (loop("a: {payoff: n, discount: -5%, then: s}"), "negative where a state recurs"),
        (loop("a: {payoff: n, discount: -n, then: s}"), "must be above -1 when n = 1"),
        (loop("a: {payoff: n + m, with: {m: m}, then: s}"), "'m' has no value at the start"),
        ("tree: {chance: c, outcomes: {a: {p: 1, when: 1}}}", "only an option of a decision"),
        ("tree: {decision: d, options: {a: {when: 1 > 2}}}", "no option of 'd' is open"),
    ],
)
def test_faults(text, message):
    assert message in refusal("solve", text)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["plan=run"], "plan = run is not open: 'wear < 5' does not hold there"),
        (["plan=replace", "condition=same", "condition=same", "plan=fix"], "unknown option 'fix'"),
    ],
)
def test_faults_in_what_is_given(given, message):
    options = [f"--given={pair}" for pair in given]
    assert message in refusal("solve", sample("machine-replacement"), "--set=worn=5", *options)


MEASURES = {
    "fees": "mean(cost)",
    "spread": "sd(total)",
    "tail": "cvar(total, 0.2)",
    "rises": "probability(move == up and total > 3)",
}


@pytest.mark.parametrize("seed", range(3))
def test_measures_equal_those_of_the_tree_written_out(seed):
    short, long = (answer("solve", random_tree(seed, 4, out, measures=MEASURES)) for out in (0, 1))
    assert short["measures"] == pytest.approx(long["measures"])


def test_measures_without_end():
    text = (
        sample("machine-replacement")
        .read_text()
        .replace("cost: price,", "tally: {new: 1}, cost: price,")
    )
    text += "measures: {spent: mean(cost), bought: mean(new), sd: sd(total),"
    text += " ever: probability(plan == replace)}"
    found = answer("solve", text)
    # Four grades of wear, each after a geometric wait, come before each replacement.
    wait = (0.4 / 1.05 / (1 - 0.6 / 1.05)) ** 4
    bought = wait / (1 - wait / 1.05)
    assert found["measures"]["bought"] == pytest.approx(bought)
    assert found["measures"]["spent"] == pytest.approx(150 * bought)
    assert found["measures"]["ever"] == pytest.approx(1)
    assert found["measures"]["sd"] == pytest.approx(found["spread"]["sd"], abs=3)
    assert 0 < found["measures_error"]["sd"] < 10
    assert found["breakdown"]["run"]["undiscounted"]["tally"]["new"] is None
    assert "does not apply where subtrees recur" in refusal(
        "solve", text + "\nsubject_to: [mean(cost) <= 9]"
    )


GATED = """
parameters:
  budget: {value: 8, distribution: "uniform(0, 20)"}
  permit: 0
utility: sqrt(100 + x)
tree:
  decision: buy
  options:
    big: {when: budget >= 10, payoff: 21}
    grand: {when: permit, payoff: 500}
    small: {}
"""


def test_an_option_that_is_open_only_for_some_values():
    found = answer("solve", GATED)
    assert found["base_case"]["options"] == {"small": 0}
    assert found["options"] == pytest.approx({"big": 10.5**2 - 100, "small": 0}, rel=0.01)
    rows = answer("sensitivity", GATED, "--vary", "budget=0:20")["one_way"]["rows"]
    assert [rows[0]["options"]["big"], rows[-1]["options"]["big"]] == [None, 21]
    assert answer("sensitivity", GATED, "--draws", "200")["decision"] == "big"


def test_a_sweep_of_the_first_state_finds_the_switch_and_names_later_changes():
    found = answer("sensitivity", sample("machine-replacement"), "--vary", "worn=0:5")
    (switch,) = [one for one in found["parameters"]["worn"]["switches"] if not one["later"]]
    there = api.solve(api.load(sample("machine-replacement"), set={"worn": switch["at"]}))
    assert there.options["run"] == pytest.approx(there.options["replace"])
    found = answer("sensitivity", sample("machine-replacement"), "--vary", "price")
    (change,) = found["parameters"]["price"]["switches"][0]["changes"]
    assert (change["ranges"], change["from"], change["to"]) == ({"wear": [3, 3]}, "replace", "run")


def test_an_option_that_opens_above_a_drawn_value():
    text = """
    tree:
      chance: uniform(0, 100)
      name: offer
      discount: 25%
      decision: answer
      options: {accept: {when: offer > 80, payoff: offer}, refuse: {payoff: 50}}
    """
    found = answer("solve", text)
    assert found["value"] == pytest.approx(58 / 1.25, rel=1e-4)
    assert [row["value"] for row in found["policy"]] == pytest.approx([40, 72], rel=1e-2)


def test_a_choice_that_an_event_implies_may_be_left_out():
    given = ["--given=condition=worse", "--given=plan=replace"]
    short = answer("solve", sample("machine-replacement"), *given)
    long = answer("solve", sample("machine-replacement"), "--given=plan=run", *given)
    assert short["options"] == long["options"]


def test_a_lone_decision_that_recurs_does_not_see_the_parameters():
    text = """
parameters: {gain: {distribution: "normal(0.5, 4)"}}
subtrees:
  year:
    decision: plan
    options: {stay: {payoff: gain / 2, discount: 100%, then: year}, leave: {}}
tree: {then: year}
"""
    assert answer("solve", text)["value"] == pytest.approx(0.5, rel=1e-3)


WEARING = """
parameters:
  p: {distribution: "uniform(0.1, 0.9)"}
  price: {distribution: "uniform(20, 500)"}
  slip: {distribution: "uniform(5, 40)"}
subtrees:
  year:
    decision: plan
    options:
      run:
        payoff: 100 - slip * wear
        discount: 10%
        chance: condition
        outcomes:
          worse: {p: p, with: {wear: "min(wear + 1, 4)"}, then: year}
          same: {p: rest, then: year}
      replace: {cost: price, discount: 10%, with: {wear: 0}, then: year}
tree: {with: {wear: 0}, then: year}
"""


def values_of_thresholds():
    """Of replacing at each wear, or never: [policy, p, price, slip] at evenly spaced values."""
    shares = (np.arange(16) + 0.5) / 16
    axes = 0.1 + 0.8 * shares, 20 + 480 * shares, 5 + 35 * shares
    p, price, slip = np.meshgrid(*axes, indexing="ij")
    moves, payoffs = np.zeros((5, *p.shape, 5, 5)), np.zeros((5, *p.shape, 5, 1))
    for last, wear in product(range(5), repeat=2):
        payoffs[last, ..., wear, 0] = 100 - slip * wear if wear <= last else -price
        if wear <= last:
            moves[last, ..., wear, min(wear + 1, 4)] += p
            moves[last, ..., wear, wear] += 1 - p
        else:
            moves[last, ..., wear, 0] = 1
    return np.linalg.solve(np.eye(5) - moves / 1.1, payoffs)[..., 0, 0]


def test_a_policy_by_state_does_not_stop_at_a_poor_local_optimum():
    best = values_of_thresholds().mean(axis=(1, 2, 3)).max()
    assert answer("solve", WEARING)["value"] == pytest.approx(best, rel=1e-3)


def test_choices_that_recur_adapt_to_what_is_learnt():
    values = values_of_thresholds()
    best = values.mean(axis=(1, 2, 3)).max()
    found = answer("sensitivity", WEARING, "--draws", "10000")
    for name, others in {"p": (2, 3), "price": (1, 3), "slip": (1, 2)}.items():
        worth = values.mean(axis=others).max(axis=0).mean() - best
        assert found["evppi"][name] == pytest.approx(worth, abs=3 * found["evppi_error"][name])
