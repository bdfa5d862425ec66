"""The value of partial perfect and of sample information, where the draws come with their model.

`analyses.information` prices a better first choice from the draws alone. A model adds three things:

- Later choices adapt too. Each is made by regression, from the last decision back (least-squares
  Monte Carlo: Longstaff and Schwartz, 2001).
- The model's own formulas, and its losses, are regressors. Splines alone miss jumps, waves and the
  products of many factors.
- Control variates take out the noise of the parameters that stay unknown. A parameter's departure
  from its mean averages to 0 whatever is learnt of independent ones, so any multiple of it may be
  taken from a loss, and least squares finds the multiple that helps most (Owen, 2013, section 8.9).
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.analyses.information import (
    BLOCK,
    SampleInformation,
    Simulation,
    SplineRegression,
    Terms,
    compress_tails,
    informed_choice,
    standardised,
    value_of_information,
)
from bayesdec_cli.analyses.samples import Estimate, Samples
from bayesdec_cli.core.algebra import value_of
from bayesdec_cli.core.arrays import Array, Value, Values, distinct
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.choice import MADE_FOR, Chooser, Decision, Policy, first_best, pick
from bayesdec_cli.policy.model import cases, even_parts, taken

# Later choices are fitted on at least so many draws.
_FEWEST_REFOLDED = 3000
# Under limited recall, so many whole policies stand as options.
_MOST_POLICIES = 48
# Sampling plans, and policies on beliefs, are made for so many values of what is learnt.
_PLANS = 24
# The settings at which the other parameters are held, and the most formulas that become terms.
_HELD, _MOST_FORMULAS = 3, 24
# The shape of the losses is taken from so many draws where that is enough. A second shape counts
# if the first leaves this share of its variance.
_FEW_FOLDED, _NEW_SHAPE = 512, 0.01
# The slopes of control variates are fitted on the first many draws, if each has the second many.
_FITTED, _DRAWS_A_SLOPE = 2**14, 50
# A term that varies by less than this share of its size is rounding.
_FLAT = 1e-9


class PartialInformation:
    """The worth of knowing some inputs of equally likely `samples`, against their one policy.

    The first choice adapts on every draw. That later ones adapt too takes a new fold-back, so what
    this adds is measured on a `share` of the draws. Control variates need the `sampler`, and draws
    that are still distributed as it says. Nothing is worth more than the `evpi`.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        samples: Samples,
        evpi: Estimate,
        share: float,
        sampler: JointSampler | None,
    ) -> None:
        self._evpi = evpi
        self._priced: dict[frozenset[str], Estimate] = {}
        self._studied: tuple[Sequence[str], SampleInformation] | None = None
        self._evaluator, self._samples, self._sampler = evaluator, samples, sampler
        self._drawn, self._losses = samples.inputs, samples.outcomes.losses
        self._means = {name: float(x.mean()) for name, x in self._drawn.items()}
        self._first_terms: tuple[Sequence[str], list[Array]] = (), []
        self._refolded = 0
        self._planned = evaluator.model.plans_sample or MADE_FOR in evaluator.grids
        if evaluator.limited_recall:
            self._losses = np.vstack([self._losses, *self._whole_policies()])
        elif self._planned:
            self._refolded = min(len(samples), _FEWEST_REFOLDED)
        elif evaluator.later:
            self._refolded = min(len(samples), max(_FEWEST_REFOLDED, int(share * len(samples))))

    @cached_property
    def values(self) -> Values:
        """The draws, and every parameter that follows from them."""
        return self._evaluator.problem.parameters.resolve(self._drawn, checked=False)

    def uncertain(self, names: Collection[str]) -> list[str]:
        """Those that are drawn, or derived from draws."""
        declared = self._evaluator.problem.parameters.declared
        return [name for name in declared if name in names and np.ndim(self._column(name))]

    def _column(self, name: str) -> Array:
        return self._drawn[name] if name in self._drawn else np.asarray(self.values[name])

    def _behind(self, learnt: Sequence[str]) -> list[str]:
        """The drawn parameters that are `learnt`, or from which those are derived."""
        derived = frozenset(learnt).difference(self._drawn)
        named = self._evaluator.problem.parameters.closure(derived).union(learnt)
        return [name for name in self._drawn if name in named]

    def evppi(self, learnt: Sequence[str]) -> Estimate:
        """Of knowing these parameters, drawn or derived."""
        if not self._evpi.value or self._drawn.keys() <= {*learnt}:
            return self._evpi
        if (names := frozenset(learnt)) not in self._priced:
            learnt = self.uncertain(names)
            found = self._worth(learnt, [*map(self._column, learnt)], partial(self._terms, learnt))
            self._priced[names] = found._replace(value=min(max(found.value, 0.0), self._evpi.value))
        return self._priced[names]

    def evsi(self, observed: Sequence[str], simulate: Simulation) -> Estimate:
        """Of data whose distribution turns on the `observed` parameters alone."""
        if self._refolded or self._samples.attitude is not NEUTRAL:
            return self._worth(
                observed, compress_tails(simulate(np.arange(len(self._samples)))), None
            )
        if self._studied is None or self._studied[0] != observed:
            seen = [] if self._drawn.keys() <= {*observed} else [*map(self._column, observed)]
            samples = self._with(self._adjusted(observed))
            study = SampleInformation(samples, seen, partial(self._terms, observed))
            self._studied = observed, study
        share, error = self._studied[1].recovered(simulate)
        return Estimate(share * self.evppi(observed).value, error)

    def _worth(self, learnt: Sequence[str], seen: list[Array], terms: Terms | None) -> Estimate:
        """Of what is `seen`, which tells of the `learnt` alone; `terms` are functions of it."""
        fixed, averager, count = self._samples.outcomes, self._samples.averager, self._refolded
        if count:
            if self._planned:
                adapted = self._replanned(learnt, seen, terms)
            else:
                adapted = self._refitted(seen, terms)
            if count == len(self._samples):
                return averager.estimate(fixed.loss, adapted)
        losses = self._adjusted(learnt)
        if not count:
            return value_of_information(self._with(losses), seen, terms)
        choice = informed_choice(self._with(losses), seen, terms)
        first = averager.estimate(losses[fixed.choice[0]], pick(choice, losses))
        later = averager.estimate(pick(choice[:count], fixed.losses[:, :count]), adapted)
        return Estimate(first.value + later.value, float(np.hypot(first.error, later.error)))

    def _adjusted(self, learnt: Sequence[str]) -> Array:
        return self._controls.adjusted(self._behind(learnt)) if self._controls else self._losses

    def _with(self, losses: Array) -> Samples:
        """The first draws, with these `losses` [option, draw]."""
        outcomes = taken(self._samples.outcomes, slice(losses.shape[1]))._replace(losses=losses)
        return replace(self._samples, outcomes=outcomes)

    def _terms(self, learnt: Sequence[str], part: slice) -> list[Array]:
        """Those of the first draws serve two regressions, and cost fold-backs, so they are kept."""
        first = even_parts(len(self._samples), BLOCK)[0]
        if part.stop > first.stop:
            return self._model_terms(learnt, part)
        if self._first_terms[0] != learnt:
            self._first_terms = learnt, self._model_terms(learnt, first)
        return [x[part] for x in self._first_terms[1]]

    def _model_terms(self, learnt: Sequence[str], part: slice) -> list[Array]:
        """The model's formulas and losses, as functions of the `learnt` alone.

        The other parameters are held at their means, which is exact where they only multiply and
        add; and at some draws, as a mean such as 0 could hide the shape.
        """
        evaluator, terms, shapes = self._evaluator, list[Value](), list[Array]()
        known = {name: self._column(name)[part] for name in learnt}
        formulas = [*evaluator.nonlinear.nonlinear_parts(learnt)][: _MOST_FORMULAS // _HELD]
        for at in range(_HELD if formulas or len(learnt) > 2 else 0):
            draw = {name: float(x[at % len(x)]) for name, x in self._drawn.items()}
            held = (draw if at else self._means) | known
            # Those values may be impossible together.
            with suppress(ProblemError):
                values = evaluator.problem.parameters.resolve(held)
                terms += [value_of(formula, values) for formula in formulas]
                if at < 2 and not evaluator.one_by_one(known):
                    shapes[:0] = self._shapes(held, known, shapes)
        return _useful([*shapes, *terms])

    def _shapes(self, held: Values, known: dict[str, Array], before: list[Array]) -> list[Array]:
        """The differences between the options along the `known` draws, with the rest `held`.

        Folding back is the dearest step of all. Along one parameter, some of its values are enough
        to interpolate; along several, some draws show if this adds to the shapes found `before`.
        """

        def gaps(values: Values) -> Array:
            losses = self._evaluator.fold(values).losses[: _MOST_FORMULAS + 1]
            with np.errstate(invalid="ignore"):
                return np.asarray(losses[1:] - losses[0])

        (name, x), *others = known.items()
        if len(x) > _FEW_FOLDED * 4:
            if not others:
                # The ranks lie closer in the tails, where the values lie further apart.
                shares = np.sin(np.linspace(0, np.pi / 2, _FEW_FOLDED)) ** 2
                grid = distinct(np.sort(x)[(shares * (len(x) - 1)).round().astype(int)])
                return [np.interp(x, grid, row) for row in _useful(gaps({**held, name: grid}))]
            some = slice(_FEW_FOLDED)
            if before and _explained(_useful(gaps(cases(held, some))), [s[some] for s in before]):
                return []
        return _useful(gaps(held))

    def _refitted(self, seen: list[Array], terms: Terms | None) -> Array:
        """The losses [draw] when every choice is made by regression."""
        evaluator, losses = self._evaluator, []
        for part in even_parts(self._refolded, min(BLOCK, evaluator.capacity(self._drawn))):
            regression = SplineRegression([x[part] for x in seen], terms(part) if terms else ())
            chooser = _Informed(regression, evaluator.grids)
            losses.append(evaluator.fold_at_once(cases(self._drawn, part), chooser).loss)
        return np.concatenate(losses)

    def _replanned(self, learnt: Sequence[str], seen: list[Array], terms: Terms | None) -> Array:
        """The losses [draw] when draws that look alike follow one plan.

        It is made for the most central of them. One slightly off loses only to second order.
        """
        part = slice(count := self._refolded)
        known = np.array([standardised(x[part]) for x in seen])
        some = np.argsort(known[0])[((np.arange(_PLANS) + 0.5) / _PLANS * count).astype(int)]
        some = some[np.unique(known[:, some], axis=1, return_index=True)[1]]
        nearest = np.square(known[:, None] - known[:, some, None]).sum(axis=0).argmin(axis=0)
        truths = np.array([standardised(self._column(name)[part]) for name in learnt])
        for cell in range(len(some)):
            alike = np.flatnonzero(nearest == cell)
            offsets = truths[:, alike] - truths[:, alike].mean(axis=1, keepdims=True)
            some[cell] = alike[np.square(offsets).sum(axis=0).argmin()]
        central = {name: self._column(name)[some] for name in learnt}
        # What is learnt moves the means of the parameters that are correlated with it.
        sizes = np.bincount(nearest, minlength=len(some))
        moved = {
            name: np.bincount(nearest, self._drawn[name][part], len(some)) / sizes
            for copula in self._evaluator.problem.parameters.copulas
            for name in copula.names
        }
        plans = self._evaluator.optimise(self._means | moved | central)[1]
        losses = self._evaluator.follow(cases(self._drawn, part), plans[:, nearest]).losses
        return pick(informed_choice(self._with(losses), seen, terms), losses)

    def _whole_policies(self) -> Iterator[Array]:
        """The losses [draw] of the policies that are most often best."""
        policies = self._evaluator.optimise(cases(self._drawn, slice(_FEWEST_REFOLDED)))[1]
        policies, counts = np.unique(policies, axis=1, return_counts=True)
        for at in np.argsort(-counts)[:_MOST_POLICIES]:
            yield self._evaluator.follow(self._drawn, policies[:, [at]]).loss

    @cached_property
    def _controls(self) -> "ControlVariates | None":
        """None where some distribution depends on another's draw, or has no variance."""
        if self._sampler is None or (marginals := self._sampler.marginals()) is None:
            return None
        enough = min(len(self._samples), _FITTED) >= _DRAWS_A_SLOPE * len(self._drawn)
        if not (enough and np.isfinite([sd for _, sd in marginals.values()]).all()):
            return None
        return ControlVariates(self._drawn, self._losses, marginals, self._sampler.blocks)


def _useful(terms: Iterable[Value]) -> list[Array]:
    finite = (np.asarray(x) for x in terms if np.isfinite(x).all())
    return [x for x in finite if np.ptp(x) > _FLAT * np.abs(x).max()]


def _explained(rows: list[Array], terms: list[Array]) -> bool:
    """Whether each of `rows` is nearly a linear function of the `terms`."""
    design = np.array([*map(standardised, terms)]).T
    left = (x - design @ np.linalg.lstsq(design, x, None)[0] for x in map(standardised, rows))
    return all(x.var() < _NEW_SHAPE for x in left)


class _Informed(Chooser):
    """Takes the option whose fitted score is least."""

    def __init__(self, regression: SplineRegression, grids: Policy) -> None:
        super().__init__(grids, pooled=True)
        self._regression = regression

    def decide(self, decision: Decision) -> Array:
        if decision.scores.shape[-1] == 1:
            return first_best(decision.scores, decision.sizes)
        return self._regression.best(decision.scores, decision.reach, decision.attitude)


class ControlVariates:
    """The `losses` [option, draw], regressed on each parameter's departure from its true mean.

    `marginals` has each one's mean and sd, and the `blocks` are independent of each other.
    """

    def __init__(
        self,
        drawn: dict[str, Array],
        losses: Array,
        marginals: dict[str, tuple[float, float]],
        blocks: list[set[str]],
    ) -> None:
        self._drawn, self._marginals, self._blocks = drawn, marginals, blocks
        scales = np.array([marginals[name][1] or 1.0 for name in drawn])[:, None]
        design = np.array([x[:_FITTED] - x[:_FITTED].mean() for x in drawn.values()]) / scales
        inverse = np.linalg.pinv(design @ design.T, _FLAT / 10, hermitian=True)
        slopes = inverse @ (design @ losses[:, :_FITTED].T) / scales
        self._slopes = dict(zip(drawn, slopes[..., None], strict=True))
        self._residuals = losses.copy()
        for name in drawn:
            self._residuals -= self._effect(name)

    def adjusted(self, learnt: Sequence[str]) -> Array:
        """Losses with the same means as the true ones, for any values of the `learnt`."""
        kept = (name for block in self._blocks if block & {*learnt} for name in sorted(block))
        return sum(map(self._effect, kept), self._residuals)

    def _effect(self, name: str) -> Array:
        return self._slopes[name] * (self._drawn[name] - self._marginals[name][0])
