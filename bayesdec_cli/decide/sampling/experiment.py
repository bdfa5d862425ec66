"""A problem at one set of parameter values, in the terms that planning a sample needs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from math import isqrt
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.decide.engine import SEED
from bayesdec_cli.decide.sampling.conjugate import ConjugatePair, lot_of, pair_of
from bayesdec_cli.decide.sampling.grid import (
    FAMILIES,
    Resolution,
    States,
    Updater,
    Windows,
    centre_and_spread,
    every_value,
    kept,
    levels,
    outcome_of,
    outline,
    quadrature,
)
from bayesdec_cli.decide.sampling.simulation import (
    BIN,
    POINTS,
    Bins,
    Simulated,
    Simulator,
    binned,
    draw_from,
    normalised,
)
from bayesdec_cli.decide.sampling.terminal_loss import (
    MOST_CANDIDATES,
    SEEN,
    ActionLoss,
    EstimationLoss,
    PredictionLoss,
    TerminalLoss,
    over_next,
)
from bayesdec_cli.decide.statistical import hypotheses
from bayesdec_cli.decide.statistical.kinds import acting_now
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.infer.marginals.exact import Exact
from bayesdec_cli.infer.parametric import Fitted, infer, posterior_of
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.algebra import call, switches, term_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.data import Summary
from bayesdec_cli.model.distributions.bounded import Uniform
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Limit, ProblemError, listing
from bayesdec_cli.model.expression import Expression, Term, degree, evaluate, names_of
from bayesdec_cli.model.numerics import crossings
from bayesdec_cli.model.observe import observe
from bayesdec_cli.model.parametric import Parametric, Sample
from bayesdec_cli.model.sampling import OUTCOME, SIZE, Statistic, rest_of_lot, statistic_of
from bayesdec_cli.model.statistical import ESTIMATE, NEXT

VALUES = Limit("values to choose from in planning a sample under zero-one loss", 2_001)

_FEW_ATOMS = 2_500
_FOR_ACTIONS = Resolution(order=8, width=3.0, most=60)
_FOR_MOMENTS = Resolution(order=8, width=3.0, most=600)
_FOR_ESTIMATES = Resolution(order=3, width=0.35, most=700, parts=4)

# Parameters, each with its value.
Case: TypeAlias = tuple[tuple[str, float], ...]


@dataclass(eq=False)
class Experiment:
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
        self.terminal_loss = cache(self._terminal)
        self._states = cache(partial(_states_for, self))

    def rechecked(self, turn: int = 0) -> "Experiment":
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
    def point_masses(self) -> list[float]:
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
        null, other, *_ = [call("=", *test.point, at) for at in self.point_masses] + [None, None]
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
    def independent(self) -> bool:
        """Whether there are several samples, each about an independent unknown of its own."""
        own = [name for group in self.groups for name in group]
        return (
            own == self.names
            and 1 < len(own) == len(self.samples)
            and self.posterior.independent(own)
        )

    @property
    def tied(self) -> bool:
        return len(self.names) > 1 and not self.independent

    @cached_property
    def simulator(self) -> Simulator:
        assert isinstance(self.posterior, Fitted)
        spare = len(self.samples) + (NEXT in self.named)
        return Simulator(self.posterior, self.names, spare, self.seed + self.check)

    @cached_property
    def bins(self) -> Bins:
        return _bins(self)

    @cached_property
    def windows(self) -> Windows | None:
        return _windows(self)

    def evaluate(self, expression: Expression, values: Values) -> Array:
        """In each state of `values`, averaged over `next`."""
        if BIN in values:
            return self.bins.mean(partial(self.evaluate, expression), values)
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

    def updater(
        self, spend: Callable[[int], None], arm: int = 0, conjugate: bool = True
    ) -> Updater:
        pair = self._pair(arm) if conjugate else None
        # A pair needs its states only as landmarks.
        states = (lambda n: self._states(arm, 1)) if pair else partial(self.states, arm)
        windows = None if pair else self.windows
        return Updater(self.statistics[arm].formula, self.values, states, pair, spend, windows)

    def _pair(self, arm: int) -> ConjugatePair | None:
        name = self.groups[arm][0]
        curved = any(degree(loss.term, [name, NEXT]) > 2 for loss in self.losses.values())
        if (
            self.tied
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
        return self._states(arm * self.independent, self.size_class(n))

    def size_class(self, n: int) -> int:
        """The size whose states serve `n`, and others near it."""
        if self.tied:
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

    def breakpoints(self, grid: Array, n: int, outcome: Callable[[Array], Value]) -> Array:
        """Where an action's loss has a kink or meets another's, given the `outcome` in a state."""
        name = self.names[0]

        def turn(term: Term, at: Array) -> Array:
            seen: Values = {SIZE: float(n), OUTCOME: outcome(at)} if SEEN & self.named else {}
            return self.evaluate(
                Expression(term, "the loss", self.problem.place), {name: at, **seen}
            )

        found = (crossings(partial(turn, term), grid) for term in self.actions.breakpoints(name))
        return np.concatenate([grid[:0], *found])

    @cached_property
    def actions(self) -> ActionLoss:
        groups = self.groups if self.independent else [[*self.names, NEXT]]
        return ActionLoss([*self.losses.values()], groups, self.evaluate)

    def _terminal(self, size_class: int) -> TerminalLoss:
        estimate = self.problem.estimate
        if estimate is None:
            return self.actions
        if not self.quadratic and (self.named & SEEN or len(self.samples) > 1):
            message = "with several samples, n or x, the loss must be quadratic in 'estimate'"
            raise ProblemError(message, self.losses[""].place)
        return _estimation_loss(self, estimate.of, size_class)


def _spaced(points: Array, most: int) -> Array:
    """At most about `most` of `points`, with none so near another as to upset interpolation."""
    points = distinct(points[np.isfinite(points)])
    points = points[:: -(-len(points) // most)]
    gaps = np.diff(points)
    if len(gaps) < 3:
        return points
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    return np.asarray(points[np.append(True, gaps > 0.02 * beside)])


def _estimation_loss(experiment: Experiment, of: Expression, size_class: int) -> EstimationLoss:
    """With candidates at the edges of the states' panels, so that no panel holds a kink."""
    loss, posterior, evaluate = experiment.losses[""], experiment.posterior, experiment.evaluate
    if experiment.quadratic:
        shares = np.array([0.16, 0.5, 0.84])
        low, middle, high = evaluate(
            of, {n: posterior.marginal(n).quantile(shares) for n in experiment.names}
        )
        step = max(abs(low - middle), abs(high - middle)) or abs(middle) or 1.0
        return EstimationLoss(loss, middle + step * np.array([-1, 0, 1]), True, evaluate)
    edges = experiment.states(0, size_class).edges
    if edges is None or NEXT in of.names:
        named = [name for name in experiment.problem.unknowns if name in of.names]
        draws = posterior.draws(named, 50 * MOST_CANDIDATES, np.random.default_rng(experiment.seed))
        targets = evaluate(of, draws.values)
        whole = bool((targets == np.round(targets)).all())
        # Candidates lie closer together than `next` strays.
        count = (
            200
            if experiment.windows
            else np.clip(8 * _prior_width(experiment), 200, MOST_CANDIDATES)
        )
        count *= 0.6 if experiment.check else 1
        tried = targets if whole else np.quantile(targets, levels(np.linspace(-4, 4, int(count))))
    else:
        whole = posterior.marginal(experiment.names[0]).discrete
        tried = evaluate(of, {experiment.names[0]: edges})
    if experiment.problem.estimate and experiment.problem.estimate.loss is None:
        VALUES.check(len(tried := distinct(tried)), of.place, "use absolute loss")
        return EstimationLoss(loss, tried, False, evaluate)
    kinked = any(switches(loss.term, experiment.problem.unknowns))
    if whole and len(tried := distinct(tried)) < MOST_CANDIDATES // 2:
        # The best estimate may lie between the values that the unknown can take.
        tried = between(tried, MOST_CANDIDATES // len(tried))
    candidates, smooth = (
        _spaced(tried, MOST_CANDIDATES // (1 + experiment.check)),
        not (whole and kinked),
    )
    found = EstimationLoss(loss, candidates, smooth, evaluate)
    if loss.names & {*experiment.problem.unknowns} == {NEXT} and not experiment.tied:
        future, values = experiment.future, experiment.values
        return PredictionLoss(found, lambda at: future.bind({**values, **at}), experiment.check)
    return found


def simulate(experiment: Experiment, points: int) -> Simulated:
    """Draws of the unknowns, and of `next` if it is named, with a spare score for each sample."""
    states, spare, effective = experiment.simulator.draw(points)
    if NEXT in experiment.named:
        future, logs = draw_from(
            experiment.future.bind({**experiment.values, **states.values}), spare[-1]
        )
        with np.errstate(divide="ignore"):
            states = States(
                states.values | {NEXT: future}, normalised(np.log(states.weights) + logs)
            )
    return Simulated(states._replace(weights=_test_weights(experiment, states)), spare, effective)


def _bins(experiment: Experiment) -> Bins:
    # Features that name n or x are evaluated for every outcome and every draw.
    names_sample = not experiment.problem.estimate and experiment.actions.names_sample
    # Regression cannot take over from bins that are too few for such an estimate.
    searched = experiment.problem.estimate and not experiment.quadratic
    found = kept(simulate(experiment, POINTS[0 if names_sample else 2 if searched else 1]).states)
    # An estimate feels the width of a bin more than the noise in its mean.
    count = (4_000 if experiment.problem.estimate else 1_000) * (0.6 if experiment.check else 1)
    formula = experiment.statistics[0].formula
    outcome = outcome_of(formula, {**experiment.values, **found.values}, 1)
    centre, spread = centre_and_spread(outcome, len(found.weights))
    if not np.ptp(centre):
        return binned(found, [(spread, int(count))])
    # Where several arguments move, the outcome's spread tells apart what its centre does not.
    if sum(np.ndim(a) > 0 for a in outcome.arguments) > 1 or formula.components:
        return binned(found, [(spread, isqrt(int(count)) // 2), (centre, 4 * isqrt(int(count)))])
    return binned(found, [(centre, int(count))])


def _windows(experiment: Experiment) -> Windows | None:
    """None where no posterior is needed far from the turns of the losses, or none could be had."""
    problem, marginal = experiment.problem, experiment.posterior.marginal(experiment.names[0])
    rough = problem.estimate and not experiment.quadratic
    wanted = problem.estimate or (OUTCOME in experiment.named and not problem.test)
    simple = len(experiment.samples) == len(experiment.names) == 1 and not marginal.discrete
    if not (wanted and simple and experiment.statistics[0].formula.family.name in FAMILIES):
        return None
    if problem.sampling and problem.sampling.sequential:
        return None
    if not (problem.estimate and rough and NEXT in experiment.named):
        return Windows(marginal, 0.25 if rough else 1.0, 400 if experiment.check else 281)
    # A forecast needs the states only to lie closer together than `next` strays.
    plain = problem.estimate.of.term == NEXT and experiment.names[0] not in experiment.named
    far = plain and problem.estimate.loss and _prior_width(experiment) > 25
    return Windows(marginal, 0.0, 56 if experiment.check else 40) if far else None


def _prior_width(experiment: Experiment) -> float:
    """How many times as wide as the spread of `next` the likely states lie."""
    if len(experiment.names) > 1 or NEXT not in experiment.named:
        return 0.0
    at = experiment.posterior.marginal(experiment.names[0]).quantile(np.linspace(0.16, 0.84, 9))
    centre, spread = centre_and_spread(
        experiment.future.bind({**experiment.values, experiment.names[0]: at}), 9
    )
    return float(np.ptp(centre) / spread.mean())


def _states_for(experiment: Experiment, arm: int, n: int) -> States:
    if experiment.tied:
        return experiment.bins.states
    name = experiment.groups[arm][0]
    if len(experiment.point_masses) == 2:
        return _under_test(
            experiment, States({name: np.array(experiment.point_masses[1:])}, np.ones(1))
        )
    found = _grid(experiment, arm, n)
    return found if experiment.independent else _under_test(experiment, found)


def _grid(experiment: Experiment, arm: int, n: int) -> States:
    problem, name = experiment.problem, experiment.groups[arm][0]
    marginal = experiment.posterior.marginal(name)
    moments = not problem.estimate or experiment.quadratic

    def signal(at: Array) -> tuple[Array, Array]:
        known = {**experiment.values, name: at}
        return centre_and_spread(outcome_of(experiment.statistics[arm].formula, known, n), len(at))

    def turns(grid: Array) -> Array:
        found = np.array(experiment.point_masses)
        if not problem.estimate and not experiment.independent:
            seen = signal(grid)[0]
            found = np.append(
                found, experiment.breakpoints(grid, n, lambda at: np.interp(at, grid, seen))
            )
        return found[(found > grid[0]) & (found < grid[-1])]

    if marginal.discrete:
        values = marginal.grid()
        # Only a sum that is smooth between the losses' turns can do without some of its terms.
        smooth = moments and not experiment.independent and NEXT not in experiment.named
        if len(values) <= _FEW_ATOMS or not smooth or (np.diff(values) != 1).any():
            return every_value(name, marginal, values)
    # Without one turn to be finest about, the mesh must be fine everywhere.
    even = (
        problem.estimate
        or experiment.independent
        or (problem.sampling and problem.sampling.sequential)
    )
    resolution = _FOR_ESTIMATES if not moments else _FOR_MOMENTS if even else _FOR_ACTIONS
    if not moments and NEXT in experiment.named and experiment.windows:
        resolution = _FOR_ACTIONS._replace(most=0)
    # Samples with the same points would meet exactly where an amount compares them.
    resolution = resolution._replace(order=resolution.order + arm % 2)
    if experiment.check:
        resolution = Resolution(
            resolution.order + 1,
            resolution.width * 0.8,
            resolution.most * 3 // 2,
            resolution.parts,
            7.0,
        )
    edges = outline(marginal, resolution.reach, 25 if problem.estimate else 9)
    return quadrature(
        name,
        marginal,
        edges,
        turns(values if marginal.discrete else between(edges, 8)),
        signal,
        resolution,
    )


def _under_test(experiment: Experiment, states: States) -> States:
    """With the probabilities that a test gives its two hypotheses."""
    if experiment.p_h0 is None:
        return states
    if experiment.point_masses:
        values = {
            name: np.append(at, experiment.point_masses[0]) for name, at in states.values.items()
        }
        states = States(values, np.append(states.weights, 1.0), states.edges)
    return kept(states._replace(weights=_test_weights(experiment, states)))


def _test_weights(experiment: Experiment, states: States) -> Array:
    if experiment.p_h0 is None:
        return states.weights
    null, other = (experiment.evaluate(h, states.values) != 0 for h in experiment.hypotheses)
    weights = np.zeros(len(null))
    for holds, share in ((other & ~null, 1 - experiment.p_h0), (null, experiment.p_h0)):
        weights[holds] = states.weights[holds] / states.weights[holds].sum() * share
    return np.asarray(weights / weights.sum())


def is_improper(problem: Parametric, values: Values) -> bool:
    """Whether beliefs are still improper after the data in hand."""
    if all(prior.proper for prior in problem.model.prior.values()):
        return False
    try:
        infer(problem, values, None, 0)
    except ProblemError:
        return True
    return False


def estimates_without_prior(problem: Parametric, values: Values) -> bool:
    """Whether `ImproperPrior` may apply."""
    samples = problem.model.samples
    alone = len(problem.model.prior) == len(samples) == 1 and samples[0].data is None
    loss = problem.estimate and problem.estimate.loss
    estimating = loss is not None and NEXT not in loss.names
    stated = all(prior.family.name != "unstated" for prior in problem.model.prior.values())
    return alone and stated and estimating and is_improper(problem, values)


def stand_in(problem: Parametric, values: Values) -> tuple[Parametric, tuple[float, float]]:
    """The problem with a uniform prior that only says which states to show, and the true range."""
    likelihood = problem.model.samples[0].likelihood
    priors = dict(problem.model.prior)
    support = -np.inf, np.inf
    for name, prior in priors.items():
        known = {**values, **dict.fromkeys(priors, 0.5), SIZE: 1.0, name: np.array([-1.0, 2.0])}
        negative, large = np.broadcast_to(likelihood.unchecked(known).valid, 2)
        negative &= prior.family.name != "reciprocal"
        support = -np.inf if negative else 0.0, np.inf if large else 1.0
        low, high = (-5.0, 5.0) if negative else (0.0, 10.0 if large else 1.0)
        priors[name] = Formula(Uniform, {"low": low, "high": high}, prior.text, prior.place)
    return replace(problem, model=problem.model._replace(prior=priors)), support


def posterior_after(problem: Parametric, experiment: Experiment, n: int, x: float) -> Posterior:
    """With the new sample among the data."""
    formula, figures = experiment.statistics[0].formula, {SIZE: float(n), OUTCOME: x}
    data = Summary(figures, dict.fromkeys(figures, problem.place), problem.place)
    samples = (*problem.model.samples, Sample("new", formula, data, SIZE in formula.names))
    return posterior_of(
        problem.model._replace(samples=samples), experiment.values, None, experiment.seed
    )


def experiment_at(problem: Parametric, values: Values) -> Experiment:
    posterior = _posterior(problem, case_of(problem.inputs, values))
    p_h0 = None
    if problem.test:
        odds = hypotheses.weigh(problem.test, acting_now(problem, posterior, values, SEED))
        p_h0 = hypotheses.chance(odds.posterior).item()
    return Experiment(problem, values, posterior, p_h0, SEED)


def case_of(names: Collection[str], values: Values) -> Case:
    return tuple((name, float(value)) for name, value in values.items() if name in names)


@lru_cache(maxsize=4)
def _posterior(problem: Parametric, inputs: Case) -> Posterior:
    return infer(problem, problem.bind(dict(inputs)), None, SEED)
