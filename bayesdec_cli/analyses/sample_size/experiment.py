"""A sampling problem: beliefs about the state theta, a sample's distribution given it, and a loss.

This is the decision problem of Raiffa and Schlaifer (1961, chapter 1), at one set of parameter
values. It also lays out what the grid route needs for a sample of a given size: the states of each
unknown (`_grid`), and the candidates for an estimate (`_estimation_loss`).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.analyses.sample_size.grid import (
    LIGHT_TAILED,
    Resolution,
    StatesBySize,
    Updater,
    WeightedStates,
    Windows,
    centre_and_spread,
    equally_likely,
    normal_cdf,
    outcome_of,
    possible_states,
    quadrature,
    smooth_edges,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import (
    MOST_CANDIDATES,
    SAMPLE_NAMES,
    ActionLoss,
    EstimationLoss,
    PredictionLoss,
    TerminalLoss,
    mean_over_next,
)
from bayesdec_cli.core.algebra import call, power_of, switches, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size, between, distinct
from bayesdec_cli.core.errors import Limit, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Term, degree, evaluate, names_in, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal, StudentT
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference import hypotheses
from bayesdec_cli.inference.parametric.conjugate import NormalGammaPosterior
from bayesdec_cli.inference.parametric.model import (
    OUTCOME,
    SIZE,
    Parametric,
    StatedSample,
    SufficientStatistic,
    rest_of_lot,
    statistic_of,
)
from bayesdec_cli.inference.parametric.observations import observe
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior, posterior_of
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import ESTIMATE, NEXT, Estimation, Sampling
from bayesdec_cli.inference.solve import StatisticalModel, acting_now
from bayesdec_cli.model.data import DataRows, SampleSummary
from bayesdec_cli.numerics.roots import crossings
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import SEED, Evaluation

VALUES = Limit("values to choose from in planning a sample under zero-one loss", 2_001)

# A discrete unknown with no more values than this has every one of them in its grid.
_FEW_VALUES = 2_500
# Means of smooth functions: eight points integrate a normal likelihood over three standard errors
# to about 1e-9. Where one choice turns at a few places, only the panels about those need be fine.
_SMOOTH = Resolution(order=8, width=3.0, most=600)
_NEAR_BREAKPOINTS = 60
# An estimate's loss has a kink at each candidate, and those are the edges, so panels are narrow.
_KINKED = Resolution(order=3, width=0.35, most=700, parts=4)
# The check on an approximation has this share of its candidates.
_CHECK_SHARE = 0.6
# Candidates from draws: at least this many, and eight to each standard deviation of `next`.
_FEWEST_CANDIDATES, _CANDIDATES_AN_SD = 200, 8
# A candidate nearer its neighbour than this share of the gaps beside it would upset interpolation.
_CROWDED = 0.02
# A prior this many times as wide as `next` strays has too many candidates for one table.
_VAGUE = 25
# The points in an outcome's window, and in the check on it: for the unknown, and where only `next`
# is estimated. The grid does instead while its states are the given standard errors apart.
WINDOW_POINTS, _NEXT_WINDOW_POINTS = (281, 400), (40, 56)
_GAP_FOR_MEANS, _GAP_FOR_KINKS = 1.0, 0.25
# Where an sd is integrated out: the mean's Student distribution, and a typical sd. They are kept
# among the parameters, so that each case of a pooled plan has its own.
STUDENT = (" df", " centre", " scale", " sd")

ParametricSolver: TypeAlias = StatisticalModel[Parametric, ParametricPosterior]


@dataclass(eq=False)
class SamplingProblem:
    """A problem with its parameters at `values`, and the `posterior` from the data in hand.

    Attributes
    ----------
    p_h0
        The probability that a test's null has now.
    check
        Whether every approximation is made in another way, so that its error shows.
    pooled
        Parameters that are uncertain too, so that each state has a value for them.
    statistics, groups
        For each sample: its outcome x, and the unknowns on which that depends.
    losses, named
        By action, or under "" for an estimate; and all the names in them.
    names
        The unknowns that bear on the plan.
    by_means
        Whether a posterior matters only through a few means, as for actions or a quadratic loss.
    student
        Whether an unknown sd has been integrated out, so that x is Student's t.
    scattered
        Whether a sample's standard deviation counts, beside its mean.
    """

    problem: Parametric
    values: Values
    posterior: ParametricPosterior
    p_h0: float | None
    seed: int
    check: bool = False
    pooled: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        place = self.problem.place
        self.sampling = self.problem.sampling or Sampling(0.0, None, None, False, (), place)
        self.samples = self.problem.model.samples
        self.estimating = self.problem.estimate is not None
        self.statistics = [self._statistic(sample) for sample in self.samples]
        self.losses = self._losses()
        self.named = names_of(*self.losses.values())
        self.quadratic = "" in self.losses and degree(self.losses[""].term, [ESTIMATE]) == 2
        self.by_means = self.quadratic or not self.estimating
        self.student = self._integrate_out_sd()
        self.groups = [self._among(statistic.formula.names) for statistic in self.statistics]
        self.scattered = any(statistic.scatter for statistic in self.statistics)
        self.names = self._relevant_unknowns()
        self.terminal_loss = cache(self._terminal)
        self.grid = cache(partial(_states_for, self))

    def rechecked(self, turn: int = 0) -> "SamplingProblem":
        return replace(self, seed=self.seed + turn, check=True)

    def _integrate_out_sd(self) -> bool:
        """Whether an unknown sd can be integrated out; if so, x gets the distribution it then has.

        Under a normal-gamma prior, the mean's posterior mean does not depend on the sample's
        scatter, so neither does any choice that turns on that alone. Given the true mean, x is then
        Student's t (Raiffa and Schlaifer, 1961, section 11.7).
        """
        [statistic, *others] = self.statistics
        if others or not statistic.scatter or self.problem.test:
            return False
        name, sd = map(term_of, statistic.formula.arguments.values())
        belief = self.posterior.owner.get(name) if isinstance(name, str) else None
        if not (isinstance(belief, NormalGammaPosterior) and isinstance(name, str)):
            return False
        conjugate = (
            self._among(names_in(sd)) == [belief.spread]
            and power_of(sd, belief.spread) == -belief.power / 2
        )
        most = 2 if self.quadratic else 0 if self.estimating else 1
        simple = self.named & {*self.problem.unknowns} == {name} and all(
            degree(loss.term, [name, ESTIMATE]) <= most for loss in self.losses.values()
        )
        if not (conjugate and simple):
            return False
        df, centre, scale = map(float, belief.marginal(name).arguments)
        typical = float(value_of(sd, {**self.values, belief.spread: belief.typical, SIZE: 1.0}))
        self.values = {
            **self.values,
            **dict(zip(STUDENT, (df, centre, scale, typical), strict=True)),
        }
        self.statistics = [
            SufficientStatistic(_student(statistic.formula, name), statistic.meaning)
        ]
        return True

    def outcome(self, arm: int, states: Values, n: Value) -> Distribution:
        """The distribution of a sample's x in each of the `states`."""
        return outcome_of(self.statistics[arm].formula, {**self.values, **states}, n)

    def _among(self, names: frozenset[str]) -> list[str]:
        return [name for name in self.problem.unknowns if name in names and name != NEXT]

    def _statistic(self, sample: StatedSample) -> SufficientStatistic:
        sampling = self.problem.sampling
        single = sampling is None or 1.0 in (sampling.size, sampling.most)
        statistic = statistic_of(sample.likelihood, self.problem.unknowns, single)
        if statistic.formula.family.name != "hypergeometric" or sample.data is None:
            return statistic
        formula = rest_of_lot(statistic.formula, *self.taken(sample))
        return SufficientStatistic(
            formula, f"{statistic.meaning}, drawn from what is left of the lot"
        )

    def taken(self, sample: StatedSample) -> tuple[float, float]:
        """The size and the outcome of the data, where the likelihood is of a whole sample."""
        if isinstance(sample.data, DataRows):
            return 0.0, 0.0
        data = observe(sample.likelihood, sample.data, sample.aggregate, self.values)
        return (
            (float(data.size), float(data.total)) if data and data.size is not None else (0.0, 0.0)
        )

    def _losses(self) -> Mapping[str, Expression]:
        problem = self.problem
        if problem.estimate:
            return {"": problem.estimate.loss or self._zero_one_loss(problem.estimate.of)}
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

    def _zero_one_loss(self, of: Expression) -> Expression:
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

    def _relevant_unknowns(self) -> list[str]:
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
            and not self.scattered
            and 1 < len(own) == len(self.samples)
            and self.posterior.independent(own)
        )

    @property
    def dependent(self) -> bool:
        """Whether the unknowns must be drawn together."""
        return (len(self.names) > 1 or self.scattered) and not self.independent

    @property
    def by_tails(self) -> bool:
        """Whether a rule's loss in a state follows from a quick cdf of one sample's outcome."""
        summed = self.statistics[0].formula.family.name in ("hypergeometric", "beta_binomial")
        return len(self.samples) == 1 and not (self.estimating or summed or OUTCOME in self.named)

    @cached_property
    def windows(self) -> Windows | None:
        return _windows(self)

    def evaluate(self, expression: Expression, values: Values) -> Array:
        """In each state of `values`, averaged over `next`."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        known = {**self.values, **values}
        value = expression.unchecked if self.problem.estimate else expression
        if NEXT not in expression.names or NEXT in known:
            return np.broadcast_to(value(known), shape)
        mean = mean_over_next(expression, value, self.future, known, self.check)
        return np.broadcast_to(mean, shape)

    @property
    def future(self) -> Formula:
        """The distribution of `next` in each state."""
        assert self.posterior.future is not None
        formula = self.posterior.future.formula
        if formula.family.name == "hypergeometric":
            message = "what comes next from a lot depends on the sample"
            raise ProblemError(message, formula.place, "write the amount in the unknown, n and x")
        return formula

    def updater(
        self, spend: Callable[[int], None], arm: int = 0, states: StatesBySize | None = None
    ) -> Updater:
        """Bayes' theorem for one sample: on the grid of its unknown, or on other `states`."""
        statistic = self.statistics[arm].formula
        if states:
            return Updater(statistic, self.values, states, spend)
        return Updater(statistic, self.values, partial(self.states, arm), spend, self.windows)

    def states(self, arm: int, n: int) -> WeightedStates:
        return self.grid(arm, self.size_class(n))

    def size_class(self, n: int) -> int:
        """The power of 8 whose grid serves `n`, so that sizes near each other share one."""
        if self.dependent:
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
            seen: Values = (
                {SIZE: float(n), OUTCOME: outcome(at)} if SAMPLE_NAMES & self.named else {}
            )
            return self.evaluate(
                Expression(term, "the loss", self.problem.place), {name: at, **seen}
            )

        found = (crossings(partial(turn, term), grid) for term in self.actions.breakpoints(name))
        return np.concatenate([grid[:0], *found])

    @cached_property
    def actions(self) -> ActionLoss:
        groups = self.groups if self.independent else [[*self.names, *self.pooled, NEXT]]
        return ActionLoss([*self.losses.values()], groups, self.evaluate)

    def _terminal(self, size_class: int) -> TerminalLoss:
        estimate = self.problem.estimate
        if estimate is None:
            return self.actions
        if not self.quadratic and (self.named & SAMPLE_NAMES or len(self.samples) > 1):
            message = "with several samples, n or x, the loss must be quadratic in 'estimate'"
            raise ProblemError(message, self.losses[""].place)
        return _estimation_loss(self, estimate, size_class)


def _student(like: Formula, name: str) -> Formula:
    """The mean of a new sample, given only the true mean `name`, in the numbers `STUDENT`."""
    df, centre, scale, sd = STUDENT
    distance = call("^", call("/", call("-", name, centre), scale), 2.0)
    widening = call("/", call("+", df, distance), call("*", call("+", df, 1.0), SIZE))
    terms = call("+", df, 1.0), name, call("*", sd, call("sqrt", widening))
    numbers = (Expression(term, like.text, like.place) for term in terms)
    return Formula(
        StudentT, dict(zip(StudentT.domains, numbers, strict=True)), like.text, like.place
    )


def _spaced(points: Array, most: int) -> Array:
    """At most about `most` of `points`, without those that are crowded."""
    points = distinct(points[np.isfinite(points)])
    points = points[:: -(-len(points) // most)]
    gaps = np.diff(points)
    if len(gaps) < 3:
        return points
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    return np.asarray(points[np.append(True, gaps > _CROWDED * beside)])


def _likely_targets(experiment: SamplingProblem, of: Expression, n: int) -> tuple[Array, bool]:
    """Values of the quantity to estimate, and whether they are whole.

    They are taken at the edges of the grid's panels, so that no panel holds a kink; or, where the
    grid does not give them, from draws.
    """
    posterior, name = experiment.posterior, experiment.names[0]
    edges = None if experiment.dependent else experiment.states(0, n).edges
    if edges is not None and NEXT not in of.names:
        return experiment.evaluate(of, {name: edges}), posterior.marginal(name).discrete
    named = [name for name in experiment.problem.unknowns if name in of.names]
    draws = posterior.draws(named, 50 * MOST_CANDIDATES, np.random.default_rng(experiment.seed))
    targets = experiment.evaluate(of, draws.values)
    if (targets == np.round(targets)).all():
        return targets, True
    wanted = 0 if experiment.windows else _CANDIDATES_AN_SD * _prior_width(experiment)
    count = np.clip(wanted, _FEWEST_CANDIDATES, MOST_CANDIDATES)
    count *= _CHECK_SHARE if experiment.check else 1
    return np.quantile(targets, normal_cdf(np.linspace(-4, 4, int(count)))), False


def _estimation_loss(experiment: SamplingProblem, estimate: Estimation, n: int) -> EstimationLoss:
    """With the candidates that serve a sample of `n`."""
    loss, evaluate, of = experiment.losses[""], experiment.evaluate, estimate.of
    if experiment.quadratic:
        typical = normal_cdf(np.array([-1.0, 0.0, 1.0]))
        at = {
            name: experiment.posterior.marginal(name).quantile(typical) for name in experiment.names
        }
        low, middle, high = evaluate(of, at)
        step = max(abs(low - middle), abs(high - middle)) or abs(middle) or 1.0
        return EstimationLoss(loss, middle + step * np.array([-1, 0, 1]), True, evaluate)
    targets, integer = _likely_targets(experiment, of, n)
    if estimate.loss is None:
        VALUES.check(len(targets := distinct(targets)), of.place, "use absolute loss")
        return EstimationLoss(loss, targets, False, evaluate)
    if integer and len(targets := distinct(targets)) < MOST_CANDIDATES // 2:
        # The best estimate may lie between the values that the unknown can take.
        targets = between(targets, MOST_CANDIDATES // len(targets))
    candidates = _spaced(targets, MOST_CANDIDATES // (1 + experiment.check))
    kinked = any(switches(loss.term, experiment.problem.unknowns))
    found = EstimationLoss(loss, candidates, not (integer and kinked), evaluate)
    if loss.names & {*experiment.problem.unknowns} == {NEXT} and not experiment.dependent:
        future, values = experiment.future, experiment.values
        return PredictionLoss(found, lambda at: future.bind({**values, **at}), experiment.check)
    return found


def _windows(experiment: SamplingProblem) -> Windows | None:
    """None where no posterior is needed far from the breakpoints, or no window would hold it."""
    problem, name, check = experiment.problem, experiment.names[0], experiment.check
    marginal = experiment.posterior.marginal(name)
    wanted = experiment.estimating or (OUTCOME in experiment.named and not problem.test)
    simple = len(experiment.samples) == len(experiment.names) == 1 and not marginal.discrete
    light = experiment.statistics[0].formula.family.name in LIGHT_TAILED
    counted = experiment.sampling.sequential and experiment.statistics[0].formula.discrete
    if not (wanted and simple and light) or counted:
        return None
    if experiment.by_means or NEXT not in experiment.named:
        gap = _GAP_FOR_MEANS if experiment.by_means else _GAP_FOR_KINKS
        return Windows(marginal, gap, WINDOW_POINTS[check])
    # A prediction needs the states only to lie closer together than `next` strays.
    assert problem.estimate is not None
    plain = problem.estimate.of.term == NEXT and name not in experiment.named
    vague = plain and problem.estimate.loss and _prior_width(experiment) > _VAGUE
    return Windows(marginal, 0.0, _NEXT_WINDOW_POINTS[check]) if vague else None


def _prior_width(experiment: SamplingProblem) -> float:
    """How many times as wide as the spread of `next` the likely states lie."""
    name, *others = experiment.names
    if others or NEXT not in experiment.named:
        return 0.0
    at = experiment.posterior.marginal(name).quantile(np.linspace(0.16, 0.84, 9))
    future = experiment.future.bind({**experiment.values, name: at})
    centre, spread = centre_and_spread(future, len(at))
    return float(np.ptp(centre) / spread.mean())


def _states_for(experiment: SamplingProblem, arm: int, n: int) -> WeightedStates:
    """The grid, with a state for a point null and the probabilities of a test's hypotheses."""
    name, masses = experiment.groups[arm][0], experiment.point_masses
    states = equally_likely(name, np.array(masses[1:])) if masses[1:] else _grid(experiment, arm, n)
    if experiment.p_h0 is None or experiment.independent:
        return states
    if masses:
        values = {name: np.append(states.values[name], masses[0])}
        states = WeightedStates(values, np.append(states.weights, 1.0), states.edges)
    return possible_states(states._replace(weights=weights_under_test(experiment, states)))


def _grid(experiment: SamplingProblem, arm: int, n: int) -> WeightedStates:
    """Of the one unknown of a sample, fine enough for the size `n`."""
    name = experiment.groups[arm][0]
    marginal = experiment.posterior.marginal(name)
    values = marginal.grid() if marginal.discrete else None
    if values is not None:
        # Only a sum that is smooth between the breakpoints can do without some of its terms.
        smooth = experiment.by_means and not experiment.independent and NEXT not in experiment.named
        if len(values) <= _FEW_VALUES or not smooth or (np.diff(values) != 1).any():
            return possible_states(WeightedStates({name: values}, marginal.pdf(values), values))

    def moments(at: Array) -> tuple[Array, Array]:
        return centre_and_spread(experiment.outcome(arm, {name: at}, n), len(at))

    resolution = _resolution(experiment, arm)
    edges = smooth_edges(marginal, resolution.reach, 25 if experiment.estimating else 9)
    scan = between(edges, 8) if values is None else values
    breaks = np.array(experiment.point_masses)
    if not (experiment.estimating or experiment.independent):
        seen = partial(np.interp, xp=scan, fp=moments(scan)[0])
        breaks = np.append(breaks, experiment.breakpoints(scan, n, seen))
    breaks = breaks[(breaks > scan[0]) & (breaks < scan[-1])]
    return quadrature(name, marginal, edges, breaks, moments, resolution)


def _resolution(experiment: SamplingProblem, arm: int) -> Resolution:
    sampling = experiment.problem.sampling
    if not experiment.by_means:
        # Where every outcome has a window, the grid only shows which outcomes are likely.
        windowed = NEXT in experiment.named and experiment.windows
        found = _SMOOTH._replace(most=0) if windowed else _KINKED
    elif experiment.estimating or experiment.independent or (sampling and sampling.sequential):
        found = _SMOOTH
    else:
        found = _SMOOTH._replace(most=_NEAR_BREAKPOINTS)
    # Samples with the same points would meet exactly where an amount compares them.
    found = found._replace(order=found.order + arm % 2)
    return found.rechecked() if experiment.check else found


def weights_under_test(experiment: SamplingProblem, states: WeightedStates) -> Array:
    """The states' weights, scaled so that a test's hypotheses have their probabilities."""
    if experiment.p_h0 is None:
        return states.weights
    null, other = (experiment.evaluate(h, states.values) != 0 for h in experiment.hypotheses)
    weights = np.zeros(len(null))
    for holds, share in ((other & ~null, 1 - experiment.p_h0), (null, experiment.p_h0)):
        weights[holds] = states.weights[holds] / states.weights[holds].sum() * share
    return np.asarray(weights / weights.sum())


def posterior_after(
    problem: Parametric, experiment: SamplingProblem, n: int, x: float, s: float | None = None
) -> Posterior:
    """With the new sample among the data: its outcome `x`, and its standard deviation if known."""
    formula, figures = experiment.statistics[0].formula, {SIZE: float(n), OUTCOME: x}
    likelihood = experiment.samples[0].likelihood
    if s is not None:
        arguments = dict(zip(Normal.domains, likelihood.arguments.values(), strict=True))
        formula = Formula(Normal, arguments, likelihood.text, likelihood.place)
        figures = {SIZE: float(n), "mean": x, "sd": s}
    elif experiment.student:
        formula = statistic_of(likelihood, problem.unknowns, False).formula
    data = SampleSummary(figures, dict.fromkeys(figures, problem.place), problem.place)
    samples = (*problem.model.samples, StatedSample("new", formula, data, SIZE in formula.names))
    return posterior_of(
        problem.model._replace(samples=samples), experiment.values, None, experiment.seed
    )


def experiment_at(model: ParametricSolver, values: Values) -> SamplingProblem:
    """With the posterior at these `values` of the parameters."""
    problem, p_h0 = model.problem, None
    posterior = model.posterior_at(values)
    assert isinstance(posterior, ParametricPosterior)
    if problem.test:
        odds = hypotheses.odds_of(problem.test, acting_now(problem, posterior, values, SEED))
        p_h0 = hypotheses.from_log_odds(odds.posterior).item()
    return SamplingProblem(problem, values, posterior, p_h0, SEED)


def losses_now(model: ParametricSolver, fixed: Values) -> Evaluation:
    """Acting now, where an estimate may have no finite loss."""
    try:
        return model.act_now(fixed, Chooser())
    except ProblemError as error:
        if error.cases or not model.problem.estimate:
            raise
    infinite = np.full((1, batch_size(fixed)), np.inf)
    return Evaluation(("",), infinite, np.zeros(infinite.shape[1], dtype=int), infinite[0])
