"""The risk set, or the admissible rules, of a table.

Pictures of a table's rules: the risk set, and the Bayes risk against the prior.

The minimax mixture of a table's rules.

The minimax mixture, in the pictures of the risk set.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import count_text, listing
from bayesdec_cli.kinds.table.minimax import Minimax, minimax_mixture
from bayesdec_cli.kinds.table.rule_list import Listed, RiskSet, RuleList
from bayesdec_cli.kinds.table.rule_space import RuleSpace, WeightedRule, bayes_boundary, convex_hull
from bayesdec_cli.kinds.table.rule_words import Phraser
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.show.chart import (
    BLUE,
    COLOURS,
    DASHES,
    FAINT,
    GREY,
    INK,
    ORANGE,
    RED,
    Chart,
    label,
    legend,
)
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Lines,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.text import long_table
from bayesdec_cli.show.words import amount, capital, measure, percent, probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Beyond this, a rule gets one line, with a column for each outcome.
_SHORT = 1_000


def rule_list_blocks(part: RuleList, result: RuleList) -> Iterator[Block]:
    listed, problem = part.rules, part.problem
    phraser = Phraser(listed.space.table)
    yield Verdict(_verdict(part, phraser))
    if len(listed):
        yield Heading(f"{capital(measure(problem))} in each state, costs included")
        if len(listed) <= _SHORT:
            yield from _short([listed], phraser, isinstance(part, RiskSet), numbered=True)
        else:
            yield _long(listed, isinstance(part, RiskSet))
    if isinstance(part, RiskSet) and part.own:
        yield Heading("Your rules")
        yield from _short(part.own, phraser, True, numbered=False)
    if phraser.cut:
        yield Paragraph("Long rules are cut at …; --format json has them whole.")
    if len(listed) > _SHORT and isinstance(part, RiskSet):
        yield Paragraph("--table dominated_by, or --format json, says what dominates each rule.")
    yield Paragraph(
        "A rule is admissible when no mixture of rules is as good in every state and better in "
        "one. It is then the best rule for some prior."
    )


def _verdict(part: RuleList, phraser: Phraser) -> str:
    listed, space = part.rules, part.rules.space
    total = space.count
    if total is not None:
        rules = f"{count_text(total)} rule{'s' * (total != 1)}"
    else:
        rules = f"about 1e{space.digits:.0f} rules" if space.digits < 1e15 else "countless rules"
    admissible = part.admissible_count if isinstance(part, RiskSet) else part.count
    if admissible is not None:
        text = f"{admissible:,} of {rules} {'is' if admissible == 1 else 'are'} admissible."
    else:
        text = f"There are {rules}."
    if admissible is None and not isinstance(part, RiskSet):
        return f"{text} Here is a sample of {len(listed):,} admissible ones."
    if not part.complete:
        return f"{text} The list stops after the first {len(listed):,}."
    if space.prior is not None:
        best = _best(listed)
        value = float(space.mean_amounts(listed.risks[best], space.prior))
        text += (
            f" For your prior the best is rule {best + 1:,}, "
            f"{phraser.one(WeightedRule(1.0, listed.rules, best))}. "
            f"{capital(measure(part.problem))} {amount(value, part.problem)}."
        )
    return text


def _best(listed: Listed) -> int:
    """The first admissible rule that is Bayes for the problem's prior."""
    admissible = np.flatnonzero(listed.prior_rows >= 0)
    risks = listed.risks[admissible] @ listed.space.prior
    return int(admissible[(risks <= risks.min() + TIE * abs(risks.min())).argmax()])


def _short(
    lists: Sequence[Listed], phraser: Phraser, judged: bool, numbered: bool
) -> Iterator[Block]:
    space = lists[0].space
    states, prior = space.table.states.all, space.prior
    rows: list[list[Cell]] = []
    witnesses: list[list[Cell]] = []
    for listed in lists:
        which = np.arange(len(listed))
        numbers = space.amounts(listed.risks)
        if prior is not None:
            numbers = np.column_stack([numbers, space.mean_amounts(listed.risks, prior)])
        for at, phrase in enumerate(phraser(listed.rules, which)):
            name, prior_row = listed.names.get(at), listed.prior_rows[at]
            key: Cell = at + 1 if numbered else name
            rows.append([key, f"{name} = {phrase}" if name and numbered else phrase])
            rows[-1] += numbers[at].tolist()
            if judged:
                by, mixtures = listed.dominators
                rows[-1].append("nothing" if prior_row >= 0 else phraser.mixture(mixtures[by[at]]))
            if prior_row >= 0 and listed.ranges is not None:
                witnesses.append([key, *map(probability, listed.ranges[prior_row])])
            elif prior_row >= 0:
                witnesses.append([key, *listed.priors[prior_row].tolist()])
    header = ["", "rule", *states, *["your prior"] * (prior is not None)]
    yield Table(header + ["dominated by"] * judged, rows)
    if witnesses and numbered and lists[0].ranges is not None:
        yield Heading(f"Where each admissible rule is best, by the probability of {states[0]}")
        witnesses.sort(key=lambda row: [float(str(end)) for end in row[1:]])
        yield Table(["rule", "from", "to"], witnesses)
    elif witnesses and numbered:
        yield Heading("A prior for which each admissible rule is best")
        yield Table(["rule", *states], witnesses)


class _Columns:
    """The list as columns: first choice, what follows each outcome, risks, and a prior for it."""

    def __init__(self, listed: Listed) -> None:
        self._listed, table = listed, listed.space.table
        experiments = table.experiments
        self._firsts = ["", *table.actions, *[experiment.name for experiment in experiments]]
        phraser, runs = Phraser(table, None), listed.rules.runs
        # Each list of rules that follows some outcome is phrased once.
        self._phrases, offsets = [""], {}
        for child in dict.fromkeys(child for run in runs for child in run.children):
            offsets[child] = len(self._phrases)
            self._phrases += phraser.whole(child).tolist()
        self._offsets = [np.array([offsets[child] for child in run.children]) for run in runs]
        # A sample of rules may have several runs of one experiment, which share their columns.
        columns: dict[tuple[int, int], int] = {}
        self._columns = [
            [columns.setdefault((run.experiment, at), len(columns)) for at in run.outcomes]
            for run in runs
        ]
        self.outcomes = [(experiments[e].name, experiments[e].outcomes[at]) for e, at in columns]

    def choices(self, which: Array) -> list[Labels]:
        """The action, the experiment, and then the outcomes."""
        rules, actions = self._listed.rules, len(self._listed.space.acts)
        action, experiment = np.zeros((2, len(which)), dtype=int)
        acts = which < len(rules.actions)
        action[acts] = 1 + rules.actions[which[acts]]
        codes = np.zeros((len(self.outcomes), len(which)), dtype=int)
        for at, (run, mine, picks) in enumerate(rules.by_run(which)):
            experiment[mine] = 1 + actions + run.experiment
            if len(picks):
                # The rules of a run are next to each other.
                first = mine.argmax()
                codes[self._columns[at], first : first + len(picks)] = (picks + self._offsets[at]).T
        after = [_used(column, self._phrases) for column in codes]
        return [Labels(action, self._firsts), Labels(experiment, self._firsts), *after]

    def numbers(self, which: Array) -> tuple[Array, Array, Array]:
        """Risks, Bayes risks and priors; NaN where there is none."""
        listed, space = self._listed, self._listed.space
        risks, prior_row = listed.risks[which], listed.prior_rows[which]
        means = np.full(len(which), np.nan)
        if space.prior is not None:
            means = space.mean_amounts(risks, space.prior)
        priors = np.where(prior_row[:, None] >= 0, listed.priors[prior_row], np.nan)
        return space.amounts(risks), means, priors

    def names(self, which: Array) -> Labels:
        codes = np.zeros(len(which), dtype=int)
        for code, at in enumerate(self._listed.names, 1):
            codes[which == at] = code
        return Labels(codes, ["", *self._listed.names.values()])


def _used(codes: Array, names: list[str]) -> Labels:
    if len(names) < 100:
        return Labels(codes, names)
    used, codes = np.unique(codes, return_inverse=True)
    return Labels(codes, [names[at] for at in used])


def _long(listed: Listed, judged: bool) -> Lines:
    space, columns = listed.space, _Columns(listed)
    states, means = space.table.states.all, space.prior is not None
    several = len({experiment for experiment, _ in columns.outcomes}) > 1

    def chunk(which: Array) -> list[Array | Labels]:
        risks, mean, priors = columns.numbers(which)
        action, experiment, *after = columns.choices(which)
        status = Labels((listed.prior_rows[which] >= 0).astype(int), ["no", "yes"])
        first = Labels(action.codes + experiment.codes, action.names)
        return [
            which + 1,
            *risks.T,
            *[mean] * means,
            *([status] if judged else priors.T),
            first,
            *after,
        ]

    header = ["", *states, *["your prior"] * means]
    header += ["admissible"] if judged else [f"P({state})" for state in states]
    header += ["first", *[f"{e}={o}" if several else o for e, o in columns.outcomes]]
    ends = space.amounts(np.array([listed.risks.min(axis=0), listed.risks.max(axis=0)]))
    largest = np.abs(ends).max(axis=0).tolist()
    largest = [len(listed), *largest, *[max(largest)] * means]
    largest += [1.0] * (len(header) - len(largest))
    return Lines(long_table(header, map(chunk, listed.spans()), largest))


def rule_list_sheets(part: RuleList, result: RuleList) -> dict[str, Sheet]:
    listed = part.rules
    states, columns = listed.space.table.states.all, _Columns(listed)

    def rules() -> Iterator[list[Column]]:
        for which in listed.spans():
            risks, means, priors = columns.numbers(which)
            names = [columns.names(which)] if listed.names else []
            admissible = listed.prior_rows[which] >= 0
            yield [which + 1, *names, *columns.choices(which), risks, means, admissible, priors]

    header = ["rule", *["name"] * bool(listed.names), "action", "experiment"]
    header += [f"{experiment}={outcome}" for experiment, outcome in columns.outcomes]
    header += [*[f"risk.{state}" for state in states], "bayes_risk", "admissible"]
    found = {"rules": Sheet(header + [f"prior.{state}" for state in states], rules())}
    if isinstance(part, RiskSet):
        found["dominated_by"] = Sheet(["rule", "weight", "by", "by_rule"], _dominated(listed))
    return found


def _dominated(listed: Listed) -> Iterator[list[Column]]:
    """A row for each rule of each dominating mixture."""
    by, mixtures = listed.dominators
    phraser = Phraser(listed.space.table, None)
    shares = [share for mixture in mixtures for share in mixture]
    sizes = np.array([len(mixture) for mixture in mixtures], dtype=int)
    weights = np.array([share.weight for share in shares])
    numbers, phrases = [str(share.number or "") for share in shares], [*map(phraser.one, shares)]
    for span in listed.spans():
        which = span[listed.prior_rows[span] < 0]
        counts = sizes[by[which]]
        rows = np.repeat(np.cumsum(sizes)[by[which]] - np.cumsum(counts), counts)
        rows += np.arange(len(rows))
        yield [
            np.repeat(which + 1, counts),
            weights[rows],
            _used(rows, numbers),
            _used(rows, phrases),
        ]


_MOST_POINTS = 3000
_MOST_LINES = 150
_MOST_NUMBERED = 16
_MOST_STATES = 6


def rule_list_charts(part: RuleList, result: RuleList) -> list[Chart]:
    listed = part.rules
    picture = Picture(listed.space, listed.risks, listed.prior_rows >= 0, "admissible rule")
    if isinstance(part, RiskSet):
        picture.named = [(own.names[0], own.risks[0]) for own in part.own]
    return picture.charts()


class Picture:
    """`risks` [rule, state] are drawn, those that are `good` as a `role`."""

    def __init__(self, space: RuleSpace, risks: Array, good: Array, role: str) -> None:
        self.space, self.risks, self.good, self.role = space, risks, good, role
        self.named: list[tuple[str, Array]] = []
        self.minimax_name = "minimax"
        self._states = space.table.states.all

    @cached_property
    def minimax(self) -> tuple[Array, Array | None]:
        """The minimax risk, and the prior that is least favourable for risk."""
        play = minimax_mixture(self.space)
        return play.risk, play.prior

    def charts(self) -> list[Chart]:
        what = capital(measure(self.space.table))
        if self.space.states == 2:
            found = [Chart("risk-set", "The risk set: each rule in both states", self._plane, 4.8)]
        else:
            found = [Chart("risk-set", f"{what} of each rule, state by state", self._profiles, 4.4)]
        if self.space.states > 1:
            found.append(Chart("bayes-risk", f"{what} of the best rule, by prior", self._curves))
        return found

    def _flat(self, risks: Array) -> Array:
        """Coordinates in which a mixture lies on a straight line."""
        amounts = self.space.amounts(risks)
        return amounts if self.space.table.utility is None else self.space.utilities(amounts)

    def _some(self, good: bool, most: int) -> Array:
        which = np.flatnonzero(self.good == good)
        if len(which) <= most:
            return which
        return np.sort(np.random.default_rng(0).choice(which, most, replace=False))

    def _entry(self, good: bool, most: int) -> str:
        name, count = self.role if good else "dominated rule", int((self.good == good).sum())
        return name if count <= most else f"{name} ({most:,} of {count:,})"

    def _plane(self, axes: "Axes") -> None:
        space, entries = self.space, list[tuple[object, str]]()
        arcs = [self._flat(arc) for arc in convex_hull(space)]
        corners = np.concatenate(arcs)
        entries.append((axes.fill(*corners.T, color=FAINT, alpha=0.6)[0], "all mixtures"))
        entries.append((axes.plot(*arcs[0].T, color=BLUE)[0], "admissible mixtures"))
        size = 6 if len(self.risks) <= 100 else 2.5
        for good, colour, marker in ((False, GREY, "x"), (True, BLUE, "o")):
            if len(which := self._some(good, _MOST_POINTS)):
                points = self._flat(self.risks[which]).T
                line = axes.plot(*points, marker, color=colour, markersize=size)[0]
                entries.append((line, self._entry(good, _MOST_POINTS)))
        if space.prior is not None:
            point = self._flat(space.least_risk(space.prior))
            along = space.prior[::-1] * [1, -1] * (np.ptp(corners) or 1.0)
            line = axes.axline(
                tuple(point), tuple(point + along), color=ORANGE, linestyle="--", linewidth=1.3
            )
            # The second point that fixes the line is not part of the picture.
            axes.dataLim.update_from_data_xy(corners, ignore=True)
            entries.append((line, "Bayes line for your prior"))
        style = {"marker": "*", "markersize": 13, "linestyle": "", "color": RED}
        entries.append((axes.plot(*self._flat(self.minimax[0]), **style)[0], self.minimax_name))  # type: ignore[arg-type]
        for (name, risk), marker in zip(self.named, "sD^vPh", strict=False):
            line = axes.plot(*self._flat(risk), marker, color=INK, fillstyle="none", markersize=11)[
                0
            ]
            entries.append((line, name))
        if 0 < len(self.risks) <= _MOST_NUMBERED:
            # Admissible rules are numbered on the outside of their boundary.
            outward = 1 if space.table.utility else -space.table.sign
            for good, side in ((True, outward), (False, -outward)):
                which = np.flatnonzero(self.good == good)
                _number(axes, self._flat(self.risks)[which], which, np.ptp(corners, axis=0), side)
        what = "expected utility" if space.table.utility else measure(space.table)
        axes.set_xlabel(label(f"{what} in state {self._states[0]}", 60, 2))
        axes.set_ylabel(label(f"{what} in state {self._states[1]}", 48, 2))
        axes.locator_params(axis="x", nbins=6)
        axes.margins(0.08)
        legend(axes, entries)

    def _profiles(self, axes: "Axes") -> None:
        space, entries = self.space, list[tuple[object, str]]()
        places = np.arange(space.states)
        dots = "o" if space.states <= 12 else ""
        for good, colour in ((False, GREY), (True, BLUE)):
            if len(which := self._some(good, _MOST_LINES)):
                alpha = (0.9 if len(which) <= 10 else 0.4) * (1 if good else 0.5)
                risks = space.amounts(self.risks[which]).T
                lines = axes.plot(places, risks, ".-", color=colour, linewidth=0.8, alpha=alpha)
                entries.append((lines[0], self._entry(good, _MOST_LINES)))
        marked = [(self.minimax_name, self.minimax[0], RED, "-")]
        if space.prior is not None:
            marked.insert(0, ("best for your prior", space.least_risk(space.prior), ORANGE, "--"))
        marked += [
            (*own, INK, dash) for own, dash in zip(self.named, [":", "-.", "--"], strict=False)
        ]
        for name, risk, colour, dashes in marked:
            line = axes.plot(
                places, space.amounts(risk), dots + dashes, color=colour, linewidth=2.2
            )
            entries.append((line[0], name))
        ticks = places[:: -(-space.states // 25)]
        upright = space.states > _MOST_STATES
        width, height = (18, 1) if upright else (56 // space.states, 3)
        names = [label(self._states[at], width, height) for at in ticks]
        axes.set_xticks(ticks, names, rotation=90 * upright)
        axes.set_ylabel(measure(space.table))
        legend(axes, entries)

    def _curves(self, axes: "Axes") -> None:
        """Each state's probability from 0 to 1, with the others in their proportions."""
        space, entries = self.space, list[tuple[object, str]]()
        two = space.states == 2
        base = np.full(space.states, 1 / space.states) if space.prior is None else space.prior
        states = np.sort(np.argsort(-base, kind="stable")[:_MOST_STATES])
        for index, state in enumerate([0] if two else states):
            sure = np.eye(space.states)[state]
            others = (base if base[state] < 1 else 1.0) * (1 - sure)
            others /= others.sum()
            shares = np.linspace(0, 1, 401)
            priors = others + shares[:, None] * (sure - others)
            risks = bayes_boundary(space, others, sure)
            if two:
                for risk in risks[:: -(-len(risks) // 12)]:
                    line = axes.plot(
                        shares, space.mean_amounts(risk, priors), color=GREY, linewidth=0.6
                    )
                entries.append((line[0], "one rule, whatever the prior"))
            best = space.mean_amounts(risks[(priors @ risks.T).argmin(axis=1)], priors)
            # Dashes keep two curves visible where symmetry lays one on the other.
            line = axes.plot(shares, best, DASHES[index % 4], color=COLOURS[index])
            entries.append((line[0], "the best rule" if two else self._states[state]))
        if space.prior is not None:
            value = space.mean_amounts(space.least_risk(base), base)
            at = base[:1] if two else base[states]
            line = axes.plot(at, np.full(len(at), value), "o", color=ORANGE if two else INK)
            entries.append((line[0], "your prior"))
        if two and (prior := self.minimax[1]) is not None:
            value = space.mean_amounts(space.least_risk(prior), prior)
            line = axes.plot(prior[0], value, "*", color=RED, markersize=13)
            entries.append((line[0], "least favourable prior"))
        rest = "equally likely" if space.prior is None else "in the proportions of your prior"
        name = self._states[0] if two else f"one state, with the others {rest}"
        axes.set_xlabel(label(f"probability of {name}", 60, 2))
        axes.set_ylabel(measure(space.table))
        legend(axes, entries)


def _number(axes: "Axes", points: Array, which: Array, extent: Array, side: int) -> None:
    """The rules' numbers; those too close together to read share a label."""
    groups: dict[int, list[str]] = {}
    for at, point in enumerate(points):
        near = (np.abs(points - point) <= extent * [0.06, 0.04]).all(axis=1)
        groups.setdefault(next((g for g in groups if near[g]), at), []).append(str(which[at] + 1))
    for at, numbers in groups.items():
        ha, va = ("left", "bottom") if side > 0 else ("right", "top")
        offset = (4 * side, 4 * side)
        axes.annotate(
            ", ".join(numbers), points[at], offset, textcoords="offset points", ha=ha, va=va
        )


RULE_LIST_PAGE = Page(
    RuleList, blocks=rule_list_blocks, sheets=rule_list_sheets, charts=rule_list_charts
)


_MOST_COLUMNS = 6
_LONGEST_VERDICT = 200


def minimax_blocks(part: Minimax, result: Minimax) -> Iterator[Block]:
    problem, phraser = part.problem, Phraser(part.space.table)
    phrases = [phraser.one(share) for share in part.shares]
    what = "regret" if part.criterion == "regret" else measure(problem)
    yield Verdict(f"{_advice(part, phrases)} Worst {what} {amount(part.value, problem)}.")
    yield from map(Paragraph, _cautions(part, phraser, what))
    states = list(part.risk) if len(part.risk) <= _MOST_COLUMNS else []
    yield Heading("The rule" if len(phrases) == 1 else "The mixture")
    yield Table(
        ["", "rule", "weight", *states],
        [
            [number, phrase, entry["weight"], *[entry["risk"][state] for state in states]]
            for number, (phrase, entry) in enumerate(zip(phrases, part.mixture, strict=True), 1)
        ],
    )
    if phraser.cut:
        yield Paragraph(
            "Long rules are cut at …; --format json has them whole."
            + (" 'solve' with the prior below prints one like them as a policy." * (not part.pure))
        )
    yield Heading("In each state")
    header = ["state", measure(problem), "regret", "least favourable prior"]
    yield Table(header, list(_states(part)))
    if part.bayes_risk is not None and part.space.prior is not None:
        space, prior = part.space, part.space.prior
        best = float(space.mean_amounts(space.least_risk(prior), prior))
        yield Paragraph(
            f"{capital(measure(problem))} for your prior: {amount(part.bayes_risk, problem)}, "
            f"where the best rule for it has {amount(best, problem)}."
        )


def _advice(part: Minimax, phrases: list[str]) -> str:
    if sum(map(len, phrases)) > _LONGEST_VERDICT:
        if len(phrases) == 1:
            return "Follow the rule below."
        return f"Draw lots among the {len(phrases)} rules below."
    if len(phrases) == 1:
        return f"Choose {phrases[0]}."
    lots = [
        f"{percent(s.weight)} for '{text}'" for s, text in zip(part.shares, phrases, strict=True)
    ]
    return f"Draw lots: {listing(lots)}."


def _cautions(part: Minimax, phraser: Phraser, what: str) -> Iterator[str]:
    if not part.proven and part.mixed_value is not None:
        gap = amount(abs(part.value - part.mixed_value), part.problem)
        yield f"The search stopped short of a proof; no single rule is better by more than {gap}."
    if part.tied:
        ties = listing([f"'{phraser.one(share)}'" for share in part.tied], most=4)
        yield f"As good at worst: {ties}."
    if part.mixed_value is not None:
        mixed = amount(part.mixed_value, part.problem)
        if mixed != amount(part.value, part.problem):
            yield f"Drawing lots among rules would make the worst {what} {mixed}."
    if not part.admissible:
        yield "This rule is not admissible: a mixture is as good in every state, and better in one."


def _states(part: Minimax) -> Iterator[list[Cell]]:
    for state, risk in part.risk.items():
        yield [state, risk, part.regret[state], part.least_favorable_prior[state]]


def minimax_sheets(part: Minimax, result: Minimax) -> dict[str, Sheet]:
    phraser = Phraser(part.space.table, None)
    rules = (
        [share.weight, phraser.one(share), *entry["risk"].values()]
        for share, entry in zip(part.shares, part.mixture, strict=True)
    )
    return {
        "mixture": sheet_of(["weight", "rule", *[f"risk.{state}" for state in part.risk]], rules),
        "states": sheet_of(["state", "risk", "regret", "least_favorable_prior"], _states(part)),
    }


def minimax_charts(part: Minimax, result: Minimax) -> list[Chart]:
    weights = np.array([share.weight for share in part.shares])
    role = "the rule" if len(weights) == 1 else "rule of the mixture"
    picture = Picture(part.space, part.risks, weights > 0, role)
    regret = part.criterion == "regret"
    prior = None if regret else np.array([*part.least_favorable_prior.values()])
    picture.minimax = weights @ part.risks, prior
    picture.minimax_name = "pure " * part.pure + "minimax" + " regret" * regret
    return picture.charts()


MINIMAX_PAGE = Page(Minimax, blocks=minimax_blocks, sheets=minimax_sheets, charts=minimax_charts)
