"""`mdpkit solve`: values and a policy, as a map or a table."""

from pathlib import Path
from typing import Any

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json


@options.model_command
@options.method
@options.tol
@click.option("--max-iterations", type=int, help="Fail after this many iterations.")
@click.option("--time-limit", type=float, help="Fail after this many seconds.")
@click.option("--all", "everything", is_flag=True, help="Print every state, however many.")
@options.csv
@options.plot
@options.json
def solve(
    model: str,
    params: options.Params,
    objective: str | None,
    everything: bool,
    csv: Path | None,
    plot: Path | None,
    json: bool,
    **solving: Any,
) -> None:
    """Find the optimal values and policy."""
    from mdpkit.cli.solution_text import solution_fields, solution_text

    solution = mdpkit.solve(mdpkit.load(model, params=params, objective=objective), **solving)
    if csv:
        mdpkit.formats.write_csv(csv, solution.columns())
    if plot:
        mdpkit.plot.save(mdpkit.plot.overview(solution), plot)
    if json:
        show_json(solution_fields(solution))
    else:
        show(solution_text(solution, everything=everything))
