"""This module defines the options that commands share, and connects to a `--scheduler`."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from mdpkit.core.arguments import import_extra
from mdpkit.core.files import PICTURES, check_name, claim
from mdpkit.errors import Diagnostic, MdpError

Params = dict[str, Any]


def model_command(function: Callable[..., None]) -> click.Command:
    """Make a command with MODEL, `--set` and `--objective`, named as for `mdpkit.load`."""
    function = click.argument("model", callback=_model)(_settings(_objective(function)))
    return click.command(epilog="MODEL is a file, or the name of a bundled model.")(function)


def _model(_: click.Context, __: click.Parameter, name: str) -> str:
    claim(Path(name), "the model")
    return name


def _parameters(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> Params:
    """Return the `--set` options by name, with each value read as a constant of the language."""
    from mdpkit.language import parse_constant

    params = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals and text):
            raise MdpError(f"--set takes NAME=VALUE, not `{setting}`")
        params[name] = parse_constant(text, f"--set {name}")
    return params


def output(*suffixes: str) -> dict[str, Any]:
    """Return click's settings for a file to write, which is checked before the work starts."""

    def check(_: click.Context, option: click.Parameter, name: str | None) -> Path | None:
        if name is None:
            return None
        if fault := _fault(Path(name), suffixes):
            raise MdpError(f"cannot write {Path(name)}: {fault}")
        claim(Path(name), f"also the file of {option.opts[0]}", is_output=True)
        return Path(name)

    return {"metavar": "FILE", "callback": check}


def _fault(path: Path, suffixes: tuple[str, ...]) -> str | None:
    """Return why a file cannot be written, or None if it can."""
    if (suffix := check_name(path, *suffixes)) in (".mdp", ".map"):
        return "that is the name of a model's file"
    if suffix == ".py":
        return "that is the name of a Python file, which an agent may import"
    try:
        if path.is_dir():
            return "it is a folder"
        if not path.parent.is_dir():
            return f"there is no folder {path.parent}"
        writable = os.access(path if path.exists() else path.parent, os.W_OK)
    except OSError as error:
        return error.strerror
    return None if writable else "permission denied"


@contextmanager
def client(scheduler: str | None) -> Iterator[Any]:
    """Yield a `distributed.Client` of the `--scheduler`, if one is named."""
    if not scheduler:
        yield None
        return
    from mdpkit.core import cluster

    distributed = import_extra("distributed")
    # Dask would log, with tracebacks, what the command reports as one error.
    for name in "distributed", "distributed.client", "tornado.application":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        connected = distributed.Client(scheduler, timeout=cluster.PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"no Dask scheduler answers at `{scheduler}`"
        raise cluster.ClusterError(Diagnostic(message, notes=(str(error),))) from None
    with connected:
        yield connected


@contextmanager
def executor(scheduler: str | None) -> Iterator[Executor | None]:
    """Yield the workers of the `--scheduler`, if one is named."""
    with client(scheduler) as connected:
        yield connected and connected.get_executor(pure=False)


_settings = click.option(
    "--set",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parameters,
    help="Set a parameter. May repeat.",
)
_objective = click.option("--objective", help='Replace the objective, as in "maximize average".')

json = click.option("--json", is_flag=True, help="Print one JSON object and nothing else.")
seed = click.option("--seed", default=0, help="The same seed gives the same result.")
method = click.option(
    "--method",
    default="auto",
    help="auto, value-iteration, policy-iteration, modified-policy-iteration, gauss-seidel "
    "or linear-program.",
)
tol = click.option("--tol", default=1e-6, help="The error bound to prove.")
max_steps = click.option("--max-steps", default=10_000, help="Truncate an episode here.")
csv = click.option("--csv", **output(), help="Write the numbers to this file.")
plot = click.option("--plot", **output(*PICTURES), help="Draw to a PNG, SVG or PDF file.")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."
)
