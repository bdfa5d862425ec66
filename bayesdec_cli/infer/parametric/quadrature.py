"""Up to three continuous unknowns, under any prior."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.infer.averaged import Single
from bayesdec_cli.infer.joint import Axis, Joint, constant, nested, nodes_of
from bayesdec_cli.infer.marginals.base import Marginal, distinct
from bayesdec_cli.infer.marginals.density import Density, Improper
from bayesdec_cli.infer.newton import Peak, lower_root
from bayesdec_cli.infer.parametric.factor import Factor, improper
from bayesdec_cli.infer.parametric.importance import Proposal, weighed
from bayesdec_cli.infer.parametric.mcmc import survey
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.space import Space
from bayesdec_cli.infer.parametric.tails import Traced
from bayesdec_cli.infer.posterior import Draws, Posterior
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import ProblemError

MOST_UNKNOWNS = 3
# Each unknown's marginal gives the evidence anew. Apart by more in logs, draws would do better.
_AGREEMENT = 5e-3
_FAR = 60.0
# The terms of the density that may be evaluated.
_WORK = 3e8


class Unsettled(ProblemError):
    """Quadrature did not reach its accuracy."""


def quadrature(setup: Setup, seed: int, patient: bool) -> Factor:
    """Unless it is `patient`, it gives up early on a posterior that draws would serve better."""
    if len(setup.priors) > 1:
        posterior = Cubature(*survey(setup, seed), _WORK * (10 if patient else 1))
        return Factor(posterior, lambda: posterior.log_total)
    [(name, prior)] = setup.priors.items()
    try:
        density = Density(
            lambda x: setup.log_density({name: x}), prior.low, prior.high, setup.hints(name)
        )
    except Improper as fault:
        raise improper([name], setup, fault.end) from None
    return Factor(Single(name, density, "quadrature"), lambda: density.log_total)


class Cubature(Posterior):
    """Each marginal integrates the other unknowns out, along the ridge that its peak shows."""

    method = "quadrature"

    def __init__(self, space: Space, peaks: Sequence[Peak], work: float) -> None:
        self.space, self.peaks, self.names = space, peaks, space.names
        self._work, self._cost = work, space.setup.cost
        self._marginals = {name: self._marginal(at) for at, name in enumerate(self.names)}
        totals = [marginal.log_total for marginal in self._marginals.values()]
        # A sliver of a moving range can slip between the nodes, but no probability can be gained.
        self.log_total = max(totals)
        self.error = {"log_evidence": float(np.ptp(totals))}
        self._work = np.inf
        if np.ptp(totals) > _AGREEMENT:
            raise self._unsettled()
        for name, marginal in self._marginals.items():
            marginal.tails = Traced(space.setup, name, marginal, space.values(peaks[0].centre))

    def _piece(self, first: int, edges: Array, shift: float = 0.0) -> Joint:
        """The first coordinate is a position; each later one, the asinh of a gap from the ridge."""
        order = [first, *(at for at in range(len(self.names)) if at != first)]
        roots = [lower_root(peak.root[order]) for peak in self.peaks]
        widths = [np.minimum(np.diag(root), 2.0) for root in roots]
        centre, shear, units = (
            self.peaks[0].centre[order],
            roots[0] / np.diag(roots[0]),
            3 * widths[0],
        )
        marks = [np.full(len(order), side * _FAR) for side in (-1, 1)]
        for peak, width in zip(self.peaks, widths, strict=True):
            gap = np.linalg.solve(shear, peak.centre[order] - centre)
            marks += [gap + step * width for step in (-6, 0, 6)]
        axes = [Axis(distinct(own)) for own in np.arcsinh(marks / units).T[1:]]

        def point(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            self._spend(coordinates[-1].size)
            gaps, t = [coordinates[0] - centre[0]], [coordinates[0]] * len(order)
            stretch: Value = 1.0
            for at, z in enumerate(coordinates[1:], 1):
                # Far from the peak its ridge says nothing, and must not lead out of reach.
                ridge = np.clip(sum(shear[at, k] * gaps[k] for k in range(at)), -_FAR / 3, _FAR / 3)
                gaps.append(units[at] * np.sinh(z))
                t[order[at]] = centre[at] + ridge + gaps[at]
                stretch = stretch * np.hypot(units[at], gaps[at])
            values, logs = self.space.at(t)
            return values, logs + np.log(stretch) - shift

        return Joint([Axis(edges), *axes], point, self.peaks[0].log_mass - shift)

    def _spend(self, points: int) -> None:
        self._work -= points * (self._cost + 3)
        if self._work < 0:
            raise self._unsettled()

    def _unsettled(self) -> Unsettled:
        hint = "try --method mcmc, or firmer priors"
        return Unsettled(
            "quadrature did not settle on this posterior", self.space.setup.place, hint
        )

    def _marginal(self, at: int) -> Density:
        line, piece = self.space.lines[at], self._piece(at, np.zeros(1))

        def log_density(x: Array) -> Array:
            top, sums = nested(piece, constant, (), [line.position(x)], np.zeros(len(x), dtype=int))
            return top + np.log(sums[0]) - line.log_stretch(x)

        peaks = []
        for peak in self.peaks:
            x = float(line.value(peak.centre[at]))
            peaks.append((x, min(np.linalg.norm(peak.root[at]), 4) * np.exp(line.log_stretch(x))))
        try:
            return Density(log_density, line.low, line.high, (), peaks, piece.tolerance / 20)
        except Improper as fault:
            setup = self.space.setup
            if all(prior.proper for prior in setup.priors.values()):
                raise self._unsettled() from None
            raise improper([self.names[at]], setup, fault.end) from None

    def marginal(self, name: str) -> Marginal:
        return self._marginals[name]

    def joint(self, names: Sequence[str]) -> Sequence[Joint]:
        marginal, line = self._marginals[self.names[0]], self.space.lines[0]
        edges = line.position(marginal.line.value(marginal.edges))
        edges = distinct(np.clip(edges, -_FAR * 5, _FAR * 5))
        return [self._piece(0, edges, marginal.log_total)]

    @cached_property
    def nodes(self) -> tuple[Values, Array]:
        return nodes_of(self.joint(self.names)[0], settled=True)

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        values, weights = self.nodes
        points = self.space.positions({n: np.asarray(values[n]) + 0 * weights for n in self.names})
        proposal = Proposal.around(self.peaks).refitted(points, weights)
        return weighed(self.space, proposal, count, rng).draws
