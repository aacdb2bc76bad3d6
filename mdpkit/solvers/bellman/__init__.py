"""The arithmetic that touches every nonzero, on SciPy for small models and on numba for large.

`vectorized` states what each function does; `compiled` does the same, fused and threaded.
"""

from functools import cache
from typing import Protocol, cast

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman import vectorized
from mdpkit.solvers.bellman.rows import Ceilings, Rows, Sweep


class Arithmetic(Protocol):
    def copy_rows(
        self, rows: Rows, pairs: Ints, starts: Ints, stops: Ints, indices: Ints, data: Floats, /
    ) -> None: ...

    def best(self, scores: Floats, offsets: Ints, /) -> tuple[Floats, Ints]: ...

    def backup(
        self,
        rows: Rows,
        rewards: Floats,
        discount: float,
        fixed: Mask,
        values: Floats,
        out: Floats,
        policy: Ints,
        ceilings: Ceilings | None,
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


def is_large(n_pairs: int, size: int) -> bool:
    """Whether kernels repay loading numba. Few long rows gain little over SciPy's product."""
    return n_pairs >= (5_000 if size >= 400_000 else 20_000) or size >= 2_500_000


@cache
def arithmetic(large: bool) -> Arithmetic:
    if not large:
        return cast(Arithmetic, vectorized)
    from mdpkit.solvers.bellman import compiled

    return cast(Arithmetic, compiled)
