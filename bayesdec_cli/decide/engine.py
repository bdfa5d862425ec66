"""What each kind of problem gives to the analyses that are built on top of it.

`decide.<engine>.solve` has `solve(problem, request)`, and `decide.<engine>.fold` has
`fold(problem, fixed, given, chooser)`; `decide.<engine>.check` may have `check(problem)`. They are
imported only when a problem needs them.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple, TypeAlias

from bayesdec_cli.decide.choice import Chooser, Policy
from bayesdec_cli.decide.result import Result
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.problem import Problem

# (name, outcome) pairs as the user typed them; a name may repeat.
Given: TypeAlias = tuple[tuple[str, str], ...]

SEED = 0


class Request(NamedTuple):
    """The options of `solve`. `rows` cuts long lists, and None leaves them whole.

    With `follow`, that policy is described instead of the best, and information is not priced.
    If `brief`, only its rows are wanted.
    """

    given: Given = ()
    rows: int | None = 100
    explain: bool = False
    evpi: tuple[str, ...] = ()
    method: str | None = None
    seed: int = SEED
    follow: Policy | None = None
    brief: bool = True


class Folded(NamedTuple):
    """A fold-back for each case of a batch, as (certain equivalent) losses of whole paths.

    `loss` [batch] is that of the chooser's policy, and `choice` [batch] its first choice among
    `options`. `losses` [option, batch] takes each option first and the chooser's policy after.
    Where chance comes first or nothing is decided, there is one option, named "".
    `cost` and `effect` are [option, batch] too. `quantities` [batch] are other answers worth
    watching, by their JSON path: `estimate`, `test.p_h0`, `posterior.theta.mean`.
    `log_evidence` [batch] is the log probability of the outcomes in `given`, or of the data where
    they bear on an uncertain parameter, up to a constant.
    `error` [batch] estimates how far points for continuous nodes leave any of a case's `losses`
    off. `cells` is the most numbers that the fold holds at once for each case, if the kind knows.
    """

    options: tuple[str, ...]
    losses: Array
    choice: Array
    loss: Array
    cost: Array | None = None
    effect: Array | None = None
    quantities: Mapping[str, Array] | None = None
    log_evidence: Array | None = None
    error: Array | None = None
    cells: int = 0


def _module(problem: Problem, analysis: str) -> ModuleType:
    return import_module(f"bayesdec_cli.decide.{problem.package(analysis)}.{analysis}")


def solve(problem: Problem, request: Request) -> Result:
    return _module(problem, "solve").solve(problem, request)


def fold(
    problem: Problem, fixed: Values, given: Given = (), chooser: Chooser | None = None
) -> Folded:
    """Fold back with the parameters in `fixed`, numbers or [batch] arrays, at those values.

    Every array of the answer has the full length of the batch.
    """
    engine = _module(problem, "fold")
    return engine.fold(problem, fixed, given, chooser or Chooser())


def check(problem: Problem) -> None:
    """Raise the faults that reading alone cannot find."""
    if module := offered(f"decide.{problem.engine}.check"):
        module.check(problem)


@cache
def offered(name: str) -> ModuleType | None:
    """A module of this package that only some kinds or views have."""
    module = f"bayesdec_cli.{name}"
    return import_module(module) if find_spec(module) else None


def by_rules(problem: Problem, analysis: str, *options: object) -> Result:
    """`risk_set`, `admissible` or `minimax`, each in the engine's module of that name."""
    if analysis not in problem.rule_analyses:
        raise ProblemError(
            f"{analysis.replace('_', '-')} does not apply to a {problem.kind} problem: "
            "it needs a table's states or a parametric problem's unknown",
            problem.place,
            "'solve' gives the best policy, and 'robust' the safest when inputs are in doubt",
        )
    module = _module(problem, analysis)
    return getattr(module, analysis)(problem, *options)
