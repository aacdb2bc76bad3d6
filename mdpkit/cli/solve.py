"""`mdpkit solve`: values and a policy, as a map or a table."""

from __future__ import annotations

from typing import Annotated

import typer

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json

MaxIterations = Annotated[int | None, typer.Option(help="Fail after this many iterations.")]
TimeLimit = Annotated[float | None, typer.Option(help="Fail after this many seconds.")]
All = Annotated[bool, typer.Option("--all", help="Print every state, however many.")]


def solve(
    model: options.Model,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    method: options.Method = "auto",
    tol: options.Tol = 1e-6,
    max_iterations: MaxIterations = None,
    time_limit: TimeLimit = None,
    everything: All = False,
    csv: options.CsvFile = None,
    plot: options.PlotFile = None,
    json: options.Json = False,
) -> None:
    """Find the optimal values and policy."""
    from mdpkit.cli.solution_text import solution_fields, solution_text

    options.check_apart(model, csv)
    mdp = options.load_model(model, settings, objective)
    solution = mdpkit.solve(
        mdp, method=method, tol=tol, max_iterations=max_iterations, time_limit=time_limit
    )
    if csv:
        mdpkit.formats.write_csv(csv, solution.columns())
    if plot:
        mdpkit.plot.save(mdpkit.plot.overview(solution), plot)
    if json:
        show_json(solution_fields(solution))
    else:
        show(solution_text(solution, everything=everything))
