"""The values of a Markov chain: by Krylov iteration while that is quick, else by sparse LU."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.bicgstab import bicgstab
from mdpkit.solvers.methods.direct import FEW_STATES, matrix_of, residuals_of, solve_directly
from mdpkit.solvers.problem import Problem

_RESTARTS = 6
_LIKELY_ROUNDS = 100


@dataclass
class Equations:
    """Solves one chain after another. Each time that iteration fails, it waits longer to retry."""

    job: Job
    are_exact: bool = False
    """Whether the last values were solved for directly."""
    _failures: int = 0
    _wait: int = 0

    def may_iterate(self, problem: Problem) -> bool:
        is_few = problem.n_free <= (FEW_STATES // 2 if problem.large else 3 * FEW_STATES)
        return not is_few and self.job.iterates is None

    def solve(self, chain: Problem, start: Floats, slack: Tolerance, leeway: float) -> Floats:
        """Values with residuals within `leeway` times `slack`, or as near as doubles allow."""
        values, self._wait = None, self._wait - 1
        if self.may_iterate(chain) and self._wait < 0:
            values = self._iterate(chain, start, slack, leeway)
            if values is None:
                self.job.stubborn.add(chain.n_free)
                self._failures += 1
                self._wait = 2**self._failures - 1
        self.are_exact = values is None
        return solve_directly(chain) if values is None else values

    def _iterate(
        self, chain: Problem, values: Floats, slack: Tolerance, leeway: float
    ) -> Floats | None:
        system, rounds = _system(chain), _rounds(chain)
        for _ in range(_RESTARTS):
            residuals, allowed = residuals_of(chain, values), slack.at(values)
            factor = np.max(np.abs(residuals) / allowed)
            if factor <= min(leeway, 1):
                return values
            share = np.clip(leeway / 2 / factor, 1e-10, 0.1)
            step = self._bicgstab(system, residuals, allowed, share, rounds)
            if step is None:
                return None
            values = values + step
            if leeway > 1:
                return values
        return None

    def _bicgstab(
        self, system: _System, residuals: Floats, allowed: Floats, share: float, rounds: int
    ) -> Floats | None:
        """The correction that leaves only `share` of the residuals, each in units of `allowed`."""
        apply, scale = system.apply, np.float64(1.0)
        if np.count_nonzero(allowed < allowed.max() / 1e3) > len(allowed) / 100:
            scale = np.maximum(allowed / allowed.max(), 1e-100)
            apply = lambda vector: system.apply(vector * scale) / scale  # noqa: E731
        given = system.into(residuals) / scale
        size = np.abs(given).max()
        solution = bicgstab(apply, given / size, share, rounds, self.job)
        return None if solution is None else system.back(solution * (size * scale))


def _rounds(chain: Problem) -> int:
    """About as many rounds as cost one LU: few, where the chain is as narrow as a plane."""
    rows, side = chain.rows, int(np.sqrt(chain.n_states))
    if not chain.large:
        return _LIKELY_ROUNDS
    sample = np.arange(0, chain.n_states, 1 + side // 8)
    reach = np.abs(rows.indices[rows.indptr[sample]] - sample)
    is_narrow = np.count_nonzero(reach > 4 * side) < len(sample) / 10
    return _LIKELY_ROUNDS + (side // 4 if is_narrow else 4 * side)


class _System(Protocol):
    def into(self, residuals: Floats, /) -> Floats: ...
    def apply(self, vector: Floats, /) -> Floats: ...
    def back(self, solution: Floats, /) -> Floats: ...


def _system(chain: Problem) -> _System:
    if not chain.large:
        return SimpleNamespace(into=np.asarray, apply=matrix_of(chain).dot, back=np.asarray)
    from mdpkit.solvers.methods.incomplete_lu import Preconditioned

    return Preconditioned(chain)
