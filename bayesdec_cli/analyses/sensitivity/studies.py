"""What a study of each size is worth, and the best size.

For each draw of the parameters the study's results are simulated, and `evppi` prices seeing them:
the expected value of sample information (EVSI). The expected net benefit of sampling is

    population * EVSI(n) - cost(n)

(Raiffa and Schlaifer, 1961). A larger study tells no less, so the estimates are fitted by isotonic
regression; and none tells more than the parameters that it observes, whose EVPPI is its ceiling.

A search prices the sizes 1, 2, 5, 10, 20 and so on, and then more of them around the best. The net
benefit is flat there, so that noise would pick the size. A cubic in log n is fitted to those EVSIs,
and the best size is read from it, to two digits.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesdec_cli.analyses.samples import Estimate
from bayesdec_cli.analyses.sensitivity.evppi import PartialInformation
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import Number, evaluate, names_of
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.studies import SIZE, Study
from bayesdec_cli.policy.model import cases

SUBJECTS = Limit("subjects in a study", 1_000_000_000)
# A search prices so many more sizes between the neighbours of its best, and fits this degree.
_NEARBY, _DEGREE = 9, 3
# Sizes are compared on the fit at so many places, which holds every size of two digits.
_CANDIDATES = 512
# The largest size may be lowered by less than this, so that it splits evenly among the arms.
_MOST_ARMS = 12
# An EVSI that falls by so many errors, and by this share, is neither noise nor misfit: the larger
# study really tells less.
_REAL_FALL, _LARGE_FALL = 6.0, 0.2


@dataclass(kw_only=True)
class StudySize:
    """`evsi` and its standard `error` are for one of the population; the rest are for all."""

    n: int
    evsi: float
    error: float
    cost: float
    net: float
    net_error: float


@dataclass(kw_only=True)
class StudyValue:
    """`evppi` is that of the parameters that it `observes`. `best_n` is 0 where no size pays."""

    observes: list[str]
    evppi: float
    evppi_error: float
    curve: list[StudySize]
    best_n: int

    @property
    def best(self) -> StudySize:
        """The size with the most net benefit, even if that is a loss."""
        return max(self.curve, key=lambda row: row.net)


def study_value(
    study: Study, information: PartialInformation, population: float, seed: int
) -> StudyValue:
    values = information.values
    _require_values(study.named | names_of(study.cost) - {SIZE}, values, study)
    observed = information.uncertain(study.named)
    pricing = _Pricing(study, information, observed, population, seed)
    sizes = sorted({_size(size, values, study) for size in study.sizes})
    found = pricing.search(sizes[0]) if study.search else pricing.at(sizes)
    curve = pricing.curve(found)
    best = max(curve, key=lambda row: row.net)
    return StudyValue(
        observes=observed,
        evppi=pricing.ceiling.value,
        evppi_error=pricing.ceiling.error,
        curve=curve,
        best_n=best.n if best.net > 0 else 0,
    )


def _require_values(names: Iterable[str], values: Values, study: Study) -> None:
    for name in sorted(set(names) - values.keys()):
        message = f"a study cannot name '{name}', whose value changes within the model"
        raise ProblemError(message, study.place, "name the parameters from which it follows")


def _size(size: Number, values: Values, study: Study) -> int:
    found = evaluate(size, values) if names_of(size) <= values.keys() else np.nan
    if np.ndim(found) or not (found >= 1 and float(found).is_integer()):
        message = "a study's size must be a whole number, 1 or more, that is not uncertain"
        raise ProblemError(message, study.place)
    SUBJECTS.check(float(found), study.place)
    return int(found)


class _Pricing:
    """The EVSI of one study at any size."""

    def __init__(
        self,
        study: Study,
        information: PartialInformation,
        observed: list[str],
        population: float,
        seed: int,
    ) -> None:
        self._study, self._information, self._observed = study, information, observed
        self._population, self._seed = population, seed
        self.ceiling = information.evppi(observed) if observed else Estimate(0.0, 0.0)
        self._values = {name: information.values[name] for name in study.named}

    def at(self, sizes: Iterable[int]) -> dict[int, Estimate]:
        return {size: self._evsi(size) for size in track([*sizes], "Pricing a study")}

    def _evsi(self, size: int) -> Estimate:
        if not self.ceiling.value:
            self._check(size)
            return self.ceiling
        # Every size has the same streams, which leaves less noise in their differences.
        streams = np.random.SeedSequence(self._seed).spawn(len(self._study.observe))
        simulate = partial(self._results, size, [*map(np.random.default_rng, streams)])
        return self._information.evsi(self._observed, simulate)

    def _results(
        self, size: int, streams: "list[np.random.Generator]", draws: Array
    ) -> list[Array]:
        """One run of the study for each of `draws`. A multinomial gives a result for each part."""
        values, found = {**cases(self._values, draws), SIZE: float(size)}, list[Array]()
        for formula, rng in zip(self._study.observe, streams, strict=True):
            distribution, results = formula.bind(values), np.array(np.inf)
            # numpy refuses a count that is beyond its integers.
            with suppress(ValueError):
                results = distribution.draw(rng, len(draws))
            found += [*np.atleast_2d(results)]
            if not np.isfinite(results).all():
                message = f"'{formula.text}' gives results too large to hold, at {SIZE} = {size:,}"
                raise ProblemError(message, formula.place)
        return found

    def _check(self, size: int) -> None:
        values = {**cases(self._values, slice(1)), SIZE: float(size)}
        for formula in self._study.observe:
            formula.bind(values)

    def _possible(self, size: int) -> bool:
        """An odd size is not, where each arm has n / 2."""
        with suppress(ProblemError):
            self._check(size)
            return True
        return False

    def _cost(self, size: int) -> float:
        values = {**self._information.values, SIZE: float(size)}
        return float(np.mean(evaluate(self._study.cost, values)))

    def _net(self, size: int, evsi: float) -> float:
        return self._population * min(max(evsi, 0.0), self.ceiling.value) - self._cost(size)

    def search(self, most: int) -> dict[int, Estimate]:
        most = next(filter(self._possible, range(most, 0, -1)[:_MOST_ARMS]), most)
        steps = (digit * 10**power for power in range(len(str(most))) for digit in (1, 2, 5))
        sizes = [*filter(self._possible, [*(size for size in steps if size < most), most])]
        found = self.at(sizes := sizes or [most])
        rows = self.curve(found)
        nets = np.array([row.net for row in rows])
        if nets.max() <= 0:
            # If any size between these pays, it is near the one that comes closest for its cost.
            nets /= np.array([row.cost or 1.0 for row in rows])
        best = int(nets.argmax())
        low, high = sizes[max(best - 1, 0)], sizes[min(best + 1, len(sizes) - 1)]
        between = [*filter(self._possible, _two_digits(low, high))]
        if len(between) <= _NEARBY:
            found |= self.at({*between} - found.keys())
        else:
            even = np.geomspace(low, high, _NEARBY)[:, None]
            some = np.abs(np.array(between) - even).argmin(axis=1)
            found |= self.at({between[at] for at in some} - found.keys())
            near = {size: one for size, one in found.items() if low <= size <= high}
            fit = _smoothed(near)
            chosen = max(between, key=lambda size: self._net(size, fit(size).value))
            found |= {size: fit(size) for size in (*near, chosen)}
        return found

    def curve(self, found: dict[int, Estimate]) -> list[StudySize]:
        sizes = sorted(found)
        values, errors = np.array([found[size] for size in sizes]).T
        fall = (np.maximum.accumulate(values) - values).max()
        if fall > max(_REAL_FALL * errors.max(), _LARGE_FALL * values.max()):
            message = f"this study tells less as its size {SIZE} grows"
            hint = f"the sd of a mean falls with the size, as in normal(mu, sd / sqrt({SIZE}))"
            raise ProblemError(message, self._study.place, hint)
        rising = isotonic(values).clip(0, self.ceiling.value).tolist()
        return [
            StudySize(
                n=size,
                evsi=evsi,
                error=error,
                cost=self._cost(size),
                net=self._net(size, evsi),
                net_error=self._population * error,
            )
            for size, evsi, error in zip(sizes, rising, errors.tolist(), strict=True)
        ]


def _two_digits(low: int, high: int) -> list[int]:
    """The ends, and the sizes between them that have at most two significant digits."""
    sizes = {round(float(f"{size:.2g}")) for size in np.geomspace(low, high, _CANDIDATES)}
    return sorted({low, high, *(size for size in sizes if low < size < high)})


def _smoothed(found: dict[int, Estimate]) -> Callable[[int], Estimate]:
    """The sizes share their draws, and so most of their error, which a fit does not lessen."""
    sizes = sorted(found)
    logs = np.log(np.array(sizes, dtype=float) / sizes[0])
    values, errors = np.array([found[size] for size in sizes]).T
    cubic = np.polyfit(logs, values, _DEGREE)

    def at(size: int) -> Estimate:
        log = np.log(size / sizes[0])
        return Estimate(float(np.polyval(cubic, log)), float(np.interp(log, logs, errors)))

    return at


def isotonic(values: Array) -> Array:
    """The nearest sequence that never falls, by pooling adjacent violators."""
    means: list[float] = []
    counts: list[int] = []
    for mean in values.tolist():
        count = 1
        while means and means[-1] > mean:
            before = counts.pop()
            mean = (before * means.pop() + count * mean) / (before + count)
            count += before
        means.append(mean)
        counts.append(count)
    return np.repeat(means, counts)
