"""The page of `solve --explain` for a tree or a diagram."""

from collections.abc import Iterator
from functools import cached_property

from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.policy.working import Line, Operation, Operations
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Table, page_of, paragraph
from bayesdec_cli.show.words import (
    counted,
    measure,
    measured,
    number,
    probability,
    rounded,
)
from bayesdec_cli.show.working import best_of, bracketed, weighted_sum

_VERBS = {"chance": "Average out", "marginal": "Sum out", "decision": "Decide", "total": "Add up"}


class OperationsPage(Page[Operations, Solution]):
    shows = Operations

    @cached_property
    def _error(self) -> float:
        pages = (page_of(part, self.result, self.pages) for part in self.result.parts)
        return sum(page.error() or 0.0 for page in pages)

    def blocks(self) -> Iterator[Block]:
        yield from self._path_by_path() if self.problem.kind == "tree" else self._step_by_step()
        choice = self.result.decision
        worth = measured(self.result.value, self.problem, self._error)
        yield Paragraph(f"So {f'choose {choice}, with ' if choice else 'the answer is '}{worth}.")

    def _path_by_path(self) -> Iterator[Block]:
        yield Heading(f"Working: from the leaves back ({measure(self.problem)} of the whole path)")
        rows = [
            (line.when or "the start", operation.node or operation.kind, self._sum(operation, line))
            for operation in self.part.working
            for line in operation.lines
        ]
        yield Table(["after", "node", "working"], rows)
        if not all(line.values for operation in self.part.working for line in operation.lines):
            yield Paragraph(
                "Some branches are too many, or too deep, to list. --given starts there."
            )

    def _step_by_step(self) -> Iterator[Block]:
        yield Heading("Working: the nodes go one at a time, from the last to be known")
        yield Paragraph("Each step has only the amounts that depend on its node.")
        for at, operation in enumerate(self.part.working, 1):
            yield Heading(f"{at}. {_VERBS[operation.kind]} {operation.node or 'the amounts'}")
            yield from paragraph([operation.remark or ""])
            if rows := [(line.when, self._sum(operation, line)) for line in operation.lines]:
                yield Table(["when", "working"], rows).without_empty()
            if operation.more:
                more = "; --rows shows more" if rows else ", too many to show"
                yield Paragraph(
                    f"It has {counted(operation.more, 'more row' if rows else 'row')}{more}."
                )

    def _sum(self, operation: Operation, line: Line) -> str:
        if operation.kind == "marginal":
            terms = " + ".join(map(probability, line.values.values())) or "the sum"
            return f"{terms} = {probability(line.value)}"
        values = {name: rounded(value, self._error) for name, value in line.values.items()}
        value = rounded(line.value, self._error)
        if line.probabilities:
            pairs = zip(line.probabilities, map(bracketed, values.values()), strict=False)
            return weighted_sum(list(pairs), value, self.problem)
        if values and line.choose:
            return f"{best_of(values, value, self.problem)}: {line.choose}"
        return f"{number(value)}{f': {line.choose}' if line.choose else ''}"
