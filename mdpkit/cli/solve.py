"""`mdpkit solve`: values and a policy, as a map or a table."""

from __future__ import annotations

from typing import Annotated

import typer

from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json

Method = Annotated[
    str,
    typer.Option(
        help="auto, value-iteration, policy-iteration, modified-policy-iteration, gauss-seidel "
        "or linear-program."
    ),
]
Tol = Annotated[float, typer.Option(help="The error bound to prove.")]
MaxIterations = Annotated[int | None, typer.Option(help="Fail after this many iterations.")]
TimeLimit = Annotated[float | None, typer.Option(help="Fail after this many seconds.")]
All = Annotated[bool, typer.Option("--all", help="Print every state, however many.")]


def solve(
    model: options.Model,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    method: Method = "auto",
    tol: Tol = 1e-6,
    max_iterations: MaxIterations = None,
    time_limit: TimeLimit = None,
    everything: All = False,
    csv: options.CsvFile = None,
    plot: options.PlotFile = None,
    json: options.Json = False,
) -> None:
    """Find the optimal values and policy."""
    from mdpkit import solvers
    from mdpkit.cli.solution_text import solution_fields, solution_text

    mdp = options.load_model(model, settings, objective)
    solution = solvers.solve(
        mdp, method=method, tol=tol, max_iterations=max_iterations, time_limit=time_limit
    )
    if json:
        show_json(solution_fields(solution))
    else:
        show(solution_text(solution, everything=everything))
