"""Whether Markov chains have converged, and what their draws are worth."""

import math
from collections.abc import Mapping

import numpy as np

from bayesdec_cli.model.arrays import Array


def mixing(trace: Array) -> tuple[float, float]:
    """Split R-hat and the effective sample size of [step, chain] (Gelman and others, 2013)."""
    steps = len(trace) // 2
    halves = np.hstack([trace[:steps], trace[steps : 2 * steps]])
    spectrum = np.fft.rfft(halves - halves.mean(axis=0), 2 * steps, axis=0)
    covariances = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=1))[:steps] / steps
    within = covariances[0] * steps / (steps - 1)
    total = covariances[0] + halves.mean(axis=0).var(ddof=1)
    if not within > 0:
        return math.inf, 0.0
    pairs = (1 - (within - covariances) / total)[: steps // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum() - 1
    return math.sqrt(total / within), halves.size / max(float(time), 1.0)


def diagnose(chains: Mapping[str, Array]) -> dict[str, float]:
    """The worst figures over the unknowns, each of which has its draws as [step, chain]."""
    with np.errstate(all="ignore"):
        r_hats, sizes = np.array([mixing(trace) for trace in chains.values()]).T
    return {"effective_sample_size": float(sizes.min()), "r_hat": float(r_hats.max())}
