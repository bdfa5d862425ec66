"""`check`: validate files, and hold them to their `expect` blocks."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analyses import ANALYSES, Analysis
from bayesdec_cli.cli.console import BAD_INPUT, EXPECTATION_FAILED, fault_lines, progress_bar
from bayesdec_cli.core.errors import Fault, Place, ProblemError, Source
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.formats.files import Folder
from bayesdec_cli.show.files import JUNIT, check_output, write_atomically
from bayesdec_cli.show.words import counted, printable

_PROBLEM_ENDINGS = (".yaml", ".yml")


class Checked(NamedTuple):
    """One step of checking a file. `errors` are bad input; `failures`, unmet expectations."""

    file: str
    step: str
    errors: Sequence[Fault] = ()
    failures: Sequence[Fault] = ()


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
    files = list(dict.fromkeys(file for path in paths for file in _files(path, allow)))
    guarded = None if force else junit
    if guarded:
        check_output(guarded, files, JUNIT)
    read: list[Path] = []
    with progress_bar():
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
        write_atomically(junit, _junit([step for steps in outcomes for step in steps]))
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


def _steps(file: Path, allow: Sequence[Path], read: list[Path]) -> Iterator[Checked]:
    """Validate a file, then run each expectation. The files that they read join `read`."""
    from bayesdec_cli.formats.expectations import expectations, mismatches
    from bayesdec_cli.kinds.registry import model_of
    from bayesdec_cli.policy.increments import comparator_of

    try:
        problem = api.load(file, allow=allow)
        read += problem.files
        (model := model_of(problem)).check()
        if problem.comparator:
            base, _ = model.at_base_case
            comparator_of(problem, base.options, base.outcomes, given=False)
        for name in problem.scenarios:
            api.load(problem, scenario=name)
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
    name = Names("analysis", ANALYSES).spelling(name)
    command = ANALYSES[name]
    # Before parsing, which would tell whether the folder exists.
    for option in ("--allow", "--force"):
        if any(word.partition("=")[0] == option for word in words):
            raise click.UsageError(f"{option} belongs on the command line, never in a file")
    return command, command.make_context(name, ["-", *words], help_option_names=[]).params


def _junit(steps: Sequence[Checked]) -> bytes:
    """The outcome as JUnit XML, which CI servers display."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="bayesdec check",
        tests=str(len(steps)),
        errors=str(sum(bool(step.errors) for step in steps)),
        failures=str(sum(bool(step.failures) for step in steps)),
    )
    for step in steps:
        file = printable(step.file)
        case = SubElement(suite, "testcase", classname=file, file=file, name=printable(step.step))
        for tag, faults in (("error", step.errors), ("failure", step.failures)):
            if faults:
                detail = SubElement(case, tag, message=printable(faults[0].message))
                detail.text = "\n".join(fault_lines(faults))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
