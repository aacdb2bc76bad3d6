"""This module runs Hypothesis in isolation, and calls functions with a time limit."""

from __future__ import annotations

import ctypes
import math
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from mdpkit.core.workers import start_daemon

T = TypeVar("T")

_TICK = 0.05
"""The seconds between two looks at a running call."""


class TimedOut(Exception):
    """A call did not return in time. The message says where it was."""


class _Found(Exception):
    """A test raises this to make Hypothesis shrink its example."""


def search(strategy: SearchStrategy[T], fails: Callable[[T], bool], count: int, seed: int) -> None:
    """Call `fails` on up to `count` examples, and shrink the first for which it is true.

    The examples depend on `seed` alone, whatever the current profile, and nothing is printed or
    stored. The caller may be a test of Hypothesis itself.
    """
    if hypothesis.currently_in_test_context():
        # Hypothesis refuses to nest tests, and knows of a running one only in its own thread.
        call_in_thread(math.inf, search, strategy, fails, count, seed)
        return

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        backend="hypothesis",
        database=None,
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
    )
    @hypothesis.given(strategy)
    def test(example: T) -> None:
        if fails(example):
            raise _Found

    # A function that draws random numbers may not fail twice on one example, but it has failed.
    with suppress(_Found, Flaky, Unsatisfiable):
        test()


def call_in_thread(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Return what `function` does, or raise what it raises, from a thread of its own.

    Raises:
        TimedOut: It ran for more than `seconds`, not counting the time in which numba compiled. It
            is stopped at its next line of Python.
    """
    outcome, thread = start_daemon(partial(function, *arguments))
    try:
        while seconds > 0 and not outcome.done():
            thread.join(min(seconds, _TICK))
            seconds -= 0 if _is_compiling() else _TICK
        if not outcome.done() and (frame := sys._current_frames().get(thread.ident or 0)):
            place = traceback.extract_stack(frame, 1)[0]
            raise TimedOut(f"in {place.name}, at {place.filename}:{place.lineno}")
    finally:
        if not outcome.done():
            # Python has no other way to stop a thread, which would else keep a core busy.
            stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
            stop(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    return outcome.result()


def _is_compiling() -> bool:
    """Return whether any thread is in numba's compiler, which a solver may be waiting for."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    modules = (frame.f_globals.get("__name__", "") for stack in stacks for frame, _ in stack)
    return any(module.startswith("numba.core.") for module in modules)
