"""Improper posteriors whose infinite mass lies too far from the peak for any method to meet it."""

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.parametric.factor import improper
from bayesdec_cli.infer.parametric.priors import Use, uses_of
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.model.algebra import power_of, term_of
from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.distributions.real import Symmetric

# In these, both arguments growing together leave the mean as it is.
_CONCENTRATED = ("beta", "gamma")
# Positions on an unknown's line, measured from the peak. Further out, log-gammas lose their digits.
_FAR = np.array([16.0, 18.0, 20.0])


def refuse_loose_spread(setup: Setup) -> None:
    """The spread among groups needs a prior that is integrable at 0, as data never rule out that
    they are all alike, and enough groups to rule out a huge one (Hobert and Casella, 1996)."""
    formulas = [prior.formula for prior in setup.priors.values() if prior.formula]
    observed = {name for sample in setup.samples for name in sample.likelihood.names}
    level = {n for n, p in setup.priors.items() if p.powers == (0, 0) and p.low == -np.inf}
    for name, prior in setup.priors.items():
        if prior.proper or not prior.powers or name in observed:
            continue
        uses = list(uses_of(name, formulas))
        powers = {_power_in_spread(use, name) for use in uses}
        if len(powers) != 1 or not (k := powers.pop()):
            continue
        # The prior is spread^(rise - 1). Each group, less a flat mean, divides it once.
        rise = (prior.powers[0] + 1) / k
        means = {term_of([*use.formula.arguments.values()][-2]) for use in uses}
        scaled = all(use.formula.family.name not in _CONCENTRATED for use in uses)
        if rise <= 0 or (scaled and rise >= len(uses) - len(means & level - observed)):
            raise improper([name], setup, "0" if (k > 0) == (rise <= 0) else "infinity")


def _power_in_spread(use: Use, name: str) -> float | None:
    """k, where the distribution keeps its centre and has a spread in proportion to name^k."""
    family = use.formula.family
    powers = [power_of(term_of(number), name) for number in use.formula.arguments.values()]
    if family.name in _CONCENTRATED:
        return -powers[0] / 2 if powers[0] and powers[0] == powers[1] else None
    located = issubclass(family, Symmetric) or family.name == "lognormal"
    return powers[-1] if located and set(powers[:-1]) == {0} else None


def refuse_level_tails(setup: Setup, point: Values) -> None:
    """Follow each unknown with an improper prior outwards from `point`, then all together."""
    lines = {n: Line(p.low, p.high) for n, p in setup.priors.items() if not p.proper}
    scales = [name for name, line in lines.items() if (line.low, line.high) == (0, np.inf)]
    for names in [*([name] for name in lines), *([scales] if len(scales) > 1 else [])]:
        first = lines[names[0]]
        own = float(first.position(point[names[0]]))
        for side, end in ((-1, first.low), (1, first.high)):
            t = side * (_FAR + (abs(own) if first.whole else max(side * own, 0)))
            with np.errstate(all="ignore"):
                x = first.value(t)
                far = {n: x * (point[n] / point[names[0]]) for n in names[1:]} | {names[0]: x}
                logs = setup.log_density({**point, **far})
                rises = np.diff(logs + sum(lines[n].log_stretch(far[n]) for n in names))
                # Steps that are alike show a true power of the unknown, and not rounding.
                if rises.min() > -1e-3 and np.ptp(rises) < 1e-2:
                    raise improper(names, setup, f"{end:g}".replace("inf", "infinity"))
