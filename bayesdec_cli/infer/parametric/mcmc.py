"""Markov chain Monte Carlo with many chains, each of which takes its steps from the others.

The moves are those of differential evolution (ter Braak, 2006), which needs no tuning and jumps
between peaks, and independent proposals. In a hierarchy, every other move holds the standardised
unknowns still instead (Yu and Meng, 2011), which carries the chains through its funnel.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesdec_cli.infer.diagnostics import mixing
from bayesdec_cli.infer.parametric.factor import Factor
from bayesdec_cli.infer.parametric.importance import (
    LEAST_EFFECTIVE,
    Proposal,
    Sampled,
    adapted,
    weighed,
)
from bayesdec_cli.infer.parametric.space import Peak, Space
from bayesdec_cli.infer.posterior import Draws
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.real import Symmetric
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.numerics import log_sum
from bayesdec_cli.model.progress import track

R_HAT = 1.01
_KEPT = 500
_THINNING = (1, 2, 4, 8, 16)
_WANTED = 10_000


class Standardised:
    """Coordinates in which an unknown with a symmetric prior is its distance from that prior's
    centre, in that prior's scale."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.children = {
            at: prior.formula
            for at, prior in enumerate(space.setup.priors.values())
            if prior.formula and prior.parents and issubclass(prior.formula.family, Symmetric)
        }

    def convert(self, points: Array, back: bool) -> tuple[Array, Array]:
        """From positions or `back` to them, with the log of d position / d standardised."""
        space, found = self.space, points.copy()
        known, logs = dict(space.setup.values), np.zeros(points.shape[1])
        for at, (name, line) in enumerate(zip(space.names, space.lines, strict=True)):
            known[name] = x = line.value(points[at])
            if at in self.children:
                centre, scale = self.children[at].unchecked(known).arguments[-2:]
                if back:
                    known[name] = x = centre + scale * points[at]
                found[at] = line.position(x) if back else (x - centre) / scale
                logs += np.log(scale) - line.log_stretch(x)
        return found, logs


class Chains:
    def __init__(self, space: Space, start: Array, rng: np.random.Generator) -> None:
        self.space, self.rng, self.points = space, rng, start
        self.logs = space.log_density(start)
        self.standardised = Standardised(space)

    def _differences(self, others: Array) -> Array:
        size, count = others.shape
        rng = self.rng
        first = rng.integers(count, size=count)
        gaps = others[:, first] - others[:, (first + rng.integers(1, count, count)) % count]
        # Some moves change only a few unknowns, and some go the whole way, to another peak.
        moved = rng.random(gaps.shape) < rng.choice([1.0, min(1.5 / size, 1.0)], count)
        length = (
            2.38 / np.sqrt(2 * np.maximum(moved.sum(axis=0), 1)) * rng.lognormal(-0.2, 0.5, count)
        )
        return gaps * moved * np.where(rng.random(count) < 0.1, 1.0, length)

    def move(self, turn: int, proposal: Proposal) -> None:
        half = self.points.shape[1] // 2
        sides = slice(None, half), slice(half, None)
        for own, other in (sides, sides[::-1]):
            old, bias = self.points[:, own], 0.0
            if turn % 3 == 0:
                new = proposal.draw(half, self.rng)
                bias = proposal.log_density(old) - proposal.log_density(new)
            elif turn % 3 == 1 and self.standardised.children:
                both, before = self.standardised.convert(self.points, back=False)
                moved = both[:, own] + self._differences(both[:, other])
                new, after = self.standardised.convert(moved, back=True)
                bias = after - before[own]
            else:
                new = old + self._differences(self.points[:, other])
            logs = self.space.log_density(new)
            taken = logs - self.logs[own] + bias > -self.rng.standard_exponential(half)
            self.points[:, own] = np.where(taken, new, old)
            self.logs[own] = np.where(taken, logs, self.logs[own])

    def run(self, kept: int, thinning: int, proposal: Proposal) -> Array:
        """[unknown, step, chain]."""
        found = np.empty((len(self.points), kept, self.points.shape[1]))
        with np.errstate(all="ignore"):
            for turn in track(range(kept * thinning), "Sampling"):
                self.move(turn, proposal)
                found[:, turn // thinning] = self.points
        return found


def mcmc(space: Space, peaks: Sequence[Peak], seed: int) -> Factor:
    rng = np.random.default_rng(seed)
    count = max(128, 8 * len(space.names))
    proposal = adapted(space, peaks, 4000, rng)
    points, draws, _ = weighed(space, proposal, 20 * count, rng)
    # Flattened weights leave the chains apart, as R-hat needs.
    chances = np.asarray(draws.weights) ** 0.3 + 1e-300
    chains = Chains(
        space, points[:, rng.choice(len(chances), count, False, chances / chances.sum())], rng
    )
    trace = chains.run(_KEPT // 2, 1, proposal)[:, _KEPT // 4 :]
    for thinning in _THINNING:
        flat = trace.reshape(len(trace), -1)
        proposal = proposal.refitted(flat, np.full(flat.shape[1], 1 / flat.shape[1]))
        trace = chains.run(_KEPT, thinning, proposal)
        with np.errstate(all="ignore"):
            r_hats, sizes = np.array([mixing(own) for own in trace]).T
        if r_hats.max() < R_HAT and sizes.min() > _WANTED:
            break
    if not (r_hats.max() < R_HAT and sizes.min() > LEAST_EFFECTIVE):
        worst = int(np.nan_to_num(r_hats, nan=np.inf).argmax())
        raise ProblemError(
            f"the chains did not converge: R-hat of {space.names[worst]} is {r_hats[worst]:.3f}, "
            f"and must be below {R_HAT}",
            space.setup.place,
            "the posterior may be improper; try firmer priors",
        )
    flat = trace.reshape(len(trace), -1)
    values = space.values(flat)
    total, doubt = _bridge(space, proposal, flat[:, ::7], float(sizes.min()), rng)
    with np.errstate(all="ignore"):
        errors = [x.std() / np.sqrt(mixing(x.reshape(_KEPT, -1))[1]) for x in values.values()]
    error = {
        "seed": seed,
        "draws": flat.shape[1],
        "chains": count,
        "effective_sample_size": float(sizes.min()),
        "r_hat": float(r_hats.max()),
        "mean": dict(zip(values, map(float, errors), strict=True)),
        "log_evidence": doubt,
    }
    posterior = Sampled(space, Draws(values, None, float(sizes.min())), "mcmc", error)
    return Factor(posterior, lambda: total)


def _bridge(
    space: Space, proposal: Proposal, points: Array, effective: float, rng: np.random.Generator
) -> tuple[float, float]:
    """The log evidence and its error, by bridge sampling (Meng and Wong, 1996)."""
    count = points.shape[1]
    own, other = (
        space.log_density(t) - proposal.log_density(t) for t in (points, proposal.draw(count, rng))
    )
    total = float(np.median(own))
    for _ in range(50):
        above, below = other - np.logaddexp(other, total), -np.logaddexp(own, total)
        total = float(log_sum(above) - log_sum(below))
    spreads = [np.var(np.exp(logs - log_sum(logs)) * count) for logs in (above, below)]
    return total, math.sqrt(spreads[0] / count + spreads[1] / min(count, effective))
