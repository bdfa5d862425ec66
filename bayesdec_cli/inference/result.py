"""The result of solving a statistical problem, its test, and the rows of data that it used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bayesdec_cli.distributions.summary import Summary
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.data import DataUse
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part, Result
from bayesdec_cli.policy.model import Request


@dataclass(kw_only=True)
class Power:
    at: float
    power: float


@dataclass(kw_only=True)
class Classical:
    """The best test of size `alpha`: `name` is `ump`, `umpu` or `t`.

    It rejects where the `statistic` is beyond a cut, or between the two if `rejects` says
    `inside`, and at a cut itself with the probability in `randomize`.
    """

    name: str
    alpha: float
    statistic: str
    observed: float
    rejects: str
    cuts: list[float]
    randomize: list[float]
    decision: str
    power: list[Power]


@dataclass(kw_only=True)
class BayesTest:
    """The Bayes factor is for h0. `lower_bound` is the least `p_h0` over a class of priors."""

    h0: str
    h1: str | None = field(metadata=OPTIONAL)
    p_h0: float
    prior_p_h0: float | None
    bayes_factor: float | None
    log_bayes_factor: float | None
    log10_bayes_factor: float | None
    evidence: str | None
    p_value: float | None = None
    likelihood_ratio: float | None = field(default=None, metadata=OPTIONAL)
    lower_bound: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    classical: Classical | None = field(default=None, metadata=OPTIONAL)
    point: bool = field(metadata=HIDDEN)


@dataclass(kw_only=True, eq=False)
class Inference(Result):
    """`error` holds what an approximation knows of its own error, and `beliefs` the posterior."""

    analysis = "solve"

    problem: Statistical = field(metadata=HIDDEN)
    objective: str
    value: float | None = None
    decision: str | None = None
    ties: list[str] = field(default_factory=list)
    options: dict[str, float] = field(default_factory=dict)
    probability_best: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    evpi: float | None = field(default=None, metadata=OPTIONAL)
    expected_utility: float | None = field(default=None, metadata=OPTIONAL)
    risk_premium: float | None = field(default=None, metadata=OPTIONAL)
    estimate: float | None = field(default=None, metadata=OPTIONAL)
    equal_tail: list[float] | None = field(default=None, metadata=OPTIONAL)
    test: BayesTest | None = field(default=None, metadata=OPTIONAL)
    method: str
    level: float
    posterior: dict[str, Summary]
    predictive: Summary | None
    log_evidence: float | None
    error: Mapping[str, object] | None = field(metadata=OPTIONAL)
    remarks: list[str]
    beliefs: Posterior = field(metadata=HIDDEN, repr=False)
    request: Request = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True)
class RowsUsed(Part):
    """`left_out` numbers the rows, from 1, that have a missing value.

    Where there are several samples, the counts are of them all.
    """

    rows_used: int
    left_out_count: int
    left_out: list[int]
    data_remarks: list[str]
    uses: Sequence[DataUse] = field(metadata=HIDDEN)


def rows_used(uses: Sequence[DataUse], rows: int | None) -> RowsUsed:
    """`rows` cuts the list of those left out."""
    left_out = [row for use in uses for row in use.left_out.tolist()]
    return RowsUsed(
        rows_used=sum(use.used for use in uses),
        left_out_count=len(left_out),
        left_out=left_out[:rows],
        data_remarks=[remark for use in uses for remark in use.remarks],
        uses=uses,
    )
