"""The risk set, or the admissible rules, of a table."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.rules.listing import Listed, RiskSet, RuleList
from bayesdec_cli.decide.rules.space import WeightedRule
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import count_text
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Lines,
    Paragraph,
    Sheet,
    Table,
    Verdict,
)
from bayesdec_cli.show.listing import long_table
from bayesdec_cli.show.rules import Phraser
from bayesdec_cli.show.words import amount, capital, measure, probability

# Beyond this, a rule gets one line, with a column for each outcome.
_SHORT = 1_000


def blocks(part: RuleList, result: RuleList) -> Iterator[Block]:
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


def sheets(part: RuleList, result: RuleList) -> dict[str, Sheet]:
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
