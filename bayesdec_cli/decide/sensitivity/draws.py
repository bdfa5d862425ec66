"""Drawing the parameters from their distributions."""

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.parameters import Parameters

_MOST_ROUNDS = 100


def uncertain(parameters: Parameters) -> dict[str, list[str]]:
    """What has a distribution, and the parameters in each: a Dirichlet's are its parts."""
    found: dict[str, list[str]] = {}
    for name, parameter in parameters.declared.items():
        if parameter.distribution is not None:
            whole = name if parameter.part is None else name.partition(".")[0]
            found.setdefault(whole, []).append(name)
    return found


def draw(parameters: Parameters, count: int, seed: list[int]) -> dict[str, Array]:
    """`count` values of each parameter that has a distribution, which may name the others.

    Each has a random stream of its own, so that fixing one leaves the others' draws as they are.
    """
    values = parameters.resolve()
    streams = {name: at for at, name in enumerate(parameters.declared)}
    parts = {name: names for names in uncertain(parameters).values() for name in names}
    drawn: dict[str, Array] = {}
    for name in _order(parameters):
        parameter = parameters.declared[name]
        formula = parameter.distribution
        if formula is None and name in values:
            values[name] = parameter.base(values)
        elif formula is not None and name not in drawn:
            if not formula.proper:
                raise ProblemError(f"'{formula.text}' cannot be drawn from", formula.place)
            found = formula.bind(values).draw(np.random.default_rng([*seed, streams[name]]), count)
            for member in parts[name]:
                part = parameters.declared[member].part
                values[member] = drawn[member] = found if part is None else found[part]
    return {name: drawn[name] for name in parts}


def _order(parameters: Parameters) -> tuple[str, ...]:
    """A distribution that names its own parameter means the base value."""
    needs = {
        name: (p.distribution.names if p.distribution else p.needs) - {name}
        for name, p in parameters.declared.items()
    }
    return parameters.ordered(needs, "drawn from")


def draw_given(evaluator: Evaluator, count: int, seed: int) -> dict[str, Array]:
    """Draws from the distributions as updated by what is given: each is kept as that is likely.

    Where evidence is so telling that few are kept, there may be fewer than `count`.
    """
    parameters = evaluator.problem.parameters
    if evaluator.base.log_evidence is None:
        return draw(parameters, count, [seed])
    kept: dict[str, Array] = {}
    # A draw is kept while its key exceeds the greatest evidence seen, which can only rise.
    keys, top = np.zeros(0), -np.inf
    for round_ in range(_MOST_ROUNDS):
        drawn = draw(parameters, count, [seed, round_])
        evidence = evaluator.fold(drawn).log_evidence
        assert evidence is not None
        top = max(top, evidence.max())
        rng = np.random.default_rng([seed, round_, len(parameters.declared)])
        keys = np.concatenate([keys, evidence + rng.exponential(1, count)])
        kept = {n: np.concatenate([kept.get(n, x[:0]), x])[keys >= top] for n, x in drawn.items()}
        keys = keys[keys >= top]
        if len(keys) >= count:
            break
    if len(keys) < 2:
        raise ProblemError("what is given rules out nearly every draw", hint="raise --draws")
    return {name: x[:count] for name, x in kept.items()}
