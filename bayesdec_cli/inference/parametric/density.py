"""The joint density p(data, unknowns) of a model, at given values of its parameters.

Every method of inference starts from a `JointDensity`, and ends with a `BayesUpdate`. The density
can be conditioned on an unknown, restricted to a null hypothesis, stripped of its data, and split
into parts that are independent, each of which is again a `JointDensity`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import substitute
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Term
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.model import ProbabilityModel, parts_of
from bayesdec_cli.inference.parametric.observations import (
    BLOCK,
    BY_PARTS,
    Observations,
    RowObservations,
    observe,
    observe_rows,
    with_terms,
)
from bayesdec_cli.inference.parametric.priors import PriorDensity, prior_densities, stated_prior
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.model.data import DataRows
from bayesdec_cli.numerics.transforms import Unconstrain

# The quantiles of a prior, and at most how many observations, that are tried as places of a peak.
# A narrow part of a mixture may make a peak at any one observation.
_HINTED_QUANTILES = np.array([1e-6, 0.02, 0.2, 0.5, 0.8, 0.98, 1 - 1e-6])
_HINTED_DATA, _HINTED_MIXTURE_DATA = 30, 1000
# Fewer points than this are not worth splitting into blocks.
_FEW_POINTS = 1000
# The relative error of one floating-point operation, with some room.
_ROUNDING = 3e-16


class ObservedSample(NamedTuple):
    """A sample with data. The likelihood no longer names the sample's size."""

    likelihood: Formula
    data: Observations


class JointDensity(NamedTuple):
    """The product of the `priors`, the `conditions` and the likelihoods of the `samples`.

    `values` hold the parameters, and the unknowns that have been fixed. `conditions` are the priors
    of those unknowns, which still count. Unknowns are given as arrays that broadcast against each
    other, and a log density has their common shape.
    """

    priors: Mapping[str, PriorDensity]
    samples: tuple[ObservedSample, ...]
    values: Values
    place: Place
    conditions: tuple[PriorDensity, ...] = ()

    def log_likelihood(self, unknowns: Values) -> Value:
        shape = np.broadcast_shapes(*map(np.shape, unknowns.values()))
        size = math.prod(shape)
        # Rows that differ make their own blocks.
        terms = self._terms - self.rows if size > _FEW_POINTS else 0
        if terms <= len(self.samples) or size * terms < 2 * BLOCK:
            return self._log_likelihood(unknowns)
        step = max(BLOCK * shape[0] // (size * terms), 1)
        # All observations at once, for a few points: what they share is then worked out once.
        found = np.empty(shape)
        arrays = {name: np.asarray(x) for name, x in unknowns.items()}
        long = {n: x for n, x in arrays.items() if x.ndim == len(shape) and len(x) > 1}
        for start in range(0, shape[0], step):
            rows = slice(start, start + step)
            found[rows] = self._log_likelihood(
                {**unknowns, **{n: x[rows] for n, x in long.items()}}
            )
        return found

    def _log_likelihood(self, unknowns: Values) -> Value:
        known = {**self.values, **unknowns}
        return sum(s.data.log_likelihood_at(s.likelihood, known) for s in self.samples)

    def log_density(self, unknowns: Values) -> Array:
        """Of the data and the unknowns together."""
        known = {**self.values, **unknowns}
        with np.errstate(all="ignore"):
            priors = [*self.priors.values(), *self.conditions]
            logs = sum(p.log_density(known) for p in priors) + self.log_likelihood(unknowns)
            return np.where(np.isnan(logs), -np.inf, logs)

    def along(self, name: str, x: Value, others: Values | None = None) -> Array:
        """The log density as a function of one unknown."""
        return self.log_density({**(others or {}), name: x})

    def noise(self, height: float) -> float:
        """The rounding error of a log density near this height, whose terms may cancel."""
        counts = sum(float(np.max(data.size or data.n)) for _, data in self.samples)
        return _ROUNDING * (1 + abs(height) + counts)

    def lines(self) -> list[Unconstrain]:
        """For each unknown, a map from its range onto the real line."""
        return [Unconstrain(prior.low, prior.high) for prior in self.priors.values()]

    @property
    def arbitrary(self) -> bool:
        """Whether the probability of its data rests on the height of an improper prior."""
        return bool(self.samples) and any(prior.arbitrary for prior in self.priors.values())

    @property
    def _terms(self) -> int:
        terms = (sample.data.terms(sample.likelihood.family.name) for sample in self.samples)
        return sum(len(found[0]) if found else 1 for found in terms)

    @property
    def rows(self) -> int:
        """How many of the terms are rows with a distribution of their own."""
        return sum(
            len(data.observed) for _, data in self.samples if isinstance(data, RowObservations)
        )

    def thinned(self, step: int) -> "JointDensity":
        """With one in every `step` of those rows."""
        samples = (
            s._replace(data=s.data.thinned(step)) if isinstance(s.data, RowObservations) else s
            for s in self.samples
        )
        return self._replace(samples=tuple(samples))

    @property
    def cost(self) -> int:
        """How many terms each value of the density takes."""
        return len(self.priors) + self._terms

    def hints(self, name: str, others: Values | None = None) -> list[float]:
        """Values of an unknown near which its density may have a narrow peak."""
        found: list[Value] = []
        known = {**self.values, **(others or {})}
        if (formula := self.priors[name].formula) and formula.names <= known.keys():
            for part in formula.components or [formula]:
                found += [*part.unchecked(known).quantile(_HINTED_QUANTILES)]
        for likelihood, data in self.samples:
            if name in likelihood.names and likelihood.family.name not in BY_PARTS:
                found.append(data.mean)
                if data.cells is not None and (terms := data.terms(likelihood.family.name)):
                    points = terms[0] if data.identical else np.sort(terms[0])
                    most = _HINTED_MIXTURE_DATA if likelihood.components else _HINTED_DATA
                    found += [*points[:: len(points) // most + 1], (points[0] + points[-1]) / 2]
        return [float(value) for value in found]

    def given(self, name: str, value: float) -> "JointDensity":
        """With an unknown at one of its values, whose prior probability still counts."""
        rest = self._without([name])._replace(values={**self.values, name: value})
        return rest._replace(conditions=(*self.conditions, self.priors[name]))

    def free(self) -> "JointDensity":
        """What is left unknown: `prior: {mu: 10}` is a known value, written as a prior."""
        known = [
            (name, prior.low) for name, prior in self.priors.items() if prior.low == prior.high
        ]
        return reduce(lambda density, pair: density.given(*pair), known, self)

    def under(self, point: Mapping[str, Expression]) -> "JointDensity":
        """The smaller model in which `point` holds; the other unknowns keep their priors."""
        terms: dict[str, Term] = {name: value.term for name, value in point.items()}
        for _ in point:
            terms = {name: substitute(term, terms) for name, term in terms.items()}
        rest = self._without(point)
        return rest._replace(
            priors={
                n: _substituted_prior(n, p, terms, rest.priors) for n, p in rest.priors.items()
            },
            samples=tuple(
                ObservedSample(with_terms(s.likelihood, terms), s.data) for s in self.samples
            ),
        )

    def _without(self, names: Iterable[str]) -> "JointDensity":
        return self._replace(priors={n: p for n, p in self.priors.items() if n not in names})

    def owners(self) -> dict[str, str]:
        """For each unknown, the name of its prior, which differs for a part of a Dirichlet."""
        return {
            part: name
            for name, prior in self.priors.items()
            for part in (parts_of(name, prior.formula) if prior.formula else [name])
        }

    def before(self, names: Iterable[str]) -> "JointDensity":
        """Without the data: `names`, and the unknowns that their priors name."""
        owners = self.owners()
        needed = {owners[name] for name in names}
        for name, prior in reversed(list(self.priors.items())):
            if name in needed:
                needed |= {owners[parent] for parent in prior.parents if parent in owners}
        return self._without(self.priors.keys() - needed)._replace(samples=())

    def parts(self) -> Iterator["JointDensity"]:
        """Groups of unknowns that share no prior and no sample; one may have no unknown."""
        owners = self.owners()
        group = {name: frozenset([name]) for name in self.priors}

        def touched(names: Iterable[str]) -> frozenset[str]:
            return frozenset().union(*(group[owners[n]] for n in names if n in owners))

        links = [touched(prior.parents) | {name} for name, prior in self.priors.items()]
        links += [touched(s.likelihood.names) for s in self.samples]
        links += [touched(condition.parents) for condition in self.conditions]
        for link in links:
            joined = frozenset().union(*(group[name] for name in link))
            group |= dict.fromkeys(joined, joined)
        for names in dict.fromkeys([*group.values(), frozenset()]):
            samples = tuple(s for s in self.samples if touched(s.likelihood.names) == names)
            conditions = tuple(c for c in self.conditions if touched(c.parents) == names)
            if names or samples or conditions:
                part = self._without(self.priors.keys() - names)
                yield part._replace(samples=samples, conditions=conditions)


def joint_density(
    model: ProbabilityModel, values: Values, like: JointDensity | None = None
) -> JointDensity:
    """At the parameters' `values`. The samples of one that it is `like` serve again, if they name
    nothing that has moved.
    """
    known, samples = dict(values), []
    if like and all(values[name] == like.values[name] for name in model.seen & values.keys()):
        return like._replace(
            priors=prior_densities(model, values), values={**like.values, **values}
        )
    for at, sample in enumerate(model.samples):
        likelihood = sample.likelihood
        if isinstance(sample.data, DataRows):
            samples.append(
                ObservedSample(likelihood, observe_rows(likelihood, sample.data, values))
            )
        elif (data := observe(likelihood, sample.data, sample.aggregate, values)) is not None:
            if data.size is not None:
                # Each sample has its own size, under a name that no user's can be.
                known[f" n{at}"] = data.size
                likelihood = with_terms(likelihood, {"n": f" n{at}"})
            samples.append(ObservedSample(likelihood, data))
    return JointDensity(prior_densities(model, values), tuple(samples), known, model.place)


def _substituted_prior(
    name: str, prior: PriorDensity, terms: Mapping[str, Term], left: Iterable[str]
) -> PriorDensity:
    if prior.parents.isdisjoint(terms):
        return prior
    expressions = {n: Expression(term, "") for n, term in terms.items() if n in prior.parents}
    parents = prior.parents.union(*(e.names for e in expressions.values())).intersection(left)
    if prior.formula:
        return stated_prior(name, with_terms(prior.formula, terms), prior.low, prior.high, parents)

    log_density = partial(_log_substituted, prior, expressions)
    return prior._replace(log_density=log_density, parents=parents)


def _log_substituted(prior: PriorDensity, known: Mapping[str, Expression], values: Values) -> Array:
    return prior.log_density({**values, **{n: e.unchecked(values) for n, e in known.items()}})


class BayesUpdate(NamedTuple):
    """The posterior of a joint density, and its integral.

    `log_marginal()` is the log probability of the data, with improper priors at height 1. That of
    a conjugate pair may be an array, with a value for each case of a sweep.
    """

    posterior: Posterior
    log_marginal: Callable[[], Any]

    @classmethod
    def of(cls, posterior: Posterior, log_marginal: float) -> "BayesUpdate":
        return cls(posterior, partial(float, log_marginal))


def improper(names: Sequence[str], density: JointDensity, end: float | None = None) -> ProblemError:
    """The error for a posterior with no finite integral, placed at the prior that is to blame."""
    priors = [density.priors[name] for name in [*names, *density.priors] if name in density.priors]
    culprits = [prior for prior in priors if not prior.proper]
    why = "" if end is None else f": it does not fall off towards {end:g}"
    return ProblemError(
        f"the posterior of {listing(names)} is improper{why.replace('inf', 'infinity')}",
        culprits[0].place if culprits else density.place,
        f"use a proper prior, or give {'more ' if density.samples else ''}data",
    )
