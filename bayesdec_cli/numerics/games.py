"""Zero-sum games against nature, by column generation (Dantzig and Wolfe, 1960).

Minimax is a linear program with a column for each rule d (Wald, 1950):

    minimise z   subject to   sum_d w_d R(s, d) - z <= target(s)   for each state s,
                              sum_d w_d = 1,   w >= 0.

The duals of the states' rows are a prior, and the column that helps most is the Bayes rule for that
prior, so no other is ever made. The program's value bounds the game's from above and the Bayes risk
of any prior bounds it from below. With finitely many rules they meet after finitely many rounds,
and the prior is then least favourable (Berger, 1985, section 5.2).

`Game` is the program over the rules met so far (the restricted master), and `solve_game` adds to
it. The same program takes two more things:

- A linear constraint on the mixture is a row without z. Its dual is its Lagrange multiplier.
- Where a rule is a separate choice in each of several blocks, such as the outcomes of a sample,
  each block has its own columns and its own row of weights.

`PureGame` is the same program in whole numbers, for one rule that is not randomised.
`solve_game_precisely` is for amounts that span more digits than floating point holds.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal, localcontext
from itertools import count
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError

R = TypeVar("R")

# The share of a row's scale that the simplex method resolves: a smaller gain or weight is none.
_RESOLVED = 1e-11
# HiGHS would drop a smaller coefficient of z, which could then not make up for that state.
_LEAST_UNIT = 1e-9
# The programs' priors jump about. Pricing this far towards the best one so far saves most rounds
# (Wentges, 1997).
_SMOOTHING = 0.93
# Slack on a scaled bound, so that the pure rule which set the bound still meets it.
_SLACK = 1e-12


class MixedStrategy(NamedTuple, Generic[R]):
    """A randomised rule, and a prior for which it is Bayes.

    Attributes
    ----------
    weights : [rule]
        The probability of each of `rules`. Those of each block add up to 1.
    risk : [row]
        The mixture's risk in each state, then its value of each constraint.
    prior : [row]
        A probability for each state, then the multiplier of each constraint.
    """

    weights: Array
    rules: list[R]
    risk: Array
    prior: Array


class Game(Generic[R]):
    """The game restricted to the rules that have been added, as a linear program.

    Parameters
    ----------
    scale : [row]
        The size of the risks that matter in each state, then in each constraint. Rows are divided
        by it, since the program's tolerances are absolute.
    unit
        The size of z, the worst excess of risk over the target.
    constraints
        How many of the last rows must stay within their targets. Some mixture of the rules added
        must do so: the game whose states are those rows alone finds one, or how near one can come.
    blocks
        How many separate choices make up a rule.
    options
        HiGHS's own.
    """

    def __init__(
        self,
        scale: Array,
        unit: float = 1.0,
        constraints: int = 0,
        blocks: int = 1,
        **options: object,
    ) -> None:
        from bayesdec_cli.numerics.linear_programs import Program  # HiGHS is slow to import.

        self.scale, self.blocks = scale, blocks
        self.rules: list[R] = []
        self._rows, self._states = np.arange(len(scale)), len(scale) - constraints
        # From here on, risks and targets are in units of `scale`.
        self._target = np.zeros(len(scale))
        self._risks: list[Array] = []
        self._sizes: list[float] = []
        self._block_of: list[int] = []
        self._known: set[tuple[int, bytes]] = set()
        # The cost of a unit of risk in any state, beside that of z.
        self._risk_cost = 0.0
        units = np.maximum(unit / scale, _LEAST_UNIT) * (self._rows < self._states)
        options = {"simplex_strategy": 0, **options}
        self._program = Program(np.ones(1), -np.inf, np.inf, None, **options)
        self._program.add_rows(-units[:, None], high=0.0)
        self._program.add_rows(np.zeros((blocks, 1)), 1.0, 1.0)

    def set_target(self, target: Array) -> None:
        """Measure each row's excess from `target` [row], which is 0 at first."""
        self._target = target / self.scale
        self._program.bound_rows(self._rows, -np.inf, self._target)

    def add(self, risks: Array, rules: Sequence[R], blocks: Array | None = None) -> None:
        """Add `rules`, with their `risks` [rule, row] and `blocks` [rule]."""
        risks = risks / self.scale
        blocks = np.zeros(len(risks), dtype=int) if blocks is None else blocks
        # A ruinous rule's column is shrunk, or rounding in its weight would swamp the others.
        sizes = np.abs(risks).max(axis=1, initial=1.0)
        columns = np.vstack([risks.T, np.arange(self.blocks)[:, None] == blocks]) / sizes
        self._program.add_columns(self._risk_cost * risks.sum(axis=1) / sizes, columns)
        self.rules += rules
        self._risks += list(risks)
        self._sizes += sizes.tolist()
        self._block_of += blocks.tolist()
        self._known.update(zip(blocks.tolist(), map(np.ndarray.tobytes, risks), strict=True))

    def count_total_risk(self, excess_cost: float) -> None:
        """From here on, minimise the total of the risks plus `excess_cost` times z.

        Every state then has a positive price, so the mixture found is admissible.
        """
        self._risk_cost = 1.0
        self._program.set_cost(np.append(excess_cost, np.sum(self._risks, axis=1) / self._sizes))

    def stay_within(self, bound: Array) -> None:
        """From here on, minimise the total risk within `bound` [row], which a mixture meets."""
        self.set_target(bound)
        self._program.bound_columns(np.arange(1), 0.0, 0.0)
        self.count_total_risk(0.0)

    def solve(self) -> MixedStrategy[R]:
        """The best mixture of the rules added so far."""
        found = self._program.optimum()
        return self._mixture(found.x, self._prices(found.duals))

    def _prices(self, duals: Array) -> Array:
        """What a unit of scaled risk costs in each row."""
        return np.maximum(-duals[: len(self._rows)], 0) + self._risk_cost

    def _prior(self, prices: Array) -> Array:
        weights = prices / self.scale
        return np.asarray(weights / weights[: self._states].sum())

    def _mixture(self, x: Array, prices: Array) -> MixedStrategy[R]:
        shares = x[1:]
        # At a vertex of the program, any more rules than this have weights that are rounding.
        used = np.argsort(-shares, kind="stable")[: len(self._rows) + self.blocks - 1]
        used = np.sort(used[shares[used] > _RESOLVED])
        weights, blocks = shares[used] / np.take(self._sizes, used), np.take(self._block_of, used)
        weights /= np.bincount(blocks, weights)[blocks]
        risk = weights @ np.array([self._risks[at] for at in used]) * self.scale
        return MixedStrategy(weights, [self.rules[at] for at in used], risk, self._prior(prices))


def solve_game(
    best_response: Callable[[Array], tuple[Array, Sequence[R]]],
    game: Game[R],
    gap: float = 0.0,
    smoothing: float = _SMOOTHING,
    rounds: Iterable[object] | None = None,
) -> MixedStrategy[R]:
    """Add Bayes rules to `game` until none helps, and give its minimax mixture.

    Parameters
    ----------
    best_response
        For a prior [row], the risks [block, row] of a Bayes rule and its choice in each block.
    gap
        Stop once the two bounds on the value differ by less than this share of it.
    smoothing
        How far from the program's prior towards the best so far to look first.
    rounds
        One item for each round that may be played. Without it, there is no limit.

    Returns
    -------
    The mixture, with the prior that gave the best lower bound.
    """
    if not game.rules:
        risks, rules = best_response(game._prior(np.ones(len(game.scale))))
        game.add(risks, rules, np.arange(game.blocks))
    # With few states the priors jump less, and need less smoothing.
    smoothing = min(smoothing, 1 - 2 / len(game.scale))
    centre, lower = None, -np.inf
    for _ in count() if rounds is None else rounds:
        found = game._program.optimum()
        prices, fresh = game._prices(found.duals), []
        # A column helps if it costs less than the dual of its block's row.
        bars = found.duals[-game.blocks :] - _RESOLVED * prices.sum()
        trials = [prices]
        if centre is not None and smoothing > 0:
            trials.insert(0, smoothing * centre + (1 - smoothing) * prices)
        for trial in trials:
            risks, rules = best_response(game._prior(trial))
            scaled = risks / game.scale
            bound = trial @ scaled.sum(axis=0) - (trial - game._risk_cost) @ game._target
            # Among equal bounds, the program's own prior is free of the smoothing's residue.
            if bound > lower - _RESOLVED * (trial is prices):
                centre, lower = trial, bound
            helpful = np.flatnonzero(scaled @ prices < bars).tolist()
            if fresh := [at for at in helpful if (at, scaled[at].tobytes()) not in game._known]:
                break
        if not fresh or (gap and found.value - lower < gap * abs(lower)):
            break
        game.add(risks[fresh], [rules[at] for at in fresh], np.array(fresh))
    return game._mixture(found.x, prices if game._risk_cost or centre is None else centre)


class PureGame:
    """The pure minimax rule as an integer program, solved by branch and bound.

    A rule is a count x of each choice, such that each point makes as many choices as arrive there:

        minimise z   subject to   x @ risks - z <= target,   made(point) - led to(point) = starts.

    Parameters
    ----------
    risks : [choice, state]
        Scaled to about one.
    points : [choice]
        Where each is made.
    starts : [point]
        1 where a rule begins, and 0 elsewhere.
    nodes
        Branch and bound stops after so many, and its best rule is then not `proven`.
    links : [2, link]
        Each is a point, and a choice that leads to it.
    tie_break
        The weight of the mean risk over the states, beside that of z.
    """

    def __init__(
        self,
        risks: Array,
        points: Array,
        starts: Array,
        nodes: int,
        links: Array | None = None,
        tie_break: float = 0.0,
    ) -> None:
        from bayesdec_cli.numerics.linear_programs import Program, Sparse

        count, states = risks.shape
        self._risks, self._counts, self.proven = risks, np.zeros(count), True
        # The last column is z.
        counted, cost = np.arange(count + 1) < count, np.append(tie_break * risks.mean(axis=1), 1)
        lower = np.where(counted, 0, -np.inf)
        self._program = Program(cost, lower, np.inf, counted, mip_max_nodes=nodes)
        self._program.add_rows(np.vstack([risks, -np.ones(states)]).T)
        made = np.array([points, np.arange(count)])
        rows, columns = made if links is None else np.hstack([made, links])
        signs = np.where(np.arange(len(rows)) < count, 1.0, -1.0)
        balance = Sparse(rows, columns, signs, (len(starts), count + 1))
        self._program.add_rows(balance, starts, starts)

    def solve(self, target: Array) -> Array:
        """The counts [choice] of the rule whose worst excess over `target` [state] is least."""
        self._program.bound_rows(np.arange(len(target)), -np.inf, target)
        found = self._program.optimum()
        self.proven &= found.proven
        self._counts = np.rint(found.x[:-1]) + 0.0
        return self._counts

    def least_within(self, bound: Array) -> Array:
        """Of the rules within `bound` [state], as the last was, that with the least total risk."""
        if self.proven:
            self._program.bound_columns(np.array([len(self._counts)]), 0.0, 0.0)
            self._program.set_cost(np.append(self._risks.sum(axis=1), 0.0))
            self._program.bound_rows(np.arange(len(bound)), -np.inf, bound + _SLACK)
            self._program.start_from(np.append(self._counts, 0.0))
            if found := self._program.solve():
                return np.rint(found.x[:-1])
        return self._counts


Respond = Callable[[Array], Array]

# Enough for products of three floats, with digits to spare.
_DIGITS = 60
# The share of a sum's terms below which it is the rounding of those digits.
_ZERO = Decimal("1e-40")
# A weight below this is left by the nudges against cycling, and is none.
_LEAST_WEIGHT = 10**15 * _ZERO
# The share of a risk that is the rounding of the floats it came from.
_NOISE = 1e-15
# Pivots, times the square of the states.
_MOST_WORK = 2_000_000
# In the total risk, each state's is relative to itself, or to this share of the largest.
_LEAST_SHARE = 1e-12


def solve_game_precisely(
    respond: Respond, target: Array, priors: list[Array]
) -> MixedStrategy[Array]:
    """An admissible minimax mixture, by the revised simplex method in 60 digits.

    It is the column generation of `solve_game`, for games where a state's risks span so many powers
    of ten that HiGHS's answer fails the dual bound. Of 300 random tables with losses from 1 to 1e12
    or 1e15, six did, and four of those still did when rescaled around each answer in turn.

    Parameters
    ----------
    respond
        For a prior [state], the risk [state] of a Bayes rule. A rule is known by that prior.
    target : [state]
        The risks over which the greatest excess is to be least.
    priors
        Those whose Bayes rules to start from.
    """
    with localcontext(prec=_DIGITS):
        rules = [(respond(prior), prior) for prior in priors]
        weights, prior = _revised_simplex(rules, target, respond)
        mixed = [rules[at] for at in np.flatnonzero(weights)]
        risk = weights @ np.array([risk for risk, _ in rules])
        # Lower the risks that have room to fall. What is then used is Bayes for one positive
        # prior, so every mixture of it is admissible.
        rules.insert(0, (risk, prior))
        prices = 1 / np.maximum(risk / (risk.max() or 1.0), _LEAST_SHARE)
        weights, _ = _revised_simplex(rules, risk * (1 + 4 * _NOISE), respond, prices)
        used = [rules[at] for at in np.flatnonzero(weights) if at] + mixed * bool(weights[0])
        weights, _ = _revised_simplex(used, target, None)
    risks = np.array([risk for risk, _ in used])
    needed = (weights > 4 * _NOISE) | (weights[:, None] * risks > 4 * _NOISE * risk).any(axis=1)
    weights = weights[needed] / weights[needed].sum()
    return MixedStrategy(
        weights, [used[at][1] for at in np.flatnonzero(needed)], weights @ risks[needed], prior
    )


def _revised_simplex(
    rules: list[tuple[Array, Array]],
    target: Array,
    respond: Respond | None,
    prices: Array | None = None,
) -> tuple[Array, Array]:
    """The weights of `rules` (a risk and its prior), to which more are added, and the dual prior.

    They make the worst excess over `target` least; or else, with `prices`, the total of the risks
    within it, as those of the first rule must be.
    """
    states = len(target)
    base = _decimals(np.zeros(states + 1) if prices is None else np.append(prices, 0))
    # The columns are each state's slack, the fall of the worst excess, and then the rules.
    slacks = _decimals(np.eye(states + 1))
    slacks[-1] = _decimals(np.append(np.ones(states), 0))
    columns = np.vstack([slacks, *[_decimals(np.append(risk, 1)) for risk, _ in rules]])
    costs = columns @ base
    costs[: states + 1] = Decimal(0)
    costs[states] -= prices is None
    basis, inverse = np.append(np.arange(states), states + 1), _decimals(np.eye(states + 1))
    inverse[:-1, -1] = -columns[states + 1, :-1]
    values = inverse @ _decimals(np.append(target, 1))
    values[:-1] -= min(*values[:-1], 0)
    # Unequal nudges leave no ties for the method to cycle among.
    values[:-1] += _ZERO * _decimals(np.sqrt(np.arange(2, states + 2)) * np.abs(target))
    known = {risk.tobytes() for risk, _ in rules}
    for _ in range(_MOST_WORK // max(states, 10) ** 2):
        duals = _difference(base, costs[basis] @ inverse)
        terms = duals - base
        gains = -_difference(costs, -(columns @ terms))
        gains[basis] = 0
        gains[gains <= _ZERO * (np.abs(costs) + abs(terms[-1]))] = 0
        if not gains.any():
            prior = np.maximum(duals[:-1], 0)
            prior = (prior / (prior.sum() or 1)).astype(float)
            if respond is None or (risk := respond(prior)).tobytes() in known:
                weights = np.zeros(len(columns))
                weights[basis] = np.where(values > _LEAST_WEIGHT, values, 0)
                return weights[states + 1 :], prior
            known.add(risk.tobytes())
            rules.append((risk, prior))
            columns = np.vstack([columns, _decimals(np.append(risk, 1))])
            costs = np.append(costs, columns[-1] @ base)
            continue
        entering = gains.argmax()
        steps = inverse @ columns[entering]
        rows = np.flatnonzero(steps > _ZERO * (np.abs(inverse) @ np.abs(columns[entering])))
        row = rows[(values[rows] / steps[rows]).argmin()]
        pivot, rise = inverse[row] / steps[row], values[row] / steps[row]
        inverse, values = _difference(inverse, np.outer(steps, pivot)), values - steps * rise
        inverse[row], values[row], basis[row] = pivot, rise, entering
    hint = "bring the largest losses within about 1e9 times the differences that matter"
    raise ConvergenceError("rounding hides the minimax mixture", hint=hint)


def _difference(left: Array, right: Array) -> Array:
    """The difference, which is exactly zero where only rounding is left."""
    difference = left - right
    difference[np.abs(difference) <= _ZERO * np.abs(left)] = Decimal(0)
    return difference


def _decimals(values: Array) -> Array:
    return np.asarray(np.frompyfunc(Decimal, 1, 1)(values.astype(float)))
