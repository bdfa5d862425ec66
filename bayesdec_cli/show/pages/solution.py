"""The solution of a table, a tree or a diagram.

A finite problem's policy in words.

The folded-back tree and the risk profile.

Strategies by cost and effect.

The cost-effectiveness plane, with its frontier.

How closely points stood for the distributions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.continuous.integration import Accuracy
from bayesdec_cli.policy.frontier import Frontier, Strategy
from bayesdec_cli.policy.solution import Branch, Solution, Step
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, INK, ORANGE, RED, WIDTH, Chart, label, legend
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Outline,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.outline import pruned
from bayesdec_cli.show.words import (
    amount,
    capital,
    evidence,
    measure,
    number,
    outcome,
    percent,
    probability,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A policy longer than this is left to its table.
_MOST_ROWS = 8
_MOST_CHARACTERS = 200
_BARE_ANSWERS = {"yes", "no", "true", "false", "on", "off", "0", "1"}


def recommendation(solution: Solution) -> str:
    worth = f"{capital(measure(solution.problem))} {amount(solution.value, solution.problem)}"
    return f"{advice(solution)} {worth}{_margin(solution)}."


def advice(solution: Solution) -> str:
    """What to do, without what that is worth."""
    sentences = []
    given = solution.request.given
    later = solution.policy
    if solution.decision is not None:
        node = later[0].node if later else None
        opening = _choice(solution, node, solution.decision, first=True)
        known = listing([f"{name} = {seen}" for name, seen in given])
        sentences.append(f"Given {known}, {opening}." if given else f"{capital(opening)}.")
        later = later[1:]
    elif not later and solution.policy_complete:
        sentences.append("There is nothing left to decide." if given else "There is no decision.")
    if later or not solution.policy_complete:
        plan = _plan(solution, later) if solution.policy_complete else None
        start = "Then follow" if sentences else "Follow"
        sentences.append(plan or f"{start} the policy below.")
    return " ".join(sentences)


def later_choices(decision: str | None, steps: Sequence[Step]) -> list[tuple[str, str]]:
    """What is chosen after the first `decision`, and on seeing what."""
    known = steps[0].given if steps and decision else {}
    decisions = {step.node for step in steps}
    found = []
    for step in steps[bool(decision) :]:
        seen = {n: o for n, o in step.given.items() if known.get(n) != o and n not in decisions}
        choice = f"{step.node} = {step.choose}" if step.node else step.choose
        found.append((choice, condition(step, seen)))
    return found


def condition(step: Step, seen: Mapping[str, str | Mapping[str, int]]) -> str:
    """When a step is taken, as far as `seen` and its ranges tell."""
    parts = [evidence(seen, step.ranges), "the values favour it" * step.vague]
    return ", ".join(filter(None, parts))


def _choice(solution: Solution, node: str | None, option: str, first: bool = False) -> str:
    if solution.problem.kind == "table" and option in solution.option_costs:
        cost = solution.option_costs[option]
        return f"run {option}" + (f" (cost {number(cost)})" if cost and first else "")
    if node and (solution.problem.kind == "diagram" or option.lower() in _BARE_ANSWERS):
        return f"choose {node} = {option}"
    return f"choose {option}" if first else option


def _plan(solution: Solution, steps: Sequence[Step]) -> str | None:
    """`If present, drill; if absent, sell.`"""
    if len(steps) > _MOST_ROWS or any(step.vague for step in steps):
        return None
    settled = {name.lower() for name, _ in solution.request.given}
    start = solution.policy[0].given if solution.decision is not None else {}
    decided = {step.node for step in solution.policy}
    news = [
        {
            name: seen
            for name, seen in step.given.items()
            if name not in decided
            and start.get(name) != seen
            and not (name.lower() in settled and isinstance(seen, str))
        }
        for step in steps
    ]
    names = {name for seen in news for name in seen}
    single = len(names) == 1 and all(news) and not any(step.ranges for step in steps)
    conditions: dict[str, list[str]] = {}
    for step, seen in zip(steps, news, strict=True):
        case = outcome(*seen.values()) if single else evidence(seen, step.ranges, " and ")
        conditions.setdefault(_choice(solution, step.node, step.choose), []).append(case)
    # In a table, the sentence before has just named the experiment.
    subject = f"{names.pop()} is " if single and solution.problem.kind != "table" else ""
    clauses = []
    for choice, cases in conditions.items():
        either = (" or " if single else ", or if ").join(dict.fromkeys(cases))
        clauses.append(f"if {subject}{either}, {choice}" if all(cases) else f"then {choice}")
        subject = "" if all(cases) else subject
    text = capital("; ".join(clauses)) + "."
    return text if len(text) <= _MOST_CHARACTERS else None


def _margin(solution: Solution) -> str:
    if solution.ties:
        return f"; {listing(solution.ties)} {'is' if len(solution.ties) == 1 else 'are'} as good"
    others = {name: v for name, v in solution.options.items() if name != solution.decision}
    if not others:
        return ""
    rival = min(others, key=lambda name: solution.problem.sign * others[name])
    node = solution.policy[0].node if solution.policy else None
    name = _choice(solution, node, rival).removeprefix("choose ").removeprefix("run ")
    return f", {number(abs(others[rival] - solution.value))} better than {name}"


# Of --rows, the tree takes this share: a deep tree is read less easily than a table.
_TREE_SHARE = 0.4
_PROFILE_ROWS = 12
# Posteriors are shown only where they fit beside the evidence.
_ROOM_FOR_BELIEFS = 56


def solution_blocks(solution: Solution, result: Result) -> Iterator[Block]:
    yield Verdict(recommendation(solution))
    yield from beliefs_now(solution)
    yield from map(Paragraph, solution.remarks)
    yield from outline(solution)
    if solution.options:
        yield from _options(solution, measure(solution.problem))
    yield from policy(solution)
    yield from risk_and_information(solution)


def beliefs_now(solution: Solution) -> Iterator[Block]:
    if solution.request.given and solution.policy and (beliefs := solution.policy[0].posterior):
        likeliest = sorted(beliefs.items(), key=lambda belief: -belief[1])
        chances = listing([f"{state} {probability(p)}" for state, p in likeliest], most=6)
        yield Paragraph(f"The probabilities are now {chances}.")


def outline(solution: Solution) -> Iterator[Block]:
    if solution.outline is not None and solution.outline.children:
        rows, worth = solution.request.rows, measure(solution.problem)
        yield Heading(f"Folded-back tree (* best choice; {worth} of the whole path)")
        yield Outline(solution.outline, rows and max(10, int(rows * _TREE_SHARE)))


def policy(solution: Solution, heading: str = "Policy") -> Iterator[Block]:
    first_only = len(solution.policy) == 1 and solution.policy_complete and solution.decision
    as_boundary = any(part.shows_policy for part in solution.parts)
    if solution.policy and not first_only and not as_boundary:
        yield Heading(heading)
        yield from _policy(solution, measure(solution.problem))


def risk_and_information(solution: Solution) -> Iterator[Block]:
    yield from _risk(solution)
    if solution.evpi_of:
        yield Heading("What it is worth to know a chance node before deciding")
        known = {name: worth for name, worth in solution.evpi_of.items() if worth is not None}
        if known:
            yield Table(["chance node", "value of perfect information"], list(known.items()))
        if unknown := [name for name in solution.evpi_of if name not in known]:
            yield Paragraph(
                f"No value is given for {listing(unknown)}, "
                "whose probabilities depend on what came before."
            )


def _options(solution: Solution, worth: str) -> Iterator[Block]:
    sign = solution.problem.sign
    best = [solution.decision, *solution.ties]
    ranked = sorted(solution.options.items(), key=lambda o: (o[0] not in best, sign * o[1]))
    shown = ranked[: max(solution.request.rows or len(ranked), 10)]
    yield Heading("Options")
    yield Table(
        ["option", worth, "worse by"],
        [(name, v, "" if name in best else sign * (v - solution.value)) for name, v in shown],
        range(len(best)),
    )
    if len(shown) < len(ranked):
        yield Paragraph(f"The best {len(shown):,} of {len(ranked):,} options; --rows shows more.")


def _policy(solution: Solution, worth: str) -> Iterator[Block]:
    named = any(step.node for step in solution.policy)
    states = list(solution.policy[0].posterior or ())
    known = [condition(step, step.given) or "at the start" for step in solution.policy]
    if max(map(len, known)) + sum(len(state) + 6 for state in states) > _ROOM_FOR_BELIEFS:
        states = []
    yield Table(
        ["when", *["decision"] * named, "choose", "chance", worth, *[f"P({s})" for s in states]],
        [
            [
                when,
                *[step.node or ""] * named,
                step.choose,
                step.probability,
                step.value,
                *[(step.posterior or {})[state] for state in states],
            ]
            for when, step in zip(known, solution.policy, strict=True)
        ],
    )
    if not solution.policy_complete:
        yield Paragraph(
            f"The policy is cut at {len(solution.policy):,} rows. --given answers for any point "
            "in it, --rows shows more, and --format csv gives all."
        )


def _risk(solution: Solution) -> Iterator[Block]:
    spread = solution.spread
    if len(solution.profile) < 2:
        return
    yield Heading("Risk profile")
    if len(solution.profile) <= _PROFILE_ROWS:
        rows = [(mass["value"], mass["probability"]) for mass in solution.profile]
        yield Table(["total", "probability"], rows)
    else:
        quantiles = spread.quantiles
        yield Table(
            ["quantile", *[percent(float(q)) for q in quantiles]], [["total", *quantiles.values()]]
        )
    sd = "infinite" if spread.sd is None else number(spread.sd)
    text = (
        f"Mean {number(spread.mean)}, standard deviation {sd}. "
        f"The worst {percent(spread.tail)} averages {number(spread.cvar)} (CVaR)."
    )
    if solution.expected_utility is not None:
        text += (
            f" Expected utility {number(solution.expected_utility)}; "
            f"risk premium {number(solution.risk_premium)}."
        )
    yield Paragraph(text)


def solution_sheets(solution: Solution, result: Result) -> dict[str, Sheet]:
    states = list(solution.policy[0].posterior or ()) if solution.policy else []
    best = [solution.decision, *solution.ties]

    def steps() -> Iterator[list[Cell]]:
        for step in solution.policy:
            when = evidence(step.given, step.ranges)
            beliefs = (step.posterior or {}).values()
            yield [step.node, when, step.choose, step.probability, step.value, *beliefs]

    header = ["node", "given", "choose", "probability", "value"]
    found = {
        "policy": sheet_of([*header, *[f"posterior.{state}" for state in states]], steps()),
        "options": sheet_of(
            ["option", "value", "best"],
            ((name, value, name in best) for name, value in solution.options.items()),
        ),
        "profile": sheet_of(
            ["value", "probability"], ((m["value"], m["probability"]) for m in solution.profile)
        ),
    }
    if solution.evpi_of:
        found["information"] = sheet_of(["node", "evpi"], solution.evpi_of.items())
    return found if solution.policy else {"profile": found["profile"]} | found


_BRANCHES, _DEPTH = 40, 4
_FONT = 8
_LETTERS_AN_INCH = 13
_LINE = 0.135
_MARKERS = {"decision": ("s", BLUE), "chance": ("o", ORANGE), "end": ("<", GREY)}
_MOST_BARS = 40


def solution_charts(solution: Solution, result: Result) -> list[Chart]:
    found = []
    if solution.outline is not None and solution.outline.children:
        tree = _Tree(pruned(solution.outline, _BRANCHES, _DEPTH))
        title = f"Folded-back tree: {measure(solution.problem)} of the whole path"
        # The report has a tree that folds, so it needs no picture of one.
        found.append(Chart("tree", title, tree.draw, tree.rows * tree.row + 0.7, in_report=False))
    title = "Risk profile of the best policy"
    risky = len(solution.profile) > 1
    return [*found, Chart("profile", title, partial(_profile, solution), 3.2, in_report=risky)]


def _depth(branch: Branch) -> int:
    return 1 + max(map(_depth, branch.children), default=0)


def _rows(branch: Branch) -> int:
    return sum(map(_rows, branch.children)) + bool(branch.more) if branch.children else 1


class _Tree:
    """Each level has a column and each leaf a row, and text is wrapped to stay in its cell."""

    def __init__(self, root: Branch) -> None:
        self.root = root
        self.columns = _depth(root)
        self.letters = int((WIDTH / self.columns - 0.25) * _LETTERS_AN_INCH)
        self.rows = _rows(root)
        self.above, self.below = self._lines(root)
        self.row = (self.above + self.below) * _LINE + 0.14

    def _texts(self, branch: Branch) -> tuple[str, str]:
        """What stands above a branch's line, and below it."""
        above = label(branch.label, self.letters, 3)
        chance = "" if branch.probability is None else f"p {probability(branch.probability)}  "
        figures = chance + number(branch.value)
        below = [figures] if len(figures) <= self.letters else [chance, number(branch.value)]
        if branch.name:
            below.append(label(f"→ {branch.name}", self.letters, 2))
        return above, "\n".join(below)

    def _lines(self, branch: Branch) -> tuple[int, int]:
        above, below = (text.count("\n") + 1 for text in self._texts(branch))
        for inner in map(self._lines, branch.children):
            above, below = max(above, inner[0]), max(below, inner[1])
        return above, below

    def draw(self, axes: "Axes") -> None:
        axes.set_axis_off()
        axes.set(xlim=(0, self.columns + 0.15), ylim=(self.rows, 0))
        self._branch(axes, self.root, 0, 0, True)

    def _branch(self, axes: "Axes", branch: Branch, column: int, top: int, taken: bool) -> float:
        """Draws a branch in the rows from `top` on, and gives the height of its line."""
        heights = []
        start = top
        for child in branch.children:
            follows = taken and (child.chosen or branch.kind != "decision")
            heights.append((self._branch(axes, child, column + 1, start, follows), follows))
            start += _rows(child)
        level = top + self.above / (self.above + self.below)
        y = (heights[0][0] + heights[-1][0]) / 2 if heights else level
        for height, follows in sorted(heights, key=lambda pair: pair[1]):
            _stroke(axes, [column + 1, column + 1], [y, height], follows)
        _stroke(axes, [column, column + 1], [y, y], taken)
        marker, colour = _MARKERS[branch.kind]
        closed = branch.kind != "end" and not branch.children
        face = "white" if closed else colour
        axes.plot(column + 1, y, marker, color=colour, mfc=face, ms=7, zorder=3)
        above, below = self._texts(branch)
        weight = "bold" if branch.chosen else "normal"
        _write(axes, above, column, y, 2, va="bottom", weight=weight)
        _write(axes, below, column, y, -3, va="top", color=INK if taken else "#666666")
        if branch.more and branch.children:
            _write(axes, f"and {branch.more:,} more", column + 1, start + 0.5, 0, style="italic")
        return y


def _stroke(axes: "Axes", x: list[float], y: list[float], taken: bool) -> None:
    axes.plot(x, y, color=GREEN if taken else GREY, linewidth=2.2 if taken else 0.8)


def _write(axes: "Axes", text: str, x: float, y: float, lift: int, **style: object) -> None:
    axes.annotate(text, (x, y), (7, lift), textcoords="offset points", size=_FONT, **style)  # type: ignore[arg-type]


def _profile(solution: Solution, axes: "Axes") -> None:
    values = np.array([mass["value"] for mass in solution.profile])
    chances = np.array([mass["probability"] for mass in solution.profile])
    if len(values) <= _MOST_BARS:
        axes.vlines(values, 0, chances, color=BLUE, linewidth=6 if len(values) < 10 else 2)
        axes.set_ylabel("Probability")
    else:
        below = np.cumsum(chances)
        axes.step(values, below, where="post", color=BLUE)
        axes.set_ylabel("Probability of this or less")
        # A long thin tail would squeeze the bulk against one edge.
        low, high = values[np.searchsorted(below, [0.001, 0.999]).clip(max=len(values) - 1)]
        low, high = min(low, solution.spread.mean), max(high, solution.spread.mean)
        if low < high:
            axes.set_xlim(low - 0.03 * (high - low), high + 0.03 * (high - low))
    axes.set_ylim(bottom=0)
    axes.locator_params("x", nbins=6)
    problem, spread = solution.problem, solution.spread
    total = "total loss" if problem.sign > 0 else "total payoff"
    axes.set_xlabel(label(capital(total) + (f", {problem.unit}" if problem.unit else ""), 70, 1))
    marks = [
        (axes.axvline(spread.mean, color=INK, ls="--", lw=1), f"mean {number(spread.mean)}"),
        (
            axes.axvline(spread.cvar, color=RED, ls=":", lw=1.5),
            f"mean of the worst {percent(spread.tail)}: {number(spread.cvar)}",
        ),
    ]
    legend(axes, marks)


SOLUTION_PAGE = Page(
    Solution, blocks=solution_blocks, sheets=solution_sheets, charts=solution_charts
)


def frontier_blocks(part: Frontier, result: Result) -> Iterator[Block]:
    strategies = part.frontier
    yield Heading("Cost-effectiveness")
    best = max(strategies, key=lambda one: one.net_benefit, default=None)
    yield Table(
        ["strategy", "cost", "effect", "ICER", "net benefit", "status"],
        [[s.strategy, s.cost, s.effect, s.icer, s.net_benefit, s.status] for s in strategies],
        [at for at, one in enumerate(strategies) if one is best],
    )
    if len(strategies) == 1 and part.frontier_complete:
        return
    statuses = {one.status for one in strategies}
    sentences = [
        "The ICER is the cost of each unit of effect gained over the next cheaper strategy on the "
        f"frontier; a unit is worth {amount(part.willingness_to_pay, result.problem)}."
    ]
    if "dominated" in statuses:
        sentences.append("Dominated: another strategy gives as much or more, for no more.")
    if "extended" in statuses:
        sentences.append("Extended: a mix of two others gives as much, for less.")
    if not part.frontier_complete:
        sentences.append("Not every strategy is listed; those on the frontier are kept first.")
    yield Paragraph(" ".join(sentences))


def frontier_sheets(part: Frontier, result: Result) -> dict[str, Sheet]:
    rows = ([*astuple(one)[:-1], " and ".join(one.dominated_by)] for one in part.frontier)
    return {"frontier": sheet_of([field.name for field in fields(Strategy)], rows)}


_MARKS = {"frontier": ("o", BLUE), "extended": ("^", ORANGE), "dominated": ("X", GREY)}
_MOST_NAMED = 10


def frontier_charts(part: Frontier, result: Result) -> list[Chart]:
    draw = partial(_draw, part, result.problem.unit)
    return [Chart("frontier", "Cost and effect of each strategy", draw, 4.8)] * bool(part.frontier)


def _draw(part: Frontier, unit: str | None, axes: "Axes") -> None:
    """Strategies are named in the legend, where long names cannot run into each other."""
    strategies = part.frontier
    entries: list[tuple[object, str]] = []
    for status, (marker, colour) in _MARKS.items():
        if points := [(one.effect, one.cost) for one in strategies if one.status == status]:
            joined = "-" if status == "frontier" else "none"
            x, y = zip(*points, strict=True)
            entries.append((axes.plot(x, y, marker=marker, color=colour, ls=joined)[0], status))
    axes.margins(0.1)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    best = max(strategies, key=lambda one: one.net_benefit)
    worth = part.willingness_to_pay
    line = axes.axline((best.effect, best.cost), slope=worth, color=GREEN, ls="--", lw=1)
    entries.append((line, f"willingness to pay, {number(worth)}"))
    ranked = sorted(strategies, key=lambda one: (one.status != "frontier", -one.net_benefit))
    for at, one in enumerate(sorted(ranked[:_MOST_NAMED], key=lambda one: one.cost), 1):
        offset = (4, -11) if one.status == "frontier" else (-9, 5)
        axes.annotate(str(at), (one.effect, one.cost), offset, textcoords="offset points")
        key = axes.plot([], [], ls="none")[0]
        entries.append((key, label(f"{at}: {one.strategy}", 22, 2)))
    legend(axes, entries)
    axes.set_xlabel("effect")
    axes.set_ylabel(label(f"cost ({unit})" if unit else "cost", 50))


FRONTIER_PAGE = Page(
    Frontier, blocks=frontier_blocks, sheets=frontier_sheets, charts=frontier_charts
)


def accuracy_blocks(part: Accuracy, result: Result) -> Iterator[Block]:
    points, error = part.discretisation["points"], part.discretisation["error"]
    if error is None:
        return
    joint = "joint " if part.mesh.joint else ""
    text = (
        f"Distributions are taken at {points:,} {joint}points, "
        f"which leaves an error of up to about {number(error, 2)} in the value."
    )
    if part.unmet:
        text += (
            " It has not settled, and the error may be larger: a condition in "
            f"{listing(map(repr, part.unmet), most=3)} "
            "was the same at every point. That is harmless only if it cannot be otherwise."
        )
    elif not part.discretisation["settled"]:
        text += " That is over 0.2% of the amounts, so it has not settled."
    yield Paragraph(text)


ACCURACY_PAGE = Page(Accuracy, blocks=accuracy_blocks)

PAGES = (SOLUTION_PAGE, FRONTIER_PAGE, ACCURACY_PAGE)
