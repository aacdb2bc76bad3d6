"""The arithmetic that touches every nonzero, on SciPy for small models and on numba for large.

`vectorized` states what each function does; `compiled` does the same, fused and threaded.
"""

import sys
from typing import Protocol, cast

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman import vectorized
from mdpkit.solvers.bellman.rows import Rows, Sweep


class Arithmetic(Protocol):
    def take(self, rows: Rows, pairs: Ints, offsets: Ints, /) -> Rows: ...

    def best(self, scores: Floats, offsets: Ints, /) -> tuple[Floats, Ints]: ...

    def backup(
        self,
        rows: Rows,
        rewards: Floats,
        discount: float,
        fixed: Mask,
        values: Floats,
        ceiling: float,
        out: Floats,
        policy: Ints,
        /,
    ) -> Sweep: ...

    def contenders(
        self,
        rows: Rows,
        rewards: Floats,
        discount: float,
        fixed: Mask,
        values: Floats,
        margin: float,
        /,
    ) -> tuple[Ints, Ints]: ...

    def steps(
        self, rows: Rows, values: Floats, pairs: Ints, states: Ints, /
    ) -> tuple[Floats, Floats]: ...


def is_large(rows: Rows) -> bool:
    """Whether kernels repay loading numba. Few long rows gain little over SciPy's product."""
    if "numba" in sys.modules:
        return rows.n_pairs >= 5_000 or rows.size >= 100_000
    return rows.n_pairs >= 20_000 or rows.size >= 4_000_000


def arithmetic(large: bool) -> Arithmetic:
    if not large:
        return cast(Arithmetic, vectorized)
    from mdpkit.solvers.bellman import compiled

    return cast(Arithmetic, compiled)
