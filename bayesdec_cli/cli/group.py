"""The `bayesdec` command, which finds a subcommand and runs it."""

from typing import Any

import click

from bayesdec_cli.cli.analyses import ANALYSES
from bayesdec_cli.cli.console import failures_reported, notes_shown
from bayesdec_cli.core.names import Names
from bayesdec_cli.version import __version__


def commands() -> dict[str, click.Command]:
    """Every command by its name. An analysis starts without importing the others."""
    from bayesdec_cli.cli.check import check
    from bayesdec_cli.cli.documents import convert, example, report, schema
    from bayesdec_cli.cli.elicit import elicit

    others = (report, check, convert, elicit, example, schema)
    return {**ANALYSES, **{str(command.name): command for command in others}}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return ANALYSES.get(cmd_name) or commands().get(cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (self.get_command(ctx, name) or name.startswith("-") or ctx.resilient_parsing):
            hint = Names("command", commands()).suggestion(name)
            if name.endswith((".yaml", ".yml")):
                hint = f"did you mean 'solve {name}'?"
            ctx.fail(f"no command '{name}'; {hint}")
        return super().resolve_command(ctx, args)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        # --help and --version write while the arguments are parsed.
        with failures_reported():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with failures_reported(), notes_shown():
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="%(prog)s %(version)s")
def bayesdec() -> None:
    """Decision analysis from a YAML file: what to do, and what information is worth.

    \b
    Start from a sample:
      bayesdec example oil > oil.yaml
      bayesdec solve oil.yaml

    \b
    Shell completion (also zsh_source, fish_source):
      eval "$(_BAYESDEC_COMPLETE=bash_source bayesdec)"
    """
