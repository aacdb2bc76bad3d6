"""`mdpkit learn`: learning curves beside the true optimum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import mdpkit
from mdpkit.cli import cluster, options
from mdpkit.cli.terminal import aligned, finding_fields, show, show_json
from mdpkit.errors import Diagnostic, MdpError, unknown

if TYPE_CHECKING:
    from mdpkit.learning import Agent, Curve, Run

_DEFAULT_EPISODES = 100
_DEFAULT_STEPS = 10_000
_ROWS = 10


def _items(_: click.Context, __: click.Parameter, lists: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(item.strip() for text in lists for item in text.split(",")))


_list_option = partial(click.option, metavar="LIST", multiple=True, callback=_items)


@options.model_command
@_list_option(
    "--agent",
    default=["q-learning"],
    help="q-learning, sarsa, expected-sarsa, dyna-q, dyna-q+, prioritized-sweeping.",
)
@_list_option("--alpha", help="The step size.")
@_list_option("--alpha-decay", help="Update n has alpha / n**decay.")
@_list_option("--epsilon", help="The chance of a random action.")
@_list_option("--initial-q", help="Every action's first value.")
@_list_option("--planning-steps", help="Planned updates for each step.")
@_list_option("--memory", help="Outcomes of a pair that the model weighs.")
@_list_option("--kappa", help="Dyna-Q+'s bonus for a long untried pair.")
@_list_option("--theta", help="The error above which sweeping queues.")
@click.option("--episodes", type=int, help="Episodes in a run.")
@click.option("--steps", type=int, help="Steps in a run.")
@options.max_steps
@click.option("--runs", default=10, help="Independent runs of each agent.")
@click.option(
    "--measure",
    type=click.Choice(["return", "length", "cumulative-reward"]),
    help="The curve. The last needs --steps.",
)
@options.seed
@options.scheduler
@options.csv
@options.plot
@options.json
def learn(
    model: str,
    params: options.Params,
    objective: str | None,
    agent: list[str],
    episodes: int | None,
    steps: int | None,
    max_steps: int,
    runs: int,
    measure: str | None,
    seed: int,
    scheduler: str | None,
    csv: Path | None,
    plot: Path | None,
    json: bool,
    **lists: list[str],
) -> None:
    """Learning curves beside the true optimum. A comma list, or a repeat, compares values.

    A run is 100 episodes by default, or 10,000 steps if the model has no terminal state.
    """
    from mdpkit.learning import compare

    agents = _agents(agent, {name: items for name, items in lists.items() if items})
    mdp = mdpkit.load(model, params=params, objective=objective)
    if episodes is None and steps is None:
        if mdp.terminal.any():
            episodes = _DEFAULT_EPISODES
        else:
            steps = _DEFAULT_STEPS
    train = partial(mdpkit.learn, mdp, episodes=episodes, steps=steps, max_steps=max_steps)
    measure = measure and measure.replace("-", " ")
    with cluster.executor(scheduler) as executor:
        results = [train(one, runs=runs, seed=seed, executor=executor) for one in agents]
    if csv:
        mdpkit.formats.write_csv(csv, compare(results, measure))
    if plot:
        mdpkit.plot.save(mdpkit.plot.learning_curves(results, measure=measure), plot)
    if json:
        show_json(_fields(results, measure))
    else:
        show(_report(results, measure))


def _agents(names: list[str], lists: Mapping[str, list[str]]) -> list[Agent]:
    """Each named agent, with every combination of the listed settings that it has."""
    kinds = [_kind(name) for name in names]
    own = {kind: [field.name for field in fields(kind) if field.name in lists] for kind in kinds}
    for setting in lists:
        if not any(setting in settings for settings in own.values()):
            message = f"{_flag(setting)} is no setting of {' or '.join(k.name for k in own)}"
            raise MdpError(Diagnostic(message, help="choose an --agent that has it"))
    numbers = {name: [_number(name, item) for item in items] for name, items in lists.items()}
    return [
        kind(**dict(zip(settings, values, strict=True)))
        for kind, settings in own.items()
        for values in product(*(numbers[setting] for setting in settings))
    ]


def _kind(name: str) -> type[Agent]:
    from mdpkit.learning.agents import AGENTS

    kinds: dict[str, type[Agent]] = {kind.name.lower().replace(" ", "-"): kind for kind in AGENTS}
    if kind := kinds.get(name.lower().replace("-plus", "+")):
        return kind
    raise MdpError(unknown("agent", name, kinds))


def _number(setting: str, text: str) -> Any:
    from mdpkit.language import parse_constant

    return parse_constant(text, _flag(setting))


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _fields(runs: Sequence[Run], measure: str | None) -> dict[str, Any]:
    curves = [run.curve(measure) for run in runs]
    agents = [
        {"agent": run.agent.name, "settings": asdict(run.agent)}
        | {name: getattr(curve, name) for name in ("mean", "low", "high", "optimum")}
        | _totals(run)
        | {"notes": list(map(finding_fields, run.notes))}
        for run, curve in zip(runs, curves, strict=True)
    ]
    heading = {"measure": curves[0].measure, "unit": curves[0].unit, "runs": len(runs[0].steps)}
    return heading | {"optimal_value": runs[0].optimal_value, "agents": agents}


def _totals(run: Run) -> dict[str, Any]:
    return {
        "policy_value": run.policy_value,
        "steps": run.steps,
        "updates": run.updates,
        "truncated": np.ma.filled(run.truncated, False).sum(axis=1),
    }


def _report(runs: Sequence[Run], measure: str | None) -> str:
    from mdpkit.learning import labels

    last = min(run.curve(measure, points=1).at[-1] for run in runs)
    curves = [run.curve(measure, points=_ROWS, last=last) for run in runs]
    names, count = labels([run.agent for run in runs]), len(runs[0].steps)
    over = "in one run" if count == 1 else f"as the mean of {count:,} runs, with 95% confidence"
    parts = [f"{curves[0].title.capitalize()}, {over}", _course(curves, names), _ends(runs, names)]
    notes = next((run.notes for run in runs if run.notes), ())
    return "\n\n".join([*parts, *(note.render("note") for note in notes)])


def _course(curves: Sequence[Curve], names: Sequence[str]) -> str:
    from mdpkit.learning import Estimate

    unit = curves[0].unit
    rows = [[unit, *names, "optimum"]]
    for i, (before, at) in enumerate(pairwise([0, *curves[0].at])):
        place = f"{at:,}" if unit == "step" or at == before + 1 else f"{before + 1:,}-{at:,}"
        means = [Estimate(curve.mean[i], curve.high[i] - curve.mean[i]) for curve in curves]
        # Where the world changes, one agent's n-th episode may be in another world than another's.
        optima = sorted(curve.optimum[i] for curve in curves)
        optimum = " to ".join(dict.fromkeys(str(Estimate(optima[end])) for end in (0, -1)))
        rows += [[place, *map(str, means), optimum]]
    return aligned(rows, ">" * len(rows[0]))


def _ends(runs: Sequence[Run], names: Sequence[str]) -> str:
    from mdpkit.learning import Estimate

    ends = [["at the end", "greedy policy's value", "steps", "updates", "truncated episodes"]]
    for name, run in zip(names, runs, strict=True):
        ends += [[name, *(str(Estimate.of(total)) for total in _totals(run).values())]]
    ends += [["optimum", str(Estimate(runs[0].optimal_value)), "", "", ""]]
    return aligned(ends, "<>>>>")
