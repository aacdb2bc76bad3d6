"""`mdpkit simulate` runs episodes under the optimal policy or another."""

from typing import Any

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.display.alignment import aligned


@options.model_command
@click.option(
    "--policy",
    default="optimal",
    help='"optimal", a policy of the model, "uniform", or an action to take in every state.',
)
@click.option("--episodes", default=1000, help="How many episodes to run.")
@options.max_steps
@options.seed
@options.json
def simulate(
    policy: str, episodes: int, max_steps: int, seed: int, json: bool, **source: Any
) -> None:
    """Run episodes, and estimate a policy's value."""
    mdp = mdpkit.load(**source)
    chosen = mdpkit.solve(mdp) if policy == "optimal" and policy not in mdp.policies else policy
    run = mdpkit.simulate(mdp, chosen, episodes=episodes, max_steps=max_steps, seed=seed)
    (low, high), length = run.interval, float(run.lengths.mean())
    if json:
        summary = {"mean": run.mean, "interval": [low, high], "mean_length": length}
        by_episode = {"returns": run.returns, "lengths": run.lengths, "truncated": run.truncated}
        show_json({"episodes": episodes} | summary | by_episode)
        return
    rows = [
        ["episodes", f"{episodes:,}"],
        ["mean return", f"{run.mean:.6g}"],
        ["95% interval", f"{low:.6g} to {high:.6g}"],
        ["mean length", f"{length:.6g}"],
    ]
    if truncated := int(run.truncated.sum()):
        rows.append(["truncated", f"{truncated:,}, whose returns count only {max_steps:,} steps"])
    show(aligned(rows))
