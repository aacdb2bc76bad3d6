"""`mdpkit learn`: learning curves beside the true optimum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from enum import StrEnum
from functools import partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from mdpkit.cli import options
from mdpkit.cli.terminal import aligned, show, show_json
from mdpkit.errors import Diagnostic, MdpError, did_you_mean

if TYPE_CHECKING:
    from mdpkit.learning import Agent, Run

_DEFAULT_EPISODES = 100
_DEFAULT_STEPS = 10_000
_ROWS = 10


class Measure(StrEnum):
    RETURN = "return"
    LENGTH = "length"
    CUMULATIVE_REWARD = "cumulative-reward"


def _values(text: str) -> Any:
    return typer.Option(metavar="LIST", help=text)


def learn(
    model: options.Model,
    agent: Annotated[
        str, _values("q-learning, sarsa, expected-sarsa, dyna-q, dyna-q+, prioritized-sweeping.")
    ] = "q-learning",
    alpha: Annotated[str | None, _values("The step size.")] = None,
    alpha_decay: Annotated[str | None, _values("Update n has alpha / n**decay.")] = None,
    epsilon: Annotated[str | None, _values("The chance of a random action.")] = None,
    initial_q: Annotated[str | None, _values("Every action's first value.")] = None,
    planning_steps: Annotated[str | None, _values("Planned updates for each step.")] = None,
    memory: Annotated[str | None, _values("Outcomes of a pair that the model weighs.")] = None,
    kappa: Annotated[str | None, _values("Dyna-Q+'s bonus for a long untried pair.")] = None,
    theta: Annotated[str | None, _values("The error above which sweeping queues.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes in a run.")] = None,
    steps: Annotated[int | None, typer.Option(help="Steps in a run.")] = None,
    max_steps: Annotated[int, typer.Option(help="Truncate an episode here.")] = 10_000,
    runs: Annotated[int, typer.Option(help="Independent runs of each agent.")] = 10,
    shown: Annotated[
        Measure | None, typer.Option("--measure", help="The curve. The last needs --steps.")
    ] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    csv: options.CsvFile = None,
    plot: options.PlotFile = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Learning curves beside the true optimum. A comma list compares its values.

    A run is 100 episodes by default, or 10,000 steps if the model has no terminal state.
    """
    import mdpkit
    from mdpkit.learning import compare

    lists = {"alpha": alpha, "alpha_decay": alpha_decay, "epsilon": epsilon, "initial_q": initial_q}
    lists |= {"planning_steps": planning_steps, "memory": memory, "kappa": kappa, "theta": theta}
    agents = _agents(agent, {name: text for name, text in lists.items() if text is not None})
    mdp = options.load_model(model, settings, objective)
    if episodes is None and steps is None:
        if mdp.terminal.any():
            episodes = _DEFAULT_EPISODES
        else:
            steps = _DEFAULT_STEPS
    train = partial(mdpkit.learn, mdp, episodes=episodes, steps=steps, max_steps=max_steps)
    measure = shown and shown.replace("-", " ")
    with options.executor(scheduler) as executor:
        results = [train(one, runs=runs, seed=seed, executor=executor) for one in agents]
    if csv:
        mdpkit.formats.write_csv(csv, compare(results, measure))
    if plot:
        mdpkit.plot.save(mdpkit.plot.learning_curves(results, measure=measure), plot)
    if json:
        show_json(_fields(results, measure))
    else:
        show(_report(results, measure))


def _agents(names: str, lists: Mapping[str, str]) -> list[Agent]:
    """Each named agent, with every combination of the listed settings that it has."""
    kinds = [_kind(name) for name in _items(names)]
    own = {kind: [field.name for field in fields(kind) if field.name in lists] for kind in kinds}
    for setting in lists:
        if not any(setting in settings for settings in own.values()):
            message = f"{_flag(setting)} is no setting of {' or '.join(k.name for k in own)}"
            raise MdpError(Diagnostic(message, help="choose an --agent that has it"))
    numbers = {name: [_number(name, item) for item in _items(text)] for name, text in lists.items()}
    return [
        kind(**dict(zip(settings, values, strict=True)))
        for kind, settings in own.items()
        for values in product(*(numbers[setting] for setting in settings))
    ]


def _items(text: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text.split(",")))


def _kind(name: str) -> type[Agent]:
    from mdpkit.learning.agents import AGENTS

    kinds: dict[str, type[Agent]] = {kind.name.lower().replace(" ", "-"): kind for kind in AGENTS}
    if kind := kinds.get(name.lower().replace("-plus", "+")):
        return kind
    hint = did_you_mean(name, kinds) or f"the agents are {', '.join(kinds)}"
    raise MdpError(Diagnostic(f"there is no agent `{name}`", help=hint))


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
    from mdpkit.learning import Estimate, labels

    last = min(run.curve(measure, points=1).at[-1] for run in runs)
    curves = [run.curve(measure, points=_ROWS, last=last) for run in runs]
    names, first = labels([run.agent for run in runs]), curves[0]
    course = [[first.unit, *names, "optimum"]]
    for i, (before, at) in enumerate(pairwise([0, *first.at])):
        place = f"{at:,}" if first.unit == "step" or at == before + 1 else f"{before + 1:,}-{at:,}"
        means = [Estimate(curve.mean[i], curve.high[i] - curve.mean[i]) for curve in curves]
        # Where the world changes, one agent's n-th episode may be in another world than another's.
        optima = sorted(curve.optimum[i] for curve in curves)
        optimum = " to ".join(dict.fromkeys(str(Estimate(optima[end])) for end in (0, -1)))
        course += [[place, *map(str, means), optimum]]
    ends = [["at the end", "greedy policy's value", "steps", "updates", "truncated episodes"]]
    for name, run in zip(names, runs, strict=True):
        ends += [[name, *(str(Estimate.of(total)) for total in _totals(run).values())]]
    ends += [["optimum", str(Estimate(runs[0].optimal_value)), "", "", ""]]
    count = len(runs[0].steps)
    over = "in one run" if count == 1 else f"as the mean of {count:,} runs, with 95% confidence"
    tables = aligned(course, ">" * len(course[0])), aligned(ends, "<>>>>")
    return "\n\n".join([f"{first.title.capitalize()}, {over}", *tables])
