"""Each independent part of a model is inferred by the most exact method that applies."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat

import numpy as np

from bayesdec_cli.infer.averaged import Product
from bayesdec_cli.infer.parametric.conjugate import conjugate
from bayesdec_cli.infer.parametric.factor import Factor, improper
from bayesdec_cli.infer.parametric.linear import linear_normal
from bayesdec_cli.infer.parametric.propriety import refuse_loose_spread
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.sums import mixed, summed
from bayesdec_cli.infer.peaks import Impossible
from bayesdec_cli.infer.posterior import check_method
from bayesdec_cli.model.errors import ConvergenceError, Limit, ProblemError, listing
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.statistical import METHODS

UNKNOWNS = Limit("unknowns tied together without a conjugate form", 60)
# By default, three unknowns go to quadrature only while each value takes fewer terms than this.
_MOST_TERMS = 150
# Mixture priors are taken apart while their parts combine in no more ways than the first, or than
# the second if each way has an exact posterior.
_MOST_WAYS, _MOST_EXACT_WAYS = 16, 256


def infer_parts(setup: Setup, method: str | None, seed: int, near: Sequence[Factor] = ()) -> Factor:
    """`near` are the parts at other values of the parameters."""
    # Searches and chains try wild values, whose overflows only mean a density of 0.
    with np.errstate(all="ignore"):
        factors = [
            (known and known.nearby(part)) or _factor(part, method, seed)
            for part, known in zip(setup.parts(), chain(near, repeat(None)), strict=False)
        ]
    return Factor(
        Product([factor.posterior for factor in factors if factor.posterior.names]),
        lambda: sum(factor.log_marginal() for factor in factors),
        partial(infer_parts, method=method, seed=seed, near=factors),
    )


def _factor(setup: Setup, method: str | None, seed: int) -> Factor:
    names = list(setup.priors)
    if not names:
        if (log_marginal := float(setup.log_density({}))) == -np.inf:
            raise Impossible
        return Factor(Product([]), lambda: log_marginal)
    for name, prior in setup.priors.items():
        if prior.formula and prior.formula.family.name == "dirichlet":
            check_method(method, ["exact", "mcmc"], "a dirichlet", prior.place or setup.place)
            from bayesdec_cli.infer.parametric.dirichlet import dirichlet

            return dirichlet(setup, name, method, seed)
    loose = [name for name, prior in setup.priors.items() if not prior.proper]
    if loose and not setup.samples and not setup.conditions:
        raise improper(loose, setup)
    discrete = {name: p.high - p.low for name, p in setup.priors.items() if p.discrete}
    if method in (None, "exact") or discrete:
        found = conjugate(setup) if len(names) == 1 else linear_normal(setup)
        if found:
            return found
    rest = partial(infer_parts, method=method, seed=seed)
    if discrete:
        return summed(setup, min(discrete, key=discrete.__getitem__), rest)
    mixtures = {n: p.formula for n, p in setup.priors.items() if p.formula and p.formula.components}
    mixtures = {
        n: f for n, f in mixtures.items() if names_of(*f.arguments.values()) <= {*setup.values}
    }
    ways = math.prod(len(formula.components) for formula in mixtures.values())
    if len(names) > 1 and ways > 1 and method in (None, "exact", "quadrature"):
        if ways <= _MOST_WAYS:
            return mixed(setup, next(iter(mixtures)), rest)
        if ways <= _MOST_EXACT_WAYS and method != "quadrature":
            with suppress(ProblemError):
                return mixed(setup, next(iter(mixtures)), partial(rest, method="exact"))
    return _approximate(setup, method, seed)


def _approximate(setup: Setup, method: str | None, seed: int) -> Factor:
    from bayesdec_cli.infer.parametric import importance, laplace, quadrature, smc, survey

    size = len(setup.priors)
    refuse_loose_spread(setup)
    UNKNOWNS.check(size, setup.place, "for many groups, use the 'groups' block")
    few = size <= quadrature.MOST_UNKNOWNS
    uncovered = f"{listing(setup.priors)}, which no conjugate form covers"
    what = uncovered if method == "exact" else "so many unknowns"
    check_method(method, METHODS[1 if few else 2 :], what, setup.place)
    if method in ("laplace", "importance"):
        return (laplace.laplace if method == "laplace" else importance.importance)(setup, seed)
    found = None
    if method == "quadrature" or (not method and few and (size < 3 or setup.cost < _MOST_TERMS)):
        found = survey.survey(setup, seed) if size > 1 else None
        try:
            if found is None:
                return quadrature.of_one(setup)
            return quadrature.of_several(found, seed, patient=bool(method) or size < 3)
        except ConvergenceError:
            if method:
                raise
    return smc.smc(setup, seed, found)
