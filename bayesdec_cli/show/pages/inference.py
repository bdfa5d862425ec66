"""The page of a statistical problem: what to do, and what is believed."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from bayesdec_cli.decide.statistical.result import Classical, Evidence, Inference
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
from bayesdec_cli.show.words import amount, capital, interval, measure, number, percent, probability

_WIDTH = 80
_METHODS = {
    "exact": "The posterior is exact.",
    "quadrature": "The posterior was found by quadrature.",
    "laplace": "The posterior is Laplace's approximation.",
    "importance": "The posterior was found by importance sampling.",
    "mcmc": "The posterior was found by Markov chain Monte Carlo.",
}
_FORMS = {"squared": "posterior mean", "absolute": "posterior median", "zero-one": "posterior mode"}
_COLUMNS = ["h0", "p_h0", "prior_p_h0", "bayes_factor", "log_bayes_factor", "evidence", "p_value"]
_TESTS = {"ump": "most powerful test", "umpu": "most powerful unbiased test", "t": "t-test"}


def blocks(part: Inference, result: Inference) -> Iterator[Block]:
    offered = (getattr(page_of(p), "verdict", lambda *_: None)(p, result) for p in result.parts)
    yield Verdict(next(filter(None, offered), None) or _verdict(result))
    if result.options:
        yield from _options(result)
    if result.test:
        yield from _evidence(result.test)


def details(result: Inference) -> Iterator[Block]:
    summaries = _summaries(result)
    rows, point = result.request.rows, result.test and result.test.point
    if summaries:
        yield Heading("Posterior, if h0 is false" if point else "Posterior")
        yield _summary_table(list(summaries.items())[:rows], percent(result.level))
        if rows is not None and len(summaries) > rows:
            yield Paragraph(f"The first {rows:,} of {len(summaries):,}; --rows shows more.")
    notes = [_METHODS[result.method], *result.remarks, *_errors(error := result.error or {})]
    if point and result.method != "quadrature" and "log_evidence" in error:
        notes += [f"The log of the Bayes factor has an error of about {error['log_evidence']:.1g}."]
    if any(s.sd is None for s in summaries.values()):
        notes.append("A dash marks a figure that does not exist.")
    yield Paragraph(" ".join(notes))


def _summaries(result: Inference) -> dict[str, Summary]:
    return result.posterior | ({NEXT: result.predictive} if result.predictive else {})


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
        text += f"its probability is {probability(test.p_h0)}."
        return text + (" Rejecting it is as good." if result.ties else "")
    worth = "" if result.value is None else f"{measure(problem)} {amount(result.value, problem)}"
    if problem.estimate:
        form = _FORMS.get(problem.estimate.form or "")
        text = f"Estimate {problem.estimate.of.text} as {number(result.estimate)}"
        if not worth and problem.estimate.loss is not None:
            worth = "the expected loss is infinite"
        return text + (f", the {form}" if form else "") + (f": {worth}." if worth else ".")
    if result.decision is not None:
        tied = f" It ties with {listing(result.ties)}." if result.ties else ""
        return f"Choose {result.decision}: {worth}.{tied}"
    name, summary = next(iter(_summaries(result).items()))
    centre = _centre(summary.median, summary)
    held = f"with probability {percent(result.level)} it lies in {credible_set(summary)}"
    return f"The posterior median of {name} is {centre}; {held}."


def _options(result: Inference) -> Iterator[Block]:
    problem, chances = result.problem, result.probability_best or {}
    names = list(result.options)
    header = ["option", measure(problem), "probability that it is best"][: 3 if chances else 2]
    rows: list[list[Cell]] = [[n, result.options[n], chances.get(n)] for n in names]
    rows = [row[: len(header)] for row in rows]
    yield Table(header, rows, [at for at, name in enumerate(names) if name == result.decision])
    if result.evpi is not None and problem.actions:
        yield Paragraph(
            f"Perfect information would be worth {amount(result.evpi, problem)} (EVPI)."
        )


def _evidence(test: Evidence) -> Iterator[Block]:
    yield Heading("Evidence")
    if test.log10_bayes_factor is None or test.evidence is None:
        text = "The prior is improper, so there is no Bayes factor."
    else:
        factor = number(test.bayes_factor, 4)
        if 300 < abs(test.log10_bayes_factor) < math.inf:
            factor = f"10^{test.log10_bayes_factor:.1f}"
        against = f" against {test.h1}" if test.h1 else ""
        grade, side = test.evidence.split(" ", 1)
        text = f"The Bayes factor for h0{against} is {factor}: {grade} evidence {side}. "
        before, after = probability(test.prior_p_h0 or 0), probability(test.p_h0)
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
    if error.keys() == {"log_evidence"} and error["log_evidence"] > 1e-5:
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
