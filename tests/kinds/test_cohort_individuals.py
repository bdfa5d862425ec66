"""Cohorts against a simulation of individuals, and against tunnel states that are written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fold

from bayesdec_cli import api

WELL, ILL, WORSE, DEAD = range(4)
PEOPLE = 40_000
MODELS = st.fixed_dictionaries(
    {
        "onset": st.floats(0.05, 0.3),
        "attack": st.floats(0.05, 0.3),
        "fatal": st.floats(0, 0.5),
        "worsen": st.floats(0.1, 1.5),
        "heal": st.floats(0, 2),
        "years": st.sampled_from([0.25, 1.0]),
        "cycles": st.integers(2, 7),
        "count": st.sampled_from(["start", "half", "end"]),
        "shared": st.booleans(),
    }
)


def cohort(onset, attack, fatal, worsen, heal, years, cycles, count, shared):
    after = {"dead": fatal, "ill": {"p": 0.3, "cost": 70}, "well": "rest"}
    states = {
        "well": {
            "cost": "10 + 5 * time",
            "to": {
                "attack": {"p": attack, "cost": 200, "tally": {"attacks": 1}, "to": after},
                "ill": {"rate": onset},
            },
        },
        "ill": {
            "clock": "illness",
            "cost": "100 / stay",
            "on_entry": {"cost": 300},
            "at_end": {"cost": "40 * stay"},
            "to": {
                "dead": "0.02 * stay + 0.01 * cycle",
                "worse": {"rate": f"{worsen} * sqrt(stay)", "cost": "30 * stay"},
                "well": {"rate": heal},
            },
        },
        "worse": {
            "clock": "illness" if shared else "own",
            "cost": "50 * stay",
            "on_entry": {"cost": "25 * stay"},
            "to": {"dead": {"rate": "0.3 * min(stay, 3)"}, "ill": 0.2},
        },
        "dead": {"on_entry": {"cost": 500}},
    }
    keys = {"cycles": cycles, "cycle_length": years, "count": count, "discount": 0.2}
    return {"tree": {"markov": "m", "start": [0.7, 0.3, 0, 0], "states": states, **keys}}


def individuals(onset, attack, fatal, worsen, heal, years, cycles, count, shared):
    """Each person's discounted cost, and their number of attacks."""
    random = np.random.default_rng(1)
    state = np.where(random.random(PEOPLE) < 0.7, WELL, ILL)
    stay, attacks, cost = np.ones(PEOPLE), np.zeros(PEOPLE), 300.0 * (state == ILL)
    early = {"start": 1, "half": 0.5, "end": 0}[count]
    for cycle in range(1, cycles + 1):
        opening, closing = (
            early / 1.2 ** (years * (cycle - 1)),
            (1 - early) / 1.2 ** (years * cycle),
        )
        well = 10 + 5 * (cycle - 1) * years
        cost += opening * years * np.choose(state, [well, 100 / stay, 50 * stay, 0])
        # `following` is the stay that each will have in the next cycle.
        paid, following = np.zeros(PEOPLE), stay + 1

        def move(who, to, state=state, stay=stay, following=following, paid=paid):
            anew = who & ~(shared & np.isin(state, [ILL, WORSE]) & (to in (ILL, WORSE)))
            stay[anew] = following[anew] = 1
            state[who] = to
            paid += who * {ILL: 300, WORSE: 25 * following, DEAD: 500}.get(to, 0)

        before, (u, v) = state.copy(), random.random((2, PEOPLE))
        struck = (before == WELL) & (u < attack)
        disabled = struck & (v >= fatal) & (v < fatal + 0.3)
        attacks += struck
        paid += 200 * struck + 70 * disabled
        move((struck & (v < fatal)) | ((before == ILL) & (u < 0.02 * stay + 0.01 * cycle)), DEAD)
        move(disabled | ((before == WORSE) & (u < 0.2)), ILL)
        left = np.where(state == before, years, 0.0)
        while left.any():
            rates = np.zeros((4, PEOPLE))
            rates[WELL], rates[ILL] = heal * (state == ILL), onset * (state == WELL)
            rates[WORSE] = worsen * np.sqrt(stay) * (state == ILL)
            rates[DEAD] = 0.3 * np.minimum(stay, 3) * (state == WORSE)
            with np.errstate(divide="ignore", over="ignore"):
                waits = random.exponential(size=rates.shape) / rates
            left = np.maximum(left - waits.min(axis=0), 0)
            first = np.where(left > 0, waits.argmin(axis=0), -1)
            paid += 30 * stay * (first == WORSE)
            for to in range(4):
                move(first == to, to)
        stay = following
        cost += (opening + closing) * paid
        cost += closing * years * np.choose(state, [well, 100 / stay, 50 * stay, 0])
    return cost + 40 * stay * (state == ILL) / 1.2 ** (years * cycles), attacks, state


@settings(max_examples=12, derandomize=True)
@given(MODELS)
def test_a_cohort_is_the_mean_of_its_individuals(model):
    found = api.solve(api.load(cohort(**model)))
    cost, attacks, state = individuals(**model)
    tally = found.breakdown["overall"]["undiscounted"]["tally"]["attacks"]
    ends = [(share, state == at) for at, share in enumerate(found.cohorts[0].shares[-1])]
    for exact, people in [(found.value, cost), (tally, attacks), *ends]:
        assert exact == pytest.approx(people.mean(), abs=4.5 * people.std() / PEOPLE**0.5 + 1e-4)


def test_squaring_gives_what_uniformisation_does(monkeypatch):
    problem = cohort(0.2, 0.1, 0.3, 1.2, 0.7, 1.0, 5, "half", shared=True)
    plain = api.solve(api.load(problem)).value
    monkeypatch.setattr("bayesdec_cli.kinds.cohort.matrices._STIFF", 0.0)
    assert api.solve(api.load(problem)).value == pytest.approx(plain, rel=1e-12)


@settings(max_examples=12, derandomize=True)
@given(
    st.sampled_from(["stay", "min(stay, 3)", "(stay > 1)", "(cycle - stay + 2)", "later"]),
    st.sampled_from(["start", "half", "end", {"weight": "1 + k"}]),
    st.integers(1, 6),
)
def test_stay_equals_tunnel_states_in_every_case_of_a_batch(form, count, cycles):
    def states(stay, name):
        x = form.replace("later", "(stay + cycle)" if stay != "stay" else "later")
        x = x.replace("stay", str(stay))
        a = {
            "cost": f"10 * {x}",
            "on_entry": {"cost": f"3 * {x}"},
            "to": {name("a"): "rest", name("b"): {"p": f"q * {x} / 20", "cost": x}, "out": 0.1},
        }
        b = {"cost": f"{x}^2", "at_end": {"cost": x}, "on_entry": {"cost": x}}
        return a, b | {"to": {name("b"): "rest", "out": f"{x} / 30"}}

    def problem(states, first):
        out = {"out": {"to": {first: 0.4, "out": 0.6}}}
        keys = {"cycles": cycles, "count": count, "discount": 0.1, "inflow": {first: "cycle"}}
        tree = {"markov": "m", "start": {first: 5}, "states": states | out, **keys}
        return api.load({"parameters": {"q": 0.5, "later": "stay + cycle"}, "tree": tree})

    a, b = states("stay", str)
    clocked = problem({"a": a | {"clock": "c"}, "b": b | {"clock": "C"}}, "a")
    tunnels = {}
    for stay in range(1, cycles + 2):
        pair = states(stay, lambda name, stay=stay: f"{name}{min(stay, cycles) + 1}")
        for name, state in zip("ab", pair, strict=True):
            tunnels[f"{name}{stay}"] = state
    # Passing down a tunnel is no entry, so what is paid on entry goes on the moves that enter.
    entry = {name: state.pop("on_entry")["cost"] for name, state in tunnels.items()}
    tunnels["a1"]["on_entry"] = {"cost": entry["a1"]}
    for stay in range(1, cycles + 1):
        tunnels[f"a{stay}"]["to"][f"b{stay + 1}"]["cost"] += f" + {entry[f'b{stay + 1}']}"
    for state in tunnels.values():
        state["to"] = {
            to: p if isinstance(p, dict) else _clipped(p) for to, p in state["to"].items()
        }
        for move in filter(lambda p: isinstance(p, dict), state["to"].values()):
            move["p"] = _clipped(move["p"])
    batch = {"q": np.array([0, 0.4, 1])}
    assert fold(clocked, batch).loss == pytest.approx(fold(problem(tunnels, "a1"), batch).loss)


def _clipped(p):
    """A tunnel state has a row even for the cycles in which no one can have reached it."""
    return p if p == "rest" else f"max({p}, 0)"


@pytest.mark.parametrize("key", ["p", "rate"])
def test_a_state_may_have_a_move_by_stay_beside_one_by_stay_and_cycle(key):
    to = {"well": {key: "a / stay"}, "dead": {key: "a / (stay + cycle)"}, "ill": "rest"}
    states = {
        "ill": {"cost": 1, "to": to},
        "well": {"to": {"ill": "a / stay", "well": "rest"}},
        "dead": {},
    }
    tree = {"markov": "m", "cycles": 30, "states": states}
    problem = api.load({"parameters": {"a": 0.3}, "tree": tree})
    # So many cases are followed a few cycles at a time, and one case all at once.
    many = fold(problem, {"a": np.linspace(0.1, 0.3, 3000)}).loss
    assert many[-1] == pytest.approx(api.solve(problem).value, rel=1e-12)
