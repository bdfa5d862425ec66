"""Rules in their order: actions, then each experiment's, with the last outcome varying fastest."""

from functools import cache
from math import prod

import numpy as np

from bayesdec_cli.decide.rules.sets import Rules, Run
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.table import RULE_DEPTH


def first_rules(space: Space, count: int) -> tuple[Rules, Array]:
    """At most `count` rules, and their risks [rule, state]."""

    @cache
    def first(depth: int, node: int, count: int) -> tuple[Rules, Array]:
        risks = [space.acting(depth, node)[:count]]
        runs: list[Run] = []
        for experiment, outcomes, nodes in space.forks(depth, node):
            if not (room := count - sum(map(len, risks))):
                break
            RULE_DEPTH.check(depth + 1, space.table.place, "lower --limit")
            children, wanted = [], room
            risk = np.full((1, space.states), space.charges[experiment])
            for outcome, child in zip(outcomes[::-1], nodes[::-1], strict=True):
                rules, after = first(depth + 1, child, wanted)
                children.append(rules)
                wanted = -(-wanted // len(rules))
                risk = (space.likelihoods[experiment][outcome] * after)[:, None] + risk
                risk = risk.reshape(-1, space.states)
            risks.append(risk[:room])
            picks = _digits(len(risks[-1]), [len(rules) for rules in children[::-1]])
            runs.append(Run(experiment, outcomes, children[::-1], picks))
        return Rules(np.arange(len(risks[0])), runs), np.concatenate(risks)

    try:
        return first(0, 0, count)
    finally:
        first.cache_clear()


def _digits(count: int, radices: list[int]) -> Array:
    """The first `count` numbers in a mixed radix, as [number, place]."""
    digits = np.empty((len(radices), count), dtype=np.min_scalar_type(max(radices)))
    stride = prod(radices)
    for row, radix in zip(digits, radices, strict=True):
        stride //= radix
        cycle = np.arange(radix, dtype=digits.dtype).repeat(stride)
        row[:] = np.tile(cycle, -(-count // len(cycle)))[:count]
    return digits.T
