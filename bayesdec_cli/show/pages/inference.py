"""The page of a statistical problem: what to do, and what is believed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from bayesdec_cli.decide.statistical.result import Classical, Evidence, Inference
from bayesdec_cli.infer.marginals.sample import Sample
from bayesdec_cli.infer.summary import Summary
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.statistical import NEXT
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    page_of,
    sheet_of,
)
from bayesdec_cli.show.words import (
    amount,
    capital,
    interval,
    measure,
    number,
    percent,
    probability,
    rounded,
)

_WIDTH = 80
_METHODS = {
    "exact": "The posterior is exact.",
    "quadrature": "The posterior was found by quadrature.",
    "laplace": "The posterior is Laplace's approximation.",
    "importance": "The posterior was found by importance sampling.",
    "mcmc": "The posterior was found by Markov chain Monte Carlo.",
    "averaged": "Each model's posterior is exact, and their weights come from draws.",
    "approximate": "The posterior is approximate.",
}
# A relative error below this shows in none of four digits.
_VISIBLE = 1e-5
_SEQUENTIAL = "The posterior was found by sequential Monte Carlo."
# The standard errors of a normal sample's median and of its 95% ends, in those of its mean.
_MEDIAN_ERROR, _END_ERROR = 1.3, 3.0
# A mode read from draws is good to about this share of an sd.
_MODE_ERROR = 0.2
_FORMS = {"squared": "posterior mean", "absolute": "posterior median", "zero-one": "posterior mode"}
_COLUMNS = ["h0", "p_h0", "prior_p_h0", "bayes_factor", "log_bayes_factor", "evidence", "p_value"]
_TESTS = {"ump": "most powerful test", "umpu": "most powerful unbiased test", "t": "t-test"}


def blocks(part: Inference, result: Inference) -> Iterator[Block]:
    offered = (getattr(page_of(p), "verdict", lambda *_: None)(p, result) for p in result.parts)
    yield Verdict(next(filter(None, offered), None) or _verdict(result))
    if result.options:
        yield from _options(result)
    if result.test:
        yield from _evidence(result.test, result)


def details(result: Inference) -> Iterator[Block]:
    summaries = _shown(result)
    rows, point = result.request.rows, result.test and result.test.point
    if summaries:
        held = ", without h0 or h1" if result.test and result.test.h1 else ", if h0 is false"
        yield Heading(f"Posterior{held if point else ''}")
        yield _summary_table(list(summaries.items())[:rows], percent(result.level))
        if rows is not None and len(summaries) > rows:
            yield Paragraph(f"The first {rows:,} of {len(summaries):,}; --rows shows more.")
    error = result.error or {}
    method = _SEQUENTIAL if "chains" in error else _METHODS[result.method]
    notes = [method, *result.remarks, *_errors(error)]
    if any(s.sd is None for s in summaries.values()):
        notes.append("A dash marks a figure that does not exist.")
    yield Paragraph(" ".join(notes))


def _summaries(result: Inference) -> dict[str, Summary]:
    return result.posterior | ({NEXT: result.predictive} if result.predictive else {})


def _shown(result: Inference) -> dict[str, Summary]:
    error = result.error or {}
    found = {name: _supported(name, one, error) for name, one in _summaries(result).items()}
    # The prediction may come from draws although the posterior does not.
    if NEXT in found and isinstance(drawn := result.beliefs.marginal(NEXT), Sample):
        found[NEXT] = _supported(NEXT, found[NEXT], {"effective_sample_size": drawn.count})
    return found


def _supported(name: str, summary: Summary, error: Mapping[str, Any]) -> Summary:
    """Without the digits that an approximation's error leaves in doubt."""
    of_mean = of_mode = of_rest = error.get("mean", {}).get(name, 0.0)
    if draws := error.get("effective_sample_size"):
        low, high = summary.equal_tail
        spread = min(summary.sd or math.inf, (high - low) / 4)
        of_rest, of_mode = spread / math.sqrt(draws), _MODE_ERROR * spread

    def cut(figure: float | None, size: float) -> float | None:
        return None if figure is None else rounded(figure, size)

    def ends(piece: list[float]) -> list[float]:
        return [rounded(end, _END_ERROR * of_rest) for end in piece]

    return replace(
        summary,
        mean=cut(summary.mean, of_mean or of_rest),
        sd=cut(summary.sd, of_rest),
        median=rounded(summary.median, _MEDIAN_ERROR * of_rest),
        mode=cut(summary.mode, of_mode),
        equal_tail=ends(summary.equal_tail),
        hpd=[ends(piece) for piece in summary.hpd],
    )


def _error_of(result: Inference, path: str) -> float | None:
    """The Monte Carlo error of the figure at that path of the JSON."""
    error: Mapping[str, Any] = result.error or {}
    return error.get("standard_error", {}).get(path)


def _factor_error(test: Evidence, result: Inference) -> float:
    """That of the log of the Bayes factor, and so of the log odds on h0."""
    error: Mapping[str, Any] = result.error or {}
    if "log_bayes_factor" in error:
        return float(error["log_bayes_factor"])
    if test.point:
        return 0.0 if result.method == "quadrature" else float(error.get("log_evidence", 0.0))
    variance = test.p_h0 * (1 - test.p_h0)
    of_draws = math.sqrt(variance / error.get("effective_sample_size", math.inf))
    return (_error_of(result, "test.p_h0") or of_draws) / variance if variance else 0.0


def _p_h0(test: Evidence, result: Inference) -> str:
    error = test.p_h0 * (1 - test.p_h0) * _factor_error(test, result)
    return probability(rounded(test.p_h0, error) or test.p_h0)


def digits_of(summary: Summary) -> int:
    """Enough to tell the ends of a narrow interval apart."""
    low, high = summary.equal_tail
    digits = 4
    while digits < 15 and 0 < high - low < 10.0 ** (2 - digits) * abs(summary.median):
        digits += 1
    return digits


def credible_set(summary: Summary, pieces: list[list[float]] | None = None) -> str:
    digits = digits_of(summary)
    ends = [dict.fromkeys(number(end, digits) for end in piece) for piece in pieces or summary.hpd]
    return listing((" to ".join(piece) for piece in ends), most=6)


def _summary_table(summaries: list[tuple[str, Summary]], level: str) -> Table:
    """Without the columns that repeat another, or that would break up the rest."""
    header = ["", "mean", "sd", "median", "mode", f"{level} HPD", f"{level} equal tails"]
    columns = dict(
        zip(header, zip(*([n, *_figures(s)] for n, s in summaries), strict=True), strict=True)
    )
    for spare, like in ((header[6], header[5]), ("mode", "median"), ("median", "mean")):
        if columns[spare] == columns[like]:
            del columns[spare]
    for spare in (header[6], "mode"):
        if sum(2 + max(map(len, [name, *cells])) for name, cells in columns.items()) > _WIDTH:
            columns.pop(spare, None)
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _centre(figure: float | None, summary: Summary) -> str:
    """A figure that is only rounding beside the spread reads as 0."""
    low, high = summary.equal_tail
    slight = figure and low < 0 < high and abs(figure) < 1e-8 * min(-low, high)
    return number(0.0 if slight else figure, digits_of(summary))


def _figures(summary: Summary) -> list[str]:
    return [
        _centre(summary.mean, summary),
        number(summary.sd, 4),
        _centre(summary.median, summary),
        _centre(summary.mode, summary),
        credible_set(summary),
        credible_set(summary, [summary.equal_tail]),
    ]


def _verdict(result: Inference) -> str:
    problem = result.problem
    if result.test:
        test = result.test
        text = f"{capital(result.decision or '')} h0 ({test.h0}): "
        text += f"its probability is {_p_h0(test, result)}."
        return text + (" Rejecting it is as good." if result.ties else "")
    worth = ""
    if result.value is not None:
        error = _error_of(result, f"options.{result.decision}") or _error_of(result, "value")
        worth = f"{measure(problem)} {amount(rounded(result.value, error), problem)}"
    if problem.estimate:
        form = _FORMS.get(problem.estimate.form or "")
        text = f"Estimate {problem.estimate.of.text} as {number(result.estimate)}"
        if not worth and problem.estimate.loss is not None:
            worth = "the expected loss is infinite"
        return text + (f", the {form}" if form else "") + (f": {worth}." if worth else ".")
    if result.decision is not None:
        tied = f" It ties with {listing(result.ties)}." if result.ties else ""
        return f"Choose {result.decision}: {worth}.{tied}"
    name, summary = next(iter(_shown(result).items()))
    centre = _centre(summary.median, summary)
    held = f"with probability {percent(result.level)} it lies in {credible_set(summary)}"
    return f"The posterior median of {name} is {centre}; {held}."


def _options(result: Inference) -> Iterator[Block]:
    problem, chances = result.problem, result.probability_best or {}
    names = list(result.options)
    header = ["option", measure(problem), "probability that it is best"][: 3 if chances else 2]
    rows: list[list[Cell]] = []
    for name, value in result.options.items():
        chance = chances.get(name, 0.0)
        errors = [_error_of(result, f"{key}.{name}") for key in ("options", "probability_best")]
        if result.test:
            relative = (1 - chance) * chance * _factor_error(result.test, result)
            errors = [relative * value / (1 - chance) if chance < 1 else None, relative]
        row: list[Cell] = [name, rounded(value, errors[0]), rounded(chance, errors[1])]
        rows.append(row[: len(header)])
    yield Table(header, rows, [at for at, name in enumerate(names) if name == result.decision])
    if result.evpi is not None and problem.actions:
        evpi = rounded(result.evpi, _error_of(result, "evpi"))
        yield Paragraph(f"Perfect information would be worth {amount(evpi, problem)} (EVPI).")


def _evidence(test: Evidence, result: Inference) -> Iterator[Block]:
    yield Heading("Evidence")
    if test.log10_bayes_factor is None or test.evidence is None:
        text = "The prior is improper, so there is no Bayes factor."
    else:
        error = _factor_error(test, result)
        factor = supported_factor(test.log10_bayes_factor * math.log(10), error)
        if error > _VISIBLE:
            factor += f", with a standard error of {number(100 * error, 1)}%"
        against = f" against {test.h1}" if test.h1 else ""
        grade, side = test.evidence.split(" ", 1)
        text = f"The Bayes factor for h0{against} is {factor}: {grade} evidence {side}. "
        before, after = probability(test.prior_p_h0 or 0), _p_h0(test, result)
        moved = f"The data move its probability from {before} to {after}."
        text += moved if before != after else f"Its probability stays at {after}."
    if bounds := test.lower_bound:
        text += f" No prior for the alternative brings it below {probability(bounds['any'])}"
        if "symmetric_unimodal" in bounds:
            least = probability(bounds["symmetric_unimodal"])
            text += f", and none that is symmetric with one peak below {least}"
        text += "."
    yield Paragraph(text)
    if test.p_value is not None:
        text = f"The p-value is {probability(test.p_value)}; it is not the probability of h0."
        yield Paragraph(f"{text} {_classical(test.classical)}" if test.classical else text)
    if test.classical and test.classical.power:
        yield Table(["true value", "power"], [[p.at, p.power] for p in test.classical.power])


def supported_factor(log_factor: float, error: float) -> str:
    """A Bayes factor to the digits that the `error` of its log supports, and at most four."""
    if 300 < abs(log10 := log_factor / math.log(10)) < math.inf:
        return f"10^{log10:.1f}"
    factor = math.exp(log_factor)
    return number(rounded(factor, factor * error) or float(f"{factor:.1g}"), 4)


def _classical(test: Classical) -> str:
    low, high = test.cuts[0], test.cuts[-1]
    region = {
        "below": f"below {number(low)}",
        "above": f"above {number(high)}",
        "outside": f"outside {interval(low, high)}",
        "inside": f"between {number(low)} and {number(high)}",
    }[test.rejects]
    chances = zip(test.cuts, test.randomize, strict=True)
    at_cuts = [f"at {number(cut)} with probability {number(g, 4)}" for cut, g in chances if g]
    outcome = "leaves it to chance" if test.decision == "randomize" else f"{test.decision}s"
    return (
        f"The {_TESTS[test.name]} of size {number(test.alpha)} rejects when {test.statistic} is "
        f"{listing([region, *at_cuts])}. Here that is {number(test.observed)}, so it {outcome}."
    )


def _errors(error: Mapping[str, Any]) -> Iterator[str]:
    if error.keys() == {"log_evidence"} and error["log_evidence"] > _VISIBLE:
        yield f"Its relative error is about {number(error['log_evidence'], 1)}."
    if "effective_sample_size" in error:
        text = f"Its draws are worth {error['effective_sample_size']:,.0f} independent ones"
        yield text + (f", and R-hat is {error['r_hat']:.3f}." if "r_hat" in error else ".")
    for key, what in (("mean", "Error of the mean"), ("standard_error", "Monte Carlo error")):
        if isinstance(errors := error.get(key), Mapping) and errors:
            each = (f"{name.replace('.', ' of ', key != 'mean')} {number(size, 2)}"
                    for name, size in errors.items())  # fmt: skip
            yield f"{what}: {listing(each, most=6)}."


def sheets(part: Inference, result: Inference) -> dict[str, Sheet]:
    found: dict[str, Sheet] = {}
    if result.options:
        chances = result.probability_best or {}
        rows = ([n, v, chances.get(n), n == result.decision] for n, v in result.options.items())
        found["options"] = sheet_of(["option", "value", "probability_best", "chosen"], rows)
    header = ["name", "mean", "sd", "median", "mode", "lower", "upper", "hpd_lower", "hpd_upper"]
    found["posterior"] = sheet_of(
        header,
        (
            [name, s.mean, s.sd, s.median, s.mode, *s.equal_tail, *piece]
            for name, s in _summaries(result).items()
            for piece in s.hpd
        ),
    )
    if result.estimate is not None:
        found["estimate"] = sheet_of(["estimate", "value"], [[result.estimate, result.value]])
    if test := result.test:
        found["test"] = sheet_of(_COLUMNS, [[getattr(test, key) for key in _COLUMNS]])
    return found
