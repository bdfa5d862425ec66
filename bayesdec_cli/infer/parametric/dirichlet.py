"""Shares of a whole, learned from counts."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdec_cli.infer.diagnostics import diagnose
from bayesdec_cli.infer.joint import Joint
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.exact import SCORES, Exact, at_score
from bayesdec_cli.infer.marginals.sample import Sample
from bayesdec_cli.infer.parametric.factor import Factor
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.posterior import Draws, Posterior
from bayesdec_cli.model.algebra import term_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.bounded import Beta
from bayesdec_cli.model.distributions.parts import Dirichlet
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.observations import BY_PARTS

_DRAWS = 64_000


class Shares(Posterior):
    def __init__(self, weights: Mapping[str, float]) -> None:
        self.names, self.weights = tuple(weights), weights

    def _share(self, names: Sequence[str], without: Sequence[str] = ()) -> Beta:
        """Of `names` together, in what the parts `without` leave."""
        others = sum(w for name, w in self.weights.items() if name not in (*names, *without))
        return Beta(sum(self.weights[name] for name in names), others)

    def marginal(self, name: str) -> Marginal:
        return Exact(self._share([name]))

    def combination(self, weights: Mapping[str, float]) -> Marginal | None:
        plain = set(weights.values()) == {1} and len(weights) < len(self.names)
        return Exact(self._share(list(weights))) if plain else None

    def log_density(self, point: Mapping[str, float]) -> float | None:
        """The parts that are not named count as one; the last of all follows from the rest."""
        shares = [*point.values()]
        weights = [self.weights[name] for name in point]
        if rest := sum(weight for name, weight in self.weights.items() if name not in point):
            shares, weights = [*shares, 1 - sum(shares)], [*weights, rest]
        return float(Dirichlet(*weights).logpdf(np.array(shares)))

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        found = Dirichlet(*self.weights.values()).draw(rng, count)
        return Draws(dict(zip(self.names, found, strict=True)))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        """Each part breaks its share off what those before it left."""
        free = names[: len(self.names) - 1]

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            found: dict[str, Value] = {}
            left: Value = 1.0
            logs: Value = 0.0
            for name, score in zip(free, coordinates, strict=True):
                share, more = at_score(self._share([name], list(found)), score)
                found[name], left, logs = left * share, left * (1 - share), logs + more
            return found | dict.fromkeys(names[len(free) :], left), logs

        return [Joint([SCORES] * len(free), at)]


class Drawn(Shares):
    """By Gibbs sampling. All parts are drawn in one block, so no step depends on the last."""

    method = "mcmc"

    def __init__(self, weights: Mapping[str, float], seed: int) -> None:
        super().__init__(weights)
        self._draws = super().draws(self.names, _DRAWS, np.random.default_rng(seed))
        values = self._draws.values
        self._marginals = {name: Sample(x) for name, x in values.items()}
        mixed = diagnose({name: x.reshape(-1, 4) for name, x in values.items()})
        means = {name: float(x.std() / _DRAWS**0.5) for name, x in values.items()}
        self.error = {"seed": seed, "draws": _DRAWS, **mixed, "mean": means}

    def marginal(self, name: str) -> Marginal:
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        return self._draws


def dirichlet(setup: Setup, name: str, method: str | None, seed: int) -> Factor:
    formula = setup.priors[name].formula
    assert formula is not None
    parts = list(setup.owners())
    before = (
        Dirichlet(*formula.unchecked(setup.values).arguments) if len(setup.priors) == 1 else None
    )
    counts = dict.fromkeys(parts, 0.0)
    for likelihood, data in setup.samples:
        terms = [term_of(likelihood.arguments[part]) for part in likelihood.parts]
        if likelihood.family.name not in BY_PARTS or sorted(map(str, terms)) != sorted(parts):
            before = None
            break
        for term, count in zip(terms, np.asarray(data.total), strict=True):
            counts[str(term)] += count
    if before is None or setup.conditions:
        hint = (
            f"use it as categorical({name}) or multinomial(n, {name}), with numbers for its weights"
        )
        raise ProblemError(
            "a dirichlet is learned only from counts of its parts", formula.place, hint
        )
    after = Dirichlet(*(before.weights + np.array([*counts.values()])))
    likelihood_at_mean = setup.log_likelihood(dict(zip(parts, after.mean, strict=True)))
    evidence = float(likelihood_at_mean + before.logpdf(after.mean) - after.logpdf(after.mean))
    weights = dict(zip(parts, after.weights.tolist(), strict=True))
    return Factor(Drawn(weights, seed) if method == "mcmc" else Shares(weights), lambda: evidence)
