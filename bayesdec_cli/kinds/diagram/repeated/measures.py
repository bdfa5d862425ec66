"""A file's `measures` for a policy that repeats.

The mean of a sum is exact, and so is any figure of the total where its whole distribution is known.
Others come from simulated paths, with a standard error by the method of batch means.
"""

from collections.abc import Mapping

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.paths import FollowedPolicy, simulated
from bayesdec_cli.model.measures import MARK, TOTAL, Statistic
from bayesdec_cli.model.parts import is_discounted, is_part
from bayesdec_cli.policy.measures import statistic_value
from bayesdec_cli.policy.profile import Profile
from bayesdec_cli.policy.sections import Measures

# The simulated paths are split into so many batches.
_BATCHES = 20


def measures_of(
    problem: RepeatedDiagram,
    follower: FollowedPolicy,
    means: tuple[float, Mapping[str, float]] | None,
    profile: Profile | None,
    seed: int,
    cases: int = 1,
) -> Measures:
    """`means` are the policy's loss and channels, if known. Paths share out the `cases`."""
    values = problem.parameters.resolve()
    statistics = {k: one for m in problem.measures.values() for k, one in m.statistics.items()}
    sample: dict[str, Value] = {}

    def of(one: Statistic, sums: Mapping[str, Value], p: Array) -> float:
        x = np.broadcast_to(one.argument.unchecked({**values, **sums}), p.shape)
        return statistic_value(one, x, p, problem, values)

    found: dict[str, Array] = {}
    for key, one in statistics.items():
        if one.additive and means:
            found[key] = np.array([of(one, _sums(problem, *means), np.ones(1))])
        elif profile and profile.exact and one.variables.names <= {TOTAL}:
            sums = {TOTAL: problem.sign * profile.losses}
            found[key] = np.array([of(one, sums, profile.probabilities)])
        else:
            if not sample:
                sample = _sums(problem, *simulated(follower, problem.channels, seed, cases))
            count = np.size(sample[TOTAL])
            parts = [np.arange(count), *np.array_split(np.arange(count), _BATCHES)]
            each = (({k: np.take(x, at) for k, x in sample.items()}, len(at)) for at in parts)
            found[key] = np.array([of(one, sums, np.ones(size)) for sums, size in each])
    measures, errors = {}, {}
    for name, (formula, _) in problem.measures.items():
        overall, *batches = np.atleast_1d(formula.unchecked({**values, **found})).tolist()
        measures[name] = overall + 0.0 if np.isfinite(overall) else None
        spread = [x for x in batches if np.isfinite(x)]
        errors[name] = float(np.std(spread, ddof=1) / len(spread) ** 0.5) if spread[1:] else 0.0
    return Measures(measures, errors if sample else None)


def _sums(problem: RepeatedDiagram, loss: Value, channels: Mapping[str, Value]) -> dict[str, Value]:
    """By the names that a statistic has for them."""
    found: dict[str, Value] = {}
    for channel, x in channels.items():
        if is_part(channel) and is_discounted(channel):
            for name in set(channel.split(".", 1)):
                found[MARK + name] = found.get(MARK + name, 0.0) + x
    return found | {TOTAL: problem.sign * loss}
