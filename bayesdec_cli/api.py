"""The Python interface: `load` a problem, run an analysis on it, then `render` or `plot` that.

Each function imports what it needs when called, so that no command pays for another's.
Bad input raises `ProblemError`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeAlias, TypeVar, cast, overload

from bayesdec_cli.core.errors import ProblemError, note
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.threads import one_thread
from bayesdec_cli.formats.files import Folder, split_sheet
from bayesdec_cli.kinds.loading import read_problem, with_settings
from bayesdec_cli.kinds.registry import document_of, model_of, process_of
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.notebook import ResultView
from bayesdec_cli.policy.model import SEED, Given, Model, Request
from bayesdec_cli.results import (
    DrawsResult,
    MinimaxResult,
    RobustResult,
    RulesResult,
    ScenariosResult,
    SolveResult,
    SweepResult,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesdec_cli.analyses.survey import Finding

P = ParamSpec("P")
R = TypeVar("R", bound=Result)
File: TypeAlias = str | PathLike[str]
# An analysis takes a loaded problem, or anything that `load` does.
Loadable: TypeAlias = File | Mapping[str, object] | Problem
Seen: TypeAlias = Mapping[str, object] | Iterable[tuple[str, object]]


def load(
    source: Loadable,
    set: Mapping[str, object] | None = None,
    data: File | None = None,
    *,
    allow: Iterable[File] = (),
    scenario: str | None = None,
) -> Problem:
    """Read a problem from a file (`-` is standard input) or from a mapping with the same keys.

    `set` gives parameters other values, also in a problem that is already loaded. `data` is a
    CSV file or a workbook to use in place of the problem's own. A problem reads only tables under
    its own folder or the working folder; `allow` opens further folders to it. `scenario` names one
    of the problem's scenarios, whose settings then hold wherever `set` has none.
    """
    if scenario is not None:
        from bayesdec_cli.analyses.scenarios import model_under

        return model_under(model_of(load(source, set, data, allow=allow)), scenario).problem
    if isinstance(source, Problem):
        if data is not None:
            raise ProblemError("data can be replaced only while a file is read", source.place)
        return with_settings(source, set) if set else source
    origin = source if isinstance(source, Mapping) else Path(source)
    folder = _folder(origin.parent if isinstance(origin, Path) else Path(), allow)
    table = None if data is None else Path(data)
    own = (origin, table and split_sheet(table)[0])
    folder.named += [path for path in own if isinstance(path, Path)]
    try:
        return read_problem(origin, folder, set or {}, table)
    except ProblemError as error:
        error.files = folder.files
        raise


def _folder(path: Path, allow: Iterable[File]) -> Folder:
    # One string is one folder: taken letter by letter, its '/' would allow everything.
    return Folder(path, map(Path, [allow] if isinstance(allow, str | PathLike) else allow))


def _analysis(function: Callable[P, R]) -> Callable[P, R]:
    """It runs on one thread, and its result can show itself."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with one_thread():
            result = function(*args, **kwargs)
        result.view = ResultView()
        return result

    return run


@_analysis
def solve(
    problem: Loadable,
    given: Seen = (),
    *,
    rows: int | None = 100,
    explain: bool = False,
    evpi: Sequence[str | Sequence[str]] = (),
    method: str | None = None,
    seed: int = SEED,
    base_case: bool = False,
    profiles: bool = False,
) -> SolveResult:
    """The best policy, its value, and what information is worth.

    `given` is what has been seen and done so far; pairs may repeat a name. `rows` cuts long
    lists, and None leaves them whole. `evpi` names the chance nodes to price, by default all;
    `"a,b"` or `("a", "b")` among them prices several together. `profiles` gives the risk of every
    first option, and the probabilities of every node, even where that is slow.
    The answer is averaged over the parameters' distributions, unless only the `base_case` is
    wanted.
    """
    model = model_of(problem := load(problem), _given(given))
    if method and not model.infers:
        raise ProblemError(f"--method does not apply: a {problem.kind} is solved exactly")
    if explain and model.infers:
        note(f"--explain has no working to show for a {problem.kind} problem", problem.place)
    priced = tuple(one if isinstance(one, str) else ",".join(one) for one in evpi)
    request = Request(model.given, rows, explain, priced, method, seed, profiles=profiles)
    if base_case or not problem.parameters.uncertain:
        return cast(SolveResult, _measured(model, model.solve(request)))
    from bayesdec_cli.analyses.averaged.solve import solve_averaged

    return cast(SolveResult, _measured(model, solve_averaged(model, request)))


def _measured(model: Model[Problem], result: Result) -> Result:
    """With the file's `measures`. Under constraints, the solution has them already."""
    problem = model.problem
    if problem.reads_measures:
        return model.measured(result)
    if problem.measures and not problem.constraints and result.analysis == "solve":
        from bayesdec_cli.analyses.measures import with_measures_found

        if process := process_of(problem, model.given):
            return with_measures_found(model, process, result)
    return result


@_analysis
def scenarios(
    problem: Loadable,
    given: Seen = (),
    *,
    rows: int | None = 100,
    seed: int = SEED,
    base_case: bool = False,
) -> ScenariosResult:
    """The answer in each of the problem's scenarios, found as `solve` finds it.

    Where all have weights, also the best first choice for everyone, and what tailoring gains.
    """
    from bayesdec_cli.analyses.scenarios import compare_scenarios

    model = model_of(load(problem), _given(given))
    request = Request(model.given, rows, seed=seed)
    return cast(ScenariosResult, compare_scenarios(model, request, base_case))


@_analysis
def risk_set(problem: Loadable, *, limit: int | None = None) -> RulesResult:
    """Every pure rule with its risk in each state, or the first `limit` of them."""
    return cast(RulesResult, model_of(load(problem)).risk_set(limit))


@_analysis
def admissible(problem: Loadable, *, limit: int | None = None) -> RulesResult:
    """The rules that no mixture of rules dominates, each with a prior that makes it Bayes."""
    return cast(RulesResult, model_of(load(problem)).admissible(limit))


@_analysis
def minimax(
    problem: Loadable, *, regret: bool = False, pure: bool = False, explain: bool = False
) -> MinimaxResult:
    """The mixture of rules whose worst risk is least, and the least favourable prior."""
    model = model_of(load(problem))
    found = model.minimax(regret, pure)
    return cast(MinimaxResult, model.minimax_explained(found) if explain else found)


@overload
def sensitivity(
    problem: Loadable,
    given: Seen = (),
    *,
    vary: Sequence[str] = (),
    draws: None = None,
    points: int | None = None,
    rows: int | None = 100,
    seed: int = SEED,
) -> SweepResult: ...


@overload
def sensitivity(
    problem: Loadable,
    given: Seen = (),
    *,
    draws: int | Literal["all"],
    groups: Sequence[Sequence[str]] = (),
    wtp: Sequence[float] = (),
    rows: int | None = 100,
    seed: int = SEED,
) -> DrawsResult: ...


@_analysis
def sensitivity(
    problem: Loadable,
    given: Seen = (),
    *,
    vary: Sequence[str] = (),
    draws: int | Literal["all"] | None = None,
    groups: Sequence[Sequence[str]] = (),
    wtp: Sequence[float] = (),
    points: int | None = None,
    rows: int | None = 100,
    seed: int = SEED,
) -> SweepResult | DrawsResult:
    """Where the decision would change.

    By default, switch points and a tornado. `vary` takes one or two of `NAME` or
    `NAME=LOW:HIGH`, tabulated at `points` values each. `draws` samples the parameters'
    distributions instead, and prices learning each one, each of `groups`, and each of the
    file's studies. `wtp` has the values of the willingness to pay for the acceptability curves.
    With a ready sample, `draws="all"` uses each row once.
    """
    model = model_of(load(problem), _given(given))
    if draws is not None:
        if vary:
            raise ProblemError("--vary and --draws are different analyses; give one of them")
        from bayesdec_cli.analyses.sensitivity.probabilistic import probabilistic

        return cast(DrawsResult, probabilistic(model, draws, groups, seed, wtp=wtp))
    if groups or len(wtp):
        raise ProblemError(f"{'--group' if groups else '--wtp'} needs --draws")
    from bayesdec_cli.analyses.sensitivity.sweeps import sweep
    from bayesdec_cli.analyses.sensitivity.swings import swing_chance_nodes, swings_nodes
    from bayesdec_cli.formats.parameters import read_ranges

    if not vary and points is None and swings_nodes(model):
        return cast(SweepResult, swing_chance_nodes(model))
    return cast(SweepResult, sweep(model, read_ranges(model, vary), points, rows))


@_analysis
def robust(
    problem: Loadable, given: Seen = (), *, contamination: float | None = None, seed: int = SEED
) -> RobustResult:
    """Bounds and the Γ-minimax rule, when each parameter may lie anywhere in its range.

    `contamination` is the share of the prior that may be replaced by any other.
    """
    from bayesdec_cli.analyses.robust.analysis import analyse

    return cast(RobustResult, analyse(model_of(load(problem), _given(given)), contamination, seed))


@one_thread()
def report(
    problem: Loadable,
    given: Seen = (),
    *,
    draws: int | Literal["all"] | None = None,
    groups: Sequence[Sequence[str]] = (),
    wtp: Sequence[float] = (),
    seed: int = SEED,
) -> str:
    """One self-contained HTML page with every analysis that applies.

    By default it takes 10,000 `draws`, and down to 300 where each is slow to solve. `groups` and
    `wtp` are as in `sensitivity`.
    """
    from bayesdec_cli.analyses.survey import DrawsRequest, survey
    from bayesdec_cli.show.report import to_report

    model = model_of(problem := load(problem), _given(given))
    findings = survey(model, seed, DrawsRequest(draws, groups, wtp))
    return to_report(problem, _first_measured(model, findings), document_of)


@one_thread()
def workbook(
    problem: Loadable,
    given: Seen = (),
    *,
    draws: int | Literal["all"] | None = None,
    groups: Sequence[Sequence[str]] = (),
    wtp: Sequence[float] = (),
    seed: int = SEED,
) -> bytes:
    """The analyses of `report` as the content of an `.xlsx` file, with a sheet for each table."""
    from bayesdec_cli.analyses.survey import LISTED_ROWS, DrawsRequest, survey
    from bayesdec_cli.show.workbook import to_workbook

    model = model_of(problem := load(problem), _given(given))
    findings = survey(model, seed, DrawsRequest(draws, groups, wtp), LISTED_ROWS)
    return to_workbook(problem, _first_measured(model, findings), document_of)


def _first_measured(model: Model[Problem], findings: "list[Finding]") -> "list[Finding]":
    """The first finding is the recommendation, which has the file's `measures` as `solve` does."""
    first, *others = findings
    return [first._replace(result=_measured(model, cast(Result, first.result))), *others]


def convert(
    file: File,
    to: str = "yaml",
    *,
    tree: int | None = None,
    allow: Iterable[File] = (),
    scenario: str | None = None,
) -> str:
    """A file of ours or of another program as `yaml`, `bifxml`, `dot` or `mermaid` text.

    `tree` picks one, from 1, of the trees in a SilverDecisions file. A file of ours gains
    the keys, such as `rows`, that settle what it leaves open, as earlier versions read it.
    """
    from bayesdec_cli.formats.upgrade import upgraded
    from bayesdec_cli.kinds.loading import read_source, read_text

    folder = _folder(Path(file).parent, allow)
    source, problem = upgraded(read_source(Path(file), tree), lambda text: read_text(text, folder))
    form = Names("format", ["yaml", "bifxml", "dot", "mermaid"]).spelling(to)
    if scenario is not None:
        from bayesdec_cli.analyses.scenarios import model_under

        if form == "yaml":
            raise ProblemError("--scenario does not apply to YAML, which keeps every scenario")
        problem = model_under(model_of(problem), scenario).problem
    if form == "yaml":
        return source.text
    from bayesdec_cli.kinds.export import to_bifxml, to_dot, to_mermaid

    return {"bifxml": to_bifxml, "dot": to_dot, "mermaid": to_mermaid}[form](problem)


def schema() -> dict[str, Any]:
    """The JSON Schema of problem files."""
    from bayesdec_cli.kinds.loading import problem_schema

    return problem_schema()


def as_dict(result: Result) -> dict[str, Any]:
    """The result as its JSON has it."""
    import orjson

    from bayesdec_cli.show.json import json_pieces

    return orjson.loads(b"".join(json_pieces(result, indent=False)))


def render(
    result: Result, format: str = "text", *, table: str | None = None, fractions: bool = False
) -> str:
    """The result as `text`, `markdown`, `json` or `csv`; `table` picks among its CSV tables.

    With `fractions`, text has 15/7 in place of 2.14286.
    """
    return b"".join(stream(result, format, table=table, fractions=fractions)).decode()


def stream(
    result: Result,
    format: str,
    *,
    table: str | None = None,
    width: int = 80,
    colour: bool = False,
    fractions: bool = False,
) -> Iterator[bytes]:
    """What `render` gives, in pieces of UTF-8."""
    form = Names("format", ["text", "markdown", "json", "csv"]).spelling(format)
    if fractions and form in ("json", "csv"):
        raise ProblemError(f"--fractions is for text; {form.upper()} has every number in full")
    match form:
        case "json":
            from bayesdec_cli.show.json import json_pieces

            return json_pieces(result)
        case "csv":
            from bayesdec_cli.show.csv import to_csv

            return to_csv(document_of(result), table)
    from bayesdec_cli.show.fractions import in_fractions

    if form == "markdown":
        from bayesdec_cli.show.markdown import to_markdown

        pieces = to_markdown(document_of(result))
    else:
        from bayesdec_cli.show.text import to_text

        pieces = to_text(document_of(result), width, colour)
    return map(str.encode, in_fractions(pieces) if fractions else pieces)


@overload
def plot(result: Result, file: None = None, *, charts: Sequence[str] = ()) -> "Figure": ...


@overload
def plot(
    result: Result, file: File, *, charts: Sequence[str] = (), force: bool = False
) -> None: ...


def plot(
    result: Result, file: File | None = None, *, charts: Sequence[str] = (), force: bool = False
) -> "Figure | None":
    """Draw the result's charts, or those named, into an `.svg`, `.png` or `.pdf` file.

    Without a file, it returns the matplotlib figure. Without `force`, it replaces neither a file
    that the problem read nor one of another type.
    """
    from bayesdec_cli.show.chart import FORMATS, to_figure, to_picture
    from bayesdec_cli.show.files import FileType, check_output, write_atomically

    found = document_of(result).charts()
    if not found:
        raise ProblemError("this result has nothing to draw")
    names = Names("chart", [chart.name for chart in found])
    wanted = [charts] if isinstance(charts, str) else charts
    chosen = [found[names.index(name)] for name in wanted] or found
    if file is None:
        return to_figure(chosen)
    path = Path(file)
    form = path.suffix[1:].lower()
    if form not in FORMATS:
        raise ProblemError(f"cannot draw into '{path}'", hint="end the name in .svg, .png or .pdf")
    if not force:
        check_output(path, result.problem.files, FileType(f"a .{form} picture", (f".{form}",)))
    write_atomically(path, to_picture(chosen, form))
    return None


def _given(given: Seen) -> Given:
    pairs = given.items() if isinstance(given, Mapping) else given
    return tuple((str(name), str(outcome)) for name, outcome in pairs)
