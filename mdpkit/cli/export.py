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
MeanRewards = Annotated[
    bool,
    typer.Option("--mean-rewards", help="In a table, one row for each next state of an action."),
]


def export(
    model: options.Model,
    file: Target,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    mean_rewards: MeanRewards = False,
    json: options.Json = False,
) -> None:
    """Write the compiled model for other tools."""
    options.check_apart(model, file)
    mdp = options.load_model(model, settings, objective)
    mdpkit.formats.export(mdp, file, mean_rewards=mean_rewards)
    if json:
        show_json({"file": str(file), "states": mdp.n_states, "pairs": mdp.n_pairs})
    else:
        world = ", before any `after` changes the world" if mdp.changes else ""
        show(f"wrote {file}: {mdp.n_states:,} states, {mdp.n_pairs:,} pairs{world}")
