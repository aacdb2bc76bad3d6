"""Loops that cannot be vectorized are written once: Python runs them if small, numba if large."""

from collections.abc import Callable
from functools import cache
from inspect import isfunction
from typing import Any, TypeVar

import numpy as np

from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.workers import interruptible

T = TypeVar("T")

_INTERPRETED_SIZE = 100_000
"""Nonzeros that Python gets through sooner than numba loads."""


def needs_compiling(rows: Rows) -> bool:
    return rows.large or rows.size >= _INTERPRETED_SIZE


def run_loop(loop: Callable[..., T], compiled: bool, *arguments: Any) -> T:
    """Run `loop`, on numbers, arrays and tuples of them. It may call its module's helpers.

    Compiled, it sees int32 arrays as unsigned, which spares numba's wrap-around test.
    """
    if compiled:
        loop = _compile(loop)
    return loop(*_convert(_unsigned if compiled else memoryview, arguments))


def run_over(loop: Callable[..., T], rows: Rows, *arguments: Any) -> T:
    """Run a loop that goes over all of `rows` in one call."""
    return interruptible(rows.size, lambda: run_loop(loop, needs_compiling(rows), *arguments))


def _convert(view: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_convert(view, item) for item in value])
    return view(value) if isinstance(value, np.ndarray) else value


def _unsigned(array: Any) -> Any:
    return array.view(np.uint32) if array.dtype == np.int32 else array


@cache
def _compile(loop: Callable[..., Any]) -> Callable[..., Any]:
    from mdpkit.core.jit import allow_in_kernels, kernel

    for name, helper in list(loop.__globals__.items()):
        if name.startswith("_") and isfunction(helper) and helper.__module__ == loop.__module__:
            allow_in_kernels(helper)
    return kernel(loop)
