"""The command line. A command is a function in the module of its name: one call, then output.

A command imports what it needs when it runs, so that the others start no slower for it.
"""

import gc
import sys
from importlib import import_module

import typer

from mdpkit.cli.terminal import progress_bar
from mdpkit.errors import LimitError, MdpError

COMMANDS = (
    *("solve", "check", "simulate", "learn", "verify", "sweep"),
    *("export", "examples", "reproduce"),
)


def build_app(commands: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Solve, learn and verify Markov decision processes.")(lambda: None)
    for name in commands:
        app.command(name)(getattr(import_module(f"mdpkit.cli.{name}"), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 if done, 1 if a property failed, 2 for a bad model or call."""
    arguments = sys.argv[1:] if arguments is None else arguments
    named = tuple(name for name in arguments[:1] if name in COMMANDS)
    try:
        with progress_bar():
            build_app(named or COMMANDS)(arguments, prog_name="mdpkit")
    except MemoryError:
        _refuse(LimitError("this job needs more memory than the machine has free"))
    except MdpError as error:
        _refuse(error)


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
