"""Intrinsic Bayes factors of a regression over each subset of its predictors.

Under improper priors, the ratio of the marginal likelihoods of the full model F and a subset S has
an arbitrary constant. Berger and Pericchi (1996) cancel it with the minimal training samples t:

    B = m_F(y) / m_S(y)  times the average over t of  c = m_S(t) / m_F(t)

The average is arithmetic, geometric or the median. It is exact where the samples can be listed.
Otherwise they are drawn, and a jackknife over independent blocks gives the standard error of the
arithmetic factor.

Uniform draws alone do badly. On a training sample Z = [X y] is square. For a subset that drops q
columns and leaves the residual sum of squares R,

    c  ∝  |det Z| / sqrt(det X_S'X_S R^(q + 1))

which grows as R^(-q / 2) and has no variance: uniform draws miss the samples that the subset
happens to fit closely. So this is multiple importance sampling. Markov chains over sets of rows
(`GibbsChains`) draw samples roughly in proportion to c for the likely subsets. These are pooled
with the uniform draws, which bounds the weights, and bridge sampling (Meng and Wong, 1996; Geyer,
1994) estimates the normalising constant of each chain's target.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, softmax
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.inference.training import (
    BLOCKS,
    Averages,
    averages,
    covering_samples,
    every_sample,
    jackknife_error,
    log_geometric_mean_and_median,
)
from bayesdec_cli.kinds.regression.least_squares import QRFit, r_factors, square_r_factor
from bayesdec_cli.kinds.regression.subsets import SubsetEvidences

COMPARED = Limit("coefficients in a regression with intrinsic Bayes factors", 200)

# Training samples are listed up to these sizes: alone, and times the number of subsets.
_MOST_LISTED, _MOST_LISTED_PAIRS = 250_000, 80_000_000
# Beyond that they are drawn: within these bounds, as many as make this many pairs with subsets.
_FEWEST_DRAWN, _MOST_DRAWN, _DRAWN_PAIRS = 1_000, 50_000, 4_000_000
# Each block has this many chains, whose first sweeps are not kept.
_CHAINS, _WARM_UP, _SWEEPS = 32, 8, 16
# Where more columns than this are dropped, tempered chains link the others to the uniform draws.
_FEW_DROPPED, _TEMPERING = 8, (0, 0.1, 0.3, 0.6)
# Chains are dealt to subsets by this power of their probabilities, so that runners-up get some.
_FLATTENING = 0.8
# Stands in for a probability or a mean that underflows.
_TINY = 1e-300
# This many drawn samples are the least that give an error, and rank the subsets roughly.
_PILOT = 100
# A pivot, det Z or R below this share of its usual size is rounding: the sample is singular.
_SINGULAR = 1e-9
# Numbers that are factored at once, and in all while seeking proper samples.
_AT_ONCE, _IN_ALL = 2_000_000, 100_000_000
# The terms of an arithmetic factor have so long a tail that the jackknife runs low. Against listed
# samples, on problems of one to seven predictors, the true errors were about this much larger.
_ERROR_INFLATION = 1.25
# Each row of a sample is redrawn among itself and this many candidates.
_CANDIDATES = 24
# Samples worse conditioned than this hold an outlier, which is scaled to this many typical rows.
_ILL_CONDITIONED, _FURTHEST = 1e5, 30
# The bridge's constants are iterated until they move by less than this, far below their error.
_SETTLED, _MOST_ROUNDS = 1e-4, 2_000


def standard_error(estimates: Array) -> Array:
    """Of a figure from drawn training samples, given its values [..., block] without each block."""
    return _ERROR_INFLATION * jackknife_error(estimates)


class IntrinsicFactors(NamedTuple):
    """Logs of the intrinsic factors of the full model over each subset, and its R."""

    logs: Averages
    residuals: Array
    training_samples: int
    drawn: bool


def intrinsic_factors(
    fit: QRFit, table: Array, strata: Array, widths: Sequence[int], seed: int, place: Place
) -> IntrinsicFactors:
    """`table` [row, column] is [X y] in a canonical order of rows.

    Its last predictors, of `widths` columns each, may be left out; the columns before them stay.
    No sample is proper that lacks one of the rows' `strata`.
    """
    size, count = table.shape[1], 1 << len(widths)
    COMPARED.check(size - 1, place, "drop predictors, or use 'shrink: ridge', which tests exactly")
    training, random = _TrainingSamples(fit, table, widths), np.random.default_rng(seed)
    most = max(2 * _FEWEST_DRAWN, min(_MOST_LISTED, _MOST_LISTED_PAIRS // max(count, size**2)))
    drawn = math.comb(len(table), size) > most
    if drawn:
        wanted = min(max(_DRAWN_PAIRS // max(count, size**2), _FEWEST_DRAWN), _MOST_DRAWN)
        samples, corners = training.draw(strata, wanted, random)
    else:
        samples, corners = training.proper(every_sample(len(table), size))
    if len(samples) < (_PILOT if drawn else 1):
        raise ProblemError(
            f"the subsets cannot be compared: too few sets of {size} rows determine every "
            "coefficient and leave a residual",
            place,
            "merge rare categories, or drop predictors that are nearly constant",
        )
    kept = training.kept
    log_marginals, residuals = np.empty((2, count))
    for found in SubsetEvidences(fit.triangle[None, kept:, kept:], fit.rows - kept, widths):
        log_marginals[found.numbers], residuals[found.numbers] = (
            found.logs[:, 0],
            found.residuals[:, 0],
        )
    plain, weights = log_marginals[-1] - log_marginals, None
    # With one column to drop, uniform draws do well enough.
    if drawn and sum(widths) > 1:
        rough = softmax(-plain - training.averages(corners[:_PILOT], _PILOT).arithmetic)
        corners, weights = training.with_chain_samples(samples, corners, rough, random)
    logs = training.averages(corners, len(samples), weights)
    return IntrinsicFactors(
        Averages(*((log.T + plain).T for log in logs)), residuals, len(corners), drawn
    )


class _TrainingSamples:
    """Samples [sample, row], and their corners: the lower right blocks of their QR factors.

    A corner covers the optional predictors and the response, which is all that c depends on.
    """

    def __init__(self, fit: QRFit, table: Array, widths: Sequence[int]) -> None:
        self.fit, self.table, self.widths = fit, table, widths
        self.size, self.full = table.shape[1], (1 << len(widths)) - 1
        self.kept = self.size - 1 - sum(widths)

    def proper(self, samples: Array) -> tuple[Array, Array]:
        """Those that have full rank and a residual."""
        fit, found = self.fit, []
        least = (
            np.abs(np.diag(fit.triangle)) / math.sqrt(fit.rows) * np.maximum(fit.noise, _SINGULAR)
        )
        for chunk in np.array_split(samples, 1 + samples.size * self.size // _AT_ONCE):
            triangles = r_factors(self.table[chunk])
            sound = (np.abs(np.diagonal(triangles, 0, 1, 2)) > least).all(axis=1)
            found.append((chunk[sound], triangles[sound, self.kept :, self.kept :]))
        samples, corners = map(np.concatenate, zip(*found, strict=True))
        return samples, corners

    def draw(self, strata: Array, wanted: int, random: np.random.Generator) -> tuple[Array, Array]:
        found = []
        # With several categories many samples miss some level, so it takes more rounds.
        for _ in range(max(1, _IN_ALL // (wanted * self.size**2))):
            found.append(self.proper(covering_samples(strata, self.size, wanted, random)))
            if sum(len(samples) for samples, _ in found) >= wanted:
                break
        samples, corners = map(np.concatenate, zip(*found, strict=True))
        return samples[:wanted], corners[:wanted]

    def averages(self, corners: Array, uniform: int, weights: Array | None = None) -> Averages:
        """Of c. The first `uniform` samples are drawn so; `weights` [sample, set] cover all."""
        subsets = SubsetEvidences(corners, self.size - self.kept, self.widths)
        full, order, parts = subsets[self.full].logs, [], []
        for numbers, log_c, _ in subsets:
            log_c -= full
            order.append(numbers)
            if weights is None:
                parts.append(averages(log_c))
                continue
            top = log_c.max(axis=1, keepdims=True)
            means = top + np.log(np.maximum(np.exp(log_c - top) @ weights, _TINY))
            parts.append(
                Averages(
                    means[:, -1], *log_geometric_mean_and_median(log_c[:, :uniform]), means[:, :-1]
                )
            )
        back = np.argsort(np.concatenate(order))
        return Averages(*(np.concatenate(logs)[back] for logs in zip(*parts, strict=True)))

    def with_chain_samples(
        self, samples: Array, corners: Array, rough: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Add samples with a large c for the subsets whose `rough` probability is high.

        Gives all the corners, and their weights without each block and then with every one.
        Samples and chains are dealt to the blocks in turn.
        """
        numbers, holds, tempering = self._targets(rough)
        starts = np.arange(len(numbers) * BLOCKS) % (len(samples) // BLOCKS * BLOCKS)
        table, factor = rescale_outliers(self.table, self.fit.triangle, samples[:30])
        chains = GibbsChains(table, factor, samples[starts.reshape(-1, BLOCKS).T], holds, tempering)
        # Under normal errors R settles as chi-square(1 + tempering), a little below these.
        ceilings = random.chisquare(2 + tempering, (BLOCKS, len(tempering)))[..., None]
        every = int(np.clip(len(rough) // 2048, 1, _SWEEPS // 2))
        found = []
        for left in track(range(_WARM_UP + _SWEEPS)[::-1], "Drawing training samples"):
            chains.sweep(random, ceilings if left >= _SWEEPS + _WARM_UP // 4 else np.inf)
            if left < _SWEEPS and left % every == 0:
                found.append(np.concatenate(chains.rows.swapaxes(0, 1)))
        corners = aimed = np.concatenate([corners, *(self._corners(self.table, s) for s in found)])
        if table is not self.table:
            aimed = np.concatenate([self._corners(table, rows) for rows in (samples, *found)])
        subsets = SubsetEvidences(aimed, self.size - self.kept, self.widths)
        of = {number: subsets[number] for number in {self.full, *numbers}}
        logs = [
            of[number].logs - of[self.full].logs + power / 2 * np.log(of[number].residuals)
            for number, power in zip([self.full, *numbers], [0, *tempering], strict=True)
        ]
        blocks = np.append(np.arange(len(samples)), np.arange(len(corners) - len(samples))) % BLOCKS
        counts = np.append(len(samples), np.full(len(numbers), BLOCKS * len(found)))
        return corners, bridge_weights(
            np.vstack(logs), counts, blocks[:, None] != np.arange(BLOCKS + 1)
        )

    def _corners(self, table: Array, samples: Array) -> Array:
        return r_factors(table[samples])[:, self.kept :, self.kept :].copy()

    def _targets(self, rough: Array) -> tuple[list[int], Array, Array]:
        """The subsets that a block's chains aim at, their columns, and each one's tempering."""
        fewest = len(_TEMPERING) if sum(self.widths) > _FEW_DROPPED else 1
        count = int(np.clip(_CHAINS * (16 / self.size) ** 2, fewest, _CHAINS))
        # The full model needs no chain.
        likely = np.argsort(-rough[:-1], kind="stable")
        edges = np.cumsum(np.maximum(rough[likely], _TINY) ** _FLATTENING)
        numbers = likely[np.searchsorted(edges, edges[-1] * np.arange(count) / count)]
        holds = np.repeat(numbers[:, None] >> np.arange(len(self.widths)) & 1, self.widths, axis=1)
        tempering = np.maximum((1 - holds).sum(axis=1) - _FEW_DROPPED, 0) * np.resize(
            _TEMPERING, count
        )
        held = np.pad(holds > 0, ((0, 0), (self.kept, 0)), constant_values=1)
        return numbers.tolist(), held, tempering


def rescale_outliers(table: Array, triangle: Array, samples: Array) -> tuple[Array, Array]:
    """[X y] and its factor, with outlying rows scaled down if they make samples ill conditioned.

    A chain would never drop such a row. Scaling keeps close fits close, so the c of the scaled rows
    serves as the chains' target.
    """
    if np.linalg.cond(table[samples] @ np.linalg.inv(triangle)).max() < _ILL_CONDITIONED:
        return table, triangle
    sizes = np.array([np.linalg.norm(table @ one, axis=1) for one in np.linalg.inv(table[samples])])
    far = (sizes / np.median(sizes, axis=1, keepdims=True)).max(axis=0)
    table = table / np.maximum(far / _FURTHEST, 1)[:, None]
    return table, square_r_factor(table)


class GibbsChains:
    """Each draws samples in proportion to c R^(`tempering` / 2), for the columns that it `holds`.

    `factor` is that of `table`. `rows` [block, chain, size] are proper samples to start from;
    the chains of a block share their candidates, and blocks are independent. Rows are taken on
    orthonormal columns, which keeps their digits and changes c only by a constant.
    """

    def __init__(
        self, table: Array, factor: Array, rows: Array, holds: Array, tempering: Array
    ) -> None:
        self._table, self.rows, self._whiten = table, rows.copy(), np.linalg.inv(factor)
        size, count = rows.shape[-1], holds.sum(axis=1)
        self._df = (size - count - tempering)[:, None]
        # The subset's columns come first, and then the response.
        order = np.argsort(np.column_stack([2 * ~holds, np.ones(len(holds))]), axis=1)
        basis = np.linalg.qr(factor.T[order].mT)[0]
        self._response = basis[np.arange(len(holds)), :, count, None]
        self._span = (basis * (np.arange(size) < count[:, None, None])) @ basis.mT

    def sweep(self, random: np.random.Generator, ceilings: Value = np.inf) -> None:
        """Redraw each row, in turn, among itself and its candidates.

        To warm up, a chain doubles its exponent of R while R is above its ceiling (in sigma²).
        """
        rows, span = self.rows, self._span
        sample = self._table[rows] @ self._whiten
        gram, rest = sample.mT @ sample, np.eye(rows.shape[-1]) - span
        # In the subset's fit, these give a row's leverage and its residual.
        inverse_gram = np.linalg.inv(span @ gram @ span + rest) - rest
        to_residual = self._response - inverse_gram @ (gram @ self._response)
        inverse = np.linalg.inv(sample.mT)
        for at in range(rows.shape[-1]):
            candidates = random.integers(len(self._table), size=(len(rows), _CANDIDATES))
            white = self._table[candidates] @ self._whiten
            odds = self._odds(white, sample, at, inverse_gram, to_residual, inverse, ceilings)
            below = odds @ np.tri(_CANDIDATES).T
            pick = (below <= random.random(below[..., -1:].shape) * (below[..., -1:] + 1)).sum(-1)
            taken = np.take_along_axis(candidates, pick % _CANDIDATES, axis=1)
            rows[..., at] = np.where(pick < _CANDIDATES, taken, rows[..., at])
            # Woodbury's identity, for the row that comes and the one that goes.
            pair = np.stack([self._table[rows[..., at]] @ self._whiten, sample[:, :, at]], axis=2)
            pulls = pair @ inverse_gram
            gains = pulls.mT @ np.linalg.inv(pulls @ pair.mT + np.diag([1, -1]))
            to_residual -= gains @ (pair @ to_residual)
            inverse_gram -= gains @ pulls
            shares = inverse[:, :, at:] @ pair[:, :, 0, :, None]
            inverse[:, :, at:] -= shares / shares[:, :, :1] * inverse[:, :, at, None]
            sample[:, :, at] = pair[:, :, 0]

    def _odds(
        self,
        candidates: Array,
        sample: Array,
        at: int,
        inverse_gram: Array,
        to_residual: Array,
        inverse: Array,
        ceilings: Value,
    ) -> Array:
        """[block, chain, candidate]: how each changes c in place of row `at` (Fedorov, 1972)."""
        row, residuals = sample[:, :, at, None], sample @ to_residual
        pull, own = row @ inverse_gram, residuals[:, :, at]
        products = np.einsum("bri,brj->brij", candidates, candidates).reshape(
            *candidates.shape[:2], -1
        )
        grows = 1 + inverse_gram.reshape(*inverse_gram.shape[:2], -1) @ products.mT
        shrinks = 1 - (pull * row).sum(axis=-1)
        shared, error, volume = (
            x @ candidates.mT for x in (pull[:, :, 0], to_residual[..., 0], inverse[:, :, at])
        )
        det, volume = shrinks * grows + shared**2, np.abs(volume)
        with np.errstate(all="ignore"):
            change = error * (error * shrinks + 2 * own * shared) - own**2 * grows
            before = np.square(residuals).sum(axis=2)
            squares = 1 + change / (det * before)
            df = self._df * np.where(before * len(self._table) > ceilings, 2, 1)
            odds = volume * np.exp(np.minimum(-df / 2 * np.log(squares), 600)) / np.sqrt(det)
        return np.where(np.minimum(np.minimum(volume, squares), det) > _SINGULAR, odds, 0)


def bridge_weights(log_densities: Array, counts: Array, used: Array) -> Array:
    """Weights [sample, set] that average over the first of several densities (Geyer, 1994).

    The samples pool `counts` draws from each of `log_densities` [density, sample], which lack
    their constants. Each set has only the samples that are `used`, with the same mix.
    """
    shifted = log_densities - log_densities.max(axis=1, keepdims=True)
    top = shifted.max(axis=0)
    densities = np.exp(shifted - top)
    totals = np.ones((len(counts), used.shape[1]))
    for _ in range(_MOST_ROUNDS):
        weights = used / (densities.T @ (counts[:, None] / totals))
        before, totals = totals, densities @ weights
        totals /= totals[0]
        if np.abs(totals / before - 1).max() < _SETTLED:
            break
    weights *= densities[0, :, None]
    return weights / weights.sum(axis=0)
