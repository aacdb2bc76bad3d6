"""This module spreads the runs of an experiment over threads, or over the caller's executor."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import fields
from threading import Event

import numpy as np

from mdpkit.analysis.simulation import is_tabulated
from mdpkit.core import progress
from mdpkit.core.loops import can_compile
from mdpkit.core.workers import single_threaded, thread_count
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.learning.agents import AGENTS
from mdpkit.learning.driver import PythonTrial
from mdpkit.learning.phases import Phase
from mdpkit.learning.protocol import Agent
from mdpkit.learning.trial import Experiment, History

_MAX_BATCHES = 32
"""Each batch for an executor carries a copy of the model."""


def has_kernel(agent: Agent, phases: tuple[Phase, ...]) -> bool:
    """Return whether the compiled loop would do exactly what the agent's own methods do."""
    objective = phases[0].mdp.objective
    return (
        isinstance(agent, AGENTS)
        and type(agent) in AGENTS
        and vars(agent).keys() == {field.name for field in fields(agent)}
        and not (objective.is_average or objective.steps)
        and all(is_tabulated(phase.mdp) for phase in phases)
        and can_compile()
    )


def on_threads(experiment: Experiment, numbers: Sequence[int] | None = None) -> list[History]:
    """Return the history of some runs, or of all. Each thread takes the next that is free."""
    if is_compiled := has_kernel(experiment.agent, experiment.phases):
        from mdpkit.learning.compiled import CompiledTrial
    histories: dict[int, History] = {}
    numbers = numbers or range(experiment.runs)
    waiting, stopped = iter(numbers), Event()

    def work(reports: bool) -> None:
        try:
            for number in waiting:
                trial = (CompiledTrial if is_compiled else PythonTrial)(experiment, number)
                while not trial.is_over:
                    if stopped.is_set():
                        return
                    trial.advance()
                    if reports:
                        share = (len(histories) + trial.progress) / len(numbers)
                        progress.report("learning", share)
                histories[number] = trial.history()
        except BaseException:
            stopped.set()
            raise

    # The caller's own code holds the GIL, and need not be safe in threads.
    n_helpers = min(thread_count(), len(numbers)) - 1 if is_compiled and not experiment.until else 0
    with ThreadPoolExecutor(max(n_helpers, 1)) as pool:
        try:
            helpers = [pool.submit(copy_context().run, work, False) for _ in range(n_helpers)]
            work(True)
            for helper in helpers:
                helper.result()
        finally:
            stopped.set()
    return [histories[number] for number in numbers]


def on_executor(experiment: Experiment, executor: Executor) -> list[History]:
    """Return the history of each run, from batches of runs that are submitted to `executor`."""
    from mdpkit.core.cluster import Watched

    batches = np.array_split(np.arange(experiment.runs), min(experiment.runs, _MAX_BATCHES))
    watched, futures = Watched(executor), []
    try:
        for batch in batches:
            futures.append(watched.submit(_run_batch, experiment, batch.tolist()))
        histories: list[History] = []
        for future in futures:
            progress.report("learning", len(histories) / experiment.runs)
            histories += watched.result(future)
        return histories
    except (AttributeError, TypeError, pickle.PicklingError):
        # Only the executor knows whether it pickles, and what its own pickler can take.
        _check_pickles("until", experiment.until)
        _check_pickles("the agent", experiment.agent)
        raise
    finally:
        for future in futures:
            future.cancel()


def _check_pickles(name: str, value: object) -> None:
    try:
        pickle.dumps(value)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        message = f"{name} cannot be pickled, so it cannot reach the executor's processes"
        hint = "define it at the top level of a module, or learn without an executor"
        raise MdpError(Diagnostic(message, notes=(str(error),), help=hint)) from None


def _run_batch(experiment: Experiment, numbers: Sequence[int]) -> list[History]:
    """Return the histories of some runs. This is the task that a worker is given."""
    with single_threaded(), progress.listening(None):
        return on_threads(experiment, numbers)
