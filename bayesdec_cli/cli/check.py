"""`check`: validate files, and hold them to their `expect` blocks."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analysis import Analysis, watched
from bayesdec_cli.cli.group import BAD_INPUT, COMMANDS, bayesdec
from bayesdec_cli.model.errors import Fault, ProblemError
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.progress import track

if TYPE_CHECKING:
    from bayesdec_cli.show.junit import Checked

EXPECTATION_FAILED = 1
_ANALYSES = Names("analysis", [name for name, module in COMMANDS.items() if module == "analyses"])


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="PATH...")
@click.option("--junit", type=options.PATH, metavar="OUT.xml", help="Also write JUnit XML here.")
@click.pass_context
def check(ctx: click.Context, paths: tuple[Path, ...], junit: Path | None) -> None:
    """Validate problems, and run their expect blocks.

    A folder stands for every .yaml and .yml file below it. The exit status is 1 if an
    expectation fails, and 2 if a file is not valid.

    \b
    Example:
      bayesdec check problems/ --junit results.xml
    """
    from bayesdec_cli.show.faults import fault_lines
    from bayesdec_cli.show.files import write_whole
    from bayesdec_cli.show.junit import to_junit
    from bayesdec_cli.show.words import counted, printable

    files = list(dict.fromkeys(file for path in paths for file in _files(path)))
    options.protect_inputs(junit, *files)
    with watched():
        outcomes = [list(_steps(file)) for file in track(files, "Checking")]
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


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise ProblemError(f"'{path}' holds no .yaml or .yml file")
    return found


def _steps(file: Path) -> Iterator["Checked"]:
    from bayesdec_cli.decide import engine
    from bayesdec_cli.read.expectations import expectations, mismatches
    from bayesdec_cli.show.junit import Checked

    try:
        problem = api.load(file)
        engine.check(problem)
        expected = list(expectations(problem))
    except ProblemError as error:
        yield Checked(str(file), "valid", error.faults)
        return
    yield Checked(str(file), "valid")
    for place, words, wanted in expected:
        try:
            command, params = _parsed(*words)
            params = params | {
                "file": file,
                "data": params["data"] and file.parent / params["data"],
            }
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
    return command, command.make_context(name, ["-", *words], help_option_names=[]).params
