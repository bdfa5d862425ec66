"""What each method gives for one independent part of a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.errors import ProblemError, listing


class Factor(NamedTuple):
    """`log_marginal` is the log probability of its data, with improper priors at height 1;
    that of a conjugate pair may be a whole batch's.

    `nearby` may have a quick way to the same part at other values of the parameters.
    """

    posterior: Posterior
    log_marginal: Callable[[], float]
    nearby: Callable[[Setup], "Factor | None"] = lambda setup: None


def improper(names: Sequence[str], setup: Setup, end: str | None = None) -> ProblemError:
    priors = [setup.priors[name] for name in [*names, *setup.priors] if name in setup.priors]
    culprits = [prior for prior in priors if not prior.proper]
    why = f": it does not fall off towards {end}" if end else ""
    return ProblemError(
        f"the posterior of {listing(names)} is improper{why}",
        culprits[0].place if culprits else setup.place,
        f"use a proper prior, or give {'more ' if setup.samples else ''}data",
    )
