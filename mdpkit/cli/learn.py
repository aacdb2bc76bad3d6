"""`mdpkit learn` makes agents from its options, and lets each of them learn a model."""

from __future__ import annotations

import inspect
import re
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.core.files import claim
from mdpkit.errors import Diagnostic, MdpError, unknown

if TYPE_CHECKING:
    from mdpkit.learning import Agent

T = TypeVar("T")

_DEFAULT_EPISODES = 100
_DEFAULT_STEPS = 10_000
_AGENTS = {
    "q-learning": "QLearning",
    "sarsa": "Sarsa",
    "expected-sarsa": "ExpectedSarsa",
    "dyna-q": "DynaQ",
    "dyna-q+": "DynaQPlus",
    "prioritized-sweeping": "PrioritizedSweeping",
    "double-q-learning": "DoubleQLearning",
    "n-step-sarsa": "NStepSarsa",
    "sarsa-lambda": "SarsaLambda",
    "monte-carlo-control": "MonteCarloControl",
    "td-prediction": "TDPrediction",
    "monte-carlo-prediction": "MonteCarloPrediction",
}
_MEASURES = "return", "length", "cumulative-reward", "regret", "rms-error", "policy-value"


def _items(_: click.Context, __: click.Parameter, lists: Sequence[str]) -> list[str]:
    """Split each list at its commas, but not at those within parentheses."""
    items = (item.strip() for text in lists for item in re.split(r",(?![^(]*\))", text))
    return list(dict.fromkeys(items))


_list_option = partial(click.option, metavar="LIST", multiple=True, callback=_items)


@options.model_command
@_list_option(
    "--agent",
    default=["q-learning"],
    help=f"{', '.join(_AGENTS)}; or your own class, as FILE.py:CLASS.",
)
@_list_option("--alpha", help="The step size, or decay(START, END, episodes=N).")
@_list_option("--alpha-decay", help="Update n has alpha / n**decay.")
@_list_option("--epsilon", help="The probability of a random action, or a decay.")
@_list_option("--initial-q", help="Every action's first value.")
@_list_option("--planning-steps", help="Planned updates for each step.")
@_list_option("--memory", help="Outcomes of a pair that the model weighs.")
@_list_option("--kappa", help="Dyna-Q+'s bonus for a long untried pair.")
@_list_option("--theta", help="The error above which sweeping queues.")
@_list_option("--n", help="The rewards in a target of n-step Sarsa.")
@_list_option("--lam", help="The decay of the traces of Sarsa(lambda).")
@_list_option("--policy", help="The policy whose values a prediction agent learns.")
@_list_option("--initial-value", help="Every state's first value, in prediction.")
@click.option("--episodes", type=int, help="Episodes in a run.")
@click.option("--steps", type=int, help="Steps in a run.")
@options.max_steps
@click.option("--runs", default=10, help="Independent runs of each agent.")
@click.option("--measure", type=click.Choice(_MEASURES), help="What the curve shows.")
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

    A run is 100 episodes by default, or 10,000 steps if the model's episodes never end.
    """
    from mdpkit.cli.learning_text import learning_fields, learning_text
    from mdpkit.learning.curves import stacked
    from mdpkit.learning.run import curves_of

    agents = _agents(agent, {name: items for name, items in lists.items() if items})
    mdp = mdpkit.load(model, params=params, objective=objective)
    if episodes is None and steps is None:
        if mdp.terminal.any() or mdp.objective.steps:
            episodes = _DEFAULT_EPISODES
        else:
            steps = _DEFAULT_STEPS
    if measure == "cumulative-reward" and steps is None:
        raise MdpError("the cumulative reward is kept when steps is given; add --steps")
    if measure in ("rms-error", "policy-value"):
        # An agent that has no table is refused after one step, and not after all its training.
        for one in agents:
            _ = mdpkit.learn(mdp, one, steps=1).q
    train = partial(mdpkit.learn, mdp, episodes=episodes, steps=steps, max_steps=max_steps)
    measure = measure and measure.replace("-", " ")
    with options.executor(scheduler) as executor:
        results = [train(one, runs=runs, seed=seed, executor=executor) for one in agents]
    if csv:
        mdpkit.formats.write_csv(csv, stacked(curves_of(results, measure)))
    if plot:
        mdpkit.plot.save(mdpkit.plot.learning_curves(results, measure=measure), plot)
    if json:
        show_json(learning_fields(results, measure))
    else:
        show(learning_text(results, measure))


def _agents(names: list[str], lists: Mapping[str, list[str]]) -> list[Agent]:
    """Return each named agent, with every combination of the listed settings that it takes."""
    kinds = [_agent_class(name) for name in names]
    own = {kind: [name for name in _parameters(kind) if name in lists] for kind in kinds}
    for setting in lists:
        if not any(setting in settings for settings in own.values()):
            message = f"{_flag(setting)} is no setting of {' or '.join(k.name for k in own)}"
            raise MdpError(Diagnostic(message, help="choose an --agent that has it"))
    choices = {name: [_setting(name, item) for item in items] for name, items in lists.items()}
    return [
        _call_users_code(
            f"{kind.__name__}()", partial(kind, **dict(zip(settings, values, strict=True)))
        )
        for kind, settings in own.items()
        for values in product(*(choices[setting] for setting in settings))
    ]


def _parameters(kind: type[Agent]) -> list[str]:
    """Return the keywords of a class, with the inherited ones if it passes unknown ones on."""
    parameters = inspect.signature(kind).parameters
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    inherited = getattr(kind, "__dataclass_fields__", ()) if passes_on else ()
    return list(dict.fromkeys([*parameters, *inherited]))


def _agent_class(name: str) -> type[Agent]:
    """Return the class for an item of `--agent`: a bundled agent's name, or FILE.py:CLASS."""
    file, _, class_name = (f"{name}:" if name.endswith(".py") else name).rpartition(":")
    if file:
        return _users_class(Path(file), class_name)
    if class_name := _AGENTS.get(name.lower().replace("-plus", "+"), ""):
        kind: type[Agent] = getattr(mdpkit, class_name)
        return kind
    raise MdpError(unknown("agent", name, _AGENTS))


def _users_class(path: Path, name: str) -> type[Agent]:
    """Run a Python file, which may import its neighbours, and return one of its agent classes."""
    if not path.is_file():
        raise MdpError(f"there is no file {path}")
    claim(path, "the file of an agent")
    sys.path.append(str(path.parent))
    found = _call_users_code(str(path), partial(runpy.run_path, str(path), run_name="<agent>"))
    kinds = {k: v for k, v in found.items() if isinstance(v, type) and issubclass(v, mdpkit.Agent)}
    if name in kinds:
        return kinds[name]
    own = [f"{path}:{key}" for key, kind in kinds.items() if kind.__module__ == "<agent>"]
    message = f"{path} has no agent class `{name}`" if name else f"name a class in {path}"
    hint = f"write --agent {' or '.join(own)}" if own else "derive your class from `mdpkit.Agent`"
    raise MdpError(Diagnostic(message, help=hint))


def _call_users_code(subject: str, call: Callable[[], T]) -> T:
    """Return `call()`. An exception in a user's code becomes a message."""
    from mdpkit.learning.driver import explain_exception

    try:
        return call()
    except MdpError:
        raise
    except Exception as error:
        raise explain_exception(subject, error) from error


def _setting(name: str, text: str) -> Any:
    """Return the value of one item of an agent's option, which may be a `decay`."""
    from mdpkit.language import parse_constant

    if name == "policy":
        return text
    if call := re.fullmatch(r"decay\(([^,]*),([^,]*),(?:\s*episodes\s*=)?([^,]*)\)", text):
        start, end, episodes = (parse_constant(part.strip(), _flag(name)) for part in call.groups())
        return mdpkit.decay(start, end, episodes=episodes)
    return parse_constant(text, _flag(name))


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"
