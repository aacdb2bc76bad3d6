"""A *frame* is a product of *axes*, each of which numbers the joint values of a few variables."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mdpkit.core.types import Ints


@dataclass(frozen=True, eq=False)
class Axis:
    """One dimension of a frame. Axes are told apart by identity."""

    size: int


Frame: TypeAlias = tuple[Axis, ...]
"""The elements of a frame are numbered in C order."""


def shape_of(frame: Frame) -> tuple[int, ...]:
    return tuple(axis.size for axis in frame)


def size_of(frame: Frame) -> int:
    return math.prod([axis.size for axis in frame])


def without(frame: Frame, axes: Frame) -> Frame:
    return tuple(axis for axis in frame if axis not in axes)


def strides_of(frame: Frame) -> dict[Axis, int]:
    return {axis: size_of(frame[position + 1 :]) for position, axis in enumerate(frame)}


def rearrange(tensor: Any, old: Frame, new: Frame) -> Any:
    """Return a tensor over `old` as one over `new`, which may have more axes, without copying."""
    order = [old.index(axis) for axis in new if axis in old]
    moved = tensor.reshape(shape_of(old)).transpose(order)
    if len(old) == len(new):
        return moved
    spaced = moved[tuple(slice(None) if axis in old else None for axis in new)]
    return np.broadcast_to(spaced, shape_of(new))


def projection(old: Frame, new: Frame, start: int = 0) -> Ints:
    """Return `start` plus the number in `new` of every element of `old`, which has all its axes."""
    strides, numbers = strides_of(new), np.array([start], np.int32)
    for axis in reversed(old):
        own = np.arange(axis.size, dtype=np.int32) * strides.get(axis, 0)
        numbers = np.add.outer(own, numbers).ravel()
    return numbers


def project(elements: Ints, old: Frame, new: Frame) -> Ints:
    """Return the numbers in `new` of some elements of `old`, which has all the axes of `new`."""
    if old == new:
        return elements
    if size_of(old) < 4 * len(elements):
        return projection(old, new).take(elements)
    dtype: Any = np.int32 if size_of(old) < 2**31 else np.int64
    strides, numbers = strides_of(old), np.zeros(len(elements), dtype)
    elements = elements.astype(dtype, copy=False)
    for axis in new:
        # NumPy divides by a constant several times as fast as it takes a remainder.
        digits = elements // strides[axis]
        numbers -= digits // axis.size
        numbers *= axis.size
        numbers += digits
    return numbers
