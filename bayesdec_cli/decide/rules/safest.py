"""The least worst risk, or regret, that a table's rules allow."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from bayesdec_cli.decide.rules.dominance import Judgement, judge
from bayesdec_cli.decide.rules.game import SLIGHT, Game, Play, Rivals
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

# The shares of the value, and of the terms it comes from, by which a proof may be off.
_OF_VALUE = 1e-8
_OF_TERMS = 1e-13


def judged(space: Space, risks: Array) -> tuple[Judgement, list[Array]]:
    """`risks` [rule, state] against all the rules, and the prior that makes each rival Bayes."""
    priors: list[Array] = []
    found: list[Array] = []

    def best(at: Array) -> Array:
        priors.extend(at)
        found.extend(map(space.least_risk, at))
        return np.arange(len(found) - len(at), len(found))

    rivals = Rivals(best, lambda numbers: np.array([found[number] for number in numbers]))
    return judge(risks, rivals), priors


def worst(space: Space, risk: Array, regret: bool) -> Array:
    """The greatest loss, or regret, of `risk` [state]; among ties, the one known most exactly."""
    losses = space.table.sign * space.amounts(risk) - regret * space.least_loss
    return np.asarray(losses[(losses - 1e-15 * np.abs(space.least_loss)).argmax()])


def target_of(space: Space, regret: bool, safest: Callable[[Array], Array]) -> Array:
    """The risks over which the greatest excess is to be least; `safest(target)` makes it so."""
    if not regret:
        return space.floor.max() - space.floor
    if space.table.utility is None:
        return space.least_loss - space.floor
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
    origin = 0.0 if regret else space.floor.max()
    target = target_of(space, regret, lambda target: _played(space, target, origin).risk)
    return _played(space, target, origin)


def _played(space: Space, target: Array, origin: float) -> Play[Array]:
    """By HiGHS where its answer can be proved. The value is the worst excess plus `origin`."""
    priors = [np.ones(space.states)]
    unit = abs((space.least_risk(priors[0]) - target).max() + target.min()) or 1.0
    game = Game(space.least_risk, np.maximum(unit, np.abs(target)), unit)
    finest = min(ends.min(where=ends > 0, initial=unit) for ends in space.ends)
    with suppress(ProblemError):
        play = game.minimax(target)
        priors, least = play.rules, play.prior @ (space.least_risk(play.prior) - target)
        for best in _admissible(space, game, play, target):
            excess = (best.risk - target).max()
            value = max(min(abs(excess + origin), abs(excess + target.min())), finest)
            if excess - least <= _OF_VALUE * value + _OF_TERMS * (play.prior @ best.risk):
                return best._replace(prior=play.prior)
    from bayesdec_cli.decide.rules.precise import precise_minimax

    return precise_minimax(space.least_risk, target, priors)


def _admissible(
    space: Space, game: Game, play: Play[Array], target: Array
) -> Iterator[Play[Array]]:
    """Admissible mixtures that are about as safe as `play`, the cheapest to find first."""
    prices, single = play.prior * game.scale, len(play.rules) == 1
    if prices.min() > SLIGHT * prices.sum() and _is_bayes(space, play):
        yield play
    if single and judged(space, play.risk[None])[0].admissible[0]:
        yield play
    # A state that nature never plays may be left with more risk than it need have.
    with suppress(ProblemError):
        if _is_bayes(space, better := game.improve(target + (play.risk - target).max())):
            yield better
    if not single and judged(space, play.risk[None])[0].admissible[0]:
        yield play


def _is_bayes(space: Space, play: Play[Array]) -> bool:
    """Whether each rule of the mixture is so for its prior, judged by where they differ."""
    gaps = np.array([space.least_risk(rule) for rule in play.rules]) - space.least_risk(play.prior)
    doubt = 1e-5 * np.abs(gaps) + _OF_TERMS * play.risk
    return bool(((gaps - doubt) @ play.prior <= 0).all())
