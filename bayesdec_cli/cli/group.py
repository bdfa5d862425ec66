"""The `bayesdec` command: finds a subcommand, and turns faults and notes into messages."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn, TextIO

import click

from bayesdec_cli.core.errors import Note, ProblemError
from bayesdec_cli.version import __version__

# Each command's module under `cli`, imported only when it is run.
COMMANDS = {
    "solve": "analyses",
    "risk-set": "analyses",
    "admissible": "analyses",
    "minimax": "analyses",
    "sensitivity": "analyses",
    "robust": "analyses",
    "report": "documents",
    "check": "check",
    "convert": "documents",
    "elicit": "elicit",
    "example": "documents",
    "schema": "documents",
}
BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
_MOST_NOTES = 10


@contextmanager
def _notes_shown() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Note)
        try:
            yield
        finally:
            notes = dict.fromkeys(
                str(w.message) if w.category is Note else f"bayesdec: note: {w.message}"
                for w in caught
            )
            if notes:
                from bayesdec_cli.show.words import printable

                for text in list(notes)[:_MOST_NOTES]:
                    click.echo(printable(text), err=True)
            if len(notes) > _MOST_NOTES:
                click.echo(f"and {len(notes) - _MOST_NOTES:,} more notes", err=True)


@contextmanager
def _failures_reported() -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        from bayesdec_cli.show.faults import fault_lines

        _fail("\n".join(fault_lines(error.faults)))
    except MemoryError:
        _fail("bayesdec: error: this problem needs more memory than is free")
    except BrokenPipeError:
        _discard(sys.stdout)
        sys.exit(PIPE_CLOSED)
    except OSError as error:
        _discard(sys.stdout)
        _fail(f"bayesdec: error: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _fail(message: str) -> NoReturn:
    try:
        click.echo(message, err=True)
    except OSError:
        _discard(sys.stderr)
    sys.exit(BAD_INPUT)


def _discard(stream: TextIO) -> None:
    """Drop what a failed stream still holds; Python would try to flush it again as it exits."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"bayesdec_cli.cli.{COMMANDS[cmd_name]}")
        return getattr(module, cmd_name.replace("-", "_"))

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from bayesdec_cli.core.names import Names

            hint = Names("command", COMMANDS).suggestion(args[0])
            if args[0].endswith((".yaml", ".yml")):
                hint = f"did you mean 'solve {args[0]}'?"
            ctx.fail(f"no command '{args[0]}'; {hint}")
        return super().resolve_command(ctx, args)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        # --help and --version write while the arguments are parsed.
        with _failures_reported():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_reported(), _notes_shown():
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
