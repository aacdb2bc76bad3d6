"""This package is the command line. Each command is a function in the module of its name.

A command imports what it needs when it runs, so that the others start no slower for it.
"""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import pairwise
from typing import Any, TextIO

import click

from mdpkit.cli.terminal import INTERRUPTED, progress_bar, redirect_as_utf8, showing_warnings
from mdpkit.core.files import protecting_inputs
from mdpkit.errors import Diagnostic, LimitError, MdpError, unknown
from mdpkit.resources import VERSION

COMMANDS = (
    *("solve", "evaluate", "check", "simulate", "learn", "verify", "sweep"),
    *("export", "examples", "reproduce"),
)

_CLOSED_PIPE = 141
"""The status of a Unix tool whose reader has gone."""


class _Commands(click.Group):
    """The group of all commands, which imports only the one that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise MdpError(unknown("command", cmd_name, COMMANDS))
        command: click.Command = getattr(import_module(f"mdpkit.cli.{cmd_name}"), cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Refuse an option as a value, since click would take `--json` for a file after `--csv`."""
        options = self.get_command(ctx, args[0]).params
        valued = {o.opts[0] for o in options if isinstance(o, click.Option) and not o.is_flag}
        for option, value in pairwise(args):
            if option in valued and (value.startswith("--") or value == "-h"):
                raise MdpError(f"{option} needs a value, but the option {value} follows it")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exiting():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with _exiting(), progress_bar(), showing_warnings(), protecting_inputs():
            super().invoke(ctx)


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit.

    The status is 0 if done, 1 if a property failed, 2 for a bad model or call, and 3 if no property
    failed but one is undecided.
    """
    redirect_as_utf8()
    commands = _Commands(
        help="Solve, learn and verify Markov decision processes.",
        context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
    )
    click.version_option(VERSION, message="mdpkit %(version)s")(commands)
    commands.main(arguments, prog_name="mdpkit", windows_expand_args=False)


def run() -> None:
    """Call `main` as the whole of a process, with few garbage collections.

    A small job would else spend a fifth of its time on searching the imported modules for garbage.
    """
    gc.set_threshold(500_000)
    try:
        main()
    finally:
        gc.freeze()


@contextmanager
def _exiting() -> Iterator[None]:
    """Turn each way to fail into its message and its exit status."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        _drop_unwritten(sys.stdout)
        sys.exit(_CLOSED_PIPE)
    except OSError as error:
        _drop_unwritten(sys.stdout)
        task = f"use {error.filename}" if error.filename else "write the output"
        _refuse(MdpError(f"cannot {task}: {error.strerror or error}"))
    except MemoryError:
        _refuse(LimitError("this job needs more memory than the machine has free"))
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        text, call = error.format_message(), error.ctx.command_path if error.ctx else "mdpkit"
        message = text[0].lower() + text[1:].removesuffix(".")
        hint = f"`{call} --help` says what to write"
        if setting := re.search(r"extra arguments? \((\w+=\S+)(?: |\)$)", message):
            hint = f"to set a parameter, write --set {setting[1]}"
        _refuse(MdpError(Diagnostic(message, help=hint)))
    except MdpError as error:
        _refuse(error)


def _refuse(error: MdpError) -> None:
    with suppress(OSError):
        print(error.render(), file=sys.stderr)
    _drop_unwritten(sys.stderr)
    sys.exit(2)


def _drop_unwritten(stream: TextIO) -> None:
    """Keep Python from trying again at exit to write what is left, which would fail again."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
