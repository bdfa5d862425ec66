"""A policy in one sentence: "Test; then if the result is good, launch", or "Fund projects 1 and 3".

The words all come from the file. A yes-or-no decision is told by its description or its name, where
that starts with a verb, and is otherwise said "yes" or "no" to. Such decisions that are taken
whatever happens are listed together. Any other choice is told by its option.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.rules import Rule
from bayesdec_cli.policy.solution import Step
from bayesdec_cli.show.words import evidence, number, outcome, span

# A longer plan is left to its table. So is one with more rows, which is not worth condensing.
_MOST_LETTERS, _MOST_ROWS = 200, 100
# A longer description explains a decision, and does not name it.
_MOST_WORDS = 8
_YES, _NO = {"yes", "true", "on", "1"}, {"no", "false", "off", "0"}
# Names that say only that something is decided.
_GENERIC = {"act", "action", "alternative", "answer", "choice", "choose", "decide", "decision"}
_GENERIC |= {"do", "go", "move", "option", "plan", "policy", "strategy"}
# Nothing in a file marks a verb, so these are the ones that decisions are usually named by.
_VERBS = re.compile(
    r"(re-?)?(abandon|accept|acquire|add|admit|adopt|advertise|appeal|apply|appraise|approve|audit"
    r"|bet|bid|borrow|build|buy|call|cancel|carry|check|clean|close|continue|cut|decline|defer"
    r"|delay|deploy|develop|discharge|drill|drop|enter|evacuate|examine|exercise|expand|explore"
    r"|extend|fix|fund|give|harvest|hedge|hire|hold|include|inspect|install|insure|invest"
    r"|irrigate|keep|launch|lease|leave|lend|license|listen|maintain|make|monitor|open|operate"
    r"|order|overhaul|pass|pay|pick|play|produce|protect|purchase|recall|refer|refuse|reject"
    r"|release|renew|rent|repair|replace|run|sample|scan|scrap|screen|select|sell|send|settle|ship"
    r"|sign|skip|spray|start|stop|sue|survey|switch|take|test|treat|upgrade|use|vaccinate|wait"
    r"|walk|work)( |$)",
    re.IGNORECASE,
)
_ASKING = re.compile(r"^(whether (or not )?to|(should|shall|do) (we|I)) ", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?) ?(\d+)")
_WHICH = re.compile(r"\bwhich (?:[\w-]+ ){0,3}?(\w+)s (?:to|should we|do we) (\w+)", re.IGNORECASE)


class _Deed(NamedTuple):
    """What yes means at a decision. The `verb` is empty where the file gives none."""

    verb: str
    thing: str


class Wording:
    """The choices of one problem, as things to do. `costs` are those of a table's experiments."""

    def __init__(self, problem: Problem, costs: Mapping[str, float] = {}) -> None:
        self._problem, self._costs = problem, costs
        self._nodes = problem.decision_nodes()

    def answer(self, node: str | None, option: str) -> bool | None:
        """Whether the option is the yes of a yes-or-no decision; None at any other."""
        options = self._nodes[node].options if node in self._nodes else ()
        said = {one.lower() for one in options} if len(options) == 2 else set()
        return option.lower() in _YES if said & _YES and said & _NO else None

    def choice(self, node: str | None, option: str, first: bool = False) -> str:
        """`drill`, `do not launch`, `order 5`, `choose painted for coating`."""
        if option in self._costs:
            cost = self._costs[option]
            return f"run {option}" + (f" (cost {number(cost)})" if cost and first else "")
        name = "" if not node or node.lower() in _GENERIC else _spaced(node)
        if node and (yes := self.answer(node, option)) is not None:
            return _told([self._deed(node)], yes)
        if name and PLAIN.fullmatch(option.removeprefix("up to ")):
            if _VERBS.fullmatch(name):
                return f"{name} {'nothing' if option == '0' else option}"
            return f"set {name} {'' if option.startswith('up to') else 'to '}{option}"
        # A tree's or a table's option stands alone, but a diagram's is a state of its node.
        if name and (self._problem.kind == "diagram" or option.lower() in _YES | _NO):
            return f"{option} ({name})" if _VERBS.match(option) else f"choose {option} for {name}"
        stands = _VERBS.match(option) and (not first or self._problem.kind == "diagram")
        return option if stands else f"choose {option}"

    def rival(self, node: str | None, option: str) -> str:
        """What follows "better than"."""
        if node and (self.answer(node, option) is not None or PLAIN.fullmatch(option)):
            return f"if you {self.choice(node, option)}"
        return option

    def _deed(self, node: str) -> _Deed:
        name = _spaced(node)
        described = _ASKING.sub("", self._nodes[node].description.strip()).rstrip("?.")
        for text in (described, _ASKING.sub("", name)):
            numbered = _NUMBERED.fullmatch(text)
            text = " ".join(numbered.groups()) if numbered and " " not in text else text
            if _VERBS.match(text) and len(text.split()) <= _MOST_WORDS:
                verb, _, thing = text.partition(" ")
                return _Deed(verb.lower(), thing)
        numbered, (verb, noun) = _NUMBERED.fullmatch(name), self._asked
        # Only a name that abbreviates the title's verb shows that yes means to do it.
        if numbered and numbered[1] and verb.startswith(numbered[1].lower()):
            return _Deed(verb, f"{noun} {numbered[2]}")
        return _Deed("", name)

    @cached_property
    def _asked(self) -> _Deed:
        """From a title such as "Which projects to fund"."""
        found = _WHICH.search(self._problem.title or "")
        return _Deed(found[2].lower(), found[1]) if found else _Deed("", "")

    def plan(self, steps: Sequence[Step], opens: bool) -> str | None:
        """A whole policy, or None if it is too long. If it `opens`, its first row is taken now."""
        if not steps or len(steps) > _MOST_ROWS or any(step.vague for step in steps):
            return None
        now, later = steps[:opens], steps[opens:]
        if self._problem.kind == "diagram" or any(isinstance(step, Rule) for step in later):
            nodes = dict.fromkeys(step.node for step in later)
            groups = [_requisite([s for s in later if s.node == node], steps) for node in nodes]
        else:
            groups = [_news(steps, opens)] if later else []
        stages = []
        for sure, run in groupby([*([_Case(s, {})] for s in now), *groups], self._sure_answer):
            if sure:
                stages.append(self._together([cases[0].step for cases in run]))
            else:
                stages += [
                    self._stage(cases, bool(now) and cases[0].step is now[0]) for cases in run
                ]
        text = "; then ".join(stages)
        return text if len(text) <= _MOST_LETTERS else None

    def _sure_answer(self, cases: Sequence["_Case"]) -> bool:
        step = cases[0].step
        once = not isinstance(step, Rule) and not any(c.seen or c.step.ranges for c in cases)
        return once and len(cases) == 1 and self.answer(step.node, step.choose) is not None

    def _together(self, steps: Sequence[Step]) -> str:
        """Yes-or-no decisions, with nothing seen between them."""
        deeds: dict[bool, list[_Deed]] = {True: [], False: []}
        for step in steps:
            deeds[bool(self.answer(step.node, step.choose))].append(self._deed(step.node or ""))
        yes, no = deeds[True], deeds[False]
        if not (yes and no):
            return _told(yes or no, bool(yes))
        if len({deed.verb for deed in (*yes, *no)}) == 1 and yes[0].verb:
            return _told(yes, True)
        rest = "say no to the rest" if len(no) > 3 else _told(no, False)
        return f"{_told(yes, True)}, but {rest}"

    def _stage(self, cases: Sequence["_Case"], first: bool) -> str:
        """`if present, drill; if absent, sell`."""
        by_choice: dict[str, list[_Case]] = {}
        for case in cases:
            step = case.step
            by_choice.setdefault(self.choice(step.node, step.choose, first), []).append(case)
        names = {name for case in cases for name in case.seen}
        single = len(names) == 1 and all(case.seen and not case.step.ranges for case in cases)
        # In a table, the words before have just named the experiment.
        subject = f"{'the result' if self._problem.kind == 'table' else min(names, default='')} is "
        repeats = isinstance(cases[0].step, Rule)
        otherwise = None
        if (repeats or self._problem.kind == "diagram") and not single and len(by_choice) > 1:
            # The rows of one decision cover all that can happen, so the longest may go unsaid.
            otherwise = max(reversed(by_choice), key=lambda choice: len(by_choice[choice]))
        clauses = []
        for choice, own in by_choice.items():
            if choice == otherwise:
                continue
            if not all(case.seen or case.step.ranges for case in own):
                clauses.append(f"always {choice}" if repeats else choice)
            elif single:
                either = _either([outcome(*case.seen.values()) for case in own])
                clauses.append(f"if {subject}{either}, {choice}")
                subject = ""
            else:
                each = (evidence(case.seen, case.step.ranges, " and ") for case in own)
                clauses.append(f"if {', or if '.join(dict.fromkeys(each))}, {choice}")
        text = "; ".join(clauses + [f"otherwise {otherwise}"] * bool(otherwise))
        return f"each time, {text}" if repeats and len(by_choice) > 1 else text


class _Case(NamedTuple):
    """A row, with as much of its `given` as needs saying."""

    step: Step
    seen: dict[str, str | dict[str, int]]


def later_steps(
    steps: Sequence[Step], opens: bool
) -> Iterator[tuple[Step, dict[str, str | dict[str, int]]]]:
    """Each step after any that `opens` the policy, with the outcomes that are news since that."""
    known = steps[0].given if steps and opens else {}
    decided = {step.node for step in steps}
    for step in steps[opens:]:
        yield step, {n: o for n, o in step.given.items() if known.get(n) != o and n not in decided}


def _news(steps: Sequence[Step], opens: bool) -> list[_Case]:
    return [_Case(*pair) for pair in later_steps(steps, opens)]


def _requisite(own: Sequence[Step], steps: Sequence[Step]) -> list[_Case]:
    """The rows of one decision, without what its choice does not turn on: decisions go first."""
    cases = [_Case(step, step.given) for step in own]
    if isinstance(own[0], Rule):
        return cases
    decided = {step.node for step in steps}
    for name in sorted(own[0].given, key=lambda name: name not in decided):
        fewer = [_Case(s, {n: o for n, o in seen.items() if n != name}) for s, seen in cases]
        if any(step.ranges for step in own):
            # Ranges that differ may yet overlap, so only what never varies can go.
            idle = len({repr(case.seen.get(name)) for case in cases}) == 1
        else:
            choices = {repr(case.seen): case for case in fewer}
            idle = all(choices[repr(c.seen)].step.choose == c.step.choose for c in fewer)
            fewer = list(choices.values())
        cases = fewer if idle else cases
    return cases


def _either(outcomes: Sequence[str]) -> str:
    """`wet or soaking`, or `0 to 4`."""
    outcomes = list(dict.fromkeys(outcomes))
    counts = [int(x) for x in outcomes if x.isdecimal() and x.isascii()]
    if len(counts) == len(outcomes) > 2 and counts == [*range(counts[0], counts[-1] + 1)]:
        return span(counts[0], counts[-1])
    return listing(outcomes, "or", len(outcomes))


def _told(deeds: Sequence[_Deed], yes: bool) -> str:
    """`fund projects 1 and 3`, `do not drill`, `say yes to umbrella`."""
    phrases = []
    for verb, group in groupby(deeds, lambda deed: deed.verb):
        things = _things([deed.thing for deed in group], "and" if yes or not verb else "or")
        lead = f"{'do not ' * (not yes)}{verb}" if verb else f"say {'yes' if yes else 'no'} to"
        phrases.append(f"{lead} {things}".strip())
    return listing(phrases, "and", len(phrases))


def _things(things: Sequence[str], word: str) -> str:
    """A noun that they all share is said once: `projects 1, 3 and 4`."""
    nouns, _, marks = zip(*(thing.rpartition(" ") for thing in things), strict=True)
    marked = all(mark.isdecimal() or len(mark) == 1 for mark in marks)
    if len(things) > 1 and marked and len({*nouns}) == 1 and nouns[0]:
        plural = nouns[0] if re.search(r"(s|x|ch|sh|[^aeiou]y)$", nouns[0]) else f"{nouns[0]}s"
        return f"{plural} {listing(marks, word, len(marks))}"
    return listing(things, word, len(things))


def _spaced(name: str) -> str:
    return name.replace("_", " ").rstrip("?")
