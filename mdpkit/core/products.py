"""The passes over large arrays that a factored model's backup consists of.

Each has a form in NumPy or SciPy and a faster one in numba, which does the same operations in the
same order. A process turns to numba once it has lost about as much time as loading that takes.
"""

import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.frames import Frame, projection, rearrange, size_of, without
from mdpkit.core.loops import can_compile, run_loop
from mdpkit.core.types import Csr, Floats, Ints, read_only
from mdpkit.core.workers import gather, in_parts

_LEAST_WORK = 10_000
"""Items for which a kernel saves less than the cost of calling it."""

_WORK_OF_LOADING = 300_000_000
"""Items on which NumPy loses the time that it takes to load numba."""

_TILE, _LONG_PRODUCT = 400_000, 500_000_000
"""Multiplications for which OpenBLAS starts no thread, and beside which its waiting is short."""

_CACHE_LINE = 8

_LARGEST_TILE = 20_000
"""Elements whose places take about as long to list as a whole tensor takes to transpose."""

_LANES = 8
"""Columns that are multiplied in about the time of one."""

_work_done = 0


def repays_kernel(work: int) -> bool:
    """Count a pass over so many items, and return whether numba should make it."""
    global _work_done
    _work_done += work
    is_paid_for = _work_done > _WORK_OF_LOADING or "numba" in sys.modules
    return work >= _LEAST_WORK and is_paid_for and can_compile()


def picked(values: NDArray[Any], indices: Ints) -> NDArray[Any]:
    """Return `values[indices]`, for valid 32-bit indices."""
    if indices.dtype != np.int32 or not repays_kernel(len(indices)):
        return gather(values, indices)
    result = np.empty(len(indices), values.dtype)
    task = partial(run_loop, _picked, True, read_only(values), read_only(indices), result)
    in_parts(task, len(indices), 3 * len(indices))
    return result


def _picked(values: Floats, indices: Ints, result: Floats, first: int, stop: int) -> None:
    for place in range(np.uint32(first), np.uint32(stop)):
        result[place] = values[indices[place]]


def transposed(tensor: Floats, old: Frame, new: Frame) -> Floats:
    """Return the elements of `rearrange` in order, which are copied only if they have moved."""
    if old == new:
        return tensor.ravel()
    moved: Floats = rearrange(tensor, old, new)
    if moved.flags.c_contiguous or len(old) < len(new):
        return moved.ravel()
    read, written = _innermost(old), _innermost(new)
    tile, result = without(read, written) + written, np.empty(moved.size)
    # NumPy is slow only where its innermost loop is short.
    if len(written) == 1 or read == written or not repays_kernel(moved.size):
        _copy(moved, result.reshape(moved.shape))
        return result
    if size_of(tile) > _LARGEST_TILE:
        _copy(moved, result.reshape(moved.shape), len(written) - 1)
        return result
    places = (
        projection(part, frame) for part in (without(new, tile), tile) for frame in (old, new)
    )
    task = partial(run_loop, _transposed, True, read_only(tensor.ravel()), *places, result)
    in_parts(task, moved.size // size_of(tile), moved.size)
    return result


def _copy(source: Floats, target: Floats, n_short: int = 0) -> None:
    """Copy a tensor, for one element of its last `n_short` axes at a time."""
    # Threads share the first axis that is long enough to be cut evenly.
    axis = next((k for k, size in enumerate(source.shape) if size >= _CACHE_LINE), 0)
    source, target = np.moveaxis(source, axis, 0), np.moveaxis(target, axis, 0)

    def copy(first: int, stop: int) -> None:
        for index in np.ndindex(source.shape[source.ndim - n_short :]):
            part: Any = (slice(first, stop), ..., *index)
            np.copyto(target[part], source[part])

    in_parts(copy, len(source), source.size)


def _innermost(frame: Frame) -> Frame:
    """Return the fewest last axes that fill a cache line."""
    tails = (frame[start:] for start in reversed(range(len(frame))))
    return next((tail for tail in tails if size_of(tail) >= _CACHE_LINE), frame)


def _transposed(
    tensor: Floats,
    sources: Ints,
    targets: Ints,
    reads: Ints,
    writes: Ints,
    result: Floats,
    first: int,
    stop: int,
) -> None:
    for tile in range(first, stop):
        source, target = tensor[sources[tile] :], result[targets[tile] :]
        for item in range(len(reads)):
            target[writes[item]] = source[reads[item]]


def dense_times(matrix: Floats, tensor: Floats, result: Floats | None = None) -> Floats:
    """Return `matrix @ tensor`, of three axes, in tiles that BLAS multiplies on the calling thread.

    Its own threads spin while they wait, which makes a product of a millisecond up to a hundred
    times slower as soon as another program, or another of our threads, wants a core.
    """
    layers, depth, width = tensor.shape
    n_rows, work = len(matrix), len(matrix) * tensor.size
    result = np.empty((layers, n_rows, width)) if result is None else result
    if width == 1 < layers:
        dense_times(tensor[..., 0], matrix.T[None], result.reshape(1, layers, n_rows))
        return result
    if not _TILE < work < _LONG_PRODUCT * layers:
        return np.matmul(matrix, tensor, out=result)
    columns = min(width, max(_TILE // (n_rows * depth), math.isqrt(_TILE // depth), 8) // 8 * 8)
    rows = min(n_rows, max(_TILE // (depth * columns), 1))
    counts = layers, -(-n_rows // rows), -(-width // columns)
    shared = counts.index(max(counts))

    def multiply(first: int, stop: int) -> None:
        parts, step = [slice(None)] * 3, (1, rows, columns)[shared]
        parts[shared] = slice(first * step, stop * step)
        left, right, out = matrix[parts[1]], tensor[parts[0], :, parts[2]], result[tuple(parts)]
        for down, height in _whole_and_rest(len(left), rows):
            for across, length in _whole_and_rest(right.shape[2], columns):
                lefts = left[down].reshape(-1, height, depth)
                count = (across.stop - across.start) // length
                rights = right[..., across].reshape(-1, depth, count, 1, length)
                tiles = out[:, down, across].reshape(len(out), len(lefts), height, count, length)
                np.matmul(
                    lefts, rights.transpose(0, 2, 3, 1, 4), out=tiles.transpose(0, 3, 1, 2, 4)
                )

    in_parts(multiply, counts[shared], work // min(width, _LANES))
    return result


def _whole_and_rest(size: int, step: int) -> list[tuple[slice, int]]:
    """Return the part of a range that whole steps cover, and the rest, each with its step."""
    cut = size - size % step
    return [(slice(0, cut), step)] * (cut > 0) + [(slice(cut, size), size - cut)] * (cut < size)


def sparse_times(matrix: Csr, tensor: Floats, result: Floats | None = None) -> Floats:
    """Return `matrix @ tensor[k]` for each `k`, for three axes, in `result` if that is given."""
    (layers, depth, width), n_rows = tensor.shape, matrix.shape[0]
    result = np.empty((layers, n_rows, width)) if result is None else result
    cost = width // _LANES + 1
    work = layers * matrix.nnz * cost
    if matrix.format != "csr" or not (repays_kernel(work) and _has_vector_kernel()):
        product = matrix @ tensor.transpose(1, 0, 2).reshape(depth, -1)
        result[:] = product.reshape(n_rows, layers, width).transpose(1, 0, 2)
        return result
    from mdpkit.core.simd import TILE_COLUMNS, TILE_ROWS, multiply_tiles

    down, across = -(-n_rows // TILE_ROWS), -(-width // TILE_COLUMNS)
    indptr = matrix.indptr

    def work_before(tile: int) -> int:
        layer, row = divmod(tile // across, down)
        return int((layer * matrix.nnz + indptr.item(row * TILE_ROWS)) * cost)

    indices, tensor = np.asarray(matrix.indices, np.int32), np.asarray(tensor, float)
    arrays = map(read_only, (indptr, indices, matrix.data, tensor))
    task = partial(multiply_tiles, tuple(arrays), result)
    in_parts(task, layers * down * across, work, work_before if layers * down > 8 else None)
    return result


@cache
def _has_vector_kernel() -> bool:
    """Return whether `simd` compiles. It writes LLVM's instructions, which a release may change."""
    try:
        from mdpkit.core.simd import multiply_tiles

        indptr, indices = np.array([0, 1], np.int32), np.zeros(1, np.int32)
        factors = indptr, indices, np.full(1, 2.0), np.full((1, 1, 2), 3.0)
        multiply_tiles(tuple(map(read_only, factors)), result := np.empty((1, 1, 2)), 0, 1)
    except Exception:
        return False
    return bool((result == 6).all())


def highest_in_rows(matrix: Csr, tensor: Floats, stopped: float) -> Floats:
    """Return `sparse_times` with a maximum over each row's columns in place of their sum.

    The matrix has one more column than the tensor has rows, and that is worth `stopped`.
    """
    (layers, depth, width), n_rows = tensor.shape, matrix.shape[0]
    padded = np.full((layers, depth + 1, width), stopped)
    padded[:, :depth] = tensor
    result, work = np.full(layers * n_rows * width, -np.inf), layers * matrix.nnz * width
    rows = read_only(matrix.indptr), read_only(matrix.indices)
    arguments = rows, padded.ravel(), (depth + 1, width), result
    task = partial(run_loop, _highest_in_rows, work >= _LEAST_WORK, *arguments)
    in_parts(task, layers * n_rows, work)
    return result


def _highest_in_rows(
    rows: tuple[Ints, Ints],
    tensor: Floats,
    shape: tuple[int, int],
    result: Floats,
    first: int,
    stop: int,
) -> None:
    (indptr, indices), (depth, width) = rows, shape
    for place in range(first, stop):
        (layer, row), highest = divmod(place, len(indptr) - 1), result[place * width :]
        for entry in range(indptr[row], indptr[row + 1]):
            values = tensor[(layer * depth + indices[entry]) * width :]
            for column in range(width):
                highest[column] = max(highest[column], values[column])
