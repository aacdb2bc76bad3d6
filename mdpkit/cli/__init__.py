"""The command line. A command is a function in the module of its name: one call, then output.

A command imports what it needs when it runs, so that the others start no slower for it.
"""

import gc
import sys
from importlib import import_module

import click

from mdpkit.cli.terminal import INTERRUPTED, progress_bar
from mdpkit.errors import LimitError, MdpError, unknown

COMMANDS = (
    *("solve", "check", "simulate", "learn", "verify", "sweep"),
    *("export", "examples", "reproduce"),
)


class _Commands(click.Group):
    """It imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise MdpError(unknown("command", cmd_name, COMMANDS))
        command: click.Command = getattr(import_module(f"mdpkit.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            with progress_bar():
                super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except MemoryError:
            _refuse(LimitError("this job needs more memory than the machine has free"))
        except MdpError as error:
            _refuse(error)


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 if done, 1 if a property failed, 2 for a bad model or call."""
    commands = _Commands(
        help="Solve, learn and verify Markov decision processes.",
        context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
    )
    commands.main(arguments, prog_name="mdpkit", windows_expand_args=False)


def run() -> None:
    """`main`, as the whole of a process. A small job would spend a fifth of its time on searches
    for garbage among the modules that it imports, the last one at exit."""
    gc.set_threshold(500_000)
    try:
        main()
    finally:
        gc.freeze()


def _refuse(error: MdpError) -> None:
    print(error.render(), file=sys.stderr)
    sys.exit(2)
