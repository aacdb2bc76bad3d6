"""`mdpkit export` writes a compiled model for other tools."""

from pathlib import Path
from typing import Any

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.core.files import EXPORTS


@options.model_command
@click.argument("file", **options.output(*EXPORTS))
@click.option(
    "--mean-rewards", is_flag=True, help="In a table, one row for each next state of an action."
)
@options.json
def export(file: Path, mean_rewards: bool, json: bool, **source: Any) -> None:
    """Write the compiled model for other tools.

    FILE is a .umb file for Storm or PRISM, or a .csv table of transitions.
    """
    mdp = mdpkit.load(**source)
    mdpkit.formats.export(mdp, file, mean_rewards=mean_rewards)
    if json:
        show_json({"file": str(file), "states": mdp.n_states, "pairs": mdp.n_pairs})
    else:
        world = ", before any `after` changes the world" if mdp.changes else ""
        show(f"wrote {file}: {mdp.n_states:,} states, {mdp.n_pairs:,} pairs{world}")
