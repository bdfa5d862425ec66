"""Gibbs sampling of the quadrature unknowns, on many chains at once.

Each is redrawn in turn given the newest values of the others, by slice sampling (Neal, 2003).
The groups' own values are integrated out and drawn last, so that a small tau traps no chain.
The posterior is the chains' stationary distribution; R-hat tells whether they have reached it.
"""

import numpy as np

from bayesdec_cli.infer.sinh_quadrature import SinhQuadrature
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

# Steps of each chain. They start spread over the bulk, so a short warm-up is enough.
_WARM_UP, _KEPT = 30, 100
# A slice is sought within this many widths of the bulk.
_WINDOW = 5


def sample(quadrature: SinhQuadrature, chains: int, rng: np.random.Generator) -> dict[str, Array]:
    """Each unknown's draws, as [step, chain]."""
    bulks = quadrature.bulks
    places = {
        name: np.clip(bulk.centre + bulk.width * rng.standard_normal(chains), *bulk.line.limits())
        for name, bulk in bulks.items()
    }

    def log_density(at: dict[str, Array]) -> Array:
        values = {name: bulks[name].line.value(t) for name, t in at.items()}
        stretch = sum(bulks[name].line.log_stretch(x) for name, x in values.items())
        return quadrature.log_density(values) + stretch

    current = log_density(places)
    draws = {name: np.empty((_WARM_UP + _KEPT, chains)) for name in bulks}
    for step in track(range(_WARM_UP + _KEPT), "Sampling"):
        for name, bulk in bulks.items():
            here, height = places[name], current - rng.exponential(size=chains)
            low = here - _WINDOW * bulk.width * rng.random(chains)
            high = low + _WINDOW * bulk.width
            waiting = np.arange(chains)
            while len(waiting):
                tried = rng.uniform(low[waiting], high[waiting])
                logs = log_density({n: t[waiting] for n, t in places.items()} | {name: tried})
                taken = logs >= height[waiting]
                here[waiting[taken]], current[waiting[taken]] = tried[taken], logs[taken]
                waiting, tried = waiting[~taken], tried[~taken]
                below = tried < here[waiting]
                low[waiting[below]], high[waiting[~below]] = tried[below], tried[~below]
            draws[name][step] = bulk.line.value(here)
    return {name: values[_WARM_UP:] for name, values in draws.items()}
