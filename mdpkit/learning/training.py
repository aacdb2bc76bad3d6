"""This module holds `learn`, which checks its arguments and runs them as an `Experiment`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from copy import copy, deepcopy
from difflib import get_close_matches

from mdpkit.core.arguments import check_executor, whole_number
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, MdpError, warn
from mdpkit.learning.agents import ActionValueAgent, Planner
from mdpkit.learning.phases import Phase, phases_of
from mdpkit.learning.prediction import Prediction
from mdpkit.learning.protocol import Agent
from mdpkit.learning.run import Run
from mdpkit.learning.scheduling import has_kernel, on_executor, on_threads
from mdpkit.learning.trial import NEVER, Experiment

_STEPS_FOR_UNTIL = 10_000_000
_MEMORY_IN_A_CHANGING_WORLD = 50


def learn(
    mdp: MDP,
    agent: Agent,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    until: Callable[[Ints], object] | None = None,
    max_steps: int = 10_000,
    runs: int = 1,
    seed: int = 0,
    snapshot_every: int | None = None,
    executor: Executor | None = None,
) -> Run:
    """Let copies of `agent` learn `mdp` from sampled steps, in independent runs.

    A run ends at the first of `episodes`, `steps` and `until`, of which one must be given.

    Args:
        mdp: A model whose objective is `discounted`, `total`, `horizon` or `average`.
        agent: An instance of `Agent`. It is left as it was.
        episodes: The most episodes of a run.
        steps: The most steps of a run. With `until` alone, it is ten million.
        until: A test of the greedy policy, made at the end of each episode.
        max_steps: The length at which an episode is truncated.
        runs: The number of runs.
        seed: Run `i` depends on this and on `i` alone: not on `runs`, threads or `executor`.
        snapshot_every: The episodes between snapshots; or the steps, if `steps` is given and
            `until` is not.
        executor: Where to run. The agent and `until` must pickle to reach another process.

    Returns:
        The runs, with their curves, learned policies and true values.

    Raises:
        MdpError: An argument is wrong, or the agent raised an exception or took an illegal action.
        LimitError: There would be too many runs or records.
    """
    _check_kinds(mdp, agent, until, executor)
    _warn_of_misspelled_methods(type(agent))
    if episodes is None and steps is None:
        if until is None:
            raise MdpError("say how long to learn: give episodes, steps or until")
        steps = _STEPS_FOR_UNTIL
    agent, phases = _copied(agent), phases_of(mdp)
    experiment = Experiment(
        phases=phases,
        agent=_adapted(agent, phases),
        runs=whole_number("runs", runs, 1),
        seed=whole_number("the seed", seed),
        episodes=_count("episodes", episodes),
        steps=_count("steps", steps),
        max_steps=min(whole_number("max_steps", max_steps, 1), _count("steps", steps)),
        until=until,
        snapshot_every=_count("snapshot_every", snapshot_every),
        keeps_snapshots=not has_kernel(agent, phases),
    )
    experiment.check_size()
    histories = on_executor(experiment, executor) if executor else on_threads(experiment)
    return Run(mdp, agent, experiment, histories)


def _check_kinds(mdp: object, agent: object, until: object, executor: object) -> None:
    check_model(mdp)
    if not isinstance(agent, Agent):
        is_class = isinstance(agent, type) and issubclass(agent, Agent)
        hint = "call the class" if is_class else "derive your own class from `mdpkit.Agent`"
        message = f"expected an agent such as QLearning(), not {agent!r}"
        raise MdpError(Diagnostic(message, help=hint))
    if not (until is None or callable(until)):
        raise MdpError(f"until must be a function of the greedy policy, not {until!r}")
    check_executor(executor)


def _warn_of_misspelled_methods(kind: type[Agent]) -> None:
    """Warn of a user's method that nearly has the name of one that the class still inherits."""
    own: set[str] = set()
    inherited: set[str] = set()
    for base in kind.__mro__:
        names = inherited if base.__module__.startswith("mdpkit.") else own
        names.update(k for k, member in vars(base).items() if callable(member) and k[0] != "_")
    for name in sorted(own - inherited):
        if near := get_close_matches(name.lower(), inherited - own, n=1, cutoff=0.8):
            hint = f"did you mean `{near[0]}`? If it is a helper, name it `_{name}`"
            warn(Diagnostic(f"`learn` does not call {kind.__name__}.{name}", help=hint))


def _count(name: str, value: int | None) -> int:
    return NEVER if value is None else min(whole_number(name, value, 1), NEVER - 1)


def _copied(agent: Agent) -> Agent:
    try:
        return deepcopy(agent)
    except TypeError as error:
        message = f"each run needs its own copy of the agent, but {error}"
        raise MdpError(Diagnostic(message, help="make such an attribute in `start`")) from error


def _adapted(agent: Agent, phases: tuple[Phase, ...]) -> Agent:
    """Return `agent` with first values that are to be maximized, and with its default memory."""
    agent, sign = copy(agent), phases[0].mdp.objective.sign
    if isinstance(agent, ActionValueAgent):
        agent.initial_q = sign * agent.initial_q + 0.0
    if isinstance(agent, Prediction):
        agent.initial_value = sign * agent.initial_value + 0.0
    if isinstance(agent, Planner):
        usual = _MEMORY_IN_A_CHANGING_WORLD if len(phases) > 1 else NEVER
        usual = 1 if all(phase.is_deterministic.all() for phase in phases) else usual
        agent.memory = min(agent.memory or usual, NEVER)
    return agent
