"""`mdpkit reproduce` runs the textbook experiments, and writes a picture and a table of each."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.display.alignment import aligned
from mdpkit.errors import MdpError

if TYPE_CHECKING:
    from mdpkit.experiments import Finding


@click.command
@click.argument("names", nargs=-1, metavar="[EXPERIMENT]...")
@click.option("--output", type=Path, default="reproduced", help="The folder for the files.")
@click.option("--runs", type=click.IntRange(min=1), help="Runs of each agent.")
@options.seed
@options.json
def reproduce(
    names: tuple[str, ...], output: Path, runs: int | None, seed: int, json: bool
) -> None:
    """The textbook experiments, each to a picture and its numbers.

    They are barrier_grid, random_walk, cliff_walking, maximization_bias, dyna_maze, blocking_maze,
    shortcut_maze and maze_sizes; by default all.
    """
    from mdpkit import experiments, formats, plot

    chosen = dict.fromkeys(map(experiments.experiment_name, names or experiments.EXPERIMENTS))
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MdpError(f"cannot make the folder {output}: {error.strerror}") from None
    fields = {}
    for name in chosen:
        finding = experiments.reproduce(name, runs=runs, seed=seed)
        picture, numbers = output / f"{name}.png", output / f"{name}.csv"
        plot.save(finding.figure(), picture)
        formats.write_csv(numbers, finding.columns())
        fields[name] = {"title": finding.title, "summary": finding.summary}
        fields[name] |= {"picture": str(picture), "numbers": str(numbers)}
        if not json:
            show(f"{finding.title}\n\n{_table(finding)}\n\nWrote {picture} and {numbers}\n")
    if json:
        show_json(fields)


def _table(finding: Finding) -> str:
    headings = list(next(iter(finding.summary.values())))
    rows = [[row, *map(str, cells.values())] for row, cells in finding.summary.items()]
    return aligned([["", *headings], *rows], "<" + ">" * len(headings))
