"""A policy in one sentence: "Test; then if the result is good, launch", or "Fund projects 1 and 3".

The words all come from the file. A yes-or-no decision is told by its description or its name, where
that starts with a verb, and is otherwise said "yes" or "no" to. Such decisions that are taken
whatever happens are listed together. Any other choice is told by its option. A policy that such a
sentence would blur gets none.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, takewhile
from math import isclose
from typing import NamedTuple

from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.rules import Rule
from bayesdec_cli.policy.solution import Step
from bayesdec_cli.show.words import evidence, number, outcome, span

# A longer plan is left to its table. So is one with more rows, which is not worth condensing.
_MOST_LETTERS, _MOST_ROWS = 200, 100
# A longer description explains a decision, and does not name it.
_MOST_WORDS = 8
_YES, _NO = {"yes", "true", "1"}, {"no", "false", "0"}
# Options that mean nothing without the name of their decision.
_BARE = _YES | _NO | {"on", "off"}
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


def first_option(result: Result, option: str | None) -> str:
    """An option of the first decision, with its name if it means nothing alone: `drill = yes`."""
    bare = option is not None and (option.lower() in _BARE or _is_amount(option))
    return f"{result.opening} = {option}" if bare and _name(result.opening) else f"{option}"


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
        if node is None or node not in self._nodes:
            return None
        said = {one.lower() for one in self._nodes[node].options}
        # Without a verb, 0 and 1 may be just numbers, such as two guesses.
        numbers = said == {"0", "1"} and not self._deed(node).verb
        if len(said) != 2 or numbers or not (said & _YES and said & _NO):
            return None
        return option.lower() in _YES

    def choice(self, node: str | None, option: str, first: bool = False) -> str:
        """`drill`, `do not launch`, `order 5`, `for coating, choose painted`."""
        return self._subject(node, option) + self._action(node, option, first)

    def _subject(self, node: str | None, option: str) -> str:
        """A tree's or a table's option stands alone, but a diagram's is a state of its node."""
        told = self.answer(node, option) is not None or _is_amount(option)
        if told or not (self._problem.kind == "diagram" or option.lower() in _BARE):
            return ""
        return f"for {name}, " if (name := _name(node)) else ""

    def _action(self, node: str | None, option: str, formal: bool) -> str:
        """If `formal`, an option is said to be chosen even where it seems to be a verb."""
        if option in self._costs:
            cost = self._costs[option]
            return f"run {option}" + (f" (cost {number(cost)})" if cost and formal else "")
        if node and (yes := self.answer(node, option)) is not None:
            return _told([self._deed(node)], yes)
        if (name := _name(node)) and _is_amount(option):
            if _VERBS.fullmatch(name):
                return f"{name} {option}"
            return f"set {name} {'' if option.startswith('up to') else 'to '}{option}"
        return option if _VERBS.match(option) and not formal else f"choose {option}"

    def rival(self, node: str | None, option: str) -> str:
        """What follows "better than"."""
        if self.answer(node, option) is not None or (_name(node) and _is_amount(option)):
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

    def plan(self, steps: Sequence[Step], opens: bool, settled: Collection[str] = ()) -> str | None:
        """A whole policy, or None if it is too long.

        If it `opens`, its first row is taken now. The outcomes of the `settled` names go unsaid.
        """
        if not steps or len(steps) > _MOST_ROWS or any(step.vague for step in steps):
            return None
        groups = self._groups(steps, opens, settled)
        if groups is None or not all(map(_told_apart, groups)):
            return None
        stages = []
        for sure, run in groupby(groups, self._sure):
            if sure:
                stages.append(self._together([cases[0].step for cases in run]))
            else:
                stages += [
                    self._stage(cases, opens and cases is groups[0], len(groups) > 1 + opens)
                    for cases in run
                ]
        text = "; then ".join(stages)
        return text if len(text) <= _MOST_LETTERS else None

    def _groups(
        self, steps: Sequence[Step], opens: bool, settled: Collection[str]
    ) -> "list[list[_Case]] | None":
        """The rows of each stage of the plan, if they fall into stages."""
        now, later = [[_Case(step, {})] for step in steps[:opens]], steps[opens:]
        nodes = dict.fromkeys(step.node for step in later)
        repeats, diagram = any(isinstance(s, Rule) for s in later), self._problem.kind == "diagram"
        if repeats and not diagram and len(nodes) > 1:
            # The decisions of a tree that recurs come in no fixed order.
            return None
        if repeats or diagram:
            return now + [_requisite([s for s in later if s.node == n], steps) for n in nodes]
        news = _news(steps, opens, settled)
        blind = list(takewhile(lambda case: not case.conditional, news))
        if not all(isclose(case.step.probability, 1) for case in blind):
            return None
        return now + [[case] for case in blind] + list(filter(None, [news[len(blind) :]]))

    def _sure(self, cases: Sequence["_Case"]) -> bool:
        """Whether it is a yes or a no that is said once, whatever happens."""
        step = cases[0].step
        once = len(cases) == 1 and not isinstance(step, Rule) and not cases[0].conditional
        return once and self.answer(step.node, step.choose) is not None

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

    def _stage(self, cases: Sequence["_Case"], first: bool, among_others: bool) -> str:
        """`if present, drill; if absent, sell`, or `treat if test is positive, otherwise pass`."""
        by_choice: dict[str, list[_Case]] = {}
        steps = [case.step for case in cases]
        subjects = {self._subject(step.node, step.choose) for step in steps}
        shared = subjects.pop() if len(subjects) == 1 else ""
        formal = first and self._problem.kind != "diagram"
        choices = [self.choice(s.node, s.choose, formal).removeprefix(shared) for s in steps]
        if not all(choice.startswith("choose ") for choice in choices):
            # Beside a verb, the other options read as verbs too.
            choices = [choice.removeprefix("choose ") for choice in choices]
        for case, choice in zip(cases, choices, strict=True):
            by_choice.setdefault(choice, []).append(case)
        names = {name for case in cases for name in case.seen}
        single = len(names) == 1 and all(case.seen and not case.step.ranges for case in cases)
        # In a table, the words before have just named the experiment.
        subject = "the result" if self._problem.kind == "table" else min(names, default="")

        def condition(own: Sequence[_Case], named: bool = True) -> str:
            if single:
                return f"{subject} is " * named + _either([outcome(*c.seen.values()) for c in own])
            each = [evidence(case.seen, case.step.ranges, " and ") for case in own]
            return ", or if ".join(dict.fromkeys(each)) if all(each) else ""

        def usual(choice: str) -> tuple[int, bool]:
            step = by_choice[choice][0].step
            return len(by_choice[choice]), self.answer(step.node, step.choose) is False

        repeats = isinstance(cases[0].step, Rule)
        # The rows of such a decision cover all that can happen, so the longest may go unsaid.
        covers = repeats or (self._problem.kind == "diagram" and (among_others or not single))
        if covers and len(by_choice) > 1:
            del by_choice[rest := max(reversed(by_choice), key=usual)]
            clauses = [f"{choice} if {condition(own)}" for choice, own in by_choice.items()]
            return "each time, " * repeats + shared + ", ".join([*clauses, f"otherwise {rest}"])
        return shared + "; ".join(
            f"if {when}, {choice}"
            if (when := condition(own, not at))
            else "always " * repeats + choice
            for at, (choice, own) in enumerate(by_choice.items())
        )


class _Case(NamedTuple):
    """A row, with as much of its `given` as needs saying."""

    step: Step
    seen: dict[str, str | dict[str, int]]

    @property
    def conditional(self) -> bool:
        return bool(self.seen or self.step.ranges)


def _told_apart(cases: Sequence[_Case]) -> bool:
    """Whether each row of a stage has a condition of its own, where there are several."""
    conditions = {repr((case.seen, case.step.ranges)) for case in cases if case.conditional}
    return len(cases) in (1, len(conditions))


def later_steps(
    steps: Sequence[Step], opens: bool
) -> Iterator[tuple[Step, dict[str, str | dict[str, int]]]]:
    """Each step after any that `opens` the policy, with the outcomes that are news since that."""
    known = steps[0].given if steps and opens else {}
    decided = {step.node for step in steps}
    for step in steps[opens:]:
        yield step, {n: o for n, o in step.given.items() if known.get(n) != o and n not in decided}


def _news(steps: Sequence[Step], opens: bool, settled: Collection[str]) -> list[_Case]:
    return [
        _Case(
            step,
            {n: o for n, o in seen.items() if n.lower() not in settled or not isinstance(o, str)},
        )
        for step, seen in later_steps(steps, opens)
    ]


def _requisite(own: Sequence[Step], steps: Sequence[Step]) -> list[_Case]:
    """The rows of one decision, without what its choice does not turn on: decisions go first."""
    cases = [_Case(step, step.given) for step in own]
    # Rows that name different nodes could overlap once a name is dropped.
    if isinstance(own[0], Rule) or len({frozenset(step.given) for step in own}) > 1:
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


def _is_amount(option: str) -> bool:
    return bool(PLAIN.fullmatch(option.removeprefix("up to ")))


def _name(node: str | None) -> str:
    """Empty where it says only that something is decided."""
    return "" if not node or node.lower() in _GENERIC else _spaced(node)


def _spaced(name: str) -> str:
    return name.replace("_", " ").rstrip("?")
