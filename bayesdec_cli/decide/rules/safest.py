"""The least worst risk, or regret, that a table's rules allow."""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.decide.rules.game import SLIGHT, Game, Play
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array


def game_of(space: Space) -> Game[Array]:
    """The game among all rules, each known by a prior for which `space.respond` finds it."""
    typical = np.abs(space.respond(np.ones(space.states))[0]).max()
    largest = max(np.abs(space.charges).max(initial=0), *(ends.max() for ends in space.ends))
    scale = np.full(space.states, max(typical, 1e-6 * largest) or 1.0)
    return Game(lambda prior: (space.respond(prior)[0], prior), scale)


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


def safest_mixture(space: Space, regret: bool = False) -> Play[Array]:
    """An admissible minimax mixture, with the least favourable prior."""
    game = game_of(space)
    target = target_of(space, regret, lambda target: game.minimax(target).risk)
    play = game.minimax(target)
    if play.prior.min() > SLIGHT:
        return play
    # A state that nature never plays may be left with more risk than it need have.
    return game.improve(target + (play.risk - target).max())._replace(prior=play.prior)
