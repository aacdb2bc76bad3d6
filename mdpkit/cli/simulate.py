"""`mdpkit simulate`: episodes under the optimal policy or another."""

from __future__ import annotations

from typing import Annotated

import typer

from mdpkit.cli import options
from mdpkit.cli.terminal import aligned, show, show_json

Policy = Annotated[
    str,
    typer.Option(help='"optimal", "uniform", or the label of an action to take in every state.'),
]
Episodes = Annotated[int, typer.Option(help="How many episodes to run.")]
MaxSteps = Annotated[int, typer.Option(help="Cut an episode off after this many steps.")]


def simulate(
    model: options.Model,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    policy: Policy = "optimal",
    episodes: Episodes = 1000,
    max_steps: MaxSteps = 10_000,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Run episodes, and estimate a policy's value."""
    from mdpkit import solvers

    mdp = options.load_model(model, settings, objective)
    chosen = solvers.solve(mdp) if policy == "optimal" else policy
    run = solvers.simulate(mdp, chosen, episodes=episodes, max_steps=max_steps, seed=seed)
    (low, high), length, truncated = (
        run.interval,
        float(run.lengths.mean()),
        int(run.truncated.sum()),
    )
    if json:
        summary = {
            "episodes": episodes,
            "mean": run.mean,
            "interval": [low, high],
            "mean_length": length,
        }
        show_json(
            {**summary, "returns": run.returns, "lengths": run.lengths, "truncated": run.truncated}
        )
        return
    rows = [
        ["episodes", f"{episodes:,}"],
        ["mean return", f"{run.mean:.6g}"],
        ["95% interval", f"{low:.6g} to {high:.6g}"],
        ["mean length", f"{length:.6g}"],
    ]
    if truncated:
        rows.append(["truncated", f"{truncated:,}, whose returns count only {max_steps:,} steps"])
    show(aligned(rows))
