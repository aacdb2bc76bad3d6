"""This module checks what public calls need: their plain arguments, and optional libraries.

An error calls an argument by its `name`.
"""

import math
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.types import Floats, Mask
from mdpkit.errors import Diagnostic, MdpError, ModelError, listed

_WHOLE = int, np.integer


def whole_number(name: str, value: object, least: int = 0, most: float = math.inf) -> int:
    """Return `value` as an int, or refuse it unless it is one within the bounds."""
    if isinstance(value, _WHOLE) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise MdpError(f"{name} must be a whole number {_bounds(least, most)}, not {value!r}")


def real_number(name: str, value: object, least: float = 0, most: float = math.inf) -> float:
    """Return `value` as a float, or refuse it unless it is a finite one within the bounds."""
    with suppress(OverflowError):
        if isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most:
            return float(value)
    raise MdpError(f"{name} must be a number {_bounds(least, most)}, not {value!r}")


def _bounds(least: float, most: float) -> str:
    if least == -math.inf:
        return "that is finite"
    return f"of at least {least}" if most == math.inf else f"from {least} to {most}"


def check_executor(executor: object) -> None:
    """Refuse what is neither an executor nor `None`."""
    if not isinstance(executor, Executor | None):
        raise MdpError(f"expected a concurrent.futures executor, not {type(executor).__name__}")


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Return `value` as an array, or refuse it unless it is rectangular."""
    try:
        return np.asarray(value)
    except ValueError:
        raise ModelError(f"the rows of {name} differ in length") from None


def float_array(name: str, value: Any) -> Floats:
    """Return `value` as a new array of doubles."""
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be a rectangular array of real numbers") from None


def labels_of(value: Any, axis: int = 0) -> list[Any] | None:
    """Return the keys of a dict, or the labels along an axis of a data frame or a series."""
    if isinstance(value, Mapping):
        return list(value)
    return value.axes[axis].tolist() if hasattr(value, "iloc") else None


def aligned(name: str, value: Any, *wanted: Sequence[Any] | None) -> Any:
    """Return the values of a dict, a series or a data frame, in each axis's `wanted` order.

    `None` wants the numbers from 0. An axis that has none of its wanted labels stays as it is.
    """
    if isinstance(value, Mapping):
        items = list(value.values())
        return [items[k] for k in _positions(name, list(value), wanted[0])]
    if not hasattr(value, "iloc"):
        return value
    orders = map(partial(_positions, name), (axis.tolist() for axis in value.axes), wanted)
    # A column of pandas's own types would become one of objects.
    cells = np.array(value.to_numpy().tolist()) if value.values.dtype == object else value.values
    return np.asarray(cells)[np.ix_(*orders)]


def _positions(name: str, labels: list[Any], wanted: Sequence[Any] | None) -> Sequence[int]:
    """Return the position of each wanted label.

    Labels match by their text, since a file gives a column's as text and a row's as a number.
    """
    position_of = {str(label): position for position, label in enumerate(labels)}
    texts = list(map(str, wanted or range(len(labels))))
    if len(texts) == len(labels) and set(texts) == position_of.keys():
        return [position_of[text] for text in texts]
    is_numbered = list(position_of) == list(map(str, range(len(labels))))
    if is_numbered or not wanted or position_of.keys().isdisjoint(texts):
        return range(len(labels))
    found = listed(list(map(str, labels)))
    raise ModelError(f"{name} has the labels {found}, which do not match {listed(texts)}")


def state_mask(name: str, states: Any, n_states: int) -> Mask:
    """Return a new mask of shape (n_states,), from a mask or from state numbers."""
    chosen = np.atleast_1d(as_array(name, [*states] if isinstance(states, Set) else states))
    if chosen.dtype == bool:
        if chosen.shape != (n_states,):
            raise ModelError(f"{name} is a mask of shape {chosen.shape}, not ({n_states},)")
        return chosen.copy()
    if chosen.size and (chosen.dtype.kind not in "iu" or chosen.ndim != 1):
        raise ModelError(f"{name} must be state numbers or a mask of bools")
    if (outside := chosen[(chosen < 0) | (chosen >= n_states)]).size:
        raise ModelError(f"{name} names state {outside[0]}, outside 0..{n_states - 1}")
    if len(chosen) == n_states > 2 and chosen.max() <= 1:
        raise ModelError(f"{name} could be a mask or state numbers; give a mask as bools")
    mask = np.zeros(n_states, bool)
    mask[chosen.astype(np.intp)] = True
    return mask


def import_extra(name: str) -> Any:
    """Import a library that the extra of its name installs, or say how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        hint = f"install it with `pip install {name}`"
        raise MdpError(Diagnostic(f"this needs {name}: {error}", help=hint)) from None
