"""Small random diagrams that repeat, against the same ones written out and a plain recursion."""

import numpy as np
import pytest

import bayesdec_cli as bayesdec
from bayesdec_cli.core.errors import Limit, LimitError
from bayesdec_cli.kinds.diagram.repeated import process
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import by_linear_support, by_reachable_beliefs
from bayesdec_cli.kinds.diagram.repeated.hidden.point_based import point_based
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import PomdpBuilder
from bayesdec_cli.kinds.diagram.repeated.solve import solver_for

SIGNS, ACTS = ["lo", "hi"], ["a", "b", "c"]


class Chain:
    """A state that moves with the action, and a sign of it. The decision sees one of the two."""

    def __init__(self, seed, sees, rate=0.1):
        random = np.random.default_rng(seed)
        self.size, self.sees, self.rate = 2 + seed % 3, sees, rate

        def rows(*shape):
            p = random.random(shape) ** 2 * (random.random(shape) > 0.2)
            p[..., 0] += 0.01
            return p / p.sum(axis=-1, keepdims=True)

        self.states = [f"s{at}" for at in range(self.size)]
        self.start, self.signs = rows(self.size), rows(self.size, 2)
        self.moves = rows(self.size, 3, self.size)
        self.pay, self.end = random.normal(3, 4, (self.size, 3)), random.normal(0, 5, self.size)

    def repeated(self, periods, **more):
        state = {"chance": self.states, "start": self.start, "p": self.moves}
        nodes = {
            "state": state | {"given": ["previous.state", "previous.act"]},
            "sign": {"chance": SIGNS, "given": ["state"], "p": self.signs},
            "act": {"decision": ACTS, "given": [self.sees]},
            "pay": {"given": ["state", "act"], "payoff": self.pay},
        }
        if periods != "endless":
            nodes["last"] = {"at": "end", "given": ["state"], "payoff": self.end}
        return {"periods": periods, "discount": self.rate, "diagram": nodes, **more}

    def written_out(self, periods, **more):
        nodes = {"state1": {"chance": self.states, "p": self.start}}
        for t in range(1, periods + 1):
            given, worth = [f"state{t}", f"act{t}"], (1 + self.rate) ** (1 - t)
            nodes[f"sign{t}"] = {"chance": SIGNS, "given": given[:1], "p": self.signs}
            nodes[f"act{t}"] = {"decision": ACTS, "given": [f"{self.sees}{t}"]}
            nodes[f"pay{t}"] = {"given": given, "payoff": worth * self.pay}
            nodes[f"state{t + 1}"] = {"chance": self.states, "given": given, "p": self.moves}
        last = self.end / (1 + self.rate) ** periods
        nodes["last"] = {"given": [f"state{periods + 1}"], "payoff": last}
        return {"diagram": nodes, **more}

    def follow(self, rows, periods, final):
        """The value of the printed rows, by carrying the probability of each rule and state."""

        def holds(row, t):
            low, high = (row.get("ranges") or {}).get("period", [None, None])
            return (low or 0) <= t <= (high or np.inf)

        rows = [row for row in rows if "rule" in row or "given" in row]
        if self.sees == "state":
            masses = {None: self.start}
        else:
            first = (row for row in rows if row["ranges"]["period"] == [1, 1])
            masses = {
                row["rule"]: self.start * self.signs[:, SIGNS.index(row["given"]["sign (1)"])]
                for row in first
            }
        total = 0.0
        for t in range(1, periods + 1):
            after = {}
            for rule, mass in masses.items():
                for s in np.flatnonzero(mass):
                    (row,) = [
                        row
                        for row in rows
                        if holds(row, t) and row.get("rule") == rule
                        if rule or row["given"].get("state", self.states[s]) == self.states[s]
                    ]
                    act = ACTS.index(row["choose"])
                    total += mass[s] * self.pay[s, act] * (1 + self.rate) ** (1 - t)
                    ahead = mass[s] * self.moves[s, act]
                    ways = [(one["rule"], one["seen"]["sign"]) for one in row.get("next", ())]
                    for key, sign in ways or [(None, None)]:
                        own = ahead * (self.signs[:, SIGNS.index(sign)] if sign else 1)
                        after[key] = after.get(key, 0) + own
            masses = after
        return total + final * (sum(masses.values()) @ self.end) / (1 + self.rate) ** periods


@pytest.mark.parametrize("sees", ["state", "sign"])
@pytest.mark.parametrize("seed", range(6))
def test_equals_the_diagram_written_out(seed, sees):
    chain, periods = Chain(seed, sees), 1 + seed % 4
    more = [{}, {"utility": {"risk_tolerance": 6}}, {"recall": "limited"}][seed // 2]
    found, due = (bayesdec.solve(f(periods, **more)) for f in (chain.repeated, chain.written_out))
    assert found.value == pytest.approx(due.value, rel=1e-10)
    assert found.spread.sd == pytest.approx(due.spread.sd, rel=1e-3)


@pytest.mark.parametrize("sees", ["state", "sign"])
@pytest.mark.parametrize("known", [1, 2, 3, 4])
def test_a_history_equals_the_same_evidence_written_out(known, sees):
    chain = Chain(4, sees)
    outcome = "s0" if sees == "state" else "lo"
    history = [("act", "b", 1), (sees, outcome, 1), (sees, outcome, 2), ("act", "a", 2)][:known]
    found = bayesdec.solve(chain.repeated(4), [(name, x) for name, x, _ in history])
    due = bayesdec.solve(chain.written_out(4), [(f"{name}{t}", x) for name, x, t in history])
    assert found.value == pytest.approx(due.value, rel=1e-10)
    assert (found.decision, found.options) == (due.decision, pytest.approx(due.options))


@pytest.mark.parametrize("sees", ["state", "sign"])
@pytest.mark.parametrize(("seed", "periods"), [(0, 12), (1, 7), (2, "endless"), (3, "endless")])
def test_following_the_printed_policy_gives_the_value(seed, periods, sees):
    chain = Chain(seed, sees, rate=0.3)
    found = bayesdec.as_dict(bayesdec.solve(chain.repeated(periods), rows=None))
    finite = periods != "endless"
    followed = chain.follow(found["policy"], periods if finite else 70, finite)
    assert followed == pytest.approx(found["value"], rel=1e-7)
    assert found["state"] == ("seen" if sees == "state" else "hidden")


@pytest.mark.parametrize("seed", range(6))
def test_the_exact_methods_agree_and_the_bounds_enclose_them(seed):
    problem = bayesdec.load(Chain(seed, "sign").repeated(5))
    process = PomdpBuilder(solver_for(problem, ()).base).case(0)
    exact = by_reachable_beliefs(process, 10**7).losses
    assert by_linear_support(process).losses == pytest.approx(exact, rel=1e-9)
    for tolerance in (0.2, 1e-3):
        graph = point_based(process, tolerance, spare=0)
        assert graph.lower - 1e-9 <= exact <= graph.losses + 1e-9
        assert graph.gap <= tolerance


@pytest.mark.parametrize("more", [{}, {"utility": {"risk_tolerance": 6}}])
def test_endless_periods_are_the_limit_of_many(more):
    chain = Chain(2, "state", rate=0.5)
    endless, many = (bayesdec.solve(chain.repeated(n, **more)).value for n in ("endless", 80))
    assert endless == pytest.approx(many, rel=1e-9)


def test_a_long_hidden_chain_written_out_is_solved_on_beliefs():
    chain = Chain(0, "sign")
    found = bayesdec.solve(chain.written_out(20))
    assert found.value == pytest.approx(bayesdec.solve(chain.repeated(20)).value, rel=1e-9)
    assert "Policy in full" in bayesdec.render(found)


def test_the_values_that_wide_states_carry_count_towards_the_limit(monkeypatch):
    coins = [f"coin{at}" for at in range(8)]
    nodes = {coin: {"chance": [0, 1], "p": [0.5, 0.5]} for coin in coins}
    nodes["call"] = {"decision": [0, 1], "given": coins}
    nodes["miss"] = {"cost": f"abs(call - ({' + '.join(coins)}) / 8)"}
    problem = {"periods": 1, "diagram": nodes}
    assert bayesdec.solve(problem).value == pytest.approx(93 / 256)
    # There are about 1,000 branches, and 3,600 values in the states.
    monkeypatch.setattr(process, "HELD", Limit(process.HELD.what, 2_000))
    with pytest.raises(LimitError, match="branches and values of states"):
        bayesdec.solve(problem)


def test_admissible_policies_and_the_minimax_mixture_match_the_best_for_each_prior():
    chain = Chain(3, "sign")
    risks = np.array([[*one.risk.values()] for one in bayesdec.admissible(chain.repeated(4)).rules])
    minimax, best = bayesdec.minimax(chain.repeated(4)), []
    for p in [0.0, 0.3, 0.8, minimax.least_favorable_prior["s0"]]:
        chain.start = np.array([p, 1 - p])
        best.append(bayesdec.solve(chain.written_out(4)).value)
        assert (risks @ chain.start).max() == pytest.approx(best[-1])
    assert minimax.proven
    assert minimax.value == pytest.approx(best[-1]) == min(minimax.risk.values())
