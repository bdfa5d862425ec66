"""The kinds of problem. Each is imported only when a problem needs it, to start quickly."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.model import Given, Model

if TYPE_CHECKING:
    from bayesdec_cli.policy.paths import Process
    from bayesdec_cli.show.document import Document

# The key that marks each kind in a file, in order of precedence.
MARKERS = {
    "tree": "tree",
    "diagram": "diagram",
    "regression": "regression",
    "groups": "groups",
    "series": "series",
    "models": "comparison",
    "states": "table",
    "experiments": "table",
    "likelihood": "parametric",
    "samples": "parametric",
    "actions": "table",
    "prior": "parametric",
}


@cache
def kind_named(name: str) -> Kind[Any]:
    """The kind whose problems have this name as their `kind`."""
    match name:
        case "tree":
            from bayesdec_cli.kinds.tree.kind import TREE

            return TREE
        case "diagram":
            from bayesdec_cli.kinds.diagram.kind import DIAGRAM

            return DIAGRAM
        case "regression":
            from bayesdec_cli.kinds.regression.kind import REGRESSION

            return REGRESSION
        case "groups":
            from bayesdec_cli.kinds.groups.kind import GROUPS

            return GROUPS
        case "series":
            from bayesdec_cli.kinds.series.kind import SERIES

            return SERIES
        case "comparison":
            from bayesdec_cli.kinds.comparison.kind import COMPARISON

            return COMPARISON
        case "table":
            from bayesdec_cli.kinds.table.kind import TABLE

            return TABLE
        case "parametric":
            from bayesdec_cli.kinds.parametric.kind import PARAMETRIC

            return PARAMETRIC
    raise KeyError(name)


def model_of(problem: Problem, given: Given = ()) -> Model[Problem]:
    own = kind_named(problem.kind).model
    if (constraints := problem.constraints) is None:
        return own(problem, given)
    from bayesdec_cli.policy.constrained.model import Constrained

    if constraints.model is None:
        constraints = constraints._replace(model=own, process=type(process_of(problem)))
        problem = replace(problem, constraints=constraints)
    return Constrained(problem, given)


def process_of(problem: Problem, given: Given = ()) -> "Process[Any] | None":
    """What walks the problem's paths, for `measures` and `subject_to`, if its kind has any."""
    process = kind_named(problem.kind).process
    return process and process(problem, given)


def document_of(result: Result) -> "Document":
    """What shows a result: the pages of a shared analysis, or else of the problem's kind."""
    from bayesdec_cli.show.document import Document

    kind = kind_named(result.problem.kind)
    asked: PageList = ()
    if result.problem.measures or result.problem.constraints:
        from bayesdec_cli.show.pages.measures import PAGES

        asked = PAGES
    match result.analysis:
        case "sensitivity":
            from bayesdec_cli.show.pages.probabilistic import ProbabilisticPage
            from bayesdec_cli.show.pages.sensitivity import SensitivityPage
            from bayesdec_cli.show.pages.swings import SwingsPage

            return Document(result, [SensitivityPage, ProbabilisticPage, SwingsPage])
        case "scenarios":
            from bayesdec_cli.show.pages.scenarios import ScenariosPage

            return Document(result, [ScenariosPage])
        case "robust":
            from bayesdec_cli.show.pages.robust import RobustPage

            return Document(result, [RobustPage])
        case "solve" if result.problem.parameters.uncertain:
            from bayesdec_cli.show.pages.averaged import AveragedPage

            return Document(result, [AveragedPage, *kind.pages(), *asked])
        case "solve":
            return Document(result, [*kind.pages(), *asked])
    return Document(result, kind.rule_pages())
