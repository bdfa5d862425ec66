"""The joint distribution of the parameters: random draws, or the values at given normal scores.

Both go through the parameters in one order (ancestral sampling), so a distribution may name
another parameter that has one.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bayesdec_cli.decide.engine import SEED
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution, special
from bayesdec_cli.model.distributions.bounded import Beta
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.parts import Dirichlet
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression, Number, names_of
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.table import Table, covering

_COVERING_DRAWS = 2**13


class JointSampler:
    """`wholes` are what has a distribution, and the parameters in each: a Dirichlet's parts."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.formulas: dict[str, Formula] = {}
        self.wholes: dict[str, list[str]] = {}
        for name, parameter in parameters.declared.items():
            if parameter.distribution is not None:
                self.formulas[name] = parameter.distribution
                whole = name if parameter.part is None else name.partition(".")[0]
                self.wholes.setdefault(whole, []).append(name)

    @property
    def dimensions(self) -> int:
        """How many scores make a point: the last part of a Dirichlet takes what is left."""
        return sum(max(len(parts) - 1, 1) for parts in self.wholes.values())

    def marginals(self) -> dict[str, tuple[float, float]] | None:
        """Each parameter's mean and sd; None unless the wholes are independent and proper."""
        values, found = self.parameters.resolve(), {}
        for name, formula in self.formulas.items():
            named = self.parameters.closure(formula.names - {name})
            if named & self.formulas.keys() or not formula.proper:
                return None
            bound, part = formula.bind(values), self.parameters.declared[name].part
            mean, sd = (float(x if part is None else x[part]) for x in (bound.mean, bound.sd))
            found[name] = mean, sd
        return found

    def draw(self, count: int, seed: list[int]) -> dict[str, Array]:
        """Each has a random stream of its own, so that fixing one leaves the others' draws."""
        streams = {name: at for at, name in enumerate(self.parameters.declared)}
        return self._ancestral(
            lambda name, bound: bound.draw(np.random.default_rng([*seed, streams[name]]), count)
        )

    def at_scores(self, scores: Array) -> dict[str, Array]:
        """The quantiles at standard normal `scores` [dimension, point]."""
        rows = iter(scores)
        return self._ancestral(lambda _, bound: _quantiles(bound, rows))

    def covered(self, problem: Problem) -> Problem:
        """`problem`, with the outcomes that its experiments give in all but the rarest draws."""
        if not self.moves_outcomes(problem):
            return problem
        return covering(problem, self.draw(_COVERING_DRAWS, [SEED]))

    def moves_outcomes(self, problem: Problem) -> bool:
        """Whether an experiment such as `poisson(rate)` may depend on an uncertain parameter."""
        if not isinstance(problem, Table):
            return False
        names = frozenset[str]().union(
            *(e.counts.formula.names for e in problem.experiments if e.counts)
        )
        carried = [value for state in problem.state_values for value in state.values()]
        named = self.parameters.closure(names | names_of(*carried)) if names else names
        return not named.isdisjoint(self.formulas)

    def _ancestral(self, take: Callable[[str, Distribution], Array]) -> dict[str, Array]:
        declared, values = self.parameters.declared, self.parameters.resolve()
        parts = {name: names for names in self.wholes.values() for name in names}
        # A distribution that names its own parameter means the base value.
        needs = {
            name: (p.distribution.names if p.distribution else p.needs) - {name}
            for name, p in declared.items()
        }
        drawn: dict[str, Array] = {}
        for name in self.parameters.ordered(needs, "drawn from"):
            formula = self.formulas.get(name)
            if formula is None and name in values:
                # One that is not defined at some draw is found when that draw is solved.
                values[name] = _unchecked(declared[name].value, values)
            elif formula is not None and name not in drawn:
                if not formula.proper:
                    raise ProblemError(f"'{formula.text}' cannot be drawn from", formula.place)
                found = take(name, formula.bind(values))
                for member in parts[name]:
                    part = declared[member].part
                    values[member] = drawn[member] = found if part is None else found[part]
        return {name: drawn[name] for name in parts}


def _unchecked(number: Number | None, values: Values) -> Value:
    assert number is not None
    return number.unchecked(values) if isinstance(number, Expression) else number


def _quantiles(distribution: Distribution, scores: Iterator[Array]) -> Array:
    if not isinstance(distribution, Dirichlet):
        return _at_score(distribution, next(scores))
    # Stick breaking: each part is a beta share of what the earlier ones leave.
    counts, parts = distribution.weights, []
    left: Value = 1.0
    for at in range(len(counts) - 1):
        own, later = counts[at], counts[at + 1 :].sum(axis=0)
        both = (own > 0) & (later > 0)
        beta = Beta(np.where(both, own, 1.0), np.where(both, later, 1.0))
        share = np.where(both, _at_score(beta, next(scores)), own > 0)
        parts.append(left * share)
        left = left * (1 - share)
    return np.stack([*parts, left])


def _at_score(distribution: Distribution, z: Array) -> Array:
    """From the nearer tail, whose probability keeps its digits."""
    tail, upper = special().ndtr(-np.abs(z)), z > 0
    if np.prod(distribution.batch_shape) > 1:
        return np.where(upper, distribution.quantile(tail, True), distribution.quantile(tail))
    found = np.empty(len(z))
    found[upper] = distribution.quantile(tail[upper], True)
    found[~upper] = distribution.quantile(tail[~upper])
    return found
