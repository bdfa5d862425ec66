"""What every analysis command does around its own function: load, run, plot, print."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from bayesdec_cli.cli import options

if TYPE_CHECKING:
    from bayesdec_cli.decide.result import Result
    from bayesdec_cli.model.problem import Problem

DEFAULT_ROWS = 100
# These tables are whole whatever --rows says, so they need no long policy listed beside them.
_NEVER_CUT = ("options", "profile", "information")
_WIDEST = 120

_SHARED = (
    options.file,
    options.settings,
    options.data,
    options.allow,
    click.option(
        "--format",
        type=click.Choice(["text", "json", "csv"], case_sensitive=False),
        help="How to print the result (text).",
    ),
    click.option("--table", metavar="NAME", help="Print this table of the result, as CSV."),
    click.option("--plot", type=options.PATH, metavar="OUT", help="Draw to an .svg, .png or .pdf."),
    click.option("--chart", multiple=True, metavar="NAME", help="Draw only this (repeatable)."),
    options.force,
)


@contextmanager
def watched() -> Iterator[None]:
    """Show progress, but only to a person."""
    if sys.stderr.isatty():
        from bayesdec_cli.show.progress import progress_bar
    with progress_bar() if sys.stderr.isatty() else nullcontext():
        yield


class Analysis(click.Command):
    """A command whose callback takes the problem and its own options, and returns a result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._own = [param.name for param in self.params if param.name]
        for add in _SHARED:
            add(self)

    def result(self, params: dict[str, Any], loaded: "Problem | None" = None) -> "Result":
        """Run on the parsed `params`; `loaded` spares reading the same file again."""
        from bayesdec_cli import api

        source = loaded if loaded and not params["data"] else params["file"]
        problem = api.load(source, dict(params["settings"]), params["data"], allow=params["allow"])
        own = {name: params[name] for name in self._own}
        cut = _format(params) != "csv" or (params["table"] or "").lower() in _NEVER_CUT
        if "rows" in own and own["rows"] is None and cut:
            own["rows"] = DEFAULT_ROWS
        assert self.callback is not None
        return self.callback(problem, **own)

    def invoke(self, ctx: click.Context) -> None:
        from bayesdec_cli import api

        params = ctx.params
        if params["table"] and _format(params) != "csv":
            ctx.fail("--table picks a table for --format csv")
        if params["chart"] and not params["plot"]:
            ctx.fail("--chart needs --plot")
        with watched():
            result = self.result(params)
            if params["plot"]:
                api.plot(result, params["plot"], charts=params["chart"], force=params["force"])
        # In a cycle, a large problem is not taken apart object by object just before the exit.
        kept: list[object] = [result]
        kept.append(kept)
        width, colour = _terminal()
        for piece in api.stream(
            result, _format(params), table=params["table"], width=width, colour=colour
        ):
            click.echo(piece, nl=False)


def _format(params: dict[str, Any]) -> str:
    return params["format"] or ("csv" if params["table"] else "text")


def _terminal() -> tuple[int, bool]:
    """The width to fill, and whether to use colour."""
    if not sys.stdout.isatty():
        return 80, False
    from shutil import get_terminal_size

    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return max(50, min(get_terminal_size().columns, _WIDEST)), not plain
