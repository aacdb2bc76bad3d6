"""`learn`: check the call, then spread its runs over threads or over the caller's executor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from threading import Event

import numpy as np

from mdpkit import limits
from mdpkit.core import progress
from mdpkit.core.arguments import check_executor, whole_number
from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.threads import thread_count
from mdpkit.core.types import Ints
from mdpkit.errors import MdpError
from mdpkit.learning.agents import AGENTS, Agent
from mdpkit.learning.learner import NEVER
from mdpkit.learning.life import History, Life, Task
from mdpkit.learning.run import Run
from mdpkit.learning.worlds import Timeline

_STEPS_FOR_UNTIL = 10_000_000
_MOST_BATCHES = 32
"""Each batch for an executor carries a copy of the model."""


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
    """Let `agent` learn `mdp` from nothing, `runs` times over.

    A run ends after `episodes`, after `steps`, or once `until(greedy policy)` holds at the end of
    an episode, whichever is first; `until` alone gets ten million steps. An episode is truncated
    after `max_steps`. The first run leaves a snapshot every `snapshot_every` points of its curve.

    Run `i` depends on `seed` and `i` alone: not on `runs`, on threads, or on the `executor`.
    """
    _check_kinds(mdp, agent, until, executor)
    if episodes is None and steps is None:
        if until is None:
            raise MdpError("say how long to learn: give episodes, steps or until")
        steps = _STEPS_FOR_UNTIL
    task = Task(
        timeline=Timeline.of(mdp),
        agent=agent,
        runs=whole_number("runs", runs, 1),
        seed=whole_number("the seed", seed),
        episodes=_count("episodes", episodes),
        steps=_count("steps", steps),
        max_steps=min(whole_number("max_steps", max_steps, 1), _count("steps", steps)),
        until=until,
        snapshot_every=_count("snapshot_every", snapshot_every),
    )
    points = 0 if until else min(task.steps, task.episodes)
    snapshots = points // task.snapshot_every * mdp.n_pairs
    limits.RECORDS.check(task.runs * (mdp.n_pairs + points) + snapshots, "this experiment")
    limits.RUNS.check(task.runs, "this experiment")
    return Run(mdp, task, _on_executor(task, executor) if executor else _on_threads(task))


def _check_kinds(mdp: object, agent: object, until: object, executor: object) -> None:
    check_model(mdp)
    if not isinstance(agent, AGENTS):
        raise MdpError(f"expected an agent such as QLearning(), not {agent!r}")
    if not (until is None or callable(until)):
        raise MdpError(f"until must be a function of the greedy policy, not {until!r}")
    check_executor(executor)


def _count(name: str, value: int | None) -> int:
    return NEVER if value is None else min(whole_number(name, value, 1), NEVER - 1)


def _on_threads(task: Task) -> list[History]:
    """This thread and its helpers each take the next run that nobody has."""
    histories: dict[int, History] = {}
    waiting = iter(range(task.runs))
    stopped = Event()

    def work(report: bool) -> None:
        try:
            for number in waiting:
                life = Life(task, number)
                while not life.over:
                    if stopped.is_set():
                        return
                    life.advance()
                    if report:
                        progress.report("learning", (len(histories) + life.progress) / task.runs)
                histories[number] = life.history()
        except BaseException:
            stopped.set()
            raise

    # `until` is the caller's code, which need not be safe in threads.
    n_helpers = 0 if task.until else min(thread_count(), task.runs) - 1
    with ThreadPoolExecutor(max(n_helpers, 1)) as pool:
        try:
            helpers = [pool.submit(copy_context().run, work, False) for _ in range(n_helpers)]
            work(True)
            for helper in helpers:
                helper.result()
        finally:
            stopped.set()
    return [histories[number] for number in range(task.runs)]


def _on_executor(task: Task, executor: Executor) -> list[History]:
    batches = np.array_split(np.arange(task.runs), min(task.runs, _MOST_BATCHES))
    futures = [executor.submit(_live, task, batch.tolist()) for batch in batches]
    try:
        histories: list[History] = []
        for future in futures:
            progress.report("learning", len(histories) / task.runs)
            histories += future.result()
        return histories
    finally:
        for future in futures:
            future.cancel()


def _live(task: Task, numbers: Sequence[int]) -> list[History]:
    histories = []
    for number in numbers:
        life = Life(task, number)
        while not life.over:
            life.advance()
        histories.append(life.history())
    return histories
