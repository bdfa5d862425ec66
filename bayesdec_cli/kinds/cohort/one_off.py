"""A guard against a lump sum in a state, which the default half count would shrink."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Term
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.movement import MarkovChain, Movement
from bayesdec_cli.model.parts import is_part


def check_one_off(movement: Movement) -> None:
    """Refuse an amount that only cycle 1 can earn. `movement` is at its first block."""
    cohort, schedule = movement.cohort, movement.schedule
    probes = None
    for at, state in enumerate(cohort.states):
        name, there = cohort.state_names[at], movement.members[:2, at]
        for key, number in state.amounts.items() if there.any() else ():
            if is_part(key) or schedule.by_stay(number):
                continue
            if isinstance(number, Expression) and schedule.timed(number) and schedule.last > 1:
                probes = probes or schedule.in_cycles([1, 2, 3, max(schedule.last, 3)])
                if _only_at_first(number, probes, schedule.last, schedule.ndim):
                    raise _one_off(cohort, f"state '{name}' has a {key} for cycle 1 alone", key, at)
            if there[0].any() and isinstance(movement, MarkovChain):
                stays = [i for i, move in enumerate(cohort.moves) if move[:2] == (at, at)]
                paid = schedule.full(schedule.value(number))[0, 0]
                if paid.any() and not movement.moving(stays)[:, 0].any():
                    cause = f"all who start in state '{name}' leave it at once, and it has a {key}"
                    raise _one_off(cohort, cause, key, at)


def _one_off(cohort: Cohort, cause: str, key: str, state: int) -> ProblemError:
    return ProblemError(
        f"{cause}, which the half-cycle count would shrink",
        cohort.states[state].place,
        f"for a one-off amount, write 'on_entry: {{{key}: ...}}' in the state, or put it on "
        "the branch above; to have it counted by halves, write 'count: half' beside "
        "'markov', as 'bayesdec convert' does",
        cohort.stating_count,
    )


def _only_at_first(amount: Expression, probes: Values, cycles: int, ndim: int) -> bool:
    """Whether an amount, or a term of its sum, is larger in cycle 1 and level from then on."""
    for term in _terms(amount.term):
        values = np.abs(Expression(term, amount.text).unchecked(probes))
        if values.ndim > ndim:
            level = (values[1:] == values[1]).all(axis=0) & ((values[1] == 0) | (cycles > 2))
            if (level & (values[0] > values[1])).any():
                return True
    return False


def _terms(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Call) and term.name in ("+", "-"):
        for argument in term.arguments:
            yield from _terms(argument)
