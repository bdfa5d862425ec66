"""What a kind of problem declares, so that it can be read, solved and shown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from bayesdec_cli.formats.header import ReadContext
from bayesdec_cli.formats.schema import KeySet
from bayesdec_cli.formats.yaml_nodes import YamlMapping
from bayesdec_cli.model.graphs import Drawing, Spell, Variable
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import Given, Model

if TYPE_CHECKING:
    from bayesdec_cli.policy.paths import Process
    from bayesdec_cli.show.document import Page

ProblemT = TypeVar("ProblemT", bound=Problem)
PageList = Sequence[type["Page[Any, Any]"]]


@dataclass(frozen=True)
class Kind(Generic[ProblemT]):
    """One type of problem file, such as a decision table, a tree or an influence diagram.

    `keys` are those of a file's top level, from which the JSON Schema follows. `read` makes a
    problem of the file, and `model` makes the object that solves it. `pages` imports and returns
    the report pages of `solve`, and `rule_pages` those of `risk-set`, `admissible` and `minimax`;
    JSON output needs neither. `drawing` and `network` serve `convert`, and `process` walks the
    paths for `measures` and `subject_to`.
    """

    keys: KeySet
    read: Callable[[YamlMapping, ReadContext], ProblemT]
    model: Callable[[ProblemT, Given], Model[ProblemT]]
    pages: Callable[[], PageList]
    rule_pages: Callable[[], PageList] = tuple
    drawing: Callable[[ProblemT, Spell], Drawing] | None = None
    network: Callable[[ProblemT], Iterable[Variable]] | None = None
    process: Callable[[ProblemT, Given], "Process[Any]"] | None = None
