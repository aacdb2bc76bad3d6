"""The product of a sparse matrix and a dense one, with the sums of a row kept in vector registers.

numba vectorizes only innermost loops, and so would keep those sums in memory, at a third of the
speed. Importing this imports numba. The operations and their order are SciPy's.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from mdpkit.core.jit import inline, kernel
from mdpkit.core.types import Floats, Ints

TILE_ROWS, TILE_COLUMNS = 128, 32
"""A tile of the result, whose rows of the matrix and columns of the factor stay in the cache."""


def _sum_row(_: Any, lanes: Any, row: Any) -> Any:
    """Type and generate `_row(lanes, (indices, data, count, source, stride, target))`.

    It stores at `target` the sum over `count` entries of `data[k] * source[indices[k] * stride]`,
    for a constant number of adjacent `lanes`. Arrays are given by their addresses.
    """

    def generate(_: Any, build: Any, __: Any, arguments: Any) -> None:
        indices, data, count, source, stride, target = (
            build.extract_value(arguments[1], k) for k in range(6)
        )
        real, index = ir.DoubleType(), ir.IntType(32)
        vector = ir.VectorType(real, lanes.literal_value)

        def pointer(address: Any, kind: Any, item: Any, to: Any = None) -> Any:
            first = build.inttoptr(address, kind.as_pointer())
            return build.bitcast(build.gep(first, [item]), (to or kind).as_pointer())

        before, head, body, after = build.block, *(build.append_basic_block() for _ in range(3))
        build.branch(head)
        build.position_at_end(head)
        entry, sums = build.phi(count.type), build.phi(vector)
        entry.add_incoming(count.type(0), before)
        sums.add_incoming(vector(None), before)
        build.cbranch(build.icmp_signed("<", entry, count), body, after)

        build.position_at_end(body)
        row = build.zext(build.load(pointer(indices, index, entry)), count.type)
        values = build.load(pointer(source, real, build.mul(row, stride), vector), align=8)
        weight = build.insert_element(
            vector(None), build.load(pointer(data, real, entry)), index(0)
        )
        weights = build.shuffle_vector(weight, weight, ir.VectorType(index, vector.count)(None))
        sums.add_incoming(build.fadd(sums, build.fmul(weights, values)), body)
        entry.add_incoming(build.add(entry, count.type(1)), body)
        build.branch(head)

        build.position_at_end(after)
        build.store(sums, pointer(target, real, count.type(0), vector), align=8)

    return numba.void(lanes, row), generate


_row = intrinsic(prefer_literal=True)(_sum_row)


@inline
def _sum_rows(indptr: Ints, indices: Ints, data: Floats, vector: Floats, sums: Floats) -> None:
    """Multiply by a vector, two rows at a time, since each addition waits for the one before."""
    for number in range(0, len(sums), 2):
        other = min(number + 1, len(sums) - 1)
        one, two = numba.uint64(indptr[number]), numba.uint64(indptr[other])
        one_ends, two_ends = numba.uint64(indptr[number + 1]), numba.uint64(indptr[other + 1])
        shared, first, second = min(one_ends - one, two_ends - two), 0.0, 0.0
        for k in range(shared):
            first += data[one + k] * vector[numba.uint32(indices[one + k])]
            second += data[two + k] * vector[numba.uint32(indices[two + k])]
        for entry in range(one + shared, one_ends):
            first += data[entry] * vector[numba.uint32(indices[entry])]
        for entry in range(two + shared, two_ends):
            second += data[entry] * vector[numba.uint32(indices[entry])]
        sums[number], sums[other] = first, second


@kernel
def multiply_tiles(factors: tuple[Any, ...], result: Floats, first: int, stop: int) -> None:
    """Fill some tiles of `result[k] = matrix @ dense[k]`, counted in C order.

    The `factors` are the matrix's arrays, with 32-bit indices, and `dense`. All are contiguous.
    """
    indptr, indices, data, dense = factors
    (_, depth, width), n_rows = dense.shape, result.shape[1]
    down, across = -(-n_rows // TILE_ROWS), -(-width // TILE_COLUMNS)
    columns_at, data_at = numba.int64(indices.ctypes.data), numba.int64(data.ctypes.data)
    for tile in range(first, stop):
        layer, top = tile // across // down, tile // across % down * TILE_ROWS
        if width == 1:
            sums = result[layer, top : top + TILE_ROWS, 0]
            _sum_rows(indptr[top:], indices, data, dense[layer, :, 0], sums)
            continue
        column = tile % across * TILE_COLUMNS
        end = min(column + TILE_COLUMNS, width)
        while column < end:
            lanes = TILE_COLUMNS
            while lanes > width or lanes >= 2 * max(end - column, 2):
                lanes //= 2
            # The last columns may overlap with others, which get the same sums again.
            column = min(column, width - lanes)
            source = numba.int64(dense.ctypes.data) + 8 * (layer * depth * width + column)
            target = numba.int64(result.ctypes.data) + 8 * (layer * n_rows * width + column)
            for number in range(top, min(top + TILE_ROWS, n_rows)):
                begin = numba.int64(indptr[numba.uint32(number)])
                count = indptr[numba.uint32(number + 1)] - begin
                at = target + 8 * number * width
                row = columns_at + 4 * begin, data_at + 8 * begin, count, source, width, at
                if lanes == 32:
                    _row(32, row)
                elif lanes == 16:
                    _row(16, row)
                elif lanes == 8:
                    _row(8, row)
                elif lanes == 4:
                    _row(4, row)
                else:
                    _row(2, row)
            column += lanes
