"""Probabilistic sensitivity analysis: the decision over random draws of the parameters.

Each draw is solved by one who knows it, which gives how often each option is best, and the expected
value of perfect information (EVPI). One who does not know it follows a strategy: a first option
with the later choices that are best on average. Information is priced against the best strategy
(Briggs, Claxton and Sculpher, 2006, chapters 4 to 6). Errors are Monte Carlo standard errors.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from bayesdec_cli.analyses.averaged.integration import CLEAR_LEAD, PLAIN_DRAWS
from bayesdec_cli.analyses.averaged.policy import FORGETS, FixedPolicy, best_fixed
from bayesdec_cli.analyses.averaged.result import Averaged
from bayesdec_cli.analyses.averaged.solve import recommendation
from bayesdec_cli.analyses.batches import Evaluator, apart, by_option
from bayesdec_cli.analyses.draws import JointSampler, SolvedDraws, draw
from bayesdec_cli.analyses.increments import mean_increments, willingness_to_pay_at
from bayesdec_cli.analyses.samples import Averager, Estimate, Samples, deviation, shared_attitude
from bayesdec_cli.analyses.sensitivity.acceptability import (
    Acceptability,
    acceptability,
    check_prices,
    shares_best,
)
from bayesdec_cli.analyses.sensitivity.evppi import PartialInformation
from bayesdec_cli.analyses.sensitivity.result import nested, watched
from bayesdec_cli.analyses.sensitivity.studies import StudyValue, study_value
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import Expression, evaluate, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import HIDDEN, INLINE, OPTIONAL, Result
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.choice import Chooser, Policy, first_best
from bayesdec_cli.policy.increments import Increment
from bayesdec_cli.policy.model import Evaluation, Model
from bayesdec_cli.policy.solution import Step

if TYPE_CHECKING:
    from bayesdec_cli.policy.constrained.model import Constrained

# As many rows of a policy as anyone would read.
_POLICY_ROWS = 100
# Chance alone gives the wrong option a lead of so many errors about once in 30,000 runs.
_BEYOND_DOUBT = 4.0

# The share of the draws that an interval holds.
LEVEL = 0.95


@dataclass(kw_only=True)
class Figures:
    """A number over the draws. `error` is the Monte Carlo standard error of `mean`."""

    mean: float
    error: float
    sd: float
    interval: list[float]
    cost: float | None = field(default=None, metadata=OPTIONAL)
    effect: float | None = field(default=None, metadata=OPTIONAL)
    cost_interval: list[float] | None = field(default=None, metadata=OPTIONAL)
    effect_interval: list[float] | None = field(default=None, metadata=OPTIONAL)


@dataclass(kw_only=True)
class Input:
    """A parameter as the file states it, and in the last three fields as the draws have it.

    `base` is None where it changes within the model.
    """

    base: float | None
    distribution: str | None
    formula: str | None
    description: str | None
    mean: float | None = field(default=None, metadata=OPTIONAL)
    sd: float | None = field(default=None, metadata=OPTIONAL)
    interval: list[float] | None = field(default=None, metadata=OPTIONAL)


@dataclass(kw_only=True, eq=False)
class Probabilistic(Result):
    """A strategy is a first option with the later choices that are best on average.

    `probability_best` is how often an option comes first for one who knows the draw, with a
    tie shared. `free` has that person's fold-backs, and `fixed` those of the strategies, whose
    costs and effects are in `totals`.
    `left_out` counts the impossible draws. `error` is the largest that points for continuous nodes
    leave in any draw, which the standard errors do not include.
    """

    analysis = "sensitivity"

    objective: str
    draws: int
    left_out: int
    seed: int
    level: float
    value: float
    value_error: float
    error: float | None = field(default=None, metadata=OPTIONAL)
    interval: list[float]
    decision: str | None
    ties: list[str]
    too_close: list[str]
    options: dict[str, float]
    strategies: dict[str, Figures]
    comparator: str | None = field(metadata=OPTIONAL)
    increments: dict[str, Increment] | None = field(metadata=OPTIONAL)
    probability_best: dict[str, float]
    probability_best_error: dict[str, float]
    evpi: float | None
    evpi_error: float | None
    population: float
    population_evpi: float | None
    population_evpi_error: float | None
    evppi: dict[str, float]
    evppi_error: dict[str, float]
    policy: list[Step]
    policy_complete: bool
    acceptability: Acceptability | None = field(metadata=OPTIONAL)
    studies: dict[str, StudyValue] | None = field(metadata=OPTIONAL)
    inputs: dict[str, Input] = field(repr=False)
    nested_quantities: dict[str, Any] = field(metadata=INLINE, repr=False)
    remarks: list[str]
    quantities: dict[str, Figures] = field(metadata=HIDDEN)
    totals: dict[str, list[Figures]] = field(metadata=HIDDEN, repr=False)
    watched: str = field(metadata=HIDDEN)
    willingness_to_pay: float | None = field(metadata=HIDDEN)
    drawn: dict[str, Array] = field(metadata=HIDDEN, repr=False)
    free: Evaluation = field(metadata=HIDDEN, repr=False)
    fixed: Evaluation = field(metadata=HIDDEN, repr=False)


def probabilistic(
    model: Model[Problem],
    asked: int | Literal["all"],
    groups: Sequence[Sequence[str]],
    seed: int,
    solved: Averaged | None = None,
    wtp: Sequence[float] = (),
) -> Probabilistic:
    """Each parameter is priced, and each of `groups`. `solved` is `solve`'s answer, if at hand.

    `wtp` has the values of the willingness to pay for the acceptability curves.
    """
    if asked != "all" and asked < 2:
        raise ProblemError("--draws must be 2 or more")
    problem = model.problem
    check_prices(problem, wtp)
    sampler = JointSampler(problem.parameters)
    draws = sampler.count(asked)
    learnable = to_price(problem, sampler.parts_by_name, groups)
    evaluator = Evaluator(sampler.covered(model))
    evaluator.check(draws, evaluator.at_base(sampler.formulas), "lower --draws")
    found = draw(evaluator, sampler, draws, seed)
    drawn, free = found.values, found.free
    count, sign = batch_size(drawn), problem.sign
    shares = shares_best(free.losses) / count

    if problem.constraints:
        chosen = _within_constraints(evaluator, sampler, drawn, seed)
    else:
        chosen = (
            best_fixed(evaluator, drawn) if evaluator.sequential else FixedPolicy(free, Policy())
        )
    samples = Samples(drawn, chosen.folded, shared_attitude(problem, drawn))
    error = evaluator.error
    chosen, best, too_close = _as_in_solve(evaluator, sampler, samples, chosen, seed, solved)
    fixed, averager = chosen.folded, samples.averager
    fixed = fixed._replace(loss=fixed.losses[best], choice=np.broadcast_to(best, count))
    samples = replace(samples, outcomes=fixed)
    strategies = [_figures(losses, averager, sign) for losses in fixed.losses]
    steps, complete = list[Step](), True
    if evaluator.sequential:
        free, policy = _without_options(free), evaluator.columns(chosen.policy, 1)[:, 0]
        steps, complete = evaluator.steps(policy, {}, _POLICY_ROWS)

    evpi, worth, studies, population = None, {}, {}, _population(problem, drawn)
    if problem.constraints:
        # A policy that meets the constraints on average may break them in a draw.
        comparable = not cast("Constrained", evaluator.model).binds_differently(drawn)
        evpi = _evpi(samples, free) if comparable else None
    elif evaluator.decisions:
        evpi = _evpi(samples, free)
        as_written = (
            samples.attitude is NEUTRAL and free.log_evidence is None and not found.left_out
        )
        information = PartialInformation(
            evaluator, samples, evpi, 1 / len(learnable), sampler if as_written else None
        )
        for label in track(learnable, "Pricing each parameter"):
            worth[label] = information.evppi(learnable[label])
        for name, study in problem.studies.items():
            studies[name] = study_value(study, information, population, seed)
    worth = dict(sorted(worth.items(), key=lambda item: -item[1].value))

    totals = _costs_and_effects(fixed, strategies)
    price = float(willingness_to_pay_at(problem, evaluator.base_values)) if totals else None
    curves = None if price is None else _curves(evaluator, samples, wtp, price, evpi, population)
    comparator, increments = _increments(problem, samples, bool(model.given))
    quantities = {path: _figures(q, Averager(), 1) for path, q in (free.quantities or {}).items()}
    return Probabilistic(
        problem=problem,
        opening=model.opening,
        objective=problem.objective,
        draws=count,
        left_out=found.left_out,
        seed=seed,
        level=LEVEL,
        value=strategies[best].mean,
        value_error=strategies[best].error,
        error=error or None,
        interval=strategies[best].interval,
        decision=fixed.options[best] or None,
        ties=[fixed.options[at] for at in samples.ties(best)],
        too_close=[fixed.options[at] for at in too_close],
        options=by_option(fixed, [one.mean for one in strategies]),
        strategies=by_option(fixed, strategies),
        comparator=comparator,
        increments=increments,
        probability_best=by_option(free, shares.tolist()),
        probability_best_error=by_option(free, np.sqrt(shares * (1 - shares) / count).tolist()),
        evpi=evpi.value if evpi else None,
        evpi_error=evpi.error if evpi else None,
        population=population,
        population_evpi=population * evpi.value if evpi else None,
        population_evpi_error=population * evpi.error if evpi else None,
        evppi={label: found.value for label, found in worth.items()},
        evppi_error={label: found.error for label, found in worth.items()},
        policy=steps,
        policy_complete=complete,
        acceptability=curves,
        studies=studies or None,
        inputs=inputs_of(problem.parameters, evaluator.base_values, drawn),
        totals=totals,
        nested_quantities=nested(quantities),
        remarks=_sample_remarks(sampler, draws)
        + _remarks(evaluator, samples, found, draws, error)
        + [FORGETS] * chosen.forgets,
        quantities=quantities,
        watched=watched(free, lambda path: apart(*quantities[path].interval)),
        willingness_to_pay=price,
        drawn=drawn,
        free=free,
        fixed=fixed,
    )


def _costs_and_effects(fixed: Evaluation, strategies: list[Figures]) -> dict[str, list[Figures]]:
    """Of each strategy, if there are effects. Their means and intervals are written into it."""
    if fixed.cost is None or fixed.effect is None:
        return {}
    totals = {}
    for name, one, *both in zip(fixed.options, strategies, fixed.cost, fixed.effect, strict=True):
        cost, effect = totals[name] = [_figures(x, Averager(), 1) for x in both]
        one.cost, one.cost_interval = cost.mean, cost.interval
        one.effect, one.effect_interval = effect.mean, effect.interval
    return totals


def _curves(
    evaluator: Evaluator,
    samples: Samples,
    wtp: Sequence[float],
    price: float,
    evpi: Estimate | None,
    population: float,
) -> Acceptability | None:
    problem = evaluator.problem
    if problem.constraints and len(wtp):
        raise ProblemError("--wtp does not apply under 'subject_to'", hint="use --set for each")
    if problem.constraints or not (len(samples.outcomes.options) > 1 or len(wtp)):
        return None
    certain = not np.ndim(willingness_to_pay_at(problem, samples.inputs))
    return acceptability(evaluator, samples, wtp, (price, evpi if certain else None), population)


def _within_constraints(
    evaluator: Evaluator, sampler: JointSampler, drawn: Values, seed: int
) -> FixedPolicy:
    """The strategies of `solve`, which meet the constraints on average, where options can."""
    from bayesdec_cli.analyses.averaged.constrained import pooled

    model = cast("Constrained", evaluator.model)
    answer = pooled(model, sampler, seed).found.answer
    folded = evaluator.fold(drawn, lambda _: Chooser(model.policy_of(answer)))
    names = tuple(name for name in folded.options if name in answer.plans)
    kept = [*map(folded.options.index, names)]
    folded = folded._replace(
        options=names,
        losses=folded.losses[kept],
        choice=np.full(len(folded.choice), names.index(answer.best[0])),
        outcomes={name: x[kept] for name, x in folded.outcomes.items()},
    )
    return FixedPolicy(folded, model.policy_of(answer))


def _evpi(samples: Samples, free: Evaluation) -> Estimate:
    evpi = samples.averager.estimate(samples.outcomes.loss, free.loss)
    return evpi._replace(value=max(evpi.value, 0.0))


def _as_in_solve(
    evaluator: Evaluator,
    sampler: JointSampler,
    samples: Samples,
    own: FixedPolicy,
    seed: int,
    solved: Averaged | None,
) -> tuple[FixedPolicy, int, list[int]]:
    """The strategies, the best, and those too close to it. The draws' noise does not choose."""
    if len(own.folded.options) == 1:
        return own, 0, []
    if evaluator.problem.constraints:
        best = int(own.folded.choice[0])
        return own, best, samples.rivals(best, CLEAR_LEAD)
    best = int(first_best(samples.averager.mean(own.folded.losses)[:, None])[0])
    # `solve` aims to be as accurate as PLAIN_DRAWS draws, so it too calls a lead this wide clear.
    errors = (_BEYOND_DOUBT + CLEAR_LEAD) * max(len(samples) / PLAIN_DRAWS, 1) ** 0.5
    if evaluator.capacity(samples.inputs) < PLAIN_DRAWS:
        errors = _BEYOND_DOUBT
    if not solved and not samples.rivals(best, errors):
        return own, best, []
    if not (advised := recommendation(evaluator, sampler, seed, solved)):
        return own, best, samples.rivals(best, CLEAR_LEAD)
    if advised.best != best and own.policy:
        folded = evaluator.follow(samples.inputs, advised.policy)
        own = own._replace(folded=folded, policy=evaluator.policy(advised.policy))
    return own, advised.best, advised.too_close


def to_price(
    problem: Problem, parts_by_name: dict[str, list[str]], groups: Sequence[Sequence[str]]
) -> dict[str, list[str]]:
    """What is to be priced, by its label: each parameter, then each group."""
    if not parts_by_name:
        raise ProblemError(
            "nothing to draw: no parameter has a distribution",
            problem.place,
            "under 'parameters', write 'p: {distribution: \"beta(6, 4)\"}' and use the name",
        )
    members = {name: [name] for names in parts_by_name.values() for name in names} | parts_by_name
    known = Names("parameter", dict.fromkeys([*members, *problem.parameters.declared]))
    found = dict(parts_by_name)
    for group in groups:
        names = list(dict.fromkeys(known.spelling(name) for name in group))
        for name in {*names} - members.keys():
            _check_derived(problem.parameters, name, members.keys())
        if names:
            parts = (part for name in names for part in members.get(name, [name]))
            found[",".join(names)] = list(dict.fromkeys(parts))
    return found


def _check_derived(parameters: Parameters, name: str, drawn: Set[str]) -> None:
    behind, place = parameters.closure(frozenset([name])), parameters.declared[name].place
    if not behind & drawn:
        message = f"--group names '{name}', which has no distribution, and follows from none"
        raise ProblemError(message, place)
    if local := sorted(behind - parameters.declared.keys()):
        message = f"--group names '{name}', which changes within the model, with {local[0]}"
        raise ProblemError(message, place, "name the parameters from which it follows")


def _population(problem: Problem, drawn: Values) -> float:
    """Its mean, where it is uncertain itself."""
    if (population := problem.population) is None:
        return 1.0
    values = problem.parameters.resolve(drawn, checked=False) if names_of(population) else {}
    place = population.place if isinstance(population, Expression) else problem.place
    if not names_of(population) <= values.keys():
        raise ProblemError("'population' cannot change within the model", place)
    if (mean := float(np.mean(evaluate(population, values)))) <= 0:
        raise ProblemError("'population' must be above 0", place)
    return mean


def _without_options(folded: Evaluation) -> Evaluation:
    """Without the figures of each option, which would double the memory."""
    choice = folded.choice.astype(np.min_scalar_type(len(folded.options)))
    return folded._replace(choice=choice, losses=folded.losses[:0], outcomes={})


def _figures(losses: Array, averager: Averager, sign: int) -> Figures:
    with np.errstate(invalid="ignore"):
        mean, error = averager.estimate(losses)
        sd = deviation(losses)
    return Figures(
        mean=sign * mean + 0.0, error=error, sd=sd, interval=central_interval(sign * losses)
    )


def _increments(
    problem: Problem, samples: Samples, given: bool
) -> tuple[str | None, dict[str, Increment] | None]:
    """The comparator's name, and each other option's increments with their intervals."""
    if (found := mean_increments(problem, samples, given)) is None:
        return None, None
    options = samples.outcomes.options
    for name, cost, effect, benefit in zip(options, *found.cases, strict=True):
        if one := found.means.get(name):
            one.cost_interval = central_interval(cost)
            one.effect_interval = central_interval(effect)
            one.net_benefit_interval = central_interval(benefit)
            # As among all the options, a tie is shared.
            one.probability_cost_effective = float(np.sign(benefit).mean() + 1) / 2
    return options[found.comparator], found.means


def _sample_remarks(sampler: JointSampler, draws: int) -> list[str]:
    if not sampler.ready:
        return []
    rows = f"{sampler.rows:,} rows of the ready sample"
    if draws < sampler.rows:
        return [f"{draws:,} of the {rows} are taken at random; --draws all takes them all."]
    if draws > sampler.rows:
        return [f"The {rows} are used more than once, with other draws of the other parameters."]
    return [f"Each of the {rows} is used once; errors say how far another such sample may differ."]


def _remarks(
    evaluator: Evaluator, samples: Samples, found: SolvedDraws, asked: int, error: float
) -> list[str]:
    remarks = []
    if evaluator.base.log_evidence is not None:
        evidence = "what is given" if evaluator.model.given else "the data"
        remarks.append(f"The distributions are updated by {evidence}.")
        if len(samples) < asked:
            remarks.append(
                f"The evidence is so telling that only {len(samples):,} draws were kept."
            )
    for copula in evaluator.problem.parameters.copulas:
        names = listing(copula.names, most=6)
        remarks.append(f"The draws of {names} are correlated, so each tells about the rest.")
    if evaluator.problem.constraints:
        remarks.append(
            "A strategy meets the constraints on average, and one who knows a draw meets them in "
            "that draw. So the EVPI is given only where the draws do not bear on the constraints; "
            "single parameters and studies are not priced, and an option that cannot meet them "
            "has no strategy."
        )
    if found.left_out:
        remarks.append(
            f"{found.left_out:,} of {found.tried:,} draws were impossible, and left out."
        )
    if error:
        remarks.append(f"Solving on a grid adds an error of up to about {error:.2g}.")
    if evaluator.problem.studies and not evaluator.decisions:
        remarks.append("There is no choice among options for a study to change, so none is priced.")
    if evaluator.problem.utility is not None:
        remarks.append(
            "The utility itself is drawn, so certain equivalents are averaged."
            if samples.attitude is NEUTRAL
            else "Means are certain equivalents of the mean utility, and information is worth "
            "the difference between two of them."
        )
    return remarks


def inputs_of(parameters: Parameters, base: Values, drawn: dict[str, Array]) -> dict[str, Input]:
    found = {}
    for name, parameter in parameters.declared.items():
        found[name] = one = Input(
            base=float(base[name]) if name in base else None,
            distribution=parameter.distribution.text if parameter.distribution else None,
            formula=parameter.value.text if isinstance(parameter.value, Expression) else None,
            description=parameter.description,
        )
        if (x := drawn.get(name)) is not None:
            one.mean, one.sd, one.interval = float(x.mean()), deviation(x), central_interval(x)
    return found


def central_interval(x: Array) -> list[float]:
    """Of the share `LEVEL` of the draws."""
    tail = round((1 - LEVEL) / 2 * (len(x) - 1))
    return list((np.sort(x)[[tail, -1 - tail]] + 0.0).tolist())
