"""Each unknown's prior, likelihood and posterior, and the losses of the actions."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.marginals.base import Marginal, distinct
from bayesdec_cli.infer.summary import Summary
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.statistical import NEXT
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, Chart, label, legend, line_style
from bayesdec_cli.show.words import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_UNKNOWNS = 6
_MOST_BARS = 120
_MOST_ACTIONS = 12


def charts(part: Inference, result: Inference) -> list[Chart]:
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
    for at, (action, amount) in enumerate((problem.actions or {}).items()):
        line = axes.plot(x, amount.unchecked(values) + 0 * x)[0]
        line.set(**line_style(at))
        entries.append((line, action))
    axes.set_xlabel(label(f"{name}, over its likely values", 60, 2))
    axes.set_ylabel(label(problem.unit or ("loss" if problem.sign > 0 else "payoff")))
    legend(axes, entries)
