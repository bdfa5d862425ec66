"""A parametric problem as Wald (1950) states it: a parameter space, a sample, a loss, and no prior.

`risk-set` and `minimax` compare risk functions on a grid of that space. The prior, if there is one,
only says which values of the unknown to show, and gives the Bayes rule as one rule among others.
"""

from dataclasses import replace

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import ParametricSolver, experiment_at, losses_now
from bayesdec_cli.analyses.sample_size.improper import is_improper, with_uniform_prior
from bayesdec_cli.analyses.sample_size.operating_characteristic import (
    OperatingCharacteristic,
    round_steps,
    round_values,
)
from bayesdec_cli.analyses.sample_size.optimal_size import Planner, bayes_risk_of
from bayesdec_cli.core.arrays import Array, between, distinct
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE, Parametric
from bayesdec_cli.inference.parametric.observations import observe
from bayesdec_cli.inference.problem import ESTIMATE
from bayesdec_cli.model.data import DataRows

# An end at which a loss is not finite moves inwards by this share of the step beside it.
_INWARDS = 1e-9
# A breakpoint is shown from both sides, this share of the range away.
BESIDE = 1e-11
# The likely values of the unknown leave out this much of each tail of its prior.
_TAIL = 1e-4


class FrequentistProblem:
    """`n` is the size that the file implies, or None; `proper` is whether the prior is.

    Without a `sampling` block, rules are judged before the data, for a sample of their size.
    """

    def __init__(self, model: ParametricSolver, analysis: str) -> None:
        problem = model.problem
        values = problem.bind({})
        _check(problem, analysis)
        self.problem = problem
        self.remarks: list[str] = []
        self.n: int | None = None
        [sample] = problem.model.samples
        if isinstance(sample.data, DataRows):
            message = f"{analysis} needs observations that are alike, and are not censored"
            raise ProblemError(message, sample.likelihood.place)
        if problem.utility:
            message = f"{analysis} compares expected losses, so 'utility' does not apply"
            raise ProblemError(message, problem.utility.place, "write it into each loss")
        if problem.sampling is None:
            if data := observe(sample.likelihood, sample.data, sample.aggregate, values):
                self.n = int(data.n if data.size is None else data.size)
                self.remarks.append("Rules are judged before the data, for a sample of their size.")
            elif not sample.aggregate:
                self.n = 1
            unseen = problem.model._replace(samples=(sample._replace(data=None),))
            problem = replace(problem, model=unseen)
        self.proper = not is_improper(problem, values)
        if not self.proper:
            problem, self._support = with_uniform_prior(problem, values)
        model = model.of(problem)
        experiment = experiment_at(model, values)
        if len(experiment.names) > 1:
            names = listing(experiment.names)
            message = f"{analysis} judges rules for one unknown, and here are {names}"
            raise ProblemError(message, problem.place, "make the others parameters")
        if experiment.student or experiment.scattered:
            message = f"{analysis} judges rules of x alone, so the sample's sd must be known"
            raise ProblemError(message, sample.likelihood.place, "make it a parameter")
        self.planner = planner = Planner(
            experiment, preposterior=bayes_risk_of(experiment, simulating=False)
        )
        self.operating = OperatingCharacteristic(planner)
        self.name = self.operating.name
        self.marginal = experiment.posterior.marginal(self.name)
        self.sequential = None
        # Without a finite loss now, the states cannot be trusted to give a Bayes rule.
        self.bayesian = self.proper and (
            not problem.estimate or bool(np.isfinite(losses_now(model, {}).losses).all())
        )
        self.sampled = True
        if planner.sampling.size is not None:
            self.n = planner.most
        elif problem.sampling and self.bayesian and analysis != "minimax":
            best = planner.best()
            self.sampled = planner.samples(best)
            self.n, self.sequential = best.n, best.sequential if self.sampled else None
        elif self.n:
            planner.size(float(self.n), problem.place)

    @property
    def support(self) -> tuple[float, float]:
        if not self.proper:
            return self._support
        prior, values = self.problem.model.prior.get(self.name), self.planner.experiment.values
        # A discrete posterior leaves out the values that are very unlikely.
        if self.marginal.discrete and prior and prior.names <= values.keys():
            low, high = prior.bind(values).support
            return float(low), float(high)
        return float(self.marginal.low), float(self.marginal.high)

    def states(self, count: int) -> Array:
        """About `count` values of the unknown: all over its range, or where it is likely."""
        experiment, (low, high) = self.planner.experiment, self.support
        if len(experiment.point_masses) == 2:
            return distinct(np.array(experiment.point_masses))
        at = round_values(self.marginal, count, _TAIL)
        prior = self.problem.model.prior.get(self.name)
        listed = prior is not None and prior.family.name == "finite"
        if np.isfinite(high - low) and not listed:
            even = np.append(round_steps(low, high, count, self.marginal.discrete), [low, high])
            at = np.append(even, at) if np.ptp(at) < (high - low) / 3 else even
        return self.usable(distinct(np.append(at, experiment.point_masses)))

    def usable(self, at: Array) -> Array:
        """Those of `at` where the likelihood and the losses are defined; an end moves inwards."""
        experiment = self.planner.experiment
        if len(at) > 1 and not self.marginal.discrete:
            ends = at[[0, -1]]
            inner = ends + _INWARDS * (at[[1, -2]] - ends)
            known = self.operating.preposterior.known(
                1, 0.0, {self.name: ends, ESTIMATE: inner.mean()}
            )
            losses = (
                loss.unchecked(known)
                for loss in experiment.losses.values()
                if loss.names <= known.keys()
            )
            at[[0, -1]] = np.where(np.isfinite(sum(losses)), ends, inner)
        return self.operating.allowed(at)

    def breakpoints(self, at: Array) -> Array:
        """Values on both sides of each kink or jump of the actions' losses."""
        experiment = self.planner.experiment
        if self.problem.estimate or len(experiment.point_masses) == 2:
            return at[:0]
        found = experiment.breakpoints(between(at, 4), self.n or 0, lambda _: 0.0)
        if self.marginal.discrete:
            sparse = (at == np.round(at)).all() and np.ptp(at) >= len(at) and len(at) > 30
            found = np.append(np.floor(found), np.floor(found) + 1) if sparse else at[:0]
        else:
            found = np.append(found - BESIDE * np.ptp(at), found + BESIDE * np.ptp(at))
        return found[(found > at[0]) & (found < at[-1])]

    def stated(self) -> Array:
        at = [evaluate(number, self.planner.values) for number in self.planner.sampling.at]
        return self.operating.allowed(np.array(at))


def _check(problem: Parametric, analysis: str) -> None:
    fault = None
    if not problem.decides:
        fault = "something to decide", "add 'loss', 'payoff', 'estimate' or 'test'"
    elif len(problem.model.samples) != 1:
        fault = "one likelihood", "'robust' gives the safest choice when inputs are in doubt"
    elif {SIZE, OUTCOME} & {*problem.parameters.declared, *problem.unknowns}:
        fault = "the names n and x for the sample", "rename the parameter or the unknown"
    if fault:
        raise ProblemError(f"{analysis} needs {fault[0]}", problem.place, fault[1])
