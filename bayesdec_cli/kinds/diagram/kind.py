"""The influence diagram as a kind of problem: its reader, its solver and its pages.

One with `periods` has a reader and a model of its own, under `repeated`. Any other gets
`ChainModel`, which extends `plain.DiagramModel`. Both are imported late, to start quickly.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from bayesdec_cli.formats.header import ReadContext
from bayesdec_cli.formats.yaml_nodes import YamlMapping
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.diagram.reader import PROBLEM, read
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.model.graphs import Drawing, Spell, Variable
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import Given, Model

if TYPE_CHECKING:
    from bayesdec_cli.policy.paths import Process


def _read(root: YamlMapping, context: ReadContext) -> Problem:
    if not any(key.text.lower() == "periods" for key in root.keys):
        return read(root, context)
    from bayesdec_cli.kinds.diagram.repeated import reader

    return reader.read(root, context)


def _model(problem: Problem, given: Given) -> Model[Any]:
    if isinstance(problem, Diagram):
        from bayesdec_cli.kinds.diagram.repeated.hidden_chain import ChainModel

        return ChainModel(problem, given)
    from bayesdec_cli.kinds.diagram.repeated.kind import RepeatedModel

    return RepeatedModel(cast(Any, problem), given)


def _pages() -> PageList:
    from bayesdec_cli.kinds.diagram import page
    from bayesdec_cli.kinds.diagram.repeated.page import PAGES

    return (*page.PAGES, *PAGES)


def _rule_pages() -> PageList:
    from bayesdec_cli.kinds.diagram.repeated.page import RULE_PAGES

    return RULE_PAGES


def _drawing(problem: Problem, spell: Spell) -> Drawing:
    from bayesdec_cli.kinds.diagram import export
    from bayesdec_cli.kinds.diagram.repeated.unrolled import drawing

    if isinstance(problem, Diagram):
        return export.drawing(problem, spell)
    return drawing(cast(Any, problem))


def _network(problem: Problem) -> Iterable[Variable]:
    from bayesdec_cli.kinds.diagram import export
    from bayesdec_cli.kinds.diagram.repeated.unrolled import network

    return export.network(problem) if isinstance(problem, Diagram) else network(cast(Any, problem))


def _process(problem: Problem, given: Given) -> "Process[Diagram]":
    """One with `periods` sees to its own measures, and never asks for this."""
    from bayesdec_cli.kinds.diagram.paths import DiagramPaths

    assert isinstance(problem, Diagram)
    return DiagramPaths(problem, given)


DIAGRAM = Kind(PROBLEM, _read, _model, _pages, _rule_pages, _drawing, _network, _process)
