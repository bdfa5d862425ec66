"""A problem at one set of parameter values, in the terms that planning a sample needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bayesdec_cli.decide.sampling.candidates import estimates_for
from bayesdec_cli.decide.sampling.closed import Pair, lot_of, pair_of
from bayesdec_cli.decide.sampling.future import over_next
from bayesdec_cli.decide.sampling.layout import cells_of, states_of, windows_of
from bayesdec_cli.decide.sampling.learner import Learner
from bayesdec_cli.decide.sampling.simulation import BIN, Bins, Simulator
from bayesdec_cli.decide.sampling.stakes import SEEN, Actions, Stakes
from bayesdec_cli.decide.sampling.states import States
from bayesdec_cli.decide.sampling.windows import Windows
from bayesdec_cli.infer.marginals.exact import Exact
from bayesdec_cli.infer.parametric import Fitted
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.algebra import call, term_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import ProblemError, listing
from bayesdec_cli.model.expression import Expression, Term, degree, evaluate, names_of
from bayesdec_cli.model.numerics import crossings
from bayesdec_cli.model.observe import observe
from bayesdec_cli.model.parametric import Parametric, Sample
from bayesdec_cli.model.sampling import OUTCOME, SIZE, Statistic, rest_of_lot, statistic_of
from bayesdec_cli.model.statistical import ESTIMATE, NEXT


@dataclass(eq=False)
class Setting:
    """`p_h0` is the probability that a test's null has now.

    With `check`, every approximation is made in another way, so that its error shows.
    """

    problem: Parametric
    values: Values
    posterior: Posterior
    p_h0: float | None
    seed: int
    check: bool = False

    def __post_init__(self) -> None:
        self.samples = self.problem.model.samples
        self.statistics = [self._statistic(sample) for sample in self.samples]
        self.groups = [self._among(sample.likelihood.names) for sample in self.samples]
        self.losses = self._losses()
        self.named = names_of(*self.losses.values())
        self.quadratic = "" in self.losses and degree(self.losses[""].term, [ESTIMATE]) == 2
        self.names = self._doubtful()
        self.stakes_for = cache(self._stakes)
        self._states = cache(partial(states_of, self))

    def rechecked(self, turn: int = 0) -> "Setting":
        return replace(self, seed=self.seed + turn, check=True)

    def _among(self, names: frozenset[str]) -> list[str]:
        return [name for name in self.problem.unknowns if name in names and name != NEXT]

    def _statistic(self, sample: Sample) -> Statistic:
        sampling = self.problem.sampling
        single = sampling is None or 1.0 in (sampling.size, sampling.most)
        statistic = statistic_of(sample.likelihood, self.problem.unknowns, single)
        if statistic.formula.family.name != "hypergeometric" or sample.data is None:
            return statistic
        formula = rest_of_lot(statistic.formula, *self._taken(sample))
        return Statistic(formula, f"{statistic.meaning}, drawn from what is left of the lot")

    def _taken(self, sample: Sample) -> tuple[float, float]:
        """The size and the outcome of the data, where the likelihood is of a whole sample."""
        data = observe(sample.likelihood, sample.data, sample.whole, self.values)
        return (
            (float(data.size), float(data.total)) if data and data.size is not None else (0.0, 0.0)
        )

    def _losses(self) -> Mapping[str, Expression]:
        problem = self.problem
        if problem.estimate:
            return {"": problem.estimate.loss or self._miss(problem.estimate.of)}
        if test := problem.test:
            null, other = self.hypotheses
            terms = {"accept": (test.wrong_accept, other), "reject": (test.wrong_reject, null)}
            return {
                name: Expression(call("*", term_of(loss), wrong.term), test.h0.text, test.place)
                for name, (loss, wrong) in terms.items()
            }
        assert problem.actions
        return {
            name: Expression(call("*", float(problem.sign), amount.term), amount.text, amount.place)
            for name, amount in problem.actions.items()
        }

    def _miss(self, of: Expression) -> Expression:
        """Zero-one loss."""
        if not all(
            self.posterior.marginal(n).discrete for n in of.names & {*self.problem.unknowns}
        ):
            message = f"no sample helps under zero-one loss: no estimate hits '{of.text}' exactly"
            hint = f"use squared or absolute loss, or one such as abs(estimate - {of.text}) > 0.05"
            raise ProblemError(message, of.place, hint)
        return Expression(call("not", call("=", ESTIMATE, of.term)), of.text, of.place)

    @cached_property
    def spikes(self) -> list[float]:
        """The values to which a test gives a probability of their own: h0's, and maybe h1's."""
        test = self.problem.test
        if not test or all(self.posterior.marginal(name).discrete for name in test.point):
            return []
        if len(unknowns := self._among(frozenset(self.problem.unknowns))) > 1:
            message = f"a sample cannot be planned for a point null in {listing(unknowns)} together"
            raise ProblemError(message, test.h0.place, "test a narrow interval instead")
        fixed = [*test.point.values(), *test.other_point.values()]
        return [float(value(self.values)) for value in fixed]

    @cached_property
    def hypotheses(self) -> tuple[Expression, Expression]:
        test = self.problem.test
        assert test is not None
        null, other, *_ = [call("=", *test.point, at) for at in self.spikes] + [None, None]
        h0 = null or test.h0.term
        h1 = other or (test.h1.term if test.h1 else call("not", h0))
        return Expression(h0, test.h0.text, test.place), Expression(h1, test.h0.text, test.place)

    def _doubtful(self) -> list[str]:
        """The unknowns to keep. One that the sample says nothing of may be taken at its mean."""
        sampled = [name for group in self.groups for name in group]
        others = [n for n in self._among(self.named) if n not in sampled]
        affine = all(degree(loss.term, others) <= 1 for loss in self.losses.values())
        if others and affine and self.posterior.independent([*sampled, *others]):
            means = {name: float(self.posterior.marginal(name).mean) for name in others}
            self.values, others = {**self.values, **means}, []
        if not all(self.groups):
            likelihood = self.samples[self.groups.index([])].likelihood
            raise ProblemError("a sample from this says nothing of any unknown", likelihood.place)
        return [*dict.fromkeys(sampled), *others]

    @cached_property
    def apart(self) -> bool:
        """Whether there are several samples, each about an independent unknown of its own."""
        own = [name for group in self.groups for name in group]
        return (
            own == self.names
            and 1 < len(own) == len(self.samples)
            and self.posterior.independent(own)
        )

    @property
    def drawn(self) -> bool:
        return len(self.names) > 1 and not self.apart

    @cached_property
    def simulator(self) -> Simulator:
        assert isinstance(self.posterior, Fitted)
        spare = len(self.samples) + (NEXT in self.named)
        return Simulator(self.posterior, self.names, spare, self.seed + self.check)

    @cached_property
    def cells(self) -> Bins:
        return cells_of(self)

    @cached_property
    def windows(self) -> Windows | None:
        return windows_of(self)

    def evaluate(self, expression: Expression, values: Values) -> Array:
        """In each state of `values`, averaged over `next`."""
        if BIN in values:
            return self.cells.mean(partial(self.evaluate, expression), values)
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        known = {**self.values, **values}
        value = expression.unchecked if self.problem.estimate else expression
        if NEXT not in expression.names or NEXT in known:
            return np.broadcast_to(value(known), shape)
        mean = over_next(expression, value, self.future, known, self.check)
        return np.broadcast_to(mean, shape)

    @property
    def future(self) -> Formula:
        """The distribution of `next` in each state."""
        formula: Formula = self.posterior.future.formula  # type: ignore[attr-defined]
        if formula.family.name == "hypergeometric":
            hint = "write the amount in the unknown, n and x"
            raise ProblemError(
                "what comes next from a lot depends on the sample", formula.place, hint
            )
        return formula

    def learner(
        self, spend: Callable[[int], None], arm: int = 0, conjugate: bool = True
    ) -> Learner:
        pair = self._pair(arm) if conjugate else None
        # A pair needs its states only as landmarks.
        states = (lambda n: self._states(arm, 1)) if pair else partial(self.states, arm)
        windows = None if pair else self.windows
        return Learner(self.statistics[arm].formula, self.values, states, pair, spend, windows)

    def _pair(self, arm: int) -> Pair | None:
        name = self.groups[arm][0]
        curved = any(degree(loss.term, [name, NEXT]) > 2 for loss in self.losses.values())
        if (
            self.drawn
            or self.problem.test
            or curved
            or (self.problem.estimate and not self.quadratic)
        ):
            return None
        marginal = self.posterior.marginal(name)
        prior = marginal.distribution if isinstance(marginal, Exact) else None
        # Quadrature falls short in this one's tail; these families keep a quadratic one in it.
        if NEXT in self.named and not (
            self.problem.estimate
            and prior
            and prior.name == "inv_gamma"
            and self.future.family.name in ("exponential", "gamma", "normal")
        ):
            return None
        statistic, stated = self.statistics[arm].formula, self.problem.model.prior.get(name)
        if statistic.family.name != "hypergeometric":
            return pair_of(name, prior, statistic, self.values) if prior else None
        if not (stated and stated.names <= self.values.keys()):
            return None
        taken = self._taken(self.samples[arm])
        return lot_of(name, stated.bind(self.values), taken, statistic, self.values)

    def states(self, arm: int, n: int) -> States:
        return self._states(arm * self.apart, self.bracket(n))

    def bracket(self, n: int) -> int:
        """The size whose states serve `n`, and others near it."""
        if self.drawn:
            return 1
        return int(min(8 ** -(-max(int(n) - 1, 1).bit_length() // 3), max(self.largest, 1)))

    @cached_property
    def largest(self) -> float:
        """The largest size that the likelihoods allow."""
        found: Any = np.inf
        for statistic in self.statistics:
            numbers = statistic.formula.arguments
            if statistic.formula.family.name == "hypergeometric":
                at = {**self.values, **dict.fromkeys(self.names, 0.0), SIZE: 1.0}
                found = min(
                    found, evaluate(numbers["population"], at) // evaluate(numbers["n"], at)
                )
            elif SIZE not in statistic.formula.names:
                found = 1
        return float(found)

    def turns(self, grid: Array, n: int, outcome: Callable[[Array], Value]) -> Array:
        """Where an action's loss has a kink or meets another's, given the `outcome` in a state."""
        name = self.names[0]

        def turn(term: Term, at: Array) -> Array:
            seen: Values = {SIZE: float(n), OUTCOME: outcome(at)} if SEEN & self.named else {}
            return self.evaluate(
                Expression(term, "the loss", self.problem.place), {name: at, **seen}
            )

        found = (crossings(partial(turn, term), grid) for term in self.actions.turns(name))
        return np.concatenate([grid[:0], *found])

    @cached_property
    def actions(self) -> Actions:
        groups = self.groups if self.apart else [[*self.names, NEXT]]
        return Actions([*self.losses.values()], groups, self.evaluate)

    def _stakes(self, bracket: int) -> Stakes:
        estimate = self.problem.estimate
        if estimate is None:
            return self.actions
        if not self.quadratic and (self.named & SEEN or len(self.samples) > 1):
            message = "with several samples, n or x, the loss must be quadratic in 'estimate'"
            raise ProblemError(message, self.losses[""].place)
        return estimates_for(self, estimate.of, bracket)
