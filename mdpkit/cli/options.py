"""The options that commands share, and the model that they name."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mdpkit.errors import MdpError

if TYPE_CHECKING:
    from mdpkit.core.mdp import MDP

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
CsvFile = Annotated[Path | None, typer.Option("--csv", help="Write the numbers to this file.")]
PlotFile = Annotated[Path | None, typer.Option("--plot", help="Draw to a PNG, SVG or PDF file.")]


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
