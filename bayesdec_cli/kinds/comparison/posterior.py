"""Bayesian model averaging (Hoeting and others, 1999): several models of the same data.

A model's probability is in proportion to its prior probability times its marginal likelihood, and
the posterior is the mixture of the models' own under those probabilities. Under improper priors the
marginal likelihoods are put on one scale by intrinsic Bayes factors against the largest models.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp, softmax
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.names import caseless
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Point
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference.parametric.density import joint_density
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.posterior import (
    MixturePosterior,
    Posterior,
    ProductPosterior,
    WeightedDraws,
    joint_of,
)
from bayesdec_cli.inference.training import Averages, averages, geometric_jackknife, jackknife_error
from bayesdec_cli.kinds.comparison.intrinsic import Training, training_marginals
from bayesdec_cli.kinds.comparison.model import Comparison, indicator
from bayesdec_cli.numerics.nested_quadrature import Joint, finite_joint

_UNCORRECTED = averages(np.zeros(1))


def infer(
    problem: Comparison,
    values: Values,
    method: str | None,
    seed: int,
    base: "ComparisonPosterior | None" = None,
) -> "ComparisonPosterior":
    """`base` is the comparison at other values of the parameters."""
    near, inputs, fitted, ruled_out = base.fitted if base else {}, {}, {}, {}
    for name, model in problem.models.items():
        [sample] = model.samples
        try:
            if name not in near or model.seen & problem.inputs:
                sample.check(values)
            inputs[name] = {n: float(values[n]) for n in model.names & problem.inputs}
        except ProblemError as error:
            ruled_out[name] = error.faults[0]
    densities = (
        {} if base else {name: joint_density(problem.models[name], inputs[name]) for name in inputs}
    )
    if len(densities) > 1 and any(density.arbitrary for density in densities.values()):
        # What cannot be trained is refused before anything is fitted.
        training_marginals(problem, densities)
    for name in track(inputs, "Fitting models"):
        model, own = problem.models[name], inputs[name]
        try:
            if name in near:
                fitted[name] = near[name].nearby(own)
            else:
                fitted[name] = ParametricPosterior(
                    densities.get(name) or joint_density(model, own), method, seed, model
                )
        except Impossible as error:
            ruled_out[name] = error.faults[0]
    chances = dict(zip(problem.models, problem.prior_probabilities(values), strict=True))
    if not any(chances[name] for name in fitted):
        faults = Faults()
        faults.found += ruled_out.values()
        raise faults.error()
    found = ComparisonPosterior(problem, fitted, chances, seed, base)
    found.remarks = [
        f"{name} cannot have produced the data ({fault.place}: {fault.message})."
        for name, fault in ruled_out.items()
    ]
    if found.trained and len(found.largest) > 1:
        found.remarks.append(
            f"{listing(sorted(found.largest, key=caseless))} have as many unknowns as each other, "
            "so their geometric factor weighs them."
        )
    return found


class ComparisonPosterior(MixturePosterior):
    """`fitted` are the models that could have produced the data; `sizes` count their unknowns.

    `largest` are those with the most unknowns, of which the data favour `reference`.
    `trained` is None where every prior is proper, so that the Bayes factors are the ordinary ones.
    """

    def __init__(
        self,
        problem: Comparison,
        fitted: Mapping[str, ParametricPosterior],
        chances: Mapping[str, float],
        seed: int,
        base: "ComparisonPosterior | None",
    ) -> None:
        self.swept = base is not None
        self.problem, self.fitted, self.chances, self._seed = problem, fitted, chances, seed
        self.sizes = {name: len(own.density.free().owners()) for name, own in fitted.items()}
        self.largest = [name for name in fitted if self.sizes[name] == max(self.sizes.values())]
        self.trained: Training | None = None
        improper = any(own.density.arbitrary for own in fitted.values())
        if base and base.fitted == fitted:
            self.trained = base.trained
        elif improper and len(fitted) > 1:
            self.trained = Training(problem, {n: own.density for n, own in fitted.items()}, seed)
        self.log_marginals = {name: own.log_marginal for name, own in fitted.items()}
        self.log_marginals |= self.trained.of_all_data if self.trained else {}
        support = {name: self._log_relative_marginal(name) for name in fitted}
        self.reference = min(self.largest, key=lambda name: (-support[name][0], caseless(name)))
        with np.errstate(divide="ignore"):
            before = np.log([chances[name] for name in fitted])
        logs = before[:, None] + np.array([*support.values()])
        estimates, self._log_total = softmax(logs), float(logsumexp(logs[:, 0]))
        weights = estimates[:, 0]
        self.probabilities = dict(zip(fitted, weights.tolist(), strict=True))
        self.errors: dict[str, float] | None = None
        if self.trained and self.trained.drawn:
            self.errors = dict(zip(fitted, jackknife_error(estimates[:, 1:]).tolist(), strict=True))
        super().__init__(weights, [_GivenModel(own, problem, name) for name, own in fitted.items()])
        self.names = [name for name in self.names if name in problem.unknowns]
        self.error = None if self.method == "quadrature" else self.error
        self.log_evidence = None if improper else self._log_total

    def _log_relative_marginal(self, name: str) -> Array:
        """The log of a model's factor over the largest ones, then that without each block.

        The arithmetic factor needs the larger model on top, so among the largest it is the
        geometric one, which is symmetric. The logs against each of them are averaged, so
        that neither names nor order matter.
        """
        if not self.trained:
            return np.array([self.log_marginals[name]])
        logs = self.trained.logs
        if name in self.largest:
            return self.log_marginals[name] - np.append(
                logs[name].mean(), geometric_jackknife(logs[name])
            )
        factors = {top: self.factor(top, name) for top in self.largest}
        return np.mean(
            [
                self._log_relative_marginal(top) - np.append(f.arithmetic, f.jackknife)
                for top, f in factors.items()
            ],
            axis=0,
        )

    @property
    def relative_log_evidence(self) -> float:
        """Under improper priors, each model's marginal is on the scale of the largest ones'."""
        return self._log_total

    def nearby(self, values: Values) -> "ComparisonPosterior":
        return infer(self.problem, values, None, self._seed, self)

    def figures(self) -> dict[str, float]:
        chances = dict.fromkeys(self.problem.models, 0.0) | self.probabilities
        return {f"model_probability.{name}": chance for name, chance in chances.items()}

    def factor(self, of: str, against: str) -> Averages:
        """The logs of the Bayes factors of one model over another."""
        plain = self.log_marginals[of] - self.log_marginals[against]
        found = self.trained.correction(of, against) if self.trained else _UNCORRECTED
        return Averages(*(log + plain for log in found))

    def prior(self, names: Sequence[str]) -> Posterior | None:
        """Where the data rule a model out, its prior has not been set up."""
        own = [name for name in names if name not in map(indicator, self.problem.models)]
        found = []
        for name in self.problem.models:
            before = self.fitted[name].prior(own) if name in self.fitted and own else None
            if own and before is None:
                return None
            found.append(_GivenModel(before or ProductPosterior([]), self.problem, name))
        return MixturePosterior(list(self.chances.values()), found)


class _GivenModel(Posterior):
    """One model's beliefs, with the knowledge that it is the true one."""

    def __init__(self, beliefs: Posterior, problem: Comparison, model: str) -> None:
        self.beliefs, self.names, self.predicts = beliefs, beliefs.names, beliefs.predicts
        self.method, self.error = beliefs.method, beliefs.error
        self.truth = {indicator(name): float(name == model) for name in problem.models}

    def marginal(self, name: str) -> Distribution:
        return Point(self.truth[name]) if name in self.truth else self.beliefs.marginal(name)

    def mean(self, name: str) -> Value:
        return self.truth[name] if name in self.truth else self.beliefs.mean(name)

    def has_mean(self, names: Sequence[str], f: Callable[[Values], Value]) -> bool:
        own = [name for name in names if name not in self.truth]
        return not own or self.beliefs.has_mean(own, lambda far: f({**self.truth, **far}))

    def _known(self, names: Sequence[str], count: int) -> dict[str, Array]:
        return {name: np.full(count, self.truth[name]) for name in names if name in self.truth}

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        own = [name for name in names if name not in self.truth]
        if not own:
            return WeightedDraws(self._known(names, count))
        drawn = self.beliefs.draws(own, count, rng)
        known = self._known(names, len(drawn.values[own[0]]))
        return drawn._replace(values={**drawn.values, **known})

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        own = [name for name in names if name not in self.truth]
        known = finite_joint(self._known(names, 1), np.ones(1))
        if not own:
            return [known]
        pieces = joint_of(self.beliefs, own)
        return pieces and (pieces if len(own) == len(names) else [known.times(p) for p in pieces])
