"""`check`: validate files, and hold them to their `expect` blocks."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analyses import Analysis, watched
from bayesdec_cli.cli.group import BAD_INPUT, COMMANDS, bayesdec
from bayesdec_cli.core.errors import Fault, Place, ProblemError, Source
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.formats.files import Folder

if TYPE_CHECKING:
    from bayesdec_cli.show.faults import Checked

EXPECTATION_FAILED = 1
_PROBLEM_ENDINGS = (".yaml", ".yml")
_ANALYSES = Names("analysis", [name for name, module in COMMANDS.items() if module == "analyses"])


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="PATH...")
@click.option("--junit", type=options.PATH, metavar="OUT.xml", help="Also write JUnit XML here.")
@options.allow
@options.force
@click.pass_context
def check(
    ctx: click.Context,
    paths: tuple[Path, ...],
    junit: Path | None,
    allow: tuple[Path, ...],
    force: bool,
) -> None:
    """Validate problems, and run their expect blocks.

    A folder stands for every .yaml and .yml file below it. The exit status is 1 if an
    expectation fails, and 2 if a file is not valid.

    \b
    Example:
      bayesdec check problems/ --junit results.xml
    """
    from bayesdec_cli.show.faults import fault_lines, to_junit
    from bayesdec_cli.show.files import JUNIT, check_output, write_whole
    from bayesdec_cli.show.words import counted, printable

    files = list(dict.fromkeys(file for path in paths for file in _files(path, allow)))
    guarded = None if force else junit
    if guarded:
        check_output(guarded, files, JUNIT)
    read: list[Path] = []
    with watched():
        outcomes = [list(_steps(file, allow, read)) for file in track(files, "Checking")]
    if guarded:
        check_output(guarded, read, JUNIT)
    verdicts = []
    for steps in outcomes:
        if faults := [fault for step in steps for fault in (*step.errors, *step.failures)]:
            click.echo("\n".join(fault_lines(faults)), err=True)
        verdict = "INVALID" if any(step.errors for step in steps) else "FAILED" if faults else "ok"
        verdicts.append(verdict)
        ran = f" ({counted(len(steps) - 1, 'expectation')})" if len(steps) > 1 else ""
        click.echo(f"{verdict:8}{printable(steps[0].file)}{ran}")
    failed, invalid = verdicts.count("FAILED"), verdicts.count("INVALID")
    tally = f"{verdicts.count('ok'):,} ok, {failed:,} failed, {invalid:,} invalid"
    click.echo(f"{counted(len(files), 'file')}: {tally}")
    if junit:
        write_whole(junit, to_junit([step for steps in outcomes for step in steps]))
    ctx.exit(BAD_INPUT if invalid else EXPECTATION_FAILED if failed else 0)


def _files(path: Path, allow: Sequence[Path]) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _PROBLEM_ENDINGS
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise ProblemError(f"'{path}' holds no .yaml or .yml file")
    # A link in a stranger's folder could lead to any file, whose lines an error would quote.
    folder = Folder(path, allow)
    for link in filter(Path.is_symlink, found):
        folder.file(str(link.relative_to(path)), Place(Source(str(link))), _PROBLEM_ENDINGS)
    return found


def _steps(file: Path, allow: Sequence[Path], read: list[Path]) -> Iterator["Checked"]:
    """Validate a file, then run each expectation. The files that they read join `read`."""
    from bayesdec_cli.formats.expectations import expectations, mismatches
    from bayesdec_cli.kinds.registry import model_of
    from bayesdec_cli.show.faults import Checked

    try:
        problem = api.load(file, allow=allow)
        read += problem.files
        model_of(problem).check()
        expected = list(expectations(problem))
    except ProblemError as error:
        yield Checked(str(file), "valid", error.faults)
        return
    yield Checked(str(file), "valid")
    for place, words, wanted in expected:
        try:
            command, params = _parsed(*words)
            # These options are a part of the file, and reach no further than its other keys.
            data = params["data"] and Folder(file.parent, allow).file(str(params["data"]), place)
            read += [data] if data else []
            params = params | {"file": file, "data": data, "allow": allow}
            found = api.as_dict(command.result(params, problem))
        except click.UsageError as error:
            yield Checked(str(file), place.text, [Fault(error.format_message(), place)])
        except ProblemError as error:
            # A fault in an option belongs to the line that gives the command.
            faults = [
                f if f.place and f.place.line else f._replace(place=place) for f in error.faults
            ]
            yield Checked(str(file), place.text, faults)
        else:
            failures = [
                fault._replace(message=f"{place.text}: {fault.message}")
                for fault in mismatches(wanted, found)
            ]
            yield Checked(str(file), place.text, failures=failures)


@cache
def _parsed(name: str, *words: str) -> tuple[Analysis, dict[str, Any]]:
    name = _ANALYSES.spelling(name)
    command = bayesdec.get_command(click.get_current_context(), name)
    assert isinstance(command, Analysis)
    # Before parsing, which would tell whether the folder exists.
    for option in ("--allow", "--force"):
        if any(word.partition("=")[0] == option for word in words):
            raise click.UsageError(f"{option} belongs on the command line, never in a file")
    return command, command.make_context(name, ["-", *words], help_option_names=[]).params
