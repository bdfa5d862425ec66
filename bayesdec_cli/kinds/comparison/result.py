"""What a comparison adds to its averaged posterior: each model, and the factors between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, permutations

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.summary import Summary, summarise
from bayesdec_cli.inference.assumptions import Assumption, Assumptions, _sentences
from bayesdec_cli.inference.training import exp_or_inf
from bayesdec_cli.kinds.comparison.intrinsic import expected_logs, maximum_likelihood_fit
from bayesdec_cli.kinds.comparison.model import Comparison
from bayesdec_cli.kinds.comparison.posterior import ComparisonPosterior
from bayesdec_cli.model.result import OPTIONAL, Part
from bayesdec_cli.policy.model import Request


def _assumptions(problem: Comparison, values: Values) -> Assumptions:
    found = [
        Assumption(name, f"Under {name}: {' '.join(text for _, text in _sentences(model, values))}")
        for name, model in problem.models.items()
    ]
    if problem.chances is None:
        found.append(Assumption("model", "The models are equally likely beforehand.", default=True))
    return Assumptions(found)


@dataclass(kw_only=True)
class ModelSummary:
    """`log_marginal` takes improper priors at height 1; `log_evidence` is None under them."""

    name: str
    probability: float
    probability_error: float | None = field(metadata=OPTIONAL)
    prior_probability: float
    log_evidence: float | None
    log_marginal: float | None
    posterior: dict[str, Summary]


@dataclass(kw_only=True)
class BayesFactor:
    """`bayes_factor` is the ordinary one under proper priors. Otherwise it is the arithmetic one,
    or the geometric between models of one size. `logs` has the logs of the five intrinsic ones."""

    of: str
    against: str
    bayes_factor: float
    log_bayes_factor: float
    arithmetic: float
    geometric: float
    median: float
    expected_arithmetic: float
    expected_geometric: float
    logs: dict[str, float]


@dataclass(kw_only=True, eq=False)
class ComparisonSummary(Part):
    """`models` come by falling probability. `reference` is the best of the largest."""

    models: list[ModelSummary]
    reference: str
    intrinsic: bool
    training_samples: int
    training_size: int
    training_drawn: bool
    bayes_factors: list[BayesFactor]
    bayes_factors_complete: bool
    left_out_count: int
    left_out: list[int]


def parts(problem: Comparison, posterior: ComparisonPosterior, request: Request) -> Iterator[Part]:
    models = [_model_summary(name, posterior) for name in problem.models]
    models.sort(key=lambda model: -model.probability)
    pairs = _pairs(posterior, [model.name for model in models if model.name in posterior.fitted])
    trained = posterior.trained
    yield ComparisonSummary(
        models=models,
        reference=posterior.reference,
        intrinsic=trained is not None,
        training_samples=trained.samples if trained else 0,
        training_size=trained.size if trained else 0,
        training_drawn=bool(trained and trained.drawn),
        bayes_factors=list(islice(_factors(posterior, pairs), request.rows)),
        bayes_factors_complete=request.rows is None or len(pairs) <= request.rows,
        left_out_count=len(problem.left_out),
        left_out=problem.left_out[: request.rows].tolist(),
    )
    yield _assumptions(problem, problem.bind({}))


def _model_summary(name: str, found: ComparisonPosterior) -> ModelSummary:
    own, level = found.fitted.get(name), found.problem.level
    return ModelSummary(
        name=name,
        probability=found.probabilities.get(name, 0.0),
        probability_error=found.errors.get(name, 0.0) if found.errors else None,
        prior_probability=float(found.chances[name]),
        log_evidence=own.log_evidence if own else None,
        log_marginal=found.log_marginals.get(name),
        posterior={n: summarise(own.marginal(n), level) for n in own.names} if own else {},
    )


def _pairs(found: ComparisonPosterior, names: list[str]) -> list[tuple[str, str]]:
    """An intrinsic factor must have the larger model on top. The reference's pairs come first."""
    pairs = list(permutations(names, 2))
    if found.trained is None:
        return pairs
    pairs = [(of, against) for of, against in pairs if found.sizes[of] >= found.sizes[against]]
    return sorted(pairs, key=lambda pair: pair[0] != found.reference)


def _factors(found: ComparisonPosterior, pairs: list[tuple[str, str]]) -> Iterator[BayesFactor]:
    @cache
    def fit_of(name: str) -> Distribution | None:
        return maximum_likelihood_fit(found.fitted[name])

    def expected(of: str, against: str) -> tuple[float, float]:
        trained = found.trained
        if trained is None or found.sizes[of] <= found.sizes[against]:
            return math.nan, math.nan
        top, bottom = trained.marginals[of], trained.marginals[against]
        if top.cost(trained.size) + bottom.cost(trained.size) > 2 or (fit := fit_of(of)) is None:
            return math.nan, math.nan
        logs = expected_logs(
            fit, trained.size, lambda x: bottom.log_marginal(x) - top.log_marginal(x)
        )
        plain = found.log_marginals[of] - found.log_marginals[against]
        return logs[0] + plain, logs[1] + plain

    for of, against in pairs:
        _, logs = found.factor(of, against).named(())
        logs["expected_arithmetic"], logs["expected_geometric"] = expected(of, against)
        used = logs["geometric" if found.sizes[of] == found.sizes[against] else "arithmetic"]
        yield BayesFactor(
            of=of,
            against=against,
            bayes_factor=exp_or_inf(used),
            log_bayes_factor=used,
            logs=logs,
            **{name: exp_or_inf(log) for name, log in logs.items()},
        )
