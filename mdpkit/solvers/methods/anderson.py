"""Anderson acceleration (1965), taken only every few steps (Pratapa, Suryanarayana and Pask, 2016).

The latest iterates are mixed so that their residuals cancel best on a sample of the states. Those
of an earlier policy are kept, since most of what is slow to converge does not depend on the policy.
"""

import numpy as np

from mdpkit.core.products import dense_times
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers import tuning
from mdpkit.solvers.problem import Problem


class Anderson:
    """The latest `depth` iterates of a problem, and their residuals in the sample."""

    def __init__(self, problem: Problem, depth: int) -> None:
        n = problem.n_states
        self._sample = slice(None, None, 1 + 2 * (n // (4 * tuning.SAMPLE)))
        self._iterates = np.empty((depth, n))
        self._residuals = np.empty_like(self._iterates[:, self._sample])
        self._problem, self._size, self.count = problem, np.inf, 0

    def record(self, previous: Floats, values: Floats) -> None:
        """Keep `values`, which are the backup of `previous`, in place of the oldest iterate."""
        residual = values[self._sample] - previous[self._sample]
        # Without absorption, span bounds take care of what is common to all residuals.
        residual -= residual.mean() * (not self._problem.is_absorbing)
        self._size, last = np.square(residual).sum(), self._size
        if self._size > tuning.ANDERSON_RESTART**2 * last:
            self.count = 0
        place = self.count % len(self._iterates)
        self._iterates[place], self._residuals[place] = values, residual
        self.count += 1

    def mix(self, values: Floats) -> None:
        """Overwrite `values` with the best mixture of the iterates, unless that gains little."""
        if self.count < 2:
            return
        residuals, last = self._residuals[: self.count], (self.count - 1) % len(self._iterates)
        changes = residuals - (residual := residuals[last])
        overlaps, along = np.einsum("ik,jk", changes, changes), np.einsum("ik,k", changes, residual)
        if not np.isfinite(overlaps).all():
            return
        weights = np.linalg.solve(overlaps + np.diag(1e-11 * overlaps.diagonal() + 1e-280), -along)
        noise = EPSILON * np.abs(weights).sum() * np.abs(values[self._sample]).max()
        gain = -weights @ along - len(residual) * noise**2
        goes_back = weights @ ((last - np.arange(len(weights))) % len(self._iterates)) > 0
        # Without a discount, a front that goes round a period never fades by itself.
        goes_back &= not self._problem.is_nearly_undiscounted
        if gain > tuning.ANDERSON_GAINS[int(goes_back)] * np.square(residual).sum():
            weights[last] = 1 - weights.sum()
            dense_times(weights[None], self._iterates[None, : self.count], values[None, None])
            if self._problem.is_absorbing:
                np.copyto(values, self._problem.terminal_values, where=self._problem.decided)
