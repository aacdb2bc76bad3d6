"""The options that commands share, and the model that they name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mdpkit.core.extras import import_extra
from mdpkit.errors import Diagnostic, MdpError

if TYPE_CHECKING:
    from mdpkit.core.mdp import MDP

_SECONDS_TO_CONNECT = 10


def output(*suffixes: str) -> Callable[[Path | None], Path | None]:
    """A check that refuses a file which could not be written, before any time is spent on it."""

    def check(path: Path | None) -> Path | None:
        if path and (fault := _fault(path, suffixes)):
            raise MdpError(f"cannot write {path}: {fault}")
        return path

    return check


def _fault(path: Path, suffixes: tuple[str, ...]) -> str | None:
    if suffixes and path.suffix.lower() not in suffixes:
        return f"its name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}"
    if path.suffix.lower() in (".mdp", ".map"):
        return "that is the name of a model's file"
    try:
        if path.is_dir():
            return "it is a folder"
        if not path.parent.is_dir():
            return f"there is no folder {path.parent}"
        writable = os.access(path if path.exists() else path.parent, os.W_OK)
    except OSError as error:
        return error.strerror
    return None if writable else "permission denied"


def check_apart(model: str, path: Path | None) -> None:
    """A model may be a `.csv` or `.umb` file itself, which its results must not replace."""
    if path and path.exists() and os.path.exists(model) and path.samefile(model):  # noqa: PTH110
        raise MdpError(f"cannot write {path}: it is the model")


Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A file, or the name of a bundled model.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Set a parameter. May repeat."),
]
ObjectiveText = Annotated[
    str | None,
    typer.Option("--objective", help='Replace the objective, as in "maximize average".'),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Method = Annotated[
    str,
    typer.Option(
        help="auto, value-iteration, policy-iteration, modified-policy-iteration, gauss-seidel "
        "or linear-program."
    ),
]
Tol = Annotated[float, typer.Option(help="The error bound to prove.")]
CsvFile = Annotated[
    Path | None, typer.Option("--csv", callback=output(), help="Write the numbers to this file.")
]
PlotFile = Annotated[
    Path | None,
    typer.Option(
        "--plot", callback=output(".png", ".svg", ".pdf"), help="Draw to a PNG, SVG or PDF file."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]


def parameters(settings: list[str] | None) -> dict[str, Any]:
    """The `--set` options by name, each value read as a constant of the language."""
    from mdpkit.language import parse_constant

    values = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals and text):
            raise MdpError(f"--set takes NAME=VALUE, not `{setting}`")
        values[name] = parse_constant(text, f"--set {name}")
    return values


def load_model(model: str, settings: list[str] | None, objective: str | None) -> MDP:
    from mdpkit.loading import load

    return load(model, params=parameters(settings), objective=objective)


@contextmanager
def executor(scheduler: str | None) -> Iterator[Executor | None]:
    """The workers of the `--scheduler`, if one is named."""
    if not scheduler:
        yield None
        return
    distributed = import_extra("distributed")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"no Dask scheduler answers at `{scheduler}`"
        raise MdpError(Diagnostic(message, notes=(str(error),))) from None
    losses = CancelledError, distributed.KilledWorker, distributed.client.ClosedClientError
    with client:
        try:
            yield client.get_executor(pure=False)
        except losses as error:
            message = f"the cluster at `{scheduler}` did not finish the job"
            raise MdpError(Diagnostic(message, notes=(repr(error),))) from None
