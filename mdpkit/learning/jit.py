"""Kernels that allocate nothing, and so need no reference counts.

With them, each use of an array in a tuple is an atomic operation, which costs more than a step.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from mdpkit.core import jit

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    compiled = jit.kernel(function)
    getattr(compiled, "targetoptions", {}).update(_nrt=False)
    return compiled


def inline(function: F) -> F:
    """A helper that LLVM inlines, which compiles three times as fast as when numba does."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(F, numba.njit(function, forceinline=True, _nrt=False, **options))
