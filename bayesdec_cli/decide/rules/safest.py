"""The least worst risk, or regret, that a table's rules allow."""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.rules.dominance import Judgement, judge
from bayesdec_cli.decide.rules.game import SLIGHT, Game, Play, spread
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

_PRECISE = 1e-7
_RESCALINGS = 12


def game_of(space: Space, scale: Array, unit: float | None = None) -> Game[Array]:
    """The game among all rules, each known by a prior for which `space.respond` finds it."""
    return Game(lambda prior: (space.respond(prior)[0], prior), scale, unit)


def judged(space: Space, risks: Array) -> Judgement[Array]:
    """`risks` [rule, state] against all the rules."""
    both = np.vstack([risks, space.respond(np.ones(space.states))[0]])
    scale = spread(both)
    return judge(risks, game_of(space, np.maximum(scale, 1e-6 * np.abs(both).max(axis=1).min())))


def worst(space: Space, risks: Array, regret: bool) -> Array:
    """The greatest loss, or regret, over the states of `risks` [..., state]."""
    return (space.table.sign * space.amounts(risks) - regret * space.least_loss).max(axis=-1)


def target_of(space: Space, regret: bool, safest: Callable[[Array], Array]) -> Array:
    """The risks over which the greatest excess is to be least; `safest(target)` makes it so."""
    if not regret:
        return space.floor.max() - space.floor
    if space.table.utility is None:
        return np.zeros(space.states)
    from bayesdec_cli.model.numerics import find_root

    # Regret is a difference of certain equivalents, which is not linear in a mixture. But a
    # bound on it is, so search for the least bound that can be met.
    def target(bound: Array | float) -> Array:
        return space.scoring.continued(space.least_loss + bound) - space.floor

    def excess(bound: Array) -> float:
        return (safest(target(bound)) - target(bound)).max()

    low = worst(space, np.zeros(space.states), True)
    return target(find_root(excess, low, worst(space, safest(target(low)), True), rtol=1e-13))


def _played(space: Space, target: Array) -> tuple[Game[Array], Play[Array]]:
    """Played again on the scale of its own answer, until one ruinous loss no longer blurs it."""
    unit = _size(space.respond(np.ones(space.states))[0], target) or 1.0
    best, nearest = None, np.abs(target).min(where=target != 0, initial=unit * target.any())
    for _ in range(_RESCALINGS):
        game = game_of(space, np.maximum(unit, np.abs(target)), unit)
        try:
            play = game.minimax(target)
        except ProblemError:
            # A finer scale may be more than the simplex method can take.
            if best is None:
                raise
            break
        size, doubt = _size(play.risk, target), play.gap * unit
        if best is None or doubt < best[0]:
            best = doubt, size, game, play
        if doubt <= max(SLIGHT * size, TIE * nearest) or not 0 < size < 1e-2 * unit:
            break
        unit = size
    assert best is not None
    doubt, size, game, play = best
    finest = min(ends.min(where=ends > 0, initial=np.inf) for ends in space.ends)
    if doubt > _PRECISE * max(size, finest):
        hint = "bring the largest losses within about 1e9 times the differences that matter"
        raise ProblemError("rounding hides the minimax mixture", space.table.place, hint)
    return game, play


def _size(risk: Array, target: Array) -> float:
    """The worst excess over the target, from the least that the states alone would allow."""
    return float(abs((risk - target).max() + target.min()))


def safest_mixture(space: Space, regret: bool = False) -> Play[Array]:
    """An admissible minimax mixture, with the least favourable prior."""
    target = target_of(space, regret, lambda target: _played(space, target)[1].risk)
    game, play = _played(space, target)
    prices = play.prior * game.scale
    if prices.min() > SLIGHT * prices.sum():
        return play
    # A state that nature never plays may be left with more risk than it need have.
    value = (play.risk - target).max()
    better = game.improve(target + value)
    kept = (better.risk - target).max() <= value + SLIGHT * game.scale.min()
    return better._replace(prior=play.prior) if kept else play
