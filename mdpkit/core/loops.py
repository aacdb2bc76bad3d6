"""Loops that cannot be vectorized. Each is written once: Python or numba runs it, by its size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from inspect import isfunction
from typing import Any, TypeVar

import numpy as np

from mdpkit.core.context import assigned

T = TypeVar("T")

_is_repeated: ContextVar[bool] = ContextVar("is_repeated", default=False)


@contextmanager
def repeated() -> Iterator[None]:
    """Mark a job as one of many, which together repay loading numba at a smaller size."""
    with assigned(_is_repeated, True):
        yield


def is_repeated() -> bool:
    """Return whether the job at hand is one of many."""
    return _is_repeated.get()


def run_loop(loop: Callable[..., T], compiled: bool, *arguments: Any) -> T:
    """Run `loop` on numbers, arrays and tuples of them. It may call its module's private helpers.

    A compiled loop sees int32 arrays as unsigned, which spares numba's test for negative indices.
    An interpreted one sees memory views, whose items are Python's own, faster numbers.
    """
    return bind_loop(loop, compiled, *arguments)()


def bind_loop(loop: Callable[..., T], compiled: bool, *first: Any) -> Callable[..., T]:
    """Return `run_loop` with its `first` arguments prepared once, for many short calls."""
    is_compiled = compiled and can_compile()
    view: Callable[[Any], Any] = _unsigned if is_compiled else memoryview
    bound = partial(_compile(loop) if is_compiled else loop, *_convert(view, first))
    return lambda *rest: bound(*_convert(view, rest))


@cache
def can_compile() -> bool:
    """Load numba, and return False if the user has switched its compiler off."""
    from mdpkit.core.jit import IS_ENABLED

    return IS_ENABLED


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
