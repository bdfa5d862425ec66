"""Markov chain Monte Carlo with many chains, each of which takes its steps from the others.

The moves are those of differential evolution (ter Braak, 2006), which needs no tuning and jumps
between peaks, and independent proposals. In a hierarchy, every other move holds the standardised
unknowns still instead (Yu and Meng, 2011), which carries the chains through its funnel.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesdec_cli.infer.diagnostics import mixing
from bayesdec_cli.infer.newton import Peak, lower_root
from bayesdec_cli.infer.parametric.factor import Factor
from bayesdec_cli.infer.parametric.importance import (
    LEAST_EFFECTIVE,
    Proposal,
    Sampled,
    adapted,
    weighed,
)
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.space import Space, centred, explore
from bayesdec_cli.infer.posterior import Draws
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.real import Symmetric
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.numerics import log_sum
from bayesdec_cli.model.progress import track

R_HAT = 1.01
_KEPT = 500
_THINNEST = 16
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
    """Move 0 is an independent proposal and 1 a difference; 2 and 3 are those, standardised."""

    def __init__(
        self, space: Space, start: Array, proposal: Proposal, rng: np.random.Generator
    ) -> None:
        self.space, self.rng, self.points = space, rng, start
        self.logs = space.log_density(start)
        self.standardised = Standardised(space)
        self.proposal = proposal
        self._standard_proposal = proposal
        self._shares = np.array([1.0, 1.0, 0.0, float(bool(self.standardised.children))])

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

    def _move(self, kind: int) -> None:
        half = self.points.shape[1] // 2
        sides = slice(None, half), slice(half, None)
        now, stretch = self.points, np.zeros(2 * half)
        if kind > 1:
            now, stretch = self.standardised.convert(now, back=False)
        proposal = self._standard_proposal if kind > 1 else self.proposal
        # Differences come from the other half, which stands still meanwhile.
        for own, other in (sides, sides[::-1]) if kind % 2 else [(slice(None), slice(None))]:
            old, bias = now[:, own], -stretch[own]
            if kind % 2:
                new = moved = old + self._differences(now[:, other])
            else:
                new = moved = proposal.draw(old.shape[1], self.rng)
                bias = bias + proposal.log_density(old) - proposal.log_density(new)
            if kind > 1:
                moved, after = self.standardised.convert(new, back=True)
                bias = bias + after
            logs = self.space.log_density(moved)
            taken = logs - self.logs[own] + bias > -self.rng.standard_exponential(len(logs))
            now[:, own] = np.where(taken, new, old)
            self.points[:, own] = np.where(taken, moved, self.points[:, own])
            self.logs[own] = np.where(taken, logs, self.logs[own])

    def run(self, kept: int, thinning: int) -> Array:
        """[unknown, step, chain]. The next run favours the moves that went furthest in this."""
        found = np.empty((len(self.points), kept, self.points.shape[1]))
        kinds = self.rng.choice(4, kept * thinning, p=self._shares / self._shares.sum())
        jumps = np.zeros((4, len(self.points)))
        for turn in track(range(len(kinds)), "Sampling"):
            before = self.points.copy()
            self._move(kinds[turn])
            jumps[kinds[turn]] += np.square(self.points - before).sum(axis=1)
            found[:, turn // thinning] = self.points
        jumps /= np.maximum(np.bincount(kinds, minlength=4), 1)[:, None]
        merits = np.nan_to_num(jumps / jumps.sum(axis=0)).mean(axis=1)
        merits[2] = merits[2] if self._shares[2] else merits.max()
        self._shares = (merits**2 + 0.02) * [1, 1, *[bool(self.standardised.children)] * 2]
        self._refit(found[:, kept // 2 :].reshape(len(found), -1))
        return found

    def _refit(self, points: Array) -> None:
        even = np.full(points.shape[1], 1 / points.shape[1])
        self.proposal = self.proposal.refitted(points, even)
        if self.standardised.children:
            standard = np.nan_to_num(self.standardised.convert(points, back=False)[0])
            plain = Proposal(np.ones(1), [np.zeros(len(points))], [np.eye(len(points))])
            self._standard_proposal = plain.refitted(standard, even)


def _warmed(space: Space, peaks: Sequence[Peak], rng: np.random.Generator) -> Chains:
    count = max(128, 8 * len(space.names))
    proposal = adapted(space, peaks, 4000, rng)
    points, draws, _ = weighed(space, proposal, 20 * count, rng)
    # Flattened weights leave the chains apart, as R-hat needs.
    chances = np.asarray(draws.weights) ** 0.3 + 1e-300
    chosen = rng.choice(len(chances), count, replace=False, p=chances / chances.sum())
    chains = Chains(space, points[:, chosen], proposal, rng)
    chains.run(_KEPT // 4, 1)
    return chains


def survey(setup: Setup, seed: int) -> tuple[Space, list[Peak]]:
    """Where the posterior lies: at its peaks, or where short chains go if it has no smooth one."""
    space, peaks = explore(setup)
    rng = np.random.default_rng(seed)
    for _ in range(0 if peaks[0].sharp else 3):
        values = space.values(
            _warmed(space, peaks, rng).run(_KEPT // 4, 1).reshape(len(space.names), -1)
        )
        first, middle, last = np.quantile([*values.values()], [0.16, 0.5, 0.84], axis=1)
        if not (np.isfinite(last - first) & (last > first)).all():
            break
        space = centred(space, middle, np.diag(last - first) / 2)
        t = space.positions(values)
        centre = np.median(t, axis=1)
        root = lower_root((t - centre[:, None]) / math.sqrt(t.shape[1]))
        peaks = [Peak(centre, root, float(np.median(space.log_density(t))) + len(t) / 2, False)]
    return space, peaks


def mcmc(setup: Setup, seed: int) -> Factor:
    space, peaks = survey(setup, seed)
    rng = np.random.default_rng(seed)
    chains = _warmed(space, peaks, rng)
    chains.run(_KEPT // 4, 1)
    thinning = 1
    while True:
        # The bridge needs a proposal that has not seen the draws it is compared with.
        proposal, trace = chains.proposal, chains.run(_KEPT, thinning)
        r_hats, sizes = np.array([mixing(own) for own in trace]).T
        # Both what R-hat exceeds 1 by, and what the draws lack, shrink as the run grows.
        short = np.nan_to_num(max((r_hats.max() - 1) / (R_HAT - 1), _WANTED / sizes.min()), nan=4)
        if short < 1 or thinning == _THINNEST:
            break
        thinning = min(math.ceil(thinning * min(1.2 * short, 5)), _THINNEST)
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
        "chains": trace.shape[2],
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
