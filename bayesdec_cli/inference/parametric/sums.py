"""Sums over the likely values of a discrete unknown, or over the parts of a mixture prior."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, logsumexp
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.distributions.base import NARROWER, QUARTILES, VALUES
from bayesdec_cli.distributions.empirical import Atoms, Finite, Point
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.inference.combined import MixturePosterior, ProductPosterior, UnivariatePosterior
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.priors import stated

BRANCHES = Limit("likely values of a discrete unknown that is tied to other unknowns", 5_000)
_DROP = 36.0


def summed(
    setup: JointDensity, name: str, infer: Callable[[JointDensity], BayesUpdate]
) -> BayesUpdate:
    """`infer` deals with the other unknowns, given each value of this one."""
    if len(setup.priors) == 1:
        values, logs, fall = _likely(setup, name, lambda x: setup.log_density({name: x}), VALUES)
        total = float(logsumexp(logs))
        atoms = Atoms(values, np.exp(logs - total))
        if fall < np.inf:
            atoms.cut, quartiles = True, atoms.quantile(QUARTILES)
            tails = Tails(
                float(atoms.low) - 1,
                np.inf,
                quartiles,
                lambda x: np.where(x > quartiles[2], -fall * np.log(x), -np.inf),
            )
            tails.impose_on(atoms)
        return BayesUpdate(UnivariatePosterior(name, atoms), lambda: total)

    @cache
    def given(value: float) -> BayesUpdate | None:
        try:
            return infer(setup.given(name, value))
        except Impossible:
            return None

    def weigh(values: Array) -> Array:
        return np.array([f.log_marginal() if (f := given(v)) else -np.inf for v in values.tolist()])

    values, logs, _ = _likely(setup, name, weigh, BRANCHES)
    total = float(logsumexp(logs))
    kept = logs > total - _DROP
    posteriors = [
        ProductPosterior([UnivariatePosterior(name, Point(value)), factor.posterior])
        for value in values[kept].tolist()
        if (factor := given(value))
    ]
    return BayesUpdate(MixturePosterior(np.exp(logs[kept] - total), posteriors), lambda: total)


def mixed(
    setup: JointDensity,
    name: str,
    infer: Callable[[JointDensity], BayesUpdate],
    near: Mapping[int, BayesUpdate] = {},
) -> BayesUpdate:
    """Under each part of the prior in turn: a spike may lie across any coordinates of the whole."""
    prior = setup.priors[name]
    assert prior.formula is not None
    weights = [evaluate(weight, setup.values) for weight in prior.formula.arguments.values()]
    found, logs = {}, []
    for at, part in enumerate(prior.formula.components):
        parents = prior.parents & part.names
        low, high = prior[:2] if parents else part.unchecked(setup.values).support
        priors = {**setup.priors, name: stated(name, part, float(low), float(high), parents)}
        own = setup._replace(priors=priors)
        with suppress(Impossible):
            if weights[at]:
                found[at] = (near[at].nearby(own) if at in near else None) or infer(own)
                logs.append(np.log(weights[at] / sum(weights)) + found[at].log_marginal())
    if not found:
        raise Impossible
    total = float(logsumexp(np.array(logs)))
    posterior = MixturePosterior(
        np.exp(np.array(logs) - total), [f.posterior for f in found.values()]
    )
    return BayesUpdate(posterior, lambda: total, partial(mixed, name=name, infer=infer, near=found))


def _likely(
    setup: JointDensity, name: str, weigh: Callable[[Array], Array], limit: Limit
) -> tuple[Array, Array, float]:
    """The values that matter, their log weights, and the power at which a cut tail was falling."""
    prior = setup.priors[name]
    low, high, fall = prior.low, prior.high, np.inf
    family = prior.formula and prior.formula.family
    values = family.values if family and issubclass(family, Finite) else None
    if values is None and high - low > limit.most / 20:
        steps = np.round(np.geomspace(1, 1e15, limit.most // 50))
        marks = np.concatenate([steps, -steps, [0], np.round(setup.hints(name))])
        marks = distinct(np.clip(marks, low, high))
        # Narrow the range to the marks next to those that matter, until that gains little.
        while True:
            logs = weigh(marks)
            if logs.max() == -np.inf:
                raise Impossible
            at = np.flatnonzero(logs >= logs.max() - _DROP)
            low, high = marks[max(at[0] - 1, 0)], marks[min(at[-1] + 1, len(marks) - 1)]
            if high - low > (marks[-1] - marks[0]) / 2 or high - low < 100:
                break
            marks = distinct(np.round(np.append(np.linspace(low, high, 65), marks[logs.argmax()])))
        if high - low > limit.most and prior.high == np.inf:
            far = low + np.array([limit.most // 2, limit.most])
            ends = weigh(far)
            with np.errstate(all="ignore"):
                fall = (ends[0] - ends[1]) / np.log(far[1] / far[0])
            if not prior.proper and (ends[1] > ends[0] - 0.7) and weigh(marks[-1:]) > -np.inf:
                raise improper([name], setup, "infinity")
            if fall > 1.5 and ends[1] + np.log(far[1]) < logs.max() - 14:
                high = far[1]
        limit.check(high - low, prior.place, NARROWER)
    if values is None:
        values = np.arange(low, high + 1)
    logs = weigh(values)
    if logs.max() == -np.inf:
        raise Impossible
    return values, logs, fall
