"""The `tilewright` command. Each subcommand is the `command` of the file of its name."""

import sys
from importlib import import_module
from typing import Any

import click

from tilewright.errors import Error

_COMMANDS = ("run", "compile", "opt", "check", "bench", "explain")


class _Commands(click.Group):
    """Imports a command only when it is used: running an artifact must not load the compiler."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            click.echo(describe(error), err=True)
        except MemoryError:
            click.echo("error: out of memory", err=True)
        sys.exit(1)


def describe(error: Error) -> str:
    return f"error: {error}" if error.location is None else str(error)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tilewright")
def main() -> None:
    """Compiles MLIR tensor programs to native code, and runs them."""
