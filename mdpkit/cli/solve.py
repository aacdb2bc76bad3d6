"""`mdpkit solve` shows the optimal values and policy, as a map or a table."""

from pathlib import Path
from typing import Any

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.errors import Diagnostic, MdpError


@options.model_command
@options.method
@options.tol
@click.option("--max-iterations", type=int, help="Fail after this many iterations.")
@click.option("--time-limit", type=float, help="Fail after this many seconds.")
@click.option("--all", "everything", is_flag=True, help="Print every state, however many.")
@click.option("--checkpoint", **options.output(), help="Save the progress here, and go on from it.")
@options.scheduler
@options.csv
@options.plot
@options.json
def solve(
    model: str,
    params: options.Params,
    objective: str | None,
    everything: bool,
    scheduler: str | None,
    csv: Path | None,
    plot: Path | None,
    json: bool,
    **solving: Any,
) -> None:
    """Find the optimal values and policy."""
    from mdpkit.cli.solution_text import solution_fields, solution_text

    if scheduler and plot:
        hint = "write the values and the policy with --csv"
        raise MdpError(Diagnostic("--plot needs the whole model, so not --scheduler", help=hint))
    with options.client(scheduler) as client:
        mdp = mdpkit.load(model, params=params, objective=objective, client=client)
        solution = mdpkit.solve(mdp, **solving)
        if csv:
            mdpkit.formats.write_csv(csv, solution.columns())
        if plot:
            mdpkit.plot.save(mdpkit.plot.overview(solution), plot)
        if json:
            show_json(solution_fields(solution))
        else:
            show(solution_text(solution, everything=everything))
