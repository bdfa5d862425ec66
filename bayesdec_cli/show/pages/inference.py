"""The page of a statistical problem: what to do, and what is believed.

Each unknown's prior, likelihood and posterior, and the losses of the actions.

What the pages of regressions, comparisons and groups all have to say.

The model that the answer rests on.

The rows of the data that were used and left out, and how doubtful cells were read.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.distributions.empirical import Sample
from bayesdec_cli.distributions.marginal import Marginal, distinct
from bayesdec_cli.distributions.summary import Summary
from bayesdec_cli.inference.assumptions import Assumptions
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.result import BayesTest, Classical, Inference, RowsUsed
from bayesdec_cli.model.data import DataUse
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, Chart, label, legend, line_style
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import (
    amount,
    capital,
    counted,
    interval,
    measure,
    number,
    percent,
    probability,
    rounded,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def inference_blocks(part: Inference, result: Inference) -> Iterator[Block]:
    if result.options:
        yield from _options(result)
    if result.test:
        yield from _evidence(result.test, result)


def inference_details(result: Inference) -> Iterator[Block]:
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


def _factor_error(test: BayesTest, result: Inference) -> float:
    """That of the log of the Bayes factor, and so of the log odds on h0."""
    error: Mapping[str, Any] = result.error or {}
    if "log_bayes_factor" in error:
        return float(error["log_bayes_factor"])
    if test.point:
        return 0.0 if result.method == "quadrature" else float(error.get("log_evidence", 0.0))
    variance = test.p_h0 * (1 - test.p_h0)
    of_draws = math.sqrt(variance / error.get("effective_sample_size", math.inf))
    return (_error_of(result, "test.p_h0") or of_draws) / variance if variance else 0.0


def _p_h0(test: BayesTest, result: Inference) -> str:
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


def inference_verdict(part: Inference, result: Inference) -> str:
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
        best = rounded(result.estimate or 0.0, _error_of(result, "estimate"))
        text = f"Estimate {problem.estimate.of.text} as {number(best)}"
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


def _evidence(test: BayesTest, result: Inference) -> Iterator[Block]:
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


def inference_sheets(part: Inference, result: Inference) -> dict[str, Sheet]:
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


_MOST_UNKNOWNS = 6
_MOST_BARS = 120
_MOST_ACTIONS = 12


def inference_charts(part: Inference, result: Inference) -> list[Chart]:
    found = []
    for at, (name, summary) in enumerate(list(result.posterior.items())[:_MOST_UNKNOWNS]):
        draw = partial(_beliefs, result, name, summary)
        key = f"posterior.{name}" if at else "posterior"
        found.append(Chart(key, f"What is believed about {name}", draw, 3.0))
    if result.predictive:
        draw = partial(_beliefs, result, NEXT, result.predictive)
        found.append(Chart("predictive", "What comes next", draw, 3.0))
    problem = result.problem
    named = {n for a in (problem.actions or {}).values() for n in a.names if n in problem.unknowns}
    if len(named) == 1 and len(problem.actions or ()) <= _MOST_ACTIONS:
        title = f"The {'loss' if problem.sign > 0 else 'payoff'} of each action"
        found.append(Chart("actions", title, partial(_actions, result, named.pop()), 3.2))
    return found


def _span(marginal: Marginal, tail: float = 0.001) -> Array:
    """Where the bulk is; a long tail is cut so that the peak keeps its shape."""
    first, low, high, last = marginal.quantile(np.array([tail, 0.02, 0.98, 1 - tail]))
    return np.array([max(first, low - (high - low) / 2), min(last, high + (high - low) / 2)])


def _points(marginal: Marginal, span: Array) -> Array:
    grid = marginal.grid()
    grid = grid[(grid >= span[0]) & (grid <= span[1])]
    return (
        grid if marginal.discrete else distinct(np.append(grid, np.linspace(span[0], span[1], 301)))
    )


def _heights(marginal: Marginal, x: Array) -> Array:
    with np.errstate(all="ignore"):
        heights = np.exp(marginal.log_density(x))
    return np.where(np.isfinite(heights), heights, np.nan)


def _beliefs(result: Inference, name: str, summary: Summary, axes: "Axes") -> None:
    posterior = result.beliefs
    marginal = posterior.marginal(name)
    before = posterior.prior([name]) if name != NEXT and posterior.learned else None
    prior = before.marginal(name) if before else None
    span = _span(marginal)
    if prior:
        # Show the prior's bulk too, as far as the posterior stays visible.
        (low, high), room = _span(prior, 0.02), 1.5 * np.ptp(span)
        span = np.clip([low, high], span - [room, 0], span + np.array([0, room]))
    x = _points(marginal, span)
    heights = _heights(marginal, x)
    inside = np.any([(x >= low) & (x <= high) for low, high in summary.hpd], axis=0)
    held = f"{percent(result.level)} HPD"
    title = "posterior" if name != NEXT else "predictive"
    entries: list[tuple[object, str]] = []
    bars = marginal.discrete and len(x) <= _MOST_BARS
    if bars:
        width = 0.6 * np.diff(x).min(initial=np.inf if len(x) > 1 else 1.0)
        entries.append(
            (axes.bar(x[inside], heights[inside], width, color=BLUE), f"{title}: {held}")
        )
        axes.bar(x[~inside], heights[~inside], width, color=BLUE, alpha=0.3)
        if len(x) <= 12:
            axes.set_xticks(x)
    else:
        entries.append((axes.plot(x, heights, color=BLUE)[0], title))
        entries.append(
            (axes.fill_between(x, heights, where=inside, color=BLUE, alpha=0.2, lw=0), held)
        )
    top = np.nanmax(heights, initial=0)
    if summary.mode in (None, marginal.low, marginal.high) and not marginal.discrete:
        # A pole would flatten all the rest.
        top = min(top, 3 * np.nanmax(_heights(marginal, marginal.quantile(np.array([0.2, 0.8])))))
    if prior:
        style: dict[str, Any] = {"marker": "o", "linestyle": ""} if bars else {"linestyle": "--"}
        earlier = _heights(prior, x)
        entries.append((axes.plot(x, earlier, color=GREY, **style)[0], "prior"))
        with np.errstate(all="ignore"):
            likelihood = heights / earlier
        if not marginal.discrete and np.isfinite(likelihood).any():
            likelihood = np.where(np.isfinite(likelihood), likelihood, np.nan)
            line = axes.plot(x, likelihood * top / np.nanmax(likelihood), color=ORANGE, ls=":")[0]
            entries.append((line, "likelihood, scaled"))
        top = np.clip(np.nanmax(earlier, initial=0), top, 2 * top)
    for at, mass in () if marginal.discrete else marginal.spikes().items():
        entries.append((axes.axvline(at, color=BLUE, lw=3), f"{percent(mass)} at exactly {at:g}"))
    estimate = result.problem.estimate
    if estimate and estimate.of.term == name and result.estimate is not None:
        entries.append((axes.axvline(result.estimate, color=INK, lw=1), "estimate"))
    if not bars:
        axes.locator_params("x", nbins=6)
    axes.set_ylim(0, 1.05 * top or 1)
    axes.set_xlabel(label(name, 60, 2))
    axes.set_ylabel("probability" if marginal.discrete else "density")
    legend(axes, entries)


def _actions(result: Inference, name: str, axes: "Axes") -> None:
    problem = result.problem
    marginal = result.beliefs.marginal(name)
    x = _points(marginal, _span(marginal))
    values = {"n": 0.0, "x": 0.0} | problem.bind({}) | {name: x}
    entries: list[tuple[object, str]] = []
    for at, (action, formula) in enumerate((problem.actions or {}).items()):
        line = axes.plot(x, formula.unchecked(values) + 0 * x)[0]
        line.set(**line_style(at))
        entries.append((line, action))
    axes.set_xlabel(label(f"{name}, over its likely values", 60, 2))
    axes.set_ylabel(label(problem.unit or ("loss" if problem.sign > 0 else "payoff")))
    legend(axes, entries)


INFERENCE_PAGE = Page(
    Inference,
    blocks=inference_blocks,
    sheets=inference_sheets,
    details=inference_details,
    verdict=inference_verdict,
    charts=inference_charts,
)


def cut(which: str, shown: int, count: int, noun: str) -> str:
    more = "--rows shows more, and --format csv all"
    return f"The {which} {shown:,} of {count:,} {noun} are shown; {more}."


def factor(log: float) -> str:
    if math.isfinite(log) and abs(log) > 700:
        return f"10^{number(log / math.log(10), 5)}"
    return number(math.exp(log), 4)


def training(count: int, size: int, error: float | None) -> str:
    """`error` is the largest standard error of a probability, where samples were drawn."""
    samples = f"{counted(count, 'training sample')} of {counted(size, 'row')}"
    if error is None:
        return f"They average over all {samples}; probabilities follow the arithmetic one."
    return (
        f"They average over {samples}, drawn at random; probabilities follow the arithmetic one, "
        f"with standard errors of up to {number(error, 2)}."
    )


# A comparison of many models, or a series with many interventions, is cut no shorter than this.
_FEWEST = 20


def assumptions_blocks(part: Assumptions, result: Inference) -> Iterator[Block]:
    rows = result.request.rows
    shown = part.model if rows is None else part.model[: max(rows, _FEWEST)]
    text = [
        f"By default, {one.statement[0].lower()}{one.statement[1:]}"
        if one.default
        else one.statement
        for one in shown
    ]
    if more := len(part.model) - len(shown):
        text.append(f"--rows shows the other {more:,} statements.")
    yield Heading("Model")
    yield Paragraph(" ".join(text))


ASSUMPTIONS_PAGE = Page(Assumptions, blocks=assumptions_blocks)


def data_use_blocks(part: RowsUsed, result: Result) -> Iterator[Block]:
    # Data that are written in the problem, and used whole, need no account.
    for use in part.uses:
        if use.file or len(use.left_out) or use.remarks:
            yield Paragraph(" ".join(_sentences(use)))


def _sentences(use: DataUse) -> Iterator[str]:
    source = PurePath(use.file).name if use.file else "the data"
    rows = counted(use.used + len(use.left_out) + use.excluded, "row")
    whole = not use.excluded and not len(use.left_out)
    yield f"Used the {rows} of {source}." if whole else f"Used {use.used:,} of {rows} of {source}."
    if use.excluded:
        yield f"'where' excludes {use.excluded:,}."
    if count := len(use.left_out):
        rows = f"row{'s' * (count > 1)} {listing(map(str, use.left_out.tolist()))}"
        yield f"Left out for an empty cell: {rows}."
    for remark in use.remarks:
        yield f"Note: {remark}."


DATA_USE_PAGE = Page(RowsUsed, blocks=data_use_blocks)

PAGES = (INFERENCE_PAGE, ASSUMPTIONS_PAGE, DATA_USE_PAGE)
