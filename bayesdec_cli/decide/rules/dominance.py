"""Whether a mixture dominates a rule, asked of many rules with few linear programs."""

from typing import Generic, NamedTuple

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.rules.game import SLIGHT, Game, Play, R, spread
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

_BLOCK = 2**22


class Judgement(NamedTuple, Generic[R]):
    """Each rule's verdict is `plays[by[rule]]`: its witness prior, or what dominates it."""

    admissible: Array
    by: Array
    plays: list[Play[R]]


def judge(risks: Array, game: Game[R]) -> Judgement[R]:
    """Judge `risks` [rule, state] against all the rules of `game`."""
    admissible = np.zeros(len(risks), dtype=bool)
    by = np.full(len(risks), -1)
    plays: list[Play[R]] = []
    scaled = risks / game.scale
    # What dominates a good rule dominates many worse ones.
    waiting = order = np.argsort(scaled.sum(axis=1), kind="stable")
    rest = np.ascontiguousarray(scaled[order].T)
    for rule in track(order.tolist(), "comparing rules"):
        if by[rule] >= 0:
            continue
        play = game.minimax(risks[rule], roughly=True)
        gain = (risks[rule] - play.risk) / game.scale
        if gain.min() <= SLIGHT and (play.prior * game.scale).min() <= SLIGHT * (
            play.prior @ game.scale
        ):
            play = game.improve(np.maximum(play.risk, risks[rule]))
            gain = (risks[rule] - play.risk) / game.scale
        admissible[rule] = gain.max() <= SLIGHT
        by[rule] = len(plays)
        reached = play.risk / game.scale
        covered = np.flatnonzero((rest >= reached[:, None] - TIE).all(axis=0))
        covered = covered[by[waiting[covered]] < 0]
        covered = covered[(rest[:, covered] > reached[:, None] + SLIGHT).any(axis=0)]
        by[waiting[covered]] = len(plays)
        plays.append(play)
        if len(plays) % 16 == 1:
            still = by[waiting] < 0
            waiting, rest = waiting[still], rest.compress(still, axis=1)
    return Judgement(admissible, by, plays)


def covering(risks: Array, rivals: Array) -> Array:
    """For each of `risks`, one of `rivals` that is nowhere worse, or -1."""
    found = np.full(len(risks), -1)
    order = np.argsort((rivals / spread(rivals)).sum(axis=1), kind="stable")
    lowered = (rivals - TIE * np.abs(rivals))[order]
    waiting, rest, done = np.arange(len(risks)), np.ascontiguousarray(risks.T), 0
    while len(waiting) and done < len(rivals):
        block = lowered[done : done + max(1, _BLOCK // len(waiting))]
        covers = block[:, :1] <= rest[0]
        for state in range(1, len(rest)):
            covers &= block[:, state, None] <= rest[state]
        if (hit := covers.any(axis=0)).any():
            found[waiting[hit]] = order[done + covers[:, hit].argmax(axis=0)]
            waiting, rest = waiting[~hit], rest.compress(~hit, axis=1)
        done += len(block)
    return found
