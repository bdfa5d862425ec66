"""Each model's marginal likelihood on the minimal training samples that all of them share."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.comparison.families import Trainee, trainee
from bayesdec_cli.infer.forms import NoForm
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.training import Averages, averages, drawn_samples, every_sample
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.comparison import Comparison
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.errors import Faults, ProblemError, listing

_MOST_LISTED, _MOST_DRAWN, _FEWEST_DRAWN = 1_000_000, 200_000, 500
# Values of a density that all the marginals may take together.
_BUDGET = 10_000_000


class Trained(NamedTuple):
    """`correction(of, against)` gives the averages that make their Bayes factor intrinsic.

    `whole` holds the log marginal likelihood of all the data, for the models that have a formula,
    and `logs` each model's for each training sample.
    """

    trainees: Mapping[str, Trainee]
    correction: Callable[[str, str], Averages]
    whole: Mapping[str, float]
    logs: Mapping[str, Array]
    size: int
    samples: int
    drawn: bool


def train(problem: Comparison, setups: Mapping[str, Setup], seed: int) -> Trained:
    trainees = trainees_of(problem, setups)
    size = max(one.least for one in trainees.values())
    for name, one in trainees.items():
        if size > one.most:
            needy = listing(other for other in trainees if trainees[other].least == size)
            raise ProblemError(
                f"{name} cannot be trained on the {size} observations that {needy} needs",
                problem.models[name].place,
                "give every scale the prior 'reciprocal'",
            )
    cells = next(iter(setups.values())).samples[0].data.cells
    assert cells is not None
    cost = sum(one.cost(size) for one in trainees.values())
    affordable = max(int(_BUDGET / cost), _FEWEST_DRAWN)
    drawn = math.comb(len(cells), size) > min(_MOST_LISTED, affordable)
    if drawn:
        random = np.random.default_rng(seed)
        rows = drawn_samples(len(cells), size, min(_MOST_DRAWN, affordable), random)
    else:
        rows = every_sample(len(cells), size)
    samples = np.sort(cells)[rows.T]
    with np.errstate(all="ignore"):
        logs = np.array([one.log_marginal(samples) for one in trainees.values()])
        whole = {
            name: float(one.log_marginal(cells[:, None])[0])
            for name, one in trainees.items()
            if len(cells) <= one.most and one.cost(len(cells)) == 1
        }
    logs = logs[:, np.isfinite(logs).all(axis=0)]
    if logs.shape[1] < (100 if drawn else 1):
        raise ProblemError(
            f"too few sets of {size} observations make the posterior of every model proper",
            problem.place,
            "use proper priors, or give more varied data",
        )
    by_model = dict(zip(trainees, logs, strict=True))
    correction = cache(lambda of, against: averages(by_model[against] - by_model[of]))
    return Trained(trainees, correction, whole, by_model, size, logs.shape[1], drawn)


def trainees_of(problem: Comparison, setups: Mapping[str, Setup]) -> dict[str, Trainee]:
    found, faults = {}, Faults()
    for name, own in setups.items():
        model = problem.models[name]
        loose = listing(n for n, prior in own.priors.items() if not prior.proper)
        if loose and (model.samples[0].whole or not isinstance(problem.data, Column)):
            raise ProblemError(
                f"{name} has an improper prior, so its Bayes factors need each observation",
                model.place,
                "list the data and describe one observation, or use proper priors, or a 'test'",
            )
        try:
            found[name] = trainee(own)
        except NoForm:
            if not loose:
                message = f"{name} has too many unknowns to be compared with an improper model"
                faults.add(message, model.place, "give every model proper priors")
                continue
            faults.add(
                f"no intrinsic Bayes factor is known for {name}: "
                f"{model.samples[0].likelihood.text} with an improper prior on {loose}",
                model.place,
                "use proper priors, or only improper ones on a location, a scale or a rate",
            )
    faults.check()
    return found
