"""`mdpkit export`: the compiled model, for other tools."""

from pathlib import Path
from typing import Annotated

import typer

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json

Target = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        callback=options.output(".umb", ".csv"),
        help="A .umb file for Storm or PRISM, or a .csv table of transitions.",
    ),
]


def export(
    model: options.Model,
    file: Target,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    json: options.Json = False,
) -> None:
    """Write the compiled model for other tools."""
    options.check_apart(model, file)
    mdp = options.load_model(model, settings, objective)
    mdpkit.formats.export(mdp, file)
    if json:
        return show_json({"file": str(file), "states": mdp.n_states, "pairs": mdp.n_pairs})
    show(f"wrote {file}: {mdp.n_states:,} states, {mdp.n_pairs:,} pairs")
    if mdp.changes:
        show("note: this is the world before any `after ... set`")
    return None
