"""The pages of every statistical problem: what to do, what is believed, and on what grounds."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.errors import listing
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.summary import Summary
from bayesdec_cli.inference.assumptions import Assumptions
from bayesdec_cli.inference.hypotheses import jeffreys_words
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.result import BayesTest, Classical, Inference, RowsUsed
from bayesdec_cli.model.data import DataUse
from bayesdec_cli.show.chart import BLUE, GREY, MOST_LINES, ORANGE, Chart, Plot, finite
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    positions,
    sheet_of,
    sheet_of_fields,
)
from bayesdec_cli.show.words import (
    END_ERROR,
    Cell,
    amount,
    bayes_factor,
    capital,
    counted,
    cut_short,
    interval,
    loss_or_payoff,
    measure,
    measured,
    number,
    percent,
    probability,
    rounded,
    span,
)

_METHODS = {
    "exact": "The posterior is exact.",
    "quadrature": "The posterior was found by quadrature.",
    "laplace": "The posterior is Laplace's approximation.",
    "normal": "The posterior is the normal approximation at the maximum of the likelihood.",
    "importance": "The posterior was found by importance sampling.",
    "mcmc": "The posterior was found by Markov chain Monte Carlo.",
    "averaged": "Each model's posterior is exact, and their weights come from draws.",
    "approximate": "The posterior is approximate.",
}
_SEQUENTIAL = "The posterior was found by sequential Monte Carlo."
_FORMS = {"squared": "posterior mean", "absolute": "posterior median", "zero-one": "posterior mode"}
_TESTS = {"ump": "most powerful test", "umpu": "most powerful unbiased test", "t": "t-test"}
# A relative error below this shows in none of four digits.
_VISIBLE = 1e-5

# With a greater relative error than this, a Bayes factor from draws is only bounded.
_LOOSE = 0.5
# A centre within this share of its interval's reach from 0 is 0 but for rounding.
_ROUNDING = 1e-8
# The standard error of a normal sample's median, in those of its mean.
_MEDIAN_ERROR = 1.3
# A mode read from draws is good to about this share of an sd.
_MODE_ERROR = 0.2
_TABLE_WIDTH = 80
# A comparison of many models, or a series with many interventions, is cut no shorter than this.
_FEWEST_STATEMENTS = 20
_CHARTED_UNKNOWNS, _MOST_BARS = 6, 120


class InferencePage(Page[Inference, Inference]):
    shows = Inference

    @property
    def _error(self) -> Mapping[str, Any]:
        """What an approximation knows of its own error."""
        return self.part.error or {}

    def _error_of(self, path: str) -> float | None:
        """The Monte Carlo error of the figure at that path of the JSON."""
        return self._error.get("standard_error", {}).get(path)

    def _factor_error(self, test: BayesTest) -> float:
        """That of the log of the Bayes factor, and so of the log odds on h0."""
        error = self._error
        if "log_bayes_factor" in error:
            return float(error["log_bayes_factor"])
        if test.point:
            return 0.0 if self.part.method == "quadrature" else float(error.get("log_evidence", 0))
        variance = test.p_h0 * (1 - test.p_h0)
        of_draws = math.sqrt(variance / error.get("effective_sample_size", math.inf))
        return (self._error_of("test.p_h0") or of_draws) / variance if variance else 0.0

    def _p_h0(self, test: BayesTest) -> str:
        return probability(test.p_h0, test.p_h0 * (1 - test.p_h0) * self._factor_error(test))

    @property
    def _summaries(self) -> dict[str, Summary]:
        return self.part.posterior | ({NEXT: self.part.predictive} if self.part.predictive else {})

    @cached_property
    def _supported(self) -> dict[str, Summary]:
        """The summaries without the digits that an approximation's error leaves in doubt."""
        draws, of_mean = self._error.get("effective_sample_size"), self._error.get("mean", {})
        found = {
            name: _to_its_error(summary, of_mean.get(name, 0.0), draws)
            for name, summary in self._summaries.items()
        }
        # The prediction may come from draws although the posterior does not.
        if NEXT in found and isinstance(drawn := self.part.beliefs.marginal(NEXT), Empirical):
            found[NEXT] = _to_its_error(found[NEXT], 0.0, drawn.count)
        return found

    def verdict(self) -> str:
        result, problem = self.part, self.part.problem
        if test := result.test:
            text = f"{capital(result.decision or '')} h0 ({test.h0}): "
            text += f"its probability is {self._p_h0(test)}."
            return text + (" Rejecting it is as good." if result.ties else "")
        worth = ""
        if result.value is not None:
            error = self._error_of(f"options.{result.decision}") or self._error_of("value")
            worth = measured(result.value, problem, error)
        if problem.estimate:
            form = None if problem.utility else _FORMS.get(problem.estimate.form or "")
            best = rounded(result.estimate or 0.0, self._error_of("estimate"))
            text = f"Estimate {problem.estimate.of.text} as {number(best)}"
            if not worth and problem.estimate.loss is not None:
                worth = "the expected loss is infinite"
            return text + (f", the {form}" if form else "") + (f": {worth}." if worth else ".")
        if result.decision is not None:
            tied = f" It ties with {listing(result.ties)}." if result.ties else ""
            return f"Choose {result.decision}: {worth}.{tied}"
        name, summary = next(iter(self._supported.items()))
        held = f"with probability {percent(result.level)} it lies in {credible_set(summary)}"
        return f"The posterior median of {name} is {_centre(summary.median, summary)}; {held}."

    def blocks(self) -> Iterator[Block]:
        if self.part.options:
            yield from self._options()
        if (ends := self.part.equal_tail) and (estimate := self.part.problem.estimate):
            low, high = (rounded(end, self._interval_error(ends)) for end in ends)
            within = interval(low, high)
            yield Paragraph(
                f"With probability {percent(self.part.level)}, {estimate.of.text} lies in {within} "
                "(equal tails)."
            )
        if self.part.test:
            yield from self._evidence(self.part.test)

    def _interval_error(self, ends: list[float]) -> float:
        of_draws = END_ERROR / math.sqrt(self._error.get("effective_sample_size", math.inf))
        # A normal quantity's 95% interval is four sds wide.
        return self._error_of("equal_tail") or of_draws * (ends[1] - ends[0]) / 4

    def _options(self) -> Iterator[Block]:
        result, chances = self.part, self.part.probability_best or {}
        rows: list[list[Cell]] = []
        for name, value in result.options.items():
            chance = chances.get(name, 0.0)
            errors = [self._error_of(f"{key}.{name}") for key in ("options", "probability_best")]
            if result.test:
                relative = (1 - chance) * chance * self._factor_error(result.test)
                errors = [relative * value / (1 - chance) if chance < 1 else None, relative]
            # To sample is never best once the unknown is known, so it has no such chance.
            samples = name == "sample" and result.problem.sampling is not None
            best = rounded(chance, errors[1]) if chances and not samples else None
            rows.append([name, rounded(value, errors[0]), best])
        header = ["option", measure(self.problem), "probability that it is best"]
        yield Table(header, rows, positions(result.options, result.decision)).without_empty()
        if result.evpi is not None and result.problem.actions:
            evpi = amount(result.evpi, self.problem, self._error_of("evpi"))
            yield Paragraph(f"Perfect information would be worth {evpi} (EVPI).")
        if result.risk_premium is not None:
            error = self._error_of(f"options.{result.decision}")
            premium = amount(result.risk_premium, self.problem, error)
            yield Paragraph(f"The risk premium of {result.decision} is {premium}.")

    def _evidence(self, test: BayesTest) -> Iterator[Block]:
        yield Heading("Evidence")
        yield from paragraph(self._factor(test))
        if test.p_value is not None:
            text = f"The p-value is {probability(test.p_value)}; it is not the probability of h0."
            yield Paragraph(f"{text} {_classical(test.classical)}" if test.classical else text)
        if test.classical and test.classical.power:
            yield Table(["true value", "power"], [[p.at, p.power] for p in test.classical.power])

    def _factor(self, test: BayesTest) -> Iterator[str]:
        if test.log10_bayes_factor is None or test.evidence is None:
            yield "The prior is improper, so there is no Bayes factor."
        else:
            log, error = test.log10_bayes_factor * math.log(10), self._factor_error(test)
            grade, side = test.evidence.split(" ", 1)
            factor, verdict = bayes_factor(log, error), f": {grade} evidence {side}"
            if error > _LOOSE and not test.point:
                words, bound = _factor_bound(log, error, test.p_h0 > 0.5)
                factor = f"{words} {bayes_factor(bound, _LOOSE)}"
                verdict = verdict if jeffreys_words(bound) == test.evidence else ""
            elif error > _VISIBLE:
                factor += f", with a standard error of {number(100 * error, 1)}%"
            against = f" against {test.h1}" if test.h1 else ""
            yield f"The Bayes factor for h0{against} is {factor}{verdict}."
            before, after = probability(test.prior_p_h0 or 0), self._p_h0(test)
            moved = f"The data move its probability from {before} to {after}."
            yield moved if before != after else f"Its probability stays at {after}."
        if bounds := test.lower_bound:
            text = f"No prior for the alternative brings it below {probability(bounds['any'])}"
            if "symmetric_unimodal" in bounds:
                least = probability(bounds["symmetric_unimodal"])
                text += f", and none that is symmetric with one peak below {least}"
            yield f"{text}."

    def details(self) -> Iterator[Block]:
        result, summaries, test = self.part, self._supported, self.part.test
        if shown := list(summaries.items())[: result.request.rows]:
            held = ", without h0 or h1" if test and test.h1 else ", if h0 is false"
            yield Heading(f"Posterior{held if test and test.point else ''}")
            yield _summary_table(shown, percent(result.level))
            yield from paragraph(
                [cut_short("first", len(shown), len(summaries), "rows", "posterior")]
            )
        yield from paragraph(self._method())

    def _method(self) -> Iterator[str]:
        error = self._error
        yield _SEQUENTIAL if "chains" in error else _METHODS[self.part.method]
        yield from self.part.remarks
        if error.keys() == {"log_evidence"} and error["log_evidence"] > _VISIBLE:
            yield f"Its relative error is about {number(error['log_evidence'], 1)}."
        if "effective_sample_size" in error:
            text = f"Its draws are worth {error['effective_sample_size']:,.0f} independent ones"
            yield text + (f", and R-hat is {error['r_hat']:.3f}." if "r_hat" in error else ".")
        for key, what in (("mean", "Error of the mean"), ("standard_error", "Monte Carlo error")):
            if sizes := error.get(key):
                names = sizes if key == "mean" else [path.replace(".", " of ", 1) for path in sizes]
                each = map("{} {}".format, names, (number(size, 2) for size in sizes.values()))
                yield f"{what}: {listing(each, most=6)}."
        if any(summary.sd is None for summary in self._supported.values()):
            yield "A dash marks a figure that does not exist."

    def sheets(self) -> dict[str, Sheet]:
        result, found = self.part, {}
        if result.options:
            chances = result.probability_best or {}
            rows = ([n, v, chances.get(n), n == result.decision] for n, v in result.options.items())
            found["options"] = sheet_of(["option", "value", "probability_best", "chosen"], rows)
        found["posterior"] = sheet_of(
            ["name", "mean", "sd", "median", "mode", "lower", "upper", "hpd_lower", "hpd_upper"],
            (
                [name, s.mean, s.sd, s.median, s.mode, *s.equal_tail, *piece]
                for name, s in self._summaries.items()
                for piece in s.hpd
            ),
        )
        if result.estimate is not None:
            low, high = result.equal_tail or (None, None)
            row = [result.estimate, result.value, low, high]
            found["estimate"] = sheet_of(["estimate", "value", "lower", "upper"], [row])
        if result.test:
            keys = "h0", "p_h0", "prior_p_h0", "bayes_factor", "log_bayes_factor", "evidence"
            found["test"] = sheet_of_fields([result.test], *keys, "p_value")
        return found

    def charts(self) -> Iterator[Chart]:
        result, problem = self.part, self.part.problem
        for at, name in enumerate(list(result.posterior)[:_CHARTED_UNKNOWNS]):
            key = f"posterior.{name}" if at else "posterior"
            yield Chart(key, f"What is believed about {name}", partial(self._beliefs, name), 3.0)
        if result.predictive:
            yield Chart("predictive", "What comes next", partial(self._beliefs, NEXT), 3.0)
        actions = problem.actions or {}
        named = {
            name for loss in actions.values() for name in loss.names if name in problem.unknowns
        }
        if len(named) == 1 and len(actions) <= MOST_LINES:
            title = f"The {loss_or_payoff(problem)} of each action"
            yield Chart("actions", title, partial(self._actions, named.pop()), 3.2)

    def _beliefs(self, name: str, plot: Plot) -> None:
        """The posterior with its HPD set, beside the prior and the likelihood."""
        axes, summary, posterior = plot.axes, self._summaries[name], self.part.beliefs
        marginal = posterior.marginal(name)
        before = posterior.prior([name]) if name != NEXT and posterior.learned else None
        prior = before.marginal(name) if before else None
        bulk = _bulk(marginal)
        if prior:
            # Show the prior's bulk too, as far as the posterior stays visible.
            room = 1.5 * np.ptp(bulk)
            bulk = np.clip(_bulk(prior, 0.02), bulk - [room, 0], bulk + np.array([0, room]))
        x = _points(marginal, bulk)
        heights = _heights(marginal, x)
        inside = np.any([(x >= low) & (x <= high) for low, high in summary.hpd], axis=0)
        held = f"{percent(self.part.level)} HPD"
        title = "posterior" if name != NEXT else "predictive"
        if bars := marginal.discrete and len(x) <= _MOST_BARS:
            width = 0.6 * np.diff(x).min(initial=np.inf if len(x) > 1 else 1.0)
            plot.key(axes.bar(x[inside], heights[inside], width, color=BLUE), f"{title}: {held}")
            axes.bar(x[~inside], heights[~inside], width, color=BLUE, alpha=0.3)
            if len(x) <= 12:
                axes.set_xticks(x)
        else:
            plot.line(x, heights, title, color=BLUE)
            plot.band(x, 0, heights, held, where=inside, color=BLUE, alpha=0.2)
        top = np.nanmax(heights, initial=0)
        if summary.mode in (None, marginal.low, marginal.high) and not marginal.discrete:
            # A pole would flatten all the rest.
            shoulders = _heights(marginal, marginal.quantile(np.array([0.2, 0.8])))
            top = min(top, 3 * np.nanmax(shoulders))
        if prior:
            earlier = _heights(prior, x)
            plot.line(x, earlier, "prior", color=GREY, marker="o" * bars, ls="" if bars else "--")
            with np.errstate(all="ignore"):
                likelihood = finite(heights / earlier)
            if not marginal.discrete and np.isfinite(likelihood).any():
                scaled = likelihood * top / np.nanmax(likelihood)
                plot.line(x, scaled, "likelihood, scaled", color=ORANGE, linestyle=":")
            top = np.clip(np.nanmax(earlier, initial=0), top, 2 * top)
        for at, mass in () if marginal.discrete else marginal.spikes().items():
            plot.vertical(at, f"{percent(mass)} at exactly {at:g}", color=BLUE, linewidth=3)
        estimate = self.part.problem.estimate
        if estimate and estimate.of.term == name and self.part.estimate is not None:
            plot.vertical(self.part.estimate, "estimate")
        axes.set_ylim(0, 1.05 * top or 1)
        plot.name_axes(name, "probability" if marginal.discrete else "density")

    def _actions(self, name: str, plot: Plot) -> None:
        problem, marginal = self.part.problem, self.part.beliefs.marginal(name)
        x = _points(marginal, _bulk(marginal))
        values = {"n": 0.0, "x": 0.0} | problem.bind({}) | {name: x}
        actions = (problem.actions or {}).items()
        plot.curves(x, {action: loss.unchecked(values) + 0 * x for action, loss in actions})
        plot.name_axes(f"{name}, over its likely values", problem.unit or loss_or_payoff(problem))


def digits_of(summary: Summary) -> int:
    """Enough to tell the ends of a narrow interval apart."""
    low, high = summary.equal_tail
    digits = 4
    while digits < 15 and 0 < high - low < 10.0 ** (2 - digits) * abs(summary.median):
        digits += 1
    return digits


def credible_set(summary: Summary, pieces: list[list[float]] | None = None) -> str:
    """The HPD set, or else these `pieces`, to the digits that suit the summary."""
    digits = digits_of(summary)
    return listing((span(low, high, digits) for low, high in pieces or summary.hpd), most=6)


def training(count: int, size: int, error: float | None) -> str:
    """On intrinsic Bayes factors. `error` is the largest of a probability, if they were drawn."""
    samples = f"{counted(count, 'training sample')} of {counted(size, 'row')}"
    if error is None:
        return f"They average over all {samples}; probabilities follow the arithmetic one."
    return (
        f"They average over {samples}, drawn at random; probabilities follow the arithmetic one, "
        f"with standard errors of up to {number(error, 2)}."
    )


def _to_its_error(summary: Summary, of_mean: float, draws: float | None) -> Summary:
    """Rounded by the error of its mean, or by that of so many independent `draws`."""
    of_mode = of_rest = of_mean
    if draws:
        low, high = summary.equal_tail
        spread = min(summary.sd or math.inf, (high - low) / 4)
        of_rest, of_mode = spread / math.sqrt(draws), _MODE_ERROR * spread

    def ends(piece: list[float]) -> list[float]:
        return [rounded(end, END_ERROR * of_rest) for end in piece]

    return replace(
        summary,
        mean=summary.mean and rounded(summary.mean, of_mean or of_rest),
        sd=summary.sd and rounded(summary.sd, of_rest),
        median=rounded(summary.median, _MEDIAN_ERROR * of_rest),
        mode=summary.mode and rounded(summary.mode, of_mode),
        equal_tail=ends(summary.equal_tail),
        hpd=[ends(piece) for piece in summary.hpd],
    )


def _summary_table(summaries: list[tuple[str, Summary]], level: str) -> Table:
    """Without the columns that repeat another, or that would break up the rest."""
    hpd, tails = f"{level} HPD", f"{level} equal tails"
    rows = [
        [
            name,
            _centre(s.mean, s),
            number(s.sd, 4),
            _centre(s.median, s),
            _centre(s.mode, s),
            credible_set(s),
            credible_set(s, [s.equal_tail]),
        ]
        for name, s in summaries
    ]
    header = ["", "mean", "sd", "median", "mode", hpd, tails]
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    for spare, like in ((tails, hpd), ("mode", "median"), ("median", "mean")):
        if columns[spare] == columns[like]:
            del columns[spare]
    for spare in (tails, "mode"):
        if sum(2 + max(map(len, [name, *cells])) for name, cells in columns.items()) > _TABLE_WIDTH:
            columns.pop(spare, None)
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _centre(figure: float | None, summary: Summary) -> str:
    low, high = summary.equal_tail
    slight = figure and low < 0 < high and abs(figure) < _ROUNDING * min(-low, high)
    return number(0.0 if slight else figure, digits_of(summary))


def _factor_bound(log: float, error: float, favoured: bool) -> tuple[str, float]:
    """On a log factor, where few draws fell in the rarer hypothesis: h1, if h0 is `favoured`.

    Their share is put at Wilson's (1927) upper limit, two standard errors out.
    """
    margin = math.log1p(2 * error * (error + math.hypot(1, error)))
    return ("at least", log - margin) if favoured else ("at most", log + margin)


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


def _bulk(marginal: Distribution, tail: float = 0.001) -> Array:
    """The ends of what is drawn; a long tail is cut so that the peak keeps its shape."""
    first, low, high, last = marginal.quantile(np.array([tail, 0.02, 0.98, 1 - tail]))
    return np.array([max(first, low - (high - low) / 2), min(last, high + (high - low) / 2)])


def _points(marginal: Distribution, ends: Array) -> Array:
    grid = marginal.grid()
    grid = grid[(grid >= ends[0]) & (grid <= ends[1])]
    if marginal.discrete:
        return grid
    return distinct(np.append(grid, np.linspace(ends[0], ends[1], 301)))


def _heights(marginal: Distribution, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return finite(np.exp(marginal.logpdf(x)))


class AssumptionsPage(Page[Assumptions, Inference]):
    """The model that the answer rests on, in words."""

    shows = Assumptions

    def blocks(self) -> Iterator[Block]:
        rows, model = self.result.request.rows, self.part.model
        shown = model[: rows and max(rows, _FEWEST_STATEMENTS)]
        text = [
            f"By default, {one.statement[0].lower()}{one.statement[1:]}"
            if one.default
            else one.statement
            for one in shown
        ]
        if more := len(model) - len(shown):
            text.append(f"--rows shows the other {more:,} statements.")
        yield Heading("Model")
        yield from paragraph(text)


class RowsUsedPage(Page[RowsUsed, Inference]):
    """The rows of the data that were used and left out, and how doubtful cells were read."""

    shows = RowsUsed

    def blocks(self) -> Iterator[Block]:
        for use in self.part.uses:
            yield from paragraph(_account(use))


def _account(use: DataUse) -> Iterator[str]:
    # Data that are written in the problem, and used whole, need no account.
    if not (use.file or len(use.left_out) or use.remarks or use.excluded):
        return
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


PAGES = (InferencePage, AssumptionsPage, RowsUsedPage)
